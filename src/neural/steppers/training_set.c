#include "neural/steppers/training_set.h"
#include "neural/network_body.h"
#include "neural/steppers/requirements.h"

/* Decimation target: more snapshots add cost but no information if the states change little between them. */
enum { TARGET_SNAPSHOT_COUNT = 800 };
/* Decimation keeps this quantile of the change between snapshots below MAX_STATE_CHANGE standard deviations. */
static const double MAX_STATE_CHANGE = 0.3, CHANGE_QUANTILE = 0.99;
/* Below this relative noise, the raw samples are more accurate than smoothed ones. */
static const double NOISE_THRESHOLD = 1e-4;
/* Weight of a smoothed time derivative: it only regularizes the hidden state toward that derivative. */
static const double UNMEASURED_WEIGHT = 0.01;
/* Minimum scale of a derivative, relative to stddev / axis length^order; a constant field would have scale 0. */
static const double MIN_RELATIVE_SCALE = 1e-4;

static eqf_status smooth_feature(const double **out, const eqf_dataset *data, const size_t *columns,
                                 eqf_spline_smoother *smoother, size_t run, eqf_jet jet)
{
    jet.field = columns[jet.field];
    const eqf_field *field = &data->fields[jet.field];
    if (eqf_get_total_order(jet.orders) || field->noise.sigma > NOISE_THRESHOLD * field->stddev)
        return eqf_evaluate_smoothed_jet(out, smoother, run, jet);
    *out = data->runs[run].values[jet.field];
    return EQF_OK;
}

eqf_status eqf_smooth_trajectory(eqf_trajectory_data *out, const eqf_neural_dynamics *s, const eqf_dataset *data,
                                 const size_t *columns, eqf_spline_smoother *smoother, size_t run, eqf_arena *arena)
{
    *out = (eqf_trajectory_data){.snapshot_size = eqf_get_snapshot_size(&data->runs[run])};
    memcpy(out->axes, data->runs[run].axes, sizeof out->axes);
    EQF_ALLOC(out->values, s->state_count + s->input_count, arena);
    for (size_t q = 0; q < s->state_count + s->input_count; q++)
        EQF_TRY(smooth_feature(&out->values[q], data, columns, smoother, run, eqf_get_feature_jet(s, q)));
    return EQF_OK;
}

static eqf_status assign_fields(eqf_training_set *set, eqf_neural_dynamics *s, eqf_arena *arena)
{
    const eqf_dataset *data = set->data;
    eqf_network_variables selected;
    EQF_TRY(eqf_select_network_variables(&selected, data, arena));
    set->columns = selected.columns;
    s->variables = selected.variables;
    s->field_count = selected.field_count;
    s->input_count = selected.input_count;
    s->space_axis_count = data->axis_count - 1;
    for (size_t a = 1; a < data->axis_count; a++) {
        eqf_axis axis = data->runs[0].axes[a];
        s->spacing[a] = eqf_get_axis_extent(axis) / (double)(axis.count - 1);
    }
    return eqf_initialize_stepper_layout(s, arena);
}

static eqf_jet differentiate_in_time(eqf_jet jet)
{
    jet.orders.by_axis[0]++;
    return jet;
}

static eqf_status add_trajectory(eqf_training_set *set, const eqf_neural_dynamics *s, eqf_spline_smoother *smoother,
                                 size_t run, eqf_arena *arena)
{
    eqf_training_trajectory *trajectory = &set->trajectories[set->trajectory_count++];
    trajectory->run = run;
    EQF_TRY(eqf_smooth_trajectory(&trajectory->smoothed, s, set->data, set->columns, smoother, run, arena));
    EQF_ALLOC(trajectory->time_derivatives, s->state_count, arena);
    for (size_t i = 0; i < s->state_count; i++)
        EQF_TRY(smooth_feature(&trajectory->time_derivatives[i], set->data, set->columns, smoother, run,
                               differentiate_in_time(eqf_get_feature_jet(s, i))));
    return EQF_OK;
}

/* Derivatives are scaled without centering, which preserves their signs. */
static eqf_status compute_scaling(eqf_scaling *out, const eqf_training_set *set, eqf_spline_smoother *smoother,
                                  eqf_jet jet)
{
    const eqf_field *field = &set->data->fields[set->columns[jet.field]];
    double stddev = eqf_get_variation(field), sum = 0, count = 0;
    *out = (eqf_scaling){field->mean, stddev};
    if (!eqf_get_total_order(jet.orders))
        return EQF_OK;
    for (const eqf_training_trajectory *trajectory = set->trajectories;
         trajectory < set->trajectories + set->trajectory_count; trajectory++) {
        const double *values;
        size_t size = set->data->runs[trajectory->run].size;
        EQF_TRY(smooth_feature(&values, set->data, set->columns, smoother, trajectory->run, jet));
        sum += eqf_dot(values, values, size);
        count += (double)size;
    }
    for (size_t a = 0; a < set->data->axis_count; a++) {
        eqf_axis axis = set->trajectories[0].smoothed.axes[a];
        stddev /= pow(eqf_get_axis_extent(axis), jet.orders.by_axis[a]);
    }
    *out = (eqf_scaling){0, fmax(sqrt(sum / count), MIN_RELATIVE_SCALE * stddev)};
    return EQF_OK;
}

