#include "support/fixtures.h"

static const double expected_coefficients[] = {-0.8, 0.05};

TEST(test_every_method_and_form_recovers_advection_diffusion)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(61, 80, 0.02, 1, arena);
    const eqf_discover_options option_sets[] = {{0},
                                                {.method = "stlsq"},
                                                {.method = "lasso"},
                                                {.form = "pointwise"},

                                                {.dictionary = "advection-diffusion"},
                                                {.threshold = 0.1}};
    for (size_t i = 0; i < EQF_COUNT(option_sets); i++)
        assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena), &option_sets[i], arena),
                              "c_t", "c_x,c_xx", expected_coefficients, 0.03);
}

TEST(test_unit_scaling_changes_only_coefficients)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(61, 80, 0.05, 2, arena);
    double unscaled[2], error;
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_ok(eqf_model_coefficient(&unscaled[0], &error, model, "c_t", "c_x"));
    assert_ok(eqf_model_coefficient(&unscaled[1], &error, model, "c_t", "c_xx"));
    const double scale[] = {1e3, 1e-5, 1e9};
    for (size_t c = 0; c < 3; c++)
        for (size_t i = 0; i < table.row_count; i++)
            table.columns[c][i] *= scale[c];
    assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "c_t", "c_x,c_xx",
                          (double[]){unscaled[0] * 1e-8, unscaled[1] * 1e-13}, 1e-4);
}

static const char *discover_as_json(const sample_table *table, eqf_arena *arena)
{
    char *text;
    assert_ok(eqf_model_json(&text, run_discovery(create_dataset_from_table(table, NULL, arena), NULL, arena)));
    assert_ok(eqf_register_cleanup(arena, text, free));
    return text;
}

TEST(test_result_is_invariant_to_row_order_and_thread_count)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(201, 128, 0.05, 3, arena),
                 shuffled = create_advection_diffusion_table(201, 128, 0, 3, arena);
    for (size_t c = 0; c < 3; c++)
        for (size_t i = 0; i < table.row_count; i++)
            shuffled.columns[c][i] = table.columns[c][i * 7919 % table.row_count];
    eqf_set_threads(1);
    const char *expected = discover_as_json(&table, arena);
    assert_string_equal(discover_as_json(&shuffled, arena), expected);
    eqf_set_threads(3);
    assert_string_equal(discover_as_json(&table, arena), expected);
    eqf_set_threads(0);
}

static void compute_duffing_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -0.2 * y[1] - y[0] - 1.5 * pow(y[0], 3);
}

TEST(test_recovers_duffing_as_first_order_system_and_second_order_scalar)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("q,v", compute_duffing_rhs, (double[]){2, 0}, 25, 1001, 0.02, 1, arena);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_int_equal(eqf_model_verdict(model), EQF_IDENTIFIED);
    assert_equation_terms(model, "q_t", "v", (double[]){1}, 0.02);
    assert_equation_terms(model, "v_t", "v,q,q**3", (double[]){-0.2, -1, -1.5}, 0.05);
    model = run_discovery(create_dataset_from_table(&table, &(eqf_read_options){.fields = "q"}, arena), NULL, arena);
    assert_equation_terms(model, "q_tt", "q_t,q,q**3", (double[]){-0.2, -1, -1.5}, 0.05);
}

/* Plane waves in closed form, for c_t = -0.6 c_x + 0.3 c_z + 0.08 c_yy + 0.05 c_zz. */
TEST(test_recovers_anisotropic_transport_in_three_dimensions)
{
    enum { POINT_COUNT = 14, ROW_COUNT = 15 * POINT_COUNT * POINT_COUNT * POINT_COUNT };
    static const double wave_vectors[][3] = {{1, 0, 1}, {0, 2, -1}, {2, -1, 0}, {-1, 1, 2}, {1, 2, 2}, {0, 1, 0}};
    EQF_SCRATCH(arena);
    sample_table table = {{"t", "x", "y", "z", "c"}, .column_count = 5, .row_count = ROW_COUNT};
    for (size_t c = 0; c < table.column_count; c++)
        assert_non_null(table.columns[c] = eqf_alloc(arena, ROW_COUNT, sizeof(double)));
    for (size_t i = 0; i < ROW_COUNT; i++) {
        size_t index = i;
        for (size_t axis = 3; axis > 0; axis--, index /= POINT_COUNT)
            table.columns[axis][i] = 0.3 * (double)(index % POINT_COUNT);
        double t = table.columns[0][i] = 0.15 * (double)index;
        for (size_t w = 0; w < EQF_COUNT(wave_vectors); w++) {
            const double *k = wave_vectors[w];
            double phase = k[0] * (table.columns[1][i] - 0.6 * t) + k[1] * table.columns[2][i] +
                           k[2] * (table.columns[3][i] + 0.3 * t) + (double)w;
            table.columns[4][i] += exp(-(0.08 * k[1] * k[1] + 0.05 * k[2] * k[2]) * t) * sin(phase);
        }
    }
    add_noise(table.columns[4], ROW_COUNT, 0.02, 1);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_equation_terms(model, "c_t", "c_x,c_z,c_yy,c_zz", (double[]){-0.6, 0.3, 0.08, 0.05}, 0.03);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_method_and_form_recovers_advection_diffusion),
        cmocka_unit_test(test_unit_scaling_changes_only_coefficients),
        cmocka_unit_test(test_result_is_invariant_to_row_order_and_thread_count),
        cmocka_unit_test(test_recovers_duffing_as_first_order_system_and_second_order_scalar),
        cmocka_unit_test(test_recovers_anisotropic_transport_in_three_dimensions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
