#include "api/cross_validated_selection.h"
#include "base/thresholds.h"
#include "selection/evidence.h"
#include "selection/proposal.h"

/* These bound the cost: the part of the data, and the operations of fitting one finalist. */
enum { MAX_RUNS = 16, MAX_SAMPLES = 4000, MAX_OPERATIONS = 8000000, MAX_FITTED_OPERATIONS = 30000000, BATCH_SIZE = 2 };

typedef struct {
    eqf_archive_entry entry;
    eqf_model *form; /* a candidate as a model, or an empty one; its arena holds the estimate */
    eqf_system_estimate estimate;
    eqf_cross_validation validation;
    double complexity; /* twice its code length, with log(measurement count) for each fitted value */
} finalist;

typedef struct {
    const eqf_dataset *data;
    eqf_sample_range *segments;
    size_t segment_count, count;
    finalist *finalists, *batch;
} finalist_set;

/* The beginnings of evenly spaced runs. */
static eqf_status select_segments(finalist_set *c, double horizon, eqf_arena *arena)
{
    size_t run_count = EQF_MIN(c->data->run_count, MAX_RUNS);
    for (size_t k = 0; k < run_count; k++) {
        size_t r = k * c->data->run_count / run_count, size = EQF_MIN(c->data->runs[r].size, MAX_SAMPLES / run_count);
        const double *times = c->data->runs[r].axes[0].coords;
        for (size_t first = 0, end = 0; first < size; first = end) {
            while (end < size && (end <= first + EQF_FOLD_COUNT || times[end] - times[first] <= horizon))
                end++;
            EQF_PUSH(c->segments, c->segment_count, arena, (eqf_sample_range){r, first, end, 1});
        }
    }
    return EQF_OK;
}

static eqf_status create_candidate_estimate(finalist *f, const finalist_set *c)
{
    eqf_arena *arena = &f->form->arena;
    eqf_scale_analysis analysis;
    const eqf_observation_model *observations;
    double *guesses;
    EQF_TRY(eqf_convert_candidate_to_form(f->form, f->entry.selector, f->entry.candidate));
    EQF_TRY(eqf_bind_form(&observations, &guesses, f->form, c->data));
    EQF_TRY(eqf_analyze_scales(&analysis, observations->system, c->data, arena));
    return eqf_create_system_estimate(&f->estimate, observations, c->segments, c->segment_count, &analysis, 0, guesses,
                                      arena);
}

/* A model that has been fitted as a free run is known not to be arbitrarily stiff. */
static uint64_t get_operation_limit(const finalist *f)
{
    return f->entry.estimate && f->entry.estimate->stage == EQF_OUTPUT_ERROR_STAGE ? MAX_FITTED_OPERATIONS
                                                                                   : MAX_OPERATIONS;
}

/* Coefficients from the weak form may give no solution near the data, and then need the continuation. */
static eqf_status fit_free_run(finalist *f, const finalist_set *c)
{
    EQF_LIMIT_OPERATIONS(get_operation_limit(f));
    eqf_arena *arena = &f->form->arena;
    eqf_system_estimate *e = &f->estimate, start;
    EQF_TRY(f->entry.estimate ? eqf_transfer_estimate(e, f->entry.estimate, c->segments, c->segment_count, arena)
                              : create_candidate_estimate(f, c));
    EQF_TRY(eqf_skip_unknown_history(e, e->max_lag, arena));
    e->is_free_run = e->has_loose_tolerance = true;
    EQF_TRY(eqf_transfer_estimate(&start, e, e->ranges, e->range_count, arena));
    EQF_TRY(eqf_run_fit_stage(e, EQF_OUTPUT_ERROR_STAGE, true, arena));
    if (isfinite(e->deviance) || f->entry.estimate)
        return EQF_OK;
    *e = start;
    EQF_TRY(eqf_run_continuation(e, true, arena));
    return isfinite(e->deviance) ? eqf_run_fit_stage(e, EQF_OUTPUT_ERROR_STAGE, true, arena) : EQF_OK;
}

