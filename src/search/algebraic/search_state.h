/* The state of the search for algebraic equations, and the queries that its stages share. */
#ifndef EQF_SEARCH_ALGEBRAIC_SEARCH_STATE_H
#define EQF_SEARCH_ALGEBRAIC_SEARCH_STATE_H

#include "search/algebraic/relations.h"

enum { EQF_NO_FIT_TERM_COUNT = 100, EQF_NO_FIELD_INDEX = -1 };

typedef struct {
    eqf_relations *relations;
    const eqf_model_selector *selector;
    const eqf_dataset *data;
    const eqf_candidate *model_template;
    eqf_relation_columns columns;
    const eqf_dictionary *full_dictionary;
    eqf_dictionary dictionary; /* excluding the terms dropped by the accepted relations */
    eqf_candidate *dynamics;   /* best screened form of each equation; NULL until a dependence is evaluated */
    bool *has_closure;         /* by field */
    bool *is_rejected;         /* by pivot */
    bool has_multiple_orbits;
    eqf_arena *arena;
} eqf_relation_search;

/* How one field occurs in a dependence. */
typedef struct {
    size_t term_count, simplest_term; /* terms that contain it; the one with the lowest penalty */
    bool has_derivative;
    bool is_linear, is_explicit; /* explicit: it occurs only once, as a term by itself */
} eqf_field_occurrence;

eqf_status eqf_screen_relation_dynamics(eqf_candidate *out, const eqf_relation_search *f, size_t equation_index,
                                        const eqf_dictionary *dictionary);
/* NULL for an input, and for a field that a closure already defines. */
const eqf_candidate *eqf_get_field_dynamics(const eqf_relation_search *f, const eqf_candidate *dynamics, size_t field);
int eqf_count_screened_terms(const eqf_candidate *screened);
/* The field index if e is an undifferentiated field symbol, or EQF_NO_FIELD_INDEX. */
int eqf_get_symbol_field(const eqf_expr *e, const eqf_variables *variables);
eqf_field_occurrence eqf_get_field_occurrence(const eqf_relation_search *f, const eqf_candidate_equation *d,
                                              size_t field);
bool eqf_is_linear_relation(const eqf_relation_search *f, const eqf_candidate_equation *d);
bool eqf_has_constant_term(const eqf_candidate_equation *d);
/* Excludes one term of the derivative of a linear relation by `orders`, preferably a mixed derivative. So the relations
 * are a generating set, and the dictionary's columns are independent. */
eqf_status eqf_exclude_relation_derivative(eqf_relation_search *f, const eqf_candidate_equation *d,
                                           eqf_multi_index orders);

#endif
