#include "api/fit_state_space.h"
#include "selection/fit_result.h"
#include "api/per_run_fit.h"
#include "api/prior_knowledge.h"
#include "estimate/system_fit.h"

eqf_status eqf_create_fit_system(eqf_state_space_model *out, const eqf_model *form, const eqf_dataset *data,
                                 const char *bounds, eqf_arena *arena)
{
    EQF_TRY(eqf_create_unbound_system(out, form, data, arena));
    return eqf_apply_named_bounds(out->parameters, out->parameter_names.count, bounds, &out->signature.variables);
}

bool eqf_has_held_input(const eqf_state_space_model *system, const eqf_dataset *data)
{
    for (size_t f = 0; f < system->signature.variables.field_count; f++) {
        size_t column = eqf_find_measured_field(&system->signature, f, data);
        if (system->signature.orders[f] == EQF_EXOGENOUS && column < data->field_count &&
            (system->interpolations[f] < EQF_INTERPOLATION_COUNT
                 ? system->interpolations[f]
                 : eqf_guess_interpolation(data, column)) != EQF_SMOOTH_INPUT)
            return true;
    }
    return false;
}

typedef struct {
    eqf_state_space_model system;
    const eqf_model *form;
    eqf_system_fit_options options;
} fit_request;

/* Leaves the chosen interpolations in `interpolations`, unless that is NULL. */
static eqf_status fit_and_store(eqf_model *model, eqf_interpolation *interpolations, const fit_request *request,
                                const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    const eqf_state_space_model *system = &request->system;
    eqf_observation_model observations;
    eqf_system_estimate estimate, alternative = {.deviance = INFINITY};
    eqf_fit_result fit;
    EQF_TRY(eqf_create_observation_model(&observations, system, data, scratch));
    EQF_TRY(eqf_fit_system(&estimate, &observations, &request->options, scratch));
    EQF_TRY(eqf_summarize_estimate(&fit, &estimate, scratch));
    if (!request->options.is_local)
        EQF_TRY(eqf_find_equivalent_optimum(&alternative, &estimate, fit.parameters, scratch));
    fit.alternative_values = isfinite(alternative.deviance) ? alternative.values : NULL;
    EQF_TRY(eqf_store_fit_result(model, &fit, request->form, data));
    eqf_store_nuisance_values(model, &estimate);
    if (interpolations)
        memcpy(interpolations, fit.interpolations, system->signature.variables.field_count * sizeof *interpolations);
    return EQF_OK;
}

static eqf_status fit_run(eqf_model *out, const eqf_dataset *run_data, const void *request)
{
    return fit_and_store(out, NULL, request, run_data);
}

eqf_status eqf_fit_state_space(eqf_model *model, const eqf_state_space_model *system, const eqf_model *form,
                               const eqf_dataset *data, const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    size_t count = system->parameter_names.count;
    EQF_NEW(double, guesses, count, scratch);
    EQF_NEW(eqf_interpolation, interpolations, system->signature.variables.field_count, scratch);
    for (size_t j = 0; j < count; j++)
        guesses[j] = system->parameters[j].value;
    fit_request request = {*system, form, {guesses, .progress = &options->progress}};
    EQF_TRY(fit_and_store(model, interpolations, &request, data));
    for (size_t j = 0; j < count; j++)
        guesses[j] = model->parameters[j].value;
    request.system.interpolations = interpolations;
    request.options = (eqf_system_fit_options){guesses, .is_local = true};
    return eqf_compare_runs(model, data, fit_run, &request, options->per_run);
}
