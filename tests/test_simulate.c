/* Simulation, through the public API and against exact solutions. */
#include "expr/program.h"
#include "simulate/predictor.h"
#include "support/simulation_fixtures.h"

static double compute_relative_error(const double *values, const double *exact, size_t count)
{
    eqf_error_sums sums = {0};
    for (size_t i = 0; i < count; i++)
        eqf_accumulate_error(&sums, values[i], exact[i]);
    return eqf_compute_relative_error(&sums, 1);
}

/* The relative error of column u against a formula in the table's columns. */
static double compute_formula_error(const sample_table *table, const char *formula, eqf_arena *arena)
{
    const eqf_expr *e;
    const eqf_program *program;
    eqf_operand operands[EQF_COUNT(table->names)];
    double *workspace, *exact = eqf_alloc(arena, table->row_count, sizeof *exact);
    for (size_t c = 0; c < table->column_count; c++)
        operands[c] = (eqf_operand){table->columns[c], false};
    assert_ok(eqf_parse_expr(&e, formula, arena));
    assert_ok(eqf_compile_program(&program, &e, 1, table->names, table->column_count, arena));
    assert_ok(eqf_create_program_workspace(&workspace, program, arena));
    eqf_evaluate_program(&exact, program, operands, table->row_count, workspace);
    return compute_relative_error(table->columns[eqf_find_string(table->names, table->column_count, "u")], exact,
                                  table->row_count);
}

typedef struct {
    const char *model, *domain, *initial_condition, *expected, *boundary, *input;
} test_case;

static eqf_simulate_options create_options(const test_case *e)
{
    return (eqf_simulate_options){{.source = e->model},
                                  .domain = e->domain,
                                  .start = e->initial_condition,
                                  .boundary = e->boundary,
                                  .drive = e->input};
}

static void check_solutions(const test_case *cases, size_t count, double tolerance)
{
    for (const test_case *e = cases; e < cases + count; e++) {
        EQF_SCRATCH(scratch);
        eqf_simulate_options options = create_options(e);
        eqf_simulation *simulation = run_simulation(&options, scratch);
        sample_table table = get_simulation_table(simulation);
        double error = compute_formula_error(&table, e->expected, scratch);
        FAIL_IF(!(error < tolerance), "%s has the error %g", e->model, error);
        assert_string_equal(eqf_simulation_notes(simulation), "");
    }
}

