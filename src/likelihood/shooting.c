/* Evaluation of the shooting likelihood. An adaptive integration chooses each segment's steps, and the solution and all
 * its finite-difference perturbations repeat them, in batches of SIMD lanes. */
#include "likelihood/shooting.h"

/* The tolerance of Newton's method in the repeated steps. */
static const double NEWTON_TOLERANCE = 1e-8;
/* The increments are enlarged by this factor to dominate the error of Newton's method. */
static const double INCREMENT_FACTOR = 300;
/* The relative change of a parameter that invalidates the cached sensitivities. */
static const double MAX_CACHED_CHANGE = 0.02;
/* Relative to the diagonal, above the rounding error: a hidden field has local values that no sensor determines. */
static const double ELIMINATION_RIDGE = 1e-11;
/* A solution this far from the data has diverged, and is not worth differentiating. */
static const double MAX_RELATIVE_RESIDUAL = 1e3;
/* The limit on right-hand side evaluations per sample interval, and in addition per segment. */
static const double MAX_SAMPLE_COST = 500, MAX_SEGMENT_COST = 2e4;

typedef struct {
    double t;
    bool is_implicit;
} recorded_step;

typedef struct {
    const eqf_shooting_problem *shooting;
    eqf_shooting_segment *segment;
    double *values, *increments; /* the shared values, then the segment's */
    eqf_matrix block;
    eqf_integrator integrator, batch_integrator;
    size_t next_row; /* of the sensitivities: those before it are up to date */
    recorded_step *steps;
    size_t step_count, *first_steps; /* [time] */
    double *states;                  /* [time][entry], unperturbed */
    double *snapshot, *mesh_values;  /* the first has capacity for all lanes */
    eqf_arena arena;
} segment_task;

double eqf_get_shooting_residual(double *root_weight, const eqf_shooting_problem *shooting,
                                 const eqf_shooting_segment *segment, size_t prediction_index)
{
    size_t size = segment->problem.snapshot_size, snapshot = prediction_index / size;
    size_t column = shooting->outputs[snapshot % shooting->output_count].column;
    size_t sample = (segment->first + snapshot / shooting->output_count) * size + prediction_index % size;
    *root_weight = sqrt(eqf_get_weight(segment->run, column, sample));
    return *root_weight * (segment->predictions[prediction_index] - segment->run->values[column][sample]);
}

eqf_status eqf_collect_shooting_residuals(double **out, size_t *count, const eqf_shooting_problem *problem,
                                          size_t output, size_t parameter, eqf_arena *arena)
{
    *out = NULL, *count = 0;
    for (const eqf_shooting_segment *s = problem->segments; s < problem->segments + problem->layout.group_count; s++)
        for (size_t sensor = 0, size = s->problem.snapshot_size; sensor < size; sensor++)
            for (size_t i = 0; eqf_is_interior_point(&s->problem, sensor) && i < s->problem.axes[0].count; i++) {
                size_t index = (i * problem->output_count + output) * size + sensor;
                double root_weight, residual = eqf_get_shooting_residual(&root_weight, problem, s, index);
                residual *= parameter < SIZE_MAX ? root_weight * EQF_AT(s->sensitivities, parameter, index) : 1;
                EQF_PUSH(*out, *count, arena, root_weight > 0 ? residual : NAN);
            }
    return EQF_OK;
}

eqf_status eqf_reduce_shooting_information(eqf_matrix *out, eqf_information *information, eqf_arena *arena)
{
    size_t count = information->layout.shared_count;
    EQF_TRY(eqf_create_matrix(out, count + 1, count + 1, arena));
    eqf_eliminate_local_parameters(information, ELIMINATION_RIDGE);
    for (size_t group = 0; group < information->layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(information, group);
        size_t last = block.column_count - 1;
        for (size_t j = 0; j < count; j++) {
            eqf_add_scaled(eqf_get_row(*out, j), 1, eqf_get_row(block, j), count);
            EQF_AT(*out, count, j) = EQF_AT(*out, j, count) += EQF_AT(block, j, last);
        }
        EQF_AT(*out, count, count) += EQF_AT(block, last, last);
    }
    return EQF_OK;
}

