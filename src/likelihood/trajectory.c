/* ODE likelihood: the distance from the data to the nearest exact solution. */
#include "likelihood/trajectory.h"

/* A state update above this fraction of the signal stddev invalidates the linearization, and is rejected. */
static const double MAX_RELATIVE_UPDATE = 0.5;
/* process_noise_ratio: its initial value, its factor per accepted state update, and the value that ends the fit. */
static const double INITIAL_PROCESS_NOISE = 0.03, PROCESS_NOISE_DECAY = 0.1, MIN_PROCESS_NOISE = 1e-7;
enum { MAX_REJECTED_UPDATES = 4, MAX_ITERATIONS = 8, MAX_STATE_UPDATES = 20 };

static const eqf_noise *get_field_noise(const eqf_trajectory_context *self, size_t equation_index)
{
    return &self->data->fields[self->fields[equation_index]].noise;
}

/* Kinetics may blow up from a concentration that noise has made negative. Reflecting it changes only the point of
 * linearization. */
static void reflect_negative_states(double *states, size_t count, const eqf_field *field)
{
    for (size_t i = 0; eqf_is_nonnegative_field(field) && i < count; i++)
        states[i] = fabs(states[i]);
}

static eqf_status initialize_states(void **states, const eqf_likelihood *likelihood, const eqf_candidate *candidate,
                                    const void *warm_start, eqf_arena *arena)
{
    const eqf_trajectory_context *self = likelihood->context;
    const eqf_state_estimate *source = warm_start;
    for (size_t e = 0; e < candidate->equation_count; e++)
        if (candidate->equation_count != self->equation_count || candidate->equations[e].field != self->fields[e] ||
            eqf_get_state_dimension(candidate) != self->state_dimension)
            return EQF_FAIL(EQF_NUMERICAL,
                            "candidate has equation_count = %zu and state_dimension = %zu; expected %zu and %zu, "
                            "with the fields in template order",
                            candidate->equation_count, eqf_get_state_dimension(candidate), self->equation_count,
                            self->state_dimension);
    EQF_NEW(eqf_state_estimate, estimate, 1, arena);
    estimate->substep_count = 1;
    estimate->update_mean_square = INFINITY;
    estimate->process_noise_ratio = self->has_process_noise ? INITIAL_PROCESS_NOISE : 0;
    EQF_ALLOC(estimate->innovations, self->equation_count, arena);
    EQF_CLONE(estimate->variances, source ? source->variances : self->variances, self->equation_count, arena);
    EQF_CLONE(estimate->states, source ? source->states : self->reference_states, self->state_dimension, arena);
    for (size_t i = 0; likelihood->update_states && i < self->state_dimension; i++)
        EQF_CLONE(estimate->states[i], estimate->states[i], self->timeline.sample_count, arena);
    *states = estimate;
    return EQF_OK;
}

/* Noise variance from a candidate's innovations. The difference-based estimate noise->sigma bounds it above: that
 * overestimates under coarse sampling, but never underestimates by much. */
static double estimate_noise_variance(const eqf_trajectory_context *self, const eqf_state_estimate *estimate, size_t e,
                                      size_t parameter_count)
{
    const eqf_noise *noise = get_field_noise(self, e);
    const eqf_innovation_statistics *innovations = &estimate->innovations[e];
    double degrees_of_freedom = innovations->count - (double)parameter_count / (double)self->equation_count;
    if (degrees_of_freedom < EQF_MIN_DEGREES_OF_FREEDOM)
        return self->variances[e];
    double white_variance =
        innovations->total_variance < innovations->white_variance * (1 + 3 / sqrt(innovations->count))
            ? innovations->total_variance
            : innovations->white_variance;
    return fmax(fmin(white_variance * innovations->count / degrees_of_freedom,
                     noise->sigma * noise->sigma * (1.3 + 8 / sqrt(innovations->count))),
                noise->floor * noise->floor);
}

