/* Sums over the incoming edges of a node. In neighbors(e), `u_j` is the field u at the source of the edge.
 *
 * Estimation and simulation see each sum as an input of the node's equations. Its symbol is the printed call, which no
 * other name can equal. */
#ifndef EQF_EXPR_NEIGHBORS_H
#define EQF_EXPR_NEIGHBORS_H

#include "expr/jet.h"

static inline bool eqf_is_neighbor_sum(const char *symbol)
{
    return !strncmp(symbol, "neighbors(", strlen("neighbors("));
}

/* Rewrites each call as a sum of such symbols, times the factors that are the same on all edges of a node. So
 * neighbors(u_j - u) becomes neighbors(u_j) - u*neighbors(1), and neighbors(sin(u_j - u)) splits by angle addition.
 * Fails if calls are nested. */
eqf_status eqf_separate_neighbor_sums(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena);

/* Replaces those symbols by calls. */
eqf_status eqf_restore_neighbor_calls(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena);

/* Appends the symbols of the sums in the separated expression e that are not yet in `sums`. */
eqf_status eqf_collect_neighbor_sums(eqf_strings *sums, const eqf_expr *e, eqf_arena *arena);

/* The argument of the call that the symbol `sum` stands for. */
eqf_status eqf_parse_edge_term(const eqf_expr **out, const char *sum, eqf_arena *arena);

/* The index in `names` of `symbol`, or of u if it is u_j, or names.count. */
size_t eqf_find_edge_operand(bool *is_at_source, const char *symbol, eqf_strings names);

#endif
