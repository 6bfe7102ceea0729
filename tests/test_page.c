/* Rounding, escaping, axes and figures. */
#include "base/escape.h"
#include "report/plot.h"
#include "report/page.h"
#include "report/rounding.h"
#include "support/fixtures.h"

#define assert_contains(text, substring)                                                                               \
    FAIL_IF(!strstr((text), (substring)), "'%s' is not in %.2000s", (substring), (text))

TEST(test_precision_matches_confidence_interval)
{
    EQF_SCRATCH(scratch);
    static const struct {
        double value, error;
        const char *text;
    } cases[] = {
        {-0.80123, 0.001, "-0.801 ±0.002"},
        {0.050234, 0.0002, "0.0502 ±0.0004"},
        {27.98765, 0.006, "27.988 ±0.012"},
        {1234.4, 20, "1234 ±40"},
        {0.52, 1, "0.52 ±2"},
        {2.3456e-9, 1e-11, "2.35e-09 ±2e-11"},
        {9.81, 0, "9.81 given"},
        {1.0 / 3, NAN, "0.333333 unknown"},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++)
        assert_string_equal(eqf_format(scratch, "%s %s", eqf_format_estimate(cases[i].value, cases[i].error, scratch),
                                       eqf_format_interval(cases[i].value, cases[i].error, scratch)),
                            cases[i].text);
}

TEST(test_printed_interval_rounds_up)
{
    EQF_SCRATCH(scratch);
    for (int k = -300; k < 300; k++) {
        double error = pow(1.11, k), printed = strtod(eqf_format_interval(1, error, scratch) + strlen("±"), NULL);
        assert_true(printed > 1.959 * error && printed < 3 * error);
    }
}

TEST(test_only_significant_fractions_are_suggested)
{
    EQF_SCRATCH(scratch);
    assert_string_equal(eqf_find_simple_fraction(-2.6671, 0.001, scratch), "-8/3");
    assert_null(eqf_find_simple_fraction(-2.6771, 0.001, scratch));
    assert_null(eqf_find_simple_fraction(0.8001, 0.001, scratch));
    assert_null(eqf_find_simple_fraction(0.34, 0.05, scratch));
}

TEST(test_markup_and_csv_are_escaped)
{
    EQF_SCRATCH(scratch);
    assert_string_equal(eqf_escape_markup("<a b='é\">&", scratch), "&lt;a b=&#39;é&quot;&gt;&amp;");
    assert_string_equal(eqf_escape_markup("\x01\xc0\xbc\xe6", scratch), "\ufffd\ufffd\ufffd\ufffd");
    assert_string_equal(eqf_escape_csv_cell("温度", scratch), "温度");
    assert_string_equal(eqf_escape_csv_cell("a,\"b\"", scratch), "\"a,\"\"b\"\"\"");
    assert_string_equal(eqf_escape_csv_cell("=1+1", scratch), "\"'=1+1\"");
    assert_string_equal(eqf_escape_csv_cell("-2.5", scratch), "-2.5");
}

TEST(test_ticks_are_distinct_short_and_in_range_at_any_scale)
{
    EQF_SCRATCH(scratch);
    static const eqf_extent ranges[] = {{0, 1},  {-3, 7e5},      {1.7e9, 1.7e9 + 60}, {1e-12, 3e-12},
                                        {5, 5},  {0, 0},         {0.9, 1.12},         {1e-200, 1e200},
                                        {2, 11}, {1, 1 + 1e-12}, {-1e12, -9e11},      {1, -1}};
    for (size_t i = 0; i < 2 * EQF_COUNT(ranges); i++) {
        eqf_extent data = EQF_EMPTY_EXTENT;
        eqf_plot_axis axis = {.is_log = i % 2};
        eqf_extend_extent(&data, (double[]){ranges[i / 2].low, ranges[i / 2].high, NAN, INFINITY}, 4, axis.is_log);
        eqf_axis_scale scale;
        assert_ok(eqf_fit_axis_scale(&scale, &axis, data, 0.05, 5, scratch));
        scale.pixel_end = 1;
        assert_in_range(scale.tick_count, 2, 10);
        for (size_t k = 0; k < scale.tick_count; k++) {
            assert_close(eqf_map_to_pixel(&scale, scale.ticks[k].value), 0.5, 0.501);
            assert_in_range(eqf_count_code_points(scale.ticks[k].text), 1, 8);
            if (k)
                assert_string_not_equal(scale.ticks[k].text, scale.ticks[k - 1].text);
        }
    }
}

