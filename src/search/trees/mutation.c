#include "search/trees/mutation.h"

eqf_status eqf_collect_operator_calls(eqf_expression_list *calls, const eqf_expr *e, bool should_descend,
                                      eqf_arena *arena)
{
    bool is_call = eqf_is_operator_call(e);
    for (size_t i = 0; is_call && i < calls->count; i++)
        if (eqf_is_equal_expr(calls->items[i], e))
            return EQF_OK;
    if (is_call)
        EQF_PUSH(calls->items, calls->count, arena, e);
    for (size_t i = 0; i < e->count && (should_descend || (!is_call && e->kind != EQF_SUM)); i++)
        EQF_TRY(eqf_collect_operator_calls(calls, e->args[i], should_descend, arena));
    return EQF_OK;
}

static eqf_tree_model replace_in_model(const eqf_tree_model *model, const eqf_expr *old, const eqf_expr *replacement,
                                       eqf_arena *arena)
{
    eqf_tree_model result = *model;
    for (size_t i = 0; i < model->term_count; i++)
        result.terms[i] = eqf_replace_subexpression(model->terms[i], old, replacement, arena);
    return result;
}

const eqf_expr *eqf_replace_argument(const eqf_expr *call, const eqf_expr *argument, eqf_arena *arena)
{
    return eqf_rebuild_expr(call, (const eqf_expr *[]){argument, call->args[call->count - 1]}, arena);
}

const eqf_expr *eqf_replace_summand(const eqf_expr *call, const eqf_expr *summand, const eqf_expr *replacement,
                                    eqf_arena *arena)
{
    return eqf_replace_argument(call, eqf_add(eqf_sub(call->args[0], summand, arena), replacement, arena), arena);
}

/* The index of a summand's free coefficient, or -1. */
static int find_free_coefficient(const eqf_expr *summand)
{
    for (size_t i = 0; i < eqf_count_factors(summand); i++)
        if (eqf_get_constant_index(eqf_get_factor(summand, i)) >= 0)
            return eqf_get_constant_index(eqf_get_factor(summand, i));
    return -1;
}

static const eqf_expr *remove_free_coefficient(const eqf_expr *summand, eqf_arena *arena)
{
    int index = find_free_coefficient(summand);
    return index < 0 ? summand : eqf_div(summand, eqf_symbol(eqf_tree_constant_names[index], arena), arena);
}

typedef struct {
    eqf_tree_model_list *out;
    const eqf_tree_model *parent;
    eqf_tree_model selected;  /* the terms to replace, and the constants of the next mutation */
    const eqf_expr *constant; /* unused by the parent */
    const eqf_search_space *space;
    eqf_arena *arena;
} mutator;

/* Replaces `old` in the selected terms, with `guess` for the new constant, and restores the parent's constants. */
static eqf_status emit_mutation(mutator *m, const eqf_expr *old, const eqf_expr *replacement, double guess)
{
    eqf_tree_model replaced = replace_in_model(&m->selected, old, replacement, m->arena), mutation = replaced;
    memcpy(m->selected.constants, m->parent->constants, sizeof m->selected.constants);
    mutation.constants[eqf_get_constant_index(m->constant)] = guess;
    mutation.term_count = 0;
    for (size_t i = 0; i < replaced.term_count; i++) {
        if (replaced.terms[i]->kind == EQF_SUM)
            return EQF_OK;
        eqf_add_tree_term(&mutation, replaced.terms[i], m->arena);
    }
    for (size_t i = 0; i < mutation.term_count; i++)
        if (!eqf_is_tree_admissible(mutation.terms[i], m->space))
            return EQF_OK;
    EQF_PUSH(m->out->items, m->out->count, m->arena, mutation);
    return EQF_OK;
}

