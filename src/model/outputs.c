#include "model/outputs.h"

/* Whether `name` is t, a derivative, a constant, an input, or the left side of an equation. */
static bool is_defined(const char *name, const eqf_model *model, const char *const *outputs, eqf_arena *arena)
{
    const char *suffix = strrchr(name, '_');
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        const char *defined_name = equation->field ? equation->field : outputs[e];
        if (defined_name && (!strcmp(name, defined_name) || !strcmp(name, eqf_format_lhs(equation, arena))))
            return true;
    }
    return !strcmp(name, "t") || (suffix && !suffix[1 + strspn(suffix + 1, "txyz")]) ||
           eqf_find_parameter(model->parameters, model->parameter_count, name) < model->parameter_count ||
           eqf_find_string(model->inputs.items, model->inputs.count, name) < model->inputs.count;
}

static eqf_status select_output(const char **outputs, const eqf_model *model, size_t index, eqf_arena *arena)
{
    const eqf_equation *equation = &model->equations[index];
    const char *candidates[2] = {0}; /* [coefficient == 1] */
    size_t counts[2] = {0};
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, equation->rhs, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.items[i];
        const eqf_expr *coefficient = eqf_differentiate_expr(equation->rhs, name, arena);
        bool is_positive = eqf_is_number(coefficient, 1);
        if ((is_positive || eqf_is_number(coefficient, -1)) && !is_defined(name, model, outputs, arena))
            candidates[is_positive] = name, counts[is_positive]++;
    }
    bool has_positive = counts[true];
    outputs[index] = counts[has_positive] == 1 ? candidates[has_positive] : NULL;
    return EQF_OK;
}

eqf_status eqf_find_outputs(const char ***out, const eqf_model *model, eqf_arena *arena)
{
    bool has_evolution_equation = false;
    EQF_ALLOC(*out, model->equation_count, arena);
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        has_evolution_equation |= equation->field != NULL;
        if (equation->output && eqf_is_number(eqf_differentiate_expr(equation->rhs, equation->output, arena), 1))
            (*out)[e] = equation->output;
    }
    for (size_t e = 0; has_evolution_equation && e < model->equation_count; e++)
        if (!model->equations[e].field && !model->equations[e].is_incomplete && !(*out)[e])
            EQF_TRY(select_output(*out, model, e, arena));
    return EQF_CHECK_ARENA(arena);
}
