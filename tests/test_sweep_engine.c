#include "api/sweep/ground_truth.h"
#include "api/sweep/worker_pool.h"
#include "support/check.h"

#include <eqfind/sweep.h>
#include <ftw.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static double compute_error(const char *actual, const char *expected)
{
    eqf_model *a, *b;
    double error;
    assert_ok(eqf_model_read(&a, actual));
    assert_ok(eqf_model_read(&b, expected));
    assert_ok(eqf_compute_coefficient_error(&error, a, b, &(eqf_variables){(const char *[]){"u", "v"}, 2, "txy"}));
    eqf_model_free(a);
    eqf_model_free(b);
    return error;
}

TEST(test_equivalent_forms_match_ground_truth)
{
    assert_close(compute_error("v_t = u; u_t = 1.1*u_yx - u*v", "u_t = u_xy - v*u; v_t = u"), 0.1, 1e-12);
    assert_close(compute_error("u_t = 2*u - 2.4*u**2", "u_t = 2*u*(1 - u)"), 0.2, 1e-12);
    assert_close(compute_error("u_t = -sin(1.03*u)", "u_t = -sin(u)"), 0.03, 1e-12);
    assert_close(compute_error("u_t = u/(0.33 + u)", "u_t = u/(0.3 + u)"), 0.1, 1e-12);
    assert_close(compute_error("u_t = -u*v; v_t = u*v; 0 = u + 1.01*v - 3", "u_t = -u*v; v_t = u*v"), 0, 1e-12);
    assert_close(compute_error("u_t = 0.22*u_xx; 0 = v + 0.2*u_x", "u_t = -v_x; 0 = v + 0.2*u_x"), 0.1, 1e-12);
    assert_close(compute_error("u_t = -u; v_t = 1.2*u; 0 = u + v - 1", "u_t = -u; 0 = u + v - 1"), 0.2, 1e-12);
    assert_close(compute_error("u_t = u**1.502", "u_t = u**1.5"), 0, 1e-12);
    assert_close(compute_error("u_t = v; 0 = 3 - 3*u - 3*v", "u_t = v; 0 = u + v - 1"), 0, 1e-12);
}

TEST(test_different_equations_do_not_match_ground_truth)
{
    const char *pairs[][2] = {
        {"u_t = v; v_t = -u; 0 = u**2 - v**2", "u_t = v; v_t = -u"},
        {"u_t = u; v_t = u", "u_t = u"},
        {"u_t = u**1.6", "u_t = u**1.5"},
        {"u_t = -u", "u_t = u"},
        {"u_tt = u", "u_t = u"},
        {"u_t = cos(u)", "u_t = sin(u)"},
        {"u_t = u + 1e-9*v", "u_t = u"},
        {"u_t = 0", "u_t = 1"},
        {"u_t = u*v", "u_t = u + v"},
        {"0 = u + v + 1", "0 = u - v + 1"},
        {"u_t = u; 0 = u - v", "u_t = u"},
    };
    for (size_t i = 0; i < EQF_COUNT(pairs); i++)
        FAIL_IF(!isnan(compute_error(pairs[i][0], pairs[i][1])), "%s matched %s", pairs[i][0], pairs[i][1]);
}

enum { JOB_COUNT = 40, CRASHING_JOB = 3, NONTERMINATING_JOB = 11, JOB_KILLED_ONCE = 17, JOB_KILLED_TWICE = 29 };

/* In memory shared with the workers. */
typedef struct {
    int start_counts[JOB_COUNT], signal_sums[JOB_COUNT];
    size_t failing_index;
} job_log;

static eqf_status run_faulty_job(void *context, size_t index)
{
    job_log *record = context;
    record->start_counts[index]++;
    if (index == CRASHING_JOB)
        raise(SIGILL);
    if (index == JOB_KILLED_TWICE || (index == JOB_KILLED_ONCE && record->start_counts[index] == 1))
        raise(SIGKILL);
    eqf_set_worker_timeout(index == NONTERMINATING_JOB ? 0.01 : 0);
    while (record->start_counts[index] && index == NONTERMINATING_JOB) /* until the CPU timeout */
        eqf_get_monotonic_time();
    return index == record->failing_index ? EQF_FAIL(EQF_IO_ERROR, "the disk is full") : EQF_OK;
}

static eqf_status record_worker_exit(void *context, size_t index, int signal_number)
{
    ((job_log *)context)->signal_sums[index] += signal_number;
    return EQF_OK;
}

TEST(test_job_failures_are_isolated)
{
    job_log *record = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    eqf_job jobs[JOB_COUNT];
    for (size_t i = 0; i < JOB_COUNT; i++)
        jobs[i] = (eqf_job){i, i < 5 ? i : 5};
    const eqf_job_batch batch = {jobs, JOB_COUNT, run_faulty_job, record_worker_exit, record, NULL};
    for (int thread_count = 1; thread_count <= 5; thread_count += 2) {
        *record = (job_log){.failing_index = JOB_COUNT};
        eqf_set_threads(thread_count);
        assert_ok(eqf_run_job_batch(&batch));
        for (int i = 0; i < JOB_COUNT; i++) {
            assert_int_equal(record->start_counts[i], i == JOB_KILLED_ONCE || i == JOB_KILLED_TWICE ? 2 : 1);
            assert_int_equal(record->signal_sums[i], i == CRASHING_JOB         ? SIGILL
                                                     : i == NONTERMINATING_JOB ? SIGPROF
                                                     : i == JOB_KILLED_TWICE   ? SIGKILL
                                                                               : 0);
        }
    }
    record->failing_index = 7;
    assert_fails_with(eqf_run_job_batch(&batch), EQF_IO_ERROR, "the disk is full");
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    munmap(record, sizeof *record);
}

static int remove_entry(const char *path, const struct stat *metadata, int type_flag, struct FTW *walk_state)
{
    (void)metadata, (void)type_flag, (void)walk_state;
    return remove(path);
}

TEST(test_sweep_runs_after_threads_were_started)
{
    EQF_SCRATCH(scratch);
    const char *path = create_temporary_file(
        "systems: [logistic, lotka-volterra]\nnoise: [0.01, 0.02]\nsampling: {every: 2}", scratch);
    const char *output_directory = eqf_format(scratch, "%s.results/nested", path);
    eqf_sweep *sweep;
    eqf_set_threads(2);
    assert_ok(eqf_sweep_read(&sweep, path));
    char *summary;
    assert_fails_with(eqf_sweep_run(&summary, sweep, output_directory, &(eqf_sweep_options){.shards = 2}), EQF_BAD_CALL,
                      "shard 0");
    for (int repetition = 0; repetition < 2; repetition++) {
        assert_ok(eqf_sweep_run(&summary, sweep, output_directory, NULL));
        assert_non_null(strstr(summary, repetition ? "0 run, 4 reused; 0 did not" : "4 run, 0 reused; 0 did not"));
        eqf_free(summary);
    }
    eqf_sweep_free(sweep);
    assert_int_equal(nftw(eqf_format(scratch, "%s.results", path), remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_equivalent_forms_match_ground_truth),
        cmocka_unit_test(test_different_equations_do_not_match_ground_truth),
        cmocka_unit_test(test_job_failures_are_isolated),
        cmocka_unit_test(test_sweep_runs_after_threads_were_started),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
