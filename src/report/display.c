#include "report/display.h"
#include "model/discontinuities.h"

#include "model/outputs.h"
#include "report/rounding.h"

/* Leaves the equation as it is unless `output` is a summand whose coefficient has no uncertainty. */
static eqf_status solve_for_output(eqf_displayed_equation *out, const eqf_equation *equation, const char *output,
                                   eqf_arena *arena)
{
    const eqf_expr *symbol = eqf_symbol(output, arena);
    double sign = -eqf_differentiate_expr(equation->rhs, output, arena)->value;
    eqf_displayed_equation solved = {output, {.rhs = eqf_number(0, arena)}, SIZE_MAX, out->variables};
    for (size_t i = 0; i < eqf_count_summands(equation->rhs); i++)
        solved.equation.rhs =
            eqf_add(solved.equation.rhs, eqf_scale(sign, eqf_get_summand(equation->rhs, i), arena), arena);
    solved.equation.rhs = eqf_add(solved.equation.rhs, symbol, arena);
    for (size_t i = 0; i < equation->term_count; i++) {
        eqf_model_term term = equation->terms[i];
        term.coefficient *= sign;
        if (eqf_is_equal_expr(term.term, symbol) && !(term.standard_error > 0))
            solved.removed_term = i;
        else
            EQF_PUSH(solved.equation.terms, solved.equation.term_count, arena, term);
    }
    if (!eqf_has_symbol(solved.equation.rhs, output) && (!equation->term_count || solved.removed_term != SIZE_MAX))
        *out = solved;
    return EQF_OK;
}

/* The state-space form of a large system is costly, so it is built only if a symbol may be a derivative in y or z. */
static eqf_status find_spatial_variables(const eqf_variables **out, const eqf_model *model, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    *out = NULL;
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(eqf_collect_symbols(&symbols, model->equations[e].rhs, arena));
    for (size_t i = 0; i < symbols.count; i++)
        if (strstr(symbols.items[i], "_y") || strstr(symbols.items[i], "_z")) {
            EQF_NEW(eqf_state_space_model, system, 1, arena);
            *out = &system->signature.variables;
            return eqf_create_symbolic_system(system, model, arena);
        }
    return EQF_OK;
}

