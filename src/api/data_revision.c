#include "api/data_revision.h"
#include "api/change_point_report.h"
#include "api/discovery_tasks.h"
#include "api/search_schedule.h"
#include "base/thresholds.h"
#include "data/onsets.h"
#include "data/preprocess.h"
#include "data/summary.h"
#include "expr/neighbors.h"
#include "likelihood/trajectory.h"
#include "search/parameter_steps.h"

enum { MAX_OUTLIER_ROUNDS = 3 };
/* An input with a larger noise estimate, relative to its standard deviation, changes at random with every sample. */
static const double MIN_ROUGH_INPUT_NOISE = 0.2;

typedef struct {
    const eqf_dataset *data;
    const eqf_discover_options *options;
    eqf_discovery *best;
    eqf_arena *arena;
} revision_search;

static bool is_noise_like(const eqf_discovery *d)
{
    return eqf_get_best_entry(&d->archive).is_noise_like;
}

/* Process noise can absorb a burst or a jump, so a stochastic fit leaves the reading of the data open. */
static bool has_deterministic_fit(const eqf_discovery *d)
{
    return is_noise_like(d) && eqf_get_best_entry(&d->archive).candidate;
}

/* The candidate of any time order that fits best along a trajectory, or NULL. */
static const eqf_candidate *find_trajectory_fit(const eqf_discovery *d)
{
    const eqf_candidate *best = NULL;
    for (size_t k = 0; d->data->axis_count == 1 && k < d->task_count; k++) {
        const eqf_candidate *fit = d->selectors[k]->joint_state.best;
        best = fit && (!best || fit->score < best->score) ? fit : best;
    }
    return best;
}

static double count_weighted_samples(const eqf_dataset *data, size_t field)
{
    double count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i++)
            count += eqf_get_weight(run, field, i) > 0;
    return count;
}

/* The score on all samples. One that the fit omits is coded by its index, and by a value within the field's range. */
static double compute_revision_score(const eqf_discovery *d, const eqf_dataset *original)
{
    eqf_archive_entry best = eqf_get_best_entry(&d->archive);
    const eqf_candidate *fit = find_trajectory_fit(d);
    const eqf_dataset *data = best.estimate ? d->archive.data : d->data;
    double score = best.is_noise_like && !best.is_weak_form ? best.score
                   : fit && fit->fit.is_usable              ? fit->score
                                                            : INFINITY,
           sample_count = (double)eqf_count_samples(original);
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_field *field = &data->fields[f];
        double omitted_count = sample_count - count_weighted_samples(data, f);
        if (omitted_count > 0 && !field->is_input)
            score += 2 * omitted_count *
                     log(M_E * sample_count / omitted_count * fmax(field->max - field->min, eqf_get_variation(field)));
    }
    return score;
}

/* Sets *out to NULL if the search fails. A fit down to the noise ranks before any other. */
static eqf_status try_revision(eqf_discovery **out, revision_search *s, const eqf_dataset *revised,
                               eqf_search_effort effort)
{
    eqf_status status = eqf_start_discovery(out, revised, s->options, effort, s->arena);
    if (status != EQF_OK) {
        *out = NULL;
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    }
    if (is_noise_like(*out) != is_noise_like(s->best)
            ? is_noise_like(*out)
            : compute_revision_score(*out, s->data) < compute_revision_score(s->best, s->data))
        s->best = *out;
    return EQF_OK;
}

/* The fitted solution at a sample of `data`; NaN if the fit omits that time or field. */
static double get_fitted_value(const eqf_candidate *fit, const eqf_dataset *view, const eqf_dataset *data, size_t run,
                               size_t field, size_t sample)
{
    const eqf_state_estimate *estimate = fit->states;
    double time = data->runs[run].axes[0].coords[sample];
    size_t e = 0, offset = 0;
    while (e < fit->equation_count &&
           strcmp(view->variables.fields[fit->equations[e].field], data->variables.fields[field]) != 0)
        e++;
    for (size_t r = 0; e < fit->equation_count && r < view->run_count; offset += view->runs[r++].size) {
        eqf_axis times = view->runs[r].axes[0];
        size_t index = view->runs[r].label == data->runs[run].label ? eqf_find_interval(times, time) : SIZE_MAX;
        if (index < times.count && times.coords[index] == time)
            return estimate->states[e][offset + index] + view->fields[fit->equations[e].field].offset;
    }
    return NAN;
}

