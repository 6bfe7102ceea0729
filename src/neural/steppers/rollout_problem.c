#include "neural/steppers/rollout_problem.h"
#include "neural/validation_split.h"

/* Single-point windows per batch: fills the SIMD lanes while the sensitivities stay in the cache. */
enum { BATCH_SIZE = 16 };
/* Batches in a minibatch, each with its own rollout. */
enum { SHARD_COUNT = 2 };
/* Initial conditions are fitted if they add at most this many parameters; otherwise they come from the smoother. */
enum { MAX_INITIAL_PARAMETERS = 200 };
/* PDE windows are a small sample that a network can overfit, so one batch in this many is held out for validation. */
enum { VALIDATION_PERIOD = 4 };
/* Relative noise below which fitting initial conditions has no benefit. */
static const double NOISE_THRESHOLD = 1e-4;
/* The Gaussian prior on network weights has variance 1, or 1/9 for noisy data, which suffices for smooth equations. The
 * linear map has variance 100, since nearly canceling terms need large coefficients. */
static const double LINEAR_DECAY_SCALE = 0.1, NOISY_DECAY_SCALE = 3;

static size_t count_state_columns(const eqf_rollout_problem *problem)
{
    return 1 + problem->stepper->weight_count +
           (problem->has_fitted_initial_states ? problem->stepper->state_count : 0);
}

/* Smoothed initial conditions get smoothed targets, since noise would dominate the change over a short rollout. */
static eqf_status add_targets(eqf_rollout_problem *problem, size_t batch_index, const eqf_training_set *set,
                              size_t step, size_t point, eqf_arena *arena)
{
    const eqf_neural_dynamics *s = problem->stepper;
    const eqf_batch *batch = &problem->batches[batch_index];
    eqf_batch_targets *targets = &problem->targets[batch_index];
    const eqf_window *window = &batch->windows[batch->window_indices[point]];
    const eqf_training_trajectory *trajectory = (const eqf_training_trajectory *)window->trajectory;
    size_t time_index = batch->time_indices[step * batch->window_count + batch->window_indices[point]];
    if (time_index == SIZE_MAX)
        return EQF_OK;
    size_t snapshot = (size_t)(window->times - trajectory->times) + time_index;
    size_t sample =
        trajectory->time_indices[snapshot] * trajectory->smoothed.snapshot_size + batch->grid_indices[point];
    bool is_validation = s->space_axis_count && problem->horizon
                             ? batch_index % VALIDATION_PERIOD == VALIDATION_PERIOD - 1
                             : eqf_is_validation_snapshot(set->data, trajectory->run, snapshot);
    for (size_t i = 0; i < s->state_count; i++) {
        double smoothed = trajectory->smoothed.values[i][sample], weight;
        double measured = eqf_get_measured_state(&weight, set, s, trajectory, i, snapshot, batch->grid_indices[point]);
        eqf_target target = {step, point * s->state_count + i, SIZE_MAX, smoothed, 1 / s->scalings[i].scale};
        if (!step)
            targets->initial_state[target.entry] = smoothed;
        if (!problem->horizon) {
            target.value = trajectory->time_derivatives[i][sample];
            target.weight = 1 / s->rhs_scales[i];
        } else if (problem->has_fitted_initial_states) {
            target.value = measured;
            target.weight *= sqrt(weight);
        }
        if (weight == 0 || (!step && problem->horizon && !problem->has_fitted_initial_states))
            continue;
        if (is_validation)
            problem->validation_count++;
        else
            target.row = problem->training_count++;
        EQF_PUSH(targets->items, targets->count, arena, target);
    }
    return EQF_OK;
}

typedef struct {
    eqf_rollout_problem *problem;
    const double *parameters;
    double *residuals;
    eqf_matrix jacobian; /* data is NULL if only residuals are requested */
} rollout_evaluation;

static size_t get_initial_parameter_index(const eqf_rollout_problem *problem, size_t batch_index, size_t entry)
{
    return problem->stepper->weight_count + problem->targets[batch_index].first_window * problem->stepper->state_count +
           entry;
}

