/* Internals of the ODE likelihood: joint estimation of states and parameters against an exact solution. */
#ifndef EQF_LIKELIHOOD_TRAJECTORY_H
#define EQF_LIKELIHOOD_TRAJECTORY_H

#include "base/thresholds.h"
#include "likelihood/flow_map.h"
#include "likelihood/kalman.h"

/* Innovation statistics of one measured field. Variances are in the field's units, at weight 1. */
typedef struct {
    double count;
    double total_variance; /* of the innovations */
    double white_variance; /* from their first differences */
    bool is_noise_like;    /* set by the filter only */
} eqf_innovation_statistics;

/* State-trajectory estimate of one candidate. */
typedef struct {
    double **states;   /* [component][sample] */
    double *variances; /* [equation]: the noise variance that weights this fit */
    eqf_innovation_statistics *innovations;
    size_t substep_count, implicit_substep_count; /* the second is 0 until an interval is stiff */
    size_t pass_count, update_count, rejected_update_count;
    double process_noise_ratio; /* process noise variance per step / measurement noise variance */
    double deviance; /* -2 log p(y | parameters) in the last filter pass, with the initial states integrated out */
    double update_mean_square; /* mean square of the last state update / noise variance */
    /* The last filter pass; valid until its arena is released. */
    eqf_kalman_filter filter;
    double *samples, *rows;
} eqf_state_estimate;

typedef struct {
    const eqf_dataset *data;
    eqf_timeline timeline;
    size_t equation_count, state_dimension, *fields,
        *noise_state_index;    /* noise_state_index: the augmented AR(1) noise state, or SIZE_MAX */
    double **reference_states; /* [component][sample]: states estimated directly from the data */
    double *state_scales;      /* [component] */
    double *signal_variances;  /* [equation]: variance about each run's mean */
    double *variances;         /* [equation]: the noise variance used to score all candidates */
    bool has_process_noise;

} eqf_trajectory_context;

/* Linearizes the candidate at its state estimate; fills the normal equations and the innovation statistics. */
eqf_status eqf_run_kalman_filter(eqf_normal_equations *out, const eqf_trajectory_context *self,
                                 const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                 eqf_arena *arena);

/* Computes the innovation statistics after `step`, and the state changes as updates[component][sample]. */
eqf_status eqf_run_kalman_smoother(double *const *updates, const eqf_trajectory_context *self,
                                   eqf_state_estimate *estimate, const double *step);

#endif
