#include "neural/sequence/free_run.h"
#include "neural/sequence/linearization.h"

enum { CANCELLATION_INTERVAL = 1024 };

/* The Euler-Maruyama step of a map. A flow gets half of that noise before its RK4 step and half after, as the filter
 * assumes. */
static eqf_tensor *record_noisy_transition(const eqf_sequence_model *model, eqf_tensor *state,
                                           const eqf_interval_batch *interval)
{
    eqf_tensor *diffusion = eqf_apply_exp(eqf_record_log_diffusion(model, state, interval));
    bool is_map = eqf_get_sequence_ops(model)->is_map;
    eqf_tensor *drift =
        is_map ? eqf_record_state_derivative(model, state, interval) : eqf_record_constant(state->tape, NULL, 1, 1);
    eqf_tensor *next = eqf_record_euler_maruyama_step(state, interval->step_sizes, drift, diffusion);
    if (is_map)
        return next;
    eqf_tensor *noise = eqf_subtract_tensors(next, state);
    return eqf_add_scaled_tensor(eqf_record_transition(model, eqf_add_scaled_tensor(state, 0.5, noise), interval), 0.5,
                                 noise);
}

eqf_status eqf_simulate_paths(eqf_free_run *out, const eqf_sequence_model *model, const eqf_time_grid *grid,
                              eqf_matrix initial_states, gsl_rng *generator, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t n = model->state_count, path_count = initial_states.column_count;
    eqf_tape *tape;
    *out = (eqf_free_run){model, .grid = grid};
    EQF_TRY(eqf_create_matrix(&out->states, grid->node_count, n * path_count, arena));
    EQF_TRY(eqf_create_matrix(&out->observations, grid->node_count, model->variables.field_count * path_count, arena));
    EQF_TRY(eqf_create_tape(&tape, scratch));
    if (generator)
        gsl_rng_set(tape->generator, gsl_rng_get(generator));
    eqf_copy_matrix(eqf_view_node_matrix(out->states, 0, n), initial_states);
    for (size_t node = 0; node < grid->node_count; node++) {
        if (node % CANCELLATION_INTERVAL == CANCELLATION_INTERVAL - 1)
            EQF_TRY(eqf_check_cancellation());
        eqf_reset_tape(tape, model->parameters, false);
        eqf_interval_batch interval =
            eqf_record_intervals(tape, model, grid, (eqf_node_list){path_count, .first = node});
        eqf_tensor *state = eqf_record_constant(tape, eqf_get_row(out->states, node), n, path_count);
        const eqf_tensor *observation = eqf_record_observation(model, state, &interval);
        const eqf_tensor *next = (generator ? record_noisy_transition : eqf_record_transition)(model, state, &interval);
        EQF_TRY(eqf_get_tape_status(tape));
        memcpy(eqf_get_row(out->observations, node), observation->values, out->observations.stride * sizeof(double));
        if (node + 1 < grid->node_count)
            memcpy(eqf_get_row(out->states, node + 1), next->values, out->states.stride * sizeof(double));
    }
    return EQF_OK;
}

static void apply_jacobians(eqf_matrix out, eqf_matrix by_state, eqf_matrix by_parameters, size_t row,
                            eqf_matrix state_changes, eqf_matrix parameter_changes)
{
    eqf_multiply_matrices(out, 1, eqf_view_node_matrix(by_state, row, out.row_count), EQF_NO_TRANSPOSE, state_changes,
                          EQF_NO_TRANSPOSE, 0);
    if (parameter_changes.data)
        eqf_multiply_matrices(out, 1, eqf_view_node_matrix(by_parameters, row, out.row_count), EQF_NO_TRANSPOSE,
                              parameter_changes, EQF_NO_TRANSPOSE, 1);
}

eqf_status eqf_compute_linear_response(eqf_matrix out, const eqf_free_run *path, eqf_matrix initial_changes,
                                       eqf_matrix parameter_changes)
{
    EQF_SCRATCH(scratch);
    size_t m = path->model->variables.field_count;
    eqf_linearization l;
    EQF_TRY(eqf_create_linearization(&l, path->model, path->grid, parameter_changes.data != NULL, scratch));
    EQF_NEW_MATRIX(changes, initial_changes.row_count, out.column_count, scratch);
    EQF_NEW_MATRIX(next, initial_changes.row_count, out.column_count, scratch);
    eqf_copy_matrix(changes, initial_changes);
    for (size_t node = 0; node < path->grid->node_count; node++) {
        size_t row = node % EQF_LINEARIZATION_BLOCK_SIZE;
        if (!row)
            EQF_TRY(eqf_linearize_block(&l, node, path->states, path->states, path->model->parameters));
        apply_jacobians(eqf_view_submatrix(out, node * m, 0, m, out.column_count), l.observation,
                        l.observation_by_parameters, row, changes, parameter_changes);
        apply_jacobians(next, l.transition, l.transition_by_parameters, row, changes, parameter_changes);
        eqf_copy_matrix(changes, next);
    }
    return EQF_OK;
}
