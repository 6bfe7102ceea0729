/* The tree search on one equation's weak form. Its models are in the measured fields, without their offsets. */
#ifndef EQF_SEARCH_TREES_WEAK_TREES_H
#define EQF_SEARCH_TREES_WEAK_TREES_H

#include "search/growth/screening_problem.h"
#include "search/trees/tree_search.h"

/* Whether `auto` may search trees for the task. */
bool eqf_can_search_trees(const eqf_search_task *task);

/* Sets all but the effort, the seeds and the offers. `out` refers to `screening`, and is invalid once that is
 * reweighted. `factors` are further symbols that may multiply a term. */
eqf_status eqf_create_weak_tree_problem(eqf_tree_problem *out, const eqf_screening_problem *screening, bool has_time,
                                        eqf_strings factors, eqf_arena *arena);

/* Adds the linear terms times a space coordinate and its square to the base of a PDE. Their derivatives can be
 * integrated by parts, which is more accurate than the smooth fit. */
eqf_status eqf_add_coordinate_terms(eqf_screening_problem *screening);

/* Appends the trial, unless it has too many terms or constants. */
eqf_status eqf_append_trial_as_tree(eqf_tree_model_list *models, const eqf_candidate *trial,
                                    const eqf_screening_problem *screening);
/* Models of one structure give equal names to their constants, which no other equation uses. */
eqf_status eqf_build_tree_trial(eqf_candidate *out, const eqf_tree_model *model,
                                const eqf_screening_problem *screening);
/* The same, with the coefficients and the score of the weak form. */
eqf_status eqf_convert_tree_to_trial(eqf_candidate *out, const eqf_tree_model *model,
                                     const eqf_screening_problem *screening);

/* Appends sinusoids of each coordinate at the peaks of the residual's periodogram. The library has only low
 * frequencies. */
eqf_status eqf_append_sinusoids(eqf_tree_model_list *models, const eqf_tree_problem *problem,
                                const eqf_screening_problem *screening);

#endif
