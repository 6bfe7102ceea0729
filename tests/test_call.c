/* The context of an API call: cancellation, time limits and threads. */
#include "support/check.h"

#include <eqfind/eqfind.h>
#include <omp.h>
#include <stdatomic.h>

typedef struct {
    pthread_t thread;
    int call_count, cancel_at;
} callback_state;

static bool count_and_cancel(void *context, const char *stage, double fraction)
{
    callback_state *callback = context;
    (void)stage, (void)fraction;
    assert_true(pthread_equal(callback->thread, pthread_self()));
    return ++callback->call_count < callback->cancel_at;
}

/* Runs on worker threads until cancellation, and returns at once on the calling thread after a worker has started. */
static eqf_status loop_on_workers(void *has_worker_started, size_t index)
{
    (void)index;
    if (omp_get_thread_num() == 0) {
        while (!atomic_load((atomic_bool *)has_worker_started))
            continue;
        return EQF_OK;
    }
    atomic_store((atomic_bool *)has_worker_started, true);
    for (;;)
        EQF_TRY(eqf_check_cancellation());
}

static eqf_status run_endless_call(const eqf_progress *progress, double time_limit)
{
    EQF_BEGIN_CALL(progress, time_limit);
    atomic_bool has_worker_started = false;
    return eqf_run_parallel(4, loop_on_workers, &has_worker_started);
}

static eqf_status run_nested_call(const eqf_progress *progress, double time_limit)
{
    EQF_BEGIN_CALL(progress, time_limit);
    return run_endless_call(NULL, 1e6);
}

TEST(test_idle_calling_thread_polls_callback_and_cancels_workers)
{
    callback_state callback = {pthread_self(), .cancel_at = 3};
    eqf_set_threads(2);
    assert_fails_with(run_nested_call(&(eqf_progress){count_and_cancel, &callback}, 0), EQF_NUMERICAL, "interrupt");
    assert_int_equal(callback.call_count, 3);
    assert_false(eqf_is_stop_requested());
}

TEST(test_outer_time_limit_stops_nested_call)
{
    eqf_set_threads(2);
    assert_fails_with(run_nested_call(NULL, 1e-3), EQF_NUMERICAL, "time limit of 0.001 s");
}

static eqf_status check_after_deadline(bool *is_stop_requested)
{
    EQF_BEGIN_CALL(NULL, 1e-12);
    while (!(*is_stop_requested = eqf_is_stop_requested()))
        continue;
    return eqf_check_cancellation();
}

TEST(test_required_work_continues_directly_after_stop_request)
{
    bool is_stop_requested = false;
    assert_ok(check_after_deadline(&is_stop_requested));
    assert_true(is_stop_requested);
}

static eqf_status count_ten_operations(void *context, size_t index)
{
    (void)context, (void)index;
    eqf_count_operations(10);
    return EQF_OK;
}

static eqf_status run_tasks_within_limit(size_t task_count)
{
    EQF_LIMIT_OPERATIONS(100);
    EQF_TRY(eqf_run_parallel(task_count, count_ten_operations, NULL));
    return eqf_check_cancellation();
}

TEST(test_operation_limit_is_exact_for_any_thread_count)
{
    for (int thread_count = 1; thread_count <= 3; thread_count++) {
        eqf_set_threads(thread_count);
        assert_ok(run_tasks_within_limit(10));
        assert_fails_with(run_tasks_within_limit(11), EQF_NUMERICAL, "100 operations");
    }
}

static eqf_status simulate_within_limit(eqf_simulation **out, uint64_t max_operations)
{
    EQF_LIMIT_OPERATIONS(max_operations);
    return eqf_simulate(out, &(eqf_simulate_options){.solve.source = "burgers"});
}

TEST(test_simulation_counts_operations)
{
    eqf_simulation *simulation = NULL;
    assert_fails_with(simulate_within_limit(&simulation, 1000), EQF_NUMERICAL, "1000 operations");
    assert_ok(simulate_within_limit(&simulation, 1000000000));
    eqf_simulation_free(simulation);
}

static eqf_status run_commands_after_cancellation(const eqf_dataset *data, const eqf_model *form)
{
    EQF_LIMIT_OPERATIONS(1);
    eqf_count_operations(2);
    eqf_model *model;
    eqf_validation *validation;
    char *network;
    assert_fails_with(eqf_discover(&model, data, NULL), EQF_NUMERICAL, "operations");
    assert_fails_with(eqf_model_fit(&model, form, data, NULL), EQF_NUMERICAL, "operations");
    assert_fails_with(eqf_validate(&validation, data, &(eqf_validate_options){.solve.source = "logistic"}),
                      EQF_NUMERICAL, "operations");
    assert_fails_with(eqf_train(&network, NULL, data, "node", NULL), EQF_NUMERICAL, "operations");
    return EQF_OK;
}

TEST(test_every_command_observes_cancellation)
{
    eqf_simulation *simulation;
    eqf_dataset *data;
    eqf_model *form;
    assert_ok(eqf_simulate(&simulation, &(eqf_simulate_options){.solve.source = "logistic", .noise = 0.01}));
    assert_ok(eqf_simulation_dataset(&data, simulation));
    assert_ok(eqf_model_read(&form, "logistic"));
    assert_ok(run_commands_after_cancellation(data, form));
    eqf_model_free(form);
    eqf_dataset_free(data);
    eqf_simulation_free(simulation);
}

static eqf_status record_team_size(void *team_size, size_t index)
{
    if (index == 0)
        *(int *)team_size = omp_get_num_threads();
    return EQF_OK;
}

static eqf_status get_thread_counts(int *team_size, int *blas_thread_count)
{
    EQF_BEGIN_CALL(NULL, 0);
    *blas_thread_count = omp_get_max_threads();
    return eqf_run_parallel(2, record_team_size, team_size);
}

TEST(test_thread_count_is_bounded_and_hidden_from_openmp_blas)
{
    int team_size = 0, blas_thread_count = 0;
    eqf_set_threads(3);
    assert_ok(get_thread_counts(&team_size, &blas_thread_count));
    assert_int_equal(team_size, 3);
    assert_int_equal(blas_thread_count, 1);
    assert_int_equal(omp_get_max_threads(), 3);
    eqf_set_threads(100000);
    assert_ok(get_thread_counts(&team_size, &blas_thread_count));
    assert_int_equal(team_size, EQF_MAX(64, omp_get_num_procs()));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_idle_calling_thread_polls_callback_and_cancels_workers),
        cmocka_unit_test(test_outer_time_limit_stops_nested_call),
        cmocka_unit_test(test_required_work_continues_directly_after_stop_request),
        cmocka_unit_test(test_operation_limit_is_exact_for_any_thread_count),
        cmocka_unit_test(test_simulation_counts_operations),
        cmocka_unit_test(test_every_command_observes_cancellation),
        cmocka_unit_test(test_thread_count_is_bounded_and_hidden_from_openmp_blas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
