#include "estimate/system_fit.h"

/* A round is a multistart on about `sample_count` samples. The next runs only if the fit is not down to the noise. */
static const struct {
    size_t sample_count, min_draws, max_draws;
    double max_work;
} rounds[] = {{400, 6, 24, 1.5e8}, {1500, 8, 64, 3e8}};
enum {
    BATCH_SIZE = 2, /* draws between two tests for stopping; fixed, so that the thread count changes nothing */
    MAX_SEARCH_RANGES = 12,
    MIN_RANGE_SAMPLES = 100,
    SAMPLES_PER_CORRELATION_TIME = 6,
    MAX_INPUT_STRIDE = 2,
    MIN_AMBIGUOUS_DRAWS = 8,     /* before a lag, or a negative constant, is accepted */
    NOISE_LEVEL_COST_FACTOR = 5, /* on max_operations, for a model that fits the subset down to the noise */
    MIN_REPEATS = 3,             /* of an optimum that is not down to the noise */
};
/* Optima are the same if their deviances differ by less than this. */
static const double SAME_DEVIANCE = 2;
/* A draw this far behind the best continuation is abandoned. */
static const double MAX_DEVIANCE_PER_MEASUREMENT = 0.3;
/* An error that grows by less from the subset to the whole belongs to the same optimum. */
static const double MAX_ERROR_GROWTH = 1.5;
static const double PERTURBATION = 0.3; /* relative, of the best parameters */

typedef struct {
    eqf_arena arena;
    eqf_system_estimate estimate;
    double continuation_deviance;
    bool is_perturbation;
} draw_result;

typedef struct {
    const eqf_observation_model *model;
    eqf_system_fit_options options;
    eqf_scale_analysis analysis;
    eqf_sample_range *subset;
    size_t subset_count, draw_count; /* draws are numbered across the rounds */
    double continuation_deviance;    /* the best of this round */
    const eqf_system_estimate *best;
    draw_result batch[BATCH_SIZE];
    eqf_arena *arena;
} multistart;

/* The beginnings of some ranges, thinned where they are oversampled. An event at a given time may lie anywhere, so a
 * system with explicit time keeps their whole length. */
static eqf_status select_subset(multistart *s, size_t sample_count)
{
    const eqf_state_space_model *system = s->model->system;
    size_t total = 0, range_count = EQF_MAX(s->options.range_count, 1);
    for (size_t k = 0; k < range_count; k++)
        total += eqf_count_range_samples(s->options.ranges[k]);
    size_t length = EQF_MAX(EQF_MIN(total / EQF_MAX(range_count, 1), MIN_RANGE_SAMPLES), 1);
    s->subset_count = total <= sample_count
                          ? range_count
                          : EQF_MIN(range_count, EQF_MAX(EQF_MIN(sample_count / length, MAX_SEARCH_RANGES), 1));
    EQF_ALLOC(s->subset, s->subset_count, s->arena);
    size_t budget = sample_count / s->subset_count;
    size_t max_stride = system->is_discrete || system->noise_names.count
                            ? 1
                            : EQF_MAX(s->analysis.correlation_lag / SAMPLES_PER_CORRELATION_TIME, 1);
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        if (system->signature.orders[f] == EQF_EXOGENOUS) /* the integrator still steps at each sample of an input */
            max_stride = EQF_MIN(max_stride, MAX_INPUT_STRIDE);
    for (size_t k = 0; k < s->subset_count; k++) {
        eqf_sample_range *range = &s->subset[k];
        *range = s->options.ranges[k * range_count / s->subset_count];
        if (total <= sample_count)
            continue;
        range->stride = EQF_MIN((range->end - range->first + budget - 1) / budget, max_stride);
        if (!eqf_has_explicit_time(system))
            range->end = EQF_MIN(range->end, range->first + budget * range->stride);
    }
    return EQF_OK;
}

static bool is_down_to_noise(const eqf_system_estimate *estimate)
{
    return estimate->is_noise_like && estimate->measurement_count >= EQF_MIN_TEST_MEASUREMENTS;
}

/* Runs one stage with the signs of the parameters held and their magnitudes moving by factors, which suits the positive
 * rates of a textbook model. */
