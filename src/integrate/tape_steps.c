#include "integrate/tape_steps.h"

static eqf_tensor *add_increments(eqf_tensor *state, const double *weights, eqf_tensor *const *increments, size_t count)
{
    for (size_t j = 0; j < count; j++)
        if (weights[j] != 0)
            state = eqf_add_scaled_tensor(state, weights[j], increments[j]);
    return state;
}

eqf_tensor *eqf_record_runge_kutta_step(eqf_tensor *state, eqf_tensor *step_sizes, const eqf_integrator_ops *method,
                                        eqf_tensor_field *field, const void *context)
{
    eqf_tensor *increments[EQF_MAX_STAGES];
    size_t stage_count = method->stage_count - method->is_first_same_as_last;
    for (size_t i = 0; i < stage_count; i++)
        increments[i] = eqf_multiply_tensors(
            field(add_increments(state, method->a[i], increments, i), method->c[i], context), step_sizes);
    return add_increments(state, method->b, increments, stage_count);
}

eqf_tensor *eqf_record_euler_maruyama_step(eqf_tensor *state, eqf_tensor *step_sizes, eqf_tensor *drift,
                                           eqf_tensor *diffusion)
{
    eqf_tensor *noise = eqf_sample_standard_normal(state->tape, state->row_count, state->column_count);
    eqf_tensor *roots = eqf_record_constant(state->tape, NULL, step_sizes->row_count, step_sizes->column_count);
    for (size_t i = 0; i < eqf_count_elements(roots); i++)
        roots->values[i] = sqrt(step_sizes->values[i]);
    eqf_tensor *mean = eqf_add_tensors(state, eqf_multiply_tensors(drift, step_sizes));
    return eqf_add_tensors(mean, eqf_multiply_tensors(diffusion, eqf_multiply_tensors(noise, roots)));
}
