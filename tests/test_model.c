#include "base/files.h"
#include "linalg/dense.h"
#include "model/model.h"
#include "support/fixtures.h"

#include <dlfcn.h>

static const char *reserialize_model(const char *text, eqf_arena *arena)
{
    eqf_model *model;
    char *json;
    assert_ok(eqf_model_parse(&model, text));
    assert_ok(eqf_model_json(&json, model));
    eqf_model_free(model);
    assert_ok(eqf_register_cleanup(arena, json, free));
    return json;
}

TEST(test_model_json_round_trip)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(41, 60, 0.05, 1, arena);
    char *json;
    assert_ok(eqf_model_json(&json, run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena)));
    assert_ok(eqf_register_cleanup(arena, json, free));
    assert_string_equal(reserialize_model(json, arena), json);
}

TEST(test_format_1_backward_compatibility)
{
    const char *text =
        "{\"format\": 1, \"verdict\": \"identified\", \"equations\": [{\"lhs\": \"u_t\", \"rhs\": \"-1.0003*u*u_x\","
        "\"terms\": [{\"term\": \"u*u_x\", \"coefficient\": -1.0003, \"stderr\": 0.0004}], \"rivals\": [{\"rhs\": "
        "\"u\"}]}]}";
    eqf_model *model;
    double value, standard_error;
    assert_ok(eqf_model_parse(&model, text));
    assert_ok(eqf_model_coefficient(&value, &standard_error, model, "u_t", "u_x*u"));
    assert_close(value, -1.0003, 0);
    assert_close(standard_error, 0.0004, 0);
    assert_int_equal(model->verdict, EQF_IDENTIFIED);
    assert_int_equal(model->equations[0].alternative_count, 1);
    eqf_model_free(model);
}

TEST(test_state_space_spellings_round_trip)
{
    EQF_SCRATCH(arena);
    /* The typed model, the format that it requires, and a substring of its JSON. */
    static const char *const cases[][3] = {
        {"equations: [u_tttt = -u_ttt]", "1", "\"u_tttt\""},
        {"equations: [n_next = r*n]", "1", "\"n_next\""},
        {"equations: [c_t = -c(t - 17.2)*sign(t - ts)]", "1", "c(t - 17.2)"},
        {"equations: ['c_t = max(c, 1)']", "1", "Max(c, 1)"},
        {"equations: [2*p_tt + q_tt = 0, q_tt = -q]", "1", "\"-0.5*q_tt\""},
        {"equations: [u_x = u]", "1", "\"lhs\": \"0\""},
        {"equations: [v_t = -v, V = 2*v]", "1", "\"V - 2*v\""},
        {"equations: [q_t = -q + noise(0.5*q)]", "2", "\"diffusion\": \"0.5*q\""},
        {"equations: [{lhs: q_t, rhs: -q, diffusion: 0.5}]", "2", "\"diffusion\": \"0.5\""},
        {"{equations: [gut_t = -gut], hidden: [gut], start: {gut: Dose}}", "2", "\"gut\": \"Dose\""},
        {"{equations: [c_t = u], inputs: [u], interpolation: {u: hold}}", "2", "\"u\": \"hold\""},
        {"{equations: [c_t = k], constants: {k: {value: 9, identifiable: false, profile: [2.5, null]}}}", "2", "2.5"},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        const char *json = reserialize_model(cases[i][0], arena);
        FAIL_IF(!strstr(json, eqf_format(arena, "\"format\": %s", cases[i][1])) || !strstr(json, cases[i][2]), "%s",
                json);
        assert_string_equal(reserialize_model(json, arena), json);
    }
}

TEST(test_text_shows_state_space_features)
{
    EQF_SCRATCH(arena);
    /* A model and a substring of its text. */
    static const char *const cases[][2] = {
        {"equations: [q_t = -q(t - 2) + noise(0.5*q)]", "q_t = -q(t - 2) + noise(0.5*q)\n"},
        {"{equations: [v_t = I, 0 = V - ocv - v - I], constants: {ocv: 3}, inputs: [I]}", "V = I + ocv + v\n"},
        {"equations: [v_t = -v, 0 = 2*V - v]", "0 = 2*V - v\n"},
        {"equations: [0 = a - b**2]", "0 = a - b**2\n"},
        {"{equations: [v_t = -v, {lhs: 0, rhs: V - 2*v, terms: [{term: V, coefficient: 1, stderr: 0}, "
         "{term: v, coefficient: -2, stderr: 0.1}]}], units: [[], [1, mV]]}",
         "V    v       2.0          ±0.2           mV\n"},
        {"{equations: [gut_t = -gut], hidden: [gut], start: {gut: F*Dose}, constants: {F: 1}}",
         "Hidden states: gut\nInitial condition: gut = Dose*F\n"},
        {"{equations: [c_t = u], interpolation: {u: hold}}", "u: zero-order hold\n"},
        {"{equations: [c_t = k], constants: {k: {value: 90, stderr: 1, identifiable: false, profile: [12.3, null]}}}",
         "90     not identifiable: > 12.3\n"},
        {"{equations: [c_t = k], constants: {k: {value: 90, identifiable: false}}}", "not identifiable: any value\n"},
        {"{equations: [c_t = k], constants: {k: 1}, runs: [{run: a, constants: {k: {value: 1.5, stderr: 0.1}}}, "
         "{run: b, constants: {k: {value: 2, identifiable: false, profile: [null, 4]}}}]}",
         "run   k\n    a     1.5 ±0.2\n    b     2 (not identifiable: < 4)\n"},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        eqf_model *model;
        char *text;
        assert_ok(eqf_model_parse(&model, cases[i][0]));
        assert_ok(eqf_model_text(&text, model));
        eqf_model_free(model);
        assert_ok(eqf_register_cleanup(arena, text, free));
        FAIL_IF(!strstr(text, cases[i][1]), "%s", text);
    }
}

