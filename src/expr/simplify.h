/* The spelling that a person would choose for a term with fitted constants. */
#ifndef EQF_EXPR_SIMPLIFY_H
#define EQF_EXPR_SIMPLIFY_H

#include "expr/expr.h"

/* Equals `e` wherever that is defined. It has no number that a coefficient can absorb, one exponential in each product,
 * no negative power of a symbol in a denominator, a phase within pi/4, and a positive leading coefficient under an even
 * or odd function. */
const eqf_expr *eqf_simplify_expr(const eqf_expr *e, eqf_arena *arena);

#endif
