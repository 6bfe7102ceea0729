#include "neural/pinn/time_marching.h"

#include "neural/pinn/boundary_conditions.h"
#include "neural/pinn/error_propagation.h"
#include "neural/pinn/scale_estimation.h"
#include "neural/training_budget.h"

#include <float.h>

/* Defaults by number of space axes: tolerance, flop budget, rows per weight, and initial and boundary row fractions. */
static const struct {
    double tolerance, flop_budget, rows_per_weight, initial_fraction, boundary_fraction;
} defaults[EQF_MAX_AXES] = {
    {1e-5, 4e11, 1.5, 0, 0}, {2e-5, 1.5e12, 2.5, 0.2, 0.1}, {3e-3, 3e12, 2, 0.25, 0.25}, {3e-3, 3e12, 2, 0.25, 0.3}};

/* After a few dozen steps the error decreases only as 1 / steps, and shortening the window is more effective. */
enum { STEPS_PER_ATTEMPT = 50, STEPS_PER_TRIAL = 25, MAX_ATTEMPTS = 10, MAX_WEIGHTS = 3000, PROBE_COUNT = 256 };
enum { MAX_FORCED_RESCALINGS = 2 };
static const double FIRST_WINDOW_RADIANS = 3;     /* phase change over the first window, at the initial frequency */
static const double MIN_RELATIVE_SPAN = 1e-5;     /* relative to the whole time range */
static const double MAX_ERROR_GROWTH = 10;        /* per window; above it, a wrong solution also has small residuals */
static const double ACCEPTANCE_FACTOR = 1.5;      /* a window is accepted at this multiple of its target error */
static const double MIN_IMPROVEMENT_FACTOR = 1.4; /* error reduction for a refinement to count as effective */
static const double INHERITED_ERROR_FRACTION =
    0.15;                                 /* lower bound on a window's target, relative to its inherited error */
static const double FAILURE_ERROR = 0.05; /* a window with a larger error is retried even over budget */
static const double INITIAL_BUDGET_FRACTION =
    0.2;                                        /* allowed up front, since the initial transient is often the hardest */
static const double WARM_START_DAMPING = 1e-5;  /* a warm-started network needs less damping */
static const double MAX_SCALE_RATIO = 4;        /* retrain if a field's measured and assumed scales differ by more */
static const double MAX_ATTEMPT_FRACTION = 0.5; /* of the operation budget of a comparison */

typedef struct {
    const eqf_march_options *options;
    eqf_ansatz prototype, *previous_window;
    eqf_problem_scales scales;
    eqf_network_layout layout;
    eqf_error_sums *moments; /* [output], of the solution so far */
    double start_time, end_time, time, span;
    double tolerance, error_floor, flop_budget, flop_count, wall_start, time_limit;
    eqf_error_propagation propagation;
    double squared_error; /* integrated over time */
    unsigned long seed;
    eqf_march_result *result;
    eqf_arena *arena;
} march_state;

typedef struct {
    eqf_ansatz *window;
    eqf_collocation_trainer trainer;
    eqf_error_propagation propagation;
    double budget_fraction; /* of the flop budget or of the time limit */
    bool is_too_narrow;     /* it cannot fit its initial condition, which a shorter window would not fix */
} window_attempt;

static eqf_ansatz *get_last_window(const march_state *m)
{
    const eqf_neural_solution *solution = &m->result->solution;
    return solution->window_count ? solution->windows[solution->window_count - 1] : m->previous_window;
}

static double get_time_fraction(const march_state *m, double time)
{
    return (time - m->start_time) / (m->end_time - m->start_time);
}

static double get_used_budget_fraction(const march_state *m)
{
    return fmax(m->flop_count / m->flop_budget, (eqf_get_monotonic_time() - m->wall_start) / m->time_limit);
}

static double get_allowed_budget_fraction(const march_state *m, double time)
{
    return INITIAL_BUDGET_FRACTION + (1 - INITIAL_BUDGET_FRACTION) * get_time_fraction(m, time);
}

static double get_target_error(const march_state *m)
{
    return fmax(fmax(m->tolerance, m->error_floor),
                INHERITED_ERROR_FRACTION * fmin(m->propagation.error, EQF_MAX_RELIABLE_ERROR));
}

/* The last two windows split the remaining time, to avoid a very short final window. */
static double get_next_window_end(const march_state *m)
{
    double remaining = m->end_time - m->time;
    return remaining <= 1.2 * m->span ? m->end_time : m->time + fmin(m->span, remaining / 2);
}

