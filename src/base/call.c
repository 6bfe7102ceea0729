/* The context of a public API call: locale, thread count, deadline and cancellation. */
#include "base/allocation.h"
#include "base/base.h"
#include "base/operation_budget.h"
#include "base/runtime.h"

#include <omp.h>
#include <semaphore.h>
#include <time.h>

/* The longest interval between progress callbacks, and the CPU time in which a stopped call may complete its result. */
static const double POLL_INTERVAL_SECONDS = 0.05, GRACE_CPU_SECONDS = 0.5;
/* Attempts to acquire a semaphore before blocking: most parallel regions end sooner than a thread wakes up. */
enum { SPIN_COUNT = 4000 };

static _Thread_local eqf_call_context *current_call;

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double eqf_get_monotonic_time(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

locale_t eqf_enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", NULL)); /* glibc returns a static object for "C" */
}

void eqf_restore_locale(const locale_t *saved_locale)
{
    uselocale(*saved_locale);
}

/* The enclosing call that owns this callback, or NULL. */
static eqf_call_context *find_callback_owner(const eqf_progress *progress)
{
    eqf_call_context *call = current_call;
    while (call && (call->progress.report != progress->report || call->progress.context != progress->context))
        call = call->parent;
    return call;
}

eqf_status eqf_begin_call(eqf_call_context *call, const eqf_progress *progress, double time_limit)
{
    *call = (eqf_call_context){.parent = current_call,
                               .time_limit = time_limit,
                               .start_time = eqf_get_monotonic_time(),
                               .stage = "preparing",
                               .fraction = -1,
                               .thread = pthread_self(),
                               .thread_count = eqf_get_thread_count(),
                               .host_thread_count = omp_get_max_threads(),
                               .host_locale = eqf_enter_c_locale()};
    if (progress && !find_callback_owner(progress))
        call->progress = *progress;
    call->report_time = call->start_time;
    current_call = call;
    omp_set_num_threads(1); /* an OpenMP build of OpenBLAS takes its thread count from this setting */
    return call->parent ? EQF_OK : eqf_reserve_blas_buffers(&call->thread_count);
}

void eqf_end_call(eqf_call_context *call)
{
    current_call = call->parent;
    omp_set_num_threads(call->host_thread_count);
    uselocale(call->host_locale);
}

void eqf_detach_call(void)
{
    current_call = NULL;
}

/* A deadline that is noticed late shortens the grace period, by at most 80%. */
static void request_stop(eqf_call_context *call, double delay)
{
    if (call->abort_cpu_time == 0)
        call->abort_cpu_time =
            read_clock(CLOCK_PROCESS_CPUTIME_ID) + fmax(GRACE_CPU_SECONDS - delay, GRACE_CPU_SECONDS / 5);
}

/* The callback runs outside the call's context, so it has the host's locale and may itself call the library. */
static void invoke_callback(eqf_call_context *call)
{
    eqf_call_context *innermost_call = current_call;
    locale_t locale = uselocale(call->host_locale);
    current_call = NULL;
    if (!call->is_cancelled && !call->progress.report(call->progress.context, call->stage, call->fraction)) {
        call->is_cancelled = true;
        request_stop(call, 0);
    }
    current_call = innermost_call;
    uselocale(locale);
    call->report_time = eqf_get_monotonic_time();
}

/* Returns the enclosing call that was stopped first, or NULL. */
static const eqf_call_context *poll_calls(void)
{
    const eqf_call_context *stopped_call = NULL;
    for (eqf_call_context *call = current_call; call; call = call->parent) {
        double delay = call->time_limit > 0 ? eqf_get_monotonic_time() - call->start_time - call->time_limit : -1;
        if (delay >= 0)
            request_stop(call, delay);
        if (call->progress.report && pthread_equal(call->thread, pthread_self()) &&
            eqf_get_monotonic_time() - call->report_time >= POLL_INTERVAL_SECONDS)
            invoke_callback(call);
        if (call->abort_cpu_time > 0 && (!stopped_call || call->abort_cpu_time < stopped_call->abort_cpu_time))
            stopped_call = call;
    }
    return stopped_call;
}

bool eqf_is_stop_requested(void)
{
    return poll_calls() != NULL;
}

void eqf_count_operations(size_t count)
{
    for (eqf_call_context *call = current_call; call; call = call->parent)
        if (call->max_operations || call->operation_budget)
            call->operation_count += count;
}

