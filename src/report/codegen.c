/* Language-independent translation of a model into routines. */
#include "report/codegen.h"

#include "expr/neighbors.h"
#include "model/discontinuities.h"
#include "report/rounding.h"
#include "report/transliteration.h"

/* Routine kinds, in the order of MATLAB's outputs. CLOSURES are the fields with a closed form. */
enum {
    DERIVATIVES,
    CLOSURES,
    CONSTRAINTS,
    DIFFUSION,
    OBSERVATIONS,
    INITIAL_STATE,
    EDGE_TERMS,
    IMPACT_GAPS,
    IMPACT_STATES,
    WRAPPED_ANGLES,
    SWITCH_TIMES,
    KIND_COUNT
};

typedef struct {
    eqf_strings labels, symbols;
    eqf_equation *values;
} result_list;

typedef struct {
    const eqf_model *model;
    const eqf_language *language;
    eqf_state_space_model system;
    bool is_pointwise; /* there is no state vector: every name is an argument */
    bool has_history;
    eqf_strings state, arguments;
    eqf_strings delay_names; /* the symbols that replace the delay calls */
    const eqf_expr **delays; /* [delay name]: the call, whose operand is a symbol */
    result_list results[KIND_COUNT];
    eqf_identifier_table identifier_table;
    eqf_notation notation;
    eqf_arena *arena;
} export_context;

static bool is_reserved(const eqf_identifier_table *table, const char *identifier, eqf_arena *arena)
{
    static const char generated_names[] = " state history result closures constraints ";
    const char *spaced = eqf_format(arena, " %s ", identifier);
    return strstr(table->reserved, spaced) || strstr(generated_names, spaced);
}

static eqf_status add_entry(eqf_identifier_table *table, const char *name, const char *spelling, eqf_arena *arena)
{
    const char *ascii_name = eqf_transliterate_name(spelling, arena), *identifier = ascii_name;
    for (int attempt = 1; !arena->has_failed && (is_reserved(table, identifier, arena) ||
                                                 eqf_contains_string(table->identifiers, identifier) ||
                                                 !strcmp(identifier, table->function_name));
         attempt++)
        identifier =
            attempt == 1 ? eqf_format(arena, "%s_", ascii_name) : eqf_format(arena, "%s_%d", ascii_name, attempt);
    EQF_PUSH(table->identifiers.items, table->identifiers.count, arena, identifier);
    EQF_PUSH(table->names.items, table->names.count, arena, name);
    return EQF_OK;
}

const char *eqf_look_up_identifier(const void *table, const char *name, eqf_arena *arena)
{
    const eqf_identifier_table *identifier_table = table;
    size_t i = eqf_find_string(identifier_table->names.items, identifier_table->names.count, name);
    return i < identifier_table->names.count ? identifier_table->identifiers.items[i]
                                             : eqf_transliterate_name(name, arena);
}

const char *eqf_assign_identifier(eqf_identifier_table *table, const char *name, eqf_arena *arena)
{
    if (!eqf_contains_string(table->names, name) && add_entry(table, name, name, arena) != EQF_OK)
        return "";
    return eqf_look_up_identifier(table, name, arena);
}

eqf_status eqf_print_provenance(FILE *out, const eqf_model *model, const char *comment_prefix, eqf_arena *arena)
{
    eqf_strings lines = {0}, description;
    EQF_TRY(eqf_describe_model(&description, model, arena));
    EQF_TRY(eqf_describe_discontinuities(&description, model, arena));
    if (model->summary)
        EQF_PUSH(lines.items, lines.count, arena, eqf_format(arena, "Data: %s", model->summary));
    if (model->verdict)
        EQF_PUSH(lines.items, lines.count, arena,
                 eqf_format(arena, "Verdict: %s%s%s", eqf_verdict_name(model->verdict), model->reason ? ": " : "",
                            model->reason ? model->reason : ""));
    for (size_t i = 0; i < description.count; i++)
        EQF_PUSH(lines.items, lines.count, arena, description.items[i]);
    for (size_t i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].is_unidentifiable)
            EQF_PUSH(lines.items, lines.count, arena,
                     eqf_format(arena, "%s is not identifiable: %s", model->parameters[i].name,
                                eqf_format_profile(model->parameters[i].profile, arena)));
    for (size_t i = 0; i < model->notes.count; i++) /* a note may give the time origin */
        EQF_PUSH(lines.items, lines.count, arena, eqf_format(arena, "Note: %s", model->notes.items[i]));
    /* Python reads an encoding from the first two lines, so none of the user's text is on them. */
    fprintf(out, "%s Exported by eqfind %s.\n", comment_prefix, eqf_version());
    for (size_t i = 0; i < lines.count; i++)
        fprintf(out, "%s%s%s %s\n", i ? "" : comment_prefix, i ? "" : "\n", comment_prefix,
                eqf_sanitize_text(lines.items[i], arena));
    return EQF_OK;
}

