/* Ordering, equality and other queries on expression trees. */
#include "expr/expr.h"

static int compare_values(double a, double b)
{
    return isnan(a) || isnan(b) ? (isnan(a) != 0) - (isnan(b) != 0) : (a > b) - (a < b);
}

int eqf_compare_exprs(const eqf_expr *a, const eqf_expr *b)
{
    if (a == b)
        return 0;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->kind == EQF_SYMBOL)
        return strcmp(a->name, b->name);
    if (a->function != b->function) {
        int order = strcmp(a->function->name, b->function->name);
        return order ? order : (uintptr_t)a->function < (uintptr_t)b->function ? -1 : 1;
    }
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    for (size_t i = 0; i < a->count; i++) {
        int order = eqf_compare_exprs(a->args[i], b->args[i]);
        if (order)
            return order;
    }
    return compare_values(a->value, b->value);
}

bool eqf_is_equal_expr(const eqf_expr *a, const eqf_expr *b)
{
    return a->hash == b->hash && eqf_compare_exprs(a, b) == 0;
}

bool eqf_is_number(const eqf_expr *e, double value)
{
    return e->kind == EQF_NUMBER && e->value == value;
}

bool eqf_has_call(const eqf_expr *e, const eqf_function *function)
{
    for (size_t i = 0; i < e->count; i++)
        if (eqf_has_call(e->args[i], function))
            return true;
    return e->function == function;
}

bool eqf_has_subexpression(const eqf_expr *e, const eqf_expr *part)
{
    for (size_t i = 0; i < e->count; i++)
        if (eqf_has_subexpression(e->args[i], part))
            return true;
    return eqf_is_equal_expr(e, part);
}

bool eqf_is_finite_expr(const eqf_expr *e)
{
    for (size_t i = 0; i < e->count; i++)
        if (!eqf_is_finite_expr(e->args[i]))
            return false;
    return isfinite(e->value);
}

bool eqf_has_symbol(const eqf_expr *e, const char *symbol)
{
    for (size_t i = 0; i < e->count; i++)
        if (eqf_has_symbol(e->args[i], symbol))
            return true;
    return e->kind == EQF_SYMBOL && !strcmp(e->name, symbol);
}

eqf_status eqf_collect_symbols(eqf_strings *names, const eqf_expr *e, eqf_arena *arena)
{
    if (e->kind == EQF_SYMBOL && eqf_find_string(names->items, names->count, e->name) == names->count)
        EQF_PUSH(names->items, names->count, arena, e->name);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(eqf_collect_symbols(names, e->args[i], arena));
    return EQF_OK;
}

size_t eqf_count_summands(const eqf_expr *e)
{
    return e->kind == EQF_SUM ? e->count : !eqf_is_number(e, 0);
}

const eqf_expr *eqf_get_summand(const eqf_expr *e, size_t index)
{
    return e->kind == EQF_SUM ? e->args[index] : e;
}

size_t eqf_count_factors(const eqf_expr *e)
{
    return e->kind == EQF_PRODUCT ? e->count : 1;
}

const eqf_expr *eqf_get_factor(const eqf_expr *e, size_t index)
{
    return e->kind == EQF_PRODUCT ? e->args[index] : e;
}

bool eqf_is_operator_call(const eqf_expr *e)
{
    if (e->kind != EQF_POWER)
        return e->kind == EQF_CALL;
    double exponent = e->args[1]->kind == EQF_NUMBER ? e->args[1]->value : NAN;
    return !(exponent > 0 && exponent == floor(exponent));
}

bool eqf_contains_expr(eqf_expr_list list, const eqf_expr *e)
{
    for (size_t i = 0; i < list.count; i++)
        if (eqf_is_equal_expr(list.items[i], e))
            return true;
    return false;
}

eqf_status eqf_collect_calls(eqf_expr_list *calls, const eqf_expr *e, const eqf_function *function, eqf_arena *arena)
{
    if (e->function == function && !eqf_contains_expr(*calls, e))
        EQF_PUSH(calls->items, calls->count, arena, e);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(eqf_collect_calls(calls, e->args[i], function, arena));
    return EQF_OK;
}
