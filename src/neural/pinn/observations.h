/* One run's observations as training targets. */
#ifndef EQF_NEURAL_PINN_OBSERVATIONS_H
#define EQF_NEURAL_PINN_OBSERVATIONS_H

#include "data/spline_smoother.h"
#include "neural/pinn/scale_estimation.h"

/* A quantity that was measured, or estimated from measurements. */
typedef struct {
    const eqf_expr *formula;      /* in the network's outputs */
    size_t column;                /* field index in the dataset */
    const double *raw, *smoothed; /* [sample]; the same array if it needs no smoothing */
    double weight;
} eqf_observable;

typedef struct {
    const eqf_dataset *data;
    const eqf_run *run;
    const eqf_pinn_equations *equations;
    eqf_problem problem; /* only the run's grid and inputs are set */
    eqf_observable *observables;
    size_t observable_count;
    double noise;    /* of the raw values, relative to the fields' standard deviations */
    double leverage; /* fraction of the noise variance that remains in the smoothed values */
} eqf_observations;

/* Collects the fields of `equations` that the data contains. If smoother is NULL, only raw values are used. */
eqf_status eqf_create_observations(eqf_observations *out, const eqf_pinn_equations *equations, const eqf_dataset *data,
                                   size_t run, eqf_spline_smoother *smoother, eqf_arena *arena);
/* Adds the smoother's first derivatives of the measured outputs. */
eqf_status eqf_add_derivative_observations(eqf_observations *observations, eqf_spline_smoother *smoother,
                                           const eqf_problem_scales *scales, eqf_arena *arena);

/* An unmeasured output gets center 1 and scale 1. */
eqf_status eqf_estimate_observation_scales(eqf_problem_scales *out, const eqf_observations *observations,
                                           eqf_spline_smoother *smoother, eqf_arena *arena);

/* The samples in [start_time, end_time]. If they fit in row_count rows, the set contains all raw values; otherwise it
 * samples the smoothed ones. effective_count receives the equivalent number of raw samples, 0 if there are none. */
eqf_status eqf_create_observation_set(eqf_collocation_set *out, double *effective_count,
                                      const eqf_observations *observations, const eqf_ansatz *ansatz, double start_time,
                                      double end_time, size_t row_count, eqf_arena *arena);

#endif