/* A purely algebraic model has no dynamics: each equation is a constraint, and every symbol is an argument. */
static eqf_status read_system(export_context *context)
{
    const eqf_model *model = context->model;
    eqf_state_space_model *d = &context->system;
    for (size_t e = 0; e < model->equation_count; e++) {
        if (model->equations[e].field) {
            EQF_TRY(eqf_create_state_space_model(d, model, NULL, model->details, context->arena));
            context->is_pointwise = d->signature.variables.axes[1];
            return EQF_OK;
        }
        EQF_PUSH(
            d->invariants, d->invariant_count, context->arena,
            eqf_bind_parameters(model->equations[e].rhs, model->parameters, model->parameter_count, context->arena));
    }
    context->is_pointwise = true;
    return EQF_OK;
}

/* The symbol for a state or an input at t - lag. Its name is the printed call, which no model name can equal. */
static eqf_status declare_delay(const eqf_expr **out, export_context *context, const eqf_expr *symbol,
                                const eqf_expr *lag)
{
    eqf_arena *arena = context->arena;
    const eqf_expr *call = eqf_call(&eqf_delay_function, (const eqf_expr *[]){symbol, lag}, arena);
    *out = eqf_symbol(eqf_print_expr(call, 0, arena), arena);
    if (eqf_contains_string(context->delay_names, (*out)->name))
        return EQF_OK;
    size_t count = context->delay_names.count;
    EQF_PUSH(context->delays, count, arena, call);
    EQF_PUSH(context->delay_names.items, context->delay_names.count, arena, (*out)->name);
    context->has_history |= eqf_contains_string(context->state, symbol->name);
    return EQF_OK;
}

/* Rewrites e at time t - lag without delay calls. Their operands may be expressions, since closed forms have been
 * substituted into them. */
static eqf_status replace_delays(const eqf_expr **out, export_context *context, const eqf_expr *e, const eqf_expr *lag)
{
    eqf_arena *arena = context->arena;
    *out = e;
    if (e->function == &eqf_delay_function) {
        if (context->is_pointwise)
            return EQF_FAIL(EQF_BAD_INPUT, "the delay %.80s requires an evolution equation",
                            eqf_print_expr(e, 6, arena));
        return replace_delays(out, context, e->args[0], eqf_add(lag, e->args[1], arena));
    }
    if (e->kind == EQF_SYMBOL && eqf_contains_string(context->system.noise_names, e->name))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "%s is white noise, so it must enter an evolution equation linearly and without "
                        "delay, and no algebraic equation",
                        e->name);
    if (e->kind == EQF_SYMBOL && !eqf_is_number(lag, 0)) {
        if (eqf_parse_jet(&(eqf_jet){0}, e->name, &context->system.signature.variables))
            return declare_delay(out, context, e, lag);
        *out = strcmp(e->name, "t") ? e : eqf_sub(e, lag, arena);
    }
    EQF_NEW(const eqf_expr *, args, e->count, arena);
    bool has_changed = false;
    for (size_t i = 0; i < e->count; i++) {
        EQF_TRY(replace_delays(&args[i], context, e->args[i], lag));
        has_changed |= args[i] != e->args[i];
    }
    *out = has_changed ? eqf_rebuild_expr(e, args, arena) : *out;
    return EQF_OK;
}

/* An equation unchanged by substituting closures and parameters keeps its term order. */
static eqf_status add_result(export_context *context, int kind, const char *label, const eqf_expr *value)
{
    result_list *r = &context->results[kind];
    EQF_TRY(replace_delays(&value, context, value, eqf_number(0, context->arena)));
    eqf_equation equation = {.rhs = value};
    for (const eqf_equation *e = context->model->equations;
         e < context->model->equations + context->model->equation_count; e++)
        if (eqf_is_equal_expr(e->rhs, value))
            equation.terms = e->terms, equation.term_count = e->term_count;
    size_t count = r->labels.count;
    EQF_PUSH(r->values, count, context->arena, equation);
    EQF_PUSH(r->labels.items, r->labels.count, context->arena, label);
    return eqf_collect_symbols(&r->symbols, value, context->arena);
}

