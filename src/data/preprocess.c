#include "data/preprocess.h"
#include "base/thresholds.h"
#include "linalg/dense.h"
#include "table/table.h"

enum { MAX_STEP_DIFFERENCES = 512, MIN_QUANTIZATION_LEVELS = 6, MAX_OUTLIER_PASSES = 3 };
/* Sentinel values that data loggers write for a missing value. They apply only if far from all other values. */
static const double sentinels[] = {-999, -999.9, -999.25, -9999, -9999.9, -99999, 9999, 99999, -32768, 9.9e37, 1e20};

eqf_status eqf_ensure_weights(eqf_dataset *data, size_t run, size_t field)
{
    float **weights = &data->runs[run].weights[field];
    if (*weights)
        return EQF_OK;
    EQF_ALLOC(*weights, data->runs[run].size, &data->arena);
    for (size_t i = 0; i < data->runs[run].size; i++)
        (*weights)[i] = 1;
    return EQF_OK;
}

static size_t count_missing(const eqf_dataset *data, size_t f)
{
    size_t count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; run->weights[f] && i < run->size; i++)
            count += run->weights[f][i] == 0;
    return count;
}

static eqf_status remove_sentinel(bool *is_found, eqf_dataset *data, size_t f, double sentinel)
{
    double min = INFINITY, max = -INFINITY;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        bool has_other_values = false;
        for (const double *v = run->values[f]; v < run->values[f] + run->size; v++)
            if (islessgreater(*v, sentinel))
                min = fmin(min, *v), max = fmax(max, *v), has_other_values = true;
        if (!has_other_values)
            return EQF_OK;
    }
    if (!(max > min && fmax(min - sentinel, sentinel - max) > 2 * (max - min)))
        return EQF_OK;
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0; i < data->runs[r].size; i++)
            if (data->runs[r].values[f][i] == sentinel) {
                EQF_TRY(eqf_ensure_weights(data, r, f));
                data->runs[r].weights[f][i] = 0;
                data->runs[r].values[f][i] = NAN;
            }
    *is_found = true;
    EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE, "%g in %s was read as a missing value", sentinel,
                  data->variables.fields[f]);
    return EQF_OK;
}

/* The step of which all sample-to-sample differences are integer multiples, or 0 if none exceeds noise.floor. */
static double estimate_quantization_step(const eqf_dataset *data, size_t f)
{
    const eqf_field *field = &data->fields[f];
    const eqf_run *run = &data->runs[0];
    double differences[MAX_STEP_DIFFERENCES], step = INFINITY;
    size_t count = 0;
    for (size_t i = 1; i < run->size && count < MAX_STEP_DIFFERENCES; i++) {
        double difference = fabs(run->values[f][i] - run->values[f][i - 1]);
        if (difference > 0.01 * field->noise.floor && eqf_get_weight(run, f, i) > 0 &&
            eqf_get_weight(run, f, i - 1) > 0)
            step = fmin(step, differences[count++] = difference);
    }
    if (count < 4 * MIN_QUANTIZATION_LEVELS || step < field->noise.floor ||
        step * MIN_QUANTIZATION_LEVELS > field->max - field->min)
        return 0;
    for (size_t i = 0; i < count; i++)
        if (fabs(differences[i] / step - round(differences[i] / step)) > 0.02)
            return 0;
    return step;
}

/* Scales the weights so that sigma is the root mean square of the samples' standard deviations. */
static void normalize_weights(eqf_dataset *data, size_t f)
{
    double variance_sum = 0, count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i++)
            if (eqf_get_weight(run, f, i) > 0)
                variance_sum += 1 / eqf_get_weight(run, f, i), count++;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i++)
            run->weights[f][i] *= (float)(variance_sum / count);
    data->fields[f].noise.has_estimated_weights = true;
}

static eqf_status detect_missing_values(eqf_difference_statistics *smoothest, eqf_dataset *data, size_t f,
                                        eqf_arena *scratch)
{
    eqf_field *field = &data->fields[f];
    bool has_sentinel = false;
    for (size_t k = 0; k < EQF_COUNT(sentinels); k++)
        if (field->min == sentinels[k] || field->max == sentinels[k])
            EQF_TRY(remove_sentinel(&has_sentinel, data, f, sentinels[k]));
    if (has_sentinel)
        EQF_TRY(eqf_compute_field_statistics(smoothest, data, f, scratch));
    size_t missing_count = count_missing(data, f);
    if (missing_count)
        EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE, "%zu of the %zu values of %s %s missing", missing_count,
                      eqf_count_samples(data), data->variables.fields[f], missing_count > 1 ? "are" : "is");
    return EQF_OK;
}

