/* The initial state of a free run by L-BFGS on adjoint gradients. An iteration costs two solutions at any number of
 * states, where one of Fisher scoring costs a solution for each state. */
#ifndef EQF_ESTIMATE_ADJOINT_FIT_H
#define EQF_ESTIMATE_ADJOINT_FIT_H

#include "estimate/system_estimate.h"

/* Whether every state is a measured field or its time derivative, in explicit equations without delays. */
bool eqf_supports_adjoint_fit(const eqf_observation_model *model);

/* Sets state[component] at range.first. The model has no parameters, and the stride is 1. */
eqf_status eqf_fit_state_by_adjoint(double *state, const eqf_observation_model *model, eqf_sample_range range);

#endif
