/* A recursive-descent parser for SymPy's syntax. */
#include "base/number.h"
#include "expr/expr.h"

#include <ctype.h>

enum { MAX_NESTING_DEPTH = 200, MAX_TEXT_LENGTH = 1 << 20 };

typedef struct {
    const char *text, *cursor, *end;
    int depth;
    eqf_arena *arena;
    const eqf_function *(*lookup)(const void *context, const char *name); /* or NULL */
    const void *context;
} parser;

static eqf_status report_syntax_error(const parser *p, const char *cause)
{
    return EQF_FAIL(EQF_BAD_INPUT, "%s at character %td of '%.200s'", cause, p->cursor - p->text + 1, p->text);
}

static bool accept_token(parser *p, const char *token)
{
    while (isspace((unsigned char)*p->cursor))
        p->cursor++;
    bool is_match = !strncmp(p->cursor, token, strlen(token));
    p->cursor += is_match ? strlen(token) : 0;
    return is_match;
}

/* Non-ASCII bytes count as letters, so that UTF-8 identifiers are accepted. */
static bool is_letter(char c)
{
    return (unsigned char)c >= 0x80 || isalpha((unsigned char)c) || c == '_';
}

static eqf_status parse_sum(const eqf_expr **out, parser *p);

static eqf_status parse_parenthesized(const eqf_expr **out, parser *p)
{
    EQF_TRY(parse_sum(out, p));
    return accept_token(p, ")") ? EQF_OK : report_syntax_error(p, "expected ')'");
}

static const eqf_function *find_function_by_alias(const char *name)
{
    static const char *const aliases[] = {"Abs", "ln", "min", "max"}, *const names[] = {"abs", "log", "Min", "Max"};
    size_t index = eqf_find_string(aliases, EQF_COUNT(aliases), name);
    if (!strcmp(name, eqf_neighbors_function.name))
        return &eqf_neighbors_function;
    return eqf_find_function(index < EQF_COUNT(names) ? names[index] : name);
}

/* Min and Max take two or more arguments, and nest from the left. */
static eqf_status parse_arguments(const eqf_expr **out, parser *p, const eqf_function *function)
{
    const eqf_expr *args[2];
    EQF_TRY(parse_sum(&args[0], p));
    int depth = p->depth;
    int max_depth = eqf_find_function(function->name) ? MAX_NESTING_DEPTH : depth;
    for (; function->arity == 2 && depth <= max_depth && accept_token(p, ","); depth++) {
        EQF_TRY(parse_sum(&args[1], p));
        args[0] = eqf_call(function, args, p->arena);
    }
    if (function->arity == 2 && depth == p->depth)
        return report_syntax_error(p, "expected ','");
    *out = function->arity == 1 ? eqf_call(function, args, p->arena) : args[0];
    return accept_token(p, ")") ? EQF_OK : report_syntax_error(p, "expected ')'");
}

/* The nonzero lag in `t - lag`, or NULL if the argument has another form. */
static const eqf_expr *extract_lag(const eqf_expr *argument, eqf_arena *arena)
{
    const eqf_expr *lag = eqf_number(0, arena);
    size_t time_count = 0;
    for (size_t i = 0; i < eqf_count_summands(argument); i++) {
        const eqf_expr *summand = eqf_get_summand(argument, i);
        if (summand->kind == EQF_SYMBOL && !strcmp(summand->name, "t"))
            time_count++;
        else
            lag = eqf_sub(lag, summand, arena);
    }
    return time_count && !eqf_is_number(lag, 0) && !eqf_has_symbol(lag, "t") ? lag : NULL;
}

static eqf_status parse_name(const eqf_expr **out, parser *p)
{
    const char *start = p->cursor;
    while (is_letter(*p->cursor) || isdigit((unsigned char)*p->cursor))
        p->cursor++;
    const char *name = eqf_format(p->arena, "%.*s", (int)(p->cursor - start), start);
    if (!accept_token(p, "(")) {
        *out = strcmp(name, "pi") ? eqf_symbol(name, p->arena) : eqf_number(M_PI, p->arena);
        return EQF_OK;
    }
    const eqf_function *function = find_function_by_alias(name);
    if (!function && p->lookup)
        function = p->lookup(p->context, name);
    if (function)
        return parse_arguments(out, p, function);
    const eqf_expr *argument;
    eqf_status status = parse_parenthesized(&argument, p);
    if (!strcmp(name, "sqrt") || !strcmp(name, "noise")) {
        EQF_TRY(status);
        *out = *name == 's' ? eqf_pow_number(argument, 0.5, p->arena)
                            : eqf_mul(argument, eqf_symbol(EQF_WHITE_NOISE, p->arena), p->arena);
        return EQF_OK;
    }
    const eqf_expr *lag = status == EQF_OK ? extract_lag(argument, p->arena) : NULL;
    if (!lag) {
        p->cursor = start;
        return report_syntax_error(p, eqf_format(p->arena, "unknown function '%.40s'", name));
    }
    *out = eqf_call(&eqf_delay_function, (const eqf_expr *[]){eqf_symbol(name, p->arena), lag}, p->arena);
    return EQF_OK;
}

