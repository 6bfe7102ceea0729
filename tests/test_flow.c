/* The sensitivities of a flow and the products of an expression map, against exact derivatives. */
#include "integrate/flow_adjoint.h"
#include "support/check.h"

#include <gsl/gsl_randist.h>

static void free_model(void *model)
{
    eqf_model_free(model);
}

static eqf_flow *create_flow(const char *equations, eqf_flow_options options, eqf_arena *arena)
{
    eqf_model *model;
    eqf_flow *flow;
    eqf_state_space_model *system = eqf_alloc(arena, 1, sizeof *system);
    assert_ok(eqf_model_read(&model, equations));
    assert_ok(eqf_register_cleanup(arena, model, free_model));
    assert_ok(eqf_create_state_space_model(system, model, NULL, NULL, arena));
    assert_ok(eqf_create_flow(&flow, system, &options, arena));
    return flow;
}

static const double INCREMENT = 1e-7;

/* Lane 1 increments the only parameter, and tangent i starts along state i. */
static const double *solve_flow(eqf_flow *flow, double parameter, const double *initial_state, double end)
{
    static const eqf_piecewise_polynomial no_signals[2];
    size_t n = flow->operands.system->state_count, lanes = flow->lane_count;
    FAIL_IF(n > 2, "state_count is %zu, but initial_state has 2 entries", n);
    double *state = eqf_get_flow_state(flow);
    for (size_t l = 0; l < lanes; l++) {
        flow->operands.parameters[l] = parameter + (l == 1 ? INCREMENT : 0);
        for (size_t i = 0; i < n; i++)
            state[i * lanes + l] = initial_state[i];
        for (size_t i = 0; i < flow->options.tangent_count; i++)
            state[((1 + i) * n + i) * lanes + l] = 1;
    }
    assert_ok(eqf_start_flow(flow, (eqf_axis){(double[]){0, end}, 2}, no_signals, true));
    assert_ok(eqf_advance_flow(flow, end));
    return eqf_get_flow_state(flow);
}

/* p = p0 / (1 + k p0 t) and q = q0 (1 + k p0 t)^(1 / k), here at k = 0.5, p0 = 1.5, q0 = 2 and t = 2. */
TEST(test_sensitivities_of_every_integrator)
{
    for (const eqf_integrator_ops *const *method = eqf_integrators; *method; method++) {
        EQF_SCRATCH(scratch);
        bool is_first_order = (*method)->order == 1;
        eqf_flow *flow = create_flow(
            "p_t = -k*p**2; q_t = p*q",
            (eqf_flow_options){2, 2, .integrator = {1e-12, *method, .substep_count = is_first_order ? 20000 : 200}},
            scratch);
        const double *result = solve_flow(flow, 0.5, (double[]){1.5, 2}, 2), s = 2.5;
        const double expected[] = {1.5 / s, 2 * s * s, 1 / (s * s), 4 * s, 0, s * s},
                     by_parameter[] = {-4.5 / (s * s), 2 * s * s * (6 / s - 4 * log(s))};
        double tolerance = is_first_order ? 1e-3 : 2e-5;
        for (size_t i = 0; i < EQF_COUNT(expected); i++)
            assert_close(result[i * flow->lane_count], expected[i], tolerance * fabs(expected[i]));
        for (size_t i = 0; i < EQF_COUNT(by_parameter); i++)
            assert_close((result[i * flow->lane_count + 1] - result[i * flow->lane_count]) / INCREMENT, by_parameter[i],
                         tolerance * fabs(by_parameter[i]));
    }
}

