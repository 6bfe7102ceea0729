#include "neural/sequence/time_grid.h"
#include "discretize/stencil.h"

/* Times within this fraction of a step are equal, as rounded timestamps are. */
static const double TIME_TOLERANCE = 0.05;
/* A larger node count indicates that the time units differ from those of the training data. */
static const double MAX_NODE_COUNT = 5e6;
enum { MEASUREMENT_STENCIL_WIDTH = 4 };

eqf_status eqf_view_sample_series(eqf_sample_series *out, const eqf_sequence_model *model, const eqf_dataset *data,
                                  size_t r, size_t first, size_t count, eqf_arena *arena)
{
    const eqf_run *run = &data->runs[r];
    const eqf_variables *variables = &model->variables.variables;
    *out = (eqf_sample_series){{run->axes[0].coords + first, count}, .input_times = run->axes[0]};
    EQF_ALLOC(out->values, variables->field_count, arena);
    EQF_ALLOC(out->weights, variables->field_count, arena);
    for (size_t f = 0; f < variables->field_count; f++) {
        size_t column = eqf_find_string(data->variables.fields, data->field_count, variables->fields[f]);
        bool is_input = f >= model->variables.field_count;
        if (column == data->field_count && is_input)
            return EQF_FAIL(EQF_BAD_INPUT, "the data has no column for the input %s", variables->fields[f]);
        if (column == data->field_count)
            continue;
        out->values[f] = run->values[column] + (is_input ? 0 : first);
        out->weights[f] = run->weights[column] ? run->weights[column] + first : NULL;
    }
    return EQF_OK;
}

static double standardize_value(const eqf_sequence_model *model, size_t variable, double value)
{
    return (value - model->variables.scalings[variable].center) / model->variables.scalings[variable].scale;
}

static void write_measurements(double *out, const eqf_sequence_model *model, const eqf_sample_series *series, double t,
                               bool is_uniform)
{
    size_t nearest = eqf_find_nearest_index(series->times, t), field_count = model->variables.field_count;
    double distance = fabs(series->times.coords[nearest] - t) / model->step;
    eqf_stencil stencil = {1, {nearest}, {1}};
    if (distance > (is_uniform ? 0.5 : 0))
        return;
    if (distance > TIME_TOLERANCE)
        eqf_compute_stencil(&stencil, series->times, 0, t, 0, MEASUREMENT_STENCIL_WIDTH);
    for (size_t f = 0; f < field_count; f++) {
        if (!series->values[f])
            continue;
        out[field_count + f] = series->weights[f] ? fabsf(series->weights[f][nearest]) : 1;
        if (out[field_count + f] > 0)
            out[f] = standardize_value(model, f, eqf_apply_stencil(&stencil, series->values[f], 1));
    }
}

static eqf_status append_node(eqf_time_grid *grid, const eqf_sequence_model *model, const eqf_sample_series *series,
                              double t, double interval, bool is_uniform, eqf_arena *arena)
{
    size_t field_count = model->variables.field_count, input_count = model->variables.input_count;
    EQF_NEW(double, record, 1 + 3 * input_count + 2 * field_count, arena);
    record[0] = interval / model->time_scale;
    for (size_t k = 0; input_count && k < 3; k++) {
        eqf_stencil stencil;
        eqf_compute_stencil(&stencil, series->input_times, 0, t + interval * (double)k / 2, 0, EQF_TIME_STENCIL_WIDTH);
        for (size_t f = field_count; f < field_count + input_count; f++)
            record[1 + k * input_count + f - field_count] =
                standardize_value(model, f, eqf_apply_stencil(&stencil, series->values[f], 1));
    }
    write_measurements(record + 1 + 3 * input_count, model, series, t, is_uniform);
    size_t count = grid->node_count;
    EQF_PUSH(grid->times, count, arena, t);
    EQF_PUSH(grid->records, grid->node_count, arena, record);
    return EQF_OK;
}

eqf_status eqf_append_segment(eqf_time_grid *grid, const eqf_sequence_model *model, const eqf_sample_series *series,
                              bool is_uniform, eqf_arena *arena)
{
    const double *times = series->times.coords;
    double span = eqf_get_axis_extent(series->times);
    if (!(span / model->step < MAX_NODE_COUNT))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the network's step size %g requires more than %g steps over this time span; check that the "
                        "time units match the training data",
                        model->step, MAX_NODE_COUNT);
    double uniform_ends[] = {times[0], times[0] + model->step * fmax(1, ceil(span / model->step - TIME_TOLERANCE))};
    eqf_axis knots = is_uniform ? (eqf_axis){uniform_ends, 2} : series->times;
    size_t first = grid->node_count;
    for (const double *t = knots.coords; t + 1 < knots.coords + knots.count; t++) {
        size_t step_count = (size_t)fmax(1, ceil((t[1] - t[0]) / model->step - TIME_TOLERANCE));
        double interval = (t[1] - t[0]) / (double)step_count;
        for (size_t k = 0; k < step_count; k++)
            EQF_TRY(append_node(grid, model, series, t[0] + (double)k * interval, interval, is_uniform, arena));
    }
    EQF_TRY(append_node(grid, model, series, knots.coords[knots.count - 1], 0, is_uniform, arena));
    EQF_PUSH(grid->segments, grid->segment_count, arena, (eqf_node_range){first, .count = grid->node_count - first});
    return EQF_OK;
}

eqf_interval_batch eqf_record_intervals(eqf_tape *tape, const eqf_sequence_model *model, const eqf_time_grid *grid,
                                        eqf_node_list nodes)
{
    size_t m = model->variables.field_count, q = model->variables.input_count, row_counts[] = {1, q, q, q, m, m};
    eqf_tensor *parts[EQF_COUNT(row_counts)];
    for (size_t k = 0, offset = 0; k < EQF_COUNT(parts); offset += row_counts[k++]) {
        parts[k] = eqf_record_constant(tape, NULL, row_counts[k], nodes.count);
        for (size_t i = 0; i < parts[k]->row_count; i++)
            for (size_t j = 0; j < nodes.count; j++)
                parts[k]->values[i * nodes.count + j] = grid->records[eqf_get_node(nodes, j)][offset + i];
    }
    return (eqf_interval_batch){parts[0], {parts[1], parts[2], parts[3]}, parts[4], parts[5]};
}

eqf_tensor *eqf_record_node_values(eqf_tape *tape, eqf_matrix table, eqf_node_list nodes)
{
    eqf_tensor *values = eqf_record_variable(tape, NULL, table.column_count, nodes.count);
    for (size_t j = 0; j < values->column_count; j++)
        for (size_t i = 0; i < table.column_count; i++)
            values->values[i * nodes.count + j] = EQF_AT(table, eqf_get_node(nodes, j), i);
    return values;
}

eqf_status eqf_list_windows(size_t **out, size_t *count, const eqf_time_grid *grid, size_t length, eqf_arena *arena)
{
    *out = NULL, *count = 0;
    for (const eqf_node_range *segment = grid->segments; segment < grid->segments + grid->segment_count; segment++)
        for (size_t k = 0; k + length <= segment->count; k++)
            EQF_PUSH(*out, *count, arena, segment->first + k);
    return EQF_OK;
}
