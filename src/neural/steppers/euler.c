/* x[k+1] = x[k] + h[k] N(x[k]) */
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_euler_stepper = {
    .name = "euler",
    .summary = "a network gives the rate, for Euler's method",
    .interpretability = "a rate, biased by the step",
    .check_dataset = eqf_require_ode,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_euler, .has_input_derivatives = true, .build_networks = eqf_build_default_networks,
                     .compute_rhs = eqf_sum_subnetwork_outputs),
};
