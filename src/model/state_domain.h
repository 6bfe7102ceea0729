/* The domain of a system's right-hand sides, which roots and logarithms of its states restrict. */
#ifndef EQF_MODEL_STATE_DOMAIN_H
#define EQF_MODEL_STATE_DOMAIN_H

#include "model/state_space.h"

/* False if a right-hand side is undefined at `state` for any parameters and inputs, as log(x) is at x = -1. */
bool eqf_is_state_in_domain(const eqf_state_space_model *system, const double *state);

/* Whether the state may reach 0 in a finite time and rest there, as under h_t = -sqrt(h). */
bool eqf_is_draining_state(const eqf_state_space_model *system, const eqf_state_variable *state);

/* Sets out[i] to the right-hand side of state i, with the fractional powers of draining states continued by 0, so that
 * a step may cross the time at which one empties. */
void eqf_clamp_draining_states(const eqf_expr **out, const eqf_state_space_model *system, eqf_arena *arena);

#endif
