#include "likelihood/state_dependence.h"
#include "base/thresholds.h"
#include "likelihood/residual_test.h"
#include "weakform/regression.h"

#include <gsl/gsl_cdf.h>
#include <gsl/gsl_statistics_double.h>

enum { MAX_POINTS = 2000, NEIGHBOR_COUNT = 6, MAX_STEP_SAMPLES = 6000, BIN_COUNT = 24 };
static const double MAX_POLE = 0.95;

/* The nearest of the rows before `row`, which has at least NEIGHBOR_COUNT before it. */
static void find_earlier_neighbors(size_t *neighbors, eqf_matrix points, size_t row)
{
    double distances[NEIGHBOR_COUNT];
    for (size_t i = 0; i < NEIGHBOR_COUNT; i++)
        distances[i] = INFINITY, neighbors[i] = i;
    for (size_t other = 0; other < row; other++) {
        double distance = 0;
        for (size_t d = 0; d < points.column_count; d++)
            distance += pow(EQF_AT(points, row, d) - EQF_AT(points, other, d), 2);
        if (!(distance < distances[NEIGHBOR_COUNT - 1]))
            continue;
        size_t i = NEIGHBOR_COUNT - 1;
        for (; i && distances[i - 1] > distance; i--)
            distances[i] = distances[i - 1], neighbors[i] = neighbors[i - 1];
        distances[i] = distance, neighbors[i] = other;
    }
}

static eqf_status test_neighbors(bool *is_dependent, const eqf_filter_trace *trace, const double *scales)
{
    EQF_SCRATCH(scratch);
    size_t sample_count = trace->states.column_count, stride = sample_count / MAX_POINTS + 1,
           count = (sample_count - 1) / stride, output_count = trace->residuals.row_count, neighbors[NEIGHBOR_COUNT];
    EQF_NEW_MATRIX(points, count, trace->states.row_count, scratch);
    EQF_NEW_MATRIX(residuals, count, output_count, scratch);
    EQF_NEW(double, sums, output_count, scratch);
    EQF_NEW(double, sums_of_squares, output_count, scratch);
    for (size_t k = 0; k < count; k++) {
        for (size_t d = 0; d < points.column_count; d++)
            EQF_AT(points, k, d) = EQF_AT(trace->states, d, k * stride) / scales[d];
        for (size_t j = 0; j < output_count; j++) {
            double residual = EQF_AT(trace->residuals, j, k * stride + 1);
            EQF_AT(residuals, k, j) = isnan(residual) ? 0 : residual;
        }
    }
    for (size_t k = NEIGHBOR_COUNT; k < count; k++) {
        find_earlier_neighbors(neighbors, points, k);
        for (size_t j = 0; j < output_count; j++) {
            double product = 0;
            for (size_t i = 0; i < NEIGHBOR_COUNT; i++)
                product += EQF_AT(residuals, k, j) * EQF_AT(residuals, neighbors[i], j);
            sums[j] += product, sums_of_squares[j] += product * product;
        }
    }
    *is_dependent = false;
    for (size_t j = 0; j < output_count; j++)
        *is_dependent |= sums[j] > gsl_cdf_ugaussian_Qinv(EQF_SIGNIFICANCE_LEVEL) * sqrt(sums_of_squares[j]);
    return EQF_OK;
}

/* The score test for adding a step function of `state` to the drift of `output`. The filter forgets an error of the
 * drift by the factor `pole` for each sample, so a small one accumulates in the innovations. */
static eqf_status test_step_function(bool *is_dependent, const eqf_filter_trace *trace, size_t output, size_t state,
                                     double pole)
{
    EQF_SCRATCH(scratch);
    size_t count = EQF_MIN(trace->states.column_count, MAX_STEP_SAMPLES);
    const double *states = eqf_get_row(trace->states, state), *residuals = eqf_get_row(trace->residuals, output);
    double low, high, sensitivities[BIN_COUNT] = {0};
    gsl_stats_minmax(&low, &high, states, 1, count);
    EQF_NEW_MATRIX(rows, count, BIN_COUNT + 1, scratch);
    EQF_NEW_MATRIX(gram, BIN_COUNT + 1, BIN_COUNT + 1, scratch);
    for (size_t k = 1; k < count && high > low; k++) {
        for (size_t bin = 0; bin < BIN_COUNT; bin++)
            sensitivities[bin] = sensitivities[bin] > 1e-30 ? pole * sensitivities[bin] : 0;
        sensitivities[(size_t)fmin(BIN_COUNT * (states[k - 1] - low) / (high - low), BIN_COUNT - 1)]++;
        if (isnan(residuals[k]))
            continue;
        memcpy(eqf_get_row(rows, k), sensitivities, sizeof sensitivities);
        EQF_AT(rows, k, BIN_COUNT) = residuals[k];
    }
    eqf_regression regression;
    eqf_compute_gram(gram, rows, EQF_TRANSPOSE, 0);
    double sum_squares = EQF_AT(gram, BIN_COUNT, BIN_COUNT);
    EQF_TRY(eqf_create_regression(&regression, gram, BIN_COUNT, 1, NULL, scratch));
    *is_dependent = sum_squares - regression.target_norm2 > gsl_cdf_chisq_Qinv(EQF_SIGNIFICANCE_LEVEL, BIN_COUNT);
    return EQF_OK;
}

eqf_status eqf_test_state_dependence(bool *is_dependent, const eqf_filter_trace *trace, const double *scales,
                                     const double *noises)
{
    EQF_TRY(test_neighbors(is_dependent, trace, scales));
    for (size_t j = 0; j < trace->residuals.row_count; j++) {
        double rms = eqf_compute_rms(eqf_get_row(trace->innovations, j), trace->innovations.column_count);
        for (size_t d = 0; d < trace->states.row_count && !*is_dependent; d++)
            EQF_TRY(test_step_function(is_dependent, trace, j, d, fmin(pow(noises[j] / rms, 2), MAX_POLE)));
    }
    return EQF_OK;
}
