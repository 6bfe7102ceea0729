/* Mechanical systems M(x) a = f(x, v), whose accelerations a are coupled. */
#ifndef EQF_SEARCH_TREES_MASS_MATRIX_H
#define EQF_SEARCH_TREES_MASS_MATRIX_H

#include "search/method.h"

extern const eqf_search_ops eqf_mass_matrix_search;

#endif
