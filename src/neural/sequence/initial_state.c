#include "neural/sequence/initial_state.h"
#include "discretize/random_field.h"
#include "neural/sequence/kalman_smoother.h"
#include "neural/sequence/variational.h"
#include "neural/training_budget.h"

#include <gsl/gsl_randist.h>

enum { SMOOTHER_ITERATIONS = 3, MAX_ITERATIONS = 8, WINDOW_GROWTH = 4, SCREENED_STATE_COUNT = 64 };
/* A fit whose mean squared standardized residual exceeds this may be in a local minimum. */
static const double MAX_MEAN_COST = 2;
/* In units of the model's time. The window then grows, which avoids local minima in the phase. */
static const double FIRST_WINDOW_DURATION = 15;
/* Runs start farther from the mean than their later states lie, so the prior has this multiple of their covariance. */
static const double PRIOR_INFLATION = 4;
/* Of one iteration: a free run and its linearization. */
static const double FLOPS_PER_NODE = 2e5;

/* The residuals are [node][field] over a window of the grid, and then the whitened prior. */
typedef struct {
    const eqf_sequence_model *model;
    eqf_time_grid window;
    eqf_node_range segment;
    double *weights; /* [node][field]: inverse standard deviations */
    eqf_matrix prior_whitening, identity;
} shooting_problem;

static void set_window(shooting_problem *p, const eqf_time_grid *grid, double duration)
{
    p->window = *grid;
    p->segment.count = p->window.node_count =
        1 + eqf_find_interval((eqf_axis){grid->times, grid->node_count}, grid->times[0] + duration);
    p->window.segments = &p->segment;
}

static eqf_status compute_jacobian(void *context, eqf_matrix out, double *residuals, const double *state)
{
    EQF_SCRATCH(scratch);
    const shooting_problem *p = context;
    size_t n = p->model->state_count, m = p->model->variables.field_count, count = p->window.node_count * m;
    eqf_free_run path;
    EQF_TRY(eqf_simulate_paths(&path, p->model, &p->window, eqf_view_matrix(state, n, 1), NULL, scratch));
    for (size_t k = 0; k < count; k++)
        residuals[k] =
            p->weights[k] * (path.observations.data[k] - eqf_get_measurements(p->model, &p->window, k / m)[k % m]);
    for (size_t i = 0; i < n; i++)
        residuals[count + i] = eqf_dot(eqf_get_row(p->prior_whitening, i), state, n) -
                               eqf_dot(eqf_get_row(p->prior_whitening, i), p->model->state_moments.data, n);
    if (!out.data)
        return EQF_OK;
    EQF_TRY(eqf_compute_linear_response(out, &path, p->identity, (eqf_matrix){0}));
    for (size_t k = 0; k < count * n; k++)
        out.data[k] *= p->weights[k / n];
    eqf_copy_matrix(eqf_view_submatrix(out, count, 0, n, n), p->prior_whitening);
    return EQF_OK;
}

static eqf_status compute_residuals(void *context, double *out, const double *state)
{
    return compute_jacobian(context, (eqf_matrix){0}, out, state);
}

/* A state whose free run diverges is left unchanged, with an infinite cost. So is one for which the operation budget
 * has no iteration left. */
static eqf_status refine_state(double *cost, double *state, shooting_problem *p)
{
    size_t n = p->model->state_count, count = p->window.node_count * p->model->variables.field_count;
    eqf_least_squares_problem problem = {count + n, n, compute_residuals, compute_jacobian, .context = p};
    double iteration_flops = FLOPS_PER_NODE * (double)p->window.node_count;
    size_t max_iterations = (size_t)fmin(MAX_ITERATIONS, eqf_get_remaining_flops() / iteration_flops);
    eqf_optimizer_options options = {.max_iterations = max_iterations, .tolerance = 1e-4, .initial_damping = 1e-6};
    eqf_optimizer_result result = {.cost = INFINITY};
    eqf_status status = max_iterations ? eqf_run_levenberg_marquardt(&result, state, &problem, &options) : EQF_OK;
    eqf_count_flops(iteration_flops * (double)result.iteration_count);
    *cost = result.cost;
    return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
}

static eqf_matrix view_state_covariance(const eqf_sequence_model *model)
{
    return eqf_view_submatrix(model->state_moments, 1, 0, model->state_count, model->state_count);
}

/* The iterated extended Kalman smoother, linearized first about `state`. */
static eqf_status smooth_initial_state(double *state, eqf_kalman_smoother *s)
{
    const eqf_sequence_model *model = s->model;
    size_t n = model->state_count;
    eqf_add_scaled(s->initial_covariance.data, PRIOR_INFLATION, view_state_covariance(model).data, n * n);
    for (size_t iteration = 0; iteration < SMOOTHER_ITERATIONS; iteration++) {
        double deviance;
        memcpy(s->initial_states.data, state, n * sizeof(double));
        EQF_TRY(eqf_linearize_model(s));
        memcpy(s->initial_states.data, model->state_moments.data, n * sizeof(double));
        EQF_TRY(eqf_update_gains(&deviance, s, model->parameters + model->noise_offset));
        EQF_TRY(eqf_smooth_disturbances(s, model->parameters + model->noise_offset));
        memcpy(state, s->smoothed_initial_states.data, n * sizeof(double));
    }
    return EQF_OK;
}

