/* Initial guesses for the frequency of a sinusoid in time or space. */
#ifndef EQF_SEARCH_GROWTH_PERIODOGRAM_H
#define EQF_SEARCH_GROWTH_PERIODOGRAM_H

#include "search/growth/term_set.h"

/* The last parameter of term_set is the frequency, and the terms from first_term on are the sinusoids. Sets the initial
 * guesses and the frequency's upper bound. `range` is the extent of the coordinate `axis`. */
eqf_status eqf_find_frequencies(eqf_parametric_term_set *term_set, size_t first_term, const char *axis, double range,
                                const eqf_screening_problem *problem);

#endif
