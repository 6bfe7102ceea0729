/* q' = m dH/dp and p' = -m dH/dq. Each pair's factor m is fitted, since a velocity is a momentum only up to a mass. */
#include "neural/steppers/requirements.h"

#include <complex.h>

static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    s->scalar_parameter_count = s->state_count / 2;
    EQF_TRY(
        eqf_add_subnetwork(s, (eqf_subnetwork_options){.feature_count = s->feature_count, .output_count = 1}, arena));
    return eqf_request_input_gradient(s->subnetworks, s->state_count, arena);
}

static void compute_rhs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    for (size_t k = 0; k < s->state_count / 2; k++) {
        size_t q = s->pairs[k].position, p = s->pairs[k].momentum;
        eqf_complex factor = s->rhs_scales[q] * s->scalings[p].scale * cexp(point.scalar_parameters[k]);
        rhs[q] = factor * point.outputs[p];
        rhs[p] = -factor * point.outputs[q];
    }
}

const eqf_neural_model_type eqf_hamiltonian_stepper = {
    .name = "hamiltonian",
    .summary = "a network gives the energy, and Hamilton's equations the rates",
    .interpretability = "a conserved energy, as numbers",
    .check_dataset = eqf_require_state_pairs,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .has_conjugate_pairs = true, .build_networks = build_networks,
                     .compute_rhs = compute_rhs,
                     .diagnosis = "the system may not conserve energy, or its states may not be positions and momenta"),
};
