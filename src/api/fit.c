/* Parameter estimation for a given model structure, without a search. */
#include "api/change_point_report.h"
#include "api/fit_shooting.h"
#include "api/fit_state_space.h"
#include "api/graph_estimation.h"
#include "api/per_run_fit.h"
#include "api/prior_knowledge.h"
#include "api/simulation_check.h"
#include "base/allocation.h"
#include "base/thresholds.h"
#include "data/onsets.h"
#include "estimate/initial_guess.h"
#include "estimate/shooting_fit.h"
#include "model/discontinuities.h"
#include "model/splines.h"
#include "neural/pinn/inverse_problem.h"
#include "selection/dynamics_notes.h"

#include <eqfind/fit.h>

/* The filter costs state_count^3 for each free value, so larger systems keep the result of the trajectory likelihood.
 */
enum { MAX_REFIT_STATES = 12 };

/* Copies the initial condition, domain and boundary conditions of `form`, which remain valid for the fitted model. */
static void copy_problem_setup(eqf_model *model, const eqf_model *form)
{
    static const char *const result_keys[] = {"front",          "misfit",
                                              "runs",           "layers",
                                              "koopman",        "units",
                                              "initial_states", "measurement_noise",
                                              "covariance",     "simulation_error",
                                              "change_points",  "probability"};
    json_t *setup = json_deep_copy(form->details), *start = json_object_get(setup, "start");
    for (size_t i = 0; i < EQF_COUNT(result_keys); i++)
        json_object_del(setup, result_keys[i]);
    for (size_t i = 0; i < model->hidden.count; i++) /* now that it is listed as hidden, its start would bind it */
        for (int order = 0;
             eqf_find_string(form->hidden.items, form->hidden.count, model->hidden.items[i]) == form->hidden.count &&
             order < EQF_MAX_TIME_ORDER;
             order++)
            json_object_del(start,
                            eqf_format(&model->arena, "%s%.*s", model->hidden.items[i], order ? order + 1 : 0, "_ttt"));
    json_object_update_missing(model->details, setup);
    json_decref(setup);
}

/* The estimator of `discover`, which needs every field measured. It linearizes at the data, so it is the faster. */
static eqf_status fit_measured_fields(eqf_model *model, const eqf_model *form, const eqf_dataset *measured,
                                      const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data;
    eqf_candidate model_template;
    eqf_model_selector *selector;
    eqf_selector_config config = {.model_template = &model_template, .progress = &options->progress};
    EQF_TRY(eqf_create_search_view(&data, measured, scratch));
    EQF_TRY(eqf_convert_known_equations(&model_template, form, data, scratch));
    EQF_TRY(eqf_apply_named_bounds(model_template.named_parameters, model_template.named_parameter_count,
                                   options->bounds, &data->variables));
    EQF_TRY(eqf_initialize_named_parameters(&model_template, data));
    model_template.method = "fit";
    config.max_orders = eqf_get_required_orders(&model_template, data);
    EQF_TRY(eqf_create_model_selector(&selector, data, &config, scratch));
    EQF_TRY(eqf_estimate_candidate(selector, &model_template));
    EQF_TRY(eqf_store_selection_result(model, selector));
    if (options->per_run || data->axis_count > 1 || model->equation_count > MAX_REFIT_STATES)
        EQF_TRY(eqf_compare_selected_runs(model, selector, eqf_get_best_candidate(selector), options->per_run));
    for (size_t i = measured->notes.count; i < data->notes.count; i++)
        EQF_PUSH(model->notes.items, model->notes.count, &model->arena,
                 eqf_format(&model->arena, "%s", data->notes.items[i].text));
    return eqf_check_cancellation(); /* a cancelled estimate falls back to a less accurate likelihood */
}

/* Whether every state is measured, and the equations are explicit, deterministic, undelayed and of order two at most.
 */
static bool has_measured_form(const eqf_state_space_model *system, const eqf_dataset *data)
{
    const eqf_signature *signature = &system->signature;
    bool is_measured = eqf_require_differential_equations(system, 2, "") == EQF_OK;
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        const eqf_field_equation *equation = &system->equations[f];
        is_measured &=
            eqf_find_measured_field(signature, f, data) < data->field_count &&
            (!equation->rhs || (signature->orders[f] > 0 && eqf_is_equal_expr(equation->rhs, equation->reduced_rhs)));
    }
    return is_measured;
}

/* In 0 = a + b - total, a name that is not measured and occurs in no other equation is a conserved constant, where the
 * state-space form takes it for an output. True if there is one, and the other fields are measured states or inputs. */
