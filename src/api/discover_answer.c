/* The answer of a discovery: the archive's best model if it fits down to the noise, else the best by simulation. */
#include "api/cross_validated_selection.h"
#include "api/discovery.h"
#include "api/fit_shooting.h"
#include "api/per_run_fit.h"
#include "api/simulation_selection.h"
#include "base/thresholds.h"
#include "model/splines.h"
#include "selection/dynamics_notes.h"
#include "selection/proposal.h"
#include "selection/shooting_evidence.h"
#include "selection/verdict.h"

static eqf_status store_entry(eqf_model *model, const eqf_archive_entry *entry, const eqf_discovery *d)
{
    EQF_TRY(entry->store_model(model, entry));
    EQF_TRY(eqf_adopt_splines(model));
    if (model->splines.count)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but a spline can stand for any function within its "
                                     "band, or for a missing term or input.");
    if (entry->candidate)
        EQF_TRY(eqf_compare_selected_runs(model, entry->selector, entry->candidate, d->options.per_run));
    if (entry->shooting_estimate)
        EQF_TRY(eqf_compare_shooting_runs(model, entry, d->options.per_run));
    EQF_TRY(eqf_append_relations(model, entry, &d->relations));
    EQF_TRY(eqf_describe_dataset(model, d->data));
    for (const eqf_search_task *task = d->tasks; task < d->tasks + d->task_count; task++)
        if (task->selector == entry->selector) {
            EQF_TRY(eqf_merge_annotations(model, task->model));
            if (task->model->failed_conditions && model->verdict == EQF_IDENTIFIED)
                eqf_record_failed_conditions(model, task->model->failed_conditions,
                                             eqf_format(&model->arena, "%s", task->model->reason));
        }
    return EQF_OK;
}

static bool is_stochastic(const eqf_archive_entry *entry)
{
    return entry->estimate && entry->estimate->model->system->noise_names.count;
}

/* Stores `entry` in place of the model. */
static eqf_status replace_model(eqf_model *model, const eqf_archive_entry *entry, const eqf_discovery *d)
{
    eqf_model *replacement;
    EQF_TRY(eqf_create_model(&replacement));
    EQF_TRY(eqf_register_cleanup(d->arena, replacement, eqf_release_model));
    eqf_swap_models(model, replacement);
    EQF_TRY(store_entry(model, entry, d));
    eqf_record_failed_conditions(
        model, EQF_FORM_NOT_UNIQUE,
        "it fits down to the noise, but was chosen for its simulation error, which rules out no rival.");
    return EQF_OK;
}

/* Interpolation across a block beats any imperfect model of smooth data, so such a model need only explain most of the
 * variance. If a random walk has the best evidence of all, it must explain most of what that leaves: among many free
 * runs, one follows a random walk closely by chance. */
static bool is_predictive(const eqf_cross_validation *validation, const eqf_archive *archive)
{
    eqf_archive_entry best = eqf_get_best_entry(archive);
    double best_score = best.is_weak_form ? INFINITY : best.score, random_walk_score = INFINITY;
    for (size_t i = 0; i < archive->entries.count; i++)
        if (archive->entries.items[i].is_random_walk)
            random_walk_score = archive->entries.items[i].score;
    double unexplained_fraction = 1 - EQF_MIN_EXPLAINED_FRACTION;
    return validation->error < (random_walk_score < best_score
                                    ? unexplained_fraction * validation->null_error
                                    : fmax(unexplained_fraction, validation->null_error - validation->standard_error));
}