/* A stochastic model's variance includes the process noise accumulated along the smoother's pass, up to that of the
 * states. After the pass it grows in proportion to time. */
static eqf_status compute_weights(shooting_problem *p, const eqf_time_grid *grid, const eqf_kalman_smoother *s,
                                  eqf_arena *arena)
{
    const eqf_sequence_model *model = p->model;
    size_t n = model->state_count, m = model->variables.field_count, pass_count = s->grid->node_count;
    EQF_ALLOC(p->weights, grid->node_count * m, arena);
    EQF_NEW_MATRIX(covariance, n, n, arena);
    for (size_t node = 0; node < grid->node_count; node++) {
        const double *weights = eqf_get_measurements(model, grid, node) + m;
        for (size_t f = 0; f < m; f++) {
            double accumulated = fmin(1, EQF_AT(covariance, f, f) * fmax(1, (double)node / (double)pass_count));
            if (weights[f] > 0)
                p->weights[node * m + f] =
                    1 / sqrt(exp(2 * model->parameters[model->noise_offset + f]) / weights[f] + accumulated);
        }
        if (node >= pass_count || !eqf_get_sequence_ops(model)->is_stochastic)
            continue;
        EQF_SCRATCH(scratch);
        EQF_TRY(eqf_transform_covariance(covariance, eqf_view_node_matrix(s->transition_jacobians, node, n), covariance,
                                         scratch));
        for (size_t i = 0; i < n; i++)
            EQF_AT(covariance, i, i) += EQF_AT(s->process_variances, node, i);
    }
    return EQF_OK;
}

static eqf_status create_prior(shooting_problem *p, eqf_arena *arena)
{
    size_t n = p->model->state_count;
    EQF_TRY(eqf_create_matrix(&p->identity, n, n, arena));
    EQF_TRY(eqf_create_matrix(&p->prior_whitening, n, n, arena));
    EQF_NEW_MATRIX(precision, n, n, arena);
    if (!eqf_invert_gram(precision, view_state_covariance(p->model)) || !eqf_factorize_cholesky(precision))
        return EQF_FAIL(EQF_BAD_INPUT, "the network file is damaged: 'state_moments' holds no covariance matrix");
    for (size_t i = 0; i < n; i++) {
        EQF_AT(p->identity, i, i) = 1;
        for (size_t j = i; j < n; j++)
            EQF_AT(p->prior_whitening, i, j) = EQF_AT(precision, j, i) / sqrt(PRIOR_INFLATION);
    }
    return EQF_OK;
}

/* Draws states from the prior, moves their fields to the first measurements, and writes the one whose free run fits the
 * window best. */
static eqf_status screen_prior_states(double *out, const shooting_problem *p)
{
    EQF_SCRATCH(scratch);
    const eqf_sequence_model *model = p->model;
    size_t n = model->state_count, m = model->variables.field_count, count = SCREENED_STATE_COUNT;
    gsl_rng *generator;
    eqf_free_run paths;
    eqf_time_grid first_node = p->window;
    first_node.node_count = 1;
    EQF_TRY(eqf_create_random_generator(&generator, 0, 0, scratch));
    EQF_NEW_MATRIX(states, n, count, scratch);
    for (size_t k = 0; k < count; k++) {
        for (size_t i = n; i-- > 0;) {
            const double *row = eqf_get_row(p->prior_whitening, i);
            out[i] = (gsl_ran_gaussian_ziggurat(generator, 1) - eqf_dot(row + i + 1, out + i + 1, n - i - 1)) / row[i];
            EQF_AT(states, i, k) = model->state_moments.data[i] + out[i];
        }
    }
    EQF_TRY(eqf_simulate_paths(&paths, model, &first_node, states, NULL, scratch));
    for (size_t k = 0; k < m * count; k++)
        if (p->weights[k / count] > 0)
            states.data[k] += eqf_get_measurements(model, &first_node, 0)[k / count] - paths.observations.data[k];
    EQF_TRY(eqf_simulate_paths(&paths, model, &p->window, states, NULL, scratch));
    double best_cost = INFINITY;
    for (size_t k = 0; k < count; k++) {
        double cost = 0;
        for (size_t j = 0; j < p->window.node_count * m; j++)
            cost += pow(p->weights[j] * (paths.observations.data[j * count + k] -
                                         eqf_get_measurements(model, &p->window, j / m)[j % m]),
                        2);
        for (size_t i = 0; cost < best_cost && i < n; i++)
            out[i] = EQF_AT(states, i, k);
        best_cost = fmin(best_cost, cost);
    }
    return EQF_OK;
}

