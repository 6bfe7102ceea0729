#include "simulate/mesh_solution.h"

enum { CHECKED_SNAPSHOT_COUNT = 12 };

double eqf_estimate_axis_error(const eqf_mesh_solution *solution, size_t axis)
{
    double maximum = 0;
    for (size_t k = 0; solution->check_count && k < solution->scheme.block_count; k++) {
        const eqf_error_sums *moments = &solution->moments[k];
        double variance = moments->total_sum_squares / moments->count + 1e-20 * moments->mean * moments->mean;
        if (variance > 0)
            maximum = fmax(maximum, solution->truncation_error[k * EQF_MAX_AXES + axis] /
                                        (double)solution->check_count / variance);
    }
    return sqrt(maximum);
}

double eqf_estimate_mesh_error(const eqf_mesh_solution *solution)
{
    double maximum = 0;
    for (size_t a = 1; a < solution->scheme.mesh.axis_count; a++)
        maximum = fmax(maximum, eqf_estimate_axis_error(solution, a));
    return maximum;
}

static void check_resolution(eqf_mesh_solution *solution)
{
    const eqf_mesh *mesh = &solution->scheme.mesh;
    solution->check_count++;
    for (size_t k = 0; k < solution->scheme.block_count; k++) {
        const double *values = solution->scheme.full_state + k * mesh->size;
        if (solution->scheme.blocks[k].time_order || solution->scheme.blocks[k].is_multiplier)
            continue;
        for (size_t i = 0; i < mesh->size; i += 1 + mesh->size / 4000 * 2)
            eqf_accumulate_error(&solution->moments[k], values[i], values[i]);
        for (size_t a = 1; a < mesh->axis_count; a++)
            if (solution->scheme.problem->signature.boundary_width[a])
                solution->truncation_error[k * EQF_MAX_AXES + a] += eqf_estimate_truncation_error(mesh, a, values);
    }
}

static eqf_status store_snapshot(eqf_mesh_solution *solution, size_t field, size_t index, const double *values)
{
    const eqf_problem *problem = solution->scheme.problem;
    double *snapshot = solution->prediction->values[field] + index * problem->snapshot_size;
    bool is_projected = solution->scheme.projection_count && problem->fields[field].formula[0];
    if (index || is_projected || problem->signature.orders[field] == EQF_ALGEBRAIC)
        eqf_interpolate_to_samples(snapshot, &solution->scheme.mesh, values);
    else
        memcpy(snapshot, problem->fields[field].initial[0], problem->snapshot_size * sizeof *snapshot);
    for (size_t i = 0; i < problem->snapshot_size; i++)
        if (!isfinite(snapshot[i]))
            return EQF_FAIL(EQF_NUMERICAL, "%s is not a finite number at t = %.6g",
                            problem->signature.variables.fields[field], problem->axes[0].coords[index]);
    return EQF_OK;
}

static eqf_status observe_state(void *context, size_t index, const double *state)
{
    eqf_mesh_solution *solution = context;
    eqf_semidiscretization *s = &solution->scheme;
    eqf_evaluate_scheme_diagnostics(s, solution->elapsed[index], state);
    double *const *diagnostic = s->diagnostics.outputs;
    for (size_t k = 0; k < s->block_count; k++)
        if (!s->blocks[k].time_order)
            EQF_TRY(store_snapshot(solution, s->blocks[k].field, index, s->full_state + k * s->mesh.size));
    for (size_t f = 0; f < s->dynamics->signature.variables.field_count; f++)
        if (s->dynamics->equations[f].closed_form)
            EQF_TRY(store_snapshot(solution, f, index, *diagnostic++));
    for (size_t i = 0; i < 2 * s->dynamics->invariant_count; i++)
        solution->invariants[i] += eqf_dot(diagnostic[i], diagnostic[i], s->mesh.size);
    size_t spacing = s->problem->axes[0].count / CHECKED_SNAPSHOT_COUNT + 1;
    if (!index || (index - 1) % spacing)
        return EQF_OK;
    check_resolution(solution);
    solution->is_aborted =
        solution->abort_threshold > 0 &&
        eqf_estimate_mesh_error(solution) * sqrt((double)solution->check_count / CHECKED_SNAPSHOT_COUNT) >
            solution->abort_threshold;
    return solution->is_aborted ? EQF_NUMERICAL : EQF_OK;
}

eqf_status eqf_solve_on_mesh(eqf_mesh_solution *solution, eqf_integrator_options options, eqf_arena *arena)
{
    eqf_semidiscretization *s = &solution->scheme;
    EQF_ALLOC(solution->moments, s->block_count, arena);
    EQF_ALLOC(solution->truncation_error, s->block_count * EQF_MAX_AXES, arena);
    EQF_ALLOC(solution->invariants, 2 * s->dynamics->invariant_count, arena);
    options.observe = observe_state, options.context = solution;
    return eqf_integrate_system(NULL, s->initial_state, &s->field, solution->elapsed, s->problem->axes[0].count,
                                &options);
}