static void set_boundary_values(segment_task *task, eqf_tabulated_field *table, const double *values)
{
    const eqf_shooting_segment *segment = task->segment;
    table->times = segment->nodes;
    memset(task->snapshot, 0, segment->problem.snapshot_size * sizeof *task->snapshot);
    for (size_t node = 0; node < segment->nodes.count; node++) {
        for (size_t k = 0; k < segment->outer_sensor_count; k++)
            task->snapshot[segment->outer_sensors[k]] = *values++;
        eqf_interpolate_to_mesh(task->mesh_values, &segment->scheme.mesh, task->snapshot);
        for (size_t k = 0; k < table->count; k++)
            table->values[node * table->count + k] = task->mesh_values[table->points[k]];
    }
}

static eqf_status set_initial_formula(double *out, const eqf_shooting_segment *segment, const eqf_expr *formula)
{
    EQF_SCRATCH(scratch);
    const eqf_state_space_model *system = &segment->system;
    eqf_axis axes[EQF_MAX_AXES] = {{segment->problem.axes[0].coords, 1}};
    for (size_t a = 1; a < segment->problem.axis_count; a++)
        axes[a] = segment->scheme.mesh.axes[a].points;
    return eqf_tabulate_formula(
        out, eqf_bind_parameters(formula, system->parameters, system->parameter_names.count, scratch),
        &system->signature.variables, axes, scratch);
}

/* Applies task->values to the scalar scheme, and sets the state of task->integrator to that at time index `first`. */
static eqf_status apply_values(segment_task *task, size_t first)
{
    eqf_shooting_segment *segment = task->segment;
    eqf_semidiscretization *scheme = &segment->scheme;
    size_t parameter_count = task->shooting->layout.shared_count;
    const double *profiles = task->values + parameter_count;
    double *state = task->integrator.workspace.state;
    for (size_t j = 0; j < parameter_count; j++)
        segment->system.parameters[j].value = task->values[j];
    for (size_t k = 0; k < scheme->block_count; k++) {
        const double *boundaries =
            task->values + eqf_get_first_boundary_row(task->shooting, segment, scheme->blocks[k].field);
        if (task->shooting->has_boundaries[scheme->blocks[k].field])
            set_boundary_values(task, &scheme->blocks[k].boundary.measured_layers, boundaries);
        if (segment->system.states[k].initial && !segment->first)
            EQF_TRY(set_initial_formula(state + k * scheme->mesh.size, segment, segment->system.states[k].initial));
        else
            eqf_interpolate_to_mesh(state + k * scheme->mesh.size, &segment->profile_mesh,
                                    profiles + k * segment->profile_size);
    }
    if (first)
        memcpy(state, task->states + first * scheme->field.size, scheme->field.size * sizeof *state);
    return EQF_OK;
}

static eqf_status restart_integrator(eqf_integrator *integrator, const eqf_shooting_segment *segment, size_t first)
{
    double span = eqf_get_axis_extent(segment->problem.axes[0]);
    return eqf_restart_integrator(integrator, segment->elapsed[first], span,
                                  0.1 * span / (double)segment->problem.axes[0].count);
}

static eqf_status record_step(void *context, double t, const double *state, const double *rhs)
{
    segment_task *task = context;
    (void)state, (void)rhs;
    EQF_PUSH(task->steps, task->step_count, &task->arena, (recorded_step){t, eqf_is_implicit(task->integrator.method)});
    return EQF_OK;
}

/* Lane 0 is unperturbed, and each other lane perturbs the value of one row of the sensitivities. */
typedef struct {
    size_t rows[EQF_BATCH_LANE_COUNT], lane_count;
    size_t first_sample; /* no lane differs from lane 0 up to this time index */
    bool is_first;       /* it also gives the predictions and the states */
} perturbation_batch;

static void store_outputs(const segment_task *task, const perturbation_batch *batch, size_t time_index)
{
    eqf_shooting_segment *segment = task->segment;
    eqf_semidiscretization *scheme = &segment->batch.scheme;
    size_t size = segment->problem.snapshot_size, index = time_index * task->shooting->output_count * size;
    eqf_evaluate_scheme_diagnostics(scheme, segment->elapsed[time_index], task->batch_integrator.workspace.state);
    for (size_t j = 0; j < task->shooting->output_count; j++) {
        size_t field = task->shooting->outputs[j].field, block = 0, diagnostic = 0;
        while (block < scheme->block_count && scheme->blocks[block].field != field)
            block++;
        for (size_t f = 0; f < field; f++)
            diagnostic += scheme->dynamics->equations[f].closed_form != NULL;
        eqf_interpolate_to_samples(task->snapshot, &scheme->mesh,
                                   block < scheme->block_count ? scheme->full_state + block * scheme->mesh.size
                                                               : scheme->diagnostics.outputs[diagnostic]);
        if (batch->is_first)
            eqf_extract_lane(segment->predictions + index, task->snapshot, size, 0);
        for (size_t lane = 1; lane < batch->lane_count; lane++) {
            double inverse_increment = 1 / (INCREMENT_FACTOR * task->increments[batch->rows[lane]]);
            for (size_t i = 0; i < size; i++) {
                const double *lanes = task->snapshot + i * EQF_BATCH_LANE_COUNT;
                EQF_AT(segment->sensitivities, batch->rows[lane], index + i) =
                    (lanes[lane] - lanes[0]) * inverse_increment;
            }
        }
        index += size;
    }
}

