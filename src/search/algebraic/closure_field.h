/* Selects the field that a relation defines. */
#ifndef EQF_SEARCH_ALGEBRAIC_CLOSURE_FIELD_H
#define EQF_SEARCH_ALGEBRAIC_CLOSURE_FIELD_H

#include "search/algebraic/search_state.h"

/* Among the fields that the relation can be solved for, selects the one whose differential equation has most terms. */
int eqf_select_closure_field(const eqf_relation_search *f, const eqf_candidate_equation *d);

#endif
