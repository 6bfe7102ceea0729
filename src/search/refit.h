/* Proposes the best weak-form candidates of a small dataset as state-space models. */
#ifndef EQF_SEARCH_REFIT_H
#define EQF_SEARCH_REFIT_H

#include "search/method.h"

extern const eqf_search_ops eqf_refit_search;

#endif
