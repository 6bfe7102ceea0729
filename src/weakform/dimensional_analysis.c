/* Dimensional analysis: terms with the dimension of a left-hand side, so that every coefficient is dimensionless. */
#include "linalg/dense.h"
#include "weakform/units.h"

enum { MAX_FACTORS = 4, FIELD_COUNT_THRESHOLD = 12, MAX_RETAINED_TERMS = 300, MAX_ENUMERATED_TERMS = 20000 };
static const double POWERS[] = {1, 2, 3, -1, -2, -3, 0.5, -0.5, 1.5, -1.5};
/* Limits on the sum of absolute exponents: of the variables, and of the parameters (constant within a run). */
static const double MAX_DEGREE = 3, MAX_PARAMETER_DEGREE = 5;
/* A parameter adds no degree of freedom to an equation, so its penalty per degree is lower than a state's. */
static const double PARAMETER_PENALTY = 0.5;

typedef struct {
    const eqf_expr *varying, *parameters;
    eqf_unit dimension;
    double degree, parameter_degree;
    size_t factor_count;
} product;

typedef struct {
    eqf_term term;
    const eqf_expr *unscaled; /* without the globally constant columns, which only scale it */
    size_t index;
} enumerated_term;

typedef struct {
    const eqf_dataset *data;
    eqf_units dimensions;
    eqf_unit *targets; /* [field]: dimension of its left-hand side; unknown if it needs no equation */
    bool *is_constant, *has_match;
    enumerated_term *terms;
    size_t count;
    eqf_arena *arena;
} enumeration;

static bool is_constant_per_run(const eqf_dataset *data, size_t f)
{
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 1; i < run->size; i++)
            if (run->values[f][i] != run->values[f][0])
                return false;
    return true;
}

static eqf_status add_term(enumeration *n, const product *p, const eqf_expr *varying)
{
    const eqf_variables *variables = &n->data->variables;
    enumerated_term next = {.index = n->count};
    eqf_term unscaled;
    if (n->count == MAX_ENUMERATED_TERMS)
        return EQF_FAIL(EQF_BAD_INPUT, "--dimensionless gives more than the limit of %d terms; use fewer --fields",
                        MAX_ENUMERATED_TERMS);
    EQF_TRY(eqf_create_term(&unscaled, varying, variables, n->arena));
    EQF_TRY(eqf_create_term(&next.term, eqf_mul(p->parameters, varying, n->arena), variables, n->arena));
    next.term.penalty = unscaled.penalty + PARAMETER_PENALTY * p->parameter_degree;
    next.unscaled = next.term.e;
    for (size_t f = 0; f < n->data->field_count; f++)
        if (!(n->data->fields[f].stddev > 0))
            next.unscaled = eqf_substitute_symbols(next.unscaled, &variables->fields[f],
                                                   &(const eqf_expr *){eqf_number(1, n->arena)}, 1, n->arena);
    EQF_PUSH(n->terms, n->count, n->arena, next);
    return EQF_OK;
}

/* Adds the product, its signed square (as in quadratic drag), and its products with the sine and cosine of each angle.
 */
static eqf_status add_variants(enumeration *n, const product *p)
{
    eqf_arena *arena = n->arena;
    EQF_TRY(add_term(n, p, p->varying));
    const eqf_expr *base =
        p->varying->kind == EQF_POWER && eqf_is_number(p->varying->args[1], 2) ? p->varying->args[0] : NULL;
    eqf_jet jet;
    if (base && n->data->axis_count == 1 && eqf_parse_jet(&jet, base->name, &n->data->variables) &&
        (jet.orders.by_axis[0] || n->data->fields[jet.field].min * n->data->fields[jet.field].max < 0))
        EQF_TRY(add_term(n, p, eqf_mul(base, eqf_call_builtin("abs", base, arena), arena)));
    for (size_t f = 0; f < n->data->field_count && p->degree < MAX_DEGREE; f++) {
        const char *name = n->data->variables.fields[f];
        if (n->dimensions.fields[f].count || n->is_constant[f] || eqf_has_symbol(p->varying, name))
            continue;
        EQF_TRY(add_term(n, p, eqf_mul(p->varying, eqf_call_builtin("sin", eqf_symbol(name, arena), arena), arena)));
        EQF_TRY(add_term(n, p, eqf_mul(p->varying, eqf_call_builtin("cos", eqf_symbol(name, arena), arena), arena)));
    }
    return EQF_OK;
}

