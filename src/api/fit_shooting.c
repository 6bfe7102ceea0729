#include "api/fit_shooting.h"
#include "selection/fit_result.h"
#include "selection/proposal.h"
#include "api/per_run_fit.h"
#include "estimate/shooting_fit.h"

typedef struct {
    const eqf_state_space_model *system;
    const eqf_model *form;
} shooting_request;

static eqf_status fit_and_store(eqf_model *model, const eqf_dataset *data, const void *context)
{
    EQF_SCRATCH(scratch);
    const shooting_request *request = context;
    eqf_shooting_estimate estimate;
    EQF_TRY(eqf_estimate_by_shooting(&estimate, request->system, data, (eqf_shooting_options){0}, scratch));
    eqf_fit_result fit;
    EQF_TRY(eqf_summarize_shooting_estimate(&fit, &estimate, scratch));
    return eqf_store_fit_result(model, &fit, request->form, data);
}

eqf_status eqf_fit_by_shooting(eqf_model *model, eqf_state_space_model *system, const eqf_model *form,
                               const eqf_dataset *data, const eqf_fit_options *options)
{
    shooting_request request = {system, form};
    EQF_TRY(fit_and_store(model, data, &request));
    EQF_PUSH(model->notes.items, model->notes.count, &model->arena,
             "The constants were fitted by simulation between the outermost positions (shooting).");
    for (size_t j = 0; j < system->parameter_names.count; j++)
        system->parameters[j].value = model->parameters[j].value;
    return eqf_compare_runs(model, data, fit_and_store, &request, options->per_run);
}

static eqf_status refit_entry(eqf_model *model, const eqf_dataset *data, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_archive_entry *pooled = context;
    eqf_archive archive = {data, .arena = scratch};
    eqf_archive_entry entry;
    eqf_model *form;
    EQF_TRY(eqf_create_proposal_form(&form, &archive));
    form->equations = pooled->form->equations, form->equation_count = pooled->form->equation_count;
    for (size_t j = 0; j < pooled->form->parameter_count; j++)
        EQF_PUSH(form->parameters, form->parameter_count, &form->arena, pooled->form->parameters[j]);
    EQF_TRY(eqf_propose_model(&entry, &archive, &(eqf_proposal){form, .method = pooled->method}));
    return isfinite(entry.score) ? entry.store_model(model, &entry) : EQF_NUMERICAL;
}

eqf_status eqf_compare_shooting_runs(eqf_model *model, const eqf_archive_entry *entry, bool per_run)
{
    return eqf_compare_runs(model, entry->shooting_estimate->problem.data, refit_entry, entry, per_run);
}
