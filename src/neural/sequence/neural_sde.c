/* The neural SDE: dz = f(z, u) dt + g(z, u) dW in the Ito sense, with one Wiener process for each field. */
#include "neural/sequence/sequence_model.h"
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_neural_sde_model = {
    .name = "neural-sde",
    .summary = "a stochastic differential equation, with networks for its drift and its diffusion",
    .interpretability = "a drift and a diffusion, as numbers",
    .default_for = EQF_STOCHASTIC_SYSTEM,
    .evaluate_rhs = eqf_evaluate_sequence_rhs,
    EQF_SEQUENCE_MODEL(.is_stochastic = true, .is_probabilistic = true),
};
