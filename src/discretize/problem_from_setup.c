/* Initial-boundary value problems from the keys domain, start, boundary and drive. */
#include "model/model.h"
#include "discretize/random_field.h"

#include <ctype.h>

enum { MAX_SAMPLES = 200000000 };
/* Indexed by axis count; used if the domain specifies no count. */
static const size_t DEFAULT_TIME_COUNTS[] = {0, 1001, 101, 51, 25}, DEFAULT_POINT_COUNTS[] = {0, 0, 128, 64, 32};

typedef struct {
    eqf_problem *problem;
    const json_t *setup;
    eqf_model_parameter *constants;
    size_t constant_count;
    eqf_arena *arena;
} setup_parser;

static eqf_status read_constants(setup_parser *parser)
{
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(parser->setup, "constants"), name, value)
    {
        if (json_is_number(value))
            EQF_PUSH(parser->constants, parser->constant_count, parser->arena,
                     (eqf_model_parameter){.name = name, .value = json_number_value(value)});
    }
    return EQF_OK;
}

static eqf_status read_formula(const eqf_expr **out, const setup_parser *parser, const char *text)
{
    EQF_TRY(eqf_parse_expr(out, text, parser->arena));
    *out = eqf_bind_parameters(*out, parser->constants, parser->constant_count, parser->arena);
    return EQF_OK;
}

static eqf_status read_number(double *out, const setup_parser *parser, const char *text)
{
    const eqf_expr *e;
    EQF_TRY(read_formula(&e, parser, text));
    *out = e->value;
    return e->kind == EQF_NUMBER && isfinite(*out) ? EQF_OK
                                                   : EQF_FAIL(EQF_BAD_INPUT, "'%.80s' is not a finite number", text);
}

/* An entry of a section is a list or a ':'-separated string. */
static eqf_status split_entry(eqf_strings *out, const setup_parser *parser, const char *section, const char *key)
{
    *out = (eqf_strings){0};
    EQF_TRY(eqf_get_strings(out, json_object_get(parser->setup, section), key, parser->arena));
    return out->count == 1 ? eqf_split_string(out, out->items[0], ':', parser->arena) : EQF_OK;
}

static eqf_status parse_boundary_condition(eqf_boundary *out, const setup_parser *parser, const char *text)
{
    static const char *const kinds[] = {"periodic", "dirichlet", "neumann", "outflow"};
    size_t length = 0;
    while (isalpha((unsigned char)text[length]))
        length++;
    size_t kind = eqf_find_string(kinds, EQF_COUNT(kinds), eqf_format(parser->arena, "%.*s", (int)length, text));
    bool has_value = kind == EQF_DIRICHLET || kind == EQF_NEUMANN;
    if (kind == EQF_COUNT(kinds) || (text[length] && !has_value))
        return EQF_FAIL(EQF_BAD_INPUT, "'%.80s' must be periodic, dirichlet VALUE, neumann SLOPE or outflow", text);
    out->kind = (eqf_boundary_kind)kind;
    return has_value ? read_formula(&out->value, parser, text[length] ? text + length : "0") : EQF_OK;
}

/* `selectors` restrict the condition to a field, an axis or a side. */
static eqf_status apply_condition(const setup_parser *parser, eqf_strings selectors, const char *text)
{
    const eqf_variables *variables = &parser->problem->signature.variables;
    size_t field = SIZE_MAX, axis = SIZE_MAX, side = SIZE_MAX;
    for (size_t i = 0; i < selectors.count; i++) {
        const char *selector = selectors.items[i];
        if (eqf_find_string(variables->fields, variables->field_count, selector) < variables->field_count)
            field = eqf_find_string(variables->fields, variables->field_count, selector);
        else if (eqf_parse_axis_symbol(selector, variables) > 0)
            axis = (size_t)eqf_parse_axis_symbol(selector, variables);
        else if (!strcmp(selector, "low") || !strcmp(selector, "high"))
            side = *selector == 'h';
        else if (strcmp(selector, "all") != 0)
            return EQF_FAIL(EQF_BAD_INPUT, "selector '%.40s' must be a field, a space axis, low, high or all",
                            selector);
    }
    eqf_boundary boundary = {0};
    EQF_TRY(parse_boundary_condition(&boundary, parser, text));
    for (size_t f = 0; f < variables->field_count; f++)
        for (size_t a = 1; a < parser->problem->axis_count; a++)
            for (size_t s = 0; s < 2; s++)
                if ((field == SIZE_MAX || field == f) && (axis == SIZE_MAX || axis == a) &&
                    (side == SIZE_MAX || side == s))
                    parser->problem->fields[f].boundaries[a][s] = boundary;
    return EQF_OK;
}

