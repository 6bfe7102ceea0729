#include "search/growth/monomials.h"

#include <gsl/gsl_sf_gamma.h>

enum { MAX_TOTAL_ORDER = 4 }; /* per monomial: the smooth fit cannot model the noise of higher orders */

double eqf_count_monomials(size_t input_count, int degree)
{
    return gsl_sf_choose((unsigned)input_count + (unsigned)degree, (unsigned)degree);
}

int eqf_limit_monomial_degree(size_t input_count, int degree, size_t max_count)
{
    while (degree > 1 && eqf_count_monomials(input_count, degree) > (double)max_count)
        degree--;
    return degree;
}

static double count_derivatives(const eqf_expr *e, const eqf_variables *variables)
{
    eqf_jet jet;
    if (e->kind == EQF_SYMBOL)
        return eqf_parse_jet(&jet, e->name, variables) ? eqf_get_total_order(jet.orders) : 0;
    if (e->kind == EQF_POWER && !eqf_is_operator_call(e))
        return e->args[1]->value * count_derivatives(e->args[0], variables);
    double count = 0;
    for (size_t i = 0; i < e->count; i++)
        count += count_derivatives(e->args[i], variables);
    return count;
}

bool eqf_is_derivative_order_supported(const eqf_expr *e, const eqf_variables *variables)
{
    return !e->count || count_derivatives(e, variables) <= MAX_TOTAL_ORDER;
}

eqf_status eqf_add_term_set_monomial(eqf_parametric_term_set *term_set, const eqf_expr *e,
                                     const eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    const eqf_variables *variables = &problem->task->data->variables;
    if (!eqf_is_derivative_order_supported(e, variables) ||
        eqf_find_dictionary_term(&term_set->terms, e) < term_set->terms.count)
        return EQF_OK;
    eqf_term term;
    EQF_TRY(eqf_create_term(&term, e, variables, scratch));
    return eqf_add_term_set_term(term_set, e, term.penalty, problem);
}

static eqf_status add_homogeneous_monomials(eqf_parametric_term_set *term_set, const eqf_expr *factor,
                                            eqf_strings inputs, int degree, const eqf_screening_problem *problem)
{
    if (!degree)
        return eqf_add_term_set_monomial(term_set, factor, problem);
    for (; inputs.count; inputs.items++, inputs.count--)
        EQF_TRY(add_homogeneous_monomials(term_set,
                                          eqf_mul(factor, eqf_symbol(*inputs.items, problem->arena), problem->arena),
                                          inputs, degree - 1, problem));
    return EQF_OK;
}

eqf_status eqf_add_monomial_multiples(eqf_parametric_term_set *term_set, const eqf_expr *factor, eqf_strings inputs,
                                      int degree, const eqf_screening_problem *problem)
{
    for (int d = 0; d <= degree; d++)
        EQF_TRY(add_homogeneous_monomials(term_set, factor, inputs, d, problem));
    return EQF_OK;
}

eqf_status eqf_add_monomials(eqf_parametric_term_set *term_set, eqf_strings inputs, int degree,
                             const eqf_screening_problem *problem)
{
    return eqf_add_monomial_multiples(term_set, eqf_number(1, problem->arena), inputs, degree, problem);
}
