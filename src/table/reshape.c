/* Reshaping of transposed tables (one row per field) and stacked tables (all fields in one column). */
#include "table/reshape.h"
#include "table/names.h"
#include "table/timestamps.h"

eqf_status eqf_add_column(eqf_table *table, const char *name, const char *unit, size_t row_count)
{
    eqf_column *column = &table->columns[table->column_count++];
    EQF_TRY(eqf_set_column_header(column, name, table->column_count - 1, &table->arena));
    column->unit = unit ? eqf_format(&table->arena, "%s", unit) : column->unit;
    EQF_ALLOC(column->values, row_count, &table->arena);
    memset(column->values, 0xff, row_count * sizeof *column->values); /* NaN */
    return EQF_OK;
}

eqf_status eqf_reset_columns(eqf_table *table, size_t column_capacity, size_t row_count)
{
    if (row_count > EQF_MAX_ROWS || column_capacity * row_count > EQF_MAX_TABLE_CELLS)
        return EQF_FAIL(EQF_BAD_INPUT, "reshaped table size %zu x %zu exceeds the limit of %d rows or %d cells",
                        row_count, column_capacity, EQF_MAX_ROWS, EQF_MAX_TABLE_CELLS);
    EQF_ALLOC(table->columns, column_capacity, &table->arena);
    table->column_count = 0;
    return EQF_OK;
}

/* One row per field, with its name in the first column. A row of times may have been parsed as the header. */
static eqf_status transpose_table(eqf_table *table)
{
    const eqf_column *source = table->columns;
    size_t column_count = table->column_count, row_count = table->row_count, time_label_count = 0;
    if (source->kind != EQF_CELL_TEXT || source->labels.count > EQF_MAX_FIELDS || column_count <= row_count + 1 ||
        !source->is_unnamed)
        return EQF_OK;
    for (size_t k = 0; k < source->labels.count; k++)
        time_label_count += eqf_score_time_name(source->labels.items[k]) > 1;
    for (size_t c = 1; c < column_count; c++)
        time_label_count *= source[c].kind != EQF_CELL_TEXT;
    if (!time_label_count)
        return EQF_OK;
    EQF_TRY(eqf_reset_columns(table, row_count, column_count - 1));
    for (size_t row = 0; row < row_count; row++) {
        if (isnan(source->values[row]))
            continue;
        EQF_TRY(eqf_add_column(table, source->labels.items[(size_t)source->values[row]], NULL, column_count - 1));
        for (size_t c = 1; c < column_count; c++)
            table->columns[table->column_count - 1].values[c - 1] = source[c].values[row];
    }
    table->row_count = column_count - 1;
    table->skipped_row_count = 0;
    table->is_reshaped = true;
    return EQF_OK;
}

/* Pivots a value column by a variable-name column. Rows with equal times are merged later. */
static eqf_status unstack_table(eqf_table *table, const eqf_read_options *options)
{
    const eqf_column *source = table->columns, *variable = NULL, *value = NULL;
    size_t column_count = table->column_count;
    for (const eqf_column *c = source; c < source + column_count; c++) {
        variable = c->kind == EQF_CELL_TEXT && eqf_is_keyword_name(c->name, EQF_WORD_VARIABLE) ? c : variable;
        value = c->kind == EQF_CELL_NUMBER && eqf_is_keyword_name(c->name, EQF_WORD_VALUE) ? c : value;
    }
    if (!variable || !value || variable->labels.count > EQF_MAX_STATE_COLUMNS ||
        (options->run && eqf_find_column(table, options->run) == variable))
        return EQF_OK;
    EQF_TRY(eqf_reset_columns(table, column_count + variable->labels.count, table->row_count));
    for (const eqf_column *c = source; c < source + column_count; c++)
        if (c != variable && c != value)
            table->columns[table->column_count++] = *c;
    eqf_column *added = table->columns + table->column_count;
    for (size_t k = 0; k < variable->labels.count; k++)
        EQF_TRY(eqf_add_column(table, variable->labels.items[k], NULL, table->row_count));
    for (size_t row = 0; row < table->row_count; row++)
        if (!isnan(variable->values[row]))
            added[(size_t)variable->values[row]].values[row] = value->values[row];
    return EQF_OK;
}

static bool is_empty(const eqf_column *column, size_t row_count)
{
    size_t row = 0;
    while (row < row_count && isnan(column->values[row]))
        row++;
    return row == row_count;
}

static eqf_status drop_empty_columns(eqf_table *table)
{
    eqf_column *source = table->columns;
    size_t column_count = table->column_count, named_count = 0;
    const char *first_header = NULL;
    EQF_ALLOC(table->columns, column_count, &table->arena);
    table->column_count = 0;
    for (eqf_column *c = source; c < source + column_count; c++)
        if (!is_empty(c, table->row_count))
            table->columns[table->column_count++] = *c;
        else if (!c->is_unnamed && !named_count++)
            first_header = c->header;
    if (named_count)
        EQF_NOTE(table, "column %s%s no values", first_header,
                 named_count > 1 ? eqf_format(&table->arena, " and %zu more have", named_count - 1) : " has");
    return table->column_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples");
}

eqf_status eqf_reshape_table(eqf_table *table, const eqf_read_options *options)
{
    EQF_TRY(drop_empty_columns(table));
    EQF_TRY(transpose_table(table));
    EQF_TRY(options->sample_interval > 0 ? eqf_insert_sample_times(table, options)
                                         : eqf_assemble_dates(table, options));
    EQF_TRY(eqf_melt_wide_table(table, options));
    return unstack_table(table, options);
}
