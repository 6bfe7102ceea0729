/* The dialect is inferred from lines sampled across the first chunk. The header precedes the first line that resembles
 * the sampled lines. */
#include "table/dialect.h"
#include "expr/unit.h"
#include "table/names.h"

enum {
    MAX_SAMPLED_LINES = 24,
    MAX_HEADER_LINES = 4, /* names, units and other data logger metadata */
    MAX_PREAMBLE_LINES = 5000,
    MIN_BODY_ROWS = 8,        /* this many consecutive numeric rows are samples, not metadata */
    MIN_COORDINATE_CELLS = 5, /* in a numeric header */
};

typedef struct {
    const char *lines[MAX_SAMPLED_LINES];
    size_t line_count, column_count;
    bool *is_numeric;          /* [column_count] */
    bool has_decimal_evidence; /* the options or the sampled lines determine the decimal mark */
    eqf_line_tokenizer tokenizer;
    eqf_dialect *dialect;
    eqf_arena *arena;
} dialect_detector;

/* A line that precedes the data rows. */
typedef struct {
    eqf_strings cells; /* without trailing empty cells */
    size_t line_number, width, nonempty_count, value_count,
        mismatch_count; /* mismatch_count: text cells in numeric columns */
    const char *text;
    bool has_time_name;
    bool has_joined_cells; /* names that contain the separator ' ' were reassembled */
} header_candidate;

void eqf_replace_tabs(char *begin, const char *end)
{
    for (; begin < end; begin++)
        *begin = (char)(*begin == '\t' ? ' ' : *begin);
}

static const char *get_next_line(const char *line)
{
    return (const char *)rawmemchr(line, '\n') + 1;
}

static eqf_status tokenize_line(dialect_detector *detector, const char *line)
{
    return eqf_split_line(&detector->tokenizer, line, get_next_line(line) - 1);
}

static bool is_blank(const char *line)
{
    return line[strspn(line, " \t,;|\"")] == '\n';
}

static bool has_digit(const char *line)
{
    return line[strcspn(line, "0123456789\n")] != '\n';
}

static void sample_lines(dialect_detector *detector, const char *begin, const char *end)
{
    const char *cursor = begin;
    for (size_t k = 0; k < MAX_SAMPLED_LINES; k++) {
        const char *target = begin + (size_t)(end - begin) * k / MAX_SAMPLED_LINES;
        cursor = target > cursor ? get_next_line(target - 1) : cursor;
        while (cursor < end && (!has_digit(cursor) || eqf_find_comment_text(cursor, 0)))
            cursor = get_next_line(cursor);
        if (cursor == end)
            return;
        detector->lines[detector->line_count++] = cursor;
        cursor = get_next_line(cursor);
    }
}

/* Selects the separator that yields the most numeric cells and the fewest text cells. */
static eqf_status detect_separator(dialect_detector *detector)
{
    long best_score = 0;
    bool is_found = false;
    detector->dialect->separator = ',';
    for (const char *separator = "\t;,| "; *separator; separator++) {
        long score = 0;
        bool has_multiple_cells = false;
        detector->tokenizer.separator = *separator;
        for (size_t i = 0; i < detector->line_count; i++) {
            if (!memchr(detector->lines[i], *separator,
                        (size_t)(get_next_line(detector->lines[i]) - detector->lines[i])))
                continue;
            EQF_TRY(tokenize_line(detector, detector->lines[i]));
            has_multiple_cells |= detector->tokenizer.cell_count > 1;
            for (size_t c = 0; detector->tokenizer.cell_count > 1 && c < detector->tokenizer.cell_count; c++) {
                double value;
                eqf_cell_kind kind = eqf_parse_cell(&value, detector->tokenizer.cells[c], 0);
                score += kind == EQF_CELL_TEXT ? -1 : kind == EQF_CELL_EMPTY ? 0 : 4;
            }
        }
        if (has_multiple_cells && (!is_found || score > best_score))
            is_found = true, best_score = score, detector->dialect->separator = *separator;
    }
    detector->tokenizer.separator = detector->dialect->separator;
    return EQF_OK;
}

