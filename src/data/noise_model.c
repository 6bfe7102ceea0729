/* Estimation of heteroscedastic and AR(1) noise. An undersampled signal can resemble either, so each estimate is
 * checked against a property that only noise has. */
#include "linalg/dense.h"
#include "data/preprocess.h"
#include "data/whittaker.h"

#include <gsl/gsl_cdf.h>

enum { MIN_DIFFERENCES = 60, LAG_ORDER = 6, CORRELATION_GRID_SIZE = 46 };
static const double CORRELATION_STEP = 0.02; /* grid up to 0.9; higher values are not separable from signal */
static const size_t lags[] = {1, 2, 3, 4, 6, 8, 12, 16};
/* Significance levels of the likelihood-ratio tests against homoscedastic and against white noise. */
static const double LEVEL_SIGNIFICANCE = 1e-5, CORRELATION_SIGNIFICANCE = 1e-3;
/* The variance of the log of a mean square of n overlapping differences is about this over n. */
static const double LOG_VARIANCE = 6;
/* Noise differences have the same magnitude at any order, within this factor; signal differences do not. */
static const double MAX_LOWER_ORDER_RATIO = 1.08;
/* Runs whose noise levels differ by this factor are weighted; sampling error in short runs reaches about 2. */
static const double MIN_RUN_NOISE_RATIO = 2.5;
/* A variogram that implies this correlation and still increases at the longest lags indicates a random walk. */
static const double RANDOM_WALK_CORRELATION = 0.85;

/* Noise stddev as a function of the signal level, up to a factor. `baseline` is the constant component. */
typedef struct {
    double exponent, baseline, mean_level;
} variance_function;

static double compute_stddev(variance_function model, double level)
{
    double magnitude = fabs(level) / model.mean_level;
    return sqrt(model.baseline * model.baseline + (model.exponent < 1 ? magnitude : magnitude * magnitude));
}

/* Laplace likelihood with magnitudes clipped at `limit`, which is robust to a few discontinuities. */
static double compute_negative_log_likelihood(variance_function model, const eqf_difference_statistics *differences,
                                              double limit)
{
    double log_sum = 0, scaled_sum = 0;
    for (size_t i = 0; i < differences->count; i++) {
        double stddev = model.exponent > 0 ? compute_stddev(model, differences->levels[i]) : 1;
        log_sum += log(stddev);
        scaled_sum += fmin(differences->magnitudes[i], limit) / stddev;
    }
    return log_sum + (double)differences->count * log(scaled_sum);
}

/* Mean difference magnitude where |level| <= threshold (means[0]) and where it is larger (means[1]). */
static void compute_means_by_level(double means[2], const eqf_difference_statistics *differences, double threshold,
                                   double limit)
{
    double high_sum = 0, total_sum = 0, high_count = 0;
    for (size_t i = 0; i < differences->count; i++) {
        double magnitude = differences->magnitudes[i] < limit ? differences->magnitudes[i] : limit,
               is_high = fabs(differences->levels[i]) > threshold;
        total_sum += magnitude, high_sum += is_high * magnitude, high_count += is_high;
    }
    means[0] = (total_sum - high_sum) / ((double)differences->count - high_count), means[1] = high_sum / high_count;
}

static eqf_status set_weights(eqf_dataset *data, size_t f, size_t axis, variance_function model)
{
    EQF_SCRATCH(scratch);
    eqf_whittaker_smoother smoother;
    double scale;
    EQF_TRY(eqf_create_whittaker_smoother(&smoother, data, f, axis, scratch));
    EQF_TRY(eqf_tune_whittaker_smoother(&scale, &smoother, false));
    while (eqf_load_next_grid_line(&smoother, 1)) {
        const double *levels =
            eqf_smooth_grid_line(&smoother) ? smoother.fit : smoother.values; /* raw levels would bias the weights */
        EQF_TRY(eqf_ensure_weights(data, smoother.run, f));
        for (size_t i = 0; i < smoother.count; i++)
            if (smoother.weights[i] > 0)
                data->runs[smoother.run].weights[f][smoother.first_sample + i * smoother.stride] /=
                    (float)pow(compute_stddev(model, levels[i]), 2);
    }
    return EQF_OK;
}

