/* LU factorization of a batch of small matrices, one in each SIMD lane. There is no pivoting, which suits the Newton
 * matrix of an implicit step: a shorter step makes it diagonally dominant, and a state that is exactly 0 stays so. */
#ifndef EQF_LINALG_BATCHED_LU_H
#define EQF_LINALG_BATCHED_LU_H

#include "base/base.h"

/* In place on [column][row][lane], leaving inverted pivots. `lane_count` is a multiple of EQF_VECTOR_WIDTH. */
void eqf_factorize_batched_lu(double *matrices, size_t size, size_t lane_count);

/* Solves in place for right-hand sides laid out as [rhs_count][row][lane]. */
void eqf_solve_batched_lu(double *rhs, size_t rhs_count, const double *factors, size_t size, size_t lane_count);

#endif
