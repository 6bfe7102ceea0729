#include "neural/sequence/linearization.h"

eqf_status eqf_create_linearization(eqf_linearization *out, const eqf_sequence_model *model, const eqf_time_grid *grid,
                                    bool includes_parameters, eqf_arena *arena)
{
    size_t n = model->state_count, m = model->variables.field_count, count = model->dynamics_parameter_count;
    *out = (eqf_linearization){model, .grid = grid};
    EQF_TRY(eqf_create_matrix(&out->transition, EQF_LINEARIZATION_BLOCK_SIZE, n * n, arena));
    EQF_TRY(eqf_create_matrix(&out->observation, EQF_LINEARIZATION_BLOCK_SIZE, m * n, arena));
    if (includes_parameters) {
        EQF_TRY(eqf_create_matrix(&out->transition_by_parameters, EQF_LINEARIZATION_BLOCK_SIZE, n * count, arena));
        EQF_TRY(eqf_create_matrix(&out->observation_by_parameters, EQF_LINEARIZATION_BLOCK_SIZE, m * count, arena));
    }
    return eqf_create_tape(&out->tape, arena);
}

static eqf_status differentiate_function(eqf_matrix by_state, eqf_matrix by_parameters, eqf_state_function *function,
                                         const eqf_linearization *l, eqf_matrix states, eqf_node_list nodes,
                                         const double *parameters)
{
    eqf_reset_tape(l->tape, parameters, true);
    eqf_interval_batch intervals = eqf_record_intervals(l->tape, l->model, l->grid, nodes);
    eqf_tensor *state = eqf_record_node_values(l->tape, states, nodes), *output = function(l->model, state, &intervals);
    size_t n = states.column_count, count = l->model->dynamics_parameter_count;
    if (by_parameters.data)
        memset(by_parameters.data, 0, nodes.count * by_parameters.stride * sizeof(double));
    for (size_t o = 0; o < output->row_count; o++) {
        EQF_TRY(eqf_backpropagate_columns(
            by_parameters.data ? eqf_view_submatrix(by_parameters, 0, o * count, nodes.count, count) : by_parameters,
            output, o));
        for (size_t k = 0; k < nodes.count; k++)
            for (size_t i = 0; i < n; i++)
                EQF_AT(by_state, k, o * n + i) = state->adjoints[i * nodes.count + k];
    }
    return eqf_get_tape_status(l->tape);
}

eqf_status eqf_linearize_block(eqf_linearization *l, size_t first, eqf_matrix predicted, eqf_matrix filtered,
                               const double *parameters)
{
    eqf_node_list nodes = {EQF_MIN(filtered.row_count - first, (size_t)EQF_LINEARIZATION_BLOCK_SIZE), first,
                           .stride = 1};
    l->transition.row_count = l->observation.row_count = nodes.count;
    EQF_TRY(differentiate_function(l->observation, l->observation_by_parameters, eqf_record_observation, l, predicted,
                                   nodes, parameters));
    return differentiate_function(l->transition, l->transition_by_parameters, eqf_record_transition, l, filtered, nodes,
                                  parameters);
}
