#include "neural/pinn/assimilation.h"

#include "linalg/tiled.h"
#include "neural/pinn/hosvd_denoising.h"
#include "neural/training_budget.h"

/* A window spans about this phase change of the fields, and at least MIN_SNAPSHOTS snapshots. */
static const double ODE_WINDOW_RADIANS = 10, PDE_WINDOW_RADIANS = 3;
enum { MIN_SNAPSHOTS = 10, DEFAULT_STEPS = 200, WARM_UP_STEPS = 15, MAX_WEIGHTS = 2000, VALIDATION_ROWS = 6000 };
/* A window's training range extends beyond each end by this fraction of its half-width, to avoid boundary error. */
static const double OVERLAP = 0.2;
static const double DATA_ROWS_PER_WEIGHT = 3, EQUATION_ROWS_PER_WEIGHT = 1.3;
static const double TARGET_ERROR = 1e-4, MIN_IMPROVEMENT = 0.02;
static const double UNDERFIT_RATIO =
    1.15; /* a network is widened if its error stalls above this multiple of the noise */

typedef struct {
    const eqf_assimilation_options *options;
    eqf_assimilation_result *result;
    eqf_ansatz prototype;
    const eqf_expr **scaled_constants; /* each constant in terms of the parameter of the same name */
    const eqf_expr **residuals;        /* with scaled_constants substituted */
    eqf_observations observations, validation_observations;
    eqf_problem_scales scales;
    eqf_network_layout layout;                                          /* depth is 0 until it is chosen */
    double wall_start, completed_fraction, window_fraction, flop_count; /* the fractions are of all samples */
    bool is_interrupted;
    eqf_arena *arena;
} assimilation_state;

typedef struct {
    eqf_collocation_trainer trainer;
    eqf_collocation_set validation_set;
    double effective_count;
    eqf_scaling time;
} window_fit;

/* An unmeasured quantity is undetermined where the equations are insensitive to it, so penalize its curvature weakly.
 */
static eqf_status add_curvature_penalty(eqf_collocation_trainer *t, const assimilation_state *a, eqf_arena *arena)
{
    static const double PENALTY_WEIGHT = 0.03;
    const eqf_pinn_equations *equations = a->options->equations;
    const eqf_network *network = &t->ansatz->network;
    for (size_t o = equations->equation_count; equations->equation_count && o < equations->outputs.field_count; o++)
        for (size_t axis = 0; axis < EQF_MIN(a->scales.axis_count, (size_t)EQF_MAX_AXES); axis++) {
            eqf_jet jet = {.field = o};
            jet.orders.by_axis[axis] = 2;
            const eqf_expr *curvature = eqf_create_jet_symbol(jet, &equations->outputs, arena);
            eqf_collocation_set set;
            EQF_TRY(eqf_create_collocation_set(&set, t->ansatz, &curvature, 1, (eqf_strings){0},
                                               network->weight_count / 4, arena));
            set.weights[0] = PENALTY_WEIGHT * fmax(a->observations.noise, TARGET_ERROR) *
                             pow(network->input_scalings[axis].scale, 2) / network->output_scalings[o].scale;
            EQF_PUSH(t->sets, t->set_count, arena, set);
        }
    return EQF_OK;
}

/* An unmeasured quantity has no scale before training: use the constant value that minimizes the residuals. */
typedef struct {
    eqf_collocation_set *set;
    eqf_network *network;
    size_t first_output;
} offset_fit;

static eqf_status compute_offset_residuals(void *context, double *out, const double *offsets)
{
    const offset_fit *f = context;
    for (size_t o = f->first_output; o < f->network->layout.output_count; o++)
        f->network->output_scalings[o] = (eqf_scaling){offsets[o - f->first_output], 0};
    eqf_residual_batch batch = f->set->batch;
    batch.weights = (eqf_matrix){0};
    return eqf_evaluate_residual_batch(eqf_view_matrix(out, batch.shifts.row_count, batch.shifts.column_count), &batch,
                                       f->network->weights);
}

