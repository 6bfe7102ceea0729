/* A candidate term, and its divergence forms for integration by parts. */
#ifndef EQF_WEAKFORM_TERM_H
#define EQF_WEAKFORM_TERM_H

#include "expr/jet.h"

/* The derivative, by `orders`, of `e`. */
typedef struct {
    eqf_multi_index orders;
    const eqf_expr *e;
} eqf_divergence_form;

typedef struct {
    const eqf_expr *e; /* expanded; the sum of the divergence forms */
    const eqf_divergence_form *forms;
    size_t form_count;
    double penalty; /* twice its code length in excess of a single field's, plus a dictionary's `price` */
} eqf_term;

/* Fails, naming the feature, if `e` has a delay, noise(), the next value of a map or a time derivative above order 2.
 */
eqf_status eqf_check_weak_form_support(const eqf_expr *e, const eqf_variables *variables);

/* Rewrites `e` as a sum of divergence forms with as many outer derivatives as possible, and computes its penalty. */
eqf_status eqf_create_term(eqf_term *out, const eqf_expr *e, const eqf_variables *variables, eqf_arena *arena);

/* A derivative of `operand`, scaled so that the first term of its expansion has coefficient 1. */
eqf_status eqf_create_derivative_term(eqf_term *out, const eqf_expr *operand, eqf_multi_index orders,
                                      const eqf_variables *variables, eqf_arena *arena);

/* A perturbation d of `field` changes a term by the derivative, by `orders`, of e*d. */
typedef struct {
    size_t field;
    eqf_multi_index orders;
    const eqf_expr *e;
} eqf_term_linearization;

typedef struct {
    eqf_term_linearization *items;
    size_t count;
} eqf_linearization_list;

/* Appends the linearizations of one divergence form. */
eqf_status eqf_linearize_divergence_form(eqf_linearization_list *out, eqf_divergence_form form,
                                         const eqf_variables *variables, eqf_arena *arena);

#endif