/* Later conditions override earlier ones; the default is periodic. */
static eqf_status read_boundaries(const setup_parser *parser)
{
    json_t *section = json_object_get(parser->setup, "boundary"), *entry;
    const char *key;
    if (json_is_string(section))
        return apply_condition(parser, (eqf_strings){0}, json_string_value(section));
    if (section && !json_is_object(section))
        return EQF_FAIL(EQF_BAD_INPUT, "expected a boundary condition, or a mapping from selectors to conditions");
    json_object_foreach(section, key, entry)
    {
        eqf_strings selectors;
        const char *text = "";
        EQF_TRY(eqf_split_string(&selectors, key, ' ', parser->arena));
        EQF_TRY(eqf_get_string(&text, section, key, parser->arena));
        EQF_TRY(apply_condition(parser, selectors, text));
    }
    return EQF_OK;
}

static eqf_status check_periodicity(bool *out, const eqf_problem *problem, size_t axis)
{
    size_t periodic_count = 0, side_count = 0;
    for (size_t f = 0; axis && f < problem->signature.variables.field_count; f++)
        for (size_t s = 0; problem->signature.orders[f] != EQF_EXOGENOUS && s < 2; s++)
            side_count++, periodic_count += problem->fields[f].boundaries[axis][s].kind == EQF_PERIODIC;
    *out = periodic_count > 0;
    if (periodic_count && periodic_count < side_count)
        return EQF_FAIL(EQF_BAD_INPUT, "only some sides or fields have a boundary condition; specify all of them, as "
                                       "in --boundary 'neumann; u x low: dirichlet 1'");
    return EQF_OK;
}

static eqf_status read_axis(const setup_parser *parser, size_t axis, const char *name)
{
    eqf_problem *problem = parser->problem;
    eqf_strings parts;
    bool is_periodic;
    EQF_TRY(check_periodicity(&is_periodic, problem, axis));
    EQF_TRY(split_entry(&parts, parser, "domain", name));
    if (!axis && eqf_is_steady(&problem->signature)) {
        static const double time = 0;
        problem->axes[0] = (eqf_axis){&time, 1};
        return parts.count ? EQF_FAIL(EQF_BAD_INPUT, "the model is steady, so it has no such axis") : EQF_OK;
    }
    if (parts.count < 2 || parts.count > 3)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "specify its range, as in --domain %s=0:10:101, or take the grid from --like FILE", name);
    double numbers[3] = {0, 0, (double)(axis ? DEFAULT_POINT_COUNTS : DEFAULT_TIME_COUNTS)[problem->axis_count]};
    for (size_t i = 0; i < parts.count; i++)
        EQF_TRY(read_number(&numbers[i], parser, parts.items[i]));
    double low = numbers[0], length = numbers[1] - low, count = numbers[2];
    if (!(length > 0 && isfinite(length)) || count < 2 || count != floor(count))
        return EQF_FAIL(EQF_BAD_INPUT, "the range %g:%g must be increasing, and the count %g an integer of at least 2",
                        low, numbers[1], count);
    if (count * (double)problem->snapshot_size > MAX_SAMPLES)
        return EQF_FAIL(EQF_BAD_INPUT, "the grid exceeds the limit of %d samples", MAX_SAMPLES);
    EQF_NEW(double, coordinates, (size_t)count, parser->arena);
    for (size_t i = 0; i < (size_t)count; i++)
        if ((coordinates[i] = low + length * (double)i / (count - !is_periodic)) <=
            (i ? coordinates[i - 1] : -INFINITY))
            return EQF_FAIL(EQF_BAD_INPUT, "the step %g is below the floating-point resolution at %g",
                            length / (count - !is_periodic), coordinates[i]);
    problem->axes[axis] = (eqf_axis){coordinates, (size_t)count};
    problem->period[axis] = is_periodic ? length : 0;
    problem->snapshot_size *= axis ? (size_t)count : 1;
    return EQF_OK;
}

