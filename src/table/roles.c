/* Assignment of column roles from the options and from column names. */
#include "table/roles.h"
#include "expr/unit.h"
#include "table/names.h"

enum { MIN_COUNTER_ROWS = 10 };
/* Two columns are the same clock if they agree, after rescaling, to this fraction of their range. */
static const double CLOCK_TOLERANCE = 0.01;

static eqf_column *assign_column(eqf_roles *roles, const eqf_table *table, eqf_column *column)
{
    roles->is_assigned[column - table->columns] = true;
    return column;
}

static eqf_status report_unknown_column(const eqf_table *table, const char *name, const char *option)
{
    enum { MAX_LISTED_COLUMNS = 12 };
    EQF_SCRATCH(scratch);
    const char *headers[MAX_LISTED_COLUMNS];
    size_t count = EQF_MIN(table->column_count, MAX_LISTED_COLUMNS);
    for (size_t c = 0; c < count; c++)
        headers[c] = table->columns[c].header;
    return EQF_FAIL(EQF_BAD_INPUT, "no column '%s' for --%s; the columns are %s%s", name, option,
                    eqf_join_strings(headers, count, ", ", scratch), count < table->column_count ? "..." : "");
}

static eqf_status assign_named_column(eqf_column **out, eqf_roles *roles, const eqf_table *table, const char *name,
                                      const char *option)
{
    if (!(*out = eqf_find_column(table, name)))
        return report_unknown_column(table, name, option);
    if (roles->is_assigned[*out - table->columns])
        return EQF_FAIL(EQF_BAD_INPUT, "--%s: column %s is assigned two roles", option, name);
    assign_column(roles, table, *out);
    return EQF_OK;
}

static eqf_status assign_specified_roles(eqf_roles *roles, const eqf_table *table, const eqf_read_options *options,
                                         eqf_arena *arena)
{
    eqf_strings space, runs, fields, inputs;
    EQF_TRY(eqf_split_string(&space, options->space, ',', arena));
    EQF_TRY(eqf_split_string(&runs, options->run, ',', arena));
    EQF_TRY(eqf_split_string(&fields, options->fields, ',', arena));
    EQF_TRY(eqf_split_string(&inputs, options->input, ',', arena));
    if (space.count >= EQF_MAX_AXES || runs.count > EQF_MAX_RUN_KEYS)
        return EQF_FAIL(EQF_BAD_CALL, "--space has %zu columns and --run has %zu; the limits are %d and %d",
                        space.count, runs.count, EQF_MAX_AXES - 1, EQF_MAX_RUN_KEYS);
    if (options->time)
        EQF_TRY(assign_named_column(&roles->axes[0], roles, table, options->time, "time"));
    for (size_t i = 0; i < runs.count; i++)
        EQF_TRY(assign_named_column(&roles->run_keys[roles->run_key_count++], roles, table, runs.items[i], "run"));
    for (size_t i = 0; i < space.count; i++)
        EQF_TRY(assign_named_column(&roles->axes[roles->axis_count++], roles, table, space.items[i], "space"));
    for (size_t i = 0; i < fields.count + inputs.count; i++) {
        eqf_field_role *field = &roles->fields[roles->field_count++];
        field->is_input = i >= fields.count;
        EQF_TRY(assign_named_column(&field->column, roles, table,
                                    field->is_input ? inputs.items[i - fields.count] : fields.items[i],
                                    field->is_input ? "input" : "fields"));
    }
    return EQF_OK;
}

static bool is_integer_multiple(const eqf_column *column, size_t row_count, double unit)
{
    for (size_t row = 0; row < row_count; row++)
        if (column->values[row] > unit * floor(column->values[row] / unit))
            return false;
    return true;
}

/* Whether a column is a row index. */
static bool is_counter(const eqf_column *column, size_t row_count)
{
    size_t unit_step_count = 0;
    if (!column->is_unnamed && !eqf_is_keyword(column->name, strcspn(column->name, ":. "), EQF_WORD_COUNTER) &&
        strcmp(column->name, "#") != 0)
        return false;
    for (size_t row = 1; row < row_count; row++)
        unit_step_count += column->values[row] - column->values[row - 1] == 1;
    return column->kind == EQF_CELL_NUMBER &&
           (2 * unit_step_count > row_count || (!column->is_unnamed && is_integer_multiple(column, row_count, 1)));
}