eqf_status eqf_create_displayed_equations(eqf_displayed_equation **out, const eqf_model *model, eqf_arena *arena)
{
    const char **outputs;
    EQF_TRY(eqf_find_outputs(&outputs, model, arena));
    const eqf_variables *variables;
    EQF_TRY(find_spatial_variables(&variables, model, arena));
    EQF_ALLOC(*out, model->equation_count, arena);
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        (*out)[e] = (eqf_displayed_equation){eqf_format_lhs(equation, arena), *equation, SIZE_MAX, variables};
        if (outputs[e])
            EQF_TRY(solve_for_output(&(*out)[e], equation, outputs[e], arena));
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_create_symbolic_system(eqf_state_space_model *out, const eqf_model *model, eqf_arena *arena)
{
    eqf_model symbolic = *model;
    EQF_ALLOC(symbolic.parameters, model->parameter_count, arena);
    for (size_t i = 0; i < model->parameter_count; i++)
        symbolic.parameters[i] = (eqf_model_parameter){.name = model->parameters[i].name, .value = NAN};
    if (eqf_create_state_space_model(out, &symbolic, NULL, model->details, arena) != EQF_OK)
        *out = (eqf_state_space_model){0};
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_collect_model_symbols(eqf_strings *names, const eqf_model *model, const eqf_state_space_model *system,
                                     eqf_arena *arena)
{
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        EQF_TRY(eqf_collect_symbols(names, e->rhs, arena));
        if (e->diffusion)
            EQF_TRY(eqf_collect_symbols(names, e->diffusion, arena));
    }
    for (size_t i = 0; i < system->state_count; i++)
        if (system->states[i].initial)
            EQF_TRY(eqf_collect_symbols(names, system->states[i].initial, arena));
    return EQF_OK;
}

eqf_status eqf_describe_model(eqf_strings *out, const eqf_model *model, eqf_arena *arena)
{
    eqf_state_space_model system = {0};
    *out = (eqf_strings){0};
    if (model->hidden.count) {
        EQF_PUSH(out->items, out->count, arena,
                 eqf_format(arena, "Hidden states: %s",
                            eqf_join_strings(model->hidden.items, model->hidden.count, ", ", arena)));
        EQF_TRY(eqf_create_symbolic_system(&system, model, arena));
    }
    for (size_t i = 0; i < system.state_count; i++)
        if (system.states[i].initial)
            EQF_PUSH(out->items, out->count, arena,
                     eqf_format(arena, "Initial condition: %s = %s", system.states[i].name,
                                eqf_print_expr(system.states[i].initial, EQF_DEFAULT_DIGITS, arena)));
    for (size_t i = 0; i < model->splines.count; i++) {
        const eqf_spline *spline = model->splines.items[i]->spline;
        const char *ranges = "";
        for (const eqf_spline_axis *axis = spline->axes; axis < spline->axes + spline->axis_count; axis++)
            ranges = eqf_format(arena, "%s %c in [%.4g, %.4g],", ranges, axis->name, axis->low, axis->high);
        EQF_PUSH(out->items, out->count, arena,
                 eqf_format(arena, "%s: a spline with %zu coefficients for%s and constant beyond", spline->name,
                            spline->coefficient_count, ranges));
    }
    for (size_t i = 0; i < model->interpolation_count; i++) {
        eqf_input_interpolation entry = model->interpolations[i];
        EQF_PUSH(out->items, out->count, arena,
                 eqf_format(arena, "Interpolation of the input %s: %s%s", entry.input,
                            entry.interpolation == EQF_HELD_INPUT ? "zero-order " : "",
                            eqf_interpolation_names[entry.interpolation]));
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_describe_discontinuities(eqf_strings *lines, const eqf_model *model, eqf_arena *arena)
{
    eqf_impact *impacts;
    eqf_strings jumping_fields = {0};
    size_t impact_count;
    const char *field;
    json_t *entry;
    EQF_TRY(eqf_read_impacts(&impacts, &impact_count, model, arena));
    for (const eqf_impact *impact = impacts; impact < impacts + impact_count; impact++)
        EQF_PUSH(lines->items, lines->count, arena,
                 eqf_format(arena, "Impact: %s is multiplied by %s when %s %s to %s", impact->velocity,
                            eqf_print_number(-impact->restitution, 0, arena), impact->position,
                            impact->side > 0 ? "falls" : "rises", eqf_print_number(impact->level, 0, arena)));
    json_object_foreach(json_object_get(model->details, "wrap"), field, entry)
    {
        eqf_wrap_range range;
        EQF_TRY(eqf_read_wrap_range(&range, model, field));
        EQF_PUSH(
            lines->items, lines->count, arena,
            eqf_format(arena, "Wrapped angle: %s is measured in [%g, %g)", field, range.low, range.low + range.period));
    }
    EQF_TRY(eqf_get_strings(&jumping_fields, model->details, "jumps", arena));
    if (jumping_fields.count)
        EQF_PUSH(lines->items, lines->count, arena,
                 eqf_format(arena, "Jumps that the equations do not predict: %s",
                            eqf_join_strings(jumping_fields.items, jumping_fields.count, ", ", arena)));
    return EQF_CHECK_ARENA(arena);
}

const char *eqf_format_evidence(const eqf_model *model, eqf_arena *arena)
{
    double probability = eqf_model_probability(model), error = eqf_model_simulation_error(model);
    const char *parts[2];
    size_t count = 0;
    if (!isnan(probability) && model->verdict != EQF_NONE) /* rounded down, so that it never claims certainty */
        parts[count++] = eqf_format(arena, "Probability among the forms searched: %.3f.",
                                    fmin(floor(1000 * probability), 999) / 1000);
    if (!isnan(error))
        parts[count++] = eqf_format(arena, "Simulation error: %.*f%% of the standard deviation.",
                                    (int)fmin(fmax(-floor(log10(error)) - 1, 0), 9), 100 * error);
    return count ? eqf_join_strings(parts, count, " ", arena) : NULL;
}
