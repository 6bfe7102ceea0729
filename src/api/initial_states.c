#include "api/initial_states.h"
#include "estimate/adjoint_fit.h"

/* For each sample, the continuation's filter costs state_count^4, and Fisher scoring of a free run state_count^3. */
enum { MAX_FILTERED_STATES = 12 };

bool eqf_has_unmeasured_state(const eqf_observation_model *model, int min_time_order)
{
    const eqf_state_space_model *system = model->system;
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (!state->is_algebraic &&
            (state->time_order >= min_time_order || state->initial ||
             eqf_find_measured_field(&system->signature, state->field, model->data) == model->data->field_count))
            return true;
    return system->has_delay;
}

void eqf_attach_signals(eqf_problem *problem, const eqf_observation_model *model, size_t run)
{
    size_t field_count = problem->signature.variables.field_count;
    for (size_t f = 0; f < field_count; f++)
        problem->fields[f].signal = model->signals[run * field_count + f];
}

/* The ranges are independent, so they are fitted in interleaved batches: batch b has the ranges b, b + batch_count, ...
 */
typedef struct {
    eqf_problem *const *problems;
    eqf_system_fit_options options;
    size_t batch_count;
    eqf_system_estimate first_batch;
    bool skips_continuation;
    /* NULL, or [range], with the posterior and the observations of its system. */
    eqf_matrix *factors;
    const eqf_equation_posterior *posterior;
    eqf_observation_model uncertain_model;
} batched_fit;

static eqf_status select_batch(eqf_system_fit_options *out, const batched_fit *fit, size_t batch, eqf_arena *arena)
{
    eqf_sample_range *ranges = NULL;
    *out = fit->options, out->range_count = 0;
    for (size_t k = batch; k < fit->options.range_count; k += fit->batch_count)
        EQF_PUSH(ranges, out->range_count, arena, fit->options.ranges[k]);
    out->ranges = ranges;
    return EQF_OK;
}

/* The information of the posterior's parameters and the initial states, at the estimate of the latter. */
static eqf_status evaluate_joint_information(eqf_information *out, const batched_fit *fit,
                                             const eqf_system_estimate *estimate, eqf_arena *arena)
{
    const eqf_observation_model *model = &fit->uncertain_model;
    const eqf_variables *variables = &estimate->model->system->signature.variables;
    size_t parameter_count = eqf_get_noise_index(model),
           count = eqf_get_initial_index(estimate->model, estimate->range_count);
    eqf_system_estimate joint;
    eqf_square_root_filter filter;
    EQF_TRY(eqf_create_scaled_estimate(&joint, model, estimate->ranges, estimate->range_count, estimate->scales,
                                       estimate->relative_interval, arena));
    memcpy(joint.values + parameter_count, estimate->values, count * sizeof *joint.values);
    memcpy(joint.coordinates + parameter_count, estimate->coordinates, count * sizeof *joint.coordinates);
    for (size_t j = 0; j < parameter_count; j++) {
        const eqf_model_parameter *parameter = &model->system->parameters[j];
        joint.values[j] = parameter->value;
        joint.coordinates[j] = (eqf_coordinate){.scale = parameter->standard_error};
    }
    for (size_t j = 0; j < model->output_count; j++) { /* a short range underestimates the noise */
        size_t field = eqf_find_string(variables->fields, variables->field_count,
                                       model->data->variables.fields[model->columns[j]]);
        joint.values[parameter_count + j] = fmax(joint.values[parameter_count + j], fit->posterior->noise[field]);
        joint.coordinates[parameter_count + j].is_fixed = true;
    }
    joint.is_free_run = true;
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, &joint, arena);
    return eqf_evaluate_likelihood(out, joint.values, &posterior, arena);
}

/* With the information F, the initial state x given the parameters p has the covariance inv(Fxx), and its mean moves by
 * -inv(Fxx) Fxp dp. A prior of each state's scale bounds what the range leaves undetermined. */
