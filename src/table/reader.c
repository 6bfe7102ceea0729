#include "table/reader.h"
#include "base/number.h"
#include "table/dialect.h"
#include "table/graph.h"
#include "table/labels.h"
#include "table/names.h"
#include "table/stream.h"

#include <sys/mman.h>

enum { BLOCK_SIZE = 1 << 15, MAX_BLOCKS = 64, HUGE_PAGE_SIZE = 1 << 21 };

typedef struct {
    size_t row, column;
    const char *text;
} text_cell;

/* A line that is not a complete data row. Whether it is an error depends on the lines that follow. */
typedef struct {
    enum { SHORT_ROW, TEXT_ROW, REPEATED_HEADER, BLANK_LINE } kind;
    size_t row, cell_count;
    const char *text;
} irregular_line;

/* The dates and times of day in one column. The last one is kept apart, since its line may be left out as cut short. */
typedef struct {
    size_t counts[EQF_CELL_KIND_COUNT], last_row;
    eqf_cell_kind last_kind;
} date_summary;

typedef struct {
    const char *begin, *end;
    size_t first_row;
    text_cell *text_cells;
    irregular_line *irregular_lines;
    size_t text_count, irregular_count;
    date_summary *dates; /* [column]; NULL until the first date */
    eqf_line_tokenizer tokenizer;
    eqf_arena arena;
} parse_block;

typedef struct {
    eqf_table *table;
    eqf_dialect dialect;
    eqf_stream stream;
    eqf_label_encoder labels;
    double **values;
    date_summary *dates;
    size_t capacity;
    size_t name_column; /* its cells are labels even if they spell numbers; the column count if there is none */
    parse_block blocks[MAX_BLOCKS];
    irregular_line text_row, short_row; /* the first unresolved line of each kind */
    size_t last_text_row, short_row_count, last_short_row;
    eqf_arena *scratch;
} table_reader;

static bool is_repeated_header(const eqf_line_tokenizer *line, eqf_strings header)
{
    bool is_match = header.count && line->cell_count >= header.count;
    for (size_t c = 0; is_match && c < header.count; c++)
        is_match = !strcmp(line->cells[c], header.items[c]);
    return is_match;
}

static eqf_status parse_cells(size_t *value_count, parse_block *block, const table_reader *reader, size_t row)
{
    for (size_t c = 0; c < block->tokenizer.cell_count && c < reader->table->column_count; c++) {
        const char *text = block->tokenizer.cells[c];
        eqf_cell_kind kind = c == reader->name_column && *text
                                 ? EQF_CELL_TEXT
                                 : eqf_parse_cell(&reader->values[c][row], text, reader->dialect.thousands_separator);
        *value_count += eqf_has_value(kind);
        if (fabs(reader->values[c][row]) > EQF_MAX_CELL_VALUE)
            return EQF_FAIL(EQF_BAD_INPUT, "'%.40s' in column %s is not finite; use an empty cell for a missing value",
                            eqf_sanitize_cell_text(text, &block->arena), reader->table->columns[c].header);
        if (kind == EQF_CELL_TEXT) {
            const char *last = block->text_count ? block->text_cells[block->text_count - 1].text : "";
            text = strcmp(last, text) ? eqf_duplicate_array(&block->arena, text, strlen(text) + 1, 1) : last;
            EQF_TRY(EQF_CHECK_ARENA(&block->arena));
            EQF_PUSH(block->text_cells, block->text_count, &block->arena, (text_cell){row, c, text});
        } else if (kind >= EQF_CELL_DATE) {
            if (!block->dates)
                EQF_ALLOC(block->dates, reader->table->column_count, &block->arena);
            block->dates[c].counts[kind]++;
            block->dates[c].last_row = row, block->dates[c].last_kind = kind;
        }
    }
    return EQF_OK;
}

