/* HTML report of a comparison. Each model has the same color in all plots. */
#include "report/ensemble_plots.h"
#include "api/compare.h"

static int get_model_color(const eqf_comparison *c, const eqf_compared_model *e)
{
    return (int)(e - c->models) + 1;
}

static eqf_status add_table(eqf_report *page, const eqf_comparison *c)
{
    EQF_SCRATCH(scratch);
    eqf_comparison_summary summary;
    EQF_TRY(eqf_summarize_comparison(&summary, c, scratch));
    EQF_TRY(eqf_add_paragraph(page, summary.split));
    if (*summary.equations)
        EQF_TRY(eqf_add_code_block(page, summary.equations));
    EQF_TRY(eqf_add_table(page, &(eqf_html_table){summary.cells, summary.cells + summary.column_count,
                                                  summary.row_count - 1, summary.column_count}));
    for (size_t i = 0; i < summary.notes.count; i++)
        EQF_TRY(eqf_add_paragraph(page, summary.notes.items[i]));
    return EQF_OK;
}

/* Bins without a held-out snapshot are skipped, since NaN would break the polyline. */
static eqf_status plot_horizon(eqf_report *page, const eqf_comparison *c)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(eqf_series, series, c->model_count, scratch);
    for (size_t i = 0; i < c->model_count; i++) {
        const eqf_compared_model *e = &c->models[i];
        EQF_NEW(double, fractions, EQF_HORIZON_BIN_COUNT, scratch);
        EQF_NEW(double, errors, EQF_HORIZON_BIN_COUNT, scratch);
        series[i] = (eqf_series){e->name, fractions, errors, 0, EQF_LINE_AND_MARKERS, .color = get_model_color(c, e)};
        for (size_t k = 0; k < EQF_HORIZON_BIN_COUNT; k++)
            if (isfinite(e->scores.horizon_errors[k])) {
                fractions[series[i].count] = ((double)k + 0.5) / EQF_HORIZON_BIN_COUNT;
                errors[series[i].count++] = e->scores.horizon_errors[k];
            }
    }
    return eqf_add_plot(page, &(eqf_plot){.title = "Error against horizon",
                                          .caption = "On held-out frames. Training ends at two thirds.",
                                          .x = {.label = "fraction of a run's time", .low = 0, .high = 1},
                                          .y = {.label = "error", .is_log = true},
                                          .series = series,
                                          .series_count = c->model_count});
}

static eqf_status plot_sizes(eqf_report *page, const eqf_comparison *c, size_t score, const char *subset_label)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(eqf_series, series, c->model_count, scratch);
    for (size_t i = 0; i < c->model_count; i++) {
        const eqf_compared_model *e = &c->models[i];
        EQF_NEW(double, sizes, e->smaller_count + 1, scratch);
        EQF_NEW(double, errors, e->smaller_count + 1, scratch);
        for (size_t k = 0; k <= e->smaller_count; k++) {
            sizes[k] = (double)(k < e->smaller_count ? e->smaller[k].parameter_count : e->trained.parameter_count);
            errors[k] = (k < e->smaller_count ? e->smaller[k].errors : e->scores.errors)[score];
        }
        series[i] = (eqf_series){
            e->name, sizes, errors, e->smaller_count + 1, EQF_LINE_AND_MARKERS, .color = get_model_color(c, e)};
    }
    return eqf_add_plot(page, &(eqf_plot){.title = eqf_format(scratch, "Error against size, %s", subset_label),
                                          .x = {.label = "parameters", .is_log = true},
                                          .y = {.label = "error", .is_log = true},
                                          .series = series,
                                          .series_count = c->model_count});
}

static eqf_status plot_curves(eqf_report *page, const eqf_comparison *c, size_t field)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = c->split.dataset;
    const eqf_run *run = data->runs;
    EQF_NEW(double, measured, run->size, scratch);
    for (size_t i = 0; i < run->size; i++)
        measured[i] = eqf_get_measured_value(&(eqf_run_view){.run = run}, field, i);
    EQF_NEW(eqf_series, series, c->model_count + 1, scratch);
    size_t count = 0;
    series[count++] = (eqf_series){"data", run->axes[0].coords, measured, run->size, EQF_MARKERS, .color = EQF_GRAY};
    for (const eqf_compared_model *e = c->models; e < c->models + c->model_count; e++)
        if (e->scores.predictions && e->scores.predictions[field])
            series[count++] = (eqf_series){e->name,
                                           run->axes[0].coords,
                                           e->scores.predictions[field],
                                           run->size,
                                           e->model_type ? EQF_DASHED_LINE : EQF_SOLID_LINE,
                                           .color = get_model_color(c, e)};
    /* Fix the y range, so that a divergent model does not compress the other curves. */
    double low = data->fields[field].min, high = data->fields[field].max, margin = (high - low) / 4;
    return eqf_add_plot(page, &(eqf_plot){.title = data->variables.fields[field],
                                          .x = {.label = eqf_format_axis_label(data, 0, scratch)},
                                          .y = {.label = eqf_format_field_label(data, field, scratch),
                                                .low = low - margin,
                                                .high = high + margin},
                                          .series = series,
                                          .series_count = count,
                                          .is_wide = true});
}

