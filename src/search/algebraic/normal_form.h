/* The form in which the equations of a PDE on several space axes are reported. */
#ifndef EQF_SEARCH_ALGEBRAIC_NORMAL_FORM_H
#define EQF_SEARCH_ALGEBRAIC_NORMAL_FORM_H

#include "search/algebraic/divergence_constraint.h"

/* Rewrites the equations that `candidate` has stored in `model`: restores a hidden multiplier, reduces each equation to
 * its shortest form modulo the constraint, and ties the coefficients of a vector term where they agree. `data` is the
 * candidate's. */
eqf_status eqf_normalize_equations(eqf_model *model, const eqf_candidate *candidate, const eqf_dataset *data,
                                   const eqf_divergence_constraint *constraint);

/* Whether a quantity is 0 within its variance, or negligible beside `scale`. */
bool eqf_is_consistent_with_zero(double value, double variance, double scale);

#endif
