/* The neural ODE: x' = N(x, u). An input u that is constant in each run is a parameter. */
#include "neural/steppers/requirements.h"

const eqf_neural_model_type eqf_node_stepper = {
    .name = "node",
    .summary = "a neural ODE, with inputs and parameters, for a Runge-Kutta method",
    .interpretability = "a rate, as numbers",
    .default_for = EQF_ANY_SYSTEM,
    .check_dataset = eqf_require_ode,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .build_networks = eqf_build_default_networks, .compute_rhs = eqf_sum_subnetwork_outputs),
};