static eqf_status mutate_summand(mutator *m, const eqf_expr *call, const eqf_expr *summand)
{
    eqf_arena *arena = m->arena;
    const eqf_simple_term_list *summands = &m->space->summands;
    int coefficient = find_free_coefficient(summand);
    if (call->args[0]->kind == EQF_SUM) {
        const eqf_expr *rest = eqf_sub(call->args[0], summand, arena);
        if (call->kind == EQF_POWER && rest->kind != EQF_SUM) /* the term's coefficient absorbs it */
            rest = remove_free_coefficient(rest, arena);
        EQF_TRY(emit_mutation(m, call, eqf_replace_argument(call, rest, arena), 0));
    }
    for (const eqf_simple_term *v = summands->items; v < summands->items + summands->count; v++) {
        bool is_present = v->e->kind == EQF_SYMBOL && eqf_has_symbol(summand, v->e->name);
        for (int power = 1; v->e->kind == EQF_SYMBOL && power >= (is_present ? -1 : 1); power -= 2) {
            if (coefficient >= 0)
                m->selected.constants[coefficient] /= pow(v->rms, power);
            const eqf_expr *product = eqf_mul(summand, eqf_pow_number(v->e, power, arena), arena);
            EQF_TRY(emit_mutation(m, call, eqf_replace_summand(call, summand, product, arena), 0));
        }
    }
    return EQF_OK;
}

/* Another operator of the same kind, or one around the call. */
static eqf_status mutate_operator(mutator *m, const eqf_expr *call, const eqf_tree_operator *op)
{
    const unsigned kind_traits = EQF_OPERATOR_HOMOGENEOUS | EQF_OPERATOR_NONSMOOTH;
    const eqf_tree_operator_list *operators = &m->space->operators;
    eqf_arena *arena = m->arena;
    const eqf_expr *argument = call->args[0];
    double exponent = call->kind == EQF_POWER && call->args[1]->kind == EQF_NUMBER ? call->args[1]->value : 1;
    for (const eqf_tree_operator *other = operators->items; other < operators->items + operators->count; other++) {
        if (other != op && (other->traits & kind_traits) == (op->traits & kind_traits))
            EQF_TRY(emit_mutation(m, call, eqf_apply_tree_operator(other, argument, m->constant, arena), exponent));
        if (other->traits & EQF_OPERATOR_NONSMOOTH || (call->kind == EQF_POWER && isnan(other->exponent)))
            continue;
        const eqf_expr *outer_argument = isnan(other->exponent)                     ? call
                                         : other->traits & EQF_OPERATOR_HOMOGENEOUS ? eqf_add(m->constant, call, arena)
                                                                                    : eqf_mul(m->constant, call, arena);
        if (other->exponent < 0 || isnan(other->exponent) || m->selected.terms[0] == call)
            EQF_TRY(emit_mutation(m, call, eqf_apply_tree_operator(other, outer_argument, m->constant, arena), 1.2));
    }
    if (exponent != 1 && argument->kind == EQF_SUM)
        for (int step = -1; step <= 1; step += 2)
            EQF_TRY(emit_mutation(m, call, eqf_pow_number(argument, exponent + step, arena), 0));
    return EQF_OK;
}

/* As the coefficients of its argument tend to zero, a call becomes linear. Each summand then gives terms of its own. */
static eqf_status linearize_call(mutator *m, const eqf_expr *call)
{
    eqf_tree_model mutation = m->selected;
    mutation.term_count = 0;
    for (size_t k = 0; k < eqf_count_summands(call->args[0]); k++) {
        const eqf_expr *body = remove_free_coefficient(eqf_get_summand(call->args[0], k), m->arena);
        for (size_t i = 0; i < m->selected.term_count && body->kind != EQF_NUMBER; i++) {
            const eqf_expr *term = eqf_replace_subexpression(m->selected.terms[i], call, body, m->arena);
            if (term->kind == EQF_SUM || !eqf_is_tree_admissible(term, m->space))
                return EQF_OK;
            eqf_add_tree_term(&mutation, term, m->arena);
        }
    }
    if (mutation.term_count)
        EQF_PUSH(m->out->items, m->out->count, m->arena, mutation);
    return EQF_OK;
}

