/* Compares the distribution of the data with that of a stochastic model's sample paths. */
#ifndef EQF_API_VALIDATE_ENSEMBLE_H
#define EQF_API_VALIDATE_ENSEMBLE_H

#include "estimate/system_estimate.h"
#include "report/ensemble_plots.h"
#include "simulate/predictor.h"

/* Draws paths on the times of the data, from the filter's first states. A long dataset is cut short. Fails with
 * EQF_NUMERICAL if a path blows up. The thread count does not change the result. */
eqf_status eqf_draw_ensemble(eqf_ensemble *out, const eqf_system_estimate *estimate, uint64_t seed, eqf_arena *arena);

/* `distance` is the Wasserstein distance of the measurements from the paths' mean quantile function. `threshold` is the
 * largest such distance of a path from the other rows. Under the model, the rows are exchangeable whatever their
 * autocorrelation, so the first exceeds the second with a probability of 5%. */
eqf_status eqf_compare_distributions(double *distance, double *threshold, eqf_matrix paths);

#endif
