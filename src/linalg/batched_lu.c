#include "linalg/batched_lu.h"

EQF_VECTOR_CLONES void eqf_factorize_batched_lu(double *matrices, size_t size, size_t lane_count)
{
    size_t n = size, width = lane_count / EQF_VECTOR_WIDTH;
    eqf_vector *a = (eqf_vector *)matrices;
    for (size_t k = 0; k < n; k++)
        for (size_t v = 0; v < width; v++) {
            eqf_vector inverse = a[(k * n + k) * width + v] = 1 / a[(k * n + k) * width + v];
            for (size_t i = k + 1; i < n; i++) {
                eqf_vector multiplier = a[(k * n + i) * width + v] *= inverse;
                for (size_t j = k + 1; j < n; j++)
                    a[(j * n + i) * width + v] -= multiplier * a[(j * n + k) * width + v];
            }
        }
}

EQF_VECTOR_CLONES void eqf_solve_batched_lu(double *rhs, size_t rhs_count, const double *factors, size_t size,
                                            size_t lane_count)
{
    size_t n = size, width = lane_count / EQF_VECTOR_WIDTH;
    const eqf_vector *a = (const eqf_vector *)factors;
    /* The independent right-hand sides are the inner loop, which hides the latency of the substitution. */
    eqf_vector *first = (eqf_vector *)rhs, *end = first + rhs_count * n * width;
    for (size_t j = 0; j < n; j++)
        for (size_t i = j + 1; i < n; i++)
            for (eqf_vector *x = first; x < end; x += n * width)
                for (size_t v = 0; v < width; v++)
                    x[i * width + v] -= a[(j * n + i) * width + v] * x[j * width + v];
    for (size_t j = n; j-- > 0;)
        for (eqf_vector *x = first; x < end; x += n * width)
            for (size_t v = 0; v < width; v++) {
                eqf_vector solution = x[j * width + v] *= a[(j * n + j) * width + v];
                for (size_t i = 0; i < j; i++)
                    x[i * width + v] -= a[(j * n + i) * width + v] * solution;
            }
}
