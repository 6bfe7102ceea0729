/* Outlier detection. An outlier is an isolated sample with a large residual from a fit that matches its neighbors. A
 * discontinuity or an undersampled peak also has large residuals at its neighbors, and is kept. */
#include "data/preprocess.h"
#include "data/whittaker.h"

enum {
    BLOCK_SIZE = 256,
    MAX_ITERATIONS = 12,
    PEAK_RADIUS = 3,     /* samples on each side whose residuals a flagged sample must exceed */
    NEIGHBOR_RADIUS = 8, /* samples on each side that estimate the local residual scale */
    MAX_BURST_LENGTH = 2,
    MIN_LINE_LENGTH = 12,
};
/* Thresholds in standard deviations. Gaussian noise exceeds OUTLIER_THRESHOLD with probability 1e-6. */
static const double SCREENING_THRESHOLD = 6, OUTLIER_THRESHOLD = 4.8;
/* Minimum ratio of an outlier's residual to its neighbors' RMS residual, if that is noise or unresolved signal. */
static const double NOISE_CONTRAST = 4.5, SIGNAL_CONTRAST = 12;
/* Differences of half the order are larger by more than this factor if they contain signal. */
static const double MIN_SIGNAL_RATIO = 1.25;
/* Neighbors whose residuals exceed the field's by this factor are signal too: an intermittent map or diffusion. */
static const double MAX_LOCAL_SCALE = 1.6;
/* Deviations below this multiple of noise.floor are harmless, and may be solver error. */
static const double MIN_FLOOR_MULTIPLE = 30;

static inline double compute_fourth_difference(const double *v, size_t stride)
{
    const double scale = 0.11952; /* 1 / sqrt(70), for unit gain on white noise */
    return scale * fabs(v[0] + v[4 * stride] - 4 * (v[stride] + v[3 * stride]) + 6 * v[2 * stride]);
}

/* Whether the difference starting at v[0] is at least 3 times the nearby ones that exclude its center sample, but for
 * as many as a second outlier enters. */
static bool is_isolated_peak(const double *v, size_t stride, size_t index, size_t count)
{
    enum { NEAR_RADIUS = 6, FAR_RADIUS = 14, DIFFERENCES_PER_SAMPLE = 5 };
    double magnitude = compute_fourth_difference(v, stride);
    size_t large_count = 0;
    for (size_t k = 3; k <= FAR_RADIUS && large_count <= DIFFERENCES_PER_SAMPLE; k++) {
        large_count += index >= k && 3 * compute_fourth_difference(v - k * stride, stride) > magnitude;
        large_count += index + k + 4 < count && 3 * compute_fourth_difference(v + k * stride, stride) > magnitude;
        if (k == NEAR_RADIUS && !large_count)
            return true;
    }
    return large_count <= DIFFERENCES_PER_SAMPLE;
}

/* Fast screening pass, which rules out data without outliers. */
EQF_VECTOR_CLONES static bool has_outlier_candidate(const double *v, size_t size, size_t stride, size_t count,
                                                    double threshold)
{
    for (size_t first = 0; first + 4 * stride < size; first += BLOCK_SIZE) {
        size_t end = EQF_MIN(first + BLOCK_SIZE, size - 4 * stride), exceedance_count = 0;
        for (size_t i = first; i < end; i++)
            exceedance_count += compute_fourth_difference(v + i, stride) > threshold;
        for (size_t i = first; exceedance_count && i < end; i++) {
            if (compute_fourth_difference(v + i, stride) <= threshold)
                continue;
            size_t index = i / stride % count;
            if (index + 4 < count && is_isolated_peak(v + i, stride, index, count))
                return true;
        }
    }
    return false;
}

typedef struct {
    eqf_whittaker_smoother smoother;
    double *original_weights, *residuals; /* the weights before flagging; a workspace */
    double threshold, min_distance;       /* for the studentized residual; for the distance from the fit */
    double contrast;
} outlier_search;

static bool is_flagged(const outlier_search *search, size_t i)
{
    return search->smoother.weights[i] == 0 && search->original_weights[i] > 0;
}

static double compute_residual(const outlier_search *search, size_t i)
{
    const eqf_whittaker_smoother *smoother = &search->smoother;
    if (is_flagged(search, i))
        return fabs(smoother->values[i] - smoother->fit[i]) /
               sqrt(1 / search->original_weights[i] + smoother->variance[i]);
    return search->original_weights[i] > 0 ? eqf_compute_studentized_residual(smoother, i) : 0;
}