static bool has_conserved_constant(const eqf_state_space_model *system, const eqf_model *form, const eqf_dataset *data)
{
    const eqf_signature *signature = &system->signature;
    bool has_constant = false;
    if (eqf_require_differential_equations(system, 2, "") != EQF_OK)
        return false;
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        const char *name = signature->variables.fields[f];
        if (eqf_find_measured_field(signature, f, data) < data->field_count)
            continue;
        for (const eqf_equation *equation = form->equations; equation < form->equations + form->equation_count;
             equation++)
            if (signature->orders[f] != EQF_ALGEBRAIC || (equation->field && eqf_has_symbol(equation->rhs, name)) ||
                (equation->output && !strcmp(equation->output, name)))
                return false;
        has_constant = true;
    }
    return has_constant;
}

/* Time steps that span decades are chosen for stiff systems, on which the fast estimator's explicit steps are wasted.
 */
static bool has_graded_times(const eqf_dataset *data)
{
    enum { MAX_STEP_RATIO = 1000 };
    eqf_axis times = data->runs->axes[0];
    return times.count > 3 && times.coords[times.count - 1] - times.coords[times.count - 2] >
                                  MAX_STEP_RATIO * (times.coords[2] - times.coords[1]);
}

/* The information of a constant that has run away underflows to 0, and its standard error is then the arbitrary one of
 * eqf_invert_gram, about 1e100, which may be less than its value. */
static bool is_within_relative_error(const eqf_model_parameter *parameter, double max_relative_error)
{
    static const double MAX_STANDARD_ERROR = 1e50;
    return parameter->standard_error <= fmin(max_relative_error * fabs(parameter->value), MAX_STANDARD_ERROR);
}

static bool is_well_determined(const eqf_model *model)
{
    bool is_determined = model->verdict == EQF_IDENTIFIED;
    for (size_t j = 0; j < model->parameter_count; j++)
        is_determined &= is_within_relative_error(&model->parameters[j], EQF_MAX_RELATIVE_ERROR);
    return is_determined;
}

static void copy_initial_guesses(eqf_state_space_model *system, const eqf_model *first)
{
    for (size_t j = 0; first->verdict > EQF_NONE && j < first->parameter_count; j++) {
        size_t index = eqf_find_parameter(system->parameters, system->parameter_names.count, first->parameters[j].name);
        if (index < system->parameter_names.count && isnan(system->parameters[index].value) &&
            is_within_relative_error(&first->parameters[j], 1))
            system->parameters[index].value = first->parameters[j].value;
    }
}

/* Where the fast estimator applies, its result stands if it leaves nothing in doubt, and otherwise seeds the general
 * one. It also models noisy inputs and correlated noise, so it stands if only it gets down to the noise. */
static eqf_status fit_without_space(eqf_model *model, eqf_model *first, eqf_state_space_model *system,
                                    const eqf_model *form, const eqf_dataset *data, const eqf_fit_options *options)
{
    bool is_large = system->state_count > MAX_REFIT_STATES;
    eqf_status status = has_measured_form(system, data) && (is_large || !has_graded_times(data))
                            ? fit_measured_fields(first, form, data, options)
                            : EQF_NUMERICAL;
    if (status == EQF_NO_MEMORY)
        return status;
    bool has_first = status == EQF_OK;
    if (!has_first || !(is_large || (is_well_determined(first) && !eqf_has_held_input(system, data)))) {
        if (has_first)
            copy_initial_guesses(system, first);
        status = eqf_fit_state_space(model, system, form, data, options);
        if (!has_first || status == EQF_NO_MEMORY ||
            (status == EQF_OK && (model->verdict >= EQF_AMBIGUOUS || first->verdict < EQF_AMBIGUOUS)))
            return status;
    }
    eqf_swap_models(model, first);
    return EQF_OK;
}

/* The weak form is far faster than shooting, so its result stands where there are sensors enough. */
static eqf_status fit_with_space(eqf_model *model, eqf_model *weak, eqf_state_space_model *system,
                                 const eqf_model *form, const eqf_dataset *data, const eqf_fit_options *options)
{
    size_t sensor_count = eqf_count_sensors(system, data);
    bool has_few_sensors = sensor_count < EQF_MIN_DENSE_SENSORS;
    eqf_status status = fit_measured_fields(weak, form, data, options);
    bool has_weak = status == EQF_OK;
    if (!has_weak && (status == EQF_NO_MEMORY || (!has_few_sensors && has_measured_form(system, data))))
        return status;
    if (!has_weak || has_few_sensors ||
        (weak->verdict < EQF_AMBIGUOUS && sensor_count <= EQF_MAX_SHOOTING_SENSORS && data->axis_count == 2)) {
        if (has_weak)
            copy_initial_guesses(system, weak);
        status = eqf_fit_by_shooting(model, system, form, data, options);
        if (!has_weak || status == EQF_NO_MEMORY ||
            (status == EQF_OK && model->verdict >= (has_few_sensors ? EQF_APPROXIMATE : EQF_AMBIGUOUS)))
            return status;
    }
    eqf_swap_models(model, weak);
    return EQF_OK;
}