/* Measurement faults occur at any time. Outliers that all lie in the first two snapshots of a field are an initial
 * condition narrower than the grid. */
static bool is_unresolved_start(const eqf_dataset *data, size_t first_outlier)
{
    for (size_t k = first_outlier; k < data->outlier_count; k++)
        if (data->outliers[k].sample >= 2 * eqf_get_snapshot_size(&data->runs[data->outliers[k].run]))
            return false;
    return data->axis_count > 1 && !data->is_steady && data->outlier_count > first_outlier;
}

static eqf_status remove_outliers_iteratively(eqf_difference_statistics *smoothest, eqf_dataset *data, size_t f,
                                              eqf_arena *scratch)
{
    const eqf_field *field = &data->fields[f];
    size_t outlier_count = 1, first_outlier = data->outlier_count;
    /* Large outliers inflate the scale estimates and mask small ones. */
    for (size_t pass = 0; outlier_count && pass < MAX_OUTLIER_PASSES; pass++) {
        double stddev = field->stddev, rms = smoothest->rms;
        EQF_TRY(eqf_remove_outliers(&outlier_count, data, f, smoothest));
        if (outlier_count)
            EQF_TRY(eqf_compute_field_statistics(smoothest, data, f, scratch));
        outlier_count = field->stddev < stddev / 2 || smoothest->rms < rms / 1.5 ? outlier_count : 0;
    }
    if (!is_unresolved_start(data, first_outlier))
        return EQF_OK;
    while (data->outlier_count > first_outlier) {
        eqf_outlier outlier = data->outliers[--data->outlier_count];
        data->runs[outlier.run].weights[f][outlier.sample] = outlier.weight;
    }
    return eqf_compute_field_statistics(smoothest, data, f, scratch);
}

static eqf_status remove_listed_outliers(eqf_difference_statistics *smoothest, eqf_dataset *data, size_t f,
                                         eqf_arena *scratch)
{
    for (size_t k = 0; k < data->outlier_count; k++)
        if (data->outliers[k].field == f) {
            EQF_TRY(eqf_ensure_weights(data, data->outliers[k].run, f));
            data->runs[data->outliers[k].run].weights[f][data->outliers[k].sample] = 0;
        }
    return data->outlier_count ? eqf_compute_field_statistics(smoothest, data, f, scratch) : EQF_OK;
}

static eqf_status add_outlier_note(eqf_dataset *data, size_t f)
{
    size_t count = 0;
    for (size_t k = 0; k < data->outlier_count; k++)
        count += data->outliers[k].field == f;
    if (count)
        EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE, "%zu spike%s in %s %s given no weight", count, count > 1 ? "s" : "",
                      data->variables.fields[f], count > 1 ? "were" : "was");
    return EQF_OK;
}

static eqf_status preprocess_field(eqf_dataset *data, size_t f)
{
    EQF_SCRATCH(scratch);
    eqf_noise *noise = &data->fields[f].noise;
    const char *name = data->variables.fields[f];
    eqf_difference_statistics smoothest;
    double exponent = 0, ratio = 1;
    EQF_TRY(eqf_compute_field_statistics(&smoothest, data, f, scratch));
    EQF_TRY(detect_missing_values(&smoothest, data, f, scratch));
    if (data->fields[f].is_input) /* impulses and steps are valid in an input signal */
        return eqf_preprocess_input(data, f);
    if ((noise->quantization_step = estimate_quantization_step(data, f)) > 0)
        EQF_TRY(eqf_compute_field_statistics(&smoothest, data, f, scratch));
    bool is_estimated = !noise->is_user_specified && noise->sigma > noise->quantization_step / 2;
    if (is_estimated)
        EQF_TRY(eqf_weight_by_run(&ratio, data, f, &smoothest));
    if (ratio > 1) {
        normalize_weights(data, f);
        EQF_TRY(eqf_compute_field_statistics(&smoothest, data, f, scratch));
        EQF_DATA_NOTE(data, EQF_NOISE_MODEL_NOTE,
                      "the noise in %s is %.2g times as large in one run as in another, and runs are weighted to match",
                      name, ratio);
    }
    EQF_TRY(
        (data->keeps_outliers ? remove_listed_outliers : remove_outliers_iteratively)(&smoothest, data, f, scratch));
    EQF_TRY(add_outlier_note(data, f));
    if (noise->quantization_step > 0 && noise->sigma < noise->quantization_step)
        EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE, "%s is rounded to steps of %.3g", name, noise->quantization_step);
    if (noise->is_user_specified && smoothest.count > MAX_STEP_DIFFERENCES / 8 &&
        fabs(log(smoothest.rms / noise->sigma)) > log(2))
        EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE,
                      "the errors given for %s are %.2g times its scatter from sample to sample", name,
                      noise->sigma / fmax(smoothest.rms, data->fields[f].noise.floor));
    if (is_estimated && ratio == 1)
        EQF_TRY(eqf_weight_by_level(&exponent, data, f, &smoothest));
    if (exponent == 0)
        return EQF_OK;
    normalize_weights(data, f);
    EQF_DATA_NOTE(data, EQF_NOISE_MODEL_NOTE, "the noise in %s grows %s its size, and samples are weighted to match",
                  name, exponent < 1 ? "as the root of" : "in proportion to");
    return eqf_compute_field_statistics(&smoothest, data, f, scratch);
}

