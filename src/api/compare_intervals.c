/* Scores the predictive distribution of a model on the held-out snapshots. */
#include "api/compare.h"
#include "api/validate_segment.h"
#include "simulate/predictive_interval.h"

#include <gsl/gsl_cdf.h>

/* A field is scored at no more than about MAX_POINTS points of a segment. */
enum { SAMPLE_COUNT = 2 * EQF_SAMPLE_BATCH_SIZE, MAX_POINTS = 50000 };
/* Up to this multiple of the model's measurement noise, the calibrated noise needs no explanation. */
static const double MAX_NOISE_RATIO = 1.1;

/* Sums over held-out values. */
typedef struct {
    double count, covered_count, crps;
} interval_sums;

typedef struct {
    const eqf_interval_task *task;
    eqf_scores *scores;
    double *noise, *initial_errors; /* [field of the predictor] */
    interval_sums sums[EQF_SCORE_COUNT];
    bool has_intervals;
    eqf_arena *arena;
} interval_context;

static eqf_status draw_segment_samples(eqf_prediction **out, size_t count, const interval_context *c, size_t index,
                                       eqf_arena *arena)
{
    const eqf_interval_task *task = c->task;
    const eqf_scored_segment *segment = &task->segments[index];
    const eqf_signature *signature = &task->predictor->signature;
    const eqf_dataset *data = task->split->dataset;
    eqf_solver_options options = {.seed = task->seed + ((uint64_t)index << 32)};
    if (!task->posterior)
        return eqf_draw_predictive_samples(out, count, task->predictor, &segment->problem, &options, arena);
    eqf_equation_posterior posterior = *task->posterior;
    EQF_NEW(const float *, weights, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t column = eqf_find_scored_column(signature, f, data);
        if (column < data->field_count && data->runs[segment->run].weights[column])
            weights[f] = data->runs[segment->run].weights[column] + segment->first * segment->problem.snapshot_size;
    }
    posterior.initial_factor = segment->initial_factor, posterior.noise = c->noise, posterior.weights = weights;
    posterior.initial_errors = data->axis_count > 1 ? c->initial_errors : NULL;
    posterior.fixed_prediction = task->is_shooting ? &segment->prediction : NULL;
    eqf_predictor sampler = eqf_create_posterior_sampler(&posterior, signature);
    return eqf_draw_predictive_samples(out, count, &sampler, &segment->problem, &options, arena);
}

typedef struct {
    double *values;
    size_t count;
} value_list;

/* Appends, for each training value of a field, the measurement variance at which the interval just contains it. That is
 * in addition to the spread of `count` samples about the prediction. */
static eqf_status collect_variances(value_list *out, const eqf_interval_task *task, const eqf_scored_segment *s,
                                    size_t field, const eqf_prediction *samples, size_t count, eqf_arena *arena)
{
    const eqf_dataset *data = task->split->dataset;
    const eqf_run *run = &data->runs[s->run];
    size_t column = eqf_find_scored_column(&task->predictor->signature, field, data);
    size_t size = s->problem.snapshot_size, offset = s->first * size;
    double half_width = gsl_cdf_ugaussian_Pinv((1 + EQF_COVERAGE_LEVEL) / 2);
    for (size_t i = eqf_count_history_samples(&s->problem) * size;
         column < data->field_count && i < s->problem.axes[0].count * size; i++) {
        if (!(eqf_get_weight(run, column, offset + i) > 0) ||
            eqf_get_snapshot_role(data, s->run, s->first + i / size) != EQF_TRAINING_SNAPSHOT ||
            !eqf_is_interior_point(&s->problem, i % size))
            continue;
        double predicted = s->prediction.values[field][i],
               variance = pow((predicted - run->values[column][offset + i]) / half_width, 2);
        for (size_t k = 0; k < count; k++)
            variance -= isfinite(samples[k].values[field][i])
                            ? pow(samples[k].values[field][i] - predicted, 2) / (double)count
                            : 0;
        EQF_PUSH(out->values, out->count, arena, eqf_get_weight(run, column, offset + i) * fmax(variance, 0));
    }
    return EQF_OK;
}

/* The value that a further one exceeds with the probability 1 - EQF_COVERAGE_LEVEL: that of rank level (n + 1). */
static double compute_predictive_quantile(value_list list)
{
    double n = (double)list.count;
    return eqf_compute_quantile(list.values, list.count, fmin(1, (EQF_COVERAGE_LEVEL * (n + 1) - 1) / fmax(n - 1, 1)));
}

/* The residuals of deterministic equations hold the measurement noise and whatever the equations lack. Their quantile
 * at the interval's level gives the noise, corrected for the fitted parameters and initial states. */
