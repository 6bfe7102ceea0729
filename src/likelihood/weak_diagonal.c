/* Weak-form likelihood with independent rows. */
#include "base/thresholds.h"
#include "likelihood/likelihood.h"

#include <gsl/gsl_pow_int.h>

/* The quantile by Wilson and Hilferty's transformation of the normal one. gsl_cdf_chisq_Qinv returns wrong values,
 * without an error, for some row counts above 30,000. */
double eqf_compute_chi2_threshold(double row_count)
{
    double variance = 2 / (9 * fmax(row_count, 1));
    return EQF_NOISE_TOLERANCE * EQF_NOISE_TOLERANCE * row_count *
           gsl_pow_3(1 - variance + EQF_MIN_Z_SCORE * sqrt(variance));
}

double eqf_compute_row_deviance(const eqf_fit_statistics *fit)
{
    double variance = fmax(fit->chi2 / fit->row_count, 1);
    return fit->row_count * log(variance) + fit->chi2 / variance;
}

bool eqf_is_significant(double wald_statistic, const eqf_fit_statistics *fit)
{

    return wald_statistic > EQF_MIN_Z_SCORE * EQF_MIN_Z_SCORE &&
           wald_statistic * fmax(fit->chi2 / fit->row_count, 1) > pow(EQF_MIN_TERM_CONTRIBUTION, 2) * fit->null_chi2;
}

eqf_fit_statistics eqf_compute_weak_fit_statistics(const eqf_weak_moments *moments, size_t row_count,
                                                   size_t parameter_count, double signal_chi2)
{
    size_t last = moments->gram.row_count - 1;
    eqf_fit_statistics fit = {moments->chi2, (double)row_count,
                              moments->is_residual_systematic ? 0 : eqf_compute_chi2_threshold((double)row_count),
                              EQF_AT(moments->gram, last, last), .is_usable = true};
    /* Large coefficients on nearly collinear columns inflate the row variances and so lower chi2. */
    fit.variance_inflation = signal_chi2 > fit.null_chi2 ? signal_chi2 / fit.null_chi2 : 1;
    bool is_within_noise = fit.chi2 <= fit.chi2_threshold && fit.variance_inflation < EQF_MAX_VARIANCE_INFLATION;
    fit.is_noise_like = is_within_noise && row_count > 2 * parameter_count;
    /* A misfit is not noise of the terms, so its likelihood is that of the left-hand side alone. */
    fit.deviance = eqf_compute_row_deviance(&fit) + (is_within_noise ? 0 : fit.row_count * log(fit.variance_inflation));
    /* Unless is_noise_like, one standard deviation of chi2 is added to the unexplained part. */
    double excess = fmax(fit.chi2 - fit.row_count, 0) + (fit.is_noise_like ? 0 : sqrt(2 * fit.row_count));
    fit.explained_fraction = fit.max_explained_fraction =
        fmax(1 - excess / fmax(fit.null_chi2 - EQF_AT(moments->noise_gram, last, last), 1e-300), 0);
    return fit;
}

static void accumulate_fit_statistics(eqf_fit_statistics *total, eqf_fit_statistics part)
{
    total->chi2 += part.chi2, total->row_count += part.row_count, total->chi2_threshold += part.chi2_threshold,
        total->null_chi2 += part.null_chi2, total->deviance += part.deviance;
    total->explained_fraction = fmin(total->explained_fraction, part.explained_fraction);
    total->max_explained_fraction = fmax(total->max_explained_fraction, part.max_explained_fraction);
    total->is_noise_like &= part.is_noise_like;
}

/* Column order: the equation's Jacobian columns, then the residual's terms that are not among them. */
static eqf_status accumulate_equation(eqf_normal_equations *out, eqf_weak_system *system,
                                      const eqf_candidate *candidate, size_t equation_index,
                                      const eqf_jacobian_columns *jacobian_columns)
{
    EQF_SCRATCH(scratch);
    const eqf_projection *projection = eqf_get_weak_projection(system);
    const eqf_candidate_equation *equation = &candidate->equations[equation_index];
    eqf_candidate_equation residual;
    EQF_TRY(eqf_build_residual_equation(&residual, equation, candidate, &projection->data->variables, scratch));
    size_t capacity = jacobian_columns->count + residual.term_count, parameter_count = 0;
    EQF_NEW(eqf_term, terms, capacity, scratch);
    EQF_NEW(double, weights, capacity, scratch);
    EQF_NEW(size_t, parameter_indices, capacity, scratch);
    for (const eqf_jacobian_column *d = jacobian_columns->items;
         d && d < jacobian_columns->items + jacobian_columns->count; d++)
        if (d->equation_index == equation_index)
            parameter_indices[parameter_count] = d->column, terms[parameter_count++] = d->term;
    size_t count = parameter_count;
    for (size_t i = 0; i < residual.term_count; i++) {
        size_t k = i < equation->term_count
                       ? eqf_find_dictionary_term(&(eqf_dictionary){terms, count}, residual.terms[i].e)
                       : count;
        count += k == count;
        terms[k] = residual.terms[i], weights[k] += residual.coefficients[i];
    }
    eqf_weak_moments moments, lhs_moments;
    EQF_TRY(eqf_compute_term_moments(&moments, system, terms, weights, count, scratch));
    EQF_TRY(eqf_compute_term_moments(&lhs_moments, system, &terms[count - 1], &weights[count - 1], 1, scratch));
    for (size_t i = 0; i < parameter_count; i++) {
        out->gradient[parameter_indices[i]] -= moments.gradient[i];
        for (size_t j = 0; j < parameter_count; j++) {
            /* Errors-in-variables correction; the factor 0.9 keeps gram positive definite for pure-noise columns. */
            EQF_AT(out->gram, parameter_indices[i], parameter_indices[j]) +=
                EQF_AT(moments.gram, i, j) - 0.9 * EQF_AT(moments.noise_gram, i, j);
            EQF_AT(out->gradient_covariance, parameter_indices[i], parameter_indices[j]) +=
                EQF_AT(moments.gram, i, j) * fmax(moments.chi2 / (double)projection->row_count, 1);
        }
    }
    accumulate_fit_statistics(
        &out->fit, eqf_compute_weak_fit_statistics(&moments, projection->row_count, parameter_count, lhs_moments.chi2));
    return EQF_OK;
}

static eqf_status linearize_likelihood(eqf_normal_equations *out, const eqf_likelihood *self,
                                       const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                       eqf_arena *arena)
{
    size_t count = jacobian_columns->column_count;
    EQF_TRY(eqf_create_normal_equations(out, count, 0, arena));
    EQF_TRY(eqf_create_matrix(&out->gradient_covariance, count, count, arena));
    out->fit = (eqf_fit_statistics){.explained_fraction = 1, .is_noise_like = true, .is_usable = true};
    for (size_t e = 0; e < candidate->equation_count; e++)
        EQF_TRY(accumulate_equation(out, self->context, candidate, e, jacobian_columns));
    return EQF_OK;
}

eqf_likelihood eqf_create_weak_likelihood(eqf_weak_system *system)
{
    return (eqf_likelihood){eqf_get_weak_projection(system)->data, system, .linearize = linearize_likelihood};
}
