#include "base/thresholds.h"
#include "likelihood/flow_map.h"
#include "selection/backward_elimination.h"
#include "support/fixtures.h"

#include <gsl/gsl_cdf.h>

static void evaluate_lotka_volterra_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[0] * (1 - 0.5 * y[1]);
    out[1] = y[1] * (0.3 * y[0] - 0.8);
}

static void evaluate_perturbed_oscillator_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -4 * y[0] - 0.1 * y[1] - 0.3 * tanh(3 * y[1]) * y[0] * y[0] + 0.15 * sin(0.31 * t * t);
}

/* (estimate - expected) / standard error of the coefficient of `term`. */
static double compute_z_score(const eqf_model *model, const char *lhs, const char *term, double expected)
{
    double value, error;
    assert_ok(eqf_model_coefficient(&value, &error, model, lhs, term));
    return (value - expected) / error;
}

TEST(test_ode_standard_errors_are_calibrated)
{
    enum { SEED_COUNT = 30 };
    double sum_squares = 0;
    for (unsigned seed = 1; seed <= SEED_COUNT; seed++) {
        EQF_SCRATCH(arena);
        sample_table table =
            create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 301, 0.05, seed, arena);
        const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena),
                                               &(eqf_discover_options){.method = "subset"}, arena);
        sum_squares +=
            pow(compute_z_score(model, "p_t", "p", 1), 2) + pow(compute_z_score(model, "q_t", "p*q", 0.3), 2);
    }
    assert_close(sqrt(sum_squares / (2 * SEED_COUNT)), 1, 0.3);
}

TEST(test_pde_standard_errors_are_calibrated)
{
    enum { SEED_COUNT = 20 };
    double sum_squares = 0;
    for (unsigned seed = 1; seed <= SEED_COUNT; seed++) {
        EQF_SCRATCH(arena);
        sample_table table = create_advection_diffusion_table(61, 80, 0.2, seed, arena);
        const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena),
                                               &(eqf_discover_options){.method = "subset"}, arena);
        sum_squares +=
            pow(compute_z_score(model, "c_t", "c_x", -0.8), 2) + pow(compute_z_score(model, "c_t", "c_xx", 0.05), 2);
    }
    assert_close(sqrt(sum_squares / (2 * SEED_COUNT)), 1, 0.35);
}

TEST(test_noise_free_data_gives_exact_coefficients_and_support)
{
    EQF_SCRATCH(arena);
    const size_t sample_counts[] = {1001, 41};
    for (size_t i = 0; i < EQF_COUNT(sample_counts); i++) {
        sample_table table =
            create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 30, sample_counts[i], 0, 1, arena);
        const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
        assert_int_equal(eqf_model_verdict(model), EQF_IDENTIFIED);
        assert_equation_terms(model, "p_t", "p,p*q", (double[]){1, -0.5}, 1e-4);
        assert_equation_terms(model, "q_t", "q,p*q", (double[]){-0.8, 0.3}, 1e-4);
    }
}

TEST(test_white_noise_and_random_walk_are_not_identified)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 601, 1000, 1, arena);
    assert_int_equal(eqf_model_verdict(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena)),
                     EQF_NONE);
    for (size_t i = 1; i < table.row_count; i++) /* a random walk */
        table.columns[1][i] += table.columns[1][i - 1], table.columns[2][i] += table.columns[2][i - 1];
    assert_true(eqf_model_verdict(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena)) <
                EQF_AMBIGUOUS);
}

TEST(test_misspecified_model_is_sparse_and_approximate)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("q,v", evaluate_perturbed_oscillator_rhs, (double[]){1, 0}, 20, 801, 0.001, 1, arena);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, &(eqf_read_options){.fields = "q"}, arena),
                                           &(eqf_discover_options){.time_order = 2}, arena);
    double value, error;
    assert_int_equal(eqf_model_verdict(model), EQF_APPROXIMATE);
    assert_in_range(model->equations[0].term_count, 1, 4);
    assert_ok(eqf_model_coefficient(&value, &error, model, "q_tt", "q"));
    assert_close(value, -4, 0.2);
    assert_true(fabs(value + 4) < 4 * error);
}

TEST(test_single_heat_mode_is_ambiguous_and_suggests_experiment)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(80, 60, 0, 1, arena);
    for (size_t i = 0; i < table.row_count; i++)
        table.columns[2][i] = exp(-0.5 * table.columns[0][i]) * sin(1.3 * table.columns[1][i]);
    add_noise(table.columns[2], table.row_count, 0.01, 1);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_int_equal(eqf_model_verdict(model), EQF_AMBIGUOUS);
    assert_true(model->equations[0].alternative_count > 0);
    assert_non_null(strstr(model->reason, "wavelengths"));
}

