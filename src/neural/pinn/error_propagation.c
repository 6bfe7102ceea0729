#include "neural/pinn/error_propagation.h"

/* Small enough for linearity, and well above rounding error. */
static const double PERTURBATION_SIZE = 1e-6;
/* With less damping the response oscillates between the collocation points. */
static const double MIN_DAMPING = 1e-8;

static double compute_weighted_norm(eqf_matrix values, const eqf_collocation_set *set)
{
    double sum = 0;
    for (size_t r = 0; r < values.row_count; r++)
        for (size_t p = 0; p < values.column_count; p++)
            sum += pow(EQF_AT(values, r, p) * set->weights[r], 2);
    return sqrt(sum / (double)values.column_count);
}

/* The set's residuals at the parameters `to` minus those at `from`. */
static eqf_status compute_residual_difference(eqf_matrix *out, const eqf_collocation_set *set, const double *from,
                                              const double *to, eqf_arena *arena)
{
    eqf_matrix reference;
    EQF_TRY(eqf_compute_set_residuals(&reference, set, from, arena));
    EQF_TRY(eqf_compute_set_residuals(out, set, to, arena));
    eqf_add_scaled(out->data, -1, reference.data, reference.row_count * reference.column_count);
    return EQF_OK;
}

static void add_normalized(eqf_matrix sum, eqf_matrix direction, double target_norm, const eqf_collocation_set *set)
{
    double norm = compute_weighted_norm(direction, set);
    eqf_add_scaled(sum.data, norm > 0 ? target_norm / norm : 0, direction.data,
                   direction.row_count * direction.column_count);
}

/* The direction of the window's local error is unknown: use that of a pseudorandom weight perturbation. */
static eqf_status add_local_error(eqf_matrix sum, const eqf_collocation_trainer *t,
                                  const eqf_collocation_set *initial_set, eqf_arena *arena)
{
    size_t parameter_count = eqf_count_ansatz_parameters(t->ansatz);
    double *perturbed;
    EQF_CLONE(perturbed, t->ansatz->network.weights, parameter_count, arena);
    for (size_t j = 0; j < parameter_count; j++)
        perturbed[j] += PERTURBATION_SIZE * sin((double)(j * j + t->sequence_index));
    eqf_matrix difference;
    EQF_TRY(compute_residual_difference(&difference, initial_set, t->ansatz->network.weights, perturbed, arena));
    add_normalized(sum, difference, t->error, initial_set);
    return EQF_OK;
}

/* The initial targets are computed from the previous window's weights, so temporarily perturb those weights. */
static eqf_status add_inherited_error(eqf_matrix sum, const eqf_collocation_trainer *t,
                                      eqf_collocation_set *initial_set, eqf_ansatz *previous,
                                      eqf_error_propagation inherited, eqf_arena *arena)
{
    size_t byte_count = eqf_count_ansatz_parameters(previous) * sizeof(double);
    double *saved_weights;
    EQF_CLONE(saved_weights, previous->network.weights, eqf_count_ansatz_parameters(previous), arena);
    eqf_matrix values[2];
    for (size_t k = 0; k < 2; k++) {
        memcpy(previous->network.weights, k ? saved_weights : inherited.perturbed_parameters, byte_count);
        EQF_TRY(initial_set->fill_exogenous(initial_set->batch.points, initial_set));
        EQF_TRY(eqf_compute_set_residuals(&values[k], initial_set, t->ansatz->network.weights, arena));
    }
    eqf_add_scaled(values[0].data, -1, values[1].data, sum.row_count * sum.column_count);
    add_normalized(sum, values[0], inherited.error, initial_set);
    return EQF_OK;
}

/* Shifts every row to zero, so that the network is an exact solution and responds only to the perturbation. */
static eqf_status cancel_residuals(eqf_collocation_trainer *t, eqf_arena *arena)
{
    for (eqf_collocation_set *set = t->sets; set < t->sets + t->set_count; set++) {
        eqf_matrix values;
        EQF_TRY(eqf_compute_set_residuals(&values, set, t->ansatz->network.weights, arena));
        for (size_t k = 0; k < values.row_count * values.column_count; k++)
            set->batch.shifts.data[k] = -values.data[k];
    }
    return EQF_OK;
}

eqf_status eqf_propagate_error(eqf_error_propagation *out, eqf_collocation_trainer *t, eqf_collocation_set *initial_set,
                               eqf_ansatz *previous, eqf_error_propagation inherited, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_network *network = &t->ansatz->network;
    EQF_NEW_MATRIX(perturbation, initial_set->batch.shifts.row_count, initial_set->batch.shifts.column_count, scratch);
    EQF_TRY(add_local_error(perturbation, t, initial_set, scratch));
    if (inherited.perturbed_parameters)
        EQF_TRY(add_inherited_error(perturbation, t, initial_set, previous, inherited, scratch));
    EQF_TRY(cancel_residuals(t, scratch));
    add_normalized(initial_set->batch.shifts, perturbation, PERTURBATION_SIZE, initial_set);

    eqf_least_squares_problem problem;
    EQF_TRY(eqf_create_training_problem(&problem, t, scratch));
    EQF_CLONE(out->perturbed_parameters, network->weights, problem.parameter_count, arena);
    eqf_optimizer_options options = {
        .max_iterations = 1, .use_uniform_damping = true, .initial_damping = fmax(t->damping, MIN_DAMPING)};
    EQF_TRY(eqf_run_levenberg_marquardt(NULL, out->perturbed_parameters, &problem, &options));

    double norms[2];
    for (size_t end = 0; end < 2; end++) {
        eqf_matrix points = initial_set->batch.points, difference;
        eqf_sample_box(points, initial_set->low, initial_set->high, network->layout.input_count, 0);
        for (size_t p = 0; end && p < points.column_count; p++)
            EQF_AT(points, 0, p) += 2 * network->input_scalings[0].scale;
        EQF_TRY(compute_residual_difference(&difference, initial_set, network->weights, out->perturbed_parameters,
                                            scratch));
        norms[end] = compute_weighted_norm(difference, initial_set);
    }
    /* Under strong growth the least-squares step attenuates the initial perturbation, so use the ratio of the norms. */
    out->growth = norms[0] > 0 ? norms[1] / norms[0] : 1;
    out->error = hypot(out->growth * hypot(inherited.error, t->error / M_SQRT2), t->error / M_SQRT2);
    return EQF_OK;
}
