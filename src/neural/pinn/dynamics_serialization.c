#include "neural/pinn/dynamics_serialization.h"
#include "expr/spline.h"

static eqf_status allocate_system(eqf_state_space_model *out, const char ***names, int **orders, const char *axes,
                                  size_t field_count, eqf_arena *arena)
{
    *out = (eqf_state_space_model){0};
    EQF_ALLOC(*names, field_count, arena);
    EQF_ALLOC(*orders, field_count, arena);
    EQF_ALLOC(out->equations, field_count, arena);
    out->signature = (eqf_signature){{.fields = *names}, *orders, {0}};
    snprintf(out->signature.variables.axes, sizeof out->signature.variables.axes, "%s", axes);
    return EQF_OK;
}

eqf_status eqf_create_empty_dynamics(eqf_state_space_model *out, const eqf_dataset *data, bool with_inputs,
                                     eqf_arena *arena)
{
    const char **names;
    int *orders;
    EQF_TRY(allocate_system(out, &names, &orders, data->variables.axes, data->field_count, arena));
    size_t *field_count = &out->signature.variables.field_count;
    for (int is_input = 0; is_input <= with_inputs; is_input++)
        for (size_t f = 0; f < data->field_count; f++)
            if (data->fields[f].is_input == is_input) {
                names[*field_count] = data->variables.fields[f];
                orders[(*field_count)++] = is_input ? EQF_EXOGENOUS : 1;
            }
    return EQF_OK;
}

/* A network's file has no splines, so they are written out. Sets *out to NULL if `formula` is NULL. */
static eqf_status format_formula(const char **out, const eqf_expr *formula, eqf_arena *arena)
{
    *out = NULL;
    if (!formula)
        return EQF_OK;
    EQF_TRY(eqf_expand_splines(&formula, formula, arena));
    *out = eqf_print_expr(formula, 0, arena);
    return EQF_OK;
}

eqf_status eqf_serialize_dynamics(json_t **out, const eqf_state_space_model *system, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    json_t *fields = json_array();
    *out = json_pack("{ss so}", "axes", variables->axes, "fields", fields);
    EQF_TRY(eqf_own_json(arena, *out));
    for (size_t f = 0; f < variables->field_count; f++) {
        const eqf_field_equation *equation = &system->equations[f];
        const char *rhs, *closed_form;
        EQF_TRY(format_formula(&rhs, equation->reduced_rhs, arena));
        EQF_TRY(format_formula(&closed_form, equation->closed_form, arena));
        json_array_append_new(fields, json_pack("{ss si ss* ss* so*}", "name", variables->fields[f], "order",
                                                system->signature.orders[f], "rhs", rhs, "equals", closed_form,
                                                "multiplier", equation->is_multiplier ? json_true() : NULL));
    }
    return EQF_OK;
}

static eqf_status read_formula(const eqf_expr **out, const json_t *field, const char *key, eqf_arena *arena)
{
    const char *text = NULL;
    EQF_TRY(eqf_get_string(&text, field, key, arena));
    return text ? eqf_parse_expr(out, text, arena) : EQF_OK;
}

eqf_status eqf_deserialize_dynamics(eqf_state_space_model *out, const json_t *body, eqf_arena *arena)
{
    const json_t *fields = json_object_get(body, "fields");
    const char *axes = "", **names;
    int *orders;
    size_t field_count = json_array_size(fields);
    EQF_TRY(eqf_get_string(&axes, body, "axes", arena));
    if (!field_count || axes[0] != 't' || strlen(axes) > EQF_MAX_AXES || strspn(axes + 1, "xyz") != strlen(axes + 1))
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "the network has missing or invalid 'axes' ('%s') or 'fields' (%zu entries); the file is damaged", axes,
            field_count);
    EQF_TRY(allocate_system(out, &names, &orders, axes, field_count, arena));
    out->signature.variables.field_count = field_count;
    for (size_t f = 0; f < field_count; f++) {
        const json_t *field = json_array_get(fields, f);
        eqf_field_equation *equation = &out->equations[f];
        EQF_TRY(eqf_get_string(&names[f], field, "name", arena));
        EQF_TRY(eqf_get_integer(&orders[f], field, "order", EQF_EXOGENOUS, 2));
        EQF_TRY(read_formula(&equation->reduced_rhs, field, "rhs", arena));
        EQF_TRY(read_formula(&equation->closed_form, field, "equals", arena));
        equation->is_multiplier = json_is_true(json_object_get(field, "multiplier"));
        equation->rhs = equation->closed_form
                            ? eqf_sub(eqf_symbol(names[f] ? names[f] : "", arena), equation->closed_form, arena)
                            : equation->reduced_rhs;
        if (!names[f] || (equation->closed_form && equation->reduced_rhs) ||
            (equation->rhs && orders[f] == EQF_EXOGENOUS))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "field %zu of the network has no 'name', or conflicting 'rhs', 'equals' and 'order'; the "
                            "file is damaged",
                            f + 1);
    }
    for (size_t f = 0; f < field_count; f++)
        if (out->equations[f].reduced_rhs)
            eqf_extend_boundary_width(&out->signature, out->equations[f].reduced_rhs);
    return EQF_OK;
}