static eqf_status add_collocation_sets(eqf_collocation_trainer *t, const march_state *m, eqf_arena *arena)
{
    const eqf_pinn_equations *equations = m->options->equations;
    const eqf_problem *problem = m->options->problem;
    size_t dimension = problem->axis_count - 1;
    double row_count = defaults[dimension].rows_per_weight * (double)t->ansatz->network.weight_count;
    double interior_point_count = row_count *
                                  (1 - defaults[dimension].initial_fraction - defaults[dimension].boundary_fraction) /
                                  (double)equations->outputs.field_count;
    eqf_collocation_set interior;
    EQF_TRY(eqf_add_initial_condition_set(t, equations, problem, get_last_window(m),
                                          (size_t)(row_count * defaults[dimension].initial_fraction), arena));
    EQF_TRY(eqf_create_interior_set(&interior, t->ansatz, equations, equations->residuals, problem,
                                    (size_t)interior_point_count, arena));
    EQF_PUSH(t->sets, t->set_count, arena, interior);
    return eqf_add_boundary_condition_sets(t, equations, problem, m->scales.frequencies,
                                           (size_t)(row_count * defaults[dimension].boundary_fraction), arena);
}

/* Trains a network of this layout on the next window, warm-started from `source` unless that is NULL. */
static eqf_status train_window(window_attempt *out, march_state *m, eqf_network_layout layout, const eqf_ansatz *source,
                               size_t max_steps, double flop_budget)
{
    EQF_SCRATCH(scratch);
    const eqf_solver_options *solver_options = &m->options->solver_options;
    double end = get_next_window_end(m), used_fraction = get_used_budget_fraction(m);
    EQF_TRY(eqf_create_window_ansatz(&out->window, &m->prototype, layout, &m->scales,
                                     eqf_get_interval_scaling(m->time, end), m->options->ranges, m->seed++, m->arena));
    if (source)
        eqf_transfer_weights(&out->window->network, &source->network);
    eqf_collocation_trainer *t = &out->trainer;
    *t = (eqf_collocation_trainer){.ansatz = out->window,
                                   .has_multipliers = m->options->method == EQF_DGM,
                                   .target_error = get_target_error(m),
                                   .flop_budget = flop_budget,
                                   .max_steps = max_steps,
                                   .deadline = m->wall_start + m->time_limit * get_allowed_budget_fraction(m, end),
                                   .progress = solver_options->progress,
                                   .stage = "training",
                                   .progress_fraction = get_time_fraction(m, m->time),
                                   .damping = source ? WARM_START_DAMPING : 0,
                                   .seed = m->seed};
    EQF_TRY(add_collocation_sets(t, m, scratch));
    EQF_TRY_AT(eqf_train_ansatz(t), "network training failed at t = %g", m->time);
    m->flop_count += t->flop_count;
    m->result->is_interrupted = t->stop_reason == EQF_STOP_INTERRUPTED;
    EQF_TRY(eqf_propagate_error(&out->propagation, t, &t->sets[0], get_last_window(m), m->propagation, m->arena));
    out->budget_fraction = get_used_budget_fraction(m) - used_fraction;
    out->is_too_narrow = layout.sinusoid_count && 3 * t->sets[0].mean_square > t->error * t->error;
    return EQF_OK;
}

/* Accumulates the window's values in `moments` and updates the field scales; is_rescaled reports a change above
 * MAX_SCALE_RATIO. A field indistinguishable from the network's error keeps its scale, unless is_forced. */
static eqf_status update_field_scales(bool *is_rescaled, eqf_error_sums *moments, march_state *m,
                                      const window_attempt *a, bool is_forced)
{
    /* Lower bound on the scale of a nearly constant field, relative to its mean. */
    static const double MIN_RELATIVE_STDDEV = 1e-3;
    static const double MIN_SIGNAL_TO_ERROR = 5;
    EQF_SCRATCH(scratch);
    const eqf_network *network = &a->window->network;
    EQF_NEW_MATRIX(points, network->layout.input_count, PROBE_COUNT, scratch);
    EQF_NEW_MATRIX(values, network->layout.output_count, PROBE_COUNT, scratch);
    eqf_sample_input_domain(points, network);
    EQF_TRY(eqf_evaluate_network(values, network, NULL, 0, points));
    *is_rescaled = false;
    for (size_t o = 0; o < values.row_count; o++) {
        for (size_t p = 0; p < PROBE_COUNT; p++)
            eqf_accumulate_error(&moments[o], 0, EQF_AT(values, o, p));
        double assumed = network->output_scalings[o].scale,
               measured = sqrt(moments[o].total_sum_squares / moments[o].count);
        double stddev = fmax(
            measured, fmax(MIN_RELATIVE_STDDEV * fabs(moments[o].mean), assumed / (MAX_SCALE_RATIO * MAX_SCALE_RATIO)));
        bool is_below_error =
            !is_forced && measured < MIN_SIGNAL_TO_ERROR * assumed *
                                         fmin(FAILURE_ERROR, fmax(a->propagation.error, a->trainer.target_error));
        if (is_below_error || !isfinite(stddev))
            continue;
        *is_rescaled |= fmax(stddev / assumed, assumed / stddev) > MAX_SCALE_RATIO;
        m->scales.fields[o] = (eqf_scaling){moments[o].mean, stddev};
    }
    return EQF_OK;
}

