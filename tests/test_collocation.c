#include "neural/pinn/inverse_problem.h"
#include "neural/collocation_training.h"
#include "support/fixtures.h"

#include <eqfind/simulate.h>

enum { POINT_COUNT = 70 }; /* more than one block */

static const eqf_expr *parse_expression(const char *text, eqf_arena *arena)
{
    const eqf_expr *e;
    assert_ok(eqf_parse_expr(&e, text, arena));
    return e;
}

/* Two fields over t, x and a parameter input r, with a fitted constant k. */
static void create_ansatz(eqf_ansatz *a, size_t width, unsigned long seed, eqf_arena *arena)
{
    static const char *fields[] = {"u", "v"}, *parameter_inputs[] = {"r"}, *constants[] = {"k"};
    *a = (eqf_ansatz){
        .variables = {fields, 2, "tx"}, .parameter_inputs = {parameter_inputs, 1}, .constants = {constants, 1}};
    assert_ok(eqf_build_ansatz(
        a, (eqf_network_layout){.width = width, .depth = 3, .architecture = EQF_GATED, .sinusoid_count = width + 1},
        arena));
    assert_ok(eqf_initialize_weights(&a->network, seed, NULL, 1));
    a->network.weights[a->network.weight_count] = 0.7;
}

static eqf_matrix sample_points(const eqf_ansatz *a, eqf_arena *arena)
{
    eqf_matrix points;
    assert_ok(eqf_create_matrix(&points, 3, POINT_COUNT, arena));
    eqf_sample_input_domain(points, &a->network);
    return points;
}

TEST(test_residual_jacobian_and_gradient_match_finite_differences)
{
    static const double STEP = 1e-6;
    EQF_SCRATCH(arena);
    eqf_ansatz a;
    create_ansatz(&a, 2, 1, arena);
    const eqf_expr *residuals[] = {parse_expression("u_tt - k**2*u_xxxx + r*u*v_x", arena),
                                   parse_expression("v_t - sin(x*u_tx) - k", arena)};
    eqf_residual_batch plain = {.points = sample_points(&a, arena)};
    assert_ok(eqf_create_residual_operator(&plain.residual_operator, &a, residuals, 2, (eqf_strings){0}, arena));
    eqf_residual_batch periodic = plain;
    periodic.periodic_axis = 1;
    periodic.period = 0.5;
    periodic.weights = periodic.shifts = eqf_view_submatrix(plain.points, 0, 0, 2, POINT_COUNT);
    eqf_collocation_system system = {(const eqf_residual_batch *[]){&plain, &periodic}, 2};
    eqf_least_squares_problem p = eqf_get_collocation_problem(&system);
    double nominal[4 * POINT_COUNT], forward[4 * POINT_COUNT], backward[4 * POINT_COUNT], cost, *w = a.network.weights;
    double *gradient = eqf_alloc(arena, p.parameter_count, sizeof(double));
    eqf_matrix jacobian;
    assert_ok(eqf_create_matrix(&jacobian, p.row_count, p.parameter_count, arena));
    assert_ok(p.compute_jacobian(p.context, jacobian, nominal, w));
    assert_ok(eqf_compute_collocation_cost(&system, &cost, gradient, w));
    assert_close(cost, eqf_dot(nominal, nominal, p.row_count), 1e-10 * cost);
    for (size_t j = 0; j < p.parameter_count; j++) {
        w[j] += STEP;
        assert_ok(p.compute_residuals(p.context, forward, w));
        w[j] -= 2 * STEP;
        assert_ok(p.compute_residuals(p.context, backward, w));
        w[j] += STEP;
        double expected = 0;
        for (size_t i = 0; i < p.row_count; i++) {
            double entry = EQF_AT(jacobian, i, j);
            assert_close(entry, (forward[i] - backward[i]) / (2 * STEP), 1e-5 * (1 + fabs(entry)));
            expected += 2 * nominal[i] * entry;
        }
        assert_close(gradient[j], expected, 1e-8 * (1 + fabs(expected)));
    }
}