static eqf_status fit_offsets(assimilation_state *a, eqf_collocation_set *interior, eqf_ansatz *window,
                              eqf_arena *arena)
{
    offset_fit f = {interior, &window->network, a->options->equations->equation_count};
    eqf_least_squares_problem problem = {interior->batch.shifts.row_count * interior->batch.shifts.column_count,
                                         f.network->layout.output_count - f.first_output, compute_offset_residuals,
                                         .context = &f};
    EQF_NEW(double, offsets, problem.parameter_count, arena);
    for (size_t k = 0; k < problem.parameter_count; k++)
        offsets[k] = a->scales.fields[f.first_output + k].center;
    eqf_sample_box(interior->batch.points, interior->low, interior->high, f.network->layout.input_count, 0);
    EQF_TRY(interior->fill_exogenous(interior->batch.points, interior));
    EQF_TRY(eqf_run_levenberg_marquardt(NULL, offsets, &problem, NULL));
    for (size_t k = 0; k < problem.parameter_count; k++)
        f.network->output_scalings[f.first_output + k] =
            (eqf_scaling){offsets[k], offsets[k] != 0 ? fabs(offsets[k]) : 1};
    return EQF_OK;
}

static eqf_status add_equation_sets(window_fit *w, assimilation_state *a, eqf_arena *arena)
{
    eqf_collocation_trainer *t = &w->trainer;
    const eqf_pinn_equations *equations = a->options->equations;
    eqf_collocation_set interior;
    EQF_TRY(eqf_create_interior_set(&interior, t->ansatz, equations, a->residuals, &a->observations.problem,
                                    (size_t)(EQUATION_ROWS_PER_WEIGHT * (double)t->ansatz->network.weight_count) /
                                        equations->equation_count,
                                    arena));
    interior.low[0] = fmin(interior.low[0], t->sets[0].low[0]);
    interior.high[0] = fmax(interior.high[0], t->sets[0].high[0]);
    if (equations->equation_count < equations->outputs.field_count)
        EQF_TRY(fit_offsets(a, &interior, t->ansatz, arena));
    EQF_PUSH(t->sets, t->set_count, arena, interior);
    return add_curvature_penalty(t, a, arena);
}

static eqf_status train_window(window_fit *w, assimilation_state *a, size_t max_steps)
{
    eqf_collocation_trainer *t = &w->trainer;
    double initial_flop_count = t->flop_count;
    t->max_steps = a->is_interrupted ? 1 : t->step_count + max_steps;
    t->flop_budget = initial_flop_count +
                     fmax(1, a->options->flop_budget * (a->completed_fraction + a->window_fraction) - a->flop_count);
    EQF_TRY(eqf_train_ansatz(t));
    a->flop_count += t->flop_count - initial_flop_count;
    a->is_interrupted |= t->stop_reason == EQF_STOP_INTERRUPTED;
    a->result->is_stopped_early |= a->is_interrupted || t->stop_reason == EQF_STOP_TIMEOUT;
    return EQF_OK;
}

/* Creates the window's network, with only the observation sets. */
static eqf_status initialize_window(window_fit *w, assimilation_state *a, eqf_network_layout layout,
                                    const eqf_ansatz *source, eqf_arena *scratch)
{
    const eqf_assimilation_options *options = a->options;
    const eqf_solver_options *solver_options = &options->solver_options;
    eqf_collocation_trainer *t = &w->trainer;
    *t = (eqf_collocation_trainer){.low = options->low,
                                   .high = options->high,
                                   .target_error = TARGET_ERROR,
                                   .min_improvement = MIN_IMPROVEMENT,
                                   .deadline = solver_options->time_limit > 0
                                                   ? a->wall_start + solver_options->time_limit *
                                                                         (a->completed_fraction + a->window_fraction)
                                                   : 0,
                                   .progress = solver_options->progress,
                                   .stage = "training",
                                   .progress_fraction = a->completed_fraction,
                                   .seed = solver_options->seed + a->result->window_count};
    EQF_TRY(eqf_create_window_ansatz(&t->ansatz, &a->prototype, layout, &a->scales, w->time, NULL, t->seed, a->arena));
    if (source)
        eqf_transfer_weights(&t->ansatz->network, &source->network);
    double half_width = w->time.scale * (1 + OVERLAP), start_time = w->time.center - half_width,
           end_time = w->time.center + half_width, validation_count = 0;
    size_t row_count =
        EQF_MAX((size_t)(DATA_ROWS_PER_WEIGHT * (double)t->ansatz->network.weight_count), (size_t)VALIDATION_ROWS / 4);
    eqf_collocation_set set;
    EQF_TRY(eqf_create_observation_set(&set, &w->effective_count, &a->observations, t->ansatz, start_time, end_time,
                                       row_count, scratch));
    EQF_PUSH(t->sets, t->set_count, scratch, set);
    if (options->validation_data)
        EQF_TRY(eqf_create_observation_set(&w->validation_set, &validation_count, &a->validation_observations,
                                           t->ansatz, start_time, end_time, VALIDATION_ROWS, scratch));
    t->validation_set = validation_count > 0 ? &w->validation_set : NULL;
    return EQF_OK;
}

