/* Human-readable text output of a model. */
#include "base/escape.h"
#include "report/model_sections.h"
#include "report/notation.h"
#include "report/rounding.h"
#include "report/shared_subexpressions.h"

enum { LINE_WIDTH = 88, TERM_DIGITS = 5, MAX_EIGENVALUES = 6 };
enum { LHS, EXPRESSION, VALUE, INTERVAL, UNIT, REMARK, COLUMN_COUNT };

static eqf_status append_row(eqf_strings *cells, const char *const row[COLUMN_COUNT], eqf_arena *arena)
{
    for (size_t c = 0; c < COLUMN_COUNT; c++)
        EQF_PUSH(cells->items, cells->count, arena, row[c]);
    return EQF_OK;
}

static const char *format_term(const eqf_model_term *term, const char *vector_term, bool is_first, eqf_arena *arena)
{
    const char *sign = term->coefficient < 0 ? (is_first ? "-" : " - ") : is_first ? "" : " + ";
    const char *number = eqf_format_estimate(fabs(term->coefficient), term->standard_error, arena);
    const char *body = vector_term ? vector_term : eqf_print_expr(term->term, TERM_DIGITS, arena);
    if (eqf_is_number(term->term, 1) || !strncmp(body, "1/", 2))
        return eqf_format(arena, "%s%s%s", sign, number, body + 1);
    return strcmp(number, "1") ? eqf_format(arena, "%s%s %s", sign, number, body)
                               : eqf_format(arena, "%s%s", sign, body);
}

static const char *format_plain_symbol(const void *context, const char *name, eqf_arena *arena)
{
    (void)context, (void)arena;
    return name;
}

static eqf_status print_equation(FILE *out, const eqf_displayed_equation *displayed, eqf_arena *arena)
{
    const eqf_equation *equation = &displayed->equation;
    const char *lhs = displayed->lhs, **vector_terms;
    eqf_notation notation = {.vector_terms = {"∇²%s", "∇·(%s)", "(%s)·∇%s"},
                             .variables = displayed->variables,
                             .format_symbol = format_plain_symbol};
    eqf_strings terms = {0};
    EQF_TRY(eqf_format_vector_terms(&vector_terms, equation, &notation, arena));
    for (size_t i = 0; i < equation->term_count; i++)
        if (!vector_terms[i] || *vector_terms[i])
            EQF_PUSH(terms.items, terms.count, arena, format_term(&equation->terms[i], vector_terms[i], !i, arena));
    if (!terms.count)
        EQF_PUSH(terms.items, terms.count, arena, eqf_print_expr(equation->rhs, EQF_DEFAULT_DIGITS, arena));
    if (equation->diffusion)
        EQF_PUSH(terms.items, terms.count, arena,
                 eqf_format(arena, " + noise(%s)", eqf_print_expr(equation->diffusion, EQF_DEFAULT_DIGITS, arena)));
    const char *line_break = eqf_format(arena, "\n      %*s", (int)eqf_count_code_points(lhs), "");
    fprintf(out, "    %s = %s%s\n", lhs, eqf_wrap_lines(terms, LINE_WIDTH, line_break, arena),
            equation->is_incomplete ? " + ..." : "");
    return EQF_OK;
}

/* `cells` is [row][column], with NULL for an empty cell. An entirely empty column has zero width. */
static eqf_status print_rows(FILE *out, const char *const *cells, size_t row_count, size_t column_count,
                             eqf_arena *arena)
{
    EQF_NEW(size_t, widths, column_count, arena);
    for (size_t i = 0; i < row_count * column_count; i++)
        widths[i % column_count] = EQF_MAX(widths[i % column_count], cells[i] ? eqf_count_code_points(cells[i]) : 0);
    fputc('\n', out);
    for (size_t r = 0; r < row_count; r++) {
        size_t padding = 4;
        for (size_t c = 0; c < column_count; c++) {
            const char *cell = cells[r * column_count + c];
            if (cell)
                fprintf(out, "%*s%s", (int)padding, "", cell);
            padding = cell ? widths[c] - eqf_count_code_points(cell) + 3 : padding + (widths[c] ? widths[c] + 3 : 0);
        }
        fputc('\n', out);
    }
    return EQF_OK;
}

/* One table for equation indices first .. end - 1, as in eqf_tabulate_estimates. */
static eqf_status print_estimates(FILE *out, const eqf_model *model, const eqf_displayed_equation *equations,
                                  size_t first, size_t end, eqf_arena *arena)
{
    eqf_strings cells = {0};
    const char *header[COLUMN_COUNT] = {[LHS] = end - first > 1 ? "of" : NULL, [INTERVAL] = "95% interval"};
    EQF_TRY(append_row(&cells, header, arena));
    for (size_t e = first; e < end; e++) {
        eqf_estimate_table table;
        EQF_TRY(eqf_tabulate_estimates(&table, model, equations, e, arena));
        cells.items[EXPRESSION] = table.expression_heading;
        cells.items[VALUE] = table.value_heading;
        cells.items[UNIT] = table.has_units ? "unit" : cells.items[UNIT];
        for (const eqf_estimate_row *r = table.rows; r && r < table.rows + table.row_count; r++)
            EQF_TRY(append_row(&cells,
                               (const char *[]){end - first > 1 && r == table.rows ? equations[e].lhs : NULL,
                                                eqf_print_expr(r->expression, TERM_DIGITS, arena),
                                                eqf_format(arena, "%s%s", *r->value == '-' ? "" : " ", r->value),
                                                r->interval, r->unit,
                                                r->fraction ? eqf_format(arena, "holds %s", r->fraction) : NULL},
                               arena));
    }
    return cells.count > COLUMN_COUNT ? print_rows(out, cells.items, cells.count / COLUMN_COUNT, COLUMN_COUNT, arena)
                                      : EQF_OK;
}

