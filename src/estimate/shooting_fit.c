#include "estimate/shooting_fit.h"
#include "likelihood/residual_test.h"

enum { MAX_DRAWS = 12, MIN_REPEATS = 2, MAX_ITERATIONS = 30, MAX_LOCAL_ITERATIONS = 8 };
/* The cost is cubic in the outer sensors, of which a larger grid in several axes has too many. */
enum { MAX_SPARSE_SNAPSHOT_SIZE = 64 };
/* Absolute reductions of the deviance at which an optimization stops. */
static const double EXPLORATORY_TOLERANCE = 1, FINAL_TOLERANCE = 0.2;
/* Relative to the diagonal of the information, so that a direction that is not identifiable takes no step. */
static const double STEP_DAMPING = 1e-8;
/* Optima are the same within this deviance per sample, since each draw has its own artificial dissipation. */
static const double SAME_DEVIANCE = 0.05;
/* A draw ends the multistart if its residuals are within this multiple of the noise or, unless a hidden field may have
 * absorbed the error, within this fraction of the standard deviation. */
static const double CONCLUSIVE_NOISE_RATIO = 2, CONCLUSIVE_ERROR = 0.1;
/* The mesh is refined until that changes the predictions by less than MESH_TOLERANCE of the residuals, or the
 * parameters by less than SHIFT_TOLERANCE standard errors. */
static const double REFINEMENT_RATIO = 1.5, MESH_TOLERANCE = 0.05, SHIFT_TOLERANCE = 0.5,
                    MAX_REFINEMENT[] = {0, 0, 8, 2, 1};

/* A local fit only ranks a model, so one that leaves more than noise may keep this fraction of the excess as mesh
 * error. */
static const double MISFIT_TOLERANCE = 0.3;

size_t eqf_count_sensors(const eqf_state_space_model *system, const eqf_dataset *data)
{
    size_t count = SIZE_MAX;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t a = 1; a < data->axis_count; a++)
            if (system->signature.boundary_width[a])
                count = EQF_MIN(count, run->axes[a].count);
    return count;
}

bool eqf_has_few_sensors(const eqf_dataset *data)
{
    bool has_few_sensors = false;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t a = 1; a < data->axis_count; a++) {
            if (eqf_get_snapshot_size(run) > MAX_SPARSE_SNAPSHOT_SIZE)
                return false;
            has_few_sensors |= run->axes[a].count > 2 && run->axes[a].count < EQF_MIN_DENSE_SENSORS;
        }
    return has_few_sensors;
}

/* While `is_exploratory`, the values that the sensors give directly stay at their measurements. That excludes the
 * profiles of a field of higher order, since waves do not forget their errors. */
static void select_free_values(const eqf_shooting_estimate *fit, bool is_exploratory)
{
    eqf_parameter_layout layout = fit->problem.layout;
    for (size_t i = 0; i < layout.local_count * layout.group_count; i++) {
        const eqf_shooting_segment *segment = &fit->problem.segments[i / layout.local_count];
        const eqf_local_value *local =
            i % layout.local_count < segment->local_count ? &segment->locals[i % layout.local_count] : NULL;
        fit->posterior.coordinates[layout.shared_count + i].is_fixed =
            !local || !local->is_free ||
            (is_exploratory && local->precision > 0 &&
             (local->is_boundary || fit->problem.system->signature.orders[local->field] < 2));
    }
}

/* A guess sets its parameter's scale. If it is nearly 0, the finite differences would then be rounding error. */
static eqf_status raise_small_scales(const eqf_shooting_estimate *fit)
{
    static const double MIN_SCALE_FRACTION = 0.03; /* of the scale without guesses */
    EQF_SCRATCH(scratch);
    size_t count = fit->problem.layout.shared_count;
    EQF_NEW(double, values, count + fit->problem.system->signature.variables.field_count, scratch);
    EQF_NEW(eqf_coordinate, typical, count, scratch);
    EQF_TRY(eqf_draw_initial_guess(values, typical, values + count, &fit->analysis, 0, NULL));
    for (eqf_coordinate *c = fit->posterior.coordinates; c < fit->posterior.coordinates + count; c++, typical++)
        c->scale = c->is_logarithmic ? c->scale : fmax(c->scale, MIN_SCALE_FRACTION * typical->scale);
    return EQF_OK;
}