/* Test cases omit unused trailing members. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

TEST(test_odes_and_daes_match_exact_solutions)
{
    static const test_case cases[] = {
        {"u_t = u*(1 - u)", "t=0:20:11", "u=1e-3", "1/(1 + 999*exp(-t))"},
        {"u_tt = -4*u", "t=0:30:7", "u=0,u_t=2", "sin(2*t)"},
        {"u_t = -1e7*(u - v) + v_t; v_t = cos(t)", "t=0:9:10", "u=0,v=0", "sin(t)"},
        {"u_t = -u + f + f_t", "t=0:9:10", "u=0", "sin(3*t)", NULL, "f=sin(3*t)"},
        {"v_t = -v; 0 = u + v - 1", "t=0:5:11", "v=1", "1 - exp(-t)"},
        {"v_t = -u; 0 = u**3 + u - v**3 - v", "t=0:5:11", "v=2", "2*exp(-t)"},
        {"u_t = -1e-9*(u - 1e8)", "t=1.7e9:2.7e9:11", "u=1e8+1", "1e8 + exp(-1e-9*(t - 1.7e9))"},
        {"u_t = -1e12*u", "t=0:5e-12:11", "u=1e-12", "1e-12*exp(-1e12*t)"},
    };
    check_solutions(cases, EQF_COUNT(cases), 1e-6);
}

TEST(test_pdes_and_pdaes_match_exact_solutions)
{
    static const test_case cases[] = {
        {"u_t = u_xx", "t=0:0.1:6,x=0:1:5", "u=sin(pi*x)", "exp(-pi**2*t)*sin(pi*x)", "dirichlet"},
        {"u_t = -u_x", "t=0:2:21,x=0:1:33", "u=sin(6*x)", "sin(6*(x - t))", "low: dirichlet sin(-6*t); high: outflow"},
        {"u_tt = u_xx", "t=0:10:41,x=0:1:33", "u=cos(2*pi*x)", "cos(2*pi*x)*cos(2*pi*t)", "neumann"},
        {"u_tt = -u_xxxx", "t=0:0.5:21,x=0:1:17", "u=sin(pi*x)", "sin(pi*x)*cos(pi**2*t)", "dirichlet"},
        {"u_t = -u_xxxx", "t=0:0.01:6,x=0:1:129", "u=cos(pi*x)", "cos(pi*x)*exp(-pi**4*t)", "neumann"},
        {"u_t = -6*u*u_x - u_xxx", "t=0:1:6,x=-12:12:64", "u=2/cosh(x + 2)**2", "2/cosh(x + 2 - 4*t)**2"},
        {"u_t = -u_x", "t=0:2:6,x=0:2*pi:32", "u=1e8+sin(x)", "1e8 + sin(x - t)"},
        {"u_t = -x*u", "t=0:2:6,x=0:1:3", "u=sign(x - 0.2)", "sign(x - 0.2)*exp(-x*t)"},
        {"u_t = -u_xxxx + u*(1 - u)", "t=0:10:3,x=0:10:50", "u=1", "1", "neumann"},
        {"u_t = u_xx + f", "t=0:1:6,x=0:2*pi:16", "u=0", "t*sin(x)", NULL, "f=(1 + t)*sin(x)"},
        {"c_t = -c_x - u_x; 0 = u + 0.5*c_x", "t=0:1:6,x=0:2*pi:16", "c=sin(x)", "-0.5*exp(-t/2)*cos(x - t)"},
        {"u_t = -u_x + p; 0 = p_xx - u", "t=0:1:6,x=0:2*pi:24", "u=sin(x)", "exp(-t)*sin(x - t)"},
        {"u_t = p; 0 = p_xx + p_yy - u", "t=0:1:3,x=0:pi:17,y=0:2*pi:16", "u=sin(x)*cos(y)", "exp(-t/2)*sin(x)*cos(y)",
         "x: dirichlet"},
        {"u_t = u_xx + u_yy", "t=0:1:6,x=0:1:17,y=0:2:17", "u=sin(x + y)", "exp(-2*t)*sin(x + y)",
         "x: neumann exp(-2*t)*cos(x + y); y: dirichlet exp(-2*t)*sin(x + y)"},
        {"u_t = -u_xxxx - 2*u_xxyy - u_yyyy", "t=0:1:3,x=0:2*pi:32,y=0:2*pi:32", "u=sin(x + y)",
         "exp(-4*t)*sin(x + y)"},
        {"u_t = -u_y + 0.1*(u_xx + u_yy + u_zz)", "t=0:1:3,x=0:2*pi:16,y=0:2*pi:16,z=0:2*pi:16", "u=sin(x + y - z)",
         "exp(-0.3*t)*sin(x + y - z - t)"},
    };
    check_solutions(cases, EQF_COUNT(cases), 3e-4);
}

TEST(test_invalid_problems_report_their_cause)
{
    static const test_case cases[] = {
        {"u_t = u**2", "t=3:5", "u=1", "at t = 4"},
        {"u_t = u_xx + u**2", "t=0:1:11,x=0:6:16", "u=2", "at t = 0.5"},
        {"u_t = u_x - 0.2*u_xx", "t=0:1,x=0:6", "u=waves2", "the term -0.2*u_xx"},
        {"u_t = u_xx + u_yy + 3*u_xy", "t=0:1,x=0:6,y=0:6", "u=waves2", "ill-posed"},
        {"u_t = u_xx + 0.001*u_xxxx", "t=0:1,x=0:6", "u=waves2", "the term 0.001*u_xxxx"},
        {"u_tt = -u_xx", "t=0:1,x=0:6", "u=waves2", "ill-posed"},
        {"u_t = -u_x", "t=0:1,x=0:6", "u=waves2", "inflow at the low end", "outflow"},
        {"u_t = u_xx", "t=0:1,x=0:6", "u=waves2", "only some sides", "low: neumann"},
        {"u_t = u_xx", "t=0:1,x=0:6", "u=waves2", "must be periodic", "robin"},
        {"u_t = u_xx", "t=0:1", "u=1", "the axis x"},
        {"u_t = u_xx", "t=0:1:1e5,x=0:1:1e5", "u=1", "limit"},
        {"u_t = u_xx + u_txx", "t=0:1,x=0:6", "u=1", "both sides"},
        {"u_t = -k*u", "t=0:1", "u=1", "'k' has no value"},
        {"u_t = -u", "t=0:1", NULL, "the initial condition of u"},
        {"u_t = -u", "t=0:1", "u=1,v=2", "names 'v'"},
        {"u_t = -u", "t=1:0", "u=1", "must be increasing"},
        {"u_t = -u", "t=0:1", "u=log(t)", "finite"},
        {"u_t = v; 0 = v**2 + 1", "t=0:1", "u=1,v=2", "cannot be solved"},
    };
    for (const test_case *e = cases; e < cases + EQF_COUNT(cases); e++) {
        eqf_simulation *simulation;
        eqf_simulate_options options = create_options(e);
        FAIL_IF(eqf_simulate(&simulation, &options) == EQF_OK || !strstr(eqf_error_message(), e->expected), "%s: %s",
                e->model, eqf_error_message());
        assert_null(simulation);
    }
}

TEST(test_nonconvergence_and_invariant_violation_add_notes)
{
    static const test_case cases[] = {
        {"u_t = -u_x", "t=0:0.02:3,x=0:1:33", "u=x", "has not settled", "dirichlet"},
        {"u_t = -u; v_t = u; 0 = u + v - 1", "t=0:1", "u=1,v=1", "do not keep"},
    };
    for (const test_case *e = cases; e < cases + EQF_COUNT(cases); e++) {
        EQF_SCRATCH(scratch);
        eqf_simulate_options options = create_options(e);
        assert_non_null(strstr(eqf_simulation_notes(run_simulation(&options, scratch)), e->expected));
    }
}

TEST(test_coulomb_friction_reaches_stiction)
{
    EQF_SCRATCH(scratch);
    eqf_simulate_options options = {{.source = "u_tt = -u - 0.1*sign(u_t)"}, .domain = "t=0:30:301", .start = "u=1.03"};
    sample_table table = get_simulation_table(run_simulation(&options, scratch));
    assert_close(table.columns[1][table.row_count - 1], -0.03, 1e-3); /* the amplitude drops by 0.2 per half period */
}

