/* Local search over structures under one likelihood. Each seed starts a lineage, and each round keeps fewer lineages.
 */
#ifndef EQF_SEARCH_HIDDEN_BEAM_SEARCH_H
#define EQF_SEARCH_HIDDEN_BEAM_SEARCH_H

#include "search/hidden/moves.h"
#include "search/method.h"

typedef struct {
    eqf_structure_fit fit;
    double code_penalty, value_count, cost;
    size_t lineage;
    int expansion_count; /* the first expansion lists the common terms, and the second all */
    bool is_exact;       /* its residual is the measurement noise */
} eqf_search_node;

typedef struct {
    const eqf_search_task *task;
    eqf_move_criterion criterion;
    eqf_search_node **nodes; /* by ascending cost; infinite for a fit that failed */
    size_t node_count, lineage_count;
    bool has_fixed_states;

    eqf_arena *arena;
} eqf_beam_search;

/* The terms beyond the size at which an approximate model can still be read.  */
size_t eqf_count_excess_terms(const eqf_structure *structure);

/* Fits each seed as a new lineage. */
eqf_status eqf_add_search_seeds(eqf_beam_search *search, eqf_structure_list seeds);

/* Expands at most `width` lineages until none improves, or until the operation count reaches `max_operations`. */
eqf_status eqf_run_beam_search(eqf_beam_search *search, size_t width, uint64_t max_operations);

/* Sorts the nodes by cost. Correlated residuals count as fewer measurements, down to `min_measurement_count`. */
void eqf_rank_search_nodes(eqf_beam_search *search, double min_measurement_count);

/* NULL if no fit has succeeded. */
static inline const eqf_search_node *eqf_get_best_node(const eqf_beam_search *search)
{
    return search->node_count && isfinite(search->nodes[0]->cost) ? search->nodes[0] : NULL;
}

#endif
