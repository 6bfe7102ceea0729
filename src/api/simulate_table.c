/* A simulation's table as columns, a dataset, CSV and JSON. */
#include "base/escape.h"
#include "api/simulate.h"
#include "base/output.h"

/* Significant digits relative to a field's range; more than any solver's accuracy. */
enum { SIGNIFICANT_DIGITS = 11, MAX_FAST_DIGITS = 15, CELL_SIZE = 32, MAX_EXACT_POWER = 22 };
enum { MIN_CACHE_SIZE = 1 << 11, MAX_CACHE_SIZE = 1 << 17, ROWS_PER_CACHE_ENTRY = 8 };

size_t eqf_simulation_column_count(const eqf_simulation *simulation)
{
    return simulation->column_count;
}

size_t eqf_simulation_row_count(const eqf_simulation *simulation)
{
    return simulation->row_count;
}

const char *const *eqf_simulation_names(const eqf_simulation *simulation)
{
    return simulation->names;
}

const double *const *eqf_simulation_columns(const eqf_simulation *simulation)
{
    return (const double *const *)simulation->columns;
}

const char *eqf_simulation_node_name(const eqf_simulation *simulation, size_t number)
{
    const eqf_graph *graph = simulation->graph;
    return graph && number >= 1 && number <= graph->nodes.count ? graph->nodes.items[number - 1] : NULL;
}

double eqf_simulation_error(const eqf_simulation *simulation)
{
    return simulation->error;
}

const char *eqf_simulation_notes(const eqf_simulation *simulation)
{
    return simulation->note_text;
}

eqf_status eqf_simulation_dataset(eqf_dataset **out, const eqf_simulation *s)
{
    EQF_SCRATCH(scratch);
    size_t column_count = s->column_count - s->bound_count;
    eqf_read_options roles = {
        .time = s->is_steady ? NULL : s->names[0],
        .space = eqf_join_strings(s->names + !s->is_steady, s->axis_count - !s->is_steady, ",", scratch),
        .run = s->has_run_column ? s->names[s->axis_count] : NULL,
        .input = s->first_input < column_count
                     ? eqf_join_strings(s->names + s->first_input, column_count - s->first_input, ",", scratch)
                     : NULL,
    };
    return eqf_create_dataset(out, s->names, eqf_simulation_columns(s), column_count, s->row_count, &roles, s->graph);
}

static int choose_precision(const double *column, size_t row_count)
{
    double low = column[0], high = column[0];
    for (size_t i = 0; i < row_count; i++)
        low = EQF_MIN(low, column[i]), high = EQF_MAX(high, column[i]);
    double offset = high > low ? log10(EQF_MAX(-low, high) / (high - low)) : MAX_FAST_DIGITS;
    return SIGNIFICANT_DIGITS + (int)fmin(fmax(offset, 0), 17 - SIGNIFICANT_DIGITS);
}

/* Formatting dominates the run time, and this is ten times as fast as printf. Rare cases fall back to snprintf. */
static char *print_cell(char *out, double value, int digits, const double *powers)
{
    int exponent = (int)floor(ilogb(value) * (M_LN2 / M_LN10)),
        shift = digits - 1 - exponent; /* exponent may be 1 too low */
    if (value == 0 || digits > MAX_FAST_DIGITS || shift < 1 || shift > MAX_EXACT_POWER)
        return out + snprintf(out, CELL_SIZE, "%.*g", digits, value + 0.0);
    uint64_t significand = (uint64_t)(fabs(value) * powers[shift] + 0.5);
    for (; shift && significand % 10 == 0; shift--)
        significand /= 10;
    char text[CELL_SIZE], *end = text + CELL_SIZE, *cursor = end;
    for (int digit_index = 0; significand || digit_index <= shift; digit_index++, significand /= 10) {
        if (digit_index && digit_index == shift)
            *--cursor = '.';
        *--cursor = (char)('0' + significand % 10);
    }
    if (value < 0)
        *--cursor = '-';
    return mempcpy(out, cursor, (size_t)(end - cursor));
}

typedef struct {
    double value;
    char text[CELL_SIZE];
} formatted_number;

/* Coordinates are printed exactly and repeat often, so their text is cached. `cache_size` is a power of two. */
static const char *print_coordinate(formatted_number *cache, size_t cache_size, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    formatted_number *entry = &cache[((bits ^ bits >> 32) * 0x9e3779b97f4a7c15U >> 40) & (cache_size - 1)];
    if (entry->value != value || !*entry->text) {
        EQF_SCRATCH(scratch);
        entry->value = value;
        snprintf(entry->text, CELL_SIZE, "%s", eqf_print_number(value, 0, scratch));
    }
    return entry->text;
}

