/* Amortized variational inference: a GRU reads a window of measurements backward in time, and gives a Gaussian
 * posterior of the initial state and, in a stochastic model, of each later state given its predecessor. */
#ifndef EQF_NEURAL_SEQUENCE_VARIATIONAL_H
#define EQF_NEURAL_SEQUENCE_VARIATIONAL_H

#include "neural/minibatch_training.h"
#include "neural/sequence/time_grid.h"

/* The examples are windows of `grid`, and the loss is their negative evidence lower bound (ELBO) per node. Its gradient
 * reaches the dynamics, the decoder, the noise and the inference network. Requires model->state_moments. */
eqf_status eqf_create_elbo_problem(eqf_minibatch_problem *out, const eqf_sequence_model *model,
                                   const eqf_time_grid *grid, eqf_arena *arena);

/* The posterior mean of the state at the first sample. */
eqf_status eqf_encode_initial_state(double *out, const eqf_sequence_model *model, const eqf_sample_series *series);

#endif