/* Up to terms of 1e-7, q follows p^2, so p = p0 / (1 + k p0 t) whatever q0 is. */
TEST(test_sensitivities_of_stiff_and_algebraic_systems)
{
    const char *const systems[] = {"p_t = -k*q; q_t = 1e7*(p**2 - q)", "p_t = -k*q; 0 = q**3 + q - p**6 - p**2"};
    for (size_t i = 0; i < EQF_COUNT(systems); i++) {
        EQF_SCRATCH(scratch);
        eqf_flow *flow =
            create_flow(systems[i], (eqf_flow_options){2, 1, .integrator = {1e-8, .max_cost = 5e4}}, scratch);
        const double *result = solve_flow(flow, 0.5, (double[]){1.5, 2}, 2), s = 2.5;
        assert_close(result[0], 1.5 / s, 1e-5);
        assert_close(result[2 * flow->lane_count], 1 / (s * s), 1e-5);
        assert_close(result[3 * flow->lane_count], 3 / (s * s * s), 1e-5);
        assert_close((result[1] - result[0]) / INCREMENT, -4.5 / (s * s), 1e-4);
    }
}

TEST(test_sensitivities_to_a_switching_time_and_a_lag)
{
    EQF_SCRATCH(scratch);
    eqf_flow_options options = {2, .integrator = {1e-10}};
    const double *result = solve_flow(create_flow("p_t = sign(t - ts) - p", options, scratch), 0.7, (double[2]){-1}, 2);
    assert_close(result[0], 1 - 2 * exp(-1.3), 1e-8);
    assert_close((result[1] - result[0]) / INCREMENT, -2 * exp(-1.3), 1e-5);
    /* From a constant history, p = 1 - t + (t - lag)^2 / 2 between one lag and two. */
    result = solve_flow(create_flow("p_t = -p(t - lag)", options, scratch), 1.23, (double[2]){1}, 2);
    assert_close(result[0], -1 + 0.77 * 0.77 / 2, 1e-6);
    assert_close((result[1] - result[0]) / INCREMENT, -0.77, 1e-3);
}

TEST(test_sensitivities_of_a_map)
{
    EQF_SCRATCH(scratch);
    eqf_flow *flow = create_flow("p_next = r*p*(1 - p)", (eqf_flow_options){2, .tangent_count = 1}, scratch);
    solve_flow(flow, 3.7, (double[2]){0.2}, 1);
    assert_ok(eqf_advance_flow(flow, 6));
    double p = 0.2, by_state = 1, by_parameter = 0;
    for (int step = 0; step < 6; step++) {
        by_parameter = 3.7 * (1 - 2 * p) * by_parameter + p * (1 - p);
        by_state *= 3.7 * (1 - 2 * p), p = 3.7 * p * (1 - p);
    }
    const double *result = eqf_get_flow_state(flow);
    assert_close(result[0], p, 1e-12);
    assert_close(result[flow->lane_count], by_state, 1e-10);
    assert_close((result[1] - result[0]) / INCREMENT, by_parameter, 1e-4);
}

TEST(test_expression_map_products_are_adjoint_and_match_differences)
{
    enum { LANES = 2 * EQF_VECTOR_WIDTH, SIZE = 3 * LANES };
    EQF_SCRATCH(scratch);
    const char *texts[] = {"a*sin(b*c) + k*a**3", "exp(-a/(2 + c**2))*Min(b, k)", "sqrt(Max(a, 0)) + tanh(c)"},
               *names[] = {"a", "b", "c", "k"};
    const eqf_expr *outputs[3];
    for (size_t i = 0; i < 3; i++)
        assert_ok(eqf_parse_expr(&outputs[i], texts[i], scratch));
    eqf_differentiable_map map;
    assert_ok(eqf_create_expression_map(&map, outputs, 3, (eqf_strings){names, 4}, 3, LANES, scratch));
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_taus2);
    for (int trial = 0; trial < 10; trial++) {
        double *point = eqf_alloc(scratch, 7, SIZE * sizeof(double)), *tangents = point + SIZE,
               *adjoints = tangents + SIZE, *forward = adjoints + SIZE, *reverse = forward + SIZE,
               *low = reverse + SIZE, *high = low + SIZE;
        for (double *value = point; value < forward; value++)
            *value = gsl_ran_gaussian(generator, 1);
        eqf_operand operands[] = {
            {point, false}, {point + LANES, false}, {point + (size_t)2 * LANES, false}, {&(double){0.3}, true}};
        map.evaluate(&map, low, operands, true);
        map.add_jacobian_product(&map, forward, tangents, 0, 3, 1);
        map.add_transposed_product(&map, reverse, adjoints);
        assert_close(eqf_dot(forward, adjoints, SIZE), eqf_dot(tangents, reverse, SIZE), 1e-11);
        eqf_add_scaled(point, -1e-6, tangents, SIZE);
        map.evaluate(&map, low, operands, false);
        eqf_add_scaled(point, 2e-6, tangents, SIZE);
        map.evaluate(&map, high, operands, false);
        for (size_t i = 0; i < SIZE; i++)
            assert_close(forward[i], (high[i] - low[i]) / 2e-6, 1e-6 * (1 + fabs(forward[i])));
    }
    gsl_rng_free(generator);
}

