/* Measures of how rough the samples are in time. They decide which searches run, and in which order. */
#ifndef EQF_SEARCH_SAMPLES_ROUGHNESS_H
#define EQF_SEARCH_SAMPLES_ROUGHNESS_H

#include "selection/archive.h"

/* Relative increments: above the first, a period has fewer than 12 samples; above the second, a derivative means
 * nothing. */
#define EQF_COARSE_INCREMENT 0.5
#define EQF_UNRESOLVED_INCREMENT 1.0

/* The largest root mean square of a state's increments, over its standard deviation. It is sqrt(2) for white noise. */
double eqf_compute_relative_increment(const eqf_dataset *data);

/* Whether a state looks like an iterated map or a Brownian path, and unlike a smooth one with white noise. */
eqf_status eqf_test_roughness(bool *is_rough, const eqf_dataset *data);

/* Whether the best model fits down to the noise, and is stochastic or a map with large steps. No ordinary differential
 * equation rivals it. */
bool eqf_has_rough_fit(const eqf_archive *archive);

#endif
