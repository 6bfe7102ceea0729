/* HTML report of a sweep. */
#include "report/page.h"
#include "api/sweep/results.h"

/* Limits on the page length; summary.csv contains all results. */
enum { MAX_PLOTTED_SYSTEMS = 48, MAX_TABLE_ROWS = 2000, MAX_LISTED_FAILURES = 50 };

typedef struct {
    const char *series;
    double x, y;
} point;

/* A figure type maps the statistics of a trial group to a point. */
typedef struct {
    point (*get_point)(const eqf_trial_group *group);
    eqf_plot plot;
    const char *short_title; /* prefix of the system name */
} figure_type;

static point get_recovery_point(const eqf_trial_group *group)
{
    return (point){group->series, 100 * group->first->noise, group->recovery_fraction};
}

static point get_coefficient_point(const eqf_trial_group *group)
{
    return (point){group->series, 100 * group->first->noise, group->first->noise > 0 ? group->coefficient_error : NAN};
}

static point get_prediction_point(const eqf_trial_group *group)
{
    return (point){group->series, 100 * group->first->noise, group->first->noise > 0 ? group->prediction_error : NAN};
}

static point get_accuracy_point(const eqf_trial_group *group)
{
    return (point){group->first->method->name, group->size > 0 ? group->size : NAN, group->prediction_error};
}

#define NOISE_LABEL "noise, % of the signal's spread"
static const figure_type recovery = {
    get_recovery_point,
    {"Recovery against noise", .x = {.label = NOISE_LABEL}, .y = {"fraction right", .low = -0.04, .high = 1.04}},
    "Recovery"};
static const figure_type coefficients = {get_coefficient_point,
                                         {"Coefficient error", "The median over the right trials.",
                                          .x = {NOISE_LABEL, .is_log = true},
                                          .y = {"largest relative error", .is_log = true}},
                                         NULL};
static const figure_type predictions = {get_prediction_point,
                                        {"Prediction error", "The median over all trials.",
                                         .x = {NOISE_LABEL, .is_log = true}, .y = {"relative error", .is_log = true}},
                                        NULL};
static const figure_type accuracy = {
    get_accuracy_point,
    {"Accuracy against size", .x = {"terms or weights", .is_log = true}, .y = {"prediction error", .is_log = true}},
    "Accuracy"};

/* Pads a log axis by a factor of 2 at both ends, so that nearly equal values are not magnified. */
static void pad_log_axis(eqf_plot_axis *axis, const double *values, size_t count)
{
    if (!axis->is_log)
        return;
    axis->low = INFINITY;
    for (size_t i = 0; i < count; i++)
        if (values[i] > 0 && isfinite(values[i])) {
            axis->low = fmin(axis->low, values[i] / 2);
            axis->high = fmax(axis->high, 2 * values[i]);
        }
}

/* Draws nothing if no group has a finite point. */
static eqf_status draw_figure(eqf_report *page, const figure_type *type, const char *subtitle,
                              const eqf_trial_group *groups, size_t count)
{
    EQF_SCRATCH(scratch);
    eqf_strings labels = {0};
    EQF_NEW(point, points, count, scratch);
    EQF_NEW(double, x, count, scratch);
    EQF_NEW(double, y, count, scratch);
    for (size_t i = 0; i < count; i++) {
        points[i] = type->get_point(&groups[i]);
        if (isfinite(points[i].x + points[i].y) &&
            eqf_find_string(labels.items, labels.count, points[i].series) == labels.count)
            EQF_PUSH(labels.items, labels.count, scratch, points[i].series);
    }
    EQF_NEW(eqf_series, series, labels.count, scratch);
    for (size_t s = 0, offset = 0; s < labels.count; offset += series[s++].count) {
        series[s] = (eqf_series){labels.items[s], x + offset, y + offset,
                                 .style = type == &accuracy ? EQF_MARKERS : EQF_LINE_AND_MARKERS};
        for (size_t i = 0; i < count; i++)
            if (!strcmp(points[i].series, labels.items[s])) {
                x[offset + series[s].count] = points[i].x;
                y[offset + series[s].count++] = points[i].y;
            }
    }
    eqf_plot plot = type->plot;
    plot.title = subtitle ? eqf_format(scratch, "%s: %s", type->short_title, subtitle) : plot.title;
    pad_log_axis(&plot.y, y, count);
    plot.series = series;
    plot.series_count = labels.count;
    return labels.count ? eqf_add_plot(page, &plot) : EQF_OK;
}

static int compare_noise(const void *left, const void *right)
{
    const eqf_trial *a = ((const eqf_trial_group *)left)->first, *b = ((const eqf_trial_group *)right)->first;
    return a->noise != b->noise ? (a->noise < b->noise ? -1 : 1) : (a > b) - (a < b);
}

/* Sorts `groups` by noise level and draws one plot per level. */
static eqf_status draw_each_noise(eqf_report *page, const figure_type *type, eqf_trial_group *groups, size_t count)
{
    EQF_SCRATCH(scratch);
    qsort(groups, count, sizeof *groups, compare_noise);
    for (size_t first = 0, end = 0; first < count; first = end) {
        const eqf_trial *trial = groups[first].first;
        while (end < count && groups[end].first->noise == trial->noise)
            end++;
        const char *subtitle = eqf_format(scratch, "%s, %g%% noise", trial->system->name, 100 * trial->noise);
        EQF_TRY(draw_figure(page, type, subtitle, groups + first, end - first));
    }
    return EQF_OK;
}

