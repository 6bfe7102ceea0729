/* Tests whether a series of residuals passes as measurement noise. */
#ifndef EQF_LIKELIHOOD_RESIDUAL_TEST_H
#define EQF_LIKELIHOOD_RESIDUAL_TEST_H

#include "data/dataset.h"

typedef struct {
    size_t count;
    double rms;
    /* The Box-Pierce test finds no autocorrelation, or none beyond the AR(1) coefficient that was given. */
    bool is_white;
    /* The integrated autocorrelation time, at least 1: the variance of a mean over that of independent values. */
    double correlation_time;
    double p_value; /* of the test for whiteness */
} eqf_residual_statistics;

/* In both functions, NaN marks a missing value. */
double eqf_compute_rms(const double *residuals, size_t count);
eqf_status eqf_analyze_residuals(eqf_residual_statistics *out, const double *residuals, size_t count,
                                 double correlation);

/* Whether residuals of this standard deviation, at weight 1, are no larger than the field's noise. The estimate of that
 * from differences is too large where samples are coarse, so this bounds the residuals but does not show them white. */
bool eqf_is_within_noise(double stddev, size_t count, const eqf_field *field);

/* The residual test: they are white and within the noise, or below the discretization error. Quantization error is not
 * white, since it is constant while the field is. */
bool eqf_passes_as_noise(double stddev, const eqf_residual_statistics *statistics, const eqf_field *field);

/* The sample count to test one of `field_count` fields with. Above 12 fields it is reduced, which widens the tolerance
 * to the largest sampling error among that many noise estimates (a Bonferroni correction). */
size_t eqf_correct_for_multiple_tests(size_t count, size_t field_count);
/* Applies that correction to `count`, and to `is_white`. */
void eqf_correct_residual_statistics(eqf_residual_statistics *statistics, size_t field_count);

#endif
