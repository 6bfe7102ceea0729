/* Initial-boundary value problems from a dataset. */
#include "discretize/problem_from_data.h"
#include "discretize/stencil.h"

static double compute_relative_noise(const eqf_field *field)
{
    return eqf_is_noisy(field) ? field->noise.sigma / field->stddev : 0;
}

static eqf_status copy_grid(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                            const eqf_run *run, eqf_arena *arena)
{
    *out = (eqf_problem){.signature = *signature,
                         .axis_count = data->axis_count,
                         .snapshot_size = eqf_get_snapshot_size(run),
                         .label = run->label,
                         .graph_data = data->graph_data,
                         .run = (size_t)(run - data->runs)};
    if (strlen(signature->variables.axes) != data->axis_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the model's axes are '%s', and the data's are '%s'; see --space",
                        signature->variables.axes, data->variables.axes);
    for (size_t a = 0; a < data->axis_count; a++) {
        out->axes[a] = run->axes[a];
        out->boundary_width[a] = a ? signature->boundary_width[a] : 0;
        if (a && run->axes[a].count < EQF_MAX(2 * out->boundary_width[a] + 1, 2))
            return EQF_FAIL(EQF_BAD_INPUT, "%s has %zu values, which leaves no interior point between the boundaries",
                            data->axis_columns[a], run->axes[a].count);
    }
    size_t measured_count = 0;
    EQF_ALLOC(out->fields, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        bool is_measured = eqf_find_measured_field(signature, f, data) < data->field_count;
        if (!is_measured && signature->orders[f] == EQF_EXOGENOUS)
            return EQF_FAIL(EQF_BAD_INPUT, "the data has no column for the input %s", signature->variables.fields[f]);
        measured_count += is_measured && signature->orders[f] != EQF_EXOGENOUS;
        for (size_t a = 1; a < data->axis_count; a++)
            out->fields[f].boundaries[a][0].kind = out->fields[f].boundaries[a][1].kind = EQF_MEASURED;
        for (int time_order = 0; time_order < eqf_count_initial_values(signature, f); time_order++)
            EQF_ALLOC(out->fields[f].initial[time_order], out->snapshot_size, arena);
    }
    if (!measured_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the data has no column %s; its fields are %s%s", signature->variables.fields[0],
                        eqf_join_strings(data->variables.fields, data->field_count, ", ", arena),
                        data->axis_count > 1 && !signature->variables.axes[1]
                            ? "; if its columns were taken for positions, give --wide fields"
                            : "");
    return EQF_OK;
}

eqf_status eqf_create_input_problem(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data, size_t r,
                                    eqf_arena *arena)
{
    EQF_TRY(copy_grid(out, signature, data, &data->runs[r], arena));
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] == EQF_EXOGENOUS)
            out->fields[f].values = data->runs[r].values[eqf_find_measured_field(signature, f, data)];
    return EQF_OK;
}

static eqf_status require_initial_profiles(const eqf_signature *signature, const eqf_dataset *data)
{
    for (size_t f = 0; data->axis_count > 1 && f < signature->variables.field_count; f++)
        if (signature->orders[f] > 0 && eqf_find_measured_field(signature, f, data) == data->field_count)
            return EQF_FAIL(EQF_BAD_INPUT, "the data has no column %s for the initial condition",
                            signature->variables.fields[f]);
    return EQF_OK;
}

/* The samples of a run with a fixed `position` along one axis. */
typedef struct {
    size_t axis, position, stride, length;
} grid_slice;

static grid_slice create_slice(const eqf_problem *problem, size_t axis, size_t position)
{
    grid_slice slice = {axis, position, 1, problem->axes[axis].count};
    for (size_t a = axis + 1; a < problem->axis_count; a++)
        slice.stride *= problem->axes[a].count;
    return slice;
}

static size_t get_sample_index(grid_slice slice, size_t k)
{
    return (k / slice.stride * slice.length + slice.position) * slice.stride + k % slice.stride;
}

