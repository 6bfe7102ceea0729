#include "search/form_elimination.h"
#include "selection/proposal.h"

static const eqf_expr *get_term(const eqf_expr *summand, const eqf_model *form, eqf_arena *arena)
{
    double coefficient;
    return eqf_split_constant_factors(&coefficient, summand, form, arena);
}

/* Copies `form` without `term`, which is removed from all equations so that a conservation law still holds. An equation
 * keeps its only term. */
static eqf_status remove_term(eqf_model **out, const eqf_model *form, const eqf_expr *term, const eqf_archive *archive)
{
    EQF_TRY(eqf_copy_proposal_form(out, form, archive));
    for (size_t e = 0; e < form->equation_count; e++)
        for (size_t i = 0; i < eqf_count_summands(form->equations[e].rhs); i++) {
            const eqf_expr *summand = eqf_get_summand(form->equations[e].rhs, i);
            if (eqf_count_summands(form->equations[e].rhs) > 1 &&
                eqf_is_equal_expr(get_term(summand, form, &(*out)->arena), term))
                (*out)->equations[e].rhs = eqf_sub((*out)->equations[e].rhs, summand, &(*out)->arena);
        }
    return EQF_OK;
}

eqf_status eqf_eliminate_form_terms(eqf_archive_entry entry, bool needs_multistart, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_model *form = entry.form;
    eqf_expr_list tried = {0};
    if (task->options->known) /* the form does not tell its known terms from the others */
        return EQF_OK;
    for (const eqf_equation *e = form->equations; e < form->equations + form->equation_count; e++)
        for (size_t i = 0; i < eqf_count_summands(e->rhs) && eqf_should_continue_search(task, entry.method); i++) {
            const eqf_expr *term = get_term(eqf_get_summand(e->rhs, i), form, scratch);
            eqf_proposal proposal = {.method = entry.method, .needs_multistart = needs_multistart};
            eqf_archive_entry shorter;
            if (eqf_count_summands(e->rhs) == 1 || eqf_contains_expr(tried, term))
                continue;
            EQF_PUSH(tried.items, tried.count, scratch, term);
            EQF_TRY(remove_term(&proposal.form, entry.form, term, task->archive));
            EQF_TRY(eqf_propose_model(&shorter, task->archive, &proposal));
            entry = shorter.score < entry.score ? shorter : entry;
        }
    return EQF_OK;
}
