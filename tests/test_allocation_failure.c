/* Fails the n-th allocation of a call, for one n at each distinct call stack. The call must return EQF_NO_MEMORY, or
 * the same result as without the failure. Under ASan every arena allocation is a calloc, and leaks are checked too.
 * $SITE_STRIDE tests one stack in that many; 1 tests all. The Makefile links this test with --wrap. */
#include "base/allocation.h"
#include "support/fixtures.h"

#include <execinfo.h>
#include <jansson.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_DEPTH = 8, SITE_TABLE_SIZE = 1 << 20 };

#ifdef __SANITIZE_ADDRESS__
enum { DEFAULT_SITE_STRIDE = 32 };
size_t __sanitizer_get_current_allocated_bytes(void);
#define get_allocated_bytes __sanitizer_get_current_allocated_bytes
#else
enum { DEFAULT_SITE_STRIDE = 4 };
#define get_allocated_bytes() 0
#endif

static struct {
    bool is_enabled, is_child;
    size_t site_stride, site_count, trial_count, failed_trial_count;
    bool is_site_visited[SITE_TABLE_SIZE];
} injector;

/* At a new call stack this forks: the allocation fails in the child, and the parent waits for its verdict. */
__attribute__((noinline)) static bool should_fail_allocation(void)
{
    if (!injector.is_enabled)
        return false;
    void *stack[STACK_DEPTH + 1];
    int depth = backtrace(stack, EQF_COUNT(stack));
    uint64_t hash = 0;
    for (int i = 0; i < depth; i++)
        hash = (hash + (uintptr_t)stack[i] - (uintptr_t)&injector) * 0x9e3779b97f4a7c15U;
    bool *is_visited = &injector.is_site_visited[(hash >> 32) % SITE_TABLE_SIZE];
    if (*is_visited)
        return false;
    *is_visited = true;
    if (injector.site_count++ % injector.site_stride)
        return false;
    pid_t child = fork();
    if (child == 0) {
        injector.is_enabled = false;
        return injector.is_child = signal(SIGSEGV, SIG_DFL) != SIG_ERR; /* cmocka's handler would resume the tests */
    }
    int wait_status = -1;
    waitpid(child, &wait_status, 0);
    injector.trial_count++;
    if (wait_status) {
        injector.failed_trial_count++;
        fprintf(stderr, "wait status %#x after an allocation failure at (see addr2line):\n", wait_status);
        backtrace_symbols_fd(stack, depth, STDERR_FILENO);
    }
    return false;
}

#define WRAP_ALLOCATOR(name, parameters, arguments)                                                                    \
    void *__real_##name parameters;                                                                                    \
    void *__wrap_##name parameters                                                                                     \
    {                                                                                                                  \
        return should_fail_allocation() ? NULL : __real_##name arguments;                                              \
    }
WRAP_ALLOCATOR(malloc, (size_t size), (size))
WRAP_ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
WRAP_ALLOCATOR(realloc, (void *memory, size_t size), (memory, size))

typedef struct {
    const char *model, *domain; /* the table is a noisy simulation of these */
    const char *form;           /* for fit */
    const char *table_path;
} scenario;

typedef eqf_status (*command)(char **json, const scenario *s);

static eqf_status run_simulate(char **csv, const scenario *s)
{
    eqf_simulation *simulation = NULL;
    eqf_status status = eqf_simulate(
        &simulation, &(eqf_simulate_options){.solve.source = s->model, .domain = s->domain, .noise = 0.01});
    if (status == EQF_OK)
        status = eqf_simulation_csv(csv, simulation);
    eqf_simulation_free(simulation);
    return status;
}

/* Runs fit if the scenario has a form, and otherwise discover. */
static eqf_status run_estimation(char **json, const scenario *s)
{
    eqf_dataset *data = NULL;
    eqf_model *form = NULL, *model = NULL;
    eqf_status status = eqf_dataset_read(&data, &s->table_path, 1, NULL);
    if (status == EQF_OK && s->form)
        status = eqf_model_read(&form, s->form);
    if (status == EQF_OK)
        status = form ? eqf_model_fit(&model, form, data, NULL) : eqf_discover(&model, data, NULL);
    if (status == EQF_OK)
        status = eqf_model_json(json, model);
    eqf_model_free(model);
    eqf_model_free(form);
    eqf_dataset_free(data);
    return status;
}

