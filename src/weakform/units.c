/* The units of a dataset's columns, of expressions in them, and of a model's coefficients. */
#include "weakform/units.h"

#include "model/outputs.h"

/* Brackets in a header may contain arbitrary text, so a parse failure gives an unknown unit and no error. */
static void parse_header_unit(eqf_unit *out, const char *text, eqf_arena *arena)
{
    if (text && eqf_parse_unit(out, text, arena) != EQF_OK)
        out->is_known = false;
}

eqf_status eqf_parse_dataset_units(eqf_units *out, const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_units){.variables = &data->variables};
    EQF_ALLOC(out->fields, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        parse_header_unit(&out->fields[f], data->fields[f].unit, arena);
    for (size_t a = 0; a < data->axis_count; a++)
        parse_header_unit(&out->axes[a], data->axis_units[a], arena);
    return EQF_CHECK_ARENA(arena);
}

static eqf_unit get_symbol_unit(const char *name, const eqf_units *units)
{
    eqf_jet jet;
    int axis = eqf_parse_axis_symbol(name, units->variables);
    if (!eqf_parse_jet(&jet, name, units->variables))
        return axis >= 0 ? units->axes[axis] : (eqf_unit){0};
    eqf_unit unit = units->fields[jet.field];
    for (size_t a = 0; a < EQF_MAX_AXES; a++)
        if (jet.orders.by_axis[a])
            eqf_multiply_unit(&unit, &units->axes[a], -jet.orders.by_axis[a]);
    return unit;
}

/* In 0.3 + s or 1 + 3.3 s, the summand without a fitted coefficient determines the unit of the sum. */
static const eqf_expr *find_unscaled_summand(const eqf_expr *sum)
{
    for (size_t i = sum->count; i-- > 0;) {
        const eqf_expr *summand = sum->args[i];
        if ((summand->kind != EQF_NUMBER && summand->kind != EQF_PRODUCT) || fabs(summand->value) == 1)
            return summand;
    }
    return sum->args[0];
}

eqf_unit eqf_infer_unit(const eqf_expr *e, const eqf_units *units)
{
    eqf_unit unit = {.is_known = true};
    if (e->kind == EQF_SYMBOL)
        return get_symbol_unit(e->name, units);
    if (e->kind == EQF_SUM)
        return eqf_infer_unit(find_unscaled_summand(e), units);
    if (e->function == eqf_find_function("abs") || e->function == &eqf_delay_function)
        return eqf_infer_unit(e->args[0], units);
    if (e->function == eqf_find_function("Min") || e->function == eqf_find_function("Max"))
        return eqf_infer_unit(e->args[!eqf_has_variable(e->args[0], units->variables)], units);
    if (e->kind == EQF_POWER) {
        eqf_unit base = eqf_infer_unit(e->args[0], units);
        eqf_multiply_unit(&unit, &base, e->args[1]->kind == EQF_NUMBER ? e->args[1]->value : 0);
    }
    for (size_t i = 0; e->kind == EQF_PRODUCT && i < e->count; i++) {
        eqf_unit factor = eqf_infer_unit(e->args[i], units);
        eqf_multiply_unit(&unit, &factor, 1);
    }
    return unit;
}

eqf_status eqf_add_units(eqf_model *model, const eqf_dataset *data, bool should_add_groups)
{
    EQF_SCRATCH(scratch);
    eqf_units units;
    EQF_TRY(eqf_parse_dataset_units(&units, data, scratch));
    const char **outputs;
    EQF_TRY(eqf_find_outputs(&outputs, model, scratch));
    json_t *table, *ratios;
    bool has_known_unit = false;
    EQF_TRY(eqf_own_json(scratch, table = json_array()));
    EQF_TRY(eqf_own_json(scratch, ratios = json_array()));
    for (const eqf_equation *e = model->equations; e && e < model->equations + model->equation_count; e++) {
        json_t *row = json_array();
        const char *lhs_name = e->is_discrete ? e->field
                               : e->field     ? eqf_format_lhs(e, scratch)
                                              : outputs[e - model->equations];
        for (size_t i = 0; i < e->term_count; i++) {
            /* An algebraic equation that defines no name is scaled so that its first coefficient is dimensionless. */
            const eqf_expr *lhs = lhs_name ? eqf_symbol(lhs_name, scratch) : e->terms[0].term;
            const eqf_expr *term = e->terms[i].term;
            eqf_unit unit = eqf_infer_unit(lhs, &units), term_unit = eqf_infer_unit(term, &units);
            eqf_multiply_unit(&unit, &term_unit, -1);
            has_known_unit |= unit.is_known;
            json_array_append_new(row, json_pack("s?", eqf_format_unit(&unit, scratch)));
            if (should_add_groups && unit.is_known && term != lhs && !eqf_compute_dimension(&unit, scratch).count)
                json_array_append_new(ratios, json_string(eqf_print_expr(eqf_div(term, lhs, scratch), 0, scratch)));
        }
        scratch->has_failed |= json_array_append_new(table, row) != 0;
    }
    scratch->has_failed |= has_known_unit && json_object_set(model->details, "units", table) != 0;
    scratch->has_failed |= should_add_groups && json_object_set(model->details, "groups", ratios) != 0;
    return EQF_CHECK_ARENA(scratch);
}