static eqf_status run_first_stage(eqf_system_estimate *estimate, bool is_continuation, bool holds_signs,
                                  eqf_arena *arena)
{
    size_t count = estimate->model->system->parameter_names.count;
    eqf_coordinate *saved;
    EQF_CLONE(saved, estimate->coordinates, count, arena);
    for (size_t j = 0; holds_signs && j < count; j++)
        estimate->coordinates[j].is_logarithmic |= estimate->values[j] != 0 && estimate->coordinates[j].center == 0;
    EQF_TRY(is_continuation ? eqf_run_continuation(estimate, true, arena)
                            : eqf_run_fit_stage(estimate, EQF_OUTPUT_ERROR_STAGE, true, arena));
    memcpy(estimate->coordinates, saved, count * sizeof *saved);
    return EQF_OK;
}

/* Restarts from near the best estimate, to leave a shallow local optimum. */
static eqf_status perturb_best(eqf_system_estimate *estimate, const eqf_system_estimate *best, size_t draw,
                               eqf_arena *arena)
{
    EQF_TRY(eqf_transfer_estimate(estimate, best, best->ranges, best->range_count, arena));
    estimate->work = 0;
    for (size_t j = 0; j < best->model->system->parameter_names.count; j++)
        estimate->values[j] += (estimate->values[j] - estimate->coordinates[j].center) * PERTURBATION *
                               cos((double)(draw * (j + 1) * (j + 2))) * !estimate->coordinates[j].is_fixed;
    return eqf_finish_estimate(estimate, true, arena);
}

/* Even draws start with the continuation, which an oscillating or chaotic system needs. Odd ones start with a free run,
 * which is cheaper, and safer where the model is imperfect; with delays they keep the first samples instead, which may
 * hold the only transient. A draw whose continuation ends far behind the best is not finished. */
static eqf_status run_draw(void *context, size_t index)
{
    multistart *s = context;
    const eqf_state_space_model *system = s->model->system;
    draw_result *result = &s->batch[index];
    eqf_system_estimate *estimate = &result->estimate;
    size_t draw = s->draw_count + index;
    EQF_TRY(eqf_create_system_estimate(estimate, s->model, s->subset, s->subset_count, &s->analysis, draw,
                                       draw < BATCH_SIZE ? s->options.guesses : NULL, &result->arena));
    estimate->is_free_run = s->options.is_free_run;
    estimate->starts_at_rest = draw % 2 && eqf_can_start_at_rest(s->model);
    result->continuation_deviance = INFINITY;
    bool seeks_positive = is_down_to_noise(s->best) && !system->has_delay; /* see count_negative_parameters */
    for (size_t j = 0; seeks_positive && j < system->parameter_names.count; j++)
        if (estimate->coordinates[j].center == 0)
            estimate->values[j] = fmin(fabs(estimate->values[j]), estimate->coordinates[j].upper_bound);
    result->is_perturbation = !seeks_positive && draw % 6 == 5 && s->best->stage == EQF_OUTPUT_ERROR_STAGE &&
                              s->best->error < 0.5 && !system->has_delay;
    if (result->is_perturbation)
        return perturb_best(estimate, s->best, draw, &result->arena);
    bool is_free_run_useful = !system->has_delay && !system->is_discrete && !system->noise_names.count &&
                              s->best->stage != EQF_TRACKING_STAGE;
    bool is_continuation = draw % 2 == 0 || !is_free_run_useful || seeks_positive,
         is_comparable = is_continuation && !estimate->starts_at_rest && !(system->has_delay && draw % 4 == 3);
    if (is_comparable)
        EQF_TRY(eqf_skip_unknown_history(estimate, s->analysis.typical_max_lag, &result->arena));
    EQF_TRY(run_first_stage(estimate, is_continuation,
                            !system->has_delay && (draw % 4 == 1 || draw % 4 == 2 || seeks_positive), &result->arena));
    result->continuation_deviance = is_comparable ? estimate->deviance : INFINITY;
    double limit = s->continuation_deviance +
                   MAX_DEVIANCE_PER_MEASUREMENT * fmax(estimate->measurement_count, EQF_MIN_TEST_MEASUREMENTS);
    if (!isfinite(estimate->deviance) || (is_comparable && estimate->deviance > limit)) {
        estimate->deviance = INFINITY;
        return EQF_OK;
    }
    return is_continuation || estimate->error < 1 ? eqf_finish_estimate(estimate, true, &result->arena) : EQF_OK;
}

