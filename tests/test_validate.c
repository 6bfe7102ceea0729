/* Tests of validation: the residual is noise for the true model, and exceeds it for a misspecified one. */
#include "api/validate.h"
#include "support/simulation_fixtures.h"

static void free_validation(void *validation)
{
    eqf_validation_free(validation);
}

static eqf_validation *run_validation(const sample_table *table, eqf_validate_options options, eqf_arena *arena)
{
    eqf_validation *validation;
    assert_ok(eqf_validate(&validation, create_dataset_from_table(table, NULL, arena), &options));
    assert_ok(eqf_register_cleanup(arena, validation, free_validation));
    return validation;
}

static sample_table simulate_noisy_table(const char *model, const char *domain, eqf_arena *arena)
{
    return get_simulation_table(
        run_simulation(&(eqf_simulate_options){{.source = model, .seed = 1}, .domain = domain, .noise = 0.05}, arena));
}

static eqf_validate_options create_options(const char *model, const char *constants)
{
    return (eqf_validate_options){.solve = {.source = model, .constants = constants}};
}

TEST(test_residual_is_noise_only_for_true_model)
{
    static const char *const cases[][2] = {
        {"van-der-pol", "mu=1.8"},
        {"duffing", "b=1.6"},
        {"driven-oscillator", "g=0.8"},
        {"sir", "g=0.1"},
        {"wave", "c=1.1"},
        {"fick", "a=0.7"},
        {"advection-diffusion-1d", "d=0.07"},
        {"fitzhugh-nagumo-1d", "k=0.15"},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        EQF_SCRATCH(scratch);
        sample_table table = simulate_noisy_table(cases[i][0], NULL, scratch);
        const eqf_validation *correct = run_validation(&table, create_options(cases[i][0], NULL), scratch);
        const eqf_validation *misspecified = run_validation(&table, create_options(cases[i][0], cases[i][1]), scratch);
        FAIL_IF(!correct->is_noise_like || fabs(correct->error - 0.053) > 0.01 || correct->horizon > 0 ||
                    correct->baseline_error < 0.5,
                "%s has the error %g", cases[i][0], correct->error);
        FAIL_IF(misspecified->is_noise_like || misspecified->error < 1.2 * correct->error, "%s has the error %g",
                cases[i][1], misspecified->error);
    }
}

TEST(test_error_is_l2_residual_over_centered_l2_norm)
{
    EQF_SCRATCH(scratch);
    double t[] = {0, 1, 2, 3, 4, 5, 6, 7}, u[8];
    for (size_t i = 0; i < 8; i++)
        u[i] = 100 + 2 * t[i];
    sample_table line = {{"t", "u"}, {t, u}, 2, 8};
    /* With a fitted initial condition, u_t = 1.5 instead of 2 gives the relative error 0.25. */
    const eqf_validation *v = run_validation(&line, create_options("u_t = 1.5", NULL), scratch);
    assert_close(eqf_validation_error(v), 0.25, 1e-4);
    assert_close(v->baseline_error, 1, 1e-12);
}

TEST(test_advection_speed_error_grows_with_horizon)
{
    EQF_SCRATCH(scratch);
    sample_table table = create_advection_diffusion_table(61, 80, 0, 1, scratch);
    eqf_validate_options options = create_options("c_t = -0.7*c_x + 0.05*c_xx", NULL);
    const eqf_validation *full_run = run_validation(&table, options, scratch);
    assert_true(full_run->error_growth[full_run->bin_count / 2].error > 2 * full_run->error_growth[0].error);
    options.horizon = table.columns[0][table.row_count - 1] / 5;
    const eqf_validation *segmented = run_validation(&table, options, scratch);
    assert_int_equal(segmented->runs[0].segment_count, 5);
    assert_true(segmented->error < 0.6 * full_run->error);
}

TEST(test_fitted_initial_condition_reduces_error)
{
    EQF_SCRATCH(scratch);
    sample_table table = simulate_noisy_table("duffing", NULL, scratch);
    eqf_validate_options options = create_options("duffing", NULL);
    options.keep_start = true;
    assert_true(run_validation(&table, options, scratch)->error >
                1.2 * run_validation(&table, create_options("duffing", NULL), scratch)->error);
}

