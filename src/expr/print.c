/* Printing in SymPy's syntax. */
#include "base/number.h"
#include "expr/expr.h"

const char *eqf_print_number(double value, int digits, eqf_arena *arena)
{
    char text[40];
    for (int precision = digits ? digits : 15; precision <= 17; precision++) {
        double parsed = NAN;
        int length = snprintf(text, sizeof text, "%.*g", precision, value);
        eqf_parse_double(&parsed, text, text + length);
        if (digits || parsed == value)
            break;
    }
    return eqf_format(arena, "%s", text);
}

static bool is_divisor(const eqf_expr *e)
{
    return e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER && e->args[1]->value < 0;
}

static const char *print_operand(const eqf_expr *e, int digits, eqf_arena *arena)
{
    bool is_atom = e->kind == EQF_SYMBOL || e->kind == EQF_CALL || (e->kind == EQF_NUMBER && e->value >= 0);
    return eqf_format(arena, is_atom ? "%s" : "(%s)", eqf_print_expr(e, digits, arena));
}

static const char *print_power(const eqf_expr *base, const eqf_expr *exponent, int digits, eqf_arena *arena)
{
    if (eqf_is_number(exponent, 0.5))
        return eqf_format(arena, "sqrt(%s)", eqf_print_expr(base, digits, arena));
    if (eqf_is_number(exponent, 1))
        return print_operand(base, digits, arena);
    return eqf_format(arena, "%s**%s", print_operand(base, digits, arena), print_operand(exponent, digits, arena));
}

static const char *print_product(double value, const eqf_expr *const *factors, size_t count, int digits,
                                 eqf_arena *arena)
{
    const char **numerator = eqf_alloc(arena, count + 1, sizeof *numerator),
               **denominator = eqf_alloc(arena, count, sizeof *denominator);
    if (!numerator || !denominator)
        return "";
    size_t numerator_count = 0, denominator_count = 0;
    if (fabs(value) != 1)
        numerator[numerator_count++] = eqf_print_number(fabs(value), digits, arena);
    for (size_t i = 0; i < count; i++) {
        const eqf_expr *e = factors[i];
        if (is_divisor(e))
            denominator[denominator_count++] = print_power(e->args[0], eqf_scale(-1, e->args[1], arena), digits, arena);
        else
            numerator[numerator_count++] = e->kind == EQF_POWER ? print_power(e->args[0], e->args[1], digits, arena)
                                                                : print_operand(e, digits, arena);
    }
    const char *format = !denominator_count ? "%s%s%s" : denominator_count == 1 ? "%s%s/%s" : "%s%s/(%s)";
    return eqf_format(arena, format, value < 0 ? "-" : "",
                      numerator_count ? eqf_join_strings(numerator, numerator_count, "*", arena) : "1",
                      eqf_join_strings(denominator, denominator_count, "*", arena));
}

static const char *print_list(const eqf_expr *e, int digits, eqf_arena *arena)
{
    const char **items = eqf_alloc(arena, e->count, sizeof *items);
    if (!items)
        return "";
    for (size_t i = 0; i < e->count; i++) {
        const char *item = eqf_print_expr(e->args[i], digits, arena);
        const char *separator = !i ? "" : e->kind == EQF_CALL ? ", " : *item == '-' ? " - " : " + ";
        items[i] = eqf_format(arena, "%s%s", separator, item + (i && e->kind == EQF_SUM && *item == '-'));
    }
    return eqf_join_strings(items, e->count, "", arena);
}

static const char *print_delay(const eqf_expr *e, int digits, eqf_arena *arena)
{
    const char *text = eqf_format(arena, "%s(t", print_operand(e->args[0], digits, arena));
    for (size_t i = 0; i < eqf_count_summands(e->args[1]); i++) {
        const char *summand = eqf_print_expr(eqf_get_summand(e->args[1], i), digits, arena);
        text = eqf_format(arena, "%s %c %s", text, *summand == '-' ? '+' : '-', summand + (*summand == '-'));
    }
    return eqf_format(arena, "%s)", text);
}

const char *eqf_print_expr(const eqf_expr *e, int digits, eqf_arena *arena)
{
    switch (e->kind) {
    case EQF_NUMBER:
        return eqf_print_number(e->value, digits, arena);
    case EQF_SYMBOL:
        return e->name;
    case EQF_CALL:
        if (e->function == &eqf_delay_function)
            return print_delay(e, digits, arena);
        return eqf_format(arena, "%s(%s)", e->function->name, print_list(e, digits, arena));
    case EQF_SUM:
        return print_list(e, digits, arena);
    case EQF_POWER:
        return print_product(1, &e, 1, digits, arena);
    default:
        return print_product(e->value, e->args, e->count, digits, arena);
    }
}
