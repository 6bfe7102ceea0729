#include "data/symbols.h"
#include "table/names.h"
#include "table/table.h"

static bool is_reserved(const char *symbol, const eqf_variables *variables)
{
    static const char reserved[] =
        " pi sqrt ln Abs Symbol Float Integer False None True and as assert async await break "
        "class continue def del elif else except finally for from global if import in is "
        "lambda nonlocal not or pass raise return try while with yield ";
    return eqf_is_listed_word(reserved, symbol, strlen(symbol), false) || eqf_find_function(symbol) ||
           eqf_parse_axis_symbol(symbol, variables) >= 0;
}

/* Whether `symbol` is reserved, is a known field or its derivative, or has a known field as its own derivative. */
static bool has_collision(const char *symbol, const eqf_variables *known)
{
    eqf_jet jet;
    eqf_variables candidate = *known;
    candidate.fields = &symbol, candidate.field_count = 1;
    for (size_t f = 0; f < known->field_count; f++)
        if (eqf_parse_jet(&jet, known->fields[f], &candidate))
            return true;
    return eqf_parse_jet(&jet, symbol, known) || is_reserved(symbol, known);
}

/* Temp (in) and Temp (out) keep the bracketed words; x_t becomes xt if x is a field too. */
static const char *get_preferred_symbol(const eqf_dataset *data, const char *const *base_symbols, size_t f,
                                        eqf_arena *arena)
{
    eqf_variables single_field = data->variables;
    single_field.field_count = 1;
    for (size_t other = 0; other < data->field_count; other++) {
        eqf_jet jet;
        single_field.fields = &base_symbols[other];
        if (other == f || !eqf_parse_jet(&jet, base_symbols[f], &single_field))
            continue;
        const char *suffix = strrchr(base_symbols[f], '_');
        if (!eqf_get_total_order(jet.orders) || !suffix)
            return eqf_sanitize_identifier(data->fields[f].column, arena);
        return eqf_format(arena, "%.*s%s", (int)(suffix - base_symbols[f]), base_symbols[f], suffix + 1);
    }
    return base_symbols[f];
}

eqf_status eqf_assign_field_symbols(eqf_dataset *data, const char *const *names)
{
    eqf_arena *arena = &data->arena;
    EQF_NEW(const char *, base_symbols, data->field_count, arena);
    EQF_NEW(const char *, symbols, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        base_symbols[f] = eqf_sanitize_identifier(names[f], arena);
    data->variables.fields = symbols;
    for (size_t f = 0; f < data->field_count; data->variables.field_count = ++f) {
        const char *stem = symbols[f] = get_preferred_symbol(data, base_symbols, f, arena);
        for (size_t number = 1; !arena->has_failed && has_collision(symbols[f], &data->variables); number++)
            symbols[f] = eqf_format(arena, "%s%zu", stem, number);
        if (strcmp(symbols[f], base_symbols[f]) != 0)
            EQF_DATA_NOTE(data, EQF_READING_NOTE, "column %s is called %s in equations, where %s means something else",
                          data->fields[f].column, symbols[f], base_symbols[f]);
    }
    return EQF_CHECK_ARENA(arena);
}
