/* First section of a report: the equations and their uncertainty. */
#include "report/model_sections.h"

#include "base/escape.h"
#include "report/notation.h"
#include "report/rounding.h"

static const char *typeset_expression(const eqf_expr *e, eqf_arena *arena)
{
    return eqf_format(arena, "<span class='math'>%s</span>", eqf_format_in_notation(e, &eqf_html_notation, arena));
}

static const char *typeset_lhs(const char *lhs, eqf_arena *arena)
{
    return strcmp(lhs, "0") ? typeset_expression(eqf_symbol(lhs, arena), arena) : lhs;
}

/* A line breaks between terms, not inside one. */
static eqf_status print_equation(FILE *out, const eqf_displayed_equation *displayed, eqf_arena *arena)
{
    eqf_strings terms;
    eqf_notation notation = eqf_html_notation;
    notation.variables = displayed->variables;
    EQF_TRY(eqf_format_terms_in_notation(&terms, &displayed->equation, &notation, arena));
    fprintf(out, "<div class='math'>%s =", typeset_lhs(displayed->lhs, arena));
    for (size_t i = 0; i < terms.count; i++)
        fprintf(out, " <span class='term'>%s</span>", terms.items[i]);
    fputs("</div>\n", out);
    return EQF_OK;
}

static eqf_status print_estimates(FILE *out, const eqf_model *model, const eqf_displayed_equation *equations,
                                  size_t equation, eqf_arena *arena)
{
    eqf_estimate_table table;
    EQF_TRY(eqf_tabulate_estimates(&table, model, equations, equation, arena));
    if (!table.row_count)
        return EQF_OK;
    bool shows_lhs = model->equation_count > 1 && equation < model->equation_count;
    fprintf(
        out, "<div class='table'><table>\n<tr><th>%s%s%s</th><th class='number'>%s</th><th>95%% interval</th>%s</tr>\n",
        table.expression_heading, shows_lhs ? " of " : "", shows_lhs ? typeset_lhs(equations[equation].lhs, arena) : "",
        table.value_heading, table.has_units ? "<th>unit</th>" : "");
    for (const eqf_estimate_row *row = table.rows; row < table.rows + table.row_count; row++) {
        bool is_negative = *row->value == '-';
        fprintf(out, "<tr><td>%s</td><td class='number'>%s%s</td><td>%s", typeset_expression(row->expression, arena),
                is_negative ? "−" : "", row->value + is_negative, eqf_escape_markup(row->interval, arena));
        if (row->fraction)
            fprintf(out, " <span class='quiet'>holds %s</span>", row->fraction);
        if (table.has_units)
            fprintf(out, "</td><td>%s", row->unit ? eqf_escape_markup(row->unit, arena) : "");
        fputs("</td></tr>\n", out);
    }
    fputs("</table></div>\n", out);
    return EQF_OK;
}

static void print_alternative_models(FILE *out, const eqf_model *model, eqf_arena *arena)
{
    eqf_notation short_notation = eqf_html_notation;
    short_notation.digits = EQF_ALTERNATIVE_MODEL_DIGITS;
    size_t printed_count = 0;
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        for (size_t i = 0; i < e->alternative_count; i++)
            fprintf(out, "%s<tr><td class='math'>%s = %s</td><td>%s</td></tr>\n",
                    printed_count++ ? "" : "<div class='table'><table>\n<tr><th>rival</th><th>odds</th></tr>\n",
                    typeset_lhs(eqf_format_lhs(e, arena), arena),
                    eqf_format_in_notation(e->alternatives[i].rhs, &short_notation, arena),
                    eqf_format_odds(e->alternatives[i].score_difference, arena));
    fputs(printed_count ? "</table></div>\n" : "", out);
}

static void print_dimensionless_groups(FILE *out, const json_t *groups, eqf_arena *arena)
{
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const char *text = json_string_value(json_array_get(groups, i));
        const eqf_expr *group;
        fputs(i ? ", " : "<p>Dimensionless groups: ", out);
        if (text && eqf_parse_expr(&group, text, arena) == EQF_OK)
            fputs(typeset_expression(group, arena), out);
    }
    fputs(json_array_size(groups) ? "</p>\n" : "", out);
}