static eqf_status compute_scalings(eqf_training_set *set, eqf_neural_dynamics *s, eqf_spline_smoother *smoother)
{
    for (size_t f = 0; f < s->feature_count; f++)
        EQF_TRY(compute_scaling(&s->scalings[f], set, smoother, eqf_get_feature_jet(s, f)));
    for (size_t i = 0; i < s->state_count; i++) {
        eqf_scaling derivative_scaling;
        EQF_TRY(compute_scaling(&derivative_scaling, set, smoother, differentiate_in_time(eqf_get_feature_jet(s, i))));
        s->rhs_scales[i] = derivative_scaling.scale;
    }
    double sum = 0, count = 0;
    for (const eqf_training_trajectory *trajectory = set->trajectories;
         trajectory < set->trajectories + set->trajectory_count; trajectory++)
        for (size_t f = 0; f < s->field_count; f++) {
            const eqf_run *run = &set->data->runs[trajectory->run];
            for (size_t i = 0; i < run->size; i++, count++)
                sum += pow((run->values[set->columns[f]][i] - trajectory->smoothed.values[f][i]) / s->scalings[f].scale,
                           2);
        }
    set->relative_noise = sqrt(sum / count);
    return EQF_OK;
}

/* Number of sampling intervals between retained snapshots. */
static eqf_status select_decimation_stride(double *out, const eqf_training_set *set, const eqf_neural_dynamics *s,
                                           double step)
{
    EQF_SCRATCH(scratch);
    double *changes = NULL;
    size_t count = 0, min_time_count = SIZE_MAX;
    for (const eqf_training_trajectory *trajectory = set->trajectories;
         trajectory < set->trajectories + set->trajectory_count; trajectory++) {
        const double *t = trajectory->smoothed.axes[0].coords;
        min_time_count = EQF_MIN(min_time_count, trajectory->smoothed.axes[0].count);
        for (size_t i = 1; i < trajectory->smoothed.axes[0].count; i++) {
            double max_change = 0;
            for (size_t q = 0; q < s->state_count + s->input_count; q++)
                max_change =
                    fmax(max_change, fabs(trajectory->smoothed.values[q][i] - trajectory->smoothed.values[q][i - 1]) /
                                         s->scalings[q].scale);
            EQF_PUSH(changes, count, scratch, max_change * step / (t[i] - t[i - 1]));
        }
    }
    double max_stride =
        fmin(MAX_STATE_CHANGE / eqf_compute_quantile(changes, count, CHANGE_QUANTILE), (double)min_time_count / 4);
    double target_count = TARGET_SNAPSHOT_COUNT * (s->state_count > EQF_MAX_GAUSS_NEWTON_STATES ? 4 : 1);
    *out = fmax(1, fmin(floor(max_stride), ceil((double)count / target_count)));
    return EQF_OK;
}

/* Selects snapshots by time, not by index, so that they stay on a discrete map's grid where some are missing. */
static eqf_status decimate_trajectory(eqf_training_trajectory *trajectory, double step, double stride, bool is_uniform,
                                      eqf_arena *arena)
{
    eqf_axis time = trajectory->smoothed.axes[0];
    EQF_ALLOC(trajectory->time_indices, time.count, arena);
    EQF_ALLOC(trajectory->times, time.count, arena);
    for (size_t i = 0; i < time.count; i++)
        if (fmod(is_uniform ? round((time.coords[i] - time.coords[0]) / step) : (double)i, stride) == 0) {
            trajectory->time_indices[trajectory->snapshot_count] = i;
            trajectory->times[trajectory->snapshot_count++] = time.coords[i];
        }
    return EQF_OK;
}

eqf_status eqf_create_training_set(eqf_training_set *out, eqf_neural_dynamics *s, const eqf_dataset *data,
                                   eqf_spline_smoother *smoother, eqf_arena *arena)
{
    *out = (eqf_training_set){.data = data};
    double step, stride = 1, min_cosine;
    bool is_uniform;
    EQF_TRY(eqf_estimate_sampling_interval(&step, &is_uniform, data));
    EQF_TRY(assign_fields(out, s, arena));
    EQF_ALLOC(out->trajectories, data->run_count, arena);
    for (size_t r = 0; r < data->run_count; r++)
        if (data->runs[r].axes[0].count > 1)
            EQF_TRY(add_trajectory(out, s, smoother, r, arena));
    EQF_TRY(compute_scalings(out, s, smoother));
    if (!s->space_axis_count)
        EQF_TRY(select_decimation_stride(&stride, out, s, step));
    for (size_t i = 0; i < out->trajectory_count; i++)
        EQF_TRY(decimate_trajectory(&out->trajectories[i], step, stride, is_uniform, arena));
    s->step = out->step = stride * step;
    return eqf_get_stepper_ops(s)->has_conjugate_pairs ? eqf_pair_states(s->pairs, &min_cosine, data) : EQF_OK;
}

double eqf_get_measured_state(double *weight, const eqf_training_set *set, const eqf_neural_dynamics *s,
                              const eqf_training_trajectory *trajectory, size_t state, size_t snapshot,
                              size_t grid_index)
{
    size_t time_index = trajectory->time_indices[snapshot], size = trajectory->smoothed.snapshot_size;
    const double *smoothed = trajectory->smoothed.values[state];
    *weight = UNMEASURED_WEIGHT;
    if (state >= s->field_count)
        return smoothed[time_index * size + grid_index];
    const eqf_run *run = &set->data->runs[trajectory->run];
    size_t first = snapshot ? (trajectory->time_indices[snapshot - 1] + time_index) / 2 + 1 : 0;
    size_t last = snapshot + 1 < trajectory->snapshot_count ? (time_index + trajectory->time_indices[snapshot + 1]) / 2
                                                            : time_index;
    double sum = 0, weight_sum = 0;
    for (size_t i = first * size + grid_index; i <= last * size + grid_index; i += size) {
        double w = eqf_get_weight(run, set->columns[state], i);
        sum += w * (run->values[set->columns[state]][i] - smoothed[i]);
        weight_sum += w;
    }
    *weight = weight_sum / (double)(last + 1 - first);
    return smoothed[time_index * size + grid_index] + (weight_sum > 0 ? sum / weight_sum : 0);
}
