#include "likelihood/residual_deviance.h"
#include "base/thresholds.h"
#include "expr/grammar.h"

enum { MAX_LEVELS = 64 };

/* Cumulative over the octaves, from the highest frequency. */
typedef struct {
    double counts[MAX_LEVELS + 1], sum_squares[MAX_LEVELS + 1];
    size_t level_count;
} haar_spectrum;

/* Overwrites the values. The last of an odd number is a coefficient of its level. */
static void compute_haar_spectrum(haar_spectrum *out, double *values, size_t count)
{
    *out = (haar_spectrum){0};
    for (; count; count /= 2, out->level_count++) {
        double sum_squares = count % 2 ? values[count - 1] * values[count - 1] : 0;
        for (size_t i = 0; i < count / 2; i++) {
            double difference = values[2 * i] - values[2 * i + 1];
            values[i] = M_SQRT1_2 * (values[2 * i] + values[2 * i + 1]);
            sum_squares += 0.5 * difference * difference;
        }
        size_t coefficient_count = count - count / 2;
        out->counts[out->level_count + 1] = out->counts[out->level_count] + (double)coefficient_count;
        out->sum_squares[out->level_count + 1] = out->sum_squares[out->level_count] + sum_squares;
    }
}

/* Dynamic programming over the band edges. */
static double minimize_over_bands(const haar_spectrum *spectrum, double min_variance, double band_cost)
{
    double deviances[MAX_LEVELS + 1] = {0}, variances[MAX_LEVELS + 1] = {0};
    for (size_t end = 1; end <= spectrum->level_count; end++)
        for (size_t first = 0; first < end; first++) {
            double count = spectrum->counts[end] - spectrum->counts[first],
                   sum_squares = spectrum->sum_squares[end] - spectrum->sum_squares[first],
                   variance = fmax(sum_squares / count, fmax(min_variance, variances[first]));
            double deviance = deviances[first] + count * log(2 * M_PI * variance) + sum_squares / variance +
                              log1p(0.5 * count * EQF_PRIOR_WIDTH * EQF_PRIOR_WIDTH) + (first ? band_cost : 0);
            if (!first || deviance < deviances[end])
                deviances[end] = deviance, variances[end] = variance;
        }
    return deviances[spectrum->level_count];
}

eqf_status eqf_compute_residual_deviance(double *deviance, const double *residuals, size_t count, size_t stride,
                                         double min_variance)
{
    EQF_SCRATCH(scratch);
    const eqf_grammar *grammar;
    haar_spectrum spectrum;
    size_t present_count = 0;
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_NEW(double, values, count, scratch);
    for (size_t i = 0; i < count; i++)
        if (!isnan(residuals[i * stride]))
            values[present_count++] = residuals[i * stride];
    compute_haar_spectrum(&spectrum, values, present_count);
    *deviance =
        minimize_over_bands(&spectrum, min_variance, 2 * log((double)spectrum.level_count / grammar->discrepancy));
    return EQF_OK;
}
