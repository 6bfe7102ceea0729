#include "neural/collocation_training.h"

#include "optimize/gradient_methods.h"

/* Candidates per collocation point. The candidates also estimate the error. */
enum { OVERSAMPLING_FACTOR = 6 };
/* Resampling intervals are in steps; the gradient methods' is longer because their steps are cheaper. */
enum {
    RESAMPLING_INTERVAL = 5,
    GRADIENT_RESAMPLING_INTERVAL = 50,
    ADAM_STEPS = 500,
    MIN_ROUNDS = 6,
    MULTIPLIER_UPDATE_INTERVAL = 2
};
/* Above this parameter count, a Levenberg-Marquardt step takes seconds and its matrices gigabytes. */
enum { MAX_GRAM_PARAMETERS = 5000 };
static const double ADAM_LEARNING_RATE = 3e-3;
/* The augmented Lagrangian's penalty grows by this factor, up to MAX_PENALTY, unless the violation fell fourfold. */
static const double PENALTY_GROWTH = 1.5, MAX_PENALTY = 4;
static const double MAX_OVERFIT_RATIO = 3; /* mean square at new points over that at the training points */

eqf_status eqf_create_collocation_set(eqf_collocation_set *out, const eqf_ansatz *ansatz,
                                      const eqf_expr *const *residuals, size_t residual_count, eqf_strings exogenous,
                                      size_t point_count, eqf_arena *arena)
{
    size_t input_count = ansatz->network.layout.input_count;
    *out = (eqf_collocation_set){0};
    EQF_TRY(eqf_create_residual_operator(&out->batch.residual_operator, ansatz, residuals, residual_count, exogenous,
                                         arena));
    EQF_TRY(eqf_create_matrix(&out->batch.points, input_count + exogenous.count, point_count, arena));
    EQF_TRY(eqf_create_matrix(&out->batch.weights, residual_count, point_count, arena));
    EQF_TRY(eqf_create_matrix(&out->batch.shifts, residual_count, point_count, arena));
    EQF_ALLOC(out->low, input_count, arena);
    EQF_ALLOC(out->high, input_count, arena);
    EQF_ALLOC(out->weights, residual_count, arena);
    for (size_t i = 0; i < input_count; i++) {
        out->low[i] = ansatz->network.input_scalings[i].center - ansatz->network.input_scalings[i].scale;
        out->high[i] = ansatz->network.input_scalings[i].center + ansatz->network.input_scalings[i].scale;
    }
    for (size_t r = 0; r < residual_count; r++)
        out->weights[r] = 1;
    return EQF_OK;
}

eqf_status eqf_compute_set_residuals(eqf_matrix *out, const eqf_collocation_set *set, const double *parameters,
                                     eqf_arena *arena)
{
    eqf_residual_batch unweighted = set->batch;
    unweighted.weights = unweighted.shifts = (eqf_matrix){0};
    EQF_TRY(eqf_create_matrix(out, set->batch.weights.row_count, unweighted.points.column_count, arena));
    return eqf_evaluate_residual_batch(*out, &unweighted, parameters);
}

/* Kronecker sequence on the powers of the root of x^(d+1) = x + 1, where d counts the box's nondegenerate axes. */
void eqf_sample_box(eqf_matrix points, const double *low, const double *high, size_t input_count, size_t first_index)
{
    double dimension = 0, root = 2, stride = 1;
    for (size_t i = 0; i < input_count; i++)
        dimension += !low || high[i] > low[i];
    for (int k = 0; k < 60; k++)
        root = pow(1 + root, 1 / (dimension + 1));
    for (size_t i = 0; i < input_count; i++) {
        double lower = low ? low[i] : 0, length = low ? high[i] - lower : 1;
        stride /= length > 0 ? root : 1;
        for (size_t p = 0; p < points.column_count; p++) {
            double coordinate = 0.5 + stride * (double)(first_index + p);
            EQF_AT(points, i, p) = lower + length * (coordinate - floor(coordinate));
        }
    }
}

void eqf_sample_input_domain(eqf_matrix points, const eqf_network *network)
{
    eqf_sample_box(points, NULL, NULL, network->layout.input_count, 0);
    for (size_t i = 0; i < network->layout.input_count; i++)
        for (size_t p = 0; p < points.column_count; p++)
            EQF_AT(points, i, p) =
                network->input_scalings[i].center + network->input_scalings[i].scale * (2 * EQF_AT(points, i, p) - 1);
}

