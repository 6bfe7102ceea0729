#include "api/discovery_problem.h"
#include "estimate/initial_guess.h"
#include "api/known_constraint.h"
#include "api/prior_knowledge.h"
#include "weakform/units.h"

enum { DEFAULT_MAX_TERMS = 12 };

eqf_status eqf_create_discovery_dictionary(eqf_dictionary *out, const eqf_dataset *data,
                                           const eqf_discover_options *options, int time_order, eqf_arena *arena)
{
    if (options->dimensionless && options->dictionary)
        return EQF_FAIL(EQF_BAD_CALL, "--dimensionless builds the dictionary and cannot be combined with --dictionary");
    EQF_TRY(options->dimensionless ? eqf_build_dimensionless_dictionary(out, data, time_order, arena)
                                   : eqf_build_dictionary(out, options->dictionary, data, time_order, arena));
    EQF_TRY(eqf_remove_forbidden_terms(out, options->forbid, &data->variables));
    return EQF_OK;
}

eqf_status eqf_check_discovery_options(const eqf_discover_options *options)
{
    if (options->form && strcmp(options->form, "weak") != 0 && strcmp(options->form, "pointwise") != 0)
        return EQF_FAIL(EQF_BAD_CALL, "--form must be weak or pointwise, not '%s'", options->form);
    if (options->time_order < 0 || options->time_order > EQF_MAX_TIME_ORDER)
        return EQF_FAIL(EQF_BAD_CALL, "--order must be from 1 to %d, not %d", EQF_MAX_TIME_ORDER, options->time_order);
    if (options->most_terms < 0 || options->most_terms > EQF_MAX_TERMS)
        return EQF_FAIL(EQF_BAD_CALL, "--max-terms must be from 1 to %d, not %d", EQF_MAX_TERMS, options->most_terms);
    if (!(options->threshold >= 0 && options->threshold < 1 && options->penalty >= 0 && options->penalty < 1))
        return EQF_FAIL(EQF_BAD_CALL, "--threshold (%g) and --penalty (%g) must be in [0, 1)", options->threshold,
                        options->penalty);
    return EQF_OK;
}

eqf_status eqf_parse_known_equations(eqf_candidate *out, eqf_known_constraint *constraint, const char *text,
                                     const eqf_dataset *data, eqf_arena *arena)
{
    eqf_model *form;
    EQF_TRY(eqf_create_model(&form));
    eqf_status status = text ? eqf_add_model_equations(form, text) : EQF_OK;
    status = status ? status : eqf_extract_known_constraint(constraint, form, data, arena);
    status = status ? status : eqf_convert_known_equations(out, form, data, arena);
    eqf_model_free(form);
    return status;
}

eqf_status eqf_create_model_template(eqf_candidate *model_template, const eqf_dataset *data,
                                     const eqf_discover_options *options, int time_order,
                                     const eqf_divergence_constraint *constraint, eqf_arena *arena)
{
    eqf_candidate known = {0};
    EQF_TRY_AT(eqf_parse_known_equations(&known, &(eqf_known_constraint){0}, options->known, data, arena), "%s",
               "--known");
    const char *eliminated =
        constraint && constraint->has_hidden_multiplier ? constraint->fields[constraint->dimension - 1] : NULL;
    *model_template = (eqf_candidate){.named_parameters = known.named_parameters,
                                      .named_parameter_count = known.named_parameter_count};
    for (size_t f = 0; f < data->field_count; f++) {
        eqf_candidate_equation equation = {.field = f, .order = time_order};
        for (size_t e = 0; e < known.equation_count; e++)
            equation = known.equations[e].field == f ? known.equations[e] : equation;
        equation.has_simulated_values = data->runs->simulated != NULL;
        if (data->fields[f].is_input && data->variables.fields[f] != eliminated &&
            (equation.known || equation.has_fixed_structure))
            return EQF_FAIL(EQF_BAD_INPUT, "--known has an equation for %s, which is an input",
                            data->variables.fields[f]);
        if (!data->fields[f].is_input)
            EQF_PUSH(model_template->equations, model_template->equation_count, arena, equation);
    }
    return EQF_OK;
}

eqf_status eqf_configure_selector(eqf_selector_config *out, eqf_candidate *model_template, const eqf_dataset *data,
                                  const eqf_discover_options *options, const eqf_sparse_method *selector,
                                  eqf_arena *arena)
{
    *out = (eqf_selector_config){
        .model_template = model_template,
        .search = {selector, options->most_terms ? (size_t)options->most_terms : DEFAULT_MAX_TERMS,
                   .hyperparameter = options->threshold + options->penalty},
        .max_orders = eqf_get_required_orders(model_template, data),
        .is_pointwise = options->form && !strcmp(options->form, "pointwise"),
        .progress = &options->progress,
    };
    EQF_TRY(eqf_parse_bounds(&out->search.bounds, model_template, options->bounds, &data->variables, arena));
    EQF_TRY_AT(eqf_initialize_named_parameters(model_template, data), "%s", "--known");
    return EQF_OK;
}

eqf_status eqf_create_discovery_problem(eqf_discovery_problem *out, const eqf_dataset *data,
                                        const eqf_discover_options *options, const eqf_sparse_method *selector,
                                        int time_order, bool is_residual_systematic,
                                        const eqf_divergence_constraint *constraint, eqf_arena *arena)
{

    EQF_NEW(eqf_candidate, model_template, 1, arena);
    EQF_TRY(eqf_create_model_template(model_template, data, options, time_order, constraint, arena));
    eqf_selector_config plan;
    EQF_TRY(eqf_configure_selector(&plan, model_template, data, options, selector, arena));
    plan.is_residual_systematic = is_residual_systematic;
    EQF_TRY(eqf_create_discovery_dictionary(&out->dictionary, data, options, EQF_MIN(plan.max_orders.by_axis[0], 2),
                                            arena));
    /* The time derivative of a first-order field is a left-hand side, so it cannot also be a term. */
    for (size_t e = 0; e < model_template->equation_count && plan.max_orders.by_axis[0] > 1; e++)
        if (model_template->equations[e].order < 2)
            EQF_TRY(eqf_exclude_dictionary_terms(
                &out->dictionary,
                eqf_format(arena, "%s_t*...", data->variables.fields[model_template->equations[e].field]),
                &data->variables));
    plan.dictionary_size = out->dictionary.count;
    for (size_t i = 0; i < out->dictionary.count; i++)
        eqf_update_max_orders(&plan.max_orders, out->dictionary.terms[i].e, &data->variables);
    if (constraint)
        eqf_set_curl_equations(model_template, &plan.max_orders, constraint, &data->variables);
    return eqf_create_model_selector(&out->selector, data, &plan, arena);
}