/* Lists the flagged samples at which the fitted solution is nearer to the interpolation than to the measurement. */
static eqf_status confirm_outliers(eqf_outlier **out, size_t *count, const eqf_discovery *d, const revision_search *s)
{
    const eqf_candidate *fit = find_trajectory_fit(d);
    *out = NULL, *count = 0;
    for (size_t k = 0; k < s->data->outlier_count; k++) {
        eqf_outlier outlier = s->data->outliers[k];
        double fitted = fit ? get_fitted_value(fit, d->data, s->data, outlier.run, outlier.field, outlier.sample) : NAN,
               interpolated = s->data->runs[outlier.run].values[outlier.field][outlier.sample];
        if (!(fabs(outlier.value - fitted) < fabs(interpolated - fitted)))
            EQF_PUSH(*out, *count, s->arena, outlier);
    }
    return EQF_OK;
}

static eqf_status try_outliers(eqf_discovery **out, revision_search *s, eqf_outlier *outliers, size_t count)
{
    eqf_dataset *revised;
    EQF_TRY(eqf_copy_measurements(&revised, s->data, s->arena));
    revised->outliers = outliers, revised->outlier_count = count, revised->keeps_outliers = true;
    EQF_TRY(eqf_preprocess_dataset(revised));
    revised->summary = eqf_format_dataset_summary(revised);
    return try_revision(out, s, revised, EQF_TRIAL);
}

static double get_deviation(const eqf_dataset *data, eqf_outlier outlier)
{
    return outlier.value - data->runs[outlier.run].values[outlier.field][outlier.sample];
}

/* Lists the flagged samples that are unlike bursts. Those of a field point one way, and disturb the others only a
 * little. */
static eqf_status list_gross_outliers(eqf_outlier **out, size_t *count, const eqf_dataset *data, eqf_arena *arena)
{
    enum { MIN_BURST_COUNT = 8 };
    EQF_NEW(double, sign_sums, data->field_count, arena);
    for (size_t k = 0; k < data->outlier_count; k++)
        sign_sums[data->outliers[k].field] += copysign(1, get_deviation(data, data->outliers[k]));
    *out = NULL, *count = 0;
    for (size_t k = 0; k < data->outlier_count; k++) {
        eqf_outlier outlier = data->outliers[k];
        double deviation = get_deviation(data, outlier);
        if (fabs(deviation) > data->fields[outlier.field].stddev &&
            copysign(1, deviation) * sign_sums[outlier.field] < MIN_BURST_COUNT)
            EQF_PUSH(*out, *count, arena, outlier);
    }
    return EQF_OK;
}

/* Alternates between a fit and the outliers that it confirms. */
static eqf_status iterate_outliers(revision_search *s, eqf_discovery *current)
{
    for (size_t round = 0; current && round < MAX_OUTLIER_ROUNDS && !eqf_is_stop_requested(); round++) {
        eqf_outlier *outliers;
        size_t count;
        EQF_TRY(confirm_outliers(&outliers, &count, current, s));
        if (count == current->archive.data->outlier_count || count == s->data->outlier_count)
            break;
        EQF_TRY(try_outliers(&current, s, outliers, count));
    }
    return EQF_OK;
}

/* Only a signal that the sampling barely resolves can have bursts as short as an outlier. */
static bool may_have_bursts(const eqf_dataset *data)
{
    return data->outlier_count && data->axis_count == 1 && data->bandwidth[0] >= EQF_COARSE_BANDWIDTH;
}

/* A burst looks like an outlier to a smoother, but not to the right model. A model that was fitted without the bursts
 * cannot predict them, so a rejected fit starts over from all samples, and then from all but the gross outliers. */
static eqf_status reclassify_outliers(revision_search *s)
{
    eqf_discovery *current = s->best;
    eqf_outlier *gross;
    size_t gross_count;
    if (!s->data->outlier_count || s->data->axis_count > 1)
        return EQF_OK;
    if (!has_deterministic_fit(current) && may_have_bursts(s->data)) {
        EQF_TRY(list_gross_outliers(&gross, &gross_count, s->data, s->arena));
        EQF_TRY(try_outliers(&current, s, NULL, 0));
        if (!has_deterministic_fit(s->best) && gross_count && gross_count < s->data->outlier_count)
            EQF_TRY(try_outliers(&current, s, gross, gross_count));
    }
    return iterate_outliers(s, current);
}

static eqf_status append_points(eqf_change_points *out, eqf_change_points points, eqf_arena *arena)
{
    for (size_t k = 0; k < points.count; k++)
        EQF_PUSH(out->items, out->count, arena, points.items[k]);
    return EQF_OK;
}

/* A logged command is held between samples, and a step that is only sampled has an unknown time, as the first fit
 * assumes. The likelihood decides, but only between fits down to the noise unless the command is random. */
