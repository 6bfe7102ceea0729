/* JSON serialization of a model. */
#include "base/allocation.h"
#include "model/splines.h"

static json_t *serialize_equation(const eqf_equation *equation, eqf_arena *arena)
{
    json_t *terms = json_array(), *alternatives = json_array();
    for (size_t i = 0; i < equation->term_count; i++) {
        const eqf_model_term *term = &equation->terms[i];
        json_array_append_new(terms, json_pack("{ss so so}", "term", eqf_print_expr(term->term, 0, arena),
                                               "coefficient", eqf_create_json_number(term->coefficient), "stderr",
                                               eqf_create_json_number(term->standard_error)));
    }
    for (size_t i = 0; i < equation->alternative_count; i++)
        json_array_append_new(alternatives,
                              json_pack("{ss so}", "rhs", eqf_print_expr(equation->alternatives[i].rhs, 0, arena),
                                        "margin", eqf_create_json_number(equation->alternatives[i].score_difference)));
    return json_pack("{ss ss ss* so so}", "lhs", eqf_format_lhs(equation, arena), "rhs",
                     eqf_format_rhs(equation, 0, arena), "diffusion",
                     equation->diffusion ? eqf_print_expr(equation->diffusion, 0, arena) : NULL, "terms", terms,
                     "rivals", alternatives);
}

static json_t *serialize_if_finite(double value)
{
    return isfinite(value) ? json_real(value) : NULL;
}

static json_t *serialize_parameters(const eqf_model *model)
{
    json_t *parameters = model->parameter_count ? json_object() : NULL;
    for (size_t i = 0; i < model->parameter_count; i++) {
        const eqf_model_parameter *c = &model->parameters[i];
        json_object_set_new(parameters, c->name,
                            json_pack("{so so* so* so* so* so*}", "value", eqf_create_json_number(c->value), "stderr",
                                      serialize_if_finite(c->standard_error), "low",
                                      serialize_if_finite(c->lower_bound), "high", serialize_if_finite(c->upper_bound),
                                      "identifiable", c->is_unidentifiable ? json_false() : NULL, "profile",
                                      c->is_unidentifiable ? eqf_create_json_array(c->profile, 2) : NULL));
    }
    return parameters;
}

static json_t *serialize_strings(eqf_strings strings)
{
    return strings.count ? eqf_create_json_strings(strings.items, strings.count) : NULL;
}

static json_t *serialize_interpolations(const eqf_model *model)
{
    json_t *interpolations = model->interpolation_count ? json_object() : NULL;
    for (size_t i = 0; i < model->interpolation_count; i++)
        json_object_set_new(interpolations, model->interpolations[i].input,
                            json_string(eqf_interpolation_names[model->interpolations[i].interpolation]));
    return interpolations;
}

static int get_required_format(const eqf_model *model)
{
    bool has_new_keys = model->splines.count || model->hidden.count || json_object_get(model->details, "impacts") ||
                        json_object_get(model->details, "wrap");
    for (size_t i = 0; i < model->interpolation_count; i++)
        has_new_keys |= model->interpolations[i].interpolation != EQF_SMOOTH_INPUT;
    for (size_t i = 0; i < model->equation_count; i++)
        has_new_keys |= model->equations[i].diffusion != NULL;
    for (size_t i = 0; i < model->parameter_count; i++)
        has_new_keys |= model->parameters[i].is_unidentifiable;
    return has_new_keys ? 2 : 1;
}

json_t *eqf_serialize_model(const eqf_model *model)
{
    EQF_SCRATCH(scratch);
    json_t *equations = json_array();
    for (size_t i = 0; i < model->equation_count; i++)
        scratch->has_failed |= json_array_append_new(equations, serialize_equation(&model->equations[i], scratch)) != 0;
    json_t *document =
        json_pack("{si ss* ss* so* ss* so so* so* so* so* so* so*}", "format", get_required_format(model), "verdict",
                  model->verdict ? eqf_verdict_name(model->verdict) : NULL, "reason", model->reason, "data",
                  model->summary ? json_string(model->summary) : NULL, "method", model->method, "equations", equations,
                  "constants", serialize_parameters(model), "inputs", serialize_strings(model->inputs), "interpolation",
                  serialize_interpolations(model), "hidden", serialize_strings(model->hidden), "notes",
                  serialize_strings(model->notes), "splines", eqf_serialize_splines(model));
    if (scratch->has_failed || json_object_update_missing(document, model->details) != 0) {
        json_decref(document);
        return NULL;
    }
    return document;
}

eqf_status eqf_model_json(char **out, const eqf_model *model)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    json_t *document;
    EQF_TRY(EQF_CHECK_ALLOCATIONS(eqf_own_json(scratch, document = eqf_serialize_model(model))));
    return eqf_serialize_json(out, document);
}
