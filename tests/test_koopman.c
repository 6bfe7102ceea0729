#include "search/koopman/matrix_logarithm.h"
#include "model/model.h"
#include "support/fixtures.h"

#include <gsl/gsl_linalg.h>
#include <gsl/gsl_randist.h>

static eqf_matrix_logarithm compute_matrix_logarithm(eqf_matrix a, eqf_arena *arena)
{
    eqf_matrix identity;
    eqf_matrix_logarithm logarithm;
    assert_ok(eqf_create_matrix(&identity, a.row_count, a.row_count, arena));
    for (size_t i = 0; i < a.row_count; i++)
        EQF_AT(identity, i, i) = 1;
    assert_ok(eqf_apply_matrix_logarithm(&logarithm, a, identity, arena));
    return logarithm;
}

TEST(test_logarithm_inverts_exponential)
{
    enum { N = 12 };
    EQF_SCRATCH(arena);
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_mt19937);
    for (int trial = 0; trial < 10; trial++) {
        double generator[N * N], exponential[N * N];
        for (size_t i = 0; i < EQF_COUNT(generator); i++) /* the last is a Jordan block, with only one eigenvector */
            generator[i] = trial < 9 ? gsl_ran_gaussian(rng, 0.5) : 3.0 * (i % N == i / N + 1) - 2.0 * (i % N == i / N);
        gsl_matrix_view generator_view = gsl_matrix_view_array(generator, N, N),
                        exponential_view = gsl_matrix_view_array(exponential, N, N);
        gsl_linalg_exponential_ss(&generator_view.matrix, &exponential_view.matrix, GSL_PREC_DOUBLE);
        eqf_matrix_logarithm logarithm = compute_matrix_logarithm(eqf_view_matrix(exponential, N, N), arena);
        for (size_t i = 0; i < EQF_COUNT(generator); i++) {
            assert_close(logarithm.real.data[i], generator[i], 1e-8);
            assert_close(logarithm.imaginary.data[i], 0, 1e-8);
        }
    }
    gsl_rng_free(rng);
}

TEST(test_logarithm_of_negative_zero_and_nan_eigenvalues)
{
    EQF_SCRATCH(arena);
    eqf_matrix_logarithm negative_jordan_block =
        compute_matrix_logarithm(eqf_view_matrix((double[]){-2, 1, 0, -2}, 2, 2), arena);
    assert_close(EQF_AT(negative_jordan_block.real, 0, 0), log(2), 1e-12);
    assert_close(EQF_AT(negative_jordan_block.real, 0, 1), -0.5, 1e-12);
    assert_close(EQF_AT(negative_jordan_block.imaginary, 1, 1), M_PI, 1e-12);
    eqf_matrix_logarithm singular = compute_matrix_logarithm(eqf_view_matrix((double[]){1, 0, 0, 0}, 2, 2), arena);
    assert_true(EQF_AT(singular.real, 1, 1) < -20 && isfinite(EQF_AT(singular.real, 1, 1)));
    eqf_matrix nan_matrix = eqf_view_matrix((double[]){NAN}, 1, 1);
    assert_fails_with(eqf_apply_matrix_logarithm(&singular, nan_matrix, nan_matrix, arena), EQF_NUMERICAL,
                      "not finite");
}

static void evaluate_damped_oscillator_rhs(double *out, __attribute__((unused)) double t, const double *y)
{
    out[0] = y[1], out[1] = -4 * y[0] - 0.05 * y[1];
}

static const json_t *get_koopman_details(const eqf_model *model)
{
    const json_t *details = json_object_get(model->details, "koopman");
    FAIL_IF(!details, "model->details has no key \"koopman\"");
    return details;
}

static const eqf_discover_options koopman_options = {.method = "koopman"};

TEST(test_dominant_eigenvalues_match_linear_system)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("q,v", evaluate_damped_oscillator_rhs, (double[]){1, 0}, 60, 61, 0.001, 1,
                                          arena); /* 2 radians per step */
    eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), &koopman_options, arena);
    assert_equation_terms(model, "v_t", "q,v", (double[]){-4, -0.05}, 0.01);
    assert_true(json_is_false(json_object_get(get_koopman_details(model), "aliased")));
    const json_t *eigenvalues = json_object_get(get_koopman_details(model), "eigenvalues");
    double weight = 0;
    for (size_t k = 0; k < json_array_size(eigenvalues); k++) {
        const json_t *v = json_array_get(eigenvalues, k);
        double re = json_real_value(json_object_get(v, "re")), im = json_real_value(json_object_get(v, "im"));
        weight += hypot(re + 0.025, fabs(im) - 2) < 0.01 ? json_real_value(json_object_get(v, "weight")) : 0;
    }
    assert_true(weight > 0.9);
}

TEST(test_mode_near_nyquist_frequency_is_reported_as_aliased)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("q,v", evaluate_damped_oscillator_rhs, (double[]){1, 0}, 60 * 1.5, 61, 0.001, 1, arena);
    eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), &koopman_options, arena);
    assert_true(json_is_true(json_object_get(get_koopman_details(model), "aliased")));
    assert_non_null(strstr(eqf_join_strings(model->notes.items, model->notes.count, " ", arena), "aliasing"));
}

static double evaluate_forcing(double t)
{
    return sin(0.3 * t) + cos(0.47 * t + sin(0.2 * t));
}

static void evaluate_forced_duffing_rhs(double *out, double t, const double *y)
{
    out[0] = y[1], out[1] = -0.3 * y[1] - y[0] - 0.5 * pow(y[0], 3) + 0.9 * evaluate_forcing(t);
}

TEST(test_input_is_lifted_with_states)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("q,v", evaluate_forced_duffing_rhs, (double[]){1, 0}, 120, 241, 0.005, 1, arena);
    table.names[table.column_count] = "f";
    table.columns[table.column_count++] = eqf_alloc(arena, table.row_count, sizeof(double));
    for (size_t k = 0; k < table.row_count; k++)
        table.columns[3][k] = evaluate_forcing(table.columns[0][k]);
    eqf_model *model = run_discovery(create_dataset_from_table(&table, &(eqf_read_options){.input = "f"}, arena),
                                     &koopman_options, arena);
    assert_equation_terms(model, "v_t", "q,v,f,q**3", (double[]){-1, -0.3, 0.9, -0.5}, 0.03);
}

TEST(test_second_order_and_dual_pde_are_rejected)
{
    EQF_SCRATCH(arena);
    eqf_model *model;
    sample_table table = create_ode_table("q,v", evaluate_damped_oscillator_rhs, (double[]){1, 0}, 30, 61, 0, 1, arena),
                 pde_table = create_advection_diffusion_table(9, 32, 0, 1, arena);
    eqf_discover_options second_order_options = {.method = "koopman", .time_order = 2},
                         dual_options = {.method = "koopman-dual"};
    assert_fails_with(eqf_discover(&model, create_dataset_from_table(&table, NULL, arena), &second_order_options),
                      EQF_BAD_CALL, "first order");
    assert_fails_with(eqf_discover(&model, create_dataset_from_table(&pde_table, NULL, arena), &dual_options),
                      EQF_BAD_CALL, "for ODEs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_logarithm_inverts_exponential),
        cmocka_unit_test(test_logarithm_of_negative_zero_and_nan_eigenvalues),
        cmocka_unit_test(test_dominant_eigenvalues_match_linear_system),
        cmocka_unit_test(test_mode_near_nyquist_frequency_is_reported_as_aliased),
        cmocka_unit_test(test_input_is_lifted_with_states),
        cmocka_unit_test(test_second_order_and_dual_pde_are_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
