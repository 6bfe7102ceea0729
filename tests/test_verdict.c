/* The verdict as a function of the failed conditions. */
#include "selection/verdict.h"
#include "support/check.h"

static void test_the_most_severe_condition_decides(void **state)
{
    (void)state;
    assert_int_equal(eqf_decide_verdict(0), EQF_IDENTIFIED);
    assert_int_equal(eqf_decide_verdict(EQF_PARAMETERS_NOT_UNIQUE), EQF_AMBIGUOUS);
    assert_int_equal(eqf_decide_verdict(EQF_FORM_NOT_UNIQUE | EQF_SIMULATION_ABOVE_NOISE), EQF_APPROXIMATE);
    assert_int_equal(eqf_decide_verdict(EQF_RESIDUAL_ABOVE_NOISE | EQF_NOT_SIMULABLE), EQF_NONE);
}

static void test_a_milder_condition_keeps_the_verdict_and_its_reason(void **state)
{
    (void)state;
    eqf_model model = {0};
    eqf_record_failed_conditions(&model, EQF_RESIDUAL_ABOVE_NOISE, "residual");
    eqf_record_failed_conditions(&model, EQF_FORM_NOT_UNIQUE, "rival");
    assert_int_equal(model.verdict, EQF_APPROXIMATE);
    assert_string_equal(model.reason, "residual");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_most_severe_condition_decides),
        cmocka_unit_test(test_a_milder_condition_keeps_the_verdict_and_its_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
