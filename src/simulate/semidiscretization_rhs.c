/* The right-hand side of a semidiscretization, and its Jacobian. */
#include "simulate/semidiscretization.h"

/* The fixed cost of evaluating the right-hand side, in state entries. In SIMD lanes, that of the symbols dominates. */
enum { EVALUATION_OVERHEAD = 16, LANE_VALUES_PER_OPERATION = 32 };

static bool has_spatial_derivative(eqf_multi_index orders)
{
    return eqf_get_total_order(orders) > orders.by_axis[0];
}

static void differentiate_blocks(eqf_semidiscretization *s, bool includes_diagnostics)
{
    for (const eqf_scheme_variable *variable = s->variables; variable < s->variables + s->symbols.count; variable++)
        if (variable->values && variable->block != SIZE_MAX && (includes_diagnostics || variable->is_in_rhs))
            eqf_differentiate_on_mesh(variable->values, &s->mesh, s->full_state + variable->block * s->mesh.size,
                                      variable->orders);
}

static void evaluate_variables(eqf_semidiscretization *s, double elapsed, const double *state,
                               bool includes_diagnostics)
{
    s->t = s->problem->axes[0].coords[0] + elapsed;
    memcpy(s->full_state, state, s->field.size * sizeof *state);
    for (size_t k = 0; k < s->block_count; k++)
        if (!s->blocks[k].is_multiplier)
            eqf_impose_boundary_conditions(s->full_state + k * s->mesh.size, &s->blocks[k].boundary, &s->mesh, elapsed);
    for (const eqf_scheme_variable *variable = s->variables; variable < s->variables + s->symbols.count; variable++) {
        if (!variable->input)
            continue;
        bool needs_differentiation = has_spatial_derivative(variable->orders);
        eqf_interpolate_tabulated_field(needs_differentiation ? s->workspace : variable->values, variable->input,
                                        elapsed, variable->orders.by_axis[0]);
        if (needs_differentiation)
            eqf_differentiate_on_mesh(variable->values, &s->mesh, s->workspace, variable->orders);
    }
    differentiate_blocks(s, includes_diagnostics);
}

/* Adds the artificial dissipation of `full_state`, and zeroes the rhs at boundary points. */
static void finalize_rhs(double *out, const eqf_semidiscretization *s)
{
    for (size_t k = 0; k < s->block_count; k++, out += s->mesh.size) {
        const eqf_state_block *block = &s->blocks[k];
        for (size_t a = 1; a < s->mesh.axis_count; a++)
            if (block->dissipation[a] > 0) {
                eqf_apply_mesh_operator(s->workspace, &s->mesh, a, &s->mesh.axes[a].dissipation,
                                        s->full_state + k * s->mesh.size);
                eqf_add_scaled(out, block->dissipation[a], s->workspace, s->mesh.size);
            }
        for (size_t i = 0; i < block->boundary.point_count; i++)
            out[block->boundary.points[i]] = 0;
        if (block->is_multiplier)
            memset(out, 0, s->mesh.size * sizeof *out);
    }
}

static void run_kernel(const eqf_semidiscretization *s, const eqf_kernel *kernel)
{
    eqf_evaluate_program(kernel->outputs, kernel->program, s->operands, s->mesh.size, kernel->workspace);
}

static void evaluate_rhs(void *context, double *out, double elapsed, const double *state)
{
    eqf_semidiscretization *s = context;
    eqf_count_operations(EVALUATION_OVERHEAD +
                         (s->mesh.lane_count > 1
                              ? s->mesh.size * (s->symbols.count + s->block_count) / LANE_VALUES_PER_OPERATION
                              : s->field.size));
    evaluate_variables(s, elapsed, state, false);
    for (size_t k = 0; k < s->block_count; k++)
        s->rhs.outputs[k] = out + k * s->mesh.size;
    run_kernel(s, &s->rhs);
    finalize_rhs(out, s);
    eqf_project_onto_constraints(out, s, EQF_PROJECT_RATE, elapsed);
}

void eqf_evaluate_scheme_diagnostics(eqf_semidiscretization *s, double elapsed, const double *state)
{
    if (s->projection_count)
        evaluate_rhs(s, s->rates, elapsed, state);
    evaluate_variables(s, elapsed, state, true);
    run_kernel(s, &s->diagnostics);
    eqf_store_multipliers(s, elapsed);
}

void eqf_linearize_scheme(eqf_semidiscretization *s, double elapsed, const double *state)
{
    evaluate_variables(s, elapsed, state, false);
    run_kernel(s, &s->partials);
    /* Newton's method tolerates an inexact Jacobian, so non-finite entries, as of sqrt at 0, are set to 0. */
    for (const eqf_block_partial *entry = s->jacobian; entry < s->jacobian + s->entry_count; entry++)
        for (size_t i = 0; i < s->mesh.size; i++)
            entry->values[i] = isfinite(entry->values[i]) ? entry->values[i] : 0;
}

EQF_VECTOR_CLONES void eqf_apply_newton_matrix(double *out, eqf_semidiscretization *s, double step,
                                               const double *perturbation)
{
    size_t n = s->mesh.size;
    memcpy(s->full_state, perturbation, s->field.size * sizeof *perturbation);
    for (size_t k = 0; k < s->block_count; k++)
        eqf_impose_homogeneous_conditions(s->full_state + k * n, &s->blocks[k].boundary, &s->mesh);
    differentiate_blocks(s, false);
    memset(out, 0, s->field.size * sizeof *out);
    for (const eqf_block_partial *entry = s->jacobian; entry < s->jacobian + s->entry_count; entry++) {
        const double *variation = s->operands[entry->variable].values, *factor = entry->values;
        double *row = out + entry->row * n;
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            row[i] += factor[i] * variation[i];
    }
    finalize_rhs(out, s);
    eqf_project_onto_constraints(out, s, EQF_PROJECT_PERTURBATION, 0);
    const bool *is_algebraic = s->field.is_algebraic;
    for (size_t i = 0; i < s->field.size; i++)
        out[i] = (is_algebraic && is_algebraic[i] ? 0 : perturbation[i]) - step * out[i];
}

void eqf_bind_vector_field(eqf_semidiscretization *s)
{
    s->field = (eqf_vector_field){
        .size = s->block_count * s->mesh.size, .context = s, .rhs = evaluate_rhs, .block_count = s->block_count};
}
