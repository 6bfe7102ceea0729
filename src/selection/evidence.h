/* The score of a model: the Laplace approximation of -2 log p(y | M), plus twice its code length L(M).
 *
 *     score = -2 log p(y | theta, M) + log det(I + S H S) + 2 L(M)
 *
 * H is the Gauss-Newton Hessian at the estimate theta, and S the diagonal of the prior's standard deviations. */
#ifndef EQF_SELECTION_EVIDENCE_H
#define EQF_SELECTION_EVIDENCE_H

#include "estimate/system_estimate.h"
#include "likelihood/candidate.h"

/* The posterior odds of a model whose score is higher by `score_difference`. */
static inline double eqf_compute_odds(double score_difference)
{
    return exp(-0.5 * score_difference);
}

/* log det(I + S H S), the Occam factor. Row k of H is row columns[k] of `hessian`, or row k if `columns` is NULL.
 * `signal_chi2` is the sum of squares of the signal, whitened as the Hessian is. Costs O(count^3). */
eqf_status eqf_compute_occam_penalty(double *penalty, eqf_matrix hessian, const size_t *columns, const double *values,
                                     size_t count, double signal_chi2);

/* The last two terms of the score, for a candidate's parameters and the given columns of a Hessian whose fit is `fit`.
 */
eqf_status eqf_compute_candidate_penalty(double *penalty, const eqf_candidate *candidate, eqf_matrix hessian,
                                         const size_t *columns, const eqf_fit_statistics *fit,
                                         const eqf_variables *variables);

/* The score of `form`, given a finished estimate of it. A measurement outside the estimate's ranges, such as the
 * history of a delay equation, is scored too, so that all models are compared on the same observations. */
eqf_status eqf_compute_system_score(double *score, const eqf_model *form, const eqf_system_estimate *estimate);

/* 2 L(M) for a form whose fields, measured or not, are those of `system`. */
eqf_status eqf_compute_form_penalty(double *penalty, const eqf_model *form, const eqf_state_space_model *system,
                                    const eqf_dataset *data);

#endif
