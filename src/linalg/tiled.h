/* Parallel Gram product and Cholesky factorization. The tiling depends only on the matrix dimensions, not on the thread
 * count. Only lower triangles are written. */
#ifndef EQF_LINALG_TILED_H
#define EQF_LINALG_TILED_H

#include "linalg/dense.h"

/* out = op(a) op(a)' */
void eqf_compute_gram_tiled(eqf_matrix out, eqf_matrix a, eqf_transpose ta);
/* The same, but fails as eqf_check_cancellation does between tiles. */
eqf_status eqf_compute_gram_cancellable(eqf_matrix out, eqf_matrix a, eqf_transpose ta);

/* As eqf_factorize_cholesky. */
bool eqf_factorize_cholesky_tiled(eqf_matrix a);

#endif
