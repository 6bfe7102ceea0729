/* GMDH external criteria: a fit is scored on held-out rows. */
#ifndef EQF_SEARCH_GROWTH_CRITERION_H
#define EQF_SEARCH_GROWTH_CRITERION_H

#include "search/growth/screening_problem.h"

enum { EQF_MAX_SUBSET_SIZE = EQF_BATCH_SIZE }; /* per fit: a cubic in three inputs */

/* The Gram matrix of [columns, target] for each fold, followed by their sum. */
typedef struct {
    eqf_matrix grams[EQF_CRITERION_FOLD_COUNT + 1];
} eqf_fold_grams;

eqf_status eqf_compute_fold_grams(eqf_fold_grams *out, eqf_matrix columns, const eqf_screening_problem *problem,
                                  eqf_arena *arena);

typedef struct {
    const char *name;
    /* Squared error relative to the squared norm of the target. */
    double (*compute_score)(const eqf_fold_grams *grams, const eqf_support *subset);
} eqf_criterion;

/* NULL if options->criterion is unknown. */
const eqf_criterion *eqf_find_criterion(const eqf_discover_options *options);

/* Least squares on all the rows. */
void eqf_fit_column_subset(double *coefficients, const eqf_fold_grams *grams, const eqf_support *subset);

#endif
