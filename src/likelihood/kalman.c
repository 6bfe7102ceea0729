#include "likelihood/kalman.h"
#include "linalg/inline_product.h"

#define INLINE static inline __attribute__((always_inline))

/* Specializes for state dimensions 1 to 3, so that the compiler unrolls the inner loops. */
#define DISPATCH_BY_DIMENSION(size, function, ...)                                                                     \
    ((size) == 1   ? function(1, __VA_ARGS__)                                                                          \
     : (size) == 2 ? function(2, __VA_ARGS__)                                                                          \
     : (size) == 3 ? function(3, __VA_ARGS__)                                                                          \
                   : function(size, __VA_ARGS__))

size_t eqf_get_kalman_sample_size(const eqf_kalman_filter *filter)
{
    return filter->state_dimension *
               (2 * filter->state_dimension + filter->parameter_count + 1 + filter->measurement_count) +
           filter->measurement_count;
}

eqf_kalman_sample eqf_get_kalman_sample(const eqf_kalman_filter *filter, double *storage)
{
    size_t n = filter->state_dimension;
    double *covariance = storage + n * n + n * (filter->parameter_count + 1), *gains = covariance + n * n;
    return (eqf_kalman_sample){storage, storage + n * n, covariance, gains,
                               .precisions = gains + filter->measurement_count * n};
}

eqf_status eqf_initialize_kalman_filter(eqf_kalman_filter *filter, eqf_arena *arena)
{
    EQF_ALLOC(filter->mean, filter->state_dimension * (filter->parameter_count + 1), arena);
    EQF_ALLOC(filter->covariance, filter->state_dimension * filter->state_dimension, arena);
    EQF_ALLOC(filter->workspace, filter->state_dimension * filter->state_dimension, arena);
    return EQF_OK;
}

/* These two write P H' to `gain` and the whitened innovation of measurement m to `row`, and return its precision. */
INLINE double observe_state(size_t n, double *restrict gain, double *restrict row, const eqf_kalman_filter *filter,
                            const double *mean, size_t m, double value, double variance)
{
    size_t width = filter->parameter_count + 1, noise_state = filter->noise_state_index[m];
    const double *p = filter->covariance;
    for (size_t i = 0; i < n; i++)
        gain[i] = p[m * n + i] + (noise_state < n ? p[noise_state * n + i] : 0);
    double precision = 1 / sqrt(gain[m] + (noise_state < n ? gain[noise_state] : 0) + variance);
    const double *state_row = mean + m * width, *noise_row = noise_state < n ? mean + noise_state * width : state_row;
    double scale = noise_state < n ? precision : 0.5 * precision, whitened = value * precision;
#pragma omp simd
    for (size_t c = 0; c < width; c++)
        row[c] = (state_row[c] + noise_row[c]) * scale - (c + 1 == width ? whitened : 0);
    return precision;
}

INLINE double observe_combination(size_t n, double *restrict gain, double *restrict row,
                                  const eqf_kalman_filter *filter, const double *mean, const double *h, double value,
                                  double variance)
{
    size_t width = filter->parameter_count + 1;
    eqf_multiply_inline(eqf_view_matrix(gain, 1, n), eqf_view_matrix(h, 1, n), EQF_NO_TRANSPOSE,
                        eqf_view_matrix(filter->covariance, n, n), EQF_NO_TRANSPOSE);
    for (size_t i = 0; i < n; i++)
        variance += h[i] * gain[i];
    double precision = 1 / sqrt(variance);
    for (size_t c = 0; c < width; c++) {
        double sum = c + 1 == width ? -value : 0;
        for (size_t i = 0; i < n; i++)
            sum += h[i] * mean[i * width + c];
        row[c] = sum * precision;
    }
    return precision;
}

