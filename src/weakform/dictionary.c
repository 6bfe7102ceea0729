#include "weakform/dictionary.h"
#include "expr/neighbors.h"
#include "expr/unit.h"
#include "base/embedded_files.h"
#include "base/document.h"
#include "base/files.h"
#include "expr/grammar.h"

#include <gsl/gsl_sf_gamma.h>
#include <unistd.h>

enum { DICTIONARY_FORMAT = 1, MAX_DEGREE = 12, MAX_ADAPTED_SIZE = 160 };
#define GROUP_KEYS                                                                                                     \
    "degree, coordinates, derivatives, derivative_degree, rates, functions, angles, terms, price, space_axes, "        \
    "time_order, graph"

typedef struct {
    eqf_dictionary *out;
    const eqf_dataset *data;
    size_t field_count; /* without the neighbor sums */
    int time_order;
    bool is_adaptive;
    double penalty; /* added to the terms of the current group */
    eqf_arena *arena;
} builder;

size_t eqf_find_dictionary_term(const eqf_dictionary *dictionary, const eqf_expr *e)
{
    size_t i = 0;
    while (i < dictionary->count && !eqf_is_equal_expr(dictionary->terms[i].e, e))
        i++;
    return i;
}

eqf_status eqf_add_dictionary_term(eqf_dictionary *dictionary, eqf_term term, eqf_arena *arena)
{
    if (eqf_is_number(term.e, 0) || eqf_find_dictionary_term(dictionary, term.e) < dictionary->count)
        return EQF_OK;
    if (dictionary->count == EQF_MAX_DICTIONARY_SIZE)
        return EQF_FAIL(EQF_BAD_INPUT, "the dictionary size exceeds the limit of %d terms", EQF_MAX_DICTIONARY_SIZE);
    EQF_PUSH(dictionary->terms, dictionary->count, arena, term);
    return EQF_OK;
}

static eqf_status add_term(const builder *b, eqf_term term)
{
    term.penalty += b->penalty;
    return eqf_add_dictionary_term(b->out, term, b->arena);
}

static bool is_on_graph(const eqf_dataset *data)
{
    return data->graph || data->is_node_view;
}

/* Neighbor sums come last, and enter only the terms that name them. */
static size_t count_local_fields(const eqf_dataset *data)
{
    size_t count = 0;
    while (count < data->field_count && !eqf_is_neighbor_sum(data->variables.fields[count]))
        count++;
    return count;
}

/* A constant column would duplicate the constant term. */
static bool is_usable(const builder *b, size_t field, eqf_multi_index orders)
{
    return b->data->fields[field].stddev > 0 && !(orders.by_axis[0] && b->data->fields[field].is_input);
}

/* Adds the derivative of `product` times every monomial of `degree` in the fields from `first` on. */
static eqf_status add_monomials(const builder *b, const eqf_expr *product, size_t first, int degree,
                                eqf_multi_index orders)
{
    if (!degree) {
        eqf_term term;
        EQF_TRY(eqf_create_derivative_term(&term, product, orders, &b->data->variables, b->arena));
        return add_term(b, term);
    }
    for (size_t f = first; f < b->field_count; f++)
        if (is_usable(b, f, orders))
            EQF_TRY(add_monomials(b, eqf_mul(product, eqf_symbol(b->data->variables.fields[f], b->arena), b->arena), f,
                                  degree - 1, orders));
    return EQF_OK;
}

static eqf_status add_polynomial(const builder *b, int degree, eqf_multi_index orders)
{
    for (int d = eqf_get_total_order(orders) > 0; d <= degree; d++)
        EQF_TRY(add_monomials(b, eqf_number(1, b->arena), 0, d, orders));
    return EQF_OK;
}

/* Adds `product` times every monomial of up to `degree` in the space coordinates from axis `first` on. */
static eqf_status add_coordinate_monomials(const builder *b, const eqf_expr *product, size_t first, int degree)
{
    for (size_t a = first; degree && a < b->data->axis_count; a++) {
        const eqf_expr *coordinate = eqf_symbol(eqf_format(b->arena, "%c", b->data->variables.axes[a]), b->arena);
        eqf_term term;
        EQF_TRY(eqf_create_term(&term, eqf_mul(product, coordinate, b->arena), &b->data->variables, b->arena));
        EQF_TRY(add_term(b, term));
        EQF_TRY(add_coordinate_monomials(b, term.e, a, degree - 1));
    }
    return EQF_OK;
}