/* Splits the right-hand side of a state into its drift and its row of the diffusion matrix. */
static eqf_status add_state_equation(export_context *context, const eqf_state_variable *state)
{
    const eqf_state_space_model *system = &context->system;
    eqf_arena *arena = context->arena;
    const eqf_expr *drift = state->rhs, *amplitude, *remainder;
    for (size_t k = 0; !state->is_algebraic && k < system->noise_names.count; k++) {
        bool is_linear = eqf_split_linear(&amplitude, &remainder, state->rhs, system->noise_names.items[k], arena);
        EQF_TRY(add_result(context, DIFFUSION, "", is_linear ? amplitude : eqf_number(0, arena)));
        if (is_linear)
            drift = eqf_substitute_symbols(drift, &system->noise_names.items[k],
                                           (const eqf_expr *[]){eqf_number(0, arena)}, 1, arena);
    }
    eqf_equation derivative = {system->signature.variables.fields[state->field], state->time_order + 1,
                               .is_discrete = system->is_discrete};
    if (context->is_pointwise && derivative.order < system->signature.orders[state->field])
        return EQF_OK;
    return add_result(context, state->is_algebraic ? CONSTRAINTS : DERIVATIVES, eqf_format_lhs(&derivative, arena),
                      drift);
}

static eqf_status add_impact(export_context *context, const eqf_state_impact *impact)
{
    eqf_arena *arena = context->arena;
    const eqf_state_variable *states = context->system.states;
    const eqf_expr *level = eqf_number(impact->level, arena),
                   *offset = eqf_sub(eqf_symbol(states[impact->position].name, arena), level, arena);
    EQF_TRY(add_result(context, IMPACT_GAPS, "", eqf_scale(impact->side, offset, arena)));
    for (size_t i = 0; i < context->system.state_count; i++)
        EQF_TRY(add_result(context, IMPACT_STATES, "",
                           i == impact->position ? level
                                                 : eqf_scale(i == impact->velocity ? -impact->restitution : 1,
                                                             eqf_symbol(states[i].name, arena), arena)));
    return EQF_OK;
}

/* atan(tan(x)) reduces x modulo pi in every language. */
static eqf_status add_wrapped_angle(export_context *context, size_t field)
{
    eqf_arena *arena = context->arena;
    const char *name = context->system.signature.variables.fields[field];
    eqf_wrap_range range;
    EQF_TRY(eqf_read_wrap_range(&range, context->model, name));
    if (range.period == 0 || !context->system.equations[field].rhs)
        return EQF_OK;
    const eqf_expr *center = eqf_number(range.low + range.period / 2, arena),
                   *phase =
                       eqf_scale(M_PI / range.period,
                                 eqf_sub(eqf_get_observation(&context->system, field, arena), center, arena), arena),
                   *reduced = eqf_call_builtin("atan", eqf_call_builtin("tan", phase, arena), arena);
    return add_result(context, WRAPPED_ANGLES, name,
                      eqf_add(center, eqf_scale(range.period / M_PI, reduced, arena), arena));
}

/* Adds ts for each distinct sign(t - ts) in e. */
static eqf_status add_switch_times(export_context *context, const eqf_expr *e)
{
    eqf_arena *arena = context->arena;
    const eqf_expr *slope, *offset;
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(add_switch_times(context, e->args[i]));
    if (e->function != eqf_find_function("sign") || !eqf_split_linear(&slope, &offset, e->args[0], "t", arena) ||
        eqf_is_number(slope, 0))
        return EQF_OK;
    const eqf_expr *time = eqf_div(eqf_scale(-1, offset, arena), slope, arena);
    const char *label = eqf_print_expr(time, 0, arena);
    return eqf_has_variable(time, &context->system.signature.variables) ||
                   eqf_contains_string(context->results[SWITCH_TIMES].labels, label)
               ? EQF_OK
               : add_result(context, SWITCH_TIMES, label, time);
}

static eqf_status gather_discontinuities(export_context *context)
{
    const eqf_state_space_model *system = &context->system;
    for (size_t k = 0; k < system->impact_count; k++)
        EQF_TRY(add_impact(context, &system->impacts[k]));
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        EQF_TRY(add_wrapped_angle(context, f));
    for (size_t i = 0; i < system->state_count; i++)
        EQF_TRY(add_switch_times(context, system->states[i].rhs));
    return EQF_OK;
}

