#include "simulate/predictive_interval.h"

#include <gsl/gsl_sort_double.h>
#include <gsl/gsl_statistics_double.h>

static size_t collect_finite_values(double *out, const eqf_prediction *samples, size_t count, size_t field,
                                    size_t point)
{
    size_t finite_count = 0;
    for (size_t k = 0; k < count; k++) {
        out[finite_count] = samples[k].values[field][point];
        finite_count += isfinite(out[finite_count]) != 0;
    }
    return finite_count;
}

size_t eqf_sort_sample_values(double *sorted, const eqf_prediction *samples, size_t count, size_t field, size_t point)
{
    size_t finite_count = collect_finite_values(sorted, samples, count, field, point);
    gsl_sort(sorted, 1, finite_count);
    return finite_count;
}

/* A further sample is below the k-th of n with the probability k / (n + 1). Returns the fractional index of an end. */
static double locate_interval_end(size_t count, double level, int side)
{
    return fmax(fmin((1 + (side ? level : -level)) / 2 * (double)(count + 1), (double)count) - 1, 0);
}

void eqf_compute_predictive_interval(double interval[2], const double *sorted, size_t count, double level)
{
    for (int side = 0; side < 2; side++) {
        double position = locate_interval_end(count, level, side);
        size_t below = (size_t)position, above = (size_t)ceil(position);
        interval[side] = count ? sorted[below] + (position - (double)below) * (sorted[above] - sorted[below]) : NAN;
    }
}

/* Sorts only the two tails that eqf_compute_predictive_interval reads. */
static void sort_tails(double *values, size_t count, double level)
{
    size_t tail_count = (size_t)locate_interval_end(count, level, 0) + 3;
    if (2 * tail_count >= count) {
        gsl_sort(values, 1, count);
        return;
    }
    gsl_stats_select(values, 1, count, tail_count);
    gsl_stats_select(values + tail_count, 1, count - tail_count, count - 2 * tail_count);
    gsl_sort(values, 1, tail_count);
    gsl_sort(values + count - tail_count, 1, tail_count);
}

/* The two expectations are merged, so that a nearly divergent sample does not cancel between them. */
double eqf_compute_crps(const double *sorted, size_t count, double measured)
{
    if (count < 2)
        return count ? fabs(*sorted - measured) : NAN;
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += fabs(sorted[k] - measured) * (double)(sorted[k] > measured ? count - 1 - k : k);
    return 2 * sum / (double)(count * (count - 1));
}

eqf_status eqf_predict_intervals(eqf_prediction bounds[2], double level, const eqf_predictor *predictor,
                                 const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena)
{
    enum { MAX_BATCHES = 16, MAX_FIELD_BATCHES = 4, TARGET_VALUE_COUNT = 1 << 23 };
    EQF_SCRATCH(scratch);
    size_t size = problem->axes[0].count * problem->snapshot_size,
           field_count = predictor->signature.variables.field_count, diverged_count = 0,
           count = EQF_SAMPLE_BATCH_SIZE * (size_t)(problem->snapshot_size > 1 ? MAX_FIELD_BATCHES : MAX_BATCHES);
    count = EQF_MAX(EQF_MIN(count, TARGET_VALUE_COUNT / (size * field_count)), eqf_count_required_samples(level));
    eqf_prediction *samples;
    EQF_TRY(eqf_draw_predictive_samples(&samples, count, predictor, problem, options, scratch));
    EQF_NEW(double, sorted, count, scratch);
    for (int side = 0; side < 2; side++)
        EQF_TRY(eqf_allocate_prediction(&bounds[side], &predictor->signature, size, arena));
    for (size_t f = 0; f < field_count; f++)
        for (size_t i = 0; samples->values[f] && i < size; i++) {
            double interval[2];
            size_t finite_count = collect_finite_values(sorted, samples, count, f, i);
            sort_tails(sorted, finite_count, level);
            eqf_compute_predictive_interval(interval, sorted, finite_count, level);
            bounds[0].values[f][i] = interval[0], bounds[1].values[f][i] = interval[1];
            diverged_count = EQF_MAX(diverged_count, count - finite_count);
            EQF_TRY(i % EQF_SAMPLE_BATCH_SIZE ? EQF_OK : eqf_check_cancellation());
        }
    if (diverged_count == count)
        return EQF_FAIL(EQF_NUMERICAL, "all %zu predictive samples diverge", count);
    if (diverged_count)
        EQF_PUSH(bounds->notes.items, bounds->notes.count, arena,
                 eqf_format(arena, "%zu of %zu predictive samples diverge, and the intervals omit them.",
                            diverged_count, count));
    return EQF_OK;
}
