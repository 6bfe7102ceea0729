/* Imputation of missing values by smoothing along every axis; the estimate with the lowest variance dominates. */
#include "data/preprocess.h"
#include "data/whittaker.h"

/* An imputed value is unreliable if its standard error exceeds both of these multiples of sigma and of the field's
 * stddev. */
static const double MAX_RELIABLE_SIGMAS = 2, MAX_RELIABLE_FRACTION = 3e-3;

typedef struct {
    double *values;
    float *variances; /* relative to the field's variance */
} imputation;

static bool has_gap(const eqf_whittaker_smoother *smoother)
{
    size_t i = 0;
    while (i < smoother->count && smoother->weights[i] > 0)
        i++;
    return i < smoother->count;
}

/* Errors along different axes are strongly correlated, so estimates are weighted by 1 / variance^2. */
static void merge_estimate(imputation *imputed, size_t sample, double value, double variance)
{
    double previous = imputed->variances[sample],
           weight = isinf(previous) ? 1 : previous * previous / (previous * previous + variance * variance);
    imputed->values[sample] =
        isinf(previous) ? value : imputed->values[sample] + weight * (value - imputed->values[sample]);
    imputed->variances[sample] = (float)fmin(previous, variance);
}

static eqf_status impute_along_axis(imputation *imputed, eqf_dataset *data, size_t f, size_t axis, bool is_first_pass)
{
    EQF_SCRATCH(scratch);
    const eqf_field *field = &data->fields[f];
    eqf_whittaker_smoother smoother;
    double scale, margin = (field->max - field->min) / 4;
    EQF_TRY(eqf_create_whittaker_smoother(&smoother, data, f, axis, scratch));
    EQF_TRY(eqf_tune_whittaker_smoother(&scale, &smoother, false));
    double variance_scale = pow(fmax(scale, field->noise.floor) / fmax(field->stddev, field->noise.floor), 2);
    while (eqf_load_next_grid_line(&smoother, 1)) {
        imputation *current = &imputed[smoother.run];
        for (size_t i = 0; !is_first_pass && current->variances && i < smoother.count; i++)
            smoother.weights[i] = smoother.weights[i] > 0
                                      ? smoother.weights[i]
                                      : !isinf(current->variances[smoother.first_sample + i * smoother.stride]);
        if (!has_gap(&smoother) || !eqf_smooth_grid_line(&smoother))
            continue;
        for (size_t i = 0; i < smoother.count; i++)
            if (smoother.weights[i] == 0 && isfinite(smoother.fit[i]))
                merge_estimate(current, smoother.first_sample + i * smoother.stride,
                               fmin(fmax(smoother.fit[i], field->min - margin), field->max + margin),
                               fmin(fmax(variance_scale * smoother.variance[i], 1e-15), 1e15));
    }
    return EQF_OK;
}

static bool has_unimputed_values(const imputation *imputed, const eqf_dataset *data, size_t f)
{
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0; imputed[r].variances && i < data->runs[r].size; i++)
            if (data->runs[r].weights[f][i] == 0 && isinf(imputed[r].variances[i]))
                return true;
    return false;
}

/* Whether all neighbors of `sample` are missing too. */
static bool is_gap_interior(const eqf_dataset *data, const eqf_run *run, size_t f, size_t sample)
{
    for (size_t a = 0; a < data->axis_count; a++) {
        size_t stride = eqf_get_axis_stride(data, run, a), index = sample / stride % run->axes[a].count;
        if ((index && run->weights[f][sample - stride] > 0) ||
            (index + 1 < run->axes[a].count && run->weights[f][sample + stride] > 0))
            return false;
    }
    return true;
}

/* Fallback where no grid line had enough samples: linear interpolation in time, or else the mean of the run. */
static eqf_status impute_linearly(const imputation *imputed, const eqf_run *run, size_t f)
{
    EQF_SCRATCH(scratch);
    size_t snapshot_size = eqf_get_snapshot_size(run);
    const double *t = run->axes[0].coords;
    double *v = run->values[f], mean = 0, measured_count = 0;
    EQF_NEW(double, times, run->axes[0].count, scratch);
    EQF_NEW(double, values, run->axes[0].count, scratch);
    for (size_t i = 0; i < run->size; i++)
        mean += run->weights[f][i] > 0 ? (v[i] - mean) / ++measured_count : 0;
    for (size_t point = 0; point < snapshot_size; point++) {
        size_t count = 0;
        for (size_t i = point; i < run->size; i += snapshot_size)
            if (run->weights[f][i] > 0)
                times[count] = t[i / snapshot_size], values[count++] = v[i];
        for (size_t i = point; i < run->size; i += snapshot_size)
            if (run->weights[f][i] == 0 && isinf(imputed->variances[i]))
                v[i] =
                    count ? eqf_interpolate_linearly((eqf_axis){times, count}, values, 1, t[i / snapshot_size]) : mean;
    }
    return EQF_OK;
}

eqf_status eqf_impute_missing_values(eqf_dataset *data, size_t f)
{
    EQF_SCRATCH(scratch);
    const eqf_field *field = &data->fields[f];
    EQF_NEW(imputation, imputed, data->run_count, scratch);
    for (size_t r = 0; r < data->run_count; r++) {
        if (!data->runs[r].weights[f])
            continue;
        imputed[r].values = data->runs[r].values[f];
        EQF_ALLOC(imputed[r].variances, data->runs[r].size, scratch);
        for (size_t i = 0; i < data->runs[r].size; i++)
            imputed[r].variances[i] = INFINITY;
    }
    /* Where a missing snapshot intersects a missing sensor, a later pass uses the values imputed by an earlier one. */
    for (size_t pass = 0; pass < data->axis_count && has_unimputed_values(imputed, data, f); pass++)
        for (size_t axis = 0; axis < data->axis_count; axis++)
            EQF_TRY(impute_along_axis(imputed, data, f, axis, !pass));
    double max_variance = pow(fmax(MAX_RELIABLE_SIGMAS * field->noise.sigma / field->stddev, MAX_RELIABLE_FRACTION), 2);
    bool has_unimputed = has_unimputed_values(imputed, data, f);
    for (size_t r = 0; r < data->run_count; r++) {
        const eqf_run *run = &data->runs[r];
        if (imputed[r].variances && has_unimputed)
            EQF_TRY(impute_linearly(&imputed[r], run, f));
        for (size_t i = 0; imputed[r].variances && field->stddev > 0 && i < run->size; i++)
            if (run->weights[f][i] == 0 && imputed[r].variances[i] > max_variance && is_gap_interior(data, run, f, i))
                run->weights[f][i] = EQF_UNRELIABLE_WEIGHT;
    }
    return EQF_OK;
}
