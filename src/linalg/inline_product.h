/* Matrix products in a recursion over samples, whose matrices usually have a few rows. */
#ifndef EQF_LINALG_INLINE_PRODUCT_H
#define EQF_LINALG_INLINE_PRODUCT_H

#include "linalg/dense.h"

/* Up to this many multiplications, the overhead of a BLAS call exceeds the arithmetic. */
enum { EQF_MAX_INLINE_PRODUCT_COST = 150 };

/* out = op(a) op(b) */
static inline __attribute__((always_inline)) void eqf_multiply_inline(eqf_matrix out, eqf_matrix a, eqf_transpose ta,
                                                                      eqf_matrix b, eqf_transpose tb)
{
    size_t inner_size = ta ? a.row_count : a.column_count;
    if (out.row_count * out.column_count * inner_size > EQF_MAX_INLINE_PRODUCT_COST) {
        eqf_multiply_matrices(out, 1, a, ta, b, tb, 0);
        return;
    }
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < out.column_count; j++) {
            double sum = 0;
            for (size_t k = 0; k < inner_size; k++)
                sum += (ta ? EQF_AT(a, k, i) : EQF_AT(a, i, k)) * (tb ? EQF_AT(b, j, k) : EQF_AT(b, k, j));
            EQF_AT(out, i, j) = sum;
        }
}

#endif