TEST(test_plot_exports_all_values_and_skips_unplottable_points)
{
    EQF_SCRATCH(scratch);
    const eqf_series series = {"a,b", (double[]){0, 1, 2, 3}, (double[]){0.1, -1, NAN, 1.0 / 3}, 4,
                               .style = EQF_LINE_AND_MARKERS};
    eqf_figure figure;
    assert_ok(eqf_draw_plot(&figure, &(eqf_plot){.y.is_log = true, .series = &series, .series_count = 1}, scratch));
    assert_string_equal(figure.csv,
                        "series,x,y\n\"a,b\",0,0.1\n\"a,b\",1,-1\n\"a,b\",2,\n\"a,b\",3,0.3333333333333333\n");
    assert_null(strstr(figure.svg, "nan"));
    assert_ok(eqf_draw_plot(&figure, &(eqf_plot){0}, scratch));
}

TEST(test_truncated_label_keeps_exponent)
{
    EQF_SCRATCH(scratch);
    const eqf_series series = {.x = (double[]){0, 1}, .y = (double[]){0, 3e-9}, .count = 2};
    eqf_plot plot = {
        .y.label = "concentration_of_dissolved_oxygen_at_the_outlet", .series = &series, .series_count = 1};
    eqf_figure figure;
    assert_ok(eqf_draw_plot(&figure, &plot, scratch));
    assert_contains(figure.svg, "… (×10⁻⁹)");
}

TEST(test_heat_map_exports_csv_matrix)
{
    EQF_SCRATCH(scratch);
    eqf_heat_map map = {.x = {.categories = (const char *[]){"a", "b"}, .category_count = 2},
                        .y_coordinates = (double[]){0.5},
                        .x_count = 2,
                        .y_count = 1,
                        .values = (double[]){7, NAN}};
    eqf_figure figure;
    assert_ok(eqf_draw_heat_map(&figure, &map, scratch));
    assert_string_equal(figure.csv, "y \\ x,a,b\n0.5,7,\n");
    assert_contains(figure.svg, "data:image/png;base64,iVBORw0KGgo");
    map.y_count = 0;
    assert_fails_with(eqf_draw_heat_map(&figure, &map, scratch), EQF_BAD_CALL, "heat map");
}

TEST(test_malformed_details_produce_valid_report)
{
    static const char *const details[] = {
        "[{}]",
        "[1, null]",
        "{\"eigenvalues\": [1, {}]}",
        "[[1, \"<m>\"]]",
        "[\"<b>\"]",
        "[{lhs: x_t, inputs: [<x>, 1], layers: [{nodes: [{inputs: [<x>, 2], used: true}]}, 3]}]"};
    for (size_t i = 0; i < EQF_COUNT(details); i++) {
        EQF_SCRATCH(scratch);
        const char *text = "{\"equations\": \"x_t = -x\"";
        for (const char *const *key = (const char *[]){"front", "layers", "koopman", "units", "groups", NULL}; *key;
             key++)
            text = eqf_format(scratch, "%s, \"%s\": %s", text, *key, details[i]);
        eqf_model *model;
        eqf_report *report;
        char *html, *model_text;
        assert_ok(eqf_model_parse(&model, eqf_format(scratch, "%s}", text)));
        assert_ok(eqf_report_model(&report, model, NULL, NULL));
        assert_ok(eqf_report_html(&html, report));
        assert_ok(eqf_model_text(&model_text, model));
        assert_contains(html, "<i>x</i><sub>t</sub>");
        assert_true(!strstr(html, "<x>") && !strstr(html, "<b>") && !strstr(html, "<m>"));
        assert_contains(model_text, "x_t = -x");
        eqf_free(model_text);
        eqf_free(html);
        eqf_report_free(report);
        eqf_model_free(model);
    }
}

