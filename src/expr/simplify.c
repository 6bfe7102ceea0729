#include "expr/simplify.h"

static bool is_call_of(const eqf_expr *e, const char *name)
{
    return e->kind == EQF_CALL && !strcmp(e->function->name, name);
}

static double get_coefficient(const eqf_expr *e)
{
    return e->kind == EQF_NUMBER || e->kind == EQF_PRODUCT ? e->value : 1;
}

/* Multiplies each summand. */
static const eqf_expr *distribute(const eqf_expr *factor, const eqf_expr *sum, eqf_arena *arena)
{
    const eqf_expr *result = eqf_number(0, arena);
    for (size_t i = 0; i < eqf_count_summands(sum); i++)
        result = eqf_add(result, eqf_mul(factor, eqf_get_summand(sum, i), arena), arena);
    return result;
}

/* e = *offset plus the result. */
static const eqf_expr *split_offset(double *offset, const eqf_expr *e, eqf_arena *arena)
{
    *offset = 0;
    for (size_t i = 0; i < eqf_count_summands(e); i++)
        *offset += eqf_get_summand(e, i)->kind == EQF_NUMBER ? eqf_get_summand(e, i)->value : 0;
    return eqf_sub(e, eqf_number(*offset, arena), arena);
}

/* The coefficient of the first summand that is not a number. */
static double get_leading_coefficient(const eqf_expr *e)
{
    for (size_t i = 0; i < eqf_count_summands(e); i++)
        if (eqf_get_summand(e, i)->kind != EQF_NUMBER)
            return get_coefficient(eqf_get_summand(e, i));
    return 1;
}

/* e = *scale times the result, in which a summand has the coefficient 1 or -1. The scale is positive. */
static const eqf_expr *split_scale(double *scale, const eqf_expr *e, eqf_arena *arena)
{
    const eqf_expr *result = eqf_number(0, arena);
    *scale = fabs(get_leading_coefficient(e));
    for (size_t i = 0; i < eqf_count_summands(e); i++)
        *scale = fabs(get_coefficient(eqf_get_summand(e, i))) == 1 ? 1 : *scale;
    for (size_t i = 0; i < eqf_count_summands(e); i++) { /* a division gives exactly 1 */
        double coefficient;
        const eqf_expr *body = eqf_split_factor(&coefficient, eqf_get_summand(e, i), arena);
        result = eqf_add(result, eqf_scale(coefficient / *scale, body, arena), arena);
    }
    return result;
}

/* The reciprocal of the first negative power of a symbol in a summand, or 1. */
static const eqf_expr *find_inner_denominator(const eqf_expr *sum, eqf_arena *arena)
{
    for (size_t i = 0; i < sum->count; i++)
        for (size_t k = 0; k < eqf_count_factors(sum->args[i]); k++) {
            const eqf_expr *factor = eqf_get_factor(sum->args[i], k);
            if (factor->kind == EQF_POWER && factor->args[0]->kind == EQF_SYMBOL &&
                factor->args[1]->kind == EQF_NUMBER && factor->args[1]->value < 0)
                return eqf_pow_number(factor, -1, arena);
        }
    return eqf_number(1, arena);
}

static const eqf_expr *simplify_power(const eqf_expr *base, double exponent, eqf_arena *arena)
{
    double scale;
    if (is_call_of(base, "exp"))
        return eqf_call_builtin("exp", distribute(eqf_number(exponent, arena), base->args[0], arena), arena);
    if (base->kind == EQF_POWER && eqf_is_number(base->args[1], -1))
        return eqf_pow_number(base->args[0], -exponent, arena);
    const eqf_expr *numerator =
        exponent == -1 && base->kind == EQF_SUM ? find_inner_denominator(base, arena) : eqf_number(1, arena);
    base = split_scale(&scale, distribute(numerator, base, arena), arena);
    return eqf_scale(pow(scale, exponent), eqf_mul(numerator, eqf_pow_number(base, exponent, arena), arena), arena);
}

/* sin(argument + quarter_turns pi/2) */
static const eqf_expr *simplify_sinusoid(const eqf_expr *argument, int quarter_turns, eqf_arena *arena)
{
    double phase;
    argument = split_offset(&phase, argument, arena);
    int turns = (int)fmod(round(phase / M_PI_2), 4) + quarter_turns + 4;
    argument = eqf_add(argument, eqf_number(remainder(phase, M_PI_2), arena), arena);
    return eqf_scale(turns & 2 ? -1 : 1, eqf_call_builtin(turns & 1 ? "cos" : "sin", argument, arena), arena);
}

/* 1 for an even function, -1 for an odd one, and otherwise 0. */
static int get_parity(const eqf_expr *call)
{
    static const char *even[] = {"cos", "cosh", "abs"}, *odd[] = {"sin", "tan", "sinh", "tanh", "atan", "erf", "sign"};
    return eqf_contains_string((eqf_strings){even, EQF_COUNT(even)}, call->function->name) -
           eqf_contains_string((eqf_strings){odd, EQF_COUNT(odd)}, call->function->name);
}

static const eqf_expr *simplify_call(const eqf_expr *call, eqf_arena *arena)
{
    const eqf_expr *argument = call->args[0];
    double factor = 1, number;
    if (get_parity(call) && get_leading_coefficient(argument) < 0)
        argument = distribute(eqf_number(-1, arena), argument, arena), factor = get_parity(call);
    if (is_call_of(call, "sin") || is_call_of(call, "cos"))
        return eqf_scale(factor, simplify_sinusoid(argument, is_call_of(call, "cos"), arena), arena);
    if (is_call_of(call, "abs") || is_call_of(call, "sign")) {
        argument = split_scale(&number, argument, arena);
        factor *= is_call_of(call, "abs") ? number : 1;
    } else if (is_call_of(call, "exp")) {
        const eqf_expr *rest = split_offset(&number, argument, arena);
        if (isnormal(exp(2 * number)))
            argument = rest, factor = exp(number);
    }
    return eqf_scale(factor, eqf_call(call->function, &argument, arena), arena);
}

static const eqf_expr *merge_exponentials(const eqf_expr *product, eqf_arena *arena)
{
    const eqf_expr *argument = eqf_number(0, arena), *result = eqf_number(product->value, arena);
    for (size_t i = 0; i < product->count; i++)
        if (is_call_of(product->args[i], "exp"))
            argument = eqf_add(argument, product->args[i]->args[0], arena);
        else
            result = eqf_mul(result, product->args[i], arena);
    return eqf_mul(result, eqf_call_builtin("exp", argument, arena), arena);
}

const eqf_expr *eqf_simplify_expr(const eqf_expr *e, eqf_arena *arena)
{
    const eqf_expr **args = e->count ? eqf_alloc(arena, e->count, sizeof *args) : NULL;
    if (!args)
        return e;
    for (size_t i = 0; i < e->count; i++)
        args[i] = eqf_simplify_expr(e->args[i], arena);
    e = eqf_rebuild_expr(e, args, arena);
    if (e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER)
        return simplify_power(e->args[0], e->args[1]->value, arena);
    if (e->kind == EQF_CALL && e->count == 1)
        return simplify_call(e, arena);
    return e->kind == EQF_PRODUCT ? merge_exponentials(e, arena) : e;
}
