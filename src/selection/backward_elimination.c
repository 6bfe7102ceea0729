#include "selection/backward_elimination.h"

double eqf_compute_wald_statistic(const eqf_candidate *candidate, size_t index)
{
    for (size_t e = 0, i = index; e < candidate->equation_count; i -= candidate->equations[e++].term_count)
        if (i < candidate->equations[e].term_count && eqf_find_spline_call(candidate->equations[e].terms[i].e))
            return INFINITY; /* a spline's terms are selected as a group */
    return pow(*eqf_get_candidate_parameter(candidate, index), 2) / EQF_AT(candidate->covariance, index, index);
}

eqf_status eqf_copy_fitted_candidate(eqf_candidate *out, const eqf_candidate *source, eqf_arena *arena)
{
    EQF_TRY(eqf_copy_candidate(out, source, false, arena));
    out->fit = source->fit;
    EQF_TRY(eqf_create_matrix(&out->covariance, source->covariance.row_count, source->covariance.row_count, arena));
    eqf_copy_matrix(out->covariance, source->covariance);
    return EQF_OK;
}

/* Conditions the other parameters on parameter k being zero, and deletes its row and column of the covariance. */
static void condition_on_zero(eqf_candidate *candidate, size_t k)
{
    eqf_matrix *covariance = &candidate->covariance;
    double value = *eqf_get_candidate_parameter(candidate, k), variance = EQF_AT(*covariance, k, k);
    for (size_t i = 0; i < covariance->row_count && variance > 0; i++) {
        double gain = i == k ? 0 : EQF_AT(*covariance, i, k) / variance;
        *eqf_get_candidate_parameter(candidate, i) -= gain * value;
        eqf_add_scaled(eqf_get_row(*covariance, i), -gain, eqf_get_row(*covariance, k), covariance->column_count);
    }
    covariance->column_count = --covariance->row_count;
    for (size_t i = 0; i < covariance->row_count; i++)
        for (size_t j = 0; j < covariance->column_count; j++)
            EQF_AT(*covariance, i, j) = EQF_AT(*covariance, i + (i >= k), j + (j >= k));
    for (size_t i = 0; i < candidate->named_parameter_count; i++) {
        eqf_model_parameter *parameter = &candidate->named_parameters[i];
        parameter->value = fmin(fmax(parameter->value, parameter->lower_bound), parameter->upper_bound);
    }
}

bool eqf_eliminate_term(eqf_candidate *candidate, double per_term_penalty)
{
    eqf_candidate_equation *equation = NULL;
    size_t term_index = 0, parameter_index = 0;
    double min_ratio = INFINITY;
    for (size_t e = 0, k = 0; e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++, k++) {
            double ratio = eqf_compute_wald_statistic(candidate, k) /
                           (per_term_penalty + candidate->equations[e].terms[i].penalty);
            if (ratio < min_ratio && !candidate->equations[e].has_fixed_structure)
                min_ratio = ratio, equation = &candidate->equations[e], term_index = i, parameter_index = k;
        }
    /* eqf_is_significant needs the null_chi2 of a single equation. */
    if (!equation || (min_ratio >= 1 &&
                      (candidate->equation_count > 1 ||
                       eqf_is_significant(eqf_compute_wald_statistic(candidate, parameter_index), &candidate->fit))))
        return false;
    condition_on_zero(candidate, parameter_index);
    eqf_remove_equation_term(equation, term_index);
    return true;
}
