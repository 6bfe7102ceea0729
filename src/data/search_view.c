/* The view of a dataset that searches use: centered, split at wide gaps, and without unresolved first snapshots. */
#include "data/noise.h"
#include "data/window.h"
#include "linalg/dense.h"

enum {
    MIN_SEGMENT_LENGTH = 10, /* samples along an axis; fewer give no useful derivative */
    MAX_SPLIT_DEPTH = 6,
    NEIGHBOR_STEPS = 4,
    MIN_RESOLVED_SNAPSHOTS = 16,
};
/* Above this ratio |mean| / stddev, the powers of a field are too collinear for term selection. */
static const double MAX_OFFSET_RATIO = 30;
/* A step is a gap if it exceeds GAP_STEPS neighboring steps and GAP_MODES half periods of the highest mode. */
static const double GAP_STEPS = 8, GAP_MODES = 2;
/* Lower threshold at a PDE boundary, where the weak form interpolates from one side only and few samples are lost. */
static const double END_GAP_STEPS = 2;
/* Splitting is abandoned if it keeps less than this fraction of the measured samples. */
static const double MIN_KEPT_FRACTION = 0.3;

/* A snapshot is unresolved if its discretization error exceeds both the noise and that of the middle snapshot by this
 * factor.
 */
static const double MAX_DISCRETIZATION_RATIO = 2;

static eqf_status add_note(eqf_dataset *view, const char *note, eqf_arena *arena)
{
    eqf_data_notes notes = view->notes;
    view->notes = (eqf_data_notes){0};
    for (size_t i = 0; i <= notes.count; i++)
        EQF_PUSH(view->notes.items, view->notes.count, arena,
                 i < notes.count ? notes.items[i] : (eqf_data_note){EQF_PREPROCESSING_NOTE, note});
    return EQF_OK;
}

/* The root mean square of the high-order differences along `axis` that start in `snapshot`, over the noise; at least 1.
 */
static eqf_status compute_discretization_error(double *out, const eqf_dataset *data, eqf_run run, size_t field,
                                               size_t axis, size_t snapshot)
{
    EQF_SCRATCH(scratch);
    size_t snapshot_size = eqf_get_snapshot_size(&run), snapshot_count = axis ? 1 : EQF_DIFFERENCE_ORDER + 1;
    double *values = run.values[field] + snapshot * snapshot_size;
    float *weights = run.weights[field] ? run.weights[field] + snapshot * snapshot_size : NULL;
    run.values = &values, run.weights = &weights, run.size = snapshot_count * snapshot_size;
    run.axes[0] = (eqf_axis){run.axes[0].coords + snapshot, snapshot_count};
    eqf_dataset snapshots = {
        .axis_count = data->axis_count, .run_count = 1, .fields = &data->fields[field], .runs = &run};
    eqf_difference_statistics differences = {axis, EQF_DIFFERENCE_ORDER, .lag = 1};
    EQF_TRY(eqf_compute_difference_statistics(&differences, &snapshots, 0, scratch));
    double sum_squares = eqf_dot(differences.magnitudes, differences.magnitudes, differences.count);
    *out = fmax(sqrt(sum_squares / (double)differences.count) / eqf_get_noise_scale(&data->fields[field]), 1);
    return EQF_OK;
}

/* Raises *count past the leading snapshots that one field leaves unresolved along `axis`, up to a third of the run. */
static eqf_status count_unresolved_snapshots(size_t *count, const eqf_dataset *data, const eqf_run *run, size_t field,
                                             size_t axis)
{
    size_t length = run->axes[0].count;
    for (double error, middle_error = 0; *count < length / 3 && *count + MIN_RESOLVED_SNAPSHOTS < length; ++*count) {
        EQF_TRY(compute_discretization_error(&error, data, *run, field, axis, *count));
        if (error > MAX_DISCRETIZATION_RATIO && middle_error == 0)
            EQF_TRY(compute_discretization_error(&middle_error, data, *run, field, axis, length / 2));
        if (error <= MAX_DISCRETIZATION_RATIO * fmax(middle_error, 1))
            break;
    }
    return EQF_OK;
}

/* A point source or a step is narrower than the grid until it has spread, and the error of any quadrature or stencil
 * on those snapshots exceeds the noise. A term that is large only there would fit it. */
static eqf_status omit_unresolved_snapshots(bool *is_changed, eqf_dataset *view, eqf_arena *arena)
{
    size_t max_count = 0;
    double first_time = 0;
    for (eqf_run *run = view->runs; view->axis_count > 1 && run < view->runs + view->run_count; run++) {
        size_t count = 0;
        for (size_t f = 0; f < view->field_count; f++)
            for (size_t axis = view->axis_count; !view->fields[f].is_input && axis-- > 0;)
                EQF_TRY(count_unresolved_snapshots(&count, view, run, f, axis));
        if (count)
            EQF_TRY(eqf_crop_run(run, view, *run, 0, count, run->axes[0].count, arena));
        if (count > max_count)
            max_count = count, first_time = run->axes[0].coords[0];
    }
    if (!max_count)
        return EQF_OK;
    *is_changed = true;
    EQF_TRY(add_note(
        view,
        eqf_format(
            arena,
            "the fit starts at t = %.6g, because discretization error exceeds the noise in %zu earlier snapshot%s",
            first_time, max_count, max_count > 1 ? "s" : ""),
        arena));
    return eqf_estimate_bandwidths(view);
}