/* With several space axes, a short trial selects damped sinusoids or a deep network, whichever converges faster. */
static eqf_status choose_layout(const eqf_ansatz **source, march_state *m)
{
    if ((*source = m->options->warm_start)) {
        m->layout = (*source)->network.layout;
        m->span = 2 * (*source)->network.input_scalings[0].scale;
        return EQF_OK;
    }
    bool is_gated = m->options->method != EQF_PINN;
    m->layout = eqf_choose_initial_layout(&m->scales, false, is_gated);
    /* In 2-D, sinusoids alone converge faster at first but stall on any field with harmonics. */
    if (m->scales.axis_count <= (is_gated ? 2U : 3U))
        return EQF_OK;
    window_attempt deep, sinusoidal;
    EQF_TRY(
        train_window(&sinusoidal, m, eqf_choose_initial_layout(&m->scales, true, is_gated), NULL, STEPS_PER_TRIAL, 0));
    deep = sinusoidal;
    if (!m->result->is_interrupted && sinusoidal.trainer.stop_reason != EQF_STOP_CONVERGED)
        EQF_TRY(train_window(&deep, m, m->layout, NULL, STEPS_PER_TRIAL, sinusoidal.trainer.flop_count / 2));
    /* The deep network had half the budget, so twice the error is a tie. */
    *source = deep.trainer.error < 2 * sinusoidal.trainer.error ? deep.window : sinusoidal.window;
    m->layout = (*source)->network.layout;
    return EQF_OK;
}

typedef enum { NO_REFINEMENT, SHORTEN_WINDOW, WIDEN_NETWORK } refinement;

/* Repeats a refinement while it reduces the error, then switches; if neither does, the error is irreducible. */
static refinement choose_refinement(const march_state *m, const window_attempt *a, refinement previous,
                                    bool has_improved, bool *is_exhausted)
{
    is_exhausted[previous] |= !has_improved;
    is_exhausted[SHORTEN_WINDOW] |= m->span < MIN_RELATIVE_SPAN * (m->end_time - m->start_time);
    is_exhausted[WIDEN_NETWORK] |= 1.7 * (double)a->window->network.weight_count > MAX_WEIGHTS;
    if (a->is_too_narrow && !is_exhausted[WIDEN_NETWORK] && previous != WIDEN_NETWORK &&
        (previous == SHORTEN_WINDOW || a->trainer.error < FAILURE_ERROR))
        return WIDEN_NETWORK;
    return !is_exhausted[SHORTEN_WINDOW]  ? SHORTEN_WINDOW
           : !is_exhausted[WIDEN_NETWORK] ? WIDEN_NETWORK
                                          : NO_REFINEMENT;
}

