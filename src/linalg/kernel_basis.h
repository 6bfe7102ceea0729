/* Interpolation of scattered points from a few of them, by a pivoted Cholesky factorization of a Matern kernel. */
#ifndef EQF_LINALG_KERNEL_BASIS_H
#define EQF_LINALG_KERNEL_BASIS_H

#include "linalg/dense.h"

typedef struct {
    size_t *nodes;         /* indices of the selected points */
    eqf_matrix values;     /* the Newton basis at every point: row k vanishes at the nodes before k */
    double error_variance; /* of the interpolation, for a process of unit variance; the mean over the points */
} eqf_kernel_basis;

/* Each row of `coordinates` is one dimension, in units of the kernel's length scale. Each node is the point that the
 * earlier ones interpolate worst. Costs O(point count * max_node_count^2). */
eqf_status eqf_create_kernel_basis(eqf_kernel_basis *out, eqf_matrix coordinates, size_t max_node_count,
                                   eqf_arena *arena);

#endif