/* Whether a column of any name consists of integers, nearly all of which exceed their predecessor by 1. */
static bool has_unit_steps(const eqf_column *column, size_t row_count)
{
    size_t unit_step_count = 0;
    if (column->kind != EQF_CELL_NUMBER || row_count < MIN_COUNTER_ROWS || !is_integer_multiple(column, row_count, 1))
        return false;
    for (size_t row = 1; row < row_count; row++)
        unit_step_count += column->values[row] - column->values[row - 1] == 1;
    return 10 * unit_step_count >= 9 * (row_count - 1);
}

static void assign_run_keys(eqf_roles *roles, const eqf_table *table)
{
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        if (eqf_is_run_name(c->name) && !roles->is_assigned[c - table->columns] &&
            roles->run_key_count < EQF_MAX_RUN_KEYS)
            roles->run_keys[roles->run_key_count++] = assign_column(roles, table, c);
}

/* Whether a column increases, except for resets to near its first value. */
static bool is_piecewise_increasing(const eqf_column *column, size_t row_count)
{
    size_t increase_count = 0, decrease_count = 0;
    double first = NAN, previous = NAN;
    for (const double *v = column->values; v < column->values + row_count; v++) {
        increase_count += *v > previous;
        decrease_count += *v < previous;
        if (*v<previous && * v - first>(previous - first) / 4)
            return false;
        first = isnan(first) ? *v : first;
        previous = isnan(*v) ? previous : *v;
    }
    return column->kind != EQF_CELL_TEXT && increase_count >= decrease_count && increase_count;
}

static bool is_same_column(const eqf_column *a, const eqf_column *b, size_t row_count)
{
    for (size_t row = 0; row < row_count; row++)
        if (islessgreater(a->values[row], b->values[row]) || (isnan(a->values[row]) && !isnan(b->values[row])))
            return false;
    return !strcmp(a->header, b->header);
}

/* Whether `b` is `a` in another unit or from another origin. */
static bool is_same_clock(const eqf_column *a, const eqf_column *b, size_t row_count)
{
    const double *u = a->values, *v = b->values;
    size_t low = row_count, high = row_count;
    for (size_t row = 0; row < row_count; row++)
        if (!isnan(u[row] + v[row])) {
            low = low == row_count || u[row] < u[low] ? row : low;
            high = high == row_count || u[row] > u[high] ? row : high;
        }
    for (size_t row = 0; low != high && row < row_count; row++)
        if (fabs((u[row] - u[low]) / (u[high] - u[low]) - (v[row] - v[low]) / (v[high] - v[low])) > CLOCK_TOLERANCE)
            return false;
    return low != high;
}

static eqf_status report_ambiguous_time(const eqf_column *first, const eqf_column *second)
{
    return EQF_FAIL(EQF_BAD_INPUT, "both %s and %s could be the time column; specify --time%s", first->header,
                    second->header, strcmp(first->header, second->header) ? "" : " after renaming them with --names");
}

/* The letters t and T also denote a temperature, which a unit reveals. */
static bool has_time_name(const eqf_column *column)
{
    return eqf_score_time_name(column->name) && (column->name[1] || eqf_classify_unit(column->unit) != EQF_OTHER_UNIT);
}

static bool has_time_unit(const eqf_column *column)
{
    return column->unit && !eqf_parse_axis_letter(column->name) && eqf_classify_unit(column->unit) == EQF_TIME_UNIT;
}

/* Ranks the evidence of a name, of dates and of a unit; numbers rank above other cells. 0 if there is none. */
static int score_time_column(const eqf_column *c, size_t row_count)
{
    int score = EQF_MAX(has_time_name(c) ? 2 * eqf_score_time_name(c->name) : 0, c->kind >= EQF_CELL_DATE ? 3 : 0);
    if (score < 3 && has_time_unit(c) && is_piecewise_increasing(c, row_count))
        score = 3;
    score += score && c->kind == EQF_CELL_NUMBER;
    return c->kind == EQF_CELL_TEXT && !c->is_malformed_numeric ? EQF_MIN(score, 1) : score;
}