static eqf_status try_held_inputs(eqf_data_revision *out, revision_search *s)
{
    eqf_discovery *first = s->best, *trial;
    eqf_dataset *held;
    size_t initial_count = out->points.count;
    bool has_rough_input = false;
    EQF_TRY(eqf_create_dataset_view(&held, s->data, s->arena));
    for (size_t f = 0; held->axis_count == 1 && f < held->field_count; f++) {
        eqf_field *field = &held->fields[f];
        size_t count = out->points.count;
        if (!field->is_input || eqf_is_neighbor_sum(held->variables.fields[f]))
            continue;
        EQF_TRY(eqf_find_input_steps(&out->points, s->data, f, s->arena));
        bool is_rough = field->noise.sigma > MIN_ROUGH_INPUT_NOISE * field->stddev && !field->noise.is_user_specified;
        field->is_held = out->points.count > count || is_rough;
        field->noise.sigma = is_rough ? 0 : field->noise.sigma;
        has_rough_input |= is_rough;
    }
    if (out->points.count == initial_count && !has_rough_input)
        return EQF_OK;
    EQF_TRY(try_revision(&trial, s, held, EQF_DETERMINISTIC_TRIAL));
    s->best = is_noise_like(s->best) || has_rough_input ? s->best : first;
    out->has_interpolation = is_noise_like(s->best) || s->best != first;
    return EQF_OK;
}

/* The fitted solution gives the velocities at an impact far more precisely than the samples do. */
static eqf_status remeasure_impacts(eqf_change_points resets, const revision_search *s)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *fit = find_trajectory_fit(s->best);
    eqf_dataset *solution;
    if (!fit || !fit->fit.is_noise_like)
        return EQF_OK;
    EQF_TRY(eqf_copy_measurements(&solution, s->data, scratch));
    for (size_t f = 0; f < solution->field_count; f++) {
        solution->fields[f].noise = (eqf_noise){.floor = s->data->fields[f].noise.floor};
        for (size_t r = 0; r < solution->run_count; r++)
            for (size_t i = 0; i < solution->runs[r].size; i++)
                solution->runs[r].values[f][i] = get_fitted_value(fit, s->best->data, s->data, r, f, i);
    }
    for (eqf_change_point *point = resets.items; point < resets.items + resets.count; point++) {
        eqf_change_point impact = *point;
        if (point->kind == EQF_IMPACT && eqf_measure_impact(&impact, solution))
            *point = impact;
        else
            point->restitution = NAN;
    }
    return EQF_OK;
}

static double get_misfit(const eqf_discovery *d)
{
    const eqf_candidate *fit = find_trajectory_fit(d);
    return fit ? fmin(1 - fit->fit.explained_fraction, 1) : 1;
}

/* Whether a fit to parts of the runs justifies the omission of the rest. */
static bool is_partial_fit_convincing(const eqf_discovery *partial, const eqf_discovery *whole)
{
    return has_deterministic_fit(partial) || get_misfit(partial) <= EQF_MAX_SPLIT_MISFIT * get_misfit(whole);
}

static eqf_status try_split_runs(eqf_data_revision *out, revision_search *s, eqf_change_points resets)
{
    const eqf_dataset *data = s->best->archive.data, *split;
    eqf_discovery *whole = s->best, *trial;
    eqf_pieces pieces;
    EQF_TRY(eqf_list_smooth_pieces(&pieces, data, resets, s->arena));
    if (!pieces.count)
        return EQF_OK;
    EQF_TRY(eqf_split_into_pieces(&split, data, pieces, s->arena));
    EQF_TRY(try_revision(&trial, s, split, EQF_DETERMINISTIC_TRIAL));
    if (!is_partial_fit_convincing(s->best, whole))
        s->best = whole;
    if (trial != s->best)
        return EQF_OK;
    EQF_TRY(remeasure_impacts(resets, s));
    return append_points(&out->points, resets, s->arena);
}