/* Trains on the data alone for WARM_UP_STEPS; with several space axes, the first window compares both layouts. */
static eqf_status run_warm_up(window_fit *w, assimilation_state *a, eqf_arena *scratch)
{
    const eqf_assimilation_options *options = a->options;
    bool should_compare_layouts = !a->layout.depth && a->scales.axis_count > 2 && !options->width && !options->depth;
    if (!a->layout.depth) {
        a->layout = eqf_choose_initial_layout(&a->scales, false, false);
        a->layout.width = options->width ? options->width : a->layout.width;
        a->layout.depth = options->depth ? options->depth : a->layout.depth;
    }
    size_t step_count = options->max_steps ? EQF_MIN(options->max_steps, (size_t)WARM_UP_STEPS) : WARM_UP_STEPS;
    EQF_TRY(initialize_window(w, a, a->layout, NULL, scratch));
    EQF_TRY(train_window(w, a, step_count));
    if (!should_compare_layouts)
        return EQF_OK;
    window_fit sinusoid_fit = {.time = w->time};
    double flop_count = a->flop_count;
    a->flop_count = 0; /* both layouts get the same budget */
    EQF_TRY(initialize_window(&sinusoid_fit, a, eqf_choose_initial_layout(&a->scales, true, false), NULL, scratch));
    EQF_TRY(train_window(&sinusoid_fit, a, step_count));
    a->flop_count = fmax(flop_count, a->flop_count);
    if (sinusoid_fit.trainer.error < w->trainer.error) {
        *w = sinusoid_fit;
        w->trainer.validation_set = sinusoid_fit.trainer.validation_set ? &w->validation_set : NULL;
        a->layout = w->trainer.ansatz->network.layout;
    }
    return EQF_OK;
}

static bool is_underfitting(const window_fit *w, const assimilation_state *a)
{
    const eqf_collocation_trainer *t = &w->trainer;
    size_t weight_count = t->ansatz->network.weight_count;
    return !a->options->width && !a->options->max_steps && !a->result->is_stopped_early &&
           t->stop_reason != EQF_STOP_CONVERGED && t->error > UNDERFIT_RATIO * a->observations.noise &&
           2 * weight_count < MAX_WEIGHTS && w->effective_count > 2 * (double)weight_count &&
           a->flop_count + t->flop_count < a->options->flop_budget * (a->completed_fraction + a->window_fraction);
}