static eqf_status write_csv(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_simulation *s = context;
    double powers[MAX_EXACT_POWER + 1] = {1}, numbers[2] = {0};
    for (size_t k = 1; k <= MAX_EXACT_POWER; k++)
        powers[k] = 10 * powers[k - 1];
    EQF_NEW(int, digits, s->column_count, scratch);
    size_t cache_size = MIN_CACHE_SIZE; /* grows with a single space axis, whose coordinates would evict each other */
    while (s->axis_count == 2 && cache_size * ROWS_PER_CACHE_ENTRY < s->row_count && cache_size < MAX_CACHE_SIZE)
        cache_size *= 2;
    EQF_NEW(formatted_number, cache, cache_size, scratch);
    EQF_NEW(char, line, s->column_count *(CELL_SIZE + 1), scratch);
    for (size_t c = 0; c < s->column_count; c++) {
        fprintf(out, "%s%c", eqf_escape_csv_cell(s->names[c], scratch), c + 1 < s->column_count ? ',' : '\n');
        digits[c] = choose_precision(s->columns[c], s->row_count);
    }
    const char *labels[2] = {"", ""}; /* of the run and of the node */
    for (size_t row = 0; row < s->row_count; row++) {
        char *end = line;
        for (size_t c = 0; c < s->column_count; c++) {
            double value = s->columns[c][row];
            if (c < s->axis_count)
                end = stpcpy(end, print_coordinate(cache, cache_size, value));
            else if (c >= s->first_field)
                end = print_cell(end, value, digits[c], powers);
            else {
                bool is_node = s->graph && c + 1 == s->first_field;
                if (value != numbers[is_node])
                    labels[is_node] = eqf_escape_csv_cell(
                        (is_node ? s->graph->nodes.items : s->labels)[(size_t)(numbers[is_node] = value) - 1], scratch);
                fwrite_unlocked(line, 1, (size_t)(end - line), out);
                fputs_unlocked(labels[is_node], out);
                end = line;
            }
            *end++ = c + 1 < s->column_count ? ',' : '\n';
        }
        fwrite_unlocked(line, 1, (size_t)(end - line), out);
    }
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_simulation_csv(char **out, const eqf_simulation *simulation)
{
    return eqf_capture_output(out, write_csv, simulation);
}

eqf_status eqf_check_csv_path(const eqf_simulation *table, const char *path)
{
    eqf_simulation empty_table = *table;
    empty_table.row_count = 0;
    char *header;
    EQF_TRY(eqf_simulation_csv(&header, &empty_table));
    eqf_status status = eqf_check_replacement(path, header, strlen(header));
    free(header);
    return status;
}

eqf_status eqf_simulation_print_csv(FILE *out, const eqf_simulation *simulation)
{
    EQF_USE_C_LOCALE();
    return write_csv(out, simulation);
}

eqf_status eqf_simulation_save_csv(const char *path, const eqf_simulation *simulation)
{
    EQF_TRY(eqf_check_csv_path(simulation, path));
    return eqf_stream_to_file(path, write_csv, simulation);
}

eqf_status eqf_simulation_json(char **out, const eqf_simulation *s)
{
    EQF_SCRATCH(scratch);
    json_t *columns = json_object(), *notes = json_array();
    for (size_t c = 0; c < s->column_count; c++)
        scratch->has_failed |=
            json_object_set_new(columns, s->names[c], eqf_create_json_array(s->columns[c], s->row_count)) != 0;
    for (size_t i = 0; i < s->notes.count; i++)
        json_array_append_new(notes, json_string(s->notes.items[i]));
    json_t *document = json_pack("{si ss so so so}", "format", 1, "solver", s->loaded_model.predictor.name,
                                 "solver_error", eqf_create_json_number(s->error), "notes", notes, "columns", columns);
    EQF_TRY(eqf_own_json(scratch, document));
    scratch->has_failed |= s->graph && json_object_set_new(document, "nodes", json_array()) != 0;
    for (size_t i = 0; s->graph && i < s->graph->nodes.count; i++)
        json_array_append_new(json_object_get(document, "nodes"), json_string(s->graph->nodes.items[i]));
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    return eqf_serialize_json(out, document);
}
