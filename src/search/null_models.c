/* Each field is an integrated random walk of order d plus white noise. Order 0 is a constant. Its d-th differences then
 * have the banded covariance variance * (ratio I + D D'), where D takes those differences. */
#include "search/null_models.h"
#include "base/thresholds.h"
#include "optimize/geometric_search.h"

#include <gsl/gsl_sf_gamma.h>
#include <lapacke.h>

enum { MAX_ORDER = 3, MAX_SEARCH_SAMPLES = 2048 };

typedef struct {
    const eqf_dataset *data;
    size_t field, order;
    double *band, *values; /* workspace for the longest run */
} random_walk;

/* Leaves the differences of a run's first measurements in walk->values, and returns their count. Each difference order
 * drops a value, whose deviance is added to *deviance. */
static size_t compute_differences(double *deviance, const random_walk *walk, const eqf_run *run, size_t max_count)
{
    const eqf_field *field = &walk->data->fields[walk->field];
    double *values = walk->values;
    size_t count = 0;
    for (size_t i = 0; i < run->size && count < max_count; i++)
        if (eqf_get_weight(run, walk->field, i) > 0)
            values[count++] = run->values[walk->field][i] - field->mean;
    for (size_t k = 0; k < walk->order && count; k++) {
        double variance = k ? eqf_dot(values, values, count) / (double)count : pow(field->stddev, 2);
        *deviance += 1 + log(2 * M_PI * (variance + pow(eqf_get_noise_scale(field), 2)));
        for (size_t i = 0; i + 1 < count; i++)
            values[i] = values[i + 1] - values[i];
        count--;
    }
    return count;
}

/* -2 log p(y) of up to max_count measurements, with the variance and the ratio integrated out. */
static double compute_walk_deviance(const random_walk *walk, double ratio, size_t max_count)
{
    unsigned order = (unsigned)walk->order, width = order + 1;
    double deviance = 0, sum_squares = 0, total_count = 0, autocovariance[MAX_ORDER + 1];
    for (unsigned lag = 0; lag <= order; lag++)
        autocovariance[lag] = (lag % 2 ? -1 : 1) * gsl_sf_choose(2 * order, order + lag) + (lag ? 0 : ratio);
    for (const eqf_run *run = walk->data->runs; run < walk->data->runs + walk->data->run_count && max_count; run++) {
        size_t count = compute_differences(&deviance, walk, run, max_count);
        max_count -= EQF_MIN(max_count, count + order);
        for (size_t i = 0; i < count * width; i++)
            walk->band[i] = autocovariance[i % width];
        if (count && (LAPACKE_dpbtrf_work(LAPACK_COL_MAJOR, 'L', (int)count, (int)order, walk->band, (int)width) ||
                      LAPACKE_dtbtrs_work(LAPACK_COL_MAJOR, 'L', 'N', 'N', (int)count, (int)order, 1, walk->band,
                                          (int)width, walk->values, (int)count)))
            return INFINITY;
        for (size_t i = 0; i < count; i++)
            deviance += 2 * log(walk->band[i * width]);
        sum_squares += eqf_dot(walk->values, walk->values, count), total_count += (double)count;
    }
    double variance = fmax(sum_squares / fmax(total_count, 1), pow(walk->data->fields[walk->field].noise.floor, 2));
    return deviance + total_count * log(2 * M_PI * variance) + sum_squares / variance +
           2 * log1p(0.5 * total_count * EQF_PRIOR_WIDTH * EQF_PRIOR_WIDTH);
}

static void add_field_score(eqf_archive_entry *entry, random_walk *walk)
{
    size_t best_order = 0;
    walk->order = 0;
    double best_score = compute_walk_deviance(walk, 0, SIZE_MAX);
    for (walk->order = 1; walk->order <= MAX_ORDER; walk->order++) {
        eqf_geometric_search search = {1, compute_walk_deviance(walk, 1, MAX_SEARCH_SAMPLES), .factor = 4, .min = 1e-12,
                                       .max = 1e12};
        while (eqf_advance_geometric_search(&search))
            eqf_record_trial_score(&search, compute_walk_deviance(walk, search.trial, MAX_SEARCH_SAMPLES));
        double score = compute_walk_deviance(walk, search.best, SIZE_MAX);
        if (score < best_score)
            best_score = score, best_order = walk->order;
    }
    entry->score += best_score, entry->is_random_walk &= best_order <= 1;
}

static eqf_status propose_null_model(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *model_template = task->selector ? task->selector->config.model_template : NULL;
    size_t max_length = eqf_get_max_axis_length(task->data, 0);
    random_walk walk = {.data = task->data};
    eqf_archive_entry entry = {.is_random_walk = true, .method = self->name};
    EQF_ALLOC(walk.band, max_length * (MAX_ORDER + 1), scratch);
    EQF_ALLOC(walk.values, max_length, scratch);
    for (size_t e = 0; e < (model_template ? model_template->equation_count : task->data->field_count); e++) {
        walk.field = model_template ? model_template->equations[e].field : e;
        if (!task->data->fields[walk.field].is_input)
            add_field_score(&entry, &walk);
    }
    return eqf_add_archive_entry(task->archive, &entry);
}

/* No null model can beat an exact solution that leaves white noise. */
static bool is_applicable(const eqf_search_task *task)
{
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    bool is_correlated = false;
    for (size_t f = 0; f < task->data->field_count; f++)
        is_correlated |= task->data->fields[f].noise.correlation != 0;
    return task->data->axis_count == 1 && (!best.candidate || !best.is_noise_like || is_correlated);
}

const eqf_search_ops eqf_null_model_search = {
    .name = "null",
    .summary = "white noise, a random walk or a smooth Gaussian process for each field",
    .is_applicable = is_applicable,
    .propose_models = propose_null_model,
};
