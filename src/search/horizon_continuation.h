/* The search for stiff equations: continuation in the length of the runs. */
#ifndef EQF_SEARCH_HORIZON_CONTINUATION_H
#define EQF_SEARCH_HORIZON_CONTINUATION_H

#include "search/method.h"

extern const eqf_search_ops eqf_stiff_search;

#endif
