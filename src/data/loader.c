/* Conversion of tables to a dataset: the public entry points, and the steps that span all input files. */
#include "base/allocation.h"
#include "data/grid.h"
#include "data/node_runs.h"
#include "data/preprocess.h"
#include "data/runs.h"
#include "data/screening.h"
#include "data/summary.h"
#include "data/symbols.h"
#include "data/window.h"
#include "table/names.h"
#include "table/reader.h"

#include <strings.h>

enum { MAX_NOTES = 20 };
/* Times are timestamps if origin / duration exceeds MIN_ORIGIN_RATIO, or exceeds 10 with origin > MIN_EPOCH_TIME. */
static const double MIN_ORIGIN_RATIO = 1e4, MIN_EPOCH_TIME = 1e8;

typedef struct {
    eqf_dataset *data;
    const eqf_read_options *options;
    const char **field_names; /* without units */
    bool has_dates;
} dataset_builder;

static const char *copy_string(const char *text, eqf_dataset *data)
{
    return text ? eqf_format(&data->arena, "%s", text) : NULL;
}

/* The root mean square of the positive entries of an error column. */
static double compute_rms_error(const eqf_column *errors, size_t row_count)
{
    double sum_squares = 0, count = 0;
    for (size_t row = 0; row < row_count; row++)
        if (errors->values[row] > 0)
            sum_squares += errors->values[row] * errors->values[row], count++;
    return count > 0 ? sqrt(sum_squares / count) : 0;
}

static eqf_status initialize_variables(dataset_builder *builder, const eqf_roles *roles, size_t row_count)
{
    eqf_dataset *data = builder->data;
    data->axis_count = roles->axis_count;
    data->field_count = roles->field_count;
    data->is_steady = roles->is_steady;
    builder->has_dates = roles->axes[0]->kind >= EQF_CELL_DATE;
    memcpy(data->variables.axes, roles->axis_letters, sizeof roles->axis_letters);
    for (size_t a = 0; a < roles->axis_count; a++) {
        data->axis_columns[a] = copy_string(roles->axes[a]->header, data);
        data->axis_units[a] = copy_string(roles->axes[a]->unit, data);
    }
    EQF_ALLOC(data->fields, roles->field_count, &data->arena);
    EQF_ALLOC(builder->field_names, roles->field_count, &data->arena);
    for (size_t f = 0; f < roles->field_count; f++) {
        const eqf_field_role *role = &roles->fields[f];
        double error = role->error ? compute_rms_error(role->error, row_count) : 0;
        if (role->error && !isnormal(error))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "error column %s has no positive values; exclude it with --fields and --errors ''",
                            role->error->header);
        data->fields[f] = (eqf_field){copy_string(role->column->header, data), copy_string(role->column->unit, data),
                                      role->is_input, .noise = {.sigma = error, .is_user_specified = role->error}};
        builder->field_names[f] = copy_string(role->column->name, data);
    }
    return eqf_assign_field_symbols(data, builder->field_names);
}

static eqf_status check_unit(const eqf_column *column, const char *expected_unit)
{
    if (!column->unit || !expected_unit || !strcmp(column->unit, expected_unit))
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_INPUT, "column %s has unit %s, but unit %s in the first file; convert one of them",
                    column->name, column->unit, expected_unit);
}

/* Permutes the fields of a subsequent file into the order of the first file. */
static eqf_status match_fields(eqf_roles *roles, const dataset_builder *builder, eqf_arena *arena)
{
    const eqf_dataset *data = builder->data;
    eqf_field_role *unmatched = roles->fields;
    EQF_ALLOC(roles->fields, data->field_count, arena);
    if (strcmp(roles->axis_letters, data->variables.axes) != 0)
        return EQF_FAIL(EQF_BAD_INPUT, "axes %s differ from the axes %s of the first file; specify --space",
                        roles->axis_letters, data->variables.axes);
    if (roles->is_steady != data->is_steady)
        return EQF_FAIL(EQF_BAD_INPUT, "only one of this file and the first has a time column");
    for (size_t a = 0; a < data->axis_count; a++)
        EQF_TRY(check_unit(roles->axes[a], data->axis_units[a]));
    for (int is_exact = 1; is_exact >= 0; is_exact--)
        for (size_t f = 0; f < data->field_count; f++)
            for (size_t k = 0; k < roles->field_count && !roles->fields[f].column; k++)
                if (unmatched[k].column &&
                    (is_exact ? !strcmp(unmatched[k].column->header, data->fields[f].column)
                              : !strcasecmp(unmatched[k].column->name, builder->field_names[f]))) {
                    EQF_TRY(check_unit(unmatched[k].column, data->fields[f].unit));
                    roles->fields[f] = unmatched[k];
                    unmatched[k].column = NULL;
                }
    bool is_match = roles->field_count == data->field_count;
    for (size_t f = 0; is_match && f < data->field_count; f++)
        is_match = roles->fields[f].column && !roles->fields[f].error == !data->fields[f].noise.is_user_specified;
    return is_match
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "the columns differ from those of the first file; select them with --fields");
}

