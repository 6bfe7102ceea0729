/* Between two breakpoints, each lane's time is an affine function of the integrator's. A lag or a switching time can
 * therefore differ between the lanes while they share their steps. */
#include "integrate/flow.h"
#include "integrate/switch_sensitivity.h"
#include "linalg/batched_lu.h"
#include "model/state_domain.h"

#include <gsl/gsl_randist.h>

enum {
    /* Two modes give the exact covariance of a double integrator, and a relative error of (rate * step)^4 / 720. */
    WIENER_MODE_COUNT = 2,
    MIN_SDE_STEPS = 8, /* per advance */
    MAX_SDE_STEPS = 4096,
    EVALUATIONS_PER_COUNT = 64,     /* between two calls of eqf_count_operations */
    EVALUATION_OVERHEAD = 16,       /* the fixed cost of the right-hand side, in state entries */
    LU_ENTRIES_PER_EVALUATION = 60, /* a dense LU factorization costs a right-hand side for this many entries */
};
/* Pieces shorter than this fraction of the advance are rounding errors between coincident breakpoints. */
static const double MIN_PIECE_FRACTION = 1e-11;

static size_t get_block_size(const eqf_flow *flow)
{
    return flow->operands.system->state_count * flow->lane_count;
}

static size_t count_wiener_modes(const eqf_state_space_model *system)
{
    return system->is_discrete ? 1 : WIENER_MODE_COUNT;
}

static inline __attribute__((always_inline)) void set_operands(eqf_flow *flow, double t, const double *state)
{
    eqf_flow_operands *o = &flow->operands;
    for (size_t v = 0; v < flow->lane_count / EQF_VECTOR_WIDTH; v++)
        ((eqf_vector *)o->time)[v] =
            ((eqf_vector *)flow->begin)[v] + (t - flow->piece_start) * ((eqf_vector *)flow->time_ratios)[v];
    for (size_t i = 0; state && i < o->system->state_count; i++)
        o->operands[i].values = state + i * flow->lane_count;
    if (state && o->timed_count)
        eqf_update_timed_operands(o);
}

/* Adds the forcing of each Wiener mode, an orthonormal Legendre polynomial on the interval, to its sensitivity. */
static void add_noise_modes(const eqf_flow *flow, double *out)
{
    const eqf_state_space_model *system = flow->operands.system;
    size_t mode_count = count_wiener_modes(system);
    double s = (flow->operands.time[0] - flow->interval_start) / flow->interval;
    double mean = system->is_discrete ? 1 : 1 / sqrt(flow->interval),
           modes[WIENER_MODE_COUNT] = {mean, mean * sqrt(3) * (2 * s - 1)};
    for (size_t mode = 0; mode < mode_count; mode++)
        for (size_t l = 0; l < flow->lane_count; l++)
            flow->scratch[mode * flow->lane_count + l] = modes[mode];
    for (size_t k = 0; k < system->noise_names.count; k++)
        flow->rhs.add_jacobian_product(&flow->rhs, out + k * mode_count * get_block_size(flow), flow->scratch,
                                       system->state_count + k, 1, mode_count);
}

EQF_VECTOR_CLONES static void evaluate_rhs(void *context, double *out, double t, const double *state)
{
    eqf_flow *flow = context;
    size_t block_size = get_block_size(flow), width = flow->lane_count / EQF_VECTOR_WIDTH;
    if (++flow->evaluation_count % EVALUATIONS_PER_COUNT == 0)
        eqf_count_operations(EVALUATIONS_PER_COUNT * (flow->field.size / EQF_VECTOR_WIDTH + EVALUATION_OVERHEAD));
    set_operands(flow, t, state);
    flow->rhs.evaluate(&flow->rhs, out, flow->operands.operands, flow->direction_count);
    if (flow->direction_count) {
        memset(out + block_size, 0, flow->direction_count * block_size * sizeof *out);
        flow->rhs.add_jacobian_product(&flow->rhs, out + block_size, state + block_size, 0,
                                       flow->operands.system->state_count, flow->direction_count);
    }
    if (flow->direction_count > flow->options.tangent_count)
        add_noise_modes(flow, out + (1 + flow->options.tangent_count) * block_size);
    if (flow->forcing)
        eqf_add_scaled(out, 1, flow->forcing, block_size);
    for (size_t i = 0; !flow->is_time_uniform && i < flow->field.size; i += flow->lane_count)
        for (size_t v = 0; v < width; v++)
            ((eqf_vector *)(out + i))[v] *= ((eqf_vector *)flow->time_ratios)[v];
}

