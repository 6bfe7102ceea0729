/* Wide-format tables, with one column per position, run or time. */
#include "linalg/dense.h"
#include "base/number.h"
#include "table/names.h"
#include "table/reshape.h"
#include "table/roles.h"

#include <ctype.h>

enum {
    MIN_POSITIONS = 4,
    MIN_SENSORS = 10, /* fewer columns that are only numbered 1, 2, 3... are states */
    MAX_SAMPLED_ROWS = 64,
};
/* Columns form an axis if the mean square difference of neighbors is below this fraction of that of distant columns. */
static const double MAX_ROUGHNESS_RATIO = 0.25;

typedef enum { AS_FIELDS, AS_SPACE, AS_RUNS, AS_TIME } wide_format;
static const char *const format_names[] = {"fields", "space", "runs", "time"};

/* The columns whose names differ only in a number. */
typedef struct {
    const char *key, *field, *unit;
    size_t member_count;
} column_group;

typedef struct {
    eqf_table *table;
    size_t *group_indices; /* [column]; SIZE_MAX for a column shared by all positions or runs */
    double *numbers;       /* [column] */
    column_group *groups;
    size_t group_count, member_count;
    eqf_axis levels;
    const char *axis_unit;
    char axis_letter;                         /* the axis in the column names: t, x, y, z, or 0 */
    bool has_assignment;                      /* as in x=0.5 */
    bool has_run_keyword, has_leading_number; /* as in "trial 2", and in "2 Position" */
    eqf_arena *scratch;
} wide_layout;

/* Finds the first or last number in a name. */
static bool find_number(double *out, const char **begin, const char **end, const char *text, bool use_last)
{
    *begin = NULL;
    for (const char *cursor = text; *cursor && (use_last || !*begin);) {
        bool has_sign = *cursor == '-' && (cursor == text || strchr("=_([ @xyz", cursor[-1]));
        if (!isdigit((unsigned char)cursor[has_sign])) {
            cursor++;
            continue;
        }
        char digits[40];
        size_t length = strnlen(cursor, sizeof digits - 1);
        for (size_t i = 0; i < length; i++)
            digits[i] = (char)(cursor[i] == ',' ? '.' : cursor[i]);
        *begin = cursor;
        cursor = *end = cursor + (eqf_parse_double(out, digits, digits + length) - digits);
    }
    return *begin && isfinite(*out);
}

/* The column name without its number and without the keywords that describe the number. */
static const char *extract_field_name(wide_layout *layout, const char *prefix, const char *suffix)
{
    eqf_strings words[2];
    const char *field = "";
    size_t length = strlen(prefix);
    layout->has_assignment |= length && strchr(prefix, '=');
    for (size_t side = 0; side < 2; side++) {
        const char *part = side ? suffix : prefix;
        if (!part[strspn(part, " _:=()[].-@")] ||
            eqf_split_string(&words[side], eqf_sanitize_identifier(part, layout->scratch), '_', layout->scratch) !=
                EQF_OK)
            continue;
        for (size_t k = 0; k < words[side].count; k++) {
            const char *word = words[side].items[k];
            bool is_adjacent = side ? k == 0 : k + 1 == words[side].count, is_qualifier = k || strchr(prefix, '=');
            if (eqf_is_keyword_name(word, EQF_WORD_RUN))
                layout->has_run_keyword = true;
            else if (is_adjacent && !side && is_qualifier &&
                     (eqf_parse_axis_letter(word) || eqf_score_time_name(word) == 3))
                layout->axis_letter = (char)tolower((unsigned char)*word);
            else if (is_adjacent && side && eqf_is_keyword_name(word, EQF_WORD_UNIT) &&
                     (word[1] || *word == 'm' || *word == 's'))
                layout->axis_unit = word;
            else if (strcmp(word, "at") != 0)
                field = eqf_format(layout->scratch, "%s%s%s", field, *field ? "_" : "", word);
        }
    }
    return field;
}

