/* The solution on one mesh, with an estimate of its spatial discretization error. */
#ifndef EQF_SIMULATE_MESH_SOLUTION_H
#define EQF_SIMULATE_MESH_SOLUTION_H

#include "simulate/semidiscretization.h"

typedef struct {
    eqf_semidiscretization scheme;
    eqf_prediction *prediction;
    const double *elapsed;  /* the problem's times minus its initial time */
    double abort_threshold; /* abort once the discretization error is certain to exceed this; 0 for never */
    bool is_aborted;
    size_t check_count;
    eqf_error_sums *moments;  /* [block] */
    double *truncation_error; /* [block][axis], mean squares summed over the checks */
    double *invariants;       /* the sum of squares of each invariant, and of its magnitude */
} eqf_mesh_solution;

/* Requires the first four members. Fills prediction->values; the last accepted state replaces scheme.initial_state. */
eqf_status eqf_solve_on_mesh(eqf_mesh_solution *solution, eqf_integrator_options options, eqf_arena *arena);

/* The relative discretization error, maximized over fields: along one axis, and maximized over axes. */
double eqf_estimate_axis_error(const eqf_mesh_solution *solution, size_t axis);
double eqf_estimate_mesh_error(const eqf_mesh_solution *solution);

#endif
