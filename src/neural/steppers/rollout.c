#include "neural/steppers/rollout.h"

static double get_time(const eqf_rollout *r, size_t step, size_t window)
{
    return r->batch->step_times[step * r->batch->window_count + window];
}

static void gather_operands(const eqf_rollout *r, size_t lane, size_t point, eqf_matrix state)
{
    const eqf_neural_dynamics *s = r->rhs.stepper;
    size_t operand_count = r->batch->operand_count, feature = eqf_get_spatial_feature_offset(s);
    const size_t *operands = r->batch->operands + point * operand_count;
    double *values = r->point_operands, *neighbors = values + feature;
    for (size_t k = 0; k < operand_count; k++)
        values[k] = operands[k] < state.row_count ? EQF_AT(state, operands[k], 0)
                                                  : r->exogenous_values[operands[k] - state.row_count];
    for (size_t f = 0; f < feature; f++)
        EQF_AT(r->lanes, f, lane) = values[f];
    for (size_t field = 0; field < s->field_count; field++)
        for (size_t a = 0; a < s->space_axis_count; a++) {
            eqf_matrix weights = eqf_view_stencil_weights(r->batch, s, point, a);
            for (size_t order = 0; order < weights.row_count; order++) {
                const double *row = eqf_get_row(weights, order);
                double sum = row[0] * values[field];
                for (size_t k = 1; k < weights.column_count; k += 2)
                    sum += row[k] * neighbors[k - 1] + row[k + 1] * neighbors[k];
                EQF_AT(r->lanes, feature++, lane) = sum;
            }
            neighbors += weights.column_count - 1;
        }
    EQF_AT(r->lanes, s->feature_count, lane) = r->step_sizes[r->batch->window_indices[point]];
}

/* The chain rule from the features to the operands of a point. `partials` is [feature][lane]. The result is valid until
 * the next gather_operands. */
static const double *compute_operand_partials(const eqf_rollout *r, eqf_matrix partials, size_t lane, size_t point)
{
    const eqf_neural_dynamics *s = r->rhs.stepper;
    size_t feature = eqf_get_spatial_feature_offset(s);
    double *out = r->point_operands, *neighbors = out + feature;
    for (size_t k = 0; k < r->batch->operand_count; k++)
        out[k] = k < feature ? EQF_AT(partials, k, lane) : 0;
    for (size_t field = 0; field < s->field_count; field++)
        for (size_t a = 0; a < s->space_axis_count; a++) {
            eqf_matrix weights = eqf_view_stencil_weights(r->batch, s, point, a);
            for (size_t order = 0; order < weights.row_count; order++) {
                double partial = EQF_AT(partials, feature++, lane);
                out[field] += partial * EQF_AT(weights, order, 0);
                for (size_t k = 1; k < weights.column_count; k++)
                    neighbors[k - 1] += partial * EQF_AT(weights, order, k);
            }
            neighbors += weights.column_count - 1;
        }
    return out;
}

/* Completes the sensitivities of right-hand side i, which hold its weight Jacobian, by the chain rule through the
 * state. */
static void add_state_sensitivities(double *out, eqf_rollout *r, size_t lane, size_t point, size_t i, eqf_matrix state)
{
    const eqf_neural_dynamics *s = r->rhs.stepper;
    size_t operand_count = r->batch->operand_count;
    eqf_matrix partials =
        eqf_view_matrix(r->rhs.map.entries[i * s->feature_count].values, s->feature_count, r->rhs.map.lane_count);
    if (state.column_count > 1 + s->weight_count)
        memset(out + s->weight_count, 0, (state.column_count - 1 - s->weight_count) * sizeof(double));
    const double *derivatives = compute_operand_partials(r, partials, lane, point);
    double row_sum = 0;
    for (size_t k = 0; k < operand_count; k++) {
        size_t operand = r->batch->operands[point * operand_count + k], quantity = operand % s->state_count;
        double derivative = derivatives[k];
        if (operand < state.row_count)
            eqf_add_scaled(out, derivative, eqf_get_row(state, operand) + 1, state.column_count - 1);
        else
            quantity = r->batch->exogenous_values[operand - state.row_count].quantity;
        row_sum += quantity < s->state_count ? fabs(derivative) * s->scalings[quantity].scale : 0;
    }
    r->stiffness = EQF_MAX(row_sum / s->scalings[i].scale, r->stiffness);
}