static eqf_status add_to_group(wide_layout *layout, size_t c, const char *prefix, const char *suffix, const char *unit)
{
    const char *key = eqf_format(layout->scratch, "%s %s", prefix, suffix + strspn(suffix, ":. "));
    size_t k = 0;
    while (k < layout->group_count && strcmp(layout->groups[k].key, key) != 0)
        k++;
    if (k == EQF_MAX_FIELDS)
        return EQF_OK;
    if (k == layout->group_count)
        EQF_PUSH(layout->groups, layout->group_count, layout->scratch,
                 (column_group){key, extract_field_name(layout, prefix, suffix), unit, 0});
    layout->group_indices[c] = k;
    layout->groups[k].member_count++;
    return EQF_OK;
}

static eqf_status reset_layout(wide_layout *layout)
{
    *layout = (wide_layout){.table = layout->table, .scratch = layout->scratch};
    EQF_ALLOC(layout->group_indices, layout->table->column_count, layout->scratch);
    EQF_ALLOC(layout->numbers, layout->table->column_count, layout->scratch);
    memset(layout->group_indices, 0xff, layout->table->column_count * sizeof *layout->group_indices);
    return EQF_OK;
}

/* Leaves member_count at 0 unless the groups fill over half of the (group, level) grid without duplicates. */
static eqf_status validate_layout(wide_layout *layout)
{
    size_t group_count = 0, member_count = 0;
    if (!layout->groups)
        return EQF_OK;
    for (size_t c = 0; c < layout->table->column_count; c++) {
        if (layout->group_indices[c] != SIZE_MAX && layout->groups[layout->group_indices[c]].member_count < 2)
            layout->group_indices[c] = SIZE_MAX;
        layout->numbers[c] = layout->group_indices[c] == SIZE_MAX ? NAN : layout->numbers[c];
        member_count += layout->group_indices[c] != SIZE_MAX;
    }
    for (size_t k = 0; k < layout->group_count; k++)
        group_count += layout->groups[k].member_count > 1;
    EQF_TRY(
        eqf_find_unique_values(&layout->levels, layout->numbers, NULL, layout->table->column_count, layout->scratch));
    if (!member_count || 2 * member_count <= group_count * layout->levels.count)
        return EQF_OK;
    EQF_NEW(bool, seen, layout->group_count * layout->levels.count, layout->scratch);
    for (size_t c = 0; c < layout->table->column_count; c++)
        if (layout->group_indices[c] != SIZE_MAX) {
            bool *slot = &seen[layout->group_indices[c] * layout->levels.count +
                               eqf_find_level_index(layout->levels, layout->numbers[c], 0)];
            if (*slot)
                return EQF_OK;
            *slot = true;
        }
    layout->member_count = member_count;
    return EQF_OK;
}

static eqf_status group_by_number(wide_layout *layout, bool use_last)
{
    EQF_TRY(reset_layout(layout));
    for (size_t c = 0; c < layout->table->column_count; c++) {
        const eqf_column *column = &layout->table->columns[c];
        bool has_bracketed_number =
            column->unit && strstr(column->header, column->unit) &&
            (strchr(column->unit, '=') || isdigit((unsigned char)column->unit[*column->unit == '-']));
        const char *text = has_bracketed_number && !strpbrk(column->name, "0123456789") ? column->header : column->name,
                   *begin, *end = NULL;
        if (column->kind == EQF_CELL_TEXT || (column->is_unnamed && !c))
            continue;
        if (eqf_parse_date(&layout->numbers[c], text) == EQF_CELL_DATE) {
            layout->numbers[c] /= EQF_SECONDS_PER_DAY;
            EQF_TRY(add_to_group(layout, c, "t=", "", NULL));
        } else if (find_number(&layout->numbers[c], &begin, &end, text, use_last)) {
            layout->has_leading_number |= begin == text && isalpha((unsigned char)end[strspn(end, ":. _")]);
            EQF_TRY(add_to_group(
                layout, c, column->is_unnamed ? "" : eqf_format(layout->scratch, "%.*s", (int)(begin - text), text),
                end, text == column->name ? column->unit : NULL));
        }
    }
    return validate_layout(layout);
}

