/* A switch has no gradient in its threshold, so the trees find a steep sigmoid in its place. The limit of each sigmoid
 * is proposed to the estimator, whose steps adapt to the discontinuity, and the evidence decides between the two. */
#include "search/switches.h"
#include "search/form_elimination.h"
#include "search/trees/tree_method.h"
#include "selection/proposal.h"
#include "selection/verdict.h"

static const struct {
    const char *name;
    double limit;
} sigmoids[] = {{"tanh", 1}, {"erf", 1}, {"atan", M_PI_2}};

/* sign(argument) does not depend on the argument's scale, so the first variable summand gets the coefficient 1. */
static eqf_status create_switch(const eqf_expr **out, const eqf_expr *argument, eqf_model *form)
{
    eqf_arena *arena = &form->arena;
    size_t count = eqf_count_summands(argument), leading = 0;
    double scale = 0, value;
    const eqf_expr *normalized = NULL, *constant;
    while (leading < count &&
           (normalized = eqf_split_constant_factors(&scale, eqf_get_summand(argument, leading), form, arena))->kind ==
               EQF_NUMBER)
        leading++;
    if (leading == count || scale == 0)
        return EQF_FAIL(EQF_NUMERICAL, "the argument %s of a sigmoid is constant", eqf_print_expr(argument, 4, arena));
    for (size_t k = 0; k < count; k++) {
        const eqf_expr *shape = eqf_split_constant_factors(&value, eqf_get_summand(argument, k), form, arena);
        if (k == leading)
            continue;
        EQF_TRY(eqf_add_free_constant(&constant, form, -value / scale));
        normalized = eqf_sub(normalized, eqf_mul(constant, shape, arena), arena);
    }
    *out = eqf_scale(copysign(1, scale), eqf_call_builtin("sign", normalized, arena), arena);
    return EQF_OK;
}

/* Replaces *best by its form with `call` as `limit` times a switch, if that scores better. */
static eqf_status try_switch(eqf_archive_entry *best, const eqf_expr *call, double limit, const eqf_search_task *task)
{
    eqf_proposal proposal = {.method = best->method};
    eqf_archive_entry entry;
    const eqf_expr *step;
    EQF_TRY(eqf_copy_proposal_form(&proposal.form, best->form, task->archive));
    eqf_model *form = proposal.form;
    EQF_TRY(create_switch(&step, eqf_copy_expr(call->args[0], &form->arena), form));
    for (eqf_equation *e = form->equations; e < form->equations + form->equation_count; e++)
        e->rhs = eqf_replace_subexpression(e->rhs, call, eqf_scale(limit, step, &form->arena), &form->arena);
    EQF_TRY(eqf_propose_model(&entry, task->archive, &proposal));
    *best = entry.score < best->score ? entry : *best;
    return EQF_OK;
}

static eqf_status propose_switches(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_model *form;
    EQF_TRY(eqf_require_no_space_axes(self, task));
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    if (task->is_user_selected) { /* the archive does not hold this task's selector yet */
        EQF_TRY(eqf_tree_search.propose_models(&eqf_tree_search, task));
        best = eqf_get_best_entry(
            &(eqf_archive){.selectors = (const eqf_model_selector *[]){task->selector}, .selector_count = 1});
    }
    if (best.candidate) {
        EQF_TRY(eqf_create_proposal_form(&form, task->archive));
        EQF_TRY(eqf_convert_candidate_to_form(form, best.selector, best.candidate));
        if (task->model->failed_conditions)
            eqf_record_failed_conditions(form, task->model->failed_conditions, task->model->reason);
        best.form = form;
    }
    for (size_t s = 0; best.form && s < EQF_COUNT(sigmoids); s++) {
        eqf_expr_list calls = {0};
        for (size_t e = 0; e < best.form->equation_count; e++)
            EQF_TRY(
                eqf_collect_calls(&calls, best.form->equations[e].rhs, eqf_find_function(sigmoids[s].name), scratch));
        for (size_t k = 0; k < calls.count && !eqf_is_stop_requested(); k++)
            EQF_TRY(try_switch(&best, calls.items[k], sigmoids[s].limit, task));
    }
    return best.estimate && eqf_has_switch(best.form) ? eqf_eliminate_form_terms(best, false, task) : EQF_OK;
}

static bool is_applicable(const eqf_search_task *task)
{
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    bool is_leading_task = best.candidate ? best.selector == task->selector && eqf_is_free_form(&best)
                                          : task->selector == task->archive->selectors[0];
    return is_leading_task && task->data->axis_count == 1 && !task->options->dictionary && !task->options->forbid;
}

const eqf_search_ops eqf_switch_search = {
    .name = "switches",
    .summary = "a relay or dry friction, as the limit of a steep sigmoid that the trees have found",
    .is_applicable = is_applicable,
    .propose_models = propose_switches,
    .budget_fraction = 0.2,
};
