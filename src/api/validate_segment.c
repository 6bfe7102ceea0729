/* Least-squares fit of an initial condition in a low-dimensional subspace. For a network without space axes the basis
 * has one direction per state; for a PDE, the smoothed residual averaged over time spans of several lengths. */
#include "api/validate_segment.h"
#include "optimize/levenberg_marquardt.h"

enum { WINDOW_GROWTH = 3, SPAN_GROWTH = 3, MAX_ITERATIONS = 12, MAX_BACKTRACKS = 8 };
enum { STRIDE = EQF_MAX_TIME_ORDER }; /* initial values per field */
static const double MAX_ERROR_RATIO = 1.5;

typedef struct {
    eqf_segment *segment;
    size_t length;       /* of an initial condition, laid out as [field][time_order][grid index] */
    double *base;        /* the initial condition at which every parameter is 1 */
    double **directions; /* each of size `length` */
    size_t direction_count, window_length;
    double mean_squared_error; /* after the last minimization */
} initial_condition_fit;

static size_t get_field_count(const eqf_segment *segment)
{
    return segment->problem.signature.variables.field_count;
}

eqf_status eqf_initialize_segment(eqf_segment *segment, const eqf_problem *parent, size_t time_count, eqf_arena *arena)
{
    EQF_TRY(eqf_slice_problem(&segment->problem, parent, segment->first, time_count, arena));
    for (eqf_problem_field *f = segment->problem.fields; f < segment->problem.fields + get_field_count(segment); f++)
        for (size_t k = 0; k < EQF_MAX_TIME_ORDER && f->estimates[k]; k++)
            memcpy(f->initial[k], f->estimates[k] + segment->first * parent->snapshot_size,
                   parent->snapshot_size * sizeof(double));
    return EQF_OK;
}

static void set_initial_condition(const initial_condition_fit *s, const double *parameters)
{
    const eqf_problem *problem = &s->segment->problem;
    size_t size = problem->snapshot_size;
    for (size_t k = 0; k < STRIDE * get_field_count(s->segment); k++) {
        double *initial = problem->fields[k / STRIDE].initial[k % STRIDE];
        if (!initial)
            continue;
        memcpy(initial, s->base + k * size, size * sizeof *initial);
        for (size_t d = 0; d < s->direction_count; d++)
            eqf_add_scaled(initial, parameters[d] - 1, s->directions[d] + k * size, size);
    }
}

static void save_base_point(const initial_condition_fit *s)
{
    const eqf_problem *problem = &s->segment->problem;
    for (size_t k = 0; k < STRIDE * get_field_count(s->segment); k++)
        if (problem->fields[k / STRIDE].initial[k % STRIDE])
            memcpy(s->base + k * problem->snapshot_size, problem->fields[k / STRIDE].initial[k % STRIDE],
                   problem->snapshot_size * sizeof(double));
}

static eqf_status predict_window(eqf_prediction *out, const initial_condition_fit *s, eqf_arena *arena)
{
    eqf_problem window = s->segment->problem;
    window.axes[0].count = s->window_length;
    return eqf_predict_solution(out, s->segment->predictor, &window, &s->segment->solver_options, arena);
}

static eqf_status compute_residuals(void *context, double *out, const double *parameters)
{
    EQF_SCRATCH(scratch);
    const initial_condition_fit *s = context;
    const eqf_dataset *data = s->segment->data;
    const eqf_run *run = &data->runs[s->segment->run];
    const eqf_problem *problem = &s->segment->problem;
    size_t size = s->window_length * problem->snapshot_size, offset = s->segment->first * problem->snapshot_size;
    eqf_prediction prediction;
    set_initial_condition(s, parameters);
    eqf_status status = predict_window(&prediction, s, scratch);
    EQF_TRY(status == EQF_BAD_INPUT ? EQF_NUMERICAL
                                    : status); /* a trial initial condition may make the model ill-posed */
    for (size_t f = 0; f < get_field_count(s->segment); f++, out += size) {
        size_t column = eqf_find_scored_column(&problem->signature, f, data);
        double inverse = 1 / eqf_get_field_scale(data, column);
        for (size_t i = 0; i < size; i++)
            out[i] = column < data->field_count && eqf_get_weight(run, column, offset + i) > 0
                         ? inverse * (prediction.values[f][i] - run->values[column][offset + i])
                         : 0;
    }
    return EQF_OK;
}

