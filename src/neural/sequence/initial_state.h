/* The posterior of a sequence model's initial state, given measurements from that time on. */
#ifndef EQF_NEURAL_SEQUENCE_INITIAL_STATE_H
#define EQF_NEURAL_SEQUENCE_INITIAL_STATE_H

#include "neural/sequence/free_run.h"

typedef struct eqf_initial_posterior {
    eqf_time_grid grid;   /* of the measurements */
    eqf_free_run path;    /* from the mean, which is its first state */
    eqf_matrix factor;    /* of the covariance, lower triangular */
    eqf_matrix estimator; /* [state][node * field_count + field]: the mean's derivative by the measurements */
} eqf_initial_posterior;

/* Maximizes the posterior of a free run, from the estimates of the Kalman smoother and of the encoder. */
eqf_status eqf_infer_initial_state(const eqf_initial_posterior **out, const eqf_sequence_model *model,
                                   const eqf_sample_series *series, eqf_arena *arena);

#endif
