/* The continuous-time recurrent network: z' = -z / tau + W s(z) + V u + b + A tanh(B z + C u + c). Each neuron has its
 * own time constant tau, and its own gain in the activation s(z) = tanh(gain z) / gain. */
#include "neural/sequence/sequence_model.h"
#include "neural/steppers/requirements.h"

/* The prior's centers, at which the network is close to its linear part. */
static const double LOG_LEAK_RATE = -5, LOG_GAIN = -3.5;

/* A layer without inputs, whose biases are the logarithms of the leak rates and then of the gains. */
static void add_neuron_parameters(eqf_sequence_model *model)
{
    model->extra_drift = eqf_add_dense_layer(&model->layout, 0, 2 * model->state_count, 0);
}

static eqf_tensor *record_drift(const eqf_sequence_model *model, eqf_tensor *features)
{
    size_t n = model->state_count;
    eqf_tensor *state = eqf_slice_tensor(features, EQF_ROWS, 0, n);
    eqf_tensor *logarithms = eqf_apply_dense_layer(model->extra_drift, eqf_slice_tensor(features, EQF_ROWS, 0, 0));
    eqf_tensor *constants = eqf_apply_exp(logarithms);
    eqf_tensor *gains = eqf_scale_tensor(eqf_slice_tensor(constants, EQF_ROWS, n, n), exp(LOG_GAIN), 0);
    eqf_tensor *activities = eqf_divide_tensors(eqf_apply_tanh(eqf_multiply_tensors(gains, state)), gains);
    eqf_tensor *inputs = eqf_slice_tensor(features, EQF_ROWS, n, model->variables.input_count);
    eqf_tensor *recurrent = eqf_apply_dense_layer(model->linear, eqf_concatenate_tensors(activities, inputs, EQF_ROWS));
    eqf_tensor *leak = eqf_multiply_tensors(eqf_slice_tensor(constants, EQF_ROWS, 0, n), state);
    return eqf_add_scaled_tensor(eqf_add_tensors(recurrent, eqf_apply_mlp(&model->drift, features)),
                                 -exp(LOG_LEAK_RATE), leak);
}

const eqf_neural_model_type eqf_ct_rnn_model = {
    .name = "ct-rnn",
    .summary = "a continuous-time recurrent network of leaky neurons, some of them hidden",
    .interpretability = "the number of hidden states",
    .default_for = EQF_HIDDEN_STATE_SYSTEM,
    EQF_SEQUENCE_MODEL(.has_hidden_states = true, .add_drift_parameters = add_neuron_parameters,
                       .record_drift = record_drift, .activation = eqf_apply_tanh),
};
