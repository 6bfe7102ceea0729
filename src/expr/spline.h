/* A spline of one or two coordinates as an opaque function, such as the coefficient in k1(x)*u_xx. It is a tensor
 * product of clamped B-splines on uniform knots, and is constant beyond its range. */
#ifndef EQF_EXPR_SPLINE_H
#define EQF_EXPR_SPLINE_H

#include "expr/expr.h"
#include "linalg/bspline.h"
#include "linalg/dense.h"

/* The weak form moves up to four derivatives onto a coefficient, and these must be continuous. */
enum { EQF_COEFFICIENT_DEGREE = 5, EQF_MAX_SPLINE_AXES = 2 };

typedef struct {
    char name; /* t, x, y or z */
    double low, high;
    size_t span_count;
} eqf_spline_axis;

typedef struct {
    const char *name;
    eqf_spline_axis axes[EQF_MAX_SPLINE_AXES];
    size_t axis_count;
    /* eqf_initialize_spline sets the other members. */
    eqf_spline_basis bases[EQF_MAX_SPLINE_AXES];
    size_t coefficient_count;
    double *coefficients;  /* the last axis varies fastest */
    eqf_matrix covariance; /* of the coefficients; the caller sets it, or leaves it empty */
} eqf_spline;

/* A derivative of a spline or of one of its basis functions. The derivative of k1 by x is named k1_x. */
typedef struct {
    eqf_function function;
    const eqf_spline *spline;
    bool is_basis_function;
    size_t basis_index, orders[EQF_MAX_SPLINE_AXES];
} eqf_spline_function;

typedef struct {
    const eqf_spline_function **items;
    size_t count;
} eqf_spline_list;

/* Completes a spline whose name and axes are set. Its coefficients are zero. */
eqf_status eqf_initialize_spline(eqf_spline *spline, eqf_arena *arena);

/* The function of order zero, with its derivatives. `spline` must outlive it. */
eqf_status eqf_create_spline_function(const eqf_spline_function **out, const eqf_spline *spline, eqf_arena *arena);
eqf_status eqf_create_basis_function(const eqf_spline_function **out, const eqf_spline *spline, size_t basis_index,
                                     eqf_arena *arena);

/* The derivative of `function` whose orders, counted from the undifferentiated function, are `orders`. */
const eqf_function *eqf_get_spline_derivative(const eqf_spline_function *function, const size_t *orders);
/* The function or derivative called `name` among `splines`, an eqf_spline_list, or NULL. */
const eqf_function *eqf_find_spline_function(const void *splines, const char *name);

/* The call of a function at its own coordinates. */
const eqf_expr *eqf_call_spline(const eqf_spline_function *function, eqf_arena *arena);
/* NULL unless e is a call of a spline function. */
const eqf_spline_function *eqf_get_spline_function(const eqf_expr *e);
/* The first call of a spline function in e, or NULL. */
const eqf_expr *eqf_find_spline_call(const eqf_expr *e);

/* Row i of `out` receives derivative `order` of basis function i of one axis at the points. */
void eqf_tabulate_spline_basis(eqf_matrix out, const eqf_spline *spline, size_t axis, size_t order,
                               const double *points);

typedef struct {
    double *coordinates[EQF_MAX_SPLINE_AXES], *values;
    double *standard_errors; /* NaN without a covariance */
    size_t count;
} eqf_spline_samples;

/* Samples the range on a uniform grid of at least 2 points on each axis, of which the first varies fastest. */
eqf_status eqf_sample_spline(eqf_spline_samples *out, const eqf_spline *spline, size_t points_per_axis,
                             eqf_arena *arena);

/* Rewrites each call of a spline in e in truncated powers, which need only Min, Max and sign. */
eqf_status eqf_expand_splines(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena);

#endif
