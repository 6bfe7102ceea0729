/* Estimation of each field's range and noise level. */
#include "data/noise.h"
#include "linalg/dense.h"

enum {
    MAX_DIFFERENCES = 8192, /* gives sigma to about 1.5% */
    MIN_DIFFERENCES = 8,
    MAX_STENCIL_EXTENT = 8, /* when skipping missing values, in stencil lengths */
    MEDIAN_SAMPLE_SIZE = 512,
};
/* Relative accuracy of interpolation and quadrature between samples, as a fraction of the field's stddev. */
static const double RELATIVE_NOISE_FLOOR = 1e-4;
/* The same without a time axis. The discretization error of the solver that made such data is smooth, and far above
 * its tolerance. */
static const double STEADY_NOISE_FLOOR = 1e-3;
/* Four standard deviations, in units of the median absolute value. */
static const double TRIM_THRESHOLD = 6;

void eqf_compute_divided_difference_weights(double *weights, const double *coords, size_t order)
{
    double scale = (double)order / (coords[order] - coords[0]), norm = 0;
    for (size_t i = 0; i <= order; i++) {
        double product = 1;
        for (size_t j = 0; j <= order; j++)
            product *= i == j ? 1 : (coords[i] - coords[j]) * scale;
        weights[i] = 1 / product;
        norm += weights[i] * weights[i];
    }
    norm = 1 / sqrt(norm);
    for (size_t i = 0; i <= order; i++)
        weights[i] *= norm;
}

double eqf_compute_difference_gain(size_t order, double correlation)
{
    double gain = 1, overlap = 1;
    for (size_t k = 1; k <= order; k++) {
        overlap *= -correlation * (double)(order + 1 - k) / (double)(order + k);
        gain += 2 * overlap;
    }
    return gain;
}

/* One difference over the next order + 1 non-missing samples; NaN if there are too few. */
static double compute_nonuniform_difference(double *level, const eqf_difference_statistics *statistics, const double *v,
                                            const float *w, size_t stride, const double *coords, size_t available_count)
{
    double nodes[EQF_DIFFERENCE_ORDER + 1], weights[EQF_DIFFERENCE_ORDER + 1], sum = 0, variance = 0;
    size_t offsets[EQF_DIFFERENCE_ORDER + 1], count = 0;
    available_count =
        w && w[0] == 0 ? 0 : EQF_MIN(available_count, MAX_STENCIL_EXTENT * statistics->order * statistics->lag);
    for (size_t k = 0; k < available_count && count <= statistics->order; k += statistics->lag)
        if (!w || w[k * stride] > 0)
            nodes[count] = coords[k], offsets[count++] = k * stride;
    if (count <= statistics->order)
        return NAN;
    eqf_compute_divided_difference_weights(weights, nodes, statistics->order);
    for (size_t k = 0; k < count; k++) {
        sum += weights[k] * (v[offsets[k]] - v[0]);
        variance += weights[k] * weights[k] / (w ? w[offsets[k]] : 1);
    }
    *level = (v[offsets[(count - 1) / 2]] + v[offsets[(count + 1) / 2]]) / 2;
    return sum / sqrt(variance);
}

static void collect_differences(eqf_difference_statistics *statistics, const eqf_dataset *data, size_t field,
                                size_t step)
{
    static const double uniform_nodes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    double uniform_weights[EQF_DIFFERENCE_ORDER + 1];
    eqf_compute_divided_difference_weights(uniform_weights, uniform_nodes, statistics->order);
    size_t sample = 0, order = statistics->order, attempt_count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; sample -= run++->size) {
        eqf_axis axis = run->axes[statistics->axis];
        const float *w = run->weights[field];
        size_t stride = eqf_get_axis_stride(data, run, statistics->axis), lag_stride = stride * statistics->lag;
        bool is_uniform = !w && eqf_is_uniform_axis(axis);
        for (; sample < run->size;
             sample += step + (step > 1 && attempt_count++ % 2)) { /* jitter avoids aliasing with the grid */
            size_t index = sample / stride % axis.count;
            if (index + order * statistics->lag >= axis.count)
                continue;
            const double *v = run->values[field] + sample;
            double sum = 0, level = (v[order / 2 * lag_stride] + v[(order / 2 + 1) * lag_stride]) / 2;
            for (size_t k = 1; is_uniform && k <= order; k++)
                sum += uniform_weights[k] * (v[k * lag_stride] - v[0]);
            if (!is_uniform)
                sum = compute_nonuniform_difference(&level, statistics, v, w ? w + sample : NULL, stride,
                                                    axis.coords + index, axis.count - index);
            if (isfinite(sum))
                statistics->magnitudes[statistics->count] = fabs(sum), statistics->levels[statistics->count++] = level;
        }
    }
}

