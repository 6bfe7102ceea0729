/* Equations of one system often have the same operator call with the same constants, such as a reaction rate. */
#ifndef EQF_SEARCH_TREES_SHARED_CALLS_H
#define EQF_SEARCH_TREES_SHARED_CALLS_H

#include "search/method.h"

/* For each two calls in the selector's best candidate that differ only a little in their constants, evaluates the
 * candidate in which they are one. */
eqf_status eqf_propose_shared_calls(const eqf_search_task *task, const char *method);

#endif
