#include "optimize/levenberg_marquardt.h"

#include "linalg/tiled.h"

#include <float.h>

enum { DEFAULT_MAX_ITERATIONS = 100, MAX_REJECTED_STEPS = 14 };
static const double DEFAULT_TOLERANCE = 1e-10;
/* Damping is relative to the Gram matrix's mean diagonal; MIN_DAMPING is at rounding level. */
static const double INITIAL_DAMPING = 1e-3, MIN_DAMPING = 1e-15;
/* Geodesic acceleration (Transtrum and Sethna): the second directional derivative is a finite difference at
 * GEODESIC_STEP times the step. The correction is used if |correction| <= MAX_ACCELERATION_RATIO |step|. */
static const double GEODESIC_STEP = 0.1, MAX_ACCELERATION_RATIO = 0.75;

typedef struct {
    const eqf_least_squares_problem *problem;
    const eqf_optimizer_options *options;
    eqf_matrix jacobian, gram, factor; /* the Jacobian's columns are divided by `scales` */
    bool is_underdetermined;           /* row_count < parameter_count, so the Gram matrix is J J' */
    double mean_diagonal;              /* of the Gram matrix */
    double *parameters, *trial, *step, *acceleration, *scales, *typical_values;
    double *residuals, *trial_residuals, *jacobian_step, *dual_solution;
} lm_solver;

static eqf_matrix view_column(const double *values, size_t count)
{
    return eqf_view_matrix(values, count, 1);
}

static double clamp_parameter(const eqf_least_squares_problem *p, size_t j, double value)
{
    value = p->lower_bounds && value < p->lower_bounds[j] ? p->lower_bounds[j] : value;
    return p->upper_bounds && value > p->upper_bounds[j] ? p->upper_bounds[j] : value;
}