/* The node is inferred as a space axis, which stays in roles->axes[1] but is not counted. */
static eqf_status infer_roles(eqf_roles *roles, eqf_table *table, const dataset_builder *builder, eqf_arena *arena)
{
    eqf_dataset *data = builder->data;
    eqf_read_options options = *builder->options;
    if (options.graph && !data->graph)
        EQF_TRY(eqf_read_graph(&data->graph, options.graph, &data->arena));
    if (options.graph)
        EQF_TRY(eqf_number_nodes(table, data->graph, &data->arena));
    options.space = data->graph ? EQF_NODE_COLUMN : options.space;
    EQF_TRY(eqf_reshape_table(table, &options));
    EQF_TRY(eqf_infer_roles(roles, table, &options, arena));
    if (data->graph && roles->is_steady)
        return EQF_FAIL(EQF_BAD_INPUT, "--graph requires a time column; specify --time or --sample-interval");
    if (data->graph)
        roles->axis_count = 1, roles->axis_letters[1] = 0;
    return EQF_OK;
}

static eqf_status add_table(dataset_builder *builder, eqf_table *table, bool has_multiple_files)
{
    EQF_SCRATCH(scratch);
    eqf_dataset *data = builder->data;
    eqf_roles roles;
    size_t first_run = data->run_count;
    EQF_TRY(infer_roles(&roles, table, builder, scratch));
    EQF_TRY(data->fields ? match_fields(&roles, builder, scratch)
                         : initialize_variables(builder, &roles, table->row_count));
    for (size_t i = 0; i < table->notes.count; i++) {
        const char *note = table->notes.items[i];
        if (has_multiple_files && strstr(note, "line "))
            EQF_DATA_NOTE(data, EQF_READING_NOTE, "%s: %s", table->source, note);
        else
            EQF_DATA_NOTE(data, EQF_READING_NOTE, "%s", note);
    }
    EQF_TRY((data->graph ? eqf_add_node_runs : eqf_add_runs)(data, table, &roles));
    for (eqf_run *run = data->runs + first_run; has_multiple_files && run < data->runs + data->run_count; run++)
        run->label =
            eqf_format(&data->arena, "%s%s%s", table->source, run->label ? " " : "", run->label ? run->label : "");
    return EQF_OK;
}

static eqf_status set_units(const dataset_builder *builder)
{
    EQF_SCRATCH(scratch);
    eqf_dataset *data = builder->data;
    eqf_strings pairs;
    EQF_TRY(eqf_split_string(&pairs, builder->options->units, ',', scratch));
    for (size_t i = 0; i < pairs.count; i++) {
        const char *equals = strchr(pairs.items[i], '=');
        if (!equals)
            return EQF_FAIL(EQF_BAD_CALL, "--units '%s' is not of the form x=m", pairs.items[i]);
        const char *name = eqf_format(scratch, "%.*s", (int)(equals - pairs.items[i]), pairs.items[i]);
        size_t axis = eqf_find_axis(data, name), f = eqf_find_string(data->variables.fields, data->field_count, name);
        f = f < data->field_count ? f : eqf_find_string(builder->field_names, data->field_count, name);
        if (f == data->field_count && axis == data->axis_count)
            return EQF_FAIL(EQF_BAD_INPUT, "--units: '%s' is not a field or an axis", name);
        *(f < data->field_count ? &data->fields[f].unit : &data->axis_units[axis]) =
            eqf_sanitize_cell_text(equals + 1, &data->arena);
    }
    return EQF_OK;
}

/* Subtracts the earliest time from large timestamps, whose differences would lose precision. */
static eqf_status shift_time_origin(eqf_dataset *data, bool has_dates)
{
    double origin = INFINITY, duration = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        origin = fmin(origin, run->axes[0].coords[0]);
        duration = fmax(duration, run->axes[0].coords[run->axes[0].count - 1] - run->axes[0].coords[0]);
    }
    if (!has_dates &&
        !(duration > 0 && origin > duration * (origin > MIN_EPOCH_TIME && duration > 1 ? 10 : MIN_ORIGIN_RATIO)))
        return EQF_OK;
    data->time_origin = origin;
    for (eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->axes[0].count; i++)
            ((double *)run->axes[0].coords)[i] -= origin;
    if (has_dates)
        EQF_DATA_NOTE(data, EQF_READING_NOTE, "t counts %s from the earliest %s",
                      *data->axis_units[0] == 'd' ? "days" : "seconds", data->axis_columns[0]);
    else
        EQF_DATA_NOTE(data, EQF_READING_NOTE, "t counts from %s = %.15g", data->axis_columns[0], origin);
    return EQF_OK;
}

