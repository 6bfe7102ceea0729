#include "estimate/shooting_prediction.h"
#include "estimate/shooting_fit.h"
#include "simulate/mesh_solution.h"

bool eqf_needs_shooting(const eqf_predictor *predictor, const eqf_dataset *data, bool includes_few_sensors)
{
    const eqf_state_space_model *system = predictor->pde_system;
    if (!system || strlen(system->signature.variables.axes) != data->axis_count)
        return false;
    return eqf_has_hidden_field(system, data) || eqf_require_differential_equations(system, 2, "") != EQF_OK ||
           (includes_few_sensors && data->axis_count == 2 && eqf_count_sensors(system, data) < EQF_MIN_DENSE_SENSORS);
}

/* The problem of the run that begins with segment `group`, with the estimated boundary values of all its segments. */
static eqf_status create_run_problem(eqf_problem *out, const eqf_shooting_estimate *estimate, size_t group,
                                     eqf_arena *arena)
{
    const eqf_shooting_problem *shooting = &estimate->problem;
    const eqf_run *run = shooting->segments[group].run;
    *out = shooting->segments[group].problem, out->axes[0] = run->axes[0];
    EQF_CLONE(out->fields, out->fields, out->signature.variables.field_count, arena);
    for (size_t f = 0; f < out->signature.variables.field_count; f++) {
        EQF_CLONE(out->fields[f].initial[0], out->fields[f].initial[0], out->snapshot_size, arena);
        if (!shooting->has_boundaries[f])
            continue;
        EQF_NEW(double, table, run->size, arena);
        out->fields[f].values = table;
        for (size_t g = group; g < shooting->layout.group_count && shooting->segments[g].run == run; g++) {
            const eqf_shooting_segment *s = &shooting->segments[g];
            const double *nodes =
                estimate->values +
                eqf_get_parameter_index(shooting->layout, g, eqf_get_first_boundary_row(shooting, s, f));
            for (size_t i = 0; i < s->problem.axes[0].count; i++) {
                eqf_stencil stencil;
                eqf_compute_stencil(&stencil, s->nodes, 0, s->elapsed[i], 0, EQF_TIME_STENCIL_WIDTH);
                for (size_t k = 0; k < s->outer_sensor_count; k++)
                    table[(s->first + i) * out->snapshot_size + s->outer_sensors[k]] =
                        eqf_apply_stencil(&stencil, nodes + k, s->outer_sensor_count);
            }
        }
    }
    return EQF_OK;
}

static eqf_status simulate_run(eqf_prediction *out, const eqf_shooting_estimate *estimate, size_t group,
                               eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_shooting_segment *segment = &estimate->problem.segments[group];
    const eqf_signature *signature = &segment->system.signature;
    eqf_axis times = segment->run->axes[0];
    eqf_problem problem;
    EQF_NEW(double, elapsed, times.count, scratch);
    for (size_t i = 0; i < times.count; i++)
        elapsed[i] = times.coords[i] - times.coords[0];
    EQF_ALLOC(out->values, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] != EQF_EXOGENOUS)
            EQF_ALLOC(out->values[f], segment->run->size, arena);
    eqf_mesh_solution solution = {.prediction = out, .elapsed = elapsed};
    eqf_semidiscretization *scheme = &solution.scheme;
    EQF_TRY(create_run_problem(&problem, estimate, group, scratch));
    EQF_TRY(eqf_create_semidiscretization(scheme, &segment->system, &problem, &segment->resolution, scratch));
    memcpy(scheme->initial_state, segment->scheme.initial_state, scheme->field.size * sizeof(double));
    eqf_evaluate_scheme_diagnostics(scheme, 0, scheme->initial_state);
    for (size_t k = 0; k < scheme->block_count; k++)
        if (!scheme->blocks[k].time_order)
            eqf_interpolate_to_samples(problem.fields[scheme->blocks[k].field].initial[0], &scheme->mesh,
                                       scheme->full_state + k * scheme->mesh.size);
    EQF_TRY(eqf_solve_on_mesh(
        &solution, (eqf_integrator_options){EQF_SHOOTING_TOLERANCE, .time_origin = times.coords[0]}, scratch));
    out->error = solution.check_count ? eqf_estimate_mesh_error(&solution) : NAN;
    return eqf_add_invariant_notes(out, &segment->system, solution.invariants, arena);
}

static eqf_status predict_runs(eqf_shooting_prediction *out, const eqf_state_space_model *system,
                               const eqf_dataset *data, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_shooting_estimate estimate;
    EQF_NEW(eqf_prediction, runs, data->run_count, arena);
    EQF_TRY(eqf_estimate_by_shooting(&estimate, system, data, (eqf_shooting_options){0}, scratch));
    EQF_TRY(eqf_check_shooting_well_posedness(&estimate.problem));
    for (size_t group = 0, r = 0; group < estimate.problem.layout.group_count; group++)
        if (!estimate.problem.segments[group].first)
            EQF_TRY(simulate_run(&runs[r++], &estimate, group, arena));
    *out = (eqf_shooting_prediction){runs, estimate.is_noise_like};
    return EQF_OK;
}

eqf_status eqf_predict_by_shooting(eqf_shooting_prediction *out, const eqf_predictor *predictor,
                                   const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_shooting_prediction){0};
    eqf_status status = predict_runs(out, predictor->pde_system, data, arena);
    return status == EQF_NO_MEMORY || eqf_has_hidden_field(predictor->pde_system, data) ? status
                                                                                        : eqf_check_cancellation();
}
