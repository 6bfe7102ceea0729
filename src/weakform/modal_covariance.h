/* The full noise covariance of the lowest modes of a weak system, for any number of axes. The modes form a tensor
 * product, so each pair of noise sources costs one contraction per axis, on a small quadrature grid. */
#ifndef EQF_WEAKFORM_MODAL_COVARIANCE_H
#define EQF_WEAKFORM_MODAL_COVARIANCE_H

#include "weakform/weak_system.h"

/* A column of the weak system in one equation. */
typedef struct {
    size_t equation_index, column;
    double weight;
} eqf_weighted_column;

/* Its rows are ordered by equation, then as `rows`. */
typedef struct {
    size_t *rows, row_count; /* the weak system's rows that each equation contributes */
    struct eqf_modal_covariance_state *state;
} eqf_modal_covariance;

/* Selects up to max_row_count rows of `patch` that hold as much as possible of information[row]. */
eqf_status eqf_create_modal_covariance(eqf_modal_covariance *out, const eqf_weak_system *system, const eqf_patch *patch,
                                       const double *information, size_t max_row_count, size_t equation_count,
                                       eqf_arena *arena);

/* Factors the covariance of the residuals sum(weight * column), whose columns must be ordered by equation.
 * EQF_NUMERICAL if the covariance is singular. */
eqf_status eqf_factor_modal_covariance(const eqf_modal_covariance *covariance, const eqf_weighted_column *residual,
                                       size_t count);

/* Multiplies each row of `vectors` by the inverse of the Cholesky factor, or of its transpose. */
void eqf_whiten_modal_rows(eqf_matrix vectors, const eqf_modal_covariance *covariance, eqf_transpose transpose);

/* out[i] = multipliers' * Cov(columns[i], residual) * multipliers, where multipliers = covariance^-1 * residual: the
 * part of the column's gradient that is due to its own noise. The weights of `columns` are ignored. */
eqf_status eqf_compute_noise_gradients(double *out, const eqf_modal_covariance *covariance, const double *multipliers,
                                       const eqf_weighted_column *columns, size_t count);

#endif
