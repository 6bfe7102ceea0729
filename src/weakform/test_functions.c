#include "weakform/test_functions.h"
#include "linalg/bspline.h"

#include <gsl/gsl_integration.h>
#include <lapacke.h>

enum { MAX_STENCIL_WIDTH = 8, GAUSS_NODE_COUNT = 9, POWER_COUNT = EQF_MAX_SPLINE_DEGREE + 1 };
/* The interpolant's degree is reduced if it amplifies noise by more than this, as across a gap or at a boundary. */
static const double MAX_AMPLIFICATION = 8;
/* The fraction of a mode's energy that its quadrature nodes may omit. */
static const double QUADRATURE_TOLERANCE = 1e-3;

/* Lagrange weights of the neighboring samples at the Gauss nodes of one interval. */
typedef struct {
    size_t width, left_count; /* number of samples, and of those before the interval */
    double coordinates[MAX_STENCIL_WIDTH], weights[GAUSS_NODE_COUNT][MAX_STENCIL_WIDTH];
} stencil;

size_t eqf_get_max_test_function_count(size_t sample_count, int max_order)
{
    return sample_count <= (size_t)max_order ? 0
                                             : EQF_MAX(sample_count / 2, EQF_MIN(sample_count - (size_t)max_order, 4));
}

/* Returns the Lebesgue function at the midpoint: the factor by which interpolation can amplify noise. */
static double compute_node_weights(stencil *s, const double *nodes)
{
    for (size_t g = 0; g < GAUSS_NODE_COUNT; g++) {
        eqf_stencil lagrange;
        eqf_compute_window_stencil(&lagrange, (eqf_axis){s->coordinates, s->width}, 0, nodes[g], 0, 0, s->width);
        memcpy(s->weights[g], lagrange.weights, s->width * sizeof(double));
    }
    double amplification = 0;
    for (size_t j = 0; j < s->width; j++)
        amplification += fabs(s->weights[GAUSS_NODE_COUNT / 2][j]);
    return amplification;
}

/* Reuses the previous interval's weights if the relative sample positions are equal. */
static void fit_stencil(stencil *s, eqf_axis axis, size_t interval, const double *nodes, size_t max_width)
{
    double scale = 1 / (axis.coords[interval + 1] - axis.coords[interval]);
    for (size_t width = EQF_MIN(max_width, axis.count);; width--) {
        size_t left_count = EQF_MAX(EQF_MIN((width - 1) / 2, interval), width - EQF_MIN(width, axis.count - interval));
        bool is_same = s->width == width && s->left_count == left_count;
        for (size_t j = 0; is_same && j < width; j++)
            is_same = fabs((axis.coords[interval - left_count + j] - axis.coords[interval]) * scale -
                           s->coordinates[j]) < 1e-6;
        if (is_same)
            return;
        s->width = width, s->left_count = left_count;
        for (size_t j = 0; j < width; j++)
            s->coordinates[j] = (axis.coords[interval - left_count + j] - axis.coords[interval]) * scale;
        if (compute_node_weights(s, nodes) <= MAX_AMPLIFICATION || width == 2)
            return;
    }
}

static eqf_status compute_gauss_rule(double *nodes, double *weights)
{
    gsl_integration_glfixed_table *table = gsl_integration_glfixed_table_alloc(GAUSS_NODE_COUNT);
    if (!table)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    for (size_t g = 0; g < GAUSS_NODE_COUNT; g++)
        gsl_integration_glfixed_point(0, 1, g, &nodes[g], &weights[g], table);
    gsl_integration_glfixed_table_free(table);
    return EQF_OK;
}

/* Adds one interval's contribution to each sample's moments: integrals of its Lagrange polynomial times powers of the
 * position. */
