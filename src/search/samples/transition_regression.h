/* Regression of each sample on the one before it, for maps and stochastic differential equations.
 *
 * With process noise w and measurement noise e, the residual of a field is r[k] = w[k] + e[k + 1] - F[k] e[k], where F
 * is the slope of its transition. A scalar Kalman filter turns r into innovations, which are independent of the earlier
 * samples. Filtering the columns likewise therefore removes the bias of errors in variables. */
#ifndef EQF_SEARCH_SAMPLES_TRANSITION_REGRESSION_H
#define EQF_SEARCH_SAMPLES_TRANSITION_REGRESSION_H

#include "search/samples/system_proposal.h"
#include "search/samples/tree_terms.h"

/* Arrays are [row]. Row k is the transition from sample k to sample k + 1. */
typedef struct {
    eqf_term_pool terms;
    eqf_whitening_filter filter;
    double *residuals, *slopes;
    double *shape;         /* the variance of the process noise, over its mean */
    double *innovations;   /* over their standard deviation; NaN in an excluded row */
    double variance_ratio; /* of the mean process noise to the measurement noise */
    double measurement_variance, mean_gain;
} eqf_transition_equation;

typedef struct {
    const eqf_search_task *task;
    eqf_sample_table table; /* its first variables are the fields */
    double *intervals;      /* [row]: the time step, which is 1 in a map; 0 excludes the row */
    eqf_ranked_system system;
    eqf_transition_equation *equations; /* as in `system` */
    eqf_arena *arena;
} eqf_transitions;

/* `out` must not move. */
eqf_status eqf_create_transitions(eqf_transitions *out, const eqf_search_task *task, const char *method,
                                  bool is_discrete, eqf_arena *arena);

/* The left side of each transition: the next value in a map, and else the increment. `out` is [row]. */
void eqf_compute_transition_target(double *out, const eqf_transitions *transitions, size_t equation);

/* Ranks the right-hand sides of `equation` from `terms`, under its present filter. */
eqf_status eqf_rank_transition_terms(eqf_term_sets *out, const eqf_transitions *transitions, size_t equation,
                                     const eqf_term_pool *terms, eqf_arena *arena);

/* Alternates that ranking with the estimate of the noise levels. With `selects_diffusion`, it also ranks the forms of
 * the diffusion. */
eqf_status eqf_fit_transition_equation(eqf_transitions *transitions, size_t equation, bool selects_diffusion);

/* Whether the best right-hand side of some equation reads a variable. */
bool eqf_has_dependence(const eqf_transitions *transitions);

#endif
