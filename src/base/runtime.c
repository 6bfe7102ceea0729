/* Process-wide initialization of the numerical libraries, and their threads and buffers. */
#include "base/runtime.h"

#include "base/allocation.h"

#include <cblas.h>
#include <gsl/gsl_errno.h>
#include <lapacke.h>
#include <omp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* BLAS_BUFFER_SIZE is OpenBLAS's largest BUFFER_SIZE, on x86-64, with its alignment padding. */
enum { MAX_THREADS = 64, BLAS_BUFFER_SIZE = 129 << 20 };

void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

/* Defined in DYNAMIC_ARCH builds of OpenBLAS, which select the kernel at run time. */
void gotoblas_dynamic_init(void) __attribute__((weak));
void gotoblas_dynamic_quit(void) __attribute__((weak));

/* OpenBLAS 0.3.21 dispatches on the CPU model number, and falls back to slow kernels for an unknown model. */
static const char *select_blas_kernel(const char *current)
{
#ifdef __x86_64__
    __builtin_cpu_init();
    bool uses_avx512 =
        !strcmp(current, "SkylakeX") || !strcmp(current, "Cooperlake") || !strcmp(current, "SapphireRapids");
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
        return uses_avx512 ? NULL : "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && strcmp(current, "Zen") != 0)
        return "Haswell";
#endif
    (void)current;
    return NULL;
}

static void configure_libraries(void)
{
    const char *kernel = getenv("OPENBLAS_CORETYPE") ? NULL : select_blas_kernel(openblas_get_corename());
    if (kernel && gotoblas_dynamic_init && gotoblas_dynamic_quit) {
        setenv("OPENBLAS_CORETYPE", kernel, 1);
        gotoblas_dynamic_quit();
        gotoblas_dynamic_init();
        unsetenv("OPENBLAS_CORETYPE");
    }
    /* eqfind parallelizes over fixed blocks, so that the summation order is independent of the thread count. An OpenMP
     * build of OpenBLAS is limited by eqf_begin_call instead. OpenMP must not be called here: in a static link its
     * constructor runs later. */
    if (openblas_get_parallel() != OPENBLAS_OPENMP)
        openblas_set_num_threads(1);
    LAPACKE_set_nancheck(0);
    gsl_set_error_handler_off();
    eqf_track_json_allocations();
}

/* A forked child would wait forever for the parent's OpenMP threads. Each process restarts them on demand. */
static void stop_threads_before_fork(void)
{
    omp_pause_resource_all(omp_pause_soft);
}

/* glibc returns free memory to the kernel once it exceeds twice the largest mapped block that was ever freed, up to
 * 64 MiB. Without this, each call would fault its working memory in again, at a fifth of the time of a small discovery.
 * Unlike mallopt, it overrides no setting of the host. */
static void raise_heap_trim_threshold(void)
{
    enum { BLOCK_SIZE = 31 << 20 };
    void *volatile block = malloc(BLOCK_SIZE);
    free(block);
}

void gotoblas_init(void) __attribute__((weak));

__attribute__((constructor)) static void initialize_runtime(void)
{
    if (gotoblas_init)
        gotoblas_init(); /* in a static link, OpenBLAS's own constructor may not have run yet */
    configure_libraries();
    raise_heap_trim_threshold();
    pthread_atfork(stop_threads_before_fork, NULL, NULL);
}

const char *eqf_version(void)
{
    return EQF_VERSION;
}

const char *eqf_blas_kernel(void)
{
    return openblas_get_corename();
}

void eqf_set_threads(int count)
{
    omp_set_num_threads(count > 0 ? count : omp_get_num_procs());
}

size_t eqf_get_configured_thread_count(void)
{
    int count = omp_get_max_threads();
    return (size_t)(count <= MAX_THREADS ? count : EQF_MIN(count, EQF_MAX(MAX_THREADS, omp_get_num_procs())));
}

static bool can_map_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED && munmap(memory, size) == 0;
}

eqf_status eqf_reserve_blas_buffers(size_t *thread_count)
{
    static _Thread_local size_t reserved_count;
    struct rlimit address_space, data_segment;
    getrlimit(RLIMIT_AS, &address_space);
    getrlimit(RLIMIT_DATA, &data_segment);
    rlim_t limit = EQF_MIN(address_space.rlim_cur, data_segment.rlim_cur);
    if (limit == RLIM_INFINITY || *thread_count <= reserved_count)
        return EQF_OK;
    /* A buffer after the first must leave as much memory for data as all buffers occupy. */
    void *buffers[MAX_THREADS];
    size_t count = 0;
    while (count < EQF_MIN(*thread_count, MAX_THREADS) &&
           (count < reserved_count || can_map_memory((count ? count + 2 : 1) * BLAS_BUFFER_SIZE)))
        buffers[count++] = blas_memory_alloc(0);
    for (size_t i = 0; i < count; i++)
        blas_memory_free(buffers[i]); /* OpenBLAS keeps the mapping for reuse */
    if (!count)
        return EQF_FAIL(EQF_NO_MEMORY,
                        "out of memory: the limit of %zu MiB (ulimit -v or -d) leaves less than the %d MiB that "
                        "OpenBLAS allocates",
                        (size_t)(limit >> 20), BLAS_BUFFER_SIZE >> 20);
    *thread_count = reserved_count = count;
    return EQF_OK;
}

void eqf_unbind_thread(void)
{
    cpu_set_t processors;
    CPU_ZERO(&processors);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int ids[CPU_SETSIZE], id_count = omp_get_place_num_procs(place);
        if (id_count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < id_count; i++)
            CPU_SET(ids[i], &processors);
    }
    if (CPU_COUNT(&processors))
        sched_setaffinity(0, sizeof processors, &processors);
}
