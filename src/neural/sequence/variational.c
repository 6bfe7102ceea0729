#include "neural/sequence/variational.h"

/* A window spans WINDOW_DURATION units of the model's time, within these node counts. */
enum { MIN_WINDOW_LENGTH = 6, MAX_WINDOW_LENGTH = 32 };
static const double WINDOW_DURATION = 4;
/* Of the initial hidden states' posterior before training, relative to their prior. */
static const double INITIAL_LOG_STDDEV = -3;
enum { VALIDATION_WINDOW_COUNT = 64 };

/* A batch of windows on a tape. */
typedef struct {
    const eqf_sequence_model *model;
    size_t length;
    eqf_interval_batch *intervals; /* [node] */
    eqf_tensor **summaries;        /* [length - 1 - node]: the GRU's state after the nodes from that one on */
} window_batch;

typedef struct {
    const eqf_sequence_model *model;
    const eqf_time_grid *grid;
    size_t *starts, length; /* starts has the first node of each training and validation example */
} window_set;

static size_t get_window_length(const eqf_sequence_model *model, const eqf_time_grid *grid)
{
    double length = fmin(MAX_WINDOW_LENGTH, fmax(MIN_WINDOW_LENGTH, WINDOW_DURATION * model->time_scale / model->step));
    return EQF_MIN((size_t)length, grid->node_count / grid->segment_count);
}

static eqf_tensor *read_node(eqf_tensor *summary, size_t index, const void *context)
{
    const window_batch *batch = context;
    const eqf_interval_batch *node = &batch->intervals[batch->length - 1 - index];
    eqf_tensor *parts[] = {node->values, eqf_apply_tanh(node->weights), node->inputs[0], node->step_sizes};
    return eqf_apply_gru_cell(&batch->model->encoder, summary, eqf_stack_tensors(parts, EQF_COUNT(parts), EQF_ROWS));
}

static eqf_status encode_windows(window_batch *out, eqf_tape *tape, const window_set *windows, const size_t *examples,
                                 size_t count)
{
    *out = (window_batch){windows->model, windows->length,
                          .intervals = eqf_allocate_on_tape(tape, windows->length, sizeof *out->intervals)};
    size_t *nodes = eqf_allocate_on_tape(tape, count, sizeof(size_t));
    EQF_TRY(eqf_get_tape_status(tape));
    for (size_t k = 0; k < out->length; k++) {
        for (size_t j = 0; j < count; j++)
            nodes[j] = windows->starts[examples[j]] + k;
        out->intervals[k] =
            eqf_record_intervals(tape, out->model, windows->grid, (eqf_node_list){count, .nodes = nodes});
    }
    eqf_tensor *initial = eqf_record_constant(tape, NULL, out->model->encoder.recurrent.input_count, count);
    out->summaries = eqf_scan_tensor(initial, out->length, read_node, out);
    return eqf_get_tape_status(tape);
}

static eqf_gaussian split_moments(eqf_tensor *moments)
{
    size_t n = moments->row_count / 2;
    return (eqf_gaussian){eqf_slice_tensor(moments, EQF_ROWS, 0, n), eqf_slice_tensor(moments, EQF_ROWS, n, n)};
}

/* The distribution of the measurements of a node: a weight divides the variance. */
typedef struct {
    eqf_tensor *mask, *log_stddev; /* the mask is 0 for a missing measurement, and otherwise 1 */
} measurement_noise;

static measurement_noise record_measurement_noise(const eqf_sequence_model *model, const eqf_tensor *weights)
{
    eqf_tensor *mask = eqf_record_constant(weights->tape, NULL, weights->row_count, weights->column_count);
    eqf_tensor *shifts = eqf_record_constant(weights->tape, NULL, weights->row_count, weights->column_count);
    for (size_t i = 0; i < eqf_count_elements(shifts); i++)
        if (weights->values[i] > 0)
            mask->values[i] = 1, shifts->values[i] = -log(weights->values[i]) / 2;
    return (measurement_noise){mask, eqf_add_tensors(shifts, eqf_record_parameters(weights->tape, model->noise_offset,
                                                                                   weights->row_count, 1))};
}

