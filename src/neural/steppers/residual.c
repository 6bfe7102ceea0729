/* x[k+1] = x[k] + N(x[k]). The network's output scale absorbs the fixed step. */
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_residual_stepper = {
    .name = "residual",
    .summary = "a network gives the change over one sampling step",
    .interpretability = "a map for one step",
    .default_for = EQF_ANY_SYSTEM,
    .check_dataset = eqf_require_uniform_times,
    EQF_TIME_STEPPER(&eqf_euler, .has_fixed_step = true, .has_input_derivatives = true,
                     .build_networks = eqf_build_default_networks, .compute_rhs = eqf_sum_subnetwork_outputs),
};