static eqf_status fit_finalist(void *context, size_t index)
{
    const finalist_set *c = context;
    finalist *f = &c->finalists[index];
    eqf_status status = eqf_is_stop_requested() ? EQF_NUMERICAL : fit_free_run(f, c);
    const eqf_system_estimate *e = &f->estimate;
    if (status != EQF_OK || !isfinite(e->deviance)) {
        f->estimate.error = INFINITY;
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    }
    EQF_TRY(
        eqf_compute_form_penalty(&f->complexity, f->entry.form ? f->entry.form : f->form, e->model->system, c->data));
    f->complexity += log(e->measurement_count) * (e->measurement_count - eqf_count_degrees_of_freedom(e));
    return EQF_OK;
}

static eqf_status validate_finalist(void *context, size_t index)
{
    finalist *f = &((const finalist_set *)context)->batch[index];
    return isfinite(f->estimate.error) ? eqf_cross_validate(&f->validation, &f->estimate) : EQF_OK;
}

static int compare_training_errors(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const finalist *)a)->estimate.error, &((const finalist *)b)->estimate.error);
}

static double get_error_limit(const finalist *best)
{
    double error = best->validation.error,
           sensor_error = best->entry.is_noise_like ? 0 : fmin(EQF_SENSOR_ERROR, EQF_MAX_ERROR_PER_NOISE * sqrt(error));
    return error + best->validation.standard_error + sensor_error * sensor_error;
}

/* In the order of the training error, which bounds the held-out error below. So the loop ends at a finalist that cannot
 * come within the error limit of the best. Returns the best in *out. */
static eqf_status validate_finalists(const finalist **out, finalist_set *c)
{
    const finalist *best = c->finalists, *end = c->finalists + c->count;
    qsort(c->finalists, c->count, sizeof *c->finalists, compare_training_errors);
    for (c->batch = c->finalists; c->batch < end && !eqf_is_stop_requested(); c->batch += BATCH_SIZE) {
        if (!(pow(c->batch->estimate.error, 2) < get_error_limit(best)))
            break;
        size_t count = EQF_MIN((size_t)(end - c->batch), BATCH_SIZE);
        EQF_TRY(eqf_run_parallel(count, validate_finalist, c));
        for (const finalist *f = c->batch; f < c->batch + count; f++)
            best = f->validation.error < best->validation.error ? f : best;
    }
    *out = best;
    return EQF_OK;
}

static const finalist *find_simplest_finalist(const finalist *best, const finalist_set *c)
{
    const finalist *simplest = best;
    for (const finalist *f = c->finalists; f < c->finalists + c->count; f++)
        if (f->validation.error <= get_error_limit(best) && f->complexity < simplest->complexity)
            simplest = f;
    return simplest;
}

static eqf_status refit_selected(eqf_archive_entry *out, eqf_archive *archive, const finalist *selected)
{
    eqf_model *form = selected->form;
    eqf_archive_entry entry;
    EQF_TRY(eqf_store_estimated_values(form, selected->estimate.model->system, selected->estimate.values));
    eqf_status status = eqf_propose_model(&entry, archive, &(eqf_proposal){form, .method = selected->entry.method});
    if (status == EQF_OK && isfinite(entry.score))
        *out = entry;
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}

eqf_status eqf_select_by_cross_validation(eqf_cross_validated_entry *out, eqf_archive *archive,
                                          eqf_archive_entries entries, double horizon)
{
    EQF_SCRATCH(scratch);
    finalist_set c = {archive->data, .count = entries.count};
    const finalist *best;
    *out = (eqf_cross_validated_entry){0};
    EQF_TRY(select_segments(&c, horizon, scratch));
    EQF_ALLOC(c.finalists, c.count + BATCH_SIZE, scratch);
    for (size_t i = 0; i < c.count; i++) {
        c.finalists[i] = (finalist){entries.items[i], .validation.error = INFINITY};
        EQF_TRY(eqf_create_proposal_form(&c.finalists[i].form, archive));
    }
    eqf_status status = eqf_run_parallel(c.count, fit_finalist, &c);
    status = status ? status : validate_finalists(&best, &c);
    if (status != EQF_OK || !c.count || !isfinite(best->validation.error)) /* a time limit keeps the incumbent */
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    const finalist *selected = find_simplest_finalist(best, &c);
    *out = (eqf_cross_validated_entry){selected->entry, selected->entry, selected->validation};
    return selected->entry.is_weak_form && selected->entry.parameter_count
               ? refit_selected(&out->refitted_entry, archive, selected)
               : EQF_OK;
}
