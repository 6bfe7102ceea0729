#include "neural/random_features/adaptive_solution.h"

#include "discretize/grid_sampling.h"
#include "integrate/integrator.h"
#include "neural/random_features/newton_solver.h"

/* The most features along an axis, by the number of space axes. */
static const size_t MAX_FEATURES[EQF_MAX_AXES] = {0, 512, 128, 32};
/* Bounds on a length scale, relative to the axis. */
static const double MIN_LENGTH = 2e-5, MAX_LENGTH = 0.2;
/* The length scale of the first features, in intervals of the output grid. */
static const double INITIAL_SAMPLE_COUNT = 6;
/* The features are resampled when a length scale falls below this fraction of theirs, or all exceed this multiple. */
static const double REFINEMENT_RATIO = 0.75, COARSENING_RATIO = 1.6;
/* Within this many feature spacings of a boundary, the highest derivative shows the error more than the solution. */
static const double BOUNDARY_MARGIN = 1.5;
/* Lower bound on the amplitude of a nearly constant field, relative to its magnitude. */
static const double MIN_RELATIVE_AMPLITUDE = 1e-4;
/* Of a resampling, for each quadrature point and each pair of modes. */
static const double RESAMPLING_FLOPS = 60;
enum { MONITOR_ORDER = 4, STEPS_PER_CHECK = 2, MAX_INITIAL_RESAMPLINGS = 8 };

/* The state of a solution between two resamplings. */
typedef struct {
    eqf_arena arena;
    eqf_galerkin_system system;
    eqf_integrator integrator;
    eqf_galerkin_grid output_grid;
    double *lengths[EQF_MAX_AXES]; /* [quadrature point]: the solution's, as last measured */
    double *values;                /* [quadrature point] */
} discretization;

typedef struct {
    eqf_adaptive_solver *solver;
    const eqf_problem *problem;
    discretization storage[2], *current;
    double elapsed;
    double relative_amplitude; /* the least over the blocks, relative to their magnitudes */
} solution_state;

static double get_axis_length(const eqf_problem *problem, size_t axis)
{
    return problem->period[axis] > 0 ? problem->period[axis] : eqf_get_axis_extent(problem->axes[axis]);
}

static void update_amplitude(solution_state *s, size_t block)
{
    discretization *d = s->current;
    double low = INFINITY, high = -INFINITY, *amplitude = &s->solver->amplitudes[block];
    eqf_evaluate_block_jet(d->values, &d->system, &d->system.quadrature, (struct eqf_block_jet){.block = block},
                           d->system.full_state);
    for (size_t p = 0; p < d->system.quadrature.size; p++)
        low = EQF_MIN(low, d->values[p]), high = EQF_MAX(high, d->values[p]);
    double magnitude = fmax(-low, high);
    *amplitude = fmax(*amplitude, fmax((high - low) / 2, MIN_RELATIVE_AMPLITUDE * magnitude));
    s->relative_amplitude = fmin(s->relative_amplitude, *amplitude / magnitude);
}

/* The length scale that derivative k gives is (amplitude / |derivative|)^(1/k), at its extremum over the other axes. */
static void reduce_lengths(const solution_state *s, size_t block, size_t axis, int order)
{
    const discretization *d = s->current;
    const eqf_galerkin_grid *grid = &d->system.quadrature;
    struct eqf_block_jet jet = {.block = block};
    size_t count = grid->axes[axis].count, stride = 1;
    for (size_t a = axis + 1; a <= d->system.dimension; a++)
        stride *= grid->axes[a].count;
    jet.orders.by_axis[axis] = (uint8_t)order;
    eqf_evaluate_block_jet(d->values, &d->system, grid, jet, d->system.full_state);
    for (size_t p = 0; p < count; p++) {
        double maximum = 0, x = grid->axes[axis].coords[p] - s->problem->axes[axis].coords[0];
        if (order > 2 && !(s->problem->period[axis] > 0) &&
            fmin(x, get_axis_length(s->problem, axis) - x) <
                BOUNDARY_MARGIN * d->system.features[axis].lengths[p] / s->solver->resolution)
            continue;
        for (size_t first = p * stride; first < grid->size; first += count * stride)
            for (size_t i = first; i < first + stride; i++)
                maximum = EQF_MAX(maximum, fabs(d->values[i]));
        d->lengths[axis][p] = fmin(d->lengths[axis][p], pow(s->solver->amplitudes[block] / maximum, 1.0 / order));
    }
}

