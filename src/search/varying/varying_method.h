/* The search for coefficients that vary in space or time. docs/varying.md describes it. */
#ifndef EQF_SEARCH_VARYING_VARYING_METHOD_H
#define EQF_SEARCH_VARYING_VARYING_METHOD_H

#include "search/method.h"

extern const eqf_search_ops eqf_varying_search;

#endif
