#include "optimize/gradient_methods.h"

enum { HISTORY_SIZE = 40, MAX_LINE_SEARCH_STEPS = 30 };
/* Sufficient-decrease and curvature constants of the Wolfe conditions. */
static const double WOLFE_C1 = 1e-4, WOLFE_C2 = 0.9;

typedef struct {
    const eqf_objective *objective;
    double *gradient, *direction, *trial, *trial_gradient;
    eqf_matrix steps, gradient_changes; /* ring buffers of the correction pairs (s, y) */
    double curvatures[HISTORY_SIZE];
    size_t update_count;
} lbfgs_state;

static eqf_status evaluate_initial_guess(double *cost, double *gradient, const double *parameters,
                                         const eqf_objective *f)
{
    EQF_TRY(f->evaluate(f->context, cost, gradient, parameters));
    return isfinite(*cost) ? EQF_OK
                           : EQF_FAIL(EQF_NUMERICAL, "the cost is not finite (%g) at the initial guess", *cost);
}

/* Nocedal's two-loop recursion. */
static void compute_direction(lbfgs_state *q, double cost)
{
    size_t n = q->objective->parameter_count, pair_count = EQF_MIN(q->update_count, (size_t)HISTORY_SIZE),
           last = (q->update_count - 1) % HISTORY_SIZE;
    double alpha[HISTORY_SIZE];
    for (size_t j = 0; j < n; j++)
        q->direction[j] = -q->gradient[j];
    for (size_t age = 0; age < pair_count; age++) {
        size_t k = (q->update_count - 1 - age) % HISTORY_SIZE;
        alpha[k] = eqf_dot(eqf_get_row(q->steps, k), q->direction, n) / q->curvatures[k];
        eqf_add_scaled(q->direction, -alpha[k], eqf_get_row(q->gradient_changes, k), n);
    }
    double scale = pair_count ? q->curvatures[last] / eqf_dot(eqf_get_row(q->gradient_changes, last),
                                                              eqf_get_row(q->gradient_changes, last), n)
                              : (cost != 0 ? fabs(cost) : 1) / eqf_dot(q->gradient, q->gradient, n);
    for (size_t j = 0; j < n; j++)
        q->direction[j] *= scale;
    for (size_t age = pair_count; age-- > 0;) {
        size_t k = (q->update_count - 1 - age) % HISTORY_SIZE;
        double beta = eqf_dot(eqf_get_row(q->gradient_changes, k), q->direction, n) / q->curvatures[k];
        eqf_add_scaled(q->direction, alpha[k] - beta, eqf_get_row(q->steps, k), n);
    }
}

/* Brackets and bisects for a step that satisfies the Wolfe conditions. Updates `cost` only on success. */
static eqf_status run_line_search(double *cost, lbfgs_state *q, const double *parameters)
{
    const eqf_objective *f = q->objective;
    double directional_derivative = eqf_dot(q->gradient, q->direction, f->parameter_count), lower = 0, upper = INFINITY,
           step_size = 1;
    for (int trial = 0; trial < MAX_LINE_SEARCH_STEPS && directional_derivative < 0; trial++) {
        memcpy(q->trial, parameters, f->parameter_count * sizeof(double));
        eqf_add_scaled(q->trial, step_size, q->direction, f->parameter_count);
        double trial_cost = INFINITY;
        eqf_status status = f->evaluate(f->context, &trial_cost, q->trial_gradient, q->trial);
        if (status != EQF_OK && status != EQF_NUMERICAL)
            return status;
        if (status != EQF_OK || !(trial_cost <= *cost + WOLFE_C1 * step_size * directional_derivative)) {
            upper = step_size;
        } else if (eqf_dot(q->trial_gradient, q->direction, f->parameter_count) < WOLFE_C2 * directional_derivative) {
            lower = step_size;
        } else {
            *cost = trial_cost;
            break;
        }
        step_size = isinf(upper) ? 3 * step_size : (lower + upper) / 2;
    }
    return EQF_OK;
}

