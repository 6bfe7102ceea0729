/* Process noise absorbs any misfit, and a chaotic misfit is as white as noise. It differs by being a function of the
 * state, which two tests detect. */
#ifndef EQF_LIKELIHOOD_STATE_DEPENDENCE_H
#define EQF_LIKELIHOOD_STATE_DEPENDENCE_H

#include "likelihood/square_root_filter.h"

/* Whether an innovation is predicted by those at the nearest earlier states, or by a step function of one state. Each
 * statistic is a martingale under the null hypothesis. `scales` is [state], and `noises` has each output's measurement
 * noise. The cost is bounded, by subsampling. */
eqf_status eqf_test_state_dependence(bool *is_dependent, const eqf_filter_trace *trace, const double *scales,
                                     const double *noises);

#endif
