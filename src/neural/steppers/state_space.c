/* x[k+1] = x[k] + A(x[k]) + B(u[k], u[k+1]): the input term is additive and independent of the state. */
#include "neural/steppers/requirements.h"

static eqf_status check_dataset(const eqf_dataset *data)
{
    EQF_TRY(eqf_require_uniform_times(data));
    if (!eqf_count_inputs(data))
        return EQF_FAIL(EQF_BAD_INPUT, "the model requires an input; name one with --input, or try 'residual'");
    return EQF_OK;
}

static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    size_t input_feature_count = s->feature_count - s->state_count;
    EQF_TRY(eqf_add_linear_subnetwork(s, arena));
    EQF_TRY(eqf_add_subnetwork(s, (eqf_subnetwork_options){s->state_count, s->state_count, .scales = s->rhs_scales},
                               arena));
    return eqf_add_subnetwork(s,
                              (eqf_subnetwork_options){input_feature_count, s->state_count, .scales = s->rhs_scales,
                                                       .first_feature = s->state_count},
                              arena);
}

const eqf_neural_model_type eqf_state_space_stepper = {
    .name = "state-space",
    .summary = "one network for the state's own change, and one for the inputs' share",
    .interpretability = "the free and the forced response, as maps",
    .default_for = EQF_ANY_SYSTEM,
    .check_dataset = check_dataset,
    EQF_TIME_STEPPER(&eqf_euler, .has_fixed_step = true, .has_input_derivatives = true,
                     .build_networks = build_networks, .compute_rhs = eqf_sum_subnetwork_outputs,
                     .diagnosis = "the inputs' effect may depend on the state"),
};