/* Simulates with options.like = table, keeping only its first snapshot and `boundary_width` samples per boundary. */
static double compute_error_from_boundaries(const char *model, sample_table table, size_t point_count,
                                            size_t boundary_width, eqf_arena *arena)
{
    const double *expected = table.columns[2];
    table.columns[2] = eqf_duplicate_array(arena, expected, table.row_count, sizeof *expected);
    for (size_t i = point_count; i < table.row_count; i++)
        if (i % point_count >= boundary_width && i % point_count < point_count - boundary_width)
            table.columns[2][i] = NAN;
    eqf_simulate_options options = {{.source = model}, .like = create_dataset_from_table(&table, NULL, arena)};
    return compute_relative_error(get_simulation_table(run_simulation(&options, arena)).columns[2], expected,
                                  table.row_count);
}

TEST(test_like_option_needs_only_initial_and_boundary_values)
{
    EQF_SCRATCH(scratch);
    assert_close(compute_error_from_boundaries("c_t = -0.8*c_x + 0.05*c_xx",
                                               create_advection_diffusion_table(61, 80, 0, 1, scratch), 80, 1, scratch),
                 0, 1e-4);
    /* A soliton crosses the boundary on an under-resolved grid, which limits the accuracy of the boundary derivative.
     */
    sample_table soliton = create_advection_diffusion_table(101, 50, 0, 1, scratch);
    for (size_t i = 0; i < soliton.row_count; i++) {
        size_t time_index = i / 50;
        double t = soliton.columns[0][i] = 0.06 * (double)time_index,
               x = soliton.columns[1][i] = 0.3 * (double)(i % 50);
        soliton.columns[2][i] = 0.5 / pow(cosh(0.5 * (x - t - 9)), 2);
    }
    assert_close(compute_error_from_boundaries("c_t = -6*c*c_x - c_xxx", soliton, 50, 2, scratch), 0, 4e-3);
}

