#include "selection/smooth_field_model.h"
#include "base/thresholds.h"
#include "expr/grammar.h"

/* -2 log L of the standardized rows of sum(coefficients * terms), up to a constant. */
static eqf_status compute_mixture_deviance(double *out, eqf_weak_system *system, const eqf_candidate_equation *sum)
{
    EQF_SCRATCH(scratch);
    const eqf_grammar *grammar;
    eqf_weak_moments moments;
    size_t row_count = eqf_get_weak_projection(system)->row_count;
    EQF_NEW(size_t, columns, sum->term_count, scratch);
    EQF_NEW(double, rows, row_count, scratch);
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_TRY(eqf_add_finite_weak_columns(columns, system, sum->terms, sum->term_count));
    EQF_TRY(eqf_compute_weak_moments(&moments, system, columns, sum->coefficients, sum->term_count, scratch));
    for (size_t i = 0; i < sum->term_count; i++)
        eqf_add_scaled(rows, sum->coefficients[i], eqf_get_weak_column(system, columns[i]), row_count);
    *out = 0;
    for (size_t r = 0; r < row_count; r++) {
        double square = rows[r] * rows[r] / moments.variance[r];
        *out += fmin(square, log(fmax(square, 1)) + 1 - 2 * log(grammar->discrepancy));
    }
    return EQF_OK;
}

eqf_status eqf_compare_with_smooth_field(double *score_difference, const eqf_model_selector *selector,
                                         const eqf_candidate *candidate)
{
    EQF_SCRATCH(scratch);
    const eqf_variables *variables = &selector->data->variables;
    eqf_multi_index orders = {0}; /* differentiation keeps the boundary values from leaking into every mode */
    for (size_t a = 1; a < selector->data->axis_count; a++)
        orders.by_axis[a] = 2;
    bool is_short_fit = candidate->fit.is_noise_like && eqf_count_candidate_parameters(candidate) <=
                                                            EQF_MAX_SHORT_CONSTANTS * candidate->equation_count;
    *score_difference = candidate->fit.deviance - candidate->score;
    for (const eqf_candidate_equation *e = candidate->equations; e < candidate->equations + candidate->equation_count;
         e++) {
        eqf_term term;
        eqf_candidate_equation residual, field = {.terms = &term, .coefficients = &(double){1}, .term_count = 1};
        double null_deviance, deviance;
        EQF_TRY(eqf_create_derivative_term(&term, eqf_symbol(variables->fields[e->field], scratch), orders, variables,
                                           scratch));
        term = is_short_fit ? *e->lhs : term;
        EQF_TRY(eqf_build_residual_equation(&residual, e, candidate, variables, scratch));
        EQF_TRY(compute_mixture_deviance(&null_deviance, selector->system, &field));
        EQF_TRY(compute_mixture_deviance(&deviance, selector->system, &residual));
        *score_difference += null_deviance - deviance;
    }
    return EQF_OK;
}
