/* The adjoint of a flow: the gradient of a function of its outputs by the initial state, at the cost of about one more
 * solution. The flow has one lane, and neither delays nor algebraic states. */
#ifndef EQF_INTEGRATE_FLOW_ADJOINT_H
#define EQF_INTEGRATE_FLOW_ADJOINT_H

#include "integrate/flow.h"

typedef struct eqf_flow_adjoint eqf_flow_adjoint;

/* `flow` and `arena` must outlive the adjoint. The flow requires `min_scales`. */
eqf_status eqf_create_flow_adjoint(eqf_flow_adjoint **out, eqf_flow *flow, eqf_arena *arena);

/* Clears the record, and records the steps of the flow from now on. Call it after eqf_start_flow. */
void eqf_start_recording(eqf_flow_adjoint *adjoint);

/* Records the flow's current state as the next sample. */
eqf_status eqf_record_sample(eqf_flow_adjoint *adjoint);

/* Sets gradient[state] from `output_gradients`, which is [sample][output] over the recorded samples. The adjoint
 * equation is solved along the linear interpolant of the recorded steps, so the relative error is about 1%. */
eqf_status eqf_solve_adjoint(double *gradient, eqf_flow_adjoint *adjoint, eqf_matrix output_gradients);

#endif
