/* Estimates the parameters of a PDE by shooting: a multistart, mesh refinement, and then all values together. */
#ifndef EQF_ESTIMATE_SHOOTING_FIT_H
#define EQF_ESTIMATE_SHOOTING_FIT_H

#include "estimate/scale_analysis.h"
#include "likelihood/shooting.h"

/* With fewer positions along an axis than the first count, the weak form's quadrature is too coarse to trust, and a
 * snapshot is too coarse to serve as an initial condition. Up to the second count, along a single axis, shooting
 * retries a result that leaves more than noise. */
enum { EQF_MIN_DENSE_SENSORS = 16, EQF_MAX_SHOOTING_SENSORS = 32 };

/* It holds pointers to itself, so it must not be moved. */
typedef struct {
    eqf_shooting_problem problem;
    eqf_scale_analysis analysis;
    eqf_posterior posterior;
    double *values; /* the parameters, and then each segment's local values */
    size_t value_count, max_iterations;
    eqf_information information;
    double refinement;     /* of the mesh */
    double residual_count; /* at the inner sensors */
    double inflation;      /* of the parameters' variances, for correlated residuals */
    double error, misfit;  /* as in eqf_system_estimate, over the inner sensors */
    bool is_noise_like;
    /* From eqf_compute_shooting_score: the values that the data determine, and the deviance at the unbiased variances.
     */
    double effective_count, unbiased_deviance;
    eqf_arena *arena;
} eqf_shooting_estimate;

/* The fewest samples along a space axis that `system` differentiates, in any run; SIZE_MAX if there is no such axis. */
size_t eqf_count_sensors(const eqf_state_space_model *system, const eqf_dataset *data);

/* Whether some space axis has few positions, yet one between its ends, and a snapshot is small enough for shooting. */
bool eqf_has_few_sensors(const eqf_dataset *data);

/* Whether the residuals of the last evaluation are small enough that no other optimum need be sought. */
bool eqf_is_near_data(const eqf_shooting_problem *problem);

typedef struct {
    bool is_local; /* one initial guess and few iterations; an ill-posed result is an error */
    /* NULL, or the estimate of another model on the same data, which gives the mesh and the first local values. */
    const eqf_shooting_estimate *warm_start;
} eqf_shooting_options;

/* The values of system->parameters are the first initial guess, where they are not NaN. */
eqf_status eqf_estimate_by_shooting(eqf_shooting_estimate *out, const eqf_state_space_model *system,
                                    const eqf_dataset *data, eqf_shooting_options options, eqf_arena *arena);

/* eqf_reduce_shooting_information for a system that, at the values of its parameters, is the model of `estimate`. */
eqf_status eqf_linearize_by_shooting(eqf_matrix *out, const eqf_state_space_model *system,
                                     const eqf_shooting_estimate *estimate, eqf_arena *arena);

#endif