/* Accumulates the constants' information with the weights marginalized: the last block of the Gram Cholesky factor. */
static eqf_status pool_constant_estimates(const window_fit *w, assimilation_state *a)
{
    static const double MIN_RIDGE = 1e-11;
    EQF_SCRATCH(scratch);
    const eqf_collocation_trainer *t = &w->trainer;
    eqf_least_squares_problem problem;
    EQF_TRY(eqf_create_training_problem(&problem, t, scratch));
    EQF_NEW_MATRIX(jacobian, problem.row_count, problem.parameter_count, scratch);
    EQF_NEW_MATRIX(gram, problem.parameter_count, problem.parameter_count, scratch);
    EQF_NEW(double, residuals, problem.row_count, scratch);
    size_t first = t->ansatz->network.weight_count, constant_count = problem.parameter_count - first;
    const double *estimate = t->ansatz->network.weights + first;
    EQF_TRY(problem.compute_jacobian(problem.context, jacobian, residuals, t->ansatz->network.weights));
    eqf_compute_gram_tiled(gram, jacobian, EQF_TRANSPOSE);
    double mean_diagonal = 0;
    for (size_t j = 0; j < problem.parameter_count; j++)
        mean_diagonal += EQF_AT(gram, j, j) / (double)problem.parameter_count;
    for (size_t j = 0; j < problem.parameter_count; j++)
        EQF_AT(gram, j, j) += mean_diagonal * (j < first ? fmax(t->damping / 100, MIN_RIDGE) : MIN_RIDGE);
    if (!eqf_factorize_cholesky_tiled(gram))
        return EQF_OK;
    /* Noise averages over the samples; approximation error is correlated and has only this many degrees of freedom. */
    static const double ERROR_DEGREES_OF_FREEDOM = 30;
    double noise_variance = a->observations.noise * a->observations.noise,
           noise_fraction = t->sets[0].has_fixed_points ? 1 : a->observations.leverage;
    double approximation_mse =
        t->sets[1].mean_square + fmax(0, t->sets[0].mean_square - 1.5 * noise_fraction * noise_variance);
    double variance = noise_variance / (double)a->observations.observable_count / w->effective_count * (1 + OVERLAP) +
                      fmax(approximation_mse, TARGET_ERROR * TARGET_ERROR) / ERROR_DEGREES_OF_FREEDOM;
    eqf_assimilation_result *r = a->result;
    for (size_t i = 0; i < constant_count; i++)
        for (size_t j = 0; j < constant_count; j++) {
            double entry =
                eqf_dot(eqf_get_row(gram, first + i) + first, eqf_get_row(gram, first + j) + first, EQF_MIN(i, j) + 1) /
                variance;
            EQF_AT(r->information, i, j) += entry;
            r->information_vector[i] += entry * estimate[j];
            r->quadratic_form += estimate[i] * entry * estimate[j];
        }
    return EQF_OK;
}

static eqf_status fit_window(eqf_neural_solution *solution, assimilation_state *a, eqf_scaling time)
{
    EQF_SCRATCH(scratch);
    const eqf_assimilation_options *options = a->options;
    window_fit w = {.time = time};
    EQF_TRY(run_warm_up(&w, a, scratch));
    for (double previous_error = INFINITY;;) {
        if (options->equations->equation_count)
            EQF_TRY(add_equation_sets(&w, a, scratch));
        size_t step_count = options->max_steps ? options->max_steps : DEFAULT_STEPS;
        if (w.trainer.step_count < step_count || options->equations->equation_count)
            EQF_TRY(train_window(&w, a, step_count > w.trainer.step_count ? step_count - w.trainer.step_count : 1));
        if (!is_underfitting(&w, a) || UNDERFIT_RATIO * w.trainer.error > previous_error)
            break;
        previous_error = w.trainer.error;
        a->layout = eqf_widen_layout(a->layout);
        EQF_TRY(initialize_window(&w, a, a->layout, w.trainer.ansatz, scratch));
    }
    if (a->prototype.constants.count)
        EQF_TRY(pool_constant_estimates(&w, a));
    EQF_PUSH(solution->windows, solution->window_count, a->arena, w.trainer.ansatz);
    a->result->parameter_count += w.trainer.ansatz->network.weight_count;
    a->result->relative_error +=
        a->window_fraction * pow(w.trainer.error, 2) / (double)a->options->equations->outputs.field_count;
    a->result->window_count++;
    a->completed_fraction += a->window_fraction;
    return EQF_OK;
}

