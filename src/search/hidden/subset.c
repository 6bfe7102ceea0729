#include "search/hidden/subset.h"

enum { MAX_WINDOWS = 32, MAX_WINDOWS_PER_RUN = 4, MIN_WINDOW_SAMPLES = 150 };
/* A resolved output changes by at most this fraction of its standard deviation per sample: 14 samples per period. */
static const double MAX_RELATIVE_INCREMENT = 0.45;

/* The largest RMS change of an output over `lag` samples, less its noise, relative to its standard deviation. With
 * `weighs_bursts`, each change counts by its square, which alters nothing for a sinusoid. */
static double compute_relative_increment(const eqf_dataset *data, size_t lag, bool weighs_bursts)
{
    double largest = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        double sum = 0, weight_sum = 0, noise = 2 * pow(data->fields[f].noise.sigma, 2);
        for (const eqf_run *run = data->runs; !data->fields[f].is_input && run < data->runs + data->run_count; run++)
            for (size_t i = lag; i < run->size; i++) {
                double square = pow(run->values[f][i] - run->values[f][i - lag], 2);
                sum += weighs_bursts ? square * square / 1.5 : square, weight_sum += weighs_bursts ? square : 1;
            }
        if (weight_sum > 0)
            largest = fmax(largest, (sum / weight_sum - (weighs_bursts ? 2 : 1) * noise) /
                                        pow(eqf_get_variation(&data->fields[f]), 2));
    }
    return sqrt(largest);
}

/* The longest lag, in samples, at which the outputs are resolved. Sets the angular frequency per sample. The jumps of a
 * driven output are those of its input, and need no resolving. */
static size_t find_max_stride(double *frequency, const eqf_dataset *data, bool is_driven)
{
    size_t stride = 1, limit = eqf_count_samples(data) / data->run_count / 8;
    for (size_t next = 2; next <= limit && compute_relative_increment(data, next, !is_driven) < MAX_RELATIVE_INCREMENT;
         next += 1 + next / 4)
        stride = next;
    *frequency = fmax(compute_relative_increment(data, stride, false), 0.1 * MAX_RELATIVE_INCREMENT) / (double)stride;
    return stride;
}

/* Spreads the windows over the runs, and over the length of a long run. A run's first window starts with it. */
static eqf_status select_windows(eqf_data_subset *out, size_t *count, const eqf_dataset *data, size_t max_sample_count,
                                 size_t stride, eqf_arena *arena)
{
    size_t total = eqf_count_samples(data), budget = EQF_MIN(max_sample_count, total) * stride,
           min_length = EQF_MAX(EQF_MIN(total / data->run_count, MIN_WINDOW_SAMPLES * stride), 1);
    size_t max_count = total <= max_sample_count ? data->run_count : EQF_MIN(budget / min_length, MAX_WINDOWS),
           run_count = EQF_MAX(EQF_MIN(data->run_count, max_count), 1),
           split_count = total > budget ? EQF_MAX(EQF_MIN(max_count, MAX_WINDOWS_PER_RUN) / run_count, 1) : 1;
    for (size_t k = 0; k < run_count; k++) {
        size_t run = k * data->run_count / run_count, size = data->runs[run].size,
               length = total <= budget ? size : EQF_MIN(budget / run_count, size) / split_count;
        for (size_t j = 0; j < split_count && length; j++) {
            size_t first = j ? j * (size - length) / (split_count - 1) : 0;
            EQF_PUSH(out->windows, *count, arena, (eqf_sample_range){run, first, first + length, stride});
        }
    }
    return EQF_OK;
}

/* The trapezoidal mean over `width` intervals around sample i. */
static double average_samples(const double *values, size_t count, size_t i, size_t width)
{
    size_t radius = EQF_MIN(width / 2, EQF_MIN(i, count - 1 - i));
    double sum = 0, weight_sum = 0;
    for (size_t k = i - radius; k <= i + radius; k++) {
        double weight = width % 2 == 0 && (k + radius == i || k == i + radius) ? 0.5 : 1;
        sum += weight * values[k], weight_sum += weight;
    }
    return sum / weight_sum;
}

