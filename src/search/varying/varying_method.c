#include "search/varying/varying_method.h"
#include "search/growth/prune.h"
#include "search/growth/structure_search.h"
#include "search/trees/weak_trees.h"
#include "search/varying/closed_forms.h"

enum { MAX_COORDINATE_OPERATIONS = 2 }; /* those of one function of one coordinate */

/* c1, c2 and so on, without the names of fields. */
static const char *name_spline(size_t *spline_count, const eqf_search_task *task)
{
    const char *name;
    do
        name = eqf_format(task->arena, "c%zu", ++*spline_count);
    while (eqf_parse_jet(&(eqf_jet){0}, name, &task->data->variables));
    return name;
}

/* One term for each basis function. The selector keeps the terms, so it owns their functions. */
static eqf_status append_basis_terms(eqf_candidate_equation *equation, const eqf_spline_group *group, const char *name,
                                     const eqf_search_task *task)
{
    eqf_arena *arena = task->arena;
    const eqf_variables *variables = &task->data->variables;
    eqf_spline *spline;
    EQF_CLONE(spline, &group->spline, 1, arena);
    spline->name = name;
    EQF_TRY(eqf_initialize_spline(spline, arena));
    for (size_t k = 0; k < spline->coefficient_count; k++) {
        const eqf_spline_function *function;
        eqf_term *term = &equation->terms[equation->term_count];
        EQF_TRY(eqf_create_basis_function(&function, spline, k, arena));
        const eqf_expr *e = eqf_build_varying_term(&group->term, eqf_call_spline(function, arena), variables, arena);
        EQF_TRY(eqf_create_term(term, eqf_shift_fields(e, 1, task->data, arena), variables, arena));
        equation->coefficients[equation->term_count++] = group->spline.coefficients[k];
    }
    return EQF_OK;
}

static eqf_status set_spline_equation(eqf_candidate *candidate, size_t *spline_count,
                                      const eqf_varying_equation *source, const eqf_screening_problem *screening)
{
    eqf_candidate_equation *equation = &candidate->equations[screening->equation_index];
    size_t capacity = source->support.count + eqf_count_spline_coefficients(source);
    EQF_ALLOC(equation->terms, capacity, screening->arena);
    EQF_ALLOC(equation->coefficients, capacity, screening->arena);
    equation->term_count = 0;
    for (size_t g = 0; g < source->group_count; g++)
        EQF_TRY(append_basis_terms(equation, &source->groups[g], name_spline(spline_count, screening->task),
                                   screening->task));
    for (size_t i = 0; i < source->support.count; i++) {
        equation->terms[equation->term_count] = screening->base.terms[source->support.columns[i]];
        equation->coefficients[equation->term_count++] = source->coefficients[i];
    }
    eqf_remove_unused_parameters(candidate);
    return EQF_OK;
}

/* The occurrences of coordinates in e, and the operator calls around them. */
static size_t count_coordinate_operations(const eqf_expr *e, const eqf_variables *variables)
{
    size_t count = e->kind == EQF_SYMBOL && eqf_parse_axis_symbol(e->name, variables) >= 0;
    for (size_t i = 0; i < e->count; i++)
        count += count_coordinate_operations(e->args[i], variables);
    return count + (count && eqf_is_operator_call(e));
}

/* Enough functions of a coordinate fit any coefficient, so an equation that has several is searched although it fits.
 */
static bool may_imitate_spline(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    size_t count = 0;
    for (size_t i = 0; i < equation->term_count; i++)
        count += count_coordinate_operations(equation->terms[i].e, &data->variables);
    return count > MAX_COORDINATE_OPERATIONS;
}

/* Whether `trial` fits about as well as the splines, with so few parameters that they would lose to it. Chance alone
 * lowers chi2 by 1 for each coefficient. */
static bool is_spline_redundant(const eqf_varying_equation *equation, const eqf_candidate *trial)
{
    size_t count = eqf_count_spline_coefficients(equation);
    return trial->fit.chi2 < equation->chi2 + 2 * (double)count &&
           eqf_count_candidate_parameters(trial) <= equation->support.count + count / 4;
}

/* Selects the spline groups of one equation, and appends the trials with their closed forms. */
static eqf_status search_equation(eqf_varying_equation *out, eqf_equation_search *search, eqf_arena *arena)
{
    const eqf_screening_problem *screening = &search->problem;
    eqf_tree_problem problem;
    eqf_search_space space;
    eqf_tree_model_list models = {0};
    EQF_TRY(eqf_create_weak_tree_problem(&problem, screening, true, (eqf_strings){0}, arena));
    EQF_TRY(eqf_create_search_space(&space, &problem, arena));
    EQF_TRY(eqf_select_spline_groups(out, screening, &space));
    EQF_TRY(eqf_find_closed_forms(&models, out, &space, arena));
    bool is_redundant = is_spline_redundant(out, &screening->incumbent);
    for (size_t i = 0; i < models.count; i++) {
        eqf_candidate trial;
        EQF_TRY(eqf_convert_tree_to_trial(&trial, &models.items[i], screening));
        EQF_PUSH(search->trials.items, search->trials.count, arena, trial);
        is_redundant |= is_spline_redundant(out, &trial);
    }
    out->group_count = is_redundant ? 0 : out->group_count;
    return EQF_OK;
}

/* The candidate with splines is evaluated last, since the local search would treat its terms singly. */
static eqf_status propose_varying_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_search_task extension;
    eqf_equation_searches searches;
    EQF_TRY(eqf_start_extension(&searches, &extension, task, self->name, may_imitate_spline, scratch));
    EQF_NEW(eqf_varying_equation, equations, searches.count, scratch);
    for (size_t e = 0; e < searches.count; e++) {
        eqf_status status = search_equation(&equations[e], &searches.items[e], scratch);
        if (status == EQF_NUMERICAL)
            equations[e].group_count = 0;
        else
            EQF_TRY(status);
    }
    EQF_TRY(eqf_submit_trials(&searches, &extension, self->name));
    eqf_candidate candidate;
    size_t spline_count = 0;
    EQF_TRY(eqf_copy_candidate(&candidate, eqf_get_best_candidate(task->selector), false, scratch));
    candidate.method = self->name;
    for (size_t e = 0; e < searches.count; e++)
        if (equations[e].group_count)
            EQF_TRY(set_spline_equation(&candidate, &spline_count, &equations[e], &searches.items[e].problem));
    return spline_count ? eqf_evaluate_with_pruning(task, &candidate) : EQF_OK;
}

/* A dictionary that the user gives is complete. The lowest time order is searched even if another leads, since constant
 * coefficients may explain little of it. */
static bool is_varying_search_applicable(const eqf_search_task *task)
{
    if (task->options->dictionary || !eqf_can_extend_search(task))
        return false;
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    bool is_applicable =
        !best.is_noise_like && (task->selector == task->archive->selectors[0] || task->selector == best.selector);
    for (size_t e = 0; best.selector == task->selector && e < best.candidate->equation_count; e++)
        is_applicable |= may_imitate_spline(&best.candidate->equations[e], task->data);
    return is_applicable;
}

const eqf_search_ops eqf_varying_search = {
    .name = "varying",
    .summary = "coefficients that vary in space or time, as closed forms or splines",
    .is_applicable = is_varying_search_applicable,
    .propose_models = propose_varying_models,
};
