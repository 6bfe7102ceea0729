#include "search/algebraic/divergence_constraint.h"

void eqf_match_divergence(eqf_divergence_constraint *out, const eqf_candidate_equation *relation,
                          const eqf_variables *variables)
{
    size_t dimension = strlen(variables->axes) - 1;
    *out = (eqf_divergence_constraint){0};
    for (size_t i = 0; i < relation->term_count; i++) {
        const eqf_expr *e = relation->terms[i].e;
        eqf_jet jet;
        if (e->kind != EQF_SYMBOL || !eqf_parse_jet(&jet, e->name, variables) || eqf_get_total_order(jet.orders) != 1)
            return;
        for (size_t k = 0; k < dimension; k++) {
            if (out->fields[k] && (jet.orders.by_axis[k + 1] || out->fields[k] == variables->fields[jet.field]))
                return;
            if (jet.orders.by_axis[k + 1])
                out->fields[k] = variables->fields[jet.field], out->factors[k] = relation->coefficients[i];
        }
    }
    out->dimension = dimension > 1 && relation->term_count == dimension ? dimension : 0;
}

/* A vector whose component k is the sum of forms[k][0 .. form_counts[k]). */
typedef struct {
    eqf_divergence_form forms[EQF_MAX_DIMENSION][EQF_MAX_DIMENSION];
    size_t form_counts[EQF_MAX_DIMENSION];
} vector_form;

static void add_form(vector_form *vector, size_t component, const eqf_expr *e, size_t axis, uint8_t order)
{
    eqf_divergence_form *form = &vector->forms[component][vector->form_counts[component]++];
    form->e = e, form->orders.by_axis[axis] = order;
}

static eqf_status expand_forms(const eqf_expr **out, const eqf_divergence_form *forms, size_t count,
                               const eqf_variables *variables, eqf_arena *arena)
{
    *out = eqf_number(0, arena);
    for (size_t i = 0; i < count; i++) {
        const eqf_expr *derivative;
        EQF_TRY(eqf_compute_total_derivative(&derivative, forms[i].e, forms[i].orders, variables, arena));
        *out = eqf_add(*out, derivative, arena);
    }
    return eqf_expand_expr(out, *out, arena);
}

/* The multiplier's term in component k is its derivative over factors[k]. */
static eqf_status compute_curl(eqf_term *out, const vector_form *vector, size_t component,
                               const eqf_divergence_constraint *c, const eqf_variables *variables, eqf_arena *arena)
{
    const size_t pair[] = {component, c->dimension - 1};
    eqf_divergence_form *forms = NULL;
    size_t count = 0;
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < vector->form_counts[pair[side]]; i++) {
            eqf_divergence_form form = vector->forms[pair[side]][i];
            form.orders.by_axis[pair[!side] + 1]++;
            form.e = eqf_scale((side ? -1 : 1) * c->factors[pair[side]], form.e, arena);
            EQF_PUSH(forms, count, arena, form);
        }
    const eqf_expr *e;
    EQF_TRY(expand_forms(&e, forms, count, variables, arena));
    EQF_TRY(eqf_create_term(out, e, variables, arena));
    out->forms = forms, out->form_count = count;
    return EQF_OK;
}

static eqf_status create_candidate(eqf_vector_candidate *out, const vector_form *vector,
                                   const eqf_divergence_constraint *c, const eqf_variables *variables, eqf_arena *arena)
{
    for (size_t k = 0; k < c->dimension; k++)
        EQF_TRY(expand_forms(&out->components[k], vector->forms[k], vector->form_counts[k], variables, arena));
    for (size_t k = 0; k + 1 < c->dimension; k++)
        EQF_TRY(compute_curl(&out->curls[k], vector, k, c, variables, arena));
    return EQF_OK;
}

typedef struct {
    eqf_divergence_constraint *constraint;
    const eqf_dictionary *dictionary;
    const eqf_variables *variables;
    eqf_arena *arena;
} candidate_builder;

/* Whether each monomial of e is a summand of a dictionary term. */
static bool is_in_dictionary(const candidate_builder *b, const eqf_expr *e)
{
    bool is_found = true;
    for (size_t i = 0; is_found && !eqf_is_number(e, 0) && i < eqf_count_summands(e); i++) {
        const eqf_expr *monomial = eqf_split_factor(&(double){0}, eqf_get_summand(e, i), b->arena);
        is_found = false;
        for (size_t k = 0; !is_found && k < b->dictionary->count; k++)
            is_found = eqf_has_summand(b->dictionary->terms[k].e, monomial, false);
    }
    return is_found;
}

