/* The search for fields that reach 0 in a finite time, as a tank does under h_t = -k sqrt(h). */
#ifndef EQF_SEARCH_DEPLETION_H
#define EQF_SEARCH_DEPLETION_H

#include "search/method.h"

extern const eqf_search_ops eqf_depletion_search;

#endif
