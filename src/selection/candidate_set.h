/* The candidates scored under one likelihood. */
#ifndef EQF_SELECTION_CANDIDATE_SET_H
#define EQF_SELECTION_CANDIDATE_SET_H

#include "selection/screening.h"
#include "selection/screening_cost.h"

/* Alternatives with a larger score difference are neither fitted nor reported. */
#define EQF_MAX_SCORE_DIFFERENCE 10.0
/* The same limit for a superset of the best model, whose score difference is at most the added terms' penalty. */
#define EQF_MAX_SUPERSET_SCORE_DIFFERENCE 2.0

typedef struct {
    const eqf_search_options *options;
    eqf_arena *arena;
    eqf_likelihood likelihood;
    eqf_candidate **items; /* a candidate whose fit diverged has an infinite score */
    size_t count;
    const eqf_candidate *best;
} eqf_candidate_set;

/* Approximates the last two terms of the score where there is no Hessian yet. */
double eqf_compute_screening_penalty(const eqf_candidate *candidate, const eqf_search_options *options);

/* The member of `set` with the structure of `candidate`, or NULL. */
eqf_candidate *eqf_find_candidate(const eqf_candidate_set *set, const eqf_candidate *candidate);
/* Fits and adds a copy of `candidate`, from the states of warm_start if that is not NULL. If `out` is not NULL, it
 * receives the copy, or NULL if the fit diverged. */
eqf_status eqf_add_candidate(const eqf_candidate **out, eqf_candidate_set *set, const eqf_candidate *candidate,
                             const eqf_candidate *warm_start);

/* The score of `a` minus that of `b`. Two equations that both hold test different rows of the weak form, so a
 * difference of their deviances within its sampling error is no evidence, and is left out. */
double eqf_subtract_candidate_scores(const eqf_candidate *a, const eqf_candidate *b);

/* Whether a fit in the weak form has a term that fails eqf_is_significant. */
bool eqf_has_insignificant_term(const eqf_candidate *candidate, const eqf_candidate_set *set);

/* The posterior probability of the best member among all. */
double eqf_compute_best_probability(const eqf_candidate_set *set);

#endif
