#include "support/check.h"
#include "weakform/units.h"

static eqf_unit parse_unit(const char *text, eqf_arena *arena)
{
    eqf_unit unit;
    assert_ok(eqf_parse_unit(&unit, text, arena));
    return unit;
}

TEST(test_unit_notations_round_trip)
{
    EQF_SCRATCH(arena);
    static const char *const cases[][2] = {
        {"m/s^2", "m/s^2"},     {"m s-2", "m/s^2"},
        {"m·s⁻²", "m/s^2"},     {"m.s**-2", "m/s^2"},
        {"m/s/s", "m/s^2"},     {"m per s2", "m/s^2"},
        {"W/m K", "W/(m K)"},   {"W/(m*K)", "W/(m K)"},
        {"1/s", "1/s"},         {"-", "1"},
        {"m/m", "1"},           {"m^(1/2)", "m^0.5"},
        {"(m/s)^2", "m^2/s^2"}, {"µmol CO2 m-2", "µmol CO2/m^2"},
        {"10^3 kg", "10^3 kg"},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++)
        for (size_t k = 0; k < 2; k++) {
            eqf_unit unit = parse_unit(cases[i][k], arena);
            assert_string_equal(eqf_format_unit(&unit, arena), cases[i][1]);
        }
}

TEST(test_malformed_units_are_rejected)
{
    EQF_SCRATCH(arena);
    static const char *const cases[] = {
        "m^", "(m", "m)", "^2", "m^(1/0)", "m^(2", "((((((((((m))))))))))", "a b c d e f g h i j k l m n o p q"};
    eqf_unit unit;
    for (size_t i = 0; i < EQF_COUNT(cases); i++)
        assert_fails_with(eqf_parse_unit(&unit, cases[i], arena), EQF_BAD_INPUT, "cannot be parsed");
}

TEST(test_extrema_and_delays_have_unit_of_operand)
{
    EQF_SCRATCH(arena);
    eqf_units units = {.variables = &(eqf_variables){(const char *[]){"h"}, 1, "t"},
                       .fields = (eqf_unit[]){parse_unit("m", arena)},
                       .axes = {parse_unit("s", arena)}};
    static const char *const cases[][2] = {{"Max(0, h)", "m"}, {"Min(h_t, 2)", "m/s"}, {"h(t - 1)**2", "m^2"}};
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        const eqf_expr *e;
        assert_ok(eqf_parse_expr(&e, cases[i][0], arena));
        eqf_unit unit = eqf_infer_unit(e, &units);
        assert_string_equal(eqf_format_unit(&unit, arena), cases[i][1]);
    }
}

static bool is_dimensionless(const char *text, eqf_arena *arena)
{
    eqf_unit unit = parse_unit(text, arena);
    return !eqf_compute_dimension(&unit, arena).count;
}

TEST(test_derived_units_reduce_to_base_dimensions)
{
    EQF_SCRATCH(arena);
    static const char *const dimensionless[] = {"kPa m^3/J", "V A/W", "ohm F/ms",   "mM L/mol",
                                                "km/h mph",  "rad",   "N/kg m s-2", "H/ohm min"};
    for (size_t i = 0; i < EQF_COUNT(dimensionless); i++)
        FAIL_IF(!is_dimensionless(dimensionless[i], arena), "%s", dimensionless[i]);
    assert_false(is_dimensionless("ms/m", arena));
    assert_false(is_dimensionless("hares/lynx", arena));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_unit_notations_round_trip),
        cmocka_unit_test(test_malformed_units_are_rejected),
        cmocka_unit_test(test_extrema_and_delays_have_unit_of_operand),
        cmocka_unit_test(test_derived_units_reduce_to_base_dimensions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
