#include "selection/candidate_set.h"
#include "selection/backward_elimination.h"
#include "selection/evidence.h"

double eqf_compute_screening_penalty(const eqf_candidate *candidate, const eqf_search_options *options)
{
    double penalty = candidate->search_penalty, per_term_penalty = options->per_term_penalty;
    for (size_t e = 0; e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++)
            penalty += per_term_penalty + candidate->equations[e].terms[i].penalty;
    for (size_t i = 0; i < candidate->named_parameter_count; i++)
        penalty += candidate->named_parameters[i].lower_bound < candidate->named_parameters[i].upper_bound
                       ? per_term_penalty
                       : 0;
    return penalty;
}

bool eqf_has_insignificant_term(const eqf_candidate *candidate, const eqf_candidate_set *set)
{
    eqf_fit_statistics fit = candidate->fit;
    if (candidate->equation_count > 1) /* null_chi2 is summed over equations of different precision */
        fit.null_chi2 = 0;
    for (size_t i = 0; !set->likelihood.calibrate_noise &&
                       i + candidate->named_parameter_count < eqf_count_candidate_parameters(candidate);
         i++)
        if (!eqf_is_significant(eqf_compute_wald_statistic(candidate, i), &fit))
            return true;
    return false;
}

eqf_candidate *eqf_find_candidate(const eqf_candidate_set *set, const eqf_candidate *candidate)
{
    for (size_t i = 0; i < set->count; i++)
        if (eqf_has_same_structure(set->items[i], candidate))
            return set->items[i];
    return NULL;
}

static eqf_status compute_score(eqf_candidate *candidate, const eqf_candidate_set *set)
{
    double penalty;
    EQF_TRY(eqf_compute_candidate_penalty(&penalty, candidate, candidate->hessian, NULL, &candidate->fit,
                                          &set->likelihood.data->variables));
    candidate->score = candidate->fit.deviance + penalty +
                       (eqf_has_insignificant_term(candidate, set) ? EQF_INSIGNIFICANT_TERM_PENALTY : 0);
    return EQF_OK;
}

double eqf_subtract_candidate_scores(const eqf_candidate *a, const eqf_candidate *b)
{
    double tolerance = fmax(a->deviance_tolerance, b->deviance_tolerance);
    return a->score - b->score - fmax(fmin(a->fit.deviance - b->fit.deviance, tolerance), -tolerance);
}

static void update_best(eqf_candidate_set *set)
{
    set->best = NULL;
    for (size_t i = 0; i < set->count; i++)
        if (set->best ? eqf_subtract_candidate_scores(set->items[i], set->best) < 0 : set->items[i]->score < INFINITY)
            set->best = set->items[i];
}

eqf_status eqf_add_candidate(const eqf_candidate **out, eqf_candidate_set *set, const eqf_candidate *candidate,
                             const eqf_candidate *warm_start)
{
    eqf_candidate *existing = eqf_find_candidate(set, candidate);
    out = out ? out : &(const eqf_candidate *){NULL};
    *out = existing;
    if (existing && existing != set->best)
        existing->deviance_tolerance = fmax(existing->deviance_tolerance, candidate->deviance_tolerance);
    /* Refit if there are named parameters or the previous fit was poor: another initial guess may reach another
     * optimum. */
    if (existing && existing->covariance.data && !candidate->named_parameter_count && existing->fit.is_usable &&
        (existing->fit.is_noise_like || existing == set->best)) {
        update_best(set);
        return EQF_OK;
    }
    EQF_NEW(eqf_candidate, fitted, 1, set->arena);
    EQF_TRY(eqf_copy_candidate(fitted, candidate, true, set->arena));
    eqf_status status = eqf_maximize_likelihood(fitted, &set->likelihood, warm_start ? warm_start->states : NULL,
                                                &set->options->bounds, set->arena);
    if (status != EQF_NUMERICAL)
        EQF_TRY(status);
    fitted->score = INFINITY, fitted->deviance_tolerance = candidate->deviance_tolerance;
    if (status == EQF_OK)
        EQF_TRY(compute_score(fitted, set));
    if (set->likelihood.calibrate_noise && fitted->score < (set->best ? set->best->score : INFINITY))
        set->likelihood.calibrate_noise(&set->likelihood, fitted);
    if (!existing)
        EQF_PUSH(set->items, set->count, set->arena, fitted);
    else if (fitted->score < existing->score || !existing->covariance.data)
        *existing = *fitted;
    update_best(set);
    *out = isfinite(fitted->score) ? fitted : NULL;
    return EQF_OK;
}

double eqf_compute_best_probability(const eqf_candidate_set *set)
{
    double total_odds = 0;
    for (size_t i = 0; i < set->count; i++)
        total_odds += eqf_compute_odds(eqf_subtract_candidate_scores(set->items[i], set->best));
    return 1 / total_odds;
}
