#include "search/trees/operators.h"

/* A function that is not listed has no symmetry. */
static const eqf_tree_operator known_operators[] = {
    {"reciprocal", EQF_OPERATOR_HOMOGENEOUS, -1, 0},
    {"sqrt", EQF_OPERATOR_HOMOGENEOUS, 0.5, 0},
    {"power", EQF_OPERATOR_HOMOGENEOUS, NAN, 0},
    {"abs", EQF_OPERATOR_HOMOGENEOUS | EQF_OPERATOR_PARITY | EQF_OPERATOR_NONSMOOTH, 0, 0},
    {"sign", EQF_OPERATOR_HOMOGENEOUS | EQF_OPERATOR_PARITY | EQF_OPERATOR_NONSMOOTH, 0, 0},
    {"sin", EQF_OPERATOR_PARITY | EQF_OPERATOR_PERIODIC, 0, 0},
    {"cos", EQF_OPERATOR_PARITY | EQF_OPERATOR_PERIODIC | EQF_OPERATOR_NO_OFFSET, 0, 0},
    {"exp", EQF_OPERATOR_NO_OFFSET, 0, 0},
    {"log", EQF_OPERATOR_UNIT_OFFSET, 0, 0},
    {"tanh", EQF_OPERATOR_PARITY, 0, 0},
    {"atan", EQF_OPERATOR_PARITY, 0, 0},
    {"erf", EQF_OPERATOR_PARITY, 0, 0},
    {"sinh", EQF_OPERATOR_PARITY, 0, 0},
    {"cosh", EQF_OPERATOR_PARITY, 0, 0},
};

static double get_operator_length(const char *name, const eqf_grammar *grammar)
{
    for (size_t i = 0; i < grammar->operator_count; i++)
        if (!strcmp(grammar->operators[i].name, name))
            return -log(grammar->operators[i].probability);
    return get_operator_length("other", grammar);
}

eqf_status eqf_list_tree_operators(eqf_tree_operator_list *out, eqf_strings names, const eqf_grammar *grammar,
                                   eqf_arena *arena)
{
    const eqf_tree_operator_list known = {(eqf_tree_operator *)known_operators, EQF_COUNT(known_operators)};
    *out = (eqf_tree_operator_list){0};
    for (size_t i = 0; i < (names.count ? names.count : grammar->operator_count); i++) {
        const char *name = names.count ? names.items[i] : grammar->operators[i].name;
        const eqf_tree_operator *entry = eqf_find_named_operator(&known, name);
        const eqf_function *function = eqf_find_function(name);
        eqf_tree_operator op = entry ? *entry : (eqf_tree_operator){.name = name};
        op.length = get_operator_length(name, grammar);
        if (entry || (function && function->arity == 1))
            EQF_PUSH(out->items, out->count, arena, op);
    }
    return EQF_OK;
}

const eqf_tree_operator *eqf_find_named_operator(const eqf_tree_operator_list *operators, const char *name)
{
    for (size_t i = 0; i < operators->count; i++)
        if (!strcmp(operators->items[i].name, name))
            return &operators->items[i];
    return NULL;
}

const eqf_tree_operator *eqf_find_tree_operator(const eqf_tree_operator_list *operators, const eqf_expr *call)
{
    if (call->kind == EQF_CALL)
        return eqf_find_named_operator(operators, call->function->name);
    double exponent = call->args[1]->kind == EQF_NUMBER ? call->args[1]->value : NAN;
    return eqf_find_named_operator(operators, exponent == floor(exponent)           ? "reciprocal"
                                              : 2 * exponent == floor(2 * exponent) ? "sqrt"
                                                                                    : "power");
}

unsigned eqf_get_operator_mask(const eqf_expr *e, const eqf_tree_operator_list *operators)
{
    const eqf_tree_operator *op = eqf_is_operator_call(e) ? eqf_find_tree_operator(operators, e) : NULL;
    unsigned mask = op ? 1U << (op - operators->items) : 0;
    for (size_t i = 0; i < e->count; i++)
        mask |= eqf_get_operator_mask(e->args[i], operators);
    return mask;
}

const eqf_expr *eqf_apply_tree_operator(const eqf_tree_operator *op, const eqf_expr *argument, const eqf_expr *exponent,
                                        eqf_arena *arena)
{
    if (op->exponent == 0)
        return eqf_call_builtin(op->name, argument, arena);
    return isnan(op->exponent) ? eqf_pow(argument, exponent, arena) : eqf_pow_number(argument, op->exponent, arena);
}