/* Factorizes M - step J in every lane. A failure shortens the step. */
EQF_VECTOR_CLONES static bool factorize_newton_matrix(void *context, double step, double t, const double *state)
{
    eqf_flow *flow = context;
    const eqf_state_space_model *system = flow->operands.system;
    size_t n = system->state_count, lanes = flow->lane_count, width = lanes / EQF_VECTOR_WIDTH;
    eqf_vector *a = (eqf_vector *)flow->newton_matrix;
    set_operands(flow, t, state);
    flow->rhs.evaluate(&flow->rhs, flow->scratch, flow->operands.operands, true);
    memset(a, 0, n * n * lanes * sizeof(double));
    for (size_t l = 0; l < lanes; l++)
        flow->scratch[l] = -step * flow->time_ratios[l];
    for (size_t j = 0; j < n; j++) {
        for (size_t v = 0; !system->states[j].is_algebraic && v < width; v++)
            a[(j * n + j) * width + v] += 1;
        flow->rhs.add_jacobian_product(&flow->rhs, flow->newton_matrix + j * n * lanes, flow->scratch, j, 1, 1);
    }
    eqf_count_operations(n * n / LU_ENTRIES_PER_EVALUATION * (n * width + EVALUATION_OVERHEAD));
    eqf_factorize_batched_lu(flow->newton_matrix, n, lanes);
    return isfinite(flow->newton_matrix[(n * n - 1) * lanes]);
}

/* The sensitivities share the state's matrix: the simultaneous corrector method. */
static double solve_newton_system(void *context, double *b, const double *scale)
{
    const eqf_flow *flow = context;
    (void)scale;
    eqf_solve_batched_lu(b, 1 + flow->direction_count, flow->newton_matrix, flow->operands.system->state_count,
                         flow->lane_count);
    return 1;
}

static eqf_status record_step(void *context, double t, const double *state, const double *rhs)
{
    eqf_flow *flow = context;
    set_operands(flow, t, NULL);
    return eqf_record_history(&flow->operands, state, rhs, flow->time_ratios);
}

static eqf_status compile_maps(eqf_flow *flow, eqf_arena *arena)
{
    eqf_flow_operands *o = &flow->operands;
    const eqf_state_space_model *system = o->system;
    size_t n = system->state_count, output_count = flow->options.output_count, lanes = flow->lane_count;
    EQF_NEW(const eqf_expr *, rhs, 2 * n + output_count, arena);
    const eqf_expr **initial = rhs + n, **outputs = initial + n;
    eqf_clamp_draining_states(rhs, system, arena);
    for (size_t i = 0; i < n; i++)
        initial[i] = system->states[i].initial ? system->states[i].initial : eqf_symbol(system->states[i].name, arena);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = flow->options.outputs[i];
    for (size_t i = 0; i < 2 * n + output_count; i++)
        EQF_TRY(eqf_lower_expression(&rhs[i], o));
    for (size_t i = 0; i < n; i++) {
        flow->field.is_discontinuous |= eqf_has_call(rhs[i], eqf_find_function("sign"));
        if (flow->options.min_scales && !flow->options.has_independent_lanes && !system->is_discrete)
            rhs[i] = eqf_smooth_switch_sensitivities(rhs[i], o, flow->options.min_scales);
    }
    EQF_NEW(const eqf_expr *, shifts, o->timed_count, arena);
    for (size_t k = 0; k < o->timed_count; k++)
        shifts[k] = o->timed[k].shift;
    EQF_ALLOC(flow->scratch, (n + o->timed_count + WIENER_MODE_COUNT) * lanes, arena);
    EQF_TRY(eqf_bind_flow_operands(o));
    EQF_TRY(eqf_create_expression_map(&flow->rhs, rhs, n, o->names, n + system->noise_names.count, lanes, arena));
    EQF_TRY(eqf_create_expression_map(&flow->outputs, outputs, output_count, o->names, n, lanes, arena));
    EQF_TRY(eqf_create_expression_map(&flow->shifts, shifts, o->timed_count, o->names, 0, lanes, arena));
    return eqf_create_expression_map(&flow->initial_state, initial, n, o->names, 0, lanes, arena);
}

