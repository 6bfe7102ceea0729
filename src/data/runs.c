#include "data/runs.h"
#include "data/grid.h"
#include "linalg/dense.h"

enum { MIN_TIMESTAMP_GROUPS = 8 };
/* Samples at one time are not replicates if their variance exceeds this fraction of the field's variance. */
static const double MAX_DUPLICATE_VARIANCE = 0.25;

typedef struct {
    eqf_dataset *data;
    const eqf_table *table;
    eqf_roles roles;
    eqf_duplicate_statistics duplicates;
    size_t restart_count;
    bool has_interpolated_times;
    eqf_arena *scratch;
} run_builder;

static bool has_common_field(const eqf_roles *roles, size_t row, size_t other)
{
    for (const eqf_field_role *f = roles->fields; f < roles->fields + roles->field_count; f++)
        if (!isnan(f->column->values[row]) && !isnan(f->column->values[other]))
            return true;
    return false;
}

static eqf_status collect_valid_rows(uint32_t *rows, size_t *row_count, const run_builder *builder)
{
    size_t invalid_count = 0, first = 0;
    const eqf_column *missing_axis = NULL;
    for (size_t row = 0; row < builder->table->row_count; row++) {
        const eqf_column *empty_axis = NULL;
        for (size_t a = 0; a < builder->roles.axis_count; a++)
            empty_axis = isnan(builder->roles.axes[a]->values[row]) ? builder->roles.axes[a] : empty_axis;
        if (!has_common_field(&builder->roles, row, row))
            continue;
        if (!empty_axis)
            rows[(*row_count)++] = (uint32_t)row;
        else if (!invalid_count++)
            first = row, missing_axis = empty_axis;
    }
    if (missing_axis && invalid_count > *row_count)
        return EQF_FAIL(EQF_BAD_INPUT, "line %zu: %s is empty, as in most rows; every sample requires this coordinate",
                        builder->table->first_line + first, missing_axis->header);
    if (missing_axis)
        EQF_DATA_NOTE(builder->data, EQF_READING_NOTE, "%zu row%s with no %s left out%s", invalid_count,
                      invalid_count > 1 ? "s" : "", missing_axis->header,
                      builder->table->is_reshaped
                          ? ""
                          : eqf_format(builder->scratch, ", from line %zu", builder->table->first_line + first));
    return *row_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "the table contains no samples");
}

static const char *format_run_label(const run_builder *builder, size_t row)
{
    const char *label = NULL;
    eqf_arena *arena = &builder->data->arena;
    for (size_t k = 0; k < builder->roles.run_key_count; k++) {
        const eqf_column *key = builder->roles.run_keys[k];
        double value = key->values[row];
        const char *part = isnan(value)                 ? ""
                           : key->kind == EQF_CELL_TEXT ? key->labels.items[(size_t)value]
                                                        : eqf_format(builder->scratch, "%.15g", value);
        label = eqf_format(arena, "%s%s%s", label ? label : "", label ? " " : "", part);
    }
    return label;
}

static size_t find_timestamp_group_end(const double *t, const uint32_t *rows, size_t first, size_t row_count)
{
    size_t end = first + 1;
    while (end < row_count && t[rows[end]] == t[rows[first]])
        end++;
    return end;
}

/* Whether rows with equal timestamps follow the trend between timestamps, as when the clock resolution is too low. */
static bool has_coarse_timestamps(const run_builder *builder, const uint32_t *rows, size_t row_count)
{
    const double *t = builder->roles.axes[0]->values;
    for (const eqf_field_role *f = builder->roles.fields; f < builder->roles.fields + builder->roles.field_count; f++) {
        const double *v = f->column->values;
        double cross_sum = 0, outer_squares = 0, inner_squares = 0;
        size_t group_count = 0;
        for (size_t previous = 0, first = find_timestamp_group_end(t, rows, 0, row_count), end; first < row_count;
             previous = first, first = end) {
            end = find_timestamp_group_end(t, rows, first, row_count);
            if (t[rows[first]] < t[rows[previous]])
                return false;
            if (end == row_count || end - first < 2)
                continue;
            double inner = v[rows[end - 1]] - v[rows[first]], outer = v[rows[end]] - v[rows[first - 1]];
            if (!isnan(inner + outer))
                cross_sum += inner * outer, outer_squares += outer * outer, inner_squares += inner * inner,
                    group_count++;
        }
        if (group_count >= MIN_TIMESTAMP_GROUPS && cross_sum > 0.1 * outer_squares &&
            cross_sum > 0.6 * sqrt(outer_squares * inner_squares))
            return true;
    }
    return false;
}

