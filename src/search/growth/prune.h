/* Screening assumes noise-free columns. For a PDE they are noisy: a high derivative can reduce chi2 solely by canceling
 * the noise of a lower one. */
#ifndef EQF_SEARCH_GROWTH_PRUNE_H
#define EQF_SEARCH_GROWTH_PRUNE_H

#include "search/growth/screening_problem.h"

/* Whether a derivative must be evaluated on the smooth fit, as in u_x**2. Its noise variance then biases the term, and
 * a local search would add a spurious term to compensate. */
bool eqf_is_biased_by_noise(const eqf_candidate_equation *equation, const eqf_dataset *data);

/* Drops the terms that only cancel noise. */
eqf_status eqf_prune_trial(eqf_candidate *trial, const eqf_screening_problem *problem);

/* Evaluates the candidate, and repeats without each term whose Wald statistic does not justify its penalty. */
eqf_status eqf_evaluate_with_pruning(const eqf_search_task *task, const eqf_candidate *candidate);

#endif
