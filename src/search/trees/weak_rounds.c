/* The rounds in the weak form. Between them, the rows are reweighted for the best model so far. */
#include "search/trees/tree_method.h"
#include "search/trees/tree_rounds.h"
#include "search/trees/weak_trees.h"

/* The autonomous round, and the retry, are spent only on an equation whose chi2 is below these fractions of the
 * target's squared norm. */
static const double MAX_UNEXPLAINED_FRACTION = 0.25, MAX_RETRY_UNEXPLAINED_FRACTION = 1e-3;

static bool is_autonomous(eqf_tree_round round)
{
    return round == EQF_AUTONOMOUS_ROUND || round == EQF_RETRY_ROUND;
}

static bool is_at_noise_level(const eqf_tree_model *model, const eqf_screening_problem *problem)
{
    return !problem->has_poor_fit || eqf_is_trial_at_noise_level(&(eqf_candidate){.fit.chi2 = model->chi2}, problem);
}

static double find_min_chi2(const eqf_tree_model_list *models)
{
    double chi2 = INFINITY;
    for (size_t i = 0; i < models->count; i++)
        chi2 = fmin(chi2, models->items[i].chi2);
    return chi2;
}

/* The more terms an equation needs, the longer it is searched. In a few runs, explicit time can imitate a function of
 * the state, so a deep search first does without it, unless a short model with it fits. */
static bool is_in_round(const eqf_tree_equation *equation, eqf_tree_round round, bool is_user_selected)
{
    enum { DEEP_TERM_COUNT = 6, MAX_FORCED_SIZE = 6 };
    const eqf_screening_problem *problem = &equation->search->problem;
    const eqf_tree_model *best = equation->models.items;
    bool is_thorough = is_user_selected || problem->has_poor_fit;
    if (round == EQF_QUICK_ROUND || (round == EQF_SHALLOW_ROUND && is_thorough))
        return is_thorough == (round == EQF_SHALLOW_ROUND);
    if (round == EQF_TIME_DEPENDENT_ROUND && equation->time_models.count)
        return true;
    if (!equation->models.count)
        return false;
    if (round == EQF_RETRY_ROUND)
        return equation->last_round == EQF_AUTONOMOUS_ROUND && !equation->outcome.is_converged &&
               !problem->task->is_trial && problem->task->data->axis_count == 1 &&
               (is_at_noise_level(best, problem) || best->chi2 < MAX_RETRY_UNEXPLAINED_FRACTION * problem->null_chi2);
    if (round > EQF_SHALLOW_ROUND && eqf_tree_has_time(best) && is_at_noise_level(best, problem) &&
        eqf_count_tree_parameters(best) <= MAX_FORCED_SIZE)
        return round == EQF_TIME_DEPENDENT_ROUND;
    if (round == EQF_TIME_DEPENDENT_ROUND)
        return false;
    if (!is_at_noise_level(best, problem))
        return find_min_chi2(&equation->models) < MAX_UNEXPLAINED_FRACTION * problem->null_chi2;
    return eqf_has_new_term(equation) ||
           (problem->task->data->axis_count == 1 &&
            eqf_count_absorbable_terms(problem->incumbent.equations, problem->task->data) >=
                (round == EQF_SHALLOW_ROUND ? EQF_MIN_SHALLOW_TERMS : DEEP_TERM_COUNT));
}

static eqf_status list_seeds(eqf_tree_problem *problem, eqf_tree_equation *equation, eqf_tree_round round,
                             eqf_arena *arena)
{
    const eqf_screening_problem *screening = &equation->search->problem;
    eqf_tree_model_list models = {0};
    bool should_keep_time_models = equation->models.count && eqf_tree_has_time(equation->models.items);
    EQF_TRY(eqf_append_trial_as_tree(&models, &screening->incumbent, screening));
    for (size_t i = 0; i < equation->models.count + equation->time_models.count; i++)
        EQF_PUSH(models.items, models.count, arena,
                 i < equation->models.count ? equation->models.items[i]
                                            : equation->time_models.items[i - equation->models.count]);
    for (size_t i = 0; i < models.count; i++)
        if (!is_autonomous(round) || !eqf_tree_has_time(&models.items[i]))
            EQF_PUSH(problem->seeds.items, problem->seeds.count, arena, models.items[i]);
        else if (should_keep_time_models)
            EQF_PUSH(equation->time_models.items, equation->time_models.count, arena, models.items[i]);
    return screening->has_poor_fit && !equation->models.count
               ? eqf_append_sinusoids(&problem->seeds, problem, screening)
               : EQF_OK;
}