static bool mark_matching_targets(enumeration *n, const eqf_unit *dimension)
{
    bool has_match = false;
    for (size_t f = 0; f < n->data->field_count; f++) {
        eqf_unit ratio = n->targets[f];
        eqf_multiply_unit(&ratio, dimension, -1);
        if (ratio.is_known && !ratio.count)
            has_match = n->has_match[f] = true;
    }
    return has_match;
}

static bool is_power_defined(const eqf_field *field, double power)
{
    double margin = 3 * field->noise.sigma; /* a divisor must be bounded away from zero */
    bool is_integer = power == floor(power);
    return power > 0 ? is_integer || field->min >= 0 : field->min > margin || (is_integer && field->max < -margin);
}

/* Multiplies by powers of the fields from `first` on. Expressions are built only for products of a target dimension, so
 * `powers` holds the exponents chosen so far. */
static eqf_status enumerate_products(enumeration *n, const product *p, double *powers, size_t first)
{
    const eqf_dataset *data = n->data;
    if (mark_matching_targets(n, &p->dimension)) {
        product complete = *p;
        for (size_t f = 0; f < first; f++) {
            const eqf_expr **part = n->is_constant[f] ? &complete.parameters : &complete.varying;
            if (powers[f] != 0)
                *part =
                    eqf_mul(*part, eqf_pow_number(eqf_symbol(data->variables.fields[f], n->arena), powers[f], n->arena),
                            n->arena);
        }
        EQF_TRY(add_variants(n, &complete));
    }
    size_t max_factors = data->field_count > FIELD_COUNT_THRESHOLD ? MAX_FACTORS - 1 : MAX_FACTORS;
    for (size_t f = first; f < data->field_count && p->factor_count < max_factors; powers[f++] = 0)
        for (size_t k = 0; k < EQF_COUNT(POWERS); k++) {
            double power = powers[f] = POWERS[k];
            /* Roots and negative powers are allowed only for dimensional fields. */
            bool is_root_or_inverse = power < 0 || power != floor(power);
            if (!is_power_defined(&data->fields[f], power) || (is_root_or_inverse && !n->dimensions.fields[f].count))
                continue;
            product next = *p;
            next.factor_count++;
            *(n->is_constant[f] ? &next.parameter_degree : &next.degree) += fabs(power);
            eqf_multiply_unit(&next.dimension, &n->dimensions.fields[f], power);
            if (next.degree <= MAX_DEGREE && next.parameter_degree <= MAX_PARAMETER_DEGREE)
                EQF_TRY(enumerate_products(n, &next, powers, f + 1));
        }
    return EQF_OK;
}

static eqf_status enumerate_multiples(enumeration *n, const eqf_expr *derivatives, size_t count)
{
    EQF_NEW(double, powers, n->data->field_count, n->arena);
    product p = {derivatives, eqf_number(1, n->arena), eqf_infer_unit(derivatives, &n->dimensions), (double)count, 0,
                 count};
    return enumerate_products(n, &p, powers, 0);
}