/* Adjacent blocks, as in t, x, t, x: a column's number is the occurrence count of its header. */
static eqf_status group_by_repeated_header(wide_layout *layout)
{
    EQF_TRY(reset_layout(layout));
    for (size_t c = 0; c < layout->table->column_count; c++) {
        const eqf_column *column = &layout->table->columns[c];
        if (column->kind == EQF_CELL_TEXT)
            continue;
        EQF_TRY(add_to_group(layout, c, column->header, "", column->unit));
        if (layout->group_indices[c] == SIZE_MAX)
            continue;
        layout->groups[layout->group_indices[c]].field = column->name;
        layout->numbers[c] = (double)layout->groups[layout->group_indices[c]].member_count;
    }
    return validate_layout(layout);
}

/* Adjacent blocks that each start with a time column and carry a label, as in "A: t", "A: x", "B: t", "B: x". */
static eqf_status group_by_block_label(wide_layout *layout)
{
    EQF_TRY(reset_layout(layout));
    const char *prefix = NULL, *suffix = "";
    size_t block_count = 0, labeled_count = 0, prefix_length = 0;
    for (size_t c = 0, length; c < layout->table->column_count; c++) {
        const eqf_column *column = &layout->table->columns[c];
        const char *name = column->name, *word = eqf_find_time_word(&length, name);
        if (word && column->kind != EQF_CELL_TEXT)
            prefix = name, prefix_length = (size_t)(word - name), suffix = word + length, block_count++;
        size_t label_length = prefix_length + strlen(suffix), name_length = strlen(name);
        if (!prefix || column->kind == EQF_CELL_TEXT)
            continue;
        if (name_length <= label_length || strncmp(name, prefix, prefix_length) != 0 ||
            strcmp(name + name_length - strlen(suffix), suffix) != 0)
            return EQF_OK;
        const char *field =
            eqf_format(layout->scratch, "%.*s", (int)(name_length - label_length), name + prefix_length);
        /* The unit is part of the key, so that blocks in different units are not merged. */
        EQF_TRY(add_to_group(layout, c, field, column->unit ? column->unit : "", column->unit));
        if (layout->group_indices[c] != SIZE_MAX)
            layout->groups[layout->group_indices[c]].field = field;
        layout->numbers[c] = (double)block_count;
        labeled_count++;
    }
    EQF_TRY(validate_layout(layout));
    if (layout->member_count < labeled_count || layout->group_count < 2)
        layout->member_count = 0;
    return EQF_OK;
}

/* Columns such as "trial A", or with `include_all` any without another role, numbered from the left. */
static eqf_status group_by_column_index(wide_layout *layout, const eqf_read_options *options, bool include_all)
{
    EQF_TRY(reset_layout(layout));
    const eqf_column *time = options->time ? eqf_find_column(layout->table, options->time) : NULL;
    for (size_t c = 0; !time && c < layout->table->column_count; c++)
        time = eqf_score_time_name(layout->table->columns[c].name) > 1 ? &layout->table->columns[c] : NULL;
    for (size_t c = 0, length; c < layout->table->column_count; c++) {
        const eqf_column *column = &layout->table->columns[c];
        bool has_run_keyword =
            eqf_find_keyword(&length, column->name, EQF_WORD_RUN) == column->name && column->name[length];
        if (column == (time ? time : layout->table->columns) || column->kind != EQF_CELL_NUMBER ||
            !(include_all || has_run_keyword) || eqf_is_keyword_name(column->name, EQF_WORD_RUN) ||
            eqf_is_listed_column(layout->table, column, options->input) ||
            eqf_is_listed_column(layout->table, column, options->run))
            continue;
        EQF_TRY(add_to_group(layout, c, "", "", column->unit));
        layout->numbers[c] = (double)layout->groups[0].member_count;
    }
    return validate_layout(layout);
}