static bool is_field_missing(const eqf_run *run, size_t f)
{
    size_t i = 0;
    while (i < run->size && eqf_get_weight(run, f, i) == 0)
        i++;
    return i == run->size;
}

/* Drops runs in which a field is entirely missing, or that have one time point while others have more. */
static eqf_status drop_incomplete_runs(eqf_dataset *data)
{
    size_t max_length = 0, kept_count = 0, count = data->run_count;
    const char *missing_column = NULL;
    for (size_t r = 0; r < count; r++)
        max_length = EQF_MAX(max_length, data->runs[r].axes[0].count);
    for (const eqf_run *run = data->runs; run < data->runs + count; run++) {
        size_t f = 0;
        while (f < data->field_count && !is_field_missing(run, f))
            f++;
        missing_column = f < data->field_count ? data->fields[f].column : missing_column;
        if (f == data->field_count && run->axes[0].count >= EQF_MIN(max_length, 2))
            data->runs[kept_count++] = *run;
    }
    if (!(data->run_count = kept_count))
        return EQF_FAIL(EQF_BAD_INPUT, "every run is missing a field, such as %s; select fields with --fields",
                        missing_column);
    if (kept_count < count)
        EQF_DATA_NOTE(data, EQF_READING_NOTE, "%zu of %zu runs left out, for %s%s", count - kept_count, count,
                      missing_column ? "having no value of " : "having a single time",
                      missing_column ? missing_column : "");
    return EQF_OK;
}

static eqf_status deduplicate_notes(eqf_dataset *data)
{
    eqf_data_notes notes = data->notes;
    size_t omitted_count = 0;
    data->notes = (eqf_data_notes){0};
    for (const eqf_data_note *note = notes.items; note && note < notes.items + notes.count; note++) {
        size_t index = 0;
        while (index < data->notes.count && strcmp(data->notes.items[index].text, note->text) != 0)
            index++;
        if (index == MAX_NOTES)
            omitted_count++;
        else if (index == data->notes.count)
            EQF_PUSH(data->notes.items, data->notes.count, &data->arena, *note);
    }
    if (omitted_count)
        EQF_DATA_NOTE(data, EQF_PREPROCESSING_NOTE, "%zu more notes on the table are not shown", omitted_count);
    return EQF_OK;
}

static eqf_status finalize_dataset(const dataset_builder *builder)
{
    eqf_dataset *data = builder->data;
    if (builder->has_dates) /* the window refers to the times as reported to the user */
        EQF_TRY(shift_time_origin(data, true));
    EQF_TRY(eqf_apply_window(data, builder->options->window));
    if (!builder->has_dates)
        EQF_TRY(shift_time_origin(data, false));
    EQF_TRY(set_units(builder));
    EQF_TRY(drop_incomplete_runs(data));
    if (data->graph)
        EQF_TRY(eqf_check_node_runs(data));
    for (eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t a = 0; a < data->axis_count; a++)
            EQF_TRY(eqf_regularize_axis(&run->axes[a], a ? 0 : data->time_origin, &data->arena));
    if (!builder->options->fields && !data->is_scattered)
        EQF_TRY(eqf_remove_redundant_fields(data));
    EQF_TRY(eqf_mark_constant_fields(data));
    data->keeps_outliers = builder->options->keep_spikes;
    EQF_TRY(eqf_preprocess_dataset(data));
    EQF_TRY(deduplicate_notes(data));
    data->summary = eqf_format_dataset_summary(data);
    return EQF_CHECK_ARENA(&data->arena);
}

static eqf_status check_choice(const char *value, const char *option, const char *first_choice,
                               const char *second_choice)
{
    if (!value || !strcmp(value, first_choice) || !strcmp(value, second_choice))
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_CALL, "--%s must be %s or %s, not '%s'", option, first_choice, second_choice, value);
}

