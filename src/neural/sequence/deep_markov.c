/* The deep Markov model: z[k+1] ~ N(z[k] + f(z[k], u[k], u[k+1]), g(z[k], u[k])^2) and y[k] ~ N(h(z[k], u[k]), s^2). */
#include "neural/sequence/sequence_model.h"
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_deep_markov_model = {
    .name = "deep-markov",
    .summary = "a Markov chain of hidden states, with networks for its transitions, emissions and inference",
    .interpretability = "the number of hidden states",
    .default_for = EQF_HIDDEN_STATE_SYSTEM | EQF_STOCHASTIC_SYSTEM,
    EQF_SEQUENCE_MODEL(.is_map = true, .has_hidden_states = true, .has_decoder = true, .has_encoder = true,
                       .is_stochastic = true, .is_probabilistic = true),
};