bool eqf_is_budget_exhausted(void)
{
    for (const eqf_call_context *call = current_call; call; call = call->parent)
        if (call->operation_budget && call->operation_count > call->operation_budget)
            return true;
    return false;
}

uint64_t eqf_get_remaining_operations(void)
{
    uint64_t remaining = UINT64_MAX;
    for (const eqf_call_context *call = current_call; call; call = call->parent)
        if (call->operation_budget)
            remaining =
                EQF_MIN(remaining, call->operation_budget - EQF_MIN(call->operation_count, call->operation_budget - 1));
    return remaining;
}

uint64_t eqf_get_operation_count(void)
{
    return current_call->operation_count;
}

eqf_status eqf_check_cancellation(void)
{
    for (const eqf_call_context *call = current_call; call; call = call->parent)
        if (call->max_operations && call->operation_count > call->max_operations)
            return EQF_FAIL(EQF_NUMERICAL, "the limit of %g operations was exceeded", (double)call->max_operations);
    const eqf_call_context *call = poll_calls();
    if (!call || read_clock(CLOCK_PROCESS_CPUTIME_ID) < call->abort_cpu_time)
        return EQF_OK;
    return call->is_cancelled ? EQF_FAIL(EQF_NUMERICAL, "the operation was stopped by an interrupt")
                              : EQF_FAIL(EQF_NUMERICAL, "the time limit of %g s was exceeded", call->time_limit);
}

bool eqf_report_progress(const eqf_progress *progress, const char *stage, double fraction)
{
    if (progress && progress->report) {
        eqf_call_context *call = find_callback_owner(progress);
        if (call && pthread_equal(call->thread, pthread_self())) {
            *stpncpy(call->stage, stage, sizeof call->stage - 1) = 0;
            call->fraction = fraction;
            invoke_callback(call);
        }
        if (call ? call->is_cancelled : !progress->report(progress->context, stage, fraction))
            return false;
    }
    return eqf_check_cancellation() == EQF_OK;
}

size_t eqf_get_thread_count(void)
{
    return omp_in_parallel() ? 1 : current_call ? current_call->thread_count : eqf_get_configured_thread_count();
}

/* Only the calling thread may invoke the progress callback, so it polls while the workers finish. */
static void wait_for_worker(sem_t *finished_workers)
{
    for (int i = 0; i < SPIN_COUNT; i++)
        if (sem_trywait(finished_workers) == 0)
            return;
    for (;; poll_calls()) {
        double timeout = read_clock(CLOCK_REALTIME) + POLL_INTERVAL_SECONDS; /* sem_clockwait needs glibc 2.30 */
        if (sem_timedwait(finished_workers, &(struct timespec){(time_t)timeout, (long)(1e9 * fmod(timeout, 1))}) == 0)
            return;
    }
}

eqf_status eqf_run_parallel(size_t count, eqf_status (*task)(void *, size_t), void *context)
{
    if (count < 2 || eqf_get_thread_count() == 1) {
        for (size_t i = 0; i < count; i++)
            EQF_TRY(task(context, i));
        return EQF_OK;
    }
    _Atomic size_t first_failed_index = count, worker_allocation_failure_count = 0;
    eqf_status result = EQF_OK;
    char message[1024];
    eqf_call_context *call = current_call;
    sem_t finished_workers;
    sem_init(&finished_workers, 0, 0);
#pragma omp parallel num_threads(eqf_get_thread_count())
    {
        EQF_USE_C_LOCALE();
        current_call = call;
#pragma omp for schedule(dynamic) nowait
        for (size_t i = 0; i < count; i++) {
            eqf_status status = i < first_failed_index ? task(context, i) : EQF_OK;
            if (status != EQF_OK) {
#pragma omp critical(eqf_parallel_failure)
                if (i < first_failed_index) {
                    first_failed_index = i;
                    result = status;
                    snprintf(message, sizeof message, "%s", eqf_error_message());
                }
            }
        }
        if (omp_get_thread_num() > 0) {
            current_call = NULL;
            worker_allocation_failure_count += eqf_allocation_failure_count;
            eqf_allocation_failure_count = 0;
            sem_post(&finished_workers);
        } else
            for (int worker = 1; worker < omp_get_num_threads(); worker++)
                wait_for_worker(&finished_workers);
    }
    sem_destroy(&finished_workers);
    eqf_allocation_failure_count += worker_allocation_failure_count;
    return result == EQF_OK ? EQF_OK : EQF_FAIL(result, "%s", message);
}
