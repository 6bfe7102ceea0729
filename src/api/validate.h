/* The definition of eqf_validation: simulated values and residual statistics. */
#ifndef EQF_API_VALIDATE_H
#define EQF_API_VALIDATE_H

#include "api/initial_states.h"
#include "api/load_predictor.h"
#include "api/validate_ensemble.h"

#include <eqfind/validate.h>

typedef struct {
    /* [dataset field][sample], in the layout of the run's values; NULL for a field that is not predicted */
    double **simulated; /* NaN where it is the history of a delay equation, which the data give */
    double **hidden;    /* [model field][sample], without space axes; NULL for a field that has a column */
    size_t *segment_starts, segment_count; /* the first time index of each segment, beginning with 0 */
    double error;
} eqf_validated_run;

typedef struct {
    bool is_predicted;
    double error, baseline_error;
    double residual, noise;                    /* root mean squares, in the field's unit */
    double propagated_noise;                   /* RMS effect of initial and boundary noise on the simulation, or 0 */
    double correlation;                        /* lag-1 autocorrelation of the residual */
    double innovation_error, innovation_ratio; /* of a stochastic model, as in eqf_validation */
    double distribution_distance,
        distribution_threshold; /* see eqf_compare_distributions; over the standard deviation */
    bool is_noise_like;
} eqf_validated_field;

/* The error over samples whose lead time lies between the previous bin's `time` and this one's. */
typedef struct {
    double time, error, baseline_error;
} eqf_lead_time_bin;

struct eqf_validation {
    eqf_arena arena;
    const eqf_dataset *data;
    eqf_loaded_model loaded_model;
    size_t boundary_width[EQF_MAX_AXES]; /* prescribed samples at each boundary, which are not scored */
    eqf_validated_run *runs;             /* [dataset run] */
    eqf_validated_field *fields;         /* [dataset field] */
    eqf_lead_time_bin *error_growth;
    size_t bin_count;
    double error, baseline_error; /* the baseline predicts each grid point's mean over the segment */
    double noise;                 /* the relative error due to measurement noise alone */
    double solver_error;          /* the predictor's error estimate, or NaN */
    double horizon;               /* the duration of a segment; 0 for whole runs */
    double lyapunov;              /* the largest Lyapunov exponent if the model is chaotic, else 0 */
    /* Of a stochastic model, else NaN: the relative error of the filter's one-step predictions, and the RMS of its
     * innovations over their predicted standard deviations. */
    double innovation_error, innovation_ratio;
    eqf_ensemble ensemble; /* of a stochastic model, if `draws_ensemble`; else its paths are NULL */
    bool draws_ensemble;
    bool amplifies_noise; /* the horizon is limited by the growth of initial and boundary noise */
    bool is_noise_like, is_unconverged;
    eqf_strings notes;
};

/* eqf_validate without the sample paths of a stochastic model, which cost more than the rest. */
eqf_status eqf_validate_without_ensemble(eqf_validation **out, const eqf_dataset *data,
                                         const eqf_validate_options *options);

/* Simulates and scores a loaded model whose predictor has a graph. */
eqf_status eqf_validate_on_graph(eqf_validation *result, const eqf_validate_options *options);

/* The end of the segment whose first scored sample is `start`. */
size_t eqf_find_segment_end(eqf_axis times, size_t start, double horizon);

/* Computes all statistics from the simulated values and the segment indices. */
eqf_status eqf_score_validation(eqf_validation *validation);

/* For a stochastic model: scores the one-step predictions, bases `is_noise_like` on them, and replaces the hidden
 * states of the drift by the filtered ones. `seed` is that of the ensemble. */
eqf_status eqf_score_innovations(eqf_validation *validation, const eqf_observation_model *observations, uint64_t seed);

/* For a map whose states are all measured. The error of a wrong model follows its dynamics, and noise does not. So this
 * tests whether the residual correlates with the map's image of the previous residual. */
eqf_status eqf_test_map_residuals(bool *is_noise_like, const eqf_validation *validation,
                                  const eqf_observation_model *observations);

/* A sentence on the distribution of `field`, for a validation with an ensemble. */
const char *eqf_describe_distribution(const eqf_validation *validation, size_t field, eqf_arena *arena);

#endif
