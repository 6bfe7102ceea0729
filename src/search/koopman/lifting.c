#include "search/koopman/lifting.h"

eqf_status eqf_initialize_lift(eqf_lift *out, const eqf_search_task *task, const eqf_dictionary *dictionary,
                               size_t max_pairs, eqf_arena *arena)
{
    const eqf_candidate *model_template = task->selector->config.model_template;
    const eqf_variables *variables = &task->data->variables;
    *out = (eqf_lift){0};
    for (size_t i = 0; i < dictionary->count; i++)
        EQF_PUSH(out->regressors.terms, out->regressors.count, arena, dictionary->terms[i]);
    for (size_t e = 0; e < model_template->equation_count; e++) {
        const eqf_candidate_equation *equation = &model_template->equations[e];
        if (equation->order != 1)
            return EQF_FAIL(EQF_BAD_CALL,
                            "Koopman lifting requires equations of first order, but %s has order %d; "
                            "add its time derivative as a column",
                            variables->fields[equation->field], equation->order);
        eqf_term known = {.e = eqf_number(0, arena)};
        if (equation->known)
            EQF_TRY(eqf_build_known_term(&known, equation, model_template, variables, arena));
        EQF_PUSH(out->regressors.terms, out->regressors.count, arena, known);
    }
    if (task->data->axis_count > 1)
        return EQF_OK;
    EQF_TRY(eqf_find_snapshot_pairs(&out->pairs, task->data, eqf_choose_lag(task->data), max_pairs, arena));
    return eqf_evaluate_terms_at_pairs(&out->regressor_values, &out->pairs, false, &out->regressors, arena);
}

eqf_status eqf_evaluate_terms_at_pairs(eqf_matrix *out, const eqf_snapshot_pairs *pairs, bool at_end,
                                       const eqf_dictionary *terms, eqf_arena *arena)
{
    EQF_NEW(const eqf_expr *, expressions, terms->count, arena);
    for (size_t i = 0; i < terms->count; i++)
        expressions[i] = terms->terms[i].e;
    return eqf_evaluate_at_pairs(out, pairs, at_end, expressions, terms->count, arena);
}

bool eqf_has_conclusive_model(const eqf_search_task *task)
{
    size_t max_terms = 2 + 2 * task->data->axis_count; /* per equation */
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    const double max_noise_fraction = 0.05; /* of the signal variance */
    return eqf_compute_verdict(task->selector) == EQF_IDENTIFIED &&
           best->fit.chi2 < max_noise_fraction * best->fit.null_chi2 &&
           eqf_count_candidate_parameters(best) <= max_terms * best->equation_count;
}

eqf_status eqf_evaluate_lifts(const eqf_search_task *task, const char *method, eqf_lift_builder build_lift,
                              const eqf_lift *initial_lift, size_t lift_count)
{
    EQF_SCRATCH(generator_arena);
    eqf_lift best_lift = {0};
    eqf_generator generator, best_generator = {0};
    const eqf_candidate *initial_best = eqf_get_best_candidate(task->selector);
    for (size_t lift_index = 0; lift_index < lift_count && (!lift_index || eqf_should_continue_search(task, "lifting"));
         lift_index++) {
        EQF_SCRATCH(scratch);
        eqf_lift lift = *initial_lift;
        EQF_TRY(build_lift(&lift, task, lift_index, scratch));
        eqf_status status =
            lift.variant ? eqf_estimate_generator(&generator, &lift, task, generator_arena) : EQF_NUMERICAL;
        if (status == EQF_NUMERICAL)
            continue;
        EQF_TRY(status);
        const eqf_candidate *previous_best = eqf_get_best_candidate(task->selector);
        EQF_TRY(eqf_propose_from_derivatives(task, method, &lift, generator.time_derivatives));
        if (!best_lift.variant || eqf_get_best_candidate(task->selector) != previous_best)
            best_lift = lift, best_generator = generator;
        if (eqf_has_conclusive_model(task))
            break;
    }
    if (!best_lift.variant)
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "none of %zu lifts gives a Koopman matrix: the snapshot pairs are too few or linearly dependent",
            lift_count);
    return task->is_user_selected || eqf_get_best_candidate(task->selector) != initial_best
               ? eqf_report_generator(task, &best_lift, &best_generator)
               : EQF_OK;
}