static void write_residual(const rollout_evaluation *context, size_t batch_index, const eqf_target *target,
                           eqf_matrix predicted)
{
    const eqf_rollout_problem *problem = context->problem;
    const double *values = eqf_get_row(predicted, target->entry);
    double residual = target->weight * (values[0] - target->value);
    if (target->row == SIZE_MAX) {
        problem->targets[batch_index].validation_sse += residual * residual;
        return;
    }
    problem->targets[batch_index].training_sse += residual * residual;
    context->residuals[target->row] = residual;
    if (!context->jacobian.data)
        return;
    size_t weight_count = problem->stepper->weight_count, state_count = problem->stepper->state_count;
    double *row = eqf_get_row(context->jacobian, target->row);
    memset(row, 0, context->jacobian.column_count * sizeof(double));
    eqf_add_scaled(row, target->weight, values + 1, weight_count);
    if (problem->has_fitted_initial_states)
        eqf_add_scaled(row +
                           get_initial_parameter_index(problem, batch_index, target->entry / state_count * state_count),
                       target->weight, values + 1 + weight_count, state_count);
}

static void evaluate_batch(const rollout_evaluation *context, eqf_rollout *rollout, size_t batch_index)
{
    const eqf_rollout_problem *problem = context->problem;
    const eqf_neural_dynamics *s = problem->stepper;
    eqf_batch_targets *targets = &problem->targets[batch_index];
    eqf_begin_rollout(rollout, &problem->batches[batch_index], context->parameters,
                      context->jacobian.data ? count_state_columns(problem) : 1);
    for (size_t i = 0; i < rollout->state.row_count; i++) {
        double stddev = s->scalings[i % s->state_count].scale;
        EQF_AT(rollout->state, i, 0) =
            targets->initial_state[i] +
            (problem->has_fitted_initial_states
                 ? stddev * context->parameters[get_initial_parameter_index(problem, batch_index, i)]
                 : 0);
        if (problem->has_fitted_initial_states && context->jacobian.data)
            EQF_AT(rollout->state, i, 1 + s->weight_count + i % s->state_count) = stddev;
    }
    targets->training_sse = targets->validation_sse = 0;
    eqf_matrix rhs = problem->horizon ? (eqf_matrix){0} : eqf_evaluate_rollout_rhs(rollout);
    if (!problem->horizon && context->jacobian.data)
        targets->stiffness = rollout->stiffness;
    for (const eqf_target *target = targets->items; target < targets->items + targets->count; target++) {
        while (rollout->step < target->step)
            eqf_advance_rollout(rollout);
        write_residual(context, batch_index, target, problem->horizon ? rollout->state : rhs);
    }
}

static eqf_status evaluate_batches(void *argument, size_t thread)
{
    const rollout_evaluation *context = argument;
    for (size_t batch_index = thread; batch_index < context->problem->batch_count;
         batch_index += context->problem->thread_count)
        evaluate_batch(context, &context->problem->rollouts[thread], batch_index);
    return EQF_OK;
}

static eqf_status compute_jacobian(void *context, eqf_matrix out, double *residuals, const double *parameters)
{
    eqf_rollout_problem *problem = context;
    for (size_t j = 0; j < problem->stepper->weight_count; j++) {
        residuals[problem->training_count + j] =
            problem->weight_decay * problem->weight_decay_scales[j] * parameters[j];
        if (out.data) {
            memset(eqf_get_row(out, problem->training_count + j), 0, out.column_count * sizeof(double));
            EQF_AT(out, problem->training_count + j, j) = problem->weight_decay * problem->weight_decay_scales[j];
        }
    }
    return eqf_run_parallel(problem->thread_count, evaluate_batches,
                            &(rollout_evaluation){problem, parameters, residuals, out});
}

static eqf_status compute_residuals(void *context, double *out, const double *parameters)
{
    return compute_jacobian(context, (eqf_matrix){0}, out, parameters);
}