static eqf_status add_predictions(eqf_report *page, const eqf_comparison *c)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = c->split.dataset;
    const char *run_suffix = data->run_count > 1 ? ", in the first run" : "";
    if (data->axis_count == 1)
        EQF_TRY(eqf_add_heading(page, eqf_format(scratch, "The models beside the data%s", run_suffix)));
    for (size_t f = 0; data->axis_count == 1 && f < EQF_MIN(data->field_count, (size_t)EQF_MAX_PLOTTED_FIELDS); f++)
        if (!data->fields[f].is_input)
            EQF_TRY(plot_curves(page, c, f));
    for (const eqf_compared_model *e = c->models; data->axis_count > 1 && e < c->models + c->model_count; e++) {
        if (!e->scores.predictions)
            continue;
        EQF_TRY(eqf_add_heading(page, eqf_format(scratch, "%s beside the data%s", e->name, run_suffix)));
        EQF_TRY(eqf_add_pde_plots(page, &(eqf_run_view){data, data->runs, e->scores.predictions,
                                                        .suffix = eqf_format(scratch, ", %s", e->name)}));
    }
    return EQF_OK;
}

static eqf_status plot_band(eqf_report *page, const eqf_comparison *c, const eqf_compared_model *e, size_t field)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = c->split.dataset;
    eqf_axis times = data->runs->axes[0];
    eqf_matrix band = e->scores.bands[field];
    EQF_NEW(double, measured, 2 * times.count, scratch);
    double *predicted = measured + times.count, low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < times.count; i++) {
        size_t sample = i * eqf_get_snapshot_size(data->runs) + eqf_get_central_point(data);
        measured[i] = eqf_get_measured_value(&(eqf_run_view){.run = data->runs}, field, sample);
        predicted[i] = e->scores.predictions[field][sample];
        low = fmin(low, measured[i]), high = fmax(high, measured[i]);
    }
    const eqf_interval_view view = {times,    band.data,      eqf_get_row(band, 1), predicted,
                                    measured, "95% interval", "prediction",         get_model_color(c, e)};
    return eqf_add_interval_plot(page, &view,
                                 (eqf_plot){eqf_format(scratch, "%s, %s", data->variables.fields[field], e->name),
                                            .x = {.label = eqf_format_axis_label(data, 0, scratch)},
                                            .y = {.label = eqf_format_field_label(data, field, scratch),
                                                  .low = low - (high - low) / 2,
                                                  .high = high + (high - low) / 2}});
}

static eqf_status add_bands(eqf_report *page, const eqf_comparison *c)
{
    enum { MAX_FIELDS = 4 };
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = c->split.dataset;
    const char *heading =
        eqf_format(scratch, "Predictive intervals%s%s", data->run_count > 1 ? ", in the first run" : "",
                   data->axis_count > 1 ? ", at the middle of the domain" : "");
    for (size_t f = 0, plot_count = 0; f < EQF_MIN(data->field_count, (size_t)MAX_FIELDS); f++)
        for (const eqf_compared_model *e = c->models; e < c->models + c->model_count; e++) {
            if (!e->scores.bands || !e->scores.bands[f].data)
                continue;
            if (!plot_count++)
                EQF_TRY(eqf_add_heading(page, heading));
            EQF_TRY(plot_band(page, c, e, f));
        }
    return EQF_OK;
}

static eqf_status fill_page(eqf_report *page, const eqf_comparison *c)
{
    static const char *const subset_labels[EQF_SCORE_COUNT] = {"between frames", "in the future",
                                                               "from an unseen start"};
    EQF_TRY(add_table(page, c));
    EQF_TRY(eqf_add_heading(page, "Errors"));
    EQF_TRY(plot_horizon(page, c));
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
        if (c->split.snapshot_counts[k])
            EQF_TRY(plot_sizes(page, c, k, subset_labels[k]));
    EQF_TRY(add_predictions(page, c));
    return add_bands(page, c);
}

eqf_status eqf_comparison_report(eqf_report **out, const eqf_comparison *comparison)
{
    EQF_USE_C_LOCALE();
    EQF_TRY(eqf_create_page(out, "The closed form against neural models", comparison->split.dataset->summary));
    return eqf_free_page_on_error(out, fill_page(*out, comparison));
}
