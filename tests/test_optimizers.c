#include "optimize/gradient_methods.h"
#include "optimize/geometric_search.h"
#include "linalg/tiled.h"
#include "support/check.h"

static eqf_status compute_rosenbrock_residuals(void *context, double *out, const double *p)
{
    (void)context;
    out[0] = 10 * (p[1] - p[0] * p[0]);
    out[1] = 1 - p[0];
    return EQF_OK;
}

static eqf_status compute_rosenbrock_cost(void *context, double *cost, double *gradient, const double *p)
{
    double r[2];
    compute_rosenbrock_residuals(context, r, p);
    *cost = eqf_dot(r, r, 2);
    gradient[0] = -40 * p[0] * r[0] - 2 * r[1];
    gradient[1] = 20 * r[0];
    return EQF_OK;
}

TEST(test_optimizers_minimize_rosenbrock)
{
    eqf_least_squares_problem problem = {
        .row_count = 2, .parameter_count = 2, .compute_residuals = compute_rosenbrock_residuals};
    eqf_objective objective = {.parameter_count = 2, .evaluate = compute_rosenbrock_cost};
    double p[4][2] = {{-1.2, 1}, {-1.2, 1}, {-1.2, 1}, {-1.2, 1}};
    eqf_optimizer_result standard, geodesic;
    assert_ok(eqf_run_levenberg_marquardt(&standard, p[0], &problem, &(eqf_optimizer_options){.target_cost = 1e-20}));
    assert_ok(eqf_run_levenberg_marquardt(&geodesic, p[1], &problem,
                                          &(eqf_optimizer_options){.target_cost = 1e-20, .use_geodesic = true}));
    assert_ok(eqf_run_lbfgs(NULL, p[2], &objective, &(eqf_optimizer_options){0}));
    assert_ok(eqf_run_adam(NULL, p[3], &objective, 0.05, &(eqf_optimizer_options){.max_iterations = 20000}));
    assert_true(geodesic.iteration_count < standard.iteration_count);
    for (size_t k = 0; k < 4; k++)
        assert_close(hypot(p[k][0] - 1, p[k][1] - 1), 0, 1e-5);
}

TEST(test_free_parameter_converges_with_active_bound)
{
    eqf_least_squares_problem problem = {.row_count = 2,
                                         .parameter_count = 2,
                                         .compute_residuals = compute_rosenbrock_residuals,
                                         .upper_bounds = (double[]){0.5, INFINITY}};
    double p[] = {-1.2, 1};
    assert_ok(eqf_run_levenberg_marquardt(NULL, p, &problem, NULL));
    assert_close(p[0], 0.5, 0);
    assert_close(p[1], 0.25, 1e-6);
}

static eqf_status compute_ill_scaled_residuals(void *context, double *out, const double *p)
{
    (void)context;
    for (int i = -2; i <= 2; i++)
        out[i + 2] = 1e-9 * p[0] + 1e9 * p[1] * i - (3 + 2 * i + (i * i - 2));
    return EQF_OK;
}

TEST(test_linear_fit_covariance_is_scale_invariant)
{
    double p[] = {1e9, 1e-9}, covariance[4];
    eqf_least_squares_problem problem = {
        .row_count = 5, .parameter_count = 2, .compute_residuals = compute_ill_scaled_residuals};
    assert_ok(eqf_run_levenberg_marquardt(NULL, p, &problem,
                                          &(eqf_optimizer_options){.covariance = eqf_view_matrix(covariance, 2, 2)}));
    assert_close(p[0] * 1e-9, 3, 1e-6);
    assert_close(p[1] * 1e9, 2, 1e-6);
    assert_close(covariance[0] * 1e-18, 0.2, 1e-6);
    assert_close(covariance[3] * 1e18, 0.1, 1e-6);
}

static eqf_status compute_log_residual(void *context, double *out, const double *p)
{
    (void)context;
    out[0] = log(p[0] + p[1]) + 5;
    return EQF_OK;
}

TEST(test_step_outside_domain_is_rejected)
{
    eqf_least_squares_problem problem = {
        .row_count = 1, .parameter_count = 2, .compute_residuals = compute_log_residual};
    double p[] = {1, 2};
    assert_ok(eqf_run_levenberg_marquardt(NULL, p, &problem, NULL));
    assert_close(p[0] + p[1], exp(-5), 1e-10);
    assert_fails_with(eqf_run_levenberg_marquardt(NULL, (double[]){-1, -1}, &problem, NULL), EQF_NUMERICAL,
                      "not finite");
}