eqf_status eqf_weight_by_level(double *exponent, eqf_dataset *data, size_t field,
                               const eqf_difference_statistics *differences)
{
    static const double baselines[] = {0.1, 0.2, 0.4, 0.8};
    double mean_level = 0, means[2], lower_order_scale[2], limit = 8 * differences->rms;
    *exponent = 0;
    if (differences->count < MIN_DIFFERENCES || differences->order < EQF_DIFFERENCE_ORDER ||
        differences->rms < 3 * data->fields[field].noise.floor)
        return EQF_OK;
    for (size_t i = 0; i < differences->count; i++)
        mean_level += fabs(differences->levels[i]) / (double)differences->count;
    compute_means_by_level(means, differences, mean_level, limit);
    if (!(means[1] > 1.3 * means[0]))
        return EQF_OK;
    variance_function best = {0};
    double min_cost = compute_negative_log_likelihood(best, differences, limit) -
                      gsl_cdf_chisq_Qinv(LEVEL_SIGNIFICANCE, 1) / 2 - 0.01 * (double)differences->count;
    for (size_t k = 0; k < 2 * EQF_COUNT(baselines); k++) {
        variance_function model = {k % 2 ? 0.5 : 1, baselines[k / 2], mean_level};
        double cost = compute_negative_log_likelihood(model, differences, limit);
        if (cost < min_cost)
            min_cost = cost, best = model;
    }
    EQF_SCRATCH(scratch);
    eqf_difference_statistics lower_order = {differences->axis, LAG_ORDER, .lag = 1};
    EQF_TRY(eqf_compute_difference_statistics(&lower_order, data, field, scratch));
    compute_means_by_level(lower_order_scale, &lower_order, mean_level, limit);
    if (best.exponent == 0 || !(lower_order_scale[1] < MAX_LOWER_ORDER_RATIO * means[1]))
        return EQF_OK;
    *exponent = best.exponent;
    return set_weights(data, field, differences->axis, best);
}

static eqf_status compute_run_difference_rms(double *rms, const eqf_dataset *data, size_t run, size_t field,
                                             size_t axis, size_t order)
{
    EQF_SCRATCH(scratch);
    eqf_dataset single_run = *data;
    eqf_difference_statistics differences = {axis, order, .lag = 1};
    single_run.runs += run, single_run.run_count = 1;
    EQF_TRY(eqf_compute_difference_statistics(&differences, &single_run, field, scratch));
    *rms = differences.count < MIN_DIFFERENCES ? NAN : differences.rms;
    return EQF_OK;
}

eqf_status eqf_weight_by_run(double *ratio, eqf_dataset *data, size_t field, const eqf_difference_statistics *smoothest)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, run_rms, data->run_count, scratch);
    double min_rms = INFINITY, max_rms = 0, noise_floor = data->fields[field].noise.floor, lower_order_scale;
    size_t noisiest_run = 0;
    *ratio = 1;
    for (size_t r = 0; data->run_count > 1 && r < data->run_count; r++) {
        EQF_TRY(compute_run_difference_rms(&run_rms[r], data, r, field, smoothest->axis, EQF_DIFFERENCE_ORDER));
        if (isnan(run_rms[r]))
            return EQF_OK;
        min_rms = fmin(min_rms, run_rms[r] = fmax(run_rms[r], noise_floor));
        if (run_rms[r] > max_rms)
            max_rms = run_rms[r], noisiest_run = r;
    }
    if (max_rms < MIN_RUN_NOISE_RATIO * min_rms)
        return EQF_OK;
    EQF_TRY(compute_run_difference_rms(&lower_order_scale, data, noisiest_run, field, smoothest->axis, LAG_ORDER));
    if (!(lower_order_scale < MAX_LOWER_ORDER_RATIO * max_rms))
        return EQF_OK;
    *ratio = max_rms / min_rms;
    for (size_t r = 0; r < data->run_count; r++) {
        EQF_TRY(eqf_ensure_weights(data, r, field));
        for (size_t i = 0; i < data->runs[r].size; i++)
            data->runs[r].weights[field][i] *= (float)pow(max_rms / run_rms[r], 2);
    }
    return EQF_OK;
}

/* Log mean square time differences at increasing lags, up to the lag at which the signal appears. */
typedef struct {
    double log_variances[EQF_COUNT(lags) + 1], weights[EQF_COUNT(lags) + 1];
    size_t lag_count;
    bool has_marginal; /* the entry after the lags is the marginal variance, estimated from spatial differences */
} variogram;

static eqf_status add_lag(variogram *v, const eqf_dataset *data, size_t field, size_t axis, size_t lag)
{
    EQF_SCRATCH(scratch);
    eqf_difference_statistics differences = {axis, LAG_ORDER, .lag = lag};
    EQF_TRY(eqf_compute_difference_statistics(&differences, data, field, scratch));
    v->log_variances[v->lag_count] = differences.count < MIN_DIFFERENCES ? NAN : 2 * log(differences.rms);
    v->weights[v->lag_count++] = (double)EQF_MIN(differences.count, 2000) / LOG_VARIANCE; /* capped for model error */
    return EQF_OK;
}

