/* A constraint such as 0 = u_x + v_y, and its Lagrange multiplier. A hidden multiplier is eliminated by taking the curl
 * of the equations that hold its gradient. */
#ifndef EQF_SEARCH_ALGEBRAIC_DIVERGENCE_CONSTRAINT_H
#define EQF_SEARCH_ALGEBRAIC_DIVERGENCE_CONSTRAINT_H

#include "search/algebraic/dependence.h"

enum { EQF_MAX_DIMENSION = EQF_MAX_AXES - 1 };

/* A candidate term of a vector equation. Component k of its curl eliminates the multiplier between its components k
 * and dimension - 1, so there are dimension - 1 of them. */
typedef struct {
    const eqf_expr *components[EQF_MAX_DIMENSION];
    eqf_term curls[EQF_MAX_DIMENSION - 1];
} eqf_vector_candidate;

/* 0 = sum(factors[k] * the derivative of fields[k] along space axis k). A zeroed struct is no constraint. */
typedef struct {
    size_t dimension;
    const char *fields[EQF_MAX_DIMENSION];
    double factors[EQF_MAX_DIMENSION];
    bool has_hidden_multiplier;
    /* From --known: the known part of each component's equation and the multiplier's name, each of which may be NULL.
     */
    const eqf_expr *known[EQF_MAX_DIMENSION];
    const char *multiplier;
    bool has_fixed_structure;
    double gradient_factor; /* a hidden multiplier's derivative along axis k has this coefficient over factors[k] */
    /* With a hidden multiplier: the terms that the vector equation may have, and its left-hand side. */
    eqf_vector_candidate *terms, lhs;
    size_t term_count;
    const eqf_expr *known_curls[EQF_MAX_DIMENSION - 1]; /* or NULL */
    eqf_dictionary dictionaries[EQF_MAX_DIMENSION - 1]; /* the nonzero curls */
} eqf_divergence_constraint;

/* Leaves out->dimension at 0 unless the relation has one first derivative along each space axis, of distinct fields. */
void eqf_match_divergence(eqf_divergence_constraint *out, const eqf_candidate_equation *relation,
                          const eqf_variables *variables);

/* Sets has_hidden_multiplier and the members after it. Each monomial of a vector term occurs in `dictionary`. */
eqf_status eqf_eliminate_multiplier(eqf_divergence_constraint *constraint, const eqf_dictionary *dictionary,
                                    const eqf_variables *variables, eqf_arena *arena);

/* With a hidden multiplier, replaces the equations of the constrained fields by those of the curl, and raises
 * max_orders for them. The last field must be an input. */
void eqf_set_curl_equations(eqf_candidate *model_template, eqf_multi_index *max_orders,
                            const eqf_divergence_constraint *constraint, const eqf_variables *variables);

#endif
