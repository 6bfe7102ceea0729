#include "expr/spline.h"
#include "expr/program.h"
#include "support/check.h"

enum { POINT_COUNT = 300 };
static const char *names[] = {"x", "y"};

static const eqf_spline_function *create_spline(size_t axis_count, eqf_arena *arena)
{
    const eqf_spline_function *function;
    eqf_spline *spline = eqf_alloc(arena, 1, sizeof *spline);
    assert_non_null(spline);
    *spline = (eqf_spline){"c", {{'x', -1, 2, 7}, {'y', 3, 4, 2}}, .axis_count = axis_count};
    assert_ok(eqf_initialize_spline(spline, arena));
    for (size_t i = 0; i < spline->coefficient_count; i++)
        spline->coefficients[i] = sin(1.7 * (double)(i * i));
    assert_ok(eqf_create_spline_function(&function, spline, arena));
    return function;
}

/* At points that extend beyond the range on each side. */
static void evaluate_at_points(double *out, const eqf_expr *e, double shift)
{
    double points[2][POINT_COUNT];
    for (size_t i = 0; i < POINT_COUNT; i++) {
        points[0][i] = shift - 1.5 + 4 * fmod(0.7548776662 * (double)(i + 1), 1);
        points[1][i] = 2.8 + 1.4 * fmod(0.5698402910 * (double)(i + 1), 1);
    }
    assert_ok(eqf_evaluate_expressions(&out, &e, 1, (eqf_strings){names, 2},
                                       (eqf_operand[]){{points[0], false}, {points[1], false}}, POINT_COUNT));
}

static void assert_equal_values(const eqf_expr *a, const eqf_expr *b)
{
    double values[POINT_COUNT], expected[POINT_COUNT];
    evaluate_at_points(values, a, 0);
    evaluate_at_points(expected, b, 0);
    double rms = sqrt(eqf_dot(expected, expected, POINT_COUNT) / POINT_COUNT);
    assert_true(rms > 0);
    for (size_t i = 0; i < POINT_COUNT; i++)
        assert_close(values[i], expected[i], 1e-7 * rms);
}

TEST(test_spline_equals_basis_sum_and_truncated_powers)
{
    EQF_SCRATCH(arena);
    for (size_t axis_count = 1; axis_count <= 2; axis_count++) {
        const eqf_spline_function *function = create_spline(axis_count, arena), *basis;
        const eqf_expr *call = eqf_call_spline(function, arena), *sum = eqf_number(0, arena), *expanded;
        for (size_t i = 0; i < function->spline->coefficient_count; i++) {
            assert_ok(eqf_create_basis_function(&basis, function->spline, i, arena));
            sum =
                eqf_add(sum, eqf_scale(function->spline->coefficients[i], eqf_call_spline(basis, arena), arena), arena);
        }
        for (size_t order = 0; order <= EQF_COEFFICIENT_DEGREE; order++) {
            assert_ok(eqf_expand_splines(&expanded, call, arena));
            assert_null(eqf_find_spline_call(expanded));
            assert_equal_values(sum, call);
            assert_equal_values(expanded, call);
            call = eqf_differentiate_expr(call, names[order % axis_count], arena);
            sum = eqf_differentiate_expr(sum, names[order % axis_count], arena);
        }
    }
}

TEST(test_derivative_matches_finite_differences)
{
    EQF_SCRATCH(arena);
    const eqf_expr *call = eqf_call_spline(create_spline(2, arena), arena);
    double lower[POINT_COUNT], upper[POINT_COUNT], derivatives[POINT_COUNT];
    evaluate_at_points(lower, call, -1e-6);
    evaluate_at_points(upper, call, 1e-6);
    evaluate_at_points(derivatives, eqf_differentiate_expr(call, "x", arena), 0);
    for (size_t i = 0; i < POINT_COUNT; i++)
        assert_close(derivatives[i], (upper[i] - lower[i]) / 2e-6, 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_spline_equals_basis_sum_and_truncated_powers),
        cmocka_unit_test(test_derivative_matches_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