static eqf_status parse_general_line(parse_block *block, const table_reader *reader, size_t row, const char *begin,
                                     const char *end)
{
    size_t column_count = reader->table->column_count, value_count = 0, previous_text_count = block->text_count;
    for (size_t c = 0; c < column_count; c++)
        reader->values[c][row] = NAN;
    if (begin + strspn(begin, " ") == end || eqf_find_comment_text(begin, reader->dialect.separator)) {
        EQF_PUSH(block->irregular_lines, block->irregular_count, &block->arena,
                 (irregular_line){.kind = BLANK_LINE, .row = row});
        return EQF_OK;
    }
    EQF_TRY(eqf_split_line(&block->tokenizer, begin, end));
    if (is_repeated_header(&block->tokenizer, reader->dialect.header)) {
        EQF_PUSH(block->irregular_lines, block->irregular_count, &block->arena,
                 (irregular_line){.kind = REPEATED_HEADER, .row = row});
        return EQF_OK;
    }
    EQF_TRY(parse_cells(&value_count, block, reader, row));
    size_t cell_count = block->tokenizer.cell_count, text_count = block->text_count - previous_text_count;
    while (cell_count > column_count &&
           (!*block->tokenizer.cells[cell_count - 1] || *block->tokenizer.cells[cell_count - 1] == '#'))
        cell_count--;
    if (!value_count && text_count && (text_count > 1 || cell_count != column_count)) {
        block->text_count = previous_text_count;
        EQF_PUSH(block->irregular_lines, block->irregular_count, &block->arena,
                 (irregular_line){TEXT_ROW, row, cell_count, block->text_cells[previous_text_count].text});
    } else if (cell_count > column_count)
        return EQF_FAIL(EQF_BAD_INPUT, "%zu cells, but the table has %zu columns%s", cell_count, column_count,
                        reader->dialect.separator == ',' ? "; a cell that contains a comma must be quoted" : "");
    else if (value_count && cell_count < column_count)
        EQF_PUSH(block->irregular_lines, block->irregular_count, &block->arena,
                 (irregular_line){.kind = SHORT_ROW, .row = row, .cell_count = cell_count});
    return EQF_OK;
}

static eqf_status parse_block_rows(table_reader *reader, parse_block *block)
{
    const eqf_numeric_rows format = {reader->values, reader->table->column_count, reader->dialect.separator,
                                     reader->dialect.decimal_mark};
    size_t row = block->first_row;
    if (format.separator == ' ')
        eqf_replace_tabs((char *)block->begin, block->end);
    bool has_names = reader->name_column < reader->table->column_count;
    for (const char *cursor = block->begin;
         (cursor = has_names ? cursor : eqf_parse_rows(&row, &format, cursor, block->end)) < block->end; row++) {
        const char *end = rawmemchr(cursor, '\n');
        EQF_TRY_AT(parse_general_line(block, reader, row, cursor, end), "line %zu", reader->table->first_line + row);
        cursor = end + 1;
    }
    return EQF_OK;
}

static eqf_status run_chunk_task(void *context, size_t task)
{
    table_reader *reader = context;
    return task ? parse_block_rows(reader, &reader->blocks[task - 1]) : eqf_read_next_chunk(&reader->stream);
}

static bool has_any_value(const table_reader *reader, size_t first_row, size_t end_row)
{
    for (size_t row = first_row; row < end_row; row++)
        for (size_t c = 0; c < reader->table->column_count; c++)
            if (!isnan(reader->values[c][row]))
                return true;
    return false;
}

static eqf_status report_short_row(const table_reader *reader)
{
    return EQF_FAIL(EQF_BAD_INPUT, "line %zu: %zu cells, but the table has %zu columns",
                    reader->table->first_line + reader->short_row.row, reader->short_row.cell_count,
                    reader->table->column_count);
}

/* Text rows may end the table or precede a repeated header. Trailing rows may be short if runs in adjacent columns
 * differ in length. */