static eqf_status draw_values(eqf_shooting_estimate *fit, size_t draw)
{
    const eqf_state_space_model *system = fit->problem.system;
    eqf_parameter_layout layout = fit->problem.layout;
    EQF_NEW(double, magnitudes, system->signature.variables.field_count, fit->arena);
    EQF_NEW(double, guesses, layout.shared_count, fit->arena);
    for (size_t j = 0; j < layout.shared_count; j++)
        guesses[j] = draw ? NAN : system->parameters[j].value;
    EQF_ALLOC(fit->values, fit->value_count, fit->arena);
    EQF_ALLOC(fit->posterior.coordinates, fit->value_count, fit->arena);
    EQF_TRY(eqf_draw_initial_guess(fit->values, fit->posterior.coordinates, magnitudes, &fit->analysis, draw, guesses));
    EQF_TRY(raise_small_scales(fit));
    for (size_t group = 0; group < layout.group_count; group++)
        for (size_t i = 0; i < fit->problem.segments[group].local_count; i++) {
            const eqf_local_value *local = &fit->problem.segments[group].locals[i];
            size_t index = eqf_get_parameter_index(layout, group, layout.shared_count + i);
            double scale = local->precision > 0
                               ? 1 / sqrt(local->precision)
                               : magnitudes[local->field] * pow(fit->analysis.frequency, local->time_order);
            fit->values[index] = local->precision > 0 || local->time_order ? local->mean : scale / 2;
            fit->posterior.coordinates[index] =
                (eqf_coordinate){fit->values[index], scale, -INFINITY, .upper_bound = INFINITY};
        }
    select_free_values(fit, true);
    return EQF_OK;
}

static bool has_same_local_value(const eqf_local_value *a, const eqf_local_value *b)
{
    return a->field == b->field && a->time_order == b->time_order && a->is_boundary == b->is_boundary;
}

/* Copies the local values that both estimates have. They are listed in the same order, but a field may have boundary
 * values in only one. Returns false, and copies none, unless the segments and their outer sensors are the same. */
static bool copy_local_values(eqf_shooting_estimate *fit, const eqf_shooting_estimate *source)
{
    const eqf_shooting_problem *to = &fit->problem, *from = &source->problem;
    if (to->layout.group_count != from->layout.group_count || to->system->state_count != from->system->state_count ||
        memcmp(to->system->signature.boundary_width, from->system->signature.boundary_width,
               sizeof to->system->signature.boundary_width) != 0)
        return false;
    for (size_t group = 0; group < to->layout.group_count; group++) {
        const eqf_shooting_segment *a = &to->segments[group], *b = &from->segments[group];
        for (size_t i = 0, k = 0; i < a->local_count && k < b->local_count;)
            if (has_same_local_value(&a->locals[i], &b->locals[k]))
                fit->values[eqf_get_parameter_index(to->layout, group, to->layout.shared_count + i++)] =
                    source->values[eqf_get_parameter_index(from->layout, group, from->layout.shared_count + k++)];
            else if (a->locals[i].field < b->locals[k].field)
                i++;
            else
                k++;
    }
    return true;
}

/* Updates the predictions and the variances, since the last evaluation may have been a rejected step. */
static eqf_status simulate_values(eqf_shooting_estimate *fit)
{
    EQF_SCRATCH(scratch);
    eqf_information information;
    EQF_NEW(double, increments, fit->value_count, scratch);
    EQF_TRY(eqf_create_information(&information, fit->problem.layout, scratch));
    return eqf_shooting_likelihood.evaluate(&fit->problem, &information, fit->values, increments);
}

static eqf_status maximize_on_mesh(double *deviance, eqf_shooting_estimate *fit, double refinement, double tolerance)
{
    EQF_TRY(eqf_discretize_shooting_problem(&fit->problem, fit->values, refinement, fit->arena));
    return eqf_maximize_posterior(deviance, fit->values, &fit->posterior,
                                  &(eqf_optimizer_options){fit->max_iterations, tolerance, .initial_damping = 1e-6});
}