static eqf_status mark_algebraic_rows(eqf_flow *flow, eqf_arena *arena)
{
    const eqf_state_space_model *system = flow->operands.system;
    const eqf_state_variable *last = &system->states[system->state_count - 1];
    if (!last->is_algebraic)
        return EQF_OK;
    if (system->is_discrete)
        return EQF_FAIL(EQF_BAD_INPUT, "in a discrete-time model, the algebraic equation for %s must be linear in it",
                        last->name);
    EQF_NEW(bool, rows, flow->field.size, arena);
    for (size_t i = 0; i < flow->field.size; i++)
        rows[i] = system->states[i / flow->lane_count % system->state_count].is_algebraic;
    flow->field.is_algebraic = rows;
    return EQF_OK;
}

eqf_status eqf_create_flow(eqf_flow **out, const eqf_state_space_model *system, const eqf_flow_options *options,
                           eqf_arena *arena)
{
    EQF_NEW(eqf_flow, flow, 1, arena);
    size_t n = system->state_count, lanes = eqf_round_to_vectors(EQF_MAX(options->lane_count, 1));
    size_t noise_count = options->has_noise_sensitivities ? system->noise_names.count * count_wiener_modes(system) : 0;
    *flow = (eqf_flow){lanes, options->tangent_count + noise_count, .options = *options};
    size_t factorization_cost = n * n / (LU_ENTRIES_PER_EVALUATION * (1 + flow->direction_count));
    flow->field = (eqf_vector_field){
        (1 + flow->direction_count) * n * lanes,
        flow,
        evaluate_rhs,
        .linear_solver = {factorize_newton_matrix, solve_newton_system, 2 + (double)factorization_cost},
        .block_count = n,
        .lane_count = options->has_independent_lanes ? 0 : lanes,
        .min_scales = options->min_scales};
    EQF_TRY(eqf_init_flow_operands(&flow->operands, system, lanes, arena));
    EQF_TRY(compile_maps(flow, arena));
    EQF_TRY(mark_algebraic_rows(flow, arena));
    EQF_ALLOC(flow->begin, lanes, arena);
    EQF_ALLOC(flow->end, lanes, arena);
    EQF_ALLOC(flow->time_ratios, lanes, arena);
    EQF_ALLOC(flow->newton_matrix, n * n * lanes, arena);
    if (options->generator && system->noise_names.count && !system->is_discrete)
        EQF_ALLOC(flow->forcing, n * lanes, arena);
    /* Freezing a constant diffusion causes no error, and an ensemble needs only its distribution to be accurate. */
    flow->has_free_noise_steps =
        flow->forcing && options->has_independent_lanes && eqf_has_constant_diffusion(system, arena);
    eqf_integrator_options integrator = options->integrator;
    integrator.context = flow;
    if (system->is_discrete)
        integrator.method = &eqf_discrete_map, integrator.substep_count = 1;
    *out = flow;
    return eqf_create_integrator(&flow->integrator, &flow->field, &integrator, arena);
}

/* Sets every lane's time to t. */
static void synchronize_lanes(eqf_flow *flow, double t)
{
    for (size_t l = 0; l < flow->lane_count; l++)
        flow->begin[l] = t, flow->time_ratios[l] = 1;
    flow->piece_start = flow->integrator.t = t;
    flow->is_time_uniform = true;
}

