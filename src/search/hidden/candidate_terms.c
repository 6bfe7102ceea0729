#include "search/hidden/candidate_terms.h"

/* The most variables for which all products of two, and of three, are listed. */
enum { MAX_QUADRATIC_VARIABLES = 6, MAX_CUBIC_VARIABLES = 3 };
/* A variable is one-signed if it crosses zero by less than this fraction of its range. */
static const double SIGN_TOLERANCE = 0.1;

typedef enum { ANY_SIGN, ONE_SIGNED, TWO_SIGNED } sign_condition;

/* Functions of x. The constant k starts at each of its fractions of the range of x, counted from the minimum if it is a
 * threshold. A one-signed x is made positive first. */
static const struct {
    const char *text;
    sign_condition condition;
    bool is_common, is_threshold;
    double fractions[4];
} functions[] = {
    {"x/(k + x)", ONE_SIGNED, true, false, {0.15, 0.6}},
    {"sqrt(Max(x, 0))", ONE_SIGNED, .is_common = true},
    {"Max(x - k, 0)", ANY_SIGN, false, true, {0.35, 0.6, 0.8, 0.93}},
    {"Min(x - k, 0)", ANY_SIGN, false, true, {0.1, 0.3}},
    {"exp(x/k)", ONE_SIGNED, false, false, {0.25, -0.25}},
    {"tanh(x/k)", TWO_SIGNED, false, false, {0.03, 0.2}},
    {"sin(x/k)", TWO_SIGNED, false, false, {0.2}},
    {"sign(x)", .condition = TWO_SIGNED},
    {"abs(x)", .condition = TWO_SIGNED},
    {"x*abs(x)", .condition = TWO_SIGNED},
};

typedef struct {
    const eqf_expr *symbol;
    double min, max;
} variable;

typedef struct {
    eqf_structure_terms *out;
    const eqf_structure *structure;
    variable *variables;
    size_t variable_count, equation;
    eqf_arena *arena;
} term_lister;

static eqf_status add_term(const term_lister *l, const eqf_expr *e, double inner, double inner_scale)
{
    eqf_structure_term term = {l->equation, e, .inner = inner, .inner_scale = inner_scale};
    if (!eqf_has_structure_term(l->structure, &term))
        EQF_PUSH(l->out->items, l->out->count, l->arena, term);
    return EQF_OK;
}

/* Whether the equation depends on variable i, or is the equation of its state. */
static bool is_variable_used(const term_lister *l, size_t i)
{
    const eqf_structure *s = l->structure;
    bool is_used = l->equation < s->state_count && i >= eqf_get_first_component(s, l->equation) &&
                   i < eqf_get_first_component(s, l->equation + 1);
    for (const eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++)
        is_used |= term->equation == l->equation && eqf_has_symbol(term->e, l->variables[i].symbol->name);
    return is_used;
}

static eqf_status add_functions(const term_lister *l, variable x, bool is_wide)
{
    double range = x.max - x.min;
    bool is_two_signed = x.min < -SIGN_TOLERANCE * range && x.max > SIGN_TOLERANCE * range;
    if (!is_two_signed && x.min + x.max < 0)
        x = (variable){eqf_scale(-1, x.symbol, l->arena), -x.max, -x.min};
    for (size_t f = 0; f < EQF_COUNT(functions) && range > 0; f++) {
        const eqf_expr *e;
        if (functions[f].condition == (is_two_signed ? ONE_SIGNED : TWO_SIGNED) || !(is_wide || functions[f].is_common))
            continue;
        EQF_TRY(eqf_parse_expr(&e, functions[f].text, l->arena));
        e = eqf_substitute_symbols(e, (const char *[]){"x", "k"},
                                   (const eqf_expr *[]){x.symbol, eqf_symbol(EQF_INNER_CONSTANT, l->arena)}, 2,
                                   l->arena);
        if (functions[f].fractions[0] == 0)
            EQF_TRY(add_term(l, e, 0, 0));
        for (size_t k = 0; k < EQF_COUNT(functions[f].fractions) && functions[f].fractions[k] != 0; k++) {
            double fraction = functions[f].fractions[k], size = is_two_signed ? range : x.max;
            EQF_TRY(functions[f].is_threshold ? add_term(l, e, x.min + fraction * range, 0.05 * range)
                                              : add_term(l, e, fraction * size, 0.3 * fabs(fraction) * size));
        }
    }
    return EQF_OK;
}