bool eqf_is_near_data(const eqf_shooting_problem *problem)
{
    bool is_small = true, has_hidden_field = eqf_has_hidden_field(problem->system, problem->data);
    for (size_t j = 0; j < problem->output_count; j++) {
        const eqf_field *field = &problem->data->fields[problem->outputs[j].column];
        is_small &= sqrt(problem->outputs[j].variance) < fmax(CONCLUSIVE_NOISE_RATIO * eqf_get_noise_scale(field),
                                                              has_hidden_field ? 0 : CONCLUSIVE_ERROR * field->stddev);
    }
    return is_small;
}

static eqf_status run_multistart(eqf_shooting_estimate *fit)
{
    double best_deviance = INFINITY, *best_values = NULL;
    eqf_coordinate *best_coordinates = NULL;
    bool has_guesses = fit->problem.layout.shared_count || eqf_has_hidden_field(fit->problem.system, fit->problem.data);
    for (size_t draw = 0, repeat_count = 0; draw < (has_guesses ? MAX_DRAWS : 1) && repeat_count < MIN_REPEATS;
         draw++) {
        double deviance = INFINITY;
        EQF_TRY(draw_values(fit, draw));
        eqf_status status = maximize_on_mesh(&deviance, fit, 1, EXPLORATORY_TOLERANCE);
        status = status ? status : simulate_values(fit);
        EQF_TRY(status == EQF_NUMERICAL ? eqf_check_cancellation() : status);
        repeat_count = fabs(deviance - best_deviance) < SAME_DEVIANCE * (double)eqf_count_samples(fit->problem.data)
                           ? repeat_count + 1
                       : deviance < best_deviance ? 0
                                                  : repeat_count;
        if (deviance < best_deviance)
            best_deviance = deviance, best_values = fit->values, best_coordinates = fit->posterior.coordinates;
        if (status == EQF_OK && eqf_is_near_data(&fit->problem))
            break;
    }
    if (!best_values && !fit->problem.layout.shared_count)
        return EQF_NUMERICAL; /* with the solver's message */
    if (!best_values)
        return EQF_FAIL(EQF_NUMERICAL,
                        "the model could not be solved from any of %d initial guesses; give its constants starting "
                        "values or --bounds",
                        MAX_DRAWS);
    fit->values = best_values, fit->posterior.coordinates = best_coordinates;
    return EQF_OK;
}

/* The residuals of all outputs, over the standard deviations in `outputs`. */
static eqf_status collect_scaled_residuals(double **out, size_t *count, const eqf_shooting_problem *problem,
                                           const eqf_shooting_output *outputs, eqf_arena *arena)
{
    *out = NULL, *count = 0;
    for (size_t j = 0, length; j < problem->output_count; j++) {
        double *residuals;
        EQF_TRY(eqf_collect_shooting_residuals(&residuals, &length, problem, j, SIZE_MAX, arena));
        for (size_t i = 0; i < length; i++)
            EQF_PUSH(*out, *count, arena, residuals[i] / sqrt(outputs[j].variance));
    }
    return EQF_OK;
}

static eqf_status assess_residuals(eqf_shooting_estimate *out)
{
    EQF_SCRATCH(scratch);
    const eqf_shooting_problem *problem = &out->problem;
    out->is_noise_like = true, out->inflation = 1, out->error = out->misfit = out->residual_count = 0;
    for (size_t j = 0, count; j < problem->output_count; j++) {
        const eqf_field *field = &problem->data->fields[problem->outputs[j].column];
        double *residuals;
        eqf_residual_statistics statistics;
        EQF_TRY(eqf_collect_shooting_residuals(&residuals, &count, problem, j, SIZE_MAX, scratch));
        EQF_TRY(eqf_analyze_residuals(&statistics, residuals, count, field->noise.correlation));
        /* Fitting the local values correlates the residuals negatively, which is no misfit. */
        bool is_white = statistics.is_white || statistics.correlation_time == 1;
        double noise = sqrt(problem->outputs[j].variance);
        out->is_noise_like &=
            statistics.rms <= field->noise.floor || (is_white && eqf_is_within_noise(noise, statistics.count, field));
        out->residual_count += (double)statistics.count;
        out->error += pow(statistics.rms / field->stddev, 2) / (double)problem->output_count;
        out->misfit += pow(noise / eqf_get_noise_scale(field), 2) / (double)problem->output_count;
        /* Correlated residuals bias a parameter only as far as they resemble its sensitivity. */
        bool is_correlated = statistics.correlation_time > 1;
        for (size_t parameter = 0; is_correlated && parameter < problem->layout.shared_count; parameter++) {
            EQF_TRY(eqf_collect_shooting_residuals(&residuals, &count, problem, j, parameter, scratch));
            EQF_TRY(eqf_analyze_residuals(&statistics, residuals, count, 1)); /* 1 requests the correlation time */
            out->inflation = fmax(out->inflation, statistics.correlation_time);
        }
    }
    out->error = sqrt(out->error);
    return EQF_OK;
}

