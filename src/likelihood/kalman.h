/* Kalman filter whose mean is an affine function of the parameter step, and its smoother. The innovations are the
 * whitened rows of the least-squares problem for that step, with the states eliminated. The caller linearizes its model
 * along a stored trajectory: trajectory_filter.c a dictionary, and neural/sequence/kalman_smoother.c a network. */
#ifndef EQF_LIKELIHOOD_KALMAN_H
#define EQF_LIKELIHOOD_KALMAN_H

#include "linalg/dense.h"

/* Filter data of one sample, with n = state_dimension. The last column of `mean` is the constant part. */
typedef struct {
    double *transition;        /* n by n: from this sample to the next */
    double *mean;              /* n by parameter_count + 1: the prior mean */
    double *covariance;        /* n by n: the prior covariance */
    double *gains;             /* one row per measurement: P H' / innovation stddev */
    double *precisions;        /* 1 / innovation stddev; 0 for a missing measurement */
    const double *observation; /* H, one row per measurement; NULL if noise_state_index defines it */
} eqf_kalman_sample;

typedef struct {
    size_t state_dimension, parameter_count, measurement_count;
    const size_t *noise_state_index; /* measurement m is state m plus this state, if it is < state_dimension */
    double *mean, *covariance, *workspace;
} eqf_kalman_filter;

size_t eqf_get_kalman_sample_size(const eqf_kalman_filter *filter);
eqf_kalman_sample eqf_get_kalman_sample(const eqf_kalman_filter *filter, double *storage);
eqf_status eqf_initialize_kalman_filter(eqf_kalman_filter *filter, eqf_arena *arena);

/* Measurement update for one sample; a missing measurement has infinite variance. Writes one row per measurement: the
 * whitened prediction minus measurement, as an affine function of the parameter step. */
void eqf_update_kalman_state(eqf_kalman_filter *filter, eqf_kalman_sample sample, double *rows, const double *values,
                             const double *variances);

/* Time update: next = transition * state + forcing (state_dimension by parameter_count + 1) + process_noise. */
void eqf_predict_kalman_state(eqf_kalman_filter *filter, const double *transition, eqf_kalman_sample next,
                              const double *forcing, const double *process_noise);

/* One backward smoother step. `adjoint` is zero after a run's last sample; `innovations` are the rows evaluated at
 * `step`. */
void eqf_smooth_kalman_state(double *state, double *adjoint, const eqf_kalman_filter *filter, eqf_kalman_sample sample,
                             const double *innovations, const double *step);

/* The disturbance smoother of Durbin and Koopman. The first two members are zero after a run's last sample. */
typedef struct {
    double *adjoint, *adjoint_covariance; /* n, and n by n: the score of a sample's prior mean, and its covariance */
    double *scores, *score_variances;     /* [measurement]: the same for the mean of its noise */
} eqf_kalman_disturbances;

/* One backward step. Requires sample.observation. */
void eqf_smooth_kalman_disturbances(const eqf_kalman_disturbances *disturbances, const eqf_kalman_filter *filter,
                                    eqf_kalman_sample sample, const double *innovations);

#endif
