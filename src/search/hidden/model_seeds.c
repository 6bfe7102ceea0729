/* Seeds from existing equations: those of the dictionary search, and those that the user knows. */
#include "search/hidden/seeds.h"

static size_t find_output(const eqf_data_subset *subset, const char *name)
{
    size_t j = 0;
    while (j < subset->output_count && strcmp(subset->data->variables.fields[subset->outputs[j]], name) != 0)
        j++;
    return j;
}

/* Leaves out the terms that depend on time itself, or on the derivative of an input. */
static eqf_status add_equation_terms(eqf_structure *s, size_t state, const eqf_equation *equation, eqf_arena *arena)
{
    const eqf_variables *variables = &s->subset->data->variables;
    for (const eqf_model_term *term = equation->terms; term < equation->terms + equation->term_count; term++) {
        const eqf_expr *e = eqf_convert_to_components(term->term, s, arena);
        eqf_strings symbols = {0};
        bool is_supported = true;
        EQF_TRY(eqf_collect_symbols(&symbols, e, arena));
        for (size_t i = 0; i < symbols.count; i++)
            is_supported &= *symbols.items[i] == '#' || eqf_find_string(variables->fields, variables->field_count,
                                                                        symbols.items[i]) < variables->field_count;
        if (is_supported)
            EQF_TRY(eqf_add_structure_term(s, (eqf_structure_term){state, e, .coefficient = term->coefficient}, arena));
    }
    return EQF_OK;
}

static bool has_spline(const eqf_candidate *candidate)
{
    for (size_t e = 0; e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++)
            if (eqf_find_spline_call(candidate->equations[e].terms[i].e))
                return true;
    return false;
}

eqf_status eqf_add_archive_seeds(eqf_structure_list *out, const eqf_data_subset *subset, const eqf_archive *archive,
                                 eqf_arena *arena)
{
    for (size_t k = 0; k < archive->selector_count; k++) {
        const eqf_model_selector *selector = archive->selectors[k];
        const eqf_candidate *candidate = eqf_get_best_candidate(selector);
        eqf_structure s;
        if (!candidate || candidate->named_parameter_count || has_spline(candidate) ||
            candidate->equation_count != subset->output_count)
            continue;
        EQF_TRY(eqf_create_structure(&s, subset, arena));
        for (size_t j = 0; j < subset->output_count; j++)
            EQF_TRY(eqf_add_measured_state(&s, j, EQF_MAX(candidate->equations[j].order, 1), arena));
        for (size_t j = 0; j < subset->output_count; j++) {
            eqf_equation equation;
            EQF_TRY(eqf_export_candidate_equation(&equation, candidate, j, selector->data, arena));
            EQF_TRY(add_equation_terms(&s, j, &equation, arena));
        }
        EQF_PUSH(out->items, out->count, arena, s);
    }
    return EQF_OK;
}

static eqf_status add_known_state(eqf_structure *s, const char *name, int order, eqf_arena *arena)
{
    size_t output = find_output(s->subset, name);
    const eqf_variables *variables = &s->subset->data->variables;
    if (s->component_count + (size_t)order > EQF_MAX_COMPONENTS)
        return EQF_FAIL(EQF_BAD_INPUT, "with %s, the system has more than %d states and derivatives", name,
                        EQF_MAX_COMPONENTS);
    if (output < s->subset->output_count)
        return eqf_add_measured_state(s, output, order, arena);
    if (eqf_find_string(variables->fields, variables->field_count, name) < variables->field_count)
        return EQF_FAIL(EQF_BAD_INPUT, "there is an equation for %s, which is an input", name);
    s->names[eqf_add_structure_state(s, order, 0, 1)] = name;
    return EQF_OK;
}

static bool has_equation_for(const eqf_model *known, const char *name)
{
    for (const eqf_equation *equation = known->equations; equation < known->equations + known->equation_count;
         equation++)
        if (equation->field ? !strcmp(equation->field, name) : eqf_has_symbol(equation->rhs, name))
            return true;
    return false;
}

/* Sets the equation index and the right side of a known equation. An algebraic one is solved for an output. */
static eqf_status convert_known_equation(eqf_structure_term *out, const eqf_structure *s, const eqf_equation *equation,
                                         size_t state, eqf_arena *arena)
{
    const eqf_data_subset *subset = s->subset;
    const eqf_expr *coefficient, *remainder;
    *out = (eqf_structure_term){state, eqf_convert_to_components(equation->rhs, s, arena), 1, .is_pinned = true};
    for (size_t j = 0; !equation->field && j < subset->output_count; j++) {
        const char *name = subset->data->variables.fields[subset->outputs[j]];
        if (eqf_has_symbol(out->e, name) && eqf_split_linear(&coefficient, &remainder, out->e, name, arena)) {
            out->equation = EQF_OUTPUT_EQUATION + j;
            return eqf_expand_expr(&out->e, eqf_scale(-1, eqf_div(remainder, coefficient, arena), arena), arena);
        }
    }
    return equation->field
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "the equation %s must be linear in a measured field that has no other",
                          eqf_format_equation(equation, 4, arena));
}

