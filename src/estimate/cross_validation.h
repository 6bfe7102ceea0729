/* Blocked cross-validation of the simulation error of a system without space axes. */
#ifndef EQF_ESTIMATE_CROSS_VALIDATION_H
#define EQF_ESTIMATE_CROSS_VALIDATION_H

#include "estimate/system_estimate.h"

/* Each range gives a few blocks to each fold. An error is the mean over the outputs of the mean squared error,
 * relative to the output's variance. */
typedef struct {
    double error, standard_error; /* over the folds; the error is infinite if a simulation failed */
    double null_error;            /* the lower of the errors of white noise and of a random walk */
} eqf_cross_validation;

/* Refits a free-run estimate without each fold in turn, and scores its simulation on that fold. Its ranges must have
 * stride 1. */
eqf_status eqf_cross_validate(eqf_cross_validation *out, const eqf_system_estimate *estimate);

#endif
