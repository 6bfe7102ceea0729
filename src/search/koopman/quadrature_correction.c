#include "search/koopman/quadrature_correction.h"
#include "search/koopman/snapshot_pairs.h"
#include "simulate/method_of_lines.h"
#include "discretize/problem_from_data.h"
#include "discretize/stencil.h"

/* Above MAX_SNAPSHOTS the interpolant is centered and of high degree, and one simulation would not track a whole run.
 */
enum { MAX_SNAPSHOTS = 12, SUBSTEP_COUNT = 12 };
/* Relative to a field's stddev: the minimum change between snapshots, and the maximum simulation error. */
static const double MIN_RELATIVE_CHANGE = 0.03, MAX_RELATIVE_ERROR = 0.5;
/* Converged if the relative change of the time derivatives is below this value or the relative noise level. */
static const double CONVERGENCE_TOLERANCE = 2e-3;
/* A loose tolerance suffices, since only the quadrature error is computed. */
static const double SOLVER_TOLERANCE = 1e-3;
/* Per run. An equation stiff enough to exceed it is left uncorrected. */
static const uint64_t MAX_OPERATIONS = 50000000;

bool eqf_has_few_snapshots(const eqf_dataset *data)
{
    bool has_few_snapshots = data->axis_count > 1;
    for (size_t r = 0; has_few_snapshots && r < data->run_count; r++)
        has_few_snapshots = data->runs[r].axes[0].count > 1 && data->runs[r].axes[0].count <= MAX_SNAPSHOTS;
    return has_few_snapshots && eqf_compute_relative_change(data, 1) > MIN_RELATIVE_CHANGE;
}

/* Whether the fourth differences across the boundary of `axis` are comparable to those in the interior. */
static bool is_axis_periodic(const eqf_dataset *data, const eqf_run *run, size_t axis)
{
    static const double FOURTH_DIFFERENCE[] = {1, -4, 6, -4, 1};
    const double max_ratio = 16; /* of the mean squares */
    size_t width = EQF_COUNT(FOURTH_DIFFERENCE), length = run->axes[axis].count,
           stride = eqf_get_axis_stride(data, run, axis);
    bool is_periodic = length > 4 * width && eqf_is_uniform_axis(run->axes[axis]);
    for (size_t f = 0; is_periodic && f < data->field_count; f++) {
        double interior_sum = 0, boundary_sum = 0;
        for (size_t i = 0; i < run->size; i++) {
            size_t index = i / stride % length;
            double sum = 0;
            for (size_t k = 0; k < width; k++)
                sum += FOURTH_DIFFERENCE[k] * run->values[f][i - index * stride + (index + k) % length * stride];
            *(index + width > length ? &boundary_sum : &interior_sum) += sum * sum;
        }
        is_periodic = boundary_sum / (double)(width - 1) <= max_ratio * interior_sum / (double)(length - width + 1);
    }
    return is_periodic;
}

/* Boundary values are known only at the snapshots; periodic conditions avoid interpolating them in time. */
static void set_periodic_boundaries(eqf_problem *problem, const eqf_dataset *data, const eqf_run *run)
{
    for (size_t a = 1; a < problem->axis_count; a++) {
        eqf_axis axis = problem->axes[a];
        if (!is_axis_periodic(data, run, a))
            continue;
        problem->period[a] =
            (axis.coords[axis.count - 1] - axis.coords[0]) * (double)axis.count / (double)(axis.count - 1);
        problem->boundary_width[a] = 0;
        for (size_t f = 0; f < problem->signature.variables.field_count; f++)
            problem->fields[f].boundaries[a][0].kind = problem->fields[f].boundaries[a][1].kind = EQF_PERIODIC;
    }
}

/* Divides each time interval into SUBSTEP_COUNT steps, and interpolates the tabulated fields. */
static eqf_status subdivide_time_axis(eqf_problem *problem, eqf_arena *arena)
{
    eqf_axis snapshot_times = problem->axes[0];
    size_t count = (snapshot_times.count - 1) * SUBSTEP_COUNT + 1, snapshot_size = problem->snapshot_size;
    EQF_NEW(double, times, count, arena);
    for (size_t i = 0; i < count; i++) {
        const double *at = snapshot_times.coords + i / SUBSTEP_COUNT;
        times[i] = i % SUBSTEP_COUNT ? at[0] + (at[1] - at[0]) * (double)(i % SUBSTEP_COUNT) / SUBSTEP_COUNT : at[0];
    }
    problem->axes[0] = (eqf_axis){times, count};
    eqf_stencil_operator interpolation;
    EQF_TRY(eqf_create_interpolation_operator(&interpolation, problem->axes[0], snapshot_times, 0, arena));
    for (eqf_problem_field *f = problem->fields; f < problem->fields + problem->signature.variables.field_count; f++)
        if (f->values) {
            EQF_NEW(double, values, count *snapshot_size, arena);
            eqf_apply_stencil_operator(values, &interpolation, f->values, 1, snapshot_size);
            f->values = values;
        }
    return EQF_OK;
}

