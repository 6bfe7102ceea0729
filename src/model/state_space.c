/* Classifies the names of a model as states, algebraic fields, inputs, axes and parameters. */
#include "model/state_space.h"
#include "expr/neighbors.h"
#include "model/discontinuities.h"

typedef struct {
    const eqf_model *model;
    const eqf_dataset *data;
    const json_t *setup;
    const eqf_expr **rhs; /* each equation's right-hand side, with the constants bound */
    eqf_strings names;    /* of the fields */
    int *orders;
    size_t order_count, first_multiplier; /* the multipliers are the last algebraic fields */
    eqf_variables variables;
    bool is_steady;
    eqf_arena *arena;
} system_builder;

/* The symbol without a derivative suffix such as _xx. */
static const char *strip_derivative_suffix(const char *symbol, eqf_arena *arena)
{
    const char *suffix = strrchr(symbol, '_');
    bool is_derivative = suffix && suffix != symbol && suffix[1] && !suffix[1 + strspn(suffix + 1, "txyz")];
    return is_derivative ? eqf_format(arena, "%.*s", (int)(suffix - symbol), symbol) : symbol;
}

static size_t find_column(const system_builder *builder, const char *name)
{
    size_t column =
        builder->data ? eqf_find_string(builder->data->variables.fields, builder->data->field_count, name) : 0;
    return builder->data && column < builder->data->field_count ? column : SIZE_MAX;
}

static bool is_input(const system_builder *builder, const char *name)
{
    size_t column = find_column(builder, name);
    return eqf_is_neighbor_sum(name) || eqf_contains_string(builder->model->inputs, name) ||
           json_object_get(json_object_get(builder->setup, "drive"), name) ||
           (column != SIZE_MAX && builder->data->fields[column].is_input);
}

static bool is_constant(const system_builder *builder, const char *name)
{
    return eqf_find_parameter(builder->model->parameters, builder->model->parameter_count, name) <
           builder->model->parameter_count;
}

/* The name of the field that `symbol` refers to. An exact match takes precedence over a derivative suffix. */
static const char *resolve_field_name(const system_builder *builder, const char *symbol)
{
    bool is_full_name = eqf_contains_string(builder->names, symbol) || find_column(builder, symbol) != SIZE_MAX ||
                        is_input(builder, symbol) || is_constant(builder, symbol);
    return is_full_name ? symbol : strip_derivative_suffix(symbol, builder->arena);
}

static eqf_status add_field(system_builder *builder, const char *name, int order)
{
    if (eqf_parse_axis_symbol(name, &builder->variables) >= 0)
        return EQF_FAIL(EQF_BAD_INPUT, "%s cannot be both a field and an axis; see --space and --time", name);
    EQF_PUSH(builder->names.items, builder->names.count, builder->arena, name);
    EQF_PUSH(builder->orders, builder->order_count, builder->arena, order);
    builder->variables.fields = builder->names.items, builder->variables.field_count = builder->names.count;
    return EQF_OK;
}

static eqf_status find_axes(system_builder *builder)
{
    if (builder->data) {
        memcpy(builder->variables.axes, builder->data->variables.axes, sizeof builder->variables.axes);
        return EQF_OK;
    }
    eqf_strings symbols = {0};
    for (size_t e = 0; e < builder->model->equation_count; e++)
        EQF_TRY(eqf_collect_symbols(&symbols, builder->rhs[e], builder->arena));
    char *end = stpcpy(builder->variables.axes, "t");
    for (const char *letter = "xyz"; *letter; letter++) {
        bool is_used = json_object_get(json_object_get(builder->setup, "domain"), (char[]){*letter, 0});
        for (size_t i = 0; i < symbols.count; i++) {
            bool is_state = eqf_contains_string(builder->model->hidden, symbols.items[i]);
            for (size_t e = 0; e < builder->model->equation_count; e++)
                is_state |=
                    builder->model->equations[e].field && !strcmp(builder->model->equations[e].field, symbols.items[i]);
            is_used |=
                !is_state && strchr(symbols.items[i] + strlen(resolve_field_name(builder, symbols.items[i])), *letter);
        }
        if (is_used)
            *end++ = *letter;
    }
    return EQF_OK;
}

