/* A sampled signal as one local interpolating polynomial per interval. */
#ifndef EQF_LINALG_PIECEWISE_POLYNOMIAL_H
#define EQF_LINALG_PIECEWISE_POLYNOMIAL_H

#include "linalg/interpolation.h"

enum { EQF_MAX_PIECE_POINTS = 6 };

/* Piece k holds from knot k on, in powers of the distance from it. The last piece serves only the last knot. */
typedef struct {
    eqf_axis knots;
    size_t point_count;   /* the samples that each piece interpolates: 1 is a zero-order hold, and 2 is linear */
    double *coefficients; /* [piece][point_count]; NULL in a signal that is absent */
} eqf_piecewise_polynomial;

/* `point_count` is at most EQF_MAX_PIECE_POINTS, and is reduced if there are fewer knots. */
eqf_status eqf_create_piecewise_polynomial(eqf_piecewise_polynomial *out, eqf_axis knots, const double *values,
                                           size_t point_count, eqf_arena *arena);

/* Derivative `order` of one piece at `count` points, a multiple of EQF_VECTOR_WIDTH. `out` may be `points`. */
void eqf_evaluate_piece(double *out, const eqf_piecewise_polynomial *signal, size_t piece, int order,
                        const double *points, size_t count);

#endif
