/* Closed forms for the source of a steady equation: standing waves and Gaussian bumps. Their fit has a narrow optimum
 * in several constants at once, which a scan finds and the tree search does not. */
#ifndef EQF_SEARCH_STEADY_SOURCE_SEARCH_H
#define EQF_SEARCH_STEADY_SOURCE_SEARCH_H

#include "search/method.h"

extern const eqf_search_ops eqf_source_search;

#endif
