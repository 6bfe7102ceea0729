/* Recognizes two spellings of one ODE, such as a*s/(k + s) and a - a*k/(k + s), so that they are not rivals. */
#ifndef EQF_SELECTION_EQUIVALENCE_H
#define EQF_SELECTION_EQUIVALENCE_H

#include "likelihood/candidate.h"

/* Whether two right-hand sides agree on a box three times that of `data`, which must have no space axes. */
bool eqf_is_same_function(const eqf_expr *a, const eqf_expr *b, const eqf_dataset *data);

/* Whether two candidates of one likelihood reach the same deviance with the same functions. Always false for a PDE. */
bool eqf_are_equivalent_candidates(const eqf_candidate *a, const eqf_candidate *b, const eqf_dataset *data);

#endif
