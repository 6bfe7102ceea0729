#include "expr/jet.h"

bool eqf_parse_jet(eqf_jet *out, const char *symbol, const eqf_variables *variables)
{
    *out = (eqf_jet){.field = eqf_find_string(variables->fields, variables->field_count, symbol)};
    if (out->field < variables->field_count)
        return true;
    const char *suffix = strrchr(symbol, '_');
    if (!suffix || !suffix[1])
        return false;
    for (const char *letter = suffix + 1; *letter; letter++) {
        const char *axis = strchr(variables->axes, *letter);
        if (!axis || ++out->orders.by_axis[axis - variables->axes] > 2 * EQF_MAX_DERIVATIVE_ORDER)
            return false;
    }
    size_t length = (size_t)(suffix - symbol);
    for (out->field = 0; out->field < variables->field_count; out->field++)
        if (!strncmp(variables->fields[out->field], symbol, length) && !variables->fields[out->field][length])
            return true;
    return false;
}

int eqf_parse_axis_symbol(const char *symbol, const eqf_variables *variables)
{
    const char *axis = symbol[0] && !symbol[1] ? strchr(variables->axes, symbol[0]) : NULL;
    return axis ? (int)(axis - variables->axes) : -1;
}

const char *eqf_format_jet_name(eqf_jet jet, const eqf_variables *variables, eqf_arena *arena)
{
    const char *field = variables->fields[jet.field];
    if (!eqf_get_total_order(jet.orders))
        return field;
    char *name = eqf_alloc(arena, strlen(field) + 2 + (size_t)eqf_get_total_order(jet.orders), 1);
    if (!name)
        return "";
    char *end = stpcpy(stpcpy(name, field), "_");
    for (size_t axis = 0; axis < EQF_MAX_AXES; axis++)
        for (int k = 0; k < jet.orders.by_axis[axis]; k++)
            *end++ = variables->axes[axis];
    return name;
}

const eqf_expr *eqf_create_jet_symbol(eqf_jet jet, const eqf_variables *variables, eqf_arena *arena)
{
    return eqf_symbol(eqf_format_jet_name(jet, variables, arena), arena);
}

bool eqf_has_field(const eqf_expr *e, size_t field, const eqf_variables *variables)
{
    eqf_jet jet;
    for (size_t i = 0; i < e->count; i++)
        if (eqf_has_field(e->args[i], field, variables))
            return true;
    return e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, variables) &&
           (field == EQF_ANY_FIELD || jet.field == field);
}

bool eqf_has_variable(const eqf_expr *e, const eqf_variables *variables)
{
    for (const char *axis = variables->axes; *axis; axis++)
        if (eqf_has_symbol(e, (char[]){*axis, 0}))
            return true;
    return eqf_has_field(e, EQF_ANY_FIELD, variables);
}

void eqf_update_max_orders(eqf_multi_index *max_orders, const eqf_expr *e, const eqf_variables *variables)
{
    eqf_jet jet;
    if (e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, variables))
        for (size_t a = 0; a < EQF_MAX_AXES; a++)
            max_orders->by_axis[a] = EQF_MAX(max_orders->by_axis[a], jet.orders.by_axis[a]);
    for (size_t i = 0; i < e->count; i++)
        eqf_update_max_orders(max_orders, e->args[i], variables);
}

eqf_multi_index eqf_get_max_orders(const eqf_expr *e, const eqf_variables *variables)
{
    eqf_multi_index max_orders = {0};
    eqf_update_max_orders(&max_orders, e, variables);
    return max_orders;
}

static eqf_status differentiate_along_axis(const eqf_expr **e, int axis, const eqf_variables *variables,
                                           eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, *e, arena));
    const eqf_expr *total = eqf_number(0, arena);
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (eqf_parse_jet(&jet, symbols.items[i], variables)) {
            jet.orders.by_axis[axis]++;
            const eqf_expr *partial_derivative = eqf_differentiate_expr(*e, symbols.items[i], arena);
            total =
                eqf_add(total, eqf_mul(partial_derivative, eqf_create_jet_symbol(jet, variables, arena), arena), arena);
        } else if (eqf_parse_axis_symbol(symbols.items[i], variables) == axis)
            total = eqf_add(total, eqf_differentiate_expr(*e, symbols.items[i], arena), arena);
    }
    return eqf_expand_expr(e, total, arena);
}

eqf_status eqf_compute_total_derivative(const eqf_expr **out, const eqf_expr *e, eqf_multi_index orders,
                                        const eqf_variables *variables, eqf_arena *arena)
{
    *out = e;
    for (int axis = 0; axis < EQF_MAX_AXES; axis++)
        for (int k = 0; k < orders.by_axis[axis]; k++)
            EQF_TRY(differentiate_along_axis(out, axis, variables, arena));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_canonicalize_jets(const eqf_expr **out, const eqf_expr *e, const eqf_variables *variables,
                                 eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, e, arena));
    EQF_NEW(const eqf_expr *, canonical_symbols, symbols.count, arena);
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        canonical_symbols[i] = eqf_parse_jet(&jet, symbols.items[i], variables)
                                   ? eqf_create_jet_symbol(jet, variables, arena)
                                   : eqf_symbol(symbols.items[i], arena);
    }
    *out = eqf_substitute_symbols(e, symbols.items, canonical_symbols, symbols.count, arena);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_replace_field(const eqf_expr **e, eqf_jet target, const eqf_expr *value, const eqf_variables *variables,
                             eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, *e, arena));
    EQF_NEW(const eqf_expr *, values, symbols.count, arena);
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        values[i] = eqf_symbol(symbols.items[i], arena);
        if (!eqf_parse_jet(&jet, symbols.items[i], variables) || jet.field != target.field ||
            jet.orders.by_axis[0] < target.orders.by_axis[0])
            continue;
        jet.orders.by_axis[0] -= target.orders.by_axis[0];
        EQF_TRY(eqf_compute_total_derivative(&values[i], value, jet.orders, variables, arena));
    }
    *e = eqf_substitute_symbols(*e, symbols.items, values, symbols.count, arena);
    return EQF_CHECK_ARENA(arena);
}
