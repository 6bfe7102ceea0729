#include "neural/steppers/rhs.h"

#include <complex.h>

/* Complex-step differentiation has no subtractive cancellation, so the step can be far below machine epsilon. */
static const double IMAGINARY_STEP = 1e-100;

static double get_lane_value(eqf_operand operand, size_t lane)
{
    return operand.values[operand.is_scalar ? 0 : lane];
}

static eqf_matrix view_rows(const eqf_stepper_map *m, eqf_matrix matrix, size_t first, size_t count)
{
    return eqf_view_submatrix(matrix, first, 0, count, m->map.active_lane_count);
}

static eqf_matrix view_outputs(const eqf_stepper_map *m, eqf_matrix arguments, const eqf_subnetwork *subnetwork)
{
    return view_rows(m, arguments, m->stepper->feature_count + subnetwork->first_output,
                     subnetwork->partial_count * subnetwork->network.layout.output_count);
}

static void evaluate_formula(double *out, const eqf_stepper_map *m, size_t lane, double factor, bool should_linearize)
{
    const eqf_neural_dynamics *s = m->stepper;
    size_t argument_count = m->arguments.row_count, first_scalar = s->feature_count + s->output_count;
    eqf_complex *x = m->point_arguments, *rhs = x + argument_count;
    eqf_point_values point = {x, x + s->feature_count, x + first_scalar, rhs + s->state_count};
    for (size_t a = 0; a < argument_count; a++)
        x[a] = a < first_scalar ? EQF_AT(m->arguments, a, lane) : m->weights[s->weight_count - argument_count + a];
    eqf_get_stepper_ops(s)->compute_rhs(rhs, s, point);
    for (size_t i = 0; i < s->state_count; i++)
        out[i * m->map.lane_count + lane] = factor * creal(rhs[i]);
    for (size_t a = 0; should_linearize && a < argument_count; a++) {
        x[a] += IMAGINARY_STEP * I;
        eqf_get_stepper_ops(s)->compute_rhs(rhs, s, point);
        x[a] = creal(x[a]);
        for (size_t i = 0; i < s->state_count; i++)
            EQF_AT(m->partials, i * argument_count + a, lane) = factor / IMAGINARY_STEP * cimag(rhs[i]);
    }
}

/* `partials` are by the formula's arguments. Adds the paths through subnetwork k to those by the features. */
static void backpropagate_subnetwork(eqf_gradients out, eqf_matrix partials, const eqf_stepper_map *m, size_t k)
{
    const eqf_subnetwork *subnetwork = &m->stepper->subnetworks[k];
    out.inputs = view_rows(m, m->network_inputs, 0, subnetwork->network.layout.input_count);
    eqf_run_backward_pass(out, m->workspaces[k], view_outputs(m, partials, subnetwork));
    for (size_t i = 0; i < out.inputs.row_count; i++)
        eqf_add_scaled(eqf_get_row(partials, subnetwork->features[i]), 1, eqf_get_row(out.inputs, i),
                       partials.column_count);
}

/* Writes one right-hand side's weight Jacobian, and adds the paths through the subnetworks to its feature partials. */
static void backpropagate_rhs(const eqf_stepper_map *m, size_t state)
{
    const eqf_neural_dynamics *s = m->stepper;
    eqf_matrix partials = view_rows(m, m->partials, state * m->arguments.row_count, m->arguments.row_count);
    eqf_matrix rows = {eqf_get_row(m->weight_jacobian, state), partials.column_count, s->weight_count,
                       s->state_count * m->weight_jacobian.stride};
    for (size_t k = 0; k < s->subnetwork_count; k++) {
        const eqf_subnetwork *subnetwork = &s->subnetworks[k];
        eqf_matrix jacobian =
            eqf_view_submatrix(rows, 0, subnetwork->first_weight, rows.row_count, subnetwork->network.weight_count);
        backpropagate_subnetwork((eqf_gradients){.jacobian = jacobian}, partials, m, k);
    }
    for (size_t e = 1; e <= s->scalar_parameter_count; e++)
        for (size_t lane = 0; lane < rows.row_count; lane++)
            EQF_AT(rows, lane, s->weight_count - e) = EQF_AT(partials, partials.row_count - e, lane);
}

