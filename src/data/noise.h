/* Noise estimation from high-order differences of neighboring samples: the only source of noise.sigma that needs no
 * model. It counts unresolved signal as noise, so a fitted model's residuals may lower it. */
#ifndef EQF_DATA_NOISE_H
#define EQF_DATA_NOISE_H

#include "data/dataset.h"

enum { EQF_DIFFERENCE_ORDER = 8 }; /* high enough to annihilate a resolved signal */

/* A subsample of the differences along one axis, scaled to unit gain for white noise of weight 1. */
typedef struct {
    size_t axis, order, lag;
    double *magnitudes, *levels; /* each difference's magnitude, and the field's value at its center */
    size_t count;
    double rms; /* trimmed, to exclude differences across discontinuities */
} eqf_difference_statistics;

/* Set axis, order and lag first. Missing values are skipped. */
eqf_status eqf_compute_difference_statistics(eqf_difference_statistics *statistics, const eqf_dataset *data,
                                             size_t field, eqf_arena *arena);

/* The divided difference over coords[0..order], scaled to unit gain for white noise. It is proportional to a stencil of
 * that order, but costs O(order^2) instead of O(order^3). */
void eqf_compute_divided_difference_weights(double *weights, const double *coords, size_t order);

/* The variance gain of that difference for AR(1) noise with this `correlation`. */
double eqf_compute_difference_gain(size_t order, double correlation);

/* Sets a field's range and sigma. `smoothest` receives the differences along the axis with the lowest noise estimate.
 */
eqf_status eqf_compute_field_statistics(eqf_difference_statistics *smoothest, eqf_dataset *data, size_t field,
                                        eqf_arena *arena);

eqf_status eqf_estimate_bandwidths(eqf_dataset *data);
/* The bandwidth of one field along one axis. */
eqf_status eqf_estimate_bandwidth(double *fraction, const eqf_dataset *data, size_t field, size_t axis);

#endif
