/* The tree search on the likelihood of an ODE, linearized at the selector's best candidate. Unlike the weak form, it
 * has denoised states, the ends of each run and the coupling of the equations, so its chi2 is the deviance of the
 * score. */
#ifndef EQF_SEARCH_TREES_TRAJECTORY_TREES_H
#define EQF_SEARCH_TREES_TRAJECTORY_TREES_H

#include "search/trees/weak_trees.h"

/* Whether the best candidate is an autonomous ODE that leaves only noise, on few enough samples. */
bool eqf_can_linearize_trajectory(const eqf_search_task *task);

/* Sets all but the effort and the offers. The only seed is the best candidate's equation. Returns EQF_NUMERICAL if the
 * states fill too many dimensions to be interpolated. */
eqf_status eqf_create_trajectory_tree_problem(eqf_tree_problem *out, const eqf_screening_problem *screening,
                                              eqf_arena *arena);

/* Estimates and scores the best candidate with the screened equation replaced by `model`. */
eqf_status eqf_evaluate_tree_model(const eqf_tree_model *model, const eqf_screening_problem *screening,
                                   const char *method);

#endif