static eqf_status detect_number_format(dialect_detector *detector, const char *decimal_option)
{
    eqf_dialect *dialect = detector->dialect;
    size_t point_count = 0, comma_count = 0;
    const char *ambiguous_cell = NULL;
    for (size_t i = 0; !decimal_option && i < detector->line_count; i++) {
        EQF_TRY(tokenize_line(detector, detector->lines[i]));
        for (size_t c = 0; c < detector->tokenizer.cell_count; c++) {
            char mark = eqf_detect_decimal_mark(detector->tokenizer.cells[c]);
            point_count += mark == '.', comma_count += mark == ',';
            ambiguous_cell = mark == '?' && !ambiguous_cell
                                 ? eqf_sanitize_cell_text(detector->tokenizer.cells[c], detector->arena)
                                 : ambiguous_cell;
        }
    }
    if (ambiguous_cell && !point_count && !comma_count && dialect->separator != ';')
        return EQF_FAIL(EQF_BAD_INPUT, "ambiguous comma in '%s'; specify --decimal comma or --decimal point",
                        ambiguous_cell);
    bool is_comma = decimal_option ? !strcmp(decimal_option, "comma")
                                   : comma_count > point_count || (ambiguous_cell && !point_count);
    bool is_certain =
        decimal_option || (is_comma ? !point_count : !comma_count && (point_count || dialect->separator != ';'));
    detector->has_decimal_evidence = decimal_option || point_count || comma_count || ambiguous_cell;
    /* An unquoted cell cannot contain the separator, and no line contains '\r'. */
    dialect->decimal_mark = (char)(!is_comma ? '.' : dialect->separator == ',' ? '\r' : ',');
    dialect->thousands_separator = (char)(!is_certain ? 0 : is_comma ? '.' : ',');
    return EQF_OK;
}

/* Fails if a column has only numbers such as 972 and 1.031, whose point may separate thousands. */
static eqf_status check_ambiguous_points(dialect_detector *detector, size_t line_number, const char *end)
{
    typedef struct {
        const char *integer, *grouped;
        size_t line_number; /* of `grouped` */
    } number_examples;
    const char *line = detector->dialect->body;
    if (detector->has_decimal_evidence || !memchr(line, '.', (size_t)(end - line)))
        return EQF_OK;
    EQF_NEW(number_examples, examples, detector->column_count, detector->arena);
    for (; line < end; line = get_next_line(line), line_number++) {
        EQF_TRY(tokenize_line(detector, eqf_find_comment_text(line, 0) ? "\n" : line));
        for (size_t c = 0; c < EQF_MIN(detector->tokenizer.cell_count, detector->column_count); c++) {
            const char *cell = detector->tokenizer.cells[c], *digits = cell + (*cell == '-');
            double value;
            if (eqf_detect_decimal_mark(cell) == '.')
                return EQF_OK;
            if (eqf_parse_cell(&value, cell, 0) != EQF_CELL_NUMBER)
                continue;
            if (strchr(cell, '.') && !examples[c].grouped)
                examples[c].grouped = eqf_format(detector->arena, "%s", cell), examples[c].line_number = line_number;
            else if (!strchr(cell, '.') && !examples[c].integer && fabs(value) >= 10 && fabs(value) < 1000 &&
                     digits[strspn(digits, "9")]) /* -99 and 999 are missing-value codes */
                examples[c].integer = eqf_format(detector->arena, "%s", cell);
        }
    }
    for (const number_examples *e = examples; e < examples + detector->column_count; e++)
        if (e->integer && e->grouped)
            return EQF_FAIL(
                EQF_BAD_INPUT,
                "line %zu: ambiguous point in '%s', in a column that also has '%s'; specify --decimal comma "
                "if it separates thousands, or --decimal point",
                e->line_number, e->grouped, e->integer);
    return EQF_OK;
}

