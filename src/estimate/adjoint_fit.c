/* Each output has its own residual variance, as in the filter's likelihood. With s the mean squared residual of an
 * output over its noise variance, the cost is the geometric mean of 1 + s. */
#include "estimate/adjoint_fit.h"
#include "integrate/flow_adjoint.h"
#include "optimize/gradient_methods.h"

enum { MAX_ITERATIONS = 200, MIN_WINDOW_LENGTH = 8, MAX_STALLED_ITERATIONS = 3 };
/* An iteration is stalled if it reduces the cost by less than this fraction: in the last window, and before it. */
static const double FINAL_TOLERANCE = 1e-4, WINDOW_TOLERANCE = 1e-3;
/* A window ends where a residual exceeds this multiple of the noise. */
static const double MAX_WINDOW_RESIDUAL = 5;

typedef struct {
    eqf_system_estimate guess; /* the first samples, the scales and the noise */
    eqf_flow *flow;
    eqf_flow_adjoint *adjoint;
    eqf_matrix residuals; /* [sample of the window][output], weighted and over the noise */
    double *outputs, *sums_of_squares;
    double previous_cost, tolerance;
    size_t stalled_count;
} adjoint_fit;

static double get_noise(const adjoint_fit *fit, size_t output)
{
    return fit->guess.values[eqf_get_noise_index(fit->guess.model) + output];
}

/* The optimizer's parameters are the changes of the state from the guess, over its scales. */
static double get_initial_value(const adjoint_fit *fit, const double *parameters, size_t state)
{
    return fit->guess.values[eqf_get_initial_index(fit->guess.model, 0) + state] +
           parameters[state] * fit->guess.scales[state];
}

static double get_root_weight(const adjoint_fit *fit, size_t sample, size_t output)
{
    const eqf_observation_model *model = fit->guess.model;
    return sqrt(eqf_get_weight(&model->data->runs[fit->guess.ranges->run], model->columns[output],
                               fit->guess.ranges->first + sample)) /
           get_noise(fit, output);
}

/* Fills the residuals of the window, or stops after one that exceeds `max_residual`. Counts the samples. */
static eqf_status solve_window(size_t *sample_count, adjoint_fit *fit, const double *parameters, double max_residual)
{
    const eqf_observation_model *model = fit->guess.model;
    eqf_sample_range range = *fit->guess.ranges;
    const eqf_run *run = &model->data->runs[range.run];
    eqf_axis times = {run->axes[0].coords + range.first, fit->residuals.row_count};
    size_t lanes = fit->flow->lane_count;
    bool has_departed = false;
    *sample_count = 0;
    for (size_t i = 0; i < model->system->state_count * lanes; i++)
        eqf_get_flow_state(fit->flow)[i] = get_initial_value(fit, parameters, i / lanes);
    EQF_TRY(eqf_start_flow(fit->flow, times,
                           model->signals + range.run * model->system->signature.variables.field_count, false));
    eqf_start_recording(fit->adjoint);
    for (size_t i = 0; i < times.count && !has_departed; i++) {
        if (i)
            EQF_TRY(eqf_advance_flow(fit->flow, times.coords[i]));
        EQF_TRY(eqf_record_sample(fit->adjoint));
        eqf_evaluate_flow_outputs(fit->outputs, fit->flow, false);
        *sample_count = i + 1;
        for (size_t j = 0; j < model->output_count; j++) {
            double weight = get_root_weight(fit, i, j),
                   residual = EQF_AT(fit->residuals, i, j) =
                       weight > 0 ? weight * (fit->outputs[j * lanes] - run->values[model->columns[j]][range.first + i])
                                  : 0;
            has_departed |= fabs(residual) > max_residual;
        }
    }
    return EQF_OK;
}