static eqf_status gather_results(export_context *context)
{
    const eqf_state_space_model *system = &context->system;
    const eqf_strings hidden = context->model->hidden;
    eqf_arena *arena = context->arena;
    bool has_initial_formula = false;
    for (size_t i = 0; !context->is_pointwise && i < system->state_count; i++) {
        EQF_PUSH(context->state.items, context->state.count, arena, system->states[i].name);
        has_initial_formula |= system->states[i].initial != NULL;
    }
    for (size_t i = 0; i < system->state_count; i++) {
        const eqf_state_variable *state = &system->states[i];
        EQF_TRY(add_state_equation(context, state));
        if (has_initial_formula)
            EQF_TRY(add_result(context, INITIAL_STATE, "",
                               state->initial ? state->initial : eqf_symbol(state->name, arena)));
    }
    for (size_t f = 0; f < system->signature.variables.field_count; f++) {
        const char *name = system->signature.variables.fields[f];
        const eqf_expr *edge_term;
        if (eqf_is_neighbor_sum(name)) {
            EQF_TRY(eqf_parse_edge_term(&edge_term, name, arena));
            EQF_TRY(add_result(context, EDGE_TERMS, name, edge_term));
        }
        if (system->equations[f].closed_form)
            EQF_TRY(add_result(context, CLOSURES, name, system->equations[f].closed_form));
        if (hidden.count && system->equations[f].rhs && !eqf_contains_string(hidden, name))
            EQF_TRY(add_result(context, OBSERVATIONS, name, eqf_get_observation(system, f, arena)));
    }
    for (size_t i = 0; i < system->invariant_count; i++)
        EQF_TRY(add_result(context, CONSTRAINTS, "", system->invariants[i]));
    return gather_discontinuities(context);
}

/* Coordinates, then each field with its derivatives, then parameters without a value. */
static int compare_arguments(const void *a, const void *b, void *variables)
{
    const char *names[] = {*(const char *const *)a, *(const char *const *)b};
    long ranks[2];
    for (size_t i = 0; i < 2; i++) {
        eqf_jet jet;
        ranks[i] = eqf_parse_jet(&jet, names[i], variables) ? (long)jet.field * 100 + eqf_get_total_order(jet.orders)
                   : eqf_parse_axis_symbol(names[i], variables) >= 0 ? -1
                                                                     : INT32_MAX;
    }
    return ranks[0] != ranks[1] ? (ranks[0] < ranks[1] ? -1 : 1) : strcmp(names[0], names[1]);
}

/* Whether the delay is of an input whose past value the caller passes as a number. */
static bool is_delay_argument(const export_context *context, size_t index)
{
    return context->language->takes_input_values &&
           !eqf_contains_string(context->state, context->delays[index]->args[0]->name);
}

/* A routine that uses a delayed value also uses t, the constants in the lag, and the function of a delayed input. */
static eqf_status collect_delay_symbols(eqf_strings *symbols, const export_context *context)
{
    for (size_t i = 0; i < context->delay_names.count; i++) {
        const eqf_expr *call = context->delays[i];
        if (!eqf_contains_string(*symbols, context->delay_names.items[i]) || is_delay_argument(context, i))
            continue;
        bool is_state = eqf_contains_string(context->state, call->args[0]->name);
        EQF_TRY(eqf_collect_symbols(symbols, is_state ? call->args[1] : call, context->arena));
        EQF_TRY(eqf_collect_symbols(symbols, eqf_symbol("t", context->arena), context->arena));
    }
    return EQF_OK;
}

/* All routines take the same arguments. */
static eqf_status gather_arguments(export_context *context)
{
    eqf_strings *arguments = &context->arguments;
    for (result_list *r = context->results; r < context->results + KIND_COUNT; r++) {
        EQF_TRY(collect_delay_symbols(&r->symbols, context));
        for (size_t i = 0; i < r->symbols.count; i++) {
            const char *name = r->symbols.items[i];
            if (!eqf_contains_string(context->state, name) && !eqf_contains_string(*arguments, name) &&
                !eqf_contains_string(context->delay_names, name) && (context->is_pointwise || strcmp(name, "t") != 0))
                EQF_PUSH(arguments->items, arguments->count, context->arena, name);
        }
    }
    if (arguments->count)
        qsort_r(arguments->items, arguments->count, sizeof *arguments->items, compare_arguments,
                &context->system.signature.variables);
    for (size_t i = 0; i < context->delay_names.count; i++)
        if (is_delay_argument(context, i))
            EQF_PUSH(arguments->items, arguments->count, context->arena, context->delay_names.items[i]);
    return EQF_OK;
}

