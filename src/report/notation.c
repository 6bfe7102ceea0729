#include "report/notation.h"

#include "base/escape.h"
#include "report/rounding.h"

static const char *format_number(const char *text, const eqf_notation *notation, eqf_arena *arena)
{
    return notation->format_number ? notation->format_number(text, arena) : text;
}

static const char *format_magnitude(double value, const eqf_notation *notation, eqf_arena *arena)
{
    return eqf_print_number(fabs(value), notation->digits, arena);
}

static const char *format_operand(const eqf_expr *e, const eqf_notation *notation, eqf_arena *arena)
{
    bool is_atom = e->kind == EQF_SYMBOL || e->kind == EQF_CALL || (e->kind == EQF_NUMBER && e->value >= 0);
    return eqf_format(arena, is_atom ? "%s" : notation->parentheses, eqf_format_in_notation(e, notation, arena));
}

static const char *format_power(const eqf_expr *base, const eqf_expr *exponent, const eqf_notation *notation,
                                eqf_arena *arena)
{
    if (eqf_is_number(exponent, 0.5))
        return eqf_format(arena, notation->root, eqf_format_in_notation(base, notation, arena));
    if (eqf_is_number(exponent, 1))
        return format_operand(base, notation, arena);
    const char *base_text = (notation->encloses_base ? eqf_format_in_notation : format_operand)(base, notation, arena);
    /* In typeset output, the exponent would appear to bind to the last part of a fraction or of 2 x 10^-7. */
    if (notation->digits && base->kind != EQF_CALL &&
        (!strncmp(base_text, "\\frac", 5) || (base->kind == EQF_NUMBER && strchr(base_text, ' '))))
        base_text = eqf_format(arena, notation->parentheses, base_text);
    bool is_integer =
        exponent->kind == EQF_NUMBER && exponent->value == floor(exponent->value) && exponent->value < 1e6;
    const char *exponent_text =
        is_integer ? format_magnitude(exponent->value, notation, arena)
                   : (notation->encloses_exponent ? eqf_format_in_notation : format_operand)(exponent, notation, arena);
    return eqf_format(arena, notation->power, base_text, exponent_text);
}

/* `coefficient` is NULL, or the text of a positive number that multiplies the factors. */
static const char *format_product(const char *coefficient, const eqf_expr *const *factors, size_t count,
                                  const eqf_notation *notation, eqf_arena *arena)
{
    const char **numerator_factors = eqf_alloc(arena, count + 1, sizeof *numerator_factors),
               **denominator_factors = eqf_alloc(arena, count, sizeof *denominator_factors);
    if (!numerator_factors || !denominator_factors)
        return "";
    size_t numerator_count = 0, denominator_count = 0;
    const eqf_expr *divisor = NULL;
    if (coefficient)
        numerator_factors[numerator_count++] = format_number(coefficient, notation, arena);
    for (size_t i = 0; i < count; i++) {
        const eqf_expr *e = factors[i];
        if (e->kind != EQF_POWER)
            numerator_factors[numerator_count++] = format_operand(e, notation, arena);
        else if (e->args[1]->kind == EQF_NUMBER && e->args[1]->value < 0)
            denominator_factors[denominator_count++] =
                format_power((divisor = e)->args[0], eqf_scale(-1, e->args[1], arena), notation, arena);
        else
            numerator_factors[numerator_count++] = format_power(e->args[0], e->args[1], notation, arena);
    }
    const char *numerator = numerator_count
                                ? eqf_join_strings(numerator_factors, numerator_count, notation->times, arena)
                                : format_number("1", notation, arena);
    const char *denominator = eqf_join_strings(denominator_factors, denominator_count, notation->times, arena);
    if (denominator_count == 1 && notation->encloses_fraction && eqf_is_number(divisor->args[1], -1))
        denominator = eqf_format_in_notation(divisor->args[0], notation, arena);
    else if (denominator_count > 1 && !notation->encloses_fraction)
        denominator = eqf_format(arena, notation->parentheses, denominator);
    return denominator_count ? eqf_format(arena, notation->fraction, numerator, denominator) : numerator;
}

static const char *format_signed_term(double factor, double error, const eqf_expr *e, bool is_first,
                                      const eqf_notation *notation, eqf_arena *arena)
{
    double inner_factor;
    const eqf_expr *body = eqf_split_factor(&inner_factor, e, arena);
    double value = factor * inner_factor;
    const char *number = notation->digits && error > 0
                             ? eqf_format_estimate(fabs(value), error * fabs(inner_factor), arena)
                             : format_magnitude(value, notation, arena);
    const char *sign = value < 0 ? (is_first ? notation->negative : notation->minus) : is_first ? "" : notation->plus;
    bool is_product = body->kind == EQF_PRODUCT;
    size_t count = is_product ? body->count : body->kind != EQF_NUMBER;
    return eqf_format(
        arena, "%s%s", sign,
        format_product(strcmp(number, "1") ? number : NULL, is_product ? body->args : &body, count, notation, arena));
}

const char *eqf_format_delayed_time(const eqf_expr *lag, const eqf_notation *notation, eqf_arena *arena)
{
    const char *text = notation->format_symbol(notation->context, "t", arena);
    for (size_t i = 0; i < eqf_count_summands(lag); i++)
        text = eqf_format(arena, "%s%s", text,
                          format_signed_term(-1, NAN, eqf_get_summand(lag, i), false, notation, arena));
    return text;
}

