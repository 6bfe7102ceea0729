#include "estimate/cross_validation.h"
#include "base/thresholds.h"

#include <gsl/gsl_statistics_double.h>

/* The refit starts from the optimum of all folds, which is near. */
enum { MAX_ITERATIONS = 4 };
enum { BLOCK_COUNT = EQF_BLOCKS_PER_FOLD * EQF_FOLD_COUNT + 1 }; /* of a range */
static const double DEVIANCE_TOLERANCE = 1;

/* The first block of a range is never held out, because nothing else determines a transient; each fold counts a
 * fraction of its error. The others are staggered, so that one fold does not hold the end of every range. */
static size_t get_fold(const eqf_system_estimate *e, size_t range_index, size_t sample)
{
    eqf_sample_range range = e->ranges[range_index];
    size_t block = BLOCK_COUNT * (sample - range.first) / (range.end - range.first);
    return block ? (block + range_index) % EQF_FOLD_COUNT : SIZE_MAX;
}

/* A copy of the observation model in which the outputs of `fold` are missing. */
static eqf_status hold_out_fold(eqf_observation_model *out, const eqf_system_estimate *e, size_t fold, eqf_arena *arena)
{
    eqf_dataset *data;
    EQF_TRY(eqf_create_dataset_view(&data, e->model->data, arena));
    *out = *e->model, out->data = data;
    for (size_t k = 0; k < e->range_count; k++) {
        eqf_run *run = &data->runs[e->ranges[k].run];
        const eqf_run *original = &e->model->data->runs[e->ranges[k].run];
        bool is_first = run->weights == original->weights;
        if (is_first)
            EQF_CLONE(run->weights, original->weights, data->field_count, arena);
        for (const size_t *column = out->columns; column < out->columns + out->output_count; column++) {
            if (is_first)
                EQF_ALLOC(run->weights[*column], run->size, arena);
            for (size_t i = e->ranges[k].first; i < e->ranges[k].end; i++)
                run->weights[*column][i] = get_fold(e, k, i) == fold ? 0 : (float)eqf_get_weight(original, *column, i);
        }
    }
    return EQF_OK;
}

/* Sums of squares, relative to each output's variance. */
typedef struct {
    double count, simulation, mean, random_walk;
} error_sums;

/* A random walk predicts a block by the line between its neighbors, or by the only one. */
static double predict_random_walk(const double *values, eqf_sample_range range, size_t first, size_t end, size_t sample)
{
    size_t before = first > range.first ? first - 1 : first, after = end < range.end ? end : before;
    return values[before] + (values[after] - values[before]) * (double)(sample - before) / (double)(end - before);
}

static void add_range_errors(error_sums *sums, const eqf_system_estimate *e, size_t range_index, size_t column,
                             const double *innovations, size_t fold)
{
    eqf_sample_range range = e->ranges[range_index];
    const eqf_field *field = &e->model->data->fields[column];
    const double *values = e->model->data->runs[range.run].values[column],
                 precision = pow(eqf_get_variation(field), -2);
    for (size_t first = range.first, end = first; first < range.end; first = end) {
        size_t block_fold = get_fold(e, range_index, first);
        double weight = block_fold == SIZE_MAX ? 1.0 / EQF_FOLD_COUNT : block_fold == fold;
        while (end < range.end && get_fold(e, range_index, end) == block_fold)
            end++;
        for (size_t i = first; i < end; i++)
            if (!isnan(innovations[i - range.first])) {
                sums->count += weight, sums->simulation += weight * precision * pow(innovations[i - range.first], 2);
                sums->mean += weight * precision * pow(values[i] - field->mean, 2);
                sums->random_walk +=
                    weight * precision * pow(values[i] - predict_random_walk(values, range, first, end, i), 2);
            }
    }
}

static eqf_status score_fold(error_sums *out, const eqf_system_estimate *estimate, size_t fold)
{
    EQF_SCRATCH(scratch);
    eqf_system_estimate training = *estimate;
    eqf_observation_model training_model;
    eqf_square_root_filter filter;
    eqf_filter_trace trace;
    eqf_information information;
    size_t value_count = eqf_get_initial_index(estimate->model, estimate->range_count);
    EQF_TRY(hold_out_fold(&training_model, estimate, fold, scratch));
    training.model = &training_model;
    EQF_CLONE(training.values, estimate->values, value_count, scratch);
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, &training, scratch);
    EQF_TRY(
        eqf_maximize_posterior(&training.deviance, training.values, &posterior,
                               &(eqf_optimizer_options){MAX_ITERATIONS, DEVIANCE_TOLERANCE, .initial_damping = 1e-6}));
    posterior = eqf_create_stage_posterior(&filter, estimate, scratch);
    EQF_TRY(eqf_create_filter_trace(filter.trace = &trace, &filter, scratch));
    EQF_TRY(eqf_create_information(&information, posterior.likelihood.layout, scratch));
    EQF_NEW(double, increments, value_count, scratch);
    EQF_TRY(posterior.likelihood.ops->evaluate(&filter, &information, training.values, increments));
    for (size_t j = 0; j < estimate->model->output_count; j++)
        for (size_t k = 0, position = 0; k < estimate->range_count;
             position += eqf_count_range_samples(estimate->ranges[k++]))
            add_range_errors(out, estimate, k, estimate->model->columns[j],
                             eqf_get_row(trace.innovations, j) + position, fold);
    return EQF_OK;
}

eqf_status eqf_cross_validate(eqf_cross_validation *out, const eqf_system_estimate *estimate)
{
    error_sums sums[EQF_FOLD_COUNT] = {0}, total = {0};
    *out = (eqf_cross_validation){.error = INFINITY};
    for (size_t fold = 0; fold < EQF_FOLD_COUNT; fold++) {
        eqf_status status = score_fold(&sums[fold], estimate, fold);
        if (status != EQF_OK)
            return status == EQF_NUMERICAL ? EQF_OK : status;
        total.count += sums[fold].count, total.mean += sums[fold].mean, total.random_walk += sums[fold].random_walk;
    }
    double errors[EQF_FOLD_COUNT], skipped_fraction = 0;
    /* The history of a delay equation may replace the first block. Beyond that, it predicts only the mean. */
    for (const eqf_sample_range *range = estimate->ranges;
         estimate->max_lag > 0 && range < estimate->ranges + estimate->range_count; range++) {
        const double *times = estimate->model->data->runs[range->run].axes[0].coords;
        double history = fmin(times[range->first] - times[0], estimate->max_lag);
        skipped_fraction +=
            fmax(history / (history + times[range->end - 1] - times[range->first]) - 1.0 / BLOCK_COUNT, 0) /
            (double)estimate->range_count;
    }
    for (size_t fold = 0; fold < EQF_FOLD_COUNT; fold++)
        errors[fold] = EQF_FOLD_COUNT * sums[fold].simulation / total.count + skipped_fraction;
    /* The scatter of so few folds is often below the sampling error of a variance. */
    double error = gsl_stats_mean(errors, 1, EQF_FOLD_COUNT);
    *out = (eqf_cross_validation){error,
                                  fmax(gsl_stats_sd(errors, 1, EQF_FOLD_COUNT) / sqrt(EQF_FOLD_COUNT),
                                       error * sqrt(2 * estimate->inflation / estimate->measurement_count)),
                                  fmin(total.mean, total.random_walk) / total.count};
    return EQF_OK;
}
