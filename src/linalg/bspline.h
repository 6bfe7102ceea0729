/* B-spline bases in piecewise polynomial form, for fast evaluation and integration. */
#ifndef EQF_LINALG_BSPLINE_H
#define EQF_LINALG_BSPLINE_H

#include "base/base.h"

enum { EQF_MAX_SPLINE_DEGREE = 9 };

/* There are span_count + degree basis functions; functions span..span + degree are nonzero on a span. */
typedef struct {
    size_t degree, span_count;
    const double *breakpoints;
    double *taylor; /* [span][function][power] of the local coordinate in [0, 1] */
} eqf_spline_basis;

/* `breakpoints` has span_count + 1 increasing values and must outlive the basis. The end knots are clamped. */
eqf_status eqf_create_spline_basis(eqf_spline_basis *out, const double *breakpoints, size_t span_count, size_t degree,
                                   eqf_arena *arena);

/* Polynomial coefficients, in the local coordinate of `span`, of derivative `order` of one basis function. */
void eqf_get_spline_polynomial(double *out, const eqf_spline_basis *basis, size_t span, size_t function, int order);

/* Derivative `order` at x of the degree + 1 basis functions that are nonzero on `span`. */
void eqf_evaluate_spline_basis(double *out, const eqf_spline_basis *basis, size_t span, double x, int order);

#endif
