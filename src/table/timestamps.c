#include "table/timestamps.h"
#include "expr/unit.h"
#include "table/levels.h"
#include "table/names.h"

enum { YEAR, MONTH, DAY, DAY_OF_YEAR, HOUR, MINUTE, SECOND, PART_COUNT };
static const char *const part_names[PART_COUNT] = {
    " year yr yyyy jahr ", " month mon mo mm monat ", " day dy dd tag ",        " doy yday dayofyear day_of_year ",
    " hour hr hh stunde ", " minute min mn ",         " second sec ss sekunde "};

static bool is_small_integer(double value)
{
    return value == floor(value) && fabs(value) < 1e4;
}

/* Parses YYYYMM, YYYYDDD or YYYYMMDD[hh[mm[ss]]]. NaN if `value` is none of them. */
static double parse_numeric_date(double value)
{
    char text[32];
    double seconds = NAN;
    if (value == floor(value) && value >= 1e5 && value < 1e14) {
        snprintf(text, sizeof text, value < 1e6 ? "%.0f01" : "%.0f", value);
        eqf_parse_date(&seconds, text);
    }
    return seconds;
}

static eqf_status convert_numeric_dates(eqf_table *table, eqf_column *column)
{
    double *dates = NULL, low = INFINITY, high = 0;
    bool has_fine_steps = false;
    for (size_t row = 0; row < table->row_count; row++) {
        if (isnan(column->values[row]))
            continue;
        double seconds = parse_numeric_date(column->values[row]);
        if (isnan(seconds))
            return EQF_OK;
        if (!dates)
            EQF_CLONE(dates, column->values, table->row_count, &table->arena);
        dates[row] = seconds;
        low = fmin(low, column->values[row]), high = fmax(high, column->values[row]);
        has_fine_steps |= fmod(high - low, 100) != 0;
    }
    /* A few consecutive integers are valid dates by chance, unless the jump of a carry follows them. So are short
     * numbers that advance by hundreds. */
    if (dates && (low >= 1e7 || has_fine_steps) && (high - low >= 60 || (low >= 1e7 && high < 1e8)))
        column->values = dates, column->owner = NULL, column->kind = EQF_CELL_DATE;
    return EQF_OK;
}

/* Converts a column of hhmm or hhmmss, which has enough values that they are not valid by chance, and has a carry. */
static eqf_status convert_numeric_clock(eqf_table *table, eqf_column *column)
{
    enum { MIN_CLOCK_VALUES = 20 };
    EQF_SCRATCH(scratch);
    eqf_axis levels;
    for (const double *v = column->values; v < column->values + table->row_count; v++)
        if (*v < 0 || *v > floor(*v) || fmod(*v, 100) >= 60 || fmod(*v, 1e4) >= 6000 || *v >= 24e4)
            return EQF_OK;
    EQF_TRY(eqf_find_unique_values(&levels, column->values, NULL, table->row_count, scratch));
    bool has_carry = false;
    for (size_t k = 2; k < levels.count; k++)
        has_carry |= fabs(levels.coords[k] - 2 * levels.coords[k - 1] + levels.coords[k - 2]) >= 40;
    if (levels.count < MIN_CLOCK_VALUES || !has_carry)
        return EQF_OK;
    bool has_seconds = levels.coords[levels.count - 1] > 2400;
    EQF_NEW(double, seconds, table->row_count, &table->arena);
    for (size_t row = 0; row < table->row_count; row++) {
        double digits = column->values[row] * (has_seconds ? 1 : 100);
        seconds[row] = 3600 * floor(digits / 1e4) + 60 * fmod(floor(digits / 100), 100) + fmod(digits, 100);
    }
    column->values = seconds, column->owner = NULL, column->kind = EQF_CELL_TIME_OF_DAY;
    EQF_NOTE(table, "column %s was read as the time of day in the form %s; if it is a number, say --time '%s'",
             column->header, has_seconds ? "hhmmss" : "hhmm", column->name);
    return EQF_OK;
}

