#include "search/hidden/structure.h"

eqf_status eqf_create_structure(eqf_structure *out, const eqf_data_subset *subset, eqf_arena *arena)
{
    *out = (eqf_structure){.subset = subset};
    EQF_ALLOC(out->initial_states, subset->data->run_count, arena);
    for (size_t k = 0; k < subset->data->run_count; k++)
        for (size_t i = 0; i < EQF_MAX_COMPONENTS; i++)
            out->initial_states[k][i] = NAN;
    return EQF_OK;
}

eqf_status eqf_copy_structure(eqf_structure *out, const eqf_structure *source, const eqf_data_subset *subset,
                              eqf_arena *arena)
{
    eqf_structure empty, copy = *source;
    EQF_TRY(eqf_create_structure(&empty, subset, arena));
    copy.subset = subset, copy.initial_states = empty.initial_states, copy.terms = NULL, copy.term_count = 0;
    for (size_t k = 0; k < subset->data->run_count; k++)
        for (size_t j = 0; j < source->subset->data->run_count; j++)
            if (subset->windows[k].run == source->subset->windows[j].run &&
                subset->windows[k].first == source->subset->windows[j].first)
                memcpy(copy.initial_states[k], source->initial_states[j], sizeof *copy.initial_states);
    for (size_t i = 0; i < source->term_count; i++)
        EQF_PUSH(copy.terms, copy.term_count, arena, source->terms[i]);
    EQF_CLONE(copy.constants, source->constants, source->constant_count, arena);
    *out = copy;
    return EQF_OK;
}

size_t eqf_add_structure_state(eqf_structure *s, int order, double mean, double stddev)
{
    for (int k = 0; k < order; k++) {
        double center = k ? 0 : mean, scale = stddev * pow(s->subset->frequency, k);
        s->components[s->component_count++] = (eqf_component){center - 2 * scale, center + 2 * scale, .stddev = scale};
    }
    s->orders[s->state_count] = order;
    return s->state_count++;
}

eqf_status eqf_add_measured_state(eqf_structure *s, size_t output, int order, eqf_arena *arena)
{
    size_t column = s->subset->outputs[output], component = s->component_count;
    const eqf_dataset *data = s->subset->data;
    eqf_add_structure_state(s, order, data->fields[column].mean, eqf_get_variation(&data->fields[column]));
    for (size_t k = 0; k < data->run_count; k++)
        s->initial_states[k][component] = data->runs[k].values[column][0];
    return eqf_add_structure_term(s,
                                  (eqf_structure_term){EQF_OUTPUT_EQUATION + output,
                                                       eqf_create_component_symbol(component, arena), 1,
                                                       .is_pinned = true},
                                  arena);
}

static bool is_term_after(const eqf_structure_term *a, const eqf_structure_term *b)
{
    return a->equation != b->equation ? a->equation > b->equation : eqf_compare_exprs(a->e, b->e) > 0;
}

eqf_status eqf_add_structure_term(eqf_structure *s, eqf_structure_term term, eqf_arena *arena)
{
    size_t i = s->term_count;
    EQF_PUSH(s->terms, s->term_count, arena, term);
    for (; i && is_term_after(&s->terms[i - 1], &term); i--)
        s->terms[i] = s->terms[i - 1];
    s->terms[i] = term;
    return EQF_CHECK_ARENA(arena);
}

size_t eqf_get_first_component(const eqf_structure *s, size_t state)
{
    size_t component = 0;
    for (size_t k = 0; k < state; k++)
        component += (size_t)s->orders[k];
    return component;
}

/* No column or constant can have these names. */
static const char *const component_names[EQF_MAX_COMPONENTS] = {"#a", "#b", "#c", "#d", "#e", "#f",
                                                                "#g", "#h", "#i", "#j", "#k", "#l"};

const eqf_expr *eqf_create_component_symbol(size_t component, eqf_arena *arena)
{
    return eqf_symbol(component_names[component], arena);
}

const eqf_expr *eqf_create_input_symbol(const eqf_data_subset *subset, size_t input, eqf_arena *arena)
{
    return eqf_symbol(subset->data->variables.fields[subset->inputs[input]], arena);
}

const eqf_expr *eqf_create_variable_symbol(const eqf_structure *s, size_t variable, eqf_arena *arena)
{
    return variable < s->component_count ? eqf_create_component_symbol(variable, arena)
                                         : eqf_create_input_symbol(s->subset, variable - s->component_count, arena);
}

