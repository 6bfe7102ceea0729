/* Jet variables: field derivatives as symbols. `u_txx` is u differentiated once in t and twice in x. */
#ifndef EQF_EXPR_JET_H
#define EQF_EXPR_JET_H

#include "expr/expr.h"

enum { EQF_MAX_AXES = 4, EQF_MAX_DERIVATIVE_ORDER = 6 };

/* The dependent and independent variables. Any other symbol is a parameter. */
typedef struct {
    const char *const *fields;
    size_t field_count;
    char axes[EQF_MAX_AXES + 1]; /* 't', then the letters of the space axes in order, from "xyz" */
} eqf_variables;

/* Multi-index: the derivative order along each axis. */
typedef struct {
    uint8_t by_axis[EQF_MAX_AXES];
} eqf_multi_index;

typedef struct {
    size_t field;
    eqf_multi_index orders;
} eqf_jet;

static inline int eqf_get_total_order(eqf_multi_index o)
{
    return o.by_axis[0] + o.by_axis[1] + o.by_axis[2] + o.by_axis[3];
}

static inline int eqf_get_spatial_order(eqf_multi_index o)
{
    return eqf_get_total_order(o) - o.by_axis[0];
}

static inline bool eqf_is_equal_multi_index(eqf_multi_index a, eqf_multi_index b)
{
    return !memcmp(&a, &b, sizeof a);
}

/* False unless the symbol is a field or one of its derivatives. An exact field name takes precedence over a suffix. */
bool eqf_parse_jet(eqf_jet *out, const char *symbol, const eqf_variables *variables);
/* Returns the axis index of a coordinate symbol, or -1. */
int eqf_parse_axis_symbol(const char *symbol, const eqf_variables *variables);
const char *eqf_format_jet_name(eqf_jet jet, const eqf_variables *variables, eqf_arena *arena);
const eqf_expr *eqf_create_jet_symbol(eqf_jet jet, const eqf_variables *variables, eqf_arena *arena);

/* Whether e contains `field` or one of its derivatives. */
#define EQF_ANY_FIELD SIZE_MAX
bool eqf_has_field(const eqf_expr *e, size_t field, const eqf_variables *variables);
/* Whether e contains any field or coordinate. */
bool eqf_has_variable(const eqf_expr *e, const eqf_variables *variables);
/* Raises max_orders to the derivative orders that occur in e. */
void eqf_update_max_orders(eqf_multi_index *max_orders, const eqf_expr *e, const eqf_variables *variables);
eqf_multi_index eqf_get_max_orders(const eqf_expr *e, const eqf_variables *variables);

/* The total derivative, by the chain rule through every field. */
eqf_status eqf_compute_total_derivative(const eqf_expr **out, const eqf_expr *e, eqf_multi_index orders,
                                        const eqf_variables *variables, eqf_arena *arena);
/* Substitutes `value` for `target` (a field or its time derivative), and likewise for their derivatives. */
eqf_status eqf_replace_field(const eqf_expr **e, eqf_jet target, const eqf_expr *value, const eqf_variables *variables,
                             eqf_arena *arena);
/* Sorts each derivative suffix in axis order, so that u_yx becomes u_xy. */
eqf_status eqf_canonicalize_jets(const eqf_expr **out, const eqf_expr *e, const eqf_variables *variables,
                                 eqf_arena *arena);

#endif
