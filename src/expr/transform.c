/* Copies, substitution and derivatives. */
#include "expr/expr.h"

const eqf_expr *eqf_copy_expr(const eqf_expr *e, eqf_arena *arena)
{
    const eqf_expr **args = eqf_alloc(arena, e->count, sizeof *args);
    if (!args)
        return eqf_number(NAN, arena);
    for (size_t i = 0; i < e->count; i++)
        args[i] = eqf_copy_expr(e->args[i], arena);
    return eqf_rebuild_expr(e, args, arena);
}

const eqf_expr *eqf_substitute_symbols(const eqf_expr *e, const char *const *names, const eqf_expr *const *values,
                                       size_t count, eqf_arena *arena)
{
    if (e->kind == EQF_SYMBOL) {
        size_t index = eqf_find_string(names, count, e->name);
        return index < count ? values[index] : e;
    }
    const eqf_expr **args = eqf_alloc(arena, e->count, sizeof *args);
    if (!args)
        return eqf_number(NAN, arena);
    bool is_changed = false;
    for (size_t i = 0; i < e->count; i++) {
        args[i] = eqf_substitute_symbols(e->args[i], names, values, count, arena);
        is_changed |= args[i] != e->args[i];
    }
    return is_changed ? eqf_rebuild_expr(e, args, arena) : e;
}

const eqf_expr *eqf_replace_subexpression(const eqf_expr *e, const eqf_expr *part, const eqf_expr *replacement,
                                          eqf_arena *arena)
{
    if (eqf_is_equal_expr(e, part))
        return replacement;
    if (!eqf_has_subexpression(e, part))
        return e;
    const eqf_expr **args = eqf_alloc(arena, e->count, sizeof *args);
    if (!args)
        return eqf_number(NAN, arena);
    for (size_t i = 0; i < e->count; i++)
        args[i] = eqf_replace_subexpression(e->args[i], part, replacement, arena);
    return eqf_rebuild_expr(e, args, arena);
}

/* The partial derivative of e with respect to its argument `child`. */
static const eqf_expr *differentiate_by_child(const eqf_expr *e, size_t child, eqf_arena *arena)
{
    if (e->kind == EQF_CALL)
        return e->function->differentiate(e, child, arena);
    if (e->kind == EQF_POWER && child == 1)
        return eqf_mul(e, eqf_call_builtin("log", e->args[0], arena), arena);
    if (e->kind == EQF_POWER)
        return eqf_mul(e->args[1], eqf_pow(e->args[0], eqf_add(e->args[1], eqf_number(-1, arena), arena), arena),
                       arena);
    if (e->kind == EQF_SUM)
        return eqf_number(1, arena);
    const eqf_expr **factors = eqf_duplicate_array(arena, e->args, e->count, sizeof *factors);
    if (!factors)
        return eqf_number(NAN, arena);
    factors[child] = eqf_number(e->value, arena);
    return eqf_product(factors, e->count, arena);
}

const eqf_expr *eqf_differentiate_expr(const eqf_expr *e, const char *symbol, eqf_arena *arena)
{
    if (!e->count)
        return eqf_number(e->kind == EQF_SYMBOL && !strcmp(e->name, symbol), arena);
    const eqf_expr **terms = eqf_alloc(arena, e->count, sizeof *terms);
    if (!terms)
        return eqf_number(NAN, arena);
    size_t count = 0;
    for (size_t i = 0; i < e->count; i++) {
        const eqf_expr *inner_derivative = eqf_differentiate_expr(e->args[i], symbol, arena);
        if (!eqf_is_number(inner_derivative, 0))
            terms[count++] = eqf_mul(differentiate_by_child(e, i, arena), inner_derivative, arena);
    }
    return count ? eqf_sum(terms, count, arena) : eqf_number(0, arena);
}

bool eqf_split_linear(const eqf_expr **coefficient, const eqf_expr **remainder, const eqf_expr *e, const char *symbol,
                      eqf_arena *arena)
{
    *coefficient = eqf_differentiate_expr(e, symbol, arena);
    *remainder = eqf_substitute_symbols(e, &symbol, (const eqf_expr *[]){eqf_number(0, arena)}, 1, arena);
    return !eqf_has_symbol(*coefficient, symbol) && !eqf_is_number(*coefficient, 0) && eqf_is_finite_expr(*coefficient);
}