/* Distributes `order` more derivatives over the spatial axes from `first` on. */
static eqf_status add_derivatives(const builder *b, int degree, eqf_multi_index orders, size_t first, int order)
{
    if (!order)
        return add_polynomial(b, degree, orders);
    for (size_t a = first; a < b->data->axis_count; a++) {
        eqf_multi_index incremented = orders;
        incremented.by_axis[a]++;
        EQF_TRY(add_derivatives(b, degree, incremented, a, order - 1));
    }
    return EQF_OK;
}

/* The highest degree at which set_count monomial sets fit within MAX_ADAPTED_SIZE and half the sample count. */
static int limit_degree(const builder *b, int degree, double set_count)
{
    double capacity = fmin(MAX_ADAPTED_SIZE, 0.5 * (double)eqf_count_samples(b->data));
    unsigned field_count = (unsigned)b->field_count;
    while (b->is_adaptive && degree > 1 &&
           set_count * gsl_sf_choose(field_count + (unsigned)degree, field_count) > capacity)
        degree--;
    return degree;
}

/* Over a small range a sine is collinear with the polynomial; over a wide or noisy range it is dominated by noise. */
static bool is_plausible_angle(const eqf_field *field)
{
    double range = field->max - field->min;
    if (field->period > 0)
        return field->offset == 0 && 2 * M_PI * range > field->period;
    return eqf_may_be_angle(field->unit) && field->offset == 0 && range > 1 && range < 100 && field->noise.sigma < 0.75;
}

