/* Tests of the Runge-Kutta methods and stencils against exact solutions. */
#include "simulate/semidiscretization.h"
#include "support/check.h"

/* y' = -2 t y^2 with y(0) = 1 has the solution 1 / (1 + t^2). */
static void evaluate_rational_rhs(void *context, double *out, double t, const double *y)
{
    (void)context;
    out[0] = -2 * t * y[0] * y[0];
}

static double compute_integration_error(const eqf_integrator_ops *method, size_t step_count)
{
    double y = 1;
    assert_ok(eqf_integrate_system(
        NULL, &y, &(eqf_vector_field){1, .rhs = evaluate_rational_rhs}, (double[]){0, 2}, 2,
        &(eqf_integrator_options){.tolerance = 1e-13, .method = method, .substep_count = step_count}));
    return fabs(y - 0.2);
}

TEST(test_runge_kutta_convergence_orders)
{
    const eqf_integrator_ops *const *methods = eqf_integrators;
    for (size_t i = 0; methods[i]; i++) {
        double order = log2(compute_integration_error(methods[i], 64) / compute_integration_error(methods[i], 128));
        print_message("order in time of %s: %.2f\n", methods[i]->name, order);
        assert_close(order, methods[i]->order, 0.4);
    }
}

/* Prothero-Robinson problem: relaxes to sin(t) at the rate 1e8. Counts its evaluations. */
static void evaluate_stiff_rhs(void *call_count, double *out, double t, const double *y)
{
    ++*(size_t *)call_count;
    out[0] = -1e8 * (y[0] - sin(t)) + cos(t);
}

TEST(test_stiff_ode_with_default_options_and_no_jacobian)
{
    size_t call_count = 0;
    double y = 1, trajectory[3];
    assert_ok(eqf_integrate_system(trajectory, &y, &(eqf_vector_field){1, &call_count, .rhs = evaluate_stiff_rhs},
                                   (double[]){0, 5, 10}, 3, NULL));
    assert_close(trajectory[1], sin(5), 1e-7);
    assert_close(y, sin(10), 1e-7);
    assert_true(call_count < 20000);
}

TEST(test_global_error_scales_with_tolerance)
{
    for (int digits = 4; digits <= 12; digits += 4) {
        double y = 1, tolerance = pow(10, -digits);
        assert_ok(eqf_integrate_system(NULL, &y, &(eqf_vector_field){1, .rhs = evaluate_rational_rhs}, (double[]){0, 2},
                                       2, &(eqf_integrator_options){.tolerance = tolerance}));
        assert_close(y, 0.2, 3 * tolerance);
    }
}

/* y' = -z with 0 = z^3 + z - y^3 - y, so z = y. */
static void evaluate_dae_rhs(void *context, double *out, double t, const double *y)
{
    (void)context, (void)t;
    out[0] = -y[1];
    out[1] = pow(y[1], 3) + y[1] - pow(y[0], 3) - y[0];
}

TEST(test_dae_initialization_and_constraint_preservation)
{
    double y[] = {2, -7}, trajectory[4];
    eqf_vector_field field = {2, .rhs = evaluate_dae_rhs, .is_algebraic = (bool[]){false, true}};
    assert_ok(eqf_integrate_system(trajectory, y, &field, (double[]){0, 3}, 2, NULL));
    assert_close(trajectory[1], 2, 1e-8);
    assert_close(y[0], 2 * exp(-3), 1e-7);
    assert_close(y[1], y[0], 1e-8);
}

static bool request_cancellation(void *context, const char *stage, double fraction)
{
    (void)context, (void)stage, (void)fraction;
    return false;
}

TEST(test_cancellation_and_invalid_method)
{
    size_t call_count = 0;
    double y = 1, times[] = {0, 10};
    eqf_vector_field field = {1, &call_count, .rhs = evaluate_stiff_rhs};
    assert_fails_with(
        eqf_integrate_system(NULL, &y, &field, times, 2,
                             &(eqf_integrator_options){.progress = &(eqf_progress){request_cancellation, NULL}}),
        EQF_NUMERICAL, "stopped");
    assert_fails_with(eqf_integrate_system(NULL, &y, &field, times, 2, &(eqf_integrator_options){.method = &eqf_rk4}),
                      EQF_BAD_CALL, "substeps");
}