static eqf_status print_equations(FILE *out, const eqf_model *model, const eqf_displayed_equation *equations,
                                  eqf_arena *arena)
{
    eqf_strings description;
    EQF_TRY(eqf_describe_model(&description, model, arena));
    fputs("<div class='equations'>\n", out);
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(print_equation(out, &equations[e], arena));
    fputs("</div>\n", out);
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        if (e->diffusion)
            fprintf(out, "<p>%s is %s</p>\n", typeset_expression(eqf_create_noise_symbol(e, arena), arena),
                    e->is_discrete ? "standard normal at each step" : "white noise of unit intensity (Itô)");
    for (size_t i = 0; i < description.count; i++)
        fprintf(out, "<p>%s</p>\n", eqf_escape_markup(description.items[i], arena));
    return EQF_OK;
}

static eqf_status print_equation_section(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_model *model = context;
    eqf_displayed_equation *equations;
    EQF_TRY(eqf_create_displayed_equations(&equations, model, scratch));
    EQF_TRY(print_equations(out, model, equations, scratch));
    EQF_TRY(print_estimates(out, model, equations, model->equation_count, scratch));
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_add_equation_section(eqf_report *page, const eqf_model *model)
{
    return eqf_add_printed_html(page, print_equation_section, model);
}

static eqf_status print_result_section(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_model *model = context;
    eqf_displayed_equation *equations;
    EQF_TRY(eqf_create_displayed_equations(&equations, model, scratch));
    EQF_TRY(print_equations(out, model, equations, scratch));
    if (model->verdict)
        fprintf(out, "<p><span class='verdict %s'>%s</span> %s</p>\n", eqf_verdict_name(model->verdict),
                eqf_verdict_name(model->verdict), model->reason ? eqf_escape_markup(model->reason, scratch) : "");
    const char *evidence = eqf_format_evidence(model, scratch);
    if (evidence)
        fprintf(out, "<p>%s</p>\n", evidence);
    fputs("<div class='beside'>\n", out);
    for (size_t e = 0; e <= model->equation_count; e++)
        EQF_TRY(print_estimates(out, model, equations, e, scratch));
    if (model->verdict != EQF_NONE)
        print_alternative_models(out, model, scratch);
    fputs("</div>\n", out);
    print_dimensionless_groups(out, json_object_get(model->details, "groups"), scratch);
    for (size_t i = 0; i < model->notes.count; i++)
        fprintf(out, "<p class='quiet'>Note: %s</p>\n", eqf_escape_markup(model->notes.items[i], scratch));
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_add_result_section(eqf_report *page, const eqf_model *model)
{
    EQF_SCRATCH(scratch);
    eqf_html_table runs;
    EQF_TRY(eqf_add_printed_html(page, print_result_section, model));
    EQF_TRY(eqf_tabulate_runs(&runs, model, scratch));
    if (!runs.row_count)
        return EQF_OK;
    EQF_TRY(eqf_add_heading(page, EQF_RUN_TABLE_TITLE));
    return eqf_add_table(page, &runs);
}

eqf_status eqf_add_change_point_section(eqf_report *page, const eqf_model *model)
{
    enum { MAX_ROWS = 30, COLUMN_COUNT = 4 };
    EQF_SCRATCH(scratch);
    const json_t *points = json_object_get(model->details, "change_points");
    size_t count = json_array_size(points), row_count = EQF_MIN(count, MAX_ROWS), column_count = COLUMN_COUNT - 1;
    const char *cells[MAX_ROWS * COLUMN_COUNT];
    if (!count)
        return EQF_OK;
    for (size_t k = 0; k < row_count; k++)
        column_count = *eqf_get_detail_text(json_array_get(points, k), "run") ? COLUMN_COUNT : column_count;
    for (size_t k = 0; k < row_count; k++) {
        const json_t *point = json_array_get(points, k);
        const char *row[COLUMN_COUNT] = {eqf_format(scratch, "%.6g", eqf_get_detail_number(point, "time")),
                                         eqf_get_detail_text(point, "kind"), eqf_get_detail_text(point, "field"),
                                         eqf_get_detail_text(point, "run")};
        memcpy(cells + k * column_count, row, column_count * sizeof *row);
    }
    EQF_TRY(eqf_add_heading(page, "Change points"));
    EQF_TRY(eqf_add_table(
        page, &(eqf_html_table){(const char *[]){"t", "kind", "field", "run"}, cells, row_count, column_count}));
    return count > row_count
               ? eqf_add_paragraph(page, eqf_format(scratch, "The first %zu of %zu are listed.", row_count, count))
               : EQF_OK;
}
