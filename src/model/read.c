/* Reading a model from its file or from equations. */
#include "base/allocation.h"
#include "base/embedded_files.h"
#include "base/files.h"
#include "model/splines.h"

#include <unistd.h>

static eqf_status get_expr(const eqf_expr **out, const json_t *object, const char *key, eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    const char *text = NULL;
    EQF_TRY(eqf_get_string(&text, object, key, arena));
    return text ? eqf_parse_model_expr(out, text, model, arena) : EQF_FAIL(EQF_BAD_INPUT, "'%s' is missing", key);
}

/* `rhs` is authoritative: the term list is discarded if it does not sum to it, as after a manual edit. */
static eqf_status read_terms(eqf_equation *equation, const json_t *list, eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    EQF_NEW(const eqf_expr *, summands, json_array_size(list), arena);
    for (size_t i = 0; i < json_array_size(list); i++) {
        eqf_model_term term = {.standard_error = NAN};
        EQF_TRY(get_expr(&term.term, json_array_get(list, i), "term", model));
        EQF_TRY(eqf_get_number(&term.coefficient, json_array_get(list, i), "coefficient"));
        EQF_TRY(eqf_get_number(&term.standard_error, json_array_get(list, i), "stderr"));
        EQF_PUSH(equation->terms, equation->term_count, arena, term);
        summands[i] = eqf_scale(term.coefficient, term.term, arena);
    }
    if (!eqf_is_equal_expr(eqf_sum(summands, equation->term_count, arena), equation->rhs))
        equation->term_count = 0;
    return EQF_OK;
}

static eqf_status read_diffusion(eqf_equation *equation, const json_t *entry, eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    const char *text = NULL;
    EQF_TRY(eqf_get_string(&text, entry, "diffusion", arena));
    if (!text)
        return EQF_OK;
    if (equation->diffusion || !equation->field)
        return EQF_FAIL(EQF_BAD_INPUT, "'diffusion' = '%.80s' requires an evolution equation without noise()", text);
    EQF_TRY(eqf_parse_model_expr(&equation->diffusion, text, model, arena));
    if (eqf_is_number(equation->diffusion, 0))
        equation->diffusion = NULL;
    return EQF_OK;
}

static eqf_status read_equation(eqf_model *model, const json_t *entry)
{
    if (json_is_string(entry))
        return eqf_add_model_equations(model, json_string_value(entry));
    const char *lhs = NULL, *rhs = NULL;
    EQF_TRY(eqf_get_string(&lhs, entry, "lhs", &model->arena));
    EQF_TRY(eqf_get_string(&rhs, entry, "rhs", &model->arena));
    if (!lhs || !rhs)
        return EQF_FAIL(EQF_BAD_INPUT, "the keys 'lhs' and 'rhs' are required");
    EQF_TRY(eqf_add_model_equation(model, lhs, rhs));
    eqf_equation *equation = &model->equations[model->equation_count - 1];
    EQF_TRY(read_diffusion(equation, entry, model));
    const json_t *alternatives = json_object_get(entry, "rivals");
    for (size_t i = 0; i < json_array_size(alternatives); i++) {
        eqf_alternative_model alternative = {.score_difference = NAN};
        EQF_TRY(get_expr(&alternative.rhs, json_array_get(alternatives, i), "rhs", model));
        EQF_TRY(eqf_get_number(&alternative.score_difference, json_array_get(alternatives, i), "margin"));
        EQF_PUSH(equation->alternatives, equation->alternative_count, &model->arena, alternative);
    }
    return read_terms(equation, json_object_get(entry, "terms"), model);
}

eqf_status eqf_read_parameter(eqf_model_parameter *parameter, const char *name, const json_t *entry)
{
    *parameter = (eqf_model_parameter){name, eqf_convert_to_number(entry), NAN, -INFINITY, .upper_bound = INFINITY};
    if (!isnan(parameter->value) || json_is_null(entry))
        return EQF_OK;
    if (json_is_string(entry))
        return EQF_FAIL(EQF_BAD_INPUT, "'%.40s' is not a finite number", json_string_value(entry));
    EQF_TRY(eqf_check_keys(entry, "value, stderr, low, high, identifiable, profile"));
    parameter->is_unidentifiable = json_is_false(json_object_get(entry, "identifiable"));
    for (size_t side = 0; side < 2; side++) {
        const json_t *bound = json_array_get(json_object_get(entry, "profile"), side);
        parameter->profile[side] = json_is_number(bound) ? json_number_value(bound) : side ? INFINITY : -INFINITY;
    }
    EQF_TRY(eqf_get_number(&parameter->value, entry, "value"));
    EQF_TRY(eqf_get_number(&parameter->standard_error, entry, "stderr"));
    EQF_TRY(eqf_get_number(&parameter->lower_bound, entry, "low"));
    EQF_TRY(eqf_get_number(&parameter->upper_bound, entry, "high"));
    return parameter->lower_bound <= parameter->upper_bound ? EQF_OK
                                                            : EQF_FAIL(EQF_BAD_INPUT, "'low' = %g exceeds 'high' = %g",
                                                                       parameter->lower_bound, parameter->upper_bound);
}