/* The model's own names come first, so that they keep their spelling. */
static eqf_status assign_identifiers(export_context *context)
{
    eqf_identifier_table *table = &context->identifier_table;
    eqf_arena *arena = context->arena;
    eqf_assign_identifier(table, "t", arena);
    for (size_t i = 0; i < context->state.count; i++)
        eqf_assign_identifier(table, context->state.items[i], arena);
    for (size_t i = 0; i < context->arguments.count; i++)
        if (!eqf_contains_string(context->delay_names, context->arguments.items[i]))
            eqf_assign_identifier(table, context->arguments.items[i], arena);
    for (size_t i = 0; i < context->delay_names.count; i++)
        EQF_TRY(add_entry(table, context->delay_names.items[i],
                          eqf_format(arena, "%s_delayed", context->delays[i]->args[0]->name), arena));
    return EQF_CHECK_ARENA(arena);
}

static eqf_status declare_arguments(eqf_argument **out, const export_context *context, eqf_strings names,
                                    eqf_strings used_names)
{
    EQF_ALLOC(*out, names.count, context->arena);
    for (size_t i = 0; i < names.count; i++) {
        eqf_jet jet;
        bool is_input = !context->is_pointwise && !eqf_is_neighbor_sum(names.items[i]) &&
                        eqf_parse_jet(&jet, names.items[i], &context->system.signature.variables);
        (*out)[i] = (eqf_argument){eqf_look_up_identifier(&context->identifier_table, names.items[i], context->arena),
                                   is_input, eqf_contains_string(used_names, names.items[i])};
    }
    return EQF_OK;
}

static eqf_status declare_delayed_values(eqf_routine *out, const export_context *context, eqf_strings used_names)
{
    eqf_arena *arena = context->arena;
    for (size_t i = 0; i < context->delay_names.count; i++) {
        const char *name = context->delay_names.items[i], *operand = context->delays[i]->args[0]->name;
        size_t index = eqf_find_string(context->state.items, context->state.count, operand);
        eqf_delayed_value value = {
            eqf_look_up_identifier(&context->identifier_table, name, arena),
            eqf_format_delayed_time(context->delays[i]->args[1], &context->notation, arena),
            index < context->state.count ? NULL : eqf_look_up_identifier(&context->identifier_table, operand, arena),
            index, eqf_contains_string(used_names, name)};
        if (!is_delay_argument(context, i))
            EQF_PUSH(out->delays, out->delay_count, arena, value);
    }
    return EQF_OK;
}

static const char *join_names(eqf_strings names, eqf_arena *arena)
{
    return eqf_sanitize_text(eqf_join_strings(names.items, names.count, ", ", arena), arena);
}

static const char *describe_results(const export_context *context, int kind)
{
    if (kind == CONSTRAINTS)
        return "the algebraic equations' right sides, which should be 0";
    if (kind == INITIAL_STATE)
        return "`state` with the initial conditions that have a formula";
    if (kind == IMPACT_GAPS)
        return "the distance from each wall, which falls through 0 at an impact";
    if (kind == IMPACT_STATES)
        return "the matrix G whose row k is the state after an impact on wall k";
    if (kind == SWITCH_TIMES)
        return "the times at which the right-hand side steps";
    if (kind == WRAPPED_ANGLES)
        return eqf_format(context->arena, "%s within the range of the measurements",
                          join_names(context->results[kind].labels, context->arena));
    if (kind == EDGE_TERMS)
        return eqf_format(context->arena, "one incoming edge's terms of %s, before its weight",
                          join_names(context->results[kind].labels, context->arena));
    if (kind == DIFFUSION)
        return context->system.is_discrete ? "the matrix G of next state = f + G w, with w standard normal"
                                           : "the matrix G of d state = f dt + G dW (Ito)";
    return eqf_format(context->arena, "%s%s",
                      kind == DERIVATIVES && context->system.noise_names.count ? "the drift f of " : "",
                      join_names(context->results[kind].labels, context->arena));
}

