#include "search/trees/respelling.h"
#include "expr/simplify.h"
#include "search/trees/pruning.h"

/* A cosine costs slightly more than the sine that it replaces. */
static const double MAX_COST_INCREASE = 1;

typedef struct {
    eqf_tree_model model;
    size_t constant_count;
    eqf_arena *arena;
} abstraction;

/* A multiple of 1/2 stays fixed, and numbers of equal magnitude share a constant. NaN if no constant is left. */
static const eqf_expr *abstract_number(abstraction *a, double value)
{
    size_t k = 0;
    if (2 * value == round(2 * value) && fabs(value) < 1e6)
        return eqf_number(value, a->arena);
    while (k < a->constant_count && fabs(a->model.constants[k]) != fabs(value))
        k++;
    if (k == EQF_MAX_TREE_CONSTANTS)
        return eqf_number(NAN, a->arena);
    if (k == a->constant_count)
        a->model.constants[a->constant_count++] = value;
    return eqf_scale(value / a->model.constants[k], eqf_symbol(eqf_tree_constant_names[k], a->arena), a->arena);
}

/* Replaces the numbers in e by inner constants. */
static const eqf_expr *abstract_numbers(abstraction *a, const eqf_expr *e)
{
    if (e->kind == EQF_NUMBER)
        return abstract_number(a, e->value);
    const eqf_expr **args = e->count ? eqf_alloc(a->arena, e->count, sizeof *args) : NULL;
    if (!args)
        return e;
    for (size_t i = 0; i < e->count; i++)
        args[i] = abstract_numbers(a, e->args[i]);
    return e->kind == EQF_PRODUCT
               ? eqf_mul(abstract_number(a, e->value), eqf_product(args, e->count, a->arena), a->arena)
               : eqf_rebuild_expr(e, args, a->arena);
}

/* Replaces each factor tanh(u) by 1/(1 + exp(2 sign u)), unless `sign` is 0. */
static const eqf_expr *replace_tanh_factors(const eqf_expr *term, int sign, eqf_arena *arena)
{
    const eqf_expr *result = term, *one = eqf_number(1, arena);
    for (size_t i = 0; sign && i < eqf_count_factors(term); i++) {
        const eqf_expr *call = eqf_get_factor(term, i), *argument = eqf_number(0, arena);
        if (call->kind != EQF_CALL || strcmp(call->function->name, "tanh") != 0)
            continue;
        for (size_t k = 0; k < eqf_count_summands(call->args[0]); k++)
            argument = eqf_add(argument, eqf_scale(2 * sign, eqf_get_summand(call->args[0], k), arena), arena);
        result = eqf_replace_subexpression(
            result, call, eqf_div(one, eqf_add(one, eqf_call_builtin("exp", argument, arena), arena), arena), arena);
    }
    return result;
}

/* False if nothing changes, or if the result is inadmissible. */
static bool rewrite_terms(eqf_tree_model *out, const eqf_tree_model *model, int logistic_sign,
                          const eqf_search_space *space, eqf_arena *arena)
{
    const eqf_expr *values[EQF_MAX_TREE_CONSTANTS];
    abstraction a = {.arena = arena};
    unsigned tree_mask = eqf_get_tree_term_mask(model, space);
    bool is_changed = false, is_admissible = true;
    for (size_t k = 0; k < EQF_MAX_TREE_CONSTANTS; k++)
        values[k] = eqf_number(model->constants[k], arena);
    for (size_t i = 0; i < model->term_count; i++) {
        const eqf_expr *term = model->terms[i];
        if (tree_mask >> i & 1) {
            double factor;
            const eqf_expr *bound = eqf_replace_tree_constants(term, values, arena),
                           *replaced = replace_tanh_factors(bound, logistic_sign, arena),
                           *simplified = eqf_simplify_expr(replaced, arena);
            is_changed |= !eqf_is_equal_expr(logistic_sign ? replaced : simplified, bound);
            term = abstract_numbers(&a, eqf_split_factor(&factor, simplified, arena));
            is_admissible &= eqf_is_tree_admissible(term, space);
        }
        eqf_add_tree_term(&a.model, term, arena);
    }
    *out = a.model;
    return is_changed && is_admissible;
}

void eqf_respell_tree_model(eqf_tree_model *model, const eqf_search_space *space, eqf_arena *arena)
{
    eqf_tree_model simplified;
    if (!rewrite_terms(&simplified, model, 0, space, arena))
        return;
    simplified.chi2 = model->chi2;
    eqf_update_tree_cost(&simplified, space);
    if (simplified.cost < model->cost + MAX_COST_INCREASE)
        *model = simplified;
}

eqf_status eqf_append_logistic_spellings(eqf_tree_model_list *out, const eqf_tree_model *model,
                                         const eqf_search_space *space, eqf_arena *arena)
{
    eqf_tree_model logistic;
    for (int sign = -1; sign <= 1; sign += 2)
        if (rewrite_terms(&logistic, model, sign, space, arena)) {
            EQF_TRY(eqf_fit_and_prune_model(&logistic, space, arena));
            EQF_PUSH(out->items, out->count, arena, logistic);
        }
    return EQF_OK;
}