/* The first increasing column, preferably not a row counter. */
static eqf_column *find_increasing_column(const eqf_roles *roles, const eqf_table *table, const eqf_column *named)
{
    eqf_column *counter = NULL;
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        if (!roles->is_assigned[c - table->columns] && !(named && eqf_parse_axis_letter(c->name)) &&
            (has_time_name(c) || !eqf_score_time_name(c->name)) && is_piecewise_increasing(c, table->row_count)) {
            if (!is_counter(c, table->row_count) ||
                (c->is_unnamed && table->columns[table->column_count - 1].is_unnamed))
                return c;
            counter = counter ? counter : c;
        }
    return named && counter && named < counter ? NULL : counter;
}

static eqf_status find_time_column(eqf_column **out, const eqf_roles *roles, const eqf_table *table)
{
    eqf_column *named = NULL;
    int best_score = 0;
    size_t row_count = table->row_count;
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++) {
        int score = roles->is_assigned[c - table->columns] ? 0 : score_time_column(c, row_count);
        if (score > best_score || (named && score == best_score && !is_piecewise_increasing(named, row_count) &&
                                   is_piecewise_increasing(c, row_count)))
            best_score = score, named = c;
    }
    *out = named;
    if (!named || !strcmp(named->name, "T")) {
        eqf_column *increasing = find_increasing_column(roles, table, named);
        if (!named || !is_piecewise_increasing(named, row_count))
            *out = increasing ? increasing : named;
        else if (increasing && increasing != named && !has_time_unit(named) &&
                 !is_same_clock(named, increasing, row_count))
            return report_ambiguous_time(increasing, named);
    }
    if (!*out)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "no time column was detected; specify --time, or --sample-interval if there is none, "
                        "or --space alone for a steady problem");
    for (const eqf_column *c = *out + 1; c < table->columns + table->column_count; c++) {
        bool is_duplicate = !strcmp(c->header, (*out)->header);
        if (roles->is_assigned[c - table->columns] || c->kind != EQF_CELL_NUMBER ||
            !(is_duplicate ||
              (*out == named && named->kind == EQF_CELL_NUMBER && score_time_column(c, row_count) == best_score)))
            continue;
        if (!(is_duplicate ? is_same_column : is_same_clock)(*out, c, row_count) &&
            is_piecewise_increasing(c, row_count))
            return report_ambiguous_time(*out, c);
    }
    return EQF_OK;
}

static eqf_status has_repeated_positions(bool *out, const eqf_roles *roles, size_t row_count)
{
    EQF_SCRATCH(scratch);
    size_t group_count = 1;
    EQF_NEW(uint32_t, ids, row_count, scratch);
    for (size_t k = 1; k < roles->axis_count + roles->run_key_count; k++) {
        const eqf_column *key = k < roles->axis_count ? roles->axes[k] : roles->run_keys[k - roles->axis_count];
        EQF_TRY(eqf_refine_groups(ids, &group_count, key->values, NULL, row_count));
    }
    *out = 2 * group_count <= row_count;
    return EQF_OK;
}

/* With --space, a table is steady unless it has a time column. An increasing column without a name or unit of time is
 * one if positions repeat, or if it precedes them and is no row index. */