/* The name that the grouped columns share before their last word or number; empty if there is none. */
static const char *find_common_name(const wide_layout *layout)
{
    const char *common = NULL;
    for (size_t c = 0; c < layout->table->column_count; c++) {
        const eqf_column *column = &layout->table->columns[c];
        if (layout->group_indices[c] == SIZE_MAX)
            continue;
        const char *stem =
            eqf_format(layout->scratch, "%.*s", column->is_unnamed ? 0 : (int)strcspn(column->name, "0123456789 _.-"),
                       column->name);
        common = !common || !strcmp(common, stem) ? stem : "";
    }
    return common ? common : "";
}

/* Groups the sensor columns, with the coordinates of --positions as their numbers. */
static eqf_status group_by_position(wide_layout *layout, const eqf_read_options *options)
{
    const eqf_table *table = layout->table;
    eqf_strings items;
    EQF_TRY(eqf_split_string(&items, options->positions, ',', layout->scratch));
    EQF_NEW(double, positions, items.count, layout->scratch);
    bool has_names = strchr(options->positions, '=');
    EQF_TRY(reset_layout(layout));
    for (size_t k = 0; k < items.count; k++) {
        const char *item = items.items[k], *equals = strrchr(item, '=');
        if (has_names == !equals || eqf_parse_cell(&positions[k], equals ? equals + 1 : item, 0) != EQF_CELL_NUMBER ||
            fabs(positions[k]) > EQF_MAX_CELL_VALUE)
            return EQF_FAIL(EQF_BAD_CALL, "--positions: '%s' is not %s", item,
                            has_names ? "of the form COLUMN=NUMBER" : "a number");
        if (!equals)
            continue;
        const char *name = eqf_format(layout->scratch, "%.*s", (int)(equals - item), item);
        const eqf_column *column = eqf_find_column(table, name);
        if (!column)
            return EQF_FAIL(EQF_BAD_INPUT, "no column '%s' for --positions", name);
        if (column->kind == EQF_CELL_TEXT)
            return eqf_report_non_numeric_cell(table, column);
        EQF_TRY(add_to_group(layout, (size_t)(column - table->columns), "", "", column->unit));
        layout->numbers[column - table->columns] = positions[k];
    }
    if (!has_names) {
        EQF_TRY(group_by_number(layout, true));
        if (!layout->member_count || layout->levels.count != items.count)
            EQF_TRY(group_by_column_index(layout, options, true));
        if (layout->levels.count != items.count)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "--positions has %zu values for %zu sensor columns; name the columns, as in a=0,b=0.1",
                            items.count, layout->levels.count);
        EQF_NEW(size_t, ranks, items.count,
                layout->scratch); /* [level]: 1 + the index of its first column among the levels */
        for (size_t c = 0, rank_count = 0; c < table->column_count; c++)
            if (layout->group_indices[c] != SIZE_MAX) {
                size_t *rank = &ranks[eqf_find_level_index(layout->levels, layout->numbers[c], 0)];
                *rank = *rank ? *rank : ++rank_count;
                layout->numbers[c] = positions[*rank - 1];
            }
    }
    layout->member_count = 0, layout->axis_unit = NULL;
    EQF_TRY(validate_layout(layout));
    if (!layout->member_count || layout->levels.count != items.count)
        return EQF_FAIL(EQF_BAD_INPUT, "--positions '%s' must give distinct coordinates to two or more columns",
                        options->positions);
    if (!*layout->groups->field)
        layout->groups->field = find_common_name(layout);
    return EQF_OK;
}

