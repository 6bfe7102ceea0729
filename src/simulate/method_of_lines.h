/* The default predictor of equations: the method of lines, which without space axes is the flow. */
#ifndef EQF_SIMULATE_METHOD_OF_LINES_H
#define EQF_SIMULATE_METHOD_OF_LINES_H

#include "model/state_space.h"
#include "simulate/predictor.h"

/* `dynamics` must outlive the predictor. */
eqf_status eqf_create_method_of_lines_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics);

/* The `predict` of a model without space axes. */
eqf_status eqf_solve_by_flow(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                             const eqf_solver_options *options, eqf_arena *arena);

/* Copies of a problem without space axes. A matrix may be zeroed. */
typedef struct {
    size_t count;
    eqf_matrix parameters, initial_shifts; /* [parameter][lane], and [state][lane] added to the initial condition */
    const double *history_noise; /* NULL, or [state]: the standard deviation of a sample of its measured history */
} eqf_flow_lanes;

/* Fills out[lane] for each lane, and fails if any diverges. A system with impacts allows one lane. */
eqf_status eqf_solve_flow_lanes(eqf_prediction *out, const eqf_flow_lanes *lanes, const eqf_state_space_model *system,
                                const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena);

/* Local errors accumulate, so the integrator's tolerance is a fraction of the global one. */
static inline double eqf_get_local_tolerance(double global_tolerance)
{
    return fmin(1e-2 * global_tolerance, 1e-4);
}

#endif
