/* Time series, phase portraits and residual plots of ODE data. */
#include "likelihood/residual_test.h"
#include "report/model_sections.h"
#include "report/plot.h"
#include "report/run_view.h"

#include <gsl/gsl_cdf.h>

/* More points increase the file size with no visible effect. */
enum { MAX_POINTS = 4000 };
/* A series with more mean crossings than this is plotted at full page width. */
enum { MAX_NARROW_CROSSINGS = 36 };

typedef enum { MEASURED, SIMULATED, RESIDUAL } series_kind;

/* Indices of the plotted samples. SIZE_MAX marks a simulation restart, and breaks the line. */
typedef struct {
    const eqf_run_view *view;
    size_t *samples, count;
    const double *times;
    const char *caption;
    eqf_arena *arena;
} sample_selection;

static const char *append_unit(const char *name, const char *unit, eqf_arena *arena)
{
    return unit ? eqf_format(arena, "%s (%s)", name, unit) : name;
}

const char *eqf_format_field_label(const eqf_dataset *data, size_t field, eqf_arena *arena)
{
    return append_unit(data->variables.fields[field], data->fields[field].unit, arena);
}

const char *eqf_format_axis_label(const eqf_dataset *data, size_t axis, eqf_arena *arena)
{
    bool has_time_origin = !axis && data->time_origin != 0;
    const char *name = eqf_format(arena, "%c%s", data->variables.axes[axis], has_time_origin ? " from the start" : "");
    return append_unit(name, data->axis_units[axis], arena);
}

static eqf_status select_samples(sample_selection *out, const eqf_run_view *view, eqf_arena *arena)
{
    const eqf_axis *time = &view->run->axes[0];
    size_t stride = (time->count + MAX_POINTS - 1) / MAX_POINTS;
    *out = (sample_selection){view, .arena = arena};
    out->caption = stride > 1 ? eqf_format(arena, "One sample in %zu is drawn.", stride) : NULL;
    for (size_t i = 0, restart = 1; i < time->count; i += stride) {
        if (restart < view->restart_count && view->restart_indices[restart] <= i)
            EQF_PUSH(out->samples, out->count, arena, SIZE_MAX);
        while (restart < view->restart_count && view->restart_indices[restart] <= i)
            restart++;
        EQF_PUSH(out->samples, out->count, arena, i);
    }
    EQF_NEW(double, times, out->count, arena);
    for (size_t k = 0; k < out->count; k++)
        times[k] = out->samples[k] == SIZE_MAX ? NAN : time->coords[out->samples[k]];
    out->times = times;
    return EQF_OK;
}

static eqf_status gather_series(const double **out, const sample_selection *s, size_t field, series_kind kind)
{
    const double *simulated = eqf_get_simulated_values(s->view, field);
    EQF_NEW(double, values, s->count, s->arena);
    for (size_t k = 0; k < s->count; k++) {
        size_t i = s->samples[k];
        double measured = i == SIZE_MAX ? NAN : eqf_get_measured_value(s->view, field, i);
        double predicted = i == SIZE_MAX || !simulated ? NAN : simulated[i];
        values[k] = kind == MEASURED ? measured : kind == SIMULATED ? predicted : measured - predicted;
    }
    *out = values;
    return EQF_OK;
}

/* Counts with a hysteresis of half a standard deviation on each side of the mean, to ignore noise. */
static size_t count_mean_crossings(const sample_selection *s, size_t field)
{
    const eqf_field *f = &s->view->data->fields[field];
    const double *simulated = eqf_get_simulated_values(s->view, field),
                 *values = simulated && !s->view->is_stochastic ? simulated : s->view->run->values[field];
    size_t count = 0;
    double sign = 1;
    for (size_t i = 0; i < s->view->run->size; i++)
        if (sign * (values[i] - f->mean) < -f->stddev / 2) {
            sign = -sign;
            count++;
        }
    return count;
}

/* Clips a diverging simulation, so that the data remains visible. */
static eqf_plot_axis create_field_axis(const sample_selection *s, size_t field)
{
    const eqf_field *f = &s->view->data->fields[field];
    const double *simulated = eqf_get_simulated_values(s->view, field);
    eqf_plot_axis axis = {.label = eqf_format_field_label(s->view->data, field, s->arena)};
    eqf_extent simulated_range = EQF_EMPTY_EXTENT;
    eqf_extend_extent(&simulated_range, simulated, simulated ? s->view->run->size : 0, false);
    double data_range = f->max - f->min;
    if (simulated_range.low < f->min - data_range || simulated_range.high > f->max + data_range) {
        axis.low = f->min - data_range / 2;
        axis.high = f->max + data_range / 2;
    }
    return axis;
}

