#include "neural/sequence/candidate.h"
#include "neural/sequence/noise_estimation.h"
#include "neural/training_budget.h"

enum { ITERATIONS_PER_ROUND = 3, MAX_STALLED_ROUNDS = 2, MAX_ROUND_FACTOR = 3, MAX_BACKTRACKS = 3 };
/* Of a network that is too large for Levenberg-Marquardt: its rounds, and Adam's iterations in each. */
enum { MINIBATCH_ROUNDS = 5, WINDOW_ITERATIONS = 100 };
/* Of a pass's squared innovations to those that its linearization predicts. */
static const double MAX_INNOVATION_RATIO = 2;
/* A round that changes the deviance by less has converged. */
static const double DEVIANCE_TOLERANCE = 1;
/* Relative to the diagonal, since rounding errors exceed the prior where the data is precise. */
static const double PRECISION_JITTER = 1e-12;
/* The inverse standard deviation of the prior on the linear weights. */
static const double LINEAR_PRIOR_SCALE = 0.3;

eqf_minibatch_options eqf_get_minibatch_options(const eqf_sequence_training *context, const eqf_sequence_candidate *c,
                                                size_t iteration_count, double learning_rate)
{
    return (eqf_minibatch_options){.shard_size = 16,
                                   .shard_count = 2,
                                   .adam_iterations =
                                       context->options->steps ? (size_t)context->options->steps : iteration_count,
                                   .learning_rate = learning_rate,
                                   .seed = (unsigned long)context->options->seed,
                                   .deadline = context->deadline,
                                   .progress = &context->options->progress,
                                   .stage = c->model.model_type->name};
}

static double get_prior_scale(const eqf_sequence_candidate *c, size_t parameter)
{
    return !c->model.width || parameter < c->model.drift.offset ? LINEAR_PRIOR_SCALE : c->prior_scale;
}

static eqf_status create_problem(eqf_prediction_error_problem *out, eqf_sequence_candidate *c, eqf_arena *arena)
{
    EQF_TRY(eqf_create_prediction_error_problem(out, &c->smoother, arena));
    for (size_t j = 0; j < c->model.dynamics_parameter_count; j++)
        out->prior_scales[j] = get_prior_scale(c, j);
    return EQF_OK;
}

static eqf_status improve_dynamics(eqf_sequence_candidate *c, eqf_prediction_error_problem *problem,
                                   eqf_sequence_training *context)
{
    if (!problem->smoother) {
        eqf_minibatch_result result;
        eqf_minibatch_options options =
            eqf_get_minibatch_options(context, c, WINDOW_ITERATIONS, EQF_DYNAMICS_LEARNING_RATE);
        options.lbfgs_iterations = options.adam_iterations / 4, options.lbfgs_example_count = 128;
        EQF_TRY(eqf_fit_prediction_windows(&result, c->model.parameters, &c->smoother, options));
        context->is_interrupted |= result.is_interrupted;
        return EQF_OK;
    }
    eqf_optimizer_result result;
    eqf_optimizer_options options = {.max_iterations = ITERATIONS_PER_ROUND,
                                     .tolerance = DEVIANCE_TOLERANCE / 4 / (double)problem->least_squares.row_count,
                                     .deadline = context->deadline,
                                     .progress = &context->options->progress,
                                     .stage = c->model.model_type->name,
                                     .use_geodesic = c->model.width > 0,
                                     .use_uniform_damping = true,
                                     .initial_damping = c->damping};
    problem->has_last_pass = false;
    EQF_TRY(eqf_run_levenberg_marquardt(&result, c->model.parameters, &problem->least_squares, &options));
    c->damping = fmin(result.damping, 1);
    context->is_interrupted |= result.stop_reason == EQF_STOP_TIMEOUT || result.stop_reason == EQF_STOP_INTERRUPTED;
    return EQF_OK;
}

eqf_status eqf_update_candidate_noise(eqf_sequence_candidate *c, size_t iteration_count)
{
    EQF_TRY(eqf_linearize_model(&c->smoother));
    return eqf_update_noise_levels(&c->deviance, &c->smoother, c->noise_momenta, c->min_noise, iteration_count);
}

double eqf_compute_penalized_deviance(const eqf_sequence_candidate *c)
{
    double sum = c->deviance;
    for (size_t j = 0; j < c->model.dynamics_parameter_count; j++)
        sum += pow(get_prior_scale(c, j) * c->model.parameters[j], 2);
    return sum;
}