/* Sets column_count to the modal cell count, and is_numeric by a vote over the sampled lines. */
static eqf_status infer_column_types(dialect_detector *detector)
{
    size_t widths[MAX_SAMPLED_LINES] = {0}, best_count = 0;
    for (size_t i = 0; i < detector->line_count; i++) {
        EQF_TRY(tokenize_line(detector, detector->lines[i]));
        size_t match_count = 1;
        widths[i] = detector->tokenizer.cell_count;
        for (size_t k = 0; k < i; k++)
            match_count += widths[k] == widths[i];
        if (match_count > best_count || (match_count == best_count && widths[i] > detector->column_count))
            best_count = match_count, detector->column_count = widths[i];
    }
    if (detector->column_count > EQF_MAX_COLUMNS)
        return EQF_FAIL(EQF_BAD_INPUT, "column count %zu exceeds the limit of %d", detector->column_count,
                        EQF_MAX_COLUMNS);
    EQF_NEW(int, votes, detector->column_count, detector->arena);
    EQF_ALLOC(detector->is_numeric, detector->column_count, detector->arena);
    for (size_t i = 0; i < detector->line_count; i++) {
        EQF_TRY(tokenize_line(detector, detector->lines[i]));
        for (size_t c = 0; widths[i] == detector->column_count && c < detector->column_count; c++) {
            double value;
            eqf_cell_kind kind = eqf_parse_cell(&value, detector->tokenizer.cells[c], 0);
            votes[c] += kind == EQF_CELL_TEXT ? -2 : kind == EQF_CELL_EMPTY ? 0 : 3;
            detector->is_numeric[c] = votes[c] > 0;
        }
    }
    return EQF_OK;
}

/* Splits a line at its runs of two or more spaces. */
static eqf_status split_aligned_names(eqf_strings *out, const char *line, eqf_arena *arena)
{
    *out = (eqf_strings){0};
    for (const char *end = get_next_line(line) - 1; (line += strspn(line, " ")) < end;) {
        const char *gap = memmem(line, (size_t)(end - line), "  ", 2), *name_end = gap ? gap : end - (end[-1] == ' ');
        EQF_PUSH(out->items, out->count, arena, eqf_format(arena, "%.*s", (int)(name_end - line), line));
        line = name_end;
    }
    return EQF_OK;
}

/* Whether `word` belongs to the name that ends in `previous`, as the words of "T (K) @ t = 0" do. */
static bool is_name_continuation(const char *previous, const char *word)
{
    return strchr("([@=", *word) || strchr("@=", previous[strlen(previous) - 1]);
}

/* If spaces split a line into more cells than the table has columns, its names contain spaces. */
static eqf_status split_names(header_candidate *out, dialect_detector *detector)
{
    const eqf_line_tokenizer *tokenizer = &detector->tokenizer;
    EQF_TRY(tokenize_line(detector, out->text));
    bool has_excess_cells = tokenizer->separator == ' ' && tokenizer->cell_count > detector->column_count;
    if (has_excess_cells && detector->column_count > 1)
        EQF_TRY(split_aligned_names(&out->cells, out->text, detector->arena));
    if (out->cells.count != detector->column_count) {
        out->cells = (eqf_strings){0};
        for (size_t i = 0; i < tokenizer->cell_count; i++) {
            const char *cell = tokenizer->cells[i];
            if (has_excess_cells && i && *tokenizer->cells[i - 1] &&
                is_name_continuation(tokenizer->cells[i - 1], cell))
                cell = eqf_format(detector->arena, "%.200s %.40s", out->cells.items[--out->cells.count], cell);
            EQF_PUSH(out->cells.items, out->cells.count, detector->arena, eqf_format(detector->arena, "%s", cell));
        }
    }
    out->has_joined_cells = out->cells.count < tokenizer->cell_count;
    return EQF_OK;
}

static eqf_status analyze_line(header_candidate *out, dialect_detector *detector, const char *text, size_t line_number)
{
    *out = (header_candidate){.line_number = line_number, .text = text};
    EQF_TRY(split_names(out, detector));
    for (size_t c = 0; c < out->cells.count; c++) {
        const char *cell = out->cells.items[c];
        double value;
        eqf_cell_kind kind = eqf_parse_cell(&value, cell, 0);
        out->nonempty_count += *cell != 0;
        out->value_count += eqf_has_value(kind);
        out->mismatch_count += kind == EQF_CELL_TEXT && c < detector->column_count && detector->is_numeric[c];
        out->has_time_name =
            out->has_time_name || (kind == EQF_CELL_TEXT && eqf_score_time_name(cell) > (cell[1] != 0));
    }
    out->width = out->cells.count;
    while (out->cells.count && !*out->cells.items[out->cells.count - 1])
        out->cells.count--;
    return EQF_OK;
}

static bool is_text_row(const header_candidate *row, const dialect_detector *detector)
{
    return !row->value_count && row->nonempty_count >= 2 &&
           row->nonempty_count + 1 >= detector->column_count - detector->column_count / 3;
}