static void accept_step(lbfgs_state *q, double *parameters)
{
    size_t n = q->objective->parameter_count, k = q->update_count++ % HISTORY_SIZE;
    for (size_t j = 0; j < n; j++) {
        EQF_AT(q->steps, k, j) = q->trial[j] - parameters[j];
        EQF_AT(q->gradient_changes, k, j) = q->trial_gradient[j] - q->gradient[j];
        parameters[j] = q->trial[j];
        q->gradient[j] = q->trial_gradient[j];
    }
    q->curvatures[k] = eqf_dot(eqf_get_row(q->steps, k), eqf_get_row(q->gradient_changes, k), n);
}

eqf_status eqf_run_lbfgs(eqf_optimizer_result *out, double *parameters, const eqf_objective *objective,
                         const eqf_optimizer_options *options)
{
    EQF_SCRATCH(scratch);
    lbfgs_state q = {.objective = objective};
    double **vectors[] = {&q.gradient, &q.direction, &q.trial, &q.trial_gradient};
    for (size_t k = 0; k < EQF_COUNT(vectors); k++)
        EQF_ALLOC(*vectors[k], objective->parameter_count, scratch);
    EQF_TRY(eqf_create_matrix(&q.steps, HISTORY_SIZE, objective->parameter_count, scratch));
    EQF_TRY(eqf_create_matrix(&q.gradient_changes, HISTORY_SIZE, objective->parameter_count, scratch));
    eqf_optimizer_result state = {0};
    EQF_TRY(evaluate_initial_guess(&state.cost, q.gradient, parameters, objective));
    for (bool should_continue = true; should_continue;) {
        double previous_cost = state.cost;
        compute_direction(&q, previous_cost);
        EQF_TRY(run_line_search(&state.cost, &q, parameters));
        if (state.cost < previous_cost) {
            accept_step(&q, parameters);
            should_continue = eqf_finish_iteration(&state, previous_cost, parameters, options);
        } else { /* the history may be stale or the objective changed: restart once with an empty history */
            should_continue = q.update_count > 0;
            q.update_count = 0;
            EQF_TRY(evaluate_initial_guess(&state.cost, q.gradient, parameters, objective));
        }
    }
    if (out)
        *out = state;
    return EQF_OK;
}

eqf_status eqf_run_adam(eqf_optimizer_result *out, double *parameters, const eqf_objective *objective,
                        double learning_rate, const eqf_optimizer_options *options)
{
    /* Kingma and Ba's constants. BETA1 is also the decay of the moving average of the batch costs. */
    static const double BETA1 = 0.9, BETA2 = 0.999, EPSILON = 1e-12;
    EQF_SCRATCH(scratch);
    size_t n = objective->parameter_count;
    EQF_NEW(double, gradient, n, scratch);
    EQF_NEW(double, first_moment, n, scratch);
    EQF_NEW(double, second_moment, n, scratch);
    EQF_NEW(double, best_parameters, n, scratch);
    eqf_optimizer_options adam_options = *options;
    adam_options.tolerance = -1;
    adam_options.max_iterations = options->max_iterations ? options->max_iterations : 1000;
    eqf_optimizer_result state = {0};
    EQF_TRY(evaluate_initial_guess(&state.cost, gradient, parameters, objective));
    double best_cost = INFINITY;
    do {
        if (state.cost < best_cost) {
            best_cost = state.cost;
            memcpy(best_parameters, parameters, n * sizeof(double));
        }
        double step = (double)state.iteration_count + 1, cost;
        double step_size = learning_rate * (1 + cos(M_PI * (step - 1) / (double)adam_options.max_iterations)) / 2 *
                           sqrt(1 - pow(BETA2, step)) / (1 - pow(BETA1, step));
        for (size_t j = 0; j < n; j++) {
            first_moment[j] += (1 - BETA1) * (gradient[j] - first_moment[j]);
            second_moment[j] += (1 - BETA2) * (gradient[j] * gradient[j] - second_moment[j]);
            parameters[j] -= step_size * first_moment[j] / (sqrt(second_moment[j]) + EPSILON);
        }
        EQF_TRY(objective->evaluate(objective->context, &cost, gradient, parameters));
        state.cost += (1 - BETA1) * (cost - state.cost);
    } while (isfinite(state.cost) && eqf_finish_iteration(&state, INFINITY, parameters, &adam_options));
    if (state.stop_reason != EQF_STOP_MAX_ITERATIONS && !(state.cost < best_cost)) {
        state.cost = best_cost;
        memcpy(parameters, best_parameters, n * sizeof(double));
    }
    if (out)
        *out = state;
    return EQF_OK;
}
