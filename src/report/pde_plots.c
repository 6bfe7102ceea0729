/* Heat maps and profiles of PDE data. One space axis is plotted against time; with more, the first two are plotted at a
 * few times. */
#include "report/plot.h"
#include "report/run_view.h"

/* Maximum number of cells along an axis that a figure can resolve. */
enum { MAX_CELLS = 200, PROFILE_COUNT = 3 };

/* One axis, subsampled at a fixed stride. */
typedef struct {
    const char *label;
    double *coordinates;
    size_t count, stride; /* stride between plotted samples, in the run's flat index */
    bool is_subsampled;
} sampled_axis;

/* A two-dimensional slice of the run's grid. */
typedef struct {
    sampled_axis x, y;
    size_t origin;
    const char *title_suffix;
} plot_slice;

static eqf_status subsample_axis(sampled_axis *out, const eqf_run_view *view, size_t axis, eqf_arena *arena)
{
    const eqf_axis *a = &view->run->axes[axis];
    size_t stride = (a->count + MAX_CELLS - 1) / MAX_CELLS;
    *out = (sampled_axis){eqf_format_axis_label(view->data, axis, arena),
                          .stride = stride * eqf_get_axis_stride(view->data, view->run, axis),
                          .is_subsampled = stride > 1};
    for (size_t i = 0; i < a->count; i += stride)
        EQF_PUSH(out->coordinates, out->count, arena, a->coords[i]);
    return EQF_OK;
}

/* Fixes the slice at `index` along `axis`, and appends the coordinate to its title suffix. */
static void fix_coordinate(plot_slice *slice, const eqf_run_view *view, size_t axis, size_t index, eqf_arena *arena)
{
    slice->origin += index * eqf_get_axis_stride(view->data, view->run, axis);
    slice->title_suffix = eqf_format(arena, "%s, %c = %.4g", slice->title_suffix, view->data->variables.axes[axis],
                                     view->run->axes[axis].coords[index]);
}

static eqf_status draw_slice(eqf_report *page, const eqf_run_view *view, size_t field, const plot_slice *slice)
{
    enum { MEASURED, SIMULATED, RESIDUAL, KIND_COUNT };
    static const char *const captions[KIND_COUNT] = {"data", "simulation", "data − simulation"};
    EQF_SCRATCH(scratch);
    const double *simulated = eqf_get_simulated_values(view, field);
    size_t size = slice->x.count * slice->y.count;
    EQF_NEW(double, values, KIND_COUNT *size, scratch);
    for (size_t k = 0; k < size; k++) {
        size_t sample = slice->origin + k / slice->x.count * slice->y.stride + k % slice->x.count * slice->x.stride;
        values[k] = eqf_get_measured_value(view, field, sample);
        values[SIMULATED * size + k] = simulated ? simulated[sample] : NAN;
        values[RESIDUAL * size + k] = values[k] - values[SIMULATED * size + k];
    }
    eqf_extent range = EQF_EMPTY_EXTENT; /* the data and the simulation use the same color scale */
    eqf_extend_extent(&range, values, size, false);
    for (size_t kind = 0; kind < (simulated ? KIND_COUNT : 1); kind++)
        EQF_TRY(eqf_add_heat_map(
            page, &(eqf_heat_map){
                      .title = eqf_format(scratch, "%s%s%s%s", view->data->variables.fields[field],
                                          simulated ? ": " : "", simulated ? captions[kind] : "", slice->title_suffix),
                      .caption = slice->x.is_subsampled || slice->y.is_subsampled ? "The grid is thinned." : NULL,
                      .x = {.label = slice->x.label},
                      .y = {.label = slice->y.label},
                      .x_coordinates = slice->x.coordinates,
                      .y_coordinates = slice->y.coordinates,
                      .x_count = slice->x.count,
                      .y_count = slice->y.count,
                      .values = values + kind * size,
                      .low = kind == RESIDUAL ? 0 : range.low,
                      .high = kind == RESIDUAL ? 0 : range.high,
                      .is_diverging = kind == RESIDUAL}));
    return EQF_OK;
}

