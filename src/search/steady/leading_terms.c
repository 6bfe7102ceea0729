#include "search/steady/leading_terms.h"
#include "expr/grammar.h"
#include "search/algebraic/normal_form.h"

static const eqf_expr *create_second_derivative(size_t field, size_t axis, const eqf_variables *variables,
                                                eqf_arena *arena)
{
    eqf_jet jet = {.field = field};
    jet.orders.by_axis[axis] = 2;
    return eqf_create_jet_symbol(jet, variables, arena);
}

/* Higher orders come first, then derivatives along one axis, then earlier axes. 0 unless e is a derivative of `field`.
 */
static int get_precedence(const eqf_expr *e, size_t field, const eqf_variables *variables)
{
    enum { BASE = EQF_MAX_DERIVATIVE_ORDER + 1 };
    eqf_jet jet;
    if (e->kind != EQF_SYMBOL || !eqf_parse_jet(&jet, e->name, variables) || jet.field != field)
        return 0;
    const uint8_t *orders = jet.orders.by_axis;
    int precedence = eqf_get_total_order(jet.orders) * BASE + EQF_MAX(orders[1], EQF_MAX(orders[2], orders[3]));
    return (precedence * BASE + orders[1]) * BASE + orders[2];
}

static eqf_status append_leading_term(eqf_leading_terms *out, size_t field, const eqf_expr *derivative,
                                      const eqf_dictionary *dictionary, const eqf_variables *variables,
                                      eqf_arena *arena)
{
    EQF_NEW(eqf_term, lhs, 1, arena);
    EQF_TRY(eqf_create_term(lhs, eqf_scale(-1, derivative, arena), variables, arena));
    eqf_leading_term leading = {.equation = {field, .lhs = lhs}};
    for (const eqf_term *term = dictionary->terms; term < dictionary->terms + dictionary->count; term++)
        if (get_precedence(term->e, field, variables) > get_precedence(derivative, field, variables))
            EQF_TRY(eqf_add_dictionary_term(&leading.excluded_terms, *term, arena));
    EQF_PUSH(out->items, out->count, arena, leading);
    return EQF_OK;
}

eqf_status eqf_list_leading_terms(eqf_leading_terms *out, size_t field, const eqf_dictionary *dictionary,
                                  const char *forbidden, const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *first = create_second_derivative(field, 1, variables, arena), *known = NULL;
    *out = (eqf_leading_terms){0};
    for (size_t a = 1; variables->axes[a]; a++) {
        eqf_dictionary allowed = {&(eqf_term){.e = create_second_derivative(field, a, variables, arena)}, 1};
        EQF_TRY(eqf_remove_forbidden_terms(&allowed, forbidden, variables));
        if (allowed.count && a == 1)
            EQF_TRY(append_leading_term(out, field, first, dictionary, variables, arena));
        else if (allowed.count && out->count)
            out->items->equation.known = known = known ? eqf_add(known, allowed.terms->e, arena) : allowed.terms->e;
    }
    for (const eqf_term *term = dictionary->terms; term < dictionary->terms + dictionary->count; term++)
        if (get_precedence(term->e, field, variables) && !eqf_is_equal_expr(term->e, first))
            EQF_TRY(append_leading_term(out, field, term->e, dictionary, variables, arena));
    return out->count ? EQF_OK
                      : EQF_FAIL(EQF_BAD_INPUT, "--forbid leaves no derivative of %s", variables->fields[field]);
}

void eqf_restrict_dictionary(eqf_dictionary *dictionary, const eqf_leading_term *leading)
{
    size_t count = 0;
    for (const eqf_term *term = dictionary->terms; term < dictionary->terms + dictionary->count; term++) {
        bool is_excluded = eqf_has_summand(term->e, leading->equation.lhs->e, false);
        for (size_t k = 0; k < leading->excluded_terms.count; k++)
            is_excluded |= eqf_has_summand(term->e, leading->excluded_terms.terms[k].e, true);
        if (!is_excluded)
            dictionary->terms[count++] = *term;
    }
    dictionary->count = count;
}

eqf_status eqf_compute_steady_length(double *length, const eqf_candidate_equation *equation,
                                     const eqf_variables *variables)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    *length = eqf_compute_term_length(equation->lhs->e, grammar, variables);
    for (size_t i = 0; i < equation->term_count; i++)
        *length += eqf_compute_field_length(grammar, variables) + equation->terms[i].penalty / 2;
    return EQF_OK;
}

/* A term with the coefficient -1 cancels its summand of the known part, which is then omitted. */
static eqf_status remove_cancelled_summands(bool *is_changed, eqf_leading_term *leading, eqf_weak_system *system,
                                            eqf_arena *arena)
{
    const eqf_candidate_equation *screened = leading->screened.equations;
    const eqf_dataset *data = eqf_get_weak_projection(system)->data;
    eqf_likelihood likelihood = eqf_create_weak_likelihood(system);
    eqf_candidate fitted;
    *is_changed = false;
    for (size_t i = 0; screened->known && i < screened->term_count; i++) {
        if (!eqf_has_summand(screened->known, screened->terms[i].e, false))
            continue;
        EQF_TRY(eqf_copy_candidate(&fitted, &leading->screened, false, arena));
        if (eqf_maximize_likelihood(&fitted, &likelihood, NULL, NULL, arena) != EQF_OK ||
            !eqf_is_consistent_with_zero(fitted.equations->coefficients[i] + 1, EQF_AT(fitted.covariance, i, i), 1))
            continue;
        const eqf_expr *known = eqf_sub(leading->equation.known, screened->terms[i].e, arena);
        leading->equation.known = eqf_has_variable(known, &data->variables) ? known : NULL, *is_changed = true;
    }
    return EQF_OK;
}

eqf_status eqf_screen_leading_terms(eqf_leading_terms terms, const eqf_model_selector *selector,
                                    const eqf_dictionary *dictionary, eqf_arena *arena)
{
    for (eqf_leading_term *leading = terms.items; leading < terms.items + terms.count; leading++) {
        eqf_dictionary allowed = *dictionary;
        EQF_CLONE(allowed.terms, allowed.terms, allowed.count, arena);
        eqf_restrict_dictionary(&allowed, leading);
        for (bool is_changed = true; is_changed;) {
            eqf_candidate_list ranking;
            EQF_TRY(eqf_screen_equation(&ranking, selector->system,
                                        &(eqf_candidate){&leading->equation, .equation_count = 1}, 0, &allowed,
                                        &selector->config.search, arena));
            leading->screened = ranking.items[0];
            EQF_TRY(remove_cancelled_summands(&is_changed, leading, selector->system, arena));
        }
        EQF_TRY(eqf_compute_steady_length(&leading->length, leading->screened.equations, &selector->data->variables));
    }
    return EQF_OK;
}
