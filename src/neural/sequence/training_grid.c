#include "neural/sequence/training_grid.h"
#include "linalg/interpolation.h"
#include "neural/steppers/requirements.h"
#include "neural/steppers/training_set.h"

/* A segment ends after MAX_SEGMENT_LENGTH samples, so that the filter has several to advance at once, and at a gap of
 * MAX_GAP_STEPS steps. Each has its own initial state, so short segments would leave slow hidden states undetermined.
 */
enum { MAX_SEGMENT_LENGTH = 2048, MIN_NODE_LIMIT = 1024, MAX_GAP_STEPS = 64 };
/* Cost limits of one iteration: on the measurements, and on the nodes times the squared number of fields. */
static const double MAX_VALUES = 12000, MAX_COVARIANCE_ENTRIES = 4e6;
/* The noise estimate of a stochastic series includes its process noise, so only this fraction is taken as certain. */
static const double ROUGH_NOISE_FRACTION = 0.1;
/* An RK4 step covers at most this many units of the model's time, and subsampling leaves a shorter interval. */
static const double MAX_RELATIVE_STEP = 0.6, MAX_SUBSAMPLED_STEP = 0.3;

static eqf_status average_samples(eqf_sample_series *series, const eqf_training_set *set,
                                  const eqf_neural_dynamics *stepper, const eqf_training_trajectory *source,
                                  size_t stride, eqf_arena *arena)
{
    eqf_training_trajectory decimated = *source, *trajectory = &decimated;
    decimated.snapshot_count = (source->snapshot_count + stride - 1) / stride;
    EQF_ALLOC(decimated.times, decimated.snapshot_count, arena);
    EQF_ALLOC(decimated.time_indices, decimated.snapshot_count, arena);
    for (size_t k = 0; k < decimated.snapshot_count; k++)
        decimated.times[k] = source->times[k * stride], decimated.time_indices[k] = source->time_indices[k * stride];
    series->times = (eqf_axis){trajectory->times, trajectory->snapshot_count};
    for (size_t f = 0; f < stepper->field_count; f++) {
        EQF_NEW(double, values, series->times.count, arena);
        EQF_NEW(float, weights, series->times.count, arena);
        for (size_t k = 0; k < series->times.count; k++) {
            double weight;
            values[k] = eqf_get_measured_state(&weight, set, stepper, trajectory, f, k, 0);
            weights[k] = (float)weight;
        }
        series->values[f] = values, series->weights[f] = weights;
    }
    return EQF_OK;
}

static size_t find_segment_end(eqf_axis times, size_t first, size_t max_length, double step)
{
    size_t remaining = times.count - first, segment_count = (remaining + max_length - 1) / max_length, end = first + 1;
    while (end < first + remaining / segment_count && times.coords[end] - times.coords[end - 1] <= MAX_GAP_STEPS * step)
        end++;
    return end;
}

static eqf_status slice_series(eqf_sample_series *out, const eqf_sample_series *series, size_t first, size_t end,
                               const eqf_sequence_model *model, eqf_arena *arena)
{
    size_t variable_count = model->variables.variables.field_count;
    *out = (eqf_sample_series){{series->times.coords + first, end - first}, .input_times = series->input_times};
    EQF_CLONE(out->values, series->values, variable_count, arena);
    EQF_CLONE(out->weights, series->weights, variable_count, arena);
    for (size_t f = 0; f < model->variables.field_count; f++) {
        out->values[f] += first;
        out->weights[f] = out->weights[f] ? out->weights[f] + first : NULL;
    }
    return EQF_OK;
}

/* Appends evenly spaced segments of the runs, up to the cost limits. */
static eqf_status append_segments(eqf_time_grid *grid, const eqf_sequence_model *model, const eqf_sample_series *runs,
                                  size_t run_count, double stride, eqf_arena *arena)
{
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(model);
    double node_count = 0, m = (double)model->variables.field_count, credit = 0;
    for (size_t r = 0; r < run_count; r++)
        node_count += (double)runs[r].times.count / stride;
    double max_count = fmin(fmax(MAX_VALUES / m, MIN_NODE_LIMIT), MAX_COVARIANCE_ENTRIES / (m * m));
    size_t max_length = (size_t)(stride * (node_count > max_count ? fmax(2, fmin(MAX_SEGMENT_LENGTH, max_count / 6))
                                                                  : MAX_SEGMENT_LENGTH));
    for (const eqf_sample_series *run = runs; run < runs + run_count; run++)
        for (size_t first = 0, end; first < run->times.count; first = end) {
            end = find_segment_end(run->times, first, max_length, model->step);
            bool is_selected = credit >= 0 && end > first + 1;
            credit += (double)(end - first) * (fmin(1, max_count / node_count) - is_selected);
            if (!is_selected)
                continue;
            eqf_sample_series segment;
            EQF_TRY(slice_series(&segment, run, first, end, model, arena));
            EQF_TRY(eqf_append_segment(grid, model, &segment, ops->is_map || stride > 1, arena));
            grid->segments[grid->segment_count - 1].series_index = (size_t)(run - runs);
        }
    if (!grid->segment_count)
        return EQF_FAIL(EQF_BAD_INPUT, "no two consecutive snapshots are within %d steps of size %g", MAX_GAP_STEPS,
                        model->step);
    return EQF_OK;
}