static bool is_same_optimum(const eqf_system_estimate *a, const eqf_system_estimate *b)
{
    return isfinite(a->deviance + b->deviance) &&
           fabs(a->deviance - b->deviance) < SAME_DEVIANCE * fmin(a->inflation, b->inflation);
}

static bool has_hidden_state(const eqf_observation_model *model)
{
    for (size_t i = 0; i < model->system->state_count; i++)
        if (eqf_find_measured_field(&model->system->signature, model->system->states[i].field, model->data) ==
            model->data->field_count)
            return true;
    return false;
}

/* The sign of a hidden state is arbitrary, and textbooks choose it so that the constants are positive. */
static size_t count_negative_parameters(const eqf_system_estimate *estimate)
{
    size_t count = 0;
    for (size_t j = 0; has_hidden_state(estimate->model) && j < estimate->model->system->parameter_names.count; j++)
        count +=
            estimate->values[j] < 0 && estimate->coordinates[j].upper_bound > 0 && estimate->coordinates[j].center == 0;
    return count;
}

/* White innovations prove little of a stochastic model, of a poor prediction, or if their variance is significantly
 * above that of the noise, so those need the optimum to recur. */
static bool should_stop(const eqf_system_estimate *best, size_t repeat_count, size_t draw_count, const multistart *s,
                        size_t round)
{
    size_t min_draws = rounds[round].min_draws * (s->model->system->has_delay ? 2 : 1);
    if (!isfinite(best->deviance))
        return false;
    if (s->options.is_local)
        return true;
    if (!is_down_to_noise(best))
        return repeat_count >= MIN_REPEATS && draw_count >= min_draws;
    bool is_conclusive = best->stage != EQF_DIFFUSION_STAGE && best->error < 0.5 &&
                         best->misfit < 1 + 2 * sqrt(2 / best->measurement_count);
    return (repeat_count > 1 || is_conclusive) &&
           (draw_count >= MIN_AMBIGUOUS_DRAWS || !(count_negative_parameters(best) || s->model->system->has_delay));
}

/* Draws until the residuals are noise, or the best optimum recurs. On entry, `best` is that of the last round. */
static eqf_status run_round(eqf_system_estimate *best, multistart *s, size_t round)
{
    size_t repeat_count = 1;
    double work = 0;
    s->best = best;
    s->continuation_deviance = INFINITY;
    if (isfinite(best->deviance)) {
        EQF_TRY(eqf_transfer_estimate(best, best, s->subset, s->subset_count, s->arena));
        EQF_TRY(eqf_skip_unknown_history(best, s->analysis.typical_max_lag, s->arena));
        EQF_TRY(eqf_run_continuation(best, true, s->arena));
        s->continuation_deviance = best->deviance;
        EQF_TRY(eqf_finish_estimate(best, true, s->arena));
    }
    for (size_t count = 0;
         count < rounds[round].max_draws && (work < rounds[round].max_work || count < rounds[0].min_draws) &&
         !should_stop(best, repeat_count, count, s, round);
         count += BATCH_SIZE) {
        if (isfinite(best->deviance) && eqf_is_stop_requested())
            break;
        memset(s->batch, 0, sizeof s->batch);
        eqf_status status = eqf_run_parallel(BATCH_SIZE, run_draw, s);
        s->draw_count += BATCH_SIZE;
        for (draw_result *result = s->batch; result < s->batch + BATCH_SIZE; result++) {
            const eqf_system_estimate *estimate = &result->estimate;
            bool is_repeat = status == EQF_OK && is_same_optimum(estimate, best);
            work += estimate->work, repeat_count += is_repeat && !result->is_perturbation;
            s->continuation_deviance = fmin(s->continuation_deviance, result->continuation_deviance);
            if (is_repeat ? count_negative_parameters(estimate) < count_negative_parameters(best)
                          : status == EQF_OK && eqf_is_better_estimate(estimate, best)) {
                *best = *estimate, repeat_count = is_repeat ? repeat_count : 1;
                eqf_merge_arenas(s->arena, &result->arena);
            }
            eqf_release_arena(&result->arena);
        }
        EQF_TRY(status);
        eqf_report_progress(s->options.progress, "fitting", (double)count / (double)rounds[round].max_draws);
    }
    return EQF_OK;
}

