/* Newton linear solver for one space axis: banded LU of a matrix recovered from Jacobian-vector products. */
#include "simulate/semidiscretization.h"

#include <lapacke.h>

typedef struct {
    size_t half_bandwidth, *permutation; /* permutation[i] is the state index of matrix row i */
    double *band, *probe, *product;
    double *row_scale; /* row equilibration, so that pivoting is independent of units */
    int *pivots;
    size_t upper_bandwidth; /* of U: half_bandwidth, plus the longest row interchange */
} banded_solver;

static size_t get_leading_dimension(const banded_solver *b)
{
    return 3 * b->half_bandwidth + 1;
}

static double *get_band_element(const banded_solver *b, size_t row, size_t column)
{
    return &b->band[column * get_leading_dimension(b) + 2 * b->half_bandwidth + row - column];
}

/* Curtis-Powell-Reid grouping: columns a bandwidth apart share no row, so one product yields all of them. */
static void assemble_band_matrix(banded_solver *b, eqf_semidiscretization *s, double step)
{
    size_t n = s->field.size, spacing = 2 * b->half_bandwidth + 1;
    memset(b->row_scale, 0, n * sizeof *b->row_scale);
    for (size_t first = 0; first < EQF_MIN(spacing, n); first++) {
        memset(b->probe, 0, n * sizeof *b->probe);
        for (size_t column = first; column < n; column += spacing)
            b->probe[b->permutation[column]] = 1;
        eqf_apply_newton_matrix(b->product, s, step, b->probe);
        for (size_t column = first; column < n; column += spacing)
            for (size_t row = column - EQF_MIN(column, b->half_bandwidth);
                 row <= EQF_MIN(column + b->half_bandwidth, n - 1); row++) {
                double value = *get_band_element(b, row, column) = b->product[b->permutation[row]];
                b->row_scale[row] = EQF_MAX(b->row_scale[row], fabs(value));
            }
    }
}

static bool factorize_band_matrix(void *context, double step, double t, const double *state)
{
    eqf_semidiscretization *s = context;
    banded_solver *b = s->solver;
    size_t n = s->field.size;
    eqf_linearize_scheme(s, t, state);
    assemble_band_matrix(b, s, step);
    for (size_t row = 0; row < n; row++) {
        if (!(b->row_scale[row] > 0))
            return false;
        b->row_scale[row] = 1 / b->row_scale[row];
        if (s->field.is_algebraic && s->field.is_algebraic[b->permutation[row]])
            *get_band_element(b, row, row) *= 1 + EQF_ALGEBRAIC_SHIFT;
        for (size_t column = row - EQF_MIN(row, b->half_bandwidth); column <= EQF_MIN(row + b->half_bandwidth, n - 1);
             column++)
            *get_band_element(b, row, column) *= b->row_scale[row];
    }
    int info = LAPACKE_dgbtrf_work(LAPACK_COL_MAJOR, (int)n, (int)n, (int)b->half_bandwidth, (int)b->half_bandwidth,
                                   b->band, (int)get_leading_dimension(b), b->pivots);
    b->upper_bandwidth = b->half_bandwidth;
    for (size_t row = 0; row < n; row++)
        b->upper_bandwidth = EQF_MAX(b->upper_bandwidth, b->half_bandwidth + (size_t)b->pivots[row] - 1 - row);
    return !info;
}

/* The substitutions of dgbtrs, whose two BLAS calls for each row cost more than the arithmetic of a narrow band. The
 * empty asm keeps the loops scalar: a vector load that overlaps the last row's stores would wait for them. */
EQF_VECTOR_CLONES static void substitute_band(double *restrict x, const banded_solver *b, size_t n)
{
    for (size_t j = 0; j < n; j++) {
        const double *restrict column = get_band_element(b, j, j);
        double value = x[b->pivots[j] - 1];
        x[b->pivots[j] - 1] = x[j], x[j] = value;
#pragma GCC unroll 4
        for (size_t i = 1, count = EQF_MIN(b->half_bandwidth, n - 1 - j); i <= count; i++) {
            x[j + i] -= column[i] * value;
            __asm__("");
        }
    }
    for (size_t j = n; j-- > 0;) {
        const double *restrict diagonal = get_band_element(b, j, j);
        double value = x[j] *= 1 / *diagonal;
#pragma GCC unroll 4
        for (size_t i = 1, count = EQF_MIN(b->upper_bandwidth, j); i <= count; i++) {
            x[j - i] -= *(diagonal - i) * value;
            __asm__("");
        }
    }
}