static const char *format_call(const eqf_expr *e, const eqf_notation *notation, eqf_arena *arena)
{
    if (e->function == &eqf_delay_function)
        return eqf_format(arena, notation->delay, format_operand(e->args[0], notation, arena),
                          eqf_format_delayed_time(e->args[1], notation, arena));
    const char *arguments = eqf_format_in_notation(e->args[0], notation, arena);
    for (size_t i = 1; i < e->count; i++)
        arguments = eqf_format(arena, "%s, %s", arguments, eqf_format_in_notation(e->args[i], notation, arena));
    if (eqf_get_spline_function(e))
        return eqf_format(arena, "%s%s", notation->format_symbol(notation->context, e->function->name, arena),
                          eqf_format(arena, notation->parentheses, arguments));
    return notation->format_call(e->function->name, arguments, arena);
}

const eqf_expr *eqf_create_noise_symbol(const eqf_equation *equation, eqf_arena *arena)
{
    return eqf_symbol(eqf_format(arena, "ξ_%s", equation->field), arena);
}

const char *eqf_format_in_notation(const eqf_expr *e, const eqf_notation *notation, eqf_arena *arena)
{
    if (e->kind == EQF_SYMBOL)
        return notation->format_symbol(notation->context, e->name, arena);
    if (e->kind == EQF_CALL)
        return format_call(e, notation, arena);
    if (e->kind != EQF_SUM)
        return format_signed_term(1, NAN, e, true, notation, arena);
    eqf_strings terms;
    eqf_status status = eqf_format_terms_in_notation(&terms, &(eqf_equation){.rhs = e}, notation, arena);
    return status == EQF_OK ? eqf_join_strings(terms.items, terms.count, "", arena) : "";
}

static const char *format_vector_term(const eqf_vector_term *group, size_t dimension, const eqf_notation *notation,
                                      eqf_arena *arena)
{
    const char *const *fields = notation->variables->fields;
    const char *names[EQF_MAX_AXES],
        *operand = notation->format_symbol(notation->context, fields[group->operand], arena);
    for (size_t k = 0; k < dimension; k++)
        names[k] = notation->format_symbol(notation->context, fields[group->components[k]], arena);
    return eqf_format(arena, notation->vector_terms[group->kind],
                      group->kind == EQF_LAPLACIAN ? operand : eqf_join_strings(names, dimension, ", ", arena),
                      operand);
}

eqf_status eqf_format_vector_terms(const char ***out, const eqf_equation *equation, const eqf_notation *notation,
                                   eqf_arena *arena)
{
    eqf_vector_terms groups;
    EQF_ALLOC(*out, equation->term_count, arena);
    if (!notation->variables || !equation->terms)
        return EQF_OK;
    EQF_TRY(eqf_find_vector_terms(&groups, equation, notation->variables, arena));
    for (size_t i = 0; i < groups.count; i++) {
        const size_t *terms = groups.items[i].terms;
        size_t first = terms[0];
        bool is_tied = true;
        for (size_t k = 1; k < groups.dimension; k++)
            is_tied &= equation->terms[terms[k]].coefficient == equation->terms[first].coefficient,
                first = EQF_MIN(first, terms[k]);
        for (size_t k = 0; is_tied && k < groups.dimension; k++)
            (*out)[terms[k]] =
                terms[k] == first ? format_vector_term(&groups.items[i], groups.dimension, notation, arena) : "";
    }
    return EQF_OK;
}

static const char *format_verbatim(const void *context, const char *name, eqf_arena *arena)
{
    (void)name, (void)arena;
    return context;
}

eqf_status eqf_format_terms_in_notation(eqf_strings *out, const eqf_equation *equation, const eqf_notation *notation,
                                        eqf_arena *arena)
{
    *out = (eqf_strings){0};
    size_t count = equation->term_count ? equation->term_count : eqf_count_summands(equation->rhs);
    const char **vector_terms;
    EQF_TRY(eqf_format_vector_terms(&vector_terms, equation, notation, arena));
    for (size_t i = 0; i < count; i++) {
        const char *vector_term = equation->term_count ? vector_terms[i] : NULL;
        eqf_notation term_notation = *notation;
        eqf_model_term term =
            equation->term_count
                ? equation->terms[i]
                : (eqf_model_term){.term = eqf_get_summand(equation->rhs, i), .coefficient = 1, .standard_error = NAN};
        if (vector_term)
            term.term = eqf_symbol("#", arena), term_notation.format_symbol = format_verbatim,
            term_notation.context = vector_term;
        if (!vector_term || *vector_term)
            EQF_PUSH(out->items, out->count, arena,
                     format_signed_term(term.coefficient, term.standard_error, term.term, !i, &term_notation, arena));
    }
    if (equation->diffusion) {
        const eqf_expr *term = eqf_mul(equation->diffusion, eqf_create_noise_symbol(equation, arena), arena);
        EQF_PUSH(out->items, out->count, arena, format_signed_term(1, NAN, term, !count, notation, arena));
        count++;
    }
    if (equation->is_incomplete)
        EQF_PUSH(out->items, out->count, arena, eqf_format(arena, "%s...", count ? notation->plus : ""));
    if (!out->count)
        EQF_PUSH(out->items, out->count, arena, format_number("0", notation, arena));
    return EQF_CHECK_ARENA(arena);
}

const char *eqf_wrap_lines(eqf_strings fragments, size_t width, const char *line_break, eqf_arena *arena)
{
    const char **wrapped = eqf_alloc(arena, fragments.count, sizeof *wrapped);
    if (!wrapped)
        return "";
    for (size_t i = 0, column = 0; i < fragments.count; i++) {
        size_t length = eqf_count_code_points(fragments.items[i]);
        bool needs_break = i && column + length > width;
        wrapped[i] = needs_break ? eqf_format(arena, "%s%s", line_break, fragments.items[i]) : fragments.items[i];
        column = length + (needs_break ? 0 : column);
    }
    return eqf_join_strings(wrapped, fragments.count, "", arena);
}
