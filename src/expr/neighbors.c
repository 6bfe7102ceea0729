#include "expr/neighbors.h"

static bool is_source_symbol(const char *symbol)
{
    size_t length = strlen(symbol);
    return length > 2 && !strcmp(symbol + length - 2, "_j");
}

static bool depends_on_source(const eqf_expr *e)
{
    bool is_dependent = e->kind == EQF_SYMBOL && is_source_symbol(e->name);
    for (size_t i = 0; i < e->count; i++)
        is_dependent |= depends_on_source(e->args[i]);
    return is_dependent;
}

/* Applies the angle addition formulas to each sine or cosine of a source part plus a local part. The sums then hold
 * none of the node's own measurement noise, which a likelihood could otherwise use to predict that measurement. */
static const eqf_expr *split_angles(const eqf_expr *e, eqf_arena *arena)
{
    if (e->kind == EQF_SUM || e->kind == EQF_PRODUCT) {
        const eqf_expr **args = eqf_alloc(arena, e->count, sizeof *args);
        for (size_t i = 0; args && i < e->count; i++)
            args[i] = split_angles(e->args[i], arena);
        return args ? eqf_rebuild_expr(e, args, arena) : e;
    }
    bool is_sine = e->function == eqf_find_function("sin");
    if (!is_sine && e->function != eqf_find_function("cos"))
        return e;
    const eqf_expr *parts[] = {eqf_number(0, arena), eqf_number(0, arena)}, *sines[2], *cosines[2];
    for (size_t i = 0; i < eqf_count_summands(e->args[0]); i++) {
        const eqf_expr *summand = eqf_get_summand(e->args[0], i);
        parts[depends_on_source(summand)] = eqf_add(parts[depends_on_source(summand)], summand, arena);
    }
    for (size_t k = 0; k < 2; k++) {
        double factor = 1;
        size_t count = eqf_count_summands(parts[k]);
        if (count)
            eqf_split_factor(&factor, eqf_get_summand(parts[k], count - 1), arena);
        const eqf_expr *angle = factor < 0 ? eqf_number(0, arena) : parts[k];
        for (size_t i = 0; factor < 0 && i < count; i++)
            angle = eqf_sub(angle, eqf_get_summand(parts[k], i), arena);
        sines[k] = eqf_scale(copysign(1, factor), eqf_call_builtin("sin", angle, arena), arena);
        cosines[k] = eqf_call_builtin("cos", angle, arena);
    }
    return is_sine ? eqf_add(eqf_mul(sines[0], cosines[1], arena), eqf_mul(cosines[0], sines[1], arena), arena)
                   : eqf_sub(eqf_mul(cosines[0], cosines[1], arena), eqf_mul(sines[0], sines[1], arena), arena);
}

static eqf_status separate_call(const eqf_expr **out, const eqf_expr *call, eqf_arena *arena)
{
    const eqf_expr *argument;
    if (eqf_has_call(call->args[0], &eqf_neighbors_function))
        return EQF_FAIL(EQF_BAD_INPUT, "%.80s: neighbors() cannot be nested", eqf_print_expr(call, 6, arena));
    EQF_TRY(eqf_expand_expr(&argument, split_angles(call->args[0], arena), arena));
    *out = eqf_number(0, arena);
    for (size_t i = 0; i < eqf_count_summands(argument); i++) {
        const eqf_expr *summand = eqf_get_summand(argument, i), *edge_term = eqf_number(1, arena);
        for (size_t k = 0; k < eqf_count_factors(summand); k++)
            if (depends_on_source(eqf_get_factor(summand, k)))
                edge_term = eqf_mul(edge_term, eqf_get_factor(summand, k), arena);
        const eqf_expr *sum =
            eqf_symbol(eqf_format(arena, "neighbors(%s)", eqf_print_expr(edge_term, 0, arena)), arena);
        *out = eqf_add(*out, eqf_mul(eqf_div(summand, edge_term, arena), sum, arena), arena);
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_separate_neighbor_sums(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena)
{
    *out = e;
    if (e->function == &eqf_neighbors_function)
        return separate_call(out, e, arena);
    if (!eqf_has_call(e, &eqf_neighbors_function))
        return EQF_OK;
    EQF_NEW(const eqf_expr *, args, e->count, arena);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(eqf_separate_neighbor_sums(&args[i], e->args[i], arena));
    *out = eqf_rebuild_expr(e, args, arena);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_collect_neighbor_sums(eqf_strings *sums, const eqf_expr *e, eqf_arena *arena)
{
    if (e->kind == EQF_SYMBOL && eqf_is_neighbor_sum(e->name))
        return eqf_collect_symbols(sums, e, arena);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(eqf_collect_neighbor_sums(sums, e->args[i], arena));
    return EQF_OK;
}

eqf_status eqf_restore_neighbor_calls(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena)
{
    eqf_strings sums = {0};
    EQF_TRY(eqf_collect_neighbor_sums(&sums, e, arena));
    EQF_NEW(const eqf_expr *, calls, sums.count, arena);
    for (size_t i = 0; i < sums.count; i++)
        EQF_TRY(eqf_parse_expr(&calls[i], sums.items[i], arena));
    *out = eqf_substitute_symbols(e, sums.items, calls, sums.count, arena);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_parse_edge_term(const eqf_expr **out, const char *sum, eqf_arena *arena)
{
    return eqf_parse_expr(out, strchr(sum, '('), arena);
}

size_t eqf_find_edge_operand(bool *is_at_source, const char *symbol, eqf_strings names)
{
    size_t length = strlen(symbol) - ((*is_at_source = is_source_symbol(symbol)) ? 2 : 0), index = 0;
    while (index < names.count && (strncmp(names.items[index], symbol, length) != 0 || names.items[index][length]))
        index++;
    return index;
}