static eqf_status tabulate_finite_values(double *out, const setup_parser *parser, const eqf_expr *formula,
                                         size_t time_count)
{
    eqf_axis axes[EQF_MAX_AXES];
    memcpy(axes, parser->problem->axes, sizeof axes);
    axes[0].count = time_count;
    EQF_TRY(eqf_tabulate_formula(out, formula, &parser->problem->signature.variables, axes, parser->arena));
    for (size_t i = 0; i < time_count * parser->problem->snapshot_size; i++)
        if (!isfinite(out[i]))
            return EQF_FAIL(EQF_BAD_INPUT, "the formula is not finite at sample index %zu", i);
    return EQF_OK;
}

/* Reads a formula, or a range to sample uniformly. *out is NULL if `section` has no `key`. */
static eqf_status read_random_formula(const eqf_expr **out, const setup_parser *parser, const char *section,
                                      const char *key, size_t field, gsl_rng *generator)
{
    eqf_strings parts;
    EQF_TRY(split_entry(&parts, parser, section, key));
    if (parts.count > 2)
        return EQF_FAIL(EQF_BAD_INPUT, "expected a formula or a range LOW:HIGH, but found %zu parts", parts.count);
    *out = NULL;
    if (!parts.count)
        return EQF_OK;
    const char *low = parts.items[0], *high = parts.items[parts.count - 1];
    EQF_TRY(read_formula(
        out, parser, parts.count == 1 ? low : eqf_format(parser->arena, "%s + random*(%s - (%s))", low, high, low)));
    return eqf_sample_random_symbols(out, parser->problem, field, generator, parser->arena);
}

/* Runs once every formula is read, since an initial condition may use the inputs. */
static eqf_status tabulate_initial_condition(const setup_parser *parser, size_t f, int time_order, const char *name)
{
    eqf_problem_field *field = &parser->problem->fields[f];
    const eqf_signature *signature = &parser->problem->signature;
    int order = signature->orders[f];
    if (!field->formula[time_order] && !time_order && order != EQF_ALGEBRAIC)
        return EQF_FAIL(EQF_BAD_INPUT, "specify one, as in --start %s=1, or take it from --like FILE", name);
    for (size_t u = 0; field->formula[time_order] && u < signature->variables.field_count; u++)
        if (signature->orders[u] == EQF_EXOGENOUS)
            EQF_TRY(eqf_replace_field(&field->formula[time_order], (eqf_jet){.field = u},
                                      parser->problem->fields[u].formula[0], &signature->variables, parser->arena));
    const eqf_expr *initial_time = eqf_number(parser->problem->axes[0].coords[0], parser->arena);
    field->formula[time_order] =
        field->formula[time_order]
            ? eqf_substitute_symbols(field->formula[time_order], (const char *[]){"t"}, &initial_time, 1, parser->arena)
            : eqf_number(0, parser->arena);
    EQF_ALLOC(field->initial[time_order], parser->problem->snapshot_size, parser->arena);
    return tabulate_finite_values(field->initial[time_order], parser, field->formula[time_order], 1);
}