static eqf_status mutate_call(mutator *m, const eqf_expr *call)
{
    const eqf_tree_operator *op = eqf_find_tree_operator(&m->space->operators, call);
    const eqf_expr *argument = call->args[0];
    if (!op)
        return EQF_OK;
    for (size_t i = 0; i < eqf_count_summands(argument); i++)
        EQF_TRY(mutate_summand(m, call, eqf_get_summand(argument, i)));
    EQF_TRY(linearize_call(m, call));
    return mutate_operator(m, call, op);
}

/* Adds, removes or exchanges one factor. */
static eqf_status mutate_product(mutator *m, const eqf_expr *term)
{
    eqf_arena *arena = m->arena;
    eqf_expression_list factors = {0};
    for (size_t i = 0; i < m->parent->term_count; i++)
        EQF_TRY(eqf_collect_operator_calls(&factors, m->parent->terms[i], false, arena));
    size_t call_count = factors.count;
    for (size_t i = 0; i < m->space->cofactors.count; i++)
        if (m->space->cofactors.items[i].e->kind == EQF_SYMBOL)
            EQF_PUSH(factors.items, factors.count, arena, m->space->cofactors.items[i].e);
    for (size_t i = 0; i < factors.count; i++)
        if (i < call_count || term->count)
            EQF_TRY(emit_mutation(m, term, eqf_mul(term, factors.items[i], arena), 0));
    for (size_t i = 0; i < eqf_count_factors(term) && term->count; i++) {
        const eqf_expr *factor = eqf_get_factor(term, i);
        factor = factor->kind == EQF_POWER && !eqf_is_operator_call(factor) ? factor->args[0] : factor;
        const eqf_expr *quotient = eqf_div(term, factor, arena);
        if (quotient->count)
            EQF_TRY(emit_mutation(m, term, quotient, 0));
        for (size_t k = 0; k < factors.count && quotient->count; k++)
            if ((k < call_count) == eqf_is_operator_call(factor) && !eqf_is_equal_expr(factors.items[k], factor))
                EQF_TRY(emit_mutation(m, term, eqf_mul(quotient, factors.items[k], arena), 0));
        /* A saturating ratio: a summand of a denominator, over it. */
        bool is_denominator = factor->kind == EQF_POWER && eqf_is_number(factor->args[1], -1);
        for (size_t k = 0; is_denominator && k < factor->args[0]->count; k++) {
            const eqf_expr *summand = remove_free_coefficient(eqf_get_summand(factor->args[0], k), arena);
            if (summand->count && factor->args[0]->kind == EQF_SUM)
                EQF_TRY(emit_mutation(m, term, eqf_mul(term, summand, arena), 0));
        }
    }
    return EQF_OK;
}

eqf_status eqf_list_mutations(eqf_tree_model_list *out, const eqf_tree_model *parent, unsigned term_mask,
                              const eqf_search_space *space, eqf_arena *arena)
{
    int unused = __builtin_ctz(~eqf_get_model_constant_mask(parent));
    if (unused >= EQF_MAX_TREE_CONSTANTS)
        return EQF_OK;
    mutator m = {out, parent, *parent, eqf_symbol(eqf_tree_constant_names[unused], arena), space, arena};
    eqf_keep_tree_terms(&m.selected, term_mask);
    if (!m.selected.term_count || m.selected.terms[0]->kind == EQF_SUM)
        return EQF_OK;
    eqf_expression_list calls = {0};
    EQF_TRY(eqf_collect_operator_calls(&calls, m.selected.terms[0], true, arena));
    for (size_t i = 0; i < calls.count; i++)
        if (m.selected.term_count == 1 || eqf_has_subexpression(m.selected.terms[1], calls.items[i]))
            EQF_TRY(mutate_call(&m, calls.items[i]));
    return m.selected.term_count == 1 ? mutate_product(&m, m.selected.terms[0]) : EQF_OK;
}
