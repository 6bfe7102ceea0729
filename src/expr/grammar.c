#include "expr/grammar.h"
#include "base/document.h"
#include "base/embedded_files.h"

#include <gsl/gsl_sf_gamma.h>

static double get_probability(const json_t *document, const char *key)
{
    return json_number_value(json_object_get(document, key));
}

static eqf_status parse_grammar(eqf_grammar *out)
{
    EQF_SCRATCH(scratch);
    json_t *document, *value;
    const char *name;
    EQF_TRY(eqf_parse_document(&document, eqf_find_embedded_file("expr", "grammar"), scratch));
    *out = (eqf_grammar){
        .first_factor = get_probability(document, "first_factor"),
        .next_factor = get_probability(document, "next_factor"),
        .next_term = get_probability(document, "next_term"),
        .inner_constant = get_probability(document, "inner_constant"),
        .inner_offset = get_probability(document, "inner_offset"),
        .fixed_number = get_probability(document, "fixed_number"),
        .mixed_degrees = get_probability(document, "mixed_degrees"),
        .power_of_sum = get_probability(document, "power_of_sum"),
        .rate_constant = get_probability(document, "rate_constant"),
        .field = get_probability(document, "field"),
        .inverse_field = get_probability(document, "inverse_field"),
        .coordinate = get_probability(document, "coordinate"),
        .operator_call = get_probability(document, "operator"),
        .time_derivative = get_probability(document, "time_derivative"),
        .time_order = get_probability(document, "time_order"),
        .hidden_state = get_probability(document, "hidden_state"),
        .process_noise = get_probability(document, "process_noise"),
        .discrete_time = get_probability(document, "discrete_time"),
        .discrepancy = get_probability(document, "discrepancy"),
    };
    for (size_t i = 0; i < EQF_COUNT(out->derivative_orders); i++)
        out->derivative_orders[i] =
            json_number_value(json_array_get(json_object_get(document, "derivative_orders"), i));
    json_object_foreach(json_object_get(document, "operators"), name, value)
    {
        eqf_operator *entry = &out->operators[out->operator_count++];
        snprintf(entry->name, sizeof entry->name, "%s", name);
        entry->probability = json_number_value(value);
    }
    return EQF_OK;
}

eqf_status eqf_load_grammar(const eqf_grammar **out)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static eqf_grammar grammar;
    static _Atomic bool is_loaded;
    *out = &grammar;
    if (is_loaded)
        return EQF_OK;
    pthread_mutex_lock(&mutex);
    eqf_status status = is_loaded ? EQF_OK : parse_grammar(&grammar);
    is_loaded = status == EQF_OK;
    pthread_mutex_unlock(&mutex);
    return status;
}

typedef struct {
    const eqf_grammar *grammar;
    const eqf_variables *variables;
} encoder;

/* The factors of one term, so far. */
typedef struct {
    double length, degree;
    unsigned factor_count, field_count;
    bool has_constant;
} product_code;

static double encode_sum(const eqf_expr *e, double constant_probability, const encoder *c);

static double encode_operator(const char *name, const eqf_grammar *grammar)
{
    for (size_t i = 0; i < grammar->operator_count; i++)
        if (!strcmp(grammar->operators[i].name, name))
            return -log(grammar->operator_call * grammar->operators[i].probability);
    return encode_operator("other", grammar);
}

/* The derivatives of one order share its probability equally. */
static double encode_jet(eqf_jet jet, const encoder *c)
{
    unsigned space_axis_count = (unsigned)strlen(c->variables->axes) - 1,
             order = (unsigned)EQF_MIN(eqf_get_spatial_order(jet.orders), EQF_MAX_DERIVATIVE_ORDER);
    double length = -log(c->grammar->field) - jet.orders.by_axis[0] * log(c->grammar->time_derivative);
    return space_axis_count ? length - log(c->grammar->derivative_orders[order]) +
                                  gsl_sf_lnchoose(space_axis_count + order - 1, order)
                            : length;
}