/* The length of the scoring step in the parameters, in standard errors. Overwrites `information`. */
static eqf_status measure_step(double *length, eqf_information *information, eqf_arena *arena)
{
    size_t count = information->layout.shared_count;
    eqf_matrix reduced;
    double *step;
    EQF_TRY(eqf_reduce_shooting_information(&reduced, information, arena));
    eqf_matrix schur = eqf_view_submatrix(reduced, 0, 0, count, count);
    EQF_CLONE(step, eqf_get_row(reduced, count), count, arena);
    for (size_t j = 0; j < count; j++)
        EQF_AT(schur, j, j) += STEP_DAMPING * EQF_AT(schur, j, j) + (EQF_AT(schur, j, j) == 0);
    *length = count ? INFINITY : 0;
    if (count && eqf_factorize_cholesky(schur)) {
        eqf_solve_cholesky(schur, step);
        *length = sqrt(eqf_dot(eqf_get_row(reduced, count), step, count));
    }
    return EQF_OK;
}

/* Whether a mesh of this `refinement` moves the predictions and, if the residuals are already noise, the parameters. It
 * is tried on a copy of the segments, with the sensitivities of the current mesh. */
static eqf_status test_finer_mesh(bool *is_needed, const eqf_shooting_estimate *fit, double refinement,
                                  double tolerance)
{
    EQF_SCRATCH(scratch);
    eqf_shooting_problem trial = fit->problem;
    eqf_posterior posterior = {{&eqf_shooting_likelihood, &trial, trial.layout}, fit->posterior.coordinates};
    eqf_information information;
    double *coarse, *fine, step_length;
    size_t count;
    EQF_CLONE(trial.segments, fit->problem.segments, trial.layout.group_count, scratch);
    EQF_CLONE(trial.outputs, fit->problem.outputs, trial.output_count, scratch);
    EQF_TRY(collect_scaled_residuals(&coarse, &count, &fit->problem, fit->problem.outputs, scratch));
    EQF_TRY(eqf_discretize_shooting_problem(&trial, fit->values, refinement, scratch));
    for (eqf_shooting_segment *s = trial.segments; s < trial.segments + trial.layout.group_count; s++) {
        EQF_ALLOC(s->predictions, s->sensitivities.column_count, scratch);
        memset(s->is_cached, true, s->sensitivities.row_count);
    }
    eqf_status status = eqf_evaluate_likelihood(&information, fit->values, &posterior, scratch);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
    EQF_TRY(measure_step(&step_length, &information, scratch));
    EQF_TRY(collect_scaled_residuals(&fine, &count, &trial, fit->problem.outputs, scratch));
    eqf_add_scaled(coarse, -1, fine, count);
    *is_needed = eqf_compute_rms(coarse, count) > tolerance && !(fit->is_noise_like && step_length < SHIFT_TOLERANCE);
    return EQF_OK;
}

static eqf_status initialize_estimate(eqf_shooting_estimate *out, const eqf_state_space_model *system,
                                      const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_shooting_estimate){.max_iterations = MAX_ITERATIONS, .refinement = 1, .arena = arena};
    EQF_TRY(eqf_analyze_scales(&out->analysis, system, data, arena));
    EQF_TRY(eqf_create_shooting_problem(&out->problem, system, data, out->analysis.frequency, arena));
    out->posterior.likelihood = (eqf_model_likelihood){&eqf_shooting_likelihood, &out->problem, out->problem.layout};
    out->value_count = eqf_count_layout_parameters(out->problem.layout);
    return EQF_OK;
}

