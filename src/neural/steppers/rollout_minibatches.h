/* Reverse mode for steppers that are too large for Levenberg-Marquardt. An example is one batch of a rollout problem.
 */
#ifndef EQF_NEURAL_STEPPERS_ROLLOUT_MINIBATCHES_H
#define EQF_NEURAL_STEPPERS_ROLLOUT_MINIBATCHES_H

#include "neural/minibatch_training.h"
#include "neural/steppers/rollout_problem.h"

/* Records half the sum of the batch's squared residuals: those of its validation targets, or of its training targets.
 * `rollout` must stay unused until the backward pass. */
eqf_status eqf_record_batch_loss(eqf_tensor **out, eqf_tape *tape, eqf_rollout *rollout,
                                 const eqf_rollout_problem *problem, size_t batch_index, bool is_validation);

/* Updates the stepper's weights. Chooses the batch size, the learning rate and the iteration counts of `options`;
 * a positive adam_iterations caps both counts. */
eqf_status eqf_train_rollout_minibatches(eqf_minibatch_result *out, const eqf_rollout_problem *problem,
                                         eqf_minibatch_options options);

/* The largest spectral radius of the rhs's Jacobian at some initial states, by power iteration. */
eqf_status eqf_estimate_stiffness(double *out, const eqf_rollout_problem *problem);

#endif
