/* Test functions along one axis, as matrices that act on its samples. */
#ifndef EQF_WEAKFORM_TEST_FUNCTIONS_H
#define EQF_WEAKFORM_TEST_FUNCTIONS_H

#include "linalg/dense.h"
#include "data/dataset.h"

/* matrix[d] times f's samples gives the integrals of each test function against f's d-th derivative. */
typedef struct {
    eqf_axis axis;
    size_t count;
    int max_order;
    eqf_matrix splines[EQF_MAX_DERIVATIVE_ORDER + 1]; /* B-splines */
    eqf_matrix modes[EQF_MAX_DERIVATIVE_ORDER + 1];   /* the same space, rotated into an orthonormal, sine-like set */
    eqf_matrix rotation;                              /* modes = rotation * splines */
    double correlation;                               /* the lag-1 autocorrelation of the noise */
    /* Under unit noise, the covariance of each mode's integrals of two derivatives. It is zero, stored as NULL, if the
     * orders differ in parity. */
    double *overlap[EQF_MAX_DERIVATIVE_ORDER + 1][EQF_MAX_DERIVATIVE_ORDER + 1];
} eqf_test_function_basis;

/* The maximum number of test functions for an axis with sample_count samples. */
size_t eqf_get_max_test_function_count(size_t sample_count, int max_order);

/* Computes the B-spline matrices. Quadrature is exact for a local polynomial interpolant of the samples, so the axis
 * may be nonuniform or short. */
eqf_status eqf_create_test_function_basis(eqf_test_function_basis *out, eqf_axis axis, size_t count, int max_order,
                                          eqf_arena *arena);

/* Computes the modes and their overlaps. `correlation` is the lag-1 autocorrelation of the noise. */
eqf_status eqf_compute_test_function_modes(eqf_test_function_basis *basis, double correlation, eqf_arena *arena);

/* A basis whose modes of the highest order are the difference between those of `basis` and a rule of lower order. */
eqf_status eqf_create_quadrature_error_basis(eqf_test_function_basis *out, const eqf_test_function_basis *basis,
                                             eqf_arena *arena);

/* The lowest modes on a few nodes, as in Gaussian quadrature: modes[p] diag(f^2) modes[q]' is the covariance of their
 * integrals against two derivatives of f * noise, exactly if f is constant and approximately if it is smooth. */
typedef struct {
    eqf_matrix modes[EQF_MAX_DERIVATIVE_ORDER + 1]; /* [mode][node] */
    double *positions;                              /* [node]: ascending, as fractional sample indices */
} eqf_mode_quadrature;

eqf_status eqf_create_mode_quadrature(eqf_mode_quadrature *out, const eqf_test_function_basis *basis, size_t mode_count,
                                      eqf_arena *arena);

#endif
