/* Joint training of a generative model and its inference network on the evidence lower bound (ELBO). */
#ifndef EQF_NEURAL_SEQUENCE_VARIATIONAL_TRAINING_H
#define EQF_NEURAL_SEQUENCE_VARIATIONAL_TRAINING_H

#include "neural/sequence/candidate.h"

/* Starts from the dynamics and the noise of `c`, whose model must have an encoder. */
eqf_status eqf_train_variationally(eqf_sequence_candidate *c, eqf_sequence_training *context);

#endif
