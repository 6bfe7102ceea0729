/* Penalized tensor-product spline (P-spline) fitted to points in the unit cube. Without a grid the normal equations do
 * not factor by axis, as they do in data/spline_smoother.h, and spans without points need the penalty. */
#ifndef EQF_DATA_PSPLINE_H
#define EQF_DATA_PSPLINE_H

#include "data/dataset.h"
#include "linalg/bspline.h"

typedef struct {
    double coords[EQF_MAX_AXES], value, weight;
} eqf_scattered_point;

typedef struct {
    eqf_scattered_point *items;
    size_t count;
} eqf_point_cloud;

typedef struct {
    size_t axis_count, basis_sizes[EQF_MAX_AXES], strides[EQF_MAX_AXES], size, bandwidth;
    eqf_spline_basis basis; /* its middle span has the basis functions of any span with uniform knots */
    double smoothing_parameter, *coefficients;
    double effective_dof, gcv_score; /* effective degrees of freedom; generalized cross-validation error */
} eqf_pspline;

enum { EQF_MAX_NONZERO_BASIS = 256 };

/* The indices, increasing, and values of the basis functions that are nonzero at `coords`. Returns their count. */
size_t eqf_evaluate_pspline_basis(size_t *indices, double *values, const eqf_pspline *spline, const double *coords);

double eqf_evaluate_pspline(const eqf_pspline *spline, const double *coefficients, const double *coords);

/* Reduces basis_sizes until there are about 20 points per basis function. Invalidates the coefficients. */
void eqf_coarsen_pspline(eqf_pspline *spline, size_t point_count);

/* The minimum number of points for a fit. */
size_t eqf_get_min_point_count(size_t axis_count);

/* Selects basis_sizes, at most `max_basis_sizes`, and smoothing_parameter by generalized cross-validation. */
eqf_status eqf_fit_pspline(eqf_pspline *out, eqf_point_cloud points, size_t axis_count, const size_t *max_basis_sizes,
                           eqf_arena *arena);

#endif
