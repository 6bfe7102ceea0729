#include "autodiff/network_derivatives.h"
#include "support/check.h"

enum { INPUT_COUNT = 3, OUTPUT_COUNT = 2, POINT_COUNT = 5 };
static const double STEP = 1e-5;

/* Each derivative is that of an earlier one, its parent, along its last input. */
static const eqf_partial partials[] = {{0},
                                       {1, {0}},
                                       {1, {2}},
                                       {2, {0, 0}},
                                       {2, {2, 1}},
                                       {3, {0, 0, 0}},
                                       {3, {2, 1, 0}},
                                       {4, {0, 0, 0, 0}},
                                       {3, {0, 0, 2}},
                                       {4, {0, 0, 2, 2}},
                                       {4, {2, 1, 0, 1}}};
static const size_t parents[] = {0, 0, 0, 1, 2, 3, 4, 5, 3, 8, 6};
enum { ROW_COUNT = EQF_COUNT(partials) * OUTPUT_COUNT };

typedef struct {
    eqf_network network;
    eqf_autodiff_workspace *workspace;
    double in[INPUT_COUNT][POINT_COUNT], seeds[ROW_COUNT][POINT_COUNT];
} fixture;

static void initialize_fixture(fixture *f, eqf_architecture architecture, eqf_arena *arena)
{
    assert_ok(eqf_create_network(
        &f->network, (eqf_network_layout){INPUT_COUNT, OUTPUT_COUNT, 5, 3, architecture, architecture ? 7 : 0}, arena));
    assert_ok(eqf_initialize_weights(&f->network, 1, NULL, 1));
    f->network.input_scalings[0] = (eqf_scaling){0.3, 2};
    f->network.input_scalings[2] = (eqf_scaling){-0.1, 1.5};
    f->network.output_scalings[1] = (eqf_scaling){4, 0.7};
    assert_ok(eqf_create_autodiff_workspace(&f->workspace, &f->network, partials, EQF_COUNT(partials), arena));
    for (size_t p = 0; p < POINT_COUNT; p++) {
        for (size_t i = 0; i < INPUT_COUNT; i++)
            f->in[i][p] = sin((double)(3 * i + 7 * p));
        for (size_t k = 0; k < ROW_COUNT; k++)
            f->seeds[k][p] = cos((double)(5 * k + 11 * p));
    }
}

static void evaluate_fixture(double out[ROW_COUNT][POINT_COUNT], fixture *f)
{
    eqf_run_forward_pass(eqf_view_matrix(*out, ROW_COUNT, POINT_COUNT), f->workspace, f->network.weights,
                         eqf_view_matrix(*f->in, INPUT_COUNT, POINT_COUNT));
}

/* Central difference of every output when `count` values are perturbed simultaneously. */
static void compute_central_difference(double out[ROW_COUNT][POINT_COUNT], fixture *f, double *values, size_t count)
{
    double backward_values[ROW_COUNT][POINT_COUNT];
    static const double increments[] = {1, -2, 1};
    for (size_t m = 0; m < 3; m++) {
        for (size_t i = 0; i < count; i++)
            values[i] += increments[m] * STEP;
        if (m < 2)
            evaluate_fixture(m ? backward_values : out, f);
    }
    for (size_t k = 0; k < ROW_COUNT; k++)
        for (size_t p = 0; p < POINT_COUNT; p++)
            out[k][p] = (out[k][p] - backward_values[k][p]) / (2 * STEP);
}

static double contract_with_seeds(const fixture *f, double values[ROW_COUNT][POINT_COUNT], size_t point)
{
    double sum = 0;
    for (size_t k = 0; k < ROW_COUNT; k++)
        sum += f->seeds[k][point] * values[k][point];
    return sum;
}

#define assert_near(value, expected) assert_close(value, expected, 1e-6 * (1 + fabs(expected)))

