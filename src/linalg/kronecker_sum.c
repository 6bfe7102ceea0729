#include "linalg/kronecker_sum.h"

#include <complex.h>
#include <lapacke.h>

/* An eigenvalue below this fraction of the largest belongs to the null space. */
static const double NULL_SPACE_TOLERANCE = 1e-9;

/* As in LAPACK, a conjugate pair of eigenvectors is stored as its real and imaginary parts. */
typedef struct {
    eqf_matrix transforms[2]; /* to the coordinates in those vectors, and back */
    double *real_parts, *imaginary_parts;
    size_t stride;
} eigenbasis;

struct eqf_kronecker_solver {
    eigenbasis *bases;
    size_t count, size;
    double *workspace;
    double complex *modes, *inverse_eigenvalues;
};

static eqf_status compute_eigenbasis(eigenbasis *out, eqf_matrix matrix, eqf_arena *arena)
{
    size_t size = matrix.row_count;
    int n = (int)size;
    EQF_NEW(int, pivots, size, arena);
    EQF_ALLOC(out->real_parts, size, arena);
    EQF_ALLOC(out->imaginary_parts, size, arena);
    for (size_t k = 0; k < 2; k++)
        EQF_TRY(eqf_create_matrix(&out->transforms[k], size, size, arena));
    int info = LAPACKE_dgeev(LAPACK_ROW_MAJOR, 'N', 'V', n, matrix.data, (int)matrix.stride, out->real_parts,
                             out->imaginary_parts, NULL, n, out->transforms[1].data, n);
    eqf_copy_matrix(matrix, out->transforms[1]);
    for (size_t i = 0; i < size; i++)
        EQF_AT(out->transforms[0], i, i) = 1;
    if (info ||
        LAPACKE_dgesv(LAPACK_ROW_MAJOR, n, n, matrix.data, (int)matrix.stride, pivots, out->transforms[0].data, n))
        return EQF_FAIL(EQF_NUMERICAL, "a matrix of size %d has no basis of eigenvectors", n);
    return EQF_OK;
}

eqf_status eqf_create_kronecker_solver(eqf_kronecker_solver **out, const eqf_matrix *matrices, size_t count,
                                       eqf_arena *arena)
{
    EQF_NEW(eqf_kronecker_solver, s, 1, arena);
    *s = (eqf_kronecker_solver){.count = count, .size = 1};
    EQF_ALLOC(s->bases, count, arena);
    for (size_t a = count; a-- > 0; s->size *= matrices[a].row_count) {
        s->bases[a].stride = s->size;
        EQF_TRY(compute_eigenbasis(&s->bases[a], matrices[a], arena));
    }
    EQF_ALLOC(s->workspace, s->size, arena);
    EQF_ALLOC(s->modes, s->size, arena);
    EQF_NEW(double complex, values, s->size, arena);
    double max_magnitude = 0;
    for (size_t i = 0; i < s->size; i++) {
        for (size_t a = 0; a < count; a++) {
            size_t k = i / s->bases[a].stride % matrices[a].row_count;
            values[i] += s->bases[a].real_parts[k] + I * s->bases[a].imaginary_parts[k];
        }
        max_magnitude = fmax(max_magnitude, cabs(values[i]));
    }
    for (size_t i = 0; i < s->size; i++)
        values[i] = cabs(values[i]) > NULL_SPACE_TOLERANCE * max_magnitude ? 1 / values[i] : 0;
    s->inverse_eigenvalues = values;
    *out = s;
    return EQF_OK;
}

/* Each index in turn is the leading dimension and is transposed to the last, so it takes one matrix product. */
static void apply_transforms(double *values, const eqf_kronecker_solver *s, size_t direction)
{
    double *buffers[] = {values, s->workspace};
    for (size_t a = 0; a < s->count; a++) {
        eqf_matrix transform = s->bases[a].transforms[direction];
        size_t n = transform.row_count;
        eqf_multiply_matrices(eqf_view_matrix(buffers[(a + 1) % 2], s->size / n, n), 1,
                              eqf_view_matrix(buffers[a % 2], n, s->size / n), EQF_TRANSPOSE, transform, EQF_TRANSPOSE,
                              0);
    }
    if (s->count % 2)
        memcpy(values, s->workspace, s->size * sizeof *values);
}

/* Converts the coordinates of each conjugate pair from those in its real and imaginary parts, or back to them. */
static void convert_pairs(const eqf_kronecker_solver *s, bool is_inverse)
{
    for (const eigenbasis *b = s->bases; b < s->bases + s->count; b++)
        for (size_t k = 0, n = b->transforms[0].row_count; k < n; k++)
            for (size_t first = k * b->stride; b->imaginary_parts[k] > 0 && first < s->size; first += n * b->stride)
                for (double complex *z = s->modes + first; z < s->modes + first + b->stride; z++) {
                    double complex p = z[0], q = z[b->stride];
                    z[0] = is_inverse ? p + q : (p - I * q) / 2;
                    z[b->stride] = is_inverse ? I * (p - q) : (p + I * q) / 2;
                }
}

void eqf_solve_kronecker_sum(double *values, const eqf_kronecker_solver *s)
{
    apply_transforms(values, s, 0);
    for (size_t i = 0; i < s->size; i++)
        s->modes[i] = values[i];
    convert_pairs(s, false);
    for (size_t i = 0; i < s->size; i++)
        s->modes[i] *= s->inverse_eigenvalues[i];
    convert_pairs(s, true);
    for (size_t i = 0; i < s->size; i++)
        values[i] = creal(s->modes[i]);
    apply_transforms(values, s, 1);
}

/* Each product contracts the fastest index and makes its result the slowest. */
eqf_status eqf_apply_kronecker_product(double *out, const eqf_matrix *matrices, size_t count, eqf_matrix tensors)
{
    EQF_SCRATCH(scratch);
    size_t size = tensors.row_count * tensors.column_count;
    EQF_NEW_MATRIX(in, tensors.row_count, tensors.column_count, scratch);
    eqf_copy_matrix(in, tensors);
    for (size_t a = count; a-- > 0; size *= matrices[a].row_count) {
        size /= matrices[a].column_count;
        eqf_matrix result = eqf_view_matrix(out, matrices[a].row_count, size);
        if (a)
            EQF_ALLOC(result.data, result.row_count * size, scratch);
        eqf_multiply_matrices(result, 1, matrices[a], EQF_NO_TRANSPOSE,
                              eqf_view_matrix(in.data, size, matrices[a].column_count), EQF_TRANSPOSE, 0);
        in = result;
    }
    return EQF_OK;
}
