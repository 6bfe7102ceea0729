/* Extensions of a tree model: models with one more inner constant, which contain it as a special case. A score test
 * ranks hundreds of them for the cost of a few fits. */
#ifndef EQF_SEARCH_TREES_EXTENSION_H
#define EQF_SEARCH_TREES_EXTENSION_H

#include "search/trees/tree_fit.h"

/* Appends the most promising extensions, unfitted. They add a summand to an argument, free a coefficient or an
 * exponent, or divide by 1 plus a summand. The new constant is outside `reserved_mask`. */
eqf_status eqf_list_extensions(eqf_tree_model_list *out, size_t max_count, const eqf_tree_model *model,
                               unsigned reserved_mask, const eqf_subspace *subspace, const eqf_search_space *space,
                               eqf_arena *arena);

#endif
