#include "search/growth/structure_search.h"
#include "search/growth/methods.h"
#include "search/growth/prune.h"

enum {
    MAX_SUBMITTED_TRIALS = 8, /* per equation */
    MIN_SNAPSHOTS = 8,
    MIN_SAMPLES = 60, /* with fewer, one of thousands of trials would fit by chance */
};
/* Screening scores are approximate, so trials within these differences of the best score are retained. */
static const double SUBMISSION_SCORE_WINDOW = 25, PRUNING_SCORE_WINDOW = 60;

bool eqf_has_enough_snapshots(const eqf_dataset *data)
{
    for (size_t r = 0; r < data->run_count; r++)
        if (data->runs[r].axes[0].count >= MIN_SNAPSHOTS)
            return true;
    return false;
}

/* Quantization error is a deterministic function of the signal, which a large search would fit. */
static bool is_residual_quantization(const eqf_search_task *task)
{
    const eqf_fit_statistics *fit = &eqf_get_best_candidate(task->selector)->fit;
    bool is_quantized = false;
    for (size_t f = 0; f < task->data->field_count; f++)
        is_quantized |= task->data->fields[f].noise.quantization_step > task->data->fields[f].noise.sigma;
    return is_quantized && !fit->is_noise_like && fit->chi2 < 1.5 * fit->row_count;
}

bool eqf_can_extend_search(const eqf_search_task *task)
{
    return !task->options->dimensionless && eqf_get_best_candidate(task->selector) &&
           eqf_count_samples(task->data) >= MIN_SAMPLES && !is_residual_quantization(task);
}

/* Flags equations whose weak-form chi2 exceeds the noise threshold, and always the one with the largest chi2. */
static eqf_status flag_poor_fits(bool *has_poor_fit, const eqf_search_task *task, bool should_flag_all)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *best = eqf_get_best_candidate(task->selector),
                        *model_template = task->selector->config.model_template;
    if (!should_flag_all && eqf_compute_verdict(task->selector) >= EQF_AMBIGUOUS)
        return EQF_OK;
    double threshold = eqf_compute_chi2_threshold((double)eqf_get_weak_projection(task->selector->system)->row_count),
           max_chi2 = 0;
    size_t worst = 0;
    for (size_t e = 0; e < model_template->equation_count; e++) {
        eqf_weak_moments moments = {.chi2 = INFINITY};
        if (!should_flag_all) {
            eqf_candidate_equation residual;
            EQF_TRY(eqf_build_residual_equation(&residual, &best->equations[e], best, &task->data->variables, scratch));
            EQF_TRY(eqf_compute_term_moments(&moments, task->selector->system, residual.terms, residual.coefficients,
                                             residual.term_count, scratch));
        }
        has_poor_fit[e] = moments.chi2 > threshold;
        if (moments.chi2 > max_chi2)
            max_chi2 = moments.chi2, worst = e;
    }
    has_poor_fit[worst] = true;
    return EQF_OK;
}

static bool is_duplicate(const eqf_candidate *trial, const eqf_candidate *previous, size_t count)
{
    for (size_t i = 0; i < count; i++) /* equivalent expressions have equal chi2 */
        if (eqf_has_same_structure(&previous[i], trial) ||
            (previous[i].equations->term_count <= trial->equations->term_count &&
             fabs(previous[i].fit.chi2 - trial->fit.chi2) < 1e-5 * trial->fit.chi2 &&
             previous[i].named_parameter_count == trial->named_parameter_count))
            return true;
    return false;
}

/* Pruning removes the chi2 reduction due to noise cancellation. The incumbent is pruned too, so scores compare. */
static eqf_status prune_best_trials(eqf_candidate_list *trials, eqf_screening_problem *problem)
{
    eqf_sort_candidates(trials);
    size_t unique_count = 0;
    for (size_t i = 0; i < trials->count; i++)
        if (!is_duplicate(&trials->items[i], trials->items, unique_count))
            trials->items[unique_count++] = trials->items[i];
    trials->count = unique_count;
    if (problem->task->data->axis_count == 1)
        return EQF_OK;
    size_t count = 0;
    double best = trials->count ? fmin(trials->items->score, problem->incumbent.score) : 0;
    for (; count < EQF_MIN(trials->count, MAX_SUBMITTED_TRIALS) &&
           trials->items[count].score < best + PRUNING_SCORE_WINDOW;
         count++)
        EQF_TRY(eqf_prune_trial(&trials->items[count], problem));
    trials->count = count;
    return count && problem->incumbent.equations->term_count && !problem->has_poor_fit
               ? eqf_prune_trial(&problem->incumbent, problem)
               : EQF_OK;
}