/* Trees are evaluated on the smooth fit. Beside base terms of the raw samples, their noise would not cancel as the row
 * variances assume, and a tree that only imitates a base term would fit better than it. */
static eqf_status smooth_base_columns(eqf_screening_problem *screening)
{
    size_t count = screening->base.count;
    EQF_NEW(eqf_term, terms, count, screening->arena);
    for (size_t i = 0; i < count; i++)
        terms[i].e = screening->base.terms[i].e;
    EQF_TRY(eqf_compute_screening_columns(eqf_view_submatrix(screening->columns, 0, 0, count, screening->row_count),
                                          screening, terms, NULL, 0));
    eqf_compute_gram(screening->gram, screening->columns, EQF_NO_TRANSPOSE, 0);
    return eqf_fit_trial(&screening->incumbent, NULL, screening, 0);
}

static eqf_status search_equation(eqf_tree_equation *equation, eqf_tree_round round, size_t active_count,
                                  const eqf_tree_rounds *rounds)
{
    eqf_screening_problem *screening = &equation->search->problem;
    eqf_tree_problem problem;
    if (equation->models.count) {
        eqf_candidate best;
        EQF_TRY(eqf_convert_tree_to_trial(&best, equation->models.items, screening));
        if (isfinite(best.score) && !eqf_has_same_structure(&best, &screening->incumbent))
            EQF_TRY(eqf_reweight_screening_rows(screening, &best));
    }
    if (screening->task->data->axis_count == 1)
        EQF_TRY(smooth_base_columns(screening));
    EQF_TRY(eqf_create_weak_tree_problem(&problem, screening, !is_autonomous(round), (eqf_strings){0}, rounds->arena));
    problem.effort = eqf_get_round_effort(round, problem.point_count, active_count), equation->last_round = round;
    EQF_TRY(list_seeds(&problem, equation, round, rounds->arena));
    EQF_TRY(eqf_search_tree_equation(equation, &problem, round, rounds));
    /* An equation that fits needs no more parameters: in the weak form they would fit its quadrature error. */
    size_t count = 0;
    for (size_t i = 0; i < equation->models.count; i++)
        if (screening->has_poor_fit || eqf_count_tree_parameters(&equation->models.items[i]) <=
                                           eqf_count_candidate_parameters(&screening->incumbent))
            equation->models.items[count++] = equation->models.items[i];
    equation->models.count = count;
    return EQF_OK;
}

static bool is_due(const eqf_tree_equation *equation, eqf_tree_round round, bool is_misfit_required,
                   const eqf_tree_rounds *rounds)
{
    return (!equation->models.count || equation->last_round < round) && !equation->is_linearized &&
           is_in_round(equation, round, rounds->task->is_user_selected) &&
           !(is_misfit_required && is_at_noise_level(equation->models.items, &equation->search->problem));
}

eqf_status eqf_run_weak_round(eqf_tree_rounds *rounds, eqf_tree_round round, bool is_misfit_required)
{
    size_t active_count = 0;
    for (size_t e = 0; e < rounds->count; e++)
        active_count += is_due(&rounds->equations[e], round, is_misfit_required, rounds);
    for (size_t e = 0; e < rounds->count && eqf_should_continue_search(rounds->task, eqf_tree_search.name); e++)
        if (is_due(&rounds->equations[e], round, is_misfit_required, rounds)) {
            eqf_status status = search_equation(&rounds->equations[e], round, active_count--, rounds);
            EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
            rounds->has_unsubmitted_models = true;
        }
    return EQF_OK;
}