static double solve_banded_system(void *context, double *values, const double *scale)
{
    const eqf_semidiscretization *s = context;
    const banded_solver *b = s->solver;
    size_t n = s->field.size;
    (void)scale;
    for (size_t i = 0; i < n; i++)
        b->probe[i] = values[b->permutation[i]] * b->row_scale[i];
    substitute_band(b->probe, b, n);
    for (size_t i = 0; i < n; i++)
        values[b->permutation[i]] = b->probe[i];
    return 8; /* measured */
}

/* The substitutions of dgbtrs, which does not vectorize across right-hand sides. */
EQF_VECTOR_CLONES double eqf_solve_banded_lanes(const eqf_semidiscretization *s, double *values)
{
    enum { VECTOR_COUNT = EQF_BATCH_LANE_COUNT / EQF_VECTOR_WIDTH };
    typedef struct {
        eqf_vector vectors[VECTOR_COUNT];
    } __attribute__((may_alias)) lane_row;
    const banded_solver *b = s->solver;
    size_t n = s->field.size;
    lane_row *rows = (lane_row *)values;
    eqf_count_operations(n * 3 * b->half_bandwidth * VECTOR_COUNT / EQF_FLOPS_PER_OPERATION);
    for (size_t i = 0; i < n; i++)
        for (size_t v = 0; v < VECTOR_COUNT; v++)
            rows[b->permutation[i]].vectors[v] *= b->row_scale[i];
    for (size_t j = 0; j < n; j++) {
        lane_row *pivot = &rows[b->permutation[b->pivots[j] - 1]], source = *pivot;
        *pivot = rows[b->permutation[j]], rows[b->permutation[j]] = source;
        for (size_t i = j + 1; i <= EQF_MIN(j + b->half_bandwidth, n - 1); i++) {
            double factor = *get_band_element(b, i, j);
            lane_row *row = &rows[b->permutation[i]];
            for (size_t v = 0; factor != 0 && v < VECTOR_COUNT; v++)
                row->vectors[v] -= factor * source.vectors[v];
        }
    }
    for (size_t i = n; i-- > 0;) {
        lane_row sum = rows[b->permutation[i]];
        for (size_t j = EQF_MIN(i + b->upper_bandwidth, n - 1); j > i; j--) {
            double factor = *get_band_element(b, i, j);
            for (size_t v = 0; factor != 0 && v < VECTOR_COUNT; v++)
                sum.vectors[v] -= factor * rows[b->permutation[j]].vectors[v];
        }
        for (size_t v = 0; v < VECTOR_COUNT; v++)
            rows[b->permutation[i]].vectors[v] = sum.vectors[v] * (1 / *get_band_element(b, i, i));
    }
    return 2;
}

eqf_status eqf_add_banded_solver(eqf_semidiscretization *s, eqf_arena *arena)
{
    const eqf_mesh_axis *axis = &s->mesh.axes[1];
    size_t n = s->field.size, point_count = s->mesh.size, stencil_width = EQF_MAX(axis->dissipation.width, 1);
    for (int order = 1; order <= EQF_MAX_DERIVATIVE_ORDER; order++)
        stencil_width = EQF_MAX(stencil_width, axis->derivatives[order].width);
    EQF_NEW(banded_solver, b, 1, arena);
    b->half_bandwidth = EQF_MIN(stencil_width * s->block_count, n) - 1;
    EQF_ALLOC(b->permutation, n, arena);
    EQF_ALLOC(b->band, n * get_leading_dimension(b), arena);
    EQF_ALLOC(b->probe, n, arena);
    EQF_ALLOC(b->product, n, arena);
    EQF_ALLOC(b->row_scale, n, arena);
    EQF_ALLOC(b->pivots, n, arena);
    for (size_t i = 0; i < n; i++) {
        /* Periodic points are interleaved from both ends, which keeps the matrix banded. */
        size_t k = i / s->block_count, point = !(axis->period > 0) ? k : k % 2 ? point_count - 1 - k / 2 : k / 2;
        b->permutation[i] = i % s->block_count * point_count + point;
    }
    s->solver = b;
    s->field.linear_solver =
        (eqf_newton_linear_solver){factorize_band_matrix, solve_banded_system, 6 * (double)b->half_bandwidth + 10};
    return EQF_OK;
}