static eqf_status add_expression(const builder *b, const char *text)
{
    const eqf_variables *variables = &b->data->variables;
    const eqf_expr *e;
    eqf_strings symbols = {0};
    EQF_TRY(eqf_parse_expr(&e, text, b->arena));
    if (is_on_graph(b->data))
        EQF_TRY(eqf_separate_neighbor_sums(&e, e, b->arena));
    EQF_TRY(eqf_check_weak_form_support(e, variables));
    EQF_TRY(eqf_canonicalize_jets(&e, e, variables, b->arena));
    EQF_TRY(eqf_collect_symbols(&symbols, e, b->arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet = {0};
        if (eqf_parse_axis_symbol(symbols.items[i], variables) >= 0)
            continue;
        if (eqf_is_neighbor_sum(symbols.items[i])) { /* a constant degree may be part of a difference */
            if (b->data->graph || (eqf_parse_jet(&jet, symbols.items[i], variables) &&
                                   (e->kind == EQF_SUM || is_usable(b, jet.field, jet.orders))))
                continue;
            return EQF_OK;
        }
        if (!eqf_parse_jet(&jet, symbols.items[i], variables))
            return EQF_FAIL(EQF_BAD_INPUT, "in '%s', %s is not a column of the data or a derivative of one", text,
                            symbols.items[i]);
        if (eqf_get_total_order(jet.orders) > EQF_MAX_DERIVATIVE_ORDER)
            return EQF_FAIL(EQF_BAD_INPUT, "%s exceeds the maximum derivative order %d", symbols.items[i],
                            EQF_MAX_DERIVATIVE_ORDER);
        if (jet.orders.by_axis[0] >= EQF_MAX(b->time_order, 1) || !is_usable(b, jet.field, jet.orders))
            return EQF_OK;
    }
    eqf_term term;
    EQF_TRY(eqf_create_term(&term, e, variables, b->arena));
    return add_term(b, term);
}

static const char *replace_all(const char *text, const char *placeholder, const char *replacement, eqf_arena *arena)
{
    const char *match = strstr(text, placeholder);
    if (!match)
        return text;
    return eqf_format(arena, "%.*s%s%s", (int)(match - text), text, replacement,
                      replace_all(match + strlen(placeholder), placeholder, replacement, arena));
}

/* Expands the placeholders: $u and $v to every field, and $x to every spatial axis. */
static eqf_status add_pattern(const builder *b, const char *pattern)
{
    enum { MAX_PATTERN_LENGTH = 2000 };
    if (strlen(pattern) > MAX_PATTERN_LENGTH)
        return EQF_FAIL(EQF_BAD_INPUT, "term length %zu exceeds the limit of %d characters", strlen(pattern),
                        MAX_PATTERN_LENGTH);
    const eqf_variables *variables = &b->data->variables;
    if (strstr(pattern, "$$")) /* a substituted field name would form a new placeholder */
        return EQF_FAIL(EQF_BAD_INPUT, "in '%.80s', $ must be followed by u, v or x", pattern);
    const char *placeholder = strstr(pattern, "$u") ? "$u" : strstr(pattern, "$v") ? "$v" : NULL;
    for (size_t f = 0; placeholder && f < b->field_count; f++)
        EQF_TRY(add_pattern(b, replace_all(pattern, placeholder, variables->fields[f], b->arena)));
    if (placeholder)
        return EQF_OK;
    if (!strstr(pattern, "$x"))
        return add_expression(b, pattern);
    for (const char *axis = variables->axes + 1; *axis; axis++)
        EQF_TRY(add_pattern(b, replace_all(pattern, "$x", (char[]){*axis, 0}, b->arena)));
    return EQF_OK;
}

static eqf_status add_functions(const builder *b, const json_t *group, const char *key, bool is_angle_only)
{
    eqf_strings names = {0};
    EQF_TRY(eqf_get_strings(&names, group, key, b->arena));
    for (size_t f = 0; f < b->field_count; f++) {
        const eqf_field *field = &b->data->fields[f];
        double scale = is_angle_only && field->period > 0 ? 2 * M_PI / field->period : 1;
        for (size_t i = 0; i < names.count && (!is_angle_only || is_plausible_angle(field)); i++)
            EQF_TRY(add_expression(
                b, eqf_format(b->arena, "%s(%.17g*%s)", names.items[i], scale, b->data->variables.fields[f])));
    }
    return EQF_OK;
}

/* A condition is an integer or a list of integers. */
static eqf_status check_condition(bool *is_applicable, const json_t *group, const char *key, size_t value,
                                  eqf_arena *arena)
{
    eqf_strings allowed = {0};
    EQF_TRY(eqf_get_strings(&allowed, group, key, arena));
    for (size_t i = 0; i < allowed.count; i++)
        if (strlen(allowed.items[i]) != 1 || !strchr("0123", *allowed.items[i]))
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' must be an integer from 0 to 3, or a list of them; got '%.80s'", key,
                            allowed.items[i]);
    if (allowed.count &&
        eqf_find_string(allowed.items, allowed.count, eqf_format(arena, "%zu", value)) == allowed.count)
        *is_applicable = false;
    return EQF_OK;
}

