/* The likelihood of a state-space model without space axes, by a square-root extended Kalman filter.
 *
 *     -2 log L = sum over the measurements of  e^2 / s + log(2 pi s),
 *
 * with the innovation e and its variance s. Without process noise and initial covariance, it is the output-error
 * likelihood. likelihood/kalman.h differs by linearizing at a stored trajectory, which takes hundreds of dictionary
 * columns at once but needs every state measured; this filter linearizes as it goes. */
#ifndef EQF_LIKELIHOOD_SQUARE_ROOT_FILTER_H
#define EQF_LIKELIHOOD_SQUARE_ROOT_FILTER_H

#include "integrate/flow.h"
#include "likelihood/likelihood_ops.h"

/* The samples first, first + stride, ... before `end` of one run. Each range has its own initial state. */
typedef struct {
    size_t run, first, end, stride;
} eqf_sample_range;

static inline size_t eqf_count_range_samples(eqf_sample_range range)
{
    return (range.end - range.first + range.stride - 1) / range.stride;
}

/* A system paired with measurements. An output is a field that is simulated and has a column. */
typedef struct {
    const eqf_state_space_model *system;
    const eqf_dataset *data;
    const eqf_state_space_model *noisy_input_system; /* the same with its inputs' noise as a diffusion; NULL if none */
    size_t output_count, *columns;
    const eqf_expr **outputs;
    eqf_interpolation *interpolations; /* [field] */
    eqf_piecewise_polynomial *signals; /* [run][field]: the inputs, and the measured history if the system has delays */
} eqf_observation_model;

/* A column is held if it varies, but most of its samples repeat the previous one. Otherwise it is smooth. */
eqf_interpolation eqf_guess_interpolation(const eqf_dataset *data, size_t column);

/* An input without a stored interpolation gets the guessed one. */
eqf_status eqf_create_observation_model(eqf_observation_model *out, const eqf_state_space_model *system,
                                        const eqf_dataset *data, eqf_arena *arena);

/* A copy in which one input has another interpolation. */
eqf_status eqf_change_interpolation(eqf_observation_model *out, const eqf_observation_model *model, size_t field,
                                    eqf_interpolation interpolation, eqf_arena *arena);

/* What lane 0 sees, with the ranges end to end. A missing measurement has a NaN residual. */
typedef struct {
    eqf_matrix states;       /* [state][sample], after the measurement */
    eqf_matrix innovations;  /* [output][sample]: the prediction less the measurement */
    eqf_matrix residuals;    /* the same over its standard deviation */
    eqf_matrix state_errors; /* [state][sample]: standard errors, if the filter has `covariances` */
} eqf_filter_trace;

/* The values are the parameters; each output's noise (standard deviation); each state's artificial process noise per
 * sample, which adds to the model's diffusion; and then the local values of each range: its initial state and, if the
 * system has delays, each state's history modes. Those correct the measured history before the range, and have the
 * prior that its samples give them. */
typedef struct {
    const eqf_observation_model *model;
    const eqf_sample_range *ranges;
    size_t range_count;
    const double *initial_stddevs; /* [state], or NULL if the initial state is exact */
    bool ignores_diffusion, has_input_noise;
    const double *min_scales; /* [state], as in eqf_vector_field */
    double tolerance;
    double max_cost_per_sample; /* in right-hand-side evaluations; it may also grow only a few times from one evaluation
                                   to the next */
    const eqf_integrator_ops *explicit_method;
    eqf_filter_trace *trace; /* filled if not NULL; an evaluation that repeats the last one leaves it as it is */

    const eqf_information *covariances; /* NULL, or for each range that of its values, in place of its information */

    /* Set by each evaluation. */
    double max_lag, work; /* the work is cumulative, and counts vector operations roughly */
    struct eqf_filter_workspace *workspace;
    eqf_arena *arena;
} eqf_square_root_filter;

static inline size_t eqf_count_local_values(const eqf_state_space_model *system)
{
    return system->state_count * (system->has_delay ? 1 + EQF_HISTORY_MODE_COUNT : 1);
}

/* The filter must outlive the likelihood. The first evaluation fixes which values are free, and allocates in `arena`.
 */
eqf_model_likelihood eqf_create_filter_likelihood(eqf_square_root_filter *filter, eqf_arena *arena);

eqf_status eqf_create_filter_trace(eqf_filter_trace *out, const eqf_square_root_filter *filter, eqf_arena *arena);

#endif
