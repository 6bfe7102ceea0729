/* The score of selection/evidence.h for a PDE that is estimated by shooting. */
#ifndef EQF_SELECTION_SHOOTING_EVIDENCE_H
#define EQF_SELECTION_SHOOTING_EVIDENCE_H

#include "estimate/shooting_fit.h"

/* The initial profiles and the boundary values are integrated out like the constants. */
eqf_status eqf_compute_shooting_score(double *score, const eqf_model *form, eqf_shooting_estimate *estimate);

/* The sum of squares of the signal at the inner sensors, whitened as the estimate's information is. */
double eqf_compute_shooting_signal_chi2(const eqf_shooting_estimate *estimate);

/* Whether equation `index` of `superset` has the time order and all the terms of that of `form`. Both are fitted. */
bool eqf_contains_terms(const eqf_model *superset, const eqf_model *form, size_t index);

/* Whether the data cannot separate two forms: `rival` lacks a term of `form`, and yet leaves the same noise. Then its
 * terms reproduce the missing one along the measured solution, as u and u_x reproduce u_xx in a single damped wave. */
bool eqf_is_equivalent_fit(const eqf_model *rival, const eqf_shooting_estimate *rival_estimate, const eqf_model *form,
                           const eqf_shooting_estimate *estimate);

#endif