static void copy_checkpoint(eqf_sequence_checkpoint out, eqf_sequence_checkpoint source,
                            const eqf_sequence_candidate *c)
{
    const eqf_kalman_smoother *s = &c->smoother;
    memcpy(out.parameters, source.parameters, c->model.layout.parameter_count * sizeof(double));
    memcpy(out.initial_states, source.initial_states,
           s->initial_states.row_count * s->initial_states.stride * sizeof(double));
    memcpy(out.gains, source.gains, s->gains.row_count * s->gains.stride * sizeof(double));
}

static eqf_sequence_checkpoint view_checkpoint(const eqf_sequence_candidate *c)
{
    return (eqf_sequence_checkpoint){c->model.parameters, c->smoother.initial_states.data, c->smoother.gains.data};
}

eqf_status eqf_create_checkpoint(eqf_sequence_checkpoint *out, const eqf_sequence_candidate *c, eqf_arena *arena)
{
    const eqf_kalman_smoother *s = &c->smoother;
    EQF_ALLOC(out->parameters, c->model.layout.parameter_count, arena);
    EQF_ALLOC(out->initial_states, s->initial_states.row_count * s->initial_states.stride, arena);
    EQF_ALLOC(out->gains, s->gains.row_count * s->gains.stride, arena);
    copy_checkpoint(*out, view_checkpoint(c), c);
    return EQF_OK;
}

eqf_status eqf_restore_checkpoint(eqf_sequence_candidate *c, eqf_sequence_checkpoint source)
{
    copy_checkpoint(view_checkpoint(c), source, c);
    return eqf_update_candidate_noise(c, 0);
}

static void move_toward(double *values, const double *target, double fraction, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] += fraction * (target[i] - values[i]);
}

/* The new gains and initial states hold only near the pass at which the model was linearized, and can make the next
 * pass diverge. So they are moved back toward the previous ones until it agrees with the linearized filter. */
static eqf_status update_noise_with_backtracking(eqf_sequence_candidate *c)
{
    EQF_SCRATCH(scratch);
    eqf_kalman_smoother *s = &c->smoother;
    size_t count = s->innovations.row_count * s->innovations.stride;
    eqf_sequence_checkpoint previous;
    EQF_TRY(eqf_create_checkpoint(&previous, c, scratch));
    EQF_TRY(eqf_update_candidate_noise(c, EQF_NOISE_ITERATIONS));
    double limit = MAX_INNOVATION_RATIO * eqf_dot(s->linear_innovations.data, s->linear_innovations.data, count) +
                   EQF_MAX_DEVIANCE_GAP;
    for (size_t k = 1;; k++) {
        eqf_status status = eqf_run_predictor(s, c->model.parameters);
        EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
        if (k > MAX_BACKTRACKS ||
            (status == EQF_OK && eqf_dot(s->whitened_innovations.data, s->whitened_innovations.data, count) < limit))
            return status;
        double fraction = k < MAX_BACKTRACKS ? 0.5 : 1;
        move_toward(s->initial_states.data, previous.initial_states, fraction,
                    s->initial_states.row_count * s->initial_states.stride);
        move_toward(s->gains.data, previous.gains, fraction, s->gains.row_count * s->gains.stride);
    }
}

/* The filter's passes, the Jacobians and their Gram matrices. */
static double estimate_round_flops(const eqf_sequence_candidate *c)
{
    static const double FLOPS_PER_NODE = 1.8e5, FLOPS_PER_JACOBIAN_ENTRY = 900;
    double count = (double)c->model.dynamics_parameter_count,
           stage_count = eqf_get_sequence_ops(&c->model)->is_map ? 2 : 4;
    return (double)c->smoother.grid->node_count *
           (FLOPS_PER_NODE + FLOPS_PER_JACOBIAN_ENTRY * stage_count * (double)c->model.state_count * count +
            ITERATIONS_PER_ROUND * (double)c->model.variables.field_count * count * count);
}

/* The dynamics are fitted with fixed gains, so a round may raise the deviance. The best round is kept. A network gets
 * up to MAX_ROUND_FACTOR times as many rounds while each gains more than a new state must, since that state would
 * otherwise be selected for completing the fit. An exhausted operation budget leaves one round. */