/* The steps of a held input are kept, and any other input is averaged, so that its integral is preserved. */
static eqf_status decimate_run(eqf_run *out, const eqf_data_subset *subset, const eqf_dataset *data,
                               eqf_sample_range window, eqf_arena *arena)
{
    const eqf_run *run = &data->runs[window.run];
    size_t *indices = NULL, count = 0;
    for (size_t i = window.first; i < window.end; i++) {
        bool is_kept = !count || i == indices[count - 1] + window.stride;
        for (const size_t *f = subset->inputs; !is_kept && f < subset->inputs + subset->input_count; f++)
            is_kept = subset->interpolations[*f] == EQF_HELD_INPUT &&
                      fabs(run->values[*f][i] - run->values[*f][indices[count - 1]]) > 0.05 * data->fields[*f].stddev;
        if (is_kept)
            EQF_PUSH(indices, count, arena, i);
    }
    EQF_NEW(double, times, count, arena);
    *out = (eqf_run){run->label, {{times, count}}, .size = count};
    EQF_ALLOC(out->values, data->field_count, arena);
    EQF_ALLOC(out->weights, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        bool is_averaged = data->fields[f].is_input && subset->interpolations[f] != EQF_HELD_INPUT;
        EQF_ALLOC(out->values[f], count, arena);
        EQF_ALLOC(out->weights[f], count, arena);
        for (size_t k = 0; k < count; k++) {
            times[k] = run->axes[0].coords[indices[k]];
            out->values[f][k] = average_samples(run->values[f], run->size, indices[k], is_averaged ? window.stride : 1);
            out->weights[f][k] = (float)eqf_get_weight(run, f, indices[k]);
        }
    }
    return EQF_OK;
}

static eqf_status classify_columns(eqf_data_subset *out, const eqf_dataset *data, eqf_arena *arena)
{
    EQF_ALLOC(out->interpolations, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        out->interpolations[f] = eqf_guess_interpolation(data, f);
        out->has_varying_input |= data->fields[f].is_input && eqf_varies_within_runs(data, f);
        if (data->fields[f].is_input)
            EQF_PUSH(out->inputs, out->input_count, arena, f);
        else
            EQF_PUSH(out->outputs, out->output_count, arena, f);
    }
    return EQF_OK;
}

eqf_status eqf_select_data_subset(eqf_data_subset *out, const eqf_dataset *data, size_t max_sample_count,
                                  bool may_decimate, eqf_arena *arena)
{
    size_t total = eqf_count_samples(data), window_count = 0;
    *out = (eqf_data_subset){data, .is_complete = total <= max_sample_count};
    EQF_TRY(classify_columns(out, data, arena));
    size_t resolved_stride = find_max_stride(&out->frequency, data, out->has_varying_input),
           max_stride = may_decimate ? resolved_stride : 1,
           stride = out->is_complete ? 1 : EQF_MIN((total + max_sample_count - 1) / max_sample_count, max_stride);
    out->resolved_count = (total + max_stride - 1) / max_stride;

    EQF_TRY(select_windows(out, &window_count, data, max_sample_count, stride, arena));
    if (!out->is_complete) {
        eqf_dataset *view;
        EQF_TRY(eqf_create_dataset_view(&view, data, arena));
        EQF_ALLOC(view->runs, window_count, arena);
        view->run_count = window_count, view->bandwidth[0] = fmin(data->bandwidth[0] * (double)stride, 1);
        for (size_t k = 0; k < window_count; k++)
            EQF_TRY(decimate_run(&view->runs[k], out, data, out->windows[k], arena));
        for (eqf_field *field = view->fields; field < view->fields + view->field_count; field++)
            field->noise.correlation = pow(field->noise.correlation, (double)stride);
        out->data = view;
    }
    EQF_ALLOC(out->ranges, window_count, arena);
    for (size_t k = 0; k < window_count; k++) {
        const eqf_run *run = &out->data->runs[k];
        out->ranges[k] = (eqf_sample_range){k, 0, run->size, 1};
        out->sample_count += run->size, out->interval += eqf_get_axis_extent(run->axes[0]);
    }
    out->interval /= fmax((double)(out->sample_count - window_count), 1);
    out->frequency *= (double)stride / out->interval;
    return EQF_OK;
}
