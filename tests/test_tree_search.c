#include "search/trees/tree_search.h"
#include "expr/program.h"
#include "expr/simplify.h"
#include "support/fixtures.h"

enum { POINT_COUNT = 200, VARIABLE_COUNT = 2 };
static const char *names[VARIABLE_COUNT] = {"p", "q"};

typedef struct {
    double points[VARIABLE_COUNT][POINT_COUNT], target[POINT_COUNT];
    eqf_tree_variable variables[VARIABLE_COUNT];
    eqf_tree_problem problem;
} regression_fixture;

/* A lattice that fills the square [low, high]^2. */
static void fill_points(double points[VARIABLE_COUNT][POINT_COUNT], double low, double high)
{
    for (size_t i = 0; i < POINT_COUNT; i++) {
        points[0][i] = low + (high - low) * fmod(0.7548776662 * (double)(i + 1), 1);
        points[1][i] = low + (high - low) * fmod(0.5698402910 * (double)(i + 1), 1);
    }
}

static void evaluate_formula(double *out, const eqf_expr *e, double points[VARIABLE_COUNT][POINT_COUNT])
{
    assert_ok(eqf_evaluate_expressions(&out, &e, 1, (eqf_strings){names, VARIABLE_COUNT},
                                       (eqf_operand[]){{points[0], false}, {points[1], false}}, POINT_COUNT));
}

static const eqf_expr *parse_formula(const char *text, eqf_arena *arena)
{
    const eqf_expr *e;
    assert_ok(eqf_parse_expr(&e, text, arena));
    return e;
}

static void create_fixture(regression_fixture *f, const char *formula, double low, double high, eqf_arena *arena)
{
    fill_points(f->points, low, high);
    evaluate_formula(f->target, parse_formula(formula, arena), f->points);
    add_noise(f->target, POINT_COUNT, 1e-4, 1);
    for (size_t v = 0; v < VARIABLE_COUNT; v++)
        f->variables[v] = (eqf_tree_variable){names[v], .values = f->points[v]};
    f->problem = (eqf_tree_problem){f->variables, VARIABLE_COUNT, POINT_COUNT, f->target, .effort = 0.4};
}

static eqf_tree_model_list run_search(const regression_fixture *f, eqf_arena *arena)
{
    eqf_tree_model_list models;
    assert_ok(eqf_search_trees(&models, &f->problem, arena));
    assert_true(models.count > 0);
    return models;
}

/* Only the true form matches on three times the range. */
static void assert_recovers(const char *formula, size_t parameter_count, double low, double high)
{
    EQF_SCRATCH(arena);
    regression_fixture f;
    double expected[POINT_COUNT], actual[POINT_COUNT];
    create_fixture(&f, formula, low, high, arena);
    const eqf_tree_model *best = run_search(&f, arena).items;
    const eqf_expr *sum = eqf_build_tree_sum(best, arena);
    fill_points(f.points, low > 0 ? low / 3 : 3 * low, 3 * high);
    evaluate_formula(expected, parse_formula(formula, arena), f.points);
    evaluate_formula(actual, sum, f.points);
    eqf_add_scaled(actual, -1, expected, POINT_COUNT);
    FAIL_IF(!(eqf_dot(actual, actual, POINT_COUNT) < 4e-4 * eqf_dot(expected, expected, POINT_COUNT)) ||
                eqf_count_tree_parameters(best) > parameter_count,
            "expected %s, found %s", formula, eqf_print_expr(sum, 4, arena));
}

TEST(test_search_recovers_inner_constants)
{
    assert_recovers("p*exp(2.3 - 1.7*p)", 2, 0.1, 3);
    assert_recovers("1.5*p*q/(0.6 + p) - 0.4*q", 3, 0.1, 3);
    assert_recovers("0.8*sin(1.3*p + 0.7*q) - 0.5*p", 4, -2, 2);
}

TEST(test_search_recovers_nested_calls_and_products)
{
    assert_recovers("2/(1.3 + exp(1.5*p - 2*q)) - q", 5, -2, 2);
    assert_recovers("1.4*cos(1.6*p)/(0.7 + q**2) - q", 4, -2, 2);
}

TEST(test_search_extends_arguments_and_exponents)
{
    assert_recovers("p*tanh(1.3*p - 0.8*q + 0.6) - q", 5, -2, 2);
    assert_recovers("1.7*p*q/(0.6 + p + 1.4*q) - p", 4, 0.1, 3);
    assert_recovers("2*p**5.3/(3 + p**5.3) - q", 4, 0.1, 3);
}

TEST(test_search_recovers_a_saturation)
{
    assert_recovers("abs(p + 0.7) - abs(p - 0.7) - 0.6*p", 4, -2, 2);
}

