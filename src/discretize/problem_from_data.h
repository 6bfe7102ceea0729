/* Initial-boundary value problems from a dataset, smoothed over the whole run. */
#ifndef EQF_DISCRETIZE_PROBLEM_FROM_DATA_H
#define EQF_DISCRETIZE_PROBLEM_FROM_DATA_H

#include "data/spline_smoother.h"
#include "discretize/problem.h"

/* As eqf_create_problem_from_dataset, but smoothed over the whole run, and with the fields' `estimates`. Without space
 * axes, `smoother` may be NULL: the estimates are then the samples, and no time derivative has one. */
eqf_status eqf_create_smoothed_problem(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                                       size_t run, eqf_spline_smoother *smoother, eqf_arena *arena);

#endif
