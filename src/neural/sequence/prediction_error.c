#include "neural/sequence/prediction_error.h"

enum { WINDOW_LENGTH = 12 };

/* The Jacobians of a block of nodes, and the sensitivities of the current state to the parameters. */
typedef struct eqf_jacobian_workspace {
    eqf_linearization block;
    eqf_matrix sensitivities;
} jacobian_workspace;

typedef struct {
    const eqf_prediction_error_problem *problem;
    const double *parameters;
    eqf_matrix jacobian;
} jacobian_request;

/* out += scale a b, for an `a` of a few columns and long rows of b. */
static void add_product(eqf_matrix out, double scale, const double *a, eqf_matrix b)
{
    if (b.row_count > 1) {
        eqf_multiply_matrices(out, scale, eqf_view_matrix(a, out.row_count, b.row_count), EQF_NO_TRANSPOSE, b,
                              EQF_NO_TRANSPOSE, 1);
        return;
    }
    for (size_t i = 0; i < out.row_count; i++)
        eqf_add_scaled(eqf_get_row(out, i), scale * a[i], b.data, b.column_count);
}

/* Writes the node's rows of the Jacobian, and returns the sensitivities of the next predicted state. */
static eqf_matrix propagate_sensitivities(eqf_matrix out, eqf_matrix sensitivities, const eqf_linearization *w,
                                          size_t row, const double *gains)
{
    size_t n = sensitivities.row_count, m = out.row_count;
    eqf_matrix observation = eqf_view_node_matrix(w->observation_by_parameters, row, m);
    eqf_matrix next = eqf_view_node_matrix(w->transition_by_parameters, row, n);
    add_product(observation, 1, eqf_get_row(w->observation, row), sensitivities);
    memset(out.data, 0, m * out.stride * sizeof(double));
    add_product(out, -1, gains + n * m, observation);
    add_product(sensitivities, -1, gains, observation);
    add_product(next, 1, eqf_get_row(w->transition, row), sensitivities);
    return next;
}

static eqf_status compute_jacobian_shard(void *context, size_t shard)
{
    const jacobian_request *request = context;
    const eqf_kalman_smoother *s = request->problem->smoother;
    jacobian_workspace *w = &request->problem->workspaces[shard];
    size_t m = s->innovations.column_count, parameter_count = w->sensitivities.column_count;
    const eqf_node_range *segment = s->grid->segments + shard * s->grid->segment_count / EQF_JACOBIAN_SHARD_COUNT;
    const eqf_node_range *end = s->grid->segments + (shard + 1) * s->grid->segment_count / EQF_JACOBIAN_SHARD_COUNT;
    size_t end_node = end > segment ? end[-1].first + end[-1].count : 0;
    for (size_t first = end_node ? segment->first : 0; first < end_node; first += EQF_LINEARIZATION_BLOCK_SIZE) {
        EQF_TRY(eqf_linearize_block(&w->block, first, s->predicted,
                                    eqf_view_matrix(s->filtered.data, end_node, s->filtered.column_count),
                                    request->parameters));
        eqf_matrix sensitivities = w->sensitivities;
        for (size_t node = first; node < first + w->block.transition.row_count; node++) {
            if (segment < end && node == segment->first) {
                memset(sensitivities.data, 0, sensitivities.row_count * parameter_count * sizeof(double));
                segment++;
            }
            sensitivities =
                propagate_sensitivities(eqf_view_submatrix(request->jacobian, node * m, 0, m, parameter_count),
                                        sensitivities, &w->block, node - first, eqf_get_row(s->gains, node));
        }
        eqf_copy_matrix(w->sensitivities, sensitivities);
    }
    return EQF_OK;
}

static eqf_status compute_residuals(void *context, double *out, const double *parameters)
{
    eqf_prediction_error_problem *p = context;
    size_t count = p->least_squares.parameter_count, data_count = p->least_squares.row_count - count;
    if (!p->has_last_pass || memcmp(p->last_parameters, parameters, count * sizeof(double)) != 0) {
        p->has_last_pass = false;
        EQF_TRY(eqf_run_predictor(p->smoother, parameters));
        memcpy(p->last_parameters, parameters, count * sizeof(double));
        p->has_last_pass = true;
    }
    memcpy(out, p->smoother->whitened_innovations.data, data_count * sizeof(double));
    eqf_multiply_elementwise(out + data_count, p->prior_scales, parameters, count);
    return EQF_OK;
}