TEST(test_simplification_has_expected_spelling)
{
    static const char *cases[][2] = {
        {"exp(0.5 - 2*p)", "exp(0.5)*exp(-2*p)"},
        {"exp(p)**2*exp(-q)", "exp(2*p - q)"},
        {"sin(p + 1.5707963267948966)", "cos(p)"},
        {"cos(3 - 2*p)", "-cos(2*p + 0.14159265358979312)"},
        {"tanh(1 - 2*p)", "-tanh(2*p - 1)"},
        {"abs(3 - 2*p)", "2*abs(p - 1.5)"},
        {"(4*p)**1.5", "8*p**1.5"},
        {"1/(3 + 2*p)", "0.5/(1.5 + p)"},
        {"1/(1 + 3*p**-2.5)", "p**2.5/(3 + p**2.5)"},
        {"1/(1 + 3*p)", "1/(1 + 3*p)"},
    };
    EQF_SCRATCH(arena);
    for (size_t i = 0; i < EQF_COUNT(cases); i++)
        assert_string_equal(eqf_print_expr(eqf_simplify_expr(parse_formula(cases[i][0], arena), arena), 12, arena),
                            eqf_print_expr(parse_formula(cases[i][1], arena), 12, arena));
}

TEST(test_terms_share_a_denominator)
{
    assert_recovers("(3*sin(p) + 0.5*q**2)/(1.6 - cos(p)**2)", 3, -3, 3);
}

TEST(test_result_does_not_depend_on_thread_count)
{
    EQF_SCRATCH(arena);
    regression_fixture f;
    const char *results[2];
    create_fixture(&f, "tanh(1.5*p - q + 0.4) + 0.3*p*q", -2, 2, arena);
    for (size_t i = 0; i < EQF_COUNT(results); i++) {
        eqf_set_threads((int)i + 1);
        eqf_tree_model_list models = run_search(&f, arena);
        results[i] = eqf_print_expr(eqf_build_tree_sum(&models.items[models.count - 1], arena), 0, arena);
    }
    eqf_set_threads(0);
    assert_string_equal(results[0], results[1]);
}

static bool has_model_with_call(eqf_tree_model_list models, const char *call, eqf_arena *arena)
{
    bool is_found = false;
    for (size_t i = 0; i < models.count; i++)
        is_found |= strstr(eqf_print_expr(eqf_build_tree_sum(&models.items[i], arena), 3, arena), call) != NULL;
    return is_found;
}

TEST(test_operator_list_is_respected)
{
    EQF_SCRATCH(arena);
    regression_fixture f;
    create_fixture(&f, "atan(2.5*p) + sin(q)", -2, 2, arena);
    f.problem.operators = (eqf_strings){(const char *[]){"atan", "exp"}, 2};
    eqf_tree_model_list models = run_search(&f, arena);
    assert_true(has_model_with_call(models, "atan(2.", arena));
    assert_false(has_model_with_call(models, "sin", arena) || has_model_with_call(models, "/", arena));
}

TEST(test_variable_with_unit_needs_inner_constant)
{
    EQF_SCRATCH(arena);
    regression_fixture f;
    create_fixture(&f, "exp(p) + 2*sin(p)", -2, 2, arena);
    assert_true(has_model_with_call(run_search(&f, arena), "exp(p)", arena));
    f.variables[0].flags = f.variables[1].flags = EQF_TREE_HAS_UNIT | EQF_TREE_NOT_ANGLE;
    eqf_tree_model_list models = run_search(&f, arena);
    assert_false(has_model_with_call(models, "exp(p)", arena) || has_model_with_call(models, "sin(", arena) ||
                 has_model_with_call(models, "cos(", arena));
}

TEST(test_invalid_problem_is_rejected)
{
    EQF_SCRATCH(arena);
    regression_fixture f;
    eqf_tree_model_list models;
    create_fixture(&f, "p", 0, 1, arena);
    f.target[3] = NAN;
    assert_fails_with(eqf_search_trees(&models, &f.problem, arena), EQF_NUMERICAL, "nan");
    f.problem.effort = 0;
    assert_fails_with(eqf_search_trees(&models, &f.problem, arena), EQF_BAD_CALL, "effort = 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_search_recovers_inner_constants),
        cmocka_unit_test(test_search_recovers_nested_calls_and_products),
        cmocka_unit_test(test_search_extends_arguments_and_exponents),
        cmocka_unit_test(test_search_recovers_a_saturation),
        cmocka_unit_test(test_simplification_has_expected_spelling),
        cmocka_unit_test(test_terms_share_a_denominator),
        cmocka_unit_test(test_result_does_not_depend_on_thread_count),
        cmocka_unit_test(test_operator_list_is_respected),
        cmocka_unit_test(test_variable_with_unit_needs_inner_constant),
        cmocka_unit_test(test_invalid_problem_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
