#include "selection/fit_result.h"
#include "base/thresholds.h"
#include "model/covariance.h"
#include "selection/verdict.h"

#include <gsl/gsl_cdf.h>

#define ADD_NAME(list, name, arena) EQF_PUSH((list).items, (list).count, (arena), eqf_format((arena), "%s", (name)))

static eqf_status store_equations(eqf_model *model, const eqf_fit_result *fit, const eqf_model *form)
{
    EQF_SCRATCH(scratch);
    eqf_arena *arena = &model->arena;
    const eqf_variables *variables = &fit->system->signature.variables;
    size_t count = fit->system->parameter_names.count;
    eqf_equation *forms;
    EQF_CLONE(forms, form->equations, form->equation_count, scratch);
    for (eqf_equation *source = forms; source < forms + form->equation_count; source++) {
        eqf_equation equation = {source->field ? eqf_format(arena, "%s", source->field) : NULL, source->order,
                                 .is_discrete = source->is_discrete,
                                 .output = source->output ? eqf_format(arena, "%s", source->output) : NULL};
        EQF_TRY(eqf_canonicalize_jets(&source->rhs, source->rhs, variables, scratch));
        EQF_TRY(eqf_expand_into_terms(&equation, &source->rhs, 1, fit->parameters, count, fit->covariance, variables,
                                      arena));
        if (source->diffusion)
            equation.diffusion =
                eqf_copy_expr(eqf_bind_parameters(source->diffusion, fit->parameters, count, scratch), arena);
        EQF_PUSH(model->equations, model->equation_count, arena, equation);
    }
    for (size_t j = 0; j < count; j++) {
        EQF_PUSH(model->parameters, model->parameter_count, arena, fit->parameters[j]);
        model->parameters[j].name = eqf_format(arena, "%s", fit->parameters[j].name);
    }
    return eqf_store_covariance(model, forms, fit->parameters, count, fit->covariance);
}

static eqf_status store_fields(eqf_model *model, const eqf_fit_result *fit, const eqf_dataset *data)
{
    const eqf_signature *signature = &fit->system->signature;
    eqf_arena *arena = &model->arena;
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        const char *name = signature->variables.fields[f];
        if (signature->orders[f] > 0 && eqf_find_measured_field(signature, f, data) == data->field_count)
            ADD_NAME(model->hidden, name, arena);
        if (signature->orders[f] != EQF_EXOGENOUS)
            continue;
        ADD_NAME(model->inputs, name, arena);
        if (fit->interpolations && !fit->system->is_discrete)
            EQF_PUSH(model->interpolations, model->interpolation_count, arena,
                     (eqf_input_interpolation){eqf_format(arena, "%s", name), fit->interpolations[f]});
    }
    return EQF_OK;
}

static eqf_status describe_ambiguity(const char **reason, eqf_model *model, const eqf_fit_result *fit)
{
    eqf_arena *arena = &model->arena;
    eqf_strings names = {0}, values = {0};
    for (size_t j = 0; j < model->parameter_count; j++) {
        const eqf_model_parameter *parameter = &model->parameters[j];
        if (parameter->is_unidentifiable)
            ADD_NAME(names, parameter->name, arena);
        else if (fit->alternative_values &&
                 fabs(fit->alternative_values[j] - parameter->value) > parameter->standard_error)
            ADD_NAME(values, eqf_format(arena, "%s = %.4g", parameter->name, fit->alternative_values[j]), arena);
    }
    if (values.count) {
        *reason = "it fits down to the noise, but so do other values of its constants.";
        ADD_NAME(model->notes,
                 eqf_format(arena, "A second optimum fits as well: %s. Choose one with --bounds.",
                            eqf_join_strings(values.items, values.count, ", ", arena)),
                 arena);
    }
    if (names.count) {
        const char *list = eqf_join_strings(names.items, names.count - 1, ", ", arena);
        *reason = "it fits down to the noise, but not all of its constants are identifiable.";
        ADD_NAME(model->notes,
                 names.count > 1
                     ? eqf_format(arena,
                                  "%s and %s cannot be told apart or bounded by this data; their values are one choice "
                                  "among many. Fix one of them.",
                                  list, names.items[names.count - 1])
                     : eqf_format(arena, "%s is not identifiable from this data; its value is one choice among many.",
                                  names.items[0]),
                 arena);
    }
    return EQF_OK;
}

