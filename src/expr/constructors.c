/* Constructors, which keep every node in canonical form. */
#include "expr/expr.h"

static const eqf_expr not_a_number = {.kind = EQF_NUMBER, .name = "", .value = NAN};
/* The hash of a set of terms is the sum of theirs, so that of the term 1 must not be 0. */
static const eqf_expr one = {.kind = EQF_NUMBER, .value = 1, .hash = 1}, zero = {.kind = EQF_NUMBER};

static uint64_t combine_hash(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static const eqf_expr *create_node(eqf_expr header, const eqf_expr *const *args, eqf_arena *arena)
{
    eqf_expr *e = eqf_alloc(arena, 1, sizeof *e + header.count * sizeof *e->args);
    if (!e)
        return &not_a_number;
    *e = header;
    memcpy(&e->hash, &header.value, sizeof e->hash);
    e->hash = combine_hash(e->hash, header.kind + 1);
    for (const char *c = header.function ? header.function->name : header.name; c && *c; c++)
        e->hash = combine_hash(e->hash, (unsigned char)*c);
    for (size_t i = 0; i < header.count; i++) {
        e->args[i] = args[i];
        e->hash = combine_hash(e->hash, args[i]->hash);
    }
    return e;
}

const eqf_expr *eqf_number(double value, eqf_arena *arena)
{
    if (value == 0 || value == 1)
        return value == 0 ? &zero : &one;
    return isnan(value) ? &not_a_number : create_node((eqf_expr){.kind = EQF_NUMBER, .value = value}, NULL, arena);
}

const eqf_expr *eqf_symbol(const char *name, eqf_arena *arena)
{
    char *copy = eqf_duplicate_array(arena, name, strlen(name) + 1, 1);
    return copy ? create_node((eqf_expr){.kind = EQF_SYMBOL, .name = copy}, NULL, arena) : &not_a_number;
}

/* `factors` must be sorted, with distinct bases and no numeric factor. */
static const eqf_expr *create_sorted_product(double value, const eqf_expr *const *factors, size_t count,
                                             eqf_arena *arena)
{
    if (value == 0 || !count)
        return eqf_number(value, arena);
    if (value == 1 && count == 1)
        return factors[0];
    return create_node((eqf_expr){.kind = EQF_PRODUCT, .value = value, .count = count}, factors, arena);
}

const eqf_expr *eqf_scale(double factor, const eqf_expr *e, eqf_arena *arena)
{
    if (factor == 1)
        return e;
    if (e->kind == EQF_NUMBER || e->kind == EQF_PRODUCT)
        return create_sorted_product(factor * e->value, e->args, e->count, arena);
    return create_sorted_product(factor, &e, 1, arena);
}

const eqf_expr *eqf_split_factor(double *factor, const eqf_expr *e, eqf_arena *arena)
{
    *factor = e->kind == EQF_NUMBER || e->kind == EQF_PRODUCT ? e->value : 1;
    return *factor == 1 ? e : create_sorted_product(1, e->args, e->count, arena);
}

/* A term split into monomial and coefficient, or a factor split into base and exponent. */
typedef struct {
    const eqf_expr *key, *exponent, *expr;
    double coefficient;
} operand_entry;

static int compare_operands(const void *a, const void *b)
{
    const operand_entry *p = a, *q = b;
    int order = eqf_compare_exprs(p->key, q->key);
    return order ? order : (p->coefficient > q->coefficient) - (p->coefficient < q->coefficient);
}

/* Lists the operands, replacing each node of type `kind` by its children. */
static operand_entry *flatten_operands(size_t *operand_count, eqf_expr_kind kind, const eqf_expr *const *args,
                                       size_t count, eqf_arena *arena)
{
    *operand_count = 0;
    for (size_t i = 0; i < count; i++)
        *operand_count += args[i]->kind == kind ? args[i]->count : 1;
    operand_entry *operands = eqf_alloc(arena, *operand_count, sizeof *operands), *next = operands;
    for (size_t i = 0; operands && i < count; i++)
        for (size_t k = 0; k < (args[i]->kind == kind ? args[i]->count : 1); k++)
            next++->expr = args[i]->kind == kind ? args[i]->args[k] : args[i];
    return operands;
}

const eqf_expr *eqf_sum(const eqf_expr *const *terms, size_t count, eqf_arena *arena)
{
    if (count == 1)
        return terms[0];
    size_t operand_count, merged_count = 0;
    operand_entry *operands = flatten_operands(&operand_count, EQF_SUM, terms, count, arena);
    const eqf_expr **merged = eqf_alloc(arena, operand_count, sizeof *merged);
    if (!operands || !merged)
        return &not_a_number;
    for (size_t i = 0; i < operand_count; i++)
        operands[i].key = eqf_split_factor(&operands[i].coefficient, operands[i].expr, arena);
    qsort(operands, operand_count, sizeof *operands, compare_operands);
    bool has_nested_sum = false;
    for (size_t i = 0, end; i < operand_count; i = end) {
        double coefficient = operands[i].coefficient;
        for (end = i + 1; end < operand_count && eqf_is_equal_expr(operands[i].key, operands[end].key); end++)
            coefficient += operands[end].coefficient;
        if (coefficient == 0)
            continue;
        merged[merged_count] = end == i + 1 ? operands[i].expr : eqf_scale(coefficient, operands[i].key, arena);
        has_nested_sum |= merged[merged_count++]->kind == EQF_SUM;
    }
    if (has_nested_sum || merged_count == 1)
        return eqf_sum(merged, merged_count, arena);
    return merged_count ? create_node((eqf_expr){.kind = EQF_SUM, .count = merged_count}, merged, arena) : &zero;
}

const eqf_expr *eqf_product(const eqf_expr *const *factors, size_t count, eqf_arena *arena)
{
    size_t operand_count, merged_count = 0;
    operand_entry *operands = flatten_operands(&operand_count, EQF_PRODUCT, factors, count, arena);
    const eqf_expr **merged = eqf_alloc(arena, operand_count, sizeof *merged);
    if (!operands || !merged)
        return &not_a_number;
    double value = 1;
    for (size_t i = 0; i < count; i++)
        value *= factors[i]->kind == EQF_PRODUCT || factors[i]->kind == EQF_NUMBER ? factors[i]->value : 1;
    for (size_t i = 0; i < operand_count; i++) {
        bool is_power = operands[i].expr->kind == EQF_POWER;
        operands[i].key = is_power ? operands[i].expr->args[0] : operands[i].expr;
        operands[i].exponent = is_power ? operands[i].expr->args[1] : &one;
    }
    qsort(operands, operand_count, sizeof *operands, compare_operands);
    bool is_changed = false;
    for (size_t i = 0, end; i < operand_count; i = end) {
        end = i + 1;
        if (operands[i].expr->kind == EQF_NUMBER)
            continue;
        const eqf_expr *exponent = operands[i].exponent;
        for (; end < operand_count && eqf_is_equal_expr(operands[i].key, operands[end].key); end++)
            if (operands[end].expr->kind != EQF_NUMBER)
                exponent = eqf_add(exponent, operands[end].exponent, arena);
        is_changed |= exponent != operands[i].exponent;
        merged[merged_count++] =
            exponent == operands[i].exponent ? operands[i].expr : eqf_pow(operands[i].key, exponent, arena);
    }
    /* A merged power may have become a number or a product. */
    return is_changed ? eqf_scale(value, eqf_product(merged, merged_count, arena), arena)
                      : create_sorted_product(value, merged, merged_count, arena);
}

const eqf_expr *eqf_pow(const eqf_expr *base, const eqf_expr *exponent, eqf_arena *arena)
{
    if (exponent->kind == EQF_NUMBER) {
        double power = exponent->value;
        if (power == 0 || power == 1)
            return power == 0 ? &one : base;
        if (base->kind == EQF_NUMBER)
            return eqf_number(pow(base->value, power), arena);
        if (power == floor(power) && base->kind == EQF_POWER)
            return eqf_pow(base->args[0], eqf_scale(power, base->args[1], arena), arena);
        if (power == floor(power) && base->kind == EQF_PRODUCT) {
            const eqf_expr *result = eqf_number(pow(base->value, power), arena);
            for (size_t i = 0; i < base->count; i++)
                result = eqf_mul(result, eqf_pow(base->args[i], exponent, arena), arena);
            return result;
        }
    }
    return create_node((eqf_expr){.kind = EQF_POWER, .count = 2}, (const eqf_expr *[]){base, exponent}, arena);
}

const eqf_expr *eqf_call(const eqf_function *function, const eqf_expr *const *args, eqf_arena *arena)
{
    const eqf_expr *first = args[0], *last = args[function->arity - 1];
    if (function == &eqf_delay_function && (first->kind == EQF_NUMBER || eqf_is_number(last, 0)))
        return first;
    if (function == &eqf_neighbors_function && eqf_is_number(first, 0))
        return first;
    if (function != &eqf_neighbors_function && function->arity <= 2 && first->kind == EQF_NUMBER &&
        last->kind == EQF_NUMBER) {
        double value;
        function->apply(function, &value, (const double *[]){&first->value, &last->value}, 1);
        return eqf_number(value, arena);
    }
    return create_node((eqf_expr){.kind = EQF_CALL, .function = function, .count = function->arity}, args, arena);
}

const eqf_expr *eqf_rebuild_expr(const eqf_expr *e, const eqf_expr *const *args, eqf_arena *arena)
{
    switch (e->kind) {
    case EQF_NUMBER:
        return eqf_number(e->value, arena);
    case EQF_SYMBOL:
        return eqf_symbol(e->name, arena);
    case EQF_CALL:
        return eqf_call(e->function, args, arena);
    case EQF_SUM:
        return eqf_sum(args, e->count, arena);
    case EQF_POWER:
        return eqf_pow(args[0], args[1], arena);
    default:
        return eqf_scale(e->value, eqf_product(args, e->count, arena), arena);
    }
}

const eqf_expr *eqf_add(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena)
{
    if (a == &zero || b == &zero)
        return a == &zero ? b : a;
    return eqf_sum((const eqf_expr *[]){a, b}, 2, arena);
}

const eqf_expr *eqf_sub(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena)
{
    return eqf_add(a, eqf_scale(-1, b, arena), arena);
}

const eqf_expr *eqf_mul(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena)
{
    if (a->kind == EQF_NUMBER || b->kind == EQF_NUMBER)
        return a->kind == EQF_NUMBER ? eqf_scale(a->value, b, arena) : eqf_scale(b->value, a, arena);
    return eqf_product((const eqf_expr *[]){a, b}, 2, arena);
}

const eqf_expr *eqf_div(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena)
{
    if (a->kind == EQF_NUMBER && b->kind == EQF_NUMBER)
        return eqf_number(a->value / b->value, arena);
    return eqf_mul(a, eqf_pow_number(b, -1, arena), arena);
}

const eqf_expr *eqf_pow_number(const eqf_expr *base, double exponent, eqf_arena *arena)
{
    return eqf_pow(base, eqf_number(exponent, arena), arena);
}

const eqf_expr *eqf_call_builtin(const char *name, const eqf_expr *argument, eqf_arena *arena)
{
    return eqf_call(eqf_find_function(name), &argument, arena);
}
