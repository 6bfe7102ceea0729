/* A model as SymPy equations, in which fields are functions of the axes and keep their own names. */
#include "report/transliteration.h"
#include "expr/neighbors.h"
#include "report/codegen.h"

enum { LINE_WIDTH = 76 };

static const char *format_sympy_call(const char *function, const char *argument, eqf_arena *arena)
{
    if (!strcmp(function, eqf_neighbors_function.name))
        return eqf_format(arena, "sp.Function(\"%s\")(%s)", function, argument);
    return eqf_format(arena, "sp.%s(%s)", strcmp(function, "abs") ? function : "Abs", argument);
}

static const char *quote_name(const char *name, eqf_arena *arena)
{
    return eqf_format(arena, "\"%s\"", eqf_sanitize_text(name, arena));
}

/* Repeats each axis letter orders->along[a] times, or once if `orders` is NULL. */
static const char *join_axes(const eqf_variables *variables, const eqf_multi_index *orders, eqf_arena *arena)
{
    const char *list = "";
    for (size_t a = 0; variables->axes[a]; a++)
        for (int k = 0; k < (orders ? orders->by_axis[a] : 1); k++)
            list = eqf_format(arena, "%s%s%c", list, *list ? ", " : "", variables->axes[a]);
    return list;
}

/* Derivatives are printed last, since they refer to the other symbols. */
static void print_symbols(FILE *out, eqf_identifier_table *table, eqf_strings names, const eqf_variables *variables,
                          bool prints_derivatives, eqf_arena *arena)
{
    for (size_t i = 0; i < names.count; i++) {
        eqf_jet jet;
        const char *name = names.items[i];
        bool is_field = eqf_parse_jet(&jet, name, variables);
        if (prints_derivatives != (is_field && eqf_get_total_order(jet.orders)))
            continue;
        fprintf(out, "%s = ", eqf_assign_identifier(table, name, arena));
        if (prints_derivatives)
            fprintf(out, "%s.diff(%s)\n", eqf_assign_identifier(table, variables->fields[jet.field], arena),
                    join_axes(variables, &jet.orders, arena));
        else if (is_field)
            fprintf(out, "sp.Function(%s)(%s)\n", quote_name(name, arena), join_axes(variables, NULL, arena));
        else
            fprintf(out, "sp.Symbol(%s)\n", quote_name(name, arena));
    }
}

/* `u_next` is a shift in time, and the white noise of an equation is a function of time. */
static void print_equation_symbols(FILE *out, eqf_identifier_table *table, const eqf_equation *e, eqf_arena *arena)
{
    if (e->is_discrete)
        fprintf(out, "%s = %s.subs(t, t + 1)\n", eqf_assign_identifier(table, eqf_format_lhs(e, arena), arena),
                eqf_assign_identifier(table, e->field, arena));
    if (e->diffusion) {
        const char *noise = eqf_create_noise_symbol(e, arena)->name;
        fprintf(out, "%s = sp.Function(%s)(t)  # white noise\n", eqf_assign_identifier(table, noise, arena),
                quote_name(noise, arena));
    }
}

static eqf_status collect_names(eqf_strings *names, const eqf_model *model, const eqf_state_space_model *system,
                                eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    for (const char *axis = variables->axes; *axis; axis++)
        EQF_TRY(eqf_collect_symbols(names, eqf_symbol(eqf_format(arena, "%c", *axis), arena), arena));
    for (size_t f = 0; f < variables->field_count; f++)
        if (!eqf_is_neighbor_sum(variables->fields[f]))
            EQF_TRY(eqf_collect_symbols(names, eqf_symbol(variables->fields[f], arena), arena));
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        if (e->field && !e->is_discrete)
            EQF_TRY(eqf_collect_symbols(names, eqf_symbol(eqf_format_lhs(e, arena), arena), arena));
    for (size_t i = 0; i < system->state_count; i++)
        if (system->states[i].initial)
            EQF_TRY(eqf_collect_symbols(names, eqf_symbol(system->states[i].name, arena), arena));
    return eqf_collect_model_symbols(names, model, system, arena);
}

static void print_hidden_states(FILE *out, const eqf_model *model, const eqf_state_space_model *system,
                                const eqf_notation *notation, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    const char *separator = "";
    fputs("hidden = [", out);
    for (size_t f = 0; f < variables->field_count; f++)
        if (eqf_find_string(model->hidden.items, model->hidden.count, variables->fields[f]) < model->hidden.count) {
            fprintf(out, "%s%s", separator, eqf_look_up_identifier(notation->context, variables->fields[f], arena));
            separator = ", ";
        }
    fputs("]\ninitial_conditions = {\n", out);
    for (size_t i = 0; i < system->state_count; i++)
        if (system->states[i].initial)
            fprintf(out, "    %s: %s,\n", eqf_look_up_identifier(notation->context, system->states[i].name, arena),
                    eqf_format_in_notation(system->states[i].initial, notation, arena));
    fputs("}\n", out);
}

eqf_status eqf_print_sympy(FILE *out, const eqf_model *model, const eqf_state_space_model *system)
{
    EQF_SCRATCH(scratch);
    const eqf_variables *variables = &system->signature.variables;
    eqf_identifier_table table = {.reserved = eqf_python_language.reserved, .function_name = ""};
    eqf_notation notation = eqf_python_language.notation;
    notation.root = "sp.sqrt(%s)";
    notation.delay = "%s.subs(t, %s)";
    notation.format_number = NULL;
    notation.format_call = format_sympy_call;
    notation.format_symbol = eqf_look_up_identifier;
    notation.context = &table;
    eqf_strings names = {0};
    EQF_TRY(collect_names(&names, model, system, scratch));

    EQF_TRY(eqf_print_provenance(out, model, "#", scratch));
    fputs("\nimport sympy as sp\n\n", out);
    print_symbols(out, &table, names, variables, false, scratch);
    print_symbols(out, &table, names, variables, true, scratch);
    for (size_t e = 0; e < model->equation_count; e++)
        print_equation_symbols(out, &table, &model->equations[e], scratch);
    fputs("\nequations = [\n", out);
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        eqf_strings terms;
        EQF_TRY(eqf_format_terms_in_notation(&terms, e, &notation, scratch));
        fprintf(out, "    sp.Eq(%s, %s),\n",
                e->field ? eqf_look_up_identifier(&table, eqf_format_lhs(e, scratch), scratch) : "0",
                eqf_wrap_lines(terms, LINE_WIDTH, "\n       ", scratch));
    }
    fputs("]\nconstants = {", out);
    const char *separator = "";
    for (const eqf_model_parameter *c = model->parameters; c && c < model->parameters + model->parameter_count; c++)
        if (isfinite(c->value) && eqf_find_string(names.items, names.count, c->name) < names.count) {
            fprintf(out, "%s%s: %s", separator, eqf_look_up_identifier(&table, c->name, scratch),
                    eqf_print_number(c->value, 0, scratch));
            separator = ", ";
        }
    fputs("}\n", out);
    if (model->hidden.count)
        print_hidden_states(out, model, system, &notation, scratch);
    return EQF_CHECK_ARENA(scratch);
}
