#include "search/koopman/matrix_logarithm.h"

#include <cblas.h>
#include <complex.h>
#include <gsl/gsl_integration.h>
#include <lapacke.h>

/* Ten nodes give log(1 + x) to machine precision for |x| <= 0.5. */
enum { NODE_COUNT = 10, MAX_SQUARE_ROOTS = 64 };
static const double MAX_IDENTITY_DISTANCE = 0.5;
/* Roundoff thresholds, relative to the largest eigenvalue modulus and to an eigenvalue's own modulus. */
static const double MIN_RELATIVE_MODULUS = 1e-12, MIN_ANGLE = 1e-7;
static const double complex ONE = 1, ZERO = 0;

/* a = vectors * triangular * vectors^H, in column-major order. */
typedef struct {
    double complex *triangular, *vectors;
    size_t n;
} schur_form;

static eqf_status compute_schur_form(schur_form *out, eqf_matrix a, eqf_arena *arena)
{
    size_t n = out->n = a.row_count;
    int sorted_count;
    EQF_ALLOC(out->triangular, n * n, arena);
    EQF_ALLOC(out->vectors, n * n, arena);
    EQF_NEW(double complex, values, n, arena);
    for (size_t i = 0; i < n * n; i++)
        if (!isfinite(creal(out->triangular[i] = EQF_AT(a, i % n, i / n))))
            return EQF_FAIL(EQF_NUMERICAL, "entry (%zu, %zu) of the Koopman matrix is not finite", i % n, i / n);
    if (LAPACKE_zgees(LAPACK_COL_MAJOR, 'V', 'N', NULL, (int)n, out->triangular, (int)n, &sorted_count, values,
                      out->vectors, (int)n))
        return EQF_FAIL(EQF_NUMERICAL, "zgees did not converge on the Koopman matrix of order %zu", n);
    double max_modulus = 0;
    for (size_t i = 0; i < n; i++)
        max_modulus = fmax(max_modulus, cabs(values[i]));
    double min_modulus = MIN_RELATIVE_MODULUS * (max_modulus > 0 ? max_modulus : 1);
    for (size_t i = 0; i < n; i++) {
        /* Negative eigenvalues that roundoff puts on opposite sides of the branch cut would have square roots that
         * cancel. */
        bool is_negative = creal(values[i]) < 0 && fabs(cimag(values[i])) < MIN_ANGLE * cabs(values[i]);
        out->triangular[i * n + i] = cabs(values[i]) < min_modulus ? min_modulus
                                     : is_negative                 ? creal(values[i])
                                                                   : values[i];
    }
    return EQF_OK;
}

/* The diagonal of each spectral projector, in the directions of the block's columns. */
static eqf_status compute_eigenvalue_weights(eqf_matrix_logarithm *out, const schur_form *s,
                                             const double complex *block, size_t column_count, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t n = s->n;
    int vector_count;
    double total = 0;
    EQF_NEW(double complex, left, n *n, scratch);
    EQF_NEW(double complex, right, n *n, scratch);
    if (LAPACKE_ztrevc(LAPACK_COL_MAJOR, 'B', 'A', NULL, (int)n, s->triangular, (int)n, left, (int)n, right, (int)n,
                       (int)n, &vector_count))
        return EQF_FAIL(EQF_NUMERICAL, "ztrevc failed to compute eigenvectors of the Koopman matrix of order %zu", n);
    EQF_ALLOC(out->eigenvalues, out->eigenvalue_count = n, arena);
    for (size_t k = 0; k < n; k++) {
        double complex overlap, sum = 0, value = clog(s->triangular[k * n + k]);
        cblas_zdotc_sub((int)n, left + k * n, 1, right + k * n, 1, &overlap);
        for (const double complex *column = block; column < block + column_count * n; column += n) {
            double complex left_projection, right_projection;
            double norm = cblas_dznrm2((int)n, column, 1);
            cblas_zdotc_sub((int)n, left + k * n, 1, column, 1, &left_projection);
            cblas_zdotc_sub((int)n, column, 1, right + k * n, 1, &right_projection);
            sum += norm > 0 ? left_projection * right_projection / (norm * norm) : 0;
        }
        out->eigenvalues[k] =
            (eqf_eigenvalue){creal(value), cimag(value), fmin(cabs(sum) / cabs(overlap) / (double)column_count, 1)};
        total += out->eigenvalues[k].weight;
    }
    for (size_t k = 0; total > 0 && k < n; k++)
        out->eigenvalues[k].weight /= total;
    return EQF_OK;
}

