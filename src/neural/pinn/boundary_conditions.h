/* Collocation sets for a window's initial and boundary conditions. */
#ifndef EQF_NEURAL_PINN_BOUNDARY_CONDITIONS_H
#define EQF_NEURAL_PINN_BOUNDARY_CONDITIONS_H

#include "neural/pinn/equations.h"

/* A plane of boundary conditions: a side of an axis, and the offset from it in samples. */
typedef struct {
    size_t axis, side, layer;
} eqf_boundary_plane;

static inline double eqf_get_plane_coordinate(const eqf_problem *problem, eqf_boundary_plane plane)
{
    eqf_axis axis = problem->axes[plane.axis];
    return axis.coords[plane.side ? axis.count - 1 - plane.layer : plane.layer];
}

/* A normal derivative on a plane equals `value`; on a periodic axis, its difference over one period does. */
typedef struct {
    eqf_boundary_plane plane;
    int normal_order;
    const eqf_expr *value; /* NULL for the problem's measured values */
} eqf_plane_condition;

/* Writes the conditions on one output, and returns their count: at most EQF_MAX_DERIVATIVE_ORDER on all planes of an
 * axis together. */
size_t eqf_list_plane_conditions(eqf_plane_condition *out, const eqf_pinn_equations *equations,
                                 const eqf_problem *problem, size_t output, eqf_boundary_plane plane, eqf_arena *arena);

/* Appends a set that equates the ansatz, at its initial time, to `previous`, or to the problem's initial condition if
 * that is NULL. */
eqf_status eqf_add_initial_condition_set(eqf_collocation_trainer *trainer, const eqf_pinn_equations *equations,
                                         const eqf_problem *problem, const eqf_ansatz *previous, size_t row_count,
                                         eqf_arena *arena);

/* Appends the boundary conditions, with about row_count rows in total. input_gains is as for eqf_initialize_weights. */
eqf_status eqf_add_boundary_condition_sets(eqf_collocation_trainer *trainer, const eqf_pinn_equations *equations,
                                           const eqf_problem *problem, const double *input_gains, size_t row_count,
                                           eqf_arena *arena);

#endif
