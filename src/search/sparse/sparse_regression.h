/* Sparse regression. Each method computes its full regularization path, and so needs no tuning. */
#ifndef EQF_SEARCH_SPARSE_SPARSE_REGRESSION_H
#define EQF_SEARCH_SPARSE_SPARSE_REGRESSION_H

#include "search/method.h"

extern const eqf_sparse_method eqf_best_subset, eqf_stlsq, eqf_lasso;

/* Each searches the task's dictionary by the eqf_sparse_method in its context, with which the selector is configured.
 */
extern const eqf_search_ops eqf_subset_search, eqf_stlsq_search, eqf_lasso_search;

/* Minimizes |target - columns w|^2 / 2 + penalty sum(weights[j] |w[j]|) over w. `weights` may be NULL. */
eqf_status eqf_solve_lasso(double *coefficients, const eqf_regression *regression, const double *weights,
                           double penalty);

/* Ridge regression on the columns with is_active[j] (all if NULL); the other coefficients are 0. */
eqf_status eqf_solve_ridge(double *coefficients, const eqf_regression *regression, const bool *is_active, double ridge);

#endif