TEST(test_missing_values_and_unmeasured_states)
{
    EQF_SCRATCH(scratch);
    sample_table tables[] = {simulate_noisy_table("pendulum", NULL, scratch),
                             simulate_noisy_table("burgers", NULL, scratch)};
    tables[0].column_count = 2; /* only the angle is measured */
    for (size_t k = 0; k < 2; k++) {
        for (size_t i = 0; i < tables[k].row_count; i += 7)
            tables[k].columns[tables[k].column_count - 1][i] = NAN;
        assert_close(run_validation(&tables[k], create_options(k ? "burgers" : "pendulum", NULL), scratch)->error, 0.05,
                     0.005);
    }
}

TEST(test_chaotic_model_is_validated_on_short_segments)
{
    static const char *const cases[][3] = {{"lorenz", "t=0:20:1001", "rho=27.9"},
                                           {"lorenz", "t=0:30:301", NULL},
                                           {"kuramoto-sivashinsky", "t=0:90:151,x=0:50:128", NULL}};
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        EQF_SCRATCH(scratch);
        sample_table table = simulate_noisy_table(cases[i][0], cases[i][1], scratch);
        const eqf_validation *v = run_validation(&table, create_options(cases[i][0], cases[i][2]), scratch);
        FAIL_IF(
            !(v->lyapunov > 0 && v->error < 0.1 && v->baseline_error > 3 * v->error && v->runs[0].segment_count > 3),
            "%s on %s has the error %g, and the baseline %g", cases[i][0], cases[i][1], v->error, v->baseline_error);
    }
}

TEST(test_amplified_noise_is_not_model_error)
{
    EQF_SCRATCH(scratch);
    sample_table table = simulate_noisy_table("fisher-kpp", NULL, scratch);
    assert_true(run_validation(&table, create_options("fisher-kpp", NULL), scratch)->is_noise_like);
    assert_false(run_validation(&table, create_options("fisher-kpp", "r=1.5"), scratch)->is_noise_like);
}

TEST(test_result_is_independent_of_thread_count)
{
    EQF_SCRATCH(scratch);
    sample_table table = simulate_noisy_table("brusselator", NULL, scratch);
    double errors[2];
    for (int k = 0; k < 2; k++) {
        eqf_set_threads(2 - k);
        errors[k] = run_validation(&table, create_options("brusselator", NULL), scratch)->error;
    }
    assert_close(errors[0], errors[1], 0);
}

TEST(test_incompatible_model_is_rejected)
{
    EQF_SCRATCH(scratch);
    sample_table table = simulate_noisy_table("logistic", NULL, scratch);
    const eqf_dataset *data = create_dataset_from_table(&table, NULL, scratch);
    eqf_validation *v;
    assert_fails_with(eqf_validate(&v, data, &(eqf_validate_options){.solve.source = "m_t = -m"}), EQF_BAD_INPUT,
                      "no column m");
    assert_fails_with(eqf_validate(&v, data, &(eqf_validate_options){.solve.source = "n_t = n_xx"}), EQF_BAD_INPUT,
                      "axes");
    assert_fails_with(eqf_validate(&v, data, &(eqf_validate_options){.solve.source = "n_t = 1 + n**2"}), EQF_NUMERICAL,
                      "blows up");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_residual_is_noise_only_for_true_model),
        cmocka_unit_test(test_error_is_l2_residual_over_centered_l2_norm),
        cmocka_unit_test(test_advection_speed_error_grows_with_horizon),
        cmocka_unit_test(test_fitted_initial_condition_reduces_error),
        cmocka_unit_test(test_missing_values_and_unmeasured_states),
        cmocka_unit_test(test_chaotic_model_is_validated_on_short_segments),
        cmocka_unit_test(test_amplified_noise_is_not_model_error),
        cmocka_unit_test(test_result_is_independent_of_thread_count),
        cmocka_unit_test(test_incompatible_model_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
