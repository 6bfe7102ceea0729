#include "table/table.h"
#include "table/names.h"

#include <strings.h>

eqf_status eqf_set_column_header(eqf_column *column, const char *header, size_t index, eqf_arena *arena)
{
    column->is_unnamed = !*header;
    column->name = column->header = header =
        *header ? eqf_sanitize_cell_text(header, arena) : eqf_format(arena, "c%zu", index + 1);
    const char *open = strpbrk(header, "(["), *last = open ? open + strlen(open) - 1 : NULL, *end = open;
    if (open && open > header && (*last == ')' || *last == ']')) {
        while (end > header + 1 && (end[-1] == ' ' || end[-1] == '/'))
            end--;
        column->name = eqf_format(arena, "%.*s", (int)(end - header), header);
        column->unit = last > open + 1 ? eqf_format(arena, "%.*s", (int)(last - open - 1), open + 1) : NULL;
    }
    const char *close = open ? strpbrk(open, ")]=") : NULL;
    if (close && open > header && *close != '=' && strchr(close, '=')) { /* as in T (K) @ t=0 */
        column->name = eqf_format(arena, "%.*s%s", (int)(open - header - (open[-1] == ' ')), header, close + 1);
        column->unit = close > open + 1 ? eqf_format(arena, "%.*s", (int)(close - open - 1), open + 1) : NULL;
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_column *eqf_find_column(const eqf_table *table, const char *name)
{
    EQF_SCRATCH(scratch);
    for (int match_mode = 0; match_mode < 4; match_mode++)
        for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
            if (match_mode == 3 ? !strcasecmp(c->name, name)
                                : !strcmp(match_mode == 0   ? c->header
                                          : match_mode == 1 ? c->name
                                                            : eqf_sanitize_identifier(c->name, scratch),
                                          name))
                return c;
    return NULL;
}

bool eqf_is_listed_column(const eqf_table *table, const eqf_column *column, const char *list)
{
    EQF_SCRATCH(scratch);
    eqf_strings names;
    bool is_split = eqf_split_string(&names, list, ',', scratch) == EQF_OK;
    for (size_t k = 0; is_split && k < names.count; k++)
        if (eqf_find_column(table, names.items[k]) == column)
            return true;
    return false;
}

eqf_status eqf_transfer_column_ownership(const eqf_column *column, eqf_arena *arena)
{
    double *values = column->owner ? *column->owner : NULL;
    if (!values)
        return EQF_OK;
    *column->owner = NULL;
    return eqf_register_cleanup(arena, values, free);
}

eqf_status eqf_report_non_numeric_cell(const eqf_table *table, const eqf_column *column)
{
    return EQF_FAIL(EQF_BAD_INPUT,
                    "line %zu: '%.40s' in column %s is not a number; use an empty cell for a missing "
                    "value, or select other columns with --fields",
                    table->first_line + column->first_text_row, column->labels.items[0], column->header);
}