static eqf_status draw_each_system(eqf_report *page, const figure_type *type, const eqf_sweep_results *results,
                                   unsigned group_by)
{
    EQF_SCRATCH(scratch);
    eqf_trial_groups groups;
    EQF_TRY(eqf_group_trials(&groups, results, EQF_GROUP_BY_SYSTEM | group_by, scratch));
    for (size_t first = 0, end = 0, drawn_count = 0; first < groups.count && drawn_count < MAX_PLOTTED_SYSTEMS;
         first = end, drawn_count++) {
        const eqf_sweep_system *system = groups.items[first].first->system;
        while (end < groups.count && groups.items[end].first->system == system)
            end++;
        EQF_TRY(type == &accuracy && group_by
                    ? draw_each_noise(page, type, groups.items + first, end - first)
                    : draw_figure(page, type, system->name, groups.items + first, end - first));
    }
    return EQF_OK;
}

static eqf_status add_table(eqf_report *page, const char *heading, const json_t *rows)
{
    EQF_SCRATCH(scratch);
    eqf_strings cells;
    size_t column_count, count = json_array_size(rows);
    if (!count || count > MAX_TABLE_ROWS)
        return EQF_OK;
    EQF_TRY(eqf_format_table_cells(&cells, &column_count, rows, scratch));
    EQF_TRY(eqf_add_heading(page, heading));
    return eqf_add_table(page, &(eqf_html_table){cells.items, cells.items + column_count, count, column_count});
}

static eqf_status add_failures(eqf_report *page, const eqf_sweep_results *results, eqf_arena *arena)
{
    json_t *rows = json_array(), *row;
    EQF_TRY(eqf_own_json(arena, rows));
    for (size_t i = 0; i < results->sweep->trial_count && json_array_size(rows) < MAX_LISTED_FAILURES; i++)
        if (results->trial_results[i].status != EQF_TRIAL_DONE) {
            EQF_TRY(eqf_create_trial_row(&row, results->sweep, i, &results->trial_results[i], arena));
            json_array_append(rows, row);
        }
    return add_table(page,
                     json_array_size(rows) < MAX_LISTED_FAILURES ? "Trials that did not finish"
                                                                 : "The first trials that did not finish",
                     rows);
}

static eqf_status fill_page(eqf_report *page, const eqf_sweep_results *results)
{
    EQF_SCRATCH(scratch);
    const eqf_sweep *sweep = results->sweep;
    eqf_trial_groups pooled;
    json_t *rows;
    EQF_TRY(eqf_group_trials(&pooled, results, EQF_GROUP_BY_NOISE, scratch));
    EQF_TRY(eqf_add_heading(page, "Recovery against noise"));
    EQF_TRY(eqf_add_paragraph(page, "A trial is right if it finds the true terms and no others, each within 50%. It is "
                                    "misled if it is wrong and says identified. The first plots pool all systems."));
    EQF_TRY(draw_figure(page, &recovery, NULL, pooled.items, pooled.count));
    EQF_TRY(draw_figure(page, &coefficients, NULL, pooled.items, pooled.count));
    EQF_TRY(draw_figure(page, &predictions, NULL, pooled.items, pooled.count));
    if (sweep->trials[0].system != sweep->trials[sweep->trial_count - 1].system)
        EQF_TRY(draw_each_system(page, &recovery, results, EQF_GROUP_BY_NOISE));
    if (sweep->prediction != EQF_PREDICT_NOTHING) {
        EQF_TRY(eqf_add_heading(page, "Accuracy against size"));
        EQF_TRY(
            eqf_add_paragraph(page, sweep->prediction == EQF_PREDICT_WHOLE
                                        ? "The error of simulating the answer, against the data before noise was "
                                          "added. Each point is a median over noise and seeds."
                                        : "The error on the last third of time, which no model saw; it includes the "
                                          "noise. Each point is a median over seeds."));
        EQF_TRY(draw_each_system(page, &accuracy, results,
                                 sweep->prediction == EQF_PREDICT_FUTURE ? EQF_GROUP_BY_NOISE : 0));
    }
    EQF_TRY(eqf_create_summary_rows(&rows, results, EQF_GROUP_BY_NOISE, scratch));
    EQF_TRY(add_table(page, "All systems", rows));
    EQF_TRY(eqf_create_summary_rows(&rows, results, EQF_GROUP_BY_SYSTEM, scratch));
    EQF_TRY(add_table(page, "Each system, over all noise", rows));
    return add_failures(page, results, scratch);
}

eqf_status eqf_create_sweep_report(eqf_report **out, const eqf_sweep_results *results)
{
    EQF_SCRATCH(scratch);
    EQF_TRY(
        eqf_create_page(out, results->sweep->title, eqf_format(scratch, "%zu trials", results->sweep->trial_count)));
    return eqf_free_page_on_error(out, fill_page(*out, results));
}