static eqf_status solve_window(window_attempt *a, march_state *m)
{
    const eqf_ansatz *source = get_last_window(m);
    if (!get_last_window(m))
        EQF_TRY(choose_layout(&source, m));
    bool is_exhausted[WIDEN_NETWORK + 1] = {0};
    refinement last_refinement = NO_REFINEMENT;
    double previous_error = INFINITY;
    for (int attempt_count = 1;; attempt_count++) {
        EQF_SCRATCH(scratch);
        eqf_status status =
            train_window(a, m, m->layout, source, STEPS_PER_ATTEMPT, MAX_ATTEMPT_FRACTION * eqf_get_remaining_flops());
        if (status == EQF_NUMERICAL &&
            attempt_count < MAX_ATTEMPTS) { /* an iterate left the domain of a root or logarithm */
            m->span = (get_next_window_end(m) - m->time) / 2;
            continue;
        }
        EQF_TRY(status);
        double error = a->trainer.error, target_error = a->trainer.target_error, end = eqf_get_window_end(a->window);
        bool has_failed = !(error < FAILURE_ERROR) || a->propagation.growth > MAX_ERROR_GROWTH, is_rescaled = false;
        double budget_overrun = get_used_budget_fraction(m) - get_allowed_budget_fraction(m, end);
        if (m->result->is_interrupted || attempt_count == MAX_ATTEMPTS ||
            budget_overrun > (has_failed ? INITIAL_BUDGET_FRACTION : 0))
            return EQF_OK;
        eqf_error_sums *moments;
        EQF_CLONE(moments, m->moments, m->scales.field_count, scratch);
        if (!has_failed)
            EQF_TRY(update_field_scales(&is_rescaled, moments, m, a,
                                        !get_last_window(m) && attempt_count <= MAX_FORCED_RESCALINGS));
        source = has_failed && (m->layout.depth > 1 || error > 1) ? NULL : a->window;
        if (is_rescaled && attempt_count < MAX_ATTEMPTS / 2)
            continue;
        if (!has_failed && error <= ACCEPTANCE_FACTOR * target_error)
            return EQF_OK;
        bool has_improved = error * MIN_IMPROVEMENT_FACTOR < previous_error ||
                            (has_failed && last_refinement == SHORTEN_WINDOW && attempt_count % 3);
        last_refinement = a->propagation.growth > MAX_ERROR_GROWTH
                              ? SHORTEN_WINDOW
                              : choose_refinement(m, a, last_refinement, has_improved, is_exhausted);
        previous_error = error;
        if (last_refinement == NO_REFINEMENT) {
            m->error_floor = fmin(error, FAILURE_ERROR);
            return EQF_OK;
        }
        if (last_refinement == SHORTEN_WINDOW)
            m->span = (end - m->time) * fmin(0.7, fmax(0.4, sqrt(target_error / error)));
        else
            m->layout = eqf_widen_layout(m->layout);
    }
}

/* Lengthens the next window if this one converged quickly, or if the remaining budget requires it. */
static void choose_span(march_state *m, const window_attempt *a, double span)
{
    const eqf_collocation_trainer *t = &a->trainer;
    double span_factor = t->error <= t->target_error
                             ? fmin(2, fmax(1, sqrt(0.8 * STEPS_PER_ATTEMPT / (double)t->step_count)))
                             : fmax(0.7, pow(t->target_error / t->error, 0.3));
    double window_cost = fmax(a->budget_fraction, DBL_MIN),
           remaining = fmax(1 - get_used_budget_fraction(m), window_cost);
    double min_span = (m->end_time - m->time) * window_cost / remaining;
    if (get_used_budget_fraction(m) > get_allowed_budget_fraction(m, m->time) - window_cost)
        span_factor =
            fmax(span_factor,
                 fmin(get_used_budget_fraction(m) > get_allowed_budget_fraction(m, m->time) + window_cost ? 2 : 1.4,
                      min_span / span));
    m->span = fmax(span * span_factor, MIN_RELATIVE_SPAN * (m->end_time - m->start_time));
    m->error_floor *= 0.7;
}

static eqf_status accept_window(march_state *m, const window_attempt *a)
{
    eqf_neural_solution *solution = &m->result->solution;
    double end = get_next_window_end(m), span = end - m->time;
    bool is_rescaled;
    EQF_TRY(update_field_scales(&is_rescaled, m->moments, m, a, false));
    double initial_error = hypot(m->propagation.error, a->trainer.error / M_SQRT2);
    m->propagation = a->propagation;
    m->propagation.error = fmin(m->propagation.error, 1);
    m->squared_error += fmin(1, (initial_error * initial_error + m->propagation.error * m->propagation.error) / 2) *
                        (get_time_fraction(m, end) - (solution->window_count ? get_time_fraction(m, m->time) : 0));
    if (m->result->reliable_until == m->time && fmax(initial_error, m->propagation.error) < EQF_MAX_RELIABLE_ERROR)
        m->result->reliable_until = end;
    EQF_PUSH(solution->windows, solution->window_count, m->arena, a->window);
    m->time = end;
    choose_span(m, a, span);
    return EQF_OK;
}

/* Appends a window that holds the last snapshot constant for the remaining time. */
static eqf_status append_constant_window(march_state *m)
{
    static const double TIME_DILATION = 1e12;
    eqf_neural_solution *solution = &m->result->solution;
    eqf_ansatz *window;
    EQF_CLONE(window, get_last_window(m), 1, m->arena);
    EQF_TRY(eqf_copy_network(&window->network, &window->network, m->arena));
    double scale = window->network.input_scalings[0].scale * TIME_DILATION;
    window->network.input_scalings[0] = (eqf_scaling){m->time - scale, scale};
    EQF_PUSH(solution->windows, solution->window_count, m->arena, window);
    m->squared_error += 1 - get_time_fraction(m, m->time);
    return EQF_OK;
}

