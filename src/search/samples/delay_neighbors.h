/* Neighbors of a delay equation's term set, which a regression at an inexact lag ranks too low. Their terms are in
 * `dictionary`, and their costs are those of `set`. */
#ifndef EQF_SEARCH_SAMPLES_DELAY_NEIGHBORS_H
#define EQF_SEARCH_SAMPLES_DELAY_NEIGHBORS_H

#include "search/samples/sample_regression.h"

/* Replaces term `index` by each variable that it reads, with the least-squares coefficient. */
eqf_status eqf_list_linearizations(eqf_term_sets *out, const eqf_term_set *set, size_t index,
                                   const eqf_dictionary *dictionary, const eqf_sample_table *table, eqf_arena *arena);

/* Adds the present value of each delayed field that `set` reads, with the coefficient 0. An error of the lag imitates
 * that term. */
eqf_status eqf_list_undelayed_extensions(eqf_term_sets *out, const eqf_term_set *set, const eqf_dictionary *dictionary,
                                         const eqf_sample_table *table, eqf_arena *arena);

#endif
