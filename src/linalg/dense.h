/* Dense linear algebra on BLAS and LAPACK. Matrices are row-major views. */
#ifndef EQF_LINALG_DENSE_H
#define EQF_LINALG_DENSE_H

#include "base/base.h"

typedef struct {
    double *data;
    size_t row_count, column_count, stride;
} eqf_matrix;

#define EQF_AT(matrix, i, j) ((matrix).data[(i) * (matrix).stride + (j)])

static inline double *eqf_get_row(eqf_matrix m, size_t i)
{
    return m.data + i * m.stride;
}

static inline eqf_matrix eqf_view_matrix(const double *data, size_t row_count, size_t column_count)
{
    return (eqf_matrix){(double *)data, row_count, column_count, column_count};
}

static inline eqf_matrix eqf_view_submatrix(eqf_matrix m, size_t row, size_t column, size_t row_count,
                                            size_t column_count)
{
    return (eqf_matrix){m.data + row * m.stride + column, row_count, column_count, m.stride};
}

/* Zero-initialized. */
static inline eqf_status eqf_create_matrix(eqf_matrix *out, size_t row_count, size_t column_count, eqf_arena *arena)
{
    *out =
        (eqf_matrix){eqf_alloc(arena, row_count, column_count * sizeof(double)), row_count, column_count, column_count};
    return out->data ? EQF_OK : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}

#define EQF_NEW_MATRIX(name, row_count, column_count, arena)                                                           \
    eqf_matrix name;                                                                                                   \
    EQF_TRY(eqf_create_matrix(&(name), (row_count), (column_count), (arena)))

typedef enum { EQF_NO_TRANSPOSE, EQF_TRANSPOSE } eqf_transpose;

double eqf_dot(const double *a, const double *b, size_t count);
/* y += scale x */
void eqf_add_scaled(double *y, double scale, const double *x, size_t count);
/* Elementwise product; `out` may alias `a` or `b`. */
void eqf_multiply_elementwise(double *out, const double *a, const double *b, size_t count);
void eqf_subtract_mean(double *values, size_t count);
void eqf_copy_matrix(eqf_matrix out, eqf_matrix source);

/* out = scale op(a) op(b) + beta out */
void eqf_multiply_matrices(eqf_matrix out, double scale, eqf_matrix a, eqf_transpose ta, eqf_matrix b, eqf_transpose tb,
                           double beta);
/* out = op(a) op(a)' + beta out, both triangles. */
void eqf_compute_gram(eqf_matrix out, eqf_matrix a, eqf_transpose ta, double beta);

/* Multiplies each of the first `count` indices of a row-major tensor of `size` values by its matrix. Any further index
 * becomes the slowest of the result. `workspace` has two buffers that can hold every intermediate result. */
void eqf_transform_tensor(double *out, const eqf_matrix *matrices, size_t count, const double *values, size_t size,
                          double *const *workspace);

/* out = jacobian covariance jacobian'; `out` may alias `covariance`. */
eqf_status eqf_transform_covariance(eqf_matrix out, eqf_matrix jacobian, eqf_matrix covariance, eqf_arena *scratch);

/* In place: the lower triangle becomes L, with L L' = a. False if a is not positive definite. */
bool eqf_factorize_cholesky(eqf_matrix a);
/* Solves L L' x = b in place. */
void eqf_solve_cholesky(eqf_matrix factor, double *b);
/* Solves L' X = B in place. */
void eqf_solve_transposed_factor(eqf_matrix factor, eqf_matrix b);
/* Scale-invariant regularized inverse of a Gram matrix. A null direction gets a very large value instead of failing.
 * Returns false only if `gram` is not finite or is indefinite beyond rounding. `out` must not alias `gram`. */
bool eqf_invert_gram(eqf_matrix out, eqf_matrix gram);

/* Reorders `values`. */
double eqf_compute_quantile(double *values, size_t count, double probability);
int eqf_compare_doubles(const void *a, const void *b);

#endif