TEST(test_stencils_are_exact_for_polynomials_on_nonuniform_grid)
{
    const double coordinates[] = {0, 0.3, 0.4, 1, 1.1, 1.9, 2.5, 2.6};
    for (int order = 0; order <= 4; order++) {
        eqf_stencil stencil;
        eqf_compute_stencil(&stencil, (eqf_axis){coordinates, EQF_COUNT(coordinates)}, 0, 0.7, order, 6);
        double sum = 0;
        for (size_t k = 0; k < stencil.count; k++)
            sum += stencil.weights[k] * pow(coordinates[stencil.index[k]], 5);
        assert_close(sum, 120 / tgamma(6 - order) * pow(0.7, 5 - order), 1e-9);
    }
}

static void free_model(void *model)
{
    eqf_model_free(model);
}

/* Semidiscretizes the equations on the setup's grid, without refinement. */
static eqf_semidiscretization *create_semidiscretization(const char *equations, const char *setup_text,
                                                         eqf_arena *arena)
{
    struct {
        eqf_state_space_model dynamics;
        eqf_problem problem;
        eqf_semidiscretization scheme;
    } *fixture = eqf_alloc(arena, 1, sizeof *fixture);
    eqf_model *model;
    json_t *setup;
    FAIL_IF(!fixture, "out of memory");
    assert_ok(eqf_model_read(&model, equations));
    assert_ok(eqf_register_cleanup(arena, model, free_model));
    assert_ok(eqf_parse_document(&setup, setup_text, arena));
    assert_ok(eqf_create_state_space_model(&fixture->dynamics, model, NULL, setup, arena));
    assert_ok(eqf_create_problem_from_setup(&fixture->problem, &fixture->dynamics.signature, setup, 1, arena));
    assert_ok(eqf_create_semidiscretization(&fixture->scheme, &fixture->dynamics, &fixture->problem,
                                            &(eqf_resolution){.refinement = {1, 1, 1, 1}}, arena));
    return &fixture->scheme;
}

typedef struct {
    const char *equation, *solution, *boundary;
    double order;
} exact_case;

static double compute_mesh_error(const exact_case *c, int step_count)
{
    EQF_SCRATCH(scratch);
    eqf_semidiscretization *s = create_semidiscretization(
        c->equation,
        eqf_format(scratch, "{domain: {t: [0, 0.25, 2], x: [0, 2*pi, %d]}, start: {u: %s}, boundary: %s}",
                   step_count + (strcmp(c->boundary, "periodic") != 0), c->solution, c->boundary),
        scratch);
    const eqf_expr *solution;
    double *exact = eqf_alloc(scratch, 2 * s->mesh.size, sizeof *exact), sum = 0;
    assert_ok(eqf_parse_expr(&solution, c->solution, scratch));
    assert_ok(eqf_tabulate_formula(exact, solution, &s->dynamics->signature.variables, s->problem->axes, scratch));
    assert_ok(eqf_integrate_system(NULL, s->initial_state, &s->field, s->problem->axes[0].coords, 2,
                                   &(eqf_integrator_options){.tolerance = 1e-12}));
    eqf_evaluate_scheme_diagnostics(s, 0.25, s->initial_state);
    for (size_t i = 0; i < s->mesh.size; i++)
        sum += pow(s->full_state[i] - exact[s->mesh.size + i], 2);
    return sqrt(sum / (double)s->mesh.size);
}

