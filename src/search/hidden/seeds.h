/* The structures from which the local search starts. Each function appends to `out`. */
#ifndef EQF_SEARCH_HIDDEN_SEEDS_H
#define EQF_SEARCH_HIDDEN_SEEDS_H

#include "search/hidden/structure.h"
#include "selection/archive.h"

/* Realizations of the linear systems of order 1 to 4 that fit best. If `order` is not 0, only the equations of that
 * order in the outputs themselves. */
eqf_status eqf_add_linear_seeds(eqf_structure_list *out, const eqf_data_subset *subset, int order, eqf_arena *arena);

/* Sparse first-order equations of the outputs, with one hidden state that is linear in itself. */
eqf_status eqf_add_regression_seeds(eqf_structure_list *out, const eqf_data_subset *subset, eqf_arena *arena);

/* `source`, a system of first order in the outputs, with the equation of `state` replaced by a dense quadratic system
 * of that state and a hidden one. */
eqf_status eqf_add_quadratic_seeds(eqf_structure_list *out, const eqf_structure *source, size_t state,
                                   eqf_arena *arena);

/* The best explicit equations of each selector of the archive. */
eqf_status eqf_add_archive_seeds(eqf_structure_list *out, const eqf_data_subset *subset, const eqf_archive *archive,
                                 eqf_arena *arena);

/* The known equations, completed by linear terms. An output that they omit gets an equation of `order`. */
eqf_status eqf_add_known_seed(eqf_structure_list *out, const eqf_data_subset *subset, const eqf_model *known, int order,
                              eqf_arena *arena);

#endif
