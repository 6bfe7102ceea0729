#include "linalg/bspline.h"

static double get_knot(const eqf_spline_basis *basis, ptrdiff_t index)
{
    return basis->breakpoints[index < 0 ? 0 : EQF_MIN((size_t)index, basis->span_count)];
}

/* The Cox-de Boor recursion, applied to polynomial coefficients. */
static void expand_span(double *taylor, const eqf_spline_basis *basis, ptrdiff_t span)
{
    ptrdiff_t size = (ptrdiff_t)basis->degree + 1;
    double left = get_knot(basis, span), width = get_knot(basis, span + 1) - left;
    taylor[0] = 1;
    for (ptrdiff_t degree = 1; degree < size; degree++)
        for (ptrdiff_t k = degree; k-- > 0;) {
            double low = get_knot(basis, span + k + 1 - degree), support = get_knot(basis, span + k + 1) - low;
            double *current = taylor + k * size, *next = current + size, offset = (left - low) / support,
                   slope = width / support;
            for (ptrdiff_t power = degree; power >= 0; power--) {
                double term = offset * current[power] + (power ? slope * current[power - 1] : 0);
                next[power] += term;
                current[power] -= term;
            }
        }
}

eqf_status eqf_create_spline_basis(eqf_spline_basis *out, const double *breakpoints, size_t span_count, size_t degree,
                                   eqf_arena *arena)
{
    *out = (eqf_spline_basis){degree, span_count, breakpoints, NULL};
    size_t size = (degree + 1) * (degree + 1);
    EQF_ALLOC(out->taylor, span_count * size, arena);
    for (size_t span = 0; span < span_count; span++)
        expand_span(out->taylor + span * size, out, (ptrdiff_t)span);
    return EQF_OK;
}

void eqf_get_spline_polynomial(double *out, const eqf_spline_basis *basis, size_t span, size_t function, int order)
{
    size_t size = basis->degree + 1;
    memcpy(out, basis->taylor + (span * size + function) * size, size * sizeof *out);
    double scale = 1 / (basis->breakpoints[span + 1] - basis->breakpoints[span]);
    for (int k = 0; k < order; k++)
        for (size_t power = 0; power < size; power++)
            out[power] = power + 1 < size ? out[power + 1] * (double)(power + 1) * scale : 0;
}

void eqf_evaluate_spline_basis(double *out, const eqf_spline_basis *basis, size_t span, double x, int order)
{
    size_t size = basis->degree + 1;
    double scale = 1 / (basis->breakpoints[span + 1] - basis->breakpoints[span]),
           local_x = (x - basis->breakpoints[span]) * scale;
    double powers[EQF_MAX_SPLINE_DEGREE + 1] = {1};
    for (size_t power = 1; power < size; power++)
        powers[power] = powers[power - 1] * local_x;
    for (int k = 0; k < order; k++)
        for (size_t power = size; power-- > 0;)
            powers[power] = power ? powers[power - 1] * (double)power * scale : 0;
    for (size_t function = 0; function < size; function++) {
        out[function] = 0;
        for (size_t power = 0; power < size; power++)
            out[function] += basis->taylor[(span * size + function) * size + power] * powers[power];
    }
}
