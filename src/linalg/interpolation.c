#include "linalg/interpolation.h"

/* Expands each Lagrange basis polynomial about the evaluation point, up to the power `order`. */
static void compute_lagrange_weights(double *weights, const double *offsets, size_t count, int order)
{
    for (size_t i = 0; i < count; i++) {
        double taylor[EQF_MAX_STENCIL_WIDTH], divisor = 1;
        for (int k = 0; k <= order; k++)
            taylor[k] = k == 0;
        for (size_t j = 0; j < count; j++) {
            if (j == i)
                continue;
            divisor *= offsets[i] - offsets[j];
            for (int k = order; k >= 0; k--)
                taylor[k] = (k ? k * taylor[k - 1] : 0) - offsets[j] * taylor[k];
        }
        weights[i] = taylor[order] / divisor;
    }
}

void eqf_compute_window_stencil(eqf_stencil *out, eqf_axis axis, double period, double x, int order, ptrdiff_t first,
                                size_t count)
{
    ptrdiff_t n = (ptrdiff_t)axis.count;
    double offsets[EQF_MAX_STENCIL_WIDTH] = {0};
    double inverse_step = n > 1 ? (double)(n - 1) / eqf_get_axis_extent(axis) : 1; /* keeps the products near 1 */
    out->count = count;
    for (size_t k = 0; k < count; k++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an axis is never empty */
        ptrdiff_t index = first + (ptrdiff_t)k, wrapped = index >= 0 && index < n ? index : (index % n + n) % n;
        out->index[k] = (size_t)wrapped;
        offsets[k] = axis.coords[wrapped] - x;
        if (index != wrapped)
            offsets[k] += period * (double)(index - wrapped) / (double)n;
        offsets[k] *= inverse_step;
    }
    compute_lagrange_weights(out->weights, offsets, count, order);
    for (int power = 0; power < order; power++)
        for (size_t k = 0; k < count; k++)
            out->weights[k] *= inverse_step;
}

size_t eqf_find_interval(eqf_axis axis, double x)
{
    size_t lower = 0;
    for (size_t upper = axis.count; lower + 1 < upper;) {
        size_t middle = (lower + upper) / 2;
        *(axis.coords[middle] <= x ? &lower : &upper) = middle;
    }
    return lower;
}

size_t eqf_find_nearest_index(eqf_axis axis, double x)
{
    size_t lower = eqf_find_interval(axis, x);
    return lower + (lower + 1 < axis.count && axis.coords[lower + 1] - x < x - axis.coords[lower]);
}

void eqf_compute_stencil(eqf_stencil *out, eqf_axis axis, double period, double x, int order, size_t point_count)
{
    if (period > 0)
        x -= period * floor((x - axis.coords[0]) / period);
    else
        point_count = EQF_MIN(point_count, axis.count);
    ptrdiff_t first = (ptrdiff_t)eqf_find_interval(axis, x) - (ptrdiff_t)(point_count - 1) / 2;
    if (period <= 0)
        first = EQF_MAX(0, EQF_MIN(first, (ptrdiff_t)(axis.count - point_count)));
    eqf_compute_window_stencil(out, axis, period, x, order, first, point_count);
}

double eqf_interpolate_linearly(eqf_axis axis, const double *values, size_t stride, double x)
{
    eqf_stencil stencil;
    eqf_compute_stencil(&stencil, axis, 0, fmin(fmax(x, axis.coords[0]), axis.coords[axis.count - 1]), 0, 2);
    return eqf_apply_stencil(&stencil, values, stride);
}
