/* Local polynomial interpolation and differentiation along one axis. */
#ifndef EQF_LINALG_INTERPOLATION_H
#define EQF_LINALG_INTERPOLATION_H

#include "base/base.h"

enum { EQF_MAX_STENCIL_WIDTH = 19 };

typedef struct {
    const double *coords; /* strictly increasing */
    size_t count;
} eqf_axis;

/* Weights on neighboring samples. */
typedef struct {
    size_t count, index[EQF_MAX_STENCIL_WIDTH];
    double weights[EQF_MAX_STENCIL_WIDTH];
} eqf_stencil;

static inline double eqf_get_axis_extent(eqf_axis axis)
{
    return axis.coords[axis.count - 1] - axis.coords[0];
}

/* The last index whose coordinate is at most x, or 0 if there is none. O(log axis.count). */
size_t eqf_find_interval(eqf_axis axis, double x);
/* The index whose coordinate is nearest to x; the lower one of two. */
size_t eqf_find_nearest_index(eqf_axis axis, double x);

/* Derivative `order` at x of the polynomial through samples first..first + count. Indices outside the axis wrap around
 * by `period`. Both `count` and `order` + 1 are at most EQF_MAX_STENCIL_WIDTH. */
void eqf_compute_window_stencil(eqf_stencil *out, eqf_axis axis, double period, double x, int order, ptrdiff_t first,
                                size_t count);

/* The same through the nearest `point_count` samples (all, if there are fewer). If period > 0, indices wrap around. */
void eqf_compute_stencil(eqf_stencil *out, eqf_axis axis, double period, double x, int order, size_t point_count);

/* The weighted sum of values[index * stride]. */
static inline double eqf_apply_stencil(const eqf_stencil *stencil, const double *values, size_t stride)
{
    double sum = 0;
    for (size_t k = 0; k < stencil->count; k++)
        sum += stencil->weights[k] * values[stencil->index[k] * stride];
    return sum;
}

/* Piecewise linear interpolation of values[index * stride], constant outside the axis. */
double eqf_interpolate_linearly(eqf_axis axis, const double *values, size_t stride, double x);

#endif