eqf_status eqf_compute_difference_statistics(eqf_difference_statistics *statistics, const eqf_dataset *data,
                                             size_t field, eqf_arena *arena)
{
    size_t sample_count = eqf_count_samples(data), step = sample_count / MAX_DIFFERENCES + 1, kept_count = 0,
           subsample_count = 0;
    EQF_ALLOC(statistics->magnitudes, sample_count / step + 1, arena);
    EQF_ALLOC(statistics->levels, sample_count / step + 1, arena);
    statistics->count = 0, statistics->rms = NAN;
    collect_differences(statistics, data, field, step);
    if (!statistics->count)
        return EQF_OK;
    double subsample[MEDIAN_SAMPLE_SIZE], sum = 0;
    for (size_t i = 0; i < statistics->count; i += statistics->count / MEDIAN_SAMPLE_SIZE + 1)
        subsample[subsample_count++] = statistics->magnitudes[i];
    double limit = fmax(TRIM_THRESHOLD * eqf_compute_quantile(subsample, subsample_count, 0.5),
                        1.5 * data->fields[field].noise.quantization_step);
    for (size_t i = 0; i < statistics->count; i++) {
        sum += statistics->magnitudes[i] <= limit ? statistics->magnitudes[i] * statistics->magnitudes[i] : 0;
        kept_count += statistics->magnitudes[i] <= limit;
    }
    statistics->rms = sqrt(sum / (double)kept_count);
    return EQF_OK;
}

EQF_VECTOR_CLONES static void compute_range_and_moments(eqf_field *field, const eqf_dataset *data, size_t f)
{
    size_t first = 0;
    while (first + 1 < data->runs[0].size && eqf_get_weight(&data->runs[0], f, first) == 0)
        first++;
    double origin = data->runs[0].values[f][first], sum = 0, sum_squares = 0, low = origin, high = origin, count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        const double *v = run->values[f];
        const float *w = run->weights[f];
        count += (double)run->size;
        for (size_t i = 0; w && i < run->size; i++)
            count -= w[i] == 0;
#pragma omp simd reduction(+ : sum, sum_squares) reduction(min : low) reduction(max : high)
        for (size_t i = 0; i < run->size; i++) {
            double value = w && w[i] == 0 ? origin : v[i];
            sum += value - origin;
            sum_squares += (value - origin) * (value - origin);
            low = value < low ? value : low;
            high = value > high ? value : high;
        }
    }
    double shift = sum / fmax(count, 1), variance = sum_squares / fmax(count, 1) - shift * shift;
    field->mean = origin + shift, field->min = low, field->max = high;
    field->stddev = variance < 0 ? 0 : sqrt(variance);
}

eqf_status eqf_compute_field_statistics(eqf_difference_statistics *smoothest, eqf_dataset *data, size_t f,
                                        eqf_arena *arena)
{
    eqf_field *field = &data->fields[f];
    eqf_noise *noise = &field->noise;
    compute_range_and_moments(field, data, f);
    if (!isfinite(field->stddev))
        return EQF_FAIL(EQF_BAD_INPUT, "the variance of column %s overflows; rescale the values", field->column);
    noise->floor =
        (data->is_steady ? STEADY_NOISE_FLOOR : RELATIVE_NOISE_FLOOR) * (field->stddev > 0  ? field->stddev
                                                                         : field->mean != 0 ? fabs(field->mean)
                                                                                            : 1);
    double sigma = INFINITY;
    *smoothest = (eqf_difference_statistics){.rms = field->stddev};
    for (size_t axis = 0; axis < data->axis_count; axis++) {
        eqf_difference_statistics statistics = {axis, .order = 2 * EQF_DIFFERENCE_ORDER, .lag = 1};
        while (statistics.count < MIN_DIFFERENCES && statistics.order > 1) {
            statistics.order /= 2;
            EQF_TRY(eqf_compute_difference_statistics(&statistics, data, f, arena));
        }
        double axis_sigma =
            statistics.rms / sqrt(axis ? 1 : eqf_compute_difference_gain(statistics.order, noise->correlation));
        if (axis_sigma < sigma)
            sigma = axis_sigma, *smoothest = statistics;
    }
    if (!noise->is_user_specified)
        noise->sigma = fmin(fmax(sigma, noise->quantization_step / sqrt(12)), field->stddev);
    return EQF_OK;
}

eqf_status eqf_estimate_dataset_noise(eqf_dataset *data)
{
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_SCRATCH(scratch);
        eqf_difference_statistics smoothest;
        EQF_TRY(eqf_compute_field_statistics(&smoothest, data, f, scratch));
    }
    return eqf_estimate_bandwidths(data);
}
