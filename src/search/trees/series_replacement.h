/* Several base terms in one variable may be the series of one function. The library's coarse guesses of that function
 * fit worse than the series, and so lose every scan. Here the short calls compete only after their constants are
 * fitted.
 */
#ifndef EQF_SEARCH_TREES_SERIES_REPLACEMENT_H
#define EQF_SEARCH_TREES_SERIES_REPLACEMENT_H

#include "search/trees/term_library.h"

/* For each variable in several terms of `parent`, which has no inner constant, appends fitted and pruned models with
 * one call in place of those terms. */
eqf_status eqf_replace_series(eqf_tree_model_list *out, const eqf_tree_model *parent, const eqf_term_library *library,
                              const eqf_search_space *space, eqf_arena *arena);

#endif