static eqf_status read_parameters(eqf_model *model, json_t *parameters)
{
    if (parameters && !json_is_object(parameters))
        return EQF_FAIL(EQF_BAD_INPUT, "'constants' must map names to numbers");
    const char *name;
    json_t *entry;
    json_object_foreach(parameters, name, entry)
    {
        eqf_model_parameter parameter;
        EQF_TRY_AT(eqf_read_parameter(&parameter, eqf_format(&model->arena, "%s", name), entry), "constant %s", name);
        EQF_PUSH(model->parameters, model->parameter_count, &model->arena, parameter);
    }
    return EQF_OK;
}

static eqf_status read_interpolations(eqf_model *model, json_t *interpolations)
{
    if (interpolations && !json_is_object(interpolations))
        return EQF_FAIL(EQF_BAD_INPUT, "'interpolation' must map input names to smooth, linear or hold");
    const char *input;
    json_t *entry;
    json_object_foreach(interpolations, input, entry)
    {
        const char *name = json_is_string(entry) ? json_string_value(entry) : "";
        size_t index = eqf_find_string(eqf_interpolation_names, EQF_INTERPOLATION_COUNT, name);
        if (index == EQF_INTERPOLATION_COUNT)
            return EQF_FAIL(EQF_BAD_INPUT, "the interpolation of %.80s is '%.40s'; expected smooth, linear or hold",
                            input, name);
        EQF_PUSH(model->interpolations, model->interpolation_count, &model->arena,
                 (eqf_input_interpolation){eqf_format(&model->arena, "%s", input), (eqf_interpolation)index});
    }
    return EQF_OK;
}

static eqf_status read_verdict(eqf_model *model, const json_t *document)
{
    const char *name = eqf_verdict_name(EQF_UNJUDGED);
    EQF_TRY(eqf_get_string(&name, document, "verdict", &model->arena));
    for (model->verdict = EQF_UNJUDGED; model->verdict <= EQF_IDENTIFIED; model->verdict++)
        if (!strcmp(name, eqf_verdict_name(model->verdict)))
            return EQF_OK;
    return EQF_FAIL(EQF_BAD_INPUT, "unknown verdict '%.40s'", name);
}

eqf_status eqf_deserialize_model(eqf_model *model, json_t *document)
{
    static const char *const reserved_keys[] = {"format", "verdict", "reason",        "data",
                                                "method", "inputs",  "constants",     "equations",
                                                "notes",  "hidden",  "interpolation", "splines"};
    const json_t *equations = json_object_get(document, "equations");
    EQF_TRY(eqf_check_format(document, EQF_MODEL_FORMAT));
    if (!equations && json_is_string(json_object_get(document, "network")))
        return EQF_FAIL(EQF_BAD_INPUT, "it is a trained '%.40s' network, and 'equations' are required here",
                        json_string_value(json_object_get(document, "network")));
    EQF_TRY(eqf_read_splines(model, json_object_get(document, "splines")));
    if (json_is_string(equations))
        EQF_TRY(read_equation(model, equations));
    for (size_t i = 0; i < json_array_size(equations); i++)
        EQF_TRY_AT(read_equation(model, json_array_get(equations, i)), "equation %zu", i + 1);
    if (!model->equation_count)
        return EQF_FAIL(EQF_BAD_INPUT, "a model requires 'equations', a list whose entries have 'lhs' and 'rhs'");
    EQF_TRY(read_parameters(model, json_object_get(document, "constants")));
    EQF_TRY(read_verdict(model, document));
    EQF_TRY(eqf_get_string(&model->reason, document, "reason", &model->arena));
    EQF_TRY(eqf_get_string(&model->summary, document, "data", &model->arena));
    EQF_TRY(eqf_get_string(&model->method, document, "method", &model->arena));
    EQF_TRY(eqf_get_strings(&model->inputs, document, "inputs", &model->arena));
    EQF_TRY(eqf_get_strings(&model->hidden, document, "hidden", &model->arena));
    EQF_TRY(read_interpolations(model, json_object_get(document, "interpolation")));
    EQF_TRY(eqf_get_strings(&model->notes, document, "notes", &model->arena));
    json_object_update(model->details, document);
    for (size_t i = 0; i < EQF_COUNT(reserved_keys); i++)
        json_object_del(model->details, reserved_keys[i]);
    return EQF_OK;
}

static eqf_status parse_file(eqf_model *model, const char *text)
{
    EQF_SCRATCH(scratch);
    json_t *document;
    EQF_TRY(eqf_parse_document(&document, text, scratch));
    return eqf_deserialize_model(model, document);
}

static eqf_status read_source(eqf_model *model, const char *source)
{
    EQF_SCRATCH(scratch);
    bool exists = access(source, F_OK) == 0;
    if (!exists && strchr(source, '=')) {
        EQF_TRY(eqf_add_model_equations(model, source));
        return model->equation_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "no equation was given");
    }
    const char *text = exists ? NULL : eqf_find_embedded_file("catalogue", source);
    if (!text)
        EQF_TRY(eqf_read_text_file(&text, source, scratch));
    EQF_TRY_AT(parse_file(model, text), "%s", source);
    return EQF_OK;
}

eqf_status eqf_model_read(eqf_model **out, const char *source)
{
    EQF_USE_C_LOCALE();
    EQF_TRY(eqf_create_model(out));
    return eqf_free_model_on_error(out, EQF_CHECK_ALLOCATIONS(read_source(*out, source)));
}

eqf_status eqf_model_parse(eqf_model **out, const char *text)
{
    EQF_USE_C_LOCALE();
    EQF_TRY(eqf_create_model(out));
    return eqf_free_model_on_error(out, EQF_CHECK_ALLOCATIONS(parse_file(*out, text)));
}