static bool is_data_row(const header_candidate *row, const header_candidate *previous, const dialect_detector *detector)
{
    bool is_below_header = previous && is_text_row(previous, detector);
    if (row->mismatch_count) /* a malformed first data row must not be classified as the header */
        return is_below_header && row->value_count && row->width == detector->column_count &&
               previous->width == detector->column_count &&
               (previous->has_time_name || row->value_count < MIN_COORDINATE_CELLS) && !row->has_time_name &&
               row->value_count >= row->mismatch_count;
    return (row->value_count >= 2 && row->width >= detector->column_count) ||
           (row->value_count && (is_below_header || detector->column_count == 1 ||
                                 (row->width == detector->column_count && row->nonempty_count == row->width)));
}

static bool is_repeated_line(const header_candidate *row, const header_candidate *preamble, size_t count)
{
    for (size_t k = count - EQF_MIN(count, MAX_HEADER_LINES); k < count; k++)
        if (!strncmp(preamble[k].text, row->text, (size_t)(get_next_line(row->text) - row->text)))
            return true;
    return false;
}

/* Metadata may have as many cells as a sample. Sets *out to the last new row of names between `line` and the first long
 * sequence of numeric rows, if there is one; the lines before it are then metadata. */
static eqf_status find_later_header(const char **out, dialect_detector *detector, const header_candidate *preamble,
                                    size_t count, const char *line, const char *end)
{
    const char *names = NULL;
    size_t consecutive_count = 0, numeric_count = 0, skipped_count = 0;
    bool is_below_time_name = false;
    for (size_t k = count - EQF_MIN(count, MAX_HEADER_LINES); k < count; k++)
        is_below_time_name |= preamble[k].has_time_name && is_text_row(&preamble[k], detector);
    for (size_t k = 0; k < MAX_PREAMBLE_LINES && line < end && consecutive_count < MIN_BODY_ROWS;
         k++, line = get_next_line(line)) {
        header_candidate row;
        if (eqf_find_comment_text(line, detector->dialect->separator) || is_blank(line))
            continue;
        EQF_TRY(analyze_line(&row, detector, line, 0));
        if (is_repeated_line(&row, preamble, count) && is_text_row(&row, detector) && !names)
            return EQF_OK;
        bool is_numeric = row.value_count && !row.mismatch_count && row.width >= detector->column_count;
        consecutive_count = is_numeric ? consecutive_count + 1 : 0;
        numeric_count += is_numeric;
        if (row.mismatch_count && is_text_row(&row, detector) &&
            (row.has_time_name || !is_below_time_name || !numeric_count))
            names = line, skipped_count = numeric_count;
    }
    if (names && (consecutive_count == MIN_BODY_ROWS || consecutive_count > skipped_count))
        *out = names;
    return EQF_OK;
}

/* Detects the top row of a matrix: monotonic coordinates after a corner cell that does not continue its column. */
static eqf_status detect_coordinate_row(bool *out, const header_candidate *row, dialect_detector *detector,
                                        const char *end, bool has_wide_option)
{
    const char *line = get_next_line(row->text);
    *out = false;
    if (row->cells.count < MIN_COORDINATE_CELLS || !detector->is_numeric[0] || line == end)
        return EQF_OK;
    double corner, below[2] = {NAN, NAN}, previous = NAN, value, direction = 0;
    for (size_t c = 1; c < row->cells.count; c++, previous = value) {
        if (!eqf_has_value(eqf_parse_cell(&value, row->cells.items[c], detector->dialect->thousands_separator)))
            return EQF_OK;
        direction = c == 2 ? value - previous : direction;
        if (c >= 2 && !((value - previous) * direction > 0))
            return EQF_OK;
    }
    eqf_parse_cell(&corner, row->cells.items[0], detector->dialect->thousands_separator);
    for (size_t k = 0; k < 2 && line < end; k++, line = get_next_line(line)) {
        EQF_TRY(tokenize_line(detector, line));
        if (detector->tokenizer.cell_count)
            eqf_parse_cell(&below[k], detector->tokenizer.cells[0], detector->dialect->thousands_separator);
    }
    bool is_monotonic = (below[0] - corner) * (below[1] - below[0]) > 0;
    *out = isnan(corner) ||
           ((has_wide_option || row->cells.count > 2 * MIN_COORDINATE_CELLS) && !is_monotonic && below[0] != below[1]);
    return EQF_OK;
}

