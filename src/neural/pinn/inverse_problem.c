#include "neural/pinn/inverse_problem.h"

#include "neural/pinn/assimilation.h"
#include "neural/pinn/hosvd_denoising.h"
#include "neural/pinn/time_marching.h"
#include "discretize/problem_from_data.h"

static const double PINN_FLOPS = 1e12, ITERATION_FLOPS = 6e11;
enum { MAX_ITERATIONS = 8, OBSERVATION_ROWS = 60000 };
static const double INITIAL_RELATIVE_RANGE = 0.12,
                    RANGE_SHRINK_FACTOR =
                        0.35; /* half-widths, relative to the constant and to the previous half-width */

typedef struct {
    eqf_model *model;
    const eqf_dataset *data;
    const eqf_solver_options *solver_options;
    eqf_state_space_model dynamics;
    eqf_pinn_equations equations;
    size_t constant_count;
    eqf_model_parameter **constants; /* those that are fitted, in the order of the dynamics' unknowns */
    eqf_scaling *scalings;
    double *low, *high; /* of (value - center) / scale */
    eqf_matrix covariance;
    eqf_ansatz *warm_starts; /* [run]: the previous iteration's first window */
    eqf_arena *arena;
    double noise_fraction; /* of the noise variance that remains after denoising */
} inverse_problem;

static void set_scaled_bounds(inverse_problem *v, double limit)
{
    for (size_t k = 0; k < v->constant_count; k++) {
        v->low[k] = fmax(-limit, (v->constants[k]->lower_bound - v->scalings[k].center) / v->scalings[k].scale);
        v->high[k] = fmin(limit, (v->constants[k]->upper_bound - v->scalings[k].center) / v->scalings[k].scale);
    }
}

static eqf_status initialize_inverse_problem(inverse_problem *v, eqf_arena *arena)
{
    eqf_model free_model = *v->model;
    EQF_CLONE(free_model.parameters, free_model.parameters, free_model.parameter_count, arena);
    for (eqf_model_parameter *c = free_model.parameters; c < free_model.parameters + free_model.parameter_count; c++)
        c->value = c->lower_bound == c->upper_bound ? c->value : NAN;
    EQF_TRY(eqf_create_state_space_model(&v->dynamics, &free_model, v->data, NULL, arena));
    EQF_TRY(eqf_create_pinn_equations(&v->equations, &v->dynamics, arena));
    if (!(v->constant_count = v->dynamics.parameter_names.count))
        return EQF_FAIL(EQF_BAD_INPUT, "the model has no free named constant for the network to fit");
    EQF_ALLOC(v->constants, v->constant_count, arena);
    EQF_ALLOC(v->scalings, v->constant_count, arena);
    EQF_ALLOC(v->low, v->constant_count, arena);
    EQF_ALLOC(v->high, v->constant_count, arena);
    for (size_t k = 0; k < v->constant_count; k++) {
        const char *name = v->dynamics.parameter_names.items[k];
        eqf_model_parameter *c = v->model->parameters, *end = c + v->model->parameter_count;
        while (c < end && strcmp(c->name, name) != 0)
            c++;
        if (c == end || !isfinite(c->value))
            return EQF_FAIL(EQF_BAD_INPUT, "the constant %s needs a finite initial guess", name);
        /* A constant that is consistent with zero is scaled by its standard error. */
        double scale = fmax(fabs(c->value), isfinite(c->standard_error) ? 10 * c->standard_error : 0);
        v->constants[k] = c;
        v->scalings[k] = (eqf_scaling){c->value, scale > 0 ? scale : 1};
    }
    return eqf_create_matrix(&v->covariance, v->constant_count, v->constant_count, arena);
}

static void set_constants(inverse_problem *v, const double *scaled, double variance)
{
    for (size_t k = 0; k < v->constant_count; k++) {
        v->constants[k]->value = v->scalings[k].center + v->scalings[k].scale * scaled[k];
        v->constants[k]->standard_error = v->scalings[k].scale * sqrt(variance * EQF_AT(v->covariance, k, k));
    }
}