static eqf_status unwrap_angles(eqf_data_revision *out, const eqf_dataset *data, eqf_arena *arena)
{
    EQF_ALLOC(out->wrap_ranges, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        out->wrap_ranges[f] = eqf_detect_wrap_range(data, f);
    return eqf_unwrap_dataset(&out->data, &out->points, data, out->wrap_ranges, arena);
}

static eqf_status select_revision(eqf_data_revision *out, const eqf_dataset *data, const eqf_discover_options *options,
                                  eqf_arena *arena)
{
    eqf_change_points resets;
    *out = (eqf_data_revision){0};
    EQF_TRY(unwrap_angles(out, data, arena));
    EQF_TRY(eqf_find_resets(&resets, out->data, arena));
    revision_search s = {out->data, options, .arena = arena};
    EQF_TRY(eqf_start_discovery(&s.best, s.data, options,
                                resets.count              ? EQF_DETERMINISTIC_TRIAL
                                : may_have_bursts(s.data) ? EQF_TRIAL
                                                          : EQF_FULL_SEARCH,
                                arena));
    EQF_TRY(try_held_inputs(out, &s));
    if (resets.count && !has_deterministic_fit(s.best))
        EQF_TRY(try_split_runs(out, &s, resets));
    if (s.best->archive.data == s.data)
        EQF_TRY(reclassify_outliers(&s));
    out->discovery = s.best;
    return EQF_OK;
}

static bool has_noise_like_simulation(const eqf_discovery *d)
{
    return is_noise_like(d) && isfinite(eqf_get_free_run_error(eqf_get_best_entry(&d->archive)));
}

/* An unstable equilibrium can imitate a rest, with terms that only hasten the departure from it. */
static bool is_shorter_fit(const eqf_discovery *cropped, const eqf_discovery *whole)
{
    return has_deterministic_fit(cropped) &&
           eqf_get_best_entry(&cropped->archive).parameter_count < eqf_get_best_entry(&whole->archive).parameter_count;
}

/* A step in a forcing explains the rest as an equilibrium, so it is tried first. A step in another coefficient does
 * not: the rest determines no coefficient before it. */
static eqf_status try_onsets(eqf_data_revision *whole, const eqf_dataset *data, const eqf_discover_options *options,
                             eqf_arena *arena)
{
    eqf_change_points onsets = {0};
    eqf_data_revision cropped;
    EQF_TRY(eqf_crop_to_onsets(&data, &onsets, data, arena));
    if (!onsets.count)
        return EQF_OK;
    bool has_smooth_fit = has_noise_like_simulation(whole->discovery);
    if (!has_smooth_fit)
        EQF_TRY(eqf_run_scheduled_search(whole->discovery, &eqf_step_search));
    const eqf_system_estimate *estimate = eqf_get_best_entry(&whole->discovery->archive).estimate;
    bool has_step_fit = !has_smooth_fit && has_noise_like_simulation(whole->discovery);
    if (has_step_fit && !(estimate && eqf_has_time_varying_coefficient(estimate->model->system)))
        return EQF_OK;
    eqf_status status = select_revision(&cropped, data, options, arena);
    if (status != EQF_OK || !(has_smooth_fit ? is_shorter_fit(cropped.discovery, whole->discovery)
                              : has_step_fit ? has_deterministic_fit(cropped.discovery)
                                             : is_partial_fit_convincing(cropped.discovery, whole->discovery)))
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    *whole = cropped;
    return append_points(&whole->points, onsets, arena);
}

eqf_status eqf_start_on_best_revision(eqf_data_revision *out, const eqf_dataset *data,
                                      const eqf_discover_options *options, eqf_arena *arena)
{
    EQF_TRY(select_revision(out, data, options, arena));
    if (!eqf_is_stop_requested())
        EQF_TRY(try_onsets(out, data, options, arena));
    eqf_sort_change_points(&out->points);
    if (out->discovery->is_trial && !is_noise_like(out->discovery) && !eqf_is_stop_requested())
        return eqf_start_discovery(&out->discovery, out->discovery->archive.data, options, EQF_FULL_SEARCH, arena);
    return EQF_OK;
}

static bool has_steps(eqf_change_points points, size_t field)
{
    for (size_t k = 0; k < points.count; k++)
        if (points.items[k].kind == EQF_INPUT_STEP && points.items[k].field == field)
            return true;
    return false;
}

/* A linear input acts like a step in the middle of its interval. */
eqf_status eqf_store_revision(eqf_model *model, const eqf_data_revision *revision)
{
    const eqf_dataset *data = revision->discovery->archive.data;
    bool should_store = revision->has_interpolation && !model->interpolation_count && !model->equations->is_discrete;
    for (size_t f = 0; should_store && f < data->field_count; f++)
        if (data->fields[f].is_held || has_steps(revision->points, f))
            EQF_PUSH(model->interpolations, model->interpolation_count, &model->arena,
                     (eqf_input_interpolation){eqf_format(&model->arena, "%s", data->variables.fields[f]),
                                               data->fields[f].is_held ? EQF_HELD_INPUT : EQF_LINEAR_INPUT});
    return model->verdict == EQF_NONE
               ? EQF_OK
               : eqf_store_change_points(model, revision->points, revision->wrap_ranges, revision->data);
}