/* The sum of the output p*q over the samples, and its gradient by the initial state if `gradient` is not NULL. */
static double sum_recorded_outputs(double *gradient, eqf_flow *flow, eqf_flow_adjoint *adjoint,
                                   const double *initial_state)
{
    static const eqf_piecewise_polynomial no_signals[2];
    double times[] = {0, 0.25, 0.5, 1, 1.25}, ones[] = {1, 1, 1, 1, 1}, output[EQF_VECTOR_WIDTH], sum = 0;
    for (size_t i = 0; i < 2 * flow->lane_count; i++)
        eqf_get_flow_state(flow)[i] = initial_state[i / flow->lane_count];
    assert_ok(eqf_start_flow(flow, (eqf_axis){times, EQF_COUNT(times)}, no_signals, false));
    eqf_start_recording(adjoint);
    for (size_t i = 0; i < EQF_COUNT(times); i++) {
        if (i)
            assert_ok(eqf_advance_flow(flow, times[i]));
        assert_ok(eqf_record_sample(adjoint));
        eqf_evaluate_flow_outputs(output, flow, false);
        sum += *output;
    }
    if (gradient)
        assert_ok(eqf_solve_adjoint(gradient, adjoint, eqf_view_matrix(ones, EQF_COUNT(ones), 1)));
    return sum;
}

TEST(test_adjoint_gradient_matches_differences)
{
    const char *models[] = {"p_t = q*cos(t); q_t = -3*sin(p)", "p_t = q; q_t = -3000*(q + p**3)",
                            "p_next = 1 - 0.9*p**2 + q; q_next = 0.3*p"};
    for (size_t k = 0; k < EQF_COUNT(models); k++) {
        EQF_SCRATCH(scratch);
        const eqf_expr *output = eqf_mul(eqf_symbol("p", scratch), eqf_symbol("q", scratch), scratch);
        eqf_flow *flow = create_flow(
            models[k], (eqf_flow_options){.outputs = &output, .output_count = 1, .min_scales = (double[]){2, 0.5}},
            scratch);
        eqf_flow_adjoint *adjoint;
        double start[] = {0.8, 0.4}, gradient[2];
        assert_ok(eqf_create_flow_adjoint(&adjoint, flow, scratch));
        double sum = sum_recorded_outputs(gradient, flow, adjoint, start);
        for (size_t i = 0; i < 2; i++) {
            start[i] += 1e-5;
            double expected = (sum_recorded_outputs(NULL, flow, adjoint, start) - sum) / 1e-5;
            assert_close(gradient[i], expected, 0.01 * fabs(expected));
            start[i] -= 1e-5;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sensitivities_of_every_integrator),
        cmocka_unit_test(test_sensitivities_of_stiff_and_algebraic_systems),
        cmocka_unit_test(test_sensitivities_to_a_switching_time_and_a_lag),
        cmocka_unit_test(test_sensitivities_of_a_map),
        cmocka_unit_test(test_adjoint_gradient_matches_differences),
        cmocka_unit_test(test_expression_map_products_are_adjoint_and_match_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