/* A factor that is not a field or a positive integer power. */
static double encode_operator_factor(const eqf_expr *e, const encoder *c)
{
    if (e->kind == EQF_SYMBOL)
        return log((double)strlen(c->variables->axes) / c->grammar->coordinate);
    if (e->kind == EQF_SUM)
        return encode_operator("group", c->grammar) + encode_sum(e, c->grammar->inner_constant, c);
    double exponent = e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER ? e->args[1]->value : NAN;
    const char *name = e->kind == EQF_CALL           ? e->function->name
                       : fabs(exponent) == 0.5       ? "sqrt"
                       : exponent == floor(exponent) ? "reciprocal"
                                                     : "power";
    double length = encode_operator(name, c->grammar);
    /* Without a sum, a reciprocal would be an inverse field. */
    if (e->kind == EQF_POWER && e->args[0]->kind == EQF_SUM && fabs(exponent) != 0.5)
        length -= exponent == floor(exponent) ? -log(c->grammar->next_term) : log(c->grammar->power_of_sum);
    if (exponent == -0.5)
        length += encode_operator("reciprocal", c->grammar);
    else if (exponent == floor(exponent))
        length += (exponent + 1) * log(c->grammar->next_factor) + fmin(exponent + 2, 0) * log(c->grammar->fixed_number);
    else if (exponent != 0.5 && !isnan(exponent))
        length -= log(c->grammar->fixed_number);
    static const char *exponentials[] = {"exp", "tanh", "sinh", "cosh"};
    double constant_probability = eqf_contains_string((eqf_strings){exponentials, EQF_COUNT(exponentials)}, name)
                                      ? c->grammar->rate_constant
                                      : c->grammar->inner_constant;
    for (size_t i = 0; i < e->count; i++)
        length += eqf_has_variable(e->args[i], c->variables) ? encode_sum(e->args[i], constant_probability, c) : 0;
    return length;
}

/* The first factor of `product` that equals `factor`, as a bit mask. */
static uint64_t find_factor(const eqf_expr *product, const eqf_expr *factor)
{
    for (size_t i = 0; i < EQF_MIN(product->count, 64); i++)
        if (eqf_is_equal_expr(product->args[i], factor))
            return (uint64_t)1 << i;
    return 0;
}

/* If `factor` is the reciprocal of a sum, the factors of `product` that spell one of its summands, as a bit mask. */
static uint64_t find_saturating_factors(const eqf_expr *product, const eqf_expr *factor, const encoder *c)
{
    if (factor->kind != EQF_POWER || !eqf_is_number(factor->args[1], -1) || factor->args[0]->kind != EQF_SUM)
        return 0;
    for (size_t i = 0; i < factor->args[0]->count; i++) {
        const eqf_expr *summand = factor->args[0]->args[i];
        uint64_t mask = 0;
        bool is_complete = true;
        for (size_t k = 0; k < eqf_count_factors(summand); k++)
            if (eqf_has_variable(eqf_get_factor(summand, k), c->variables)) {
                uint64_t bit = find_factor(product, eqf_get_factor(summand, k));
                mask |= bit, is_complete &= bit != 0;
            }
        if (mask && is_complete)
            return mask;
    }
    return 0;
}

static void encode_factors(product_code *code, const eqf_expr *e, const encoder *c)
{
    enum { MAX_POWER = 64 };
    if (!eqf_has_variable(e, c->variables)) {
        code->has_constant = true;
        return;
    }
    if (e->kind == EQF_PRODUCT) {
        code->has_constant |= fabs(e->value) != 1;
        uint64_t numerators = 0;
        for (size_t i = 0; i < e->count; i++) {
            uint64_t mask = find_saturating_factors(e, e->args[i], c);
            if (mask && !(mask & numerators))
                numerators |= mask, code->length += encode_operator("saturation", c->grammar) -
                                                    encode_operator("reciprocal", c->grammar);
        }
        for (size_t i = 0; i < e->count; i++, numerators >>= 1)
            if (!(numerators & 1))
                encode_factors(code, e->args[i], c);
        return;
    }
    double exponent = e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER ? e->args[1]->value : 0;
    unsigned power = exponent > 1 && exponent <= MAX_POWER && exponent == floor(exponent) ? (unsigned)exponent : 1;
    const eqf_expr *base = power > 1 ? e->args[0] : e;
    eqf_jet jet;
    if (exponent == -1 && e->args[0]->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->args[0]->name, c->variables))
        base = e->args[0], code->length -= log(c->grammar->inverse_field);
    code->factor_count += power;
    code->degree += e->kind == EQF_SYMBOL ? 1 : exponent != 0 && e->args[0]->kind == EQF_SYMBOL ? exponent : 0;
    if (base->kind == EQF_SYMBOL && eqf_parse_jet(&jet, base->name, c->variables))
        code->field_count += power, code->length += encode_jet(jet, c) - (power - 1) * log(c->grammar->field);
    else
        code->length += encode_operator_factor(base, c);
}