/* Consecutive stages often share their time, and so their values. */
static void interpolate_exogenous_values(eqf_rollout *r, double t)
{
    size_t step = r->selected_step == EQF_UNIT_STEP ? r->step : r->selected_step;
    bool is_current = r->has_exogenous_values;
    for (size_t b = 0; b < r->batch->window_count; b++) {
        double time = t == 1 && r->selected_step != EQF_UNIT_STEP ? get_time(r, step + 1, b)
                                                                  : get_time(r, step, b) + t * r->step_sizes[b];
        is_current &= time == r->times[b];
        r->times[b] = time;
    }
    if (!is_current)
        eqf_interpolate_exogenous_values(r->exogenous_values, r->rhs.stepper, r->batch, r->times);
    r->has_exogenous_values = true;
}

void eqf_select_rollout_step(eqf_rollout *r, size_t step)
{
    r->selected_step = step;
    for (size_t b = 0; b < r->batch->window_count; b++)
        r->step_sizes[b] = step == EQF_UNIT_STEP ? 1 : get_time(r, step + 1, b) - get_time(r, step, b);
}

void eqf_add_field_adjoints(double *state_adjoints, double *gradient, eqf_rollout *r, double t, const double *values,
                            const double *adjoints)
{
    eqf_differentiable_map *map = &r->rhs.map;
    size_t n = map->output_count, operand_count = r->batch->operand_count;
    eqf_matrix state = eqf_view_matrix(values, r->state.row_count, 1);
    interpolate_exogenous_values(r, t);
    for (size_t first = 0; first < r->batch->point_count; first += map->lane_count) {
        map->active_lane_count = EQF_MIN(map->lane_count, r->batch->point_count - first);
        for (size_t lane = 0; lane < map->active_lane_count; lane++)
            gather_operands(r, lane, first + lane, state);
        eqf_matrix partials = eqf_backpropagate_stepper_map(
            gradient, &r->rhs, r->operands, eqf_view_matrix(adjoints + first * n, map->active_lane_count, n));
        for (size_t lane = 0; lane < map->active_lane_count; lane++) {
            const double *derivatives = compute_operand_partials(r, partials, lane, first + lane);
            for (size_t k = 0; k < operand_count; k++) {
                size_t operand = r->batch->operands[(first + lane) * operand_count + k];
                if (operand < state.row_count)
                    state_adjoints[operand] += derivatives[k];
            }
        }
    }
}

static void evaluate_field(void *context, double *out, double t, const double *values)
{
    eqf_rollout *r = context;
    eqf_differentiable_map *map = &r->rhs.map;
    size_t n = map->output_count, column_count = r->state.column_count;
    eqf_matrix state = eqf_view_matrix(values, r->state.row_count, column_count);
    interpolate_exogenous_values(r, t);
    r->stiffness = 0;
    for (size_t first = 0; first < r->batch->point_count; first += map->lane_count) {
        map->active_lane_count = EQF_MIN(map->lane_count, r->batch->point_count - first);
        for (size_t lane = 0; lane < map->active_lane_count; lane++)
            gather_operands(r, lane, first + lane, state);
        double *row = out + first * n * column_count, *rhs = eqf_get_row(r->lanes, map->input_count + 1);
        r->rhs.weight_jacobian =
            (eqf_matrix){row + 1, map->active_lane_count * n, r->rhs.stepper->weight_count, column_count};
        map->evaluate(map, rhs, r->operands, column_count > 1);
        for (size_t lane = 0; lane < map->active_lane_count; lane++)
            for (size_t i = 0; i < n; i++, row += column_count) {
                row[0] = rhs[i * map->lane_count + lane];
                if (column_count > 1)
                    add_state_sensitivities(row + 1, r, lane, first + lane, i, state);
            }
    }
}

eqf_status eqf_create_rollout(eqf_rollout *r, const eqf_neural_dynamics *s, const eqf_batch *batches,
                              size_t batch_count, size_t column_count, eqf_arena *arena)
{
    size_t point_count = 1, exogenous_count = 0;
    for (size_t i = 0; i < batch_count; i++) {
        point_count = EQF_MAX(point_count, batches[i].point_count);
        exogenous_count = EQF_MAX(exogenous_count, batches[i].exogenous_count);
    }
    *r = (eqf_rollout){.field = {point_count * s->state_count * column_count, r, evaluate_field, .block_count = 1}};
    for (size_t k = 0; eqf_get_stepper_ops(s)->is_multistep && k < EQF_COUNT(r->past_rhs); k++)
        EQF_ALLOC(r->past_rhs[k], r->field.size, arena);
    EQF_ALLOC(r->point_operands, batches->operand_count, arena);
    EQF_ALLOC(r->times, point_count, arena);
    EQF_ALLOC(r->step_sizes, point_count, arena);
    EQF_ALLOC(r->exogenous_values, exogenous_count, arena);
    EQF_TRY(eqf_create_matrix(&r->lanes, s->feature_count + 1 + s->state_count, EQF_AUTODIFF_BLOCK_SIZE, arena));
    EQF_ALLOC(r->operands, s->feature_count + 1, arena);
    for (size_t f = 0; f <= s->feature_count; f++)
        r->operands[f].values = eqf_get_row(r->lanes, f);
    EQF_TRY(eqf_create_stepper_map(&r->rhs, s, arena));
    return eqf_create_step_workspace(&r->workspace, &r->field, arena);
}