/* A measured multiplier acts as an input, and its constraint is copied unchanged. */
static eqf_status fit_index_two_system(eqf_model *model, const eqf_state_space_model *system, size_t multiplier,
                                       const eqf_model *form, const eqf_dataset *data, const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    const char *name = system->signature.variables.fields[multiplier];
    const eqf_expr *constraint = system->equations[multiplier].rhs;
    if (eqf_find_measured_field(&system->signature, multiplier, data) == data->field_count)
        return EQF_FAIL(EQF_BAD_INPUT, "fit needs a column for the Lagrange multiplier %s; discover does not", name);
    eqf_model dynamics = *form;
    dynamics.equations = NULL, dynamics.equation_count = 0;
    for (size_t e = 0; e < form->equation_count; e++)
        if (!eqf_is_equal_expr(form->equations[e].rhs, constraint))
            EQF_PUSH(dynamics.equations, dynamics.equation_count, scratch, form->equations[e]);
    EQF_TRY(fit_measured_fields(model, &dynamics, data, options));
    eqf_remove_model_input(model, name);
    return eqf_add_model_equation(model, "0", eqf_print_expr(constraint, 0, scratch));
}

static eqf_status estimate_constants(eqf_model *model, const eqf_model *form, const eqf_dataset *data,
                                     const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    eqf_state_space_model system;
    bool has_evolution = false;
    for (size_t e = 0; e < form->equation_count; e++) {
        has_evolution |= form->equations[e].field != NULL;
        if (form->equations[e].is_incomplete)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "fit requires complete equations, but that for %s is open; use discover --known to search "
                            "for its remaining terms",
                            eqf_format_lhs(&form->equations[e], scratch));
    }
    eqf_status status = has_evolution ? eqf_create_fit_system(&system, form, data, options->bounds, scratch) : EQF_OK;
    for (size_t f = 0; has_evolution && status == EQF_OK && f < system.signature.variables.field_count; f++)
        if (system.equations[f].is_multiplier)
            return fit_index_two_system(model, &system, f, form, data, options);
    /* The weak form also takes PDEs that have no state-space form, such as those with u_txx. */
    if (!has_evolution || (data->axis_count > 1 && (status != EQF_OK || system.invariant_count)))
        return fit_measured_fields(model, form, data, options);
    EQF_TRY(status);
    if (has_conserved_constant(&system, form, data))
        return fit_measured_fields(model, form, data, options);
    if (system.invariant_count) /* a conservation law may hold constants, which no simulation determines */
        return has_measured_form(&system, data) ? fit_measured_fields(model, form, data, options)
                                                : eqf_fit_state_space(model, &system, form, data, options);
    eqf_model *first;
    EQF_TRY(eqf_create_model(&first));
    status = (data->axis_count > 1 ? fit_with_space : fit_without_space)(model, first, &system, form, data, options);
    eqf_model_free(first);
    return status;
}

typedef struct {
    const char *name;
    eqf_status (*fit)(eqf_model *model, const eqf_dataset *data, const eqf_solver_options *options);
} fit_solver;

static const fit_solver solvers[] = {{"lines", NULL}, {"pinn", eqf_fit_by_pinn}, {"surrogate", eqf_fit_by_surrogate}};

/* A neural solver takes the estimated parameters as its initial guess and overwrites them. */
static eqf_status refit_with_solver(eqf_model *model, const fit_solver *solver, const eqf_model *form,
                                    const eqf_dataset *data, const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    eqf_candidate fitted;
    EQF_TRY(eqf_convert_known_equations(&fitted, form, data, scratch));
    for (size_t e = 0; e < form->equation_count; e++)
        model->equations[e] = form->equations[e];
    EQF_TRY(solver->fit(model, data,
                        &(eqf_solver_options){
                            .seed = options->seed, .time_limit = options->time_limit, .progress = &options->progress}));
    fitted.named_parameters = model->parameters;
    EQF_TRY(eqf_create_matrix(&fitted.covariance, fitted.named_parameter_count, fitted.named_parameter_count, scratch));
    for (size_t i = 0; i < fitted.named_parameter_count; i++)
        EQF_AT(fitted.covariance, i, i) = pow(model->parameters[i].standard_error, 2);
    for (size_t e = 0; e < fitted.equation_count; e++)
        EQF_TRY(eqf_export_candidate_equation(&model->equations[e], &fitted, e, data, &model->arena));
    model->method = solver->name;
    return EQF_OK;
}

