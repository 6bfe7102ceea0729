/* Polynomial observables of an ODE. */
#ifndef EQF_SEARCH_KOOPMAN_OBSERVABLE_BASIS_H
#define EQF_SEARCH_KOOPMAN_OBSERVABLE_BASIS_H

#include "data/dataset.h"

typedef struct {
    const eqf_expr **items;
    size_t count;
} eqf_observable_basis;

/* Each state, then each nonconstant input, as (field - mean) / stddev. */
eqf_status eqf_standardize_fields(eqf_observable_basis *out, const eqf_dataset *data, eqf_arena *arena);

/* The monomials in `fields` of degree 1 to `degree`, then the constant. */
eqf_status eqf_build_polynomial_basis(eqf_observable_basis *out, const eqf_observable_basis *fields, int degree,
                                      eqf_arena *arena);

#endif