static eqf_status fit_run(assimilation_state *a, size_t run, eqf_spline_smoother *smoother, double noise_fraction)
{
    const eqf_assimilation_options *options = a->options;
    EQF_SCRATCH(scratch);
    EQF_TRY(eqf_create_observations(&a->observations, options->equations, options->data, run, smoother, scratch));
    a->observations.leverage = fmin(a->observations.leverage, noise_fraction);
    if (options->validation_data)
        EQF_TRY(eqf_create_observations(&a->validation_observations, options->equations, options->validation_data, run,
                                        NULL, scratch));
    EQF_TRY(eqf_estimate_observation_scales(&a->scales, &a->observations, smoother, scratch));
    eqf_strings unknowns = a->prototype.constants;
    for (eqf_observable *o = a->observations.observables;
         o < a->observations.observables + a->observations.observable_count; o++)
        o->formula = eqf_substitute_symbols(o->formula, unknowns.items, a->scaled_constants, unknowns.count, scratch);
    if (options->fits_derivatives)
        EQF_TRY(eqf_add_derivative_observations(&a->observations, smoother, &a->scales, scratch));
    eqf_axis times = a->observations.run->axes[0];
    double requested_count =
        ceil(2 * a->scales.frequencies[0] / (a->scales.axis_count > 1 ? PDE_WINDOW_RADIANS : ODE_WINDOW_RADIANS));
    size_t window_count = (size_t)fmax(1, fmin(requested_count, floor((double)times.count / MIN_SNAPSHOTS))),
           last = times.count - 1;
    a->window_fraction =
        (double)a->observations.run->size / (double)eqf_count_samples(options->data) / (double)window_count;
    for (size_t w = 0; w < window_count; w++)
        EQF_TRY(fit_window(&a->result->runs[run], a,
                           eqf_get_interval_scaling(times.coords[last * w / window_count],
                                                    times.coords[last * (w + 1) / window_count])));
    return EQF_OK;
}

eqf_status eqf_assimilate_data(eqf_assimilation_result *out, const eqf_assimilation_options *options, eqf_arena *arena)
{
    const eqf_pinn_equations *equations = options->equations;
    eqf_strings unknowns = equations->dynamics->parameter_names;
    *out = (eqf_assimilation_result){0};
    assimilation_state a = {options,
                            out,
                            {.variables = equations->outputs, .constants = unknowns},
                            .wall_start = eqf_get_monotonic_time(),
                            .arena = arena};
    EQF_ALLOC(out->runs, options->data->run_count, arena);
    EQF_ALLOC(out->information_vector, unknowns.count, arena);
    EQF_TRY(eqf_create_matrix(&out->information, unknowns.count, unknowns.count, arena));
    EQF_ALLOC(a.scaled_constants, unknowns.count, arena);
    for (size_t k = 0; k < unknowns.count; k++)
        a.scaled_constants[k] =
            eqf_add(eqf_number(options->constants[k].center, arena),
                    eqf_scale(options->constants[k].scale, eqf_symbol(unknowns.items[k], arena), arena), arena);
    EQF_ALLOC(a.residuals, equations->equation_count, arena);
    for (size_t e = 0; e < equations->equation_count; e++)
        a.residuals[e] =
            eqf_substitute_symbols(equations->residuals[e], unknowns.items, a.scaled_constants, unknowns.count, arena);

    eqf_spline_smoother *smoother;
    double noise_fraction;
    EQF_TRY(eqf_create_denoised_smoother(&smoother, &noise_fraction, options->data, arena));
    for (size_t run = 0; run < options->data->run_count; run++)
        EQF_TRY(fit_run(&a, run, smoother, noise_fraction));
    out->relative_error = sqrt(out->relative_error);
    return EQF_CHECK_ARENA(arena);
}

eqf_assimilation_options eqf_get_assimilation_options(const eqf_training_request *request,
                                                      const eqf_pinn_equations *equations)
{
    const double fit_flops = 4e11; /* for each space axis */
    const eqf_train_options *o = &request->options;
    /* The equations regularize the network, so no validation snapshots are needed. */
    bool has_equations = equations->equation_count > 0;
    return (eqf_assimilation_options){
        equations,
        has_equations ? request->data : request->training_data,
        has_equations ? NULL : request->validation_data,
        .width = (size_t)o->width,
        .depth = (size_t)o->depth,
        .max_steps = (size_t)o->steps,
        .flop_budget =
            o->steps ? INFINITY
                     : fmin(fit_flops * (double)EQF_MAX(1, request->data->axis_count - 1), eqf_get_remaining_flops()),
        .solver_options = {(uint64_t)o->seed, 0, o->seconds, &o->progress}};
}