static void evaluate_subnetworks(const eqf_stepper_map *m, const eqf_operand *operands)
{
    const eqf_neural_dynamics *s = m->stepper;
    for (size_t f = 0; f < s->feature_count; f++)
        for (size_t lane = 0; lane < m->map.active_lane_count; lane++)
            EQF_AT(m->arguments, f, lane) = get_lane_value(operands[f], lane);
    for (size_t k = 0; k < s->subnetwork_count; k++) {
        const eqf_subnetwork *subnetwork = &s->subnetworks[k];
        eqf_matrix in = view_rows(m, m->network_inputs, 0, subnetwork->network.layout.input_count);
        for (size_t i = 0; i < in.row_count; i++)
            memcpy(eqf_get_row(in, i), eqf_get_row(m->arguments, subnetwork->features[i]),
                   in.column_count * sizeof(double));
        eqf_run_forward_pass(view_outputs(m, m->arguments, subnetwork), m->workspaces[k],
                             m->weights + subnetwork->first_weight, in);
    }
}

static void evaluate(const eqf_differentiable_map *map, double *out, const eqf_operand *operands, bool should_linearize)
{
    const eqf_stepper_map *m = map->context;
    const eqf_neural_dynamics *s = m->stepper;
    evaluate_subnetworks(m, operands);
    for (size_t lane = 0; lane < map->active_lane_count; lane++)
        evaluate_formula(out, m, lane, get_lane_value(operands[s->feature_count], lane), should_linearize);
    for (size_t i = 0; should_linearize && i < s->state_count; i++)
        backpropagate_rhs(m, i);
}

/* Sets the first rows of m->partials to the adjoints of the formula's arguments. A sum needs no differentiation. */
static void differentiate_formula(const eqf_stepper_map *m, size_t lane, double factor, eqf_matrix adjoints)
{
    const eqf_neural_dynamics *s = m->stepper;
    size_t argument_count = m->arguments.row_count;
    bool is_sum = eqf_get_stepper_ops(s)->compute_rhs == eqf_sum_subnetwork_outputs;
    if (!is_sum)
        evaluate_formula(m->network_inputs.data, m, lane, factor, true);
    for (size_t a = 0; a < argument_count; a++) {
        double sum = is_sum && a >= s->feature_count
                         ? factor * EQF_AT(adjoints, lane, (a - s->feature_count) % s->state_count)
                         : 0;
        for (size_t i = 0; !is_sum && i < s->state_count; i++)
            sum += EQF_AT(adjoints, lane, i) * EQF_AT(m->partials, i * argument_count + a, lane);
        EQF_AT(m->partials, a, lane) = sum;
    }
}

eqf_matrix eqf_backpropagate_stepper_map(double *gradient, const eqf_stepper_map *m, const eqf_operand *operands,
                                         eqf_matrix adjoints)
{
    const eqf_neural_dynamics *s = m->stepper;
    eqf_matrix partials = view_rows(m, m->partials, 0, m->arguments.row_count);
    evaluate_subnetworks(m, operands);
    for (size_t lane = 0; lane < partials.column_count; lane++)
        differentiate_formula(m, lane, get_lane_value(operands[s->feature_count], lane), adjoints);
    for (size_t k = 0; k < s->subnetwork_count; k++)
        backpropagate_subnetwork(
            (eqf_gradients){.gradient = gradient ? gradient + s->subnetworks[k].first_weight : NULL}, partials, m, k);
    for (size_t e = 1; gradient && e <= s->scalar_parameter_count; e++)
        for (size_t lane = 0; lane < partials.column_count; lane++)
            gradient[s->weight_count - e] += EQF_AT(partials, partials.row_count - e, lane);
    return partials;
}

eqf_status eqf_create_stepper_map(eqf_stepper_map *m, const eqf_neural_dynamics *s, eqf_arena *arena)
{
    size_t argument_count = s->feature_count + s->output_count + s->scalar_parameter_count,
           lane_count = EQF_AUTODIFF_BLOCK_SIZE;
    *m = (eqf_stepper_map){s->weights, .stepper = s,
                           .map = eqf_add_sparse_products((eqf_differentiable_map){
                               s->feature_count, s->state_count, lane_count, m, .evaluate = evaluate})};
    for (size_t k = 0; k < s->subnetwork_count; k++)
        EQF_TRY(eqf_create_autodiff_workspace(&m->workspaces[k], &s->subnetworks[k].network, s->subnetworks[k].partials,
                                              s->subnetworks[k].partial_count, arena));
    EQF_ALLOC(m->point_arguments, argument_count + s->state_count + s->output_count, arena);
    EQF_TRY(eqf_create_matrix(&m->arguments, argument_count, lane_count, arena));
    EQF_TRY(eqf_create_matrix(&m->partials, s->state_count * argument_count, lane_count, arena));
    for (size_t i = 0; i < s->state_count; i++)
        for (size_t f = 0; f < s->feature_count; f++)
            EQF_PUSH(m->map.entries, m->map.entry_count, arena,
                     (eqf_jacobian_entry){f, i, eqf_get_row(m->partials, i * argument_count + f)});
    return eqf_create_matrix(&m->network_inputs, s->feature_count, lane_count, arena);
}