/* Takes the next rows that need an update. The parameters' sensitivities always do. Those of a measured field's local
 * values are most of the work and change little, since the solution stays near the data, so they are cached. */
static void select_batch(perturbation_batch *out, segment_task *task)
{
    const eqf_shooting_segment *segment = task->segment;
    size_t shared_count = task->shooting->layout.shared_count;
    *out = (perturbation_batch){
        .lane_count = 1, .first_sample = task->next_row ? SIZE_MAX : 0, .is_first = !task->next_row};
    for (; task->next_row < segment->sensitivities.row_count && out->lane_count < EQF_BATCH_LANE_COUNT;
         task->next_row++) {
        size_t row = task->next_row;
        if (task->increments[row] == 0 || segment->is_cached[row])
            continue;
        const eqf_local_value *local =
            row < shared_count ? &(eqf_local_value){0} : &segment->locals[row - shared_count];
        out->rows[out->lane_count++] = row, out->first_sample = EQF_MIN(out->first_sample, local->first_sample);
    }
}

/* Repeats the recorded steps for all lanes. */
static eqf_status run_batch(segment_task *task, const perturbation_batch *batch)
{
    eqf_shooting_segment *segment = task->segment;
    eqf_integrator *integrator = &task->batch_integrator;
    size_t size = segment->scheme.field.size, shared_count = task->shooting->layout.shared_count;
    for (size_t lane = EQF_BATCH_LANE_COUNT; lane-- > 0;) { /* the scalar scheme ends unperturbed */
        bool is_perturbed = lane && lane < batch->lane_count;
        double *value = &task->values[batch->rows[lane]], saved_value = *value;
        *value += is_perturbed ? INCREMENT_FACTOR * task->increments[batch->rows[lane]] : 0;
        EQF_TRY(apply_values(task, batch->first_sample));
        *value = saved_value;
        eqf_load_batch_lane(&segment->batch, integrator->workspace.state, task->integrator.workspace.state, lane);
    }
    EQF_TRY(restart_integrator(integrator, segment, batch->first_sample));
    for (size_t i = batch->first_sample, step = task->first_steps[i]; i < segment->problem.axes[0].count; i++) {
        for (; step < task->first_steps[i]; step++) {
            /* Adaptive explicit steps straddle the stability limit, where perturbations grow, so they are halved. */
            integrator->method = task->steps[step].is_implicit ? &eqf_esdirk : &eqf_rk4;
            integrator->options.substep_count = task->steps[step].is_implicit ? 1 : 2;
            EQF_TRY(eqf_advance_integrator(integrator, step + 1 < task->first_steps[i] ? task->steps[step + 1].t
                                                                                       : segment->elapsed[i]));
        }
        if (batch->is_first)
            eqf_extract_lane(task->states + i * size, integrator->workspace.state, size, 0);
        store_outputs(task, batch, i);
    }
    for (const size_t *row = batch->rows + 1; row < batch->rows + batch->lane_count; row++)
        segment->is_cached[*row] = *row >= shared_count && segment->locals[*row - shared_count].precision > 0;
    return EQF_OK;
}

/* Clears the cache once a parameter has moved. */
static void update_cache(const segment_task *task)
{
    eqf_shooting_segment *segment = task->segment;
    size_t shared_count = task->shooting->layout.shared_count;
    for (size_t j = 0; j < shared_count; j++)
        if (!(fabs(task->values[j] - segment->cached_parameters[j]) <= MAX_CACHED_CHANGE * fabs(task->values[j]))) {
            memcpy(segment->cached_parameters, task->values, shared_count * sizeof(double));
            memset(segment->is_cached, 0, segment->sensitivities.row_count * sizeof(bool));
        }
}

