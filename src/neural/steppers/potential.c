/* Newton's law: q' = c v and v' = -(dV/dq) / m. The masses are fitted, and so is c, which is 1 in matching units. */
#include "neural/steppers/requirements.h"

#include <complex.h>

static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    size_t pair_count = s->state_count / 2, feature_count = pair_count + s->input_count;
    EQF_NEW(size_t, features, feature_count, arena);
    for (size_t k = 0; k < feature_count; k++)
        features[k] = k < pair_count ? s->pairs[k].position : s->state_count + k - pair_count;
    s->scalar_parameter_count = 2 * pair_count;
    EQF_TRY(eqf_add_subnetwork(
        s, (eqf_subnetwork_options){.feature_count = feature_count, .output_count = 1, .features = features}, arena));
    return eqf_request_input_gradient(s->subnetworks, pair_count, arena);
}

static void compute_rhs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    for (size_t k = 0; k < s->state_count / 2; k++) {
        size_t q = s->pairs[k].position, v = s->pairs[k].momentum;
        rhs[q] = s->pairs[k].velocity_scale * (1 + point.scalar_parameters[2 * k]) * point.features[v];
        rhs[v] = -s->rhs_scales[v] * s->scalings[q].scale * cexp(point.scalar_parameters[2 * k + 1]) * point.outputs[k];
    }
}

const eqf_neural_model_type eqf_potential_stepper = {
    .name = "potential",
    .summary = "a network gives the potential energy, and Newton's law the rates",
    .interpretability = "a potential, as numbers",
    .check_dataset = eqf_require_velocities,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .has_conjugate_pairs = true, .build_networks = build_networks,
                     .compute_rhs = compute_rhs,
                     .diagnosis = "the forces may depend on the velocities, as friction does"),
};
