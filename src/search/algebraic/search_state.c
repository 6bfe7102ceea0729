#include "search/algebraic/search_state.h"

eqf_status eqf_screen_relation_dynamics(eqf_candidate *out, const eqf_relation_search *f, size_t equation_index,
                                        const eqf_dictionary *dictionary)
{
    eqf_candidate_list ranking;
    EQF_TRY(eqf_screen_equation(&ranking, f->columns.system, f->model_template, equation_index, dictionary,
                                &f->selector->config.search, f->arena));
    *out = ranking.items[0];
    return EQF_OK;
}

const eqf_candidate *eqf_get_field_dynamics(const eqf_relation_search *f, const eqf_candidate *dynamics, size_t field)
{
    for (size_t e = 0; e < f->model_template->equation_count && !f->has_closure[field]; e++)
        if (f->model_template->equations[e].field == field)
            return &dynamics[e];
    return NULL;
}

int eqf_count_screened_terms(const eqf_candidate *screened)
{
    return screened->fit.is_noise_like ? (int)screened->equations->term_count : EQF_NO_FIT_TERM_COUNT;
}

int eqf_get_symbol_field(const eqf_expr *e, const eqf_variables *variables)
{
    eqf_jet jet;
    bool is_field =
        e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, variables) && !eqf_get_total_order(jet.orders);
    return is_field ? (int)jet.field : EQF_NO_FIELD_INDEX;
}

eqf_field_occurrence eqf_get_field_occurrence(const eqf_relation_search *f, const eqf_candidate_equation *d,
                                              size_t field)
{
    EQF_SCRATCH(scratch);
    const eqf_variables *variables = &f->data->variables;
    const char *name = variables->fields[field];
    const eqf_expr *placeholder =
        eqf_symbol("#", scratch); /* replaces the field, so that only its derivatives remain */
    eqf_field_occurrence r = {.is_linear = true};
    for (size_t i = 0; i < d->term_count; i++) {
        const eqf_expr *e = d->terms[i].e;
        if (!eqf_has_field(e, field, variables))
            continue;
        r.simplest_term =
            !r.term_count++ || d->terms[i].penalty < d->terms[r.simplest_term].penalty ? i : r.simplest_term;
        r.has_derivative |= eqf_has_field(eqf_substitute_symbols(e, &name, &placeholder, 1, scratch), field, variables);
        r.is_linear &= !eqf_has_field(eqf_differentiate_expr(e, name, scratch), field, variables);
    }
    r.is_explicit =
        r.term_count == 1 && eqf_get_symbol_field(d->terms[r.simplest_term].e, variables) != EQF_NO_FIELD_INDEX;
    return r;
}

bool eqf_is_linear_relation(const eqf_relation_search *f, const eqf_candidate_equation *d)
{
    for (size_t i = 0; i < d->term_count; i++)
        if (d->terms[i].e->kind != EQF_NUMBER &&
            eqf_get_symbol_field(d->terms[i].e, &f->data->variables) == EQF_NO_FIELD_INDEX)
            return false;
    return true;
}

bool eqf_has_constant_term(const eqf_candidate_equation *d)
{
    for (size_t i = 0; i < d->term_count; i++)
        if (d->terms[i].e->kind == EQF_NUMBER)
            return true;
    return false;
}

eqf_status eqf_exclude_relation_derivative(eqf_relation_search *f, const eqf_candidate_equation *d,
                                           eqf_multi_index orders)
{
    const eqf_variables *variables = &f->data->variables;
    size_t selected = SIZE_MAX;
    int max_axis_count = 0;
    for (size_t i = 0; i < d->term_count; i++) {
        const eqf_expr *e;
        EQF_TRY(eqf_compute_total_derivative(&e, d->terms[i].e, orders, variables, f->arena));
        size_t index = eqf_find_dictionary_term(&f->columns.terms, e);
        if (e->kind == EQF_NUMBER)
            continue;
        if (index == f->columns.terms.count)
            return EQF_OK;
        int axis_count = 0;
        for (size_t a = 1; a < EQF_MAX_AXES; a++)
            axis_count += eqf_get_max_orders(e, variables).by_axis[a] > 0;
        if (axis_count >= max_axis_count)
            max_axis_count = axis_count, selected = index;
    }
    if (selected == SIZE_MAX)
        return EQF_OK;
    f->columns.is_excluded[selected] = true;
    return eqf_add_dictionary_term(&f->relations->redundant_terms, f->columns.terms.terms[selected], f->arena);
}