typedef struct {
    eqf_collocation_trainer *trainer;
    double *parameters, *best_parameters;
    double *penalties, *violations; /* [set], for the augmented Lagrangian */
    double *history;                /* the best error after each round */
    size_t parameter_count, resampling_interval, round_count;
    double flops_per_step;
    bool is_stopped;
    eqf_status status;
    eqf_arena *arena;
} training_state;

/* Each point's weighted squared residual, without multipliers. Stores their mean in set->mean_square. */
static eqf_status compute_squared_residuals(double **squares, eqf_collocation_set *set, eqf_matrix points,
                                            const double *parameters, eqf_arena *arena)
{
    eqf_collocation_set copy = *set;
    copy.batch.points = points;
    eqf_matrix values;
    EQF_ALLOC(*squares, points.column_count, arena);
    EQF_TRY(eqf_compute_set_residuals(&values, &copy, parameters, arena));
    set->mean_square = 0;
    for (size_t p = 0; p < points.column_count; p++) {
        for (size_t r = 0; r < values.row_count; r++)
            (*squares)[p] += pow(set->weights[r] * EQF_AT(values, r, p), 2);
        set->mean_square += (*squares)[p] / (double)points.column_count;
    }
    return EQF_OK;
}

static void set_point_weight(eqf_collocation_set *set, size_t p, double quadrature_weight)
{
    for (size_t r = 0; r < set->batch.weights.row_count; r++)
        EQF_AT(set->batch.weights, r, p) = set->weights[r] * sqrt(quadrature_weight);
}

/* Half of the points are the first candidates, which are quasi-uniform; the others are sampled where the residual is
 * large. Each is weighted by its inverse density, so that the cost still estimates the mean over the box. */
static void sample_by_importance(eqf_collocation_set *set, eqf_matrix candidates, double *squares)
{
    size_t point_count = set->batch.points.column_count,
           adaptive_count = set->mean_square > 0 && isfinite(set->mean_square) ? point_count / 2 : 0;
    size_t uniform_count = point_count - adaptive_count;
    static const double DENSITY_EXPONENT = 0.75; /* adaptive density is proportional to squares to this power */
    double total = 0, cumulative = 0;
    for (size_t c = 0; c < candidates.column_count; c++)
        total += squares[c] = pow(squares[c], DENSITY_EXPONENT);
    for (size_t p = 0, c = 0; p < point_count; p++) {
        double threshold = p < uniform_count ? 0 : total * ((double)(p - uniform_count) + 0.5) / (double)adaptive_count;
        while (p >= uniform_count && c + 1 < candidates.column_count && cumulative + squares[c] < threshold)
            cumulative += squares[c++];
        size_t index = p < uniform_count ? p : c;
        for (size_t i = 0; i < candidates.row_count; i++)
            EQF_AT(set->batch.points, i, p) = EQF_AT(candidates, i, index);
        double relative_density = adaptive_count ? squares[index] * (double)candidates.column_count / total : 0;
        set_point_weight(set, p, 1 / ((double)uniform_count + (double)adaptive_count * relative_density));
    }
}

/* lambda += mu c, stored as the shift lambda / mu; mu is the penalty times the squared weight. Multipliers are per
 * point, so the points are kept while the overfit ratio is at most MAX_OVERFIT_RATIO. */
static eqf_status update_multipliers(bool *should_keep_points, training_state *s, size_t set_index, eqf_arena *arena)
{
    eqf_collocation_set *set = &s->trainer->sets[set_index];
    eqf_matrix values;
    EQF_TRY(eqf_compute_set_residuals(&values, set, s->parameters, arena));
    double training_mean_square = 0;
    for (size_t r = 0; r < values.row_count; r++)
        training_mean_square += pow(set->weights[r], 2) *
                                eqf_dot(eqf_get_row(values, r), eqf_get_row(values, r), values.column_count) /
                                (double)values.column_count;
    *should_keep_points = set->mean_square <= MAX_OVERFIT_RATIO * training_mean_square;
    if (!*should_keep_points || s->round_count % MULTIPLIER_UPDATE_INTERVAL)
        return EQF_OK;
    double growth = set->mean_square < s->violations[set_index] / 16
                        ? 1
                        : fmin(PENALTY_GROWTH, MAX_PENALTY / s->penalties[set_index]);
    s->violations[set_index] = set->mean_square;
    s->penalties[set_index] *= growth;
    for (size_t k = 0; k < values.row_count * values.column_count; k++) {
        set->batch.shifts.data[k] = (set->batch.shifts.data[k] + values.data[k]) / growth;
        set->batch.weights.data[k] *= sqrt(growth);
    }
    return EQF_OK;
}

