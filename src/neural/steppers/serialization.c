/* Time-stepper serialization. The network shapes follow from the layout, so only it and the weights are stored. */
#include "neural/network_body.h"
#include "neural/steppers/stepper.h"

enum { MAX_WIDTH = 4096, MAX_DEPTH = 64, MAX_SPACE_ORDER = 4 };

eqf_status eqf_save_stepper(json_t **out, const eqf_neural_dynamics *s, eqf_arena *arena)
{
    EQF_NEW(double, scalings, 2 * s->feature_count, arena);
    for (size_t f = 0; f < s->feature_count; f++) {
        scalings[f] = s->scalings[f].center;
        scalings[s->feature_count + f] = s->scalings[f].scale;
    }
    json_t *pairs = json_array();
    for (size_t k = 0; eqf_get_stepper_ops(s)->has_conjugate_pairs && k < s->state_count / 2; k++)
        json_array_append_new(pairs, json_pack("{si si sf}", "position", (int)s->pairs[k].position, "momentum",
                                               (int)s->pairs[k].momentum, "speed", s->pairs[k].velocity_scale));
    *out =
        json_pack("{ss ss so so si si si si sf so so so so so so}", "model", s->model_type->name, "axes",
                  s->variables.axes, "fields", eqf_create_json_strings(s->variables.fields, s->field_count), "inputs",
                  eqf_create_json_strings(s->variables.fields + s->field_count, s->input_count), "order",
                  (int)s->time_order, "derivatives", (int)s->space_order, "width", (int)s->width, "depth",
                  (int)s->depth, "step", s->step, "spacing", eqf_create_json_array(s->spacing + 1, s->space_axis_count),
                  "centres", eqf_create_json_array(scalings, s->feature_count), "scales",
                  eqf_create_json_array(scalings + s->feature_count, s->feature_count), "rate_scales",
                  eqf_create_json_array(s->rhs_scales, s->state_count), "pairs", pairs, "weights",
                  eqf_create_json_array(s->weights, s->weight_count));
    return eqf_own_json(arena, *out);
}

static eqf_status load_names(eqf_neural_dynamics *s, const json_t *body, eqf_arena *arena)
{
    const char *model = NULL;
    eqf_network_variables names;
    EQF_TRY(eqf_get_string(&model, body, "model", arena));
    if (eqf_find_neural_model_type(&s->model_type, model) != EQF_OK || !s->model_type->stepper)
        return EQF_FAIL(EQF_BAD_INPUT, "'model' must name a time-stepper; got '%.40s'", model ? model : "");
    EQF_TRY(eqf_read_network_names(&names, body, arena));
    s->variables = names.variables;
    s->space_axis_count = strlen(s->variables.axes) - 1;
    s->field_count = names.field_count;
    s->input_count = names.input_count;
    return EQF_OK;
}

static eqf_status load_pairs(eqf_neural_dynamics *s, const json_t *pairs, eqf_arena *arena)
{
    EQF_NEW(bool, is_paired, s->state_count, arena);
    if (json_array_size(pairs) * 2 != s->state_count)
        return EQF_FAIL(EQF_BAD_INPUT, "'pairs' has %zu entries, which does not match %zu states",
                        json_array_size(pairs), s->state_count);
    for (size_t k = 0; k < s->state_count / 2; k++) {
        const json_t *item = json_array_get(pairs, k);
        eqf_conjugate_pair *pair = &s->pairs[k];
        EQF_TRY(eqf_get_count(&pair->position, item, "position", 0, (int)s->state_count - 1));
        EQF_TRY(eqf_get_count(&pair->momentum, item, "momentum", 0, (int)s->state_count - 1));
        EQF_TRY(eqf_get_number(&pair->velocity_scale, item, "speed"));
        if (is_paired[pair->position] || is_paired[pair->momentum] || pair->position == pair->momentum)
            return EQF_FAIL(EQF_BAD_INPUT, "entry %zu of 'pairs' repeats a state index", k);
        is_paired[pair->position] = is_paired[pair->momentum] = true;
    }
    return EQF_OK;
}

static eqf_status load_stepper(eqf_neural_dynamics *s, const json_t *body, eqf_arena *arena)
{
    EQF_TRY(load_names(s, body, arena));
    EQF_TRY(eqf_get_count(&s->time_order, body, "order", 1, 2));
    EQF_TRY(eqf_get_count(&s->space_order, body, "derivatives", 0, MAX_SPACE_ORDER));
    EQF_TRY(eqf_get_count(&s->width, body, "width", 1, MAX_WIDTH));
    EQF_TRY(eqf_get_count(&s->depth, body, "depth", 1, MAX_DEPTH));
    EQF_TRY(eqf_get_positive_number(&s->step, body, "step"));
    EQF_TRY(eqf_initialize_stepper_layout(s, arena));
    EQF_TRY(eqf_get_positive_numbers(s->spacing + 1, s->space_axis_count, body, "spacing"));
    EQF_TRY(eqf_get_positive_numbers(s->rhs_scales, s->state_count, body, "rate_scales"));
    EQF_TRY(eqf_read_scalings(&s->scalings, s->feature_count, body, arena));
    if (eqf_get_stepper_ops(s)->has_conjugate_pairs)
        EQF_TRY(load_pairs(s, json_object_get(body, "pairs"), arena));
    EQF_TRY(eqf_build_stepper(s, arena));
    return eqf_get_numbers(s->weights, s->weight_count, body, "weights");
}

eqf_status eqf_load_stepper(eqf_neural_dynamics *out, const json_t *body, eqf_arena *arena)
{
    *out = (eqf_neural_dynamics){0};
    EQF_TRY_AT(load_stepper(out, body, arena), "%s", "the network file is damaged");
    return EQF_OK;
}
