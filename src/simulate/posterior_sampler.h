/* Draws from the predictive distribution of equations: normal parameters and initial states, sample paths of the
 * process noise, and normal measurement noise. */
#ifndef EQF_SIMULATE_POSTERIOR_SAMPLER_H
#define EQF_SIMULATE_POSTERIOR_SAMPLER_H

#include "simulate/predictor.h"
#include "table/graph.h"

/* A caller copies it, and sets what the data say about one problem. A zeroed matrix or NULL means no uncertainty. */
typedef struct {
    eqf_state_space_model system; /* the uncertain parameters are symbols, and their values are the means */
    const eqf_graph *graph;       /* couples the nodes of each problem, or NULL */
    bool lacks_correlation;       /* see eqf_uncertain_model */
    /* With a standard normal vector z, a draw adds parameter_factor z to the parameters, and initial_factor z to the
     * initial states of a problem without space axes. The latter has a further column for each state. */
    eqf_matrix parameter_factor, initial_factor;
    /* These are [field of the problem]. */
    const double *initial_errors; /* with space axes: the RMS error of the initial profile */
    const double *noise;          /* the standard deviation of a measurement of weight 1 */
    const float *const *weights;  /* [field][sample], with NULL where they are all 1 */
    /* For a PDE whose profiles and boundary values were estimated by shooting: only noise is added to this. */
    const eqf_prediction *fixed_prediction;
} eqf_equation_posterior;

/* `signature` is that of the problems, and `data` and `setup` are as for eqf_create_state_space_model. The noise is the
 * model's, or 0. */
eqf_status eqf_create_equation_posterior(eqf_equation_posterior *out, const eqf_model *model,
                                         const eqf_signature *signature, const eqf_dataset *data, const json_t *setup,
                                         eqf_arena *arena);

/* A predictor that has only draw_samples. `posterior` must outlive it. */
eqf_predictor eqf_create_posterior_sampler(const eqf_equation_posterior *posterior, const eqf_signature *signature);

#endif
