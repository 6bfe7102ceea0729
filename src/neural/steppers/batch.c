#include "neural/steppers/batch.h"

/* An interval may exceed an integer number of steps by this fraction of a step, so that rounding adds no step. */
static const double STEP_TOLERANCE = 0.05;

void eqf_interpolate_exogenous_values(double *out, const eqf_neural_dynamics *s, const eqf_batch *batch,
                                      const double *times)
{
    /* A one-stage scheme evaluates a single time, so its input derivative is the forward difference over the step. */
    bool uses_secant = eqf_get_stepper_ops(s)->method == &eqf_euler;
    eqf_stencil value_stencil = {0}, derivative_stencil;
    for (size_t g = 0; g < batch->exogenous_count; g++) {
        const eqf_exogenous_value *exogenous = &batch->exogenous_values[g];
        const eqf_trajectory_data *trajectory = batch->windows[exogenous->window].trajectory;
        const double *series = trajectory->values[exogenous->quantity] + exogenous->grid_index;
        if (!g || exogenous->window != exogenous[-1].window)
            eqf_compute_stencil(&value_stencil, trajectory->axes[0], 0, times[exogenous->window], 0,
                                EQF_TIME_STENCIL_WIDTH);
        out[g] = eqf_apply_stencil(&value_stencil, series, trajectory->snapshot_size);
        if (exogenous->is_derivative) {
            eqf_compute_stencil(&derivative_stencil, trajectory->axes[0], 0,
                                times[exogenous->window] + (uses_secant ? s->step : 0), !uses_secant,
                                EQF_TIME_STENCIL_WIDTH);
            double value = eqf_apply_stencil(&derivative_stencil, series, trajectory->snapshot_size);
            out[g] = uses_secant ? (value - out[g]) / s->step : value;
        }
    }
}

size_t eqf_count_interval_steps(const eqf_neural_dynamics *s, double interval, double step)
{
    return (size_t)fmax(1, eqf_get_stepper_ops(s)->has_fixed_step ? round(interval / step)
                                                                  : ceil(interval / step - STEP_TOLERANCE));
}

static eqf_status build_time_grids(eqf_batch *batch, const eqf_neural_dynamics *s, double step, eqf_arena *arena)
{
    for (const eqf_window *window = batch->windows; window < batch->windows + batch->window_count; window++) {
        size_t step_count = 0;
        for (size_t i = 1; i < window->time_count; i++)
            step_count += eqf_count_interval_steps(s, window->times[i] - window->times[i - 1], step);
        batch->step_count = EQF_MAX(batch->step_count, step_count);
    }
    EQF_ALLOC(batch->step_times, (batch->step_count + 1) * batch->window_count, arena);
    EQF_ALLOC(batch->time_indices, (batch->step_count + 1) * batch->window_count, arena);
    for (size_t b = 0; b < batch->window_count; b++) {
        const eqf_window *window = &batch->windows[b];
        size_t offset = b;
        batch->step_times[offset] = window->times[0];
        for (size_t i = 1; i < window->time_count; i++) {
            double interval = window->times[i] - window->times[i - 1];
            for (size_t remaining = eqf_count_interval_steps(s, interval, step), substep_count = remaining;
                 remaining-- > 0;) {
                batch->step_times[offset += batch->window_count] =
                    window->times[i] - interval * (double)remaining / (double)substep_count;
                batch->time_indices[offset] = remaining ? SIZE_MAX : i;
            }
        }
        while ((offset += batch->window_count) < (batch->step_count + 1) * batch->window_count) {
            batch->step_times[offset] = window->times[window->time_count - 1];
            batch->time_indices[offset] = SIZE_MAX;
        }
    }
    return EQF_OK;
}

static size_t count_window_points(const eqf_window *window, size_t space_axis_count)
{
    size_t size = 1;
    for (size_t a = 1; a <= space_axis_count; a++)
        size *= window->extent[a];
    return size;
}

/* State for appending the operands of one grid point. */
typedef struct {
    eqf_batch *batch;
    const eqf_neural_dynamics *stepper;
    size_t point, operand_count;
    eqf_arena *arena;
} stencil_builder;

static void append_state_operand(stencil_builder *builder, size_t point, size_t state)
{
    builder->batch->operands[builder->point * builder->batch->operand_count + builder->operand_count++] =
        point * builder->stepper->state_count + state;
}

