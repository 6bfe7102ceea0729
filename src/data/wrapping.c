#include "data/wrapping.h"
#include "data/preprocess.h"
#include "data/summary.h"

/* A tolerance on the ends of the range, in standard deviations of the noise. */
static const double MAX_NOISE_SIGMAS = 5;
/* The mean second difference across the wraps, in periods. That of independent angles is 0.25. */
static const double MAX_ROUGHNESS = 0.08;

/* Nor may it stand out from the second differences elsewhere, as it does for a square wave of nearly a period. */
static const double MAX_ROUGHNESS_RATIO = 4;
/* The precision of the period in a file, in periods. */
static const double PERIOD_TOLERANCE = 1e-3;

static bool is_smooth_across_wraps(const eqf_dataset *data, size_t f, double period)
{
    double roughness = 0, wrap_count = 0, other_sum_squares = 0, other_count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        double previous = NAN, previous_change = NAN;
        for (size_t i = 0; i < run->size; i++) {
            if (eqf_get_weight(run, f, i) == 0)
                continue;
            double change = run->values[f][i] - previous;
            if (fabs(change) > period / 2 && !isnan(previous_change))
                roughness += fabs(remainder(change - previous_change, period)), wrap_count++;
            else if (fabs(previous_change) <= period / 2)
                other_sum_squares += pow(change - previous_change, 2), other_count++;
            previous = run->values[f][i], previous_change = change;
        }
    }
    double expected = other_count > 0 ? sqrt(other_sum_squares / other_count) : INFINITY;
    return roughness <
           fmin(MAX_ROUGHNESS * period, MAX_ROUGHNESS_RATIO * expected + PERIOD_TOLERANCE * period) * wrap_count;
}

eqf_wrap_range eqf_detect_wrap_range(const eqf_dataset *data, size_t field)
{
    static const eqf_wrap_range ranges[] = {{-M_PI, 2 * M_PI}, {0, 2 * M_PI}, {-180, 360}, {0, 360}};
    const eqf_field *f = &data->fields[field];
    for (size_t k = 0; data->axis_count == 1 && !f->is_input && k < EQF_COUNT(ranges); k++) {
        double period = ranges[k].period,
               tolerance = fmin(MAX_NOISE_SIGMAS * f->noise.sigma + PERIOD_TOLERANCE * period, period / 4);
        if (f->min > ranges[k].low - tolerance && f->max < ranges[k].low + period + tolerance &&
            f->max - f->min > (1 - 2 * MAX_ROUGHNESS) * period && is_smooth_across_wraps(data, field, period))
            return ranges[k];
    }
    return (eqf_wrap_range){0};
}

/* Moves each sample of `copy` to the turn of the last one that `data` does not flag as an outlier. */
static eqf_status unwrap_run(eqf_dataset *copy, eqf_change_points *points, const eqf_dataset *data, size_t r, size_t f,
                             double period, eqf_arena *arena)
{
    double *values = copy->runs[r].values[f], shift = 0;
    for (size_t i = 0, last = SIZE_MAX; i < copy->runs[r].size; i++) {
        double next_shift = last == SIZE_MAX ? 0 : period * round((values[last] - values[i]) / period);
        values[i] += next_shift;
        if (eqf_get_weight(&data->runs[r], f, i) == 0)
            continue;
        if (next_shift != shift)
            EQF_PUSH(points->items, points->count, arena, eqf_create_change_point(EQF_WRAP, data, r, f, last, i));
        last = i, shift = next_shift;
    }
    return EQF_OK;
}

eqf_status eqf_unwrap_dataset(const eqf_dataset **out, eqf_change_points *points, const eqf_dataset *data,
                              const eqf_wrap_range *ranges, eqf_arena *arena)
{
    eqf_dataset *copy = NULL;
    for (size_t f = 0; f < data->field_count; f++)
        for (size_t r = 0; ranges[f].period > 0 && r < data->run_count; r++) {
            if (!copy)
                EQF_TRY(eqf_copy_measurements(&copy, data, arena));
            copy->fields[f].period = ranges[f].period;
            EQF_TRY(unwrap_run(copy, points, data, r, f, ranges[f].period, arena));
        }
    *out = copy ? copy : data;
    if (!copy)
        return EQF_OK;
    EQF_TRY(eqf_preprocess_dataset(copy));
    copy->summary = eqf_format_dataset_summary(copy);
    return EQF_CHECK_ARENA(&copy->arena);
}