static size_t count_units(const header_candidate *row)
{
    size_t count = 0;
    for (size_t c = 0; c < row->cells.count; c++) {
        const char *cell = row->cells.items[c];
        count += *cell == '(' || *cell == '[' || strpbrk(cell, "/%^") || strstr(cell, "°") ||
                 eqf_is_keyword_name(cell, EQF_WORD_UNIT) || eqf_classify_unit(cell);
    }
    return row->has_time_name ? 0 : count;
}

/* Whether `row` has channel numbers for names, and is not a key with its value. */
static bool is_numbered_header(const header_candidate *row, const dialect_detector *detector)
{
    return row->nonempty_count == detector->column_count && row->mismatch_count &&
           (row->value_count > 1 || !strcmp(row->cells.items[row->cells.count - 1], "1"));
}

/* The index of the header in `preamble`, or `count` if there is none. */
static size_t find_header(const header_candidate *preamble, size_t count, const dialect_detector *detector)
{
    if (!count)
        return count;
    const header_candidate *last = &preamble[count - 1];
    for (size_t k = count; k-- > 0 && k + MAX_HEADER_LINES >= count && (k + 1 == count || !preamble[k].value_count);)
        if (preamble[k].has_time_name && is_text_row(&preamble[k], detector) && preamble[k].width == last->width)
            return k;
    if (count > 1 && is_text_row(last - 1, detector) &&
        (2 * count_units(last) > last->nonempty_count || last->nonempty_count < 2))
        return count - 2;
    if (count > 1 && count_units(last) == detector->column_count && is_numbered_header(last - 1, detector))
        return count - 2;
    bool has_matching_width = last->width == detector->column_count || last->cells.count == detector->column_count;
    bool is_title = last->nonempty_count < EQF_MIN(2, detector->column_count) && !last->has_time_name;
    return is_title || (!has_matching_width &&
                        (last->value_count || (detector->tokenizer.separator == ' ' && !last->has_time_name)))
               ? count
               : count - 1;
}

/* NumPy and gnuplot write the header as a comment, not always with the separator of the data rows. */
static eqf_status parse_comment_header(header_candidate *out, dialect_detector *detector, const char *comment)
{
    for (const char *separator = (char[]){detector->dialect->separator, ',', ' ', 0}; *separator; separator++) {
        detector->tokenizer.separator = *separator;
        EQF_TRY(analyze_line(out, detector, comment, 0));
        if (out->width == detector->column_count &&
            (out->has_time_name || ((*separator != ' ' || out->has_joined_cells) && is_text_row(out, detector))))
            return EQF_OK;
    }
    *out = (header_candidate){0};
    return EQF_OK;
}

static const char *strip_unit_brackets(const char *cell, eqf_arena *arena)
{
    size_t length = strlen(cell);
    if (length >= 2 && (*cell == '(' || *cell == '[') && (cell[length - 1] == ')' || cell[length - 1] == ']'))
        cell = eqf_format(arena, "%.*s", (int)length - 2, cell + 1);
    return *cell && strcmp(cell, "-") != 0 ? eqf_sanitize_cell_text(cell, arena) : NULL;
}

static eqf_status create_columns(eqf_table *table, const dialect_detector *detector, const header_candidate *header,
                                 const header_candidate *units, size_t shift, const char *names_option)
{
    eqf_strings names;
    EQF_TRY(eqf_split_string(&names, names_option, ',', detector->arena));
    size_t column_count = header->nonempty_count
                              ? EQF_MAX(header->cells.count + shift, EQF_MIN(header->width, detector->column_count))
                              : detector->column_count;
    if (column_count > EQF_MAX_COLUMNS)
        return EQF_FAIL(EQF_BAD_INPUT, "column count %zu exceeds the limit of %d", column_count, EQF_MAX_COLUMNS);
    if (names_option && names.count != column_count &&
        (names.count + 1 != column_count || detector->is_numeric[detector->column_count - 1]))
        return EQF_FAIL(EQF_BAD_INPUT, "--names has %zu names, but the table has %zu columns", names.count,
                        column_count);
    names = names_option ? names : header->cells;
    EQF_ALLOC(table->columns, column_count, &table->arena);
    for (size_t c = 0; c < column_count; c++) {
        size_t name_index = names_option ? c : c - shift;
        EQF_TRY(eqf_set_column_header(&table->columns[c], name_index < names.count ? names.items[name_index] : "", c,
                                      &table->arena));
        if (units && c - shift < units->cells.count && !table->columns[c].unit)
            table->columns[c].unit = strip_unit_brackets(units->cells.items[c - shift], &table->arena);
    }
    table->column_count = column_count;
    for (size_t c = 0; c < header->cells.count; c++)
        EQF_PUSH(detector->dialect->header.items, detector->dialect->header.count, &table->arena,
                 eqf_format(&table->arena, "%s", header->cells.items[c]));
    return EQF_OK;
}