/* Keeps the trials to submit. */
static eqf_status select_trials(eqf_equation_search *search)
{
    eqf_candidate_list *trials = &search->trials;
    size_t selected_count = 0;
    EQF_TRY(prune_best_trials(trials, &search->problem));
    eqf_sort_candidates(trials);
    double best = trials->count ? fmin(trials->items->score, search->problem.incumbent.score) : 0;
    for (size_t i = 0; i < trials->count && selected_count < MAX_SUBMITTED_TRIALS &&
                       trials->items[i].score < best + SUBMISSION_SCORE_WINDOW;
         i++)
        if (!is_duplicate(&trials->items[i], trials->items, selected_count))
            trials->items[selected_count++] = trials->items[i];
    trials->count = selected_count;
    return EQF_OK;
}

static bool has_improvement(const eqf_equation_search *search)
{
    return search->trials.count && search->trials.items->score < search->problem.incumbent.score;
}

eqf_status eqf_set_candidate_equation(eqf_candidate *candidate, size_t equation_index, const eqf_candidate *trial,
                                      const eqf_search_task *task, eqf_arena *arena)
{
    eqf_candidate_equation *equation = &candidate->equations[equation_index];
    equation->term_count = 0;
    eqf_remove_unused_parameters(candidate);
    EQF_NEW(eqf_model_parameter, parameters, candidate->named_parameter_count + trial->named_parameter_count, arena);
    for (size_t i = 0; i < candidate->named_parameter_count; i++)
        parameters[i] = candidate->named_parameters[i];
    for (size_t i = 0; i < trial->named_parameter_count; i++)
        parameters[candidate->named_parameter_count++] = trial->named_parameters[i];
    candidate->named_parameters = parameters;
    EQF_CLONE(equation->terms, trial->equations->terms, equation->term_count = trial->equations->term_count, arena);
    equation->coefficients = trial->equations->coefficients;
    return eqf_complete_terms(equation->terms, equation->term_count, task);
}

eqf_status eqf_submit_trials(const eqf_equation_searches *searches, const eqf_search_task *task, const char *method)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *previous_best = eqf_get_best_candidate(task->selector);
    eqf_candidate combined;
    bool is_modified = false;
    EQF_TRY(eqf_copy_candidate(&combined, previous_best, false, scratch));
    combined.method = method;
    for (eqf_equation_search *s = searches->items; s < searches->items + searches->count; s++) {
        EQF_TRY(select_trials(s));
        if (has_improvement(s))
            EQF_TRY(eqf_set_candidate_equation(&combined, s->problem.equation_index, s->trials.items, task, scratch));
        is_modified |= has_improvement(s);
    }
    if (is_modified)
        EQF_TRY(eqf_evaluate_with_pruning(task, &combined));
    for (const eqf_equation_search *s = searches->items; s < searches->items + searches->count; s++)
        for (size_t k = has_improvement(s); k < s->trials.count; k++) {
            const eqf_candidate *best = eqf_get_best_candidate(task->selector);
            eqf_candidate alternative;
            EQF_TRY(eqf_copy_candidate(&alternative, best == previous_best ? &combined : best, false, scratch));
            EQF_TRY(eqf_set_candidate_equation(&alternative, s->problem.equation_index, &s->trials.items[k], task,
                                               scratch));
            alternative.method = method;
            if (!eqf_has_same_structure(&alternative, best))
                EQF_TRY(eqf_evaluate_with_pruning(task, &alternative));
        }
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    bool needs_local_search = best != previous_best && !task->is_user_selected;
    for (size_t e = 0; e < best->equation_count; e++)
        needs_local_search &= !eqf_is_biased_by_noise(&best->equations[e], task->data);
    return needs_local_search ? eqf_run_local_search(task->selector, task->dictionary, method) : EQF_OK;
}