/* The solution (out[0]) and its time derivative (out[1]) at the run's snapshot times. */
static eqf_status extract_snapshots(const double **out, const double *solution, const eqf_problem *problem,
                                    size_t sample_count, eqf_arena *arena)
{
    size_t snapshot_size = problem->snapshot_size;
    EQF_NEW(double, values, sample_count, arena);
    EQF_NEW(double, time_derivatives, sample_count, arena);
    for (size_t snapshot = 0; snapshot < sample_count / snapshot_size; snapshot++) {
        eqf_stencil stencil;
        eqf_compute_stencil(&stencil, problem->axes[0], 0, problem->axes[0].coords[snapshot * SUBSTEP_COUNT], 1,
                            EQF_TIME_STENCIL_WIDTH);
        memcpy(values + snapshot * snapshot_size, solution + snapshot * SUBSTEP_COUNT * snapshot_size,
               snapshot_size * sizeof *values);
        for (size_t k = 0; k < stencil.count; k++)
            eqf_add_scaled(time_derivatives + snapshot * snapshot_size, stencil.weights[k],
                           solution + stencil.index[k] * snapshot_size, snapshot_size);
    }
    out[0] = values, out[1] = time_derivatives;
    return EQF_OK;
}

static double compute_rms_difference(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sqrt(sum / (double)count);
}

static eqf_status simulate_run(bool *has_changed, eqf_dataset *view, size_t r, const eqf_predictor *predictor,
                               const eqf_search_task *task)
{
    EQF_LIMIT_OPERATIONS(MAX_OPERATIONS);
    EQF_SCRATCH(scratch);
    const eqf_signature *signature = &predictor->signature;
    eqf_run *run = &view->runs[r];
    const double *const *previous = run->simulated;
    eqf_problem problem;
    eqf_prediction prediction;
    EQF_TRY(eqf_create_smoothed_problem(&problem, signature, view, r, eqf_get_weak_smooth_fit(task->selector->system),
                                        scratch));
    set_periodic_boundaries(&problem, view, run);
    EQF_TRY(subdivide_time_axis(&problem, scratch));
    eqf_solver_options options = {.tolerance = fmax(SOLVER_TOLERANCE, problem.relative_noise),
                                  .progress = &task->options->progress};
    EQF_TRY(eqf_predict_solution(&prediction, predictor, &problem, &options, scratch));
    EQF_ALLOC(run->simulated, 2 * view->field_count, task->arena);
    for (size_t k = 0; k < signature->variables.field_count; k++) {
        size_t f = eqf_find_measured_field(signature, k, view);
        if (signature->orders[k] != 1 || f == view->field_count)
            continue;
        const double **simulated = run->simulated + 2 * f;
        EQF_TRY(extract_snapshots(simulated, prediction.values[k], &problem, run->size, task->arena));
        double rms_error = compute_rms_difference(simulated[0], run->values[f], run->size),
               max_error = MAX_RELATIVE_ERROR * view->fields[f].stddev;
        if (!(rms_error <= max_error))
            return EQF_FAIL(EQF_NUMERICAL, "simulation of %s has rms_error = %g, above max_error = %g",
                            view->variables.fields[f], rms_error, max_error);
        *has_changed |=
            !previous || compute_rms_difference(simulated[1], previous[2 * f + 1], run->size) >
                             fmax(CONVERGENCE_TOLERANCE, view->fields[f].noise.sigma / view->fields[f].stddev) *
                                 sqrt(eqf_dot(simulated[1], simulated[1], run->size) / (double)run->size);
    }
    return EQF_OK;
}

static eqf_status simulate_runs(bool *has_changed, eqf_dataset *view, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    eqf_model model = {0};
    for (const eqf_candidate_equation *equation = best->equations; equation < best->equations + best->equation_count;
         equation++)
        EQF_PUSH(model.equations, model.equation_count, scratch,
                 (eqf_equation){view->variables.fields[equation->field], 1,
                                .rhs = eqf_build_equation_rhs(equation, best, scratch)});
    eqf_state_space_model dynamics;
    eqf_predictor predictor;
    EQF_TRY(eqf_create_state_space_model(&dynamics, &model, view, NULL, scratch));
    EQF_TRY(eqf_create_method_of_lines_predictor(&predictor, &dynamics));
    for (size_t r = 0; r < view->run_count; r++)
        EQF_TRY(simulate_run(has_changed, view, r, &predictor, task));
    return EQF_OK;
}

eqf_status eqf_simulate_quadrature_correction(const eqf_dataset **out, const eqf_dataset *data,
                                              const eqf_search_task *task)
{
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    bool can_simulate = best && eqf_compute_verdict(task->selector) != EQF_NONE && !task->selector->config.is_pointwise;
    for (size_t e = 0; can_simulate && e < best->equation_count; e++)
        can_simulate = best->equations[e].order == 1;
    *out = data;
    if (!can_simulate || !eqf_should_continue_search(task, "simulating"))
        return EQF_OK;
    eqf_dataset *view;
    EQF_TRY(eqf_create_dataset_view(&view, data, task->arena));
    bool has_changed = false;
    eqf_status status = simulate_runs(&has_changed, view, task);
    *out = status == EQF_OK && has_changed ? view : data;
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}
