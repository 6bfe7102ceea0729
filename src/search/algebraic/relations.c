/* Applies algebraic relations to a dictionary and to a model. */
#include "search/algebraic/relations.h"
#include "search/algebraic/normal_form.h"
#include "selection/evidence.h"
#include "selection/verdict.h"

bool eqf_is_dropped_term(const eqf_expr *e, const eqf_expr *dropped, const eqf_variables *variables)
{
    eqf_jet jet;
    if (!dropped)
        return false;
    if (dropped->kind == EQF_SYMBOL && eqf_parse_jet(&jet, dropped->name, variables) &&
        !eqf_get_total_order(jet.orders))
        return eqf_has_field(e, jet.field, variables);
    return eqf_has_summand(e, dropped, true);
}

void eqf_remove_redundant_terms(eqf_dictionary *dictionary, const eqf_relations *relations)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < dictionary->count; i++) {
        const eqf_expr *e = dictionary->terms[i].e;
        bool is_dropped = eqf_find_dictionary_term(&relations->redundant_terms, e) < relations->redundant_terms.count;
        for (size_t k = 0; k < relations->count; k++)
            is_dropped |= eqf_is_dropped_term(e, relations->items[k].dropped, &relations->source->variables);
        if (!is_dropped || eqf_find_dictionary_term(&relations->retained_terms, e) < relations->retained_terms.count)
            dictionary->terms[kept_count++] = dictionary->terms[i];
    }
    dictionary->count = kept_count;
}

static eqf_status convert_relation(eqf_equation *out, eqf_dependence d, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_candidate candidate = {&d.equation, .equation_count = 1, .covariance = d.covariance};
    EQF_TRY(eqf_export_candidate_equation(out, &candidate, 0, data, arena));
    for (size_t i = 0; i + 1 < out->term_count; i++) /* move the constant term to the end */
        if (out->terms[i].term->kind == EQF_NUMBER) {
            eqf_model_term constant = out->terms[i];
            out->terms[i] = out->terms[i + 1], out->terms[i + 1] = constant;
        }
    if (d.alternative)
        EQF_PUSH(out->alternatives, out->alternative_count, arena,
                 (eqf_alternative_model){eqf_copy_expr(eqf_shift_fields(d.alternative, -1, data, arena), arena),
                                         d.score_difference});
    return EQF_OK;
}

eqf_status eqf_append_relations(eqf_model *model, const eqf_archive_entry *entry, const eqf_relations *relations)
{
    eqf_arena *arena = &model->arena;
    if (entry->candidate)
        EQF_TRY(eqf_normalize_equations(model, entry->candidate, entry->selector->data, &relations->divergence));
    for (const eqf_relation *r = relations->items; r && r < relations->items + relations->count; r++) {
        eqf_equation equation;
        EQF_TRY(convert_relation(&equation, r->dependence, relations->source, arena));
        EQF_PUSH(model->equations, model->equation_count, arena, equation);
        if (model->verdict == EQF_IDENTIFIED && r->dependence.alternative &&
            1 / (1 + eqf_compute_odds(r->dependence.score_difference)) < EQF_MIN_PROBABILITY)
            eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                         "it fits down to the noise, but so does a rival to an algebraic equation.");
        if (r->is_single_orbit)
            EQF_PUSH(model->notes.items, model->notes.count, arena,
                     eqf_format(arena, "0 = %s was seen along one orbit only; its constants may depend on the start",
                                eqf_format_rhs(&equation, 3, arena)));
        if (r->is_closure) /* its field was an input only during the search */
            eqf_remove_model_input(model, r->dropped->name);
    }
    return EQF_CHECK_ARENA(arena);
}
