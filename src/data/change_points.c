#include "data/change_points.h"

enum { NEIGHBOR_RADIUS = 9, MIN_NEIGHBOR_COUNT = 6 };
/* In standard deviations of the noise. */
static const double MIN_SIGNIFICANCE = 6;
/* The ratio of a jump's third difference to its neighbors', and of a step to the changes beside it. */
static const double JUMP_CONTRAST = 8, STEP_CONTRAST = 4;
/* The third differences beside a jump are -1/2 of its own. Beside an outlier one is as large, and beside a kink one is
 * 0. */
static const double MIN_ADJACENT_RATIO = 0.15, MAX_ADJACENT_RATIO = 0.75;
/* Of the field's range. Smaller steps are quantization, and smaller jumps the error of a solver. */
static const double MIN_STEP_FRACTION = 0.03, MIN_JUMP_FRACTION = 0.005;
/* Across a longer interval than this many of its neighbors, any change may be smooth. */
static const double MAX_INTERVAL_RATIO = 3.5;

eqf_change_point eqf_create_change_point(eqf_change_point_kind kind, const eqf_dataset *data, size_t run, size_t field,
                                         size_t before, size_t after)
{
    const double *times = data->runs[run].axes[0].coords;
    return (eqf_change_point){
        kind, run, field, before, after, (times[before] + times[after]) / 2, .velocity_field = data->field_count};
}

static int compare_change_points(const void *left, const void *right)
{
    const eqf_change_point *a = left, *b = right;
    if (a->run != b->run)
        return a->run < b->run ? -1 : 1;
    return a->time != b->time ? (a->time < b->time ? -1 : 1) : (a->field > b->field) - (a->field < b->field);
}

void eqf_sort_change_points(eqf_change_points *points)
{
    if (points->count)
        qsort(points->items, points->count, sizeof *points->items, compare_change_points);
}

static double get_min_step(const eqf_field *field)
{
    return fmax(MIN_SIGNIFICANCE * M_SQRT2 * field->noise.sigma, MIN_STEP_FRACTION * (field->max - field->min));
}

eqf_status eqf_find_input_steps(eqf_change_points *points, const eqf_dataset *data, size_t field, eqf_arena *arena)
{
    double min_step = get_min_step(&data->fields[field]);
    for (size_t r = 0; r < data->run_count; r++) {
        const double *u = data->runs[r].values[field];
        for (size_t i = 0, count = data->runs[r].size; i + 1 < count; i++) {
            double step = fabs(u[i + 1] - u[i]);
            if (step > min_step && (!i || step > STEP_CONTRAST * fabs(u[i] - u[i - 1])) &&
                (i + 2 == count || step > STEP_CONTRAST * fabs(u[i + 2] - u[i + 1])))
                EQF_PUSH(points->items, points->count, arena,
                         eqf_create_change_point(EQF_INPUT_STEP, data, r, field, i, i + 1));
        }
    }
    return EQF_OK;
}

bool eqf_is_at_input_change(const eqf_change_point *point, const eqf_dataset *data)
{
    const eqf_run *run = &data->runs[point->run];
    for (size_t f = 0; f < data->field_count; f++)
        for (size_t i = EQF_MAX(point->before, 1) - 1;
             data->fields[f].is_input && i <= point->after && i + 1 < run->size; i++)
            if (fabs(run->values[f][i + 1] - run->values[f][i]) > get_min_step(&data->fields[f]))
                return true;
    return false;
}

/* The change over an interval less what the slopes of its two neighbors predict, at unit gain for noise of weight 1.
 * `samples` holds the four indices. */
static double compute_excess_change(const eqf_run *run, size_t field, const size_t *samples)
{
    const double *t = run->axes[0].coords;
    double interval = t[samples[2]] - t[samples[1]], left = interval / (2 * (t[samples[1]] - t[samples[0]])),
           right = interval / (2 * (t[samples[3]] - t[samples[2]]));
    double weights[] = {left, -1 - left, 1 + right, -right}, sum = 0, variance = 0;
    for (size_t k = 0; k < 4; k++) {
        sum += weights[k] * run->values[field][samples[k]];
        variance += weights[k] * weights[k];
    }
    return sum * sqrt(eqf_get_weight(run, field, samples[1]) / variance);
}

static bool is_isolated_excess(const double *excesses, size_t index, size_t count, double noise)
{
    double magnitude = fabs(excesses[index]), sum_squares = 0, neighbor_count = 0;
    for (size_t k = index - EQF_MIN(index, NEIGHBOR_RADIUS); k <= index + NEIGHBOR_RADIUS && k < count; k++)
        if (k + 1 < index || k > index + 1)
            sum_squares += excesses[k] * excesses[k], neighbor_count++;
        else if (k != index && !(-excesses[k] / excesses[index] > MIN_ADJACENT_RATIO &&
                                 fabs(excesses[k]) < MAX_ADJACENT_RATIO * magnitude))
            return false;
    return neighbor_count >= MIN_NEIGHBOR_COUNT &&
           pow(magnitude / JUMP_CONTRAST, 2) > sum_squares / neighbor_count - noise * noise;
}

static eqf_status find_run_jumps(eqf_change_points *points, const eqf_dataset *data, size_t r, size_t f,
                                 eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_run *run = &data->runs[r];
    const double *t = run->axes[0].coords;
    double noise = eqf_get_noise_scale(&data->fields[f]),
           threshold = fmax(MIN_SIGNIFICANCE * noise, MIN_JUMP_FRACTION * (data->fields[f].max - data->fields[f].min));
    size_t count = 0;
    EQF_NEW(size_t, samples, run->size, scratch);
    EQF_NEW(double, excesses, run->size, scratch);
    for (size_t i = 0; i < run->size; i++)
        if (eqf_get_weight(run, f, i) > 0)
            samples[count++] = i;
    for (size_t k = 0; k + 3 < count; k++)
        excesses[k] = compute_excess_change(run, f, samples + k);
    for (size_t k = 1; k + 4 < count; k++) {
        if (fabs(excesses[k]) <= threshold || !is_isolated_excess(excesses, k, count - 3, noise))
            continue;
        eqf_change_point point = eqf_create_change_point(EQF_JUMP, data, r, f, samples[k + 1], samples[k + 2]);
        double interval = t[point.after] - t[point.before],
               neighbor_interval = (t[samples[k + 4]] - t[samples[k - 1]] - interval) / 4;
        if (interval < MAX_INTERVAL_RATIO * neighbor_interval && !eqf_is_at_input_change(&point, data))
            EQF_PUSH(points->items, points->count, arena, point);
    }
    return EQF_OK;
}

eqf_status eqf_find_jumps(eqf_change_points *points, const eqf_dataset *data, size_t field, eqf_arena *arena)
{
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(find_run_jumps(points, data, r, field, arena));
    return EQF_OK;
}