static eqf_status check_column_smoothness(bool *out, const wide_layout *layout)
{
    size_t count = layout->levels.count, first = 0;
    EQF_NEW(const double *, columns, count, layout->scratch);
    while (layout->groups[first].member_count < 2)
        first++;
    for (size_t c = 0; c < layout->table->column_count; c++)
        if (layout->group_indices[c] == first)
            columns[eqf_find_level_index(layout->levels, layout->numbers[c], 0)] = layout->table->columns[c].values;
    double neighbor_squares = 0, distant_squares = 0;
    for (size_t row = 0; row < layout->table->row_count; row += layout->table->row_count / MAX_SAMPLED_ROWS + 1)
        for (size_t k = 1; k + 1 < count; k++) {
            const double *left = columns[k - 1], *center = columns[k], *right = columns[k + 1],
                         *distant = columns[(k + count / 3 + row % (count / 3)) % count];
            if (!left || !center || !right || !distant || isnan(left[row] + center[row] + right[row] + distant[row]))
                continue;
            neighbor_squares += pow(center[row] - (left[row] + right[row]) / 2, 2);
            distant_squares += pow(center[row] - distant[row], 2);
        }
    *out = neighbor_squares < MAX_ROUGHNESS_RATIO * distant_squares;
    return EQF_OK;
}

static const eqf_column *find_shared_column(const wide_layout *layout, bool require_time_name)
{
    for (size_t c = 0; c < layout->table->column_count; c++)
        if (layout->group_indices[c] == SIZE_MAX &&
            (!require_time_name || eqf_score_time_name(layout->table->columns[c].name)))
            return &layout->table->columns[c];
    return NULL;
}

/* Whether the rows are positions, as with a corner cell x\t. */
static bool has_position_rows(const wide_layout *layout)
{
    const eqf_column *corner = find_shared_column(layout, false);
    size_t length;
    return !find_shared_column(layout, true) && corner &&
           (eqf_parse_axis_letter(
                eqf_format(layout->scratch, "%.*s", (int)strcspn(corner->name, "\\/|"), corner->name)) ||
            eqf_find_keyword(&length, corner->name, EQF_WORD_POSITION) == corner->name);
}

static eqf_status infer_wide_format(wide_format *out, bool *is_certain, const wide_layout *layout)
{
    bool is_counter = true, has_time_group = false, has_only_numbers = true, is_smooth = false;
    for (size_t k = 0; k < layout->levels.count; k++)
        is_counter &= layout->levels.coords[k] == layout->levels.coords[0] + (double)k &&
                      layout->levels.coords[0] >= 0 && layout->levels.coords[0] <= 2 &&
                      layout->levels.coords[k] == floor(layout->levels.coords[k]);
    for (const column_group *group = layout->groups; group < layout->groups + layout->group_count; group++) {
        has_time_group |= group->member_count > 1 && eqf_score_time_name(group->field) > 1;
        has_only_numbers &= group->member_count < 2 || !*group->field;
    }
    if (layout->levels.count >= MIN_POSITIONS)
        EQF_TRY(check_column_smoothness(&is_smooth, layout));
    bool has_many_levels = layout->levels.count >= MIN_SENSORS,
         has_header = !layout->table->columns[layout->table->column_count - 1].is_unnamed;
    bool has_fractions = false;
    for (size_t k = 0; k < layout->levels.count; k++)
        has_fractions |= layout->levels.coords[k] != floor(layout->levels.coords[k]);
    bool has_positions =
        layout->levels.count >= MIN_POSITIONS &&
        (layout->axis_letter ||
         (has_header && !is_counter && (has_only_numbers || layout->axis_unit || has_fractions || is_smooth)));
    *is_certain = layout->has_run_keyword || has_time_group ||
                  (has_positions && (layout->axis_letter || (find_shared_column(layout, true) && is_smooth)));
    if (layout->has_run_keyword || has_time_group)
        *out = AS_RUNS;
    else if (has_positions || (has_many_levels && is_smooth && !layout->has_leading_number))
        *out = layout->axis_letter == 't' || has_position_rows(layout) ? AS_TIME : AS_SPACE;
    else
        *out =
            (has_header && (has_only_numbers || layout->has_leading_number)) ||
                    layout->levels.count > (has_header ? EQF_MAX_FIELDS / layout->group_count : EQF_MAX_STATE_COLUMNS)
                ? AS_RUNS
                : AS_FIELDS;
    return EQF_OK;
}