static eqf_gaussian slice_gaussian(eqf_gaussian p, size_t first, size_t count)
{
    return (eqf_gaussian){eqf_slice_tensor(p.mean, EQF_ROWS, first, count),
                          eqf_slice_tensor(p.log_stddev, EQF_ROWS, first, count)};
}

/* `correction` is in units of the standard deviations of p. */
static eqf_gaussian correct_gaussian(eqf_gaussian p, eqf_gaussian correction)
{
    return (eqf_gaussian){eqf_add_tensors(p.mean, eqf_multiply_tensors(eqf_apply_exp(p.log_stddev), correction.mean)),
                          eqf_add_tensors(p.log_stddev, correction.log_stddev)};
}

/* Draws a state from its posterior, and adds the KL divergence from `prior` to *loss; if that is NULL, takes the mean.
 * The network corrects the prior of the hidden states, and then the fields' exact posterior given those and the node's
 * own measurements. So its outputs are of order 1, however small either noise is. */
static eqf_tensor *record_posterior_state(eqf_tensor **loss, const eqf_sequence_model *model, eqf_gaussian prior,
                                          eqf_gaussian correction, const eqf_interval_batch *node)
{
    size_t m = model->variables.field_count;
    eqf_gaussian hidden = correct_gaussian(slice_gaussian(prior, m, model->hidden_count),
                                           slice_gaussian(correction, m, model->hidden_count));
    eqf_tensor *hidden_state = loss ? eqf_sample_gaussian(hidden) : hidden.mean;
    eqf_gaussian fields = slice_gaussian(prior, 0, m);
    measurement_noise noise = record_measurement_noise(model, node->weights);
    eqf_tensor *innovation = eqf_subtract_tensors(
        node->values,
        eqf_record_observation(model, eqf_concatenate_tensors(fields.mean, hidden_state, EQF_ROWS), node));
    eqf_tensor *log_odds = eqf_scale_tensor(eqf_subtract_tensors(fields.log_stddev, noise.log_stddev), 2, 0);
    fields.mean = eqf_add_tensors(
        fields.mean, eqf_multiply_tensors(eqf_multiply_tensors(noise.mask, eqf_apply_sigmoid(log_odds)), innovation));
    fields.log_stddev =
        eqf_add_scaled_tensor(fields.log_stddev, -0.5, eqf_multiply_tensors(noise.mask, eqf_apply_softplus(log_odds)));
    fields = correct_gaussian(fields, slice_gaussian(correction, 0, m));
    if (!loss)
        return eqf_concatenate_tensors(fields.mean, hidden_state, EQF_ROWS);
    eqf_gaussian posterior = {eqf_concatenate_tensors(fields.mean, hidden.mean, EQF_ROWS),
                              eqf_concatenate_tensors(fields.log_stddev, hidden.log_stddev, EQF_ROWS)};
    *loss = eqf_add_tensors(*loss, eqf_sum_elements(eqf_compute_kl_divergence(posterior, prior)));
    return eqf_concatenate_tensors(eqf_sample_gaussian(fields), hidden_state, EQF_ROWS);
}

/* The prior has the mean and the variances of the states over the training data. */
static eqf_tensor *record_initial_state(eqf_tensor **loss, const window_batch *batch)
{
    const eqf_sequence_model *model = batch->model;
    eqf_tensor *summary = batch->summaries[batch->length - 1];
    size_t n = model->state_count, count = summary->column_count;
    eqf_gaussian prior = {eqf_record_constant(summary->tape, NULL, n, count),
                          eqf_record_constant(summary->tape, NULL, n, count)};
    eqf_tensor *shifts = eqf_record_constant(summary->tape, NULL, n, 1);
    for (size_t i = 0; i < shifts->row_count; i++) {
        shifts->values[i] = i < model->variables.field_count ? 0 : INITIAL_LOG_STDDEV;
        for (size_t j = 0; j < count; j++) {
            prior.mean->values[i * count + j] = model->state_moments.data[i];
            prior.log_stddev->values[i * count + j] = log(EQF_AT(model->state_moments, 1 + i, i)) / 2;
        }
    }
    eqf_gaussian correction = split_moments(eqf_apply_dense_layer(model->initial_posterior, summary));
    correction.log_stddev = eqf_add_tensors(correction.log_stddev, shifts);
    return record_posterior_state(loss, model, prior, correction, batch->intervals);
}