static eqf_status fit_model(eqf_model *model, const eqf_model *form, const eqf_dataset *data,
                            const eqf_fit_options *options)
{
    const fit_solver *solver = solvers;
    while (options->solver && strcmp(solver->name, options->solver) != 0)
        if (++solver == solvers + EQF_COUNT(solvers))
            return EQF_FAIL(EQF_BAD_CALL, "--solver must be lines, pinn or surrogate, not '%s'", options->solver);
    EQF_SCRATCH(scratch);
    eqf_pieces pieces;
    EQF_TRY(eqf_apply_model_discontinuities(&data, &pieces, form, data, scratch));
    if (pieces.count)
        EQF_TRY(eqf_split_into_pieces(&data, data, pieces, scratch));
    if (data->is_steady && solver->fit)
        return EQF_FAIL(EQF_BAD_CALL, "--solver %s requires a time column", solver->name);
    EQF_TRY(solver->fit || data->is_steady ? fit_measured_fields(model, form, data, options)
                                           : estimate_constants(model, form, data, options));
    if (model->verdict == EQF_IDENTIFIED)
        model->reason = "this form fits down to the noise; no other form was tried.";
    EQF_TRY(eqf_describe_dataset(model, data));
    copy_problem_setup(model, form);
    if (solver->fit)
        EQF_TRY(refit_with_solver(model, solver, form, data, options));
    return eqf_adopt_splines(model);
}

/* Whether `trial` fits the cropped runs down to the noise, or much better than `model` fits the whole ones. */
static eqf_status compare_fits(bool *is_better, const eqf_model *trial, const eqf_dataset *cropped,
                               const eqf_model *model, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_simulation_score cropped_score, whole_score;
    if ((*is_better = trial->verdict >= EQF_AMBIGUOUS))
        return EQF_OK;
    EQF_TRY(eqf_score_by_simulation(&cropped_score, trial, cropped, NULL, scratch));
    EQF_TRY(eqf_score_by_simulation(&whole_score, model, data, NULL, scratch));
    *is_better = pow(cropped_score.error, 2) < EQF_MAX_SPLIT_MISFIT * pow(whole_score.error, 2);
    return EQF_OK;
}

/* Replaces *model by a fit from the onsets of the runs, if they have any and it is better. */
static eqf_status refit_from_onsets(eqf_model **model, const eqf_model *form, const eqf_dataset *data,
                                    const eqf_fit_options *options)
{
    EQF_SCRATCH(scratch);
    eqf_change_points onsets = {0};
    const eqf_dataset *cropped;
    eqf_model *trial;
    bool is_better = false;
    EQF_TRY(eqf_crop_to_onsets(&cropped, &onsets, data, scratch));
    if (!onsets.count || json_object_get(form->details, "onset"))
        return EQF_OK;
    EQF_TRY(eqf_create_model(&trial));
    eqf_status status = fit_model(trial, form, cropped, options);
    status = status ? status : compare_fits(&is_better, trial, cropped, *model, data);
    eqf_model_free(is_better ? *model : trial);
    if (!is_better)
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    *model = trial;
    return eqf_store_change_points(trial, onsets, NULL, cropped);
}

static eqf_status fit_runs(eqf_model **model, const eqf_model *form, const eqf_dataset *data,
                           const eqf_fit_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_TRY(fit_model(*model, form, data, options));
    return (*model)->verdict >= EQF_AMBIGUOUS || eqf_is_stop_requested()
               ? EQF_OK
               : refit_from_onsets(model, form, data, options);
}

eqf_status eqf_model_fit(eqf_model **out, const eqf_model *form, const eqf_dataset *data,
                         const eqf_fit_options *options)
{
    EQF_TRY(eqf_create_model(out));
    options = options ? options : &(eqf_fit_options){0};
    return eqf_free_model_on_error(out, EQF_CHECK_ALLOCATIONS(data->graph ? eqf_fit_on_graph(*out, form, data, options)
                                                                          : fit_runs(out, form, data, options)));
}