static eqf_status initialize_march(march_state *m)
{
    const eqf_march_options *options = m->options;
    const eqf_pinn_equations *equations = options->equations;
    size_t output_count = equations->outputs.field_count;
    m->prototype =
        (eqf_ansatz){.variables = equations->outputs, .parameter_inputs = equations->dynamics->parameter_names};
    EQF_NEW(const eqf_expr *, centers, m->prototype.parameter_inputs.count, m->arena);
    EQF_NEW(const eqf_expr *, rhs, output_count, m->arena);
    for (size_t k = 0; k < m->prototype.parameter_inputs.count; k++)
        centers[k] = eqf_number(options->ranges[k].center, m->arena);
    for (size_t o = 0; o < output_count; o++)
        rhs[o] = eqf_substitute_symbols(equations->unknown_fields[o].rhs, m->prototype.parameter_inputs.items, centers,
                                        m->prototype.parameter_inputs.count, m->arena);
    EQF_TRY(eqf_estimate_problem_scales(&m->scales, equations, rhs, options->problem, m->arena));
    EQF_ALLOC(m->moments, output_count, m->arena);
    eqf_axis times = options->problem->axes[0];
    m->time = m->start_time = m->result->reliable_until = times.coords[0];
    m->end_time = times.count > 1 ? times.coords[times.count - 1] : m->start_time + 1;
    if (options->previous_window) {
        EQF_CLONE(m->previous_window, options->previous_window, 1, m->arena);
        m->time = m->start_time = m->result->reliable_until = eqf_get_window_end(m->previous_window);
        m->span = m->previous_window->network.input_scalings[0].scale;
        m->layout = m->previous_window->network.layout;
        memcpy(m->scales.fields, m->previous_window->network.output_scalings, output_count * sizeof(eqf_scaling));
        return EQF_OK;
    }
    m->span = (m->end_time - m->start_time) * fmin(1, FIRST_WINDOW_RADIANS / (2 * m->scales.frequencies[0]));
    return EQF_OK;
}

static eqf_status run_march(march_state m)
{
    eqf_march_result *out = m.result;
    *out = (eqf_march_result){0};
    EQF_TRY(initialize_march(&m));
    do {
        window_attempt a;
        EQF_TRY(solve_window(&a, &m));
        EQF_TRY(accept_window(&m, &a));
    } while (m.time < m.end_time && !out->is_interrupted);
    if (m.time < m.end_time)
        EQF_TRY(append_constant_window(&m));
    out->error = sqrt(m.squared_error);
    out->flop_count = m.flop_count;
    return EQF_OK;
}

eqf_status eqf_solve_by_time_marching(eqf_march_result *out, const eqf_march_options *options, eqf_arena *arena)
{
    /* If the error exceeds the tolerance by this factor and budget remains, repeat with a tighter tolerance. */
    static const double RETRY_ERROR_FACTOR = 1.5, MIN_TOLERANCE = 1e-8, MAX_RETRY_BUDGET_FRACTION = 0.25;
    /* With noisy initial and boundary data, the default tolerance is at least this fraction of the noise. */
    static const double NOISE_TOLERANCE_FRACTION = 0.03;
    size_t dimension = options->problem->axis_count - 1;
    march_state m = {
        options,
        .tolerance =
            options->solver_options.tolerance > 0
                ? options->solver_options.tolerance
                : fmax(defaults[dimension].tolerance, NOISE_TOLERANCE_FRACTION * options->problem->relative_noise),
        .flop_budget = options->flop_budget > 0 ? options->flop_budget : defaults[dimension].flop_budget,
        .wall_start = eqf_get_monotonic_time(),
        .time_limit = options->solver_options.time_limit > 0 ? options->solver_options.time_limit : INFINITY,
        .seed = options->solver_options.seed * 7919,
        .result = out,
        .arena = arena};
    EQF_TRY(run_march(m));
    m.flop_count = out->flop_count;
    if (out->error <= RETRY_ERROR_FACTOR * m.tolerance || m.tolerance <= MIN_TOLERANCE || out->is_interrupted ||
        get_used_budget_fraction(&m) > MAX_RETRY_BUDGET_FRACTION)
        return EQF_OK;
    m.flop_budget -= m.flop_count;
    m.time_limit -= eqf_get_monotonic_time() - m.wall_start;
    m.flop_count = 0;
    m.wall_start = eqf_get_monotonic_time();
    eqf_march_result refined;
    m.result = &refined;
    m.tolerance = fmax(MIN_TOLERANCE, m.tolerance * m.tolerance / (RETRY_ERROR_FACTOR * out->error));
    EQF_TRY(run_march(m));
    if (refined.error < out->error)
        *out = refined;
    return EQF_OK;
}
