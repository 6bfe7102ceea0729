/* Prediction and right-hand-side evaluation for a saved time-stepper. */
#include "neural/steppers/training_set.h"
#include "neural/steppers/rollout.h"
#include "neural/training_budget.h"
#include "simulate/predictor.h"

/* A larger step count indicates that the time units differ from those of the training data. */
static const double MAX_STEPS = 2e7;
/* A field that exceeds this many standard deviations of the training data has blown up. */
static const double MAX_FIELD_DEVIATION = 1e6;

/* The window that covers a trajectory except for its boundary layers. */
static eqf_status create_interior_window(eqf_window *out, const eqf_neural_dynamics *s,
                                         const eqf_trajectory_data *trajectory, const size_t *boundary_widths)
{
    *out = (eqf_window){
        .trajectory = trajectory, .times = trajectory->axes[0].coords, .time_count = trajectory->axes[0].count};
    for (size_t a = 1; a <= s->space_axis_count && a < EQF_MAX_AXES; a++) {
        if (trajectory->period[a] == 0 && boundary_widths[a] < eqf_get_stencil_radius(s))
            return EQF_FAIL(
                EQF_BAD_INPUT,
                "a stencil network requires periodic boundaries along %c, or boundary values from a table (--like)",
                s->variables.axes[a]);
        if (trajectory->axes[a].count <= 2 * EQF_MAX(boundary_widths[a], eqf_get_stencil_radius(s)))
            return EQF_FAIL(EQF_BAD_INPUT, "too few grid points along %c for the stencil: %zu", s->variables.axes[a],
                            trajectory->axes[a].count);
        out->origin[a] = boundary_widths[a];
        out->extent[a] = trajectory->axes[a].count - 2 * boundary_widths[a];
    }
    return EQF_OK;
}

static eqf_status create_trajectory_data(eqf_trajectory_data *out, const eqf_neural_dynamics *s,
                                         const eqf_problem *problem, eqf_arena *arena)
{
    *out = (eqf_trajectory_data){.snapshot_size = problem->snapshot_size};
    memcpy(out->axes, problem->axes, sizeof out->axes);
    memcpy(out->period, problem->period, sizeof out->period);
    EQF_ALLOC(out->values, s->state_count + s->input_count, arena);
    for (size_t f = 0; f < s->field_count + s->input_count; f++)
        out->values[f < s->field_count ? f : s->state_count + f - s->field_count] = problem->fields[f].values;
    return EQF_OK;
}

/* Stability on a grid finer than the training grid scales the step by (spacing ratio)^space_order. */
static double compute_stable_step(const eqf_neural_dynamics *s, const eqf_trajectory_data *trajectory)
{
    double min_spacing_ratio = 1;
    for (size_t a = 1; a <= s->space_axis_count; a++) {
        eqf_axis axis = trajectory->axes[a];
        min_spacing_ratio = fmin(min_spacing_ratio, (axis.coords[axis.count - 1] - axis.coords[0]) /
                                                        (double)(axis.count - 1) / s->spacing[a]);
    }
    return s->step * pow(min_spacing_ratio, (double)s->space_order);
}

static bool has_blown_up(const eqf_neural_dynamics *s, eqf_matrix state)
{
    bool is_bounded = isfinite(eqf_dot(state.data, state.data, state.row_count));
    for (size_t i = 0; s->space_axis_count && i < state.row_count; i++) {
        eqf_scaling scaling = s->scalings[i % s->state_count];
        is_bounded &= fabs(state.data[i] - scaling.center) <= MAX_FIELD_DEVIATION * scaling.scale;
    }
    return !is_bounded;
}

/* Writes the fields at each of the window's times: [field][time][grid index]. */
static eqf_status integrate_window(double *const *out, const eqf_neural_dynamics *s, const eqf_window *window,
                                   const eqf_problem *problem, eqf_arena *arena)
{
    eqf_batch batch;
    eqf_rollout rollout;
    EQF_TRY(eqf_create_batch(&batch, s, window, 1, compute_stable_step(s, window->trajectory), arena));
    EQF_TRY(eqf_create_rollout(&rollout, s, &batch, 1, 1, arena));
    eqf_begin_rollout(&rollout, &batch, s->weights, 1);
    for (size_t point = 0; point < batch.point_count; point++)
        for (size_t order = 0; order < s->time_order; order++)
            for (size_t f = 0; f < s->field_count; f++)
                rollout.state.data[point * s->state_count + order * s->field_count + f] =
                    problem->fields[f].initial[order][batch.grid_indices[point]];
    for (size_t time_index = 0; time_index < window->time_count; time_index++) {
        size_t first_step = rollout.step;
        while (batch.time_indices[rollout.step] != time_index)
            eqf_advance_rollout(&rollout);
        eqf_count_flops((double)((rollout.step - first_step) * eqf_get_stepper_ops(s)->method->stage_count) *
                        eqf_estimate_forward_flops(batch.point_count, s->weight_count));
        if (has_blown_up(s, rollout.state))
            return EQF_FAIL(EQF_NUMERICAL, "the network's solution blows up before t = %g", window->times[time_index]);
        EQF_TRY(eqf_check_cancellation());
        for (size_t point = 0; point < batch.point_count; point++)
            for (size_t f = 0; f < s->field_count; f++)
                out[f][time_index * problem->snapshot_size + batch.grid_indices[point]] =
                    rollout.state.data[point * s->state_count + f];
    }
    return EQF_OK;
}

/* A one-stage model has absorbed the truncation error of its training step, so integrate at that step and interpolate.
 */