/* Selects the undefined name that the algebraic equation defines: the one typed on its left side, else preferably
 * measured, then with a constant coefficient. In a steady model, the highest derivative comes first. */
static eqf_status select_algebraic_field(const char **out, const system_builder *builder, size_t index,
                                         size_t *candidate_count)
{
    const eqf_expr *e = builder->rhs[index];
    const char *output = builder->model->equations[index].output;
    eqf_strings symbols = {0}, seen = {0};
    int best_score = -1;
    EQF_TRY(eqf_collect_symbols(&symbols, e, builder->arena));
    *out = NULL;
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = resolve_field_name(builder, symbols.items[i]);
        if (eqf_contains_string(builder->names, name) || (eqf_contains_string(seen, name) && !builder->is_steady) ||
            is_input(builder, name) || is_constant(builder, name) ||
            eqf_parse_axis_symbol(name, &builder->variables) >= 0)
            continue;
        if (!eqf_contains_string(seen, name))
            EQF_PUSH(seen.items, seen.count, builder->arena, name);
        int score = (builder->is_steady ? 8 * (int)(strlen(symbols.items[i]) - strlen(name)) : 0) +
                    4 * (output && !strcmp(output, name)) + 2 * (find_column(builder, name) != SIZE_MAX) +
                    (eqf_differentiate_expr(e, symbols.items[i], builder->arena)->kind == EQF_NUMBER);
        if (score > best_score)
            best_score = score, *out = name;
    }
    *candidate_count = seen.count;
    return EQF_OK;
}

/* Greedy matching, fewest candidates first, so that no equation loses its only candidate. */
static eqf_status match_algebraic_equations(system_builder *builder, size_t *field_indices)
{
    for (;;) {
        size_t selected_equation = 0, min_count = SIZE_MAX;
        const char *field_name = NULL;
        for (size_t e = 0; e < builder->model->equation_count; e++) {
            const char *name = NULL;
            size_t candidate_count = 0;
            if (field_indices[e] == SIZE_MAX)
                EQF_TRY(select_algebraic_field(&name, builder, e, &candidate_count));
            if (name && candidate_count < min_count)
                min_count = candidate_count, selected_equation = e, field_name = name;
        }
        if (!field_name)
            return EQF_OK;
        field_indices[selected_equation] = builder->names.count;
        EQF_TRY(add_field(builder, field_name, EQF_ALGEBRAIC));
    }
}

/* Whether each term u_x of `constraint` is matched by name_x in the equation of u, which must be of first order. */
static eqf_status is_multiplier_of(bool *out, const char *name, const eqf_expr *constraint,
                                   const system_builder *builder, const size_t *field_indices)
{
    eqf_strings symbols = {0};
    size_t match_count = 0, jet_count = 0;
    EQF_TRY(eqf_collect_symbols(&symbols, constraint, builder->arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, symbols.items[i], &builder->variables))
            continue;
        jet_count++;
        for (size_t e = 0; e < builder->model->equation_count; e++)
            match_count += field_indices[e] == jet.field && builder->orders[jet.field] == 1 &&
                           eqf_get_spatial_order(jet.orders) == 1 &&
                           eqf_has_symbol(builder->rhs[e],
                                          eqf_format(builder->arena, "%s%s", name, strrchr(symbols.items[i], '_')));
    }
    *out = match_count > 1 && match_count == jet_count;
    return EQF_OK;
}