static eqf_status document_routine(eqf_strings *documentation, const export_context *context, int kind)
{
    eqf_arena *arena = context->arena;
    const char *argument_text = context->is_pointwise ? ", from the values and derivatives at a point"
                                : context->state.count
                                    ? eqf_format(arena, ", where the state is %s", join_names(context->state, arena))
                                    : "";
    EQF_PUSH(documentation->items, documentation->count, arena,
             eqf_format(arena, "Gives %s%s.", describe_results(context, kind), argument_text));
    if (context->has_history)
        EQF_PUSH(documentation->items, documentation->count, arena,
                 context->language->takes_input_values ? "history(s, i) is entry i of the state at the earlier time s."
                                                       : "history(s) is the state at the earlier time s.");
    for (size_t i = 0; i < context->arguments.count; i++) {
        const char *name = context->arguments.items[i],
                   *identifier = eqf_look_up_identifier(&context->identifier_table, name, arena);
        if (strcmp(name, identifier) != 0)
            EQF_PUSH(documentation->items, documentation->count, arena,
                     eqf_format(arena, "The argument %s is %s.", identifier, eqf_sanitize_text(name, arena)));
    }
    return EQF_OK;
}

static eqf_status create_routine(eqf_routine *out, const export_context *context, int kind, const char *name)
{
    const result_list *results = &context->results[kind];
    *out = (eqf_routine){.name = name,
                         .has_state = !context->is_pointwise,
                         .has_history = context->has_history,
                         .uses_time = eqf_contains_string(results->symbols, "t"),
                         .state_count = context->state.count,
                         .argument_count = context->arguments.count,
                         .result_count = results->labels.count,
                         .column_count = kind == DIFFUSION       ? context->system.noise_names.count
                                         : kind == IMPACT_STATES ? context->state.count
                                                                 : 0};
    EQF_TRY(declare_arguments(&out->state, context, context->state, results->symbols));
    EQF_TRY(declare_arguments(&out->arguments, context, context->arguments, results->symbols));
    EQF_TRY(declare_delayed_values(out, context, results->symbols));
    EQF_TRY(document_routine(&out->documentation, context, kind));
    EQF_ALLOC(out->results, out->result_count, context->arena);
    for (size_t i = 0; i < out->result_count; i++)
        EQF_TRY(
            eqf_format_terms_in_notation(&out->results[i], &results->values[i], &context->notation, context->arena));
    return EQF_OK;
}

eqf_status eqf_print_source(FILE *out, const eqf_model *model, const eqf_language *language, const char *function_name)
{
    static const char *const roles[KIND_COUNT] = {"result",        "closures",       "constraints", "diffusion",
                                                  "observations",  "initial",        "edge_terms",  "impact_gaps",
                                                  "impact_states", "wrapped_angles", "switch_times"};
    EQF_SCRATCH(scratch);
    export_context context = {model, language, .identifier_table = {language->reserved, function_name},
                              .notation = language->notation, .arena = scratch};
    if (strcmp(eqf_transliterate_name(function_name, scratch), function_name) != 0 ||
        is_reserved(&context.identifier_table, function_name, scratch))
        return EQF_FAIL(EQF_BAD_CALL, "'%.80s' is not a valid function name in %s: choose another with --name",
                        function_name, language->name);
    context.notation.format_symbol = eqf_look_up_identifier;
    context.notation.context = &context.identifier_table;
    EQF_TRY(read_system(&context));
    EQF_TRY(gather_results(&context));
    EQF_TRY(gather_arguments(&context));
    EQF_TRY(assign_identifiers(&context));

    eqf_routine routines[KIND_COUNT];
    size_t count = 0;
    bool needs_erf = false;
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const char *name = !count ? function_name
                           : language->has_single_entry_point
                               ? roles[kind]
                               : eqf_format(scratch, "%s_%s", function_name, roles[kind]);
        if (context.results[kind].labels.count)
            EQF_TRY(create_routine(&routines[count++], &context, kind, name));
        for (size_t i = 0; i < context.results[kind].labels.count; i++)
            needs_erf |= eqf_has_call(context.results[kind].values[i].rhs, eqf_find_function("erf"));
    }
    EQF_TRY(eqf_print_provenance(out, model, language->comment_prefix, scratch));
    if (language->print_imports)
        language->print_imports(out, needs_erf);
    language->print_routines(out, routines, count, scratch);
    return EQF_CHECK_ARENA(scratch);
}
