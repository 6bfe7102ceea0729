/* The search for state-space models with unmeasured states. docs/hidden-states.md describes it. */
#ifndef EQF_SEARCH_HIDDEN_HIDDEN_SEARCH_H
#define EQF_SEARCH_HIDDEN_HIDDEN_SEARCH_H

#include "search/method.h"

/* It needs no selector: see eqf_search_task.known. */
extern const eqf_search_ops eqf_hidden_search;

/* Whether the dictionary's first-order equations miss so much that a state is more likely to lack than a term. */
bool eqf_is_state_missing(const eqf_search_task *task);

static inline bool eqf_requires_hidden_search(const eqf_discover_options *options)
{
    return options->time_order > 2 || (options->method && !strcmp(options->method, eqf_hidden_search.name));
}

#endif
