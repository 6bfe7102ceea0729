#include "api/prior_knowledge.h"
#include "search/hidden/hidden_search.h"
#include "expr/neighbors.h"

/* A name such as u_y, where u is a field and y is not an axis, is more probably a typo than a parameter. */
static bool is_derivative_name(const char *name, const eqf_variables *variables)
{
    eqf_variables all_axes = {variables->fields, variables->field_count, "txyz"};
    return eqf_parse_jet(&(eqf_jet){0}, name, &all_axes);
}

static eqf_status collect_constants(eqf_candidate *out, const eqf_expr *rhs, const eqf_model *form,
                                    const eqf_variables *variables, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, rhs, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.items[i];
        eqf_jet jet;
        if (eqf_parse_jet(&jet, name, variables) && eqf_get_total_order(jet.orders) > EQF_MAX_DERIVATIVE_ORDER)
            return EQF_FAIL(EQF_BAD_INPUT, "%s exceeds the maximum derivative order of %d", name,
                            EQF_MAX_DERIVATIVE_ORDER);
        if (eqf_parse_jet(&jet, name, variables) || eqf_parse_axis_symbol(name, variables) >= 0 ||
            eqf_find_parameter(out->named_parameters, out->named_parameter_count, name) < out->named_parameter_count)
            continue;
        size_t index = eqf_find_parameter(form->parameters, form->parameter_count, name);
        if (index == form->parameter_count && is_derivative_name(name, variables))
            return EQF_FAIL(EQF_BAD_INPUT, "%s is a derivative along an axis that is not in the data", name);
        if (eqf_find_string(form->inputs.items, form->inputs.count, name) < form->inputs.count)
            return EQF_FAIL(EQF_BAD_INPUT, "the data has no column for the input %s", name);
        eqf_model_parameter constant = index < form->parameter_count
                                           ? form->parameters[index]
                                           : (eqf_model_parameter){name, NAN, NAN, -INFINITY, .upper_bound = INFINITY};
        constant.name = name;
        EQF_PUSH(out->named_parameters, out->named_parameter_count, arena, constant);
    }
    return EQF_OK;
}

/* Rewrites an algebraic equation as an order-0 equation for a field in which it is linear with a numeric coefficient.
 */
static eqf_status solve_for_field(eqf_candidate_equation *candidate_equation, const eqf_variables *variables,
                                  eqf_arena *arena)
{
    for (candidate_equation->field = variables->field_count; candidate_equation->field-- > 0;) {
        const eqf_expr *derivative =
            eqf_differentiate_expr(candidate_equation->known, variables->fields[candidate_equation->field], arena);
        if (derivative->kind == EQF_NUMBER && derivative->value != 0) {
            const eqf_expr *remainder_expr =
                eqf_substitute_symbols(candidate_equation->known, &variables->fields[candidate_equation->field],
                                       (const eqf_expr *[]){eqf_number(0, arena)}, 1, arena);
            candidate_equation->known = eqf_scale(-1 / derivative->value, remainder_expr, arena);
            return EQF_OK;
        }
    }
    return EQF_FAIL(
        EQF_BAD_INPUT,
        "an algebraic equation must be linear in one field with a numeric coefficient, as in 0 = flux + d*c_x");
}

/* The highest derivative in e of a field that is no input and has no equation in `candidate`; NULL if there is none. */
static const eqf_expr *find_leading_derivative(eqf_jet *leading, const eqf_expr *e, const eqf_candidate *candidate,
                                               const eqf_dataset *data)
{
    const eqf_expr *found = NULL;
    eqf_jet jet;
    for (size_t i = 0; i < e->count; i++) {
        const eqf_expr *derivative = find_leading_derivative(leading, e->args[i], candidate, data);
        found = derivative ? derivative : found;
    }
    bool is_leading = e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, &data->variables) &&
                      !data->fields[jet.field].is_input &&
                      eqf_get_total_order(jet.orders) > eqf_get_total_order(leading->orders);
    for (size_t k = 0; is_leading && k < candidate->equation_count; k++)
        is_leading = candidate->equations[k].field != jet.field;
    if (is_leading)
        *leading = jet;
    return is_leading ? e : found;
}

