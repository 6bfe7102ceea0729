/* x[k+1] = x[k] + h (23 N(x[k]) - 16 N(x[k-1]) + 5 N(x[k-2])) / 12, and its variable-step generalization. */
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_multistep_stepper = {
    .name = "multistep",
    .summary = "a network gives the rate, for the Adams-Bashforth method",
    .interpretability = "a rate, as numbers",
    .check_dataset = eqf_require_ode,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .is_multistep = true, .build_networks = eqf_build_default_networks,
                     .compute_rhs = eqf_sum_subnetwork_outputs),
};
