/* A divergence constraint, such as 0 = u_x + v_y, among the equations of --known. */
#ifndef EQF_API_KNOWN_CONSTRAINT_H
#define EQF_API_KNOWN_CONSTRAINT_H

#include "search/algebraic/relations.h"

/* Moves the constraint, and the gradient of a multiplier that has no column, from `form` to `out`. Without a
 * constraint, `out` is zeroed. */
eqf_status eqf_extract_known_constraint(eqf_known_constraint *out, eqf_model *form, const eqf_dataset *data,
                                        eqf_arena *arena);

#endif