static bool is_gap(const eqf_dataset *data, eqf_axis axis, size_t a, size_t i)
{
    size_t low = i - EQF_MIN(i, NEIGHBOR_STEPS + 1), high = EQF_MIN(i + NEIGHBOR_STEPS, axis.count - 1);
    double step = axis.coords[i] - axis.coords[i - 1], neighbor_span = axis.coords[high] - axis.coords[low] - step;
    bool is_at_boundary = data->axis_count > 1 && (i <= 2 || i + 2 >= axis.count);
    /* Logarithmically spaced times begin with a step that is long only beside its neighbors. */
    return step * (double)(axis.count - 1) > eqf_get_axis_extent(axis) &&
           step * (double)(high - low - 1) >
               neighbor_span * (is_at_boundary ? END_GAP_STEPS : fmax(GAP_STEPS, GAP_MODES / data->bandwidth[a]));
}

/* Marks the indices along `axis` at which some weight is EQF_UNRELIABLE_WEIGHT, and counts those weights. */
static size_t mark_unreliable_indices(bool *marks, const eqf_dataset *data, const eqf_run *run, size_t axis)
{
    size_t stride = eqf_get_axis_stride(data, run, axis), count = 0;
    for (size_t f = 0; f < data->field_count; f++)
        for (size_t i = 0; run->weights[f] && i < run->size; i++)
            if (signbit(run->weights[f][i]))
                marks[i / stride % run->axes[axis].count] = ++count;
    return count;
}

/* The end of the segment from `first` that has constant `marks` and no gap in its coordinates. */
static size_t find_segment_end(const bool *marks, const eqf_dataset *data, eqf_axis axis, size_t a, size_t first)
{
    size_t end = first + 1;
    while (end < axis.count && marks[end] == marks[first] && !is_gap(data, axis, a, end))
        end++;
    return end;
}

/* Splits along the axis that yields the largest usable fraction, and recurses on the segments. */
static eqf_status add_segments(eqf_dataset *view, eqf_run run, size_t depth, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t best_axis = view->axis_count, unreliable_count = 0;
    bool *best_marks = NULL;
    double max_fraction = 0;
    for (size_t a = 0; a < view->axis_count && depth < MAX_SPLIT_DEPTH; a++) {
        eqf_axis axis = run.axes[a];
        EQF_NEW(bool, marks, axis.count, scratch);
        unreliable_count = mark_unreliable_indices(marks, view, &run, a);
        double usable_fraction = 0;
        for (size_t first = 0, end; first < axis.count; first = end)
            if ((end = find_segment_end(marks, view, axis, a, first)) - first >= MIN_SEGMENT_LENGTH &&
                end - first < axis.count)
                usable_fraction += (marks[first] ? 1e-6 : 1) * (double)(end - first) / (double)axis.count;
        if (usable_fraction > max_fraction)
            max_fraction = usable_fraction, best_axis = a, best_marks = marks;
    }
    if (!best_marks && !unreliable_count && depth < MAX_SPLIT_DEPTH)
        EQF_PUSH(view->runs, view->run_count, arena, run);
    for (size_t first = 0, end; best_marks && first < run.axes[best_axis].count; first = end)
        if ((end = find_segment_end(best_marks, view, run.axes[best_axis], best_axis, first)) - first >=
            MIN_SEGMENT_LENGTH) {
            eqf_run segment;
            EQF_TRY(eqf_crop_run(&segment, view, run, best_axis, first, end, arena));
            EQF_TRY(add_segments(view, segment, depth + 1, arena));
        }
    return EQF_OK;
}

static double count_measured_samples(const eqf_dataset *data)
{
    double count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0; i < data->runs[r].size; i++)
            count += eqf_get_weight(&data->runs[r], 0, i) > 0;
    return count;
}

static eqf_status split_at_gaps(bool *is_changed, eqf_dataset *view, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_run *unsplit_runs = view->runs;
    view->runs = NULL, view->run_count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(add_segments(view, data->runs[r], 0, arena));
    *is_changed = view->run_count != data->run_count || eqf_count_samples(view) != eqf_count_samples(data);
    if (!*is_changed)
        return EQF_OK;
    double kept_fraction = count_measured_samples(view) / count_measured_samples(data);
    const char *note = "some gaps are too wide to fill well and too many to cut around; try --window";
    if (kept_fraction >= MIN_KEPT_FRACTION)
        note =
            eqf_format(arena, "gaps too wide to fill were cut out, which left %zu piece%s with %.0f%% of the samples",
                       view->run_count, view->run_count > 1 ? "s" : "", 100 * kept_fraction);
    else
        view->runs = unsplit_runs, view->run_count = data->run_count;
    return add_note(view, note, arena);
}

static eqf_status center_field(eqf_dataset *view, size_t f, eqf_arena *arena)
{
    eqf_field *field = &view->fields[f];
    double resolution = pow(10, floor(log10(field->stddev))), offset = resolution * round(field->mean / resolution);
    field->offset += offset, field->mean -= offset, field->min -= offset, field->max -= offset;
    for (eqf_run *run = view->runs; run < view->runs + view->run_count; run++) {
        EQF_CLONE(run->values, run->values, view->field_count, arena);
        EQF_CLONE(run->values[f], run->values[f], run->size, arena);
        for (size_t i = 0; i < run->size; i++)
            run->values[f][i] -= offset;
    }
    return EQF_OK;
}

eqf_status eqf_create_search_view(const eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_dataset *view;
    bool is_changed;
    EQF_TRY(eqf_create_dataset_view(&view, data, arena));
    EQF_TRY(split_at_gaps(&is_changed, view, data, arena));
    EQF_TRY(omit_unresolved_snapshots(&is_changed, view, arena));
    for (size_t f = 0; f < data->field_count; f++)
        if (data->fields[f].stddev > 0 && fabs(data->fields[f].mean) > MAX_OFFSET_RATIO * data->fields[f].stddev) {
            EQF_TRY(center_field(view, f, arena));
            is_changed = true;
        }
    *out = is_changed ? view : data;
    return EQF_OK;
}