static eqf_status detect_steady_table(eqf_roles *roles, eqf_table *table)
{
    for (const eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        if (!roles->is_assigned[c - table->columns] && score_time_column(c, table->row_count) &&
            (strcmp(c->name, "T") != 0 || has_time_unit(c)))
            return EQF_OK;
    const eqf_column *increasing = find_increasing_column(roles, table, NULL);
    bool has_time = increasing && !is_counter(increasing, table->row_count);
    for (size_t a = 1; a < roles->axis_count; a++)
        has_time = has_time && increasing < roles->axes[a];
    if (increasing && !has_time)
        EQF_TRY(has_repeated_positions(&has_time, roles, table->row_count));
    if (!(roles->is_steady = !has_time))
        return EQF_OK;
    EQF_ALLOC(roles->axes[0], 1, &table->arena);
    *roles->axes[0] = (eqf_column){.header = "t", .name = "t"};
    EQF_ALLOC(roles->axes[0]->values, table->row_count, &table->arena);
    return EQF_OK;
}

/* A time of day that decreases by more than 0.75 days has wrapped at midnight. */
static void unwrap_time_of_day(double *values, size_t row_count)
{
    double previous = NAN, days = 0;
    for (double *v = values; v < values + row_count; v++) {
        days += *v < previous - EQF_SECONDS_PER_DAY / 2.0 && previous < EQF_SECONDS_PER_DAY &&
                previous - *v > EQF_SECONDS_PER_DAY * 0.75 && *v != values[0];
        previous = isnan(*v) ? previous : *v;
        *v += days * EQF_SECONDS_PER_DAY;
    }
}

/* Combines the date and the time of day, which may be in two columns, into one number. */
static eqf_status convert_timestamps(eqf_roles *roles, eqf_table *table)
{
    eqf_column *time = roles->axes[0], *date = time->kind == EQF_CELL_TIME_OF_DAY ? NULL : time, *other = NULL;
    for (eqf_column *c = table->columns; !other && c < table->columns + table->column_count; c++)
        if (!roles->is_assigned[c - table->columns] && c->kind >= EQF_CELL_DATE &&
            (c->kind == EQF_CELL_TIME_OF_DAY) == !!date &&
            is_integer_multiple(date ? date : c, table->row_count, EQF_SECONDS_PER_DAY))
            other = assign_column(roles, table, c);
    date = date ? date : other;
    if (date && date->kind == EQF_CELL_AMBIGUOUS_DATE)
        EQF_TRY_AT(eqf_resolve_ambiguous_dates(date->values, table->row_count, NULL), "column %s", date->header);
    if (!date)
        unwrap_time_of_day(time->values, table->row_count);
    for (size_t row = 0; other && row < table->row_count; row++)
        time->values[row] += other->values[row];
    bool is_in_days = date && !other && is_integer_multiple(time, table->row_count, EQF_SECONDS_PER_DAY);
    for (size_t row = 0; is_in_days && row < table->row_count; row++)
        time->values[row] /= EQF_SECONDS_PER_DAY;
    time->unit = is_in_days ? "d" : "s";
    return EQF_OK;
}

static bool is_letter_unused(const eqf_roles *roles, const eqf_table *table, char letter)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].name[0] == letter && !table->columns[i].name[1])
            return false;
    return !memchr(roles->axis_letters, letter, EQF_MAX_AXES);
}

/* Equations name the space axes x, y and z, regardless of the column names. */
static void assign_axis_letters(eqf_roles *roles, const eqf_table *table)
{
    roles->axis_letters[0] = 't';
    for (size_t a = 1; a < roles->axis_count; a++) {
        char letter = eqf_parse_axis_letter(roles->axes[a]->name);
        roles->axis_letters[a] = (char)(memchr(roles->axis_letters, letter, a) ? 0 : letter);
    }
    for (size_t a = 1; a < roles->axis_count; a++)
        for (int allow_collision = 0; allow_collision < 2;
             allow_collision++) /* the second pass may take a field's name */
            for (const char *letter = "xyz"; *letter && !roles->axis_letters[a]; letter++)
                if (allow_collision ? !memchr(roles->axis_letters, *letter, EQF_MAX_AXES)
                                    : is_letter_unused(roles, table, *letter))
                    roles->axis_letters[a] = *letter;
    for (size_t a = 2; a < roles->axis_count; a++)
        for (size_t b = a; b > 1 && roles->axis_letters[b] < roles->axis_letters[b - 1]; b--) {
            eqf_column *column = roles->axes[b];
            char letter = roles->axis_letters[b];
            roles->axes[b] = roles->axes[b - 1], roles->axis_letters[b] = roles->axis_letters[b - 1];
            roles->axes[b - 1] = column, roles->axis_letters[b - 1] = letter;
            roles->grid_shape[0] = 0;
        }
}

