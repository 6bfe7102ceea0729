/* Finds the groups of terms that form a Laplacian, a divergence or an advection term, whatever their coefficients. */
#ifndef EQF_MODEL_VECTOR_TERMS_H
#define EQF_MODEL_VECTOR_TERMS_H

#include "model/model.h"

typedef enum {
    EQF_LAPLACIAN,  /* c_xx + c_yy */
    EQF_DIVERGENCE, /* u_x + v_y */
    EQF_ADVECTION,  /* u*c_x + v*c_y */
} eqf_vector_operator;

/* The arrays are indexed by space axis, from 0. */
typedef struct {
    eqf_vector_operator kind;
    size_t operand;                      /* the field c */
    size_t components[EQF_MAX_AXES - 1]; /* the fields u and v */
    size_t terms[EQF_MAX_AXES - 1];      /* indices in the equation */
} eqf_vector_term;

typedef struct {
    eqf_vector_term *items;
    size_t count, dimension;
} eqf_vector_terms;

/* No term is in two groups. There are none with fewer than two space axes. */
eqf_status eqf_find_vector_terms(eqf_vector_terms *out, const eqf_equation *equation, const eqf_variables *variables,
                                 eqf_arena *arena);

/* The index of `term` in the equation, or its term_count. */
size_t eqf_find_model_term(const eqf_equation *equation, const eqf_expr *term);

#endif
