/* The poles of a linear system from its sampled inputs and one output, by time-domain vector fitting (Grivet-Talocia).
 * The sampling may be irregular, and each run has its own initial state. */
#ifndef EQF_SEARCH_HIDDEN_VECTOR_FITTING_H
#define EQF_SEARCH_HIDDEN_VECTOR_FITTING_H

#include "search/hidden/subset.h"

#include <complex.h>

typedef struct {
    size_t count;
    double complex values[EQF_MAX_TIME_ORDER]; /* by ascending magnitude; a conjugate follows its pole */
    double squared_error;                      /* of a free run, with direct feedthrough and an offset */
} eqf_poles;

/* out->squared_error is infinite if no fit succeeds. */
eqf_status eqf_fit_poles(eqf_poles *out, const eqf_data_subset *subset, size_t column, size_t order);

/* The coefficients, from the constant on, of the monic polynomial whose roots are all but roots[skipped]. */
void eqf_expand_roots(double complex *out, const double complex *roots, size_t count, size_t skipped);

#endif