/* Rewrites 0 = known as -leading term = known, by dividing by the constants of the shortest term that has the highest
 * derivative. */
static eqf_status solve_for_leading_term(eqf_candidate_equation *equation, const eqf_candidate *candidate,
                                         const eqf_dataset *data, eqf_arena *arena)
{
    const eqf_expr *sum, *summand = NULL, *term = eqf_number(-1, arena);
    eqf_jet jet = {0};
    EQF_TRY(eqf_expand_expr(&sum, equation->known, arena));
    const eqf_expr *derivative = find_leading_derivative(&jet, sum, candidate, data);
    if (equation->order || eqf_get_max_orders(sum, &data->variables).by_axis[0] || eqf_has_symbol(sum, "t"))
        return EQF_FAIL(EQF_BAD_INPUT, "the equation depends on time, but the data has no time column");
    if (!derivative)
        return EQF_FAIL(EQF_BAD_INPUT, "0 = %.80s has no space derivative of a column that lacks an equation",
                        eqf_print_expr(sum, 4, arena));
    for (size_t i = 0; i < eqf_count_summands(sum); i++)
        if (eqf_has_subexpression(eqf_get_summand(sum, i), derivative) &&
            (!summand || eqf_count_factors(eqf_get_summand(sum, i)) < eqf_count_factors(summand)))
            summand = eqf_get_summand(sum, i);
    for (size_t i = 0; i < eqf_count_factors(summand); i++)
        if (eqf_get_factor(summand, i)->kind == EQF_SYMBOL &&
            eqf_has_variable(eqf_get_factor(summand, i), &data->variables))
            term = eqf_mul(term, eqf_get_factor(summand, i), arena);
    EQF_NEW(eqf_term, lhs, 1, arena);
    equation->field = jet.field, equation->lhs = lhs;
    EQF_TRY(eqf_create_term(lhs, term, &data->variables, arena));
    const eqf_expr *factor = eqf_scale(-1, eqf_div(term, summand, arena), arena);
    return eqf_expand_expr(&equation->known, eqf_add(eqf_mul(factor, sum, arena), term, arena), arena);
}

eqf_status eqf_convert_known_equations(eqf_candidate *out, const eqf_model *form, const eqf_dataset *data,
                                       eqf_arena *arena)
{
    const eqf_variables *variables = &data->variables;
    *out = (eqf_candidate){0};
    for (size_t e = 0; e < form->equation_count; e++) {
        eqf_equation *equation;
        EQF_CLONE(equation, &form->equations[e], 1, arena);
        if (data->is_node_view)
            EQF_TRY(eqf_separate_neighbor_sums(&equation->rhs, equation->rhs, arena));
        EQF_TRY(eqf_check_weak_form_support(eqf_symbol(eqf_format_lhs(equation, arena), arena), variables));
        EQF_TRY(eqf_check_weak_form_support(equation->diffusion ? eqf_symbol(EQF_WHITE_NOISE, arena) : equation->rhs,
                                            variables));
        eqf_candidate_equation candidate_equation = {.order = equation->order,
                                                     .has_fixed_structure = !equation->is_incomplete};
        EQF_TRY(
            eqf_canonicalize_jets(&candidate_equation.known, eqf_copy_expr(equation->rhs, arena), variables, arena));
        candidate_equation.known = eqf_shift_fields(candidate_equation.known, 1, data, arena);
        if (data->is_steady)
            EQF_TRY(solve_for_leading_term(&candidate_equation, out, data, arena));
        else if (!equation->field)
            EQF_TRY(solve_for_field(&candidate_equation, variables, arena));
        else if ((candidate_equation.field = eqf_find_string(variables->fields, variables->field_count,
                                                             equation->field)) == variables->field_count)
            return EQF_FAIL(EQF_BAD_INPUT, "there is an equation for %s, but the data has only %s", equation->field,
                            eqf_join_strings(variables->fields, variables->field_count, ", ", arena));
        EQF_TRY(collect_constants(out, candidate_equation.known, form, variables, arena));
        if (eqf_is_number(candidate_equation.known, 0) && !candidate_equation.has_fixed_structure)
            candidate_equation.known = NULL;
        EQF_PUSH(out->equations, out->equation_count, arena, candidate_equation);
    }
    return EQF_OK;
}