static eqf_status add_group(builder *b, const json_t *group)
{
    int degree = -1, max_order = 0, velocity_degree = 0, coordinate_degree = 0;
    bool is_applicable = true;
    eqf_strings terms = {0};
    b->penalty = 0;
    EQF_TRY(check_condition(&is_applicable, group, "space_axes", b->data->axis_count - 1, b->arena));
    EQF_TRY(check_condition(&is_applicable, group, "time_order", (size_t)b->time_order, b->arena));
    EQF_TRY(check_condition(&is_applicable, group, "graph", is_on_graph(b->data), b->arena));
    EQF_TRY(eqf_get_integer(&degree, group, "degree", 0, MAX_DEGREE));
    int derivative_degree = EQF_MAX(degree, 1);
    EQF_TRY(eqf_get_integer(&derivative_degree, group, "derivative_degree", 1, MAX_DEGREE));
    EQF_TRY(eqf_get_integer(&max_order, group, "derivatives", 0, EQF_MAX_DERIVATIVE_ORDER));
    EQF_TRY(eqf_get_integer(&velocity_degree, group, "rates", 0, MAX_DEGREE));
    EQF_TRY(eqf_get_integer(&coordinate_degree, group, "coordinates", 0, MAX_DEGREE));
    EQF_TRY(eqf_get_number(&b->penalty, group, "price"));
    EQF_TRY(eqf_get_strings(&terms, group, "terms", b->arena));
    if (!is_applicable)
        return EQF_OK;
    EQF_TRY(add_polynomial(b, limit_degree(b, degree, 1), (eqf_multi_index){0}));
    if (b->time_order == 2)
        EQF_TRY(add_polynomial(b, limit_degree(b, velocity_degree, 2), (eqf_multi_index){{1}}));
    double multi_index_count =
        gsl_sf_choose((unsigned)b->data->axis_count - 1 + (unsigned)max_order, (unsigned)max_order);
    for (int order = 1; order <= max_order; order++)
        EQF_TRY(
            add_derivatives(b, limit_degree(b, derivative_degree, multi_index_count), (eqf_multi_index){0}, 1, order));
    EQF_TRY(add_coordinate_monomials(b, eqf_number(1, b->arena), 1, coordinate_degree));
    EQF_TRY(add_functions(b, group, "functions", false));
    EQF_TRY(add_functions(b, group, "angles", true));
    for (size_t i = 0; i < terms.count; i++)
        EQF_TRY(add_pattern(b, terms.items[i]));
    return EQF_OK;
}

/* Whether the quotient has no negative power. */
static bool is_divisor(const eqf_expr *divisor, const eqf_expr *product, eqf_arena *arena)
{
    const eqf_expr *quotient = eqf_div(product, divisor, arena);
    for (size_t i = 0; i < (quotient->kind == EQF_PRODUCT ? quotient->count : 1); i++) {
        const eqf_expr *factor = quotient->kind == EQF_PRODUCT ? quotient->args[i] : quotient;
        if (factor->kind == EQF_POWER && factor->args[1]->value < 0)
            return false;
    }
    return true;
}

bool eqf_has_summand(const eqf_expr *e, const eqf_expr *product, bool is_multiple)
{
    EQF_SCRATCH(scratch);
    for (size_t i = 0; i < eqf_count_summands(e); i++)
        if (is_multiple ? is_divisor(product, eqf_get_summand(e, i), scratch)
                        : eqf_div(eqf_get_summand(e, i), product, scratch)->kind == EQF_NUMBER)
            return true;
    return false;
}

eqf_status eqf_exclude_dictionary_terms(eqf_dictionary *dictionary, const char *pattern, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    const char *wildcard = strstr(pattern, "*...");
    const eqf_expr *excluded;
    EQF_TRY(eqf_parse_expr(
        &excluded, wildcard ? eqf_format(scratch, "%.*s", (int)(wildcard - pattern), pattern) : pattern, scratch));
    EQF_TRY(eqf_separate_neighbor_sums(&excluded, excluded, scratch));
    EQF_TRY(eqf_check_weak_form_support(excluded, variables));
    EQF_TRY(eqf_canonicalize_jets(&excluded, excluded, variables, scratch));
    size_t retained_count = 0;
    for (size_t i = 0; i < dictionary->count; i++) {
        const eqf_expr *e = dictionary->terms[i].e;
        if (!eqf_is_equal_expr(e, excluded) && !eqf_has_summand(e, excluded, wildcard))
            dictionary->terms[retained_count++] = dictionary->terms[i];
    }
    dictionary->count = retained_count;
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_remove_forbidden_terms(eqf_dictionary *dictionary, const char *patterns, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    eqf_strings list;
    EQF_TRY(eqf_split_string(&list, patterns, ',', scratch));
    for (size_t i = 0; i < list.count; i++)
        EQF_TRY_AT(eqf_exclude_dictionary_terms(dictionary, list.items[i], variables), "%s", "--forbid");
    return EQF_OK;
}

/* The grammar's operators with those of `add`, and without those of `remove`. */
static eqf_status parse_operators(eqf_strings *out, const json_t *document, eqf_arena *arena)
{
    const json_t *changes = json_object_get(document, "operators");
    const eqf_grammar *grammar;
    eqf_strings names = {0}, added = {0}, removed = {0};
    if (!changes)
        return EQF_OK;
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_TRY_AT(eqf_check_keys(changes, "add, remove"), "%s", "operators");
    EQF_TRY(eqf_get_strings(&added, changes, "add", arena));
    EQF_TRY(eqf_get_strings(&removed, changes, "remove", arena));
    for (size_t i = 0; i < grammar->operator_count; i++)
        EQF_PUSH(names.items, names.count, arena, grammar->operators[i].name);
    for (size_t i = 0; i < added.count + removed.count; i++) {
        const char *name = i < added.count ? added.items[i] : removed.items[i - added.count];
        if (eqf_contains_string(names, name))
            continue;
        if (!eqf_find_function(name))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "unknown operator '%.80s'; expected reciprocal, sqrt, power or a function such as atan",
                            name);
        EQF_PUSH(names.items, names.count, arena, eqf_find_function(name)->name);
    }
    for (size_t i = 0; i < names.count; i++)
        if (!eqf_contains_string(removed, names.items[i]))
            EQF_PUSH(out->items, out->count, arena, names.items[i]);
    return EQF_OK;
}

