#include "model/model.h"
#include "support/fixtures.h"

#include <eqfind/fit.h>

static void evaluate_pendulum_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -9.81 * sin(y[0]) - 0.3 * y[1];
}

static void evaluate_michaelis_menten_rhs(double *out, double t, const double *y)
{
    out[0] = 40 * cos(2.7 * t) - 150 * y[0] / (300 + y[0]);
}

static void free_model(void *model)
{
    eqf_model_free(model);
}

static eqf_status fit_model_text(eqf_model **out, const char *text, const eqf_dataset *data,
                                 const eqf_fit_options *options, eqf_arena *arena)
{
    eqf_model *model_template;
    EQF_TRY(eqf_model_read(&model_template, text));
    EQF_TRY(eqf_register_cleanup(arena, model_template, free_model));
    EQF_TRY(eqf_model_fit(out, model_template, data, options));
    return eqf_register_cleanup(arena, *out, free_model);
}

static const eqf_model_parameter *get_parameter(const eqf_model *model, const char *name)
{
    size_t i = 0;
    while (i < model->parameter_count && strcmp(model->parameters[i].name, name) != 0)
        i++;
    FAIL_IF(i == model->parameter_count, "model has no parameter named %s", name);
    return &model->parameters[i];
}

static void assert_estimate(const eqf_model *model, const char *name, double expected)
{
    assert_close(get_parameter(model, name)->value, expected, 3.5 * get_parameter(model, name)->standard_error);
    assert_true(get_parameter(model, name)->standard_error < 0.05 * fabs(expected));
}

static const eqf_dataset *create_pendulum_dataset(eqf_arena *arena)
{
    sample_table table =
        create_ode_table("theta,omega", evaluate_pendulum_rhs, (double[]){2.5, 0}, 10, 501, 0.03, 1, arena);
    return create_dataset_from_table(&table, NULL, arena);
}

TEST(test_nonlinear_parameters_are_estimated_without_initial_guess)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("s", evaluate_michaelis_menten_rhs, (double[]){900}, 14, 401, 0.005, 1, arena);
    eqf_model *model;
    assert_ok(fit_model_text(&model, "s_t = a*cos(w*t) - v*s/(k + s)", create_dataset_from_table(&table, NULL, arena),
                             NULL, arena));
    assert_int_equal(model->verdict, EQF_IDENTIFIED);
    assert_estimate(model, "a", 40);
    assert_estimate(model, "w", 2.7);
    assert_estimate(model, "v", 150);
    assert_estimate(model, "k", 300);
}

TEST(test_pde_fit_with_parameter_shared_by_two_terms)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(61, 80, 0.1, 1, arena);
    eqf_model *model;
    assert_ok(
        fit_model_text(&model, "c_t = d*(c_xx - 16*c_x)", create_dataset_from_table(&table, NULL, arena), NULL, arena));
    assert_estimate(model, "d", 0.05);
    assert_equation_terms(model, "c_t", "c_x,c_xx",
                          (double[]){-16 * get_parameter(model, "d")->value, get_parameter(model, "d")->value}, 1e-12);
}

TEST(test_unidentifiable_parameter_pair_is_reported)
{
    EQF_SCRATCH(arena);
    eqf_model *model;
    assert_ok(fit_model_text(&model, "theta_t = omega; omega_t = -g/l*sin(theta) - d*omega",
                             create_pendulum_dataset(arena), NULL, arena));
    assert_int_equal(model->verdict, EQF_AMBIGUOUS);
    assert_non_null(strstr(model->notes.items[0], "cannot be told apart"));
    assert_equation_terms(model, "omega_t", "sin(theta),omega", (double[]){-9.81, -0.3}, 0.03);
    assert_estimate(model, "d", 0.3);
}

TEST(test_bounds_are_enforced_and_invalid_input_is_rejected)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_pendulum_dataset(arena);
    const char *model_template = "theta_t = omega; omega_t = -g*sin(theta) - d*omega";
    eqf_model *model;
    assert_ok(fit_model_text(&model, model_template, data, &(eqf_fit_options){.bounds = "0<d<0.25"}, arena));
    assert_close(get_parameter(model, "d")->value, 0.25, 1e-12);
    assert_int_equal(model->verdict, EQF_APPROXIMATE);
    assert_fails_with(fit_model_text(&model, model_template, data, &(eqf_fit_options){.bounds = "m>0"}, arena),
                      EQF_BAD_INPUT, "m is neither");
    assert_fails_with(fit_model_text(&model, "phi_t = a*omega", data, NULL, arena), EQF_BAD_INPUT, "phi");
    assert_fails_with(fit_model_text(&model, "theta_t = a*theta_x", data, NULL, arena), EQF_BAD_INPUT, "axes");
}