static eqf_fit_statistics compute_fit_statistics(const eqf_trajectory_context *self, const eqf_state_estimate *estimate,
                                                 size_t parameter_count)
{
    eqf_fit_statistics fit = {
        .deviance = estimate->deviance, .explained_fraction = 1, .is_noise_like = true, .is_usable = true};
    for (size_t e = 0; e < self->equation_count; e++) {
        const eqf_innovation_statistics *innovations = &estimate->innovations[e];
        double variance = estimate_noise_variance(self, estimate, e, parameter_count),
               null_chi2 = innovations->count * self->signal_variances[e] / variance;
        double unexplained_fraction =
            fmax(innovations->total_variance - variance, 0) / fmax(self->signal_variances[e] - variance, 1e-300);

        bool is_noise_like = innovations->is_noise_like;
        unexplained_fraction = null_chi2 > eqf_compute_chi2_threshold(innovations->count) ? unexplained_fraction : 1;
        fit.row_count += innovations->count;
        fit.null_chi2 += null_chi2 * variance / estimate->variances[e]; /* weighted as the normal equations are */
        fit.explained_fraction = fmin(fit.explained_fraction, 1 - unexplained_fraction);
        fit.max_explained_fraction = fmax(fit.max_explained_fraction, 1 - unexplained_fraction);
        fit.noise_ratio =
            fmax(fit.noise_ratio, sqrt(fmax(innovations->total_variance, variance)) / self->state_scales[e]);
        fit.is_noise_like &= is_noise_like;
        fit.is_usable &= is_noise_like || unexplained_fraction < EQF_MAX_UNEXPLAINED_FRACTION;
    }
    /* The variance was estimated from such innovations, so the threshold allows only sampling error. */
    fit.chi2_threshold = fit.row_count + EQF_MIN_Z_SCORE * sqrt(2 * fit.row_count * (double)self->equation_count);
    fit.is_noise_like &= fit.row_count > 2 * (double)parameter_count;
    if (estimate->rejected_update_count >= MAX_REJECTED_UPDATES)
        fit.is_usable = fit.is_noise_like = false;
    return fit;
}

/* Updates the variances only if some log ratio exceeds 0.4, so that the iteration converges. */
static bool update_noise_variances(const eqf_trajectory_context *self, eqf_state_estimate *estimate,
                                   size_t parameter_count)
{
    bool has_changed = false;
    for (size_t e = 0; e < self->equation_count; e++)
        has_changed |=
            fabs(log(estimate_noise_variance(self, estimate, e, parameter_count) / estimate->variances[e])) > 0.4;
    for (size_t e = 0; has_changed && e < self->equation_count; e++)
        estimate->variances[e] = estimate_noise_variance(self, estimate, e, parameter_count);
    return has_changed;
}

static eqf_status linearize_likelihood(eqf_normal_equations *out, const eqf_likelihood *likelihood,
                                       const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                       eqf_arena *arena)
{
    const eqf_trajectory_context *self = likelihood->context;
    eqf_state_estimate *estimate = candidate->states;
    EQF_TRY(eqf_run_kalman_filter(out, self, candidate, jacobian_columns, arena));
    double chi2 = out->fit.chi2;
    out->fit = compute_fit_statistics(self, estimate, eqf_count_candidate_parameters(candidate));
    out->fit.chi2 = chi2;
    /* A state update leaves a second-order error, whose sum over all samples must be negligible in chi2. */
    double curvature =
        estimate->variances[0] / (self->state_scales[0] * self->state_scales[0]) * (double)self->timeline.sample_count;
    bool has_converged = estimate->update_mean_square * estimate->update_mean_square * curvature <
                         0.02 * fmax(chi2 / out->fit.row_count, 1);
    out->is_state_changing = likelihood->update_states && (!has_converged || self->has_process_noise);
    out->should_stop = estimate->update_count >= (out->fit.is_usable ? MAX_STATE_UPDATES : MAX_ITERATIONS) ||
                       estimate->rejected_update_count >= MAX_REJECTED_UPDATES;
    out->should_stop |=
        self->has_process_noise && (estimate->process_noise_ratio < MIN_PROCESS_NOISE ||
                                    (estimate->update_count && chi2 > eqf_compute_chi2_threshold(out->fit.row_count)));
    out->should_stop |= !likelihood->update_states && ++estimate->pass_count >= MAX_ITERATIONS;
    if (!isfinite(chi2) || !(out->fit.row_count > 0))
        return EQF_FAIL(EQF_NUMERICAL, "the Kalman filter diverged: chi2 = %g, row_count = %g", chi2,
                        out->fit.row_count);
    return EQF_OK;
}

