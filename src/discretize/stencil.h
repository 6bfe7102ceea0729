/* Finite-difference, interpolation and artificial-dissipation operators along one axis, as sparse rows of weights. */
#ifndef EQF_DISCRETIZE_STENCIL_H
#define EQF_DISCRETIZE_STENCIL_H

#include "data/dataset.h"

enum {
    EQF_SPACE_STENCIL_WIDTH = 8, /* interpolation in space matches the order of the derivatives */
    EQF_TIME_STENCIL_WIDTH = 6,  /* fewer in time, where samples may be nonuniform and inputs discontinuous */
};

/* A sparse row_count x column_count matrix with one stencil per row. */
typedef struct {
    size_t row_count, column_count, width;
    size_t *index;                       /* [k][row] */
    double *weights;                     /* [k][row] */
    size_t centered_begin, centered_end; /* the range of rows whose stencil is centered */
} eqf_stencil_operator;

/* Centered and of eighth order. Near a boundary it narrows to `boundary_point_count`, then becomes one-sided. */
eqf_status eqf_create_derivative_operator(eqf_stencil_operator *out, eqf_axis axis, double period, int order,
                                          size_t boundary_point_count, eqf_arena *arena);
eqf_status eqf_create_interpolation_operator(eqf_stencil_operator *out, eqf_axis target, eqf_axis source, double period,
                                             eqf_arena *arena);
/* Tenth-order artificial dissipation: negative semidefinite, with decay rate 1 at the Nyquist wavenumber. It excludes
 * the first and last `skipped_count` samples; the others must be uniformly spaced. */
eqf_status eqf_create_dissipation_operator(eqf_stencil_operator *out, size_t count, bool is_periodic,
                                           size_t skipped_count, eqf_arena *arena);

/* Applies `op` along the middle index of in[outer][column_count][inner], into out[outer][row_count][inner]. */
void eqf_apply_stencil_operator(double *out, const eqf_stencil_operator *op, const double *in, size_t outer,
                                size_t inner);

#endif