TEST(test_edited_rhs_overrides_stale_terms)
{
    EQF_SCRATCH(arena);
    const char *json =
        reserialize_model("equations: [{lhs: u_t, rhs: 3*u, terms: [{term: u, coefficient: 2, stderr: 0.1}]}]", arena);
    assert_non_null(strstr(json, "\"3*u\""));
    assert_null(strstr(json, "stderr"));
}

TEST(test_invalid_models_report_cause)
{
    eqf_model *model;
    assert_fails_with(eqf_model_parse(&model, "format: 3\nequations: [u_t = u]"), EQF_BAD_INPUT, "later eqfind");
    assert_fails_with(eqf_model_parse(&model, "equations:\n - lhs: u_t"), EQF_BAD_INPUT, "'rhs'");
    assert_fails_with(eqf_model_parse(&model, "a: &a [1]\nb: *a"), EQF_BAD_INPUT, "line 2");
    EQF_SCRATCH(arena);
    assert_fails_with(eqf_model_parse(&model, eqf_format(arena, "constants: {k%0300d: 1}", 0)), EQF_BAD_INPUT, "limit");
    assert_fails_with(eqf_model_read(&model, "u_x = u + ..."), EQF_BAD_INPUT, "left side");
    assert_fails_with(eqf_model_read(&model, "u_ttttt = u"), EQF_BAD_INPUT, "order 5");
    assert_fails_with(eqf_model_read(&model, "u_t**2 = u"), EQF_BAD_INPUT, "not linear in u_t");
    assert_fails_with(eqf_model_read(&model, "u_t = noise(1)**2"), EQF_BAD_INPUT, "not linear in noise()");
    assert_fails_with(eqf_model_read(&model, "V = u + noise(1)"), EQF_BAD_INPUT, "process noise");
    assert_fails_with(eqf_model_parse(&model, "{equations: [c_t = u], interpolation: {u: cubic}}"), EQF_BAD_INPUT,
                      "'cubic'");
    assert_fails_with(eqf_model_read(&model, "u_t = u; u_t = 1"), EQF_BAD_INPUT, "two equations");
}

TEST(test_write_file_replaces_contents_and_reports_errors)
{
    EQF_SCRATCH(arena);
    const char *path = create_temporary_file("old", arena), *text;
    assert_fails_with(eqf_write_file(path, "new", 3), EQF_BAD_CALL, "--force");
    eqf_set_force_overwrite(true);
    assert_ok(eqf_write_file(path, "new", 3));
    eqf_set_force_overwrite(false);
    assert_ok(eqf_read_text_file(&text, path, arena));
    assert_string_equal(text, "new");
    assert_fails_with(eqf_write_file("/dev/full", "new", 3), EQF_IO_ERROR, "space");
}

TEST(test_cblas_resolves_to_openblas)
{
    Dl_info library;
    assert_true(dladdr(dlsym(RTLD_DEFAULT, "cblas_dgemm"), &library));
    assert_non_null(strstr(library.dli_fname, "openblas"));
    double product;
    eqf_compute_gram(eqf_view_matrix(&product, 1, 1), eqf_view_matrix((double[]){3, 4}, 1, 2), EQF_NO_TRANSPOSE, 0);
    assert_close(product, 25, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_model_json_round_trip),
        cmocka_unit_test(test_format_1_backward_compatibility),
        cmocka_unit_test(test_state_space_spellings_round_trip),
        cmocka_unit_test(test_text_shows_state_space_features),
        cmocka_unit_test(test_edited_rhs_overrides_stale_terms),
        cmocka_unit_test(test_invalid_models_report_cause),
        cmocka_unit_test(test_write_file_replaces_contents_and_reports_errors),
        cmocka_unit_test(test_cblas_resolves_to_openblas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