/* The new name of a shared column that is a corner cell or a numbered time; NULL to keep its header. */
static const char *get_shared_column_name(const wide_layout *layout, const eqf_column *column, wide_format format,
                                          bool is_corner)
{
    if (is_corner &&
        (column->is_unnamed || strpbrk(column->name, "\\|") || (column->name[1] == '/' && !column->name[3])))
        return format == AS_TIME ? "x" : "t";
    size_t length;
    const char *word = eqf_find_keyword(&length, column->name, EQF_WORD_TIME);
    return word && strpbrk(column->name, "0123456789") ? eqf_format(layout->scratch, "%.*s", (int)length, word) : NULL;
}

static eqf_status melt_columns(const wide_layout *layout, wide_format format)
{
    eqf_table *table = layout->table;
    const eqf_column *source = table->columns, *corner = find_shared_column(layout, false);
    size_t column_count = table->column_count, source_row_count = table->row_count, level_count = layout->levels.count,
           row_count = source_row_count * level_count;
    size_t row_stride = format == AS_SPACE ? level_count : 1,
           level_stride = format == AS_SPACE ? 1 : source_row_count; /* time stays slower than space */
    bool has_time_column = find_shared_column(layout, true);
    for (size_t c = 0; c < column_count; c++)
        if (layout->group_indices[c] == SIZE_MAX && source[c].is_malformed_numeric &&
            strpbrk(source[c].name, "0123456789"))
            return eqf_report_non_numeric_cell(table, &source[c]);
    EQF_TRY(eqf_reset_columns(table, column_count - layout->member_count + layout->group_count + 1, row_count));
    for (size_t c = 0; c < column_count; c++) {
        if (layout->group_indices[c] != SIZE_MAX)
            continue;
        const char *name = get_shared_column_name(
            layout, &source[c], format,
            &source[c] == corner && (!has_time_column || strchr(source[c].name, '\\') || strchr(source[c].name, '/')));
        EQF_TRY(eqf_add_column(table, name ? name : source[c].header, source[c].unit, row_count));
        eqf_column *added = &table->columns[table->column_count - 1];
        added->kind = source[c].kind, added->labels = source[c].labels,
        added->first_text_row = source[c].first_text_row;
        added->is_malformed_numeric = source[c].is_malformed_numeric;
        for (size_t i = 0; i < row_count; i++)
            added->values[i / level_count * row_stride + i % level_count * level_stride] =
                source[c].values[i / level_count];
    }
    char letter[] = {(char)(layout->axis_letter && layout->axis_letter != 't' ? layout->axis_letter : 'x'), 0};
    while (*letter < 'z' && eqf_find_column(table, letter))
        ++*letter;
    const char *axis = format == AS_RUNS ? "run" : format == AS_TIME ? "t" : letter;
    EQF_TRY(eqf_add_column(table, axis, format == AS_RUNS ? NULL : layout->axis_unit, row_count));
    for (size_t i = 0; i < row_count; i++)
        table->columns[table->column_count - 1].values[i / level_count * row_stride + i % level_count * level_stride] =
            layout->levels.coords[i % level_count];
    for (size_t k = 0; k < layout->group_count; k++) {
        const column_group *group = &layout->groups[k];
        if (group->member_count < 2)
            continue;
        EQF_TRY(eqf_add_column(table, *group->field && strcmp(group->field, axis) != 0 ? group->field : "u",
                               group->unit, row_count));
        for (size_t c = 0; c < column_count; c++) {
            if (layout->group_indices[c] != k)
                continue;
            double *target = table->columns[table->column_count - 1].values +
                             level_stride * eqf_find_level_index(layout->levels, layout->numbers[c], 0);
            table->columns[table->column_count - 1].kind = source[c].kind;
            for (size_t row = 0; row < source_row_count; row++)
                target[row * row_stride] = source[c].values[row];
        }
    }
    table->row_count = row_count;
    table->is_reshaped = true;
    return EQF_OK;
}

