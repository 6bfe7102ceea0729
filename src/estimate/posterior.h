/* Maximum a posteriori estimation of a likelihood's values under weak, scale-free priors, and their uncertainty. */
#ifndef EQF_ESTIMATE_POSTERIOR_H
#define EQF_ESTIMATE_POSTERIOR_H

#include "base/thresholds.h"
#include "likelihood/likelihood_ops.h"
#include "model/model.h"

/* How one value is optimized. Its prior is normal in log|value / scale| if it is logarithmic, and otherwise in
 * asinh((value - center) / scale). It is wide enough to act only where the data says nothing, and there it keeps the
 * value from running away. */
typedef struct {
    double center, scale; /* scale > 0 */
    double lower_bound, upper_bound;
    bool is_logarithmic; /* it keeps its sign, and moves by factors */
    bool is_fixed;
} eqf_coordinate;

typedef struct {
    eqf_model_likelihood likelihood;
    eqf_coordinate *coordinates; /* one for each value */
} eqf_posterior;

/* Updates `values`, and sets *deviance to -2 log L there, without the prior. See eqf_run_fisher_scoring for `options`.
 * Fails with EQF_NUMERICAL if the likelihood cannot be evaluated at the initial values. */
eqf_status eqf_maximize_posterior(double *deviance, double *values, const eqf_posterior *posterior,
                                  const eqf_optimizer_options *options);

/* The information of the likelihood alone, by the values themselves. */
eqf_status eqf_evaluate_likelihood(eqf_information *out, const double *values, const eqf_posterior *posterior,
                                   eqf_arena *arena);

/* Sets the value, standard error and identifiability of the first `count` values in `parameters`, and their
 * covariance. `information` is eqf_evaluate_likelihood's at the maximum, and is overwritten. `inflation` multiplies the
 * variances, for correlated residuals and few degrees of freedom. If `is_correlated`, the scatter between the groups
 * counts too. A poorly determined parameter is profiled, and is unidentifiable if its 95% interval has an open end. */
eqf_status eqf_estimate_uncertainty(eqf_model_parameter *parameters, eqf_matrix *covariance, size_t count,
                                    eqf_information *information, const double *values, const eqf_posterior *posterior,
                                    double inflation, bool is_correlated, eqf_arena *arena);

#endif
