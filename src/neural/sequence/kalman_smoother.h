/* The extended Kalman filter of a sequence model, in two parts. A pass through the networks with fixed gains gives the
 * innovations. The linearization along that pass, which is batched over the nodes, then gives new gains through the
 * recursions of likelihood/kalman.h. likelihood/square_root_filter.h does not serve: it runs one filter for each of a
 * few parameters, which hundreds of weights would make as many times slower, and it has no smoother. */
#ifndef EQF_NEURAL_SEQUENCE_KALMAN_SMOOTHER_H
#define EQF_NEURAL_SEQUENCE_KALMAN_SMOOTHER_H

#include "neural/sequence/linearization.h"

/* Each matrix has one row for each node, unless its comment says otherwise. */
typedef struct {
    const eqf_sequence_model *model;
    const eqf_time_grid *grid;
    eqf_tape *tape;
    eqf_matrix initial_states;     /* [segment][state] */
    eqf_matrix initial_covariance; /* [state][state] */
    /* [state, then field][field]: maps the innovation to the state's update, and then to the whitened innovation. */
    eqf_matrix gains;
    /* From eqf_run_predictor: the states before and after the update, and the innovations. */
    eqf_matrix predicted, filtered, innovations, whitened_innovations;
    /* From eqf_linearize_model: [state][state] and [field][state]; then the process noise over each interval. */
    eqf_matrix transition_jacobians, observation_jacobians, process_variances;
    /* From eqf_update_gains: the gains and precisions of eqf_kalman_sample, and the filter's innovations. */
    eqf_matrix sequential_gains, precisions, linear_innovations;
    /* From eqf_smooth_disturbances, for each process noise and then each measurement noise: the derivative of the
     * deviance by the logarithm of its variance is expected_scores - observed_scores. */
    eqf_matrix observed_scores, expected_scores;
    eqf_matrix smoothed_initial_states; /* [segment][state] */
} eqf_kalman_smoother;

/* The initial gains replace the fields by their measurements, and the initial hidden states are 0. */
eqf_status eqf_create_kalman_smoother(eqf_kalman_smoother *out, const eqf_sequence_model *model,
                                      const eqf_time_grid *grid, double initial_variance, eqf_arena *arena);

/* Copies the gains and the initial states of `source`, which has the same grid and the leading states of `out`. An
 * unstable hidden state would make a predictor with the initial gains diverge. */
void eqf_copy_gains(const eqf_kalman_smoother *out, const eqf_kalman_smoother *source);

/* The same from a `source` on a coarser grid, whose nodes `nearest_nodes` gives for those of `out`. */
void eqf_interpolate_gains(const eqf_kalman_smoother *out, const eqf_kalman_smoother *source,
                           const size_t *nearest_nodes);

/* Fails with EQF_NUMERICAL if a state is not finite. */
eqf_status eqf_run_predictor(eqf_kalman_smoother *smoother, const double *parameters);

/* Runs the predictor with the model's parameters, and linearizes along it. */
eqf_status eqf_linearize_model(eqf_kalman_smoother *smoother);
eqf_status eqf_update_process_variances(eqf_kalman_smoother *smoother, const double *parameters);

/* Sets the gains, for measurement noise of the given log standard deviations. `deviance` is -2 log L up to a constant.
 * Fails with EQF_NUMERICAL if it is not finite. */
eqf_status eqf_update_gains(double *deviance, eqf_kalman_smoother *smoother, const double *log_noise);
/* The disturbance smoother of Durbin and Koopman, after the filter. */
eqf_status eqf_smooth_disturbances(eqf_kalman_smoother *smoother, const double *log_noise);

#endif