/* Sets weight 0 at the largest local residual maxima; smaller residuals may be caused by those. */
static bool flag_outliers(outlier_search *search)
{
    eqf_whittaker_smoother *smoother = &search->smoother;
    double max_residual = 0, *residuals = search->residuals;
    for (size_t i = 0; i < smoother->count; i++) {
        residuals[i] = smoother->weights[i] > 0 ? eqf_compute_studentized_residual(smoother, i) : 0;
        max_residual = residuals[i] > max_residual ? residuals[i] : max_residual;
    }
    bool is_changed = false;
    for (size_t i = 0; max_residual > search->threshold && i < smoother->count; i++) {
        bool is_peak = residuals[i] > search->threshold && residuals[i] > max_residual / 8;
        for (size_t k = 1; is_peak && k <= PEAK_RADIUS; k++)
            is_peak = (i < k || residuals[i - k] < residuals[i]) &&
                      (i + k >= smoother->count || residuals[i + k] <= residuals[i]);
        smoother->weights[i] = is_peak ? 0 : smoother->weights[i];
        is_changed |= is_peak;
    }
    return is_changed;
}

static bool is_inlier(const outlier_search *search, size_t i, bool use_contrast)
{
    const eqf_whittaker_smoother *smoother = &search->smoother;
    double magnitude = compute_residual(search, i), sum_squares[2] = {0}, counts[2] = {0};
    double distance = fabs(smoother->values[i] - smoother->fit[i]);
    if (magnitude < search->threshold || distance < search->min_distance)
        return true;
    size_t burst_length = 1;
    for (size_t k = i + 1; k < smoother->count && is_flagged(search, k); k++)
        burst_length++;
    for (size_t k = i; k > 0 && is_flagged(search, k - 1); k--)
        burst_length++;
    for (size_t k = i - EQF_MIN(i, NEIGHBOR_RADIUS); k <= i + NEIGHBOR_RADIUS && k < smoother->count; k++)
        if (smoother->weights[k] > 0)
            sum_squares[k > i] += pow(compute_residual(search, k), 2), counts[k > i]++;
    double neighbor_rms = sqrt((sum_squares[0] + sum_squares[1]) / (counts[0] + counts[1]));
    if (!use_contrast)
        return false;
    if (counts[0] < 2 || counts[1] < 2) /* a run often starts with an unresolved transient */
        return burst_length > 1 || !(magnitude > search->contrast * neighbor_rms) ||
               distance < smoother->data->fields[smoother->field].stddev;
    bool is_gross_error =
        magnitude > 2 * SIGNAL_CONTRAST * neighbor_rms && distance > smoother->data->fields[smoother->field].stddev;
    bool is_rough = neighbor_rms > MAX_LOCAL_SCALE * search->threshold / OUTLIER_THRESHOLD;
    return burst_length > (is_gross_error ? 2 * MAX_BURST_LENGTH : MAX_BURST_LENGTH) ||
           !(magnitude > (is_rough ? SIGNAL_CONTRAST : search->contrast) * neighbor_rms);
}

static bool restore_inliers(outlier_search *search, bool use_contrast)
{
    bool is_changed = false;
    for (size_t i = 0; i < search->smoother.count; i++)
        is_changed |= (search->residuals[i] = is_flagged(search, i) && is_inlier(search, i, use_contrast)) > 0;
    for (size_t i = 0; is_changed && i < search->smoother.count; i++)
        search->smoother.weights[i] =
            search->residuals[i] > 0 ? search->original_weights[i] : search->smoother.weights[i];
    return is_changed;
}

/* Flags the outliers of the current grid line and refits without them. Returns false if no sample was flagged. */
static bool detect_line_outliers(outlier_search *search)
{
    size_t iteration_count = 0;
    memcpy(search->original_weights, search->smoother.weights,
           search->smoother.count * sizeof *search->original_weights);
    if (search->smoother.count < MIN_LINE_LENGTH || !eqf_smooth_grid_line(&search->smoother))
        return false;
    for (; iteration_count < MAX_ITERATIONS && flag_outliers(search); iteration_count++)
        if (!eqf_smooth_grid_line(&search->smoother))
            return false;
    if (iteration_count && restore_inliers(search, false))
        eqf_smooth_grid_line(&search->smoother);
    for (size_t iteration = 0; iteration_count && iteration < MAX_ITERATIONS && restore_inliers(search, true);
         iteration++)
        eqf_smooth_grid_line(&search->smoother);
    return iteration_count;
}