/* Carries an optimum of the subset to all the data: directly, and failing that through the continuation. */
static eqf_status extend_to_all_data(eqf_system_estimate *out, const multistart *s, const eqf_system_estimate *source)
{
    eqf_system_estimate continued;
    *out = (eqf_system_estimate){.deviance = INFINITY};
    bool covers_all_ranges = source->range_count == s->options.range_count;
    if ((covers_all_ranges || !has_hidden_state(s->model)) && source->stage >= EQF_OUTPUT_ERROR_STAGE) {
        EQF_TRY(eqf_transfer_estimate(out, source, s->options.ranges, s->options.range_count, s->arena));
        EQF_TRY(eqf_finish_estimate(out, false, s->arena));
        if (out->is_noise_like || out->error < MAX_ERROR_GROWTH * source->error)
            return EQF_OK;
    }
    EQF_TRY(eqf_transfer_estimate(&continued, source, s->options.ranges, s->options.range_count, s->arena));
    EQF_TRY(eqf_skip_unknown_history(&continued, source->max_lag, s->arena));
    EQF_TRY(eqf_run_continuation(&continued, false, s->arena));
    if (isfinite(continued.deviance))
        EQF_TRY(eqf_finish_estimate(&continued, false, s->arena));
    if (eqf_is_better_estimate(&continued, out))
        *out = continued;
    return EQF_OK;
}

bool eqf_is_better_interpolation(const eqf_system_estimate *trial, const eqf_system_estimate *current)
{
    return trial->deviance <
           current->deviance - 2 * log(EQF_MIN_PROBABILITY / (1 - EQF_MIN_PROBABILITY)) * trial->inflation;
}

/* Tries the other interpolations of each input that has no stored one. Those that lose on the subset are marked in
 * `is_rejected`, [field][interpolation], and are not tried again. */
static eqf_status select_interpolations(eqf_system_estimate *best, bool *is_rejected, bool is_exploratory,
                                        eqf_arena *arena)
{
    const eqf_state_space_model *system = best->model->system;
    for (size_t index = 0;
         !system->is_discrete && index < system->signature.variables.field_count * EQF_INTERPOLATION_COUNT; index++) {
        size_t field = index / EQF_INTERPOLATION_COUNT;
        eqf_interpolation interpolation = (eqf_interpolation)(index % EQF_INTERPOLATION_COUNT);
        if (system->signature.orders[field] != EQF_EXOGENOUS ||
            system->interpolations[field] != EQF_INTERPOLATION_COUNT || is_rejected[index] ||
            interpolation == best->model->interpolations[field] ||
            !eqf_varies_within_runs(best->model->data,
                                    eqf_find_measured_field(&system->signature, field, best->model->data)))
            continue;
        eqf_system_estimate trial;
        EQF_NEW(eqf_observation_model, model, 1, arena);
        EQF_TRY(eqf_change_interpolation(model, best->model, field, interpolation, arena));
        EQF_TRY(eqf_transfer_estimate(&trial, best, best->ranges, best->range_count, arena));
        trial.model = model;
        EQF_TRY(eqf_run_fit_stage(&trial, best->stage, is_exploratory, arena));
        is_rejected[index] =
            is_down_to_noise(best) ? trial.deviance > best->deviance - 1 : eqf_is_better_interpolation(best, &trial);
        if (eqf_is_better_interpolation(&trial, best))
            *best = trial;
    }
    return EQF_OK;
}

/* Leaves the deviance of `best` infinite if no draw could be solved. */
static eqf_status search_subset(eqf_system_estimate *best, multistart *s, size_t round, bool *is_rejected)
{
    EQF_LIMIT_OPERATIONS(s->options.max_operations);
    EQF_TRY(select_subset(s, rounds[round].sample_count));
    EQF_TRY(run_round(best, s, round));
    if (isfinite(best->deviance))
        EQF_TRY(select_interpolations(best, is_rejected, true, s->arena));
    return s->options.max_operations ? eqf_check_cancellation() : EQF_OK;
}