static eqf_status check_irregular_lines(table_reader *reader, size_t row)
{
    if (reader->text_row.text && has_any_value(reader, reader->last_text_row + 1, row))
        return EQF_FAIL(EQF_BAD_INPUT, "line %zu: '%.40s' is not a number; start the line with # if it is a comment",
                        reader->table->first_line + reader->text_row.row, reader->text_row.text);
    return reader->short_row_count && has_any_value(reader, reader->last_short_row + 1, row) ? report_short_row(reader)
                                                                                             : EQF_OK;
}

static eqf_status record_irregular_line(table_reader *reader, irregular_line line)
{
    eqf_table *table = reader->table;
    if (line.kind != SHORT_ROW)
        EQF_PUSH(table->skipped_rows, table->skipped_row_count, &table->arena,
                 (eqf_skipped_row){(uint32_t)line.row, line.kind == REPEATED_HEADER});
    if (line.kind == BLANK_LINE)
        return EQF_OK;
    EQF_TRY(check_irregular_lines(reader, line.row));
    reader->last_text_row = line.row - (line.kind == SHORT_ROW);
    reader->last_short_row = line.row;
    if (line.kind == REPEATED_HEADER)
        reader->text_row.text = NULL;
    else if (line.kind == TEXT_ROW && !reader->text_row.text)
        reader->text_row =
            (irregular_line){.row = line.row, .text = eqf_sanitize_cell_text(line.text, reader->scratch)};
    else if (line.kind == SHORT_ROW && !reader->short_row_count++)
        reader->short_row = line;
    return EQF_OK;
}

static eqf_status merge_block(table_reader *reader, const parse_block *block)
{
    for (size_t i = 0; i < block->text_count; i++)
        EQF_TRY(eqf_store_label(&reader->labels, block->text_cells[i].column, block->text_cells[i].row,
                                block->text_cells[i].text));
    for (size_t i = 0; i < block->irregular_count; i++)
        EQF_TRY(record_irregular_line(reader, block->irregular_lines[i]));
    for (size_t c = 0; block->dates && c < reader->table->column_count; c++) {
        date_summary dates = block->dates[c];
        for (size_t kind = EQF_CELL_DATE; kind < EQF_CELL_KIND_COUNT; kind++)
            dates.counts[kind] += reader->dates[c].counts[kind];
        if (dates.last_kind >= EQF_CELL_DATE)
            reader->dates[c] = dates;
    }
    return EQF_OK;
}

EQF_VECTOR_CLONES static size_t count_lines(const char *begin, const char *end)
{
    enum { BATCH_SIZE = 128 }; /* fits a uint8_t counter, which gives the most SIMD lanes */
    size_t count = 0;
    for (; end - begin >= BATCH_SIZE; begin += BATCH_SIZE) {
        uint8_t batch_count = 0;
        for (size_t i = 0; i < BATCH_SIZE; i++)
            batch_count += begin[i] == '\n';
        count += batch_count;
    }
    for (; begin < end; begin++)
        count += *begin == '\n';
    return count;
}

/* Page faults on small pages would cost as much as the parsing. */
static void request_huge_pages(double *values, size_t count)
{
    size_t alignment_offset = -(uintptr_t)values % HUGE_PAGE_SIZE, size = count * sizeof *values;
    if (size >= alignment_offset + HUGE_PAGE_SIZE)
        madvise((char *)values + alignment_offset, (size - alignment_offset) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE,
                MADV_HUGEPAGE);
}

static eqf_status reserve_rows(table_reader *reader, size_t expected_row_count)
{
    eqf_table *table = reader->table;
    size_t max_rows = EQF_MIN(EQF_MAX_ROWS, EQF_MAX_TABLE_CELLS / table->column_count);
    if (table->row_count > max_rows)
        return EQF_FAIL(EQF_BAD_INPUT, "the table exceeds the limit of %d rows or %d cells; downsample it",
                        EQF_MAX_ROWS, EQF_MAX_TABLE_CELLS);
    if (table->row_count <= reader->capacity)
        return EQF_OK;
    reader->capacity =
        EQF_MIN(max_rows, expected_row_count >= table->row_count ? expected_row_count : 2 * table->row_count);
    for (size_t c = 0; c < table->column_count; c++) {
        double *resized = realloc(reader->values[c], reader->capacity * sizeof *resized);
        if (!resized)
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
        table->columns[c].values = reader->values[c] = resized;
        table->columns[c].owner = &reader->values[c];
        request_huge_pages(resized, reader->capacity);
    }
    return EQF_OK;
}

