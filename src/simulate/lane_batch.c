#include "simulate/lane_batch.h"

void eqf_extract_lane(double *out, const double *values, size_t count, size_t lane)
{
    for (size_t i = 0; i < count; i++)
        out[i] = values[i * EQF_BATCH_LANE_COUNT + lane];
}

static void insert_lane(double *out, const double *values, size_t count, size_t lane)
{
    for (size_t i = 0; i < count; i++)
        out[i * EQF_BATCH_LANE_COUNT + lane] = values[i];
}

/* Leaves *values NULL if it is. */
static eqf_status broadcast_values(const double **values, size_t count, eqf_arena *arena)
{
    if (!*values)
        return EQF_OK;
    EQF_NEW(double, copies, count *EQF_BATCH_LANE_COUNT, arena);
    for (size_t i = 0; i < count * EQF_BATCH_LANE_COUNT; i++)
        copies[i] = (*values)[i / EQF_BATCH_LANE_COUNT];
    *values = copies;
    return EQF_OK;
}

static bool prepare_solver(void *context, double step, double t, const double *state)
{
    const eqf_lane_batch *batch = context;
    const eqf_vector_field *field = &batch->scalar->field;
    eqf_extract_lane(batch->lane_values, state, field->size, 0);
    return field->linear_solver.prepare(field->context, step, t, batch->lane_values);
}

static double solve_lanes(void *context, double *values, const double *scale)
{
    const eqf_lane_batch *batch = context;
    const eqf_vector_field *field = &batch->scalar->field;
    if (batch->scalar->mesh.axis_count == 2)
        return eqf_solve_banded_lanes(batch->scalar, values);
    double cost = 0;
    eqf_extract_lane(batch->lane_scale, scale, field->size, 0);
    for (size_t lane = 0; lane < EQF_BATCH_LANE_COUNT; lane++) {
        eqf_extract_lane(batch->lane_values, values, field->size, lane);
        cost += field->linear_solver.solve(field->context, batch->lane_values, batch->lane_scale);
        insert_lane(values, batch->lane_values, field->size, lane);
    }
    return cost / EQF_BATCH_LANE_COUNT;
}

eqf_status eqf_create_lane_batch(eqf_lane_batch *out, eqf_semidiscretization *scalar, const eqf_resolution *resolution,
                                 eqf_arena *arena)
{
    const eqf_state_space_model *system = scalar->dynamics;
    eqf_semidiscretization *scheme = &out->scheme;
    eqf_problem *problem = &out->problem;
    size_t field_count = system->signature.variables.field_count, parameter_count = system->parameter_names.count;
    *out = (eqf_lane_batch){.scalar = scalar, .problem = *scalar->problem};
    EQF_CLONE(problem->fields, problem->fields, field_count, arena);
    for (eqf_problem_field *field = problem->fields; field < problem->fields + field_count; field++) {
        EQF_TRY(broadcast_values(&field->values, problem->axes[0].count * problem->snapshot_size, arena));
        for (size_t order = 0; order < EQF_MAX_TIME_ORDER; order++)
            EQF_TRY(broadcast_values((const double **)&field->initial[order], problem->snapshot_size, arena));
    }
    problem->lane_count = EQF_BATCH_LANE_COUNT, problem->snapshot_size *= EQF_BATCH_LANE_COUNT;
    EQF_TRY(eqf_create_semidiscretization(scheme, system, problem, resolution, arena));
    for (size_t k = 0; k < scheme->block_count; k++)
        memcpy(scheme->blocks[k].dissipation, scalar->blocks[k].dissipation, sizeof scheme->blocks[k].dissipation);
    EQF_ALLOC(out->parameters, parameter_count, arena);
    for (size_t j = 0; j < parameter_count; j++) {
        size_t i = eqf_find_string(scheme->symbols.items, scheme->symbols.count, system->parameter_names.items[j]);
        EQF_ALLOC(out->parameters[j], scheme->mesh.size, arena);
        if (i < scheme->symbols.count)
            scheme->operands[i] = (eqf_operand){out->parameters[j], false};
    }
    EQF_ALLOC(out->lane_values, scalar->field.size, arena);
    EQF_ALLOC(out->lane_scale, scalar->field.size, arena);
    scheme->field.linear_solver =
        (eqf_newton_linear_solver){prepare_solver, solve_lanes, scalar->field.linear_solver.preparation_cost / 4};
    return EQF_OK;
}

void eqf_load_batch_lane(eqf_lane_batch *batch, double *state, const double *scalar_state, size_t lane)
{
    const eqf_semidiscretization *scalar = batch->scalar;
    for (size_t j = 0; j < scalar->dynamics->parameter_names.count; j++)
        for (size_t point = 0; point < scalar->mesh.size; point++)
            batch->parameters[j][point * EQF_BATCH_LANE_COUNT + lane] = scalar->dynamics->parameters[j].value;
    for (size_t k = 0; k < scalar->block_count; k++) {
        const eqf_tabulated_field *source = &scalar->blocks[k].boundary.measured_layers;
        eqf_tabulated_field *table = &batch->scheme.blocks[k].boundary.measured_layers;
        table->times = source->times;
        insert_lane(table->values, source->values, source->times.count * source->count, lane);
    }
    insert_lane(state, scalar_state, scalar->field.size, lane);
}
