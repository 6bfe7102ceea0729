/* The rounds on the trajectory likelihood, which is linearized anew for each equation. */
#include "search/trees/trajectory_trees.h"
#include "search/trees/tree_rounds.h"

/* Where one equation has a term outside the dictionary, fewer absorbable terms suggest one in another. */
enum { MIN_RELATED_TERMS = 2, MAX_EVALUATED_MODELS = 16 };
/* The weak form may have spent the budget, but cannot rank the models that fit. */
static const double MIN_EFFORT = 0.2, PRUNING_EFFORT = 0.003;
/* A model is evaluated if its cost exceeds the best by less: the first if it may win, and the second as a rival. */
static const double WINNER_WINDOW = 10, RIVAL_WINDOW = 25;

static eqf_status evaluate_best_models(const eqf_tree_equation *equation, double window, const char *method)
{
    const eqf_tree_model *models = equation->models.items;
    for (size_t i = 0; i < EQF_MIN(equation->models.count, MAX_EVALUATED_MODELS) &&
                       models[i].cost < models->cost + window && !eqf_is_stop_requested();
         i++)
        EQF_TRY(eqf_evaluate_tree_model(&models[i], &equation->search->problem, method));
    return EQF_OK;
}

static eqf_status search_linearization(eqf_tree_equation *equation, eqf_tree_round round, double effort,
                                       const eqf_tree_rounds *rounds)
{
    EQF_SCRATCH(scratch);
    eqf_tree_problem problem;
    EQF_TRY(eqf_create_trajectory_tree_problem(&problem, &equation->search->problem, scratch));
    problem.effort = effort;
    for (size_t i = 0; i < equation->models.count; i++)
        if (!eqf_tree_has_time(&equation->models.items[i]))
            EQF_PUSH(problem.seeds.items, problem.seeds.count, rounds->arena, equation->models.items[i]);
    EQF_TRY(eqf_search_tree_equation(equation, &problem, round, rounds));
    equation->is_linearized = true;
    return evaluate_best_models(equation, WINNER_WINDOW, rounds->method);
}

/* A needless term can fit the error of the linearization, so the models are pruned again at a new best candidate. */
static eqf_status search_equation(eqf_tree_equation *equation, eqf_tree_round round, size_t active_count,
                                  const eqf_tree_rounds *rounds)
{
    const eqf_candidate *center = eqf_get_best_candidate(rounds->task->selector);
    EQF_TRY(
        search_linearization(equation, round, fmax(eqf_get_round_effort(round, 0, active_count), MIN_EFFORT), rounds));
    if (eqf_get_best_candidate(rounds->task->selector) == center || !eqf_can_linearize_trajectory(rounds->task))
        return EQF_OK;
    eqf_tree_outcome outcome = equation->outcome;
    eqf_status status = search_linearization(equation, round, PRUNING_EFFORT, rounds);
    equation->outcome = outcome;
    return status;
}

static bool is_due(const eqf_tree_equation *equation, eqf_tree_round round, size_t min_term_count,
                   const eqf_search_task *task)
{
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    if (round == EQF_RETRY_ROUND)
        return equation->is_linearized && !equation->outcome.is_converged && !task->is_trial &&
               !eqf_is_budget_exhausted();
    return eqf_has_new_term(equation) ||
           eqf_count_absorbable_terms(&best->equations[equation->search->problem.equation_index], task->data) >=
               min_term_count;
}

eqf_status eqf_run_trajectory_round(eqf_tree_rounds *rounds, eqf_tree_round round)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(eqf_tree_equation *, active, rounds->count, scratch);
    size_t active_count = 0, min_term_count = EQF_MIN_SHALLOW_TERMS;
    for (size_t e = 0; e < rounds->count; e++)
        min_term_count = eqf_has_new_term(&rounds->equations[e]) ? MIN_RELATED_TERMS : min_term_count;
    for (size_t e = 0; e < rounds->count; e++)
        if (is_due(&rounds->equations[e], round, min_term_count, rounds->task))
            active[active_count++] = &rounds->equations[e];
    for (size_t i = 0; i < active_count && !eqf_is_stop_requested() && eqf_can_linearize_trajectory(rounds->task);
         i++) {
        eqf_status status = search_equation(active[i], round, active_count - i, rounds);
        EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
    }
    return EQF_OK;
}

eqf_status eqf_evaluate_trajectory_rivals(const eqf_tree_rounds *rounds)
{
    bool is_linearized = false;
    for (const eqf_tree_equation *equation = rounds->equations; equation < rounds->equations + rounds->count;
         equation++)
        if (equation->is_linearized) {
            EQF_TRY(evaluate_best_models(equation, RIVAL_WINDOW, rounds->method));
            is_linearized = true;
        }
    return is_linearized ? eqf_run_local_search(rounds->task->selector, rounds->task->dictionary, rounds->method)
                         : EQF_OK;
}
