#include "report/ensemble_plots.h"

enum { MAX_POINTS = 1000, BIN_COUNT = 30 };

eqf_status eqf_add_interval_plot(eqf_report *page, const eqf_interval_view *view, eqf_plot plot)
{
    EQF_SCRATCH(scratch);
    size_t stride = 1 + (view->times.count - 1) / MAX_POINTS, count = (view->times.count + stride - 1) / stride,
           corner_count = 0;
    const double *sources[] = {view->times.coords, view->predicted, view->measured};
    EQF_NEW_MATRIX(curves, EQF_COUNT(sources), count, scratch);
    EQF_NEW_MATRIX(corners, 2, 2 * count, scratch);
    for (size_t row = 0; row < EQF_COUNT(sources); row++)
        for (size_t k = 0; (row < 2 || view->measured) && k < count; k++)
            EQF_AT(curves, row, k) = sources[row][k * stride];
    for (size_t corner = 0; corner < 2 * count; corner++) {
        size_t i = stride * (corner < count ? corner : 2 * count - 1 - corner);
        EQF_AT(corners, 0, corner_count) = view->times.coords[i];
        EQF_AT(corners, 1, corner_count) = (corner < count ? view->upper : view->lower)[i];
        corner_count += isfinite(view->lower[i] + view->upper[i]) != 0;
    }
    const eqf_series series[] = {
        {view->band_label, corners.data, eqf_get_row(corners, 1), corner_count, EQF_FILLED_AREA, .color = view->color},
        {view->predicted_label, curves.data, eqf_get_row(curves, 1), count, EQF_SOLID_LINE, .color = view->color},
        {"data", curves.data, eqf_get_row(curves, 2), count, EQF_MARKERS, .color = EQF_GRAY}};
    plot.series = series, plot.series_count = EQF_COUNT(series) - !view->measured, plot.is_wide = true;
    return eqf_add_plot(page, &plot);
}

static eqf_status plot_paths(eqf_report *page, eqf_matrix paths, eqf_axis times, eqf_plot plot, eqf_arena *arena)
{
    size_t count = EQF_MIN(times.count, MAX_POINTS);
    EQF_NEW(double, lower, 2 * count, arena);
    double *upper = lower + count;
    for (size_t i = 0; i < count; i++) {
        lower[i] = INFINITY, upper[i] = -INFINITY;
        for (size_t path = 1; path < paths.row_count; path++)
            lower[i] = fmin(lower[i], EQF_AT(paths, path, i)), upper[i] = fmax(upper[i], EQF_AT(paths, path, i));
    }
    plot.caption = count < times.count ? eqf_format(arena, "The first %zu samples are drawn.", count) : NULL;
    const eqf_interval_view view = {{times.coords, count},
                                    lower,
                                    upper,
                                    eqf_get_row(paths, 1),
                                    eqf_get_row(paths, 0),
                                    eqf_format(arena, "range of %zu paths", paths.row_count - 1),
                                    "one path",
                                    1};
    return eqf_add_interval_plot(page, &view, plot);
}

static void compute_density(double *density, eqf_matrix values, double low, double width)
{
    double count = 0;
    for (size_t row = 0; row < values.row_count; row++)
        for (size_t i = 0; i < values.column_count; i++) {
            double bin = (EQF_AT(values, row, i) - low) / width;
            count += !isnan(bin);
            if (bin >= 0 && bin < BIN_COUNT)
                density[(size_t)bin]++;
        }
    for (size_t bin = 0; bin < BIN_COUNT; bin++)
        density[bin] /= count * width;
}

static eqf_status plot_distribution(eqf_report *page, eqf_matrix paths, const eqf_field *field, eqf_plot plot)
{
    double centers[BIN_COUNT], measured[BIN_COUNT] = {0}, simulated[BIN_COUNT] = {0};
    double width = (field->max - field->min) / (BIN_COUNT - 2), low = field->min - width;
    for (size_t bin = 0; bin < BIN_COUNT; bin++)
        centers[bin] = low + ((double)bin + 0.5) * width;
    compute_density(measured, eqf_view_submatrix(paths, 0, 0, 1, paths.column_count), low, width);
    compute_density(simulated, eqf_view_submatrix(paths, 1, 0, paths.row_count - 1, paths.column_count), low, width);
    const eqf_series series[] = {{"ensemble", centers, simulated, BIN_COUNT, EQF_SOLID_LINE, .color = 1},
                                 {"data", centers, measured, BIN_COUNT, EQF_MARKERS, .color = EQF_GRAY}};
    plot.series = series, plot.series_count = EQF_COUNT(series);
    return eqf_add_plot(page, &plot);
}

eqf_status eqf_add_ensemble_plots(eqf_report *page, const eqf_ensemble *ensemble, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    size_t field_count = EQF_MIN(data->field_count, EQF_MAX_PLOTTED_FIELDS);
    for (size_t f = 0; f < field_count; f++)
        if (ensemble->paths[f].data)
            EQF_TRY(plot_paths(page, ensemble->paths[f], ensemble->times,
                               (eqf_plot){eqf_format(scratch, "Sample paths of %s", data->variables.fields[f]),
                                          .x = {.label = eqf_format_axis_label(data, 0, scratch)},
                                          .y = {.label = eqf_format_field_label(data, f, scratch)}},
                               scratch));
    for (size_t f = 0; f < field_count; f++)
        if (ensemble->paths[f].data && data->fields[f].max > data->fields[f].min)
            EQF_TRY(plot_distribution(page, ensemble->paths[f], &data->fields[f],
                                      (eqf_plot){eqf_format(scratch, "Distribution of %s", data->variables.fields[f]),
                                                 .x = {.label = eqf_format_field_label(data, f, scratch)},
                                                 .y = {.label = "density"}}));
    return EQF_CHECK_ARENA(scratch);
}
