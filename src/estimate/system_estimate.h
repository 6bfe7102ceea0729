/* One local estimate of a system without space axes, and the stages that improve it. */
#ifndef EQF_ESTIMATE_SYSTEM_ESTIMATE_H
#define EQF_ESTIMATE_SYSTEM_ESTIMATE_H

#include "estimate/scale_analysis.h"
#include "likelihood/square_root_filter.h"

typedef enum {
    /* Artificial process noise and a diffuse initial state keep the filter on the data however poor the model is, which
     * removes most local optima. The noise is estimated too, so it anneals as the fit improves. */
    EQF_CONTINUATION_STAGE,
    EQF_TRACKING_STAGE,     /* the same from an exact initial state: the likelihood of a chaotic system */
    EQF_OUTPUT_ERROR_STAGE, /* a free run of the drift */
    EQF_INPUT_NOISE_STAGE,  /* the same with the noise of the measured inputs as process noise */
    EQF_DIFFUSION_STAGE,    /* the model's own process noise, from a diffuse initial state */
} eqf_fit_stage;

/* A free run that amplifies an initial error by more than this is too nonlinear in the values to be a likelihood. */
static const double EQF_MAX_AMPLIFICATION = 1e3;
/* The relative error above which a free run no longer follows the data. */
static const double EQF_LOST_ERROR = 0.7;

typedef struct {
    const eqf_observation_model *model;
    const eqf_sample_range *ranges;
    size_t range_count;
    double *values; /* as eqf_square_root_filter lays them out */
    eqf_coordinate *coordinates;
    double *scales;                /* [state]: its typical variation */
    const double *initial_stddevs; /* [state], in the continuation */
    double relative_interval;      /* the sampling interval over the correlation time */
    bool is_free_run;              /* it ends in the output-error stage, even if the system is stochastic or chaotic */
    bool has_loose_tolerance;      /* every stage integrates as eqf_run_screening_stage does */
    bool starts_at_rest;           /* a delayed input is constant before the first sample, so no history is skipped */

    /* The result of the last stage. */
    eqf_fit_stage stage;
    double deviance, measurement_count, max_lag;
    double work; /* cumulative */
    /* The least `error` of one output, or 0. Process noise can absorb the measurement noise, so this bounds the
     * accuracy that the next stage needs. */
    double min_error;

    eqf_filter_trace trace;
    eqf_information information;
    double error;         /* the innovations' RMS over the data's standard deviation, as in validate */
    double misfit;        /* the estimated noise variance over the dataset's */
    double amplification; /* of an initial error by a free run: the larger of before and after the stage */
    double inflation;     /* of the variances, for correlated residuals */
    bool is_noise_like;
} eqf_system_estimate;

/* Offsets into `values`: the measurement noise, the process noise, and the initial state of a range. */
static inline size_t eqf_get_noise_index(const eqf_observation_model *model)
{
    return model->system->parameter_names.count;
}

static inline size_t eqf_get_process_noise_index(const eqf_observation_model *model)
{
    return eqf_get_noise_index(model) + model->output_count;
}

static inline size_t eqf_get_initial_index(const eqf_observation_model *model, size_t range)
{
    return eqf_get_process_noise_index(model) + model->system->state_count +
           range * eqf_count_local_values(model->system);
}

static inline size_t eqf_count_fitted_samples(const eqf_system_estimate *estimate)
{
    size_t count = 0;
    for (size_t k = 0; k < estimate->range_count; k++)
        count += eqf_count_range_samples(estimate->ranges[k]);
    return count;
}

/* An estimate whose parameters and their coordinates are left to the caller. `scales` is [state]. The initial state of
 * each range comes from the data, or from those scales. */
eqf_status eqf_create_scaled_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                      const eqf_sample_range *ranges, size_t range_count, const double *scales,
                                      double relative_interval, eqf_arena *arena);

/* The start of a free run of a system without parameters, whose scales are those of the measured fields. */
eqf_status eqf_create_measured_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                        const eqf_sample_range *ranges, size_t range_count, eqf_arena *arena);

/* From eqf_draw_initial_guess. The initial state of each range comes from the data, or from the hidden magnitudes. */
eqf_status eqf_create_system_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                      const eqf_sample_range *ranges, size_t range_count,
                                      const eqf_scale_analysis *analysis, size_t draw_index, const double *guesses,
                                      eqf_arena *arena);

/* A deep copy on other ranges. An initial state comes from `source` where that has passed the sample. */
eqf_status eqf_transfer_estimate(eqf_system_estimate *out, const eqf_system_estimate *source,
                                 const eqf_sample_range *ranges, size_t range_count, eqf_arena *arena);

/* The posterior of the estimate's stage. `filter` receives its context. */
eqf_posterior eqf_create_stage_posterior(eqf_square_root_filter *filter, const eqf_system_estimate *estimate,
                                         eqf_arena *arena);

/* Maximizes the posterior of `stage`, from the current values, and assesses the result. A numerical failure leaves the
 * deviance infinite, and is not an error. `is_exploratory` loosens the tolerances and limits the work. */
eqf_status eqf_run_fit_stage(eqf_system_estimate *estimate, eqf_fit_stage stage, bool is_exploratory, eqf_arena *arena);

/* A cheap stage that ranks a form among many: it stops when a step gains less than `tolerance` in the deviance, and
 * integrates only as accurately as the current residual requires. */
eqf_status eqf_run_screening_stage(eqf_system_estimate *estimate, eqf_fit_stage stage, size_t max_iterations,
                                   double tolerance, eqf_arena *arena);

/* The information at the current values, with the effort of eqf_run_screening_stage. */
eqf_status eqf_linearize_estimate(eqf_system_estimate *estimate, eqf_fit_stage stage, eqf_arena *arena);

/* A delay reads times before the first sample, of which nothing is known. Each range therefore starts `lag` into its
 * run, unless a hidden state is delayed or has an initial formula: the history is then taken as constant. */
eqf_status eqf_skip_unknown_history(eqf_system_estimate *estimate, double lag, eqf_arena *arena);

/* The continuation stage. Large gains can push a state out of its domain, so it retries a failure with less noise. */
eqf_status eqf_run_continuation(eqf_system_estimate *estimate, bool is_exploratory, eqf_arena *arena);

/* Whether only inputs are delayed, and each of those begins every run with a repeated value. */
bool eqf_can_start_at_rest(const eqf_observation_model *model);

/* The measurements less the values that were fitted to them, without the noise levels. */
double eqf_count_degrees_of_freedom(const eqf_system_estimate *estimate);

/* A few iterations of the output-error stage. The deviance is left infinite unless it is nearing `target_deviance`. */
eqf_status eqf_try_free_run(eqf_system_estimate *estimate, double target_deviance, eqf_arena *arena);

/* Runs the stages that end in the likelihood that suits the system: its diffusion if it has one, else the output error,
 * or the tracking filter where a free run is too sensitive to its initial state. */
eqf_status eqf_finish_estimate(eqf_system_estimate *estimate, bool is_exploratory, eqf_arena *arena);

/* Whether the process noise of a filter adds little to its innovations. */
bool eqf_has_noise_level_innovations(const eqf_system_estimate *estimate);

/* Orders two finished estimates of the same data. */
bool eqf_is_better_estimate(const eqf_system_estimate *a, const eqf_system_estimate *b);

#endif
