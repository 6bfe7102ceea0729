/* x[k+1] = N(x[k]) */
#include "neural/steppers/requirements.h"

static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    EQF_TRY(eqf_add_subnetwork(
        s, (eqf_subnetwork_options){.feature_count = s->feature_count, .output_count = s->state_count}, arena));
    memcpy(s->subnetworks->network.output_scalings, s->scalings, s->state_count * sizeof *s->scalings);
    return EQF_OK;
}

static void compute_rhs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    for (size_t i = 0; i < s->state_count; i++)
        rhs[i] = (point.outputs[i] - point.features[i]) / s->step;
}

const eqf_neural_model_type eqf_direct_stepper = {
    .name = "direct",
    .summary = "a network gives the next state",
    .interpretability = "a map for one step",
    .check_dataset = eqf_require_uniform_times,
    EQF_TIME_STEPPER(&eqf_euler, .has_fixed_step = true, .has_input_derivatives = true,
                     .build_networks = build_networks, .compute_rhs = compute_rhs),
};
