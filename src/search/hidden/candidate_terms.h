/* The terms that a structure may gain. */
#ifndef EQF_SEARCH_HIDDEN_CANDIDATE_TERMS_H
#define EQF_SEARCH_HIDDEN_CANDIDATE_TERMS_H

#include "search/hidden/structure.h"

typedef struct {
    eqf_structure_term *items;
    size_t count;
} eqf_structure_terms;

/* Lists, by equation, the terms that a fitted structure lacks: polynomials of the components and inputs, and functions
 * of each variable that the equation already has. `is_wide` adds the rarer functions. */
eqf_status eqf_list_candidate_terms(eqf_structure_terms *out, const eqf_structure *structure, bool is_wide,
                                    eqf_arena *arena);

/* The terms that could drive a first-order state: the other variables, and their products. */
eqf_status eqf_list_state_inputs(eqf_structure_terms *out, const eqf_structure *structure, size_t state,
                                 eqf_arena *arena);

/* Appends the variants that no added term reaches: an output that is clipped or rectified, and an initial value that
 * is proportional to a per-run constant. */
eqf_status eqf_add_structure_variants(eqf_structure_list *out, const eqf_structure *structure, eqf_arena *arena);

#endif
