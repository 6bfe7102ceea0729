#include "model/model.h"
#include "report/shared_subexpressions.h"
#include "support/fixtures.h"

static void compute_degree_seven_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -y[0] - 0.5 * pow(y[0], 7) - 0.15 * pow(y[0], 4) * y[1];
}

static void compute_saturation_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = 0.2 - 1.5 * y[0] / (0.6 + y[0]);
}

static void compute_gompertz_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = -0.4 * y[0] * log(y[0] / 30);
}

static void compute_drag_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -4 * y[0] - 0.2 * y[1] * fabs(y[1]);
}

static void compute_forced_rhs(double *out, double t, const double *y)
{
    out[0] = y[1];
    out[1] = -0.3 * y[1] - 3 * y[0] + 1.2 * cos(0.8 * t);
}

static void compute_exponential_spring_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = 2 * exp(-1.3 * y[0]) - 2 - 0.1 * y[1];
}

static void compute_rational_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -2 * y[0] / (1 + 0.7 * y[0] * y[0] + 0.4 * y[1] * y[1]) - 0.1 * y[1];
}

static void compute_sigmoid_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = 1 - 2 / (1 + exp(4 * (0.5 - y[0]))) - 0.1 * y[1];
}

typedef void rhs_function(double *out, double t, const double *y);

static eqf_dataset *create_oscillator_dataset(rhs_function *rhs, double initial_position, double noise,
                                              eqf_arena *arena)
{
    sample_table table = create_ode_table("p,q", rhs, (double[]){initial_position, 0}, 25, 801, noise, 1, arena);
    return create_dataset_from_table(&table, NULL, arena);
}

static eqf_dataset *create_decay_dataset(double noise, eqf_arena *arena)
{
    sample_table table = create_ode_table("s", compute_saturation_rhs, (double[]){4}, 8, 401, noise, 1, arena);
    return create_dataset_from_table(&table, NULL, arena);
}

/* Evaluates the last equation's right-hand side at `values` of the comma-separated `symbols`. */
static double evaluate_last_rhs(const eqf_model *model, const char *symbols, const double values[3])
{
    EQF_SCRATCH(arena);
    eqf_strings names;
    assert_ok(eqf_split_string(&names, symbols, ',', arena));
    const eqf_expr *e = model->equations[model->equation_count - 1].rhs;
    for (size_t i = 0; i < EQF_MIN(names.count, 3); i++)
        e = eqf_substitute_symbols(e, &names.items[i], (const eqf_expr *[]){eqf_number(values[i], arena)}, 1, arena);
    FAIL_IF(e->kind != EQF_NUMBER, "unbound symbols remain in %s", eqf_print_expr(e, 4, arena));
    return e->value;
}

/* Only the true functional form matches far outside the data range. */
static void assert_extrapolates(const eqf_model *model, rhs_function *rhs, const char *symbols, const double *point)
{
    double expected[2];
    rhs(expected, point[model->equation_count], point);
    assert_true(model->verdict >= EQF_AMBIGUOUS);
    assert_int_equal(model->equations[0].order, 1);
    double expected_rhs = expected[model->equation_count - 1];
    assert_close(evaluate_last_rhs(model, symbols, point), expected_rhs, 0.05 * fabs(expected_rhs));
}

TEST(test_polynomial_searches_recover_degree_seven)
{
    EQF_SCRATCH(arena);
    const eqf_discover_options cases[] = {{.method = "polynomial"},
                                          {.method = "gmdh"},
                                          {.method = "gmdh", .criterion = "bias"},
                                          {.method = "gmdh", .criterion = "press"},
                                          {.method = "pnn"},
                                          {.method = "combi"}};
    const eqf_dataset *data = create_oscillator_dataset(compute_degree_seven_rhs, 1.6, 0.003, arena);
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        const eqf_model *model = run_discovery(data, &cases[i], arena);
        assert_equation_terms(model, "q_t", "p,p**7,p**4*q", (double[]){-1, -0.5, -0.15}, 0.03);
        assert_string_equal(model->method, cases[i].method);
    }
}