static eqf_status add_note(eqf_model *model, const char *note)
{
    EQF_PUSH(model->notes.items, model->notes.count, &model->arena, note);
    return EQF_CHECK_ARENA(&model->arena);
}

static const char *const STOPPED_EARLY_NOTE = "training was cut short, so the constants may still be near their start";

eqf_status eqf_fit_by_pinn(eqf_model *model, const eqf_dataset *data, const eqf_solver_options *solver_options)
{
    EQF_SCRATCH(scratch);
    inverse_problem v = {model, data, solver_options, .constant_count = 0};
    EQF_TRY(initialize_inverse_problem(&v, scratch));
    set_scaled_bounds(&v, INFINITY);
    eqf_assimilation_result fit;
    EQF_TRY(eqf_assimilate_data(&fit,
                                &(eqf_assimilation_options){&v.equations, data, .constants = v.scalings, .low = v.low,
                                                            .high = v.high, .flop_budget = PINN_FLOPS,
                                                            .solver_options = *solver_options},
                                scratch));
    if (!eqf_invert_gram(v.covariance, fit.information))
        return EQF_FAIL(
            EQF_NUMERICAL,
            "network training diverged: the information matrix of %zu constants is singular; try --solver lines",
            v.constant_count);
    EQF_NEW(double, pooled, v.constant_count, scratch);
    for (size_t k = 0; k < v.constant_count; k++)
        pooled[k] = eqf_dot(eqf_get_row(v.covariance, k), fit.information_vector, v.constant_count);
    /* Inflate the errors by the between-window reduced chi2 if it exceeds 1. */
    double heterogeneity_chi2 = fit.quadratic_form - eqf_dot(pooled, fit.information_vector, v.constant_count);
    for (size_t k = 0; k < v.constant_count; k++)
        pooled[k] = fmin(v.high[k], fmax(v.low[k], pooled[k]));
    set_constants(
        &v, pooled,
        fit.window_count > 1 ? fmax(1, heterogeneity_chi2 / (double)((fit.window_count - 1) * v.constant_count)) : 1);
    return fit.is_stopped_early ? add_note(model, STOPPED_EARLY_NOTE) : EQF_OK;
}

/* The observations in one window of the surrogate. */
typedef struct {
    const eqf_ansatz *window;
    eqf_collocation_set set;
} window_data;

typedef struct {
    inverse_problem *problem;
    window_data *windows;
    size_t window_count, row_count;
    double error, noise, effective_count; /* surrogate error; data noise per row; equivalent number of raw rows */
    bool is_interrupted;
} surrogate;

static eqf_status compute_surrogate_residuals(void *context, double *out, const double *scaled)
{
    const surrogate *s = context;
    const inverse_problem *v = s->problem;
    for (const window_data *c = s->windows; c < s->windows + s->window_count; c++) {
        eqf_residual_batch batch = c->set.batch;
        for (size_t p = 0; p < batch.points.column_count; p++) {
            for (size_t k = 0; k < v->constant_count; k++)
                EQF_AT(batch.points, v->data->axis_count + k, p) =
                    v->scalings[k].center + v->scalings[k].scale * scaled[k];
            for (size_t r = 0; r < batch.weights.row_count; r++)
                EQF_AT(batch.weights, r, p) = c->set.weights[r];
        }
        EQF_TRY(eqf_evaluate_residual_batch(eqf_view_matrix(out, batch.weights.row_count, batch.points.column_count),
                                            &batch, c->window->network.weights));
        out += batch.weights.row_count * batch.points.column_count;
    }
    return EQF_OK;
}