/* Gives each constraint that defines no field the undefined name that is its Lagrange multiplier, if there is one. */
static eqf_status match_multipliers(system_builder *builder, size_t *field_indices)
{
    eqf_strings symbols = {0};
    builder->first_multiplier = builder->names.count;
    for (size_t e = 0; builder->variables.axes[1] && e < builder->model->equation_count; e++)
        EQF_TRY(eqf_collect_symbols(&symbols, builder->rhs[e], builder->arena));
    for (size_t i = 0; i < symbols.count; i++)
        for (size_t e = 0; e < builder->model->equation_count; e++) {
            const char *name = resolve_field_name(builder, symbols.items[i]);
            bool is_multiplier = false;
            if (field_indices[e] == SIZE_MAX && !eqf_contains_string(builder->names, name) && !is_input(builder, name))
                EQF_TRY(is_multiplier_of(&is_multiplier, name, builder->rhs[e], builder, field_indices));
            if (!is_multiplier)
                continue;
            field_indices[e] = builder->names.count;
            EQF_TRY(add_field(builder, name, EQF_ALGEBRAIC));
        }
    return EQF_OK;
}

/* Adds the inputs and the parameters among the symbols of e. */
static eqf_status classify_symbols(system_builder *builder, eqf_state_space_model *system, const eqf_expr *e)
{
    eqf_strings symbols = {0}, *parameters = &system->parameter_names;
    EQF_TRY(eqf_collect_symbols(&symbols, e, builder->arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *symbol = symbols.items[i], *name = resolve_field_name(builder, symbol);
        if (!eqf_contains_string(builder->names, name) &&
            (is_input(builder, name) || find_column(builder, name) != SIZE_MAX))
            EQF_TRY(add_field(builder, name, EQF_EXOGENOUS));
        if (eqf_parse_jet(&(eqf_jet){0}, symbol, &builder->variables) ||
            eqf_parse_axis_symbol(symbol, &builder->variables) >= 0 ||
            eqf_contains_string(system->noise_names, symbol) || eqf_contains_string(*parameters, symbol))
            continue;
        if (eqf_contains_string(builder->names, name) && !is_constant(builder, symbol))
            return EQF_FAIL(EQF_BAD_INPUT, "the model has %s, but the data's axes are only '%s'; see --space", symbol,
                            builder->variables.axes);
        EQF_PUSH(parameters->items, parameters->count, builder->arena, symbol);
    }
    return EQF_OK;
}

static eqf_status find_fields(system_builder *builder, eqf_state_space_model *system, size_t *field_indices)
{
    for (size_t e = 0; e < builder->model->equation_count; e++) {
        const eqf_equation *equation = &builder->model->equations[e];
        field_indices[e] = equation->field ? builder->names.count : SIZE_MAX;
        if (equation->field)
            EQF_TRY(add_field(builder, equation->field, equation->order));
    }
    builder->is_steady = !builder->names.count;
    if (builder->data && builder->data->is_steady && !builder->is_steady)
        return EQF_FAIL(EQF_BAD_INPUT, "the model has a time derivative of %s, but the data has no time column",
                        builder->names.items[0]);
    EQF_TRY(match_algebraic_equations(builder, field_indices));
    if (!builder->names.count ||
        (builder->is_steady && (builder->data ? !builder->data->is_steady : !builder->variables.axes[1])))
        return EQF_FAIL(EQF_BAD_INPUT, "the model has no differential equation to simulate%s",
                        builder->data && !builder->data->is_steady ? " in time; for a steady problem, give --space"
                                                                   : "");
    EQF_TRY(match_multipliers(builder, field_indices));
    for (size_t e = 0; e < builder->model->equation_count; e++)
        EQF_TRY(classify_symbols(builder, system, builder->rhs[e]));
    return EQF_OK;
}

/* The drift plus the diffusion term, with the constants bound, u_next spelled u_t and neighbor sums as inputs. */
static eqf_status prepare_rhs(const eqf_expr **out, eqf_state_space_model *system, const eqf_model *model, size_t index,
                              eqf_arena *arena)
{
    const eqf_equation *equation = &model->equations[index];
    const eqf_expr *rhs = equation->rhs;
    if (equation->is_incomplete)
        return EQF_FAIL(EQF_BAD_INPUT, "an equation that ends in '+ ...' cannot be solved; pass it to discover");
    if (equation->field && equation->is_discrete != system->is_discrete)
        return EQF_FAIL(EQF_BAD_INPUT, "%s is a time derivative, but another equation is a discrete-time map",
                        eqf_format_lhs(equation, arena));
    if (equation->diffusion) {
        const char *noise = eqf_format(arena, "noise(%s)", equation->field);
        EQF_PUSH(system->noise_names.items, system->noise_names.count, arena, noise);
        rhs = eqf_add(rhs, eqf_mul(equation->diffusion, eqf_symbol(noise, arena), arena), arena);
    }
    for (const eqf_equation *other = model->equations; other < model->equations + model->equation_count; other++)
        if (other->is_discrete)
            rhs = eqf_substitute_symbols(
                rhs, (const char *[]){eqf_format_lhs(other, arena)},
                (const eqf_expr *[]){eqf_symbol(eqf_format(arena, "%s_t", other->field), arena)}, 1, arena);
    *out = eqf_bind_parameters(rhs, model->parameters, model->parameter_count, arena);
    system->has_delay |= eqf_has_call(*out, &eqf_delay_function);
    return eqf_separate_neighbor_sums(out, *out, arena);
}

/* In u(t - lag), u must depend on a field, and the lag on constants alone. */
static eqf_status check_delays(const eqf_expr *e, const eqf_variables *variables, eqf_arena *arena)
{
    if (e->function == &eqf_delay_function) {
        eqf_strings symbols = {0};
        if (e->args[0]->kind == EQF_SYMBOL && !eqf_parse_jet(&(eqf_jet){0}, e->args[0]->name, variables))
            return EQF_FAIL(EQF_BAD_INPUT, "in %s, %s is not a function, a state or an input",
                            eqf_print_expr(e, 6, arena), e->args[0]->name);
        EQF_TRY(eqf_collect_symbols(&symbols, e->args[1], arena));
        for (size_t i = 0; i < symbols.count; i++)
            if (eqf_parse_jet(&(eqf_jet){0}, symbols.items[i], variables))
                return EQF_FAIL(EQF_BAD_INPUT, "the lag in %s depends on %s; it must be constant",
                                eqf_print_expr(e, 6, arena), symbols.items[i]);
    }
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(check_delays(e->args[i], variables, arena));
    return EQF_OK;
}

/* The formula that `start` gives a state listed in `hidden`. A range or a random draw serves only simulation. */
static eqf_status read_initial_formula(const eqf_expr **out, const eqf_model *model, const char *field, int time_order,
                                       eqf_arena *arena)
{
    const char *name = time_order ? eqf_format(arena, "%s_%.*s", field, time_order, "ttt") : field, *text = NULL;
    const json_t *start = json_object_get(model->details, "start");
    *out = NULL;
    if (!eqf_contains_string(model->hidden, field) || json_is_array(json_object_get(start, name)))
        return EQF_OK;
    EQF_TRY_AT(eqf_get_string(&text, start, name, arena), "%s", "start");
    if (!text || strchr(text, ':'))
        return EQF_OK;
    EQF_TRY_AT(eqf_parse_expr(out, text, arena), "start of %s", name);
    *out = eqf_has_symbol(*out, "random") ? NULL
                                          : eqf_bind_parameters(*out, model->parameters, model->parameter_count, arena);
    return EQF_OK;
}

/* Reads the initial formulas of a system without space axes as [field][time order], and classifies their symbols. */
static eqf_status read_initial_formulas(const eqf_expr **out, system_builder *builder, eqf_state_space_model *system)
{
    for (size_t f = 0; !builder->variables.axes[1] && f < builder->names.count; f++)
        for (int k = 0; k < builder->orders[f]; k++) {
            const eqf_expr **formula = &out[f * EQF_MAX_TIME_ORDER + (size_t)k];
            EQF_TRY(read_initial_formula(formula, builder->model, builder->names.items[f], k, builder->arena));
            if (*formula)
                EQF_TRY(classify_symbols(builder, system, *formula));
        }
    return EQF_OK;
}

size_t eqf_find_state(const eqf_state_space_model *system, const char *name)
{
    size_t index = 0;
    while (index < system->state_count && strcmp(system->states[index].name, name) != 0)
        index++;
    return index;
}

static eqf_status find_state(size_t *index, const eqf_state_space_model *system, const char *name)
{
    *index = eqf_find_state(system, name);
    if (*index < system->state_count && !system->states[*index].is_algebraic)
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_INPUT, "'impacts' names %.80s, which is not a state of the model", name);
}

