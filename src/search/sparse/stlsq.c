/* Sequentially thresholded least squares, over a grid of thresholds and ridge parameters. */
#include "search/sparse/sparse_regression.h"

enum { THRESHOLD_COUNT = 28 };
static const double MIN_THRESHOLD = 1e-4, ridges[] = {1e-12, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1};

eqf_status eqf_solve_ridge(double *coefficients, const eqf_regression *regression, const bool *is_active, double ridge)
{
    EQF_SCRATCH(scratch);
    size_t count = 0;
    EQF_NEW(size_t, columns, regression->gram.row_count, scratch);
    for (size_t j = 0; j < regression->gram.row_count; j++) {
        coefficients[j] = 0;
        if (!is_active || is_active[j])
            columns[count++] = j;
    }
    EQF_NEW_MATRIX(factor, count, count, scratch);
    EQF_NEW(double, solution, count, scratch);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++)
            EQF_AT(factor, i, j) = EQF_AT(regression->gram, columns[i], columns[j]) + (i == j ? ridge : 0);
        solution[i] = regression->target_products[columns[i]];
    }
    if (!eqf_factorize_cholesky(
            factor)) /* rounding can make the Gram matrix of collinear columns slightly indefinite */
        return ridge < 1
                   ? eqf_solve_ridge(coefficients, regression, is_active, 100 * ridge)
                   : EQF_FAIL(EQF_NUMERICAL,
                              "the regression's Gram matrix is not finite: Cholesky failed with ridge = %g", ridge);
    eqf_solve_cholesky(factor, solution);
    for (size_t i = 0; i < count; i++)
        coefficients[columns[i]] = solution[i];
    return EQF_OK;
}

/* On entry `coefficients` is the fit on the active columns. Updates both `coefficients` and `is_active`. */
static eqf_status apply_threshold(eqf_support_list *out, bool *is_active, double *coefficients,
                                  const eqf_regression *regression, double ridge, double relative_threshold,
                                  eqf_arena *arena)
{
    for (;;) {
        eqf_support support = {0};
        size_t dropped_count = 0, active_count = 0;
        for (size_t j = 0; j < regression->gram.row_count; j++) {
            bool is_small = fabs(coefficients[j]) < relative_threshold * sqrt(regression->target_norm2);
            dropped_count += is_active[j] && is_small;
            if ((is_active[j] = is_active[j] && !is_small) && ++active_count <= EQF_MAX_TERMS)
                support = eqf_add_support_column(support, j);
        }
        if (!dropped_count)
            return active_count <= EQF_MAX_TERMS ? eqf_propose_support(out, support, regression, arena) : EQF_OK;
        EQF_TRY(eqf_solve_ridge(coefficients, regression, is_active, ridge));
    }
}

static eqf_status propose_stlsq_supports(eqf_support_list *out, const eqf_regression *regression, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t n = regression->gram.row_count;
    EQF_NEW(double, coefficients, n, scratch);
    EQF_NEW(bool, is_active, n, scratch);
    for (size_t r = 0; r < EQF_COUNT(ridges); r++) {
        memset(is_active, true, n * sizeof *is_active);
        EQF_TRY(eqf_solve_ridge(coefficients, regression, NULL, ridges[r]));
        if (regression->hyperparameter > 0)
            EQF_TRY(apply_threshold(out, is_active, coefficients, regression, ridges[r], regression->hyperparameter,
                                    arena));
        for (int k = 0; regression->hyperparameter == 0 && k < THRESHOLD_COUNT; k++)
            EQF_TRY(apply_threshold(out, is_active, coefficients, regression, ridges[r],
                                    pow(MIN_THRESHOLD, 1 - (double)k / THRESHOLD_COUNT), arena));
    }
    return EQF_OK;
}

const eqf_sparse_method eqf_stlsq = {
    .is_path_method = true,
    .propose_supports = propose_stlsq_supports,
};
