/* With few, uneven samples the weak form misranks its candidates, and the trajectory likelihood, which linearizes at
 * the data, fails on them. They would then have no score on the measurements, and lose to any model that has one. */
#include "search/refit.h"
#include "selection/proposal.h"
#include "selection/verdict.h"

enum { MAX_VALUE_COUNT = 500, MAX_PROPOSALS = 8 };

static eqf_status propose_refits(const eqf_search_ops *self, const eqf_search_task *task)
{
    (void)self;
    EQF_SCRATCH(scratch);
    eqf_archive_entries ranked, finalists;
    eqf_proposal proposals[MAX_PROPOSALS];
    size_t count = 0;
    EQF_TRY(eqf_rank_archive(&ranked, task->archive, scratch));
    EQF_TRY(eqf_select_finalists(&finalists, ranked, scratch));
    for (const eqf_archive_entry *entry = finalists.items; entry < finalists.items + finalists.count; entry++) {
        if (!entry->candidate || !entry->parameter_count || count == MAX_PROPOSALS)
            continue;
        eqf_proposal *proposal = &proposals[count++];
        *proposal = (eqf_proposal){.method = entry->method};
        EQF_TRY(eqf_create_proposal_form(&proposal->form, task->archive));
        EQF_TRY(eqf_convert_candidate_to_form(proposal->form, entry->selector, entry->candidate));
        eqf_record_failed_conditions(
            proposal->form, EQF_FORM_NOT_UNIQUE,
            "it fits down to the noise, but the samples are too few to search for its rivals.");
    }
    return eqf_propose_models(NULL, task->archive, proposals, count);
}

static bool is_applicable(const eqf_search_task *task)
{
    return eqf_is_trajectory_fit_missing(task->selector) && eqf_get_best_entry(task->archive).is_weak_form &&
           eqf_count_samples(task->data) * task->selector->config.model_template->equation_count <= MAX_VALUE_COUNT;
}

const eqf_search_ops eqf_refit_search = {
    .name = "refit",
    .summary = "the best weak-form candidates of a small dataset, estimated by the Kalman filter",
    .is_applicable = is_applicable,
    .propose_models = propose_refits,
};