eqf_status eqf_start_flow(eqf_flow *flow, eqf_axis times, const eqf_piecewise_polynomial *signals,
                          bool has_initial_formulas)
{
    eqf_flow_operands *o = &flow->operands;
    eqf_integrator_options *options = &flow->integrator.options;
    double *state = eqf_get_flow_state(flow), t = times.coords[0], min_delay;
    size_t block_bytes = get_block_size(flow) * sizeof *state;
    o->signals = signals;
    synchronize_lanes(flow, t);
    flow->shifts.evaluate(&flow->shifts, flow->scratch, o->operands, false);
    for (size_t k = 0; k < o->timed_count; k++)
        memcpy(o->timed[k].shifts, flow->scratch + k * flow->lane_count, flow->lane_count * sizeof *state);
    EQF_TRY(eqf_rewind_flow_operands(&min_delay, o, t));
    if (has_initial_formulas) {
        set_operands(flow, t, state);
        flow->initial_state.evaluate(&flow->initial_state, flow->scratch, o->operands, false);
        memcpy(state, flow->scratch, block_bytes);
    }
    memcpy(o->first_state, state, block_bytes);
    options->max_step = min_delay / 2; /* the history ends at the start of the previous step */
    options->record_step = min_delay > 0 ? record_step : NULL;
    flow->interval_start = t;
    flow->interval = flow->map_step = times.count > 1 ? times.coords[1] - t : 1;
    for (size_t i = 2; o->system->is_discrete && i < times.count; i++)
        flow->map_step = fmin(flow->map_step, times.coords[i] - times.coords[i - 1]);
    return eqf_restart_integrator(&flow->integrator, t, times.coords[times.count - 1] - t,
                                  flow->interval / (flow->has_free_noise_steps ? MAX_SDE_STEPS : 1));
}

/* Integrates each lane from begin[lane] to knot + shifts[lane]. `shifts` may be NULL. */
static eqf_status advance_piece(eqf_flow *flow, double knot, const double *shifts)
{
    double length = 0;
    flow->is_time_uniform = true;
    for (size_t l = 0; l < flow->lane_count; l++) {
        flow->end[l] = knot + (shifts ? shifts[l] : 0);
        length = EQF_MAX(length, fabs(flow->end[l] - flow->begin[l]));
    }
    if (length <= MIN_PIECE_FRACTION * flow->interval)
        return EQF_OK;
    for (size_t l = 0; l < flow->lane_count; l++) {
        flow->time_ratios[l] = (flow->end[l] - flow->begin[l]) / length;
        flow->is_time_uniform &= flow->time_ratios[l] == 1;
    }
    flow->piece_start = flow->integrator.t = flow->begin[0];
    if (!flow->is_time_uniform)
        eqf_invalidate_flow_rhs(flow);
    EQF_TRY(eqf_advance_integrator(&flow->integrator, flow->piece_start + length));
    if (!flow->is_time_uniform)
        eqf_invalidate_flow_rhs(flow);
    memcpy(flow->begin, flow->end, flow->lane_count * sizeof(double));
    return EQF_OK;
}

static eqf_status advance_drift(eqf_flow *flow, double end)
{
    double knot;
    eqf_timed_operand *operand = eqf_find_next_breakpoint(&knot, &flow->operands, end);
    if (!operand)
        return eqf_advance_integrator(&flow->integrator, end);
    synchronize_lanes(flow, flow->integrator.t);
    for (; operand; operand = eqf_find_next_breakpoint(&knot, &flow->operands, end)) {
        EQF_TRY(advance_piece(flow, knot, operand->shifts));
        operand->cursor++;
        if (operand->kind != EQF_INPUT_OPERAND || operand->order ||
            flow->operands.signals[operand->index].point_count < 2)
            eqf_invalidate_flow_rhs(flow);
    }
    EQF_TRY(advance_piece(flow, end, NULL));
    synchronize_lanes(flow, end);
    return EQF_OK;
}

static void draw_normal_values(double *out, const eqf_flow *flow, double stddev)
{
    for (size_t l = 0; l < flow->lane_count; l++)
        out[l] = l && !flow->options.has_independent_lanes ? *out
                                                           : gsl_ran_gaussian_ziggurat(flow->options.generator, stddev);
}