static eqf_status parse_header(eqf_table *table, dialect_detector *detector, const char *begin, const char *end,
                               const eqf_read_options *options)
{
    header_candidate *preamble = NULL, candidate = {0}, header = {0};
    const char *comment = NULL, *cursor = begin, *metadata_end = begin;
    size_t preamble_count = 0, line_number = table->first_line;
    for (bool has_coordinate_row = false; cursor < end; cursor = get_next_line(cursor), line_number++) {
        const char *comment_text = eqf_find_comment_text(cursor, detector->dialect->separator);
        comment = comment_text && !is_blank(comment_text) ? comment_text : comment;
        if (comment_text || is_blank(cursor))
            continue;
        EQF_TRY(analyze_line(&candidate, detector, cursor, line_number));
        if (has_coordinate_row)
            break;
        bool is_sample = is_data_row(&candidate, preamble_count ? &preamble[preamble_count - 1] : NULL, detector);
        if (is_sample && metadata_end == begin)
            EQF_TRY(find_later_header(&metadata_end, detector, preamble, preamble_count, cursor, end));
        if (is_sample && cursor >= metadata_end) {
            if (!preamble_count || !is_text_row(&preamble[preamble_count - 1], detector))
                EQF_TRY(detect_coordinate_row(&has_coordinate_row, &candidate, detector, end, options->wide));
            if (!has_coordinate_row)
                break;
            candidate.cells.items[0] = "";
        }
        if (preamble_count == MAX_PREAMBLE_LINES)
            return EQF_FAIL(EQF_BAD_INPUT, "no numeric row in the first %d lines", MAX_PREAMBLE_LINES);
        EQF_PUSH(preamble, preamble_count, detector->arena, candidate);
    }
    if (cursor == end)
        return EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples: no row is numeric");
    detector->dialect->body = cursor;
    table->first_line = line_number;
    size_t header_index = find_header(preamble, preamble_count, detector);
    if (header_index < preamble_count)
        header = preamble[header_index];
    else if (comment)
        EQF_TRY(parse_comment_header(&header, detector, comment));
    if (metadata_end > begin && header.line_number)
        EQF_NOTE(table, "the lines above the header on line %zu were read as metadata", header.line_number);
    bool has_row_names = header.width + 1 == detector->column_count &&
                         (*cursor == '"' || !detector->is_numeric[0]); /* R's write.table format */
    return create_columns(table, detector, &header,
                          header_index + 1 < preamble_count ? &preamble[header_index + 1] : NULL, has_row_names,
                          options->names);
}

eqf_status eqf_detect_dialect(eqf_dialect *out, eqf_table *table, char *begin, char *end,
                              const eqf_read_options *options)
{
    EQF_SCRATCH(scratch);
    dialect_detector detector = {.tokenizer = {.arena = scratch}, .dialect = out, .arena = scratch};
    begin += end - begin >= 3 && !memcmp(begin, "\ufeff", 3) ? 3 : 0;
    sample_lines(&detector, begin, end);
    if (!detector.line_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples");
    EQF_TRY(detect_separator(&detector));
    if (out->separator == ' ')
        eqf_replace_tabs(begin, end);
    EQF_TRY(detect_number_format(&detector, options->decimal));
    EQF_TRY(infer_column_types(&detector));
    if (!detector.column_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples");
    EQF_TRY(parse_header(table, &detector, begin, end, options));
    return check_ambiguous_points(&detector, table->first_line, end);
}