/* Bjorck and Hammarling's recurrence, in place and a column at a time. */
static void compute_square_root(const schur_form *s)
{
    for (size_t j = 0; j < s->n; j++) {
        double complex *column = s->triangular + j * s->n;
        column[j] = csqrt(column[j]);
        for (size_t i = j; i-- > 0;) {
            const double complex *previous_column = s->triangular + i * s->n;
            column[i] /= previous_column[i] + column[j];
            cblas_zaxpy((int)i, &(double complex){-column[i]}, previous_column, 1, column, 1);
        }
    }
}

static double compute_identity_distance(const schur_form *s)
{
    double distance = 0;
    for (size_t j = 0; j < s->n; j++) {
        const double complex *column = s->triangular + j * s->n;
        double sum = cblas_dzasum((int)j, column, 1) + cabs(column[j] - 1);
        distance = sum <= distance ? distance : sum;
    }
    return distance;
}

/* block <- log(triangular) * block, where log(1 + x) is the integral of x / (1 + t x) over t in [0, 1]. */
static eqf_status apply_logarithm(double complex *block, size_t column_count, const schur_form *s, eqf_arena *arena)
{
    size_t n = s->n;
    int root_count = 0;
    for (; !(compute_identity_distance(s) <= MAX_IDENTITY_DISTANCE); root_count++) {
        if (root_count == MAX_SQUARE_ROOTS)
            return EQF_FAIL(EQF_NUMERICAL, "logarithm of the Koopman matrix did not converge in %d square roots",
                            MAX_SQUARE_ROOTS);
        compute_square_root(s);
    }
    double complex *product;
    EQF_NEW(double complex, shifted, n *n, arena);
    EQF_NEW(double complex, solved, n *column_count, arena);
    EQF_CLONE(product, block, n * column_count, arena);
    for (size_t i = 0; i < n; i++)
        s->triangular[i * n + i] -= 1;
    cblas_ztrmm(CblasColMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasNonUnit, (int)n, (int)column_count, &ONE,
                s->triangular, (int)n, product, (int)n);
    memset(block, 0, n * column_count * sizeof *block);
    gsl_integration_glfixed_table *rule = gsl_integration_glfixed_table_alloc(NODE_COUNT);
    if (!rule)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    for (size_t g = 0; g < NODE_COUNT; g++) {
        double node, weight;
        gsl_integration_glfixed_point(0, 1, g, &node, &weight, rule);
        for (size_t i = 0; i < n * n; i++)
            shifted[i] = node * s->triangular[i];
        for (size_t i = 0; i < n; i++)
            shifted[i * n + i] += 1;
        memcpy(solved, product, n * column_count * sizeof *solved);
        cblas_ztrsm(CblasColMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasNonUnit, (int)n, (int)column_count, &ONE,
                    shifted, (int)n, solved, (int)n);
        cblas_zaxpy((int)(n * column_count), &(double complex){ldexp(weight, root_count)}, solved, 1, block, 1);
    }
    gsl_integration_glfixed_table_free(rule);
    return EQF_OK;
}

eqf_status eqf_apply_matrix_logarithm(eqf_matrix_logarithm *out, eqf_matrix a, eqf_matrix block, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t n = a.row_count, m = block.column_count;
    schur_form s;
    EQF_TRY(compute_schur_form(&s, a, scratch));
    EQF_NEW(double complex, complex_block, n *m, scratch);
    EQF_NEW(double complex, schur_block, n *m, scratch);
    for (size_t j = 0; j < m; j++)
        for (size_t i = 0; i < n; i++)
            complex_block[j * n + i] = EQF_AT(block, i, j);
    cblas_zgemm(CblasColMajor, CblasConjTrans, CblasNoTrans, (int)n, (int)m, (int)n, &ONE, s.vectors, (int)n,
                complex_block, (int)n, &ZERO, schur_block, (int)n);
    EQF_TRY(compute_eigenvalue_weights(out, &s, schur_block, m, arena));
    EQF_TRY(apply_logarithm(schur_block, m, &s, scratch));
    cblas_zgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, (int)n, (int)m, (int)n, &ONE, s.vectors, (int)n, schur_block,
                (int)n, &ZERO, complex_block, (int)n);
    EQF_TRY(eqf_create_matrix(&out->real, n, m, arena));
    EQF_TRY(eqf_create_matrix(&out->imaginary, n, m, arena));
    for (size_t j = 0; j < m; j++)
        for (size_t i = 0; i < n; i++)
            EQF_AT(out->real, i, j) = creal(complex_block[j * n + i]),
                                 EQF_AT(out->imaginary, i, j) = cimag(complex_block[j * n + i]);
    return EQF_OK;
}