/* The columns that continue a date without a gap, as year, month and day do; the others are NULL. */
static void find_date_parts(eqf_column **parts, const eqf_table *table, const eqf_read_options *options)
{
    const char *roles[] = {options->fields, options->input, options->run, options->space};
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        for (size_t k = 0; k < PART_COUNT; k++) {
            bool is_part = !parts[k] && (c->kind == EQF_CELL_NUMBER || (k == MONTH && c->kind == EQF_CELL_TEXT))
                               ? eqf_is_listed_word(part_names[k], c->name, strlen(c->name), true)
                               : k == YEAR && !parts[k] && c->kind == EQF_CELL_DATE;
            for (size_t i = 0; is_part && i < EQF_COUNT(roles); i++)
                is_part = !eqf_is_listed_column(table, c, roles[i]);
            parts[k] = is_part ? c : parts[k];
        }
    bool is_date = parts[YEAR] && parts[YEAR]->kind == EQF_CELL_DATE; /* only a time of day can follow */
    if (!parts[YEAR] || is_date)
        parts[MONTH] = parts[DAY_OF_YEAR] = NULL;
    parts[DAY] = parts[MONTH] ? parts[DAY] : NULL;
    parts[DAY_OF_YEAR] = parts[DAY] ? NULL : parts[DAY_OF_YEAR];
    parts[MONTH] = parts[DAY_OF_YEAR] ? NULL : parts[MONTH];
    for (size_t row = 0; is_date && parts[HOUR] && row < table->row_count; row++)
        is_date = !(fabs(fmod(parts[YEAR]->values[row], EQF_SECONDS_PER_DAY)) > 0 || parts[HOUR]->values[row] > 24);
    parts[HOUR] = is_date || parts[DAY] || parts[DAY_OF_YEAR] ? parts[HOUR] : NULL;
    for (size_t k = MINUTE; k < PART_COUNT; k++)
        parts[k] = parts[k - 1] ? parts[k] : NULL;
}

/* Seconds since 1970; NaN if the values are no date. */
static double combine_date_parts(eqf_column *const *parts, const double *v)
{
    double seconds = parts[YEAR]->kind == EQF_CELL_DATE ? v[YEAR] : NAN;
    bool has_integer_date = is_small_integer(v[YEAR]) && is_small_integer(v[MONTH]) && is_small_integer(v[DAY]) &&
                            is_small_integer(v[DAY_OF_YEAR]);
    if (isnan(seconds) && has_integer_date) {
        char text[32];
        if (parts[MONTH] && parts[MONTH]->kind == EQF_CELL_TEXT) {
            snprintf(text, sizeof text, "%04d %.12s %d", (int)v[YEAR], parts[MONTH]->labels.items[(size_t)v[MONTH]],
                     (int)v[DAY]);
            eqf_parse_date(&seconds, text);
        } else
            seconds = parts[MONTH] ? eqf_compute_epoch_seconds((int)v[YEAR], (int)v[MONTH], (int)v[DAY])
                                   : eqf_compute_ordinal_seconds((int)v[YEAR], (int)v[DAY_OF_YEAR]);
    }
    bool is_time_of_day =
        v[HOUR] >= 0 && v[HOUR] <= 24 && v[MINUTE] >= 0 && v[MINUTE] < 60 && v[SECOND] >= 0 && v[SECOND] < 61;
    return is_time_of_day ? seconds + 3600 * v[HOUR] + 60 * v[MINUTE] + v[SECOND] : NAN;
}