TEST(test_structure_searches_recover_pde)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(41, 64, 0.01, 1, arena);
    const char *methods[] = {"trees", "forms", "polynomial", "gmdh", "combi", "pnn", "dpnn", "dpnn-sigmoid"};
    for (size_t i = 0; i < EQF_COUNT(methods); i++)
        assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena),
                                            &(eqf_discover_options){.method = methods[i]}, arena),
                              "c_t", "c_x,c_xx", (double[]){-0.8, 0.05}, 0.03);
}

TEST(test_dpnn_recovers_fraction_and_sigmoid)
{
    EQF_SCRATCH(arena);
    assert_extrapolates(
        run_discovery(create_decay_dataset(0.001, arena), &(eqf_discover_options){.method = "dpnn"}, arena),
        compute_saturation_rhs, "s", (double[3]){40});
    assert_extrapolates(run_discovery(create_oscillator_dataset(compute_sigmoid_rhs, 2.5, 0.001, arena),
                                      &(eqf_discover_options){.method = "dpnn-sigmoid"}, arena),
                        compute_sigmoid_rhs, "p,q", (double[]){20, 1, 0});
}

TEST(test_auto_recovers_forms_that_extrapolate)
{
    EQF_SCRATCH(arena);
    sample_table growth = create_ode_table("n", compute_gompertz_rhs, (double[]){0.5}, 14, 301, 0.001, 1, arena);
    assert_extrapolates(run_discovery(create_dataset_from_table(&growth, NULL, arena), NULL, arena),
                        compute_gompertz_rhs, "n", (double[3]){300});
    assert_extrapolates(run_discovery(create_decay_dataset(0.001, arena), NULL, arena), compute_saturation_rhs, "s",
                        (double[3]){40});
    assert_extrapolates(run_discovery(create_oscillator_dataset(compute_forced_rhs, 2, 0.01, arena), NULL, arena),
                        compute_forced_rhs, "p,q,t", (double[]){0, 0, 98});
    assert_extrapolates(
        run_discovery(create_oscillator_dataset(compute_exponential_spring_rhs, 2, 0.005, arena), NULL, arena),
        compute_exponential_spring_rhs, "p,q", (double[]){20, 1, 0});
    assert_extrapolates(run_discovery(create_oscillator_dataset(compute_rational_rhs, 2.5, 0, arena), NULL, arena),
                        compute_rational_rhs, "p,q", (double[]){8, 2, 0});
}

TEST(test_function_replaces_truncated_series)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_oscillator_dataset(compute_drag_rhs, 2.5, 0.03, arena);
    assert_true(run_discovery(data, &(eqf_discover_options){.method = "subset"}, arena)->verdict >= EQF_AMBIGUOUS);
    const eqf_model *model = run_discovery(data, NULL, arena);
    assert_equation_terms(model, "q_t", "p,q*abs(q)", (double[]){-4, -0.2}, 0.03);
    assert_string_equal(model->method, "trees");
}

static void compute_conversion_rhs(double *out, double t, const double *y)
{
    (void)t;
    double rate = 2 * y[0] * y[0] / (0.73 + y[0] * y[0]);
    out[0] = 0.1 - rate;
    out[1] = 0.8 * rate - 0.5 * y[1];
}

TEST(test_equations_share_a_rate_that_is_printed_once)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("s,p", compute_conversion_rhs, (double[]){6, 0}, 10, 301, 1e-4, 1, arena);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_extrapolates(model, compute_conversion_rhs, "s,p", (double[3]){20, 1});
    assert_int_equal(model->parameter_count, 1);

    eqf_displayed_equation *equations;
    eqf_strings definitions = {0};
    assert_ok(eqf_create_displayed_equations(&equations, model, arena));
    assert_ok(eqf_name_shared_subexpressions(&definitions, equations, model->equation_count, 12, arena));
    assert_int_equal(definitions.count, 1);
    assert_non_null(strstr(definitions.items[0], "f1 = 0.7"));
    assert_false(eqf_has_symbol(model->equations[0].rhs, "f1"));
}

