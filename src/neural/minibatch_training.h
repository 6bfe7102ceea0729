/* Minibatch training by Adam and then L-BFGS, with early stopping. The thread count does not change the result. */
#ifndef EQF_NEURAL_MINIBATCH_TRAINING_H
#define EQF_NEURAL_MINIBATCH_TRAINING_H

#include "autodiff/layers.h"
#include "optimize/gradient_methods.h"

/* Examples are indices whose meaning the model chooses: the training examples, then the validation examples. A batch is
 * split into shards, each of which one thread records on its own tape. */
typedef struct {
    const eqf_parameter_layout *layout;
    size_t training_count, validation_count; /* without validation examples, the training examples select the result */
    /* Records the losses of `count` examples; the elements of *out add up to their sum. Runs on several threads at
     * once. The tape has been reset and its generator seeded. */
    eqf_status (*record_loss)(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                              const void *context);
    const void *context;
} eqf_minibatch_problem;

typedef struct {
    size_t shard_size, shard_count; /* the batch size is their product */
    size_t adam_iterations;
    double learning_rate; /* decays to 0 along a cosine */
    /* For a deterministic loss: L-BFGS on a fixed sample of this many training examples, or all if 0. */
    size_t lbfgs_iterations, lbfgs_example_count;
    double weight_decay; /* adds weight_decay / 2 * sum((decay_scale * parameter)^2) to the mean loss */
    size_t frozen_count; /* this many leading parameters keep their values */
    /* Optional: the Cholesky factor L of a curvature matrix of the leading parameters. The optimizers then work on
     * L' (parameters - initial parameters), so that a stiff direction takes short steps. */
    eqf_matrix preconditioner;
    unsigned long seed;
    double deadline; /* in eqf_get_monotonic_time seconds; 0 for none */
    const eqf_progress *progress;
    const char *stage;
} eqf_minibatch_options;

typedef struct {
    double validation_loss; /* the mean over the examples; infinite if no parameters gave a finite loss */
    bool is_interrupted;    /* by the deadline or by cancellation */
} eqf_minibatch_result;

/* Replaces `parameters` by those with the lowest validation loss, which may be the initial ones. Adam's gradients are
 * clipped, and a batch with a loss that is not finite is skipped. */
eqf_status eqf_train_by_minibatches(eqf_minibatch_result *out, double *parameters, const eqf_minibatch_problem *problem,
                                    const eqf_minibatch_options *options);

#endif
