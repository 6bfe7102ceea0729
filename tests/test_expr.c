#include "expr/jet.h"
#include "expr/program.h"
#include "support/check.h"

#include <gsl/gsl_rng.h>

#include <float.h>

static const char *const names[] = {"x", "y", "θ"};

static const eqf_expr *parse_expr(const char *text, eqf_arena *arena)
{
    const eqf_expr *e;
    assert_ok(eqf_parse_expr(&e, text, arena));
    return e;
}

static const eqf_expr *generate_random_expr(gsl_rng *rng, int depth, eqf_arena *arena)
{
    static const char *const smooth_functions[] = {"sin", "cos", "tanh", "atan", "erf"};
    unsigned long choice = gsl_rng_uniform_int(rng, depth ? 9 : 2);
    if (choice < 2)
        return choice ? eqf_symbol(names[gsl_rng_uniform_int(rng, 3)], arena)
                      : eqf_number(4 * gsl_rng_uniform(rng) - 2, arena);
    const eqf_expr *a = generate_random_expr(rng, depth - 1, arena), *b = generate_random_expr(rng, depth - 1, arena);
    const eqf_expr *positive = eqf_add(eqf_pow_number(b, 2, arena), eqf_number(1, arena), arena);
    const eqf_expr *candidates[] = {
        eqf_add(a, b, arena),
        eqf_sub(a, b, arena),
        eqf_mul(a, b, arena),
        eqf_div(a, positive, arena),
        eqf_pow_number(a, 3, arena),
        eqf_mul(eqf_call_builtin("log", positive, arena), eqf_pow_number(positive, -0.5, arena), arena),
        eqf_pow(positive, eqf_call_builtin(smooth_functions[gsl_rng_uniform_int(rng, 5)], a, arena), arena),
    };
    return candidates[choice - 2];
}

static double evaluate_at(const eqf_expr *e, const double *point)
{
    EQF_SCRATCH(arena);
    const eqf_program *program;
    double *workspace, value;
    assert_ok(eqf_compile_program(&program, &e, 1, names, 3, arena));
    assert_ok(eqf_create_program_workspace(&workspace, program, arena));
    eqf_evaluate_program((double *[]){&value}, program,
                         (eqf_operand[]){{point, true}, {point + 1, true}, {point + 2, true}}, 1, workspace);
    return value;
}

static void check_random_expressions(void (*check)(const eqf_expr *, eqf_arena *))
{
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_mt19937);
    for (int i = 0; i < 300; i++) {
        EQF_SCRATCH(arena);
        check(generate_random_expr(rng, 1 + i % 3, arena), arena);
    }
    gsl_rng_free(rng);
}

static void check_round_trip(const eqf_expr *e, eqf_arena *arena)
{
    const char *text = eqf_print_expr(e, 0, arena);
    FAIL_IF(!eqf_is_equal_expr(parse_expr(text, arena), e), "%s", text);
}

TEST(test_print_parse_round_trip)
{
    check_random_expressions(check_round_trip);
}

static void check_derivative_and_expansion(const eqf_expr *e, eqf_arena *arena)
{
    const double point[] = {0.3, -0.7, 0.9}, h = 1e-6;
    double central_difference =
        (evaluate_at(e, (double[]){0.3 + h, -0.7, 0.9}) - evaluate_at(e, (double[]){0.3 - h, -0.7, 0.9})) / (2 * h);
    double magnitude = 1 + fabs(evaluate_at(e, point));
    const eqf_expr *expanded;
    assert_close(evaluate_at(eqf_differentiate_expr(e, "x", arena), point), central_difference,
                 1e-6 * (magnitude + fabs(central_difference)));
    assert_ok(eqf_expand_expr(&expanded, e, arena));
    assert_close(evaluate_at(expanded, point), evaluate_at(e, point), 1e-8 * magnitude);
}

TEST(test_derivatives_match_finite_differences_and_expansion_preserves_values)
{
    check_random_expressions(check_derivative_and_expansion);
}

TEST(test_equal_expressions_share_canonical_form)
{
    EQF_SCRATCH(arena);
    const char *const pairs[][2] = {
        {"y*x + x*y", "2*x*y"},   {"x^2/x", "x"},           {"-x**2", "-(x**2)"}, {"2**-1*x", "x/2"},
        {"sqrt(x)*sqrt(x)", "x"}, {"Abs(x) - abs(x)", "0"}, {"2**3**2", "512"},   {"min(x, y, 1)", "Min(Min(x, y), 1)"},
        {"max(2, 3)", "3"},       {"x(-a + t)", "x(t - a)"}};
    for (size_t i = 0; i < EQF_COUNT(pairs); i++)
        FAIL_IF(!eqf_is_equal_expr(parse_expr(pairs[i][0], arena), parse_expr(pairs[i][1], arena)), "%s", pairs[i][0]);
}

TEST(test_every_term_changes_a_sum_of_hashes)
{
    EQF_SCRATCH(arena);
    const char *const terms[] = {"1", "2", "x", "x/x"};
    for (size_t i = 0; i < EQF_COUNT(terms); i++)
        FAIL_IF(parse_expr(terms[i], arena)->hash == 0, "%s", terms[i]);
}