/* A pendulum on a cart that a spring holds. */
static void compute_cart_pole_rhs(double *out, double t, const double *y)
{
    (void)t;
    double cart_force = 0.4 * y[3] * y[3] * sin(y[1]) - 2 * y[0], pole_force = -9 * sin(y[1]), coupling = cos(y[1]);
    out[0] = y[2], out[1] = y[3];
    out[2] = (cart_force - 0.4 * coupling * pole_force) / (1 - 0.4 * coupling * coupling);
    out[3] = pole_force - coupling * out[2];
}

TEST(test_cart_pole_is_recovered_from_positions)
{
    EQF_SCRATCH(arena);
    const double point[] = {3, 4, 0, 6}; /* the cart's velocity does not occur */
    double expected[4];
    sample_table table =
        create_ode_table("p,q,u,v", compute_cart_pole_rhs, (double[]){0.5, 2.2, 0, 0}, 8, 601, 0, 1, arena);
    table.column_count = 3;
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    compute_cart_pole_rhs(expected, 0, point);
    assert_string_equal(model->method, "mass-matrix");
    assert_close(evaluate_last_rhs(model, "p,q,q_t", (double[]){point[0], point[1], point[3]}), expected[3],
                 0.01 * fabs(expected[3]));
}

TEST(test_dictionary_changes_the_operators)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_decay_dataset(0.001, arena);
    eqf_discover_options options = {.dictionary = create_temporary_file("{degree: 2, operators: {add: [atan]}}", arena),
                                    .time_order = 1};
    assert_extrapolates(run_discovery(data, &options, arena), compute_saturation_rhs, "s", (double[3]){40});
    options.dictionary = create_temporary_file("{degree: 2, operators: {remove: [reciprocal, power]}}", arena);
    assert_null(strstr(eqf_print_expr(run_discovery(data, &options, arena)->equations->rhs, 3, arena), "/("));
    eqf_model *model;
    options.dictionary = create_temporary_file("{operators: {add: [gamma]}}", arena);
    assert_fails_with(eqf_discover(&model, data, &options), EQF_BAD_INPUT, "unknown operator 'gamma'");
}

TEST(test_long_power_series_is_not_identified)
{
    EQF_SCRATCH(arena);
    const eqf_discover_options options = {.method = "polynomial", .time_order = 1};
    assert_int_not_equal(run_discovery(create_decay_dataset(0.002, arena), &options, arena)->verdict, EQF_IDENTIFIED);
}

TEST(test_nonlinear_parameters_scale_with_units)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("s", compute_saturation_rhs, (double[]){4}, 8, 401, 0.001, 1, arena);
    double original = evaluate_last_rhs(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "s",
                                        (double[3]){40});
    for (size_t i = 0; i < table.row_count; i++)
        table.columns[0][i] *= 3600, table.columns[1][i] *= 1e-6;
    double rescaled = evaluate_last_rhs(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "s",
                                        (double[3]){40e-6});
    assert_close(rescaled * 3600 / 1e-6, original, 1e-3 * fabs(original));
}

/* c = exp(-t/4) f(x exp(-t/2)) is advected at a velocity proportional to x. */
TEST(test_spatially_varying_coefficient_is_recovered)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(41, 64, 0, 1, arena);
    for (size_t i = 0; i < table.row_count; i++) {
        double t = table.columns[0][i], initial_position = table.columns[1][i] * exp(-0.5 * t);
        table.columns[2][i] = exp(-0.25 * t) * (1 + sin(1.5 * initial_position) + 0.5 * cos(2.3 * initial_position));
    }
    add_noise(table.columns[2], table.row_count, 0.005, 1);
    assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "c_t", "x*c_x,c",
                          (double[]){-0.5, -0.25}, 0.02);
}