static eqf_status check_options(const eqf_read_options *options)
{
    EQF_TRY(check_choice(options->decimal, "decimal", "point", "comma"));
    EQF_TRY(check_choice(options->dates, "dates", "dmy", "mdy"));
    if (options->skip_rows < 0)
        return EQF_FAIL(EQF_BAD_CALL, "--skip-rows must not be negative, but is %d", options->skip_rows);
    if (options->sample_interval < 0 || !isfinite(options->sample_interval * EQF_MAX_ROWS))
        return EQF_FAIL(EQF_BAD_CALL, "--sample-interval must be positive and finite, not %g",
                        options->sample_interval);
    if (options->sample_interval > 0 && options->time)
        return EQF_FAIL(EQF_BAD_CALL, "--sample-interval conflicts with --time %s", options->time);
    if (options->graph && ((options->space && *options->space) || options->positions))
        return EQF_FAIL(EQF_BAD_CALL, "--graph %s conflicts with --space and --positions", options->graph);
    if (options->positions && options->wide && strcmp(options->wide, "space") != 0)
        return EQF_FAIL(EQF_BAD_CALL, "--positions conflicts with --wide %s", options->wide);
    return EQF_OK;
}

static void release_table(eqf_table *table)
{
    eqf_release_arena(&table->arena);
}

static eqf_status read_files(eqf_dataset *data, const char *const *paths, size_t path_count,
                             const eqf_read_options *options)
{
    EQF_BEGIN_CALL(NULL, 0);
    dataset_builder builder = {.data = data, .options = options};
    if (!path_count)
        return EQF_FAIL(EQF_BAD_CALL, "no input file was specified");
    EQF_TRY(check_options(options));
    for (size_t i = 0; i < path_count; i++) {
        __attribute__((cleanup(release_table))) eqf_table table = {0};
        EQF_TRY(eqf_read_table(&table, paths[i], options));
        EQF_TRY_AT(add_table(&builder, &table, path_count > 1), "%s", table.source);
        if (!i)
            data->source =
                eqf_format(&data->arena, path_count > 1 ? "%s and %zu more" : "%s", table.source, path_count - 1);
    }
    EQF_TRY_AT(finalize_dataset(&builder), "%s", data->source);
    return EQF_OK;
}

static eqf_status read_columns(eqf_dataset *data, const char *const *names, const double *const *columns,
                               size_t column_count, size_t row_count, const eqf_read_options *options)
{
    EQF_BEGIN_CALL(NULL, 0);
    dataset_builder builder = {.data = data, .options = options};
    EQF_TRY(check_options(options));
    if (options->skip_rows)
        return EQF_FAIL(EQF_BAD_CALL, "--skip-rows %d applies to files, not to columns in memory", options->skip_rows);
    if (!column_count || !row_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples: %zu rows, %zu columns", row_count, column_count);
    if (column_count > EQF_MAX_COLUMNS || row_count > EQF_MAX_ROWS)
        return EQF_FAIL(EQF_BAD_INPUT, "table size %zu x %zu exceeds the limit of %d rows or %d columns", row_count,
                        column_count, EQF_MAX_ROWS, EQF_MAX_COLUMNS);
    __attribute__((cleanup(release_table))) eqf_table table = {
        .source = data->source = "table", .column_count = column_count, .row_count = row_count, .first_line = 1};
    EQF_ALLOC(table.columns, column_count, &table.arena);
    for (size_t c = 0; c < column_count; c++) {
        table.columns[c].values = (double *)columns[c];
        EQF_TRY(eqf_set_column_header(&table.columns[c], names[c], c, &table.arena));
        for (size_t row = 0; row < row_count; row++)
            if (isinf(columns[c][row]))
                return EQF_FAIL(EQF_BAD_INPUT, "row %zu of column %s is not finite", row + 1, table.columns[c].header);
    }
    EQF_TRY(add_table(&builder, &table, false));
    return finalize_dataset(&builder);
}

static eqf_status free_on_error(eqf_dataset **out, eqf_status status)
{
    if (status != EQF_OK) {
        eqf_dataset_free(*out);
        *out = NULL;
    }
    return status;
}

static const eqf_read_options default_options;

eqf_status eqf_dataset_read(eqf_dataset **out, const char *const *paths, size_t count, const eqf_read_options *options)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    return free_on_error(out,
                         EQF_CHECK_ALLOCATIONS(read_files(*out, paths, count, options ? options : &default_options)));
}

eqf_status eqf_create_dataset(eqf_dataset **out, const char *const *names, const double *const *columns,
                              size_t column_count, size_t row_count, const eqf_read_options *options,
                              const eqf_graph *graph)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_status status = graph ? eqf_copy_graph(&(*out)->graph, graph, &(*out)->arena) : EQF_OK;
    return free_on_error(
        out,
        status ? status : EQF_CHECK_ALLOCATIONS(read_columns(*out, names, columns, column_count, row_count, options)));
}

eqf_status eqf_dataset_from_columns(eqf_dataset **out, const char *const *names, const double *const *columns,
                                    size_t count, size_t row_count, const eqf_read_options *options)
{
    return eqf_create_dataset(out, names, columns, count, row_count, options ? options : &default_options, NULL);
}