INLINE void apply_measurement_update(size_t n, eqf_kalman_filter *filter, eqf_kalman_sample sample, double *rows,
                                     const double *values, const double *variances)
{
    size_t width = filter->parameter_count + 1;
    double *p = filter->covariance, *mean = filter->mean;
    const double *prior_mean = sample.mean;
    for (size_t i = 0; i < n * n; i++)
        p[i] = sample.covariance[i];
    for (size_t m = 0; m < filter->measurement_count; m++, prior_mean = mean) {
        double *restrict row = rows + m * width, *restrict gain = sample.gains + m * n;
        double precision = sample.precisions[m] =
            sample.observation ? observe_combination(n, gain, row, filter, prior_mean, sample.observation + m * n,
                                                     values[m], variances[m])
                               : observe_state(n, gain, row, filter, prior_mean, m, values[m], variances[m]);
        for (size_t i = 0; i < n; i++)
            gain[i] *= precision;
        for (size_t i = 0; i < n; i++) {
#pragma omp simd
            for (size_t c = 0; c < width; c++)
                mean[i * width + c] = prior_mean[i * width + c] - gain[i] * row[c];
            for (size_t j = 0; j < n; j++)
                p[i * n + j] -= gain[i] * gain[j];
        }
    }
}

EQF_VECTOR_CLONES void eqf_update_kalman_state(eqf_kalman_filter *filter, eqf_kalman_sample sample, double *rows,
                                               const double *values, const double *variances)
{
    DISPATCH_BY_DIMENSION(filter->state_dimension, apply_measurement_update, filter, sample, rows, values, variances);
}

/* out = op(f) covariance op(f)', exactly symmetric. `out` may alias `covariance`. */
INLINE void transform_covariance(size_t n, double *out, const double *f, eqf_transpose transpose,
                                 const double *covariance, double *restrict workspace)
{
    eqf_matrix map = eqf_view_matrix(f, n, n), product = eqf_view_matrix(workspace, n, n);
    eqf_multiply_inline(product, map, transpose, eqf_view_matrix(covariance, n, n), EQF_NO_TRANSPOSE);
    eqf_multiply_inline(eqf_view_matrix(out, n, n), product, EQF_NO_TRANSPOSE, map,
                        transpose ? EQF_NO_TRANSPOSE : EQF_TRANSPOSE);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < i; j++)
            out[j * n + i] = out[i * n + j];
}

INLINE void apply_time_update(size_t n, const eqf_kalman_filter *filter, const double *restrict f,
                              eqf_kalman_sample next, const double *forcing, const double *process_noise)
{
    size_t width = filter->parameter_count + 1;
    enum { MIN_BLAS_DIMENSION = 13 };
    if (n >= MIN_BLAS_DIMENSION) {
        memcpy(next.mean, forcing, n * width * sizeof *forcing);
        eqf_multiply_matrices(eqf_view_matrix(next.mean, n, width), 1, eqf_view_matrix(f, n, n), EQF_NO_TRANSPOSE,
                              eqf_view_matrix(filter->mean, n, width), EQF_NO_TRANSPOSE, 1);
    }
    for (size_t i = 0; n < MIN_BLAS_DIMENSION && i < n; i++) {
#pragma omp simd
        for (size_t c = 0; c < width; c++) {
            double sum = forcing[i * width + c];
            for (size_t j = 0; j < n; j++)
                sum += f[i * n + j] * filter->mean[j * width + c];
            next.mean[i * width + c] = sum;
        }
    }
    transform_covariance(n, next.covariance, f, EQF_NO_TRANSPOSE, filter->covariance, filter->workspace);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++)
            next.covariance[j * n + i] = next.covariance[i * n + j] += process_noise[i * n + j];
}

EQF_VECTOR_CLONES void eqf_predict_kalman_state(eqf_kalman_filter *filter, const double *transition,
                                                eqf_kalman_sample next, const double *forcing,
                                                const double *process_noise)
{
    DISPATCH_BY_DIMENSION(filter->state_dimension, apply_time_update, filter, transition, next, forcing, process_noise);
}

