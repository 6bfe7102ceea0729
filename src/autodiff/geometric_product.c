#include "autodiff/geometric_product.h"

/* Each basis vector of `right` changes the sign once for every higher one of `left` that it passes. */
double eqf_get_blade_product_sign(size_t left, size_t right)
{
    int swap_count = 0;
    while (left >>= 1)
        swap_count += __builtin_popcountl(left & right);
    return swap_count % 2 ? -1 : 1;
}

EQF_VECTOR_CLONES static void add_products(double *out, double sign, const double *a, const double *b, size_t count)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] += sign * a[i] * b[i];
}

static void backpropagate_product(const eqf_tensor *self)
{
    const eqf_tensor *a = self->operands[0], *b = self->operands[1];
    size_t blade_count = self->offset, size = eqf_count_elements(self) / blade_count;
    for (size_t i = 0; i < blade_count; i++)
        for (size_t j = 0; j < blade_count; j++) {
            const double *adjoints = self->adjoints + (i ^ j) * size;
            if (a->adjoints)
                add_products(a->adjoints + i * size, eqf_get_blade_product_sign(i, j), adjoints, b->values + j * size,
                             size);
            if (b->adjoints)
                add_products(b->adjoints + j * size, eqf_get_blade_product_sign(i, j), adjoints, a->values + i * size,
                             size);
        }
}

eqf_tensor *eqf_multiply_multivectors(eqf_tensor *a, eqf_tensor *b, size_t blade_count)
{
    if (a->row_count != b->row_count || a->column_count != b->column_count || a->row_count % blade_count)
        return eqf_reject_shapes(__func__, a, b);
    eqf_tensor node = {a->row_count, a->column_count, .backpropagate = backpropagate_product, .operands = {a, b},
                       .offset = blade_count};
    eqf_tensor *result = eqf_record_operation(a->tape, node, false);
    size_t size = eqf_count_elements(result) / blade_count;
    if (!size)
        return result;
    memset(result->values, 0, blade_count * size * sizeof(double));
    for (size_t i = 0; i < blade_count; i++)
        for (size_t j = 0; j < blade_count; j++)
            add_products(result->values + (i ^ j) * size, eqf_get_blade_product_sign(i, j), a->values + i * size,
                         b->values + j * size, size);
    return result;
}
