/* The weak-form (or pointwise) regression: an extensible set of columns, and the noise variance of each row. */
#ifndef EQF_WEAKFORM_WEAK_SYSTEM_H
#define EQF_WEAKFORM_WEAK_SYSTEM_H

#include "weakform/projection.h"

typedef struct eqf_weak_system eqf_weak_system;

/* With is_pointwise, each term is evaluated at every sample of the smooth fit, without integration by parts. The rows
 * are still modes, since the fit's noise is nearly diagonal in that basis. With is_residual_systematic, no
 * residual is attributed to noise, so that only dominant terms are selected. */
eqf_status eqf_create_weak_system(eqf_weak_system **out, const eqf_dataset *data, eqf_multi_index max_orders,
                                  bool is_pointwise, bool is_residual_systematic, eqf_arena *arena);
const eqf_projection *eqf_get_weak_projection(const eqf_weak_system *system);
eqf_spline_smoother *eqf_get_weak_smooth_fit(const eqf_weak_system *system);

/* Returns each term's column index, and integrates the new terms. Terms must not contain named parameters. */
eqf_status eqf_add_weak_columns(size_t *columns, eqf_weak_system *system, const eqf_term *terms, size_t count);

/* The same, but returns EQF_NUMERICAL if a term is not finite on the data. */
eqf_status eqf_add_finite_weak_columns(size_t *columns, eqf_weak_system *system, const eqf_term *terms, size_t count);

/* A column's noise is a sum of these: see eqf_noise_source. Equal expressions have the same expression_index. */
typedef struct {
    uint64_t channel;
    eqf_multi_index orders;
    const eqf_expr *e; /* without its numeric `factor` */
    size_t multi_index, expression_index;
    double factor, weight;
} eqf_weak_noise_source;

const eqf_weak_noise_source *eqf_get_weak_noise_sources(size_t *count, const eqf_weak_system *system, size_t column);

/* NULL if the term is not finite on the data, such as the logarithm of a negative field. */
const double *eqf_get_weak_column(const eqf_weak_system *system, size_t column);

/* Errors-in-variables statistics: a row's variance depends on the column weights. Rows are treated as independent. */
typedef struct {
    eqf_matrix gram;           /* of the columns, weighted by the inverse variances */
    eqf_matrix noise_gram;     /* expected noise contribution to `gram` */
    eqf_matrix eiv_correction; /* contribution correlated with the residual */
    double *gradient; /* half the gradient of chi2, (gram - eiv_correction) * weights, computed without cancellation */
    double *variance; /* of each row */
    double chi2;
    bool is_residual_systematic;
} eqf_weak_moments;

/* The moments of the residual sum(weights[i] columns[i]). The last column is the left-hand side. */
eqf_status eqf_compute_weak_moments(eqf_weak_moments *out, const eqf_weak_system *system, const size_t *columns,
                                    const double *weights, size_t count, eqf_arena *arena);

/* The same for terms, whose columns it adds. Returns EQF_NUMERICAL if a term is not finite on the data. */
eqf_status eqf_compute_term_moments(eqf_weak_moments *out, eqf_weak_system *system, const eqf_term *terms,
                                    const double *weights, size_t count, eqf_arena *arena);

typedef struct {
    eqf_weak_moments moments;
    eqf_matrix covariance; /* of the free weights, at a reduced chi2 of 1; empty if they are not identifiable */
} eqf_weak_fit;

/* Errors-in-variables fit: minimizes chi2 over the first free_count weights, the more coarsely the further chi2 exceeds
 * reference_chi2. This is Newton's method on the moments; Levenberg-Marquardt would need a Jacobian for each row, and
 * lacks the curvature due to the variances' dependence on the weights. */
eqf_status eqf_fit_weak_weights(eqf_weak_fit *out, double *weights, const eqf_weak_system *system,
                                const size_t *columns, size_t count, size_t free_count, double reference_chi2,
                                eqf_arena *arena);

/* A symbol's values at `count` samples, by stratified sampling with hashed offsets to avoid aliasing with the grid. */
eqf_status eqf_sample_symbol_values(double *out, size_t count, const eqf_dataset *data, eqf_spline_smoother *fit,
                                    const char *symbol);

/* The Gram matrix of columns whose rows have the given variances, minus noise_fraction of its expected noise part. */
eqf_status eqf_compute_weak_gram(eqf_matrix out, const eqf_weak_system *system, const size_t *columns,
                                 const double *variance, double noise_fraction);

#endif