/* Copies a slice to the same indices of `out`. It is treated as a separate dataset, so that its smoothing does not
 * depend on any other sample. */
static eqf_status extract_slice(double *out, double *noise, const eqf_dataset *data, const eqf_run *run, size_t column,
                                grid_slice slice)
{
    EQF_SCRATCH(scratch);
    double *values;
    float *weights = NULL;
    eqf_run slice_run = {.label = run->label, .size = run->size / slice.length, .values = &values, .weights = &weights};
    eqf_field field = {.column = data->fields[column].column};
    eqf_dataset slice_data = {
        .source = data->source, .field_count = 1, .run_count = 1, .fields = &field, .runs = &slice_run};
    slice_data.variables = (eqf_variables){.fields = (const char *[]){"u"}, .field_count = 1};
    for (size_t a = 0; a < data->axis_count; a++)
        if (a != slice.axis) {
            slice_data.variables.axes[slice_data.axis_count] = "txyz"[slice_data.axis_count];
            slice_data.axis_columns[slice_data.axis_count] = data->axis_columns[a];
            slice_run.axes[slice_data.axis_count++] = run->axes[a];
        }
    EQF_ALLOC(values, slice_run.size, scratch);
    if (run->weights[column])
        EQF_ALLOC(weights, slice_run.size, scratch);
    bool has_gaps = false;
    for (size_t k = 0; k < slice_run.size; k++) {
        values[k] = run->values[column][get_sample_index(slice, k)];
        if (weights)
            has_gaps |= (weights[k] = run->weights[column][get_sample_index(slice, k)] > 0 ? 1.0F : 0.0F) == 0;
    }
    weights = has_gaps ? weights : NULL;
    const double *result = values;
    eqf_status status = slice_data.axis_count ? eqf_estimate_dataset_noise(&slice_data) : EQF_OK;
    eqf_merge_arenas(scratch, &slice_data.arena);
    EQF_TRY(status);
    if (noise && slice_data.axis_count)
        *noise = fmax(*noise, compute_relative_noise(&field));
    if (slice_data.axis_count && (has_gaps || eqf_is_noisy(&field))) {
        eqf_spline_smoother *smoother;
        EQF_TRY(eqf_create_spline_smoother(&smoother, &slice_data, NULL, scratch));
        EQF_TRY(eqf_evaluate_smoothed_jet(&result, smoother, 0, (eqf_jet){0}));
    }
    for (size_t k = 0; k < slice_run.size; k++)
        out[get_sample_index(slice, k)] = result[k];
    return EQF_OK;
}

static eqf_status extract_boundary_layers(eqf_problem *problem, size_t field, const eqf_dataset *data,
                                          const eqf_run *run, size_t column, eqf_arena *arena)
{
    EQF_NEW(double, values, run->size, arena);
    for (size_t a = 1; a < problem->axis_count; a++)
        for (size_t k = 0; k < problem->boundary_width[a]; k++) {
            EQF_TRY(extract_slice(values, NULL, data, run, column, create_slice(problem, a, k)));
            EQF_TRY(extract_slice(values, NULL, data, run, column,
                                  create_slice(problem, a, problem->axes[a].count - 1 - k)));
        }
    problem->fields[field].values = values;
    return EQF_OK;
}

static bool is_snapshot_empty(const eqf_problem *problem, const eqf_run *run, size_t column, size_t time_index)
{
    for (size_t grid_index = 0; time_index < run->axes[0].count && grid_index < problem->snapshot_size; grid_index++)
        if (eqf_get_weight(run, column, time_index * problem->snapshot_size + grid_index) > 0 &&
            eqf_is_interior_point(problem, grid_index))
            return false;
    return true;
}

