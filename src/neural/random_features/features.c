#include "neural/random_features/features.h"

#include "expr/jet.h"

#include <gsl/gsl_integration.h>
#include <lapacke.h>

/* Slope times spacing. Aliasing falls as exp(-pi^2 / SLOPE), and the condition number grows as its inverse root. */
static const double SLOPE = 0.28;
/* The length scale changes by at most this fraction of the distance. */
static const double MAX_GRADING = 0.35;
/* Singular values below this fraction of the largest are dropped. */
static const double RANK_TOLERANCE = 1e-11;
enum {
    EXTERIOR_COUNT = 8,      /* features centered beyond each end */
    PANEL_FEATURE_COUNT = 8, /* per quadrature panel */
    PANEL_NODE_COUNT = 24,   /* integrates products of modes; a multiple of EQF_VECTOR_WIDTH */
};

/* A smooth lower envelope of the length scales. */
static double compute_graded_length(const eqf_feature_density *d, double x)
{
    double minimum = INFINITY;
    for (size_t i = 0; i < d->points.count; i++) {
        double distance = fabs(x - d->points.coords[i]);
        if (d->is_periodic)
            distance = EQF_MIN(distance, fabs(d->high - d->low - distance));
        minimum = EQF_MIN(minimum, d->lengths[i] * d->lengths[i] + pow(MAX_GRADING * distance, 2));
    }
    return sqrt(minimum);
}

/* The point that lies `count` feature spacings from x, by the midpoint rule. */
static double advance_position(const eqf_feature_density *d, double x, double count)
{
    double step = count / d->resolution;
    return x + step * compute_graded_length(d, x + step / 2 * compute_graded_length(d, x));
}

/* The number of feature spacings in the domain. */
static double count_spacings(const eqf_feature_density *d)
{
    double x = d->low;
    for (size_t count = 0;; count++) {
        double next = advance_position(d, x, 1);
        if (next >= d->high)
            return (double)count + (d->high - x) / (next - x);
        x = next;
    }
}

static eqf_status create_quadrature(eqf_feature_set *out, const eqf_feature_density *d, double spacing_count,
                                    eqf_arena *arena)
{
    size_t panel_count = (size_t)ceil(spacing_count / PANEL_FEATURE_COUNT), count = panel_count * PANEL_NODE_COUNT;
    EQF_NEW(double, points, count, arena);
    EQF_ALLOC(out->weights, count, arena);
    EQF_ALLOC(out->lengths, count, arena);
    out->points = (eqf_axis){points, count};
    gsl_integration_glfixed_table *rule = gsl_integration_glfixed_table_alloc(PANEL_NODE_COUNT);
    if (!rule)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    double end = d->low;
    for (size_t first = 0; first < count; first += PANEL_NODE_COUNT) {
        double begin = end;
        for (size_t k = 0; k < PANEL_FEATURE_COUNT; k++)
            end = advance_position(d, end, spacing_count / (double)(panel_count * PANEL_FEATURE_COUNT));
        for (size_t i = first; i < first + PANEL_NODE_COUNT; i++) {
            gsl_integration_glfixed_point(begin, first + PANEL_NODE_COUNT < count ? end : d->high, i - first,
                                          &points[i], &out->weights[i], rule);
            out->weights[i] /= d->high - d->low;
            out->lengths[i] = compute_graded_length(d, points[i]);
        }
    }
    gsl_integration_glfixed_table_free(rule);
    return EQF_OK;
}

/* Stratified sampling: one center in each spacing. Feature 0 is the constant. */
static void draw_features(eqf_feature_set *out, size_t count, const eqf_feature_density *d, gsl_rng *generator)
{
    double x = d->low;
    for (size_t k = 0; k < EXTERIOR_COUNT; k++)
        x = advance_position(d, x, -1);
    for (size_t j = 1; j < count; j++) {
        out->centers[j] = advance_position(d, x, gsl_rng_uniform(generator));
        out->slopes[j] = SLOPE * d->resolution / compute_graded_length(d, out->centers[j]);
        x = advance_position(d, x, 1);
    }
}

