/* Intervals and scores of a predictive distribution at one point, from its samples. */
#ifndef EQF_SIMULATE_PREDICTIVE_INTERVAL_H
#define EQF_SIMULATE_PREDICTIVE_INTERVAL_H

#include "simulate/predictor.h"

/* The fewest samples whose extremes contain a further one with the probability `level`. */
static inline size_t eqf_count_required_samples(double level)
{
    return (size_t)ceil(2 / (1 - level) - 1 - 1e-6);
}

/* Writes the finite values of one point of `count` samples to `sorted`, and returns their number. */
size_t eqf_sort_sample_values(double *sorted, const eqf_prediction *samples, size_t count, size_t field, size_t point);

/* The central interval that contains a further sample with the probability `level`; NaN if `count` is 0. */
void eqf_compute_predictive_interval(double interval[2], const double *sorted, size_t count, double level);

/* The unbiased estimate of the continuous ranked probability score, E|X - y| - E|X - X'| / 2. For one sample, it is the
 * absolute error. */
double eqf_compute_crps(const double *sorted, size_t count, double measured);

/* The lower and upper ends of the interval at every point, from as many samples as the size of the problem allows. A
 * note of bounds[0] counts the samples that diverged. */
eqf_status eqf_predict_intervals(eqf_prediction bounds[2], double level, const eqf_predictor *predictor,
                                 const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena);

#endif
