/* The neighbors of a tree model: which moves lead from it. */
#ifndef EQF_SEARCH_TREES_NEIGHBORHOOD_H
#define EQF_SEARCH_TREES_NEIGHBORHOOD_H

#include "search/trees/move.h"

typedef struct {
    eqf_move_context context;
    double effort_scale; /* at most 1 */
    eqf_arena *arena;    /* owns the context */
} eqf_neighborhood_search;

eqf_status eqf_create_neighborhood_search(eqf_neighborhood_search *out, size_t max_columns,
                                          const eqf_search_space *space, eqf_arena *arena);

/* Appends the most promising models with a term of `parent` added, replaced or changed, fitted and pruned. Runs on all
 * threads. */
eqf_status eqf_search_neighborhood(eqf_tree_model_list *out, eqf_neighborhood_search *search,
                                   const eqf_tree_model *parent, eqf_arena *arena);

/* The same for models that keep at most two terms of `parent`, and have a new pair of calls: in a product, or in two
 * terms. Neither call need fit well alone. Each invocation keeps other terms. */
eqf_status eqf_search_call_pairs(eqf_tree_model_list *out, eqf_neighborhood_search *search,
                                 const eqf_tree_model *parent, eqf_arena *arena);

#endif
