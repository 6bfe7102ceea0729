#include "neural/sequence/sequence_model.h"

enum { DECODER_WIDTH = 4, DIFFUSION_WIDTH = 6, ENCODER_WIDTH = 16 };
/* The networks start near 0, so that a model starts as its linear part. */
static const double OUTPUT_GAIN = 0.01;

static void add_dynamics(eqf_sequence_model *m)
{
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(m);
    size_t n = m->state_count, input_count = m->variables.input_count;
    size_t feature_count = n + (ops->is_map ? 2 : 1) * input_count, decoded_count = m->hidden_count + input_count;
    m->linear = eqf_add_dense_layer(&m->layout, feature_count, n, 0);
    if (!m->width)
        return;
    m->drift = eqf_add_mlp(&m->layout, (eqf_mlp){feature_count, n, m->width, m->depth, OUTPUT_GAIN,
                                                 .activation = ops->activation ? ops->activation : eqf_apply_silu});
    if (ops->add_drift_parameters)
        ops->add_drift_parameters(m);
    if (ops->has_decoder && decoded_count)
        m->decoder = eqf_add_mlp(&m->layout, (eqf_mlp){decoded_count, m->variables.field_count, DECODER_WIDTH, 1,
                                                       .output_gain = OUTPUT_GAIN});
}

void eqf_build_sequence_model(eqf_sequence_model *m, eqf_arena *arena)
{
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(m);
    size_t field_count = m->variables.field_count, input_count = m->variables.input_count;
    size_t n = m->state_count = field_count + m->hidden_count;
    m->layout = (eqf_parameter_layout){.arena = arena};
    m->drift = m->decoder = m->diffusion = (eqf_mlp){0};
    add_dynamics(m);
    m->dynamics_parameter_count = m->layout.parameter_count;
    m->noise_offset = eqf_add_parameters(&m->layout, (eqf_parameter_block){.count = field_count});
    m->diffusion_offset = eqf_add_parameters(&m->layout, (eqf_parameter_block){.count = n});
    if (m->width && ops->is_stochastic)
        m->diffusion = eqf_add_mlp(&m->layout, (eqf_mlp){n + input_count, n, DIFFUSION_WIDTH, .depth = 1});
    m->encoder_offset = m->layout.parameter_count;
    if (!m->width || !ops->has_encoder)
        return;
    m->encoder = eqf_add_gru_cell(&m->layout, 2 * field_count + input_count + 1, ENCODER_WIDTH);
    m->initial_posterior = eqf_add_dense_layer(&m->layout, ENCODER_WIDTH, 2 * n, OUTPUT_GAIN);
    if (ops->is_stochastic)
        m->step_posterior = eqf_add_dense_layer(&m->layout, ENCODER_WIDTH + n, 2 * n, OUTPUT_GAIN);
}

static eqf_tensor *append_rows(eqf_tensor *x, eqf_tensor *rows)
{
    return rows->row_count ? eqf_concatenate_tensors(x, rows, EQF_ROWS) : x;
}

typedef struct {
    const eqf_sequence_model *model;
    const eqf_interval_batch *intervals;
} drift_context;

static eqf_tensor *record_drift(eqf_tensor *state, double step_fraction, const void *context)
{
    const drift_context *c = context;
    const eqf_sequence_model *m = c->model;
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(m);
    eqf_tensor *features = append_rows(state, c->intervals->inputs[(size_t)(2 * step_fraction)]);
    if (ops->is_map)
        features = append_rows(features, c->intervals->inputs[2]);
    if (m->width && ops->record_drift)
        return ops->record_drift(m, features);
    eqf_tensor *linear = eqf_apply_dense_layer(m->linear, features);
    return m->width ? eqf_add_tensors(linear, eqf_apply_mlp(&m->drift, features)) : linear;
}

eqf_tensor *eqf_record_state_derivative(const eqf_sequence_model *m, eqf_tensor *state,
                                        const eqf_interval_batch *intervals)
{
    return record_drift(state, 0, &(drift_context){m, intervals});
}

eqf_tensor *eqf_record_transition(const eqf_sequence_model *m, eqf_tensor *state, const eqf_interval_batch *intervals)
{
    return eqf_record_runge_kutta_step(state, intervals->step_sizes,
                                       eqf_get_sequence_ops(m)->is_map ? &eqf_euler : &eqf_rk4, record_drift,
                                       &(drift_context){m, intervals});
}

eqf_tensor *eqf_record_observation(const eqf_sequence_model *m, eqf_tensor *state, const eqf_interval_batch *intervals)
{
    eqf_tensor *fields = eqf_slice_tensor(state, EQF_ROWS, 0, m->variables.field_count);
    if (!m->decoder.output_count)
        return fields;
    eqf_tensor *hidden = eqf_slice_tensor(state, EQF_ROWS, m->variables.field_count, m->hidden_count);
    return eqf_add_tensors(fields, eqf_apply_mlp(&m->decoder, append_rows(hidden, intervals->inputs[0])));
}

eqf_tensor *eqf_record_log_diffusion(const eqf_sequence_model *m, eqf_tensor *state,
                                     const eqf_interval_batch *intervals)
{
    eqf_tensor *variation = m->diffusion.output_count
                                ? eqf_apply_mlp(&m->diffusion, append_rows(state, intervals->inputs[0]))
                                : eqf_record_constant(state->tape, NULL, m->state_count, state->column_count);
    return eqf_add_tensors(variation, eqf_record_parameters(state->tape, m->diffusion_offset, m->state_count, 1));
}
