#include "search/algebraic/multiplier_search.h"
#include "base/thresholds.h"
#include "search/algebraic/normal_form.h"

static size_t find_template_equation(const eqf_relation_search *f, const char *field)
{
    size_t e = 0;
    while (e < f->model_template->equation_count &&
           strcmp(f->data->variables.fields[f->model_template->equations[e].field], field) != 0)
        e++;
    return e;
}

static const eqf_expr *create_gradient_component(const eqf_relation_search *f, size_t field, size_t k)
{
    eqf_jet jet = {.field = field};
    jet.orders.by_axis[k + 1] = 1;
    return eqf_create_jet_symbol(jet, &f->data->variables, f->arena);
}

/* A field is the multiplier if its gradient is in the constrained fields' equations, and they fit better than its own.
 */
static eqf_status is_measured_multiplier(bool *out, const eqf_relation_search *f, size_t equation_index,
                                         const eqf_candidate *components)
{
    const eqf_divergence_constraint *c = &f->relations->divergence;
    const eqf_candidate_equation *equation = &f->model_template->equations[equation_index];
    bool is_noise_like = true;
    double explained_fraction = 1;
    *out = !equation->known && !f->has_closure[equation->field];
    for (size_t k = 0; k < c->dimension; k++) {
        *out &= c->fields[k] != f->data->variables.fields[equation->field] &&
                eqf_has_symbol(eqf_build_equation_rhs(components[k].equations, &components[k], f->arena),
                               create_gradient_component(f, equation->field, k)->name);
        is_noise_like &= components[k].fit.is_noise_like;
        explained_fraction = fmin(explained_fraction, components[k].fit.explained_fraction);
    }
    if (!*out || is_noise_like)
        return EQF_OK;
    eqf_candidate own;
    EQF_TRY(eqf_screen_relation_dynamics(&own, f, equation_index, &f->dictionary));
    *out = !own.fit.is_noise_like &&
           explained_fraction > fmax(own.fit.explained_fraction, 1 - EQF_MAX_UNEXPLAINED_FRACTION);
    return EQF_OK;
}

/* The multiplier gets no equation, and of its terms only the gradient remains. */
static eqf_status set_measured_multiplier(eqf_relation_search *f, eqf_relation *relation, size_t field)
{
    relation->dropped = eqf_symbol(f->data->variables.fields[field], f->arena);
    relation->is_closure = f->has_closure[field] = true;
    for (size_t k = 0; k < f->relations->divergence.dimension; k++) {
        eqf_term gradient;
        EQF_TRY(eqf_create_term(&gradient, create_gradient_component(f, field, k), &f->data->variables, f->arena));
        EQF_TRY(eqf_add_dictionary_term(&f->relations->retained_terms, gradient, f->arena));
    }
    for (size_t i = 0; i < f->columns.terms.count; i++)
        f->columns.is_excluded[i] |= eqf_has_field(f->columns.terms.terms[i].e, field, &f->data->variables);
    return EQF_OK;
}

/* If the constrained fields' equations fit without a multiplier, they preserve the constraint by themselves. */
static eqf_status find_multiplier(eqf_relation_search *f, eqf_relation *relation)
{
    eqf_divergence_constraint *c = &f->relations->divergence;
    eqf_candidate components[EQF_MAX_DIMENSION];
    bool is_noise_like = true, is_fixed = false, is_found = false;
    for (size_t k = 0; k < c->dimension; k++) {
        size_t e = find_template_equation(f, c->fields[k]);
        if (e == f->model_template->equation_count || f->model_template->equations[e].order != 1)
            return EQF_OK;
        EQF_TRY(eqf_screen_relation_dynamics(&components[k], f, e, &f->dictionary));
        is_noise_like &= components[k].fit.is_noise_like,
            is_fixed |= f->model_template->equations[e].has_fixed_structure;
        c->known[k] = f->model_template->equations[e].known;
    }
    c->has_fixed_structure = is_fixed;
    for (size_t e = 0; !c->multiplier && e < f->model_template->equation_count; e++) {
        EQF_TRY(is_measured_multiplier(&is_found, f, e, components));
        if (is_found)
            return set_measured_multiplier(f, relation, f->model_template->equations[e].field);
    }
    return !c->multiplier && (is_noise_like || is_fixed)
               ? EQF_OK
               : eqf_eliminate_multiplier(c, f->full_dictionary, &f->data->variables, f->arena);
}

/* Sets to 1 or -1 the coefficients that agree with it, and orders the terms by axis. */
static eqf_status normalize_divergence(eqf_dependence *d, const eqf_variables *variables, eqf_arena *arena)
{
    for (size_t i = 1; i < d->equation.term_count; i++)
        if (eqf_get_max_orders(d->equation.terms[i].e, variables).by_axis[1])
            EQF_TRY(eqf_change_pivot(d, i, arena));
    for (size_t i = 1; i < d->equation.term_count; i++) {
        double *value = &d->equation.coefficients[i];
        if (!eqf_is_consistent_with_zero(fabs(*value) - 1, EQF_AT(d->covariance, i, i), 1))
            continue;
        *value = copysign(1, *value);
        for (size_t j = 0; j < d->equation.term_count; j++)
            EQF_AT(d->covariance, i, j) = EQF_AT(d->covariance, j, i) = 0;
    }
    return EQF_OK;
}

eqf_status eqf_accept_divergence(eqf_relation_search *f, eqf_relation relation, const eqf_known_constraint *known)
{
    const eqf_candidate_equation *d = &relation.dependence.equation;
    EQF_TRY(normalize_divergence(&relation.dependence, &f->data->variables, f->arena));
    eqf_match_divergence(&f->relations->divergence, d, &f->data->variables);
    f->relations->divergence.multiplier = known->multiplier;
    f->relations->divergence.gradient_factor = known->multiplier ? known->gradient_factor : -1;
    for (size_t a = 0; a < f->data->axis_count; a++) {
        eqf_multi_index orders = {0};
        orders.by_axis[a] = a > 0;
        EQF_TRY(eqf_exclude_relation_derivative(f, d, orders));
    }
    EQF_CLONE(f->dictionary.terms, f->dictionary.terms, f->dictionary.count, f->arena);
    eqf_remove_redundant_terms(&f->dictionary, f->relations);
    EQF_TRY(find_multiplier(f, &relation));
    EQF_PUSH(f->relations->items, f->relations->count, f->arena, relation);
    eqf_remove_redundant_terms(&f->dictionary, f->relations);
    return EQF_OK;
}
