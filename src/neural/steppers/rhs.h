/* A stepper's subnetworks and formula as one differentiable map. */
#ifndef EQF_NEURAL_STEPPERS_RHS_H
#define EQF_NEURAL_STEPPERS_RHS_H

#include "autodiff/differentiable_map.h"
#include "autodiff/network_derivatives.h"
#include "neural/steppers/stepper.h"

/* The inputs are the features, and one further operand is a factor of the outputs, which are the right-hand sides. The
 * Jacobian's entries are [state][feature]. The weights are the same in all lanes, and far outnumber them, so they have
 * a Jacobian of their own with one contiguous row per lane and output. Callers set the first three members. */
typedef struct {
    const double *weights;
    eqf_matrix weight_jacobian; /* [lane * state_count + state][weight]: written by a linearization */
    eqf_differentiable_map map; /* its active_lane_count */
    const eqf_neural_dynamics *stepper;
    eqf_autodiff_workspace *workspaces[EQF_MAX_SUBNETWORKS];
    eqf_complex *point_arguments;
    /* By lane. The formula's arguments are the features, the subnetworks' outputs and the scalar parameters. */
    eqf_matrix arguments, partials /* [state][argument] */, network_inputs;
} eqf_stepper_map;

/* `out` has EQF_AUTODIFF_BLOCK_SIZE lanes, and must not move. */
eqf_status eqf_create_stepper_map(eqf_stepper_map *out, const eqf_neural_dynamics *stepper, eqf_arena *arena);

/* Reverse mode at `operands`, for the output adjoints [lane][state]. Adds to the weights' `gradient` unless it is NULL,
 * and returns the adjoints [feature][lane], which are valid until the next use of the map. */
eqf_matrix eqf_backpropagate_stepper_map(double *gradient, const eqf_stepper_map *map, const eqf_operand *operands,
                                         eqf_matrix adjoints);

#endif