static eqf_status add_impacts(eqf_state_space_model *system, const eqf_model *model, eqf_arena *arena)
{
    eqf_impact *impacts;
    EQF_TRY(eqf_read_impacts(&impacts, &system->impact_count, model, arena));
    if (!system->impact_count)
        return EQF_OK;
    if (system->signature.variables.axes[1])
        return EQF_FAIL(EQF_BAD_INPUT, "'impacts' does not apply to a model with the axes %s",
                        system->signature.variables.axes);
    EQF_TRY(eqf_require_differential_equations(system, EQF_MAX_TIME_ORDER, "a model with 'impacts'"));
    EQF_ALLOC(system->impacts, system->impact_count, arena);
    for (size_t k = 0; k < system->impact_count; k++) {
        system->impacts[k] = (eqf_state_impact){
            .level = impacts[k].level, impacts[k].side, impacts[k].restitution, impacts[k].standard_error};
        EQF_TRY(find_state(&system->impacts[k].position, system, impacts[k].position));
        EQF_TRY(find_state(&system->impacts[k].velocity, system, impacts[k].velocity));
    }
    return EQF_OK;
}

static eqf_status copy_annotations(eqf_state_space_model *system, const eqf_model *model, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    EQF_ALLOC(system->parameters, system->parameter_names.count, arena);
    for (size_t j = 0; j < system->parameter_names.count; j++) {
        const char *name = system->parameter_names.items[j];
        size_t index = eqf_find_parameter(model->parameters, model->parameter_count, name);
        system->parameters[j] = index < model->parameter_count
                                    ? model->parameters[index]
                                    : (eqf_model_parameter){name, NAN, NAN, -INFINITY, .upper_bound = INFINITY};
    }
    EQF_ALLOC(system->interpolations, variables->field_count, arena);
    for (size_t f = 0; f < variables->field_count; f++) {
        system->interpolations[f] = EQF_INTERPOLATION_COUNT;
        for (size_t i = 0; i < model->interpolation_count; i++)
            if (!strcmp(model->interpolations[i].input, variables->fields[f]))
                system->interpolations[f] = model->interpolations[i].interpolation;
    }
    return EQF_OK;
}

