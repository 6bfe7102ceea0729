/* Symbolic regression: finds sums of terms, with inner constants, that fit a target. The outer sum is linear, and its
 * terms are expression trees of the grammar in expr/grammar.yaml. docs/trees.md describes the search. */
#ifndef EQF_SEARCH_TREES_TREE_SEARCH_H
#define EQF_SEARCH_TREES_TREE_SEARCH_H

#include "search/trees/tree_model.h"

/* Runs on all threads, and the result does not depend on their count. `out` receives distinct models, best first; it
 * is empty if the target is zero. The search ends early, without an error, if a stop is requested. */
eqf_status eqf_search_trees(eqf_tree_model_list *out, const eqf_tree_problem *problem, eqf_arena *arena);

#endif