/* Adds the trials' terms that contain no nonlinear parameter to `out`. */
static eqf_status collect_parameter_free_terms(eqf_dictionary *out, const eqf_candidate_list *trials,
                                               const eqf_search_task *task)
{
    for (const eqf_candidate *trial = trials->items; trial < trials->items + trials->count; trial++)
        for (size_t i = 0; i < trial->equations->term_count; i++) {
            eqf_term term = {trial->equations->terms[i].e,
                             .penalty = trial->equations->terms[i].penalty}; /* is copied */
            bool is_eligible = eqf_find_dictionary_term(out, term.e) == out->count;
            for (size_t k = 0; k < trial->named_parameter_count; k++)
                is_eligible &= !eqf_has_symbol(term.e, trial->named_parameters[k].name);
            if (is_eligible) {
                EQF_TRY(eqf_complete_terms(&term, 1, task));
                EQF_TRY(eqf_add_dictionary_term(out, term, task->arena));
            }
        }
    return EQF_OK;
}

eqf_status eqf_create_equation_searches(eqf_equation_searches *out, const eqf_search_task *task,
                                        bool (*should_search)(const eqf_candidate_equation *equation,
                                                              const eqf_dataset *data),
                                        eqf_arena *arena)
{
    const eqf_candidate *model_template = task->selector->config.model_template,
                        *best = eqf_get_best_candidate(task->selector);
    EQF_NEW(bool, has_poor_fit, model_template->equation_count, arena);
    EQF_NEW(eqf_subsample, samples, 1, arena);
    EQF_ALLOC(out->items, model_template->equation_count, arena);
    out->count = 0;
    EQF_TRY(flag_poor_fits(has_poor_fit, task, !should_search));
    for (size_t e = 0; e < model_template->equation_count; e++) {
        eqf_screening_problem *problem = &out->items[out->count].problem;
        bool is_requested = !should_search || should_search(&best->equations[e], task->data);
        if (model_template->equations[e].has_fixed_structure || !(has_poor_fit[e] || is_requested))
            continue;
        if (!samples->state)
            EQF_TRY(eqf_create_subsample(samples, task->selector->system, arena));
        eqf_status status = eqf_create_screening_problem(problem, task, samples, e, arena);
        if (status == EQF_NUMERICAL || (!status && should_search && eqf_is_target_noisy(problem)))
            continue;
        EQF_TRY(status);
        /* For a PDE, residual that screening does not detect is discretization error; searching for it is costly. */
        problem->has_poor_fit = has_poor_fit[e] && !(task->data->axis_count > 1 && should_search &&
                                                     eqf_is_trial_at_noise_level(&problem->incumbent, problem));
        out->count += problem->has_poor_fit || is_requested;
    }
    return EQF_OK;
}

eqf_status eqf_run_structure_search(const eqf_search_ops *method, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    const eqf_structure_search *search = method->context;
    eqf_equation_searches searches;
    eqf_dictionary generated_terms = {0};
    json_t *networks = json_array();
    EQF_TRY(eqf_own_json(scratch, networks));
    EQF_TRY(eqf_create_equation_searches(&searches, task, NULL, scratch));
    for (eqf_equation_search *s = searches.items; s < searches.items + searches.count; s++) {
        s->problem.method = method->name, s->problem.networks = networks, s->problem.samples->operation_count = 0;
        EQF_TRY(search->propose_trials(&s->trials, &s->problem));
        EQF_TRY(prune_best_trials(&s->trials, &s->problem));
        EQF_TRY(collect_parameter_free_terms(&generated_terms, &s->trials, task));
    }
    /* The final selection uses bias-corrected columns, which matters at high noise levels. */
    EQF_TRY(eqf_select_model(task->selector, &generated_terms, method->name));
    EQF_TRY(eqf_submit_trials(&searches, task, method->name));
    /* Only the networks of the selected model are reported. */
    if (eqf_get_best_candidate(task->selector) == best)
        return EQF_OK;
    json_object_del(task->model->details, "layers");
    if (json_array_size(networks))
        json_object_set(task->model->details, "layers", networks);
    return EQF_OK;
}

eqf_status eqf_start_extension(eqf_equation_searches *out, eqf_search_task *extension, const eqf_search_task *task,
                               const char *method,
                               bool (*should_search)(const eqf_candidate_equation *equation, const eqf_dataset *data),
                               eqf_arena *arena)
{
    *extension = *task;
    extension->is_user_selected = false;
    if (task->is_user_selected)
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, method));
    return eqf_create_equation_searches(out, extension, task->is_user_selected ? NULL : should_search, arena);
}
