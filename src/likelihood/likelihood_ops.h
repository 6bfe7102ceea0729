/* The likelihood of a state-space model, as a function of one vector of values. */
#ifndef EQF_LIKELIHOOD_LIKELIHOOD_OPS_H
#define EQF_LIKELIHOOD_LIKELIHOOD_OPS_H

#include "optimize/fisher_scoring.h"

typedef struct {
    const char *name;
    /* Fills a zeroed `out` with -2 log L, including its constants, and half its gradient and Fisher matrix.
     * `increments` has a finite-difference step for each value, or 0 where the value is fixed. */
    eqf_status (*evaluate)(void *context, eqf_information *out, const double *values, const double *increments);
} eqf_likelihood_ops;

/* The shared values begin with the model's parameters. A group is an independent run, and its local values describe
 * its initial condition. */
typedef struct {
    const eqf_likelihood_ops *ops;
    void *context;
    eqf_parameter_layout layout;
} eqf_model_likelihood;

#endif