/* With `is_implicit`, any interval counts as stiff. */
static void check_flow_jacobian(bool is_implicit)
{
    EQF_SCRATCH(arena);
    eqf_variables variables = {(const char *[]){"q"}, 1, "t"};
    const eqf_expr *e;
    eqf_term term;
    assert_ok(eqf_parse_expr(&e, "sin(q)*q_t + t*q", arena));
    assert_ok(eqf_create_term(&term, e, &variables, arena));
    double point[] = {0.4, -0.9, -1.5}, final_states[2][2], jacobian[2][3] = {0};
    eqf_candidate candidate = {
        &(eqf_candidate_equation){0, 2, .terms = &term, .coefficients = &point[2], .term_count = 1},
        .equation_count = 1};
    eqf_timeline timeline = {2, 1, .times = (double[]){1, 1.7}, .first_samples = (size_t[]){0}};
    eqf_jacobian_columns jacobian_columns;
    assert_ok(eqf_build_parameter_columns(&jacobian_columns, &candidate, &variables, arena));
    for (size_t column = 0; column < 3; column++) {
        for (size_t side = 0; side < 2; side++) {
            eqf_flow_map *flow;
            point[column] += side ? 1e-6 : -1e-6;
            assert_ok(eqf_create_flow_map(&flow, &timeline, &candidate, &jacobian_columns, &variables, arena));
            bool is_stiff;
            assert_ok(eqf_select_flow_method(&is_stiff, flow, (double *[]){&point[0], &point[1]}, 0, 1,
                                             is_implicit ? -INFINITY : INFINITY));
            assert_int_equal(is_stiff, is_implicit);
            const double *final_state = eqf_evaluate_flow_map(flow, (double *[]){&point[0], &point[1]}, 0, 1, 4);
            final_states[side][0] = final_state[0], final_states[side][1] = final_state[EQF_FLOW_BATCH_SIZE];
            for (size_t i = 0; i < 2; i++)
                jacobian[i][column] = eqf_compute_flow_jacobian(flow)[(3 * i + column) * EQF_FLOW_BATCH_SIZE];
            point[column] -= side ? 1e-6 : -1e-6;
        }
        for (size_t i = 0; i < 2; i++)
            assert_close(jacobian[i][column], (final_states[1][i] - final_states[0][i]) / 2e-6, 1e-5);
    }
}

TEST(test_flow_jacobian_matches_finite_differences)
{
    check_flow_jacobian(false);
    check_flow_jacobian(true);
}

TEST(test_chi2_threshold_is_a_scaled_quantile)
{
    const double row_counts[] = {5, 30, 400, 31623, 32006, 200000};
    for (size_t i = 0; i < EQF_COUNT(row_counts); i++)
        assert_close(
            gsl_cdf_chisq_Q(eqf_compute_chi2_threshold(row_counts[i]) / pow(EQF_NOISE_TOLERANCE, 2), row_counts[i]),
            gsl_cdf_ugaussian_Q(EQF_MIN_Z_SCORE), 2e-4);
}

TEST(test_eliminating_a_term_equals_refitting_without_it)
{
    EQF_SCRATCH(arena);
    /* gram * coefficients = (410, 303.75, 720). Without the middle term, the normal equations decouple. */
    double gram[] = {400, 100, 0, 100, 250, 50, 0, 50, 200}, coefficients[] = {1, 0.1, 3.575}, covariance[9];
    eqf_term terms[] = {{.e = eqf_symbol("a", arena)}, {.e = eqf_symbol("b", arena)}, {.e = eqf_symbol("c", arena)}};
    eqf_candidate_equation equation = {.terms = terms, .coefficients = coefficients, .term_count = 3};
    eqf_candidate candidate = {&equation, .equation_count = 1, .fit = {.chi2 = 50, .row_count = 50},
                               .covariance = eqf_view_matrix(covariance, 3, 3)};
    assert_true(eqf_invert_gram(candidate.covariance, eqf_view_matrix(gram, 3, 3)));
    assert_true(eqf_eliminate_term(&candidate, 10));
    assert_false(eqf_eliminate_term(&candidate, 10));
    assert_int_equal(equation.term_count, 2);
    assert_string_equal(terms[1].e->name, "c");
    assert_close(coefficients[0], 410.0 / 400, 1e-12);
    assert_close(coefficients[1], 720.0 / 200, 1e-12);
    assert_close(EQF_AT(candidate.covariance, 0, 1), 0, 1e-12);
    assert_close(EQF_AT(candidate.covariance, 1, 1), 1.0 / 200, 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ode_standard_errors_are_calibrated),
        cmocka_unit_test(test_pde_standard_errors_are_calibrated),
        cmocka_unit_test(test_noise_free_data_gives_exact_coefficients_and_support),
        cmocka_unit_test(test_white_noise_and_random_walk_are_not_identified),
        cmocka_unit_test(test_misspecified_model_is_sparse_and_approximate),
        cmocka_unit_test(test_single_heat_mode_is_ambiguous_and_suggests_experiment),
        cmocka_unit_test(test_flow_jacobian_matches_finite_differences),
        cmocka_unit_test(test_chi2_threshold_is_a_scaled_quantile),
        cmocka_unit_test(test_eliminating_a_term_equals_refitting_without_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
