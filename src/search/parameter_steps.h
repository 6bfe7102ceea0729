/* The search for coefficients that step at an unknown time, as terms with the factor sign(t - ts). */
#ifndef EQF_SEARCH_PARAMETER_STEPS_H
#define EQF_SEARCH_PARAMETER_STEPS_H

#include "search/method.h"

extern const eqf_search_ops eqf_step_search;

#endif
