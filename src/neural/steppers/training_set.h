/* Training set of a time-stepper: the dataset smoothed, decimated where oversampled, and standardized. */
#ifndef EQF_NEURAL_STEPPERS_TRAINING_SET_H
#define EQF_NEURAL_STEPPERS_TRAINING_SET_H

#include "data/spline_smoother.h"
#include "neural/steppers/batch.h"

typedef struct {
    eqf_trajectory_data
        smoothed; /* smoothed values at every time; first member, so that a window's pointer can be cast back */
    size_t run;   /* index in the dataset */
    const double **time_derivatives; /* [state][time][grid index], also smoothed */
    size_t *time_indices;            /* time indices retained by decimation, and their times */
    double *times;
    size_t snapshot_count;
} eqf_training_trajectory;

typedef struct {
    const eqf_dataset *data;
    size_t *columns; /* the dataset's field for each of the stepper's fields and inputs */
    eqf_training_trajectory *trajectories;
    size_t trajectory_count;
    double step; /* nominal interval between retained snapshots */
    /* RMS smoothing residual of the fields, in standard deviations. Unlike noise.sigma, it is near 0 for clean data
     * that is sampled coarsely. */
    double relative_noise;
} eqf_training_set;

/* `stepper` must have its model_type, time_order and space_order. Also sets its names, scales, pairs and step. */
eqf_status eqf_create_training_set(eqf_training_set *out, eqf_neural_dynamics *stepper, const eqf_dataset *data,
                                   eqf_spline_smoother *smoother, eqf_arena *arena);

/* Smoothed states and inputs of one run. `columns` is as in eqf_training_set. */
eqf_status eqf_smooth_trajectory(eqf_trajectory_data *out, const eqf_neural_dynamics *stepper, const eqf_dataset *data,
                                 const size_t *columns, eqf_spline_smoother *smoother, size_t run, eqf_arena *arena);

/* Measured state and its weight at a retained snapshot and grid index. Averages in the residuals of decimated
 * snapshots. An unmeasured time derivative comes from the smoother, with a low weight. */
double eqf_get_measured_state(double *weight, const eqf_training_set *training_set, const eqf_neural_dynamics *stepper,
                              const eqf_training_trajectory *trajectory, size_t state, size_t snapshot,
                              size_t grid_index);

#endif