/* Creates grids->samples from the parts of `runs` that grids->averages covers. */
static eqf_status refine_averages(eqf_training_grids *grids, const eqf_sequence_model *model,
                                  const eqf_sample_series *runs, eqf_arena *arena)
{
    const eqf_time_grid *averages = &grids->averages, *samples = &grids->samples;
    EQF_NEW(eqf_sample_series, parts, averages->segment_count, arena);
    for (size_t k = 0; k < averages->segment_count; k++) {
        eqf_node_range range = averages->segments[k];
        const eqf_sample_series *run = &runs[range.series_index];
        EQF_TRY(slice_series(&parts[k], run, eqf_find_nearest_index(run->times, averages->times[range.first]),
                             eqf_find_nearest_index(run->times, averages->times[range.first + range.count - 1]) + 1,
                             model, arena));
    }
    EQF_TRY(append_segments(&grids->samples, model, parts, averages->segment_count, 1, arena));
    EQF_ALLOC(grids->nearest_nodes, samples->node_count, arena);
    for (const eqf_node_range *range = samples->segments; range < samples->segments + samples->segment_count; range++) {
        eqf_node_range source = averages->segments[range->series_index];
        eqf_axis times = {averages->times + source.first, source.count};
        for (size_t node = range->first; node < range->first + range->count; node++)
            grids->nearest_nodes[node] = source.first + eqf_find_nearest_index(times, samples->times[node]);
    }
    return EQF_OK;
}

/* That of an Ornstein-Uhlenbeck process with the data's increments. The smoother misses the time scale of such data. */
static double estimate_relaxation_time(const eqf_sequence_model *model, const eqf_dataset *data)
{
    double duration = 0, quadratic_variation = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t f = 0; f < model->variables.field_count; f++) {
            const double *values = run->values[model->variables.columns[f]];
            for (size_t i = 1; i < run->size; i++) {
                duration += run->axes[0].coords[i] - run->axes[0].coords[i - 1];
                quadratic_variation += pow((values[i] - values[i - 1]) / model->variables.scalings[f].scale, 2);
            }
        }
    return 2 * duration / quadratic_variation;
}

eqf_status eqf_create_training_grids(eqf_training_grids *out, eqf_sequence_model *model, const eqf_dataset *data,
                                     eqf_arena *arena)
{
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(model);
    eqf_neural_dynamics stepper = {.model_type = &eqf_node_stepper, .time_order = 1};
    eqf_spline_smoother *smoother;
    eqf_training_set set;
    double interval;
    bool is_uniform;
    EQF_TRY(eqf_select_network_variables(&model->variables, data, arena));
    EQF_TRY(eqf_estimate_sampling_interval(&interval, &is_uniform, data));
    EQF_TRY(eqf_create_gcv_smoother(&smoother, data, arena));
    EQF_TRY(eqf_create_training_set(&set, &stepper, data, smoother, arena));
    model->time_scale =
        fmax(interval, fmin(1 / eqf_estimate_state_change(&stepper, 1), estimate_relaxation_time(model, data)));
    /* Data above the cost limit first gets longer steps, since an omitted segment may be the only one in its region of
     * the state space. Averages would distort the process noise, so a stochastic model's series is subsampled. */
    double step = ops->is_stochastic ? interval : set.step;
    double excess = (double)(eqf_count_samples(data) * stepper.field_count) * interval / step / MAX_VALUES;
    double factor = is_uniform ? fmin(fmax(1, floor(MAX_SUBSAMPLED_STEP * model->time_scale / step)), ceil(excess)) : 1;
    model->step = step *= factor;
    if (!ops->is_map)
        model->step /= ceil(model->step / (MAX_RELATIVE_STEP * model->time_scale));
    EQF_NEW(eqf_sample_series, runs, set.trajectory_count, arena);
    for (size_t k = 0; k < set.trajectory_count; k++) {
        size_t r = set.trajectories[k].run;
        EQF_TRY(eqf_view_sample_series(&runs[k], model, data, r, 0, data->runs[r].axes[0].count, arena));
    }
    *out = (eqf_training_grids){0};
    EQF_ALLOC(out->noise_levels, stepper.field_count, arena);
    for (size_t f = 0; f < stepper.field_count; f++)
        out->noise_levels[f] =
            fmin(set.relative_noise, data->fields[set.columns[f]].noise.sigma / stepper.scalings[f].scale) *
            (ops->is_stochastic ? ROUGH_NOISE_FRACTION : sqrt(interval / step));
    if (ops->is_stochastic || step == interval) {
        EQF_TRY(
            append_segments(&out->samples, model, runs, set.trajectory_count, ops->is_stochastic ? factor : 1, arena));
        out->averages = out->samples;
        return EQF_OK;
    }
    EQF_NEW(eqf_sample_series, averaged_runs, set.trajectory_count, arena);
    for (size_t k = 0; k < set.trajectory_count; k++) {
        EQF_TRY(slice_series(&averaged_runs[k], &runs[k], 0, runs[k].times.count, model, arena));
        EQF_TRY(average_samples(&averaged_runs[k], &set, &stepper, &set.trajectories[k], (size_t)factor, arena));
    }
    EQF_TRY(append_segments(&out->averages, model, averaged_runs, set.trajectory_count, 1, arena));
    return refine_averages(out, model, runs, arena);
}
