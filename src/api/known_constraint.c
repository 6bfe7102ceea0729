#include "api/known_constraint.h"

/* The summands of 0 = rhs, scaled so that the first has the coefficient 1. */
static eqf_status convert_to_relation(eqf_candidate_equation *out, const eqf_expr *rhs, eqf_arena *arena)
{
    EQF_TRY(eqf_expand_expr(&rhs, eqf_copy_expr(rhs, arena), arena));
    *out = (eqf_candidate_equation){EQF_NO_FIELD, .term_count = eqf_count_summands(rhs)};
    EQF_ALLOC(out->terms, out->term_count, arena);
    EQF_ALLOC(out->coefficients, out->term_count, arena);
    for (size_t i = 0; i < out->term_count; i++)
        out->terms[i].e = eqf_split_factor(&out->coefficients[i], eqf_get_summand(rhs, i), arena);
    for (size_t i = out->term_count; i-- > 0;)
        out->coefficients[i] /= out->coefficients[0];
    return EQF_OK;
}

/* Removes p_x from the equation of the component along x, if p is no column. */
static eqf_status extract_gradient(eqf_known_constraint *out, eqf_equation *equation, char axis, double factor,
                                   const eqf_variables *variables, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, equation->rhs, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *symbol = symbols.items[i];
        size_t length = strlen(symbol);
        if (length < 3 || symbol[length - 2] != '_' || symbol[length - 1] != axis ||
            eqf_parse_jet(&(eqf_jet){0}, symbol, variables))
            continue;
        const char *name = eqf_format(arena, "%.*s", (int)length - 2, symbol);
        const eqf_expr *coefficient = eqf_differentiate_expr(equation->rhs, symbol, arena);
        if (coefficient->kind != EQF_NUMBER ||
            (out->multiplier && (strcmp(name, out->multiplier) != 0 ||
                                 fabs(coefficient->value * factor / out->gradient_factor - 1) > 1e-9)))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "%s has the coefficient %.80s, but an unmeasured Lagrange multiplier must occur as one "
                            "gradient times a number",
                            symbol, eqf_print_expr(coefficient, 4, arena));
        out->multiplier = name, out->gradient_factor = coefficient->value * factor;
        equation->rhs =
            eqf_substitute_symbols(equation->rhs, &symbol, (const eqf_expr *[]){eqf_number(0, arena)}, 1, arena);
    }
    return EQF_OK;
}

eqf_status eqf_extract_known_constraint(eqf_known_constraint *out, eqf_model *form, const eqf_dataset *data,
                                        eqf_arena *arena)
{
    const eqf_variables *variables = &data->variables;
    eqf_divergence_constraint match = {0};
    eqf_candidate_equation relation;
    size_t index = 0;
    *out = (eqf_known_constraint){0};
    for (; !data->is_steady && !match.dimension && index < form->equation_count; index++)
        if (!form->equations[index].field && !form->equations[index].is_incomplete) {
            EQF_TRY(convert_to_relation(&relation, form->equations[index].rhs, arena));
            eqf_match_divergence(&match, &relation, variables);
        }
    if (!match.dimension)
        return EQF_OK;
    memmove(form->equations + index - 1, form->equations + index,
            (form->equation_count-- - index) * sizeof *form->equations);
    out->dependence.equation = relation;
    EQF_TRY(eqf_create_matrix(&out->dependence.covariance, match.dimension, match.dimension, arena));
    for (size_t k = 0; k < match.dimension; k++) {
        EQF_TRY(eqf_create_term(&relation.terms[k], relation.terms[k].e, variables, arena));
        for (eqf_equation *e = form->equations; e < form->equations + form->equation_count; e++)
            if (e->field && !strcmp(e->field, match.fields[k]))
                EQF_TRY(extract_gradient(out, e, variables->axes[k + 1], match.factors[k] / match.factors[0], variables,
                                         arena));
    }
    return EQF_CHECK_ARENA(arena);
}