/* A fast traveling pulse resembles an outlier in time, but is broad in space. */
static bool is_outlier_on_other_axes(const outlier_search *search, size_t i)
{
    const eqf_whittaker_smoother *smoother = &search->smoother;
    const eqf_run *run = &smoother->data->runs[smoother->run];
    size_t sample = smoother->first_sample + i * smoother->stride;
    const double *v = run->values[smoother->field] + sample;
    double residual = smoother->values[i] - smoother->fit[i];
    bool has_no_other_axis = true;
    for (size_t a = 0; a < smoother->data->axis_count; a++) {
        size_t stride = eqf_get_axis_stride(smoother->data, run, a), index = sample / stride % run->axes[a].count;
        if (a == smoother->axis || run->axes[a].count < 2)
            continue;
        if ((index && !((*v - *(v - stride)) / residual < 0.6)) ||
            (index + 1 < run->axes[a].count && !((*v - v[stride]) / residual < 0.6)))
            return true;
        has_no_other_axis = false;
    }
    return has_no_other_axis;
}

static bool has_possible_outliers(const eqf_dataset *data, size_t f, size_t axis, double threshold)
{
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        if (run->axes[axis].count >= MIN_LINE_LENGTH &&
            (run->weights[f] || !eqf_is_uniform_axis(run->axes[axis]) ||
             has_outlier_candidate(run->values[f], run->size, eqf_get_axis_stride(data, run, axis),
                                   run->axes[axis].count, threshold)))
            return true;
    return false;
}

static eqf_status detect_axis_outliers(size_t *outlier_count, eqf_dataset *data, size_t f,
                                       const eqf_difference_statistics *smoothest, double min_distance)
{
    EQF_SCRATCH(scratch);
    size_t axis = smoothest->axis;
    eqf_difference_statistics lower_order = {axis, EQF_DIFFERENCE_ORDER / 2, .lag = 1};
    EQF_TRY(eqf_compute_difference_statistics(&lower_order, data, f, scratch));
    outlier_search search = {.min_distance = min_distance,
                             .contrast = lower_order.rms > MIN_SIGNAL_RATIO * smoothest->rms ? SIGNAL_CONTRAST
                                                                                             : NOISE_CONTRAST};
    double scale;
    EQF_ALLOC(search.original_weights, eqf_get_max_axis_length(data, axis), scratch);
    EQF_ALLOC(search.residuals, eqf_get_max_axis_length(data, axis), scratch);
    EQF_TRY(eqf_create_whittaker_smoother(&search.smoother, data, f, axis, scratch));
    EQF_TRY(eqf_tune_whittaker_smoother(&scale, &search.smoother, true));
    const eqf_noise *noise = &data->fields[f].noise;
    search.threshold =
        OUTLIER_THRESHOLD * fmax(scale, noise->is_user_specified ? noise->sigma : noise->quantization_step / sqrt(12));
    search.threshold = fmax(search.threshold, min_distance / 4 / sqrt(1 + 1 / search.smoother.smoothing_parameter));
    while (eqf_load_next_grid_line(&search.smoother, 1))
        for (size_t i = detect_line_outliers(&search) ? 0 : search.smoother.count; i < search.smoother.count; i++)
            if (is_flagged(&search, i) && is_outlier_on_other_axes(&search, i)) {
                eqf_outlier outlier = {search.smoother.run, f,
                                       search.smoother.first_sample + i * search.smoother.stride,
                                       search.smoother.values[i], (float)search.original_weights[i]};
                EQF_TRY(eqf_ensure_weights(data, outlier.run, f));
                data->runs[outlier.run].weights[f][outlier.sample] = 0;
                EQF_PUSH(data->outliers, data->outlier_count, &data->arena, outlier);
                ++*outlier_count;
            }
    return EQF_OK;
}

eqf_status eqf_remove_outliers(size_t *outlier_count, eqf_dataset *data, size_t field,
                               const eqf_difference_statistics *smoothest)
{
    const eqf_noise *noise = &data->fields[field].noise;
    double min_distance = fmax(MIN_FLOOR_MULTIPLE * noise->floor, 2.5 * noise->quantization_step);
    *outlier_count = 0;
    if (!has_possible_outliers(data, field, smoothest->axis, fmax(SCREENING_THRESHOLD * smoothest->rms, min_distance)))
        return EQF_OK;
    EQF_TRY(detect_axis_outliers(outlier_count, data, field, smoothest, min_distance));
    /* Outliers that mask each other along one axis rarely do along another. */
    for (size_t axis = 0; *outlier_count > 1 && axis < data->axis_count; axis++) {
        EQF_SCRATCH(scratch);
        eqf_difference_statistics other = {axis, EQF_DIFFERENCE_ORDER, .lag = 1};
        if (axis == smoothest->axis)
            continue;
        EQF_TRY(eqf_compute_difference_statistics(&other, data, field, scratch));
        return other.count ? detect_axis_outliers(outlier_count, data, field, &other, min_distance) : EQF_OK;
    }
    return EQF_OK;
}