static bool reads_present_value(const eqf_expr *e, const char *name)
{
    bool is_read = e->kind == EQF_SYMBOL && !strcmp(e->name, name);
    for (size_t i = 0; e->function != &eqf_delay_function && i < e->count; i++)
        is_read |= reads_present_value(e->args[i], name);
    return is_read;
}

/* Gives an open equation each linear term that its known part does not depend on. The first use of a hidden state that
 * no other known equation has fixes its scale. */
static eqf_status complete_equation(eqf_structure *s, size_t equation, eqf_arena *arena)
{
    for (size_t state = 0, i = 0; i < s->component_count + s->subset->input_count; i++) {
        state += state < s->state_count && i == eqf_get_first_component(s, state + 1);
        const eqf_expr *e = eqf_create_variable_symbol(s, i, arena);
        bool is_known = false, is_pinned = state < s->state_count && s->names[state] && state != equation &&
                                           i == eqf_get_first_component(s, state);
        for (const eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++)
            if (reads_present_value(term->e, e->name))
                is_known |= term->equation == equation, is_pinned &= term->equation == state;
        if (!is_known)
            EQF_TRY(eqf_add_structure_term(
                s, (eqf_structure_term){equation, e, is_pinned ? 1 : NAN, .is_pinned = is_pinned}, arena));
    }
    return EQF_OK;
}

/* A linear model of a chaotic map takes all of it for noise, and gives the search no direction. So each open equation
 * also starts with a constant and the products of the states. */
static eqf_status add_quadratic_seed(eqf_structure_list *out, const eqf_structure *linear, eqf_arena *arena)
{
    enum { MAX_STATES = 3 };
    eqf_structure s;
    size_t n = linear->component_count;
    EQF_TRY(eqf_copy_structure(&s, linear, linear->subset, arena));
    for (size_t equation = 0; equation < s.state_count && n <= MAX_STATES; equation++)
        for (size_t k = 0; k <= n * n && !s.is_closed[equation]; k++) {
            const eqf_expr *e = k == n * n ? eqf_number(1, arena)
                                           : eqf_mul(eqf_create_component_symbol(k / n, arena),
                                                     eqf_create_component_symbol(k % n, arena), arena);
            eqf_structure_term term = {equation, e, .coefficient = NAN};
            if (!eqf_has_structure_term(&s, &term))
                EQF_TRY(eqf_add_structure_term(&s, term, arena));
        }
    if (s.term_count > linear->term_count)
        EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

eqf_status eqf_add_known_seed(eqf_structure_list *out, const eqf_data_subset *subset, const eqf_model *known, int order,
                              eqf_arena *arena)
{
    const eqf_equation *end = known->equations + known->equation_count;
    eqf_structure s;
    EQF_TRY(eqf_create_structure(&s, subset, arena));
    s.constants = known->parameters, s.constant_count = known->parameter_count;
    for (const eqf_equation *equation = known->equations; equation < end; equation++)
        if (equation->field)
            EQF_TRY(add_known_state(&s, equation->field, equation->order, arena));
    for (size_t j = 0; j < subset->output_count; j++) {
        const char *name = subset->data->variables.fields[subset->outputs[j]];
        s.is_closed[EQF_OUTPUT_EQUATION + j] = true;
        if (!has_equation_for(known, name))
            EQF_TRY(add_known_state(&s, name, order, arena));
    }
    size_t state = 0;
    for (const eqf_equation *equation = known->equations; equation < end; state += equation++->field != NULL) {
        eqf_structure_term term;
        EQF_TRY(convert_known_equation(&term, &s, equation, state, arena));
        s.is_closed[term.equation] = !equation->is_incomplete;
        s.is_discrete |= equation->is_discrete;
        if (equation->field)
            s.known_diffusions[state] = equation->diffusion;
        if (!eqf_is_number(term.e, 0))
            EQF_TRY(eqf_add_structure_term(&s, term, arena));
    }
    for (size_t equation = 0; equation < EQF_OUTPUT_EQUATION + subset->output_count; equation++)
        if (!s.is_closed[equation] && (equation < s.state_count || equation >= EQF_OUTPUT_EQUATION))
            EQF_TRY(complete_equation(&s, equation, arena));
    EQF_TRY(eqf_copy_structure(&s, &s, subset, arena));
    EQF_PUSH(out->items, out->count, arena, s);
    return s.is_discrete ? add_quadratic_seed(out, &s, arena) : EQF_OK;
}