/* The column to which an error column named like u_err or sigma_u refers, or NULL. */
static eqf_column *find_error_target(const eqf_table *table, const char *name, eqf_arena *arena)
{
    size_t length;
    const char *word = eqf_find_keyword(&length, name, EQF_WORD_ERROR);
    if (!word || (word == name) == !word[length])
        return NULL;
    const char *target_name =
        word == name ? word + length + 1 : eqf_format(arena, "%.*s", (int)(word - name - 1), name);
    return eqf_find_column(table, target_name);
}

/* Sets `errors[column]` for each column that has one. */
static eqf_status assign_error_columns(eqf_column **errors, eqf_column **unpaired_error, eqf_roles *roles,
                                       eqf_table *table, const char *errors_option, eqf_arena *arena)
{
    eqf_strings pairs;
    EQF_TRY(eqf_split_string(&pairs, errors_option, ',', arena));
    for (size_t i = 0; i < pairs.count; i++) {
        const char *equals = strchr(pairs.items[i], '='), *name = equals ? equals + 1 : pairs.items[i];
        const char *field = equals ? eqf_format(arena, "%.*s", (int)(equals - pairs.items[i]), pairs.items[i]) : NULL;
        eqf_column *error = eqf_find_column(table, name);
        eqf_column *target = field ? eqf_find_column(table, field) : find_error_target(table, name, arena);
        if (!error || (field && !target))
            return report_unknown_column(table, error ? field : name, "errors");
        if (error->kind == EQF_CELL_TEXT)
            return eqf_report_non_numeric_cell(table, error);
        *(target ? &errors[target - table->columns] : unpaired_error) = assign_column(roles, table, error);
    }
    for (size_t c = 0; !errors_option && table->column_count <= 2 * EQF_MAX_FIELDS && c < table->column_count; c++) {
        eqf_column *error = &table->columns[c], *target = find_error_target(table, error->name, arena);
        if (!target || roles->is_assigned[c] || error->kind != EQF_CELL_NUMBER)
            continue;
        errors[target - table->columns] = assign_column(roles, table, error);
        EQF_NOTE(table, "column %s was taken for the standard errors of %s", error->header, target->header);
    }
    return EQF_OK;
}

/* Whether a column is a redundant time or index, such as a frame number. */
static bool is_time_or_index_column(const eqf_column *column, const eqf_table *table)
{
    return column->kind >= EQF_CELL_DATE ||
           (!table->columns[table->column_count - 1].is_unnamed && is_counter(column, table->row_count)) ||
           (((has_time_name(column) && strcmp(column->name, "T") != 0) || has_time_unit(column)) &&
            is_piecewise_increasing(column, table->row_count));
}

static eqf_status exclude_index_columns(eqf_roles *roles, eqf_table *table)
{
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++)
        if (!roles->is_assigned[c - table->columns] && c->kind == EQF_CELL_NUMBER &&
            (is_time_or_index_column(c, table) ||
             (!strcmp(c->header, roles->axes[0]->header) && is_same_column(roles->axes[0], c, table->row_count))) &&
            !eqf_is_keyword_name(c->name, EQF_WORD_SUBJECT))
            EQF_NOTE(table, "column %s only counts rows or time, and was set aside",
                     assign_column(roles, table, c)->header);
    return EQF_OK;
}

static eqf_status assign_remaining_fields(eqf_roles *roles, eqf_table *table)
{
    bool has_measurement = false;
    for (const eqf_column *c = table->columns; !has_measurement && c < table->columns + table->column_count; c++)
        has_measurement = !roles->is_assigned[c - table->columns] && c->kind == EQF_CELL_NUMBER &&
                          !has_unit_steps(c, table->row_count);
    for (eqf_column *c = table->columns; c < table->columns + table->column_count; c++) {
        if (roles->is_assigned[c - table->columns])
            continue;
        if (c->kind == EQF_CELL_TEXT && !c->is_malformed_numeric)
            EQF_NOTE(table, "column %s holds text and was set aside; if it labels runs, say --run '%s'", c->header,
                     c->name);
        else if (is_time_or_index_column(c, table) ||
                 (has_measurement && !c->unit && has_unit_steps(c, table->row_count)))
            EQF_NOTE(table, "column %s only counts rows or time, and was set aside", c->header);
        else
            roles->fields[roles->field_count++].column = assign_column(roles, table, c);
    }
    return EQF_OK;
}