void eqf_share_local_sensitivities(eqf_shooting_segment *segment, const eqf_shooting_segment *source,
                                   const double *parameters)
{
    size_t count = segment->local_count, shared_count = segment->sensitivities.row_count - count;
    if (source->local_count != count)
        return;
    memcpy(eqf_get_row(segment->sensitivities, shared_count),
           eqf_get_row(source->sensitivities, source->sensitivities.row_count - count),
           count * source->sensitivities.column_count * sizeof(double));
    memcpy(segment->cached_parameters, parameters, shared_count * sizeof(double));
    memset(segment->is_cached + shared_count, true, count);
}

/* Chooses the steps, and runs the first batch. */
static eqf_status solve_segment(void *context, size_t index)
{
    segment_task *task = (segment_task *)context + index;
    eqf_shooting_segment *segment = task->segment;
    size_t time_count = segment->problem.axes[0].count;
    eqf_integrator_options options = {NEWTON_TOLERANCE, .time_origin = segment->problem.axes[0].coords[0]};
    EQF_TRY(eqf_create_integrator(&task->batch_integrator, &segment->batch.scheme.field, &options, &task->arena));
    options.tolerance = EQF_SHOOTING_TOLERANCE,
    options.max_cost = MAX_SEGMENT_COST + MAX_SAMPLE_COST * (double)time_count;
    options.record_step = record_step, options.context = task;
    EQF_TRY(eqf_create_integrator(&task->integrator, &segment->scheme.field, &options, &task->arena));
    EQF_ALLOC(task->first_steps, time_count, &task->arena);
    EQF_ALLOC(task->states, time_count * segment->scheme.field.size, &task->arena);
    EQF_ALLOC(task->snapshot, segment->batch.problem.snapshot_size, &task->arena);
    EQF_ALLOC(task->mesh_values, segment->scheme.mesh.size, &task->arena);
    EQF_TRY(apply_values(task, 0));
    EQF_TRY(restart_integrator(&task->integrator, segment, 0));
    memcpy(segment->scheme.initial_state, task->integrator.workspace.state,
           segment->scheme.field.size * sizeof(double));
    for (size_t i = 1; i < time_count; i++) {
        EQF_TRY(eqf_advance_integrator(&task->integrator, segment->elapsed[i]));
        task->first_steps[i] = task->step_count;
    }
    perturbation_batch batch;
    update_cache(task);
    select_batch(&batch, task);
    return run_batch(task, &batch);
}

static eqf_status update_sensitivities(segment_task *task)
{
    perturbation_batch batch;
    for (select_batch(&batch, task); batch.lane_count > 1; select_batch(&batch, task))
        EQF_TRY(run_batch(task, &batch));
    return EQF_OK;
}

/* The block is the Gram matrix of the whitened sensitivities and residuals, plus the prior of the local values. */
static eqf_status compute_information_block(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    segment_task *task = (segment_task *)context + index;
    const eqf_shooting_problem *shooting = task->shooting;
    const eqf_shooting_segment *segment = task->segment;
    size_t count = segment->sensitivities.column_count, size = segment->problem.snapshot_size;
    size_t shared_count = shooting->layout.shared_count, last = task->block.row_count - 1;
    EQF_TRY(update_sensitivities(task));
    EQF_NEW_MATRIX(rows, last + 1, count, scratch);
    EQF_NEW(double, factors, count, scratch);
    for (size_t i = 0; i < count; i++) {
        const eqf_shooting_output *output = &shooting->outputs[i / size % shooting->output_count];
        double stddev =
            sqrt(eqf_is_interior_point(&segment->problem, i % size) ? output->variance : output->outer_variance);
        EQF_AT(rows, last, i) = eqf_get_shooting_residual(&factors[i], shooting, segment, i) / stddev;
        factors[i] /= stddev;
    }
    for (size_t j = 0; j < segment->sensitivities.row_count; j++)
        if (task->increments[j] != 0)
            eqf_multiply_elementwise(eqf_get_row(rows, j), eqf_get_row(segment->sensitivities, j), factors, count);
    eqf_compute_gram(task->block, rows, EQF_NO_TRANSPOSE, 0);
    for (size_t j = shared_count; j < segment->sensitivities.row_count; j++) {
        const eqf_local_value *local = &segment->locals[j - shared_count];
        double precision = task->increments[j] != 0 ? local->precision : 0;
        EQF_AT(task->block, j, j) += precision;
        EQF_AT(task->block, j, last) += precision * (task->values[j] - local->mean);
    }
    return EQF_OK;
}