/* Spaces the rows of each timestamp uniformly up to the next. The first and last groups may be incomplete. */
static void interpolate_timestamps(double *out, const double *t, const uint32_t *rows, size_t row_count)
{
    size_t second = find_timestamp_group_end(t, rows, 0, row_count),
           third = find_timestamp_group_end(t, rows, second, row_count);
    double step = (t[rows[third]] - t[rows[second]]) / (double)(third - second);
    for (size_t i = 0; i < second; i++)
        out[rows[i]] = t[rows[second]] - (double)(second - i) * step;
    for (size_t first = second, end; first < row_count; first = end) {
        end = find_timestamp_group_end(t, rows, first, row_count);
        double group_step = end < row_count ? (t[rows[end]] - t[rows[first]]) / (double)(end - first) : step;
        step = group_step < 2.5 * step ? group_step : step; /* otherwise a gap follows */
        for (size_t i = first; i < end; i++)
            out[rows[i]] = t[rows[first]] + (double)(i - first) * step;
    }
}

static eqf_status add_run(run_builder *builder, const uint32_t *rows, size_t row_count, const char *label)
{
    eqf_roles roles = builder->roles;
    eqf_column time = *roles.axes[0];
    EQF_SCRATCH(scratch);
    if (rows && roles.axis_count == 1 && has_coarse_timestamps(builder, rows, row_count)) {
        EQF_ALLOC(time.values, rows[row_count - 1] + 1, scratch);
        interpolate_timestamps(time.values, roles.axes[0]->values, rows, row_count);
        roles.axes[0] = &time;
        builder->has_interpolated_times = true;
    }
    eqf_run run = {.label = label};
    EQF_TRY(eqf_build_run_grid(&run, &builder->duplicates, builder->data, &roles, rows, row_count));
    EQF_PUSH(builder->data->runs, builder->data->run_count, &builder->data->arena, run);
    return EQF_OK;
}

/* Whether `row` resets time into the segment that began at `first`, and measures the same fields again. */
static bool is_time_reset(const eqf_roles *roles, size_t first, size_t previous, size_t row, double direction)
{
    const double *t = roles->axes[0]->values;
    double elapsed = direction * (t[previous] - t[first]), decrease = direction * (t[previous] - t[row]);
    for (size_t a = 1; a < roles->axis_count; a++)
        if (roles->axes[a]->values[row] != roles->axes[a]->values[first] || t[row] != t[first])
            return false;
    return elapsed > 0 && decrease > elapsed / 2 &&
           (has_common_field(roles, first, row) || has_common_field(roles, previous, row));
}

/* Whether the segment from `row` overlaps the preceding times; otherwise it is only out of order. */
static bool has_time_overlap(const double *t, const uint32_t *rows, size_t row, size_t row_count, double start_time,
                             double direction)
{
    size_t last = row;
    while (last + 1 < row_count && direction * (t[rows[last + 1]] - t[rows[last]]) >= 0)
        last++;
    return direction * (t[rows[last]] - start_time) > 0 || t[rows[row]] == start_time;
}

static eqf_status add_run_segments(run_builder *builder, const uint32_t *rows, size_t row_count)
{
    const double *t = builder->roles.axes[0]->values;
    const char *label = format_run_label(builder, rows[0]);
    bool can_reset = builder->roles.axis_count > 1 || eqf_is_time_ordered(t, rows, row_count);
    size_t first = 0;
    double direction = 0;
    for (size_t i = 1; i < EQF_MIN(row_count, 2 * MIN_TIMESTAMP_GROUPS) || (!direction && i < row_count); i++)
        direction += (t[rows[i]] > t[rows[i - 1]]) - (t[rows[i]] < t[rows[i - 1]]);
    direction = direction < -1 || (direction < 0 && builder->roles.axis_count > 1) ? -1 : 1;
    for (size_t i = 1; can_reset && i < row_count; i++)
        if (direction * (t[rows[i]] - t[rows[i - 1]]) < 0 &&
            is_time_reset(&builder->roles, rows[first], rows[i - 1], rows[i], direction) &&
            (i - first > 3 || t[rows[i]] == t[rows[first]]) &&
            has_time_overlap(t, rows, i, row_count, t[rows[first]], direction)) {
            EQF_TRY(add_run(builder, rows + first, i - first, label));
            builder->restart_count++;
            first = i;
        }
    return add_run(builder, rows + first, row_count - first, label);
}