/* `plot` may already have one series, which is drawn last. */
static eqf_status plot_comparison(eqf_report *page, eqf_plot plot, const double *const x[2], const double *const y[2],
                                  size_t count, bool has_simulation, bool is_scatter, int color)
{
    eqf_series series[] = {
        {"data", x[MEASURED], y[MEASURED], count, EQF_MARKERS, .color = EQF_GRAY},
        {"simulation", x[SIMULATED], y[SIMULATED], count, is_scatter ? EQF_MARKERS : EQF_SOLID_LINE, .color = color},
        {0}};
    size_t series_count = has_simulation ? 2 : 1;
    if (!has_simulation)
        series[0] = (eqf_series){NULL, x[MEASURED], y[MEASURED], count, EQF_SOLID_LINE, .color = color};
    if (plot.series_count)
        series[series_count++] = *plot.series;
    plot.series = series, plot.series_count = series_count;
    return eqf_add_plot(page, &plot);
}

/* A vertical line at each change point of the run, unless they are too many to tell apart. */
static eqf_status mark_change_points(eqf_series *out, const sample_selection *s, size_t field)
{
    enum { MAX_LINES = 40 };
    const eqf_field *f = &s->view->data->fields[field];
    size_t point_count = json_array_size(s->view->change_points), count = 0;
    EQF_NEW(double, x, 3 * point_count, s->arena);
    EQF_NEW(double, y, 3 * point_count, s->arena);
    for (size_t k = 0; k < point_count; k++) {
        const json_t *point = json_array_get(s->view->change_points, k);
        const char *run = eqf_get_detail_text(point, "run");
        if (*run && s->view->run->label && strcmp(run, s->view->run->label) != 0)
            continue;
        x[count] = x[count + 1] = eqf_get_detail_number(point, "time"), y[count] = f->min, y[count + 1] = f->max;
        x[count + 2] = y[count + 2] = NAN;
        count += 3;
    }
    *out = (eqf_series){"change point", x, y, count / 3 <= MAX_LINES ? count : 0, EQF_DASHED_LINE, .color = 2};
    return EQF_OK;
}

static eqf_status plot_time_series(eqf_report *page, const sample_selection *s, size_t field, bool is_wide)
{
    const eqf_dataset *data = s->view->data;
    const double *values[2];
    EQF_TRY(gather_series(&values[MEASURED], s, field, MEASURED));
    EQF_TRY(gather_series(&values[SIMULATED], s, field, SIMULATED));
    bool has_simulation = eqf_get_simulated_values(s->view, field);
    eqf_plot plot = {eqf_format(s->arena, "%s%s%s", data->variables.fields[field],
                                data->fields[field].is_input ? " (input)" : "", s->view->suffix),
                     s->caption, .x = {.label = eqf_format_axis_label(data, 0, s->arena)},
                     .y = create_field_axis(s, field), .is_wide = is_wide};
    eqf_series marks;
    EQF_TRY(mark_change_points(&marks, s, field));
    plot.series = &marks, plot.series_count = marks.count > 0;
    return plot_comparison(page, plot, (const double *[]){s->times, s->times}, values, s->count, has_simulation, false,
                           s->view->simulated && !has_simulation ? EQF_GRAY : 1);
}

static eqf_status plot_hidden_state(eqf_report *page, const sample_selection *s, size_t field, bool is_wide)
{
    const char *name = s->view->model_variables->fields[field];
    const double *errors = s->view->hidden_errors ? s->view->hidden_errors[field] : NULL;
    size_t corner_count = 0;
    EQF_NEW(double, values, s->count, s->arena);
    EQF_NEW(double, band_times, 2 * s->count, s->arena);
    EQF_NEW(double, band, 2 * s->count, s->arena);
    for (size_t k = 0; k < s->count; k++)
        values[k] = s->samples[k] == SIZE_MAX ? NAN : s->view->hidden[field][s->samples[k]];
    for (size_t corner = 0; errors && corner < 2 * s->count; corner++) {
        size_t k = corner < s->count ? corner : 2 * s->count - 1 - corner;
        if (isnan(values[k]))
            continue;
        band_times[corner_count] = s->times[k];
        band[corner_count++] =
            values[k] + (corner == k ? 1 : -1) * gsl_cdf_ugaussian_Pinv(0.975) * errors[s->samples[k]];
    }
    const eqf_series series[] = {{errors ? "estimate" : NULL, s->times, values, s->count, EQF_SOLID_LINE, .color = 2},
                                 {"95% band", band_times, band, corner_count, EQF_FILLED_AREA, .color = 2}};
    return eqf_add_plot(page, &(eqf_plot){eqf_format(s->arena, "%s (hidden)%s", name, s->view->suffix), s->caption,
                                          .x = {.label = eqf_format_axis_label(s->view->data, 0, s->arena)},
                                          .y = {.label = name}, .series = series, .series_count = errors ? 2 : 1,
                                          .is_wide = is_wide});
}

