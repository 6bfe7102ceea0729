#include "integrate/flow_operands.h"

/* Breakpoints this close, relative to the time, are one: it absorbs the rounding of knot + shift. */
static const double TIME_TOLERANCE = 1e-14;

eqf_status eqf_init_flow_operands(eqf_flow_operands *out, const eqf_state_space_model *system, size_t lane_count,
                                  eqf_arena *arena)
{
    *out = (eqf_flow_operands){system, lane_count, .arena = arena};
    eqf_strings *names = &out->names;
    for (size_t i = 0; i < system->state_count; i++)
        EQF_PUSH(names->items, names->count, arena, system->states[i].name);
    for (size_t i = 0; i < system->noise_names.count; i++)
        EQF_PUSH(names->items, names->count, arena, system->noise_names.items[i]);
    for (size_t i = 0; i < system->parameter_names.count; i++)
        EQF_PUSH(names->items, names->count, arena, system->parameter_names.items[i]);
    EQF_PUSH(names->items, names->count, arena, "t");
    EQF_ALLOC(out->noise, (names->count - system->state_count) * lane_count, arena);
    EQF_ALLOC(out->history_modes, system->state_count * EQF_HISTORY_MODE_COUNT * lane_count, arena);
    EQF_ALLOC(out->first_state, system->state_count * lane_count, arena);
    out->parameters = out->noise + system->noise_names.count * lane_count;
    out->time = out->parameters + system->parameter_names.count * lane_count;
    return EQF_OK;
}

static eqf_status add_timed_operand(const eqf_expr **out, eqf_flow_operands *o, eqf_timed_operand operand)
{
    const char *name = eqf_format(o->arena, "%d:%zu:%d:%s", operand.kind, operand.index, operand.order,
                                  eqf_print_expr(operand.shift, 0, o->arena));
    *out = eqf_symbol(name, o->arena);
    if (eqf_find_string(o->names.items, o->names.count, name) < o->names.count)
        return EQF_OK;
    EQF_ALLOC(operand.shifts, o->lane_count, o->arena);
    EQF_ALLOC(operand.values, o->lane_count, o->arena);
    EQF_PUSH(o->names.items, o->names.count, o->arena, name);
    EQF_PUSH(o->timed, o->timed_count, o->arena, operand);
    return EQF_OK;
}

static bool is_constant(const eqf_expr *e, const eqf_state_space_model *system)
{
    for (size_t i = 0; i < e->count; i++)
        if (!is_constant(e->args[i], system))
            return false;
    const eqf_strings *names = &system->parameter_names;
    return e->kind != EQF_SYMBOL || eqf_find_string(names->items, names->count, e->name) < names->count;
}

bool eqf_has_constant_diffusion(const eqf_state_space_model *system, eqf_arena *arena)
{
    for (size_t i = 0; i < system->state_count; i++)
        for (size_t k = 0; k < system->noise_names.count; k++) {
            const eqf_expr *amplitude =
                eqf_differentiate_expr(system->states[i].rhs, system->noise_names.items[k], arena);
            if (!amplitude || !is_constant(amplitude, system))
                return false;
        }
    return true;
}

static eqf_status lower_symbol(const eqf_expr **e, eqf_flow_operands *o, const eqf_expr *lag)
{
    const eqf_state_space_model *system = o->system;
    const char *name = (*e)->name;
    size_t state = eqf_find_string(o->names.items, system->state_count, name);
    eqf_jet jet;
    bool is_jet = eqf_parse_jet(&jet, name, &system->signature.variables);
    if (is_jet && system->signature.orders[jet.field] == EQF_EXOGENOUS)
        return add_timed_operand(
            e, o, (eqf_timed_operand){EQF_INPUT_OPERAND, jet.field, jet.orders.by_axis[0], .shift = lag});
    if (is_jet && state == system->state_count)
        return EQF_FAIL(EQF_BAD_INPUT, "%s occurs on a right-hand side and cannot be solved for; give it an equation",
                        name);
    if (eqf_is_number(lag, 0) || is_constant(*e, system))
        return EQF_OK;
    if (is_jet)
        return add_timed_operand(e, o, (eqf_timed_operand){EQF_DELAYED_OPERAND, state, .shift = lag});
    if (!strcmp(name, "t")) /* delayed white noise is white noise */
        *e = eqf_sub(*e, lag, o->arena);
    return EQF_OK;
}

