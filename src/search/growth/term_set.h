/* Additional terms, optionally with nonlinear parameters, selected together with a screening problem's base. */
#ifndef EQF_SEARCH_GROWTH_TERM_SET_H
#define EQF_SEARCH_GROWTH_TERM_SET_H

#include "search/growth/screening_problem.h"

typedef struct {
    eqf_dictionary terms;
    eqf_model_parameter *parameters;
    size_t parameter_count;
    const eqf_candidate *parent; /* the trial that it extends, or NULL */
    size_t inherited_count;      /* leading terms taken from parent; a new trial must use one of the others */
    eqf_matrix initial_guesses;  /* of the last parameters, one guess per row; if empty, the current values */
} eqf_parametric_term_set;

/* Initializes `out` with the trial's parameters and its terms outside the base.  */
eqf_status eqf_create_term_set(eqf_parametric_term_set *out, const eqf_candidate *trial,
                               const eqf_screening_problem *problem);

/* Adds a term, unless it is in the base, forbidden or known. */
eqf_status eqf_add_term_set_term(eqf_parametric_term_set *term_set, const eqf_expr *e, double penalty,
                                 const eqf_screening_problem *problem);

/* Alternates subset selection and parameter fitting. Appends the best trial of each size, sorted by score. */
eqf_status eqf_search_term_set(eqf_candidate_list *out, const eqf_parametric_term_set *term_set,
                               const eqf_screening_problem *problem);
/* The same, but appends only the best trial. */
eqf_status eqf_find_best_trial(eqf_candidate_list *out, const eqf_parametric_term_set *term_set,
                               const eqf_screening_problem *problem);

#endif
