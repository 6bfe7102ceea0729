/* Decides whether the multiplier of a divergence constraint is measured, hidden or absent. */
#ifndef EQF_SEARCH_ALGEBRAIC_MULTIPLIER_SEARCH_H
#define EQF_SEARCH_ALGEBRAIC_MULTIPLIER_SEARCH_H

#include "search/algebraic/search_state.h"

/* Appends `relation`, which must match eqf_match_divergence, and finds its multiplier. */
eqf_status eqf_accept_divergence(eqf_relation_search *f, eqf_relation relation, const eqf_known_constraint *known);

#endif
