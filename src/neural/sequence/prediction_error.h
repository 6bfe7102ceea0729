/* The prediction-error method: fits the dynamics to the whitened innovations of a filter with fixed gains. */
#ifndef EQF_NEURAL_SEQUENCE_PREDICTION_ERROR_H
#define EQF_NEURAL_SEQUENCE_PREDICTION_ERROR_H

#include "neural/minibatch_training.h"
#include "neural/sequence/kalman_smoother.h"

enum { EQF_JACOBIAN_SHARD_COUNT = 4 };

/* The parameters are the dynamics. The residuals are [node][field], and then prior_scales[j] * parameters[j]. */
typedef struct {
    eqf_least_squares_problem least_squares;
    eqf_kalman_smoother *smoother;
    double *prior_scales; /* [parameter of the model], for the caller to fill */
    double *last_parameters;
    bool has_last_pass; /* the smoother holds the pass at last_parameters; clear it after changing the smoother */
    struct eqf_jacobian_workspace *workspaces;
} eqf_prediction_error_problem;

/* `out` must not move. */
eqf_status eqf_create_prediction_error_problem(eqf_prediction_error_problem *out, eqf_kalman_smoother *smoother,
                                               eqf_arena *arena);

/* Minimizes the same cost over short windows, by reverse mode. `parameters` are all those of the model. */
eqf_status eqf_fit_prediction_windows(eqf_minibatch_result *out, double *parameters,
                                      const eqf_kalman_smoother *smoother, eqf_minibatch_options options);

#endif