static eqf_status add_marginal(variogram *v, const eqf_dataset *data, size_t field)
{
    for (size_t axis = 1; axis < data->axis_count && !v->has_marginal; axis++) {
        variogram spatial = {0};
        EQF_TRY(add_lag(&spatial, data, field, axis, 1));
        EQF_TRY(add_lag(&spatial, data, field, axis, 2));
        if ((v->has_marginal = fabs(spatial.log_variances[1] - spatial.log_variances[0]) < 0.25 &&
                               spatial.log_variances[0] > v->log_variances[0]))
            v->log_variances[v->lag_count] = spatial.log_variances[0], v->weights[v->lag_count] = spatial.weights[0];
    }
    return EQF_OK;
}

/* Noise variance grows at most linearly with the lag, as for a random walk. Signal variance grows as lag^12. */
static eqf_status compute_variogram(variogram *v, const eqf_dataset *data, size_t field)
{
    EQF_TRY(add_lag(v, data, field, 0, lags[0]));
    while (v->lag_count < EQF_COUNT(lags)) {
        size_t k = v->lag_count;
        EQF_TRY(add_lag(v, data, field, 0, lags[k]));
        double log_increase = v->log_variances[k] - v->log_variances[k - 1], standard_error = sqrt(2 / v->weights[k]);
        if (k == 1 && !(log_increase > 0.1 + standard_error)) {
            v->lag_count = 0;
            return EQF_OK;
        }
        if (!(log_increase < log((double)lags[k] / (double)lags[k - 1]) + 0.1 + standard_error)) {
            v->lag_count = k > 3 ? k - 1 : k; /* the previous lag is contaminated too */
            break;
        }
    }
    EQF_TRY(add_marginal(v, data, field));
    v->lag_count = v->lag_count + v->has_marginal >= 3 ? v->lag_count : 0;
    return EQF_OK;
}

static double compute_variogram_cost(const variogram *v, double correlation)
{
    double total_weight = 0, sum = 0, sum_squares = 0;
    for (size_t k = 0; v->lag_count && k < v->lag_count + v->has_marginal; k++) {
        double gain = k < v->lag_count ? eqf_compute_difference_gain(LAG_ORDER, pow(correlation, (double)lags[k])) : 1;
        double residual = v->log_variances[k] - log(gain),
               weight = v->weights[k] / (k < v->lag_count ? (double)lags[k] : 1);
        total_weight += weight, sum += weight * residual, sum_squares += weight * residual * residual;
    }
    return v->lag_count ? sum_squares - sum * sum / total_weight : 0;
}

/* One instrument usually measures all fields, so the correlated fields share one estimate. */
eqf_status eqf_estimate_noise_correlation(eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(variogram, variograms, data->field_count, scratch);
    size_t correlated_count = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_field *field = &data->fields[f];
        if (!field->is_input && field->noise.sigma > fmax(field->noise.floor, field->noise.quantization_step / 2))
            EQF_TRY(compute_variogram(&variograms[f], data, f));
        correlated_count += variograms[f].lag_count > 0;
    }
    if (!correlated_count)
        return EQF_OK;
    double best = 0, min_cost = INFINITY, white_noise_cost = 0;
    for (size_t k = 0; k < CORRELATION_GRID_SIZE; k++) {
        double cost = 0;
        for (size_t f = 0; f < data->field_count; f++)
            cost += compute_variogram_cost(&variograms[f], CORRELATION_STEP * (double)k);
        white_noise_cost = k ? white_noise_cost : cost;
        if (cost < min_cost)
            min_cost = cost, best = CORRELATION_STEP * (double)k;
    }
    bool is_significant =
        white_noise_cost - min_cost > gsl_cdf_chisq_Qinv(CORRELATION_SIGNIFICANCE, (double)correlated_count) &&
        min_cost < white_noise_cost / 2;
    for (size_t f = 0; f < data->field_count; f++)
        is_significant &= best < RANDOM_WALK_CORRELATION || variograms[f].has_marginal ||
                          variograms[f].lag_count + 2 < EQF_COUNT(lags);
    for (size_t f = 0; is_significant && f < data->field_count; f++)
        if (variograms[f].lag_count)
            data->fields[f].noise.correlation = best;
    return EQF_OK;
}