static eqf_status run_validate(char **json, const scenario *s)
{
    eqf_dataset *data = NULL;
    eqf_validation *validation = NULL;
    eqf_status status = eqf_dataset_read(&data, &s->table_path, 1, NULL);
    if (status == EQF_OK)
        status = eqf_validate(&validation, data, &(eqf_validate_options){.solve.source = s->model});
    if (status == EQF_OK)
        status = eqf_validation_json(json, validation);
    eqf_validation_free(validation);
    eqf_dataset_free(data);
    return status;
}

static void check_allocation_failures(command run, scenario s)
{
    EQF_SCRATCH(arena);
    char *table, *expected, *actual = NULL;
    assert_ok(run_simulate(&table, &s));
    s.table_path = create_temporary_file(table, arena);
    free(table);
    assert_ok(run(&expected, &s));

    injector.trial_count = injector.failed_trial_count = 0;
    size_t initial_bytes = get_allocated_bytes();
    injector.is_enabled = true;
    eqf_status status = run(&actual, &s);
    injector.is_enabled = false;
    bool is_unchanged = status == EQF_OK && !strcmp(actual, expected);
    free(actual);
    if (injector.is_child) {
        size_t leaked_bytes = get_allocated_bytes() - initial_bytes;
        bool is_clean = !leaked_bytes && (is_unchanged || status == EQF_NO_MEMORY);
        if (!is_clean)
            fprintf(stderr, "status %d, %zu bytes leaked: %s\n", status, leaked_bytes,
                    status == EQF_OK ? "the result differs" : eqf_error_message());
        _exit(!is_clean);
    }
    free(expected);
    assert_true(is_unchanged);
    eqf_release_arena(arena);
    FAIL_IF(injector.failed_trial_count || !injector.trial_count, "%s: %zu of %zu allocation failures were mishandled",
            s.model, injector.failed_trial_count, injector.trial_count);
}

static const scenario ODE = {.model = "van-der-pol", .domain = "t=0:10:101"},
                      PDE = {.model = "advection-diffusion-1d", .domain = "t=0:1:21,x=0:2*pi:32"};

TEST(test_simulate_reports_allocation_failure)
{
    check_allocation_failures(run_simulate, ODE);
    check_allocation_failures(run_simulate, PDE);
}

TEST(test_discover_reports_allocation_failure)
{
    check_allocation_failures(run_estimation, ODE);
    check_allocation_failures(run_estimation, PDE);
}

TEST(test_fit_reports_allocation_failure)
{
    check_allocation_failures(run_estimation,
                              (scenario){"logistic", "t=0:10:41", .form = "n_t = r*n - h*n; h_t = k*n_t"});
    check_allocation_failures(run_estimation, (scenario){PDE.model, PDE.domain, .form = "c_t = -a*c_x + d*c_xx"});
}

TEST(test_validate_reports_allocation_failure)
{
    check_allocation_failures(run_validate, ODE);
    check_allocation_failures(run_validate, PDE);
}

int main(void)
{
    const char *stride = getenv("SITE_STRIDE");
    injector.site_stride = stride ? EQF_MAX(strtoul(stride, NULL, 10), 1) : DEFAULT_SITE_STRIDE;
    backtrace((void *[1]){0}, 1); /* the first call loads the unwinder, which allocates */
    json_set_alloc_funcs(__wrap_malloc, free);
    eqf_track_json_allocations();
    eqf_set_threads(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_simulate_reports_allocation_failure),
        cmocka_unit_test(test_discover_reports_allocation_failure),
        cmocka_unit_test(test_fit_reports_allocation_failure),
        cmocka_unit_test(test_validate_reports_allocation_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
