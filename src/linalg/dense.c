#include "linalg/dense.h"

#include <cblas.h>
#include <gsl/gsl_statistics_double.h>
#include <lapacke.h>

/* Up to this matrix size, LAPACK's call overhead exceeds the arithmetic. */
enum { MAX_INLINE_SIZE = 24 };

EQF_VECTOR_CLONES double eqf_dot(const double *a, const double *b, size_t count)
{
    enum { LANE_COUNT = 16 };
    double lanes[LANE_COUNT] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANE_COUNT <= count; i += LANE_COUNT)
        for (size_t k = 0; k < LANE_COUNT; k++)
            lanes[k] += a[i + k] * b[i + k];
    for (size_t k = 0; i && k < LANE_COUNT; k++)
        sum += lanes[k];
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

EQF_VECTOR_CLONES void eqf_add_scaled(double *y, double scale, const double *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] += scale * x[i];
}

EQF_VECTOR_CLONES void eqf_multiply_elementwise(double *out, const double *a, const double *b, size_t count)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] = a[i] * b[i];
}

void eqf_subtract_mean(double *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    for (size_t i = 0; i < count; i++)
        values[i] -= sum / (double)count;
}

void eqf_copy_matrix(eqf_matrix out, eqf_matrix source)
{
    for (size_t i = 0; i < source.row_count; i++)
        memcpy(eqf_get_row(out, i), eqf_get_row(source, i), source.column_count * sizeof(double));
}

static enum CBLAS_TRANSPOSE get_blas_transpose(eqf_transpose t)
{
    return t == EQF_NO_TRANSPOSE ? CblasNoTrans : CblasTrans;
}

/* out = scale a' b for two rows. BLAS would take a lock for each such product. */
EQF_VECTOR_CLONES static void compute_outer_product(eqf_matrix out, double scale, const double *a, const double *b)
{
    for (size_t i = 0; i < out.row_count; i++) {
        double *row = eqf_get_row(out, i), factor = scale * a[i];
#pragma omp simd
        for (size_t j = 0; j < out.column_count; j++)
            row[j] = factor * b[j];
    }
}

void eqf_multiply_matrices(eqf_matrix out, double scale, eqf_matrix a, eqf_transpose ta, eqf_matrix b, eqf_transpose tb,
                           double beta)
{
    if (!out.row_count || !out.column_count)
        return;
    int inner_size = (int)(ta == EQF_NO_TRANSPOSE ? a.column_count : a.row_count);
    if (inner_size == 1 && ta == EQF_TRANSPOSE && tb == EQF_NO_TRANSPOSE && beta == 0)
        compute_outer_product(out, scale, a.data, b.data);
    else if (out.column_count == 1 && inner_size)
        cblas_dgemv(CblasRowMajor, get_blas_transpose(ta), (int)a.row_count, (int)a.column_count, scale, a.data,
                    (int)a.stride, b.data, tb == EQF_NO_TRANSPOSE ? (int)b.stride : 1, beta, out.data, (int)out.stride);
    else if (out.row_count <= 3 && inner_size && ta == EQF_NO_TRANSPOSE) /* dgemm would first copy all of b */
        for (size_t i = 0; i < out.row_count; i++)
            cblas_dgemv(CblasRowMajor, tb == EQF_NO_TRANSPOSE ? CblasTrans : CblasNoTrans, (int)b.row_count,
                        (int)b.column_count, scale, b.data, (int)b.stride, eqf_get_row(a, i), 1, beta,
                        eqf_get_row(out, i), 1);
    else
        cblas_dgemm(CblasRowMajor, get_blas_transpose(ta), get_blas_transpose(tb), (int)out.row_count,
                    (int)out.column_count, inner_size, scale, a.data, (int)EQF_MAX(a.stride, 1), b.data,
                    (int)EQF_MAX(b.stride, 1), beta, out.data, (int)out.stride);
}

/* Each index in turn is the leading dimension and is transposed to the last, so it takes one matrix product. */
void eqf_transform_tensor(double *out, const eqf_matrix *matrices, size_t count, const double *values, size_t size,
                          double *const *workspace)
{
    if (!count)
        memcpy(out, values, size * sizeof *out);
    for (size_t a = 0; a < count; a++) {
        eqf_matrix m = matrices[a], source = eqf_view_matrix(values, m.column_count, size / m.column_count);
        double *result = a + 1 == count ? out : workspace[a % 2];
        if (source.column_count == 1)
            eqf_multiply_matrices(eqf_view_matrix(result, m.row_count, 1), 1, m, EQF_NO_TRANSPOSE, source,
                                  EQF_NO_TRANSPOSE, 0);
        else
            eqf_multiply_matrices(eqf_view_matrix(result, source.column_count, m.row_count), 1, source, EQF_TRANSPOSE,
                                  m, EQF_TRANSPOSE, 0);
        values = result, size = source.column_count * m.row_count;
    }
}

