/* The Kolmogorov-Gabor polynomial: all monomials of the inputs up to a given degree. */
#ifndef EQF_SEARCH_GROWTH_MONOMIALS_H
#define EQF_SEARCH_GROWTH_MONOMIALS_H

#include "search/growth/term_set.h"

double eqf_count_monomials(size_t input_count, int degree);

/* The highest degree in [1, degree] that gives at most max_count monomials. */
int eqf_limit_monomial_degree(size_t input_count, int degree, size_t max_count);

/* Whether the total derivative order of a term's factors is at most 4. */
bool eqf_is_derivative_order_supported(const eqf_expr *e, const eqf_variables *variables);

/* Adds a monomial, if its derivative order is supported. */
eqf_status eqf_add_term_set_monomial(eqf_parametric_term_set *term_set, const eqf_expr *e,
                                     const eqf_screening_problem *problem);
/* Adds `factor` times each monomial, lowest degree first. */
eqf_status eqf_add_monomial_multiples(eqf_parametric_term_set *term_set, const eqf_expr *factor, eqf_strings inputs,
                                      int degree, const eqf_screening_problem *problem);
eqf_status eqf_add_monomials(eqf_parametric_term_set *term_set, eqf_strings inputs, int degree,
                             const eqf_screening_problem *problem);

#endif