TEST(test_spatial_convergence_orders)
{
    static const exact_case cases[] = {
        {"u_t = -u_x + 0.5*u_xx", "exp(-2*t)*sin(2*(x - t))", "periodic", 8},
        {"u_t = -0.1*u_xxxx", "exp(-1.6*t)*sin(2*x)", "periodic", 8},
        {"u_t = -u_xxx", "sin(2*x + 8*t)", "periodic", 7},
        {"u_t = -u_x + 0.5*u_xx", "exp(-2*t)*sin(2*(x - t))", "dirichlet exp(-2*t)*sin(2*(x - t))", 8},
        {"u_t = 0.5*u_xx", "exp(-2*t)*sin(2*x + 1)", "neumann 2*exp(-2*t)*cos(1)", 7},
        {"u_t = -u_x", "sin(2*(x - t))", "{low: dirichlet sin(-2*t), high: outflow}", 4},
        {"u_tt = u_xx", "cos(2*t)*sin(2*x + 1)", "dirichlet cos(2*t)*sin(1)", 5},
    };
    for (const exact_case *c = cases; c < cases + EQF_COUNT(cases); c++) {
        double order = log2(compute_mesh_error(c, 40) / compute_mesh_error(c, 80));
        print_message("order in space of %s, %.9s: %.2f\n", c->equation, c->boundary, order);
        FAIL_IF(!(order > c->order - 0.4), "%s converges at the order %.2f", c->equation, order);
    }
}

/* The Newton matrix product matches a central difference of the rhs, and the linear solver inverts it. */
static void check_linearization(const char *equations, const char *setup)
{
    EQF_SCRATCH(scratch);
    eqf_semidiscretization *s = create_semidiscretization(equations, setup, scratch);
    const eqf_vector_field *field = &s->field;
    size_t n = field->size;
    double *direction = eqf_alloc(scratch, 6 * n, sizeof *direction), step = 0.01, epsilon = 1e-6;
    double *product = direction + n, *perturbed = product + n, *forward_rhs = perturbed + n,
           *backward_rhs = forward_rhs + n, *scale = backward_rhs + n;
    for (size_t i = 0; i < n; i++)
        direction[i] = sin(1.7 * (double)(i * i)), scale[i] = 1e-9;
    for (int side = -1; side <= 1; side += 2) {
        for (size_t i = 0; i < n; i++)
            perturbed[i] = s->initial_state[i] + side * epsilon * direction[i];
        field->rhs(s, side < 0 ? backward_rhs : forward_rhs, 0.1, perturbed);
    }
    assert_true(field->linear_solver.prepare(s, step, 0.1, s->initial_state));
    eqf_apply_newton_matrix(product, s, step, direction);
    for (size_t i = 0; i < n; i++) {
        double mass_term = field->is_algebraic && field->is_algebraic[i] ? 0 : direction[i];
        assert_close(product[i], mass_term - step * (forward_rhs[i] - backward_rhs[i]) / (2 * epsilon), 1e-6);
    }
    field->linear_solver.solve(s, product, scale);
    for (size_t i = 0; i < n; i++)
        assert_close(product[i], direction[i], s->mesh.axis_count == 2 ? 1e-5 : 0.05);
}

TEST(test_jacobian_products_and_newton_linear_solvers)
{
    check_linearization("u_t = -u*u_x - u_xxxx + v; v_t = v_xx - u*v",
                        "{domain: {t: [0, 1], x: [0, 9, 40]}, start: {u: waves2, v: waves2}}");
    check_linearization("u_tt = (2 + sin(u))*u_xx + p_x; 0 = p_xx - p**3 - p + u",
                        "{domain: {t: [0, 1], x: [0, 9, 40]}, start: {u: waves2, p: waves2},"
                        " boundary: {all: neumann sin(t), low: dirichlet 1}}");
    check_linearization(
        "u_t = (2 + 0.3*sin(u))*(u_xx + u_yy) + u_xy - u*u_y",
        "{domain: {t: [0, 1], x: [0, 3, 20], y: [0, 2, 18]}, start: {u: waves2}, boundary: {x: neumann}}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_runge_kutta_convergence_orders),
        cmocka_unit_test(test_stiff_ode_with_default_options_and_no_jacobian),
        cmocka_unit_test(test_global_error_scales_with_tolerance),
        cmocka_unit_test(test_dae_initialization_and_constraint_preservation),
        cmocka_unit_test(test_cancellation_and_invalid_method),
        cmocka_unit_test(test_stencils_are_exact_for_polynomials_on_nonuniform_grid),
        cmocka_unit_test(test_spatial_convergence_orders),
        cmocka_unit_test(test_jacobian_products_and_newton_linear_solvers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
