/* The choice of the stage in which a local fit ends, and the order of two finished estimates. */
#include "estimate/system_estimate.h"
#include "likelihood/residual_test.h"

/* Relative errors of a free run: it follows the data closely; it has left their range. */
static const double CLOSE_ERROR = 0.2, DIVERGED_ERROR = 3;
/* The tracking filter needs no real process noise if a tenth of it costs less deviance than this. */
static const double NEGLIGIBLE_DEVIANCE = 15;
/* It is also negligible if the innovations exceed the measurement noise by less than this factor. */
static const double MAX_INNOVATION_RATIO = 1.25;

/* Whether the filter tracks the data about as well with a tenth of its artificial noise. */
static eqf_status test_process_noise(eqf_system_estimate *e)
{
    EQF_SCRATCH(scratch);
    eqf_square_root_filter filter;
    eqf_information information;
    double *values;
    EQF_CLONE(values, e->values, eqf_get_initial_index(e->model, e->range_count), scratch);
    for (size_t j = eqf_get_process_noise_index(e->model); j < eqf_get_initial_index(e->model, 0); j++)
        values[j] = fmax(0.1 * values[j], fmin(values[j], e->coordinates[j].lower_bound));
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, e, scratch);
    eqf_status status = eqf_evaluate_likelihood(&information, values, &posterior, scratch);
    e->is_noise_like = status == EQF_OK && information.cost < e->deviance + NEGLIGIBLE_DEVIANCE;
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

bool eqf_has_noise_level_innovations(const eqf_system_estimate *e)
{
    bool is_within_noise = true;
    for (size_t j = 0; j < e->model->output_count; j++)
        is_within_noise &= eqf_compute_rms(eqf_get_row(e->trace.innovations, j), e->trace.innovations.column_count) <
                           MAX_INNOVATION_RATIO * eqf_get_noise_scale(&e->model->data->fields[e->model->columns[j]]);
    return is_within_noise;
}

static eqf_status run_stage_on_copy(eqf_system_estimate *out, const eqf_system_estimate *source, eqf_fit_stage stage,
                                    bool is_exploratory, eqf_arena *arena)
{
    EQF_TRY(eqf_transfer_estimate(out, source, source->ranges, source->range_count, arena));
    return eqf_run_fit_stage(out, stage, is_exploratory, arena);
}

/* A free run that is far worse than the filter may have crossed a separatrix, or be weakly chaotic. Growing the ranges
 * in steps catches each departure while it is still small. Replaces `best` if the result is better. */
static eqf_status grow_free_run(eqf_system_estimate *best, eqf_system_estimate window, bool is_exploratory,
                                eqf_arena *arena)
{
    enum { WINDOW_COUNT = 8 };
    eqf_sample_range *ranges;
    const eqf_sample_range *full_ranges = window.ranges;
    EQF_CLONE(ranges, full_ranges, window.range_count, arena);
    for (size_t w = 1; w <= WINDOW_COUNT; w++) {
        for (size_t k = 0; k < window.range_count; k++)
            ranges[k].end =
                ranges[k].first + ((full_ranges[k].end - ranges[k].first) * w + WINDOW_COUNT - 1) / WINDOW_COUNT;
        EQF_TRY(eqf_transfer_estimate(&window, &window, ranges, window.range_count, arena));
        EQF_TRY(eqf_run_fit_stage(&window, EQF_OUTPUT_ERROR_STAGE, is_exploratory, arena));
    }
    if (window.deviance < best->deviance)
        *best = window;
    return EQF_OK;
}

static eqf_status finish_free_run(eqf_system_estimate *e, bool is_exploratory, eqf_arena *arena)
{
    enum { MAX_ERROR_RATIO = 2 };
    const eqf_system_estimate source = *e;
    EQF_TRY(run_stage_on_copy(e, &source, EQF_OUTPUT_ERROR_STAGE, is_exploratory, arena));
    if (isfinite(e->deviance) && (e->error < MAX_ERROR_RATIO * source.error ||
                                  (e->error < EQF_LOST_ERROR && (is_exploratory || e->is_noise_like))))
        return EQF_OK;
    return grow_free_run(e, source, is_exploratory, arena);
}