static eqf_status estimate_initial_derivatives(eqf_problem *problem, size_t field, const eqf_dataset *data, size_t r,
                                               size_t column)
{
    EQF_SCRATCH(scratch);
    size_t empty_count = 0;
    for (size_t time_index = 1; time_index < EQF_TIME_STENCIL_WIDTH; time_index++)
        empty_count += is_snapshot_empty(problem, &data->runs[r], column, time_index);
    if (empty_count == EQF_TIME_STENCIL_WIDTH - 1)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "%s is of order %d, so its initial time derivative needs snapshots 1 to %d, which are empty",
                        data->variables.fields[column], problem->signature.orders[field], EQF_TIME_STENCIL_WIDTH - 1);
    eqf_spline_smoother *smoother;
    const double *derivative;
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    for (int k = 1; k < problem->signature.orders[field]; k++) {
        EQF_TRY(eqf_evaluate_smoothed_jet(&derivative, smoother, r, (eqf_jet){column, {{(uint8_t)k}}}));
        memcpy(problem->fields[field].initial[k], derivative, problem->snapshot_size * sizeof *derivative);
    }
    return EQF_OK;
}

/* An ODE's input is not smoothed: integration averages its noise, and smoothing would blur its discontinuities. */
static eqf_status extract_input(eqf_problem *problem, size_t field, const eqf_dataset *data, size_t r, size_t column,
                                eqf_spline_smoother *smoother)
{
    problem->fields[field].values = data->runs[r].values[column];
    if (data->axis_count > 1 && eqf_is_noisy(&data->fields[column]))
        EQF_TRY(eqf_evaluate_smoothed_jet(&problem->fields[field].values, smoother, r, (eqf_jet){.field = column}));
    return EQF_OK;
}

eqf_status eqf_create_problem_from_dataset(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                                           size_t r, eqf_arena *arena)
{
    const eqf_run *run = &data->runs[r];
    eqf_spline_smoother *smoother;
    EQF_TRY(copy_grid(out, signature, data, run, arena));
    EQF_TRY(require_initial_profiles(signature, data));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, arena));
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t column = eqf_find_measured_field(signature, f, data);
        if (column == data->field_count)
            continue;
        if (signature->orders[f] == EQF_EXOGENOUS) {
            EQF_TRY(extract_input(out, f, data, r, column, smoother));
            continue;
        }
        EQF_TRY(
            extract_slice(out->fields[f].initial[0], &out->relative_noise, data, run, column, create_slice(out, 0, 0)));
        if (data->axis_count > 1)
            EQF_TRY(extract_boundary_layers(out, f, data, run, column, arena));
        if (signature->orders[f] >= 2)
            EQF_TRY(estimate_initial_derivatives(out, f, data, r, column));
    }
    return EQF_OK;
}

eqf_status eqf_create_smoothed_problem(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                                       size_t r, eqf_spline_smoother *smoother, eqf_arena *arena)
{
    EQF_TRY(copy_grid(out, signature, data, &data->runs[r], arena));
    EQF_TRY(require_initial_profiles(signature, data));
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t column = eqf_find_measured_field(signature, f, data);
        const double **estimates = out->fields[f].estimates;
        if (column == data->field_count)
            continue;
        if (signature->orders[f] == EQF_EXOGENOUS) {
            EQF_TRY(extract_input(out, f, data, r, column, smoother));
            continue;
        }
        estimates[0] = data->runs[r].values[column];
        out->relative_noise = fmax(out->relative_noise, compute_relative_noise(&data->fields[column]));
        for (int k = 0; k < EQF_MAX(signature->orders[f], 1); k++) {
            if (smoother && (k || eqf_is_noisy(&data->fields[column]) || data->runs[r].weights[column]))
                EQF_TRY(eqf_evaluate_smoothed_jet(&estimates[k], smoother, r, (eqf_jet){column, {{(uint8_t)k}}}));
            if (estimates[k])
                memcpy(out->fields[f].initial[k], estimates[k], out->snapshot_size * sizeof(double));
        }
        out->fields[f].values = data->axis_count > 1 ? estimates[0] : NULL;
    }
    return EQF_OK;
}