eqf_status eqf_parse_dictionary(eqf_dictionary *out, const char *text, const eqf_dataset *data, int time_order,
                                eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    json_t *document;
    EQF_TRY(eqf_parse_document(&document, text, scratch));
    EQF_TRY(eqf_check_format(document, DICTIONARY_FORMAT));
    EQF_TRY(eqf_check_keys(document, GROUP_KEYS ", groups, exclude, operators, adapt, description, format"));
    const json_t *groups = json_object_get(document, "groups"), *adapt = json_object_get(document, "adapt");
    if ((groups && !json_is_array(groups)) || (adapt && !json_is_boolean(adapt)))
        return EQF_FAIL(EQF_BAD_INPUT, "'groups' must be a list, and 'adapt' true or false");
    *out = (eqf_dictionary){0};
    builder b = {out, data, count_local_fields(data), time_order, json_is_true(adapt), 0, arena};
    EQF_TRY(add_group(&b, document));
    for (size_t i = 0; i < json_array_size(groups); i++) {
        EQF_TRY_AT(eqf_check_keys(json_array_get(groups, i), GROUP_KEYS), "group %zu", i + 1);
        EQF_TRY_AT(add_group(&b, json_array_get(groups, i)), "group %zu", i + 1);
    }
    eqf_strings excluded = {0};
    EQF_TRY(eqf_get_strings(&excluded, document, "exclude", scratch));
    for (size_t i = 0; i < excluded.count; i++)
        EQF_TRY(eqf_exclude_dictionary_terms(out, excluded.items[i], &data->variables));
    return parse_operators(&(eqf_strings){0}, document, scratch);
}

static eqf_status read_dictionary_text(const char **text, const char *source, eqf_arena *arena)
{
    *text = eqf_find_embedded_file("dictionaries", source);
    if (!*text && access(source, F_OK) != 0)
        return EQF_FAIL(EQF_BAD_INPUT, "unknown dictionary '%s'; expected a file path or one of %s", source,
                        eqf_list_embedded_files("dictionaries", arena));
    return *text ? EQF_OK : eqf_read_text_file(text, source, arena);
}

eqf_status eqf_build_dictionary(eqf_dictionary *out, const char *source, const eqf_dataset *data, int time_order,
                                eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const char *text;
    source = source ? source : "default";
    EQF_TRY(read_dictionary_text(&text, source, scratch));
    EQF_TRY_AT(eqf_parse_dictionary(out, text, data, time_order, arena), "dictionary %s", source);
    return EQF_OK;
}

eqf_status eqf_read_dictionary_operators(eqf_strings *out, const char *source, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const char *text;
    json_t *document;
    *out = (eqf_strings){0};
    if (!source)
        return EQF_OK;
    EQF_TRY(read_dictionary_text(&text, source, scratch));
    EQF_TRY(eqf_parse_document(&document, text, scratch));
    return parse_operators(out, document, arena);
}