void eqf_compute_gram(eqf_matrix out, eqf_matrix a, eqf_transpose ta, double beta)
{
    if (!out.row_count)
        return;
    cblas_dsyrk(CblasRowMajor, CblasLower, get_blas_transpose(ta), (int)out.row_count,
                (int)(ta == EQF_NO_TRANSPOSE ? a.column_count : a.row_count), 1, a.data, (int)EQF_MAX(a.stride, 1),
                beta, out.data, (int)out.stride);
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < i; j++)
            EQF_AT(out, j, i) = EQF_AT(out, i, j);
}

eqf_status eqf_transform_covariance(eqf_matrix out, eqf_matrix jacobian, eqf_matrix covariance, eqf_arena *scratch)
{
    EQF_NEW_MATRIX(product, jacobian.row_count, jacobian.column_count, scratch);
    eqf_multiply_matrices(product, 1, jacobian, EQF_NO_TRANSPOSE, covariance, EQF_NO_TRANSPOSE, 0);
    eqf_multiply_matrices(out, 1, product, EQF_NO_TRANSPOSE, jacobian, EQF_TRANSPOSE, 0);
    return EQF_OK;
}

bool eqf_factorize_cholesky(eqf_matrix a)
{
    if (a.row_count > MAX_INLINE_SIZE)
        return LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'U', (int)a.row_count, a.data, (int)a.stride) == 0 &&
               isfinite(EQF_AT(a, a.row_count - 1, a.row_count - 1));
    for (size_t i = 0; i < a.row_count; i++)
        for (size_t j = 0; j <= i; j++) {
            double remainder = EQF_AT(a, i, j);
            for (size_t k = 0; k < j; k++)
                remainder -= EQF_AT(a, i, k) * EQF_AT(a, j, k);
            if (i == j && !(remainder > 0 && isfinite(remainder)))
                return false;
            EQF_AT(a, i, j) = i == j ? sqrt(remainder) : remainder / EQF_AT(a, j, j);
        }
    return true;
}

void eqf_solve_cholesky(eqf_matrix factor, double *b)
{
    for (size_t i = 0; i < factor.row_count; i++)
        b[i] = (b[i] - eqf_dot(eqf_get_row(factor, i), b, i)) / EQF_AT(factor, i, i);
    for (size_t i = factor.row_count; i-- > 0;) {
        b[i] /= EQF_AT(factor, i, i);
        eqf_add_scaled(b, -b[i], eqf_get_row(factor, i), i);
    }
}

void eqf_solve_transposed_factor(eqf_matrix factor, eqf_matrix b)
{
    cblas_dtrsm(CblasRowMajor, CblasLeft, CblasLower, CblasTrans, CblasNonUnit, (int)b.row_count, (int)b.column_count,
                1, factor.data, (int)factor.stride, b.data, (int)b.stride);
}

/* Overwrites L with the inverse of L L'. */
static void invert_factor(eqf_matrix a)
{
    size_t n = a.row_count;
    if (n > MAX_INLINE_SIZE) {
        LAPACKE_dpotri_work(LAPACK_COL_MAJOR, 'U', (int)n, a.data, (int)a.stride);
        return;
    }
    for (size_t j = 0; j < n; j++)
        for (size_t i = j; i < n; i++) {
            double sum = i == j;
            for (size_t k = j; k < i; k++)
                sum -= EQF_AT(a, i, k) * EQF_AT(a, k, j);
            EQF_AT(a, i, j) = sum / EQF_AT(a, i, i);
        }
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++) {
            double sum = 0;
            for (size_t k = i; k < n; k++)
                sum += EQF_AT(a, k, i) * EQF_AT(a, k, j);
            EQF_AT(a, i, j) = sum;
        }
}

bool eqf_invert_gram(eqf_matrix out, eqf_matrix gram)
{
    /* Relative to the diagonal; the first ridge is at rounding level. */
    static const double ridges[] = {1e-15, 1e-13, 1e-10};
    for (size_t attempt = 0; attempt < EQF_COUNT(ridges); attempt++) {
        eqf_copy_matrix(out, gram);
        for (size_t i = 0; i < out.row_count; i++)
            EQF_AT(out, i, i) = EQF_AT(gram, i, i) == 0 ? 1e-200 : EQF_AT(gram, i, i) * (1 + ridges[attempt]);
        if (!eqf_factorize_cholesky(out))
            continue;
        invert_factor(out);
        for (size_t i = 0; i < out.row_count; i++)
            for (size_t j = 0; j < i; j++)
                EQF_AT(out, j, i) = EQF_AT(out, i, j);
        return true;
    }
    return false;
}

double eqf_compute_quantile(double *values, size_t count, double probability)
{
    return count ? gsl_stats_select(values, 1, count, (size_t)lround(probability * (double)(count - 1))) : NAN;
}

int eqf_compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}
