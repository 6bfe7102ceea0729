/* While a body sticks, its friction takes whatever value balances the other forces: a sliding mode, which only the
 * estimator's integrator follows. So the terms are selected on the samples before the rest. */
#include "search/sticking.h"
#include "data/onsets.h"
#include "search/form_elimination.h"
#include "search/partial_selection.h"
#include "search/samples/system_proposal.h"

static eqf_status propose_sticking_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->data;
    eqf_pieces pieces = {0};
    eqf_proposal proposals[EQF_MAX_PARTIAL_PROPOSALS];
    eqf_archive_entry best = {.score = INFINITY}, entry;
    size_t count = 0;
    EQF_TRY(eqf_require_no_space_axes(self, task));
    if (task->is_user_selected)
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, self->name));
    for (size_t r = 0; r < data->run_count; r++) {
        size_t end = eqf_find_final_rest(data, &data->runs[r]);
        if (end >= EQF_MIN_PARTIAL_LENGTH)
            EQF_PUSH(pieces.items, pieces.count, scratch, (eqf_piece){r, 0, end});
    }
    if (pieces.count)
        EQF_TRY(eqf_select_forms_on_pieces(proposals, &count, task, pieces, task->dictionary, self->name));
    for (size_t k = 0; k < count && !best.is_noise_like && eqf_should_continue_search(task, self->name); k++)
        if (eqf_has_switch(proposals[k].form)) {
            EQF_TRY(eqf_propose_model(&entry, task->archive, &proposals[k]));
            best = entry.score < best.score ? entry : best;
        }
    return best.form ? eqf_eliminate_form_terms(best, false, task) : EQF_OK;
}

static bool is_applicable(const eqf_search_task *task)
{
    const eqf_dataset *data = task->data;
    bool has_switch = false, has_rest = false;
    if (data->axis_count > 1 || eqf_has_simple_fit(task))
        return false;
    for (size_t i = 0; i < task->dictionary->count; i++)
        has_switch |= eqf_has_call(task->dictionary->terms[i].e, eqf_find_function("sign"));
    for (const eqf_run *run = data->runs; has_switch && run < data->runs + data->run_count; run++)
        has_rest |= eqf_find_final_rest(data, run) < run->size;
    return has_rest;
}

const eqf_search_ops eqf_sticking_search = {
    .name = "sticking",
    .summary = "dry friction that brings the runs to rest",
    .is_applicable = is_applicable,
    .propose_models = propose_sticking_models,
    .budget_fraction = 0.2,
};
