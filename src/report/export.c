#include "model/splines.h"
#include "report/codegen.h"
#include "report/rounding.h"
#include "report/transliteration.h"

#include <eqfind/export.h>

/* This many terms fit the width of a page. */
enum { TERMS_PER_LINE = 5 };

static const eqf_language *const languages[] = {&eqf_python_language, &eqf_c_language, &eqf_julia_language,
                                                &eqf_matlab_language};

typedef struct {
    const eqf_model *model;
    const char *language, *name;
} export_request;

/* `lhs` is LaTeX. */
static eqf_status print_latex_row(FILE *out, const char *lhs, const eqf_equation *equation, const eqf_notation *latex,
                                  bool is_first, eqf_arena *arena)
{
    eqf_strings terms;
    EQF_TRY(eqf_format_terms_in_notation(&terms, equation, latex, arena));
    fprintf(out, "%s%s &= ", is_first ? "" : " \\\\\n", lhs);
    for (size_t i = 0; i < terms.count; i++)
        fprintf(out, "%s%s", i && i % TERMS_PER_LINE == 0 ? " \\\\\n&\\quad" : "", terms.items[i]);
    return EQF_OK;
}

static eqf_status print_latex_parameter(FILE *out, const eqf_model_parameter *c, const eqf_notation *latex,
                                        eqf_arena *arena)
{
    eqf_model_term value = {eqf_number(1, arena), c->value, c->is_unidentifiable ? NAN : c->standard_error};
    EQF_TRY(print_latex_row(out, latex->format_symbol(latex->context, c->name, arena),
                            &(eqf_equation){.terms = &value, .term_count = 1}, latex, false, arena));
    bool has_bound = isfinite(c->profile[0]) || isfinite(c->profile[1]);
    if (c->is_unidentifiable)
        fprintf(out, has_bound ? " \\quad \\text{not identifiable: } %s" : " \\quad \\text{not identifiable: %s}",
                eqf_format_profile(c->profile, arena));
    return EQF_OK;
}

static eqf_status print_latex_impact(FILE *out, const eqf_state_impact *impact, const eqf_state_space_model *system,
                                     const eqf_notation *latex, eqf_arena *arena)
{
    const char *velocity = system->states[impact->velocity].name;
    eqf_model_term rebound = {eqf_symbol(velocity, arena), -impact->restitution, impact->standard_error};
    EQF_TRY(print_latex_row(out, eqf_format(arena, "{%s}^{+}", latex->format_symbol(latex->context, velocity, arena)),
                            &(eqf_equation){.terms = &rebound, .term_count = 1}, latex, false, arena));
    fprintf(out, " \\quad \\text{at } %s = %s",
            latex->format_symbol(latex->context, system->states[impact->position].name, arena),
            eqf_format_in_notation(eqf_number(impact->level, arena), latex, arena));
    return EQF_OK;
}

static eqf_status print_latex(FILE *out, const eqf_model *model, const eqf_state_space_model *system)
{
    EQF_SCRATCH(scratch);
    eqf_notation latex = eqf_create_latex_notation(&system->signature.variables);
    eqf_displayed_equation *equations;
    eqf_strings description, symbols = {0};
    EQF_TRY(eqf_create_displayed_equations(&equations, model, scratch));
    EQF_TRY(eqf_describe_model(&description, model, scratch));
    EQF_TRY(eqf_describe_discontinuities(&description, model, scratch));
    EQF_TRY(eqf_collect_model_symbols(&symbols, model, system, scratch));
    fputs("\\begin{aligned}\n", out);
    for (size_t i = 0; i < description.count; i++)
        fprintf(out, "%% %s\n", eqf_sanitize_text(description.items[i], scratch));
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(print_latex_row(out, latex.format_symbol(latex.context, equations[e].lhs, scratch),
                                &equations[e].equation, &latex, !e, scratch));
    for (size_t i = 0; i < system->state_count; i++) {
        const eqf_state_variable *state = &system->states[i];
        const char *lhs = eqf_format(scratch, "%s(t_{0})", latex.format_symbol(latex.context, state->name, scratch));
        if (state->initial)
            EQF_TRY(print_latex_row(out, lhs, &(eqf_equation){.rhs = state->initial}, &latex, false, scratch));
    }
    for (size_t k = 0; k < system->impact_count; k++)
        EQF_TRY(print_latex_impact(out, &system->impacts[k], system, &latex, scratch));
    for (size_t i = 0; i < model->parameter_count; i++) {
        const eqf_model_parameter *c = &model->parameters[i];
        if (isfinite(c->value) && eqf_find_string(symbols.items, symbols.count, c->name) < symbols.count)
            EQF_TRY(print_latex_parameter(out, c, &latex, scratch));
    }
    fputs("\n\\end{aligned}\n", out);
    return EQF_CHECK_ARENA(scratch);
}

