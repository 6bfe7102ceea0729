/* The search for new terms beside kept ones, which are projected out. A proposal is a model of only the new terms, so
 * its fit iterates only their constants. */
#ifndef EQF_SEARCH_TREES_TERM_SEARCH_H
#define EQF_SEARCH_TREES_TERM_SEARCH_H

#include "search/trees/term_library.h"

typedef struct {
    const eqf_search_space *space;
    const eqf_term_library *factors, *cofactors;
    const eqf_tree_model *kept;
    eqf_subspace subspace;         /* of the kept terms, their derivatives by their constants, and any background */
    eqf_tree_model_list proposals; /* fitted */
    eqf_hash_set multipliers;      /* of the scans of `factors` so far */
    eqf_arena *arena;
} eqf_term_search;

eqf_status eqf_propose_matches(eqf_term_search *search, const eqf_library_matches *matches);
/* The best multiples of `call` at `constants`. With is_shared, the constants are those of the kept terms. */
eqf_status eqf_propose_multiples(eqf_term_search *search, const eqf_expr *call, const double *constants,
                                 bool is_shared);
/* The terms of `parent` in `term_mask`, extended, mutated, and with a call added or exchanged. The best
 * extended_count of those are extended in turn. */
eqf_status eqf_propose_variants(eqf_term_search *search, const eqf_tree_model *parent, unsigned term_mask,
                                size_t extended_count);

/* A term with several inner constants is rarely close to a stored one, and the terms on the way to it rank poorly. So
 * the best few proposals of each kind are extended while their cost falls. */
eqf_status eqf_extend_proposals(eqf_term_search *search, size_t first, size_t max_count);
/* Alternating optimization of a product of two calls, from the term of `parent` in `term_mask`. */
eqf_status eqf_propose_products(eqf_term_search *search, const eqf_tree_model *parent, unsigned term_mask);

/* The proposals from `first` on, best first, with at most max_similar_count that have the same operators. */
eqf_status eqf_list_diverse_proposals(eqf_tree_model_list *out, eqf_term_search *search, size_t first,
                                      size_t max_similar_count);

#endif