/* Adds `term` if the dictionary contains `components`, which equal its own modulo the constraint, and if it is not a
 * gradient. */
static eqf_status add_candidate(const candidate_builder *b, const eqf_vector_candidate *term,
                                const eqf_expr *const *components)
{
    eqf_divergence_constraint *c = b->constraint;
    bool is_gradient = true;
    for (size_t k = 0; k < c->dimension; k++)
        if (!is_in_dictionary(b, components[k]))
            return EQF_OK;
    for (size_t k = 0; k + 1 < c->dimension; k++)
        if (!eqf_is_number(term->curls[k].e, 0)) {
            is_gradient = false;
            EQF_TRY(eqf_add_dictionary_term(&c->dictionaries[k], term->curls[k], b->arena));
        }
    if (!is_gradient)
        EQF_PUSH(c->terms, c->term_count, b->arena, *term);
    return EQF_OK;
}

static eqf_status add_vector(const candidate_builder *b, const vector_form *vector)
{
    eqf_vector_candidate term = {0};
    EQF_TRY(create_candidate(&term, vector, b->constraint, b->variables, b->arena));
    return add_candidate(b, &term, term.components);
}

/* The derivative along `axis` of factor * the constrained vector. */
static vector_form differentiate_vector(const eqf_divergence_constraint *c, const eqf_expr *factor, size_t axis,
                                        uint8_t order, eqf_arena *arena)
{
    vector_form vector = {0};
    for (size_t k = 0; k < c->dimension; k++)
        add_form(&vector, k, eqf_mul(factor, eqf_symbol(c->fields[k], arena), arena), axis, order);
    return vector;
}

/* Self-advection is projected in conservative form, and looked up in advective form. */
static eqf_status add_advection(const candidate_builder *b)
{
    const eqf_divergence_constraint *c = b->constraint;
    const eqf_expr *advective[EQF_MAX_DIMENSION] = {0};
    vector_form conservative = {0};
    for (size_t i = 0; i < c->dimension; i++) {
        const eqf_expr *component = eqf_symbol(c->fields[i], b->arena), *derivative;
        advective[i] = eqf_number(0, b->arena);
        for (size_t k = 0; k < c->dimension; k++) {
            const eqf_expr *velocity = eqf_scale(c->factors[k], eqf_symbol(c->fields[k], b->arena), b->arena);
            add_form(&conservative, i, eqf_mul(velocity, component, b->arena), k + 1, 1);
            EQF_TRY(eqf_compute_total_derivative(&derivative, component, conservative.forms[i][k].orders, b->variables,
                                                 b->arena));
            advective[i] = eqf_add(advective[i], eqf_mul(velocity, derivative, b->arena), b->arena);
        }
    }
    eqf_vector_candidate term = {0};
    EQF_TRY(create_candidate(&term, &conservative, c, b->variables, b->arena));
    return add_candidate(b, &term, advective);
}

/* Drag, linear and cubic; and derivatives along each axis: drift, diffusion and higher orders. */
static eqf_status add_transport_terms(const candidate_builder *b)
{
    const eqf_divergence_constraint *c = b->constraint;
    const eqf_expr *one = eqf_number(1, b->arena), *squared_norm = eqf_number(0, b->arena);
    for (size_t k = 0; k < c->dimension; k++) {
        const eqf_expr *field = eqf_symbol(c->fields[k], b->arena);
        squared_norm = eqf_add(squared_norm, eqf_mul(field, field, b->arena), b->arena);
    }
    for (size_t axis = 0; axis <= c->dimension; axis++)
        for (int order = 1; order < (axis ? EQF_MAX_DERIVATIVE_ORDER : 3); order++) {
            vector_form vector = differentiate_vector(c, !axis && order == 2 ? squared_norm : one, axis,
                                                      axis ? (uint8_t)order : 0, b->arena);
            EQF_TRY(add_vector(b, &vector));
        }
    return EQF_OK;
}

/* Another field, such as a temperature, or a function of the coordinates and time. */
static bool is_body_force(const candidate_builder *b, const eqf_expr *e)
{
    const eqf_divergence_constraint *c = b->constraint;
    for (size_t f = 0; f < b->variables->field_count; f++)
        if (eqf_has_field(e, f, b->variables))
            return e->kind == EQF_SYMBOL && !strcmp(e->name, b->variables->fields[f]) &&
                   eqf_find_string(c->fields, c->dimension, e->name) == c->dimension;
    return true;
}

