#include "model/discontinuities.h"
#include "data/onsets.h"

static const char *const kind_names[EQF_CHANGE_POINT_KIND_COUNT] = {"wrap",  "jump",      "impact",
                                                                    "input", "parameter", "onset"};

static eqf_status read_impact(eqf_impact *out, const json_t *entry, eqf_arena *arena)
{
    double min = NAN, max = NAN;
    *out = (eqf_impact){.restitution = NAN, .standard_error = NAN};
    EQF_TRY(eqf_check_keys(entry, "position, velocity, min, max, restitution, stderr"));
    EQF_TRY(eqf_get_string(&out->position, entry, "position", arena));
    EQF_TRY(eqf_get_string(&out->velocity, entry, "velocity", arena));
    EQF_TRY(eqf_get_number(&min, entry, "min"));
    EQF_TRY(eqf_get_number(&max, entry, "max"));
    EQF_TRY(eqf_get_number(&out->restitution, entry, "restitution"));
    EQF_TRY(eqf_get_number(&out->standard_error, entry, "stderr"));
    if (!out->position || !out->velocity || isnan(min) == isnan(max))
        return EQF_FAIL(EQF_BAD_INPUT, "the keys 'position', 'velocity' and one of 'min' and 'max' are required");
    out->level = isnan(max) ? min : max, out->side = isnan(max) ? 1 : -1;
    return out->restitution >= 0
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "'restitution' must be nonnegative, not %g", out->restitution);
}

eqf_status eqf_read_impacts(eqf_impact **out, size_t *count, const eqf_model *model, eqf_arena *arena)
{
    const json_t *entries = json_object_get(model->details, "impacts");
    if (entries && !json_is_array(entries))
        return EQF_FAIL(EQF_BAD_INPUT, "'impacts' must be a list");
    EQF_ALLOC(*out, *count = json_array_size(entries), arena);
    for (size_t k = 0; k < *count; k++)
        EQF_TRY_AT(read_impact(&(*out)[k], json_array_get(entries, k), arena), "impact %zu", k + 1);
    return EQF_OK;
}

/* Takes the reference to `entry`. */
static eqf_status append_detail(eqf_model *model, const char *key, json_t *entry)
{
    if (!json_object_get(model->details, key))
        json_object_set_new(model->details, key, json_array());
    return json_array_append_new(json_object_get(model->details, key), entry) ? EQF_FAIL(EQF_NO_MEMORY, "out of memory")
                                                                              : EQF_OK;
}

eqf_status eqf_add_impact(eqf_model *model, const eqf_impact *impact)
{
    return append_detail(model, "impacts",
                         json_pack("{ss ss sf sf so}", "position", impact->position, "velocity", impact->velocity,
                                   impact->side > 0 ? "min" : "max", impact->level, "restitution", impact->restitution,
                                   "stderr", eqf_create_json_number(impact->standard_error)));
}

eqf_status eqf_read_wrap_range(eqf_wrap_range *out, const eqf_model *model, const char *field)
{
    const json_t *ranges = json_object_get(model->details, "wrap"), *entry = json_object_get(ranges, field);
    double low = eqf_convert_to_number(json_array_get(entry, 0)),
           high = eqf_convert_to_number(json_array_get(entry, 1));
    if (ranges && !json_is_object(ranges))
        return EQF_FAIL(EQF_BAD_INPUT, "'wrap' must map field names to ranges such as [0, 360]");
    if (entry && !(low < high && json_array_size(entry) == 2))
        return EQF_FAIL(EQF_BAD_INPUT, "'wrap' of %s must be [low, high] with low < high, not [%g, %g]", field, low,
                        high);
    *out = entry ? (eqf_wrap_range){low, high - low} : (eqf_wrap_range){0};
    return EQF_OK;
}

eqf_status eqf_add_wrap_range(eqf_model *model, const char *field, eqf_wrap_range range)
{
    if (!json_object_get(model->details, "wrap"))
        json_object_set_new(model->details, "wrap", json_object());
    return json_object_set_new(json_object_get(model->details, "wrap"), field,
                               json_pack("[ff]", range.low, range.low + range.period))
               ? EQF_FAIL(EQF_NO_MEMORY, "out of memory")
               : EQF_OK;
}

eqf_status eqf_add_jumping_field(eqf_model *model, const char *field)
{
    return append_detail(model, "jumps", json_string(field));
}

eqf_status eqf_set_onset(eqf_model *model)
{
    return json_object_set_new(model->details, "onset", json_true()) ? EQF_FAIL(EQF_NO_MEMORY, "out of memory")
                                                                     : EQF_OK;
}

eqf_status eqf_apply_model_onset(const eqf_dataset **out, const eqf_model *model, const eqf_dataset *data,
                                 eqf_arena *arena)
{
    const json_t *onset = json_object_get(model->details, "onset");
    *out = data;
    if (onset && !json_is_boolean(onset))
        return EQF_FAIL(EQF_BAD_INPUT, "'onset' must be true or false");
    return json_is_true(onset) ? eqf_crop_to_onsets(out, &(eqf_change_points){0}, data, arena) : EQF_OK;
}

eqf_status eqf_add_change_point(eqf_model *model, eqf_change_point_kind kind, const char *field, const char *run,
                                double time, double standard_error)
{
    return append_detail(model, "change_points",
                         json_pack("{ss ss ss* sf so*}", "kind", kind_names[kind], "field", field, "run", run, "time",
                                   time, "stderr", isfinite(standard_error) ? json_real(standard_error) : NULL));
}

eqf_status eqf_apply_model_discontinuities(const eqf_dataset **out, eqf_pieces *pieces, const eqf_model *model,
                                           const eqf_dataset *data, eqf_arena *arena)
{
    eqf_change_points points = {0};
    EQF_TRY(eqf_apply_model_onset(&data, model, data, arena));
    EQF_NEW(eqf_wrap_range, ranges, data->field_count, arena);
    for (size_t f = 0; data->axis_count == 1 && f < data->field_count; f++)
        EQF_TRY(eqf_read_wrap_range(&ranges[f], model, data->variables.fields[f]));
    EQF_TRY(eqf_unwrap_dataset(out, &points, data, ranges, arena));
    *pieces = (eqf_pieces){0};
    if (!json_object_get(model->details, "impacts") && !json_object_get(model->details, "jumps"))
        return EQF_OK;
    EQF_TRY(eqf_find_resets(&points, *out, arena));
    return points.count ? eqf_list_smooth_pieces(pieces, *out, points, arena) : EQF_OK;
}