static eqf_status add_equation_terms(const term_lister *l, bool is_wide)
{
    size_t n = l->variable_count;
    bool is_output = l->equation >= EQF_OUTPUT_EQUATION;
    EQF_TRY(add_term(l, eqf_number(1, l->arena), 0, 0));
    /* What leaves one state often enters another. */
    for (const eqf_structure_term *term = l->structure->terms;
         is_wide && !is_output && term < l->structure->terms + l->structure->term_count; term++)
        if (term->inner_scale > 0)
            EQF_TRY(add_term(l, term->e, term->inner, term->inner_scale));
    for (size_t i = 0; i < n; i++) {
        const eqf_expr *x = l->variables[i].symbol;
        bool is_used = is_variable_used(l, i);
        EQF_TRY(add_term(l, x, 0, 0));
        for (size_t j = i; j < n && (is_wide || !is_output); j++) {
            const eqf_expr *product = eqf_mul(x, l->variables[j].symbol, l->arena);
            int used_count = is_used + is_variable_used(l, j);
            if (used_count >= (is_output || n > MAX_QUADRATIC_VARIABLES ? 2 : n > MAX_CUBIC_VARIABLES))
                EQF_TRY(add_term(l, product, 0, 0));
            for (size_t k = j; k < n && used_count == 2; k++)
                if (k == i || (n <= MAX_CUBIC_VARIABLES && !is_output && is_variable_used(l, k)))
                    EQF_TRY(add_term(l, eqf_mul(product, l->variables[k].symbol, l->arena), 0, 0));
        }
        if (is_used && (is_wide || (!is_output && n <= MAX_CUBIC_VARIABLES)))
            EQF_TRY(add_functions(l, l->variables[i], is_wide));
    }
    return EQF_OK;
}

static bool is_state_output(const eqf_structure *s, size_t output)
{
    for (size_t state = 0; state < s->state_count; state++)
        if (eqf_find_state_output(s, state) == output)
            return true;
    return false;
}

/* An output that is more than a state makes that state hidden. */
static bool can_change_output(const eqf_structure *s, size_t output)
{
    return !s->is_closed[EQF_OUTPUT_EQUATION + output] &&
           eqf_count_hidden_states(s) + is_state_output(s, output) <= EQF_MAX_HIDDEN_STATES;
}

static eqf_status create_lister(term_lister *lister, eqf_structure_terms *out, const eqf_structure *s, eqf_arena *arena)
{
    const eqf_data_subset *subset = s->subset;
    term_lister l = {out, s, .arena = arena};
    *out = (eqf_structure_terms){0};
    for (size_t i = 0; i < s->component_count; i++)
        EQF_PUSH(l.variables, l.variable_count, arena,
                 (variable){eqf_create_component_symbol(i, arena), s->components[i].min, s->components[i].max});
    for (size_t i = 0; i < subset->input_count; i++) {
        const eqf_field *field = &subset->data->fields[subset->inputs[i]];
        EQF_PUSH(l.variables, l.variable_count, arena,
                 (variable){eqf_create_input_symbol(subset, i, arena), field->min, field->max});
    }
    *lister = l;
    return EQF_OK;
}