static eqf_status minimize_residuals(initial_condition_fit *s, double difference_step, size_t max_iterations)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, parameters, s->direction_count, scratch);
    for (size_t d = 0; d < s->direction_count; d++)
        parameters[d] = 1;
    eqf_least_squares_problem problem = {.row_count = get_field_count(s->segment) * s->window_length *
                                                      s->segment->problem.snapshot_size,
                                         .parameter_count = s->direction_count,
                                         .compute_residuals = compute_residuals,
                                         .context = s,
                                         .difference_step = difference_step};
    eqf_optimizer_options options = {
        .max_iterations = max_iterations, .tolerance = 1e-3, .target_cost = 1e-14 * (double)problem.row_count};
    save_base_point(s);
    eqf_optimizer_result result = {0};
    eqf_status status = eqf_run_levenberg_marquardt(&result, parameters, &problem, &options);
    s->mean_squared_error = result.cost / (double)problem.row_count;
    set_initial_condition(s, parameters);
    return status;
}

/* The approximate period of the fastest oscillation in the data, in time samples. */
static size_t estimate_period_samples(const eqf_segment *segment)
{
    return (size_t)(1 / fmin(fmax(segment->data->bandwidth[0], 0.01), 0.5));
}

static double estimate_derivative_scale(const eqf_segment *segment, size_t field, double field_scale)
{
    const double *derivative = segment->problem.fields[field].estimates[1];
    eqf_axis times = segment->data->runs[segment->run].axes[0];
    double rms = derivative ? sqrt(eqf_dot(derivative, derivative, times.count) / (double)times.count) : 0;
    return fmax(rms, field_scale / (times.coords[times.count - 1] - times.coords[0]));
}

/* Continuation in the window length avoids local minima in phase. If the error grows by more than MAX_ERROR_RATIO, the
 * trajectory may have crossed a separatrix, so the fit backtracks to a smaller increment. */
static eqf_status fit_growing_window(initial_condition_fit *s, eqf_arena *arena)
{
    EQF_NEW(double, base_parameters, s->direction_count, arena);
    for (size_t d = 0; d < s->direction_count; d++)
        base_parameters[d] = 1;
    size_t time_count = s->segment->problem.axes[0].count, period_samples = estimate_period_samples(s->segment),
           increment = 2 * period_samples;
    double previous_error = INFINITY,
           noise_floor = pow(fmax(s->segment->problem.relative_noise, EQF_NEGLIGIBLE_ERROR), 2);
    for (size_t fitted_count = 0, backtrack_count = 0; fitted_count < time_count;) {
        s->window_length = EQF_MIN(fitted_count + increment, time_count);
        eqf_status status = minimize_residuals(s, 1e-5, MAX_ITERATIONS);
        bool has_diverged =
            status == EQF_NUMERICAL || s->mean_squared_error > MAX_ERROR_RATIO * fmax(previous_error, noise_floor);
        if (has_diverged && fitted_count && s->window_length - fitted_count > EQF_MAX(period_samples / 2, 1) &&
            backtrack_count++ < MAX_BACKTRACKS) {
            set_initial_condition(s, base_parameters);
            increment = EQF_MAX((s->window_length - fitted_count) / 3, 1);
            continue;
        }
        EQF_TRY(status);
        previous_error = s->mean_squared_error, fitted_count = s->window_length, increment *= WINDOW_GROWTH;
    }
    return EQF_OK;
}

static eqf_status fit_ode_initial_condition(initial_condition_fit *s, eqf_arena *arena)
{
    const eqf_problem *problem = &s->segment->problem;
    for (size_t k = 0; k < STRIDE * get_field_count(s->segment); k++) {
        if (problem->signature.orders[k / STRIDE] <= (int)(k % STRIDE))
            continue;
        EQF_NEW(double, direction, s->length, arena);
        double field_scale = eqf_get_field_scale(
            s->segment->data, eqf_find_measured_field(&problem->signature, k / STRIDE, s->segment->data));
        direction[k] = k % STRIDE ? estimate_derivative_scale(s->segment, k / STRIDE, field_scale) : field_scale;
        EQF_PUSH(s->directions, s->direction_count, arena, direction);
    }
    return fit_growing_window(s, arena);
}

