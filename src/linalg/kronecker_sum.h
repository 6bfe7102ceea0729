/* Direct solver for a sum of matrices that each act on one index of a tensor, such as a Poisson operator on a box: the
 * fast diagonalization method. */
#ifndef EQF_LINALG_KRONECKER_SUM_H
#define EQF_LINALG_KRONECKER_SUM_H

#include "linalg/dense.h"

typedef struct eqf_kronecker_solver eqf_kronecker_solver;

/* matrices[0] acts on the slowest index. They need not be symmetric, and are overwritten. */
eqf_status eqf_create_kronecker_solver(eqf_kronecker_solver **out, const eqf_matrix *matrices, size_t count,
                                       eqf_arena *arena);

/* Solves in place, omitting the components in the null space. Costs two matrix products for each index. */
void eqf_solve_kronecker_sum(double *values, const eqf_kronecker_solver *solver);

/* Applies matrices[a] to index a of the tensor in each row of `tensors`. `out` is [result entry][row]. */
eqf_status eqf_apply_kronecker_product(double *out, const eqf_matrix *matrices, size_t count, eqf_matrix tensors);

#endif
