/* The grammar's operators as the tree search applies them: their symmetries decide which inner constants are free. */
#ifndef EQF_SEARCH_TREES_OPERATORS_H
#define EQF_SEARCH_TREES_OPERATORS_H

#include "expr/grammar.h"

enum {
    EQF_OPERATOR_HOMOGENEOUS = 1, /* the outer coefficient absorbs the argument's scale */
    EQF_OPERATOR_PARITY = 2,      /* it absorbs the argument's sign */
    EQF_OPERATOR_NO_OFFSET = 4,   /* it, or another operator, absorbs a constant added to the argument */
    EQF_OPERATOR_PERIODIC = 8,
    EQF_OPERATOR_NONSMOOTH = 16,   /* at zero, which the argument must cross */
    EQF_OPERATOR_UNIT_OFFSET = 32, /* a constant added to the argument can be scaled to 1 */
};

typedef struct {
    const char *name;
    unsigned traits;
    double exponent; /* of a power; NaN if it is free, and 0 for a function */
    double length;   /* -log of its probability among the operators */
} eqf_tree_operator;

typedef struct {
    eqf_tree_operator *items;
    size_t count;
} eqf_tree_operator_list;

/* The operators of one argument among `names`, or among the grammar's if there is no name. */
eqf_status eqf_list_tree_operators(eqf_tree_operator_list *out, eqf_strings names, const eqf_grammar *grammar,
                                   eqf_arena *arena);

/* The operator of a call, or NULL if the list lacks it. */
const eqf_tree_operator *eqf_find_tree_operator(const eqf_tree_operator_list *operators, const eqf_expr *call);
const eqf_tree_operator *eqf_find_named_operator(const eqf_tree_operator_list *operators, const char *name);

/* Bit i is set if e has a call of operator i. */
unsigned eqf_get_operator_mask(const eqf_expr *e, const eqf_tree_operator_list *operators);

/* `exponent` is used only if the operator's is free. */
const eqf_expr *eqf_apply_tree_operator(const eqf_tree_operator *op, const eqf_expr *argument, const eqf_expr *exponent,
                                        eqf_arena *arena);

#endif
