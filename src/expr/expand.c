/* Exact expansion into polynomials with rational coefficients; non-polynomial subexpressions are indeterminates. */
#include "expr/expr.h"

#include <gmp.h>

enum { MAX_TERMS = 20000, MAX_PRODUCTS = 5 * MAX_TERMS, MAX_EXPONENT = 64 };

typedef struct {
    const eqf_expr *body;
    mpq_t coefficient;
} monomial;

typedef struct {
    monomial *terms;
    size_t count;
} polynomial;

static void clear_polynomial(void *object)
{
    polynomial *p = object;
    for (size_t i = 0; i < p->count; i++)
        mpq_clear(p->terms[i].coefficient);
}

static eqf_status create_polynomial(polynomial **out, size_t capacity, size_t *allocated_count, eqf_arena *arena)
{
    if ((*allocated_count += capacity) > MAX_PRODUCTS) /* cumulative over the expansion, to fail early */
        return EQF_FAIL(EQF_BAD_INPUT, "the expression expands to more than the limit of %d terms", MAX_TERMS);
    EQF_ALLOC(*out, 1, arena);
    EQF_ALLOC((*out)->terms, capacity, arena);
    return eqf_register_cleanup(arena, *out, clear_polynomial);
}

/* Appends e, multiplied by `scale` unless that is NULL. */
static eqf_status append_term(polynomial *p, const eqf_expr *e, const mpq_t scale, eqf_arena *arena)
{
    double factor;
    const eqf_expr *body = eqf_split_factor(&factor, e, arena);
    if (!isfinite(factor))
        return EQF_FAIL(EQF_BAD_INPUT, "the expression has a coefficient that is not finite (%g)", factor);
    monomial *term = &p->terms[p->count++];
    term->body = body;
    mpq_init(term->coefficient);
    mpq_set_d(term->coefficient, factor);
    if (scale)
        mpq_mul(term->coefficient, term->coefficient, scale);
    return EQF_OK;
}

static int compare_bodies(const void *a, const void *b)
{
    return eqf_compare_exprs(((const monomial *)a)->body, ((const monomial *)b)->body);
}

static eqf_status merge_like_terms(polynomial *p)
{
    qsort(p->terms, p->count, sizeof *p->terms, compare_bodies);
    size_t merged_count = 0;
    for (size_t i = 0; i < p->count; i++) {
        if (merged_count && eqf_is_equal_expr(p->terms[merged_count - 1].body, p->terms[i].body)) {
            mpq_add(p->terms[merged_count - 1].coefficient, p->terms[merged_count - 1].coefficient,
                    p->terms[i].coefficient);
            mpq_clear(p->terms[i].coefficient);
        } else
            p->terms[merged_count++] = p->terms[i];
    }
    p->count = merged_count;
    if (merged_count > MAX_TERMS)
        return EQF_FAIL(EQF_BAD_INPUT, "the expression expands to more than the limit of %d terms", MAX_TERMS);
    return EQF_OK;
}

static eqf_status multiply_polynomials(polynomial **a, const polynomial *b, size_t *allocated_count, eqf_arena *arena)
{
    polynomial *product;
    EQF_TRY(create_polynomial(&product, (*a)->count * b->count, allocated_count, arena));
    for (size_t i = 0; i < (*a)->count; i++)
        for (size_t j = 0; j < b->count; j++) {
            const monomial *left = &(*a)->terms[i];
            EQF_TRY(append_term(product, eqf_mul(left->body, b->terms[j].body, arena), left->coefficient, arena));
            mpq_ptr last = product->terms[product->count - 1].coefficient;
            mpq_mul(last, last, b->terms[j].coefficient);
        }
    *a = product;
    return merge_like_terms(product);
}

static bool is_power_of_sum(const eqf_expr *e)
{
    if (e->kind != EQF_POWER || e->args[0]->kind != EQF_SUM || e->args[1]->kind != EQF_NUMBER)
        return false;
    double power = e->args[1]->value;
    return power > 1 && power <= MAX_EXPONENT && power == floor(power);
}

static bool is_expanded(const eqf_expr *e)
{
    if (e->kind != EQF_SUM && e->kind != EQF_PRODUCT)
        return !is_power_of_sum(e);
    for (size_t i = 0; i < e->count; i++)
        if (e->args[i]->kind == EQF_SUM || !is_expanded(e->args[i]))
            return false;
    return true;
}

static eqf_status convert_expr(polynomial **out, const eqf_expr *e, size_t *allocated_count, eqf_arena *arena);

static eqf_status convert_sum(polynomial **out, const eqf_expr *e, size_t *allocated_count, eqf_arena *arena)
{
    EQF_NEW(polynomial *, summands, e->count, arena);
    size_t capacity = 0;
    for (size_t i = 0; i < e->count; i++) {
        EQF_TRY(convert_expr(&summands[i], e->args[i], allocated_count, arena));
        capacity += summands[i]->count;
    }
    EQF_TRY(create_polynomial(out, capacity, allocated_count, arena));
    for (size_t i = 0; i < e->count; i++)
        for (size_t k = 0; k < summands[i]->count; k++)
            EQF_TRY(append_term(*out, summands[i]->terms[k].body, summands[i]->terms[k].coefficient, arena));
    return merge_like_terms(*out);
}

static eqf_status convert_expr(polynomial **out, const eqf_expr *e, size_t *allocated_count, eqf_arena *arena)
{
    if (e->kind == EQF_SUM)
        return convert_sum(out, e, allocated_count, arena);
    EQF_TRY(create_polynomial(out, 1, allocated_count, arena));
    if (is_expanded(e))
        return append_term(*out, e, NULL, arena);
    bool is_power = e->kind == EQF_POWER;
    EQF_TRY(append_term(*out, eqf_number(is_power ? 1 : e->value, arena), NULL, arena));
    polynomial *factor = NULL;
    for (size_t i = 0; i < (is_power ? (size_t)e->args[1]->value : e->count); i++) {
        if (!is_power || !factor)
            EQF_TRY(convert_expr(&factor, e->args[i], allocated_count, arena));
        EQF_TRY(multiply_polynomials(out, factor, allocated_count, arena));
    }
    return EQF_OK;
}

/* mpq_get_d truncates; adding the remainder rounds to nearest. */
static double round_to_double(const mpq_t value)
{
    double truncated = mpq_get_d(value);
    if (!isfinite(truncated))
        return truncated;
    mpq_t remainder;
    mpq_init(remainder);
    mpq_set_d(remainder, truncated);
    mpq_sub(remainder, value, remainder);
    truncated += mpq_get_d(remainder);
    mpq_clear(remainder);
    return truncated;
}

eqf_status eqf_expand_expr(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena)
{
    *out = e;
    if (is_expanded(e))
        return EQF_OK;
    EQF_SCRATCH(scratch);
    polynomial *p;
    EQF_TRY(convert_expr(&p, e, &(size_t){0}, scratch));
    EQF_NEW(const eqf_expr *, terms, p->count, scratch);
    for (size_t i = 0; i < p->count; i++)
        terms[i] = eqf_scale(round_to_double(p->terms[i].coefficient), p->terms[i].body, scratch);
    *out = eqf_copy_expr(eqf_sum(terms, p->count, scratch), arena);
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    return EQF_CHECK_ARENA(arena);
}
