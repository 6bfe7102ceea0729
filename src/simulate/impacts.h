/* Integration through impacts. */
#ifndef EQF_SIMULATE_IMPACTS_H
#define EQF_SIMULATE_IMPACTS_H

#include "integrate/flow.h"

/* Like eqf_advance_flow, for equal lanes without sensitivities. It locates each of the system's impacts by bisection.
 * Once the bounces are far shorter than the advance, the body rests on the wall. */
eqf_status eqf_advance_through_impacts(eqf_flow *flow, double end);

#endif
