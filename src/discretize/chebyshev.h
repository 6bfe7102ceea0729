/* Chebyshev collocation along one axis: a polynomial is represented by its values at the Gauss-Lobatto nodes. */
#ifndef EQF_DISCRETIZE_CHEBYSHEV_H
#define EQF_DISCRETIZE_CHEBYSHEV_H

#include "expr/jet.h"
#include "linalg/dense.h"
#include "linalg/interpolation.h"

typedef struct {
    eqf_axis nodes;
    eqf_matrix derivatives[EQF_MAX_DERIVATIVE_ORDER + 1]; /* the first is the identity */
    eqf_matrix tail;                                      /* the projection onto the two highest degrees */
} eqf_chebyshev_axis;

/* Sets the derivatives up to max_order. Requires count > 2. */
eqf_status eqf_create_chebyshev_axis(eqf_chebyshev_axis *out, double low, double high, size_t count, int max_order,
                                     eqf_arena *arena);

/* The matrix that maps the values at the nodes to those at `targets`. */
eqf_status eqf_create_chebyshev_interpolation(eqf_matrix *out, eqf_axis nodes, eqf_axis targets, eqf_arena *arena);

#endif
