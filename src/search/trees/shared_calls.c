#include "search/trees/shared_calls.h"
#include "search/trees/mutation.h"

enum { MAX_PROPOSALS = 6 };
/* Constants that differ by more than this fraction are not worth a fit. */
static const double MAX_RELATIVE_DIFFERENCE = 0.2;

static bool is_close(const eqf_expr *a, const eqf_expr *b)
{
    bool is_equal = a->kind == b->kind && a->count == b->count && a->function == b->function &&
                    (a->kind != EQF_SYMBOL || !strcmp(a->name, b->name)) &&
                    fabs(a->value - b->value) <= MAX_RELATIVE_DIFFERENCE * fabs(a->value);
    for (size_t i = 0; i < a->count && is_equal; i++)
        is_equal = is_close(a->args[i], b->args[i]);
    return is_equal;
}

/* The shared constants get new names, since an equation that is searched again reuses its own. */
static eqf_status evaluate_merged_calls(const eqf_search_task *task, const eqf_expr *first, const eqf_expr *second,
                                        const char *method)
{
    EQF_SCRATCH(scratch);
    eqf_candidate merged;
    EQF_TRY(eqf_copy_candidate(&merged, eqf_get_best_candidate(task->selector), false, scratch));
    size_t count = merged.named_parameter_count;
    EQF_NEW(const char *, old_names, count, scratch);
    EQF_NEW(const eqf_expr *, symbols, count, scratch);
    for (size_t k = 0; k < count; k++) {
        eqf_model_parameter *parameter = &merged.named_parameters[k];
        old_names[k] = parameter->name;
        if (eqf_has_symbol(first, parameter->name) && !strstr(parameter->name, "_shared"))
            parameter->name = eqf_format(scratch, "%s_shared", parameter->name);
        symbols[k] = eqf_symbol(parameter->name, scratch);
    }
    for (eqf_candidate_equation *equation = merged.equations; equation < merged.equations + merged.equation_count;
         equation++)
        for (eqf_term *term = equation->terms; term < equation->terms + equation->term_count; term++) {
            const eqf_expr *e = eqf_substitute_symbols(eqf_replace_subexpression(term->e, second, first, scratch),
                                                       old_names, symbols, count, scratch);
            if (!eqf_is_equal_expr(e, term->e))
                EQF_TRY(eqf_create_term(term, e, &task->data->variables, scratch));
        }
    eqf_remove_unused_parameters(&merged);
    merged.method = method;
    return eqf_evaluate_candidate(NULL, task->selector, &merged);
}

static eqf_status collect_candidate_calls(eqf_expression_list *calls, const eqf_candidate *candidate, eqf_arena *arena)
{
    for (const eqf_candidate_equation *equation = candidate->equations;
         equation < candidate->equations + candidate->equation_count; equation++)
        for (size_t i = 0; i < equation->term_count; i++)
            EQF_TRY(eqf_collect_operator_calls(calls, equation->terms[i].e, false, arena));
    return EQF_OK;
}

eqf_status eqf_propose_shared_calls(const eqf_search_task *task, const char *method)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *best = NULL;
    for (size_t proposal_count = 0; best != eqf_get_best_candidate(task->selector);) {
        eqf_expression_list calls = {0};
        best = eqf_get_best_candidate(task->selector);
        EQF_TRY(collect_candidate_calls(&calls, best, scratch));
        EQF_NEW(const eqf_expr *, values, calls.count, scratch);
        for (size_t i = 0; i < calls.count; i++) {
            values[i] =
                eqf_bind_parameters(calls.items[i], best->named_parameters, best->named_parameter_count, scratch);
            for (size_t j = 0; j < i && best == eqf_get_best_candidate(task->selector); j++)
                if (values[i] != calls.items[i] && values[j] != calls.items[j] && is_close(values[j], values[i]) &&
                    proposal_count++ < MAX_PROPOSALS)
                    EQF_TRY(evaluate_merged_calls(task, calls.items[j], calls.items[i], method));
        }
    }
    return EQF_OK;
}
