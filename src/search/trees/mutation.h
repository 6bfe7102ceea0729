/* Small changes of a tree model's terms. */
#ifndef EQF_SEARCH_TREES_MUTATION_H
#define EQF_SEARCH_TREES_MUTATION_H

#include "search/trees/search_space.h"

/* Appends the distinct operator calls in e, outermost first; without should_descend, only those that are its factors.
 */
eqf_status eqf_collect_operator_calls(eqf_expression_list *calls, const eqf_expr *e, bool should_descend,
                                      eqf_arena *arena);

/* Appends replacements for the terms in `term_mask`: models of only the new terms, with the parent's constants and
 * guesses for new ones. Several terms are changed only in the calls that they share. */
eqf_status eqf_list_mutations(eqf_tree_model_list *out, const eqf_tree_model *parent, unsigned term_mask,
                              const eqf_search_space *space, eqf_arena *arena);

const eqf_expr *eqf_replace_argument(const eqf_expr *call, const eqf_expr *argument, eqf_arena *arena);
/* The call with one summand of its argument replaced. */
const eqf_expr *eqf_replace_summand(const eqf_expr *call, const eqf_expr *summand, const eqf_expr *replacement,
                                    eqf_arena *arena);

#endif
