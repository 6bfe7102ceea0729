/* A boundary-value problem under Chebyshev collocation, as a system of equations in the values at the nodes. */
#ifndef EQF_SIMULATE_STEADY_SYSTEM_H
#define EQF_SIMULATE_STEADY_SYSTEM_H

#include "discretize/chebyshev.h"
#include "discretize/problem.h"
#include "expr/program.h"

/* The differential equation of `field` at `node`, or else a boundary condition: the product of `functional` with the
 * grid line through the node along `axis` is `value`. */
typedef struct {
    size_t field, node, axis;
    const double *functional;
    double value;
} eqf_collocation_row;

/* Values are [field][node]. The unknown fields come first, and the inputs follow them. */
typedef struct {
    const eqf_problem *problem;
    eqf_chebyshev_axis axes[EQF_MAX_AXES];
    size_t strides[EQF_MAX_AXES], node_count, unknown_field_count;
    double *values;
    eqf_collocation_row *rows; /* fewer than the unknown values if the boundary values are free */
    size_t row_count;
    eqf_strings symbols;
    eqf_operand *operands;
    const eqf_program *program; /* [equation]: its residual, then its partial derivative by each symbol */
    double **outputs, *workspace;
} eqf_steady_system;

/* Starts from the problem's initial values. With has_free_boundary, there are no rows for boundary conditions. */
eqf_status eqf_create_steady_system(eqf_steady_system *out, const eqf_state_space_model *model,
                                    const eqf_problem *problem, const size_t *node_counts, bool has_free_boundary,
                                    eqf_arena *arena);

/* The residual of each row at system->values. */
eqf_status eqf_evaluate_steady_system(double *residuals, const eqf_steady_system *system);

/* The Jacobian at the last evaluation, as [row][unknown value]. */
void eqf_assemble_steady_jacobian(eqf_matrix out, const eqf_steady_system *system);

#endif
