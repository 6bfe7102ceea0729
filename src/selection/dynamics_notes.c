#include "selection/dynamics_notes.h"
#include "model/discontinuities.h"

#include <gsl/gsl_cdf.h>

#define ADD_NOTE(model, ...)                                                                                           \
    EQF_PUSH((model)->notes.items, (model)->notes.count, &(model)->arena, eqf_format(&(model)->arena, __VA_ARGS__))

static double get_half_width(double standard_error)
{
    return gsl_cdf_ugaussian_Pinv(0.975) * standard_error;
}

/* The value and its 95% interval, with the digits that resolve the interval. */
static const char *format_estimate(double value, double standard_error, const char *unit, eqf_arena *arena)
{
    double half_width = get_half_width(standard_error);
    if (!(half_width > 0 && isfinite(half_width)))
        return eqf_format(arena, "%.4g%s", value, unit);
    int digits = (int)fmin(fmax(floor(log10(fabs(value) + half_width)) - floor(log10(half_width)) + 1, 2), 9);
    return eqf_format(arena, "%.*g%s (95%% interval %.*g to %.*g)", digits, value, unit, digits, value - half_width,
                      digits, value + half_width);
}

static eqf_status describe_delay(eqf_model *model, json_t *list, const eqf_expr *delay, const eqf_fit_result *fit,
                                 const char *unit)
{
    EQF_SCRATCH(scratch);
    size_t count = fit->system->parameter_names.count,
           index = delay->args[1]->name ? eqf_find_parameter(fit->parameters, count, delay->args[1]->name) : count;
    const char *field = eqf_print_expr(delay->args[0], 4, scratch);
    double lag = eqf_bind_parameters(delay->args[1], fit->parameters, count, scratch)->value,
           standard_error = index < count ? fit->parameters[index].standard_error : 0,
           half_width = get_half_width(standard_error);
    ADD_NOTE(model, "%s acts after a %s of %s.", field,
             eqf_contains_string(model->inputs, field) ? "dead time" : "delay",
             format_estimate(lag, standard_error, unit, scratch));
    json_array_append_new(list, json_pack("{ss so so s[oo]}", "field", field, "lag", eqf_create_json_number(lag),
                                          "stderr", eqf_create_json_number(standard_error), "interval",
                                          eqf_create_json_number(lag - half_width),
                                          eqf_create_json_number(lag + half_width)));
    return EQF_CHECK_ARENA(scratch);
}

/* Describes each factor sign(t - ts) of a form's equation whose ts is a fitted constant. */
static eqf_status describe_steps(eqf_model *model, const eqf_equation *equation, const eqf_fit_result *fit,
                                 const char *unit)
{
    EQF_SCRATCH(scratch);
    eqf_expr_list switches = {0};
    size_t count = fit->system->parameter_names.count;
    EQF_TRY(eqf_collect_calls(&switches, equation->rhs, eqf_find_function("sign"), scratch));
    for (size_t k = 0; equation->field && k < switches.count; k++)
        for (const eqf_model_parameter *p = fit->parameters; p < fit->parameters + count; p++)
            if (eqf_is_equal_expr(switches.items[k]->args[0],
                                  eqf_sub(eqf_symbol("t", scratch), eqf_symbol(p->name, scratch), scratch))) {
                ADD_NOTE(model, "A coefficient of %s steps at t = %s.", eqf_format_lhs(equation, scratch),
                         format_estimate(p->value, p->standard_error, unit, scratch));
                EQF_TRY(eqf_add_change_point(model, EQF_PARAMETER_STEP, equation->field, NULL, p->value,
                                             p->standard_error));
            }
    return EQF_CHECK_ARENA(scratch);
}

/* `equation` is that of the form, whose diffusion names its constants. */
static eqf_status describe_process_noise(eqf_model *model, const eqf_equation *equation, const eqf_fit_result *fit)
{
    EQF_SCRATCH(scratch);
    const json_t *noise = json_object_get(json_object_get(model->details, "measurement_noise"), equation->field);
    bool is_additive = !eqf_has_variable(equation->diffusion, &fit->system->signature.variables);
    eqf_strings constants = {0};
    for (const eqf_model_parameter *p = fit->parameters; p < fit->parameters + fit->system->parameter_names.count; p++)
        if (eqf_has_symbol(equation->diffusion, p->name))
            EQF_PUSH(constants.items, constants.count, scratch,
                     format_estimate(p->value, p->standard_error, "", scratch));
    ADD_NOTE(model, "%s is driven by %s process noise%s%s%s.%s", equation->field,
             is_additive ? "additive" : "state-dependent", equation->is_discrete ? "" : " (Itô)",
             constants.count > 1 ? ", with the coefficients "
             : constants.count   ? ", with the coefficient "
                                 : "",
             eqf_join_strings(constants.items, constants.count, " and ", scratch),
             noise ? eqf_format(scratch, " Its measurement noise is about %.2g.", json_number_value(noise)) : "");
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_describe_dynamics(eqf_model *model, const eqf_fit_result *fit, const eqf_model *form,
                                 const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    const char *unit = data->axis_units[0] ? eqf_format(scratch, " %s", data->axis_units[0]) : "";
    eqf_expr_list delays = {0};
    if (fit->system->is_discrete)
        ADD_NOTE(model, "%s", "The data follow a discrete-time map, with one step for each sample.");
    for (size_t e = 0; e < form->equation_count; e++) {
        EQF_TRY(eqf_collect_calls(&delays, form->equations[e].rhs, &eqf_delay_function, scratch));
        EQF_TRY(describe_steps(model, &form->equations[e], fit, unit));
        if (form->equations[e].diffusion)
            EQF_TRY(describe_process_noise(model, &form->equations[e], fit));
    }
    if (fit->system->noise_names.count)
        ADD_NOTE(model, "%s", "The simulation error is that of the drift alone.");
    if (delays.count && json_object_set_new(model->details, "delays", json_array()) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < delays.count; i++)
        EQF_TRY(describe_delay(model, json_object_get(model->details, "delays"), delays.items[i], fit, unit));
    return EQF_CHECK_ARENA(&model->arena);
}

/* The dataset's noise model mistakes the dynamics of a map or an SDE for noise, so its findings are then omitted. */
eqf_status eqf_describe_dataset(eqf_model *model, const eqf_dataset *data)
{
    bool is_rough = false;
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        is_rough |= e->is_discrete || e->diffusion;
    if (is_rough)
        model->summary = eqf_format(&model->arena, "%s", data->description);
    for (size_t i = 0; i < data->notes.count; i++)
        if (!is_rough || data->notes.items[i].kind != EQF_NOISE_MODEL_NOTE)
            EQF_TRY(eqf_add_model_notes(model, (eqf_strings){&data->notes.items[i].text, 1}));
    return EQF_OK;
}