TEST(test_extrema_and_delays_round_trip)
{
    EQF_SCRATCH(arena);
    const char *const texts[] = {"Min(x, 2*y)",  "Max(-x, Min(y, 1))**2",  "x(t - 17.2)", "x_t(t - 1 - a)",
                                 "x(t + 1 - a)", "1/(1 + x(t - a/b)**10)", "sign(t - a)"};
    for (size_t i = 0; i < EQF_COUNT(texts); i++)
        check_round_trip(parse_expr(texts[i], arena), arena);
    assert_string_equal(eqf_print_expr(parse_expr("x(t-17.2)", arena), 0, arena), "x(t - 17.2)");
}

TEST(test_extrema_select_value_and_derivative)
{
    EQF_SCRATCH(arena);
    const eqf_expr *e = parse_expr("Min(x**2, y) + 10*Max(3*x, y)", arena);
    const eqf_expr *derivative = eqf_differentiate_expr(e, "x", arena);
    assert_close(evaluate_at(e, (double[]){2, 5, 0}), 64, 0);
    assert_close(evaluate_at(derivative, (double[]){2, 5, 0}), 34, 0);
    assert_close(evaluate_at(derivative, (double[]){2, 3, 0}), 30, 0);
    assert_close(evaluate_at(derivative, (double[]){2, 7, 0}), 4, 0);
}

TEST(test_tanh_kernel_is_accurate_at_every_magnitude)
{
    enum { COUNT = 4096 };
    static double x[COUNT] = {0, INFINITY, -INFINITY, 1e308, 1e-300, NAN}, y[COUNT];
    for (size_t i = 6; i < COUNT; i++)
        x[i] = (i % 2 ? -1 : 1) * exp(5 - 15.0 * (double)i / COUNT);
    const eqf_function *function = eqf_find_function("tanh");
    function->apply(function, y, (const double *[]){x}, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        if (isnan(x[i]))
            assert_true(isnan(y[i]));
        else
            assert_close(y[i], tanhl(x[i]), 4 * DBL_EPSILON * fabs(tanh(x[i])));
}

TEST(test_expansion_avoids_cancellation_error)
{
    EQF_SCRATCH(arena);
    const eqf_expr *e;
    assert_ok(
        eqf_expand_expr(&e, parse_expr("(x + 1e9 + y)*(x - 1e9) + (1e9*y + 1e18) + (x + 3)*(x - 3)", arena), arena));
    assert_string_equal(eqf_print_expr(e, 0, arena), "-9 + 2*x**2 + x*y");
    assert_fails_with(eqf_expand_expr(&e, parse_expr("((a+b+c)**6*(d+e)**5 + a*(b+c+d+e)**5)**6", arena), arena),
                      EQF_BAD_INPUT, "limit");
    assert_fails_with(eqf_expand_expr(&e, parse_expr("(a+b+c+d+e+f+g+h)**30", arena), arena), EQF_BAD_INPUT, "limit");
}

TEST(test_total_derivative_applies_chain_rule)
{
    EQF_SCRATCH(arena);
    eqf_variables variables = {(const char *[]){"u"}, 1, "txy"};
    const eqf_expr *e;
    assert_ok(
        eqf_compute_total_derivative(&e, parse_expr("x*u**2", arena), (eqf_multi_index){{0, 1, 1}}, &variables, arena));
    assert_true(eqf_is_equal_expr(e, parse_expr("2*u*u_y + 2*x*u_x*u_y + 2*x*u*u_xy", arena)));
}

TEST(test_syntax_errors_report_cause_and_position)
{
    EQF_SCRATCH(arena);
    const eqf_expr *e;
    assert_fails_with(eqf_parse_expr(&e, "2 x", arena), EQF_BAD_INPUT, "character 3");
    assert_fails_with(eqf_parse_expr(&e, "(x", arena), EQF_BAD_INPUT, "')'");
    assert_fails_with(eqf_parse_expr(&e, "bessel(x)", arena), EQF_BAD_INPUT, "bessel");
    assert_fails_with(eqf_parse_expr(&e, "Min(x)", arena), EQF_BAD_INPUT, "','");
    assert_fails_with(eqf_parse_expr(&e, "x(2*t - 1)", arena), EQF_BAD_INPUT, "unknown function");
    assert_fails_with(eqf_parse_expr(&e, "x/0", arena), EQF_BAD_INPUT, "not finite");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_print_parse_round_trip),
        cmocka_unit_test(test_derivatives_match_finite_differences_and_expansion_preserves_values),
        cmocka_unit_test(test_equal_expressions_share_canonical_form),
        cmocka_unit_test(test_every_term_changes_a_sum_of_hashes),
        cmocka_unit_test(test_extrema_and_delays_round_trip),
        cmocka_unit_test(test_extrema_select_value_and_derivative),
        cmocka_unit_test(test_tanh_kernel_is_accurate_at_every_magnitude),
        cmocka_unit_test(test_expansion_avoids_cancellation_error),
        cmocka_unit_test(test_total_derivative_applies_chain_rule),
        cmocka_unit_test(test_syntax_errors_report_cause_and_position),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