/* A single field uses a delay embedding with a lag of a quarter period, as a proxy for its time derivative. */
static eqf_status plot_phase_portrait(eqf_report *page, const sample_selection *s, size_t x_field, size_t y_field)
{
    const eqf_dataset *data = s->view->data;
    size_t crossing_count = count_mean_crossings(s, y_field),
           lag = x_field != y_field ? 0
                 : s->view->is_map  ? 1
                                    : EQF_MAX(s->count / (2 * crossing_count + 2), 1);
    if (x_field == y_field && crossing_count < 3)
        return EQF_OK;
    const double *x[2], *y[2];
    for (series_kind kind = MEASURED; kind <= SIMULATED; kind++) {
        EQF_TRY(gather_series(&x[kind], s, x_field, kind));
        EQF_TRY(gather_series(&y[kind], s, y_field, kind));
        y[kind] += lag;
    }
    const char *name = data->variables.fields[y_field];
    eqf_plot plot = {eqf_format(s->arena, "%s against %s%s", name, lag ? "its past" : data->variables.fields[x_field],
                                s->view->suffix),
                     s->caption, .x = create_field_axis(s, x_field), .y = create_field_axis(s, y_field)};
    if (lag)
        plot.y.label = eqf_format(s->arena, "%s, %zu point%s later", name, lag, lag > 1 ? "s" : "");
    return plot_comparison(page, plot, x, y, s->count - lag,
                           eqf_get_simulated_values(s->view, x_field) && eqf_get_simulated_values(s->view, y_field),
                           s->view->is_map, 1);
}

eqf_status eqf_add_ode_plots(eqf_report *page, const eqf_run_view *view)
{
    EQF_SCRATCH(scratch);
    sample_selection s;
    EQF_TRY(select_samples(&s, view, scratch));
    size_t states[3], state_count = 0;
    bool is_wide = false;
    for (size_t f = 0; f < view->data->field_count; f++)
        is_wide |= count_mean_crossings(&s, f) > MAX_NARROW_CROSSINGS;
    for (size_t f = 0; f < view->data->field_count && f < EQF_MAX_PLOTTED_FIELDS; f++) {
        EQF_TRY(plot_time_series(page, &s, f, is_wide));
        bool is_state = view->simulated ? view->simulated[f] != NULL : !view->data->fields[f].is_input;
        if (is_state && state_count < EQF_COUNT(states))
            states[state_count++] = f;
    }
    for (size_t f = 0, count = 0; view->hidden && f < view->model_variables->field_count; f++)
        if (view->hidden[f] && count++ < EQF_MAX_PLOTTED_FIELDS)
            EQF_TRY(plot_hidden_state(page, &s, f, is_wide));
    for (size_t a = 0; a < state_count; a++)
        for (size_t b = a + (state_count > 1); b < state_count; b++)
            EQF_TRY(plot_phase_portrait(page, &s, states[a], states[b]));
    return EQF_OK;
}

eqf_status eqf_add_residual_plots(eqf_report *page, const eqf_run_view *view)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = view->data;
    sample_selection s;
    EQF_TRY(select_samples(&s, view, scratch));
    for (size_t f = 0; s.count && f < data->field_count && f < EQF_MAX_PLOTTED_FIELDS; f++) {
        const double *residual;
        if (!eqf_get_simulated_values(view, f))
            continue;
        EQF_TRY(gather_series(&residual, &s, f, RESIDUAL));
        EQF_NEW(double, times, 2 * s.count + 1, scratch);
        EQF_NEW(double, band, 2 * s.count + 1, scratch);
        /* The samples of a map do not reveal their noise level, which the residual bounds. */
        double noise =
            fmin(eqf_get_noise_scale(&data->fields[f]), view->is_map ? eqf_compute_rms(residual, s.count) : INFINITY);
        size_t band_count = 0;
        for (int sign = -1; sign <= 1; sign += 2, band_count++) {
            for (size_t k = 0; k < s.count; k++) {
                if (isnan(residual[k]) ||
                    (!view->run->weights[f] && k > 0 && k + 1 < s.count && !isnan(residual[k - 1] + residual[k + 1])))
                    continue;
                times[band_count] = s.times[k];
                band[band_count++] = 2 * sign * noise / sqrt(eqf_get_weight(view->run, f, s.samples[k]));
            }
            if (sign < 0)
                times[band_count] = band[band_count] = NAN;
        }
        const eqf_series series[] = {{"data − simulation", s.times, residual, s.count, EQF_MARKERS, .color = 1},
                                     {"twice the noise", times, band, band_count - 1, EQF_DASHED_LINE, .color = 2}};
        EQF_TRY(eqf_add_plot(
            page, &(eqf_plot){eqf_format(scratch, "Residual of %s%s", data->variables.fields[f], view->suffix),
                              s.caption, .x = {.label = eqf_format_axis_label(data, 0, scratch)},
                              .y = {.label = eqf_format_field_label(data, f, scratch)}, .series = series,
                              .series_count = EQF_COUNT(series)}));
    }
    return EQF_OK;
}