static eqf_status report_duplicates(const run_builder *builder, const uint32_t *rows, size_t row_count)
{
    const char *time = builder->roles.axes[0]->header;
    if (builder->restart_count)
        EQF_DATA_NOTE(builder->data, EQF_READING_NOTE, "%s starts again %zu time%s, and a new run with it", time,
                      builder->restart_count, builder->restart_count > 1 ? "s" : "");
    if (builder->has_interpolated_times)
        EQF_DATA_NOTE(
            builder->data, EQF_READING_NOTE,
            "%s is stamped more coarsely than the samples were taken, so each stamp's rows were spread evenly", time);
    for (size_t f = 0; builder->duplicates.count > row_count / 50 && f < builder->roles.field_count; f++) {
        const double *v = builder->roles.fields[f].column->values;
        double mean = 0, sum_squares = 0, present_count = 0;
        for (size_t i = 0; i < row_count; i++)
            if (!isnan(v[rows[i]])) {
                double delta = v[rows[i]] - mean;
                mean += delta / ++present_count;
                sum_squares += delta * (v[rows[i]] - mean);
            }
        if (builder->duplicates.sum_squares[f] * present_count >
            MAX_DUPLICATE_VARIANCE * sum_squares * (double)builder->duplicates.count)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "%zu rows duplicate a value of %s%s with inconsistent values of %s; specify the "
                            "distinguishing column with --run or --space",
                            builder->duplicates.count, time, builder->roles.axis_count > 1 ? " and a position" : "",
                            builder->roles.fields[f].column->header);
    }
    if (builder->duplicates.count)
        EQF_DATA_NOTE(builder->data, EQF_READING_NOTE,
                      "%zu row%s a value of %s%s, and repeats were averaged; if they are other runs or positions, say "
                      "--run or --space",
                      builder->duplicates.count, builder->duplicates.count > 1 ? "s repeat" : " repeats", time,
                      builder->roles.axis_count > 1 ? " and a position" : "");
    return EQF_OK;
}

/* Stable counting sort of the rows by run. ends[r] is the end index of run r. */
static eqf_status group_rows(size_t **ends, size_t *run_count, uint32_t *rows, size_t row_count,
                             const run_builder *builder)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(uint32_t, ids, row_count, scratch);
    uint32_t *unsorted;
    for (size_t k = 0; k < builder->roles.run_key_count; k++)
        EQF_TRY(eqf_refine_groups(ids, run_count, builder->roles.run_keys[k]->values, rows, row_count));
    EQF_CLONE(unsorted, rows, row_count, scratch);
    EQF_ALLOC(*ends, *run_count + 1, builder->scratch);
    for (size_t i = 0; i < row_count; i++)
        (*ends)[ids[i] + 1]++;
    for (size_t r = 0; r < *run_count; r++)
        (*ends)[r + 1] += (*ends)[r];
    for (size_t i = 0; i < row_count; i++)
        rows[(*ends)[ids[i]]++] = unsorted[i];
    return EQF_OK;
}

/* Without their empty rows, runs that hold only initial and boundary values would be taken for scattered samples. Adds
 * them, and sets *is_added, if each is an ordered grid with values in its first and last rows. */
static eqf_status add_sparse_grids(bool *is_added, run_builder *builder)
{
    size_t row_count = builder->table->row_count, run_count = 1, *ends = &row_count, shape[EQF_MAX_AXES];
    EQF_NEW(uint32_t, rows, row_count, builder->scratch);
    for (size_t row = 0; row < row_count; row++)
        rows[row] = (uint32_t)row;
    EQF_TRY(group_rows(&ends, &run_count, rows, row_count, builder));
    for (size_t r = 0, first = 0; r < run_count; first = ends[r++])
        if (rows[first] != first || rows[ends[r] - 1] != ends[r] - 1 ||
            !has_common_field(&builder->roles, first, ends[r] - 1) ||
            !eqf_is_ordered_grid(shape, &builder->roles, first, ends[r] - first))
            return EQF_OK;
    *is_added = true;
    for (size_t r = 0, first = 0; r < run_count; first = ends[r++])
        EQF_TRY(add_run(builder, rows + first, ends[r] - first, format_run_label(builder, rows[first])));
    return EQF_OK;
}

eqf_status eqf_add_runs(eqf_dataset *data, const eqf_table *table, const eqf_roles *roles)
{
    EQF_SCRATCH(scratch);
    run_builder builder = {data, table, *roles, .scratch = scratch};
    EQF_ALLOC(builder.duplicates.sum_squares, roles->field_count, scratch);
    bool has_valid_end_rows =
        has_common_field(roles, 0, 0) && has_common_field(roles, table->row_count - 1, table->row_count - 1);
    if (roles->grid_shape[0] && (roles->axis_count > 1 || has_valid_end_rows))
        return add_run(&builder, NULL, table->row_count, NULL);
    size_t row_count = 0, run_count = 1, *ends = &row_count;
    EQF_NEW(uint32_t, rows, table->row_count, scratch);
    EQF_TRY(collect_valid_rows(rows, &row_count, &builder));
    bool is_added = false;
    if (roles->run_key_count && roles->axis_count > 1 && table->row_count > EQF_MAX_CELLS_PER_SAMPLE * row_count)
        EQF_TRY(add_sparse_grids(&is_added, &builder));
    if (is_added)
        return EQF_OK;
    if (roles->run_key_count)
        EQF_TRY(group_rows(&ends, &run_count, rows, row_count, &builder));
    for (size_t r = 0, first = 0; r < run_count; first = ends[r++])
        EQF_TRY(add_run_segments(&builder, rows + first, ends[r] - first));
    return report_duplicates(&builder, rows, row_count);
}