/* Measures the length scales of the integrator's state, and compares them with those of the features. */
static eqf_status check_features(bool *should_resample, solution_state *s)
{
    discretization *d = s->current;
    size_t block_count = s->solver->equations->block_count;
    EQF_TRY(eqf_set_galerkin_state(&d->system, s->elapsed, d->integrator.workspace.state));
    s->relative_amplitude = 1;
    for (size_t b = 0; b < block_count; b++)
        update_amplitude(s, b);
    *should_resample = false;
    for (size_t a = 1; a <= d->system.dimension; a++) {
        const eqf_feature_set *features = &d->system.features[a];
        double length = get_axis_length(s->problem, a), min_ratio = INFINITY;
        double min_length = INFINITY, min_feature_length = INFINITY;
        for (size_t p = 0; p < features->points.count; p++)
            d->lengths[a][p] = MAX_LENGTH * length;
        for (size_t b = 0; b < block_count; b++)
            for (int order = 1; order <= MONITOR_ORDER; order *= 2)
                reduce_lengths(s, b, a, order);
        for (size_t p = 0; p < features->points.count; p++) {
            d->lengths[a][p] = fmax(d->lengths[a][p], MIN_LENGTH * length);
            min_ratio = fmin(min_ratio, d->lengths[a][p] / features->lengths[p]);
            min_length = fmin(min_length, d->lengths[a][p]),
            min_feature_length = fmin(min_feature_length, features->lengths[p]);
        }
        *should_resample |= min_ratio < REFINEMENT_RATIO || min_length > COARSENING_RATIO * min_feature_length;
    }
    return EQF_OK;
}

/* Draws features for the length scales of `previous`, or uniformly if that is NULL. */
static eqf_status create_discretization(discretization *d, const solution_state *s, const discretization *previous)
{
    eqf_adaptive_solver *solver = s->solver;
    const eqf_problem *problem = s->problem;
    eqf_feature_density densities[EQF_MAX_AXES] = {0};
    for (size_t a = 1; a < problem->axis_count; a++) {
        double low = problem->axes[a].coords[0], length = get_axis_length(problem, a);
        eqf_axis points = previous ? previous->system.features[a].points : problem->axes[a];
        EQF_NEW(double, lengths, points.count, &d->arena);
        for (size_t p = 0; p < points.count; p++)
            lengths[p] = previous ? previous->lengths[a][p]
                                  : fmin(MAX_LENGTH, INITIAL_SAMPLE_COUNT / (double)points.count) * length;
        densities[a] = (eqf_feature_density){low,
                                             low + length,
                                             problem->period[a] > 0,
                                             points,
                                             lengths,
                                             solver->resolution,
                                             MAX_FEATURES[problem->axis_count - 1]};
    }
    EQF_TRY(eqf_create_galerkin_system(&d->system, solver->equations, densities, MONITOR_ORDER, solver->generator,
                                       &d->arena));
    EQF_TRY(eqf_add_galerkin_newton_solver(&d->system, &d->arena));
    EQF_TRY(eqf_create_galerkin_grid(&d->output_grid, &d->system, problem->axes, 0, &d->arena));
    EQF_ALLOC(d->values, d->system.quadrature.size, &d->arena);
    for (size_t a = 1; a < problem->axis_count; a++) {
        eqf_matrix modes = d->system.features[a].modes;
        EQF_ALLOC(d->lengths[a], modes.row_count, &d->arena);
        solver->remaining_flops -= RESAMPLING_FLOPS * (double)modes.row_count * pow((double)modes.column_count, 2);
    }
    eqf_integrator_options options = {
        .method = &eqf_esdirk, .time_origin = problem->axes[0].coords[0], .progress = solver->progress};
    return eqf_create_integrator(&d->integrator, &d->system.field, &options, &d->arena);
}

/* Replaces the features, and projects the present state onto them; at the initial time, the initial condition. */
static eqf_status resample_features(solution_state *s)
{
    EQF_SCRATCH(scratch);
    discretization *previous = s->current, *d = &s->storage[previous == s->storage];
    const eqf_state_space_model *dynamics = s->solver->equations->equations->dynamics;
    eqf_release_arena(&d->arena);
    *d = (discretization){0};
    EQF_TRY(create_discretization(d, s, previous));
    eqf_galerkin_grid grid;
    bool has_state = previous && s->elapsed > 0;
    if (has_state)
        EQF_TRY(eqf_create_galerkin_grid(&grid, &previous->system, d->system.quadrature.axes, 0, scratch));
    for (size_t b = 0; b < dynamics->state_count; b++) {
        if (has_state)
            eqf_evaluate_block_jet(d->values, &previous->system, &grid, (struct eqf_block_jet){.block = b},
                                   previous->system.full_state);
        else
            EQF_TRY(eqf_sample_initial_condition(d->values, s->problem, dynamics->states[b].field,
                                                 dynamics->states[b].time_order, d->system.quadrature.axes));
        eqf_project_block(d->integrator.workspace.state, &d->system, b, d->values);
    }
    s->current = d;
    /* The integrator's norm is the mean over the coefficients, and that of the field is their sum. */
    d->integrator.options.tolerance = s->solver->tolerance * s->relative_amplitude / sqrt((double)d->system.block_size);
    eqf_axis times = s->problem->axes[0];
    return eqf_restart_integrator(&d->integrator, s->elapsed, eqf_get_axis_extent(times),
                                  has_state ? previous->integrator.step
                                            : 1e-3 * eqf_get_axis_extent(times) / (double)times.count);
}