/* The logarithm of a positive solution of the heat equation satisfies the Kardar-Parisi-Zhang equation. */
TEST(test_product_of_derivatives_is_recovered)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(41, 64, 0, 1, arena);
    for (size_t i = 0; i < table.row_count; i++) {
        double t = table.columns[0][i], x = table.columns[1][i];
        table.columns[2][i] =
            0.5 * log(2 + exp(-0.1 * t) * sin(x) + 0.5 * exp(-0.4 * t) * cos(2 * x) + 0.3 * exp(-0.9 * t) * sin(3 * x));
    }
    add_noise(table.columns[2], table.row_count, 0.002, 1);
    assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "c_t",
                          "c_xx,c_x**2", (double[]){0.1, 0.2}, 0.03);
}

TEST(test_fourth_derivative_is_recovered_in_2d)
{
    EQF_SCRATCH(arena);
    enum { GRID_SIZE = 32, SNAPSHOT_COUNT = 21 };
    sample_table table = {
        {"t", "x", "y", "u"}, .column_count = 4, .row_count = (size_t)SNAPSHOT_COUNT * GRID_SIZE * GRID_SIZE};
    for (size_t c = 0; c < table.column_count; c++)
        FAIL_IF(!(table.columns[c] = eqf_alloc(arena, table.row_count, sizeof(double))), "out of memory");
    for (size_t i = 0; i < table.row_count; i++) {
        size_t time_index = i / GRID_SIZE / GRID_SIZE, x_index = i / GRID_SIZE % GRID_SIZE;
        double t = table.columns[0][i] = 0.1 * (double)time_index;
        double x = table.columns[1][i] = 0.2 * (double)x_index, y = table.columns[2][i] = 0.2 * (double)(i % GRID_SIZE);
        for (int p = 0; p < 4; p++)
            for (int q = 0; q < 4; q++)
                table.columns[3][i] +=
                    exp(-t * (0.02 * pow(p, 4) + 0.1 * q * q)) * sin(p * x + q + 1) * cos(q * y + 2 * p);
    }
    add_noise(table.columns[3], table.row_count, 0.002, 1);
    assert_equation_terms(run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena), "u_t",
                          "u_xxxx,u_yy", (double[]){-0.02, 0.1}, 0.03);
}

TEST(test_extended_search_respects_user_constraints)
{
    EQF_SCRATCH(arena);
    const eqf_dataset *data = create_oscillator_dataset(compute_degree_seven_rhs, 1.6, 0.003, arena);
    const eqf_discover_options cases[] = {{.forbid = "p**7", .time_order = 1},
                                          {.dictionary = "polynomial", .time_order = 1}};
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        double value, error;
        assert_ok(eqf_model_coefficient(&value, &error, run_discovery(data, &cases[i], arena), "q_t", "p**7"));
        assert_close(value, 0, 0);
    }
    const eqf_model *model = run_discovery(data, &(eqf_discover_options){.known = "q_t = -k*p + ..."}, arena);
    assert_equation_terms(model, "q_t", "p,p**7,p**4*q", (double[]){-1, -0.5, -0.15}, 0.03);
}

TEST(test_random_walk_selects_no_tree)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("p,q", compute_drag_rhs, (double[]){1, 0}, 25, 1001, 100, 3, arena);
    for (size_t c = 1; c < 3; c++)
        for (size_t i = 1; i < table.row_count; i++)
            table.columns[c][i] += table.columns[c][i - 1];
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_string_not_equal(model->method, "trees");
    assert_int_equal(model->parameter_count, 0);
}