static eqf_status compute_jacobian(void *context, eqf_matrix out, double *residuals, const double *parameters)
{
    const eqf_prediction_error_problem *p = context;
    size_t count = out.column_count, data_count = out.row_count - count;
    EQF_TRY(compute_residuals(context, residuals, parameters));
    memset(eqf_get_row(out, data_count), 0, count * count * sizeof(double));
    for (size_t j = 0; j < count; j++)
        EQF_AT(out, data_count + j, j) = p->prior_scales[j];
    return eqf_run_parallel(EQF_JACOBIAN_SHARD_COUNT, compute_jacobian_shard, &(jacobian_request){p, parameters, out});
}

eqf_status eqf_create_prediction_error_problem(eqf_prediction_error_problem *out, eqf_kalman_smoother *s,
                                               eqf_arena *arena)
{
    size_t n = s->model->state_count, m = s->model->variables.field_count, count = s->model->dynamics_parameter_count;
    *out = (eqf_prediction_error_problem){
        {s->grid->node_count * m + count, count, compute_residuals, compute_jacobian, .context = out}, .smoother = s};
    EQF_ALLOC(out->prior_scales, count, arena);
    EQF_ALLOC(out->last_parameters, count, arena);
    EQF_ALLOC(out->workspaces, EQF_JACOBIAN_SHARD_COUNT, arena);
    for (jacobian_workspace *w = out->workspaces; w < out->workspaces + EQF_JACOBIAN_SHARD_COUNT; w++) {
        EQF_TRY(eqf_create_linearization(&w->block, s->model, s->grid, true, arena));
        EQF_TRY(eqf_create_matrix(&w->sensitivities, n, count, arena));
    }
    return EQF_OK;
}

typedef struct {
    const eqf_kalman_smoother *smoother;
    size_t *starts, length;
    size_t *gain_rows, *gain_columns; /* of each element of a node's gains */
} window_set;

static eqf_status record_window_loss(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                                     const void *context)
{
    const window_set *windows = context;
    const eqf_kalman_smoother *s = windows->smoother;
    size_t n = s->model->state_count, m = s->model->variables.field_count;
    size_t *indices = eqf_allocate_on_tape(tape, count, sizeof(size_t));
    EQF_TRY(eqf_get_tape_status(tape));
    for (size_t j = 0; j < count; j++)
        indices[j] = windows->starts[examples[j]];
    eqf_node_list nodes = {count, .nodes = indices};
    eqf_tensor *state = eqf_record_node_values(tape, s->predicted, nodes);
    *out = eqf_record_constant(tape, NULL, m, count);
    for (size_t k = 0; k < windows->length; k++) {
        eqf_interval_batch intervals = eqf_record_intervals(tape, s->model, s->grid, nodes);
        eqf_tensor *innovation =
            eqf_subtract_tensors(intervals.values, eqf_record_observation(s->model, state, &intervals));
        eqf_tensor *products =
            eqf_multiply_tensors(eqf_record_node_values(tape, s->gains, nodes),
                                 eqf_gather_tensor(innovation, EQF_ROWS, windows->gain_columns, (n + m) * m));
        eqf_tensor *updates = eqf_scatter_add_tensor(products, EQF_ROWS, windows->gain_rows, n + m);
        *out = eqf_add_scaled_tensor(*out, 0.5 / (double)windows->length,
                                     eqf_apply_square(eqf_slice_tensor(updates, EQF_ROWS, n, m)));
        state = eqf_add_tensors(state, eqf_slice_tensor(updates, EQF_ROWS, 0, n));
        state = eqf_record_transition(s->model, state, &intervals);
        for (size_t j = 0; j < count; j++)
            indices[j]++;
    }
    return EQF_OK;
}

eqf_status eqf_fit_prediction_windows(eqf_minibatch_result *out, double *parameters, const eqf_kalman_smoother *s,
                                      eqf_minibatch_options options)
{
    EQF_SCRATCH(scratch);
    size_t m = s->model->variables.field_count, window_count;
    window_set windows = {s, .length = EQF_MIN(s->grid->node_count / s->grid->segment_count, (size_t)WINDOW_LENGTH)};
    EQF_TRY(eqf_list_windows(&windows.starts, &window_count, s->grid, windows.length, scratch));
    EQF_ALLOC(windows.gain_rows, s->gains.column_count, scratch);
    EQF_ALLOC(windows.gain_columns, s->gains.column_count, scratch);
    for (size_t k = 0; k < s->gains.column_count; k++)
        windows.gain_rows[k] = k / m, windows.gain_columns[k] = k % m;
    eqf_minibatch_problem problem = {&s->model->layout, window_count, 0, record_window_loss, .context = &windows};
    options.weight_decay = 1 / (double)s->grid->node_count;
    return eqf_train_by_minibatches(out, parameters, &problem, &options);
}
