/* Jacobian columns of a candidate, and normal equations accumulated from blocks of whitened rows. */
#include "likelihood/likelihood.h"

eqf_status eqf_create_normal_equations(eqf_normal_equations *out, size_t column_count, size_t block_count,
                                       eqf_arena *arena)
{
    *out = (eqf_normal_equations){.block_count = block_count};
    EQF_TRY(eqf_create_matrix(&out->gram, column_count, column_count, arena));
    EQF_ALLOC(out->gradient, column_count, arena);
    for (size_t b = 0; b < block_count; b++)
        EQF_TRY(eqf_create_matrix(&out->blocks[b], column_count + 1, column_count + 1, arena));
    return EQF_OK;
}

void eqf_sum_blocks(eqf_normal_equations *normal)
{
    size_t n = normal->gram.row_count;
    for (const eqf_matrix *block = normal->blocks; block < normal->blocks + normal->block_count; block++) {
        for (size_t i = 0; i < n; i++) {
            eqf_add_scaled(eqf_get_row(normal->gram, i), 1, eqf_get_row(*block, i), n);
            normal->gradient[i] += EQF_AT(*block, i, n) = -EQF_AT(*block, i, n);
        }
        normal->fit.chi2 += EQF_AT(*block, n, n);
    }
}

eqf_status eqf_build_parameter_columns(eqf_jacobian_columns *out, const eqf_candidate *candidate,
                                       const eqf_variables *variables, eqf_arena *arena)
{
    *out = (eqf_jacobian_columns){0};
    for (size_t e = 0; e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++) {
            eqf_jacobian_column column = {out->column_count++, e, {0}};
            EQF_TRY(eqf_bind_term(&column.term, &candidate->equations[e].terms[i], candidate, variables, arena));
            EQF_PUSH(out->items, out->count, arena, column);
        }
    for (const eqf_model_parameter *c = candidate->named_parameters;
         c < candidate->named_parameters + candidate->named_parameter_count; c++, out->column_count++)
        for (size_t e = 0; e < candidate->equation_count && c->lower_bound < c->upper_bound; e++) {
            const eqf_candidate_equation *equation = &candidate->equations[e];
            const eqf_expr *derivative =
                equation->known ? eqf_differentiate_expr(equation->known, c->name, arena) : eqf_number(0, arena);
            for (size_t i = 0; i < equation->term_count; i++)
                derivative = eqf_add(derivative,
                                     eqf_scale(equation->coefficients[i],
                                               eqf_differentiate_expr(equation->terms[i].e, c->name, arena), arena),
                                     arena);
            eqf_jacobian_column column = {out->column_count, e, {0}};
            derivative =
                eqf_bind_parameters(derivative, candidate->named_parameters, candidate->named_parameter_count, arena);
            if (eqf_create_term(&column.term, derivative, variables, arena) != EQF_OK)
                return EQF_FAIL(EQF_NUMERICAL, "the right-hand side is not finite at %s = %g", c->name, c->value);
            if (column.term.form_count)
                EQF_PUSH(out->items, out->count, arena, column);
        }
    return EQF_OK;
}
