/* Preprocessing: converts raw values to a dataset with finite values, sample weights and a noise model. */
#ifndef EQF_DATA_PREPROCESS_H
#define EQF_DATA_PREPROCESS_H

#include "data/noise.h"

/* Runs the applicable steps below and records each in data->notes. */
eqf_status eqf_preprocess_dataset(eqf_dataset *data);

/* A deep copy of the samples as they were before preprocessing, with the outliers restored and NaN where a value is
 * missing. `arena` owns it. */
eqf_status eqf_copy_measurements(eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena);

/* Allocates the weights of `field` in `run`, initialized to 1, unless they exist. */
eqf_status eqf_ensure_weights(eqf_dataset *data, size_t run, size_t field);

/* Sets the weight of each outlier to 0, and appends it to data->outliers. `smoothest` holds the differences along the
 * smoothest axis. */
eqf_status eqf_remove_outliers(size_t *outlier_count, eqf_dataset *data, size_t field,
                               const eqf_difference_statistics *smoothest);

/* Corrects the noise estimate of an input that steps. If it is only noise around a few levels, it takes those levels.
 */
eqf_status eqf_preprocess_input(eqf_dataset *data, size_t field);

/* Sets the weights if the noise level differs between runs; `ratio` is then max / min noise level, otherwise 1. */
eqf_status eqf_weight_by_run(double *ratio, eqf_dataset *data, size_t field,
                             const eqf_difference_statistics *smoothest);

/* Sets the weights if the noise stddev grows as |value|^exponent; `exponent` is 0 for homoscedastic noise. */
eqf_status eqf_weight_by_level(double *exponent, eqf_dataset *data, size_t field,
                               const eqf_difference_statistics *differences);

/* Sets noise.correlation of the fields whose noise is autocorrelated in time. */
eqf_status eqf_estimate_noise_correlation(eqf_dataset *data);

/* Sets noise.correlation or noise.excess_ratio of a quantized field, whose errors are correlated on plateaus. Requires
 * that missing values have been imputed. */
eqf_status eqf_estimate_quantization_noise(eqf_dataset *data, size_t field);

/* Replaces each value of weight 0 with a Whittaker smoother estimate. */
eqf_status eqf_impute_missing_values(eqf_dataset *data, size_t field);

#endif
