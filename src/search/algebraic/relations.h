/* Algebraic equations: found before the dynamics, and used to remove collinear terms from the dictionary. */
#ifndef EQF_SEARCH_ALGEBRAIC_RELATIONS_H
#define EQF_SEARCH_ALGEBRAIC_RELATIONS_H

#include "search/algebraic/divergence_constraint.h"
#include "selection/archive.h"

typedef struct {
    eqf_dependence dependence;
    const eqf_expr *dropped; /* a term removed with its multiples, a field removed with all its terms, or NULL */
    bool is_closure;         /* the relation defines the field `dropped`, which gets no differential equation */
    bool is_single_orbit;    /* observed on only one orbit */
} eqf_relation;

/* A zeroed struct is the empty set. */
typedef struct {
    const eqf_dataset *source;
    /* The data for the dynamics search: `source`, or a view in which each closure field is absent or an input. */
    const eqf_dataset *data;
    eqf_relation *items;
    size_t count;
    eqf_dictionary retained_terms;        /* dropped terms that the sparsest dynamics still require */
    eqf_dictionary redundant_terms;       /* one term of each derivative of a linear relation */
    eqf_divergence_constraint divergence; /* one of the items; a measured multiplier is its closure field */
} eqf_relations;

/* A divergence constraint that the user has given. */
typedef struct {
    eqf_dependence dependence; /* has no terms if there is none */
    const char *multiplier;    /* NULL, or the name of an unmeasured one in the known equations */
    double gradient_factor;    /* the coefficient of its derivative along the first axis */
} eqf_known_constraint;

/* Adds columns to the selector's weak system, which its own search reuses, but submits no candidate. With
 * `keep_fields`, the view retains every field, because the user's options may name them. `known` is accepted first, and
 * is all that `is_known_only` leaves. */
eqf_status eqf_find_relations(eqf_relations *out, const eqf_model_selector *selector, const eqf_dictionary *dictionary,
                              const eqf_known_constraint *known, bool is_known_only, bool keep_fields,
                              eqf_arena *arena);

/* Whether dropping `dropped` also removes the term e. */
bool eqf_is_dropped_term(const eqf_expr *e, const eqf_expr *dropped, const eqf_variables *variables);
/* Removes the terms that the relations make redundant. */
void eqf_remove_redundant_terms(eqf_dictionary *dictionary, const eqf_relations *relations);

/* Puts the dynamics that `entry` has stored in `model` in normal form, and appends the relations as `0 = ...`. */
eqf_status eqf_append_relations(eqf_model *model, const eqf_archive_entry *entry, const eqf_relations *relations);

#endif
