/* The noise of an input that steps. Where it switches between a few levels, a function that is flat at each would
 * remove that noise, and so fit better than the true term. */
#include "data/preprocess.h"
#include "table/table.h"

enum { MAX_LEVELS = 4 };
/* In standard deviations of the noise: the distance from a level of its samples, and their root mean square. */
static const double LEVEL_RADIUS = 7, MAX_LEVEL_SCATTER = 1.15;
/* A level within this many standard errors of 0 is 0. */
static const double ZERO_LEVEL_SIGMAS = 3.5;

typedef struct {
    double means[MAX_LEVELS], counts[MAX_LEVELS], sum_squares, sample_count;
    size_t count;
} level_set;

static size_t find_level(const level_set *levels, double value, double radius)
{
    size_t k = 0;
    while (k < levels->count && fabs(value - levels->means[k]) > radius)
        k++;
    return k;
}

/* Returns false unless the field is noise around two to MAX_LEVELS levels. */
static bool cluster_levels(level_set *levels, const eqf_dataset *data, size_t f, double sigma)
{
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (const double *v = run->values[f]; v < run->values[f] + run->size; v++) {
            size_t k = isnan(*v) ? MAX_LEVELS : find_level(levels, *v, LEVEL_RADIUS * sigma);
            if (k == MAX_LEVELS)
                return false;
            double deviation = *v - levels->means[k];
            levels->count += k == levels->count, levels->sample_count++;
            levels->means[k] += deviation / ++levels->counts[k];
            levels->sum_squares += deviation * (*v - levels->means[k]);
        }
    return levels->count > 1 && levels->sum_squares < pow(MAX_LEVEL_SCATTER * sigma, 2) * levels->sample_count;
}

eqf_status eqf_preprocess_input(eqf_dataset *data, size_t field)
{
    EQF_SCRATCH(scratch);
    eqf_noise *noise = &data->fields[field].noise;
    eqf_difference_statistics changes = {.order = 1, .lag = 1};
    level_set levels = {0};
    if (data->axis_count > 1 || noise->is_user_specified)
        return EQF_OK;
    /* Frequent steps reach most high-order differences, but few of the first. */
    EQF_TRY(eqf_compute_difference_statistics(&changes, data, field, scratch));
    noise->sigma = changes.rms < noise->sigma / 2 ? changes.rms : noise->sigma;
    if (!(noise->sigma > noise->floor) || !cluster_levels(&levels, data, field, fmin(changes.rms, 2 * noise->sigma)))
        return EQF_OK;
    for (size_t k = 0; k < levels.count; k++) /* a product with an input that is off must vanish */
        if (fabs(levels.means[k]) < ZERO_LEVEL_SIGMAS * noise->sigma / sqrt(levels.counts[k]))
            levels.means[k] = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (double *v = run->values[field]; v < run->values[field] + run->size; v++) {
            size_t nearest = 0;
            for (size_t k = 1; k < levels.count; k++)
                nearest = fabs(*v - levels.means[k]) < fabs(*v - levels.means[nearest]) ? k : nearest;
            *v = levels.means[nearest];
        }
    noise->sigma = 0;
    EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE,
                  "the input %s is only noise around %zu levels, and was replaced by those levels",
                  data->variables.fields[field], levels.count);
    return EQF_OK;
}
