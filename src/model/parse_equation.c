/* Parses typed equations into the forms of eqf_equation. */
#include "model/model.h"

/* Sets the field and order if `symbol` is name_t, name_tt... or name_next. */
static bool parse_evolution_symbol(eqf_equation *out, const char *symbol, eqf_arena *arena)
{
    const char *suffix = strrchr(symbol, '_');
    if (!suffix || suffix == symbol || !suffix[1])
        return false;
    bool is_discrete = !strcmp(suffix, "_next");
    if (!is_discrete && suffix[1 + strspn(suffix + 1, "t")])
        return false;
    out->field = eqf_format(arena, "%.*s", (int)(suffix - symbol), symbol);
    out->order = is_discrete ? 1 : (int)strlen(suffix) - 1;
    out->is_discrete = is_discrete;
    return true;
}

static bool has_equation_for(const eqf_model *model, const char *field)
{
    for (size_t i = 0; i < model->equation_count; i++)
        if (model->equations[i].field && !strcmp(model->equations[i].field, field))
            return true;
    return false;
}

/* Solves lhs = equation->rhs for the highest time derivative in `lhs` whose field has no equation yet. Without one,
 * the equation is algebraic. */
static eqf_status solve_general_lhs(eqf_equation *equation, const eqf_expr *lhs, eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    eqf_strings symbols = {0};
    const char *derivative = NULL;
    EQF_TRY(eqf_collect_symbols(&symbols, lhs, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_equation candidate = *equation;
        if (parse_evolution_symbol(&candidate, symbols.items[i], arena) && candidate.order > equation->order &&
            !has_equation_for(model, candidate.field))
            *equation = candidate, derivative = symbols.items[i];
    }
    if (!derivative) {
        const eqf_expr *rhs = equation->rhs;
        equation->rhs = lhs;
        for (size_t i = 0; i < eqf_count_summands(rhs); i++)
            equation->rhs = eqf_sub(equation->rhs, eqf_get_summand(rhs, i), arena);
        equation->output = lhs->kind == EQF_SYMBOL ? lhs->name : NULL;
        return EQF_OK;
    }
    const eqf_expr *coefficient, *remainder;
    if (!eqf_split_linear(&coefficient, &remainder, lhs, derivative, arena))
        return EQF_FAIL(EQF_BAD_INPUT, "the left side '%.80s' is not linear in %s", eqf_print_expr(lhs, 0, arena),
                        derivative);
    equation->rhs = eqf_div(eqf_sub(equation->rhs, remainder, arena), coefficient, arena);
    return EQF_OK;
}

static eqf_status extract_diffusion(eqf_equation *equation, eqf_arena *arena)
{
    if (!eqf_has_symbol(equation->rhs, EQF_WHITE_NOISE))
        return EQF_OK;
    if (!equation->field)
        return EQF_FAIL(EQF_BAD_INPUT, "noise() is process noise, and belongs in an evolution equation; measurement "
                                       "noise is always estimated");
    if (!eqf_split_linear(&equation->diffusion, &equation->rhs, equation->rhs, EQF_WHITE_NOISE, arena))
        return EQF_FAIL(EQF_BAD_INPUT, "the equation for %s is not linear in noise()", equation->field);
    return EQF_OK;
}

static eqf_status parse_rhs(eqf_equation *equation, const char *text, eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    const char *ellipsis = strstr(text, "...");
    equation->is_incomplete = ellipsis && !ellipsis[3 + strspn(ellipsis + 3, " ")];
    if (equation->is_incomplete)
        text = eqf_format(arena, "%.*s 0", (int)(ellipsis - text), text);
    return eqf_parse_model_expr(&equation->rhs, text, model, arena);
}

eqf_status eqf_add_model_equation(eqf_model *model, const char *lhs_text, const char *rhs_text)
{
    eqf_arena *arena = &model->arena;
    eqf_equation equation = {0};
    const eqf_expr *lhs;
    EQF_TRY(eqf_parse_model_expr(&lhs, lhs_text, model, arena));
    EQF_TRY(parse_rhs(&equation, rhs_text, model));
    bool is_solved =
        eqf_is_number(lhs, 0) || (lhs->kind == EQF_SYMBOL && parse_evolution_symbol(&equation, lhs->name, arena));
    if (!is_solved && equation.is_incomplete)
        return EQF_FAIL(EQF_BAD_INPUT, "with '+ ...', the left side '%.80s' must be a time derivative or 0", lhs_text);
    if (!is_solved)
        EQF_TRY(solve_general_lhs(&equation, lhs, model));
    if (equation.order > EQF_MAX_TIME_ORDER)
        return EQF_FAIL(EQF_BAD_INPUT, "the left side '%.80s' has order %d in time; the limit is %d", lhs_text,
                        equation.order, EQF_MAX_TIME_ORDER);
    if (equation.field && has_equation_for(model, equation.field))
        return EQF_FAIL(EQF_BAD_INPUT, "%s has two equations", equation.field);
    EQF_TRY(extract_diffusion(&equation, arena));
    if (!eqf_is_finite_expr(equation.rhs))
        return EQF_FAIL(EQF_BAD_INPUT, "the equation for '%.80s' holds a number that is not finite", lhs_text);
    EQF_PUSH(model->equations, model->equation_count, arena, equation);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_add_model_equations(eqf_model *model, const char *text)
{
    EQF_SCRATCH(scratch);
    eqf_strings equations;
    EQF_TRY(eqf_split_string(&equations, text, ';', scratch));
    for (size_t i = 0; i < equations.count; i++) {
        const char *equation = equations.items[i], *equals = strchr(equation, '=');
        if (!equals)
            return EQF_FAIL(EQF_BAD_INPUT, "invalid equation '%.80s': missing '='", equation);
        EQF_TRY(
            eqf_add_model_equation(model, eqf_format(scratch, "%.*s", (int)(equals - equation), equation), equals + 1));
    }
    return EQF_OK;
}
