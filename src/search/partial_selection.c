#include "search/partial_selection.h"
#include "base/thresholds.h"

/* Orders the terms as the dictionary does, so that equal forms name their constants alike. */
static eqf_status sort_terms(eqf_candidate *out, const eqf_candidate *candidate, const eqf_dictionary *dictionary,
                             eqf_arena *arena)
{
    EQF_TRY(eqf_copy_candidate(out, candidate, false, arena));
    for (size_t e = 0; e < out->equation_count; e++) {
        const eqf_candidate_equation *source = &candidate->equations[e];
        eqf_candidate_equation *sorted = &out->equations[e];
        sorted->term_count = 0;
        for (size_t i = 0; i < dictionary->count; i++)
            for (size_t j = 0; j < source->term_count; j++)
                if (eqf_is_equal_expr(source->terms[j].e, dictionary->terms[i].e))
                    sorted->terms[sorted->term_count] = source->terms[j],
                    sorted->coefficients[sorted->term_count++] = source->coefficients[j];
    }
    return EQF_OK;
}

eqf_status eqf_select_forms_on_pieces(eqf_proposal *proposals, size_t *count, const eqf_search_task *task,
                                      eqf_pieces pieces, const eqf_dictionary *dictionary, const char *method)
{
    const eqf_dataset *split;
    eqf_model_selector *selector;
    eqf_archive_entries ranked;
    EQF_TRY(eqf_split_into_pieces(&split, task->data, pieces, task->arena));
    EQF_TRY(eqf_create_model_selector(&selector, split, &task->selector->config, task->arena));
    EQF_TRY(eqf_select_model(selector, dictionary, method));
    EQF_TRY(eqf_rank_archive(&ranked,
                             &(eqf_archive){.selectors = (const eqf_model_selector *[]){selector}, .selector_count = 1},
                             task->arena));
    if (ranked.count && ranked.items->candidate->fit.explained_fraction < EQF_MIN_EXPLAINED_FRACTION)
        ranked.count = 0;
    for (*count = 0; *count < EQF_MIN(ranked.count, EQF_MAX_PARTIAL_PROPOSALS) &&
                     ranked.items[*count].score < ranked.items->score + 2 * EQF_MAX_SCORE_DIFFERENCE;
         ++*count) {
        eqf_candidate sorted;
        proposals[*count] = (eqf_proposal){.method = method};
        EQF_TRY(eqf_create_proposal_form(&proposals[*count].form, task->archive));
        EQF_TRY(sort_terms(&sorted, ranked.items[*count].candidate, dictionary, task->arena));
        EQF_TRY(eqf_convert_candidate_to_form(proposals[*count].form, selector, &sorted));
    }
    return EQF_OK;
}
