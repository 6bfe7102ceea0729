/* The local optimization of one tree model: its base terms, its other terms and its constants. */
#ifndef EQF_SEARCH_TREES_PRUNING_H
#define EQF_SEARCH_TREES_PRUNING_H

#include "search/trees/tree_fit.h"

/* Selects the base terms anew and fits the model. Then, while the cost falls, removes a term or fixes a constant at a
 * small integer. */
eqf_status eqf_fit_and_prune_model(eqf_tree_model *model, const eqf_search_space *space, eqf_arena *arena);

/* Best subsets of the base terms and the first `free_count` rows of `columns`, which follow them in a support and cost
 * `penalties`. The other rows are in every fit. `chi2` is that of a typical fit. Each support's cost is its chi2. */
eqf_status eqf_select_tree_supports(eqf_support_list *out, eqf_matrix columns, size_t free_count,
                                    const double *penalties, double chi2, const eqf_search_space *space,
                                    eqf_arena *arena);

#endif
