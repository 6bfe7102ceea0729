/* Bandwidth estimation: the fraction of each axis's spectrum that exceeds the noise level. */
#include "data/noise.h"

#include <gsl/gsl_fft_real.h>

enum { MAX_GRID_LINES = 64, MAX_SPECTRUM_LENGTH = 1 << 16 };

static size_t find_fft_length(size_t length)
{
    for (;; length--) {
        size_t remainder = length;
        for (size_t factor = 2; factor <= 5; factor++)
            while (remainder % factor == 0)
                remainder /= factor;
        if (remainder == 1)
            return length;
    }
}

/* A grid line, resampled uniformly and mirrored: the input of a cosine transform. */
static void build_even_extension(double *out, const double *v, size_t stride, eqf_axis axis, bool is_uniform)
{
    double step = eqf_get_axis_extent(axis) / (double)(axis.count - 1);
    for (size_t i = 0; i < axis.count; i++)
        out[i] = out[2 * axis.count - 1 - i] =
            is_uniform ? v[i * stride] : eqf_interpolate_linearly(axis, v, stride, axis.coords[0] + (double)i * step);
}

static void free_wavetable(void *table)
{
    gsl_fft_real_wavetable_free(table);
}

eqf_status eqf_estimate_bandwidth(double *fraction, const eqf_dataset *data, size_t field, size_t axis)
{
    EQF_SCRATCH(scratch);
    size_t max_length = eqf_get_max_axis_length(data, axis), line_count = 0;
    *fraction = 1;
    if (max_length < 8)
        return EQF_OK;
    size_t length = find_fft_length(EQF_MIN(max_length, MAX_SPECTRUM_LENGTH));
    gsl_fft_real_wavetable *table = gsl_fft_real_wavetable_alloc(2 * length);
    EQF_TRY(eqf_register_cleanup(scratch, table, free_wavetable));
    gsl_fft_real_workspace workspace = {.n = 2 * length};
    EQF_ALLOC(workspace.scratch, 2 * length, scratch);
    EQF_NEW(double, line, 2 * length, scratch);
    EQF_NEW(double, power, length, scratch);
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count && line_count < MAX_GRID_LINES; run++) {
        size_t stride = eqf_get_axis_stride(data, run, axis), count = run->axes[axis].count,
               run_line_count = run->size / count;
        size_t selected_count = EQF_MIN(run_line_count, MAX_GRID_LINES / data->run_count + 1);
        eqf_axis prefix = {run->axes[axis].coords, length};
        bool is_uniform = count >= length && eqf_is_uniform_axis(prefix);
        for (size_t k = 0; count >= length && k < selected_count; k++, line_count++) {
            size_t line_index = (k * run_line_count + k * 7919 % run_line_count) / selected_count;
            build_even_extension(line, run->values[field] + line_index / stride * stride * count + line_index % stride,
                                 stride, prefix, is_uniform);
            gsl_fft_real_transform(line, 1, 2 * length, table, &workspace);
            for (size_t m = 1; m < length; m++)
                power[m] += line[2 * m - 1] * line[2 * m - 1] + line[2 * m] * line[2 * m];
        }
    }
    /* The cutoff that best separates modes above `threshold` from those below. The power ratio is capped at 4, so that
     * a few strong modes do not outweigh a wide band of noise. */
    const eqf_noise *noise = &data->fields[field].noise;
    double rho = axis ? 0 : noise->correlation,
           noise_power = 2.0 * (double)(length * line_count) * pow(eqf_get_noise_scale(&data->fields[field]), 2);
    double threshold = fmax(1.2, 1 + 0.8 / sqrt((double)line_count)), sum = 0, best_sum = 0;
    *fraction = 1 / (double)length;
    for (size_t m = 1; m < length; m++) {
        double ar1_spectrum =
            rho ? (1 - rho * rho) / (1 + rho * rho - 2 * rho * cos(M_PI * (double)m / (double)length)) : 1;
        sum += fmin(power[m] / (noise_power * ar1_spectrum), 4) - threshold;
        if (sum > best_sum)
            best_sum = sum, *fraction = (double)(m + 1) / (double)length;
    }
    return EQF_OK;
}

eqf_status eqf_estimate_bandwidths(eqf_dataset *data)
{
    memset(data->bandwidth, 0, sizeof data->bandwidth);
    for (size_t f = 0; f < data->field_count; f++)
        for (size_t axis = 0; axis < data->axis_count; axis++) {
            double fraction;
            EQF_TRY(eqf_estimate_bandwidth(&fraction, data, f, axis));
            data->bandwidth[axis] = fmax(data->bandwidth[axis], fraction);
        }
    return EQF_OK;
}