static eqf_status compute_initial_factor(eqf_matrix out, const batched_fit *fit, const eqf_system_estimate *estimate,
                                         eqf_matrix block, size_t group)
{
    EQF_SCRATCH(scratch);
    eqf_matrix parameter_factor = fit->posterior->parameter_factor;
    size_t n = out.row_count, first = eqf_get_initial_index(&fit->uncertain_model, 0);
    eqf_matrix precision = eqf_view_submatrix(block, first, first, n, n),
               covariance = eqf_view_submatrix(out, 0, parameter_factor.column_count, n, n);
    EQF_NEW_MATRIX(coupling, n, parameter_factor.column_count, scratch);
    for (size_t i = 0; i < n; i++)
        EQF_AT(precision, i, i) += pow(estimate->scales[i], -2);
    bool is_definite = eqf_invert_gram(covariance, precision);
    if (is_definite && parameter_factor.row_count) {
        eqf_multiply_matrices(coupling, 1, eqf_view_submatrix(block, first, 0, n, parameter_factor.row_count),
                              EQF_NO_TRANSPOSE, parameter_factor, EQF_NO_TRANSPOSE, 0);
        eqf_multiply_matrices(eqf_view_submatrix(out, 0, 0, n, coupling.column_count), -1, covariance, EQF_NO_TRANSPOSE,
                              coupling, EQF_NO_TRANSPOSE, 0);
    }
    is_definite = is_definite && eqf_factorize_cholesky(covariance);
    for (size_t i = 0; i < n; i++) {
        bool is_fixed = estimate->coordinates[eqf_get_initial_index(estimate->model, group) + i].is_fixed;
        for (size_t j = 0; j < n; j++)
            EQF_AT(covariance, i, j) =
                is_definite && !is_fixed && j <= i ? EQF_AT(covariance, i, j) * sqrt(estimate->inflation) : 0;
    }
    return EQF_OK;
}

/* The factors stay zero if the likelihood cannot be evaluated. */
static eqf_status store_initial_factors(const batched_fit *fit, size_t batch, const eqf_system_estimate *estimate)
{
    EQF_SCRATCH(scratch);
    eqf_information information;
    eqf_status status = evaluate_joint_information(&information, fit, estimate, scratch);
    for (size_t k = 0; status == EQF_OK && k < estimate->range_count; k++)
        EQF_TRY(compute_initial_factor(fit->factors[batch + k * fit->batch_count], fit, estimate,
                                       eqf_get_information_block(&information, k), k));
    return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
}

static void store_state(eqf_problem *problem, const eqf_observation_model *model, eqf_sample_range range,
                        const double *state, size_t stride)
{
    const eqf_state_variable *states = model->system->states;
    eqf_attach_signals(problem, model, range.run);
    problem->history_duration = model->data->runs[range.run].axes[0].coords[range.first] - problem->axes[0].coords[0];
    for (size_t i = 0; i < model->system->state_count; i++)
        *problem->fields[states[i].field].initial[states[i].time_order] = state[i * stride];
}

static eqf_status store_batch(const batched_fit *fit, size_t batch, const eqf_system_estimate *estimate)
{
    for (size_t k = 0, position = 0; k < estimate->range_count;
         position += eqf_count_range_samples(estimate->ranges[k++]))
        store_state(fit->problems[batch + k * fit->batch_count], estimate->model, estimate->ranges[k],
                    &EQF_AT(estimate->trace.states, 0, position), estimate->trace.states.stride);
    return fit->factors ? store_initial_factors(fit, batch, estimate) : EQF_OK;
}

/* Takes the scales, noise and interpolations of the first batch. It tries a free run from the first samples, which
 * costs a tenth of the continuation; then that; then its own multistart. */
static eqf_status fit_later_batch(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    const batched_fit *fit = context;
    eqf_system_fit_options options;
    eqf_system_estimate estimate;
    EQF_TRY(select_batch(&options, fit, index + 1, scratch));
    EQF_TRY(eqf_transfer_estimate(&estimate, &fit->first_batch, options.ranges, options.range_count, scratch));
    if (!fit->skips_continuation && estimate.is_free_run && fit->first_batch.is_noise_like) {
        EQF_TRY(eqf_run_fit_stage(&estimate, EQF_OUTPUT_ERROR_STAGE, false, scratch));
        if (estimate.is_noise_like)
            return store_batch(fit, index + 1, &estimate);
        EQF_TRY(eqf_transfer_estimate(&estimate, &fit->first_batch, options.ranges, options.range_count, scratch));
    }
    if (!fit->skips_continuation)
        EQF_TRY(eqf_run_continuation(&estimate, false, scratch));
    if (fit->skips_continuation || isfinite(estimate.deviance))
        EQF_TRY(eqf_finish_estimate(&estimate, false, scratch));
    if (!isfinite(estimate.deviance))
        EQF_TRY(eqf_fit_system(&estimate, fit->first_batch.model, &options, scratch));
    estimate.model = fit->first_batch.model; /* its signals outlive `scratch` */
    return store_batch(fit, index + 1, &estimate);
}