eqf_status eqf_create_state_space_model(eqf_state_space_model *out, const eqf_model *model, const eqf_dataset *data,
                                        const json_t *setup, eqf_arena *arena)
{
    system_builder builder = {model, data, setup, .arena = arena};
    *out = (eqf_state_space_model){0};
    EQF_ALLOC(builder.rhs, model->equation_count, arena);
    EQF_NEW(size_t, field_indices, model->equation_count, arena);
    EQF_NEW(const eqf_expr *, initial_formulas, model->equation_count *EQF_MAX_TIME_ORDER, arena);
    for (size_t e = 0; e < model->equation_count; e++)
        out->is_discrete |= model->equations[e].is_discrete;
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(prepare_rhs(&builder.rhs[e], out, model, e, arena));
    EQF_TRY(find_axes(&builder));
    EQF_TRY(find_fields(&builder, out, field_indices));
    EQF_TRY(read_initial_formulas(initial_formulas, &builder, out));
    out->signature = (eqf_signature){builder.variables, builder.orders, {0}};
    if (builder.variables.axes[1])
        EQF_TRY(eqf_require_differential_equations(out, EQF_MAX_TIME_ORDER, "a model with space axes"));
    EQF_ALLOC(out->equations, builder.names.count, arena);
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_expr *rhs;
        EQF_TRY(check_delays(builder.rhs[e], &builder.variables, arena));
        EQF_TRY(eqf_canonicalize_jets(&rhs, builder.rhs[e], &builder.variables, arena));
        if (field_indices[e] == SIZE_MAX)
            EQF_PUSH(out->invariants, out->invariant_count, arena, rhs);
        else
            out->equations[field_indices[e]] = (eqf_field_equation){
                .rhs = rhs, .reduced_rhs = rhs, .is_multiplier = field_indices[e] >= builder.first_multiplier};
    }
    EQF_TRY(eqf_reduce_to_first_order(out, arena));
    for (eqf_state_variable *state = out->states; state < out->states + out->state_count; state++)
        state->initial = initial_formulas[state->field * EQF_MAX_TIME_ORDER + (size_t)state->time_order];
    EQF_TRY(add_impacts(out, model, arena));
    return copy_annotations(out, model, arena);
}