static double finish_product(const product_code *code, const encoder *c)
{
    const eqf_grammar *g = c->grammar;
    if (!code->factor_count)
        return -log(1 - g->first_factor);
    return code->length - log(g->first_factor * (1 - g->next_factor)) - (code->factor_count - 1) * log(g->next_factor) +
           gsl_sf_lnchoose((unsigned)EQF_MAX(c->variables->field_count, 1) + code->field_count - 1, code->field_count);
}

/* Each order of the summands spells the same sum. */
static double encode_sum(const eqf_expr *e, double constant_probability, const encoder *c)
{
    const eqf_grammar *g = c->grammar;
    unsigned count = (unsigned)eqf_count_summands(e);
    double length = -log(1 - g->next_term) - (count - 1) * log(g->next_term) - gsl_sf_lnfact(count);
    double first_degree = NAN;
    for (size_t i = 0; i < count; i++) {
        const eqf_expr *summand = eqf_get_summand(e, i);
        product_code code = {0};
        encode_factors(&code, summand, c);
        if (summand->kind == EQF_PRODUCT && fabs(summand->value) != 1 && summand->value == round(summand->value))
            length -= log(g->fixed_number);
        if (code.factor_count && !code.has_constant) {
            first_degree = isnan(first_degree) ? code.degree : first_degree;
            length -= code.degree == first_degree ? 0 : log(g->mixed_degrees);
        }
        if (code.factor_count)
            length +=
                finish_product(&code, c) - log((1 - g->inner_offset) / g->first_factor *
                                               (code.has_constant ? constant_probability : 1 - constant_probability));
        else
            length -= log(g->inner_offset);
    }
    return length;
}

double eqf_compute_term_length(const eqf_expr *term, const eqf_grammar *grammar, const eqf_variables *variables)
{
    const encoder c = {grammar, variables};
    double length = 0;
    for (size_t i = 0; i < eqf_count_summands(term); i++) {
        product_code code = {0};
        encode_factors(&code, eqf_get_summand(term, i), &c);
        length = fmax(length, finish_product(&code, &c));
    }
    return length;
}

double eqf_compute_repetition_saving(const eqf_expr *const *terms, size_t count, const eqf_grammar *grammar,
                                     const eqf_variables *variables)
{
    enum { MAX_CALLS = 64 };
    const encoder c = {grammar, variables};
    const eqf_expr *calls[MAX_CALLS];
    size_t call_count = 0;
    double saving = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < eqf_count_factors(terms[i]); k++) {
            const eqf_expr *factor = eqf_get_factor(terms[i], k);
            size_t index = 0;
            if (!eqf_is_operator_call(factor) || !eqf_has_variable(factor, variables))
                continue;
            while (index < call_count && !eqf_is_equal_expr(calls[index], factor))
                index++;
            if (index < call_count)
                saving += fmax(encode_operator_factor(factor, &c) - encode_operator("repeat", grammar) -
                                   log((double)call_count),
                               0);
            else if (call_count < MAX_CALLS)
                calls[call_count++] = factor;
        }
    return saving;
}

double eqf_compute_equation_length(const eqf_expr *rhs, const eqf_grammar *grammar, const eqf_variables *variables)
{
    double length = 0;
    for (size_t i = 0; i < eqf_count_summands(rhs); i++)
        length += eqf_compute_term_length(eqf_get_summand(rhs, i), grammar, variables);
    return length;
}

double eqf_compute_field_length(const eqf_grammar *grammar, const eqf_variables *variables)
{
    const encoder c = {grammar, variables};
    return finish_product(&(product_code){encode_jet((eqf_jet){0}, &c), .factor_count = 1, .field_count = 1}, &c);
}
