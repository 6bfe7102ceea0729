/* The likelihood of a residual series whose variance is estimated.
 *
 * The series is white noise plus a model discrepancy: a Gaussian process whose Haar wavelet coefficients are
 * independent, with a variance that is constant within each of a few frequency bands and grows toward low frequencies.
 * A smooth misfit therefore counts as the few independent values that it has, not as one for each sample. */
#ifndef EQF_LIKELIHOOD_RESIDUAL_DEVIANCE_H
#define EQF_LIKELIHOOD_RESIDUAL_DEVIANCE_H

#include "base/base.h"

/* -2 log of the marginal likelihood: maximized over the bands, and integrated over their variances, which are at least
 * `min_variance`. Reads every `stride`-th value, and skips NaN. Costs O(count). */
eqf_status eqf_compute_residual_deviance(double *deviance, const double *residuals, size_t count, size_t stride,
                                         double min_variance);

#endif
