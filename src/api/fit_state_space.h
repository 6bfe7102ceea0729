/* `fit` for any state-space model. */
#ifndef EQF_API_FIT_STATE_SPACE_H
#define EQF_API_FIT_STATE_SPACE_H

#include "estimate/posterior.h"
#include "model/state_space.h"

#include <eqfind/fit.h>

/* The system of `form` in which every constant is a parameter, with `bounds` applied. A parameter's value is its
 * initial guess, or NaN. */
eqf_status eqf_create_fit_system(eqf_state_space_model *out, const eqf_model *form, const eqf_dataset *data,
                                 const char *bounds, eqf_arena *arena);

/* Whether an input is stored or guessed to be other than smooth. */
bool eqf_has_held_input(const eqf_state_space_model *system, const eqf_dataset *data);

/* Fits a system without space axes by the extended Kalman likelihood, and compares its runs. */
eqf_status eqf_fit_state_space(eqf_model *model, const eqf_state_space_model *system, const eqf_model *form,
                               const eqf_dataset *data, const eqf_fit_options *options);

#endif
