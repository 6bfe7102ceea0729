#include "model/model.h"

const char *const eqf_interpolation_names[] = {"smooth", "linear", "hold"};

eqf_status eqf_create_model(eqf_model **out)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    return eqf_free_model_on_error(out, eqf_own_json(&(*out)->arena, (*out)->details = json_object()));
}

eqf_status eqf_free_model_on_error(eqf_model **model, eqf_status status)
{
    if (status != EQF_OK) {
        eqf_model_free(*model);
        *model = NULL;
    }
    return status;
}

void eqf_model_free(eqf_model *model)
{
    if (model)
        eqf_release_arena(&model->arena);
    free(model);
}

double eqf_model_probability(const eqf_model *model)
{
    return eqf_convert_to_number(json_object_get(model->details, "probability"));
}

double eqf_model_simulation_error(const eqf_model *model)
{
    return eqf_convert_to_number(json_object_get(model->details, "simulation_error"));
}

eqf_verdict eqf_model_verdict(const eqf_model *model)
{
    return model->verdict;
}

const char *eqf_verdict_name(eqf_verdict verdict)
{
    static const char *const names[] = {"unjudged", "none", "approximate", "ambiguous", "identified"};
    return names[(size_t)verdict < EQF_COUNT(names) ? verdict : EQF_UNJUDGED];
}

const char *eqf_format_lhs(const eqf_equation *equation, eqf_arena *arena)
{
    if (equation->is_discrete)
        return eqf_format(arena, "%s_next", equation->field);
    return equation->field ? eqf_format(arena, "%s_%.*s", equation->field, equation->order, "tttt") : "0";
}

const char *eqf_format_rhs(const eqf_equation *equation, int digits, eqf_arena *arena)
{
    const char *text = equation->term_count ? "" : eqf_print_expr(equation->rhs, digits, arena);
    for (size_t i = 0; i < equation->term_count; i++) {
        const eqf_model_term *term = &equation->terms[i];
        const char *sign = term->coefficient < 0 ? (i ? " - " : "-") : i ? " + " : "";
        text = eqf_format(arena, "%s%s%s", text, sign,
                          eqf_print_expr(eqf_scale(fabs(term->coefficient), term->term, arena), digits, arena));
    }
    return equation->is_incomplete ? eqf_format(arena, "%s + ...", text) : text;
}

size_t eqf_find_parameter(const eqf_model_parameter *parameters, size_t count, const char *name)
{
    size_t index = 0;
    while (index < count && strcmp(parameters[index].name, name) != 0)
        index++;
    return index;
}

const eqf_expr *eqf_bind_parameters(const eqf_expr *e, const eqf_model_parameter *parameters, size_t count,
                                    eqf_arena *arena)
{
    for (const eqf_model_parameter *c = parameters; c && c < parameters + count; c++)
        if (!isnan(c->value) && eqf_has_symbol(e, c->name))
            e = eqf_substitute_symbols(e, &c->name, (const eqf_expr *[]){eqf_number(c->value, arena)}, 1, arena);
    return e;
}

eqf_status eqf_model_coefficient(double *value, double *standard_error, const eqf_model *model, const char *lhs,
                                 const char *term)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    const eqf_expr *requested_term, *rhs;
    EQF_TRY(eqf_parse_model_expr(&requested_term, term, model, scratch));
    *value = *standard_error = 0;
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        if (strcmp(eqf_format_lhs(equation, scratch), lhs) != 0)
            continue;
        EQF_TRY(eqf_expand_expr(
            &rhs, eqf_bind_parameters(equation->rhs, model->parameters, model->parameter_count, scratch), scratch));
        for (size_t i = 0; i < eqf_count_summands(rhs); i++) {
            double factor;
            if (eqf_is_equal_expr(eqf_split_factor(&factor, eqf_get_summand(rhs, i), scratch), requested_term))
                *value = factor, *standard_error = NAN;
        }
        for (size_t i = 0; i < equation->term_count; i++)
            if (eqf_is_equal_expr(equation->terms[i].term, requested_term))
                *standard_error = equation->terms[i].standard_error;
        return EQF_OK;
    }
    return EQF_FAIL(EQF_BAD_CALL, "the model has no equation for %s", lhs);
}

const char *eqf_format_equation(const eqf_equation *equation, int digits, eqf_arena *arena)
{
    const char *noise = equation->diffusion
                            ? eqf_format(arena, " + noise(%s)", eqf_print_expr(equation->diffusion, digits, arena))
                            : "";
    return eqf_format(arena, "%s = %s%s", eqf_format_lhs(equation, arena), eqf_format_rhs(equation, digits, arena),
                      noise);
}

void eqf_remove_model_input(eqf_model *model, const char *name)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < model->inputs.count; i++)
        if (strcmp(model->inputs.items[i], name) != 0)
            model->inputs.items[kept_count++] = model->inputs.items[i];
    model->inputs.count = kept_count;
}

eqf_status eqf_add_model_notes(eqf_model *model, eqf_strings notes)
{
    for (size_t i = 0; i < notes.count; i++)
        EQF_PUSH(model->notes.items, model->notes.count, &model->arena,
                 eqf_format(&model->arena, "%s", notes.items[i]));
    return EQF_CHECK_ARENA(&model->arena);
}

eqf_status eqf_merge_annotations(eqf_model *model, const eqf_model *source)
{
    if (json_object_update(model->details, source->details) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    return eqf_add_model_notes(model, source->notes);
}