static eqf_status calibrate_noise(const interval_context *c, size_t field, size_t column)
{
    EQF_SCRATCH(scratch);
    const eqf_interval_task *task = c->task;
    const eqf_dataset *data = task->split->training;
    const eqf_state_space_model *system = task->predictor->system;
    value_list variances = {0};
    double fitted_count = (double)task->posterior->parameter_factor.column_count, output_count = 0,
           resolved_fraction = 1;
    for (size_t k = 0; k < task->segment_count; k++)
        EQF_TRY(collect_variances(&variances, task, &task->segments[k], field, NULL, 0, scratch));
    for (size_t k = 0; system && k < task->segment_count; k++)
        fitted_count += task->segments[k].run < data->run_count ? (double)system->state_count : 0;
    for (size_t f = 0; f < task->predictor->signature.variables.field_count; f++)
        output_count += eqf_find_scored_column(&task->predictor->signature, f, data) < data->field_count;
    double degrees_of_freedom = (double)variances.count - fitted_count / output_count;
    if (degrees_of_freedom >= 1)
        c->noise[field] = sqrt(compute_predictive_quantile(variances) * (double)variances.count / degrees_of_freedom);
    /* A smoothed profile keeps the noise in the band that the smoother passes. Under chaos, the residual in excess of
     * the noise also stems from the profile. */
    double noise = data->fields[column].noise.sigma;
    for (size_t a = 0; a < data->axis_count; a++)
        resolved_fraction *= data->bandwidth[a];
    c->initial_errors[field] = sqrt(fmax(noise * noise * resolved_fraction,
                                         task->split->horizon > 0 ? pow(c->noise[field], 2) - noise * noise : 0));
    return EQF_OK;
}

/* Where the solution is sensitive to its parameters and its initial state, the samples' variance already accounts for
 * large residuals. So only the remainder is added to the model's own measurement noise. */
static eqf_status discount_sample_variance(const interval_context *c)
{
    EQF_SCRATCH(scratch);
    const eqf_interval_task *task = c->task;
    size_t field_count = task->predictor->signature.variables.field_count;
    interval_context uncalibrated = *c;
    EQF_CLONE(uncalibrated.noise, task->posterior->noise, field_count, scratch);
    EQF_NEW(value_list, variances, field_count, scratch);
    for (size_t k = 0; k < task->segment_count && task->segments[k].run < task->split->training->run_count; k++) {
        EQF_SCRATCH(sample_arena);
        eqf_prediction *samples;
        EQF_TRY(draw_segment_samples(&samples, EQF_SAMPLE_BATCH_SIZE, &uncalibrated, k, sample_arena));
        for (size_t f = 0; f < field_count; f++)
            EQF_TRY(
                collect_variances(&variances[f], task, &task->segments[k], f, samples, EQF_SAMPLE_BATCH_SIZE, scratch));
    }
    for (size_t f = 0; f < field_count; f++)
        if (variances[f].count)
            c->noise[f] =
                fmin(c->noise[f], sqrt(pow(uncalibrated.noise[f], 2) + compute_predictive_quantile(variances[f])));
    return EQF_OK;
}

static eqf_status estimate_noise(interval_context *c, eqf_arena *arena)
{
    const eqf_equation_posterior *posterior = c->task->posterior;
    const eqf_signature *signature = &c->task->predictor->signature;
    const eqf_dataset *data = c->task->split->dataset;
    EQF_CLONE(c->noise, posterior->noise, signature->variables.field_count, arena);
    EQF_ALLOC(c->initial_errors, signature->variables.field_count, arena);
    for (size_t f = 0; !posterior->system.noise_names.count && f < signature->variables.field_count; f++)
        if (eqf_find_scored_column(signature, f, data) < data->field_count)
            EQF_TRY(calibrate_noise(c, f, eqf_find_scored_column(signature, f, data)));
    bool has_excess = false;
    for (size_t f = 0; f < signature->variables.field_count; f++)
        has_excess |= c->noise[f] > MAX_NOISE_RATIO * posterior->noise[f];
    return has_excess && data->axis_count == 1 && !posterior->graph ? discount_sample_variance(c) : EQF_OK;
}

/* A stride that shares no factor with the snapshot's size visits every grid point. */
static size_t choose_stride(const eqf_problem *problem)
{
    size_t stride = 1 + problem->axes[0].count * problem->snapshot_size / MAX_POINTS;
    for (size_t factor = 2; factor <= stride; factor++)
        if (stride % factor == 0 && problem->snapshot_size % factor == 0)
            stride++, factor = 1;
    return stride;
}