/* Whether an option assigns a role to a column that would be merged with others. */
static eqf_status check_role_conflict(bool *out, const wide_layout *layout, const eqf_read_options *options)
{
    const char *lists[] = {options->fields, options->input, options->space, options->run, options->time};
    *out = false;
    for (size_t i = 0; i < EQF_COUNT(lists); i++) {
        eqf_strings names;
        EQF_TRY(eqf_split_string(&names, lists[i], ',', layout->scratch));
        for (size_t k = 0; k < names.count; k++) {
            const eqf_column *column = eqf_find_column(layout->table, names.items[k]);
            *out |= column && layout->group_indices[column - layout->table->columns] != SIZE_MAX;
        }
    }
    return EQF_OK;
}

eqf_status eqf_melt_wide_table(eqf_table *table, const eqf_read_options *options)
{
    EQF_SCRATCH(scratch);
    wide_layout layout = {.table = table, .scratch = scratch};
    wide_format format =
        options->wide ? eqf_find_string(format_names, EQF_COUNT(format_names), options->wide) : AS_RUNS;
    bool is_certain = true, has_role_conflict = false;
    if (format > AS_TIME)
        return EQF_FAIL(EQF_BAD_CALL, "--wide must be space, runs, time or fields, not '%s'", options->wide);
    if (format == AS_FIELDS)
        return EQF_OK;
    if (options->positions) {
        EQF_TRY(group_by_position(&layout, options));
        return melt_columns(&layout, AS_SPACE);
    }
    wide_layout blocks = layout;
    EQF_TRY(group_by_block_label(&blocks));
    EQF_TRY(group_by_repeated_header(&layout));
    bool has_repeated_headers = layout.member_count > 2 || (layout.member_count && options->wide);
    for (int use_last = 1; !has_repeated_headers && use_last >= 0 && (use_last || !layout.member_count); use_last--)
        EQF_TRY(group_by_number(&layout, use_last));
    if (blocks.member_count > layout.member_count)
        layout = blocks, is_certain = options->wide;
    else if (!layout.member_count)
        EQF_TRY(group_by_column_index(&layout, options, options->wide));
    else if (!options->wide && !has_repeated_headers)
        EQF_TRY(infer_wide_format(&format, &is_certain, &layout));
    if (layout.member_count && !options->wide)
        EQF_TRY(check_role_conflict(&has_role_conflict, &layout, options));
    if (!layout.member_count && options->wide)
        return EQF_FAIL(EQF_BAD_INPUT, "--wide %s requires at least two columns after the first", options->wide);
    if (!layout.member_count || format == AS_FIELDS || has_role_conflict)
        return EQF_OK;
    if (format == AS_TIME && options->sample_interval > 0)
        return EQF_FAIL(EQF_BAD_INPUT, "--sample-interval conflicts with the times in the header");
    if (!is_certain && format == AS_RUNS)
        EQF_NOTE(table,
                 "%zu columns were read as %zu separate runs; if they are not, say --wide space or "
                 "--wide fields",
                 layout.member_count, layout.levels.count);
    else if (!is_certain)
        EQF_NOTE(table,
                 "the %zu columns were read as %s from %g to %g, and the rows as %s; if they are not, say --wide "
                 "%s, runs or fields",
                 layout.member_count, format == AS_TIME ? "times" : "positions", layout.levels.coords[0],
                 layout.levels.coords[layout.levels.count - 1], format == AS_TIME ? "positions" : "times",
                 format == AS_TIME ? "space" : "time");
    return melt_columns(&layout, format);
}