static eqf_status parse_atom(const eqf_expr **out, parser *p)
{
    if (accept_token(p, "("))
        return parse_parenthesized(out, p);
    if (is_letter(*p->cursor))
        return parse_name(out, p);
    double value;
    const char *end = eqf_parse_double(&value, p->cursor, p->end);
    if (end == p->cursor)
        return report_syntax_error(p, "expected a number, a name or '('");
    p->cursor = end;
    *out = eqf_number(value, p->arena);
    return EQF_OK;
}

static eqf_status parse_factor(const eqf_expr **out, parser *p)
{
    if (++p->depth > MAX_NESTING_DEPTH)
        return report_syntax_error(
            p, eqf_format(p->arena, "nested deeper than the limit of %d levels", MAX_NESTING_DEPTH));
    bool is_negative = accept_token(p, "-");
    if (is_negative || accept_token(p, "+")) {
        EQF_TRY(parse_factor(out, p));
        *out = eqf_scale(is_negative ? -1 : 1, *out, p->arena);
    } else {
        EQF_TRY(parse_atom(out, p));
        if (accept_token(p, "**") || accept_token(p, "^")) {
            const eqf_expr *exponent;
            EQF_TRY(parse_factor(&exponent, p));
            *out = eqf_pow(*out, exponent, p->arena);
        }
    }
    p->depth--;
    return EQF_OK;
}

static eqf_status parse_product(const eqf_expr **out, parser *p)
{
    const eqf_expr **factors = NULL;
    size_t count = 0;
    double divisor = 1; /* accumulated separately, so that 3/10 is rounded once */
    for (bool is_divisor = false, has_next = true; has_next;
         has_next = accept_token(p, "*") || (is_divisor = accept_token(p, "/"))) {
        const eqf_expr *factor;
        EQF_TRY(parse_factor(&factor, p));
        if (is_divisor && factor->kind == EQF_NUMBER)
            divisor *= factor->value;
        else
            EQF_PUSH(factors, count, p->arena, is_divisor ? eqf_pow_number(factor, -1, p->arena) : factor);
        is_divisor = false;
    }
    double value;
    const eqf_expr *body = eqf_split_factor(&value, eqf_product(factors, count, p->arena), p->arena);
    *out = eqf_scale(value / divisor, body, p->arena);
    return EQF_OK;
}

static eqf_status parse_sum(const eqf_expr **out, parser *p)
{
    const eqf_expr **terms = NULL;
    size_t count = 0;
    for (bool is_subtracted = false, has_next = true; has_next;
         has_next = accept_token(p, "+") || (is_subtracted = accept_token(p, "-"))) {
        const eqf_expr *term;
        EQF_TRY(parse_product(&term, p));
        EQF_PUSH(terms, count, p->arena, eqf_scale(is_subtracted ? -1 : 1, term, p->arena));
        is_subtracted = false;
    }
    *out = eqf_sum(terms, count, p->arena);
    return EQF_OK;
}

eqf_status eqf_parse_expr(const eqf_expr **out, const char *text, eqf_arena *arena)
{
    return eqf_parse_with_functions(out, text, NULL, NULL, arena);
}

eqf_status eqf_parse_with_functions(const eqf_expr **out, const char *text,
                                    const eqf_function *(*lookup)(const void *context, const char *name),
                                    const void *context, eqf_arena *arena)
{
    parser p = {text, text, text + strlen(text), 0, arena, lookup, context};
    if (p.end - text > MAX_TEXT_LENGTH)
        return EQF_FAIL(EQF_BAD_INPUT, "an expression is longer than the limit of %d characters", MAX_TEXT_LENGTH);
    EQF_TRY(parse_sum(out, &p));
    if (*p.cursor)
        return report_syntax_error(&p, "expected an operator such as '*'");
    EQF_TRY(EQF_CHECK_ARENA(arena));
    return eqf_is_finite_expr(*out) ? EQF_OK
                                    : EQF_FAIL(EQF_BAD_INPUT, "'%.200s' contains a number that is not finite", text);
}
