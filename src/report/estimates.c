/* Model accessors shared by the text and HTML reports. */
#include "report/model_sections.h"
#include "report/rounding.h"

double eqf_get_detail_number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *eqf_get_detail_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static eqf_estimate_row format_row(const eqf_expr *expression, double value, double error, eqf_arena *arena)
{
    return (eqf_estimate_row){expression, eqf_format_estimate(value, error, arena),
                              eqf_format_interval(value, error, arena),
                              .fraction = eqf_find_simple_fraction(value, error, arena)};
}

static eqf_estimate_row format_parameter_row(const eqf_model_parameter *c, eqf_arena *arena)
{
    eqf_estimate_row row =
        format_row(eqf_symbol(c->name, arena), c->value, c->is_unidentifiable ? NAN : c->standard_error, arena);
    if (c->is_unidentifiable)
        row.interval = eqf_format(arena, "not identifiable: %s", eqf_format_profile(c->profile, arena));
    return row;
}

eqf_status eqf_tabulate_estimates(eqf_estimate_table *out, const eqf_model *model,
                                  const eqf_displayed_equation *equations, size_t index, eqf_arena *arena)
{
    if (index == model->equation_count) {
        *out = (eqf_estimate_table){.expression_heading = "constant", .value_heading = "value"};
        for (size_t i = 0; i < model->parameter_count; i++)
            EQF_PUSH(out->rows, out->row_count, arena, format_parameter_row(&model->parameters[i], arena));
        return EQF_OK;
    }
    *out = (eqf_estimate_table){.expression_heading = "term", .value_heading = "coefficient"};
    const json_t *units = json_array_get(json_object_get(model->details, "units"), index);
    for (size_t i = 0; i < equations[index].equation.term_count; i++) {
        const eqf_model_term *term = &equations[index].equation.terms[i];
        eqf_estimate_row row = format_row(term->term, term->coefficient, term->standard_error, arena);
        row.unit = json_string_value(json_array_get(units, i + (i >= equations[index].removed_term)));
        out->has_units |= row.unit != NULL;
        EQF_PUSH(out->rows, out->row_count, arena, row);
    }
    return EQF_OK;
}

/* NULL if the run has no valid entry for the parameter. */
static const char *format_run_estimate(const json_t *run, const char *name, eqf_arena *arena)
{
    const json_t *entry = json_object_get(json_object_get(run, "constants"), name);
    eqf_model_parameter parameter;
    if (!entry || eqf_read_parameter(&parameter, name, entry) != EQF_OK)
        return NULL;
    eqf_estimate_row row = format_parameter_row(&parameter, arena);
    bool has_interval = parameter.standard_error > 0 && !parameter.is_unidentifiable;
    return eqf_format(arena, has_interval ? "%s %s" : "%s (%s)", row.value, row.interval);
}

eqf_status eqf_tabulate_runs(eqf_html_table *out, const eqf_model *model, eqf_arena *arena)
{
    const json_t *runs = json_object_get(model->details, "runs");
    size_t row_count = model->parameter_count ? json_array_size(runs) : 0, column_count = 1 + model->parameter_count;
    EQF_NEW(const char *, cells, (1 + row_count) * column_count, arena);
    *out = (eqf_html_table){cells, cells + column_count, row_count, column_count};
    for (size_t r = 0; r <= row_count; r++) {
        const json_t *run = json_array_get(runs, r - 1);
        *cells++ = r ? eqf_get_detail_text(run, "run") : "run";
        for (size_t i = 0; i < model->parameter_count; i++)
            *cells++ = r ? format_run_estimate(run, model->parameters[i].name, arena) : model->parameters[i].name;
    }
    return EQF_CHECK_ARENA(arena);
}
