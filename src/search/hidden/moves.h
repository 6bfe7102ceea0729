/* The neighbors of a fitted structure, ranked by the quadratic model of its likelihood. */
#ifndef EQF_SEARCH_HIDDEN_MOVES_H
#define EQF_SEARCH_HIDDEN_MOVES_H

#include "search/hidden/candidate_terms.h"
#include "search/hidden/structure_fit.h"

/* By the change in the number of terms. */
typedef enum { EQF_DROP_MOVE, EQF_SWAP_MOVE, EQF_ADD_MOVE, EQF_MULTIPLE_ADD_MOVE, EQF_MOVE_KIND_COUNT } eqf_move_kind;

typedef struct {
    eqf_structure structure; /* with initial guesses */
    double cost_change;      /* predicted */
    eqf_move_kind kind;
} eqf_move;

typedef struct {
    eqf_move *items;
    size_t count;
} eqf_move_list;

/* The cost is deviance_weight times the deviance, plus twice the code length, plus value_penalty for each constant. */
typedef struct {
    eqf_fit_stage stage;
    double deviance_weight, value_penalty;
    double max_cost_change;
    bool is_linear; /* the quadratic model holds far enough to exchange several terms at once */
} eqf_move_criterion;

/* Appends the best few moves of each kind, in no order. Costs one likelihood evaluation for each two dozen candidates.
 */
eqf_status eqf_screen_moves(eqf_move_list *out, const eqf_structure *parent, eqf_structure_terms candidates,
                            const eqf_move_criterion *criterion, eqf_arena *arena);

#endif