static eqf_status parse_chunk(table_reader *reader, const char *begin, const char *end)
{
    size_t byte_count = (size_t)(end - begin), block_count = 0;
    for (; begin < end; block_count++) {
        const char *block_end = end - begin <= BLOCK_SIZE ? end : (char *)rawmemchr(begin + BLOCK_SIZE, '\n') + 1;
        parse_block *block = &reader->blocks[block_count];
        *block = (parse_block){begin, block_end, reader->table->row_count,
                               .tokenizer = {reader->dialect.separator, .arena = &block->arena}};
        reader->table->row_count += count_lines(begin, block_end);
        begin = block_end;
    }
    /* The row count is extrapolated from the first chunk, with a 10% margin. */
    double chunk_count =
        reader->stream.input.is_eof ? 1 : 1.1 * (double)reader->stream.input.size / (double)(byte_count + 1);
    EQF_TRY(reserve_rows(reader, reader->capacity ? 0 : (size_t)(chunk_count * (double)reader->table->row_count)));
    eqf_status status = eqf_run_parallel(block_count + 1, run_chunk_task, reader);
    for (parse_block *block = reader->blocks; block < reader->blocks + block_count; block++) {
        status = status == EQF_OK ? merge_block(reader, block) : status;
        eqf_release_arena(&block->arena);
    }
    return status;
}

static eqf_status finalize_rows(table_reader *reader)
{
    eqf_table *table = reader->table;
    EQF_TRY(check_irregular_lines(reader, table->row_count));
    if (reader->short_row_count == 1 && (!reader->stream.is_truncated || reader->short_row.row + 1 < table->row_count))
        return report_short_row(reader);
    if (reader->short_row_count == 1)
        EQF_NOTE(table, "line %zu is cut short and was left out", table->first_line + --table->row_count);
    else if (reader->short_row_count)
        EQF_NOTE(table, "rows are short from line %zu on, and their last cells count as empty",
                 table->first_line + reader->short_row.row);
    if (reader->text_row.text)
        EQF_NOTE(table, "the text from line %zu on was left out", table->first_line + reader->text_row.row);
    return EQF_OK;
}

static eqf_status finalize_dates(table_reader *reader, size_t c, const char *order)
{
    eqf_column *column = &reader->table->columns[c];
    date_summary dates = reader->dates[c];
    size_t *date_counts = dates.counts, value_count = 0, kind = EQF_CELL_DATE;
    date_counts[dates.last_kind] -= dates.last_kind >= EQF_CELL_DATE && dates.last_row >= reader->table->row_count;
    for (size_t k = kind; k < EQF_CELL_KIND_COUNT; k++)
        kind = date_counts[k] > date_counts[kind] ? k : kind;
    if (!date_counts[kind] || column->kind == EQF_CELL_TEXT)
        return EQF_OK;
    for (size_t row = 0; row < reader->table->row_count; row++)
        value_count += !isnan(column->values[row]);
    if (value_count > date_counts[kind])
        return EQF_FAIL(EQF_BAD_INPUT, "dates or times of day are mixed with numbers or with another date format");
    column->kind = kind == EQF_CELL_TIME_OF_DAY ? EQF_CELL_TIME_OF_DAY : EQF_CELL_DATE;
    if (kind == EQF_CELL_AMBIGUOUS_DATE && order)
        return eqf_resolve_ambiguous_dates(column->values, reader->table->row_count, order);
    column->kind = kind == EQF_CELL_AMBIGUOUS_DATE ? EQF_CELL_AMBIGUOUS_DATE : column->kind;
    return EQF_OK;
}