/* The cost at s->trial; infinite if the residuals cannot be evaluated. */
static eqf_status evaluate_trial(double *cost, lm_solver *s)
{
    const eqf_least_squares_problem *p = s->problem;
    eqf_status status = p->compute_residuals(p->context, s->trial_residuals, s->trial);
    *cost = status == EQF_OK ? eqf_dot(s->trial_residuals, s->trial_residuals, p->row_count) : INFINITY;
    if (isnan(*cost))
        *cost = INFINITY;
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

/* Forward difference, or backward if that violates a bound or fails. If both fail, column j is zero. */
static eqf_status compute_difference_column(lm_solver *s, size_t j)
{
    const eqf_least_squares_problem *p = s->problem;
    double step_size = fmax(fabs(s->parameters[j]), s->typical_values[j]) *
                       (p->difference_step > 0 ? p->difference_step : sqrt(DBL_EPSILON));
    double cost = INFINITY, actual_step = 0;
    for (int sign = 1; sign >= -1 && isinf(cost); sign -= 2) {
        s->trial[j] = clamp_parameter(p, j, s->parameters[j] + sign * step_size);
        actual_step = s->trial[j] - s->parameters[j];
        if (fabs(actual_step) > step_size / 2)
            EQF_TRY(evaluate_trial(&cost, s));
    }
    s->trial[j] = s->parameters[j];
    for (size_t i = 0; i < p->row_count; i++)
        EQF_AT(s->jacobian, i, j) = isinf(cost) ? 0 : (s->trial_residuals[i] - s->residuals[i]) / actual_step;
    return EQF_OK;
}

static eqf_status compute_jacobian(lm_solver *s, bool has_residuals)
{
    const eqf_least_squares_problem *p = s->problem;
    if (p->compute_jacobian)
        return p->compute_jacobian(p->context, s->jacobian, s->residuals, s->parameters);
    if (!has_residuals)
        EQF_TRY(p->compute_residuals(p->context, s->residuals, s->parameters));
    memcpy(s->trial, s->parameters, p->parameter_count * sizeof(double));
    for (size_t j = 0; j < p->parameter_count; j++)
        EQF_TRY(compute_difference_column(s, j));
    return EQF_OK;
}

/* Divides each column by its maximum norm over all iterations (Moré), and zeroes columns with an active bound. */
static void scale_columns(lm_solver *s)
{
    const eqf_least_squares_problem *p = s->problem;
    bool is_scaled = !s->options->use_uniform_damping;
    if (!is_scaled && !p->lower_bounds && !p->upper_bounds)
        return;
    double *gradient = s->step, *factors = s->acceleration;
    eqf_multiply_matrices(view_column(gradient, p->parameter_count), 1, s->jacobian, EQF_TRANSPOSE,
                          view_column(s->residuals, p->row_count), EQF_NO_TRANSPOSE, 0);
    memset(factors, 0, p->parameter_count * sizeof(double));
    for (size_t i = 0; is_scaled && i < p->row_count; i++)
        for (size_t j = 0; j < p->parameter_count; j++)
            factors[j] += EQF_AT(s->jacobian, i, j) * EQF_AT(s->jacobian, i, j);
    for (size_t j = 0; j < p->parameter_count; j++) {
        s->scales[j] = fmax(s->scales[j], sqrt(factors[j]));
        bool is_bound_active = gradient[j] > 0 ? p->lower_bounds && s->parameters[j] <= p->lower_bounds[j]
                                               : p->upper_bounds && s->parameters[j] >= p->upper_bounds[j];
        factors[j] = is_bound_active || s->scales[j] == 0 ? 0 : 1 / s->scales[j];
    }
    for (size_t i = 0; i < p->row_count; i++)
        eqf_multiply_elementwise(eqf_get_row(s->jacobian, i), eqf_get_row(s->jacobian, i), factors, p->parameter_count);
}

static eqf_status compute_gram(lm_solver *s)
{
    EQF_TRY(
        eqf_compute_gram_cancellable(s->gram, s->jacobian, s->is_underdetermined ? EQF_NO_TRANSPOSE : EQF_TRANSPOSE));
    s->mean_diagonal = 0;
    for (size_t i = 0; i < s->gram.row_count; i++)
        s->mean_diagonal += EQF_AT(s->gram, i, i) / (double)s->gram.row_count;
    return EQF_OK;
}

static bool factorize_damped_gram(lm_solver *s, double damping)
{
    for (size_t i = 0; i < s->gram.row_count; i++) {
        memcpy(eqf_get_row(s->factor, i), eqf_get_row(s->gram, i), (i + 1) * sizeof(double));
        EQF_AT(s->factor, i, i) += damping * s->mean_diagonal;
    }
    return eqf_factorize_cholesky_tiled(s->factor);
}

/* out = -inv(J'J + d) J' r, which is also -J' inv(J J' + d) r. */
static void solve_damped_system(double *out, lm_solver *s, const double *r)
{
    size_t row_count = s->jacobian.row_count;
    if (s->is_underdetermined) {
        memcpy(s->dual_solution, r, row_count * sizeof(double));
        eqf_solve_cholesky(s->factor, s->dual_solution);
    }
    eqf_multiply_matrices(view_column(out, s->jacobian.column_count), -1, s->jacobian, EQF_TRANSPOSE,
                          view_column(s->is_underdetermined ? s->dual_solution : r, row_count), EQF_NO_TRANSPOSE, 0);
    if (!s->is_underdetermined)
        eqf_solve_cholesky(s->factor, out);
}

/* Sets s->trial = parameters + step_fraction * step, and returns whether it was clamped to a bound. */
static bool set_trial_point(lm_solver *s, double step_fraction)
{
    bool is_clamped = false;
    for (size_t j = 0; j < s->problem->parameter_count; j++) {
        double unclamped = s->parameters[j] + (s->scales[j] > 0 ? step_fraction * s->step[j] / s->scales[j] : 0);
        s->trial[j] = clamp_parameter(s->problem, j, unclamped);
        is_clamped |= s->trial[j] != unclamped;
    }
    return is_clamped;
}

/* Adds half the geodesic acceleration to the step, unless it exceeds MAX_ACCELERATION_RATIO. */
static eqf_status add_geodesic_acceleration(lm_solver *s)
{
    size_t row_count = s->problem->row_count, parameter_count = s->problem->parameter_count;
    double cost;
    set_trial_point(s, GEODESIC_STEP);
    EQF_TRY(evaluate_trial(&cost, s));
    if (isinf(cost))
        return EQF_OK;
    for (size_t i = 0; i < row_count; i++)
        s->trial_residuals[i] =
            ((s->trial_residuals[i] - s->residuals[i]) / GEODESIC_STEP - s->jacobian_step[i]) / GEODESIC_STEP;
    solve_damped_system(s->acceleration, s, s->trial_residuals);
    if (eqf_dot(s->acceleration, s->acceleration, parameter_count) <=
        MAX_ACCELERATION_RATIO * MAX_ACCELERATION_RATIO * eqf_dot(s->step, s->step, parameter_count))
        eqf_add_scaled(s->step, 1, s->acceleration, parameter_count);
    return EQF_OK;
}

/* Evaluates the step for the current factorization, and the cost reduction that the linear model predicts. */
static eqf_status evaluate_step(double *cost, double *predicted_reduction, lm_solver *s)
{
    size_t row_count = s->problem->row_count, parameter_count = s->problem->parameter_count;
    solve_damped_system(s->step, s, s->residuals);
    bool is_clamped = set_trial_point(s, 1);
    for (size_t j = 0; is_clamped && j < parameter_count; j++)
        s->step[j] = (s->trial[j] - s->parameters[j]) * s->scales[j];
    eqf_multiply_matrices(view_column(s->jacobian_step, row_count), 1, s->jacobian, EQF_NO_TRANSPOSE,
                          view_column(s->step, parameter_count), EQF_NO_TRANSPOSE, 0);
    *predicted_reduction = -2 * eqf_dot(s->jacobian_step, s->residuals, row_count) -
                           eqf_dot(s->jacobian_step, s->jacobian_step, row_count);
    if (s->options->use_geodesic && !is_clamped) {
        EQF_TRY(add_geodesic_acceleration(s));
        set_trial_point(s, 1);
    }
    return evaluate_trial(cost, s);
}

static double get_tolerance(const eqf_optimizer_options *options)
{
    return options->tolerance != 0 ? options->tolerance : DEFAULT_TOLERANCE;
}

/* Increases the damping until a step reduces the cost. state->cost is unchanged if none does. */
static eqf_status find_descent_step(eqf_optimizer_result *state, lm_solver *s)
{
    double damping_multiplier = 2;
    for (int rejection_count = 0;
         rejection_count < MAX_REJECTED_STEPS && s->mean_diagonal > 0 && isfinite(s->mean_diagonal);
         rejection_count++) {
        double cost = INFINITY, predicted_reduction = INFINITY;
        if (factorize_damped_gram(s, state->damping))
            EQF_TRY(evaluate_step(&cost, &predicted_reduction, s));
        if (cost < state->cost) {
            /* Nielsen's update, with a minimum factor of 0.1 where gain_ratio is within 1% of 1. */
            double gain_ratio = (state->cost - cost) / predicted_reduction,
                   min_factor = fabs(gain_ratio - 1) < 0.01 ? 0.1 : 1.0 / 3;
            state->damping =
                fmax(MIN_DAMPING, state->damping * fmin(2, fmax(min_factor, 1 - pow(2 * gain_ratio - 1, 3))));
            state->cost = cost;
            memcpy(s->parameters, s->trial, s->problem->parameter_count * sizeof(double));
            memcpy(s->residuals, s->trial_residuals, s->problem->row_count * sizeof(double));
            break;
        }
        if (fabs(predicted_reduction) <= fmax(get_tolerance(s->options), DBL_EPSILON) * state->cost)
            break;
        state->damping *= damping_multiplier;
        damping_multiplier *= 2;
    }
    return EQF_OK;
}

bool eqf_finish_iteration(eqf_optimizer_result *state, double previous_cost, const double *parameters,
                          const eqf_optimizer_options *options)
{
    size_t max_iterations = options->max_iterations ? options->max_iterations : DEFAULT_MAX_ITERATIONS;
    state->iteration_count++;
    if (options->callback &&
        !options->callback(options->callback_context, parameters, state->cost, state->iteration_count))
        state->stop_reason = EQF_STOP_CALLBACK;
    else if (!eqf_report_progress(options->progress, options->stage ? options->stage : "fitting",
                                  (double)state->iteration_count / (double)max_iterations))
        state->stop_reason = EQF_STOP_INTERRUPTED;
    else if (state->cost <= options->target_cost ||
             (get_tolerance(options) > 0 && previous_cost - state->cost <= get_tolerance(options) * previous_cost))
        state->stop_reason = EQF_STOP_CONVERGED;
    else if (options->deadline > 0 && eqf_get_monotonic_time() >= options->deadline)
        state->stop_reason = EQF_STOP_TIMEOUT;
    else if (state->iteration_count >= max_iterations)
        state->stop_reason = EQF_STOP_MAX_ITERATIONS;
    else
        return true;
    return false;
}

static eqf_status initialize_solver(lm_solver *s, eqf_arena *arena)
{
    const eqf_least_squares_problem *p = s->problem;
    size_t gram_size = EQF_MIN(p->row_count, p->parameter_count);
    s->is_underdetermined = p->row_count < p->parameter_count;
    EQF_TRY(eqf_create_matrix(&s->jacobian, p->row_count, p->parameter_count, arena));
    EQF_TRY(eqf_create_matrix(&s->gram, gram_size, gram_size, arena));
    EQF_TRY(eqf_create_matrix(&s->factor, gram_size, gram_size, arena));
    double **parameter_vectors[] = {&s->trial, &s->step, &s->acceleration, &s->scales, &s->typical_values};
    double **residual_vectors[] = {&s->residuals, &s->trial_residuals, &s->jacobian_step, &s->dual_solution};
    for (size_t k = 0; k < EQF_COUNT(parameter_vectors); k++)
        EQF_ALLOC(*parameter_vectors[k], p->parameter_count, arena);
    for (size_t k = 0; k < EQF_COUNT(residual_vectors); k++)
        EQF_ALLOC(*residual_vectors[k], p->row_count, arena);
    for (size_t j = 0; j < p->parameter_count; j++) {
        s->parameters[j] = clamp_parameter(p, j, s->parameters[j]);
        s->scales[j] = s->options->use_uniform_damping;
        s->typical_values[j] = fabs(p->typical_values ? p->typical_values[j] : s->parameters[j]);
        if (s->typical_values[j] == 0)
            s->typical_values[j] = 1;
    }
    return EQF_OK;
}

static eqf_status compute_covariance(eqf_matrix out, lm_solver *s, eqf_arena *arena)
{
    EQF_NEW_MATRIX(gram, out.row_count, out.row_count, arena);
    EQF_TRY(compute_jacobian(s, !s->options->callback));
    eqf_compute_gram(gram, s->jacobian, EQF_TRANSPOSE, 0);
    return eqf_invert_gram(out, gram) ? EQF_OK : EQF_FAIL(EQF_NUMERICAL, "the Jacobian is not finite at the solution");
}

eqf_status eqf_run_levenberg_marquardt(eqf_optimizer_result *out, double *parameters,
                                       const eqf_least_squares_problem *problem, const eqf_optimizer_options *options)
{
    static const eqf_optimizer_options defaults = {0};
    EQF_SCRATCH(scratch);
    options = options ? options : &defaults;
    lm_solver s = {.problem = problem, .options = options, .parameters = parameters};
    EQF_TRY(initialize_solver(&s, scratch));
    eqf_optimizer_result state = {.damping = options->initial_damping > 0 ? options->initial_damping : INITIAL_DAMPING};
    for (bool should_continue = true; should_continue;) {
        EQF_TRY(compute_jacobian(&s, state.iteration_count && !options->callback));
        double previous_cost = state.cost = eqf_dot(s.residuals, s.residuals, problem->row_count);
        if (!isfinite(previous_cost))
            return EQF_FAIL(EQF_NUMERICAL, "the residuals are not finite at iteration %zu of the fit",
                            state.iteration_count);
        if (previous_cost <= options->target_cost || !problem->parameter_count)
            break;
        scale_columns(&s);
        if (compute_gram(&s) != EQF_OK) {
            state.stop_reason = EQF_STOP_INTERRUPTED;
            break;
        }
        EQF_TRY(find_descent_step(&state, &s));
        should_continue =
            state.cost < previous_cost && eqf_finish_iteration(&state, previous_cost, parameters, options);
    }
    if (out)
        *out = state;
    return options->covariance.data ? compute_covariance(options->covariance, &s, scratch) : EQF_OK;
}
