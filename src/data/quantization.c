/* Quantization errors are white only where a field crosses a level at about every sample. On a plateau they are
 * correlated, and do not average out in a fit. */
#include "data/preprocess.h"

/* Errors change sign across a plateau, so most cancel. For quantized smooth fields, the low-frequency power relative to
 * white noise grows by 1 per 12 samples of mean plateau size, up to 8. */
static const double PLATEAU_SAMPLES_PER_UNIT_POWER = 12, MAX_POWER_RATIO = 8;
enum { MAX_SAMPLES = 1024, MAX_PLATEAU_RADIUS = 200 };

/* The number of consecutive samples around v[0], along one axis, with the same value. */
static size_t compute_plateau_length(const double *v, size_t stride, size_t index, size_t count)
{
    size_t before = 0, after = 0;
    while (before < EQF_MIN(index, MAX_PLATEAU_RADIUS) && *(v - (before + 1) * stride) == *v)
        before++;
    while (index + after + 1 < count && after < MAX_PLATEAU_RADIUS && v[(after + 1) * stride] == *v)
        after++;
    return before + after + 1;
}

eqf_status eqf_estimate_quantization_noise(eqf_dataset *data, size_t field)
{
    size_t step = eqf_count_samples(data) / MAX_SAMPLES | 1;
    double total = 0, count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i += step) {
            double plateau_size = 1;
            for (size_t a = 0; a < data->axis_count; a++) {
                size_t stride = eqf_get_axis_stride(data, run, a), length = run->axes[a].count;
                plateau_size *=
                    (double)compute_plateau_length(run->values[field] + i, stride, i / stride % length, length);
            }
            total += plateau_size, count++;
        }
    double power_ratio = fmin(1 + (total / count - 1) / PLATEAU_SAMPLES_PER_UNIT_POWER, MAX_POWER_RATIO);
    if (data->axis_count == 1) /* the AR(1) process with this low-frequency power */
        data->fields[field].noise.correlation = (power_ratio - 1) / (power_ratio + 1);
    else
        data->fields[field].noise.excess_ratio = sqrt(power_ratio) - 1;
    return EQF_OK;
}