/* Distributes delays down to the symbols, and turns sign(a*t + b) with constant a and b into a switch. */
static eqf_status lower_with_lag(const eqf_expr **out, eqf_flow_operands *o, const eqf_expr *lag)
{
    const eqf_expr *e = *out, **args, *slope, *intercept;
    if (e->kind == EQF_SYMBOL)
        return lower_symbol(out, o, lag);
    if (e->function == &eqf_delay_function) {
        *out = e->args[0];
        return lower_with_lag(out, o, eqf_add(lag, e->args[1], o->arena));
    }
    EQF_CLONE(args, e->args, e->count, o->arena);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(lower_with_lag(&args[i], o, lag));
    if (e->kind == EQF_CALL && e->function == eqf_find_function("sign") && !o->system->is_discrete &&
        eqf_split_linear(&slope, &intercept, args[0], "t", o->arena) && is_constant(slope, o->system) &&
        is_constant(intercept, o->system)) {
        const eqf_expr *switch_time = eqf_scale(-1, eqf_div(intercept, slope, o->arena), o->arena);
        EQF_TRY(add_timed_operand(out, o, (eqf_timed_operand){EQF_SWITCH_OPERAND, .shift = switch_time}));
        *out = eqf_mul(eqf_call_builtin("sign", slope, o->arena), *out, o->arena);
    } else if (e->count)
        *out = eqf_rebuild_expr(e, args, o->arena);
    return EQF_OK;
}

eqf_status eqf_lower_expression(const eqf_expr **e, eqf_flow_operands *operands)
{
    if (!eqf_is_finite_expr(*e))
        return EQF_FAIL(EQF_BAD_INPUT, "the equations reduce to '%.120s', which is not finite",
                        eqf_print_expr(*e, 4, operands->arena));
    return lower_with_lag(e, operands, eqf_number(0, operands->arena));
}

eqf_status eqf_bind_flow_operands(eqf_flow_operands *o)
{
    size_t first_timed = o->names.count - o->timed_count, state_count = o->system->state_count;
    EQF_ALLOC(o->operands, o->names.count, o->arena);
    for (size_t i = state_count; i < o->names.count; i++)
        o->operands[i].values =
            i < first_timed ? o->noise + (i - state_count) * o->lane_count : o->timed[i - first_timed].values;
    return EQF_OK;
}

static eqf_axis get_knots(const eqf_flow_operands *o, const eqf_timed_operand *operand)
{
    static const double zero = 0;
    return operand->kind == EQF_INPUT_OPERAND ? o->signals[operand->index].knots
                                              : (eqf_axis){&zero, operand->kind == EQF_SWITCH_OPERAND};
}

eqf_status eqf_rewind_flow_operands(double *min_delay, eqf_flow_operands *o, double t)
{
    *min_delay = 0, o->history_count = 0, o->initial_time = t;
    for (eqf_timed_operand *operand = o->timed; operand && operand < o->timed + o->timed_count; operand++) {
        double shift = operand->shifts[0], time = t - shift + TIME_TOLERANCE * fabs(t);
        if (!isfinite(shift) || (operand->kind == EQF_DELAYED_OPERAND && shift <= 0))
            return EQF_FAIL(EQF_NUMERICAL, "a lag or switching time is %g; a state's lag must be positive", shift);
        if (operand->kind == EQF_DELAYED_OPERAND && (*min_delay == 0 || shift < *min_delay))
            *min_delay = shift;
        eqf_axis knots = get_knots(o, operand);
        operand->cursor = knots.count && knots.coords[0] <= time ? eqf_find_interval(knots, time) + 1 : 0;
    }
    return EQF_OK;
}

eqf_timed_operand *eqf_find_next_breakpoint(double *knot, const eqf_flow_operands *o, double end)
{
    eqf_timed_operand *earliest = NULL;
    end += TIME_TOLERANCE * fabs(end);
    for (eqf_timed_operand *operand = o->timed; operand && operand < o->timed + o->timed_count; operand++) {
        eqf_axis knots = get_knots(o, operand);
        if (operand->cursor < knots.count && knots.coords[operand->cursor] + operand->shifts[0] <= end) {
            earliest = operand, *knot = knots.coords[operand->cursor];
            end = *knot + operand->shifts[0];
        }
    }
    return earliest;
}

/* Before its first knot, a signal holds its first value. */
static void evaluate_signal(double *points, const eqf_piecewise_polynomial *signal, size_t passed_count, int order,
                            size_t lane_count)
{
    if (passed_count)
        eqf_evaluate_piece(points, signal, passed_count - 1, order, points, lane_count);
    else
        for (size_t l = 0; l < lane_count; l++)
            points[l] = order ? 0 : signal->coefficients[0];
}

/* Before the initial time, a state follows its measured signal if there is one, and is constant otherwise. On entry,
 * operand->values holds the times. */