/* A continuation that needs no more than its least process noise shows that an orbit follows the data. A
 * later stage with larger innovations has then stopped in a local optimum of the initial states. */
static bool has_missed_orbit(const eqf_system_estimate *later, const eqf_system_estimate *e)
{
    bool is_missed = e->stage == EQF_CONTINUATION_STAGE && later->error > MAX_INNOVATION_RATIO * e->error;
    for (size_t j = eqf_get_process_noise_index(e->model); j < eqf_get_initial_index(e->model, 0); j++)
        is_missed &= e->values[j] <= 2 * e->coordinates[j].lower_bound;
    return is_missed;
}

/* The likelihood is flat where the measurement noise has collapsed, so it restarts from near its first guess. */
static void restore_measurement_noise(eqf_system_estimate *e)
{
    for (size_t j = eqf_get_noise_index(e->model); j < eqf_get_process_noise_index(e->model); j++)
        e->values[j] = fmax(e->values[j], 0.1 * e->coordinates[j].scale);
}

/* A continuation determines an initial state only to the noise, which an unstable orbit amplifies beyond the range of
 * the linearization. So a missed orbit is tracked again, with a process noise that anneals from its first guess. */
static eqf_status run_tracking(eqf_system_estimate *out, const eqf_system_estimate *source, bool is_exploratory,
                               eqf_arena *arena)
{
    eqf_system_estimate annealed;
    EQF_TRY(eqf_transfer_estimate(out, source, source->ranges, source->range_count, arena));
    restore_measurement_noise(out);
    EQF_TRY(eqf_transfer_estimate(&annealed, out, source->ranges, source->range_count, arena));
    EQF_TRY(eqf_run_fit_stage(out, EQF_TRACKING_STAGE, is_exploratory, arena));
    if (!has_missed_orbit(out, source))
        return EQF_OK;
    for (size_t j = eqf_get_process_noise_index(source->model); j < eqf_get_initial_index(source->model, 0); j++)
        annealed.values[j] = 0;
    EQF_TRY(eqf_run_fit_stage(&annealed, EQF_TRACKING_STAGE, is_exploratory, arena));
    if (annealed.deviance < out->deviance)
        *out = annealed;
    return EQF_OK;
}

static eqf_status select_final_stage(eqf_system_estimate *e, bool is_exploratory, eqf_arena *arena)
{
    if (e->is_free_run)
        return finish_free_run(e, is_exploratory, arena);
    if (e->model->system->noise_names.count) {
        restore_measurement_noise(e);
        return eqf_run_fit_stage(e, EQF_DIFFUSION_STAGE, is_exploratory, arena);
    }
    eqf_system_estimate free_run, tracking, retry;
    EQF_TRY(run_stage_on_copy(&free_run, e, EQF_OUTPUT_ERROR_STAGE, is_exploratory, arena));
    bool is_chaotic = free_run.amplification > EQF_MAX_AMPLIFICATION;
    if (e->model->noisy_input_system && free_run.error < EQF_LOST_ERROR &&
        !(is_exploratory && free_run.is_noise_like)) {
        EQF_TRY(run_stage_on_copy(&retry, &free_run, EQF_INPUT_NOISE_STAGE, is_exploratory, arena));
        free_run.work = retry.work;
        if (retry.is_noise_like && retry.deviance < free_run.deviance + NEGLIGIBLE_DEVIANCE)
            free_run = retry;
    }
    bool is_acceptable = free_run.error < (free_run.is_noise_like ? EQF_LOST_ERROR : CLOSE_ERROR);
    if ((is_acceptable && !is_chaotic && !has_missed_orbit(&free_run, e)) ||
        (is_exploratory && e->stage != EQF_CONTINUATION_STAGE)) {
        *e = free_run;
        return EQF_OK;
    }
    e->work = free_run.work;
    EQF_TRY(run_tracking(&tracking, e, is_exploratory, arena));
    retry = tracking;
    if (isfinite(tracking.deviance)) {
        EQF_TRY(run_stage_on_copy(&retry, &tracking, EQF_OUTPUT_ERROR_STAGE, is_exploratory, arena));
        is_chaotic = retry.amplification > EQF_MAX_AMPLIFICATION || (is_chaotic && has_missed_orbit(&retry, e));
    }
    if (is_chaotic && tracking.is_noise_like)
        EQF_TRY(test_process_noise(&tracking));
    else if (tracking.is_noise_like && (retry.error > CLOSE_ERROR || has_missed_orbit(&retry, e)) &&
             eqf_has_noise_level_innovations(&tracking))
        EQF_TRY(grow_free_run(&retry, tracking, is_exploratory, arena));
    /* An unstable model amplifies errors too, but its free run leaves the range of the data. */
    if (is_chaotic && isfinite(tracking.deviance) && (tracking.is_noise_like || retry.error < DIVERGED_ERROR))
        *e = tracking;
    else
        *e = retry.deviance < free_run.deviance ? retry : free_run;
    e->work = retry.work;
    return EQF_OK;
}