static void evaluate_features(eqf_matrix out, const eqf_feature_set *features, const double *points, int order)
{
    /* A derivative of tanh is a polynomial in tanh. */
    double polynomial[EQF_MAX_DERIVATIVE_ORDER + 3] = {0, 1};
    for (int k = 0; k < order; k++) {
        double previous = 0;
        for (int i = 0; i <= k + 2; i++) {
            double next = (i + 1) * polynomial[i + 1] - (i - 1) * previous;
            previous = polynomial[i], polynomial[i] = next;
        }
    }
    const eqf_function *activation = eqf_find_function("tanh");
    for (size_t p = 0; p < out.row_count; p++) {
        double *row = eqf_get_row(out, p);
        for (size_t j = 0; j < out.column_count; j++)
            row[j] = features->slopes[j] * (points[p] - features->centers[j]);
        activation->apply(activation, row, (const double *[]){row}, out.column_count);
        for (size_t j = 0; order && j < out.column_count; j++) {
            double value = polynomial[order + 1];
            for (int i = order; i >= 0; i--)
                value = value * row[j] + polynomial[i];
            for (int k = 0; k < order; k++)
                value *= features->slopes[j];
            row[j] = value;
        }
        row[0] = order == 0;
    }
}

static eqf_status orthogonalize_features(eqf_feature_set *out, size_t count, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t point_count = out->points.count, rank = 0, max_rank = EQF_MIN(count, point_count);
    EQF_NEW_MATRIX(values, point_count, count, scratch);
    EQF_NEW_MATRIX(left, point_count, max_rank, arena);
    EQF_NEW_MATRIX(right, max_rank, count, scratch);
    EQF_NEW(double, singular_values, count, scratch);
    evaluate_features(values, out, out->points.coords, 0);
    for (size_t p = 0; p < point_count; p++)
        for (size_t j = 0; j < count; j++)
            EQF_AT(values, p, j) *= sqrt(out->weights[p]);
    if (LAPACKE_dgesdd(LAPACK_ROW_MAJOR, 'S', (int)point_count, (int)count, values.data, (int)count, singular_values,
                       left.data, (int)max_rank, right.data, (int)count))
        return EQF_FAIL(EQF_NUMERICAL, "the SVD of %zu features did not converge", count);
    while (rank < max_rank && singular_values[rank] > RANK_TOLERANCE * singular_values[0])
        rank++;
    out->modes = eqf_view_submatrix(left, 0, 0, point_count, rank);
    EQF_TRY(eqf_create_matrix(&out->combinations, count, rank, arena));
    for (size_t p = 0; p < point_count; p++)
        for (size_t m = 0; m < rank; m++)
            EQF_AT(left, p, m) /= sqrt(out->weights[p]);
    for (size_t j = 0; j < count; j++)
        for (size_t m = 0; m < rank; m++)
            EQF_AT(out->combinations, j, m) = EQF_AT(right, m, j) / singular_values[m];
    return EQF_OK;
}

eqf_status eqf_sample_features(eqf_feature_set *out, const eqf_feature_density *density, gsl_rng *generator,
                               eqf_arena *arena)
{
    eqf_feature_density d = *density;
    d.resolution *= fmin(1, (double)d.max_count / count_spacings(&d));
    double spacing_count = count_spacings(&d);
    size_t count = 1 + (size_t)ceil(spacing_count) + 2 * (size_t)EXTERIOR_COUNT;
    EQF_TRY(create_quadrature(out, &d, spacing_count, arena));
    EQF_ALLOC(out->centers, count, arena);
    EQF_ALLOC(out->slopes, count, arena);
    draw_features(out, count, &d, generator);
    return orthogonalize_features(out, count, arena);
}