/* The columns grow by realloc, so they are outside the arena. The list is terminated by its own address. */
static void free_columns(void *list)
{
    for (double **values = list; *values != list; values++)
        free(*values);
}

static eqf_status report_long_line(size_t line)
{
    return EQF_FAIL(EQF_BAD_INPUT, "line %zu exceeds the limit of %d bytes", line, EQF_MAX_LINE_LENGTH);
}

/* Reads the chunk that contains the line after the first `skip_count`, and sets table->first_line. */
static eqf_status read_first_chunk(table_reader *reader, int skip_count)
{
    enum { SIGNATURE_SIZE = 256 }; /* binary formats have a NUL byte within it */
    eqf_stream *stream = &reader->stream;
    size_t *line = &reader->table->first_line;
    *line = 1;
    do {
        EQF_TRY(eqf_read_next_chunk(stream));
        if (stream->is_line_too_long)
            break;
        if (skip_count && stream->begin == stream->end)
            return EQF_FAIL(EQF_BAD_INPUT, "--skip-rows %d leaves none of the %zu lines", skip_count, *line - 1);
        for (; *line <= (size_t)skip_count && stream->begin < stream->end; ++*line)
            stream->begin = (char *)rawmemchr(stream->begin, '\n') + 1;
    } while (skip_count && stream->begin == stream->end);
    if (memchr(stream->begin, 0,
               stream->is_line_too_long ? SIGNATURE_SIZE
                                        : (size_t)EQF_MIN(stream->end - stream->begin, SIGNATURE_SIZE)))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the file contains NUL bytes and is not UTF-8 text. Save a spreadsheet as CSV UTF-8; convert "
                        "UTF-16 with iconv -f UTF-16 -t UTF-8; load .mat, .npy or NetCDF in Python (scipy.io.loadmat, "
                        "numpy.load, xarray.open_dataset) and pass the arrays to eqfind.discover");
    return stream->is_line_too_long ? report_long_line(*line) : EQF_OK;
}

static eqf_status parse_file(table_reader *reader, const eqf_read_options *options)
{
    eqf_table *table = reader->table;
    EQF_TRY(read_first_chunk(reader, options->skip_rows));
    EQF_TRY(eqf_detect_dialect(&reader->dialect, table, reader->stream.begin, reader->stream.end, options));
    const eqf_column *names = options->graph ? eqf_find_column(table, EQF_NODE_COLUMN) : NULL;
    reader->name_column = names ? (size_t)(names - table->columns) : table->column_count;
    EQF_ALLOC(reader->values, table->column_count + 1, &table->arena);
    reader->values[table->column_count] = (void *)reader->values;
    EQF_TRY(eqf_register_cleanup(&table->arena, reader->values, free_columns));
    EQF_ALLOC(reader->dates, table->column_count, reader->scratch);
    EQF_TRY(eqf_create_label_encoder(&reader->labels, table, reader->scratch));
    for (const char *begin = reader->dialect.body; begin < reader->stream.end; begin = reader->stream.begin)
        EQF_TRY(parse_chunk(reader, begin, reader->stream.end));
    if (reader->stream.is_line_too_long)
        return report_long_line(table->first_line + table->row_count);
    EQF_TRY(finalize_rows(reader));
    EQF_TRY(eqf_finalize_labels(&reader->labels));
    for (size_t c = 0; c < table->column_count; c++)
        EQF_TRY_AT(finalize_dates(reader, c, options->dates), "column %s", table->columns[c].header);
    return EQF_OK;
}

eqf_status eqf_read_table(eqf_table *out, const char *path, const eqf_read_options *options)
{
    EQF_SCRATCH(scratch);
    *out = (eqf_table){0};
    out->source = eqf_sanitize_cell_text(strcmp(path, "-") ? path : "standard input", &out->arena);
    table_reader reader = {.table = out, .scratch = scratch};
    EQF_TRY(eqf_open_stream(&reader.stream, path, scratch));
    EQF_TRY_AT(parse_file(&reader, options), "%s", out->source);
    return EQF_OK;
}
