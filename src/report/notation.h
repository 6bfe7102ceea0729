/* Table-driven formatting of expressions in other languages. */
#ifndef EQF_REPORT_NOTATION_H
#define EQF_REPORT_NOTATION_H

#include "model/vector_terms.h"

typedef struct {
    const char *plus, *minus, *negative, *times;
    const char *parentheses, *root; /* format strings with one %s */
    const char *power, *fraction;   /* format strings with two */
    const char *delay;              /* a format string for the operand and the time `t - lag`; NULL in generated code */
    /* Format strings by eqf_vector_operator, for the vector's components if it has any, and then the operand. */
    const char *vector_terms[EQF_ADVECTION + 1];
    const eqf_variables *variables; /* NULL writes vector terms out */
    bool encloses_base, encloses_exponent,
        encloses_fraction; /* the format delimits that operand, so it needs no parentheses */
    int digits; /* precision of numbers without an interval; 0 prints all numbers at full precision, for code */
    /* Reformats a non-negative number from printf syntax. NULL leaves it unchanged. */
    const char *(*format_number)(const char *text, eqf_arena *arena);
    /* `arguments` are joined by commas. */
    const char *(*format_call)(const char *function, const char *arguments, eqf_arena *arena);
    const char *(*format_symbol)(const void *context, const char *name, eqf_arena *arena);
    const void *context;
} eqf_notation;

const char *eqf_format_in_notation(const eqf_expr *e, const eqf_notation *notation, eqf_arena *arena);

/* Formats `t - lag`. */
const char *eqf_format_delayed_time(const eqf_expr *lag, const eqf_notation *notation, eqf_arena *arena);

/* The white noise that multiplies the diffusion of an equation. */
const eqf_expr *eqf_create_noise_symbol(const eqf_equation *equation, eqf_arena *arena);

/* Formats the signed terms of the right-hand side, at least one, in the model's order and with the diffusion term last;
 * their concatenation is the full expression. If notation->digits > 0, each coefficient is rounded to its confidence
 * interval. */
eqf_status eqf_format_terms_in_notation(eqf_strings *out, const eqf_equation *equation, const eqf_notation *notation,
                                        eqf_arena *arena);

/* For each of the equation's terms: NULL, unless it is part of a Laplacian, divergence or advection term whose
 * coefficients are equal. The first part then gets that term's text, and the others get "". */
eqf_status eqf_format_vector_terms(const char ***out, const eqf_equation *equation, const eqf_notation *notation,
                                   eqf_arena *arena);

/* Joins `fragments` into lines of at most `width` characters where possible, separated by `line_break`. */
const char *eqf_wrap_lines(eqf_strings fragments, size_t width, const char *line_break, eqf_arena *arena);

/* For a web page. */
extern const eqf_notation eqf_html_notation;
/* Derivatives of the variables' fields are written as fractions, or with the nabla operator. */
eqf_notation eqf_create_latex_notation(const eqf_variables *variables);

#endif
