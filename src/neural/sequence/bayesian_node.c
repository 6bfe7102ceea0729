/* The Bayesian neural ODE: z' = f(z, u; w), with the Laplace approximation of the posterior of w. */
#include "neural/sequence/sequence_model.h"
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_bayesian_node_model = {
    .name = "bayesian-node",
    .summary = "a neural ODE with a Gaussian posterior over its weights",
    .interpretability = "a rate with its uncertainty, as numbers",
    .default_for = EQF_ANY_SYSTEM,
    .evaluate_rhs = eqf_evaluate_sequence_rhs,
    EQF_SEQUENCE_MODEL(.has_hidden_states = true, .is_probabilistic = true),
};