static eqf_status read_input(const setup_parser *parser, size_t f, const char *name, gsl_rng *generator)
{
    eqf_problem_field *field = &parser->problem->fields[f];
    EQF_TRY(read_random_formula(&field->formula[0], parser, "drive", name, f, generator));
    if (!field->formula[0])
        return EQF_FAIL(EQF_BAD_INPUT, "specify it, as in --drive '%s=sin(t)', or take it from --like FILE", name);
    EQF_NEW(double, values, parser->problem->axes[0].count * parser->problem->snapshot_size, parser->arena);
    field->values = values;
    return tabulate_finite_values(values, parser, field->formula[0], parser->problem->axes[0].count);
}

static bool is_valid_key(const eqf_signature *signature, const char *section, const char *name)
{
    eqf_jet jet;
    if (!strcmp(section, "domain"))
        return eqf_parse_axis_symbol(name, &signature->variables) >= 0;
    if (!eqf_parse_jet(&jet, name, &signature->variables) || eqf_get_total_order(jet.orders) > jet.orders.by_axis[0])
        return false;
    int order = signature->orders[jet.field];
    return (order == EQF_EXOGENOUS) == !strcmp(section, "drive") && jet.orders.by_axis[0] < EQF_MAX(order, 1);
}

/* Rejects keys that the model does not use, such as misspelled names. */
static eqf_status check_names(const setup_parser *parser, const char *section)
{
    json_t *entries = json_object_get(parser->setup, section), *entry;
    const char *name;
    if (entries && !json_is_object(entries))
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' must map names to values", section);
    json_object_foreach(entries, name, entry)
    {
        if (!is_valid_key(&parser->problem->signature, section, name))
            return EQF_FAIL(EQF_BAD_INPUT, "the %s section names '%.40s', which the model does not use", section, name);
    }
    return EQF_OK;
}

eqf_status eqf_create_problem_from_setup(eqf_problem *out, const eqf_signature *signature, const json_t *setup,
                                         uint64_t seed, eqf_arena *arena)
{
    const eqf_variables *variables = &signature->variables;
    *out = (eqf_problem){.signature = *signature, .axis_count = strlen(variables->axes), .snapshot_size = 1};
    setup_parser parser = {out, setup, .arena = arena};
    gsl_rng *generator;
    EQF_ALLOC(out->fields, variables->field_count, arena);
    EQF_TRY(eqf_create_random_generator(&generator, seed, 0, arena));
    EQF_TRY(read_constants(&parser));
    EQF_TRY(check_names(&parser, "domain"));
    EQF_TRY(check_names(&parser, "start"));
    EQF_TRY(check_names(&parser, "drive"));
    EQF_TRY_AT(read_boundaries(&parser), "%s", "the boundary");
    for (size_t a = out->axis_count; a-- > 0;)
        EQF_TRY_AT(read_axis(&parser, a, eqf_format(arena, "%c", variables->axes[a])), "the axis %c",
                   variables->axes[a]);
    for (size_t f = 0; f < variables->field_count; f++) {
        if (signature->orders[f] == EQF_EXOGENOUS)
            EQF_TRY_AT(read_input(&parser, f, variables->fields[f], generator), "the input %s", variables->fields[f]);
        for (int k = 0; signature->orders[f] != EQF_EXOGENOUS && k < EQF_MAX(signature->orders[f], 1); k++) {
            const char *name = eqf_format_jet_name((eqf_jet){f, {{(uint8_t)k}}}, variables, arena);
            EQF_TRY_AT(read_random_formula(&out->fields[f].formula[k], &parser, "start", name, f, generator),
                       "the initial condition of %s", name);
        }
    }
    for (size_t f = 0; f < variables->field_count; f++)
        for (int k = 0; k < eqf_count_initial_values(signature, f); k++) {
            const char *name = eqf_format_jet_name((eqf_jet){f, {{(uint8_t)k}}}, variables, arena);
            EQF_TRY_AT(tabulate_initial_condition(&parser, f, k, name), "the initial condition of %s", name);
        }
    return EQF_CHECK_ARENA(arena);
}
