/* The latent neural ODE: z' = f(z, u) and y = h(z, u), with a recurrent encoder for the initial state. */
#include "neural/sequence/sequence_model.h"
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_latent_node_model = {
    .name = "latent-node",
    .summary = "a neural ODE with hidden states, a decoder, and a recurrent encoder of its initial state",
    .interpretability = "the number of hidden states",
    .default_for = EQF_HIDDEN_STATE_SYSTEM,
    EQF_SEQUENCE_MODEL(.has_hidden_states = true, .has_decoder = true, .has_encoder = true, .is_probabilistic = true),
};
