/* The order of the rounds. The weak form needs no model, so it searches until one fits down to the noise. The
 * likelihood is then linearized at that model, and searched for shorter forms and rivals. */
#include "search/trees/tree_method.h"
#include "search/trees/mass_matrix.h"
#include "search/trees/shared_calls.h"
#include "search/trees/trajectory_trees.h"
#include "search/trees/tree_rounds.h"
#include "selection/verdict.h"

/* Of absorbable terms. PDE data constrain a function so tightly that its imitation needs more than one power. */
enum { MIN_SERIES_TERMS = 2, MIN_PDE_SERIES_TERMS = 3 };

static bool may_have_shorter_form(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    return eqf_count_absorbable_terms(equation, data) >=
           (data->axis_count > 1 ? MIN_PDE_SERIES_TERMS : MIN_SERIES_TERMS);
}

static eqf_status submit_models(eqf_tree_rounds *rounds, const eqf_equation_searches *searches)
{
    if (!rounds->has_unsubmitted_models)
        return EQF_OK;
    rounds->has_unsubmitted_models = false;
    for (const eqf_tree_equation *equation = rounds->equations; equation < rounds->equations + rounds->count;
         equation++) {
        eqf_candidate_list *trials = &equation->search->trials;
        EQF_ALLOC(trials->items, trials->count = equation->is_linearized ? 0 : equation->models.count, rounds->arena);
        for (size_t i = 0; i < trials->count; i++)
            EQF_TRY(
                eqf_convert_tree_to_trial(&trials->items[i], &equation->models.items[i], &equation->search->problem));
    }
    return eqf_submit_trials(searches, searches->items->problem.task, rounds->method);
}

static eqf_status run_deep_rounds(eqf_tree_rounds *rounds, const eqf_equation_searches *searches)
{
    static const struct {
        eqf_tree_round round;
        bool is_misfit_required;
    } steps[] = {{EQF_AUTONOMOUS_ROUND, true}, {EQF_AUTONOMOUS_ROUND, false}, {EQF_RETRY_ROUND, false}};
    size_t step = rounds->task->data->axis_count > 1;
    for (; step < EQF_COUNT(steps); step++) {
        if (rounds->task->data->axis_count == 1)
            EQF_TRY(submit_models(rounds, searches));
        if (eqf_can_linearize_trajectory(rounds->task))
            break;
        EQF_TRY(eqf_run_weak_round(rounds, steps[step].round, steps[step].is_misfit_required));
    }
    EQF_TRY(eqf_run_weak_round(rounds, EQF_TIME_DEPENDENT_ROUND, false));
    EQF_TRY(submit_models(rounds, searches));
    EQF_TRY(eqf_run_trajectory_round(rounds, EQF_AUTONOMOUS_ROUND));
    for (; step < EQF_COUNT(steps); step++) /* for the equations that could not be linearized */
        EQF_TRY(eqf_run_weak_round(rounds, steps[step].round, steps[step].is_misfit_required));
    EQF_TRY(submit_models(rounds, searches));
    return eqf_run_trajectory_round(rounds, EQF_RETRY_ROUND);
}

static void record_unfinished_searches(const eqf_tree_rounds *rounds)
{
    eqf_model *model = rounds->task->model;
    for (const eqf_tree_equation *equation = rounds->equations; equation < rounds->equations + rounds->count;
         equation++)
        if (!equation->outcome.is_converged && eqf_has_new_term(equation) &&
            eqf_get_best_candidate(rounds->task->selector)->method == eqf_tree_search.name)
            eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                         eqf_format(&model->arena,
                                                    "it fits down to the noise, but the search for %s ended before it "
                                                    "could rule out a shorter form.",
                                                    equation->search->problem.lhs));
}

static eqf_status propose_tree_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_search_task extension;
    eqf_equation_searches searches;
    EQF_TRY(eqf_start_extension(&searches, &extension, task, self->name, may_have_shorter_form, scratch));
    eqf_tree_rounds rounds = {task, self->name, .count = searches.count, .arena = scratch};
    EQF_ALLOC(rounds.equations, rounds.count, scratch);
    for (size_t e = 0; e < rounds.count; e++) {
        rounds.equations[e].search = &searches.items[e];
        EQF_TRY(eqf_add_coordinate_terms(&searches.items[e].problem));
    }
    EQF_TRY(eqf_run_weak_round(&rounds, EQF_QUICK_ROUND, false));
    EQF_TRY(eqf_run_weak_round(&rounds, EQF_SHALLOW_ROUND, false));
    EQF_TRY(self == &eqf_shallow_tree_search ? submit_models(&rounds, &searches) : run_deep_rounds(&rounds, &searches));
    EQF_TRY(eqf_propose_shared_calls(task, self->name));
    EQF_TRY(eqf_evaluate_trajectory_rivals(&rounds));
    record_unfinished_searches(&rounds);
    return EQF_OK;
}

bool eqf_is_free_form(const eqf_archive_entry *entry)
{
    return entry->method &&
           (!strcmp(entry->method, eqf_tree_search.name) || !strcmp(entry->method, eqf_shallow_tree_search.name));
}

static bool is_tree_search_applicable(const eqf_search_task *task)
{
    eqf_archive_entry leader = eqf_get_best_entry(task->archive);
    if (!eqf_can_search_trees(task) || (leader.is_noise_like && !strcmp(leader.method, eqf_mass_matrix_search.name)))
        return false;
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    bool is_applicable = eqf_compute_verdict(task->selector) < EQF_AMBIGUOUS;
    for (size_t e = 0; e < best->equation_count; e++)
        is_applicable |= may_have_shorter_form(&best->equations[e], task->data);
    return is_applicable;
}

const eqf_search_ops eqf_tree_search = {
    .name = "trees",
    .summary = "expression trees of the grammar: nested functions of several variables, with their inner constants",
    .is_applicable = is_tree_search_applicable,
    .propose_models = propose_tree_models,
    .budget_fraction = 0.4,
};

const eqf_search_ops eqf_shallow_tree_search = {
    .name = "forms",
    .summary = "a short search of the same grammar",
    .propose_models = propose_tree_models,
};