TEST(test_time_scaled_input_vanishes_initially_and_enters_time_derivative)
{
    static const double STEP = 1e-5;
    EQF_SCRATCH(arena);
    eqf_ansatz a;
    create_ansatz(&a, 3, 1, arena);
    a.network.input_scalings[0] = (eqf_scaling){1, 0.5};
    a.network.time_scaled_count = 1;
    a.network.time_scaling = (eqf_scaling){0.25, 3};
    const eqf_expr *expressions[] = {parse_expression("u", arena), parse_expression("u_t", arena)};
    double points[3][5] = {{0.25, 0.25, 1 - STEP, 1, 1 + STEP}, {0}, {-1, 1, 0.6, 0.6, 0.6}}, out[2][5];
    assert_ok(eqf_evaluate_ansatz(eqf_view_matrix(*out, 2, 5), &a, expressions, (eqf_strings){0},
                                  eqf_view_matrix(*points, 3, 5)));
    assert_close(out[0][0], out[0][1], 1e-14);
    assert_close(out[1][3], (out[0][4] - out[0][2]) / (2 * STEP), 1e-7);
}

TEST(test_weight_transfer_preserves_function_across_widths_and_scalings)
{
    EQF_SCRATCH(arena);
    eqf_ansatz narrow, wide;
    create_ansatz(&narrow, 3, 1, arena);
    create_ansatz(&wide, 5, 2, arena);
    wide.network.input_scalings[0] = (eqf_scaling){2, 0.3};
    wide.network.output_scalings[1] = (eqf_scaling){-1, 4};
    wide.network.input_scalings[2] = (eqf_scaling){0.4, 0.5};
    narrow.network.time_scaled_count = wide.network.time_scaled_count = 1;
    narrow.network.time_scaling = wide.network.time_scaling = (eqf_scaling){-1, 3};
    eqf_transfer_weights(&wide.network, &narrow.network);
    double expected[2 * POINT_COUNT], actual[2 * POINT_COUNT];
    eqf_matrix points = sample_points(&narrow, arena);
    assert_ok(eqf_evaluate_network(eqf_view_matrix(expected, 2, POINT_COUNT), &narrow.network, NULL, 0, points));
    assert_ok(eqf_evaluate_network(eqf_view_matrix(actual, 2, POINT_COUNT), &wide.network, NULL, 0, points));
    for (size_t i = 0; i < EQF_COUNT(expected); i++)
        assert_close(actual[i], expected[i], 1e-12);
}

static bool cancel_at_tenth_call(void *call_count, const char *stage, double fraction)
{
    (void)stage, (void)fraction;
    return ++*(int *)call_count < 10;
}

TEST(test_interrupted_solver_returns_partial_solution_with_note)
{
    int call_count = 0;
    eqf_simulation *table;
    assert_ok(eqf_simulate(
        &table, &(eqf_simulate_options){
                    .solve = {.source = "u_tt = -u", .solver = "pinn", .progress = {cancel_at_tenth_call, &call_count}},
                    .domain = "t=0:40:81",
                    .start = "u=1,u_t=0"}));
    const double *u = eqf_simulation_columns(table)[1];
    assert_non_null(strstr(eqf_simulation_notes(table), "interrupted"));
    assert_close(u[1], cos(0.5), 0.05);
    assert_close(u[80], u[79], 1e-6);
    eqf_simulation_free(table);
}

static void compute_logistic_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = 1.5 * y[0] - 0.5 * y[0] * y[0];
}

TEST(test_pinn_and_surrogate_fits_recover_constants)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("n", compute_logistic_rhs, (double[]){0.2}, 5, 100, 0, 1, arena);
    eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
    for (int use_surrogate = 0; use_surrogate < 2; use_surrogate++) {
        eqf_model *model;
        assert_ok(eqf_model_parse(&model, "equations: ['n_t = r*n - c*n**2']\nconstants: {r: 1.3, c: 0.6}"));
        assert_ok((use_surrogate ? eqf_fit_by_surrogate : eqf_fit_by_pinn)(model, data, &(eqf_solver_options){0}));
        assert_close(model->parameters[0].value, 1.5, 3e-3);
        assert_close(model->parameters[1].value, 0.5, 1e-3);
        assert_true(model->parameters[0].standard_error > 0 && model->parameters[0].standard_error < 0.01);
        eqf_model_free(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_residual_jacobian_and_gradient_match_finite_differences),
        cmocka_unit_test(test_time_scaled_input_vanishes_initially_and_enters_time_derivative),
        cmocka_unit_test(test_weight_transfer_preserves_function_across_widths_and_scalings),
        cmocka_unit_test(test_interrupted_solver_returns_partial_solution_with_note),
        cmocka_unit_test(test_pinn_and_surrogate_fits_recover_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