eqf_status eqf_store_fit_result(eqf_model *model, const eqf_fit_result *fit, const eqf_model *form,
                                const eqf_dataset *data)
{
    eqf_arena *arena = &model->arena;
    const char *ambiguity = NULL, *prediction = fit->is_one_step ? "one-step predictions miss" : "simulation misses";
    EQF_TRY(store_equations(model, fit, form));
    EQF_TRY(store_fields(model, fit, data));
    eqf_store_measurement_noise(model, data);
    EQF_TRY(describe_ambiguity(&ambiguity, model, fit));
    bool is_predictive =
        fit->error < (fit->is_one_step ? EQF_MAX_ONE_STEP_ERROR : sqrt(1 - EQF_MIN_EXPLAINED_FRACTION));
    eqf_record_failed_conditions(model, ambiguity ? EQF_PARAMETERS_NOT_UNIQUE : 0, ambiguity);
    if (!is_predictive || !fit->is_noise_like)
        eqf_record_failed_conditions(
            model, is_predictive ? EQF_RESIDUAL_ABOVE_NOISE : EQF_NOT_PREDICTIVE,
            eqf_format(arena, "%s: its %s the data by %.*g%% of its standard deviation.",
                       is_predictive ? "more than noise is left" : "this form does not describe the data", prediction,
                       fit->error < 0.995 ? 2 : 3, fmin(100 * fit->error, 1e9)));
    model->summary = eqf_format(arena, "%s", data->summary);
    model->method = "fit";
    json_object_set_new(model->details, "misfit", eqf_create_json_number(fit->misfit));
    return EQF_CHECK_ARENA(arena);
}

void eqf_store_nuisance_values(eqf_model *model, const eqf_system_estimate *estimate)
{
    const eqf_observation_model *observations = estimate->model;
    const eqf_state_space_model *system = observations->system;
    const eqf_dataset *data = observations->data;
    json_t *noise = json_object(), *runs = json_array();
    for (size_t j = 0; j < observations->output_count; j++)
        json_object_set_new(noise, data->variables.fields[observations->columns[j]],
                            eqf_create_json_number(estimate->values[system->parameter_names.count + j]));
    for (size_t k = 0, position = 0; k < estimate->range_count;
         position += eqf_count_range_samples(estimate->ranges[k++])) {
        const eqf_run *run = &data->runs[estimate->ranges[k].run];
        json_t *state = json_object();
        for (size_t i = 0; i < system->state_count; i++)
            json_object_set_new(state, system->states[i].name,
                                eqf_create_json_number(EQF_AT(estimate->trace.states, i, position)));
        json_array_append_new(runs, json_pack("{ss* sf so}", "run", run->label, "t",
                                              run->axes[0].coords[estimate->ranges[k].first], "state", state));
    }
    json_object_set_new(model->details, "measurement_noise", noise);
    json_object_set_new(model->details, "initial_states", runs);
}

/* Where the noise is estimated, widens the variances so that 1.96 standard errors are Student's 95% interval. */
static eqf_status correct_for_sample_size(double *inflation, const eqf_system_estimate *estimate)
{
    const eqf_observation_model *model = estimate->model;
    double count = estimate->measurement_count, degrees_of_freedom = eqf_count_degrees_of_freedom(estimate);
    bool is_noise_known = true;
    for (size_t j = 0; j < model->output_count; j++)
        is_noise_known &= model->data->fields[model->columns[j]].noise.is_user_specified;
    if (is_noise_known)
        return EQF_OK;
    if (degrees_of_freedom < 1)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "%.0f measurements cannot determine %.0f constants and initial values as well as the noise; "
                        "fix some constants, or give --errors",
                        count, count - degrees_of_freedom);
    *inflation *= count / degrees_of_freedom *
                  pow(gsl_cdf_tdist_Pinv(0.975, degrees_of_freedom) / gsl_cdf_ugaussian_Pinv(0.975), 2);
    return EQF_OK;
}

eqf_status eqf_summarize_estimate(eqf_fit_result *out, const eqf_system_estimate *estimate, eqf_arena *arena)
{
    const eqf_state_space_model *system = estimate->model->system;
    size_t count = system->parameter_names.count;
    eqf_square_root_filter filter;
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, estimate, arena);
    *out = (eqf_fit_result){system,
                            .interpolations = estimate->model->interpolations,
                            .error = estimate->error,
                            .misfit = estimate->misfit,
                            .is_noise_like = estimate->is_noise_like,
                            .is_one_step = estimate->stage != EQF_OUTPUT_ERROR_STAGE};
    EQF_CLONE(out->parameters, system->parameters, count, arena);
    double inflation = estimate->inflation;
    eqf_information information;
    EQF_TRY(eqf_create_information(&information, estimate->information.layout, arena));
    eqf_copy_information(&information, &estimate->information);
    EQF_TRY(correct_for_sample_size(&inflation, estimate));
    return eqf_estimate_uncertainty(out->parameters, &out->covariance, count, &information, estimate->values,
                                    &posterior, inflation, estimate->inflation > 1, arena);
}

eqf_status eqf_summarize_shooting_estimate(eqf_fit_result *out, eqf_shooting_estimate *e, eqf_arena *arena)
{
    size_t count = e->problem.layout.shared_count;
    eqf_information information;
    *out =
        (eqf_fit_result){e->problem.system, .error = e->error, .misfit = e->misfit, .is_noise_like = e->is_noise_like};
    EQF_CLONE(out->parameters, e->problem.system->parameters, count, arena);
    EQF_TRY(eqf_create_information(&information, e->problem.layout, arena));
    eqf_copy_information(&information, &e->information);
    return eqf_estimate_uncertainty(out->parameters, &out->covariance, count, &information, e->values, &e->posterior,
                                    e->inflation, e->inflation > 1, arena);
}