/* Frees the report. */
static size_t count_figures(eqf_report *report)
{
    char *html;
    size_t count = 0;
    assert_ok(eqf_report_html(&html, report));
    for (const char *cursor = html; (cursor = strstr(cursor + 1, "<figure"));)
        count++;
    assert_true(!strstr(html, "'nan") && !strstr(html, " nan") && !strstr(html, "Mnan"));
    eqf_free(html);
    eqf_report_free(report);
    return count;
}

TEST(test_ode_and_pde_models_are_plotted_and_exported)
{
    static const struct {
        const char *equations, *domain, *initial_condition;
        int run_count;
        size_t data_figure_count, model_figure_count; /* minimum figure counts, without and with a simulation */
    } cases[] = {
        {"q_tt = -q", "t=0:200:4100", "q=1,q_t=0", 1, 2, 4},
        {"a_t = b; b_t = -a; c_t = a*b", "t=0:6:30", "a=1:2,b=0,c=1", 5, 18, 28},
        {"u_t = -u", "t=0:1:12,x=0:2*pi:210", "u=sin(x)", 1, 1, 7},
        {"u_t = -u", "t=0:1:9,x=0:2*pi:8,y=0:2*pi:9,z=0:2*pi:10", "u=sin(x+y+z)", 1, 3, 10},
    };
    for (size_t i = 0; i < EQF_COUNT(cases); i++) {
        eqf_model *model;
        eqf_simulation *simulation;
        eqf_dataset *data;
        eqf_report *report;
        assert_ok(eqf_model_read(&model, cases[i].equations));
        assert_ok(eqf_simulate(&simulation, &(eqf_simulate_options){.solve = {.model = model, .tolerance = 1e-2},
                                                                    .domain = cases[i].domain,
                                                                    .start = cases[i].initial_condition,
                                                                    .runs = cases[i].run_count,
                                                                    .noise = 0.01}));
        assert_ok(eqf_report_simulation(&report, simulation));
        assert_int_equal(count_figures(report), cases[i].data_figure_count);
        assert_ok(eqf_simulation_dataset(&data, simulation));
        assert_ok(eqf_report_model(&report, model, data, NULL));
        assert_in_range(count_figures(report), cases[i].model_figure_count, cases[i].model_figure_count + 1);
        for (const char *const *language = (const char *[]){"latex", "sympy", "python", "c", "julia", "matlab", NULL};
             *language; language++) {
            char *text;
            assert_ok(eqf_export(&text, model, *language, NULL));
            assert_contains(text, strcmp(*language, "latex") ? "Exported by eqfind" : "&= ");
            eqf_free(text);
        }
        eqf_dataset_free(data);
        eqf_simulation_free(simulation);
        eqf_model_free(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_precision_matches_confidence_interval),
        cmocka_unit_test(test_printed_interval_rounds_up),
        cmocka_unit_test(test_only_significant_fractions_are_suggested),
        cmocka_unit_test(test_markup_and_csv_are_escaped),
        cmocka_unit_test(test_ticks_are_distinct_short_and_in_range_at_any_scale),
        cmocka_unit_test(test_plot_exports_all_values_and_skips_unplottable_points),
        cmocka_unit_test(test_truncated_label_keeps_exponent),
        cmocka_unit_test(test_heat_map_exports_csv_matrix),
        cmocka_unit_test(test_malformed_details_produce_valid_report),
        cmocka_unit_test(test_ode_and_pde_models_are_plotted_and_exported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
