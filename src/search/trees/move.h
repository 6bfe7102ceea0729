/* A move removes some terms of a fitted model, and searches for others in their place. */
#ifndef EQF_SEARCH_TREES_MOVE_H
#define EQF_SEARCH_TREES_MOVE_H

#include "search/trees/term_library.h"

/* What all moves of a search share. They only read it. */
typedef struct {
    const eqf_search_space *space;
    eqf_term_library terms, factors, cofactors;
    eqf_matrix background; /* the columns of the shortest base terms */
    size_t linear_size;    /* the leading ones that include all linear terms */
    eqf_hash_set visited;  /* the scans and fits so far */
} eqf_move_context;

/* Each field limits the effort of one stage, and zero omits it. */
typedef struct {
    eqf_match_limits matches; /* of a scan of the library */
    size_t extended_count;    /* of those matches */
    size_t start_count;       /* of those matches, which are returned as starts of further moves */
    bool varies_removed_terms, multiplies_removed_terms;
    size_t fitted_count, similar_count; /* of the proposals, in all and with the same operators */
} eqf_move_effort;

typedef struct {
    eqf_tree_model parent;
    eqf_matrix linearization; /* of the parent */
    unsigned removed_mask;
    size_t background_size; /* the leading background columns stand in for the base terms that the model lacks */
    eqf_move_effort effort;

    eqf_tree_model_list results; /* fitted and pruned */
    eqf_tree_model_list starts;  /* each has its new term first, then the kept ones */
    eqf_hash_set fitted;
    eqf_arena arena; /* owns these outputs */
} eqf_move;

/* Runs on all threads. Sets each move's linearization and outputs. The caller must release the moves' arenas, also
 * after a failure. */
eqf_status eqf_run_moves(eqf_move *moves, size_t count, const eqf_move_context *context);

#endif