/* The correction to the initial value or time derivative that fits the residual over `span` snapshots at zero rhs. */
static void average_residuals(double *out, const initial_condition_fit *s, const eqf_prediction *prediction,
                              size_t span, size_t time_order)
{
    const eqf_problem *problem = &s->segment->problem;
    const double *t = problem->axes[0].coords;
    size_t size = problem->snapshot_size;
    double norm = 0;
    for (size_t i = 0; i < span; i++)
        norm += pow(t[i] - t[0], 2 * (double)time_order) / tgamma(1 + (double)time_order);
    for (size_t f = 0; f < get_field_count(s->segment); f++)
        for (size_t i = 0; problem->signature.orders[f] > (int)time_order && i < span; i++) {
            double weight = pow(t[i] - t[0], (double)time_order) / norm,
                   *block = out + (STRIDE * f + time_order) * size;
            eqf_add_scaled(block, weight, problem->fields[f].estimates[0] + (s->segment->first + i) * size, size);
            eqf_add_scaled(block, -weight, prediction->values[f] + i * size, size);
        }
}

/* A smoothed time derivative is noisy at the first sample, so a higher order uses more spans and iterations. */
static eqf_status fit_pde_initial_condition(initial_condition_fit *s)
{
    const eqf_problem *problem = &s->segment->problem;
    size_t max_order = 1, min_span = EQF_MAX(estimate_period_samples(s->segment), 3);
    for (size_t f = 0; f < get_field_count(s->segment); f++)
        max_order = (size_t)EQF_MAX(problem->signature.orders[f], (int)max_order);
    size_t max_span = min_span * (max_order > 1 ? SPAN_GROWTH * SPAN_GROWTH : SPAN_GROWTH);
    s->window_length = EQF_MIN(2 * max_span, problem->axes[0].count);
    size_t iteration_count = max_order == 1             ? 1
                             : problem->axis_count == 2 ? 4
                                                        : 2; /* an iteration costs far more in 2-D than in 1-D */
    for (size_t iteration = 0; iteration < iteration_count; iteration++) {
        EQF_SCRATCH(scratch);
        eqf_prediction prediction;
        EQF_TRY(predict_window(&prediction, s, scratch));
        s->directions = NULL, s->direction_count = 0;
        for (size_t span = EQF_MIN(min_span, s->window_length); span <= EQF_MIN(max_span, s->window_length);
             span *= SPAN_GROWTH)
            for (size_t time_order = 0; time_order < max_order; time_order++) {
                EQF_NEW(double, direction, s->length, scratch);
                average_residuals(direction, s, &prediction, span, time_order);
                EQF_PUSH(s->directions, s->direction_count, scratch, direction);
            }
        /* The problem is nearly linear, and a large difference step dominates the solver's error. */
        EQF_TRY(minimize_residuals(s, 0.5, 1));
    }
    return EQF_OK;
}

eqf_status eqf_fit_initial_condition(eqf_segment *segment, eqf_arena *arena)
{
    if (segment->predictor->infer_initial_state)
        return segment->predictor->infer_initial_state(&segment->problem, segment->predictor, segment->data,
                                                       segment->run, segment->first, arena);
    EQF_SCRATCH(scratch);
    const eqf_problem *problem = &segment->problem;
    initial_condition_fit s = {segment, .length = STRIDE * get_field_count(segment) * problem->snapshot_size};
    EQF_ALLOC(s.base, s.length, scratch);
    if (problem->axes[0].count < 2 || (problem->axis_count > 1 && problem->relative_noise == 0))
        return EQF_OK;
    eqf_status status =
        problem->axis_count > 1 ? fit_pde_initial_condition(&s) : fit_ode_initial_condition(&s, scratch);
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}