static eqf_status fit_batches(batched_fit *fit, const eqf_observation_model *model, eqf_arena *arena)
{
    enum { BATCH_SAMPLE_COUNT = 400 };
    eqf_system_fit_options options;
    size_t sample_count = 0;
    for (size_t k = 0; k < fit->options.range_count; k++)
        sample_count += eqf_count_range_samples(fit->options.ranges[k]);
    fit->options.is_local |= !eqf_has_unmeasured_state(model, EQF_MAX_TIME_ORDER);
    fit->batch_count = EQF_MIN(1 + sample_count / BATCH_SAMPLE_COUNT, fit->options.range_count);
    EQF_TRY(select_batch(&options, fit, 0, arena));
    fit->skips_continuation =
        options.is_free_run && model->system->state_count > MAX_FILTERED_STATES && !eqf_has_unmeasured_state(model, 1);
    if (fit->skips_continuation) {
        EQF_TRY(eqf_create_measured_estimate(&fit->first_batch, model, options.ranges, options.range_count, arena));
        EQF_TRY(eqf_finish_estimate(&fit->first_batch, false, arena));
    }
    if (!fit->skips_continuation || !isfinite(fit->first_batch.deviance))
        EQF_TRY(eqf_fit_system(&fit->first_batch, model, &options, arena));
    EQF_TRY(store_batch(fit, 0, &fit->first_batch));
    return eqf_run_parallel(fit->batch_count - 1, fit_later_batch, fit);
}

typedef struct {
    eqf_problem *const *problems;
    const eqf_observation_model *model;
    const eqf_sample_range *ranges;
} adjoint_fits;

static eqf_status fit_range_by_adjoint(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    const adjoint_fits *fits = context;
    EQF_NEW(double, state, fits->model->system->state_count, scratch);
    EQF_TRY(eqf_fit_state_by_adjoint(state, fits->model, fits->ranges[index]));
    store_state(fits->problems[index], fits->model, fits->ranges[index], state, 1);
    return EQF_OK;
}

eqf_status eqf_fit_initial_states(eqf_problem *const *problems, const eqf_observation_model *model,
                                  eqf_system_fit_options options, eqf_arena *arena)
{
    if (model->system->state_count > MAX_FILTERED_STATES && eqf_supports_adjoint_fit(model))
        return eqf_run_parallel(options.range_count, fit_range_by_adjoint,
                                &(adjoint_fits){problems, model, options.ranges});
    return fit_batches(&(batched_fit){problems, .options = options}, model, arena);
}

static eqf_status create_initial_factor(eqf_matrix *out, const eqf_equation_posterior *posterior, eqf_arena *arena)
{
    size_t state_count = posterior->system.state_count;
    return eqf_create_matrix(out, state_count, posterior->parameter_factor.column_count + state_count, arena);
}

eqf_status eqf_fit_initial_distributions(eqf_matrix *factors, eqf_problem *const *problems,
                                         const eqf_equation_posterior *posterior, const eqf_observation_model *model,
                                         eqf_system_fit_options options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    batched_fit fit = {problems, options, .factors = factors, .posterior = posterior};
    EQF_TRY(eqf_create_observation_model(&fit.uncertain_model, &posterior->system, model->data, scratch));
    for (size_t k = 0; k < options.range_count; k++)
        EQF_TRY(create_initial_factor(&factors[k], posterior, arena));
    return fit_batches(&fit, model, arena);
}

eqf_status eqf_create_measured_initial_factor(eqf_matrix *out, const eqf_equation_posterior *posterior,
                                              const eqf_state_space_model *system, eqf_arena *arena)
{
    EQF_TRY(create_initial_factor(out, posterior, arena));
    for (size_t i = 0; i < system->state_count; i++)
        if (!system->states[i].time_order && !system->states[i].is_algebraic)
            EQF_AT(*out, i, posterior->parameter_factor.column_count + i) = posterior->noise[system->states[i].field];
    return EQF_OK;
}