/* Replaces `out` if the extension of `best` is better. */
static eqf_status fit_all_data(eqf_system_estimate *out, const multistart *s, const eqf_system_estimate *best,
                               bool *is_rejected)
{

    EQF_LIMIT_OPERATIONS(s->options.max_operations * (is_down_to_noise(best) ? NOISE_LEVEL_COST_FACTOR : 1));
    eqf_system_estimate extended;
    EQF_TRY(extend_to_all_data(&extended, s, best));
    if (eqf_is_better_estimate(&extended, out)) {
        *out = extended;
        EQF_TRY(select_interpolations(out, is_rejected, false, s->arena));
    }
    return s->options.max_operations ? eqf_check_cancellation() : EQF_OK;
}

eqf_status eqf_fit_system(eqf_system_estimate *out, const eqf_observation_model *model,
                          const eqf_system_fit_options *options, eqf_arena *arena)
{
    multistart s = {model, *options, .arena = arena};
    if (!options->ranges) {
        EQF_NEW(eqf_sample_range, ranges, model->data->run_count, arena);
        for (size_t r = 0; r < model->data->run_count; r++)
            ranges[r] = (eqf_sample_range){r, 0, model->data->runs[r].size, 1};
        s.options.ranges = ranges, s.options.range_count = model->data->run_count;
    }

    EQF_TRY(eqf_analyze_scales(&s.analysis, model->system, model->data, arena));
    EQF_NEW(bool, is_rejected, model->system->signature.variables.field_count *EQF_INTERPOLATION_COUNT, arena);
    eqf_system_estimate best = *out = (eqf_system_estimate){model, .deviance = INFINITY};
    for (size_t round = 0; round < EQF_COUNT(rounds) && !is_down_to_noise(out); round++) {
        EQF_TRY(search_subset(&best, &s, round, is_rejected));
        if (!best.model || !isfinite(best.deviance))
            continue;
        s.model = best.model;
        bool is_last = round + 1 == EQF_COUNT(rounds) || options->is_local || eqf_is_stop_requested();
        if (!is_last && !is_down_to_noise(&best))
            continue;
        EQF_TRY(fit_all_data(out, &s, &best, is_rejected));
        if (is_last)
            break;
    }
    if (!isfinite(out->deviance))
        return EQF_FAIL(EQF_NUMERICAL, "the model could not be solved from any of %zu initial guesses%s", s.draw_count,
                        model->system->parameter_names.count ? "; give its constants starting values or --bounds" : "");
    return EQF_OK;
}

static bool differs_significantly(const double *values, const eqf_model_parameter *parameters, size_t count)
{
    static const double MIN_STANDARD_ERRORS = 4, MIN_RELATIVE_DIFFERENCE = 0.05;
    for (size_t j = 0; j < count; j++)
        if (fabs(values[j] - parameters[j].value) > fmax(MIN_STANDARD_ERRORS * parameters[j].standard_error,
                                                         MIN_RELATIVE_DIFFERENCE * fabs(parameters[j].value)))
            return true;
    return false;
}

typedef struct {
    const eqf_system_estimate *reference;
    size_t parameter_count;
    draw_result *results; /* [i][j] */
} symmetry_search;

/* For i < j, refits with parameters i and j exchanged. They are held there until the other values have adapted. */
static eqf_status try_symmetry(void *context, size_t index)
{
    const symmetry_search *s = context;
    size_t i = index / s->parameter_count, j = index % s->parameter_count;
    const eqf_system_estimate *reference = s->reference;
    eqf_system_estimate *e = &s->results[index].estimate;
    eqf_arena *arena = &s->results[index].arena;
    e->deviance = INFINITY;
    if (i >= j || reference->coordinates[i].is_fixed || reference->coordinates[j].is_fixed ||
        reference->values[i] * reference->values[j] <= 0)
        return EQF_OK;
    EQF_TRY(eqf_transfer_estimate(e, reference, reference->ranges, reference->range_count, arena));
    e->values[i] = reference->values[j], e->values[j] = reference->values[i];
    e->coordinates[i].is_fixed = e->coordinates[j].is_fixed = true;
    EQF_TRY(eqf_try_free_run(e, reference->deviance, arena));
    e->coordinates[i].is_fixed = e->coordinates[j].is_fixed = false;
    return isfinite(e->deviance) ? eqf_run_fit_stage(e, EQF_OUTPUT_ERROR_STAGE, true, arena) : EQF_OK;
}