static eqf_status check_fields(const eqf_roles *roles, const eqf_table *table)
{
    size_t state_count = 0;
    if (roles->field_count > EQF_MAX_FIELDS)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "field count %zu exceeds the limit of %d; specify --fields, --wide space or --wide runs",
                        roles->field_count, EQF_MAX_FIELDS);
    for (const eqf_field_role *f = roles->fields; f < roles->fields + roles->field_count; f++) {
        if (f->column->kind == EQF_CELL_TEXT)
            return eqf_report_non_numeric_cell(table, f->column);
        for (const eqf_field_role *other = roles->fields; other < f; other++)
            if (!strcmp(other->column->header, f->column->header))
                return EQF_FAIL(EQF_BAD_INPUT, "duplicate column name %s; specify --names or --wide runs",
                                f->column->header);
        state_count += !f->is_input;
    }
    for (const eqf_column *c = table->columns; !state_count && c < table->columns + table->column_count; c++)
        if (c->kind == EQF_CELL_TEXT && !roles->is_assigned[c - table->columns])
            return eqf_report_non_numeric_cell(table, c);
    return state_count ? EQF_OK
                       : EQF_FAIL(EQF_BAD_INPUT, "no column remains as a state variable beside the %s column %s",
                                  roles->is_steady ? "position" : "time", roles->axes[roles->is_steady]->header);
}

static eqf_status attach_errors(eqf_roles *roles, const eqf_table *table, eqf_column *const *errors,
                                eqf_column *unpaired_error)
{
    size_t state_count = 0;
    for (eqf_field_role *f = roles->fields; f < roles->fields + roles->field_count; f++) {
        f->error = errors[f->column - table->columns];
        if (!f->error && !f->is_input && unpaired_error && (f->error = unpaired_error) && state_count++)
            return EQF_FAIL(EQF_BAD_INPUT, "error column %s is ambiguous; specify its field, as in --errors %s=%s",
                            unpaired_error->name, f->column->name, unpaired_error->name);
    }
    return EQF_OK;
}

eqf_status eqf_infer_roles(eqf_roles *out, eqf_table *table, const eqf_read_options *options, eqf_arena *arena)
{
    *out = (eqf_roles){.axis_count = 1};
    eqf_column *unpaired_error = NULL;
    EQF_NEW(eqf_column *, errors, table->column_count, arena);
    EQF_ALLOC(out->is_assigned, table->column_count, arena);
    EQF_ALLOC(out->fields, table->column_count + 1, arena);
    EQF_TRY(assign_specified_roles(out, table, options, arena));
    EQF_TRY(assign_error_columns(errors, &unpaired_error, out, table, options->errors, arena));
    if (!options->run)
        assign_run_keys(out, table);
    if (!out->axes[0] && out->axis_count > 1)
        EQF_TRY(detect_steady_table(out, table));
    if (!out->axes[0])
        EQF_TRY(find_time_column(&out->axes[0], out, table));
    if (!out->is_steady)
        assign_column(out, table, out->axes[0]);
    for (size_t a = 0; a < out->axis_count; a++)
        if (out->axes[a]->kind == EQF_CELL_TEXT)
            return eqf_report_non_numeric_cell(table, out->axes[a]);
    if (out->axes[0]->kind >= EQF_CELL_DATE)
        EQF_TRY(convert_timestamps(out, table));
    EQF_TRY(exclude_index_columns(out, table));
    EQF_TRY(eqf_infer_structure(out, table, options->space));
    assign_axis_letters(out, table);
    if (!options->fields)
        EQF_TRY(assign_remaining_fields(out, table));
    EQF_TRY(check_fields(out, table));
    if (out->axes[0]->is_unnamed && out->fields[0].column->is_unnamed)
        EQF_NOTE(table, "there is no header, so the columns are c1, c2 and so on; name them with --names");
    return attach_errors(out, table, errors, unpaired_error);
}
