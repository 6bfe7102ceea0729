/* Screening for a system with many states: finds the few terms of each equation among all products and pairwise
 * couplings of the fields, by weak-form orthogonal least squares. It scores no model. */
#ifndef EQF_SEARCH_SPARSE_TERM_SCREENING_H
#define EQF_SEARCH_SPARSE_TERM_SCREENING_H

#include "data/dataset.h"

typedef struct eqf_term_screen eqf_term_screen;

typedef struct {
    const eqf_expr **terms;
    size_t count;
    double explained_fraction; /* of the derivative's weighted sum of squares, noise included */
} eqf_screened_terms;

/* Integrates the terms. Time and memory are quadratic in the field count. */
eqf_status eqf_create_term_screen(eqf_term_screen **out, const eqf_dataset *data, int time_order, eqf_arena *arena);

/* The terms that best explain the time derivative of `field`. Thread-safe; the time is quadratic in the field count. */
eqf_status eqf_screen_terms(eqf_screened_terms *out, const eqf_term_screen *screen, size_t field, eqf_arena *arena);

#endif
