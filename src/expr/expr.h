/* Expression trees. Nodes are immutable, canonical and arena-allocated. Constructors never return NULL: on allocation
 * failure they return NaN and set arena->has_failed (see EQF_CHECK_ARENA). */
#ifndef EQF_EXPR_EXPR_H
#define EQF_EXPR_EXPR_H

#include "base/base.h"

typedef struct eqf_expr eqf_expr;
typedef struct eqf_function eqf_function;

/* A built-in function, or an opaque one such as a spline or a network. */
struct eqf_function {
    const char *name;
    size_t arity;
    void (*apply)(const eqf_function *self, double *out, const double *const *args, size_t count);
    /* The partial derivative of `call` with respect to one argument. */
    const eqf_expr *(*differentiate)(const eqf_expr *call, size_t argument, eqf_arena *arena);
    bool is_entire; /* its power series converges everywhere, so it can be evaluated on noisy samples */
    void *context;
};

typedef enum { EQF_NUMBER, EQF_SYMBOL, EQF_CALL, EQF_SUM, EQF_POWER, EQF_PRODUCT } eqf_expr_kind;

struct eqf_expr {
    eqf_expr_kind kind;
    double value;                 /* a number's value, or a product's numeric factor */
    const char *name;             /* of a symbol */
    const eqf_function *function; /* of a call */
    uint64_t hash;
    size_t count;
    const eqf_expr *args[]; /* sorted terms or factors; base and exponent; a call's arguments */
};

typedef struct {
    const eqf_expr **items;
    size_t count;
} eqf_expr_list;

/* Constructors. They merge like terms and factors and fold constants, but do not expand. */
const eqf_expr *eqf_number(double value, eqf_arena *arena);
const eqf_expr *eqf_symbol(const char *name, eqf_arena *arena);
const eqf_expr *eqf_sum(const eqf_expr *const *terms, size_t count, eqf_arena *arena);
const eqf_expr *eqf_product(const eqf_expr *const *factors, size_t count, eqf_arena *arena);
const eqf_expr *eqf_pow(const eqf_expr *base, const eqf_expr *exponent, eqf_arena *arena);
const eqf_expr *eqf_call(const eqf_function *function, const eqf_expr *const *args, eqf_arena *arena);
const eqf_expr *eqf_add(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena);
const eqf_expr *eqf_sub(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena);
const eqf_expr *eqf_mul(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena);
const eqf_expr *eqf_div(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena);
const eqf_expr *eqf_scale(double factor, const eqf_expr *e, eqf_arena *arena);
const eqf_expr *eqf_pow_number(const eqf_expr *base, double exponent, eqf_arena *arena);
/* Applies a built-in function, which must exist. */
const eqf_expr *eqf_call_builtin(const char *name, const eqf_expr *argument, eqf_arena *arena);
/* A node of e's kind with `args` as its children. */
const eqf_expr *eqf_rebuild_expr(const eqf_expr *e, const eqf_expr *const *args, eqf_arena *arena);
/* sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, exp, log, abs, sign, erf, Min or Max; otherwise NULL. */
const eqf_function *eqf_find_function(const char *name);

/* The call (u, lag) is written u(t - lag). It evaluates to NaN: an integrator must replace it by a stored value. */
extern const eqf_function eqf_delay_function;
/* neighbors(e) evaluates to NaN too: see expr/neighbors.h. */
extern const eqf_function eqf_neighbors_function;
/* The parser reads noise(g) as g times this symbol, the derivative of a Wiener process. Its name parses to itself. */
#define EQF_WHITE_NOISE "noise(1)"

/* Queries. */
int eqf_compare_exprs(const eqf_expr *a, const eqf_expr *b);
bool eqf_is_equal_expr(const eqf_expr *a, const eqf_expr *b);
bool eqf_is_number(const eqf_expr *e, double value);
bool eqf_has_symbol(const eqf_expr *e, const char *symbol);
bool eqf_has_call(const eqf_expr *e, const eqf_function *function);
bool eqf_has_subexpression(const eqf_expr *e, const eqf_expr *part);
bool eqf_contains_expr(eqf_expr_list list, const eqf_expr *e);
bool eqf_is_finite_expr(const eqf_expr *e);
/* Whether e is a function call, or a power that is not a product of equal factors. Its argument is e->args[0]. */
bool eqf_is_operator_call(const eqf_expr *e);
/* Appends the symbols of e that are not yet in `names`. */
eqf_status eqf_collect_symbols(eqf_strings *names, const eqf_expr *e, eqf_arena *arena);
/* Appends the calls of `function` in e that are not yet in `calls`. */
eqf_status eqf_collect_calls(eqf_expr_list *calls, const eqf_expr *e, const eqf_function *function, eqf_arena *arena);
/* e = *factor times the result. */
const eqf_expr *eqf_split_factor(double *factor, const eqf_expr *e, eqf_arena *arena);
/* Treats any expression as a sum: zero has no terms, and any other non-sum has one. */
size_t eqf_count_summands(const eqf_expr *e);
const eqf_expr *eqf_get_summand(const eqf_expr *e, size_t index);
/* Treats any expression as a product, without a product's numeric factor. */
size_t eqf_count_factors(const eqf_expr *e);
const eqf_expr *eqf_get_factor(const eqf_expr *e, size_t index);

/* Transformations. Results may share nodes with their inputs, except those of eqf_copy_expr. */
const eqf_expr *eqf_copy_expr(const eqf_expr *e, eqf_arena *arena);
const eqf_expr *eqf_substitute_symbols(const eqf_expr *e, const char *const *names, const eqf_expr *const *values,
                                       size_t count, eqf_arena *arena);
/* Replaces each node that equals `part`. */
const eqf_expr *eqf_replace_subexpression(const eqf_expr *e, const eqf_expr *part, const eqf_expr *replacement,
                                          eqf_arena *arena);
const eqf_expr *eqf_differentiate_expr(const eqf_expr *e, const char *symbol, eqf_arena *arena);
/* Splits e into *coefficient * symbol + *remainder. Returns false if e is not linear in the symbol. */
bool eqf_split_linear(const eqf_expr **coefficient, const eqf_expr **remainder, const eqf_expr *e, const char *symbol,
                      eqf_arena *arena);
/* Expands products and integer powers of sums in exact rationals, rounding each coefficient once. Function arguments
 * and denominators are not expanded. Fails above 20,000 terms. */
eqf_status eqf_expand_expr(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena);

/* SymPy syntax; ^ is also exponentiation. Errors include the character position. */
eqf_status eqf_parse_expr(const eqf_expr **out, const char *text, eqf_arena *arena);
/* The same, with further functions of one or two arguments. `lookup` returns NULL for an unknown name. */
eqf_status eqf_parse_with_functions(const eqf_expr **out, const char *text,
                                    const eqf_function *(*lookup)(const void *context, const char *name),
                                    const void *context, eqf_arena *arena);
/* With `digits` = 0, the text round-trips exactly. */
const char *eqf_print_expr(const eqf_expr *e, int digits, eqf_arena *arena);
/* With `digits` = 0, the shortest text that round-trips exactly. */
const char *eqf_print_number(double value, int digits, eqf_arena *arena);

#endif