static eqf_status advance_solution(solution_state *s, double end)
{
    while (s->elapsed < end) {
        eqf_integrator *integrator = &s->current->integrator;
        const eqf_galerkin_system *system = &s->current->system;
        double cost = integrator->workspace.cost, interval = STEPS_PER_CHECK * integrator->step;
        double next = s->elapsed + 1.5 * interval < end ? s->elapsed + interval : end;
        if (!(s->solver->remaining_flops > 0 && next > s->elapsed))
            return EQF_FAIL(EQF_NUMERICAL,
                            "the random-feature solver reached its limit on work at t = %.6g, with a step of %.2g; the "
                            "solution may blow up or form a discontinuity",
                            integrator->options.time_origin + s->elapsed, integrator->step);
        integrator->options.max_cost = cost + s->solver->remaining_flops / system->rhs_flops;
        eqf_status status = eqf_advance_integrator(integrator, next);
        s->solver->remaining_flops -= (integrator->workspace.cost - cost) * system->rhs_flops;
        EQF_TRY(system->status);
        EQF_TRY(status);
        EQF_TRY(eqf_check_cancellation());
        s->elapsed = next;
        bool should_resample;
        EQF_TRY(check_features(&should_resample, s));
        if (should_resample)
            EQF_TRY(resample_features(s));
    }
    return EQF_OK;
}

static eqf_status store_snapshot(double *const *out, const solution_state *s, size_t time_index)
{
    EQF_SCRATCH(scratch);
    discretization *d = s->current;
    const eqf_galerkin_equations *e = s->solver->equations;
    const eqf_state_space_model *dynamics = e->equations->dynamics;
    size_t offset = time_index * d->output_grid.size, count = 0;
    EQF_TRY(eqf_set_galerkin_state(&d->system, s->elapsed, d->integrator.workspace.state));
    for (size_t b = 0; b < e->block_count; b++)
        if (!dynamics->states[b].time_order)
            eqf_evaluate_block_jet(out[dynamics->states[b].field] + offset, &d->system, &d->output_grid,
                                   (struct eqf_block_jet){.block = b}, d->system.full_state);
    EQF_NEW(double *, closed_forms, e->output_count, scratch);
    for (size_t f = 0; f < dynamics->signature.variables.field_count; f++)
        if (dynamics->equations[f].closed_form)
            closed_forms[count++] = out[f] + offset;
    if (!count)
        return EQF_OK;
    EQF_TRY(eqf_evaluate_galerkin_symbols(&d->output_grid, &d->system));
    return eqf_evaluate_expressions(closed_forms, e->expressions + e->block_count, count, e->symbols,
                                    d->output_grid.operands, d->output_grid.size);
}

static eqf_status run_solution(double *const *out, solution_state *s)
{
    eqf_axis times = s->problem->axes[0];
    bool should_resample = true;
    for (size_t k = 0; k < MAX_INITIAL_RESAMPLINGS && should_resample; k++) {
        EQF_TRY(resample_features(s));
        EQF_TRY(check_features(&should_resample, s));
        should_resample |= !k;
    }
    for (size_t i = 0; i < times.count; i++) {
        EQF_TRY(advance_solution(s, times.coords[i] - times.coords[0]));
        EQF_TRY(store_snapshot(out, s, i));
    }
    return EQF_OK;
}

eqf_status eqf_compute_adaptive_solution(double *const *out, eqf_adaptive_solver *solver)
{
    solution_state s = {solver, solver->equations->problem, .relative_amplitude = 1};
    eqf_status status = run_solution(out, &s);
    for (size_t k = 0; k < EQF_COUNT(s.storage); k++)
        eqf_release_arena(&s.storage[k].arena);
    return status;
}