static eqf_status update_states(const eqf_likelihood *likelihood, const eqf_candidate *candidate, const double *step)
{
    EQF_SCRATCH(scratch);
    const eqf_trajectory_context *self = likelihood->context;
    eqf_state_estimate *estimate = candidate->states;
    size_t sample_count = self->timeline.sample_count;
    EQF_NEW(double *, updates, self->state_dimension, scratch);
    for (size_t i = 0; i < self->state_dimension; i++)
        EQF_ALLOC(updates[i], sample_count, scratch);
    EQF_TRY(eqf_run_kalman_smoother(updates, self, estimate, step));
    double max_relative_update = 0;
    estimate->update_mean_square = 0;
    for (size_t i = 0; i < self->equation_count; i++) {
        double mean_square = eqf_dot(updates[i], updates[i], sample_count) / (double)sample_count;
        estimate->update_mean_square = fmax(estimate->update_mean_square, mean_square / estimate->variances[i]);
        max_relative_update =
            fmax(max_relative_update, sqrt(mean_square / fmax(self->signal_variances[i], estimate->variances[i])));
    }
    estimate->update_count++;
    if (!(max_relative_update < MAX_RELATIVE_UPDATE)) {
        estimate->rejected_update_count++;
        return EQF_OK;
    }
    for (size_t i = 0; i < self->state_dimension; i++)
        eqf_add_scaled(estimate->states[i], 1, updates[i], sample_count);
    for (size_t e = 0; estimate->implicit_substep_count && e < self->equation_count; e++)
        reflect_negative_states(estimate->states[e], sample_count, &self->data->fields[self->fields[e]]);
    estimate->process_noise_ratio *= PROCESS_NOISE_DECAY;
    if (!self->has_process_noise && update_noise_variances(self, estimate, eqf_count_candidate_parameters(candidate)))
        estimate->update_mean_square = INFINITY;
    return EQF_OK;
}

static void calibrate_noise(const eqf_likelihood *likelihood, const eqf_candidate *candidate)
{
    eqf_trajectory_context *self = likelihood->context;
    for (size_t e = 0; e < self->equation_count; e++)
        self->variances[e] =
            estimate_noise_variance(self, candidate->states, e, eqf_count_candidate_parameters(candidate));
}

static eqf_status initialize_state_component(eqf_trajectory_context *self, eqf_spline_smoother *smoother,
                                             size_t component, eqf_jet jet, eqf_arena *arena)
{
    const eqf_dataset *data = self->data;
    double *states, sum_squares = 0;
    EQF_ALLOC(states, self->timeline.sample_count, arena);
    EQF_SCRATCH(scratch);
    bool is_smoothed = jet.orders.by_axis[0] || data->bandwidth[0] < EQF_COARSE_BANDWIDTH;
    if (is_smoothed)
        EQF_TRY(eqf_cache_smoother_operand(smoother, eqf_format_jet_name(jet, &data->variables, scratch)));
    self->reference_states[component] = states;
    for (size_t r = 0; r < data->run_count; states += data->runs[r++].size) {
        const eqf_run *run = &data->runs[r];
        const double *values = run->values[jet.field];
        if (is_smoothed)
            EQF_TRY(eqf_evaluate_smoothed_jet(&values, smoother, r, jet));
        memcpy(states, values, run->size * sizeof *states);
        double mean = 0, centered_sum_squares = 0;
        for (size_t i = 0; i < run->size; i++)
            mean += run->values[jet.field][i] / (double)run->size;
        for (size_t i = 0; i < run->size; i++)
            centered_sum_squares += (run->values[jet.field][i] - mean) * (run->values[jet.field][i] - mean);
        if (component < self->equation_count)
            self->signal_variances[component] +=
                centered_sum_squares / (double)EQF_MAX(self->timeline.interval_count, 1);
        sum_squares += eqf_dot(states, states, run->size);
    }
    const eqf_field *field = &data->fields[jet.field];
    if (!jet.orders.by_axis[0])
        reflect_negative_states(self->reference_states[component], self->timeline.sample_count, field);
    self->state_scales[component] = jet.orders.by_axis[0]
                                        ? sqrt(sum_squares / (double)self->timeline.sample_count) + 1e-100
                                        : fmax(field->stddev, field->noise.floor);
    return EQF_OK;
}

