#include "api/simulation_selection.h"

typedef struct {
    eqf_simulated_entry *finalists;
    size_t count;
    const eqf_relations *relations;
    const eqf_dataset *data;
    const eqf_simulation_score *reference; /* the incumbent's */
} finalist_set;

/* The error is NaN if the finalist was not simulated. */
static eqf_status simulate_finalist(void *context, size_t index)
{
    const finalist_set *s = context;
    eqf_simulated_entry *finalist = &s->finalists[index];
    EQF_SCRATCH(scratch);
    eqf_model *model;
    finalist->score = (eqf_simulation_score){.error = NAN};
    if (eqf_is_stop_requested())
        return EQF_OK;
    EQF_TRY(eqf_create_model(&model));
    EQF_TRY(eqf_register_cleanup(scratch, model, eqf_release_model));
    if (!finalist->entry.form) {
        EQF_TRY(finalist->entry.store_model(model, &finalist->entry));
        EQF_TRY(eqf_append_relations(model, &finalist->entry, s->relations));
        if (model->verdict == EQF_NONE)
            return EQF_OK;
    }
    EQF_TRY(eqf_score_by_simulation(&finalist->score, finalist->entry.form ? finalist->entry.form : model, s->data,
                                    s->reference, scratch));
    finalist->score.failure = NULL; /* it does not outlive `scratch` */
    return EQF_OK;
}

static bool is_within_standard_error(const eqf_simulation_score *score, const eqf_simulation_score *best)
{
    return pow(score->error, 2) <= pow(best->error, 2) + best->standard_error;
}

eqf_status eqf_select_by_simulation(eqf_simulated_entry *incumbent, eqf_archive_entries finalists,
                                    const eqf_relations *relations, const eqf_dataset *data, eqf_arena *arena)
{
    finalist_set s = {.relations = relations, .data = data, .reference = &incumbent->score};
    for (const eqf_archive_entry *entry = finalists.items; entry < finalists.items + finalists.count; entry++)
        if (!eqf_is_same_entry(entry, &incumbent->entry))
            EQF_PUSH(s.finalists, s.count, arena, (eqf_simulated_entry){*entry, {.error = NAN}});
    eqf_status status = eqf_run_parallel(s.count, simulate_finalist, &s);
    if (status != EQF_OK) /* a time limit keeps the incumbent */
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    const eqf_simulated_entry *best = incumbent;
    for (size_t i = 0; i < s.count; i++)
        if (s.finalists[i].score.error < (isnan(best->score.error) ? INFINITY : best->score.error))
            best = &s.finalists[i];
    if (best == incumbent || is_within_standard_error(&incumbent->score, &best->score))
        return EQF_OK;
    const eqf_simulated_entry *smallest = best;
    for (const eqf_simulated_entry *c = s.finalists; c < s.finalists + s.count; c++)
        if (is_within_standard_error(&c->score, &best->score) &&
            c->entry.parameter_count < smallest->entry.parameter_count)
            smallest = c;
    *incumbent = *smallest;
    return EQF_OK;
}