eqf_status eqf_preprocess_dataset(eqf_dataset *data)
{
    for (size_t f = 0; !data->is_scattered && f < data->field_count; f++)
        EQF_TRY(preprocess_field(data, f));
    if (!data->is_scattered) /* otherwise resampling has removed the outliers and left white noise */
        EQF_TRY(eqf_estimate_noise_correlation(data));
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_SCRATCH(scratch);
        eqf_noise *noise = &data->fields[f].noise;
        eqf_difference_statistics smoothest;
        noise->is_user_specified &=
            !data->is_scattered; /* the supplied errors apply to the points, not to the grid cells */
        if (data->is_scattered || noise->correlation > 0)
            EQF_TRY(eqf_compute_field_statistics(&smoothest, data, f, scratch));
        if (data->is_scattered) /* differences miss the smooth error of the spline */
            noise->sigma *= EQF_NOISE_TOLERANCE;
        if (noise->correlation > 0)
            EQF_DATA_NOTE(data, EQF_NOISE_MODEL_NOTE,
                          "the noise in %s has a correlation of about %.1f from one time to the next",
                          data->variables.fields[f], noise->correlation);
        if (count_missing(data, f))
            EQF_TRY(eqf_impute_missing_values(data, f));
        if (noise->quantization_step > 2 * noise->sigma)
            EQF_TRY(eqf_estimate_quantization_noise(data, f));
    }
    return eqf_estimate_bandwidths(data);
}

static void release_dataset_arena(void *data)
{
    eqf_release_arena(&((eqf_dataset *)data)->arena);
}

static eqf_status copy_run_measurements(eqf_run *run, const eqf_dataset *data, eqf_arena *arena)
{
    EQF_CLONE(run->values, run->values, data->field_count, arena);
    EQF_CLONE(run->weights, run->weights, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_CLONE(run->values[f], run->values[f], run->size, arena);
        if (!run->weights[f])
            continue;
        EQF_CLONE(run->weights[f], run->weights[f], run->size, arena);
        for (size_t i = 0; i < run->size; i++)
            if (run->weights[f][i] == 0)
                run->weights[f][i] = 0, run->values[f][i] = NAN;
            else if (data->fields[f].noise.has_estimated_weights)
                run->weights[f][i] = 1;
    }
    return EQF_OK;
}

eqf_status eqf_copy_measurements(eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena)
{
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    eqf_dataset *copy = *out;
    EQF_TRY(eqf_register_cleanup(arena, copy, release_dataset_arena));
    copy->notes = (eqf_data_notes){0};
    for (size_t i = 0; i < data->notes.count; i++)
        if (data->notes.items[i].kind == EQF_READING_NOTE)
            EQF_DATA_NOTE(copy, EQF_READING_NOTE, "%s", data->notes.items[i].text);
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(copy_run_measurements(&copy->runs[r], data, arena));
    for (size_t k = 0; k < data->outlier_count; k++) {
        eqf_outlier outlier = data->outliers[k];
        eqf_run *run = &copy->runs[outlier.run];
        run->values[outlier.field][outlier.sample] = outlier.value;
        run->weights[outlier.field][outlier.sample] =
            data->fields[outlier.field].noise.has_estimated_weights ? 1 : outlier.weight;
    }
    for (eqf_field *field = copy->fields; field < copy->fields + copy->field_count; field++)
        field->noise = (eqf_noise){field->noise.sigma, .is_user_specified = field->noise.is_user_specified};
    return EQF_OK;
}
