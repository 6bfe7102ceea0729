/* An equation with no time axis is -leading term = known + terms, where the leading term is a derivative of its field.
 * The derivatives are ordered, and an equation has none that precedes its leading term. As in an echelon form,
 * equations with different leading terms are then independent. */
#ifndef EQF_SEARCH_STEADY_LEADING_TERMS_H
#define EQF_SEARCH_STEADY_LEADING_TERMS_H

#include "selection/model_selector.h"

typedef struct {
    eqf_candidate_equation equation; /* without terms; in u_xx + u_yy, the second derivative is the known part */
    eqf_dictionary excluded_terms;   /* the derivatives that precede the leading term */
    eqf_candidate screened;          /* set by eqf_screen_leading_terms */
    double length;                   /* its code length, in which a Laplacian counts as one term */
} eqf_leading_term;

typedef struct {
    eqf_leading_term *items; /* the first is u_xx, which is listed even if the dictionary lacks it */
    size_t count;
} eqf_leading_terms;

/* `forbidden` is as in eqf_remove_forbidden_terms. */
eqf_status eqf_list_leading_terms(eqf_leading_terms *out, size_t field, const eqf_dictionary *dictionary,
                                  const char *forbidden, const eqf_variables *variables, eqf_arena *arena);

/* Removes the terms that an equation with this leading term cannot have. */
void eqf_restrict_dictionary(eqf_dictionary *dictionary, const eqf_leading_term *leading);

/* Selects the terms of each equation, in the selector's weak system. */
eqf_status eqf_screen_leading_terms(eqf_leading_terms terms, const eqf_model_selector *selector,
                                    const eqf_dictionary *dictionary, eqf_arena *arena);

/* The code length of a fitted equation, as in eqf_leading_term. */
eqf_status eqf_compute_steady_length(double *length, const eqf_candidate_equation *equation,
                                     const eqf_variables *variables);

#endif
