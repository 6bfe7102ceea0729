/* Weak-form screening: errors-in-variables sparse regression, one equation at a time. */
#ifndef EQF_SELECTION_SCREENING_H
#define EQF_SELECTION_SCREENING_H

#include "estimate/gauss_newton.h"

/* Term selection options. */
typedef struct {
    const eqf_sparse_method *support_selector;
    size_t max_terms;
    double hyperparameter; /* user-specified threshold or penalty; if nonzero, proposed supports are not modified */
    double per_term_penalty;
    eqf_bounds bounds;
} eqf_search_options;

/* Selects dictionary terms for equation equation_index of model_template, ignoring the terms that it already has.
 * `out` receives at least one single-equation candidate, sorted by score. */
eqf_status eqf_screen_equation(eqf_candidate_list *out, eqf_weak_system *system, const eqf_candidate *model_template,
                               size_t equation_index, const eqf_dictionary *dictionary,
                               const eqf_search_options *options, eqf_arena *arena);

#endif
