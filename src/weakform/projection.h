/* Weak-form rows: separable test functions over time intervals of the runs, and integration against them. */
#ifndef EQF_WEAKFORM_PROJECTION_H
#define EQF_WEAKFORM_PROJECTION_H

#include "data/spline_smoother.h"
#include "weakform/term.h"
#include "weakform/test_functions.h"

/* A time interval of one run. Rows are ordered like samples: the temporal test function varies slowest. */
typedef struct {
    size_t run, first_snapshot, first_row, row_count;
    const eqf_test_function_basis *bases[EQF_MAX_AXES];
} eqf_patch;

typedef enum {
    EQF_BASIS_MODES,    /* rows whose noise is nearly independent */
    EQF_BASIS_BSPLINES, /* fewer rows, whose covariance is banded */

} eqf_basis_kind;

typedef struct {
    const eqf_dataset *data;
    eqf_multi_index max_orders;
    eqf_basis_kind basis_kind;
    eqf_patch *patches;
    size_t patch_count, row_count;
} eqf_projection;

/* Uses as many test functions as the data has modes above the noise level, within limits that bound the cost. */
eqf_status eqf_create_projection(eqf_projection *out, const eqf_dataset *data, eqf_multi_index max_orders,
                                 eqf_basis_kind basis_kind, eqf_arena *arena);

/* A divergence form, in the symbols of the smooth fit's operands, to be added to one column. */
typedef struct {
    size_t column;
    eqf_divergence_form form;
} eqf_integrand;

/* Accumulates into `columns`, which has one matrix row per column. */
eqf_status eqf_project_integrands(eqf_matrix columns, const eqf_projection *projection, eqf_spline_smoother *fit,
                                  const eqf_integrand *integrands, size_t count);

/* The standard deviation of the white noise that would perturb the rows of a field's highest derivatives as much as
 * quadrature error does, by comparison with a rule of lower order. The basis kind must be EQF_BASIS_MODES. */
eqf_status eqf_estimate_quadrature_error(double *out, const eqf_projection *projection, eqf_spline_smoother *fit,
                                         size_t field);

#endif