/* The state at node k + 1. */
static eqf_tensor *record_next_state(eqf_tensor **loss, const window_batch *batch, eqf_tensor *state, size_t k)
{
    const eqf_sequence_model *model = batch->model;
    const eqf_interval_batch *interval = &batch->intervals[k];
    eqf_tensor *mean = eqf_record_transition(model, state, interval);
    if (!eqf_get_sequence_ops(model)->is_stochastic)
        return mean;
    eqf_gaussian prior = {mean, eqf_add_scaled_tensor(eqf_record_log_diffusion(model, state, interval), 0.5,
                                                      eqf_apply_log(interval->step_sizes))};
    eqf_tensor *features = eqf_concatenate_tensors(batch->summaries[batch->length - 2 - k], mean, EQF_ROWS);
    return record_posterior_state(loss, model, prior,
                                  split_moments(eqf_apply_dense_layer(model->step_posterior, features)), interval + 1);
}

static eqf_status record_negative_elbo(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                                       const void *context)
{
    window_batch batch;
    EQF_TRY(encode_windows(&batch, tape, context, examples, count));
    eqf_tensor *loss = eqf_record_constant(tape, NULL, 1, 1), *state = record_initial_state(&loss, &batch);
    for (size_t k = 0; k < batch.length; k++) {
        const eqf_interval_batch *node = &batch.intervals[k];
        measurement_noise noise = record_measurement_noise(batch.model, node->weights);
        eqf_gaussian emission = {eqf_record_observation(batch.model, state, node), noise.log_stddev};
        loss = eqf_subtract_tensors(
            loss, eqf_sum_elements(eqf_multiply_tensors(noise.mask, eqf_compute_log_density(emission, node->values))));
        if (k + 1 < batch.length)
            state = record_next_state(&loss, &batch, state, k);
    }
    *out = eqf_scale_tensor(loss, 1 / (double)batch.length, 0);
    return EQF_OK;
}

eqf_status eqf_create_elbo_problem(eqf_minibatch_problem *out, const eqf_sequence_model *model,
                                   const eqf_time_grid *grid, eqf_arena *arena)
{
    EQF_NEW(window_set, windows, 1, arena);
    size_t count;
    *windows = (window_set){model, grid, .length = get_window_length(model, grid)};
    EQF_TRY(eqf_list_windows(&windows->starts, &count, grid, windows->length, arena));
    *out = (eqf_minibatch_problem){&model->layout, count, EQF_MIN(count, (size_t)VALIDATION_WINDOW_COUNT),
                                   record_negative_elbo, windows};
    for (size_t k = 0; k < out->validation_count; k++) {
        size_t start = windows->starts[k * out->training_count / out->validation_count];
        EQF_PUSH(windows->starts, count, arena, start);
    }
    return EQF_OK;
}

eqf_status eqf_encode_initial_state(double *out, const eqf_sequence_model *model, const eqf_sample_series *series)
{
    EQF_SCRATCH(scratch);
    eqf_time_grid grid = {0};
    eqf_tape *tape;
    window_batch batch;
    eqf_sample_series head = *series;
    head.times.count = 1 + eqf_find_interval(head.times, head.times.coords[0] + MAX_WINDOW_LENGTH * model->step);
    EQF_TRY(eqf_append_segment(&grid, model, &head, true, scratch));
    EQF_TRY(eqf_create_tape(&tape, scratch));
    eqf_reset_tape(tape, model->parameters, false);
    size_t zero = 0;
    EQF_TRY(
        encode_windows(&batch, tape, &(window_set){model, &grid, &zero, get_window_length(model, &grid)}, &zero, 1));
    const eqf_tensor *mean = record_initial_state(NULL, &batch);
    EQF_TRY(eqf_get_tape_status(tape));
    memcpy(out, mean->values, model->state_count * sizeof(double));
    return EQF_OK;
}