TEST(test_network_layers_are_topologically_ordered)
{
    EQF_SCRATCH(arena);
    const eqf_model *model = run_discovery(create_oscillator_dataset(compute_degree_seven_rhs, 1.6, 0.003, arena),
                                           &(eqf_discover_options){.method = "gmdh"}, arena);
    const json_t *network = json_array_get(json_object_get(model->details, "layers"), 1);
    const json_t *layers = json_object_get(network, "layers");
    assert_string_equal(json_string_value(json_object_get(network, "lhs")), "q_t");
    assert_true(json_array_size(layers) >= 3); /* each at most doubles the degree */
    const char *defined_names[64] = {"p", "q"};
    size_t count = 2;
    for (size_t l = 0; l < json_array_size(layers); l++) {
        const json_t *nodes = json_object_get(json_array_get(layers, l), "nodes");
        for (size_t n = 0, previous_count = count; n < json_array_size(nodes); n++) {
            const json_t *inputs = json_object_get(json_array_get(nodes, n), "inputs");
            for (size_t i = 0; i < json_array_size(inputs); i++)
                assert_true(eqf_find_string(defined_names, previous_count,
                                            json_string_value(json_array_get(inputs, i))) < previous_count);
            defined_names[count++] = json_string_value(json_object_get(json_array_get(nodes, n), "name"));
        }
    }
    assert_true(eqf_find_string(defined_names, count, json_string_value(json_object_get(network, "output"))) < count);
}

TEST(test_time_limit_returns_partial_result_with_note)
{
    EQF_SCRATCH(arena);
    const char *methods[] = {"auto", "gmdh", "dpnn"};
    for (size_t i = 0; i < EQF_COUNT(methods); i++) {
        const eqf_model *model =
            run_discovery(create_decay_dataset(0.001, arena),
                          &(eqf_discover_options){.method = methods[i], .time_limit = 1e-9}, arena);
        assert_int_not_equal(model->verdict, EQF_IDENTIFIED);
        assert_int_equal(model->parameter_count, 0);
        assert_non_null(strstr(eqf_join_strings(model->notes.items, model->notes.count, " ", arena), "stopped early"));
    }
}

TEST(test_invalid_options_are_rejected)
{
    assert_ok(eqf_discover_check(NULL));
    assert_fails_with(eqf_discover_check(&(eqf_discover_options){.method = "gmhd"}), EQF_BAD_CALL, "gmdh");
    assert_fails_with(eqf_discover_check(&(eqf_discover_options){.criterion = "aic"}), EQF_BAD_CALL, "press");
    assert_fails_with(eqf_discover_check(&(eqf_discover_options){.time_limit = -1}), EQF_BAD_CALL, "--time-limit");
    assert_fails_with(eqf_discover_check(&(eqf_discover_options){.method = "pnn", .penalty = 0.1}), EQF_BAD_CALL,
                      "lasso");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_polynomial_searches_recover_degree_seven),
        cmocka_unit_test(test_structure_searches_recover_pde),
        cmocka_unit_test(test_dpnn_recovers_fraction_and_sigmoid),
        cmocka_unit_test(test_auto_recovers_forms_that_extrapolate),
        cmocka_unit_test(test_function_replaces_truncated_series),
        cmocka_unit_test(test_equations_share_a_rate_that_is_printed_once),
        cmocka_unit_test(test_cart_pole_is_recovered_from_positions),
        cmocka_unit_test(test_dictionary_changes_the_operators),
        cmocka_unit_test(test_long_power_series_is_not_identified),
        cmocka_unit_test(test_nonlinear_parameters_scale_with_units),
        cmocka_unit_test(test_spatially_varying_coefficient_is_recovered),
        cmocka_unit_test(test_product_of_derivatives_is_recovered),
        cmocka_unit_test(test_fourth_derivative_is_recovered_in_2d),
        cmocka_unit_test(test_extended_search_respects_user_constraints),
        cmocka_unit_test(test_random_walk_selects_no_tree),
        cmocka_unit_test(test_network_layers_are_topologically_ordered),
        cmocka_unit_test(test_time_limit_returns_partial_result_with_note),
        cmocka_unit_test(test_invalid_options_are_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