static eqf_status evaluate_cost(void *context, double *cost, double *gradient, const double *parameters)
{
    adjoint_fit *fit = context;
    eqf_matrix residuals = fit->residuals;
    size_t sample_count;
    double output_count = (double)residuals.column_count, log_sum = 0;
    EQF_TRY(solve_window(&sample_count, fit, parameters, INFINITY));
    for (size_t j = 0; j < residuals.column_count; j++)
        fit->sums_of_squares[j] = (double)sample_count;
    for (size_t i = 0; i < sample_count; i++)
        for (size_t j = 0; j < residuals.column_count; j++)
            fit->sums_of_squares[j] += EQF_AT(residuals, i, j) * EQF_AT(residuals, i, j);
    for (size_t j = 0; j < residuals.column_count; j++)
        log_sum += log(fit->sums_of_squares[j] / (double)sample_count);
    if (!isfinite(*cost = exp(log_sum / output_count)))
        return EQF_FAIL(EQF_NUMERICAL, "the residuals of the first %zu samples are not finite", sample_count);
    for (size_t i = 0; i < sample_count; i++)
        for (size_t j = 0; j < residuals.column_count; j++)
            EQF_AT(residuals, i, j) *=
                2 * *cost * get_root_weight(fit, i, j) / (output_count * fit->sums_of_squares[j]);
    EQF_TRY(eqf_solve_adjoint(gradient, fit->adjoint, residuals));
    for (size_t i = 0, first = eqf_get_initial_index(fit->guess.model, 0); i < fit->guess.model->system->state_count;
         i++)
        gradient[i] *= fit->guess.coordinates[first + i].is_fixed ? 0 : fit->guess.scales[i];
    return eqf_check_cancellation();
}

/* One short step does not show that L-BFGS has converged. */
static bool should_continue(void *context, const double *parameters, double cost, size_t iteration_count)
{
    adjoint_fit *fit = context;
    (void)parameters;
    bool is_stalled = iteration_count > 1 && fit->previous_cost - cost < fit->tolerance * cost;
    fit->stalled_count = is_stalled ? fit->stalled_count + 1 : 0, fit->previous_cost = cost;
    return fit->stalled_count < MAX_STALLED_ITERATIONS;
}

/* Each window ends where the solution of the last fit leaves the data, which avoids local minima in the phase. */
static eqf_status fit_growing_windows(double *parameters, adjoint_fit *fit)
{
    size_t sample_count = fit->residuals.row_count, followed_count;
    eqf_objective objective = {fit->guess.model->system->state_count, evaluate_cost, fit};
    eqf_optimizer_options options = {MAX_ITERATIONS, -1, .callback = should_continue, .callback_context = fit};
    for (size_t length = MIN_WINDOW_LENGTH / 2;;) {
        fit->residuals.row_count = sample_count;
        eqf_status status = solve_window(&followed_count, fit, parameters, MAX_WINDOW_RESIDUAL);
        if (status != EQF_NUMERICAL)
            EQF_TRY(status);
        fit->residuals.row_count = length = EQF_MIN(EQF_MAX(followed_count, 2 * length), sample_count);
        fit->tolerance = length == sample_count ? FINAL_TOLERANCE : WINDOW_TOLERANCE;
        EQF_TRY(eqf_run_lbfgs(NULL, parameters, &objective, &options));
        if (length == sample_count)
            return EQF_OK;
    }
}

bool eqf_supports_adjoint_fit(const eqf_observation_model *model)
{
    const eqf_state_space_model *system = model->system;
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (state->is_algebraic || state->initial ||
            eqf_find_measured_field(&system->signature, state->field, model->data) == model->data->field_count)
            return false;
    return !system->has_delay;
}

eqf_status eqf_fit_state_by_adjoint(double *state, const eqf_observation_model *model, eqf_sample_range range)
{
    EQF_SCRATCH(scratch);
    const eqf_state_space_model *system = model->system;
    adjoint_fit fit = {0};
    eqf_square_root_filter filter;
    EQF_TRY(eqf_create_measured_estimate(&fit.guess, model, &range, 1, scratch));
    eqf_create_stage_posterior(&filter, &fit.guess, scratch); /* for its tolerance */
    eqf_flow_options options = {1, .outputs = model->outputs, .output_count = model->output_count,
                                .min_scales = fit.guess.scales, .integrator = {filter.tolerance}};
    EQF_TRY(eqf_create_flow(&fit.flow, system, &options, scratch));
    EQF_TRY(eqf_create_flow_adjoint(&fit.adjoint, fit.flow, scratch));
    EQF_TRY(eqf_create_matrix(&fit.residuals, range.end - range.first, model->output_count, scratch));
    EQF_ALLOC(fit.outputs, model->output_count * fit.flow->lane_count, scratch);
    EQF_ALLOC(fit.sums_of_squares, model->output_count, scratch);
    EQF_NEW(double, parameters, system->state_count, scratch);
    EQF_TRY(fit_growing_windows(parameters, &fit));
    for (size_t i = 0; i < system->state_count; i++)
        state[i] = get_initial_value(&fit, parameters, i);
    return EQF_OK;
}