/* Along the first space axis, through the middle of the others. */
static eqf_status draw_profile(eqf_report *page, const eqf_run_view *view, size_t field, size_t time_index)
{
    EQF_SCRATCH(scratch);
    plot_slice slice = {.title_suffix = view->suffix};
    EQF_TRY(subsample_axis(&slice.x, view, 1, scratch));
    for (size_t axis = view->data->is_steady ? 2 : 0; axis < view->data->axis_count; axis += axis ? 1 : 2)
        fix_coordinate(&slice, view, axis, axis ? view->run->axes[axis].count / 2 : time_index, scratch);
    const double *solution = eqf_get_simulated_values(view, field);
    EQF_NEW(double, measured, slice.x.count, scratch);
    EQF_NEW(double, simulated, slice.x.count, scratch);
    for (size_t k = 0; k < slice.x.count; k++) {
        measured[k] = eqf_get_measured_value(view, field, slice.origin + k * slice.x.stride);
        simulated[k] = solution ? solution[slice.origin + k * slice.x.stride] : NAN;
    }
    const eqf_series series[] = {
        {"data", slice.x.coordinates, measured, slice.x.count, EQF_MARKERS, .color = EQF_GRAY},
        {"simulation", slice.x.coordinates, simulated, slice.x.count, EQF_SOLID_LINE, .color = 1}};
    return eqf_add_plot(
        page, &(eqf_plot){.title = eqf_format(scratch, "%s%s", view->data->variables.fields[field], slice.title_suffix),
                          .x = {.label = slice.x.label},
                          .y = {.label = eqf_format_field_label(view->data, field, scratch)},
                          .series = series,
                          .series_count = solution ? 2 : 1});
}

static eqf_status draw_field(eqf_report *page, const eqf_run_view *view, size_t field)
{
    EQF_SCRATCH(scratch);
    size_t axis_count = view->data->axis_count, last = view->run->axes[0].count - 1;
    bool has_simulation = eqf_get_simulated_values(view, field);
    plot_slice base_slice = {.title_suffix = view->suffix};
    EQF_TRY(subsample_axis(&base_slice.x, view, 1, scratch));
    EQF_TRY(subsample_axis(&base_slice.y, view, axis_count == 2 ? 0 : 2, scratch));
    if (view->data->is_steady && axis_count > 3)
        fix_coordinate(&base_slice, view, 3, view->run->axes[3].count / 2, scratch);
    if (view->data->is_steady) {
        if (axis_count > 2)
            EQF_TRY(draw_slice(page, view, field, &base_slice));
        return has_simulation || axis_count == 2 ? draw_profile(page, view, field, 0) : EQF_OK;
    }
    if (axis_count == 2)
        EQF_TRY(draw_slice(page, view, field, &base_slice));
    /* Skip the first snapshot of a simulation, which is its initial condition. */
    for (size_t half = has_simulation; axis_count > 2 && half <= 2; half++) {
        plot_slice slice = base_slice;
        fix_coordinate(&slice, view, 0, half * last / 2, scratch);
        if (axis_count > 3)
            fix_coordinate(&slice, view, 3, view->run->axes[3].count / 2, scratch);
        EQF_TRY(draw_slice(page, view, field, &slice));
    }
    for (size_t k = 1; has_simulation && k <= PROFILE_COUNT; k++)
        EQF_TRY(draw_profile(page, view, field, k * last / PROFILE_COUNT));
    return EQF_OK;
}

eqf_status eqf_add_pde_plots(eqf_report *page, const eqf_run_view *view)
{
    /* Simulated fields fill whole rows, so they come first. */
    for (int has_simulation = 1; has_simulation >= 0; has_simulation--)
        for (size_t f = 0; f < view->data->field_count && f < EQF_MAX_PLOTTED_FIELDS; f++)
            if ((eqf_get_simulated_values(view, f) != NULL) == has_simulation)
                EQF_TRY(draw_field(page, view, f));
    return EQF_OK;
}
