/* Gradient-based optimizers, for problems too large for Levenberg-Marquardt. */
#ifndef EQF_OPTIMIZE_GRADIENT_METHODS_H
#define EQF_OPTIMIZE_GRADIENT_METHODS_H

#include "optimize/levenberg_marquardt.h"

typedef struct {
    size_t parameter_count;
    /* Writes the cost and the full gradient. For Adam, each call may sample a new batch. */
    eqf_status (*evaluate)(void *context, double *cost, double *gradient, const double *parameters);
    void *context;
} eqf_objective;

/* Limited-memory BFGS. The cost never increases. `out` may be NULL. */
eqf_status eqf_run_lbfgs(eqf_optimizer_result *out, double *parameters, const eqf_objective *objective,
                         const eqf_optimizer_options *options);

/* Adam with cosine decay of `learning_rate` over options->max_iterations; the tolerance is ignored. Returns the last
 * iterate at max_iterations, and otherwise the one with the lowest moving-average cost. */
eqf_status eqf_run_adam(eqf_optimizer_result *out, double *parameters, const eqf_objective *objective,
                        double learning_rate, const eqf_optimizer_options *options);

#endif