/* A wave from an interpolated profile is out of phase, and would pull even the true parameters into another optimum. */
static eqf_status fit_profiles_alone(eqf_shooting_estimate *fit)
{
    enum { ITERATION_COUNT = 3 };
    EQF_SCRATCH(scratch);
    eqf_posterior posterior = fit->posterior;
    EQF_CLONE(posterior.coordinates, posterior.coordinates, fit->value_count, scratch);
    for (size_t j = 0; j < fit->problem.layout.shared_count; j++)
        posterior.coordinates[j].is_fixed = true;
    return eqf_maximize_posterior(
        &(double){0}, fit->values, &posterior,
        &(eqf_optimizer_options){ITERATION_COUNT, EXPLORATORY_TOLERANCE, .initial_damping = 1e-6});
}

/* The local values of a model that misses the data have absorbed its error, so they are no start for another. */
static eqf_status start_locally(eqf_shooting_estimate *fit, const eqf_shooting_estimate *warm_start)
{
    fit->max_iterations = MAX_LOCAL_ITERATIONS;
    EQF_TRY(draw_values(fit, 0));
    EQF_TRY(eqf_discretize_shooting_problem(&fit->problem, fit->values, 1, fit->arena));
    EQF_TRY(eqf_check_shooting_well_posedness(&fit->problem));
    if (warm_start && eqf_is_near_data(&warm_start->problem) && copy_local_values(fit, warm_start)) {
        fit->refinement = warm_start->refinement;
        return EQF_OK;
    }
    if (fit->problem.system->signature.orders[0] > 1)
        EQF_TRY(fit_profiles_alone(fit));
    return maximize_on_mesh(&(double){0}, fit, 1, EXPLORATORY_TOLERANCE);
}

eqf_status eqf_linearize_by_shooting(eqf_matrix *out, const eqf_state_space_model *system,
                                     const eqf_shooting_estimate *estimate, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_shooting_estimate fit;
    EQF_TRY(initialize_estimate(&fit, system, estimate->problem.data, scratch));
    EQF_TRY(draw_values(&fit, 0));
    select_free_values(&fit, false);
    bool has_same_segments = copy_local_values(&fit, estimate);
    EQF_TRY(eqf_discretize_shooting_problem(&fit.problem, fit.values, estimate->refinement, scratch));
    for (size_t group = 0; has_same_segments && group < fit.problem.layout.group_count; group++)
        eqf_share_local_sensitivities(&fit.problem.segments[group], &estimate->problem.segments[group], fit.values);
    EQF_TRY(eqf_evaluate_likelihood(&fit.information, fit.values, &fit.posterior, scratch));
    return eqf_reduce_shooting_information(out, &fit.information, arena);
}

eqf_status eqf_estimate_by_shooting(eqf_shooting_estimate *out, const eqf_state_space_model *system,
                                    const eqf_dataset *data, eqf_shooting_options options, eqf_arena *arena)
{
    EQF_TRY(initialize_estimate(out, system, data, arena));
    EQF_TRY(options.is_local ? start_locally(out, options.warm_start) : run_multistart(out));
    select_free_values(out, false);
    double deviance = INFINITY, refinement = out->refinement;
    for (bool needs_finer_mesh = true; needs_finer_mesh;) {
        double previous_deviance = deviance;
        EQF_TRY(maximize_on_mesh(&deviance, out, out->refinement = refinement, FINAL_TOLERANCE));
        EQF_TRY(eqf_evaluate_likelihood(&out->information, out->values, &out->posterior, arena));
        EQF_TRY(assess_residuals(out));
        if (options.is_local)
            EQF_TRY(eqf_check_shooting_well_posedness(&out->problem));
        needs_finer_mesh = false, refinement *= REFINEMENT_RATIO;
        /* A misfit that the last refinement did not reduce is the model's. */
        if (refinement <= MAX_REFINEMENT[data->axis_count] && (out->is_noise_like || deviance < previous_deviance))
            EQF_TRY(test_finer_mesh(&needs_finer_mesh, out, refinement,
                                    options.is_local && !out->is_noise_like
                                        ? fmax(MESH_TOLERANCE, MISFIT_TOLERANCE * sqrt(fmax(1 - 1 / out->misfit, 0)))
                                        : MESH_TOLERANCE));
    }
    return EQF_OK;
}