TEST(test_like_option_reads_inputs_derivatives_and_runs)
{
    EQF_SCRATCH(scratch);
    const char *model = "q_tt = -q - 0.2*q_t + f";
    eqf_simulate_options options = {{.source = model},
                                    .domain = "t=0:10:201",
                                    .start = "q=1:2,q_t=-1:1",
                                    .drive = "f=sin(2*t + random)",
                                    .runs = 2};
    sample_table table = get_simulation_table(run_simulation(&options, scratch));
    options = (eqf_simulate_options){{.source = model}, .like = create_dataset_from_table(&table, NULL, scratch)};
    sample_table resimulated = get_simulation_table(run_simulation(&options, scratch));
    assert_int_equal(resimulated.column_count, 4);
    for (size_t c = 0; c < table.column_count; c++) {
        assert_string_equal(resimulated.names[c], table.names[c]);
        assert_close(compute_relative_error(resimulated.columns[c], table.columns[c], table.row_count), 0, 1e-4);
    }
}

TEST(test_seed_determines_initial_condition_and_noise)
{
    EQF_SCRATCH(scratch);
    eqf_simulate_options options = {.solve = {.source = "advection-diffusion-1d", .seed = 3}};
    sample_table clean = get_simulation_table(run_simulation(&options, scratch));
    options.noise = 0.1;
    sample_table noisy = get_simulation_table(run_simulation(&options, scratch)),
                 repeated = get_simulation_table(run_simulation(&options, scratch));
    options.solve.seed = 4;
    sample_table reseeded = get_simulation_table(run_simulation(&options, scratch));
    assert_close(compute_relative_error(noisy.columns[2], clean.columns[2], clean.row_count), 0.1, 0.003);
    assert_memory_equal(noisy.columns[2], repeated.columns[2], clean.row_count * sizeof(double));
    assert_true(compute_relative_error(reseeded.columns[2], noisy.columns[2], clean.row_count) > 0.5);
}

TEST(test_catalog_equation_is_recovered)
{
    EQF_SCRATCH(scratch);
    eqf_simulate_options options = {{.source = "advection-diffusion-1d", .constants = "a=0.5"}, .noise = 0.05};
    sample_table table = get_simulation_table(run_simulation(&options, scratch));
    assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, scratch), NULL, scratch), "c_t",
                          "c_x,c_xx", (double[]){-0.5, 0.05}, 0.02);
}

TEST(test_csv_round_trip_at_any_scale)
{
    static const char *const initial_conditions[] = {"u=1", "u=-3e-7", "u=1e-200", "u=7e19", "u=999.99999999999"};
    for (size_t k = 0; k < EQF_COUNT(initial_conditions); k++) {
        EQF_SCRATCH(scratch);
        eqf_simulate_options options = {{.source = "u_t = -u"}, .domain = "t=0:40:130", .start = initial_conditions[k]};
        eqf_simulation *simulation = run_simulation(&options, scratch);
        sample_table table = get_simulation_table(simulation);
        char *text;
        assert_ok(eqf_simulation_csv(&text, simulation));
        char *cursor = strchr(text, '\n');
        for (size_t i = 0; i < table.row_count; i++) {
            double t = strtod(cursor + 1, &cursor), u = strtod(cursor + 1, &cursor);
            assert_close(t, table.columns[0][i], 0);
            assert_close(u / table.columns[1][i], 1, 1e-10);
        }
        assert_string_equal(cursor, "\n");
        eqf_free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_odes_and_daes_match_exact_solutions),
        cmocka_unit_test(test_pdes_and_pdaes_match_exact_solutions),
        cmocka_unit_test(test_invalid_problems_report_their_cause),
        cmocka_unit_test(test_nonconvergence_and_invariant_violation_add_notes),
        cmocka_unit_test(test_coulomb_friction_reaches_stiction),
        cmocka_unit_test(test_like_option_needs_only_initial_and_boundary_values),
        cmocka_unit_test(test_like_option_reads_inputs_derivatives_and_runs),
        cmocka_unit_test(test_seed_determines_initial_condition_and_noise),
        cmocka_unit_test(test_catalog_equation_is_recovered),
        cmocka_unit_test(test_csv_round_trip_at_any_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
