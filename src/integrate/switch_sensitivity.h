/* Sensitivities across a discontinuity sign(g(x)). A perturbation moves the time at which g crosses 0, but neither the
 * derivative of sign nor a difference between lanes that share their steps shows that. */
#ifndef EQF_INTEGRATE_SWITCH_SENSITIVITY_H
#define EQF_INTEGRATE_SWITCH_SENSITIVITY_H

#include "integrate/flow_operands.h"

/* Rewrites each sign of the states in the lowered expression `e`. Lane 0 keeps its exact value, and the other lanes and
 * the derivative vary as a narrow sigmoid does. `scales` is [state]. */
const eqf_expr *eqf_smooth_switch_sensitivities(const eqf_expr *e, const eqf_flow_operands *operands,
                                                const double *scales);

#endif