static const eqf_expr *rename_components(const eqf_expr *e, const eqf_structure *s, bool is_to_names, eqf_arena *arena)
{
    const char *names[EQF_MAX_COMPONENTS] = {0};
    const eqf_expr *values[EQF_MAX_COMPONENTS] = {0};
    for (size_t state = 0, i = 0; state < s->state_count; state++) {
        const char *name = eqf_get_state_name(s, state, arena);
        for (int k = 0; k < s->orders[state]; k++, i++) {
            const char *jet = k ? eqf_format(arena, "%s_%.*s", name, k, "ttt") : name;
            names[i] = is_to_names ? component_names[i] : jet;
            values[i] = eqf_symbol(is_to_names ? jet : component_names[i], arena);
        }
    }
    return eqf_substitute_symbols(e, names, values, s->component_count, arena);
}

const eqf_expr *eqf_convert_to_components(const eqf_expr *e, const eqf_structure *s, eqf_arena *arena)
{
    return rename_components(e, s, false, arena);
}

const eqf_expr *eqf_convert_to_names(const eqf_expr *e, const eqf_structure *s, eqf_arena *arena)
{
    return rename_components(e, s, true, arena);
}

size_t eqf_find_state_output(const eqf_structure *s, size_t state)
{
    const char *symbol = component_names[eqf_get_first_component(s, state)];
    for (const eqf_structure_term *term = s->terms, *end = term + s->term_count; !s->names[state] && term < end; term++)
        if (term->equation >= EQF_OUTPUT_EQUATION && term->equation < EQF_INITIAL_EQUATION && term->is_pinned &&
            term->e->kind == EQF_SYMBOL && !strcmp(term->e->name, symbol) &&
            (term == s->terms || term[-1].equation != term->equation) &&
            (term + 1 == end || term[1].equation != term->equation))
            return term->equation - EQF_OUTPUT_EQUATION;
    return EQF_MAX_OUTPUTS;
}

size_t eqf_count_hidden_states(const eqf_structure *s)
{
    size_t count = 0;
    for (size_t state = 0; state < s->state_count; state++)
        count += eqf_find_state_output(s, state) == EQF_MAX_OUTPUTS;
    return count;
}

static bool is_name_used(const eqf_structure *s, const char *name)
{
    const eqf_variables *variables = &s->subset->data->variables;
    bool is_used = eqf_find_string(variables->fields, variables->field_count, name) < variables->field_count ||
                   eqf_find_parameter(s->constants, s->constant_count, name) < s->constant_count;
    for (size_t state = 0; state < s->state_count; state++)
        is_used |= s->names[state] && !strcmp(s->names[state], name);
    return is_used;
}

const char *eqf_get_state_name(const eqf_structure *s, size_t state, eqf_arena *arena)
{
    size_t output = eqf_find_state_output(s, state), number = 0;
    const char *name =
        output < EQF_MAX_OUTPUTS ? s->subset->data->variables.fields[s->subset->outputs[output]] : s->names[state];
    if (name)
        return name;
    for (size_t k = 0; k <= state; k++)
        if (!s->names[k] && eqf_find_state_output(s, k) == EQF_MAX_OUTPUTS)
            do
                name = eqf_format(arena, "h%zu", ++number);
            while (is_name_used(s, name));
    return name;
}

bool eqf_has_structure_term(const eqf_structure *s, const eqf_structure_term *term)
{
    for (const eqf_structure_term *other = s->terms; other < s->terms + s->term_count; other++)
        if (other->equation == term->equation && eqf_is_equal_expr(other->e, term->e))
            return true;
    return false;
}

bool eqf_is_same_structure(const eqf_structure *a, const eqf_structure *b)
{
    bool is_same = a->term_count == b->term_count && !memcmp(a->orders, b->orders, sizeof a->orders);
    for (size_t state = 0; state < a->state_count; state++)
        is_same &= (a->diffusions[state] != 0) == (b->diffusions[state] != 0);
    for (size_t i = 0; is_same && i < a->term_count; i++)
        is_same = a->terms[i].equation == b->terms[i].equation && eqf_is_equal_expr(a->terms[i].e, b->terms[i].e);
    return is_same;
}

double eqf_get_equation_scale(const eqf_structure *s, size_t equation)
{
    if (equation >= EQF_INITIAL_EQUATION)
        return s->components[eqf_get_first_component(s, equation - EQF_INITIAL_EQUATION)].stddev;
    if (equation >= EQF_OUTPUT_EQUATION)
        return eqf_get_variation(&s->subset->data->fields[s->subset->outputs[equation - EQF_OUTPUT_EQUATION]]);
    return s->components[eqf_get_first_component(s, equation + 1) - 1].stddev * s->subset->frequency;
}

size_t eqf_count_printed_terms(const eqf_structure *s)
{
    return s->term_count + s->subset->output_count - 2 * (s->state_count - eqf_count_hidden_states(s));
}