/* Equations that do not form a solvable system are still exportable: their fields are the left-hand sides and the
 * inputs. */
static eqf_status infer_variables(eqf_variables *out, const eqf_model *model, eqf_arena *arena)
{
    eqf_strings fields = {0}, symbols = {0};
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        EQF_TRY(eqf_collect_symbols(&symbols, e->rhs, arena));
        if (e->field)
            EQF_PUSH(fields.items, fields.count, arena, e->field);
    }
    for (size_t i = 0; i < model->inputs.count; i++)
        EQF_PUSH(fields.items, fields.count, arena, model->inputs.items[i]);
    const eqf_variables all_axes = {fields.items, fields.count, "txyz"};
    *out = (eqf_variables){fields.items, fields.count, "t"};
    for (size_t a = 1; a < EQF_MAX_AXES; a++)
        for (size_t i = 0; i < symbols.count && !strchr(out->axes, all_axes.axes[a]); i++) {
            eqf_jet jet;
            if (eqf_parse_jet(&jet, symbols.items[i], &all_axes) && jet.orders.by_axis[a])
                out->axes[strlen(out->axes)] = all_axes.axes[a];
        }
    return EQF_OK;
}

static eqf_status print_export(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const export_request *request = context;
    const eqf_language *language = NULL;
    for (size_t i = 0; i < EQF_COUNT(languages); i++)
        language = strcmp(request->language, languages[i]->name) ? language : languages[i];
    bool is_latex = !strcmp(request->language, "latex");
    if (!language && !is_latex && strcmp(request->language, "sympy") != 0)
        return EQF_FAIL(EQF_BAD_CALL, "language '%.40s' is not one of latex, sympy, python, c, julia and matlab",
                        request->language);
    for (size_t e = 0; !is_latex && e < request->model->equation_count; e++)
        if (request->model->equations[e].is_incomplete)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "equation %zu ends in '...': identify the remaining terms with 'discover --known' first",
                            e + 1);
    eqf_model model = *request->model;
    if (!is_latex)
        EQF_TRY(eqf_expand_model_splines(&model, request->model, scratch));
    if (language)
        return eqf_print_source(out, &model, language, request->name);
    eqf_state_space_model system;
    EQF_TRY(eqf_create_symbolic_system(&system, &model, scratch));
    if (!system.state_count)
        EQF_TRY(infer_variables(&system.signature.variables, &model, scratch));
    else if (!is_latex && eqf_is_steady(&system.signature)) /* its fields are no functions of t */
        memmove(system.signature.variables.axes, system.signature.variables.axes + 1, EQF_MAX_AXES);
    return (is_latex ? print_latex : eqf_print_sympy)(out, &model, &system);
}

eqf_status eqf_export(char **out, const eqf_model *model, const char *language, const char *name)
{
    return eqf_capture_output(out, print_export,
                              &(export_request){model, language ? language : "", name ? name : "model"});
}
