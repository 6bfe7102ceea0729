/* Defect correction: time derivatives from the best candidate plus its one-step defect, more accurate than a lift's. */
#include "likelihood/flow_map.h"
#include "search/koopman/lifting.h"

/* Sufficient to resolve the defect of a missing term. */
enum { SUBSTEP_COUNT = 4 };

/* The mean of each term over the two snapshots of each pair. */
static eqf_status evaluate_pair_means(eqf_matrix *out, const eqf_snapshot_pairs *pairs, const eqf_dictionary *terms,
                                      eqf_arena *arena)
{
    eqf_matrix final_values;
    EQF_TRY(eqf_evaluate_terms_at_pairs(out, pairs, false, terms, arena));
    EQF_TRY(eqf_evaluate_terms_at_pairs(&final_values, pairs, true, terms, arena));
    for (size_t i = 0; i < out->row_count * out->column_count; i++)
        out->data[i] = 0.5 * (out->data[i] + final_values.data[i]);
    return EQF_OK;
}

/* Adds each pair's defect (measured minus integrated final state), divided by the pair's duration. */
static eqf_status add_defects(eqf_matrix time_derivatives, const eqf_search_task *task, const eqf_snapshot_pairs *pairs,
                              const eqf_candidate *best)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->data;
    eqf_timeline timeline;
    eqf_flow_map *flow;
    EQF_TRY(eqf_create_timeline(&timeline, data, eqf_get_weak_smooth_fit(task->selector->system), best, scratch));
    EQF_TRY(eqf_create_flow_map(&flow, &timeline, best, &(eqf_jacobian_columns){0}, &data->variables, scratch));
    EQF_NEW(double *, states, best->equation_count, scratch);
    EQF_NEW(size_t, first_samples, data->run_count + 1, scratch);
    for (size_t r = 0; r < data->run_count; r++)
        first_samples[r + 1] = first_samples[r] + data->runs[r].size;
    for (size_t e = 0; e < best->equation_count; e++) {
        EQF_ALLOC(states[e], timeline.sample_count, scratch);
        for (size_t r = 0; r < data->run_count; r++)
            memcpy(states[e] + first_samples[r], data->runs[r].values[best->equations[e].field],
                   data->runs[r].size * sizeof(double));
    }
    for (size_t k = 0; k < pairs->count; k++) {
        const eqf_snapshot_pair *pair = &pairs->items[k];
        for (size_t i = first_samples[pair->run] + pair->first; i < first_samples[pair->run] + pair->last; i++) {
            /* Each preceding run has one interval fewer than samples. */
            const double *final_states = eqf_evaluate_flow_map(flow, states, i - pair->run, 1, SUBSTEP_COUNT);
            for (size_t e = 0; e < best->equation_count; e++)
                EQF_AT(time_derivatives, e, k) +=
                    (states[e][i + 1] - final_states[e * EQF_FLOW_BATCH_SIZE]) * pair->step_ratio / pairs->step;
        }
    }
    return EQF_OK;
}

eqf_status eqf_propose_from_defects(const eqf_search_task *task, const char *method, const eqf_lift *lift)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    if (!best || eqf_compute_verdict(task->selector) == EQF_NONE || !eqf_should_continue_search(task, "lifting"))
        return EQF_OK;
    EQF_NEW(eqf_term, rhs_terms, best->equation_count, scratch);
    for (size_t e = 0; e < best->equation_count; e++)
        rhs_terms[e].e = eqf_build_equation_rhs(&best->equations[e], best, scratch);
    eqf_matrix time_derivatives;
    eqf_lift mean_lift = *lift;
    const eqf_snapshot_pairs *pairs = &lift->pairs;
    EQF_TRY(evaluate_pair_means(&mean_lift.regressor_values, pairs, &lift->regressors, scratch));
    EQF_TRY(evaluate_pair_means(&time_derivatives, pairs, &(eqf_dictionary){rhs_terms, best->equation_count}, scratch));
    eqf_status status = add_defects(time_derivatives, task, pairs, best);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? EQF_OK : status;
    return eqf_propose_from_derivatives(task, method, &mean_lift, time_derivatives);
}
