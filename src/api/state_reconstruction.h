/* The states of a model without space axes, estimated from measurements, with their standard errors. */
#ifndef EQF_API_STATE_RECONSTRUCTION_H
#define EQF_API_STATE_RECONSTRUCTION_H

#include "model/state_space.h"

typedef struct {
    const eqf_state_space_model *system;
    /* [run], each [state][sample]; NaN where a sample is the history of a delay equation */
    eqf_matrix *values, *standard_errors;
} eqf_state_reconstruction;

/* Fits the initial states with the model's constants held. The standard errors are those of a joint fit of both to
 * `data`, to first order. A stochastic or chaotic model gives filtered states, and adds the filter's variance. The
 * result aliases `model`. If that has an onset, samples are counted from there. */
eqf_status eqf_compute_state_reconstruction(eqf_state_reconstruction *out, const eqf_model *model,
                                            const eqf_dataset *data, eqf_arena *arena);

#endif