eqf_status eqf_create_rollout_problem(eqf_rollout_problem *problem, const eqf_neural_dynamics *s,
                                      const eqf_training_set *set, size_t horizon, eqf_arena *arena)
{
    eqf_window *windows;
    *problem = (eqf_rollout_problem){.stepper = s, .horizon = horizon};
    EQF_TRY(eqf_select_windows(&windows, &problem->window_count, s, set, horizon, arena));
    problem->has_fitted_initial_states = horizon > 1 && !s->space_axis_count && !eqf_needs_minibatches(s) &&
                                         problem->window_count * s->state_count <= MAX_INITIAL_PARAMETERS &&
                                         (set->relative_noise > NOISE_THRESHOLD || s->time_order > 1);
    /* The smoothing error is autocorrelated, so its effect is proportional to the state change of a short rollout. */
    problem->noise_floor =
        set->relative_noise * (horizon && !problem->has_fitted_initial_states
                                   ? fmin(1, eqf_estimate_state_change(s, (double)horizon * set->step))
                                   : 1);
    size_t batch_size = s->space_axis_count && horizon ? 1 : BATCH_SIZE;
    problem->batch_count = (problem->window_count + batch_size - 1) / batch_size;
    EQF_ALLOC(problem->batches, problem->batch_count, arena);
    EQF_ALLOC(problem->targets, problem->batch_count, arena);
    for (size_t batch_index = 0; batch_index < problem->batch_count; batch_index++) {
        eqf_batch *batch = &problem->batches[batch_index];
        size_t first = problem->targets[batch_index].first_window = batch_index * batch_size;
        EQF_TRY(eqf_create_batch(batch, s, windows + first, EQF_MIN(batch_size, problem->window_count - first), s->step,
                                 arena));
        EQF_ALLOC(problem->targets[batch_index].initial_state, batch->point_count * s->state_count, arena);
        for (size_t step = 0; step <= batch->step_count; step++)
            for (size_t point = 0; point < batch->point_count; point++)
                EQF_TRY(add_targets(problem, batch_index, set, step, point, arena));
    }
    if (!problem->training_count)
        return EQF_FAIL(EQF_BAD_INPUT, "too few measured samples: no training targets for rollout horizon %zu",
                        horizon);
    EQF_ALLOC(problem->weight_decay_scales, s->weight_count, arena);
    for (size_t j = 0; j < s->weight_count; j++)
        problem->weight_decay_scales[j] = LINEAR_DECAY_SCALE;
    for (const eqf_subnetwork *subnetwork = s->subnetworks; subnetwork < s->subnetworks + s->subnetwork_count;
         subnetwork++)
        for (size_t j = 0; subnetwork->network.layout.depth && j < subnetwork->network.weight_count; j++)
            problem->weight_decay_scales[subnetwork->first_weight + j] =
                set->relative_noise > NOISE_THRESHOLD ? NOISY_DECAY_SCALE : 1;
    problem->thread_count =
        eqf_needs_minibatches(s) ? SHARD_COUNT : EQF_MIN(problem->batch_count, eqf_get_thread_count());
    EQF_ALLOC(problem->rollouts, problem->thread_count, arena);
    for (size_t k = 0; k < problem->thread_count; k++)
        EQF_TRY(eqf_create_rollout(&problem->rollouts[k], s, problem->batches, problem->batch_count,
                                   eqf_needs_minibatches(s) ? 1 : count_state_columns(problem), arena));
    problem->least_squares = (eqf_least_squares_problem){
        .row_count = problem->training_count + s->weight_count,
        .parameter_count =
            s->weight_count + (problem->has_fitted_initial_states ? problem->window_count * s->state_count : 0),
        .compute_residuals = compute_residuals,
        .compute_jacobian = compute_jacobian,
        .context = problem};
    return EQF_OK;
}

eqf_loss_metrics eqf_compute_loss_metrics(const eqf_rollout_problem *problem)
{
    eqf_loss_metrics metrics = {0};
    for (const eqf_batch_targets *targets = problem->targets; targets < problem->targets + problem->batch_count;
         targets++) {
        metrics.training_rmse += targets->training_sse;
        metrics.validation_rmse += targets->validation_sse;
        metrics.stiffness = fmax(metrics.stiffness, targets->stiffness);
    }
    metrics.training_rmse = sqrt(metrics.training_rmse / (double)problem->training_count);
    metrics.validation_rmse = problem->validation_count
                                  ? sqrt(metrics.validation_rmse / (double)problem->validation_count)
                                  : metrics.training_rmse;
    return metrics;
}