/* The runs outside the subset have no initial states yet, so the parameters are held until those have adapted. */
static eqf_status extend_alternative(eqf_system_estimate *out, const multistart *s, const eqf_system_estimate *source)
{
    size_t count = s->model->system->parameter_names.count;
    if (source->range_count == s->options.range_count)
        return extend_to_all_data(out, s, source);
    EQF_TRY(eqf_transfer_estimate(out, source, s->options.ranges, s->options.range_count, s->arena));
    for (size_t j = 0; j < count; j++)
        out->coordinates[j].is_fixed = true;
    EQF_TRY(eqf_run_fit_stage(out, EQF_OUTPUT_ERROR_STAGE, true, s->arena));
    memcpy(out->coordinates, source->coordinates, count * sizeof *out->coordinates);
    return isfinite(out->deviance) ? eqf_finish_estimate(out, false, s->arena) : EQF_OK;
}

static eqf_status confirm_symmetry(eqf_system_estimate *out, const multistart *s, const symmetry_search *search,
                                   const eqf_system_estimate *estimate, const eqf_model_parameter *parameters)
{
    size_t count = search->parameter_count;
    for (const draw_result *result = search->results; result < search->results + count * count; result++) {
        const eqf_system_estimate *e = &result->estimate;
        bool has_moved = false;
        for (size_t j = 0; isfinite(e->deviance) && j < count; j++)
            has_moved |= fabs(e->values[j] - search->reference->values[j]) > 0.05 * fabs(search->reference->values[j]);
        if (!has_moved || !is_same_optimum(e, search->reference))
            continue;
        EQF_TRY(extend_alternative(out, s, e));
        if (is_same_optimum(out, estimate) && differs_significantly(out->values, parameters, count))
            return EQF_OK;
    }
    out->deviance = INFINITY;
    return EQF_OK;
}

eqf_status eqf_find_equivalent_optimum(eqf_system_estimate *out, const eqf_system_estimate *estimate,
                                       const eqf_model_parameter *parameters, eqf_arena *arena)
{
    enum { MAX_PARAMETERS = 12, SAMPLE_COUNT = 120 };
    const eqf_state_space_model *system = estimate->model->system;
    size_t count = system->parameter_names.count;
    bool is_applicable = has_hidden_state(estimate->model);
    for (size_t j = 0; j < count; j++)
        is_applicable &= !parameters[j].is_unidentifiable;
    *out = (eqf_system_estimate){.deviance = INFINITY};
    if (!is_applicable || count > MAX_PARAMETERS || !estimate->is_noise_like ||
        (estimate->stage != EQF_OUTPUT_ERROR_STAGE && estimate->stage != EQF_INPUT_NOISE_STAGE))
        return EQF_OK;
    multistart s = {
        estimate->model, {.ranges = estimate->ranges, .range_count = estimate->range_count}, .arena = arena};
    eqf_system_estimate reference;
    s.analysis.correlation_lag = (size_t)round(1 / estimate->relative_interval);
    EQF_TRY(select_subset(&s, SAMPLE_COUNT));
    EQF_TRY(eqf_transfer_estimate(&reference, estimate, s.subset, s.subset_count, arena));
    EQF_TRY(eqf_run_fit_stage(&reference, EQF_OUTPUT_ERROR_STAGE, true, arena));
    symmetry_search search = {&reference, count, NULL};
    EQF_ALLOC(search.results, count * count, arena);
    eqf_status status = eqf_run_parallel(count * count, try_symmetry, &search);
    for (size_t k = 0; k < count * count; k++)
        eqf_merge_arenas(arena, &search.results[k].arena);
    return status == EQF_OK ? confirm_symmetry(out, &s, &search, estimate, parameters) : status;
}