eqf_status eqf_run_training_rounds(eqf_sequence_candidate *c, eqf_sequence_training *context, size_t round_count)
{
    EQF_SCRATCH(scratch);
    eqf_prediction_error_problem problem = {0};
    if (eqf_uses_gauss_newton(c))
        EQF_TRY(create_problem(&problem, c, scratch));
    else
        round_count = EQF_MIN(round_count, (size_t)MINIBATCH_ROUNDS);
    if (context->options->steps && problem.smoother)
        round_count = ((size_t)context->options->steps + ITERATIONS_PER_ROUND - 1) / ITERATIONS_PER_ROUND;
    bool is_extensible = c->model.width && problem.smoother && !context->options->steps, is_best = true;
    eqf_sequence_checkpoint best;
    EQF_TRY(eqf_create_checkpoint(&best, c, scratch));
    double best_cost = INFINITY;
    for (size_t round = 0, stalled_count = 0, max_count = MAX_ROUND_FACTOR * round_count;
         round < round_count && stalled_count < MAX_STALLED_ROUNDS && !context->is_interrupted; round++) {
        eqf_status status = improve_dynamics(c, &problem, context);
        status = status == EQF_OK ? update_noise_with_backtracking(c) : status;
        EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
        double cost = status == EQF_OK ? eqf_compute_penalized_deviance(c) : INFINITY;
        /* A large increase is a transient loss of tracking, from which later rounds usually recover. */
        bool is_transient = isfinite(cost) && cost > best_cost + EQF_MAX_DEVIANCE_GAP;
        stalled_count +=
            fabs(cost - best_cost) < DEVIANCE_TOLERANCE ? MAX_STALLED_ROUNDS : cost >= best_cost && !is_transient;
        if (is_extensible && cost < best_cost - EQF_MAX_DEVIANCE_GAP)
            round_count = EQF_MIN(max_count, EQF_MAX(round_count, round + 2));
        eqf_count_flops(estimate_round_flops(c));
        if (eqf_is_budget_exhausted())
            round_count = 0;
        if ((is_best = cost < best_cost)) {
            copy_checkpoint(best, view_checkpoint(c), c);
            best_cost = cost;
        }
    }
    if (is_best)
        return EQF_OK;
    return eqf_restore_checkpoint(c, best);
}

eqf_status eqf_compute_weight_posterior(eqf_sequence_candidate *c, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_sequence_model *model = &c->model;
    eqf_prediction_error_problem problem;
    size_t count = model->dynamics_parameter_count;
    EQF_TRY(create_problem(&problem, c, scratch));
    EQF_NEW_MATRIX(jacobian, problem.least_squares.row_count, count, scratch);
    EQF_NEW(double, residuals, jacobian.row_count, scratch);
    EQF_TRY(problem.least_squares.compute_jacobian(&problem, jacobian, residuals, model->parameters));
    EQF_TRY(eqf_create_matrix(&model->precision_factor, count, count, arena));
    eqf_compute_gram(model->precision_factor, jacobian, EQF_TRANSPOSE, 0);
    for (size_t j = 0; j < count; j++)
        EQF_AT(model->precision_factor, j, j) *= 1 + PRECISION_JITTER;
    if (!eqf_factorize_cholesky(model->precision_factor))
        return EQF_FAIL(EQF_NUMERICAL, "the posterior precision of %zu weights is not positive definite", count);
    EQF_NEW_MATRIX(covariance_factor, count, count, scratch);
    for (size_t j = 0; j < count; j++)
        EQF_AT(covariance_factor, j, j) = 1;
    eqf_solve_transposed_factor(model->precision_factor, covariance_factor);
    c->effective_count = 0;
    for (size_t j = model->drift.offset; model->width && j < count; j++) {
        const double *row = eqf_get_row(covariance_factor, j);
        c->effective_count += 1 - c->prior_scale * c->prior_scale * eqf_dot(row, row, count);
    }
    c->score = eqf_compute_penalized_deviance(c) -
               (double)(c->smoother.grid->segment_count * model->state_count) * log(EQF_INITIAL_STATE_VARIANCE);
    for (size_t j = 0; j < count; j++)
        c->score += 2 * log(EQF_AT(model->precision_factor, j, j) / problem.prior_scales[j]);
    return EQF_OK;
}

eqf_status eqf_compute_state_moments(eqf_sequence_model *model, eqf_matrix states, eqf_arena *arena)
{
    static const double MIN_VARIANCE = 1e-4;
    size_t n = model->state_count;
    EQF_TRY(eqf_create_matrix(&model->state_moments, 1 + n, n, arena));
    double *mean = model->state_moments.data, weight = 1 / (double)states.row_count;
    for (size_t node = 0; node < states.row_count; node++)
        eqf_add_scaled(mean, weight, eqf_get_row(states, node), n);
    for (size_t i = 0; i < n; i++) {
        double *row = eqf_get_row(model->state_moments, 1 + i);
        for (size_t node = 0; node < states.row_count; node++)
            eqf_add_scaled(row, weight * (EQF_AT(states, node, i) - mean[i]), eqf_get_row(states, node), n);
        row[i] += MIN_VARIANCE;
    }
    return EQF_OK;
}
