/* The search reaches one function in many spellings, of which the score prefers the shortest. */
#ifndef EQF_SEARCH_TREES_RESPELLING_H
#define EQF_SEARCH_TREES_RESPELLING_H

#include "search/trees/search_space.h"

/* Replaces a model by its simplification, unless that is inadmissible or costs more. The coefficients must then be
 * refitted. */
void eqf_respell_tree_model(eqf_tree_model *model, const eqf_search_space *space, eqf_arena *arena);

/* The logistic function is tanh plus a constant, and so may need fewer terms. Appends the model with each in place of
 * tanh, rising and falling, fitted and pruned. */
eqf_status eqf_append_logistic_spellings(eqf_tree_model_list *out, const eqf_tree_model *model,
                                         const eqf_search_space *space, eqf_arena *arena);

#endif