/* Evaluates a set, at new points unless they are fixed, and updates its batch for the next round. */
static eqf_status resample_set(training_state *s, eqf_collocation_set *set)
{
    EQF_SCRATCH(scratch);
    eqf_collocation_trainer *t = s->trainer;
    bool has_multipliers = t->has_multipliers && set->is_constraint;
    eqf_matrix points = set->batch.points;
    double *squares;

    if (!set->has_fixed_points) {
        EQF_TRY(eqf_create_matrix(&points, points.row_count,
                                  points.column_count == 1 ? 1 : OVERSAMPLING_FACTOR * points.column_count, scratch));
        eqf_sample_box(points, set->low, set->high, t->ansatz->network.layout.input_count, t->sequence_index);
        t->sequence_index += points.column_count;

        if (set->fill_exogenous)
            EQF_TRY(set->fill_exogenous(points, set));
    }
    EQF_TRY(compute_squared_residuals(&squares, set, points, s->parameters, scratch));
    bool should_keep_points = false;
    if (has_multipliers && s->round_count)
        EQF_TRY(update_multipliers(&should_keep_points, s, (size_t)(set - t->sets), scratch));
    if (should_keep_points)
        return EQF_OK;
    if (has_multipliers) {
        s->penalties[set - t->sets] = 1;
        s->violations[set - t->sets] = INFINITY;
    }
    memset(set->batch.shifts.data, 0, set->batch.shifts.row_count * set->batch.shifts.column_count * sizeof(double));
    for (size_t p = 0; set->has_fixed_points && p < points.column_count; p++)
        set_point_weight(set, p, 1 / (double)points.column_count);
    for (size_t p = 0; has_multipliers && p < points.column_count; p++)
        squares[p] = 1; /* these points persist across rounds, so sample uniformly */
    if (!set->has_fixed_points)
        sample_by_importance(set, points, squares);
    return EQF_OK;
}

static eqf_status finish_round(training_state *s)
{
    eqf_collocation_trainer *t = s->trainer;
    double sum = 0;
    for (size_t k = 0; k < t->set_count; k++) {
        EQF_TRY(resample_set(s, &t->sets[k]));
        sum += t->sets[k].mean_square;
    }
    if (t->validation_set)
        EQF_TRY(resample_set(s, t->validation_set));
    double error = sqrt(t->validation_set ? t->validation_set->mean_square : sum);
    if (!s->round_count || error < t->error || isnan(t->error)) {
        t->error = error;
        memcpy(s->best_parameters, s->parameters, s->parameter_count * sizeof(double));
    }
    EQF_PUSH(s->history, s->round_count, s->arena, t->error);
    return EQF_OK;
}

static bool request_stop(training_state *s, eqf_stop_reason reason)
{
    s->trainer->stop_reason = reason;
    s->is_stopped = true;
    return false;
}

static bool observe_step(void *observer, const double *parameters, double cost, size_t step_count)
{
    (void)parameters, (void)cost;
    training_state *s = observer;
    eqf_collocation_trainer *t = s->trainer;
    t->step_count++;
    t->flop_count += s->flops_per_step;
    if (!eqf_report_progress(t->progress, t->stage, t->progress_fraction))
        return request_stop(s, EQF_STOP_INTERRUPTED);
    if (t->deadline > 0 && eqf_get_monotonic_time() >= t->deadline)
        return request_stop(s, EQF_STOP_TIMEOUT);
    if ((t->flop_budget > 0 && t->flop_count >= t->flop_budget) || (t->max_steps && t->step_count >= t->max_steps))
        return request_stop(s, EQF_STOP_MAX_ITERATIONS);
    if (step_count % s->resampling_interval)
        return true;
    if ((s->status = finish_round(s)) != EQF_OK || t->error <= t->target_error)
        return request_stop(s, EQF_STOP_CONVERGED);
    if (s->round_count > MIN_ROUNDS && t->error > (1 - t->min_improvement) * s->history[s->round_count / 2])
        return request_stop(s, EQF_STOP_CALLBACK);
    return true;
}

static eqf_status extend_bounds(const double **out, const double *bounds, double weight_bound, const eqf_ansatz *ansatz,
                                eqf_arena *arena)
{
    EQF_NEW(double, extended, eqf_count_ansatz_parameters(ansatz), arena);
    for (size_t j = 0; j < eqf_count_ansatz_parameters(ansatz); j++)
        extended[j] = j < ansatz->network.weight_count ? weight_bound : bounds[j - ansatz->network.weight_count];
    *out = extended;
    return EQF_OK;
}