/* Refines `start`, which replaces `state` if its cost is lower. */
static eqf_status try_start(double *cost, double *state, double *start, shooting_problem *p)
{
    double start_cost;
    EQF_TRY(refine_state(&start_cost, start, p));
    if (start_cost < *cost)
        memcpy(state, start, p->model->state_count * sizeof(double)), *cost = start_cost;
    return EQF_OK;
}

/* Fits the first window from the estimates of the smoother and of the encoder, and if more than noise is left, from
 * samples of the prior. */
static eqf_status fit_first_window(double *state, shooting_problem *p, const eqf_time_grid *grid,
                                   const eqf_sample_series *series, eqf_arena *arena)
{
    const eqf_sequence_model *model = p->model;
    size_t n = model->state_count;
    bool uses_encoder = eqf_get_sequence_ops(model)->has_encoder && series->times.count > 1;
    eqf_kalman_smoother smoother;
    double *start, cost;
    EQF_TRY(eqf_create_kalman_smoother(&smoother, model, &p->window, 0, arena));
    memcpy(state, model->state_moments.data, n * sizeof(double));
    memcpy(state, smoother.initial_states.data, model->variables.field_count * sizeof(double));
    if (uses_encoder)
        EQF_TRY(eqf_encode_initial_state(state, model, series));
    EQF_CLONE(start, state, n, arena);
    eqf_status status = smooth_initial_state(state, &smoother);
    EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
    EQF_TRY(compute_weights(p, grid, &smoother, arena));
    EQF_TRY(refine_state(&cost, state, p));
    if (uses_encoder)
        EQF_TRY(try_start(&cost, state, start, p));
    if (!model->hidden_count ||
        cost <= MAX_MEAN_COST * (double)(p->window.node_count * model->variables.field_count + n))
        return EQF_OK;
    EQF_TRY(screen_prior_states(start, p));
    return try_start(&cost, state, start, p);
}

/* The Laplace approximation at `state`. If its free run diverges, the covariance stays 0. */
static eqf_status approximate_posterior(eqf_initial_posterior *out, shooting_problem *p, const double *state,
                                        eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t n = p->model->state_count, count = out->grid.node_count * p->model->variables.field_count;
    EQF_TRY(eqf_simulate_paths(&out->path, p->model, &out->grid, eqf_view_matrix(state, n, 1), NULL, arena));
    EQF_TRY(eqf_create_matrix(&out->factor, n, n, arena));
    EQF_TRY(eqf_create_matrix(&out->estimator, n, count, arena));
    EQF_NEW_MATRIX(jacobian, count + n, n, scratch);
    EQF_NEW_MATRIX(gram, n, n, scratch);
    EQF_NEW_MATRIX(covariance, n, n, scratch);
    EQF_NEW(double, residuals, count + n, scratch);
    EQF_TRY(compute_jacobian(p, jacobian, residuals, state));
    eqf_compute_gram(gram, jacobian, EQF_TRANSPOSE, 0);
    if (!eqf_invert_gram(covariance, gram))
        return EQF_OK;
    eqf_multiply_matrices(out->estimator, 1, covariance, EQF_NO_TRANSPOSE, eqf_view_matrix(jacobian.data, count, n),
                          EQF_TRANSPOSE, 0);
    bool has_factor = eqf_factorize_cholesky(covariance);
    for (size_t i = 0; i < n; i++) {
        eqf_multiply_elementwise(eqf_get_row(out->estimator, i), eqf_get_row(out->estimator, i), p->weights, count);
        memcpy(eqf_get_row(out->factor, i), eqf_get_row(covariance, i), has_factor * (i + 1) * sizeof(double));
    }
    return EQF_OK;
}

eqf_status eqf_infer_initial_state(const eqf_initial_posterior **out, const eqf_sequence_model *model,
                                   const eqf_sample_series *series, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    shooting_problem p = {.model = model};
    EQF_NEW(eqf_initial_posterior, posterior, 1, arena);
    EQF_NEW(double, state, model->state_count, scratch);
    *out = posterior;
    EQF_TRY(eqf_append_segment(&posterior->grid, model, series, eqf_get_sequence_ops(model)->is_map, arena));
    EQF_TRY(create_prior(&p, scratch));
    double duration = FIRST_WINDOW_DURATION * model->time_scale, cost;
    set_window(&p, &posterior->grid, duration);
    EQF_TRY(fit_first_window(state, &p, &posterior->grid, series, scratch));
    while (p.window.node_count < posterior->grid.node_count) {
        set_window(&p, &posterior->grid, duration *= WINDOW_GROWTH);
        EQF_TRY(refine_state(&cost, state, &p));
    }
    return approximate_posterior(posterior, &p, state, arena);
}