TEST(test_input_derivatives_to_order_4_match_finite_differences)
{
    for (eqf_architecture a = EQF_DENSE; a <= EQF_GATED; a++) {
        EQF_SCRATCH(arena);
        fixture f;
        initialize_fixture(&f, a, arena);
        double exact[ROW_COUNT][POINT_COUNT], finite_difference[ROW_COUNT][POINT_COUNT];
        evaluate_fixture(exact, &f);
        for (size_t k = 1; k < EQF_COUNT(partials); k++) {
            compute_central_difference(finite_difference, &f, f.in[partials[k].inputs[partials[k].order - 1]],
                                       POINT_COUNT);
            for (size_t o = 0; o < OUTPUT_COUNT; o++)
                for (size_t p = 0; p < POINT_COUNT; p++)
                    assert_near(exact[k * OUTPUT_COUNT + o][p], finite_difference[parents[k] * OUTPUT_COUNT + o][p]);
        }
    }
}

TEST(test_weight_and_input_gradients_match_finite_differences)
{
    for (eqf_architecture a = EQF_DENSE; a <= EQF_GATED; a++) {
        EQF_SCRATCH(arena);
        fixture f;
        initialize_fixture(&f, a, arena);
        double values[ROW_COUNT][POINT_COUNT], input_gradients[INPUT_COUNT][POINT_COUNT];
        eqf_gradients g = {.gradient = eqf_alloc(arena, f.network.weight_count, sizeof(double)),
                           .inputs = eqf_view_matrix(*input_gradients, INPUT_COUNT, POINT_COUNT)};
        assert_ok(eqf_create_matrix(&g.jacobian, POINT_COUNT, f.network.weight_count, arena));
        evaluate_fixture(values, &f);
        eqf_run_backward_pass(g, f.workspace, eqf_view_matrix(*f.seeds, ROW_COUNT, POINT_COUNT));
        for (size_t j = 0; j < f.network.weight_count; j++) {
            compute_central_difference(values, &f, f.network.weights + j, 1);
            double sum = 0;
            for (size_t p = 0; p < POINT_COUNT; p++) {
                assert_near(EQF_AT(g.jacobian, p, j), contract_with_seeds(&f, values, p));
                sum += EQF_AT(g.jacobian, p, j);
            }
            assert_near(g.gradient[j], sum);
        }
        for (size_t i = 0; i < INPUT_COUNT; i++) {
            compute_central_difference(values, &f, f.in[i], POINT_COUNT);
            for (size_t p = 0; p < POINT_COUNT; p++)
                assert_near(input_gradients[i][p], contract_with_seeds(&f, values, p));
        }
    }
}

TEST(test_serialization_round_trips_and_rejects_corrupt_json)
{
    EQF_SCRATCH(arena);
    fixture f;
    initialize_fixture(&f, EQF_GATED, arena);
    json_t *json = eqf_serialize_network(&f.network), *parsed;
    char *text;
    assert_ok(eqf_own_json(arena, json));
    assert_ok(eqf_serialize_json(&text, json));
    assert_ok(eqf_register_cleanup(arena, text, free));
    assert_ok(eqf_parse_document(&parsed, text, arena));
    eqf_network loaded;
    assert_ok(eqf_deserialize_network(&loaded, parsed, arena));
    double expected[ROW_COUNT][POINT_COUNT], actual[ROW_COUNT][POINT_COUNT];
    evaluate_fixture(expected, &f);
    assert_ok(eqf_evaluate_network(eqf_view_matrix(*actual, ROW_COUNT, POINT_COUNT), &loaded, partials,
                                   EQF_COUNT(partials), eqf_view_matrix(*f.in, INPUT_COUNT, POINT_COUNT)));
    assert_memory_equal(expected, actual, sizeof expected);
    json_array_remove(json_object_get(parsed, "weights"), 0);
    assert_fails_with(eqf_deserialize_network(&loaded, parsed, arena), EQF_BAD_INPUT, "damaged");
    assert_fails_with(eqf_deserialize_network(&loaded, NULL, arena), EQF_BAD_INPUT, "missing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_input_derivatives_to_order_4_match_finite_differences),
        cmocka_unit_test(test_weight_and_input_gradients_match_finite_differences),
        cmocka_unit_test(test_serialization_round_trips_and_rejects_corrupt_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
