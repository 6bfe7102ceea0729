/* Least-squares problem of one curriculum stage: multiple shooting with a fixed horizon, or derivative matching. */
#ifndef EQF_NEURAL_STEPPERS_ROLLOUT_PROBLEM_H
#define EQF_NEURAL_STEPPERS_ROLLOUT_PROBLEM_H

#include "optimize/levenberg_marquardt.h"
#include "neural/steppers/training_set.h"
#include "neural/steppers/rollout.h"

/* Target value of a state after `step` steps; of its time derivative if horizon = 0. */
typedef struct {
    size_t step, entry;
    size_t row; /* residual index, or SIZE_MAX for a validation target */
    double value, weight;
} eqf_target;

typedef struct {
    double *initial_state;
    size_t first_window;
    eqf_target *items; /* sorted by step */
    size_t count;
    double training_sse, validation_sse, stiffness; /* from the last evaluation */
} eqf_batch_targets;

/* Parameters: the weights, then, if fitted, each window's initial-condition offset in standard deviations. Residuals:
 * the training targets, then the weight-decay terms. */
typedef struct {
    const eqf_neural_dynamics *stepper;
    size_t horizon; /* snapshots per rollout, excluding the initial condition */
    bool has_fitted_initial_states;
    eqf_batch *batches;
    eqf_batch_targets *targets; /* one per batch */
    size_t batch_count, window_count, training_count, validation_count;
    eqf_rollout *rollouts; /* one per thread, or per shard of a minibatch */
    size_t thread_count;
    double weight_decay,
        *weight_decay_scales; /* residual of weight j: weight_decay * weight_decay_scales[j] * weights[j] */
    double noise_floor;       /* lower bound on the RMS residual due to measurement noise */
    eqf_least_squares_problem least_squares;
} eqf_rollout_problem;

/* `out` must not be moved, and `stepper` and `training_set` must outlive it. */
eqf_status eqf_create_rollout_problem(eqf_rollout_problem *out, const eqf_neural_dynamics *stepper,
                                      const eqf_training_set *training_set, size_t horizon, eqf_arena *arena);

/* RMSE of the last evaluation, in standard deviations. Without validation targets, validation_rmse = training_rmse. */
typedef struct {
    double training_rmse, validation_rmse;
    double stiffness; /* as in eqf_rollout, after a Jacobian evaluation with horizon = 0 */
} eqf_loss_metrics;

eqf_loss_metrics eqf_compute_loss_metrics(const eqf_rollout_problem *problem);

/* Splits the training set into windows of `horizon` intervals. Takes a low-discrepancy subsample if all of them would
 * exceed the cost limit of one optimizer iteration. */
eqf_status eqf_select_windows(eqf_window **out, size_t *window_count, const eqf_neural_dynamics *stepper,
                              const eqf_training_set *training_set, size_t horizon, eqf_arena *arena);

#endif