eqf_status eqf_parse_state_space_knowledge(const eqf_model **out, const eqf_discover_options *options,
                                           const eqf_dataset *data, eqf_arena *arena)
{
    eqf_model *form;
    eqf_candidate constants = {0};
    eqf_strings names = {0};
    bool is_needed = eqf_requires_hidden_search(options);
    *out = NULL;
    if (!options->known)
        return EQF_OK;
    EQF_TRY(eqf_create_model(&form));
    EQF_TRY(eqf_register_cleanup(arena, form, eqf_release_model));
    EQF_TRY(eqf_add_model_equations(form, options->known));
    for (size_t f = 0; f < data->field_count; f++)
        EQF_PUSH(names.items, names.count, arena, data->variables.fields[f]);
    for (const eqf_equation *e = form->equations; e < form->equations + form->equation_count; e++) {
        if (e->field && !eqf_contains_string(names, e->field))
            EQF_PUSH(names.items, names.count, arena, e->field);
        is_needed |= names.count > data->field_count || e->order > 2 || e->diffusion || e->is_discrete ||
                     eqf_has_call(e->rhs, &eqf_delay_function);
    }
    if (data->axis_count > 1) {
        *out = names.count > data->field_count ? form : NULL;
        return EQF_OK;
    }
    eqf_variables variables = {names.items, names.count, "t"};
    for (const eqf_equation *e = form->equations; is_needed && e < form->equations + form->equation_count; e++) {
        EQF_TRY(collect_constants(&constants, e->rhs, form, &variables, arena));
        if (e->diffusion)
            EQF_TRY(collect_constants(&constants, e->diffusion, form, &variables, arena));
    }
    if (!is_needed)
        return EQF_OK;
    form->parameters = constants.named_parameters, form->parameter_count = constants.named_parameter_count;
    *out = form;
    return eqf_apply_named_bounds(form->parameters, form->parameter_count, options->bounds, &variables);
}

/* Exactly one side of the inequality must be a number. */
static eqf_status parse_inequality(eqf_bound *out, const char *lower, const char *upper, const eqf_variables *variables,
                                   eqf_arena *arena)
{
    const eqf_expr *a, *b;
    EQF_TRY(eqf_parse_expr(&a, lower + (*lower == '='), arena));
    EQF_TRY(eqf_parse_expr(&b, upper + (*upper == '='), arena));
    if ((a->kind == EQF_NUMBER) == (b->kind == EQF_NUMBER))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "exactly one of '%s' and '%s' must be a number, and the other a term or constant", lower,
                        upper);
    *out = a->kind == EQF_NUMBER ? (eqf_bound){b, a->value, INFINITY} : (eqf_bound){a, -INFINITY, b->value};
    EQF_TRY(eqf_separate_neighbor_sums(&out->term, out->term, arena));
    EQF_TRY(eqf_check_weak_form_support(out->term, variables));
    return eqf_canonicalize_jets(&out->term, out->term, variables, arena);
}

