/* Maximum-likelihood estimation of a candidate's parameters within bounds. */
#ifndef EQF_ESTIMATE_GAUSS_NEWTON_H
#define EQF_ESTIMATE_GAUSS_NEWTON_H

#include "likelihood/likelihood.h"

/* Bounds on the coefficient of a term. */
typedef struct {
    const eqf_expr *term;
    double low, high;
} eqf_bound;

typedef struct {
    eqf_bound *items;
    size_t count;
} eqf_bounds;

eqf_bound eqf_get_term_bound(const eqf_bounds *bounds, const eqf_expr *term);
/* Whether `bounds`, which may be NULL, exclude the sign of the coefficient of `term`. */
bool eqf_violates_sign_bound(double coefficient, const eqf_expr *term, const eqf_bounds *bounds);

/* Maximizes the likelihood by Gauss-Newton. Sets the parameters, fit, covariance and states, allocated in `arena`.
 * Returns EQF_NUMERICAL on divergence. */
eqf_status eqf_maximize_likelihood(eqf_candidate *candidate, const eqf_likelihood *likelihood, const void *warm_start,
                                   const eqf_bounds *bounds, eqf_arena *arena);

#endif