static void score_field(interval_context *c, const eqf_scored_segment *segment, const eqf_prediction *samples,
                        size_t count, size_t field, size_t column)
{
    const eqf_dataset *data = c->task->split->dataset;
    const eqf_run *run = &data->runs[segment->run];
    const eqf_problem *problem = &segment->problem;
    size_t size = problem->snapshot_size, offset = segment->first * size, stride = choose_stride(problem);
    double sorted[SAMPLE_COUNT], interval[2];
    for (size_t i = eqf_count_history_samples(problem) * size; i < problem->axes[0].count * size; i += stride) {
        eqf_snapshot_role role = eqf_get_snapshot_role(data, segment->run, segment->first + i / size);
        if (role >= EQF_PREFIX_SNAPSHOT || !(eqf_get_weight(run, column, offset + i) > 0) ||
            !eqf_is_interior_point(problem, i % size))
            continue;
        size_t finite_count = eqf_sort_sample_values(sorted, samples, count, field, i);
        double measured = run->values[column][offset + i];
        eqf_compute_predictive_interval(interval, sorted, finite_count, EQF_COVERAGE_LEVEL);
        c->sums[role].count++;
        c->sums[role].covered_count += interval[0] <= measured && measured <= interval[1];
        c->sums[role].crps += eqf_compute_crps(sorted, finite_count, measured) / eqf_get_field_scale(data, column);
    }
}

static eqf_status store_band(const interval_context *c, const eqf_scored_segment *segment,
                             const eqf_prediction *samples, size_t count, size_t field, size_t column)
{
    const eqf_dataset *data = c->task->split->dataset;
    eqf_matrix *band = &c->scores->bands[column];
    double sorted[SAMPLE_COUNT], interval[2];
    if (!band->data) {
        EQF_TRY(eqf_create_matrix(band, 2, data->runs->axes[0].count, c->arena));
        for (size_t i = 0; i < 2 * band->column_count; i++)
            band->data[i] = NAN;
    }
    for (size_t i = eqf_count_history_samples(&segment->problem); i < segment->problem.axes[0].count; i++) {
        size_t point = i * segment->problem.snapshot_size + eqf_get_central_point(data);
        eqf_compute_predictive_interval(interval, sorted, eqf_sort_sample_values(sorted, samples, count, field, point),
                                        EQF_COVERAGE_LEVEL);
        for (size_t side = 0; side < 2; side++)
            EQF_AT(*band, side, segment->first + i) = interval[side];
    }
    return EQF_OK;
}

/* A field, and a network whose samples would exceed its budget, get the fewest that the interval's level needs. */
static size_t choose_sample_count(const interval_context *c, const eqf_scored_segment *segment)
{
    if (!c->has_intervals)
        return 1;
    return segment->problem.snapshot_size > 1 || segment->is_expensive ? eqf_count_required_samples(EQF_COVERAGE_LEVEL)
                                                                       : SAMPLE_COUNT;
}

/* False if every held-out snapshot of the segment belongs to a score that a failed prediction has invalidated. */
static bool has_valid_score(const interval_context *c, const eqf_scored_segment *segment)
{
    bool is_valid = false;
    for (size_t i = 0; i < segment->problem.axes[0].count; i++) {
        eqf_snapshot_role role = eqf_get_snapshot_role(c->task->split->dataset, segment->run, segment->first + i);
        is_valid |= role < EQF_PREFIX_SNAPSHOT && isfinite(c->scores->errors[role]);
    }
    return is_valid || !c->scores->failure;
}

static eqf_status score_segment(interval_context *c, size_t index)
{
    EQF_SCRATCH(scratch);
    const eqf_scored_segment *segment = &c->task->segments[index];
    const eqf_signature *signature = &c->task->predictor->signature;
    const eqf_dataset *data = c->task->split->dataset;
    eqf_prediction point_prediction = segment->prediction, *samples = &point_prediction;
    size_t count = choose_sample_count(c, segment);
    if (c->has_intervals)
        EQF_TRY(draw_segment_samples(&samples, count, c, index, scratch));
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t column = eqf_find_scored_column(signature, f, data);
        if (column == data->field_count)
            continue;
        score_field(c, segment, samples, count, f, column);
        if (c->has_intervals && !segment->run)
            EQF_TRY(store_band(c, segment, samples, count, f, column));
    }
    return EQF_OK;
}

static eqf_interval_scores compute_means(interval_sums sums, bool has_intervals)
{
    return (eqf_interval_scores){has_intervals ? sums.covered_count / sums.count : NAN, sums.crps / sums.count};
}

eqf_status eqf_score_intervals(eqf_scores *scores, const eqf_interval_task *task, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    interval_context c = {task, scores, .has_intervals = task->posterior || task->predictor->draw_samples,
                          .arena = arena};
    interval_sums total = {0};
    EQF_ALLOC(scores->bands, task->split->dataset->field_count, arena);
    if (task->posterior)
        EQF_TRY(estimate_noise(&c, scratch));
    for (size_t index = 0; index < task->segment_count; index++)
        if (has_valid_score(&c, &task->segments[index]))
            EQF_TRY(score_segment(&c, index));
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++) {
        if (isfinite(scores->errors[k]))
            scores->intervals[k] = compute_means(c.sums[k], c.has_intervals);
        total.count += c.sums[k].count, total.covered_count += c.sums[k].covered_count, total.crps += c.sums[k].crps;
    }
    if (!scores->failure)
        scores->pooled_intervals = compute_means(total, c.has_intervals);
    return EQF_OK;
}