/* Uses only the windows that begin before march->reliable_until, and always the first. */
static eqf_status add_window_data(surrogate *s, const eqf_march_result *march, const eqf_observations *observations,
                                  eqf_arena *arena)
{
    const eqf_neural_solution *solution = &march->solution;
    eqf_axis times = observations->run->axes[0];
    double start_time = times.coords[0], duration = times.coords[times.count - 1] - start_time;
    for (size_t w = 0; w < solution->window_count && (!w || start_time < march->reliable_until); w++) {
        window_data c = {.window = solution->windows[w]};
        double end_time = w + 1 < solution->window_count ? eqf_get_window_end(c.window) : times.coords[times.count - 1],
               effective_count;
        double row_count =
            OBSERVATION_ROWS * (end_time - start_time) / duration / (double)observations->data->run_count;
        EQF_TRY(eqf_create_observation_set(&c.set, &effective_count, observations, c.window,
                                           nextafter(start_time, INFINITY), end_time, (size_t)row_count, arena));
        start_time = end_time;
        if (effective_count == 0)
            continue;
        if (!c.set.has_fixed_points) {
            eqf_sample_box(c.set.batch.points, c.set.low, c.set.high, observations->data->axis_count, 0);
            EQF_TRY(c.set.fill_exogenous(c.set.batch.points, &c.set));
        }
        s->row_count += observations->observable_count * c.set.batch.points.column_count;
        s->effective_count += (double)observations->observable_count * effective_count;
        EQF_PUSH(s->windows, s->window_count, arena, c);
    }
    return EQF_OK;
}

static eqf_status train_surrogate(surrogate *s, eqf_spline_smoother *smoother, eqf_solver_options solver_options,
                                  eqf_arena *arena)
{
    inverse_problem *v = s->problem;
    double run_count = (double)v->data->run_count;
    solver_options.time_limit /= run_count;
    for (size_t run = 0; run < v->data->run_count && !s->is_interrupted; run++) {
        EQF_NEW(eqf_observations, observations, 1, arena);
        EQF_NEW(eqf_problem, problem, 1, arena);
        EQF_TRY(eqf_create_observations(observations, &v->equations, v->data, run, smoother, arena));
        EQF_TRY(eqf_create_smoothed_problem(problem, &v->dynamics.signature, v->data, run, smoother, arena));
        observations->leverage = fmin(observations->leverage, v->noise_fraction);
        s->noise = observations->noise / sqrt((double)observations->observable_count);
        solver_options.tolerance = fmax(
            1e-4,
            s->noise *
                fmin(0.1,
                     sqrt(observations->leverage))); /* limited by the accuracy of the smoothed initial condition */
        eqf_march_result march;
        eqf_ansatz *warm_start = &v->warm_starts[run];
        double flop_budget = ITERATION_FLOPS / run_count *
                             (warm_start->network.weight_count ? 1 : (double)EQF_MAX(2, v->data->axis_count) / 2);
        EQF_TRY(eqf_solve_by_time_marching(
            &march,
            &(eqf_march_options){&v->equations, problem, EQF_PINN, solver_options, flop_budget, .ranges = v->scalings,
                                 .warm_start = warm_start->network.weight_count ? warm_start : NULL},
            arena));
        *warm_start = *march.solution.windows[0];
        EQF_TRY(eqf_copy_network(&warm_start->network, &warm_start->network, v->arena));
        EQF_TRY(add_window_data(s, &march, observations, arena));
        s->error = fmax(s->error, march.error);
        s->is_interrupted = march.is_interrupted;
    }
    return s->row_count > v->constant_count
               ? EQF_OK
               : EQF_FAIL(EQF_NUMERICAL,
                          "the surrogate covers only %zu observations for %zu constants; try --solver lines",
                          s->row_count, v->constant_count);
}