static eqf_status print_runs(FILE *out, const eqf_model *model, eqf_arena *arena)
{
    eqf_html_table table;
    EQF_TRY(eqf_tabulate_runs(&table, model, arena));
    if (!table.row_count)
        return EQF_OK;
    fputs("\n" EQF_RUN_TABLE_TITLE ":", out);
    return print_rows(out, table.header, 1 + table.row_count, table.column_count, arena);
}

static void print_alternative_models(FILE *out, const eqf_model *model, eqf_arena *arena)
{
    const char *heading = "\nRivals:\n";
    for (size_t e = 0; e < model->equation_count; e++)
        for (size_t i = 0; i < model->equations[e].alternative_count; i++, heading = "") {
            const eqf_alternative_model *alternative = &model->equations[e].alternatives[i];
            fprintf(out, "%s    %s = %s", heading, eqf_format_lhs(&model->equations[e], arena),
                    eqf_print_expr(alternative->rhs, EQF_ALTERNATIVE_MODEL_DIGITS, arena));
            fputs(isnan(alternative->score_difference)
                      ? "\n"
                      : eqf_format(arena, "   (odds %s)\n", eqf_format_odds(alternative->score_difference, arena)),
                  out);
        }
}

static void print_dimensionless_groups(FILE *out, const json_t *groups)
{
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const char *group = json_string_value(json_array_get(groups, i));
        fprintf(out, "%s%s", i ? ", " : "\nDimensionless groups: ", group ? group : "");
    }
    fputs(json_array_size(groups) ? "\n" : "", out);
}

/* A conjugate pair is one entry. */
static void print_eigenvalues(FILE *out, const json_t *koopman)
{
    const json_t *values = json_object_get(koopman, "eigenvalues");
    double round_off =
        1e-9 / eqf_get_detail_number(koopman, "step"); /* the constant eigenfunction's eigenvalue is 0 up to this */
    size_t printed_count = 0;
    for (size_t i = 0; i < json_array_size(values) && printed_count <= MAX_EIGENVALUES; i++) {
        const json_t *value = json_array_get(values, i);
        double re = eqf_get_detail_number(value, "re"), im = eqf_get_detail_number(value, "im");
        if (im < 0)
            continue;
        re = fabs(re) < round_off ? 0 : re;
        im = im < round_off ? 0 : im;
        fputs(printed_count ? ", " : "\nKoopman eigenvalues, slowest first:\n    ", out);
        if (printed_count++ == MAX_EIGENVALUES)
            fputs("...", out);
        else
            fprintf(out, im > 0 ? "%.3g ± %.3gi" : "%.3g", re, im);
    }
    fputs(printed_count ? "\n" : "", out);
}

static eqf_status print_model(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_model *model = context;
    if (model->summary)
        fprintf(out, "%s\n\n", model->summary);
    eqf_displayed_equation *equations;
    eqf_strings description;
    EQF_TRY(eqf_create_displayed_equations(&equations, model, scratch));
    EQF_TRY(eqf_describe_model(&description, model, scratch));
    eqf_strings definitions = {0};
    EQF_TRY(eqf_name_shared_subexpressions(&definitions, equations, model->equation_count, TERM_DIGITS, scratch));
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(print_equation(out, &equations[e], scratch));
    for (size_t i = 0; i < definitions.count; i++)
        fprintf(out, "    %s %s\n", i ? "     " : "where", definitions.items[i]);
    for (size_t i = 0; i < description.count; i++)
        fprintf(out, "%s%s\n", i ? "" : "\n", description.items[i]);
    EQF_TRY(print_estimates(out, model, equations, 0, model->equation_count, scratch));
    EQF_TRY(print_estimates(out, model, equations, model->equation_count, model->equation_count + 1, scratch));
    for (size_t i = 0; i < model->splines.count; i++) {
        eqf_html_table table;
        EQF_TRY(eqf_tabulate_spline(&table, model->splines.items[i], scratch));
        EQF_TRY(print_rows(out, table.header, 1 + table.row_count, table.column_count, scratch));
    }
    EQF_TRY(print_runs(out, model, scratch));
    if (model->verdict)
        fprintf(out, "\n%s: %s\n", eqf_verdict_name(model->verdict),
                model->reason ? model->reason : "as its file says.");
    const char *evidence = eqf_format_evidence(model, scratch);
    if (evidence)
        fprintf(out, "%s\n", evidence);
    if (model->verdict != EQF_NONE)
        print_alternative_models(out, model, scratch);
    print_dimensionless_groups(out, json_object_get(model->details, "groups"));
    print_eigenvalues(out, json_object_get(model->details, "koopman"));
    for (size_t i = 0; i < model->notes.count; i++)
        fprintf(out, "%sNote: %s\n", i ? "" : "\n", model->notes.items[i]);
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_model_text(char **out, const eqf_model *model)
{
    return eqf_capture_output(out, print_model, model);
}