/* A stochastic answer stands unless a free run is predictive. */
static eqf_status select_by_cross_validation(eqf_simulated_entry *answer, eqf_model *model,
                                             eqf_archive_entries finalists, eqf_discovery *d)
{
    eqf_cross_validated_entry selected;
    size_t count = 0;
    for (size_t i = 0; i < finalists.count; i++)
        if (!is_stochastic(&finalists.items[i]))
            finalists.items[count++] = finalists.items[i];
    finalists.count = count;
    EQF_TRY(eqf_select_by_cross_validation(&selected, &d->archive, finalists, answer->score.horizon));
    if (!selected.entry.store_model)
        return EQF_OK;
    if (!is_predictive(&selected.validation, &d->archive)) {
        if (!is_stochastic(&answer->entry))
            eqf_record_failed_conditions(model, EQF_NOT_PREDICTIVE, EQF_NO_EQUATION_REASON);
        return EQF_OK;
    }
    if (!eqf_is_same_entry(&selected.refitted_entry, &answer->entry)) {
        answer->entry = selected.entry;
        EQF_TRY(replace_model(model, &selected.refitted_entry, d));
        EQF_TRY(eqf_score_by_simulation(&answer->score, model, d->archive.data, NULL, d->arena));
    }
    return EQF_OK;
}

/* One-step predictions can score better than a free run that explains most of what the winner's simulation misses. */
static bool has_closer_free_run(const eqf_simulated_entry *answer, const eqf_archive *archive)
{
    const eqf_system_estimate *estimate = answer->entry.estimate;
    bool is_one_step = estimate && (estimate->stage == EQF_TRACKING_STAGE || estimate->stage == EQF_DIFFUSION_STAGE);
    for (size_t i = 0; is_one_step && i < archive->entries.count; i++) {
        const eqf_system_estimate *other = archive->entries.items[i].estimate;
        if (other && other->stage == EQF_OUTPUT_ERROR_STAGE &&
            pow(other->error / answer->score.error, 2) < 1 - EQF_MIN_EXPLAINED_FRACTION)
            return true;
    }
    return false;
}

static bool is_outscored_by_null_model(const eqf_archive_entry *entry, const eqf_archive *archive)
{
    for (size_t i = 0; i < archive->entries.count; i++)
        if (!archive->entries.items[i].store_model && archive->entries.items[i].score < entry->score)
            return true;
    return false;
}

/* Unless the model leaves only noise, in its residual and in its simulation, the simulation error chooses. The
 * likelihood then assumes a noise model that does not hold, and with enough samples accepts any number of terms. */
static eqf_status check_by_simulation(eqf_simulated_entry *answer, eqf_model *model, eqf_discovery *d)
{
    enum { MAX_CROSS_VALIDATED_EQUATIONS = 8 };
    const eqf_archive_entry best = answer->entry;
    bool is_small_ode =
        d->data->axis_count == 1 &&
        (!d->task_count || d->tasks->selector->config.model_template->equation_count <= MAX_CROSS_VALIDATED_EQUATIONS);
    if (best.shooting_estimate) { /* its score is already that of a simulation */
        answer->score.error = best.shooting_estimate->error, answer->score.is_within_noise = best.is_noise_like;
        return EQF_OK;
    }
    if (model->verdict != EQF_NONE) {
        EQF_TRY(eqf_score_by_simulation(&answer->score, model, d->archive.data, NULL, d->arena));
        bool is_score_valid = !is_small_ode || (best.is_noise_like && !is_outscored_by_null_model(&best, &d->archive));
        if (is_score_valid && (isnan(answer->score.error) ||
                               (answer->score.is_within_noise && !has_closer_free_run(answer, &d->archive))))
            return EQF_OK;
    }
    eqf_archive_entries ranked, finalists;
    EQF_TRY(eqf_rank_archive(&ranked, &d->archive, d->arena));
    EQF_TRY(eqf_select_finalists(&finalists, ranked, d->arena));
    if (is_small_ode)
        return select_by_cross_validation(answer, model, finalists, d);
    EQF_TRY(eqf_select_by_simulation(answer, finalists, &d->relations, d->archive.data, d->arena));
    return eqf_is_same_entry(&answer->entry, &best) ? EQF_OK : replace_model(model, &answer->entry, d);
}

