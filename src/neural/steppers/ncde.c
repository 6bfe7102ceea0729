/* The neural controlled differential equation: dx = F(x, u) dX, along the path X = (t, u). */
#include "neural/steppers/requirements.h"

static eqf_status check_dataset(const eqf_dataset *data)
{
    EQF_TRY(eqf_require_ode(data));
    if (!eqf_has_varying_inputs(data))
        return EQF_FAIL(EQF_BAD_INPUT, "the model requires a time-varying input; name one with --input, or try 'node'");
    return EQF_OK;
}

/* The outputs are F's columns: for time, then for each input. */
static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    size_t feature_count = s->state_count + s->input_count, output_count = s->state_count * (1 + s->input_count);
    EQF_NEW(double, scales, output_count, arena);
    for (size_t column = 0; column <= s->input_count; column++)
        for (size_t i = 0; i < s->state_count; i++)
            scales[column * s->state_count + i] =
                s->rhs_scales[i] / (column ? s->scalings[feature_count + column - 1].scale : 1);
    EQF_TRY(eqf_add_subnetwork(s, (eqf_subnetwork_options){feature_count, output_count, .scales = scales}, arena));
    return eqf_add_linear_subnetwork(s, arena);
}

static void compute_rhs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    const eqf_complex *input_derivatives = point.features + s->state_count + s->input_count;
    for (size_t i = 0; i < s->state_count; i++) {
        rhs[i] = point.outputs[i] + point.outputs[s->subnetworks[1].first_output + i];
        for (size_t j = 0; j < s->input_count; j++)
            rhs[i] += point.outputs[(1 + j) * s->state_count + i] * input_derivatives[j];
    }
}

const eqf_neural_model_type eqf_ncde_stepper = {
    .name = "ncde",
    .summary = "a neural controlled differential equation, driven by time and the inputs' path",
    .interpretability = "a rate, as numbers",
    .default_for = EQF_ANY_SYSTEM,
    .check_dataset = check_dataset,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .has_input_derivatives = true, .build_networks = build_networks,
                     .compute_rhs = compute_rhs),
};
