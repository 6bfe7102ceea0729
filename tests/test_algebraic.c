#include "model/model.h"
#include "support/fixtures.h"

static void compute_sir_rhs(double *out, __attribute__((unused)) double t, const double *y)
{
    out[0] = -0.5 * y[0] * y[1], out[1] = 0.5 * y[0] * y[1] - 0.12 * y[1], out[2] = 0.12 * y[1];
}

static void compute_lotka_volterra_rhs(double *out, __attribute__((unused)) double t, const double *y)
{
    out[0] = 0.55 * y[0] - 0.028 * y[0] * y[1], out[1] = 0.026 * y[0] * y[1] - 0.84 * y[1];
}

static void compute_oscillator_rhs(double *out, __attribute__((unused)) double t, const double *y)
{
    out[0] = y[1], out[1] = -2 * y[0];
}

static double *add_column(sample_table *table, const char *name, eqf_arena *arena)
{
    table->names[table->column_count] = name;
    return table->columns[table->column_count++] = eqf_alloc(arena, table->row_count, sizeof(double));
}

static void add_noise_to_columns(const sample_table *table, size_t first_column, double noise_ratio)
{
    for (size_t c = first_column; c < table->column_count; c++)
        add_noise(table->columns[c], table->row_count, noise_ratio, (unsigned)c);
}

static size_t count_equations(const eqf_model *model, const char *lhs)
{
    EQF_SCRATCH(scratch);
    size_t count = 0;
    for (size_t e = 0; e < model->equation_count; e++)
        count += !strcmp(eqf_format_lhs(&model->equations[e], scratch), lhs);
    return count;
}

static eqf_model *discover_model(const sample_table *table, eqf_arena *arena)
{
    return run_discovery(create_dataset_from_table(table, NULL, arena), NULL, arena);
}

TEST(test_conservation_law_accompanies_differential_equations)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("s,i,r", compute_sir_rhs, (double[]){0.95, 0.03, 0.02}, 60, 301, 0.01, 1, arena);
    eqf_model *model = discover_model(&table, arena);
    assert_equation_terms(model, "0", "s,i,r,1", (double[]){1, 1, 1, -1}, 0.02);
    assert_equation_terms(model, "i_t", "i*s,i", (double[]){0.5, -0.12}, 0.02);
    assert_equation_terms(model, "r_t", "i", (double[]){0.12}, 0.02);
    double value, standard_error;
    assert_ok(eqf_model_coefficient(&value, &standard_error, model, "0", "r"));
    assert_true(standard_error > 1e-4 && standard_error < 0.01 && fabs(value - 1) < 4 * standard_error);
    eqf_discover_options options = {.no_algebraic = true};
    assert_int_equal(
        count_equations(run_discovery(create_dataset_from_table(&table, NULL, arena), &options, arena), "0"), 0);
}

TEST(test_conserved_total_includes_large_offset)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("s,i,r", compute_sir_rhs, (double[]){0.95, 0.03, 0.02}, 60, 301, 0.001, 1, arena);
    for (size_t k = 0; k < table.row_count; k++)
        table.columns[3][k] += 1e5;
    assert_equation_terms(discover_model(&table, arena), "0", "s,i,r,1", (double[]){1, 1, 1, -100001}, 0.01);
}

TEST(test_closures_replace_differential_equations)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("p,q", compute_lotka_volterra_rhs, (double[]){30, 4}, 40, 401, 0, 1, arena);
    double *closure_column = add_column(&table, "h", arena);
    for (size_t k = 0; k < table.row_count; k++)
        closure_column[k] = 0.01 * pow(table.columns[1][k], 2) * table.columns[2][k];
    add_noise_to_columns(&table, 1, 0.01);
    eqf_model *model = discover_model(&table, arena);
    assert_equation_terms(model, "0", "h,p**2*q", (double[]){1, -0.01}, 0.01);
    assert_equation_terms(model, "p_t", "p,p*q", (double[]){0.55, -0.028}, 0.01);
    assert_int_equal(model->equation_count, 3);

    double *copy = add_column(&table, "w", arena); /* with identical noise */
    for (size_t k = 0; k < table.row_count; k++)
        copy[k] = 1000 * table.columns[2][k];
    model = discover_model(&table, arena);
    assert_int_equal(count_equations(model, "0"), 2);
    assert_int_equal(model->equation_count, 4);
    assert_equation_terms(model, "q_t", "q,p*q", (double[]){-0.84, 0.026}, 0.01);
    assert_int_equal(model->verdict, EQF_IDENTIFIED);
}

TEST(test_single_orbit_yields_no_relation)
{
    EQF_SCRATCH(arena);
    const double noise_ratios[] = {0, 0.01, 0.05};
    for (size_t k = 0; k < EQF_COUNT(noise_ratios); k++) {
        sample_table ellipse =
            create_ode_table("q,v", compute_oscillator_rhs, (double[]){1, 0}, 20, 401, noise_ratios[k], 2, arena);
        sample_table arc =
            create_ode_table("s,i,r", compute_sir_rhs, (double[]){0.95, 0.03, 0}, 60, 301, noise_ratios[k], 2, arena);
        arc.column_count--;
        assert_int_equal(count_equations(discover_model(&ellipse, arena), "0"), 0);
        assert_int_equal(count_equations(discover_model(&arc, arena), "0"), 0);
    }
}

TEST(test_traveling_wave_yields_no_relation)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(41, 96, 0, 1, arena);
    double *gradient = add_column(&table, "g", arena);
    for (size_t k = 0; k < table.row_count; k++) { /* g = c_x = 1 - c^2 on a traveling front */
        table.columns[2][k] = tanh(table.columns[1][k] - 0.8 * table.columns[0][k] - 1);
        gradient[k] = 1 - pow(table.columns[2][k], 2);
    }
    add_noise_to_columns(&table, 2, 0.01);
    assert_int_equal(count_equations(discover_model(&table, arena), "0"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_conservation_law_accompanies_differential_equations),
        cmocka_unit_test(test_conserved_total_includes_large_offset),
        cmocka_unit_test(test_closures_replace_differential_equations),
        cmocka_unit_test(test_single_orbit_yields_no_relation),
        cmocka_unit_test(test_traveling_wave_yields_no_relation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