/* The beginning of each range, with PREFIX_SAMPLES in all. NULL unless that is a small part, and enough of each. */
static eqf_status select_prefixes(eqf_sample_range **out, const eqf_system_estimate *e, eqf_arena *arena)
{
    enum { PREFIX_SAMPLES = 5000, MIN_LENGTH = 250, MIN_REDUCTION = 3 };
    size_t length = PREFIX_SAMPLES / e->range_count;
    *out = NULL;
    if (eqf_count_fitted_samples(e) < (size_t)MIN_REDUCTION * PREFIX_SAMPLES || length < MIN_LENGTH ||
        eqf_has_explicit_time(e->model->system))
        return EQF_OK;
    EQF_CLONE(*out, e->ranges, e->range_count, arena);
    for (eqf_sample_range *range = *out; range < *out + e->range_count; range++)
        range->end = EQF_MIN(range->end, range->first + length * range->stride);
    return EQF_OK;
}

/* On long data, the stage is chosen on its beginning, and only that stage is run on all of it. */
eqf_status eqf_finish_estimate(eqf_system_estimate *e, bool is_exploratory, eqf_arena *arena)
{
    eqf_system_estimate whole;
    eqf_sample_range *prefixes;
    EQF_TRY(eqf_skip_unknown_history(e, e->max_lag, arena));
    EQF_TRY(select_prefixes(&prefixes, e, arena));
    if (!prefixes || e->model->system->noise_names.count)
        return select_final_stage(e, is_exploratory, arena);
    EQF_TRY(eqf_transfer_estimate(&whole, e, prefixes, e->range_count, arena));
    EQF_TRY(select_final_stage(&whole, is_exploratory, arena));
    bool is_free_run = isfinite(whole.deviance) && whole.stage != EQF_TRACKING_STAGE;
    if (is_free_run) {
        EQF_TRY(eqf_transfer_estimate(&whole, &whole, e->ranges, e->range_count, arena));
        EQF_TRY(eqf_run_fit_stage(&whole, whole.stage, is_exploratory, arena));
    }
    if (!is_free_run || !(whole.error < EQF_LOST_ERROR) || whole.amplification > EQF_MAX_AMPLIFICATION)
        return select_final_stage(e, is_exploratory, arena);
    *e = whole;
    return EQF_OK;
}

/* Process noise that the model does not state explains any misfit, so an estimate that needs it ranks below a free run
 * that follows the data. Deviances are per measurement, since lags differ in the history that they skip. Of two fits
 * down to the noise, the one that explains more measurements is better. */
bool eqf_is_better_estimate(const eqf_system_estimate *a, const eqf_system_estimate *b)
{
    if (!isfinite(a->deviance) || !isfinite(b->deviance))
        return isfinite(a->deviance);
    const eqf_system_estimate *tracking = a->stage == EQF_TRACKING_STAGE ? a : b, *other = tracking == a ? b : a;
    if (tracking->stage == EQF_TRACKING_STAGE && other->stage != EQF_TRACKING_STAGE && !tracking->is_noise_like &&
        other->error < EQF_LOST_ERROR)
        return other == a;
    if (a->is_noise_like && b->is_noise_like && a->stage != EQF_DIFFUSION_STAGE &&
        a->measurement_count != b->measurement_count)
        return a->measurement_count > b->measurement_count;
    return a->deviance / a->measurement_count < b->deviance / b->measurement_count;
}
