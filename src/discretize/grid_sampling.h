/* The data of a problem on any tensor-product grid: from its formula where there is one, else interpolated. */
#ifndef EQF_DISCRETIZE_GRID_SAMPLING_H
#define EQF_DISCRETIZE_GRID_SAMPLING_H

#include "discretize/problem.h"

/* Derivative jet.orders of `formula`, or of the `values` of jet.field if that is NULL, in row-major order. */
eqf_status eqf_sample_prescribed_value(double *out, const eqf_problem *problem, const eqf_expr *formula, eqf_jet jet,
                                       const eqf_axis *axes);

/* The initial values of a field's time derivative. axes[0] is not read. */
eqf_status eqf_sample_initial_condition(double *out, const eqf_problem *problem, size_t field, int time_order,
                                        const eqf_axis *axes);

#endif
