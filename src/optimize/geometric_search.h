/* Minimizes a score over one positive parameter on a geometric grid. Every smoother is tuned by it:
 *     while (eqf_advance_geometric_search(&search))
 *         eqf_record_trial_score(&search, compute_score(search.trial));
 * It multiplies by `factor` while the score improves. If no such trial was accepted, it divides instead. */
#ifndef EQF_OPTIMIZE_GEOMETRIC_SEARCH_H
#define EQF_OPTIMIZE_GEOMETRIC_SEARCH_H

#include "base/base.h"

typedef struct {
    double best, best_score; /* initialize to the starting point */
    double factor, min, max; /* trials lie strictly between min and max */
    double min_improvement;  /* relative decrease of a positive score that accepts a trial, in the first direction */
    int max_retry_count;     /* further trials after a rejected one */
    double trial;            /* the caller may round it before it records the score */
    int rejected_count;
    bool is_direction_final;
} eqf_geometric_search;

/* Sets search->trial, or returns false if the search has ended. */
bool eqf_advance_geometric_search(eqf_geometric_search *search);

/* Returns whether search->trial became search->best. */
bool eqf_record_trial_score(eqf_geometric_search *search, double score);

#endif
