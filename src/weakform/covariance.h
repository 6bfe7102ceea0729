/* The full noise covariance of the weak-form rows of a PDE with one spatial axis. B-splines in time overlap only their
 * neighbors, so it is block banded, with one block per B-spline. */
#ifndef EQF_WEAKFORM_COVARIANCE_H
#define EQF_WEAKFORM_COVARIANCE_H

#include "weakform/projection.h"

/* Sensitivity of one equation's residual to one field: the derivative, by `orders`, of values * perturbation. */
typedef struct {
    size_t equation_index, field;
    eqf_multi_index orders;
    eqf_operand values; /* over the run */
} eqf_residual_sensitivity;

/* A patch's rows are ordered by temporal B-spline, then equation, then spatial B-spline. */
typedef struct {
    const eqf_patch *patch;
    size_t equation_count, block_size, bandwidth; /* rows per block; number of subdiagonal blocks */
    eqf_matrix factor;                            /* Cholesky factor: each row holds bandwidth + 1 blocks */
} eqf_weak_covariance;

eqf_status eqf_create_weak_covariance(eqf_weak_covariance *out, const eqf_patch *patch, size_t equation_count,
                                      eqf_arena *arena);

/* `stddevs` has each field's noise standard deviation over the run. EQF_NUMERICAL if the covariance is singular. */
eqf_status eqf_factor_weak_covariance(eqf_weak_covariance *covariance, const eqf_residual_sensitivity *responses,
                                      size_t count, const eqf_operand *stddevs);

/* Multiplies each column by the inverse of the Cholesky factor, or of its transpose. */
void eqf_whiten_columns(eqf_matrix columns, const eqf_weak_covariance *covariance, eqf_transpose transpose);

/* Subtracts the maximum-likelihood noise from fields[field][sample]. `multipliers` is covariance^-1 * residual. */
eqf_status eqf_subtract_estimated_noise(double *const *fields, const eqf_weak_covariance *covariance,
                                        const double *multipliers, const eqf_residual_sensitivity *responses,
                                        size_t count, const eqf_operand *stddevs);

#endif