/* Minimizes one output's deviance over its variance. The free values absorb part of the noise, so they are subtracted
 * from the degrees of freedom. Indices are 0 for the inner sensors and 1 for the outer. */
static double estimate_variance(eqf_shooting_problem *shooting, size_t index, const double *free_counts)
{
    eqf_shooting_output *output = &shooting->outputs[index];
    const eqf_field *field = &shooting->data->fields[output->column];
    double sums[2] = {0}, freedoms[2] = {0}, root_weight, min_deviance = INFINITY;
    for (const eqf_shooting_segment *s = shooting->segments; s < shooting->segments + shooting->layout.group_count; s++)
        for (size_t i = 0; i < s->sensitivities.column_count; i++)
            if (i / s->problem.snapshot_size % shooting->output_count == index) {
                bool is_outer = !eqf_is_interior_point(&s->problem, i % s->problem.snapshot_size);
                sums[is_outer] += pow(eqf_get_shooting_residual(&root_weight, shooting, s, i), 2);
                freedoms[is_outer] += root_weight > 0;
            }
    freedoms[0] = fmax(freedoms[0] - free_counts[0] / (double)shooting->output_count, 1 + freedoms[0] / 2);
    freedoms[1] = fmax(freedoms[1] - free_counts[1] / (double)shooting->output_count, 0);
    double floor = eqf_get_min_shooting_variance(field), noise = fmax(pow(eqf_get_noise_scale(field), 2), floor);
    double candidates[] = {fmin(fmax((sums[0] + sums[1]) / (freedoms[0] + freedoms[1]), floor), noise),
                           fmax(sums[0] / freedoms[0], noise)};
    for (size_t k = 0; k < EQF_COUNT(candidates); k++) {
        double variances[] = {candidates[k], fmin(candidates[k], noise)}, deviance = 0;
        for (size_t side = 0; side < 2; side++)
            deviance += sums[side] / variances[side] + freedoms[side] * log(2 * M_PI * variances[side]);
        if (deviance < min_deviance)
            min_deviance = deviance, output->variance = variances[0], output->outer_variance = variances[1];
    }
    return min_deviance;
}

static eqf_status evaluate_shooting(void *context, eqf_information *out, const double *values, const double *increments)
{
    EQF_SCRATCH(scratch);
    eqf_shooting_problem *shooting = context;
    eqf_parameter_layout layout = shooting->layout;
    size_t size = layout.shared_count + layout.local_count;
    double free_counts[2] = {0};
    EQF_NEW(segment_task, tasks, layout.group_count, scratch);
    for (size_t group = 0; group < layout.group_count; group++) {
        segment_task *task = &tasks[group];
        *task = (segment_task){shooting, &shooting->segments[group], .block = eqf_get_information_block(out, group)};
        EQF_ALLOC(task->values, size, scratch);
        EQF_ALLOC(task->increments, size, scratch);
        for (size_t j = 0; j < size; j++) {
            task->values[j] = values[eqf_get_parameter_index(layout, group, j)];
            task->increments[j] = increments[eqf_get_parameter_index(layout, group, j)];
        }
        for (size_t i = 0; i < task->segment->local_count; i++) {
            const eqf_local_value *local = &task->segment->locals[i];
            out->cost += local->precision * pow(task->values[layout.shared_count + i] - local->mean, 2);
            free_counts[local->is_boundary] += local->is_free && !local->is_overwritten;
        }
    }
    eqf_status status = eqf_run_parallel(layout.group_count, solve_segment, tasks);
    for (size_t j = 0; status == EQF_OK && j < shooting->output_count; j++) {
        const eqf_field *field = &shooting->data->fields[shooting->outputs[j].column];
        out->cost += estimate_variance(shooting, j, free_counts);
        if (sqrt(shooting->outputs[j].variance) > MAX_RELATIVE_RESIDUAL * hypot(field->mean, field->stddev))
            status = EQF_FAIL(EQF_NUMERICAL, "the simulation of %s diverges from the data", field->column);
    }
    if (status == EQF_OK)
        status = eqf_run_parallel(layout.group_count, compute_information_block, tasks);
    for (size_t group = 0; group < layout.group_count; group++)
        eqf_release_arena(&tasks[group].arena);
    return status;
}

const eqf_likelihood_ops eqf_shooting_likelihood = {.name = "shooting", .evaluate = evaluate_shooting};