eqf_status eqf_create_trajectory_likelihoods(eqf_likelihood *joint_state, eqf_likelihood *fixed_state,
                                             eqf_likelihood *process_noise, const eqf_dataset *data,
                                             eqf_spline_smoother *smoother, const eqf_candidate *model_template,
                                             eqf_arena *arena)
{
    EQF_NEW(eqf_trajectory_context, self, 3, arena);
    *self = (eqf_trajectory_context){data, .equation_count = model_template->equation_count,
                                     .state_dimension = eqf_get_state_dimension(model_template)};
    EQF_TRY(eqf_create_timeline(&self->timeline, data, smoother, model_template, arena));

    EQF_ALLOC(self->fields, self->equation_count, arena);
    EQF_ALLOC(self->noise_state_index, self->equation_count, arena);
    EQF_ALLOC(self->signal_variances, self->equation_count, arena);
    EQF_ALLOC(self->variances, self->equation_count, arena);
    EQF_ALLOC(self->reference_states, self->state_dimension, arena);
    EQF_ALLOC(self->state_scales, self->state_dimension, arena);
    for (size_t e = 0, velocity_state = self->equation_count, noise_state = self->state_dimension;
         e < self->equation_count; e++) {
        size_t field = self->fields[e] = model_template->equations[e].field;
        self->noise_state_index[e] = get_field_noise(self, e)->correlation != 0 ? noise_state++ : SIZE_MAX;
        self->variances[e] = pow(eqf_get_noise_scale(&data->fields[field]), 2);
        EQF_TRY(initialize_state_component(self, smoother, e, (eqf_jet){.field = field}, arena));
        if (model_template->equations[e].order == 2)
            EQF_TRY(initialize_state_component(self, smoother, velocity_state++, (eqf_jet){field, {{1}}}, arena));
    }
    self[2] = self[1] = self[0];
    self[2].has_process_noise = true;
    *process_noise =
        (eqf_likelihood){data, self + 2, initialize_states, linearize_likelihood, .update_states = update_states};
    EQF_CLONE(self[1].variances, self->variances, self->equation_count, arena);
    *joint_state = (eqf_likelihood){
        data, self, initialize_states, linearize_likelihood, update_states, .calibrate_noise = calibrate_noise};
    *fixed_state =
        (eqf_likelihood){data, self + 1, initialize_states, linearize_likelihood, .calibrate_noise = calibrate_noise};
    return EQF_OK;
}

const double *eqf_get_estimated_states(const eqf_candidate *candidate, eqf_jet jet)
{
    const eqf_state_estimate *estimate = candidate->states;
    for (size_t e = 0, velocity_state = candidate->equation_count; e < candidate->equation_count;
         velocity_state += candidate->equations[e++].order == 2)
        if (candidate->equations[e].field == jet.field && jet.orders.by_axis[0] < candidate->equations[e].order)
            return estimate->states[jet.orders.by_axis[0] ? velocity_state : e];
    return NULL;
}

eqf_status eqf_linearize_rhs(eqf_normal_equations *out, const eqf_likelihood *likelihood,
                             const eqf_candidate *candidate, size_t equation_index, eqf_matrix changes,
                             eqf_arena *arena)
{
    const eqf_variables *variables = &likelihood->data->variables;
    eqf_candidate others;
    eqf_jacobian_columns columns;
    EQF_TRY(eqf_copy_candidate(&others, candidate, false, arena));
    others.equations[equation_index].term_count = 0;
    eqf_remove_unused_parameters(&others);
    EQF_TRY(eqf_build_parameter_columns(&columns, &others, variables, arena));
    eqf_jacobian_column constant = {columns.column_count++, equation_index, {0}};
    EQF_TRY(eqf_create_term(&constant.term, eqf_number(1, arena), variables, arena));
    EQF_PUSH(columns.items, columns.count, arena, constant);
    columns.modulations = changes;
    return linearize_likelihood(out, likelihood, candidate, &columns, arena);
}

void eqf_set_nominal_noise(const eqf_likelihood *fixed_state, double noise_ratio)
{
    const eqf_trajectory_context *self = fixed_state->context;
    for (size_t e = 0; e < self->equation_count; e++) {
        self->variances[e] = pow(fmax(noise_ratio * self->state_scales[e], get_field_noise(self, e)->floor), 2);
        self->noise_state_index[e] = SIZE_MAX;
    }
}