TEST(test_search_retains_known_terms)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_pendulum_dataset(arena);
    double value, error;
    const eqf_model *model =
        run_discovery(data, &(eqf_discover_options){.known = "omega_t = -9.81*sin(theta) + ..."}, arena);
    assert_equation_terms(model, "omega_t", "sin(theta),omega", (double[]){-9.81, -0.3}, 0.03);
    assert_ok(eqf_model_coefficient(&value, &error, model, "omega_t", "sin(theta)"));
    assert_close(value, -9.81, 0);
    model = run_discovery(data, &(eqf_discover_options){.known = "theta_t = omega; omega_t = -d*omega + ..."}, arena);
    assert_equation_terms(model, "omega_t", "sin(theta),omega", (double[]){-9.81, -0.3}, 0.03);
    assert_estimate(model, "d", 0.3);
}

TEST(test_forbid_bounds_and_max_terms_are_enforced)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_pendulum_dataset(arena);
    double value, error;
    assert_ok(eqf_model_coefficient(
        &value, &error, run_discovery(data, &(eqf_discover_options){.forbid = "omega", .time_order = 1}, arena),
        "omega_t", "omega"));
    assert_close(value, 0, 0);
    assert_ok(eqf_model_coefficient(
        &value, &error, run_discovery(data, &(eqf_discover_options){.bounds = "omega>0", .time_order = 1}, arena),
        "omega_t", "omega"));
    assert_true(value >= 0);
    assert_equation_terms(
        run_discovery(data, &(eqf_discover_options){.most_terms = 1, .time_order = 1, .method = "subset"}, arena),
        "omega_t", "sin(theta)", (double[]){-9.81}, 0.1);
}

static void evaluate_low_stiffness_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1], out[1] = -4 * y[0];
}

static void evaluate_high_stiffness_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1], out[1] = -5 * y[0];
}

TEST(test_runs_with_different_parameters_are_reported_and_fitted_separately)
{
    EQF_SCRATCH(arena);
    const size_t n = 201;
    sample_table run_tables[] = {
        create_ode_table("q,v", evaluate_low_stiffness_rhs, (double[]){1, 0}, 10, n, 0.01, 1, arena),
        create_ode_table("q,v", evaluate_high_stiffness_rhs, (double[]){1, 0}, 10, n, 0.01, 2, arena)};
    sample_table table = {{"t", "q", "run"}, .column_count = 3, .row_count = 2 * n};
    for (size_t c = 0; c < 3; c++) {
        table.columns[c] = eqf_alloc(arena, 2 * n, sizeof(double));
        for (size_t i = 0; i < 2 * n; i++)
            table.columns[c][i] = c < 2 ? run_tables[i >= n].columns[c][i % n] : i >= n;
    }
    eqf_model *model;
    assert_ok(fit_model_text(&model, "q_tt = -k*q", create_dataset_from_table(&table, NULL, arena), NULL, arena));
    assert_int_equal(model->verdict, EQF_APPROXIMATE);
    assert_non_null(strstr(model->reason, "different constants"));
    for (size_t r = 0; r < 2; r++) {
        const json_t *constants =
            json_object_get(json_array_get(json_object_get(model->details, "runs"), r), "constants");
        assert_close(json_number_value(json_object_get(json_object_get(constants, "k"), "value")), 4.0 + (double)r,
                     0.01);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nonlinear_parameters_are_estimated_without_initial_guess),
        cmocka_unit_test(test_pde_fit_with_parameter_shared_by_two_terms),
        cmocka_unit_test(test_unidentifiable_parameter_pair_is_reported),
        cmocka_unit_test(test_bounds_are_enforced_and_invalid_input_is_rejected),
        cmocka_unit_test(test_search_retains_known_terms),
        cmocka_unit_test(test_forbid_bounds_and_max_terms_are_enforced),
        cmocka_unit_test(test_runs_with_different_parameters_are_reported_and_fitted_separately),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
