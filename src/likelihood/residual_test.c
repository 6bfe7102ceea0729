#include "likelihood/residual_test.h"
#include "base/thresholds.h"
#include "linalg/dense.h"

#include <gsl/gsl_cdf.h>

enum { MAX_TEST_LAGS = 24, MAX_BLOCK_COUNT = 1024, MAX_UNCORRECTED_FIELDS = 12 };

/* The p-value of the Box-Pierce statistic, in excess of that of negligible correlations. */
static double run_portmanteau_test(const double *values, size_t count, size_t present_count)
{
    size_t lag_count = EQF_MIN(MAX_TEST_LAGS, count / 4);
    double sum_squares = eqf_dot(values, values, count), statistic = 0;
    for (size_t lag = 1; lag <= lag_count; lag++)
        statistic +=
            pow(eqf_dot(values, values + lag, count - lag) / sum_squares, 2) * (double)count / (double)(count - lag);
    double excess = (statistic - (double)lag_count * pow(EQF_NEGLIGIBLE_CORRELATION, 2)) * (double)present_count;
    return !(excess > 0) ? 1 : gsl_cdf_chisq_Q(excess, (double)lag_count);
}

/* Sums the autocorrelation up to its first zero crossing, on block sums to bound the cost. Overwrites the values. */
static double compute_correlation_time(double *values, size_t count)
{
    size_t block_size = EQF_MAX((count + MAX_BLOCK_COUNT - 1) / MAX_BLOCK_COUNT, 1),
           block_count = (count + block_size - 1) / block_size;
    double sum_squares = eqf_dot(values, values, count);
    for (size_t i = 0; i < count; i++)
        values[i / block_size] = values[i] + (i % block_size ? values[i / block_size] : 0);
    double total = eqf_dot(values, values, block_count);
    for (size_t lag = 1; lag < block_count; lag++) {
        double product = eqf_dot(values, values + lag, block_count - lag);
        if (product <= 0)
            break;
        total += 2 * product;
    }
    return fmax(total / sum_squares, 1);
}

double eqf_compute_rms(const double *residuals, size_t count)
{
    double sum = 0, present_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(residuals[i]))
            sum += residuals[i] * residuals[i], present_count++;
    return sqrt(sum / fmax(present_count, 1));
}

eqf_status eqf_analyze_residuals(eqf_residual_statistics *out, const double *residuals, size_t count,
                                 double correlation)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, values, count, scratch);
    EQF_NEW(double, prewhitened, count, scratch);
    *out = (eqf_residual_statistics){.is_white = true, .p_value = 1, .correlation_time = 1};
    for (size_t i = 0; i < count; i++) {
        out->count += !isnan(residuals[i]);
        values[i] = isnan(residuals[i]) ? 0 : residuals[i];
        prewhitened[i] = isnan(residuals[i]) || !i ? values[i] : values[i] - correlation * values[i - 1];
    }
    if (!out->count)
        return EQF_OK;
    out->rms = eqf_compute_rms(residuals, count);
    out->p_value = run_portmanteau_test(prewhitened, count, out->count);
    if (out->p_value < EQF_SIGNIFICANCE_LEVEL && correlation != 0)
        out->p_value = fmax(out->p_value, run_portmanteau_test(values, count, out->count));
    out->is_white = out->p_value >= EQF_SIGNIFICANCE_LEVEL;
    if (!out->is_white || correlation > 0)
        out->correlation_time = compute_correlation_time(values, count);
    return EQF_OK;
}

bool eqf_is_within_noise(double stddev, size_t count, const eqf_field *field)
{
    return stddev <= (EQF_NOISE_TOLERANCE + EQF_MIN_Z_SCORE / sqrt((double)count)) * eqf_get_noise_scale(field);
}

bool eqf_passes_as_noise(double stddev, const eqf_residual_statistics *statistics, const eqf_field *field)
{
    bool is_quantized = field->noise.quantization_step > 2 * field->noise.sigma;
    return stddev <= EQF_NOISE_TOLERANCE * field->noise.floor ||
           ((statistics->is_white || is_quantized) && eqf_is_within_noise(stddev, statistics->count, field));
}

size_t eqf_correct_for_multiple_tests(size_t count, size_t field_count)
{
    static const double RELATIVE_VARIANCE = 2; /* of a noise estimate from high-order differences, times the count */
    double squared_z = EQF_MIN_Z_SCORE * EQF_MIN_Z_SCORE;
    return field_count > MAX_UNCORRECTED_FIELDS
               ? (size_t)ceil((double)count * squared_z /
                              (squared_z + 2 * RELATIVE_VARIANCE * log((double)field_count)))
               : count;
}

void eqf_correct_residual_statistics(eqf_residual_statistics *statistics, size_t field_count)
{
    statistics->count = eqf_correct_for_multiple_tests(statistics->count, field_count);
    statistics->is_white |=
        field_count > MAX_UNCORRECTED_FIELDS && statistics->p_value * (double)field_count >= EQF_SIGNIFICANCE_LEVEL;
}