EQF_VECTOR_CLONES static void add_moments(eqf_matrix moments, const stencil *s, const double *nodes,
                                          const double *weights, double start, double length, double span_length)
{
    double factors[GAUSS_NODE_COUNT];
    for (size_t g = 0; g < GAUSS_NODE_COUNT; g++)
        factors[g] = weights[g] * length;
    for (size_t power = 0; power < moments.row_count; power++) {
        double sums[MAX_STENCIL_WIDTH] = {0};
        for (size_t g = 0; g < GAUSS_NODE_COUNT; g++) {
            for (size_t j = 0; j < MAX_STENCIL_WIDTH; j++)
                sums[j] += factors[g] * s->weights[g][j];
            factors[g] *= (start + nodes[g] * length) * (1 / span_length);
        }
        for (size_t j = 0; j < s->width; j++)
            EQF_AT(moments, power, j) += sums[j];
    }
}

/* The first and last max_order functions are omitted, so that integration by parts has no boundary terms. */
static void add_span(eqf_test_function_basis *basis, const eqf_spline_basis *splines, size_t span, eqf_matrix moments,
                     size_t first)
{
    for (size_t function = 0; function <= splines->degree; function++) {
        size_t row = span + function - (size_t)basis->max_order;
        for (int order = 0; row < basis->count && order <= basis->max_order; order++) {
            double polynomial[POWER_COUNT];
            eqf_get_spline_polynomial(polynomial, splines, span, function, order);
            for (size_t power = 0; power + (size_t)order <= splines->degree; power++)
                eqf_add_scaled(eqf_get_row(basis->splines[order], row) + first,
                               (order % 2 ? -1 : 1) * polynomial[power], eqf_get_row(moments, power),
                               moments.column_count);
        }
    }
}

static eqf_status integrate_splines(eqf_test_function_basis *basis, size_t max_width, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_axis axis = basis->axis;
    for (int order = 0; order <= basis->max_order; order++)
        EQF_TRY(eqf_create_matrix(&basis->splines[order], basis->count, axis.count, arena));
    if (axis.count == 1) { /* the time axis of a steady dataset */
        EQF_AT(basis->splines[0], 0, 0) = 1;
        return EQF_OK;
    }
    size_t omitted_count = 2 * (size_t)basis->max_order,
           degree = EQF_MIN((size_t)basis->max_order + 2, basis->count + omitted_count - 1);
    size_t span_count = basis->count + omitted_count - degree;
    EQF_NEW(size_t, break_indices, span_count + 1, scratch);
    EQF_NEW(double, breakpoints, span_count + 1, scratch);
    for (size_t j = 0; j <= span_count; j++)
        breakpoints[j] = axis.coords[break_indices[j] = (j * (axis.count - 1) + span_count / 2) / span_count];
    eqf_spline_basis splines;
    double nodes[GAUSS_NODE_COUNT], weights[GAUSS_NODE_COUNT];
    stencil s = {0};
    EQF_TRY(eqf_create_spline_basis(&splines, breakpoints, span_count, degree, scratch));
    EQF_TRY(compute_gauss_rule(nodes, weights));
    EQF_NEW(double, storage, POWER_COUNT *(axis.count / span_count + 2 * MAX_STENCIL_WIDTH + 2), scratch);
    for (size_t span = 0; span < span_count; span++) {
        size_t first = break_indices[span] - EQF_MIN(break_indices[span], MAX_STENCIL_WIDTH - 1),
               end = EQF_MIN(break_indices[span + 1] + MAX_STENCIL_WIDTH, axis.count);
        eqf_matrix moments = eqf_view_matrix(memset(storage, 0, (degree + 1) * (end - first) * sizeof *storage),
                                             degree + 1, end - first);
        for (size_t i = break_indices[span]; i < break_indices[span + 1]; i++) {
            fit_stencil(&s, axis, i, nodes, max_width);
            add_moments(eqf_view_submatrix(moments, 0, i - s.left_count - first, moments.row_count, s.width), &s, nodes,
                        weights, axis.coords[i] - breakpoints[span], axis.coords[i + 1] - axis.coords[i],
                        breakpoints[span + 1] - breakpoints[span]);
        }
        add_span(basis, &splines, span, moments, first);
    }
    return EQF_OK;
}