eqf_status eqf_create_training_problem(eqf_least_squares_problem *out, const eqf_collocation_trainer *trainer,
                                       eqf_arena *arena)
{
    EQF_NEW(eqf_collocation_system, system, 1, arena);
    EQF_NEW(const eqf_residual_batch *, batches, trainer->set_count, arena);
    for (size_t k = 0; k < trainer->set_count; k++)
        batches[k] = &trainer->sets[k].batch;
    *system = (eqf_collocation_system){batches, trainer->set_count};
    *out = eqf_get_collocation_problem(system);
    if (trainer->low)
        EQF_TRY(extend_bounds(&out->lower_bounds, trainer->low, -INFINITY, trainer->ansatz, arena));
    return trainer->high ? extend_bounds(&out->upper_bounds, trainer->high, INFINITY, trainer->ansatz, arena) : EQF_OK;
}

static eqf_status run_adam_and_lbfgs(training_state *s, const eqf_least_squares_problem *problem,
                                     eqf_optimizer_options options)
{
    static const double FLOPS_PER_ENTRY = 100;
    eqf_objective objective = {problem->parameter_count, eqf_compute_collocation_cost, problem->context};
    s->resampling_interval = GRADIENT_RESAMPLING_INTERVAL;
    s->flops_per_step = FLOPS_PER_ENTRY * (double)problem->row_count * (double)problem->parameter_count;
    eqf_optimizer_options adam_options = options;
    adam_options.max_iterations = ADAM_STEPS;
    EQF_TRY(eqf_run_adam(NULL, s->parameters, &objective, ADAM_LEARNING_RATE, &adam_options));
    if (s->is_stopped && s->trainer->stop_reason != EQF_STOP_CALLBACK)
        return EQF_OK;
    /* Restart L-BFGS at each resampling, which invalidates its curvature history. */
    options.max_iterations = GRADIENT_RESAMPLING_INTERVAL;
    s->is_stopped = false;
    for (eqf_optimizer_result result = {.iteration_count = 1}; !s->is_stopped && result.iteration_count;)
        EQF_TRY(eqf_run_lbfgs(&result, s->parameters, &objective, &options));
    return EQF_OK;
}

eqf_status eqf_train_ansatz(eqf_collocation_trainer *t)
{
    EQF_SCRATCH(scratch);
    eqf_least_squares_problem problem;
    EQF_TRY(eqf_create_training_problem(&problem, t, scratch));
    training_state s = {t,
                        t->ansatz->network.weights,
                        .parameter_count = problem.parameter_count,
                        .resampling_interval = RESAMPLING_INTERVAL,
                        .flops_per_step = eqf_estimate_collocation_flops(problem.context),
                        .arena = scratch};
    EQF_ALLOC(s.best_parameters, s.parameter_count, scratch);
    EQF_ALLOC(s.penalties, t->set_count, scratch);
    EQF_ALLOC(s.violations, t->set_count, scratch);

    t->sequence_index = t->sequence_index ? t->sequence_index : (t->seed % 1000 + 1) * 1009;
    t->stop_reason = EQF_STOP_CALLBACK;
    EQF_TRY(finish_round(&s));
    eqf_optimizer_result result = {.damping = t->damping};
    eqf_optimizer_options options = {.max_iterations = SIZE_MAX,
                                     .tolerance = -1,
                                     .callback = observe_step,
                                     .callback_context = &s,
                                     .use_geodesic = true,
                                     .use_uniform_damping = true,
                                     .initial_damping = t->damping};
    if (s.parameter_count > MAX_GRAM_PARAMETERS)
        EQF_TRY(run_adam_and_lbfgs(&s, &problem, options));
    else
        EQF_TRY(eqf_run_levenberg_marquardt(&result, s.parameters, &problem, &options));
    EQF_TRY(s.status);
    if (result.stop_reason == EQF_STOP_INTERRUPTED)
        request_stop(&s, EQF_STOP_INTERRUPTED);
    t->damping = result.damping;
    if (!s.is_stopped || (t->stop_reason != EQF_STOP_CONVERGED && t->stop_reason != EQF_STOP_CALLBACK))
        EQF_TRY(finish_round(&s));
    if (t->error <= t->target_error && t->stop_reason != EQF_STOP_INTERRUPTED)
        t->stop_reason = EQF_STOP_CONVERGED;
    memcpy(s.parameters, s.best_parameters, s.parameter_count * sizeof(double));
    return EQF_OK;
}
