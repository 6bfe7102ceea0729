#include "discretize/stencil.h"

enum { DAMPING_ORDER = 5 };
/* The inner length of a batch of lanes, at which the setup of a SIMD loop would cost as much as its body. */
enum { SHORT_ROW_LENGTH = 16, SHORT_ROW_VECTORS = SHORT_ROW_LENGTH / EQF_VECTOR_WIDTH };

static eqf_status allocate_operator(eqf_stencil_operator *out, size_t row_count, size_t column_count, size_t width,
                                    eqf_arena *arena)
{
    *out = (eqf_stencil_operator){row_count, column_count, width, .centered_begin = 0};
    EQF_ALLOC(out->index, row_count * width, arena);
    EQF_ALLOC(out->weights, row_count * width, arena);
    if (row_count == column_count && width % 2 && row_count > width)
        out->centered_begin = width / 2, out->centered_end = row_count - width / 2;
    return EQF_OK;
}

static void set_row(eqf_stencil_operator *op, size_t row, const eqf_stencil *stencil)
{
    for (size_t k = 0; k < op->width; k++) {
        op->index[k * op->row_count + row] = stencil->index[k < stencil->count ? k : 0];
        op->weights[k * op->row_count + row] = k < stencil->count ? stencil->weights[k] : 0;
    }
}

eqf_status eqf_create_derivative_operator(eqf_stencil_operator *out, eqf_axis axis, double period, int order,
                                          size_t boundary_point_count, eqf_arena *arena)
{
    size_t width = 7 + 2 * (size_t)((order + 1) / 2);
    EQF_TRY(allocate_operator(out, axis.count, axis.count, period > 0 ? width : EQF_MIN(width, axis.count), arena));
    for (size_t row = 0; row < axis.count; row++) {
        size_t max_centered_width = 2 * EQF_MIN(row, axis.count - 1 - row) + 1;
        size_t point_count =
            period > 0 ? width : EQF_MIN(EQF_MAX(max_centered_width, boundary_point_count), out->width);
        eqf_stencil stencil = {0};
        eqf_compute_stencil(&stencil, axis, period, axis.coords[row], order, point_count);
        set_row(out, row, &stencil);
    }
    return EQF_OK;
}

eqf_status eqf_create_interpolation_operator(eqf_stencil_operator *out, eqf_axis target, eqf_axis source, double period,
                                             eqf_arena *arena)
{
    EQF_TRY(allocate_operator(out, target.count, source.count, EQF_SPACE_STENCIL_WIDTH, arena));
    for (size_t row = 0; row < target.count; row++) {
        eqf_stencil stencil = {0};
        eqf_compute_stencil(&stencil, source, period, target.coords[row], 0, EQF_SPACE_STENCIL_WIDTH);
        set_row(out, row, &stencil);
    }
    return EQF_OK;
}

/* -D'D, for D the fifth differences. */
eqf_status eqf_create_dissipation_operator(eqf_stencil_operator *out, size_t count, bool is_periodic,
                                           size_t skipped_count, eqf_arena *arena)
{
    static const double difference[DAMPING_ORDER + 1] = {1, -5, 10, -10, 5, -1};
    ptrdiff_t n = (ptrdiff_t)count, margin = (ptrdiff_t)skipped_count;
    EQF_TRY(allocate_operator(out, count, count, 2 * DAMPING_ORDER + 1, arena));
    for (ptrdiff_t row = 0; row < n; row++) {
        eqf_stencil stencil = {.count = out->width};
        ptrdiff_t first = row - DAMPING_ORDER;
        if (!is_periodic)
            first = EQF_MAX(0, EQF_MIN(first, n - (ptrdiff_t)out->width));
        for (size_t k = 0; k < out->width; k++)
            stencil.index[k] = (size_t)(first + n + (ptrdiff_t)k) % count;
        for (ptrdiff_t offset = row - DAMPING_ORDER; offset <= row; offset++)
            for (ptrdiff_t k = 0;
                 k <= DAMPING_ORDER && (is_periodic || (offset >= margin && offset + DAMPING_ORDER + margin < n)); k++)
                stencil.weights[offset + k - first] -=
                    difference[row - offset] * difference[k] / (1 << 2 * DAMPING_ORDER);
        set_row(out, (size_t)row, &stencil);
    }
    return EQF_OK;
}

/* Inlined with a constant width, so that each sum unrolls and stays in a register. */
__attribute__((always_inline)) static inline void apply_fixed_width(double *restrict out,
                                                                    const eqf_stencil_operator *op,
                                                                    const double *restrict in, size_t inner,
                                                                    size_t width)
{
    size_t row_count = op->row_count;
    const double *weights = op->weights;
    for (size_t row = 0; row < row_count; row++) {
        if (inner == 1 && row == op->centered_begin && row < op->centered_end) {
#pragma omp simd
            for (size_t i = row; i < op->centered_end; i++) {
                double sum = 0;
#pragma GCC unroll 11
                for (size_t k = 0; k < width; k++)
                    sum += weights[k * row_count + i] * in[i + k - width / 2];
                out[i] = sum;
            }
            row = op->centered_end - 1;
        } else if (inner == 1) {
            double sum = 0;
#pragma GCC unroll 11
            for (size_t k = 0; k < width; k++)
                sum += weights[k * row_count + row] * in[op->index[k * row_count + row]];
            out[row] = sum;
        } else if (inner == SHORT_ROW_LENGTH) {
            eqf_vector sums[SHORT_ROW_VECTORS] = {0};
#pragma GCC unroll 11
            for (size_t k = 0; k < width; k++)
                for (size_t v = 0; v < SHORT_ROW_VECTORS; v++)
                    sums[v] += weights[k * row_count + row] *
                               ((const eqf_vector *)(in + op->index[k * row_count + row] * SHORT_ROW_LENGTH))[v];
            for (size_t v = 0; v < SHORT_ROW_VECTORS; v++)
                ((eqf_vector *)(out + row * SHORT_ROW_LENGTH))[v] = sums[v];
        } else {
#pragma omp simd
            for (size_t i = 0; i < inner; i++) {
                double sum = 0;
#pragma GCC unroll 11
                for (size_t k = 0; k < width; k++)
                    sum += weights[k * row_count + row] * in[op->index[k * row_count + row] * inner + i];
                out[row * inner + i] = sum;
            }
        }
    }
}

EQF_VECTOR_CLONES void eqf_apply_stencil_operator(double *out, const eqf_stencil_operator *op, const double *in,
                                                  size_t outer, size_t inner)
{
    for (size_t line = 0; line < outer; line++, out += op->row_count * inner, in += op->column_count * inner)
        if (op->width == 8)
            apply_fixed_width(out, op, in, inner, 8);
        else if (op->width == 9)
            apply_fixed_width(out, op, in, inner, 9);
        else if (op->width == 11)
            apply_fixed_width(out, op, in, inner, 11);
        else
            apply_fixed_width(out, op, in, inner, op->width);
}