/* Generalized eigenvectors of the stiffness and mass matrices, in which the noise is nearly independent. */
static eqf_status compute_modes(eqf_test_function_basis *basis)
{
    EQF_SCRATCH(scratch);
    int n = (int)basis->count;
    EQF_NEW_MATRIX(mass, basis->count, basis->count, scratch);
    eqf_matrix eigenvectors = basis->rotation;
    EQF_NEW(double, eigenvalues, basis->count, scratch);
    eqf_compute_gram(mass, basis->splines[0], EQF_NO_TRANSPOSE, 0);
    eqf_compute_gram(eigenvectors, basis->splines[basis->max_order > 0], EQF_NO_TRANSPOSE, 0);
    if (LAPACKE_dsygvd(LAPACK_COL_MAJOR, 1, 'V', 'U', n, eigenvectors.data, n, mass.data, n, eigenvalues))
        return EQF_FAIL(EQF_NUMERICAL,
                        "the eigenproblem of %d test functions failed; the %zu samples are too unevenly spaced", n,
                        basis->axis.count);
    for (int order = 0; order <= basis->max_order; order++)
        eqf_multiply_matrices(basis->modes[order], 1, eigenvectors, EQF_NO_TRANSPOSE, basis->splines[order],
                              EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

/* a' R b, where R[i][j] = correlation^|i - j| */
static double compute_correlated_dot(const double *a, const double *b, size_t count, double correlation)
{
    double sum = eqf_dot(a, b, count), filtered_a = 0, filtered_b = 0;
    for (size_t i = 0; correlation != 0 && i < count; i++) {
        sum += a[i] * filtered_b + b[i] * filtered_a;
        filtered_a = correlation * (filtered_a + a[i]);
        filtered_b = correlation * (filtered_b + b[i]);
    }
    return sum;
}

eqf_status eqf_create_test_function_basis(eqf_test_function_basis *out, eqf_axis axis, size_t count, int max_order,
                                          eqf_arena *arena)
{
    *out = (eqf_test_function_basis){.axis = axis, .count = count, .max_order = max_order};
    return integrate_splines(out, MAX_STENCIL_WIDTH, arena);
}

eqf_status eqf_compute_test_function_modes(eqf_test_function_basis *basis, double correlation, eqf_arena *arena)
{
    for (int order = 0; order <= basis->max_order; order++)
        EQF_TRY(eqf_create_matrix(&basis->modes[order], basis->count, basis->axis.count, arena));
    EQF_TRY(eqf_create_matrix(&basis->rotation, basis->count, basis->count, arena));
    EQF_TRY(compute_modes(basis));
    basis->correlation = correlation;
    for (int a = 0; a <= basis->max_order; a++)
        for (int b = a % 2; b <= a; b += 2) {
            EQF_NEW(double, overlap, basis->count, arena);
            for (size_t k = 0; k < basis->count; k++)
                overlap[k] = compute_correlated_dot(eqf_get_row(basis->modes[a], k), eqf_get_row(basis->modes[b], k),
                                                    basis->axis.count, correlation);
            basis->overlap[a][b] = basis->overlap[b][a] = overlap;
        }
    return EQF_OK;
}

eqf_status eqf_create_quadrature_error_basis(eqf_test_function_basis *out, const eqf_test_function_basis *basis,
                                             eqf_arena *arena)
{
    eqf_matrix *error = &out->modes[basis->max_order];
    *out = *basis;
    EQF_TRY(integrate_splines(out, MAX_STENCIL_WIDTH - 2, arena));
    EQF_CLONE(error->data, error->data, error->row_count * error->column_count, arena);
    eqf_multiply_matrices(*error, -1, basis->rotation, EQF_NO_TRANSPOSE, out->splines[basis->max_order],
                          EQF_NO_TRANSPOSE, 1);
    return EQF_OK;
}

/* Replaces the weights of AR(1) noise by those of its unit innovations. */
static void apply_noise_filter(double *weights, size_t count, double correlation)
{
    double sum = 0, innovation_stddev = sqrt(1 - correlation * correlation);
    for (size_t i = count; i-- > 0;)
        sum = weights[i] + correlation * sum, weights[i] = i ? innovation_stddev * sum : sum;
}

/* Normalized rows of `rows` that span all of them within QUADRATURE_TOLERANCE, by pivoted Cholesky factorization. */
static eqf_status select_spanning_rows(eqf_matrix *out, eqf_matrix rows, eqf_arena *arena)
{
    int n = (int)rows.row_count, rank = 0;
    EQF_NEW_MATRIX(normalized, rows.row_count, rows.column_count, arena);
    EQF_NEW_MATRIX(gram, rows.row_count, rows.row_count, arena);
    EQF_NEW(int, pivots, rows.row_count, arena);
    for (size_t i = 0; i < rows.row_count; i++) {
        const double *row = eqf_get_row(rows, i);
        eqf_add_scaled(eqf_get_row(normalized, i), 1 / sqrt(eqf_dot(row, row, rows.column_count)), row,
                       rows.column_count);
    }
    eqf_compute_gram(gram, normalized, EQF_NO_TRANSPOSE, 0);
    if (LAPACKE_dpstrf(LAPACK_COL_MAJOR, 'L', n, gram.data, n, pivots, &rank, QUADRATURE_TOLERANCE) < 0 || !rank)
        return EQF_FAIL(EQF_NUMERICAL, "the Gram matrix of %d test functions is not finite", n);
    EQF_TRY(eqf_create_matrix(out, (size_t)rank, rows.column_count, arena));
    for (size_t i = 0; i < out->row_count; i++)
        memcpy(eqf_get_row(*out, i), eqf_get_row(normalized, (size_t)pivots[i] - 1),
               rows.column_count * sizeof(double));
    return EQF_OK;
}

/* The eigenvectors of the sample index within the span of the modes are orthonormal, and each is localized at its
 * eigenvalue. */
eqf_status eqf_create_mode_quadrature(eqf_mode_quadrature *out, const eqf_test_function_basis *basis, size_t mode_count,
                                      eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t sample_count = basis->axis.count;
    EQF_NEW_MATRIX(modes, mode_count * (size_t)(basis->max_order + 1), sample_count, scratch);
    for (size_t i = 0; i < modes.row_count; i++)
        apply_noise_filter(memcpy(eqf_get_row(modes, i), eqf_get_row(basis->modes[i / mode_count], i % mode_count),
                                  sample_count * sizeof(double)),
                           sample_count, basis->correlation);
    eqf_matrix span;
    EQF_TRY(select_spanning_rows(&span, modes, scratch));
    size_t n = span.row_count;
    EQF_NEW_MATRIX(functions, n, sample_count, scratch);
    EQF_NEW_MATRIX(mass, n, n, scratch);
    EQF_NEW_MATRIX(eigenvectors, n, n, scratch);
    EQF_ALLOC(out->positions, n, arena);
    for (size_t k = 0; k < n; k++)
        for (size_t i = 0; i < sample_count; i++)
            EQF_AT(functions, k, i) = (double)i * EQF_AT(span, k, i);
    eqf_compute_gram(mass, span, EQF_NO_TRANSPOSE, 0);
    eqf_multiply_matrices(eigenvectors, 1, functions, EQF_NO_TRANSPOSE, span, EQF_TRANSPOSE, 0);
    if (LAPACKE_dsygvd(LAPACK_COL_MAJOR, 1, 'V', 'U', (int)n, eigenvectors.data, (int)n, mass.data, (int)n,
                       out->positions))
        return EQF_FAIL(EQF_NUMERICAL, "the eigenproblem of %zu quadrature nodes failed", n);
    eqf_multiply_matrices(functions, 1, eigenvectors, EQF_NO_TRANSPOSE, span, EQF_NO_TRANSPOSE, 0);
    for (size_t order = 0; order <= (size_t)basis->max_order; order++) {
        EQF_TRY(eqf_create_matrix(&out->modes[order], mode_count, n, arena));
        eqf_multiply_matrices(out->modes[order], 1,
                              eqf_view_submatrix(modes, order * mode_count, 0, mode_count, sample_count),
                              EQF_NO_TRANSPOSE, functions, EQF_TRANSPOSE, 0);
    }
    return EQF_OK;
}
