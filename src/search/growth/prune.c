#include "search/growth/prune.h"
#include "selection/backward_elimination.h"

/* Noise cancellation removes less than half of chi2, so a term whose removal raises chi2 by more is kept. */
static const double MAX_CANCELLATION_RATIO = 2;
static const double FIT_TOLERANCE = 1e-3;

bool eqf_is_biased_by_noise(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    eqf_multi_index orders = {0};
    for (const eqf_term *term = equation->terms; term < equation->terms + equation->term_count; term++)
        for (size_t i = 0; i < term->form_count; i++)
            eqf_update_max_orders(&orders, term->forms[i].e, &data->variables);
    return eqf_get_spatial_order(orders) > 0;
}

/* Whether the term's Wald statistic under the errors-in-variables weak likelihood exceeds its penalty. */
static eqf_status test_term_significance(bool *out, const eqf_candidate *trial, size_t index,
                                         const eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    const eqf_search_task *task = problem->task;
    eqf_candidate candidate;
    EQF_TRY(eqf_complete_trial(&candidate, trial, problem, scratch));
    const eqf_candidate_equation *equation = candidate.equations;
    eqf_likelihood weak = eqf_create_weak_likelihood(task->selector->system);
    eqf_status status = eqf_is_biased_by_noise(equation, task->data)
                            ? EQF_NUMERICAL
                            : eqf_maximize_likelihood(&candidate, &weak, NULL, NULL, scratch);
    *out = false;
    if (status != EQF_OK)
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    double wald = eqf_compute_wald_statistic(&candidate, index);
    *out = wald > problem->search->per_term_penalty + equation->terms[index].penalty &&
           eqf_is_significant(wald, &candidate.fit) &&
           equation->coefficients[index] * trial->equations->coefficients[index] > 0;
    return EQF_OK;
}

eqf_status eqf_prune_trial(eqf_candidate *trial, const eqf_screening_problem *problem)
{
    for (size_t i = trial->equations->term_count;
         i-- > 0 && problem->task->data->axis_count > 1 && trial->equations->term_count > 1;) {
        eqf_candidate reduced;
        EQF_TRY(eqf_copy_candidate(&reduced, trial, false, problem->arena));
        eqf_remove_equation_term(reduced.equations, i);
        eqf_remove_unused_parameters(&reduced);
        EQF_TRY(eqf_fit_trial(&reduced, NULL, problem, FIT_TOLERANCE));
        if (!isfinite(reduced.score) || reduced.fit.chi2 > MAX_CANCELLATION_RATIO * trial->fit.chi2)
            continue;
        /* The weak-form noise model is accurate only for dictionary terms. */
        bool is_retained = eqf_find_dictionary_term(problem->task->dictionary, trial->equations->terms[i].e) <
                           problem->task->dictionary->count;
        if (is_retained)
            EQF_TRY(test_term_significance(&is_retained, trial, i, problem));
        if (!is_retained)
            *trial = reduced;
    }
    return EQF_OK;
}

eqf_status eqf_evaluate_with_pruning(const eqf_search_task *task, const eqf_candidate *candidate)
{
    EQF_SCRATCH(scratch);
    eqf_candidate reduced;
    for (;; candidate = &reduced) {
        const eqf_candidate *evaluated = NULL;
        eqf_status status = eqf_evaluate_candidate(&evaluated, task->selector, candidate);
        if (status != EQF_OK) /* skip a trial whose derivative order the weak form does not support */
            return status == EQF_BAD_INPUT ? EQF_OK : status;
        if (!evaluated || !evaluated->fit.is_noise_like)
            return EQF_OK;
        const char *method = candidate->method;
        EQF_TRY(eqf_copy_fitted_candidate(&reduced, evaluated, scratch));
        reduced.method = method;
        if (!eqf_eliminate_term(&reduced, task->selector->config.search.per_term_penalty))
            return EQF_OK;
        eqf_remove_unused_parameters(&reduced);
    }
}