/* Takes the adjoint from the next sample's prior mean to this one's. `scores` may be NULL. */
INLINE void update_adjoint(size_t n, double *restrict adjoint, double *restrict scores, double *restrict workspace,
                           const eqf_kalman_filter *filter, eqf_kalman_sample sample, const double *innovations)
{
    eqf_multiply_inline(eqf_view_matrix(workspace, 1, n), eqf_view_matrix(adjoint, 1, n), EQF_NO_TRANSPOSE,
                        eqf_view_matrix(sample.transition, n, n), EQF_NO_TRANSPOSE);
    for (size_t j = 0; j < n; j++)
        adjoint[j] = workspace[j];
    for (size_t m = filter->measurement_count; m-- > 0;) {
        double score = -innovations[m];
        for (size_t i = 0; i < n; i++)
            score -= sample.gains[m * n + i] * adjoint[i];
        score *= sample.precisions[m];
        if (scores)
            scores[m] = score;
        if (sample.observation) {
            for (size_t i = 0; i < n; i++)
                adjoint[i] += score * sample.observation[m * n + i];
            continue;
        }
        adjoint[m] += score;
        if (filter->noise_state_index[m] < n)
            adjoint[filter->noise_state_index[m]] += score;
    }
}

INLINE void apply_smoother_step(size_t n, double *restrict state, double *restrict adjoint,
                                const eqf_kalman_filter *filter, eqf_kalman_sample sample, const double *innovations,
                                const double *step)
{
    size_t width = filter->parameter_count + 1;
    update_adjoint(n, adjoint, NULL, state, filter, sample, innovations);
    for (size_t i = 0; i < n; i++) {
        double sum = sample.mean[i * width + width - 1];
        for (size_t c = 0; c + 1 < width; c++)
            sum += sample.mean[i * width + c] * step[c];
        for (size_t j = 0; j < n; j++)
            sum += sample.covariance[i * n + j] * adjoint[j];
        state[i] = sum;
    }
}

EQF_VECTOR_CLONES void eqf_smooth_kalman_state(double *state, double *adjoint, const eqf_kalman_filter *filter,
                                               eqf_kalman_sample sample, const double *innovations, const double *step)
{
    DISPATCH_BY_DIMENSION(filter->state_dimension, apply_smoother_step, state, adjoint, filter, sample, innovations,
                          step);
}

INLINE void apply_disturbance_step(size_t n, const eqf_kalman_disturbances *d, const eqf_kalman_filter *filter,
                                   eqf_kalman_sample sample, const double *innovations)
{
    double *covariance = d->adjoint_covariance, *product = filter->workspace;
    update_adjoint(n, d->adjoint, d->scores, filter->workspace, filter, sample, innovations);
    transform_covariance(n, covariance, sample.transition, EQF_TRANSPOSE, covariance, filter->workspace);
    for (size_t m = filter->measurement_count; m-- > 0;) {
        const double *gain = sample.gains + m * n, *h = sample.observation + m * n;
        double precision = sample.precisions[m], variance = 1;
        eqf_multiply_inline(eqf_view_matrix(product, 1, n), eqf_view_matrix(gain, 1, n), EQF_NO_TRANSPOSE,
                            eqf_view_matrix(covariance, n, n), EQF_NO_TRANSPOSE);
        for (size_t i = 0; i < n; i++)
            variance += gain[i] * product[i];
        d->score_variances[m] = variance * precision * precision;
        for (size_t i = 0; i < n; i++)
            product[i] = d->score_variances[m] * h[i] / 2 - precision * product[i];
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j < n; j++)
                covariance[i * n + j] += h[i] * product[j] + product[i] * h[j];
    }
}

EQF_VECTOR_CLONES void eqf_smooth_kalman_disturbances(const eqf_kalman_disturbances *disturbances,
                                                      const eqf_kalman_filter *filter, eqf_kalman_sample sample,
                                                      const double *innovations)
{
    DISPATCH_BY_DIMENSION(filter->state_dimension, apply_disturbance_step, disturbances, filter, sample, innovations);
}
