/* The search for dry friction in runs that end with the body stuck. */
#ifndef EQF_SEARCH_STICKING_H
#define EQF_SEARCH_STICKING_H

#include "search/method.h"

extern const eqf_search_ops eqf_sticking_search;

#endif