/* A further state has a value of its own in each run, and so can stand for a constant that differs between the runs. */
static eqf_status check_for_differing_runs(eqf_model *model, const eqf_archive_entry *answer, eqf_discovery *d)
{
    const eqf_model_selector *first = d->task_count ? d->tasks->selector : NULL;
    const eqf_candidate *candidate = first ? eqf_get_best_candidate(first) : NULL;
    bool has_further_state = model->hidden.count || (candidate && model->equation_count &&
                                                     model->equations->order > candidate->equations->order);
    if (model->verdict != EQF_IDENTIFIED || !has_further_state || !candidate || answer->selector == first ||
        d->data->axis_count > 1 || candidate->fit.explained_fraction < 1 - EQF_MAX_UNEXPLAINED_FRACTION)
        return EQF_OK;
    eqf_model *rival;
    EQF_TRY(eqf_create_proposal_form(&rival, &d->archive));
    EQF_TRY(eqf_store_candidate(rival, first, candidate));
    EQF_TRY(eqf_compare_selected_runs(rival, first, candidate, false));
    if (json_object_get(rival->details, "runs"))
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but so does an equation of first order whose "
                                     "constants differ between the runs. See --order 1 --per-run.");
    return EQF_OK;
}

/* Where the drift alone follows the data to about the measurement noise, the innovations cannot show a missing term. */
static void check_process_noise(eqf_model *model, const eqf_simulated_entry *answer)
{
    if (model->verdict == EQF_IDENTIFIED && is_stochastic(&answer->entry) && !model->equations->is_discrete &&
        answer->score.error < fmin(EQF_MAX_ERROR_PER_NOISE * answer->score.noise, EQF_SMALL_RELATIVE_ERROR))
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but its process noise is so weak that it may stand "
                                     "for a missing term.");
}

/* No smoother can estimate the measurement noise of an input that changes at random with every sample. A map
 * passes that noise on to the state, where it looks like a weak process noise. */
static void check_input_noise(eqf_model *model, const eqf_simulated_entry *answer, const eqf_dataset *data)
{
    bool has_unknown_input_noise = false;
    for (const eqf_field *field = data->fields; field < data->fields + data->field_count; field++)
        has_unknown_input_noise |= field->is_input && !field->noise.is_user_specified &&
                                   (field->is_held || field->noise.sigma > EQF_SMALL_RELATIVE_ERROR * field->stddev);
    if (model->verdict == EQF_IDENTIFIED && is_stochastic(&answer->entry) && model->equations->is_discrete &&
        has_unknown_input_noise && answer->entry.estimate->error < EQF_SMALL_RELATIVE_ERROR)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but its process noise is so weak that it may be the "
                                     "measurement noise of an input.");
}

/* The entry with the best score, unless one that the data cannot separate from it has the higher prior. */
static eqf_archive_entry find_most_probable_entry(const eqf_archive *archive)
{
    const eqf_archive_entry best = eqf_get_best_entry(archive), *most_probable = &best;
    eqf_archive_entries entries = archive->entries;
    for (const eqf_archive_entry *entry = entries.items;
         best.shooting_estimate && entry < entries.items + entries.count; entry++)
        if (eqf_compute_score_difference(entry, &best) < 0 &&
            eqf_compute_entry_probability(entry, entries) > eqf_compute_entry_probability(most_probable, entries))
            most_probable = entry;
    return *most_probable;
}

eqf_status eqf_store_answer(eqf_model *model, eqf_archive_entry *entry, eqf_discovery *d)
{
    eqf_simulated_entry answer = {find_most_probable_entry(&d->archive), {.error = NAN, .horizon = INFINITY}};
    if (!answer.entry.store_model) {
        EQF_TRY(eqf_check_cancellation());
        return EQF_FAIL(EQF_NUMERICAL, "no equation could be fitted: no candidate has a finite score");
    }
    EQF_TRY(store_entry(model, &answer.entry, d));
    if (!eqf_is_stop_requested())
        EQF_TRY(check_by_simulation(&answer, model, d));
    if (!eqf_is_stop_requested())
        EQF_TRY(check_for_differing_runs(model, &answer.entry, d));
    check_process_noise(model, &answer);
    check_input_noise(model, &answer, d->archive.data);
    *entry = answer.entry;
    return eqf_record_simulation_score(model, &answer.score);
}
