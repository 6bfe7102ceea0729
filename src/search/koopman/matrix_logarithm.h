/* Principal logarithm of a real matrix: complex Schur form, inverse scaling and squaring, Gauss-Legendre quadrature. */
#ifndef EQF_SEARCH_KOOPMAN_MATRIX_LOGARITHM_H
#define EQF_SEARCH_KOOPMAN_MATRIX_LOGARITHM_H

#include "linalg/dense.h"

/* An eigenvalue of the logarithm. `weight` is its participation factor in the columns of `block`; the weights sum to 1.
 */
typedef struct {
    double real, imaginary, weight;
} eqf_eigenvalue;

typedef struct {
    eqf_matrix real, imaginary; /* log(a) block */
    eqf_eigenvalue *eigenvalues;
    size_t eigenvalue_count;
} eqf_matrix_logarithm;

/* Computes log(a) * block. A negative eigenvalue gets argument +pi, so the result is complex; a zero one is perturbed.
 */
eqf_status eqf_apply_matrix_logarithm(eqf_matrix_logarithm *out, eqf_matrix a, eqf_matrix block, eqf_arena *arena);

#endif