static eqf_status integrate_at_training_step(double *const *out, const eqf_neural_dynamics *s, eqf_window window,
                                             const eqf_problem *problem, eqf_arena *arena)
{
    eqf_axis output_times = problem->axes[0];
    window.time_count =
        1 + eqf_count_interval_steps(s, output_times.coords[output_times.count - 1] - output_times.coords[0], s->step);
    EQF_NEW(double, times, window.time_count, arena);
    EQF_NEW(double *, step_values, s->field_count, arena);
    for (size_t k = 0; k < window.time_count; k++)
        times[k] = output_times.coords[0] + (double)k * s->step;
    for (size_t f = 0; f < s->field_count; f++)
        EQF_ALLOC(step_values[f], window.time_count, arena);
    window.times = times;
    EQF_TRY(integrate_window(step_values, s, &window, problem, arena));
    for (size_t i = 0; i < output_times.count; i++) {
        eqf_stencil interpolation;
        eqf_compute_stencil(&interpolation, (eqf_axis){times, window.time_count}, 0, output_times.coords[i], 0,
                            EQF_TIME_STENCIL_WIDTH);
        for (size_t f = 0; f < s->field_count; f++)
            out[f][i] = eqf_apply_stencil(&interpolation, step_values[f], 1);
    }
    return EQF_OK;
}

static eqf_status predict_solution(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                   const eqf_solver_options *options, eqf_arena *arena)
{
    (void)options, (void)arena;
    EQF_SCRATCH(scratch);
    const eqf_neural_dynamics *s = self->context;
    eqf_trajectory_data trajectory;
    eqf_window window;
    EQF_TRY(create_trajectory_data(&trajectory, s, problem, scratch));
    EQF_TRY(create_interior_window(&window, s, &trajectory, problem->boundary_width));
    if (!((window.times[window.time_count - 1] - window.times[0]) / compute_stable_step(s, &trajectory) < MAX_STEPS))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the network's step size %g requires more than %g steps over this time span; check that the "
                        "time units match the training data",
                        compute_stable_step(s, &trajectory), MAX_STEPS);
    if (!s->space_axis_count && eqf_get_stepper_ops(s)->method == &eqf_euler)
        return integrate_at_training_step(out->values, s, window, problem, scratch);
    for (size_t f = 0; f < s->field_count; f++)
        if (trajectory.values[f])
            memcpy(out->values[f], trajectory.values[f], window.time_count * trajectory.snapshot_size * sizeof(double));
    return integrate_window(out->values, s, &window, problem, scratch);
}

eqf_status eqf_create_stepper_predictor(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    EQF_NEW(eqf_neural_dynamics, s, 1, arena);
    EQF_TRY(eqf_load_stepper(s, body, arena));
    EQF_NEW(int, orders, s->variables.field_count, arena);
    for (size_t f = 0; f < s->variables.field_count; f++)
        orders[f] = f < s->field_count ? (int)s->time_order : EQF_EXOGENOUS;
    *out = (eqf_predictor){
        .name = s->model_type->name, .signature = {s->variables, orders}, .predict = predict_solution, .context = s};
    for (size_t a = 1; a <= s->space_axis_count; a++)
        out->signature.boundary_width[a] = eqf_get_stencil_radius(s);
    return EQF_OK;
}

static eqf_status match_columns(size_t *out, const eqf_neural_dynamics *s, const eqf_dataset *data)
{
    for (size_t f = 0; f < s->variables.field_count; f++)
        if ((out[f] = eqf_find_string(data->variables.fields, data->field_count, s->variables.fields[f])) ==
            data->field_count)
            return EQF_FAIL(EQF_BAD_INPUT, "the table has no column '%s'", s->variables.fields[f]);
    return EQF_OK;
}

eqf_status eqf_evaluate_stepper_rhs(double *const *out, int *order, const json_t *body, const eqf_dataset *data,
                                    size_t run)
{
    EQF_SCRATCH(scratch);
    eqf_neural_dynamics s;
    eqf_spline_smoother *smoother;
    eqf_trajectory_data trajectory;
    eqf_window window;
    eqf_batch batch;
    eqf_rollout rollout;
    EQF_TRY(eqf_load_stepper(&s, body, scratch));
    EQF_NEW(size_t, columns, s.variables.field_count, scratch);
    EQF_TRY(match_columns(columns, &s, data));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    EQF_TRY(eqf_smooth_trajectory(&trajectory, &s, data, columns, smoother, run, scratch));
    size_t radius = eqf_get_stencil_radius(&s), boundary_widths[EQF_MAX_AXES] = {0, radius, radius, radius};
    EQF_TRY(create_interior_window(&window, &s, &trajectory, boundary_widths));
    EQF_TRY(eqf_create_batch(&batch, &s, &window, 1, INFINITY, scratch));
    EQF_TRY(eqf_create_rollout(&rollout, &s, &batch, 1, 1, scratch));
    eqf_begin_rollout(&rollout, &batch, s.weights, 1);
    for (rollout.step = 0; rollout.step < window.time_count; rollout.step++) {
        size_t offset = rollout.step * trajectory.snapshot_size;
        for (size_t i = 0; i < rollout.state.row_count; i++)
            rollout.state.data[i] =
                trajectory.values[i % s.state_count][offset + batch.grid_indices[i / s.state_count]];
        eqf_matrix rhs = eqf_evaluate_rollout_rhs(&rollout);
        for (size_t point = 0; point < batch.point_count; point++)
            for (size_t f = 0; f < s.field_count; f++)
                out[columns[f]][offset + batch.grid_indices[point]] =
                    rhs.data[(point + 1) * s.state_count - s.field_count + f];
    }
    *order = (int)s.time_order;
    return EQF_OK;
}
