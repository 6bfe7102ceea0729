/* The Clifford algebra of Euclidean space. Bit a of a blade's index is set if the blade contains basis vector a, so
 * the product of two blades is the blade of their exclusive or, times a sign. */
#ifndef EQF_AUTODIFF_GEOMETRIC_PRODUCT_H
#define EQF_AUTODIFF_GEOMETRIC_PRODUCT_H

#include "autodiff/tape.h"

double eqf_get_blade_product_sign(size_t left, size_t right);

/* The product of corresponding multivectors. The rows of each tensor are [blade][channel]. `blade_count` is a power
 * of 2; with 1, this is the elementwise product. */
eqf_tensor *eqf_multiply_multivectors(eqf_tensor *a, eqf_tensor *b, size_t blade_count);

#endif