static bool request_cancellation(void *context, const char *stage, double fraction)
{
    (void)context, (void)stage, (void)fraction;
    return false;
}

TEST(test_cancellation_returns_best_iterate)
{
    eqf_least_squares_problem problem = {
        .row_count = 2, .parameter_count = 2, .compute_residuals = compute_rosenbrock_residuals};
    double p[] = {-1.2, 1}, r[2];
    eqf_optimizer_result result;
    assert_ok(eqf_run_levenberg_marquardt(
        &result, p, &problem, &(eqf_optimizer_options){.progress = &(eqf_progress){.report = request_cancellation}}));
    compute_rosenbrock_residuals(NULL, r, p);
    assert_int_equal(result.stop_reason, EQF_STOP_INTERRUPTED);
    assert_close(eqf_dot(r, r, 2), result.cost, 1e-12);
    assert_true(result.cost < 24.2);
}

TEST(test_tiled_factorization_matches_untiled)
{
    enum { SIZE = 700 };
    EQF_SCRATCH(arena);
    eqf_matrix a, expected, tiled;
    assert_ok(eqf_create_matrix(&a, SIZE, SIZE, arena));
    assert_ok(eqf_create_matrix(&expected, SIZE, SIZE, arena));
    assert_ok(eqf_create_matrix(&tiled, SIZE, SIZE, arena));
    for (size_t i = 0; i < (size_t)SIZE * SIZE; i++)
        a.data[i] = sin((double)(i * i % 1009)) + (i % (SIZE + 1) ? 0 : SIZE);
    for (eqf_transpose t = EQF_NO_TRANSPOSE; t <= EQF_TRANSPOSE; t++) {
        eqf_compute_gram(expected, a, t, 0);
        eqf_compute_gram_tiled(tiled, a, t);
        assert_true(eqf_factorize_cholesky(expected) && eqf_factorize_cholesky_tiled(tiled));
        for (size_t i = 0; i < SIZE; i++)
            for (size_t j = 0; j <= i; j++)
                assert_close(EQF_AT(tiled, i, j), EQF_AT(expected, i, j), 1e-9);
    }
}

/* `scores` holds the score at 2^0..2^6. Returns the exponent of the best point. */
static double run_geometric_search(const double scores[7], int start, int max_retry_count, double min_improvement)
{
    eqf_geometric_search search = {exp2(start),
                                   scores[start],
                                   .factor = 2,
                                   .min = 0.9,
                                   .max = 65,
                                   .min_improvement = min_improvement,
                                   .max_retry_count = max_retry_count};
    while (eqf_advance_geometric_search(&search))
        eqf_record_trial_score(&search, scores[lround(log2(search.trial))]);
    return log2(search.best);
}

TEST(test_geometric_search_finds_local_minimum_within_bounds)
{
    const double two_minima[] = {9, 8, 5, 6, 7, 4, 3}, increasing[] = {1, 2, 3, 4, 5, 6, NAN};
    assert_close(run_geometric_search(two_minima, 0, 0, 0), 2, 0);
    assert_close(run_geometric_search(two_minima, 3, 0, 0), 2, 0);
    assert_close(run_geometric_search(two_minima, 4, 0, 0), 6, 0);
    assert_close(run_geometric_search(two_minima, 0, 1, 0), 2, 0);
    assert_close(run_geometric_search(two_minima, 0, 2, 0), 6, 0);
    assert_close(run_geometric_search(two_minima, 4, 0, 0.5), 2, 0);
    assert_close(run_geometric_search(increasing, 5, 0, 0), 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_optimizers_minimize_rosenbrock),
        cmocka_unit_test(test_free_parameter_converges_with_active_bound),
        cmocka_unit_test(test_linear_fit_covariance_is_scale_invariant),
        cmocka_unit_test(test_step_outside_domain_is_rejected),
        cmocka_unit_test(test_cancellation_returns_best_iterate),
        cmocka_unit_test(test_geometric_search_finds_local_minimum_within_bounds),
        cmocka_unit_test(test_tiled_factorization_matches_untiled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