static eqf_status append_exogenous_operand(stencil_builder *builder, size_t quantity, size_t grid_index,
                                           bool is_derivative)
{
    eqf_batch *batch = builder->batch;
    append_state_operand(builder, batch->point_count, batch->exogenous_count);
    EQF_PUSH(batch->exogenous_values, batch->exogenous_count, builder->arena,
             (eqf_exogenous_value){batch->window_indices[builder->point], quantity, grid_index, is_derivative});
    return EQF_OK;
}

/* A point's index along one axis, and that axis's strides in the window and in the full grid. */
typedef struct {
    size_t axis, index, point_stride, grid_stride;
} axis_position;

static eqf_status build_axis_stencil(stencil_builder *builder, size_t field, axis_position position)
{
    const eqf_neural_dynamics *s = builder->stepper;
    const eqf_window *window = &builder->batch->windows[builder->batch->window_indices[builder->point]];
    eqf_axis axis = window->trajectory->axes[position.axis];
    size_t radius = eqf_get_stencil_radius(s);
    eqf_matrix weights = eqf_view_stencil_weights(builder->batch, s, builder->point, position.axis - 1);
    eqf_stencil stencil = {0};
    for (size_t order = 1; order <= s->space_order; order++) {
        eqf_compute_stencil(&stencil, axis, window->trajectory->period[position.axis], axis.coords[position.index],
                            (int)order, 2 * radius + 1);
        for (size_t k = 0; k < stencil.count; k++)
            EQF_AT(weights, order - 1, k == radius ? 0 : k + (k < radius)) = stencil.weights[k];
    }
    for (size_t k = 0; k < stencil.count; k++) {
        size_t index = stencil.index[k];
        if (k == radius)
            continue;
        if (index >= window->origin[position.axis] &&
            index < window->origin[position.axis] + window->extent[position.axis])
            append_state_operand(builder, builder->point + (index - position.index) * position.point_stride, field);
        else
            EQF_TRY(append_exogenous_operand(
                builder, field,
                builder->batch->grid_indices[builder->point] + (index - position.index) * position.grid_stride, false));
    }
    return EQF_OK;
}

static eqf_status build_point_stencil(stencil_builder *builder, size_t local_index)
{
    const eqf_neural_dynamics *s = builder->stepper;
    const eqf_window *window = &builder->batch->windows[builder->batch->window_indices[builder->point]];
    axis_position positions[EQF_MAX_AXES];
    size_t point_stride = 1, grid_stride = 1, grid_index = 0;
    for (size_t a = s->space_axis_count; a > 0; a--) {
        positions[a] = (axis_position){a, window->origin[a] + local_index / point_stride % window->extent[a],
                                       point_stride, grid_stride};
        grid_index += positions[a].index * grid_stride;
        point_stride *= window->extent[a];
        grid_stride *= window->trajectory->axes[a].count;
    }
    builder->batch->grid_indices[builder->point] = grid_index;
    for (size_t f = 0; f < eqf_get_spatial_feature_offset(s); f++) {
        if (f < s->state_count)
            append_state_operand(builder, builder->point, f);
        else
            EQF_TRY(append_exogenous_operand(builder, s->state_count + (f - s->state_count) % s->input_count,
                                             grid_index, f >= s->state_count + s->input_count));
    }
    for (size_t field = 0; field < s->field_count; field++)
        for (size_t a = 1; a <= s->space_axis_count; a++)
            EQF_TRY(build_axis_stencil(builder, field, positions[a]));
    return EQF_OK;
}

eqf_status eqf_create_batch(eqf_batch *out, const eqf_neural_dynamics *s, const eqf_window *windows,
                            size_t window_count, double step, eqf_arena *arena)
{
    *out = (eqf_batch){.windows = windows, .window_count = window_count};
    out->operand_count =
        eqf_get_spatial_feature_offset(s) + s->field_count * s->space_axis_count * 2 * eqf_get_stencil_radius(s);
    for (size_t b = 0; b < window_count; b++)
        out->point_count += count_window_points(&windows[b], s->space_axis_count);
    EQF_ALLOC(out->window_indices, out->point_count, arena);
    EQF_ALLOC(out->grid_indices, out->point_count, arena);
    EQF_ALLOC(out->operands, out->point_count * out->operand_count, arena);
    EQF_ALLOC(out->stencil_weights,
              out->point_count * s->space_axis_count * s->space_order * (2 * eqf_get_stencil_radius(s) + 1), arena);
    for (size_t b = 0, point = 0; b < window_count; b++)
        for (size_t i = 0; i < count_window_points(&windows[b], s->space_axis_count); i++, point++) {
            out->window_indices[point] = b;
            EQF_TRY(build_point_stencil(&(stencil_builder){out, s, point, 0, arena}, i));
        }
    return build_time_grids(out, s, step, arena);
}