/* The diffusion is frozen at the start of each step, as the Ito integral requires, and forces the drift over it. */
static eqf_status advance_sample_path(eqf_flow *flow, double end)
{
    const eqf_state_space_model *system = flow->operands.system;
    while (flow->integrator.t < end) {
        double t = flow->integrator.t,
               min_count = flow->has_free_noise_steps && !eqf_is_implicit(flow->integrator.method) ? 1 : MIN_SDE_STEPS;
        double max_step = fmax(fmin(flow->interval / min_count, flow->integrator.step), flow->interval / MAX_SDE_STEPS);
        double step_count = ceil((end - t) / max_step * (1 - 1e-9)), step = (end - t) / step_count;
        set_operands(flow, t, eqf_get_flow_state(flow));
        flow->rhs.evaluate(&flow->rhs, flow->scratch, flow->operands.operands, true);
        memset(flow->forcing, 0, get_block_size(flow) * sizeof(double));
        for (size_t k = 0; k < system->noise_names.count; k++) {
            draw_normal_values(flow->scratch, flow, 1 / sqrt(step));
            flow->rhs.add_jacobian_product(&flow->rhs, flow->forcing, flow->scratch, system->state_count + k, 1, 1);
        }
        eqf_invalidate_flow_rhs(flow);
        EQF_TRY(advance_drift(flow, step_count == 1 ? end : t + step));
    }
    return EQF_OK;
}

/* Iterates once for each whole step, so that missing rows are stepped over. */
static eqf_status advance_map(eqf_flow *flow, double end)
{
    enum { MAX_STEPS = 1000000 };
    eqf_flow_operands *o = &flow->operands;
    double begin = flow->integrator.t, step_count = round((end - begin) / flow->map_step), knot;
    if (step_count > MAX_STEPS)
        return EQF_FAIL(EQF_BAD_INPUT, "a map needs evenly spaced times, but the steps range from %g to %g",
                        flow->map_step, end - begin);
    for (size_t k = 1; k <= (size_t)step_count; k++) {
        double t = begin + (end - begin) * (double)k / step_count;
        for (size_t i = 0; flow->options.generator && i < o->system->noise_names.count; i++)
            draw_normal_values(o->noise + i * flow->lane_count, flow, 1);

        EQF_TRY(eqf_advance_integrator(&flow->integrator, t));
        for (eqf_timed_operand *operand; (operand = eqf_find_next_breakpoint(&knot, o, t + 1e-6 * flow->map_step));)
            operand->cursor++;
    }
    memset(o->noise, 0, o->system->noise_names.count * flow->lane_count * sizeof(double));
    return EQF_OK;
}

eqf_status eqf_advance_flow(eqf_flow *flow, double end)
{
    size_t first_noise = (1 + flow->options.tangent_count) * get_block_size(flow);
    flow->interval_start = flow->integrator.t, flow->interval = end - flow->integrator.t;
    if (first_noise < flow->field.size) {
        memset(eqf_get_flow_state(flow) + first_noise, 0, (flow->field.size - first_noise) * sizeof(double));
        eqf_invalidate_flow_rhs(flow);
    }
    return flow->operands.system->is_discrete ? advance_map(flow, end)
           : flow->forcing                    ? advance_sample_path(flow, end)
                                              : advance_drift(flow, end);
}

void eqf_set_flow_operands(eqf_flow *flow, double t, const double *state)
{
    set_operands(flow, t, state);
}

EQF_VECTOR_CLONES void eqf_evaluate_flow_outputs(double *out, eqf_flow *flow, bool should_linearize)
{
    set_operands(flow, flow->integrator.t, eqf_get_flow_state(flow));
    flow->outputs.evaluate(&flow->outputs, out, flow->operands.operands, should_linearize);
}

double eqf_get_max_lag(const eqf_flow *flow)
{
    double lag = 0;
    for (size_t k = 0; k < flow->operands.timed_count; k++)
        if (flow->operands.timed[k].kind != EQF_SWITCH_OPERAND)
            lag = fmax(lag, flow->operands.timed[k].shifts[0]);
    return lag;
}

eqf_status eqf_create_input_signal(eqf_piecewise_polynomial *out, eqf_axis times, const double *values,
                                   eqf_interpolation interpolation, eqf_arena *arena)
{
    size_t point_count = interpolation == EQF_HELD_INPUT     ? 1
                         : interpolation == EQF_LINEAR_INPUT ? 2
                                                             : EQF_MAX_PIECE_POINTS;
    return eqf_create_piecewise_polynomial(out, times, values, point_count, arena);
}