eqf_status eqf_require_constants(const eqf_state_space_model *system)
{
    if (!system->parameter_names.count)
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_INPUT,
                    "'%s' has no value and no equation; give a constant with --set, or an input as a column or with "
                    "--drive%s",
                    system->parameter_names.items[0],
                    system->invariant_count ? " (a constraint on the states alone cannot define it: differentiate "
                                              "the constraint until the symbol occurs)"
                                            : "");
}

eqf_status eqf_require_differential_equations(const eqf_state_space_model *system, int max_order, const char *subject)
{
    const char *feature = system->is_discrete         ? "discrete-time maps"
                          : system->has_delay         ? "delays"
                          : system->noise_names.count ? "process noise"
                                                      : NULL;
    if (feature)
        return EQF_FAIL(EQF_BAD_INPUT, "%s does not support %s", subject, feature);
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        if (system->signature.orders[f] > max_order)
            return EQF_FAIL(EQF_BAD_INPUT, "%s has order %d in time; %s supports up to %d",
                            system->signature.variables.fields[f], system->signature.orders[f], subject, max_order);
    return EQF_OK;
}

const eqf_expr *eqf_get_observation(const eqf_state_space_model *system, size_t field, eqf_arena *arena)
{
    const eqf_expr *closed_form = system->equations[field].closed_form;
    return closed_form ? closed_form : eqf_symbol(system->signature.variables.fields[field], arena);
}

size_t eqf_find_measured_field(const eqf_signature *signature, size_t field, const eqf_dataset *data)
{
    return eqf_find_string(data->variables.fields, data->field_count, signature->variables.fields[field]);
}

eqf_status eqf_create_unbound_system(eqf_state_space_model *out, const eqf_model *form, const eqf_dataset *data,
                                     eqf_arena *arena)
{
    eqf_model unbound = *form;
    EQF_CLONE(unbound.parameters, form->parameters, form->parameter_count, arena);
    for (size_t j = 0; j < form->parameter_count; j++)
        unbound.parameters[j].value = NAN;
    EQF_TRY(eqf_create_state_space_model(out, &unbound, data, NULL, arena));
    for (size_t j = 0; j < out->parameter_names.count; j++) {
        size_t index = eqf_find_parameter(form->parameters, form->parameter_count, out->parameter_names.items[j]);
        out->parameters[j].value = index < form->parameter_count ? form->parameters[index].value : NAN;
    }
    return EQF_OK;
}
