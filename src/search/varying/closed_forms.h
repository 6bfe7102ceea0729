/* Closed forms for the spline coefficients of an equation, by symbolic regression on their values. */
#ifndef EQF_SEARCH_VARYING_CLOSED_FORMS_H
#define EQF_SEARCH_VARYING_CLOSED_FORMS_H

#include "search/varying/spline_groups.h"

/* Appends the equation with a closed form in place of each spline, refitted and pruned in `space`, for the best forms.
 */
eqf_status eqf_find_closed_forms(eqf_tree_model_list *out, const eqf_varying_equation *equation,
                                 const eqf_search_space *space, eqf_arena *arena);

#endif
