#include "search/algebraic/closure_field.h"

/* A linear relation is a conservation law, unless one field is a sum or copy of others, or no equation fits it. */
static int select_linear_closure_field(const eqf_relation_search *f, const eqf_candidate_equation *d)
{
    int max_term_count = -1, second_term_count = -1, selected_field = EQF_NO_FIELD_INDEX;
    for (size_t field = 0; field < f->data->field_count; field++) {
        const eqf_candidate *screened = eqf_get_field_dynamics(f, f->dynamics, field);
        if (!screened || !eqf_get_field_occurrence(f, d, field).term_count)
            continue;
        second_term_count = EQF_MAX(second_term_count, EQF_MIN(max_term_count, eqf_count_screened_terms(screened)));
        if (eqf_count_screened_terms(screened) >= max_term_count)
            max_term_count = eqf_count_screened_terms(screened), selected_field = (int)field;
    }
    bool has_unique_maximum =
        max_term_count > second_term_count &&
        (max_term_count == EQF_NO_FIT_TERM_COUNT || second_term_count < 0 || !eqf_has_constant_term(d));
    return has_unique_maximum || d->term_count == 2 ? selected_field : EQF_NO_FIELD_INDEX;
}

int eqf_select_closure_field(const eqf_relation_search *f, const eqf_candidate_equation *d)
{
    enum { EXPLICIT_BONUS = 3 }; /* in terms: an explicit field is most likely the dependent one */
    if (eqf_is_linear_relation(f, d))
        return select_linear_closure_field(f, d);
    int best_rank = -1, selected_field = EQF_NO_FIELD_INDEX, min_term_count = EQF_NO_FIT_TERM_COUNT;
    for (size_t field = 0; field < f->data->field_count; field++)
        if (eqf_get_field_dynamics(f, f->dynamics, field) && eqf_get_field_occurrence(f, d, field).term_count)
            min_term_count =
                EQF_MIN(min_term_count, eqf_count_screened_terms(eqf_get_field_dynamics(f, f->dynamics, field)));
    for (size_t field = 0; field < f->data->field_count; field++) {
        const eqf_candidate *screened = eqf_get_field_dynamics(f, f->dynamics, field);
        eqf_field_occurrence r = eqf_get_field_occurrence(f, d, field);
        /* A differentiated field, such as a potential, is selected only if no equation fits it but one fits another. */
        if (!screened || !r.term_count || !r.is_linear ||
            (r.has_derivative &&
             (eqf_count_screened_terms(screened) < EQF_NO_FIT_TERM_COUNT || min_term_count == EQF_NO_FIT_TERM_COUNT)))
            continue;
        int rank = eqf_count_screened_terms(screened) + (r.is_explicit ? EXPLICIT_BONUS : 0);
        if (rank >= best_rank && (r.is_explicit || eqf_count_screened_terms(screened) >= (int)d->term_count))
            best_rank = rank, selected_field = (int)field;
    }
    return selected_field;
}
