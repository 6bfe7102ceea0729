#include "neural/network_body.h"

eqf_status eqf_select_network_variables(eqf_network_variables *out, const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_network_variables){.variables = data->variables};
    EQF_NEW(const char *, names, data->field_count, arena);
    EQF_ALLOC(out->columns, data->field_count, arena);
    EQF_ALLOC(out->scalings, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        out->input_count += data->fields[f].is_input;
    out->field_count = data->field_count - out->input_count;
    for (size_t f = 0, field = 0, input = out->field_count; f < data->field_count; f++) {
        size_t k = data->fields[f].is_input ? input++ : field++;
        out->columns[k] = f;
        out->scalings[k] = (eqf_scaling){data->fields[f].mean, eqf_get_variation(&data->fields[f])};
        names[k] = data->variables.fields[f];
    }
    out->variables.fields = names;
    return EQF_OK;
}

eqf_status eqf_create_network_signature(eqf_signature *out, const eqf_network_variables *v, eqf_arena *arena)
{
    EQF_NEW(int, orders, v->variables.field_count, arena);
    for (size_t f = 0; f < v->variables.field_count; f++)
        orders[f] = f < v->field_count ? 1 : EQF_EXOGENOUS;
    *out = (eqf_signature){.variables = v->variables, .orders = orders};
    return EQF_OK;
}

eqf_status eqf_create_network_body(json_t **out, const eqf_network_variables *v, const double *parameters,
                                   size_t parameter_count, json_t *settings, eqf_arena *arena)
{
    EQF_TRY(eqf_own_json(arena, *out = settings));
    json_t *centers = json_array(), *scales = json_array();
    for (size_t f = 0; f < v->variables.field_count; f++) {
        json_array_append_new(centers, eqf_create_json_number(v->scalings[f].center));
        json_array_append_new(scales, eqf_create_json_number(v->scalings[f].scale));
    }
    json_t *common =
        json_pack("{ss so so so so so}", "axes", v->variables.axes, "fields",
                  eqf_create_json_strings(v->variables.fields, v->field_count), "inputs",
                  eqf_create_json_strings(v->variables.fields + v->field_count, v->input_count), "centres", centers,
                  "scales", scales, "weights", eqf_create_json_array(parameters, parameter_count));
    return json_object_update_new(*out, common) ? EQF_FAIL(EQF_NO_MEMORY, "out of memory") : EQF_OK;
}

eqf_status eqf_get_count(size_t *out, const json_t *object, const char *key, int min_value, int max_value)
{
    int value = -1;
    EQF_TRY(eqf_get_integer(&value, object, key, min_value, max_value));
    if (value < 0)
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' is missing", key);
    *out = (size_t)value;
    return EQF_OK;
}

eqf_status eqf_get_positive_number(double *out, const json_t *object, const char *key)
{
    *out = 0;
    EQF_TRY(eqf_get_number(out, object, key));
    if (!(*out > 0) || !isfinite(*out))
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' must be positive and finite; got %g", key, *out);
    return EQF_OK;
}

eqf_status eqf_get_positive_numbers(double *out, size_t count, const json_t *object, const char *key)
{
    EQF_TRY(eqf_get_numbers(out, count, object, key));
    for (size_t i = 0; i < count; i++)
        if (!(out[i] > 0))
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' must be positive; element %zu is %g", key, i, out[i]);
    return EQF_OK;
}

eqf_status eqf_read_network_names(eqf_network_variables *out, const json_t *body, eqf_arena *arena)
{
    const char *axes = "";
    eqf_strings fields = {0}, inputs = {0};
    EQF_TRY(eqf_get_string(&axes, body, "axes", arena));
    if (axes[0] != 't' || strlen(axes) > EQF_MAX_AXES || strspn(axes + 1, "xyz") != strlen(axes + 1))
        return EQF_FAIL(EQF_BAD_INPUT, "'axes' must be t followed by letters from xyz; got '%.40s'", axes);
    EQF_TRY(eqf_get_strings(&fields, body, "fields", arena));
    EQF_TRY(eqf_get_strings(&inputs, body, "inputs", arena));
    if (!fields.count)
        return EQF_FAIL(EQF_BAD_INPUT, "'fields' must list at least 1 name; got 0");
    EQF_NEW(const char *, names, fields.count + inputs.count, arena);
    for (size_t i = 0; i < fields.count + inputs.count; i++)
        names[i] = i < fields.count ? fields.items[i] : inputs.items[i - fields.count];
    *out = (eqf_network_variables){{names, fields.count + inputs.count, ""}, fields.count, .input_count = inputs.count};
    memcpy(out->variables.axes, axes, strlen(axes) + 1);
    return EQF_OK;
}

eqf_status eqf_read_scalings(eqf_scaling **out, size_t count, const json_t *body, eqf_arena *arena)
{
    EQF_NEW(double, values, 2 * count, arena);
    EQF_TRY(eqf_get_numbers(values, count, body, "centres"));
    EQF_TRY(eqf_get_positive_numbers(values + count, count, body, "scales"));
    EQF_ALLOC(*out, count, arena);
    for (size_t f = 0; f < count; f++)
        (*out)[f] = (eqf_scaling){values[f], values[count + f]};
    return EQF_OK;
}

eqf_status eqf_read_network_variables(eqf_network_variables *out, const json_t *body, eqf_arena *arena)
{
    EQF_TRY(eqf_read_network_names(out, body, arena));
    return eqf_read_scalings(&out->scalings, out->variables.field_count, body, arena);
}

eqf_status eqf_read_parameters(double **out, const eqf_parameter_layout *layout, const json_t *body, eqf_arena *arena)
{
    EQF_TRY(EQF_CHECK_ARENA(layout->arena));
    EQF_ALLOC(*out, json_array_size(json_object_get(body, "weights")), arena);
    return eqf_get_numbers(*out, layout->parameter_count, body, "weights");
}
