/* The Euler-Lagrange equations of L = sum (v / scale)^2 / 2 + N(q, v), with q' = c v:
 *     sum_j L_vk,vj v_j' = c_k L_qk - sum_j L_vk,qj q_j'
 * The fixed kinetic term keeps the mass matrix nonsingular early in training. */
#include "neural/steppers/requirements.h"

static eqf_status check_dataset(const eqf_dataset *data)
{
    EQF_TRY(eqf_require_velocities(data));
    if (eqf_has_varying_inputs(data))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the model requires inputs that are constant within each run; try 'potential' or 'node'");
    return EQF_OK;
}

/* For each pair k in turn: N_qk, then N_vk,qj and N_vk,vj for every j. */
static eqf_status build_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    size_t pair_count = s->scalar_parameter_count = s->state_count / 2, partial_count = 0;
    EQF_TRY(
        eqf_add_subnetwork(s, (eqf_subnetwork_options){.feature_count = s->feature_count, .output_count = 1}, arena));
    EQF_NEW(eqf_partial, partials, pair_count * (1 + 2 * pair_count), arena);
    for (size_t k = 0; k < pair_count; k++) {
        uint16_t v = (uint16_t)s->pairs[k].momentum;
        partials[partial_count++] = (eqf_partial){1, {(uint16_t)s->pairs[k].position}};
        for (size_t j = 0; j < pair_count; j++) {
            partials[partial_count++] = (eqf_partial){2, {v, (uint16_t)s->pairs[j].position}};
            partials[partial_count++] = (eqf_partial){2, {v, (uint16_t)s->pairs[j].momentum}};
        }
    }
    s->subnetworks->partials = partials;
    s->subnetworks->partial_count = partial_count;
    return EQF_OK;
}

/* In place. A mass matrix is positive definite, so it needs no pivoting. */
static void solve_gauss_jordan(eqf_complex *force, eqf_complex *mass, size_t n)
{
    for (size_t k = 0; k < n; k++)
        for (size_t i = 0; i < n; i++) {
            if (i == k)
                continue;
            eqf_complex multiplier = mass[i * n + k] / mass[k * n + k];
            for (size_t j = k; j < n; j++)
                mass[i * n + j] -= multiplier * mass[k * n + j];
            force[i] -= multiplier * force[k];
        }
    for (size_t k = 0; k < n; k++)
        force[k] /= mass[k * n + k];
}

static void compute_rhs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    size_t n = s->state_count / 2;
    eqf_complex *velocity_scales = point.workspace, *force = velocity_scales + n, *mass = force + n;
    for (size_t k = 0; k < n; k++) {
        velocity_scales[k] = s->pairs[k].velocity_scale * (1 + point.scalar_parameters[k]);
        rhs[s->pairs[k].position] = velocity_scales[k] * point.features[s->pairs[k].momentum];
    }
    for (size_t k = 0; k < n; k++) {
        const eqf_complex *partials = point.outputs + k * (1 + 2 * n);
        double scale = s->scalings[s->pairs[k].momentum].scale;
        force[k] = velocity_scales[k] * partials[0];
        for (size_t j = 0; j < n; j++) {
            force[k] -= partials[1 + 2 * j] * rhs[s->pairs[j].position];
            mass[k * n + j] = partials[2 + 2 * j] + (j == k ? 1 / (scale * scale) : 0);
        }
    }
    solve_gauss_jordan(force, mass, n);
    for (size_t k = 0; k < n; k++)
        rhs[s->pairs[k].momentum] = force[k];
}

const eqf_neural_model_type eqf_lagrangian_stepper = {
    .name = "lagrangian",
    .summary = "a network gives the Lagrangian, and the Euler-Lagrange equations the rates",
    .interpretability = "a Lagrangian, as numbers",
    .check_dataset = check_dataset,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .has_conjugate_pairs = true, .build_networks = build_networks,
                     .compute_rhs = compute_rhs, .diagnosis = "the system may not conserve energy"),
};