/* Each body force along each axis, and rotation about each axis, which in 2-D is a gradient. */
static eqf_status add_body_forces(const candidate_builder *b)
{
    const eqf_divergence_constraint *c = b->constraint;
    for (size_t i = 0; i < b->dictionary->count; i++)
        for (size_t k = 0; k < c->dimension && is_body_force(b, b->dictionary->terms[i].e); k++) {
            vector_form force = {0};
            add_form(&force, k, b->dictionary->terms[i].e, 0, 0);
            EQF_TRY(add_vector(b, &force));
        }
    for (size_t k = 0; c->dimension == 3 && k < 3; k++) {
        vector_form rotation = {0};
        add_form(&rotation, k, eqf_symbol(c->fields[(k + 1) % 3], b->arena), 0, 0);
        add_form(&rotation, (k + 1) % 3, eqf_scale(-1, eqf_symbol(c->fields[k], b->arena), b->arena), 0, 0);
        EQF_TRY(add_vector(b, &rotation));
    }
    return EQF_OK;
}

/* A multiple of the constraint turns self-advection into its conservative form, which integrates by parts. */
static eqf_status compute_known_curls(eqf_divergence_constraint *c, const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *divergence = eqf_number(0, arena), *derivatives[EQF_MAX_DIMENSION];
    vector_form vector = {0};
    for (size_t k = 0; k < c->dimension; k++) {
        derivatives[k] = eqf_symbol(eqf_format(arena, "%s_%c", c->fields[k], variables->axes[k + 1]), arena);
        divergence = eqf_add(divergence, eqf_scale(c->factors[k], derivatives[k], arena), arena);
    }
    for (size_t k = 0; k < c->dimension; k++) {
        if (!c->known[k])
            continue;
        const eqf_expr *advection = eqf_differentiate_expr(
                           eqf_differentiate_expr(c->known[k], derivatives[k]->name, arena), c->fields[k], arena),
                       *multiple =
                           eqf_mul(eqf_mul(advection, eqf_symbol(c->fields[k], arena), arena), divergence, arena);
        add_form(&vector, k,
                 eqf_add(c->known[k],
                         eqf_scale(eqf_has_variable(advection, variables) ? 0 : 1 / c->factors[k], multiple, arena),
                         arena),
                 0, 0);
    }
    for (size_t k = 0; k + 1 < c->dimension; k++) {
        eqf_term curl;
        EQF_TRY(compute_curl(&curl, &vector, k, c, variables, arena));
        c->known_curls[k] = eqf_is_number(curl.e, 0) ? NULL : curl.e;
    }
    return EQF_OK;
}

eqf_status eqf_eliminate_multiplier(eqf_divergence_constraint *c, const eqf_dictionary *dictionary,
                                    const eqf_variables *variables, eqf_arena *arena)
{
    const candidate_builder builder = {c, dictionary, variables, arena};
    vector_form rate = differentiate_vector(c, eqf_number(1, arena), 0, 1, arena);
    c->has_hidden_multiplier = true;
    EQF_TRY(create_candidate(&c->lhs, &rate, c, variables, arena));
    EQF_TRY(compute_known_curls(c, variables, arena));
    if (c->has_fixed_structure)
        return EQF_CHECK_ARENA(arena);
    EQF_TRY(add_advection(&builder));
    EQF_TRY(add_transport_terms(&builder));
    EQF_TRY(add_body_forces(&builder));
    return EQF_CHECK_ARENA(arena);
}

void eqf_set_curl_equations(eqf_candidate *model_template, eqf_multi_index *max_orders,
                            const eqf_divergence_constraint *c, const eqf_variables *variables)
{
    for (size_t e = 0; c->has_hidden_multiplier && e < model_template->equation_count; e++) {
        eqf_candidate_equation *equation = &model_template->equations[e];
        size_t k = eqf_find_string(c->fields, c->dimension - 1, variables->fields[equation->field]);
        if (k == c->dimension - 1)
            continue;
        *equation = (eqf_candidate_equation){equation->field,         1,
                                             c->known_curls[k],       .has_fixed_structure = true,
                                             .lhs = &c->lhs.curls[k], .dictionary = &c->dictionaries[k]};
        if (equation->known)
            eqf_update_max_orders(max_orders, equation->known, variables);
        for (size_t i = 0; i < equation->dictionary->count; i++)
            eqf_update_max_orders(max_orders, equation->dictionary->terms[i].e, variables);
    }
}
