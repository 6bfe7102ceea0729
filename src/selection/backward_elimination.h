/* Wald tests and backward elimination from the covariance of a fit. */
#ifndef EQF_SELECTION_BACKWARD_ELIMINATION_H
#define EQF_SELECTION_BACKWARD_ELIMINATION_H

#include "likelihood/likelihood.h"

/* coefficient^2 / variance of parameter `index` of a fitted candidate. */
double eqf_compute_wald_statistic(const eqf_candidate *candidate, size_t index);

/* A copy with the fit and the covariance, which eqf_eliminate_term needs and changes. */
eqf_status eqf_copy_fitted_candidate(eqf_candidate *out, const eqf_candidate *source, eqf_arena *arena);

/* One step of backward elimination on a fitted candidate: removes the term with the lowest ratio of Wald statistic to
 * penalty, and conditions the other parameters and the covariance on that. Returns false if no removal is justified. */
bool eqf_eliminate_term(eqf_candidate *candidate, double per_term_penalty);

#endif