eqf_status eqf_evaluate_modes(eqf_matrix *out, const eqf_feature_set *features, eqf_axis points, int order,
                              eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    *out = features->modes;
    if (!order && points.coords == features->points.coords)
        return EQF_OK;
    EQF_NEW_MATRIX(values, points.count, features->combinations.row_count, scratch);
    EQF_TRY(eqf_create_matrix(out, points.count, features->combinations.column_count, arena));
    evaluate_features(values, features, points.coords, order);
    eqf_multiply_matrices(*out, 1, values, EQF_NO_TRANSPOSE, features->combinations, EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

/* Rotates the rows of `functions`, which are in mode coordinates, so that their derivatives are orthogonal too. */
static eqf_status diagonalize_stiffness(eqf_matrix functions, const eqf_feature_set *features)
{
    EQF_SCRATCH(scratch);
    size_t count = functions.row_count;
    eqf_matrix mode_derivatives;
    EQF_TRY(eqf_evaluate_modes(&mode_derivatives, features, features->points, 1, scratch));
    EQF_NEW_MATRIX(derivatives, features->points.count, count, scratch);
    EQF_NEW_MATRIX(stiffness, count, count, scratch);
    EQF_NEW_MATRIX(original, count, functions.column_count, scratch);
    EQF_NEW(double, eigenvalues, count, scratch);
    eqf_multiply_matrices(derivatives, 1, mode_derivatives, EQF_NO_TRANSPOSE, functions, EQF_TRANSPOSE, 0);
    for (size_t p = 0; p < derivatives.row_count; p++)
        for (size_t k = 0; k < count; k++)
            EQF_AT(derivatives, p, k) *= sqrt(features->weights[p]);
    eqf_compute_gram(stiffness, derivatives, EQF_TRANSPOSE, 0);
    if (LAPACKE_dsyev(LAPACK_COL_MAJOR, 'V', 'L', (int)count, stiffness.data, (int)count, eigenvalues))
        return EQF_FAIL(EQF_NUMERICAL, "the eigenvalues of %zu features did not converge", count);
    eqf_copy_matrix(original, functions);
    eqf_multiply_matrices(functions, 1, stiffness, EQF_NO_TRANSPOSE, original, EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

eqf_status eqf_create_boundary_basis(eqf_boundary_basis *out, const eqf_feature_set *features, eqf_matrix conditions,
                                     eqf_matrix test_conditions, bool should_diagonalize, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t count = features->modes.column_count, condition_count = conditions.row_count;
    int n = (int)count, m = (int)condition_count;
    out->interior_count = count - condition_count;
    EQF_NEW_MATRIX(rotation, count, count, scratch);
    EQF_NEW_MATRIX(functionals, count, count, scratch);
    EQF_NEW(double, reflectors, count, scratch);
    EQF_NEW(int, pivots, count, scratch);
    /* The trailing columns of Q in the QR factorization of the transposed conditions span their null space. */
    eqf_copy_matrix(eqf_view_submatrix(rotation, 0, 0, condition_count, count), test_conditions);
    if (LAPACKE_dgeqrf(LAPACK_COL_MAJOR, n, m, rotation.data, n, reflectors) ||
        LAPACKE_dorgqr(LAPACK_COL_MAJOR, n, n, m, rotation.data, n, reflectors))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_matrix test_functions = eqf_view_submatrix(functionals, 0, 0, out->interior_count, count);
    eqf_copy_matrix(test_functions, eqf_view_submatrix(rotation, condition_count, 0, out->interior_count, count));
    if (should_diagonalize)
        EQF_TRY(diagonalize_stiffness(test_functions, features));
    eqf_copy_matrix(eqf_view_submatrix(functionals, out->interior_count, 0, condition_count, count), conditions);
    EQF_TRY(eqf_create_matrix(&out->analysis, count, features->points.count, arena));
    eqf_multiply_matrices(out->analysis, 1, functionals, EQF_NO_TRANSPOSE, features->modes, EQF_TRANSPOSE, 0);
    EQF_TRY(eqf_create_matrix(&out->synthesis, count, count, arena));
    for (size_t k = 0; k < count; k++) {
        eqf_multiply_elementwise(eqf_get_row(out->analysis, k), eqf_get_row(out->analysis, k), features->weights,
                                 features->points.count);
        EQF_AT(out->synthesis, k, k) = 1;
    }
    if (LAPACKE_dgesv(LAPACK_COL_MAJOR, n, n, functionals.data, n, pivots, out->synthesis.data, n))
        return EQF_FAIL(EQF_NUMERICAL, "%zu features cannot meet %zu boundary conditions", count, condition_count);
    return EQF_OK;
}