EQF_VECTOR_CLONES static void evaluate_history(const eqf_flow_operands *o, eqf_timed_operand *operand)
{
    const eqf_state_variable *state = &o->system->states[operand->index];
    const eqf_piecewise_polynomial *signal = &o->signals[state->field];
    const double *times = o->history_times;
    double *values = operand->values, t = values[0];
    size_t lanes = o->lane_count;
    if (!o->history_count || t < o->initial_time) {
        if (signal->coefficients)
            evaluate_signal(values, signal, t < signal->knots.coords[0] ? 0 : eqf_find_interval(signal->knots, t) + 1,
                            state->time_order, lanes);
        else
            memcpy(values, o->first_state + operand->index * lanes, lanes * sizeof *values);
        for (size_t k = 0; o->history_length > 0 && k < EQF_HISTORY_MODE_COUNT; k++)
            eqf_add_scaled(values, k ? M_SQRT2 * cos(M_PI * (double)k * (o->initial_time - t) / o->history_length) : 1,
                           o->history_modes + (operand->index * EQF_HISTORY_MODE_COUNT + k) * lanes, lanes);
        return;
    }
    size_t k = operand->cursor;
    while (k + 2 < o->history_count && times[k + 1] <= t)
        k++;
    while (k && times[k] > t)
        k--;
    operand->cursor = k;
    const double *left = operand->history + 2 * k * lanes, *right = o->history_count > 1 ? left + 2 * lanes : left;
    double step = o->history_count > 1 ? times[k + 1] - times[k] : 1,
           inverse_step = o->history_count > 1 ? 1 / step : 0;
#pragma omp simd
    for (size_t l = 0; l < lanes; l++) {
        double s = (values[l] - times[k]) * inverse_step, change = right[l] - left[l];
        values[l] = left[l] + s * (change + (1 - s) * ((1 - s) * (step * left[lanes + l] - change) -
                                                       s * (step * right[lanes + l] - change)));
    }
}

EQF_VECTOR_CLONES void eqf_update_timed_operands(eqf_flow_operands *o)
{
    for (eqf_timed_operand *operand = o->timed; operand && operand < o->timed + o->timed_count; operand++) {
        eqf_vector *values = (eqf_vector *)operand->values;
        for (size_t v = 0; v < o->lane_count / EQF_VECTOR_WIDTH; v++)
            values[v] = operand->kind == EQF_SWITCH_OPERAND
                            ? (eqf_vector){0} + (operand->cursor ? 1.0 : -1.0)
                            : ((const eqf_vector *)o->time)[v] - ((const eqf_vector *)operand->shifts)[v];
        if (operand->kind == EQF_INPUT_OPERAND)
            evaluate_signal(operand->values, &o->signals[operand->index], operand->cursor, operand->order,
                            o->lane_count);
        else if (operand->kind == EQF_DELAYED_OPERAND)
            evaluate_history(o, operand);
    }
}

static eqf_status resize_array(double **array, size_t count, size_t capacity, eqf_arena *arena)
{
    const double *old = *array;
    EQF_ALLOC(*array, capacity, arena);
    if (count)
        memcpy(*array, old, count * sizeof *old);
    return EQF_OK;
}

eqf_status eqf_record_history(eqf_flow_operands *o, const double *state, const double *rhs, const double *time_ratios)
{
    size_t lanes = o->lane_count, count = o->history_count;
    bool is_full = count == o->history_capacity;
    if (count && !(o->time[0] > o->history_times[count - 1] + 1e3 * TIME_TOLERANCE * fabs(o->time[0])))
        return EQF_OK;
    if (is_full)
        EQF_TRY(resize_array(&o->history_times, count, o->history_capacity = 2 * count + 256, o->arena));
    o->history_times[o->history_count++] = o->time[0];
    for (eqf_timed_operand *operand = o->timed; operand && operand < o->timed + o->timed_count; operand++) {
        if (operand->kind != EQF_DELAYED_OPERAND)
            continue;
        if (is_full)
            EQF_TRY(resize_array(&operand->history, 2 * count * lanes, 2 * o->history_capacity * lanes, o->arena));
        double *knot = operand->history + 2 * count * lanes;
        for (size_t l = 0, i = operand->index * lanes; l < lanes; l++, i++) {
            knot[lanes + l] = o->system->is_discrete || time_ratios[l] == 0 ? 0 : rhs[i] / time_ratios[l];
            knot[l] = state[i] - (o->time[l] - o->time[0]) * knot[lanes + l]; /* all lanes share the times of lane 0 */
        }
    }
    return EQF_OK;
}