/* max_displacement receives the largest |scaled constant|: 0 at the center of its range and 1 at the boundary. */
static eqf_status run_surrogate_iteration(double *max_displacement, surrogate *s, eqf_spline_smoother *smoother,
                                          eqf_solver_options solver_options)
{
    /* Surrogate error and residuals above the noise are correlated, and have only this many degrees of freedom. */
    static const double ERROR_DEGREES_OF_FREEDOM = 30;
    EQF_SCRATCH(scratch);
    inverse_problem *v = s->problem;
    EQF_TRY(train_surrogate(s, smoother, solver_options, scratch));
    EQF_NEW(double, scaled, v->constant_count, scratch);
    set_scaled_bounds(v, 1);
    eqf_least_squares_problem problem = {s->row_count, v->constant_count,      compute_surrogate_residuals,
                                         .context = s, .lower_bounds = v->low, .upper_bounds = v->high};
    eqf_optimizer_result result;
    EQF_TRY(eqf_run_levenberg_marquardt(&result, scaled, &problem,
                                        &(eqf_optimizer_options){.tolerance = 1e-7, .covariance = v->covariance}));
    double row_count = (double)s->row_count, noise_variance = s->noise * s->noise * row_count / s->effective_count;
    double excess_variance = fmax(s->error * s->error, result.cost / row_count - s->noise * s->noise);
    set_constants(v, scaled, noise_variance + excess_variance * row_count / ERROR_DEGREES_OF_FREEDOM);
    *max_displacement = 0;
    for (size_t k = 0; k < v->constant_count; k++)
        *max_displacement = fmax(*max_displacement, fabs(scaled[k]));
    return EQF_OK;
}

eqf_status eqf_fit_by_surrogate(eqf_model *model, const eqf_dataset *data, const eqf_solver_options *solver_options)
{
    static const double BOUNDARY_THRESHOLD = 0.95, INTERIOR_THRESHOLD = 0.5;
    EQF_SCRATCH(scratch);
    inverse_problem v = {model, data, solver_options, .constant_count = 0};
    eqf_spline_smoother *smoother;
    EQF_TRY(initialize_inverse_problem(&v, scratch));
    EQF_TRY(eqf_create_denoised_smoother(&smoother, &v.noise_fraction, data, scratch));
    v.arena = scratch;
    EQF_ALLOC(v.warm_starts, data->run_count, scratch);
    for (size_t k = 0; k < v.constant_count; k++)
        v.scalings[k].scale *= INITIAL_RELATIVE_RANGE;
    double deadline = eqf_get_monotonic_time() + solver_options->time_limit;
    bool has_shrunk = false;
    for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
        eqf_solver_options iteration_options = *solver_options;
        iteration_options.seed += (uint64_t)iteration;
        iteration_options.time_limit =
            solver_options->time_limit > 0 ? (deadline - eqf_get_monotonic_time()) / (has_shrunk ? 1.5 : 3) : 0;
        surrogate s = {.problem = &v};
        double max_displacement;
        EQF_TRY(run_surrogate_iteration(&max_displacement, &s, smoother, iteration_options));
        if (s.is_interrupted || (solver_options->time_limit > 0 && eqf_get_monotonic_time() >= deadline))
            return add_note(model, STOPPED_EARLY_NOTE);
        if (has_shrunk && max_displacement < INTERIOR_THRESHOLD)
            return s.error < EQF_MAX_RELIABLE_ERROR
                       ? EQF_OK
                       : add_note(model, "the surrogate's errors grow with time, so only the early data were used");
        has_shrunk |= max_displacement < BOUNDARY_THRESHOLD;
        for (size_t k = 0; k < v.constant_count; k++) {
            double scale = v.scalings[k].scale;
            if (max_displacement < BOUNDARY_THRESHOLD)
                scale = fmin(scale, fmax(RANGE_SHRINK_FACTOR * scale, 2 * v.constants[k]->standard_error));
            v.scalings[k] = (eqf_scaling){v.constants[k]->value, scale};
        }
    }
    return add_note(model, "the surrogate loop has not converged: the constants were still moving");
}