eqf_status eqf_list_state_inputs(eqf_structure_terms *out, const eqf_structure *s, size_t state, eqf_arena *arena)
{
    term_lister l;
    size_t component = eqf_get_first_component(s, state);
    EQF_TRY(create_lister(&l, out, s, arena));
    l.equation = state;
    for (size_t i = 0; i < l.variable_count; i++) {
        if (i == component)
            continue;
        EQF_TRY(add_term(&l, l.variables[i].symbol, 0, 0));
        for (size_t j = i; j < l.variable_count && l.variable_count <= MAX_QUADRATIC_VARIABLES; j++)
            if (j != component)
                EQF_TRY(add_term(&l, eqf_mul(l.variables[i].symbol, l.variables[j].symbol, arena), 0, 0));
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_list_candidate_terms(eqf_structure_terms *out, const eqf_structure *s, bool is_wide, eqf_arena *arena)
{
    const eqf_data_subset *subset = s->subset;
    term_lister l;
    EQF_TRY(create_lister(&l, out, s, arena));
    for (l.equation = 0; l.equation < EQF_OUTPUT_EQUATION + subset->output_count; l.equation++)
        if (l.equation < EQF_OUTPUT_EQUATION
                ? l.equation < s->state_count && !s->is_closed[l.equation]
                : (is_wide || subset->has_varying_input) && can_change_output(s, l.equation - EQF_OUTPUT_EQUATION))
            EQF_TRY(add_equation_terms(&l, is_wide));
    return EQF_CHECK_ARENA(arena);
}

/* Whether a sensor may saturate at `level`: samples pile up there, far beyond what a turning point gives. */
static bool has_plateau(const eqf_dataset *data, size_t column, double level)
{
    const eqf_field *field = &data->fields[column];
    double width = fmax(4 * eqf_get_noise_scale(field), 0.005 * (field->max - field->min)), inner = 0, outer = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i++) {
            double distance = fabs(run->values[column][i] - level);
            inner += distance < 2 * width, outer += distance >= 2 * width && distance < 4 * width;
        }
    return inner > 10 + 2.5 * outer;
}

static eqf_status add_output_variant(eqf_structure_list *out, const eqf_structure *source, size_t index,
                                     const char *function, double level, eqf_arena *arena)
{
    eqf_structure s;
    EQF_TRY(eqf_copy_structure(&s, source, source->subset, arena));
    eqf_structure_term *term = &s.terms[index];
    const eqf_field *field = &s.subset->data->fields[s.subset->outputs[term->equation - EQF_OUTPUT_EQUATION]];
    term->e = eqf_call(eqf_find_function(function),
                       (const eqf_expr *[]){term->e, eqf_symbol(EQF_INNER_CONSTANT, arena)}, arena);
    term->inner = level, term->inner_scale = isnan(level) ? 0 : 0.1 * eqf_get_variation(field);
    EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

/* The state itself may saturate, as an overflowing vessel does: it then relaxes quickly beyond the level. */
static eqf_status add_saturation_variants(eqf_structure_list *out, const eqf_structure *source, size_t state,
                                          size_t index, const char *function, double level, eqf_arena *arena)
{
    static const double RELAXATION_RATE = 3; /* over the typical frequency */
    const eqf_expr *excess = eqf_sub(source->terms[index].e, eqf_symbol(EQF_INNER_CONSTANT, arena), arena);
    double stddev = source->components[eqf_get_first_component(source, state)].stddev;
    eqf_structure_term term = {state,
                               eqf_call(eqf_find_function(strcmp(function, "Min") ? "Min" : "Max"),
                                        (const eqf_expr *[]){excess, eqf_number(0, arena)}, arena),
                               -RELAXATION_RATE * source->subset->frequency, .inner = level,
                               .inner_scale = 0.1 * stddev};
    eqf_structure s;
    EQF_TRY(add_output_variant(out, source, index, function, level, arena));
    if (source->orders[state] > 1 || eqf_has_structure_term(source, &term))
        return EQF_OK;
    EQF_TRY(eqf_copy_structure(&s, source, source->subset, arena));
    EQF_TRY(eqf_add_structure_term(&s, term, arena));
    EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

static eqf_status add_output_variants(eqf_structure_list *out, const eqf_structure *s, size_t state, size_t output,
                                      eqf_arena *arena)
{
    size_t column = s->subset->outputs[output], index = 0;
    const eqf_field *field = &s->subset->data->fields[column];
    double margin = fmin(2 * field->noise.sigma, 0.1 * field->stddev);
    while (s->terms[index].equation != EQF_OUTPUT_EQUATION + output)
        index++;
    if (has_plateau(s->subset->data, column, field->max))
        EQF_TRY(add_saturation_variants(out, s, state, index, "Min", field->max - margin, arena));
    if (has_plateau(s->subset->data, column, field->min))
        EQF_TRY(add_saturation_variants(out, s, state, index, "Max", field->min + margin, arena));
    return s->subset->has_varying_input && fabs(field->min) < SIGN_TOLERANCE * field->max
               ? add_output_variant(out, s, index, "abs", NAN, arena)
               : EQF_OK;
}

/* The guess is the least-squares slope of the fitted initial values. */
static eqf_status add_initial_value_variant(eqf_structure_list *out, const eqf_structure *source, size_t state,
                                            size_t input, eqf_arena *arena)
{
    const eqf_data_subset *subset = source->subset;
    eqf_structure_term term = {EQF_INITIAL_EQUATION + state, .e = eqf_create_input_symbol(subset, input, arena)};
    double sum_squares = 0;
    bool is_applicable = !eqf_varies_within_runs(subset->data, subset->inputs[input]);
    for (size_t i = 0; i < source->term_count; i++)
        is_applicable &= source->terms[i].equation != term.equation;
    for (size_t k = 0; k < subset->data->run_count; k++) {
        double value = subset->data->runs[k].values[subset->inputs[input]][0];
        term.coefficient += value * source->initial_states[k][eqf_get_first_component(source, state)];
        sum_squares += value * value, is_applicable &= subset->windows[k].first == 0;
    }
    if (!is_applicable || !(sum_squares > 0))
        return EQF_OK;
    eqf_structure s;
    term.coefficient /= sum_squares;
    EQF_TRY(eqf_copy_structure(&s, source, subset, arena));
    EQF_TRY(eqf_add_structure_term(&s, term, arena));
    EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

/* Drops the process noise of `state`, if another state has some. */
static eqf_status add_diffusion_variant(eqf_structure_list *out, const eqf_structure *source, size_t state,
                                        eqf_arena *arena)
{
    eqf_structure s;
    size_t count = 0;
    for (size_t k = 0; k < source->state_count; k++)
        count += source->diffusions[k] != 0;
    if (count < 2 || source->diffusions[state] == 0)
        return EQF_OK;
    EQF_TRY(eqf_copy_structure(&s, source, source->subset, arena));
    s.diffusions[state] = 0;
    EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

eqf_status eqf_add_structure_variants(eqf_structure_list *out, const eqf_structure *s, eqf_arena *arena)
{
    for (size_t state = 0; state < s->state_count; state++) {
        size_t output = eqf_find_state_output(s, state);
        EQF_TRY(add_diffusion_variant(out, s, state, arena));
        if (output < EQF_MAX_OUTPUTS && can_change_output(s, output))
            EQF_TRY(add_output_variants(out, s, state, output, arena));
        for (size_t i = 0; output == EQF_MAX_OUTPUTS && s->subset->data->run_count > 1 && i < s->subset->input_count;
             i++)
            EQF_TRY(add_initial_value_variant(out, s, state, i, arena));
    }
    return EQF_OK;
}
