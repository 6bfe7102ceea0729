/* Bound-constrained nonlinear least squares by Levenberg-Marquardt, for up to thousands of parameters. */
#ifndef EQF_OPTIMIZE_LEVENBERG_MARQUARDT_H
#define EQF_OPTIMIZE_LEVENBERG_MARQUARDT_H

#include "linalg/dense.h"

typedef struct {
    size_t row_count, parameter_count; /* of the Jacobian */
    /* After the initial guess, EQF_NUMERICAL or a non-finite value only rejects a step. */
    eqf_status (*compute_residuals)(void *context, double *out, const double *parameters);
    /* Writes the full Jacobian and the residuals. NULL selects forward differences. */
    eqf_status (*compute_jacobian)(void *context, eqf_matrix out, double *residuals, const double *parameters);
    void *context;
    const double *lower_bounds, *upper_bounds; /* each may be NULL or contain infinities */
    const double *typical_values; /* magnitudes for finite differences near zero; NULL uses the initial guess */
    double difference_step;       /* relative finite-difference step; 0 selects sqrt(DBL_EPSILON) */
} eqf_least_squares_problem;

/* Options of every optimizer. A zeroed struct selects the defaults. */
typedef struct {
    size_t max_iterations; /* default 100 */
    double tolerance;      /* on the relative cost reduction of a step: default 1e-10; negative disables it */
    double target_cost;    /* stop at or below this cost */
    double deadline;       /* in eqf_get_monotonic_time seconds; 0 for none */
    const eqf_progress *progress;
    const char *stage;
    /* Called after each iteration; false stops. It may resample points or update multipliers, but not resize. */
    bool (*callback)(void *observer, const double *parameters, double cost, size_t iteration_count);
    void *callback_context;
    /* Levenberg-Marquardt only: */
    bool use_geodesic;        /* geodesic acceleration; one more evaluation per step */
    bool use_uniform_damping; /* damp with the identity (for network weights) instead of scaling by column norms */
    double initial_damping;   /* pass a previous result's damping to warm-start */
    eqf_matrix covariance;    /* if data is not NULL, receives inv(J'J); multiply by the residual variance */
} eqf_optimizer_options;

typedef enum {
    EQF_STOP_CONVERGED,
    EQF_STOP_MAX_ITERATIONS,
    EQF_STOP_TIMEOUT,
    EQF_STOP_INTERRUPTED,
    EQF_STOP_CALLBACK
} eqf_stop_reason;

typedef struct {
    double cost; /* the sum of squared residuals */
    double damping;
    size_t iteration_count;
    eqf_stop_reason stop_reason;
} eqf_optimizer_result;

/* Updates `parameters` in place; the cost never increases. `out` and `options` may be NULL.
 * Fails with EQF_NUMERICAL if the residuals at the initial guess are not finite. */
eqf_status eqf_run_levenberg_marquardt(eqf_optimizer_result *out, double *parameters,
                                       const eqf_least_squares_problem *problem, const eqf_optimizer_options *options);

/* Counts an iteration from `previous_cost` to state->cost. Returns false if a stopping criterion is met. */
bool eqf_finish_iteration(eqf_optimizer_result *state, double previous_cost, const double *parameters,
                          const eqf_optimizer_options *options);

#endif