static eqf_status apply_bound(eqf_bounds *out, eqf_candidate *candidate, eqf_bound bound,
                              const eqf_variables *variables, eqf_arena *arena)
{
    size_t i = bound.term->kind == EQF_SYMBOL
                   ? eqf_find_parameter(candidate->named_parameters, candidate->named_parameter_count, bound.term->name)
                   : SIZE_MAX;
    if (i < candidate->named_parameter_count) {
        eqf_model_parameter *c = &candidate->named_parameters[i];
        c->lower_bound = fmax(c->lower_bound, bound.low), c->upper_bound = fmin(c->upper_bound, bound.high);
        c->value = c->value >= c->lower_bound && c->value <= c->upper_bound ? c->value : NAN;
        return c->lower_bound <= c->upper_bound ? EQF_OK
                                                : EQF_FAIL(EQF_BAD_INPUT, "the interval [%g, %g] for %s is empty",
                                                           c->lower_bound, c->upper_bound, c->name);
    }
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, bound.term, arena));
    for (size_t k = 0; k < symbols.count; k++)
        if (!eqf_parse_jet(&(eqf_jet){0}, symbols.items[k], variables) &&
            eqf_parse_axis_symbol(symbols.items[k], variables) < 0)
            return EQF_FAIL(EQF_BAD_INPUT, "%s is neither a named constant nor in the data", symbols.items[k]);
    EQF_PUSH(out->items, out->count, arena, bound);
    bound = eqf_get_term_bound(out, bound.term);
    return bound.low <= bound.high ? EQF_OK
                                   : EQF_FAIL(EQF_BAD_INPUT, "the interval [%g, %g] is empty", bound.low, bound.high);
}

eqf_status eqf_parse_bounds(eqf_bounds *out, eqf_candidate *candidate, const char *text, const eqf_variables *variables,
                            eqf_arena *arena)
{
    eqf_strings chains, operands;
    *out = (eqf_bounds){0};
    EQF_TRY(eqf_split_string(&chains, text, ',', arena));
    for (size_t i = 0; i < chains.count; i++) {
        bool is_ascending = strchr(chains.items[i], '<');
        EQF_TRY(eqf_split_string(&operands, chains.items[i], is_ascending ? '<' : '>', arena));
        if (operands.count < 2)
            return EQF_FAIL(EQF_BAD_CALL, "--bounds '%s' is not of the form k>0 or 0<k<2", chains.items[i]);
        for (size_t k = 0; k + 1 < operands.count; k++) {
            eqf_bound bound;
            EQF_TRY_AT(parse_inequality(&bound, operands.items[k + !is_ascending], operands.items[k + is_ascending],
                                        variables, arena),
                       "--bounds '%s'", chains.items[i]);
            EQF_TRY_AT(apply_bound(out, candidate, bound, variables, arena), "--bounds '%s'", chains.items[i]);
        }
    }
    return EQF_OK;
}

eqf_status eqf_apply_named_bounds(eqf_model_parameter *parameters, size_t count, const char *text,
                                  const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    eqf_bounds term_bounds;
    EQF_TRY(eqf_parse_bounds(&term_bounds,
                             &(eqf_candidate){.named_parameters = parameters, .named_parameter_count = count}, text,
                             variables, scratch));
    return term_bounds.count ? EQF_FAIL(EQF_BAD_INPUT, "--bounds '%s' must refer only to the model's constants", text)
                             : EQF_OK;
}

eqf_multi_index eqf_get_required_orders(const eqf_candidate *candidate, const eqf_dataset *data)
{
    eqf_multi_index max_orders = {{!data->is_steady}};
    for (size_t a = 1; a < data->axis_count; a++)
        max_orders.by_axis[a] = 2;
    for (size_t e = 0; e < candidate->equation_count; e++) {
        const eqf_candidate_equation *candidate_equation = &candidate->equations[e];
        if (data->is_steady)
            eqf_update_max_orders(&max_orders, candidate_equation->lhs->e, &data->variables);
        max_orders.by_axis[0] = EQF_MAX(max_orders.by_axis[0], (uint8_t)candidate_equation->order);
        for (size_t i = 0; i < candidate_equation->term_count + (candidate_equation->known != NULL); i++)
            eqf_update_max_orders(&max_orders,
                                  i < candidate_equation->term_count ? candidate_equation->terms[i].e
                                                                     : candidate_equation->known,
                                  &data->variables);
    }
    return max_orders;
}