/* No derivative, any one, or two of first order. */
static eqf_status enumerate_derivatives(enumeration *n, int time_order)
{
    const eqf_dataset *data = n->data;
    const eqf_expr **first_derivatives = NULL;
    size_t derivative_count = 0;
    int max_order = data->axis_count == 2 ? 4 : 2;
    EQF_TRY(enumerate_multiples(n, eqf_number(1, n->arena), 0));
    for (size_t f = 0; f < data->field_count; f++)
        for (size_t a = 0; a < EQF_MIN(data->axis_count, EQF_MAX_AXES) && !n->is_constant[f]; a++)
            for (int order = 1; order <= (a ? max_order : data->fields[f].is_input ? 0 : time_order - 1); order++) {
                eqf_jet jet = {.field = f};
                jet.orders.by_axis[a] = (uint8_t)order;
                const eqf_expr *symbol = eqf_create_jet_symbol(jet, &data->variables, n->arena);
                EQF_TRY(enumerate_multiples(n, symbol, 1));
                if (order == 1)
                    EQF_PUSH(first_derivatives, derivative_count, n->arena, symbol);
                for (size_t i = 0; order == 1 && i < derivative_count; i++)
                    EQF_TRY(enumerate_multiples(n, eqf_mul(symbol, first_derivatives[i], n->arena), 2));
            }
    return EQF_OK;
}

static eqf_status set_dimensions(enumeration *n, const eqf_units *units, int time_order)
{
    const eqf_dataset *data = n->data;
    n->dimensions.variables = &data->variables;
    for (size_t i = 0; i < data->axis_count + data->field_count; i++) {
        size_t f = i - data->axis_count;
        const char *name =
            i < data->axis_count ? eqf_format(n->arena, "%c", data->variables.axes[i]) : data->variables.fields[f];
        eqf_unit unit = eqf_infer_unit(eqf_symbol(name, n->arena), units);
        if (!unit.is_known)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "--dimensionless needs the unit of %s; put it in the header, as in '%s [m/s]', "
                            "or give --units '%s=m/s' (1 for a pure number)",
                            name, name, name);
        *(i < data->axis_count ? &n->dimensions.axes[i] : &n->dimensions.fields[f]) =
            eqf_compute_dimension(&unit, n->arena);
    }
    for (size_t f = 0; f < data->field_count; f++) {
        n->is_constant[f] = is_constant_per_run(data, f);
        n->targets[f] = n->is_constant[f] || data->fields[f].is_input ? (eqf_unit){0} : n->dimensions.fields[f];
        eqf_multiply_unit(&n->targets[f], &n->dimensions.axes[0], -time_order);
    }
    return EQF_OK;
}

static int compare_penalties(const void *a, const void *b)
{
    const enumerated_term *p = a, *q = b;
    return p->term.penalty != q->term.penalty ? eqf_compare_doubles(&p->term.penalty, &q->term.penalty)
                                              : (p->index > q->index) - (p->index < q->index);
}

eqf_status eqf_build_dimensionless_dictionary(eqf_dictionary *out, const eqf_dataset *data, int time_order,
                                              eqf_arena *arena)
{
    eqf_units units;
    EQF_TRY(eqf_parse_dataset_units(&units, data, arena));
    enumeration n = {data, .arena = arena};
    EQF_ALLOC(n.dimensions.fields, data->field_count, arena);
    EQF_ALLOC(n.targets, data->field_count, arena);
    EQF_ALLOC(n.is_constant, data->field_count, arena);
    EQF_ALLOC(n.has_match, data->field_count, arena);
    EQF_TRY(set_dimensions(&n, &units, time_order));
    EQF_TRY(enumerate_derivatives(&n, time_order));
    for (size_t f = 0; f < data->field_count; f++)
        if (n.targets[f].is_known && !n.has_match[f])
            return EQF_FAIL(EQF_BAD_INPUT,
                            "no product of the columns has the dimension %s of the time derivative of %s; add the "
                            "physical constants as columns with units, or omit --dimensionless",
                            eqf_format_unit(&n.targets[f], arena), data->variables.fields[f]);
    if (n.count)
        qsort(n.terms, n.count, sizeof *n.terms, compare_penalties);
    eqf_dictionary unique_terms = {0};
    *out = (eqf_dictionary){0};
    for (size_t i = 0; i < n.count && out->count < MAX_RETAINED_TERMS; i++) {
        EQF_TRY(eqf_add_dictionary_term(&unique_terms, (eqf_term){.e = n.terms[i].unscaled}, arena));
        if (unique_terms.count > out->count)
            EQF_PUSH(out->terms, out->count, arena, n.terms[i].term);
    }
    return EQF_CHECK_ARENA(arena);
}
