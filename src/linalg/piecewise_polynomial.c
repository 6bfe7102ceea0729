#include "linalg/piecewise_polynomial.h"

/* Divided differences cost O(count^2) per piece, where a stencil for each coefficient would cost O(count^4). */
static void fit_piece(double *out, eqf_axis knots, const double *values, size_t piece, size_t count)
{
    size_t first = EQF_MIN(piece - EQF_MIN(piece, (count - 1) / 2), knots.count - count);
    double nodes[EQF_MAX_PIECE_POINTS] = {0}, differences[EQF_MAX_PIECE_POINTS] = {0};
    for (size_t j = 0; j < count; j++)
        nodes[j] = knots.coords[first + j] - knots.coords[piece], differences[j] = values[first + j];
    for (size_t order = 1; order < count; order++)
        for (size_t j = count - 1; j >= order; j--)
            differences[j] = (differences[j] - differences[j - 1]) / (nodes[j] - nodes[j - order]);
    for (size_t j = count; j-- > 0;) { /* Newton form to monomial coefficients */
        for (size_t power = count - 1; power > 0; power--)
            out[power] = out[power - 1] - nodes[j] * out[power];
        out[0] = differences[j] - nodes[j] * out[0];
    }
}

eqf_status eqf_create_piecewise_polynomial(eqf_piecewise_polynomial *out, eqf_axis knots, const double *values,
                                           size_t point_count, eqf_arena *arena)
{
    *out = (eqf_piecewise_polynomial){knots, EQF_MIN(point_count, knots.count), NULL};
    EQF_ALLOC(out->coefficients, knots.count * out->point_count, arena);
    for (size_t k = 0; k < knots.count; k++)
        fit_piece(out->coefficients + k * out->point_count, knots, values, k, out->point_count);
    return EQF_OK;
}

EQF_VECTOR_CLONES void eqf_evaluate_piece(double *out, const eqf_piecewise_polynomial *signal, size_t piece, int order,
                                          const double *points, size_t count)
{
    double coefficients[EQF_MAX_PIECE_POINTS];
    int length = (int)signal->point_count - order;
    for (int power = 0; power < length; power++) {
        coefficients[power] = signal->coefficients[piece * signal->point_count + (size_t)(power + order)];
        for (int k = 1; k <= order; k++)
            coefficients[power] *= power + k;
    }
    for (size_t v = 0; v < count / EQF_VECTOR_WIDTH; v++) {
        eqf_vector distance = ((const eqf_vector *)points)[v] - signal->knots.coords[piece], sum = {0};
        for (int power = length; power-- > 0;)
            sum = sum * distance + coefficients[power];
        ((eqf_vector *)out)[v] = sum;
    }
}