void eqf_begin_rollout(eqf_rollout *r, const eqf_batch *batch, const double *weights, size_t column_count)
{
    r->batch = batch, r->rhs.weights = weights, r->step = 0, r->has_exogenous_values = false;
    r->state = eqf_view_matrix(r->workspace.state, batch->point_count * r->rhs.stepper->state_count, column_count);
    r->field.size = r->state.row_count * column_count;
    memset(r->state.data, 0, r->field.size * sizeof(double));
}

eqf_matrix eqf_evaluate_rollout_rhs(eqf_rollout *r)
{
    eqf_select_rollout_step(r, EQF_UNIT_STEP);
    evaluate_field(r, r->workspace.stage_rhs[0], 0, r->state.data);
    return eqf_view_matrix(r->workspace.stage_rhs[0], r->state.row_count, r->state.column_count);
}

/* Integrates the quadratic interpolant of the last three right-hand sides, exactly, by Simpson's rule. This is not an
 * eqf_integrator_ops: those are one-step methods with one tableau for all entries, whereas these weights depend on each
 * window's past step sizes, which a rescaling of time does not remove. */
void eqf_compute_adams_weights(double *out, const eqf_rollout *r, size_t point)
{
    enum { LATEST = EQF_ADAMS_ORDER - 1 };
    size_t window = r->batch->window_indices[point];
    double h = r->step_sizes[window], times[EQF_ADAMS_ORDER + 1];
    if (h == 0)
        return;
    for (size_t k = 0; k <= EQF_ADAMS_ORDER; k++)
        times[k] = get_time(r, r->step - LATEST + k, window) - get_time(r, r->step, window);
    eqf_stencil middle, end;
    eqf_compute_stencil(&middle, (eqf_axis){times, EQF_ADAMS_ORDER}, 0, h / 2, 0, EQF_ADAMS_ORDER);
    eqf_compute_stencil(&end, (eqf_axis){times, EQF_ADAMS_ORDER}, 0, h, 0, EQF_ADAMS_ORDER);
    for (size_t k = 0; k < EQF_ADAMS_ORDER; k++)
        out[k] = h / (times[k + 1] - times[k]) * ((k == LATEST) + 4 * middle.weights[k] + end.weights[k]) / 6;
}

static void take_adams_bashforth_step(eqf_rollout *r)
{
    size_t size = r->rhs.stepper->state_count * r->state.column_count;
    for (size_t p = 0; p < r->batch->point_count; p++) {
        double weights[EQF_ADAMS_ORDER] = {0};
        eqf_compute_adams_weights(weights, r, p);
        for (size_t k = 0; k < EQF_ADAMS_ORDER; k++)
            eqf_add_scaled(r->state.data + p * size, weights[k],
                           (k + 1 == EQF_ADAMS_ORDER ? r->workspace.stage_rhs[0] : r->past_rhs[k]) + p * size, size);
    }
}

void eqf_advance_rollout(eqf_rollout *r)
{
    const eqf_stepper_ops *ops = eqf_get_stepper_ops(r->rhs.stepper);
    eqf_step_workspace *w = &r->workspace;
    eqf_select_rollout_step(r, r->step);
    evaluate_field(r, w->stage_rhs[0], 0, w->state);
    if (ops->is_multistep && r->step + 1 >= EQF_ADAMS_ORDER) {
        take_adams_bashforth_step(r);
    } else {
        ops->method->compute_stages(w, ops->method, 0, 1, true);
        r->state.data = w->next, w->next = w->state, w->state = r->state.data;
    }
    if (ops->is_multistep) {
        double *oldest = r->past_rhs[0];
        r->past_rhs[0] = r->past_rhs[1], r->past_rhs[1] = w->stage_rhs[0], w->stage_rhs[0] = oldest;
    }
    r->step++;
}