static eqf_status merge_date_columns(eqf_table *table, const eqf_read_options *options)
{
    eqf_column *parts[PART_COUNT] = {0};
    const char *headers[PART_COUNT];
    size_t part_count = 0, kept_count = 0;
    find_date_parts(parts, table, options);
    for (size_t k = 0; k < PART_COUNT; k++)
        if (parts[k])
            headers[part_count++] = parts[k]->header;
    if (part_count < 2)
        return EQF_OK;
    const char *header = eqf_join_strings(headers, part_count, "-", &table->arena);
    EQF_NEW(double, dates, table->row_count, &table->arena);
    for (size_t row = 0; row < table->row_count; row++) {
        double values[PART_COUNT], sum = 0;
        for (size_t k = 0; k < PART_COUNT; k++)
            sum += values[k] = parts[k] ? parts[k]->values[row] : k < HOUR;
        dates[row] = isnan(sum) ? NAN : combine_date_parts(parts, values);
        if (isnan(dates[row]) && !isnan(sum))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "line %zu: the columns %s are not a valid date; correct them, or specify --time",
                            table->first_line + row, header);
    }
    *parts[YEAR] = (eqf_column){.header = header, .name = "date", .values = dates, .kind = EQF_CELL_DATE};
    for (size_t k = MONTH; k < PART_COUNT; k++)
        if (parts[k])
            parts[k]->values = NULL;
    for (size_t c = 0; c < table->column_count; c++)
        if (table->columns[c].values)
            table->columns[kept_count++] = table->columns[c];
    table->column_count = kept_count;
    return EQF_OK;
}

eqf_status eqf_assemble_dates(eqf_table *table, const eqf_read_options *options)
{
    const eqf_column *time = options->time ? eqf_find_column(table, options->time) : NULL;
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        if (c->kind == EQF_CELL_NUMBER && (time ? c == time : c == table->columns || eqf_score_time_name(c->name)) &&
            !eqf_classify_unit(c->unit))
            EQF_TRY(convert_numeric_dates(table, c));
    if (time)
        return EQF_OK;
    EQF_TRY(merge_date_columns(table, options));
    bool is_after_date = false;
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++) {
        if (is_after_date && c->kind == EQF_CELL_NUMBER && eqf_score_time_name(c->name) > 1 &&
            !eqf_classify_unit(c->unit))
            EQF_TRY(convert_numeric_clock(table, c));
        is_after_date |= c->kind == EQF_CELL_DATE || c->kind == EQF_CELL_AMBIGUOUS_DATE;
    }
    return EQF_OK;
}

eqf_status eqf_insert_sample_times(eqf_table *table, const eqf_read_options *options)
{
    EQF_SCRATCH(scratch);
    size_t group_count = 1;
    EQF_NEW(uint32_t, ids, table->row_count, scratch);
    for (const eqf_column *c = table->columns; c < table->columns + table->column_count; c++) {
        if (eqf_score_time_name(c->name) == 3 && eqf_classify_unit(c->unit) != EQF_OTHER_UNIT)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "--sample-interval conflicts with the time column %s; rename it with --names", c->header);
        if ((options->run ? eqf_is_listed_column(table, c, options->run) : eqf_is_run_name(c->name)) ||
            eqf_is_listed_column(table, c, options->space))
            EQF_TRY(eqf_refine_groups(ids, &group_count, c->values, NULL, table->row_count));
    }
    EQF_NEW(uint32_t, sample_counts, group_count, scratch);
    EQF_NEW(double, times, table->row_count, &table->arena);
    for (size_t row = 0, k = 0; row < table->row_count; row++) {
        bool is_skipped = k < table->skipped_row_count && table->skipped_rows[k].row == row;
        times[row] = is_skipped ? NAN : options->sample_interval * sample_counts[ids[row]]++;
        if (is_skipped && table->skipped_rows[k++].is_header)
            memset(sample_counts, 0, group_count * sizeof *sample_counts);
    }
    EQF_NEW(eqf_column, columns, table->column_count + 1, &table->arena);
    columns[0] = (eqf_column){.header = "t", .name = "t", .values = times};
    memcpy(columns + 1, table->columns, table->column_count++ * sizeof *columns);
    table->columns = columns;
    return EQF_OK;
}
