/* The predictor of a model with no time axis. */
#ifndef EQF_SIMULATE_STEADY_SOLVER_H
#define EQF_SIMULATE_STEADY_SOLVER_H

#include "simulate/predictor.h"

/* Solves the boundary-value problem by Newton's method, from the problem's initial values. If the problem has
 * `estimates`, the boundary values are unknown too, and the result is the solution that is nearest to the estimates.
 * That one is well conditioned at a resonance. `model` must outlive the predictor. */
eqf_status eqf_create_steady_predictor(eqf_predictor *out, const eqf_state_space_model *model);

#endif
