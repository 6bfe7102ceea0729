/* The segments, local values and meshes of a shooting problem. */
#include "likelihood/shooting.h"

enum { MAX_NODE_COUNT = 40, MAX_LOCAL_COUNT = 2500 };
/* Mallows' Cp of a series that is resolved is 1 per sample, plus the nodes per sample. */
static const double MAX_SCORE_PER_SAMPLE = 2;
/* The points of an initial profile along each axis, by the number of axes including time. */
static const size_t MIN_PROFILE_POINTS[] = {0, 0, 13, 5, 5}, MAX_PROFILE_POINTS[] = {0, 0, 33, 9, 5};

static size_t get_node_sample(size_t node, size_t node_count, size_t time_count)
{
    return node ? (node * (time_count - 1) + (node_count - 1) / 2) / (node_count - 1) : 0;
}

/* Least-squares fit of the outer sensors' series at `count` nodes, into fitted[output][sensor][node]. */
static eqf_status fit_boundary_series(double *score, double *fitted, eqf_shooting_segment *segment, size_t count,
                                      const eqf_shooting_problem *shooting)
{
    EQF_SCRATCH(scratch);
    size_t time_count = segment->problem.axes[0].count, size = segment->problem.snapshot_size;
    for (size_t k = 0; k < count; k++)
        ((double *)segment->nodes.coords)[k] = segment->elapsed[get_node_sample(k, count, time_count)];
    segment->nodes.count = count;
    EQF_NEW(eqf_stencil, stencils, time_count, scratch);
    EQF_NEW_MATRIX(gram, count, count, scratch);
    for (eqf_stencil *s = stencils; s < stencils + time_count; s++) {
        eqf_compute_stencil(s, segment->nodes, 0, segment->elapsed[s - stencils], 0, EQF_TIME_STENCIL_WIDTH);
        for (size_t k = 0; k < s->count; k++)
            eqf_add_scaled(&EQF_AT(gram, s->index[k], s->index[0]), s->weights[k], s->weights, s->count);
    }
    if (!eqf_factorize_cholesky(gram))
        return EQF_FAIL(EQF_NUMERICAL, "the %zu sample times are too uneven to interpolate", time_count);
    *score = 0;
    for (size_t line = 0; line < shooting->output_count * segment->outer_sensor_count; line++, fitted += count) {
        size_t column = shooting->outputs[line / segment->outer_sensor_count].column;
        const double *series = segment->run->values[column] + segment->first * size +
                               segment->outer_sensors[line % segment->outer_sensor_count];
        memset(fitted, 0, count * sizeof *fitted);
        for (size_t i = 0; i < time_count; i++)
            eqf_add_scaled(fitted + stencils[i].index[0], series[i * size], stencils[i].weights, stencils[i].count);
        eqf_solve_cholesky(gram, fitted);
        /* Mallows' Cp. */
        double noise = eqf_get_noise_scale(&shooting->data->fields[column]);
        for (size_t i = 0; noise > 0 && i < time_count; i++)
            *score += pow((eqf_apply_stencil(&stencils[i], fitted, 1) - series[i * size]) / noise, 2);
        *score += 2 * (double)count;
    }
    return EQF_OK;
}

static eqf_status describe_grid(eqf_shooting_segment *segment, const eqf_shooting_problem *shooting, size_t time_count,
                                eqf_arena *arena)
{
    const eqf_dataset *data = shooting->data;
    eqf_problem *problem = &segment->problem;
    *problem = (eqf_problem){shooting->system->signature, data->axis_count,
                             .snapshot_size = eqf_get_snapshot_size(segment->run)};
    problem->axes[0] = (eqf_axis){segment->run->axes[0].coords + segment->first, time_count};
    segment->profile_size = 1;
    for (size_t a = 1; a < data->axis_count; a++) {
        eqf_axis sensors = segment->profile_axes[a] = problem->axes[a] = segment->run->axes[a];
        problem->boundary_width[a] = problem->signature.boundary_width[a];
        if (sensors.count <= 2 * problem->boundary_width[a])
            return EQF_FAIL(EQF_BAD_INPUT, "%s has %zu values, which leaves no interior point between the boundaries",
                            data->axis_columns[a], sensors.count);
        size_t count = EQF_MIN(EQF_MAX(2 * sensors.count - 1, MIN_PROFILE_POINTS[data->axis_count]),
                               MAX_PROFILE_POINTS[data->axis_count]);
        EQF_NEW(double, points, count, arena);
        for (size_t i = 0; i < count; i++)
            points[i] = sensors.coords[0] + eqf_get_axis_extent(sensors) * (double)i / (double)(count - 1);
        if (problem->boundary_width[a])
            segment->profile_axes[a] = (eqf_axis){points, count};
        segment->profile_size *= segment->profile_axes[a].count;
    }
    for (size_t i = 0; i < problem->snapshot_size; i++)
        if (!eqf_is_interior_point(problem, i))
            EQF_PUSH(segment->outer_sensors, segment->outer_sensor_count, arena, i);
    EQF_NEW(double, elapsed, time_count + MAX_NODE_COUNT, arena);
    for (size_t i = 0; i < time_count; i++)
        elapsed[i] = problem->axes[0].coords[i] - problem->axes[0].coords[0];
    segment->elapsed = elapsed, segment->nodes.coords = elapsed + time_count;
    return EQF_OK;
}

static eqf_status describe_fields(eqf_shooting_segment *segment, const eqf_shooting_problem *shooting, eqf_arena *arena)
{
    eqf_problem *problem = &segment->problem;
    EQF_ALLOC(problem->fields, problem->signature.variables.field_count, arena);
    EQF_NEW(double, zeros, problem->axes[0].count * problem->snapshot_size, arena);
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        eqf_problem_field *field = &problem->fields[f];
        size_t column = eqf_find_measured_field(&problem->signature, f, shooting->data);
        double *values = column < shooting->data->field_count
                             ? segment->run->values[column] + segment->first * problem->snapshot_size
                             : zeros;
        for (size_t order = 0; order < EQF_MAX_TIME_ORDER; order++)
            field->initial[order] = order ? zeros : values;
        if (shooting->has_boundaries[f] || (problem->signature.orders[f] == EQF_EXOGENOUS && values != zeros))
            field->values = values;
        for (size_t a = 1; a < problem->axis_count; a++)
            field->boundaries[a][0].kind = field->boundaries[a][1].kind = EQF_MEASURED;
    }
    return EQF_OK;
}

static size_t find_output(const eqf_shooting_problem *shooting, size_t field)
{
    size_t j = 0;
    while (j < shooting->output_count && shooting->outputs[j].field != field)
        j++;
    return j;
}

static double get_precision(const eqf_shooting_problem *shooting, size_t field)
{
    size_t j = find_output(shooting, field);
    double stddev = j < shooting->output_count ? shooting->data->fields[shooting->outputs[j].column].stddev : 0;
    return stddev > 0 ? 1 / (stddev * stddev) : 0;
}

static eqf_status list_local_values(eqf_shooting_segment *segment, const eqf_shooting_problem *shooting,
                                    const double *fitted, double frequency, eqf_arena *arena)
{
    const eqf_state_space_model *system = shooting->system;
    const eqf_problem *problem = &segment->problem;
    size_t node_count = segment->nodes.count, sensor_count = segment->outer_sensor_count;
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        for (size_t i = 0; i < segment->profile_size; i++) {
            double point[EQF_MAX_AXES] = {0};
            bool is_edge = false;
            for (size_t a = problem->axis_count, quotient = i; a-- > 1; quotient /= segment->profile_axes[a].count) {
                eqf_axis axis = segment->profile_axes[a];
                point[a] = axis.coords[quotient % axis.count];
                is_edge |= problem->boundary_width[a] && (quotient + 1) % axis.count < 2;
            }
            EQF_PUSH(segment->locals, segment->local_count, arena,
                     (eqf_local_value){
                         state->field, state->time_order,
                         .is_free = !state->is_algebraic && !(state->initial && !segment->first),
                         .is_overwritten = is_edge && shooting->has_boundaries[state->field],
                         .mean = eqf_interpolate_initial_condition(problem, state->field, state->time_order, point),
                         .precision = get_precision(shooting, state->field) / pow(frequency, 2 * state->time_order)});
        }
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        for (size_t i = 0; shooting->has_boundaries[f] && i < node_count * sensor_count; i++) {
            size_t node = i / sensor_count, j = find_output(shooting, f);
            size_t first_node = node < EQF_TIME_STENCIL_WIDTH ? 0 : node - EQF_TIME_STENCIL_WIDTH / 2 - 1;
            EQF_PUSH(segment->locals, segment->local_count, arena,
                     (eqf_local_value){f, .is_boundary = true, .is_free = true,
                                       .first_sample = get_node_sample(first_node, node_count, problem->axes[0].count),
                                       .mean = j < shooting->output_count
                                                   ? fitted[(j * sensor_count + i % sensor_count) * node_count + node]
                                                   : 0,
                                       .precision = get_precision(shooting, f)});
        }
    if (segment->local_count > MAX_LOCAL_COUNT)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "shooting would estimate %zu initial and boundary values, and the limit is %d; use fewer "
                        "positions",
                        segment->local_count, MAX_LOCAL_COUNT);
    return EQF_OK;
}

/* Selects the node count of a time range, and bisects the range if no count resolves it. */
static eqf_status add_segments(eqf_shooting_problem *shooting, const eqf_run *run, size_t first, size_t time_count,
                               double frequency, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_shooting_segment segment = {run, first, .system = *shooting->system};
    EQF_TRY(describe_grid(&segment, shooting, time_count, arena));
    EQF_NEW(double, fitted, shooting->output_count *segment.outer_sensor_count *MAX_NODE_COUNT, scratch);
    size_t max_count = EQF_MIN(time_count, MAX_NODE_COUNT), best_count = max_count;
    double score, best_score = INFINITY;
    for (size_t count = max_count; count >= EQF_TIME_STENCIL_WIDTH; count -= 1 + count / 8) {
        EQF_TRY(fit_boundary_series(&score, fitted, &segment, count, shooting));
        if (score < best_score)
            best_score = score, best_count = count;
    }
    double sample_count = (double)(time_count * shooting->output_count * segment.outer_sensor_count);
    if (max_count < time_count && (best_count == max_count || best_score > MAX_SCORE_PER_SAMPLE * sample_count)) {
        EQF_TRY(add_segments(shooting, run, first, time_count / 2, frequency, arena));
        return add_segments(shooting, run, first + time_count / 2, time_count - time_count / 2, frequency, arena);
    }
    EQF_TRY(fit_boundary_series(&score, fitted, &segment, best_count, shooting));
    EQF_TRY(describe_fields(&segment, shooting, arena));
    EQF_TRY(list_local_values(&segment, shooting, fitted, frequency, arena));
    size_t shared_count = shooting->layout.shared_count,
           prediction_count = time_count * shooting->output_count * segment.problem.snapshot_size;
    EQF_CLONE(segment.system.parameters, segment.system.parameters, shared_count, arena);
    EQF_ALLOC(segment.predictions, prediction_count, arena);
    EQF_TRY(eqf_create_matrix(&segment.sensitivities, shared_count + segment.local_count, prediction_count, arena));
    EQF_ALLOC(segment.cached_parameters, shared_count, arena);
    shooting->layout.local_count = EQF_MAX(shooting->layout.local_count, segment.local_count);
    EQF_PUSH(shooting->segments, shooting->layout.group_count, arena, segment);
    return EQF_OK;
}

/* The root mean square rate of a field over its standard deviation, without the part that is noise. The correlation
 * time is longer where slow modes carry the variance. */
static double measure_frequency(const eqf_dataset *data, size_t column)
{
    const eqf_field *field = &data->fields[column];
    double sum_squares = 0, sum_squared_steps = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t size = eqf_get_snapshot_size(run), i = size; i < run->size; i++) {
            sum_squares +=
                pow(run->values[column][i] - run->values[column][i - size], 2) - 2 * pow(field->noise.sigma, 2);
            sum_squared_steps += pow(run->axes[0].coords[i / size] - run->axes[0].coords[i / size - 1], 2);
        }
    return sum_squares > 0 ? sqrt(sum_squares / sum_squared_steps) / eqf_get_variation(field) : 0;
}

bool eqf_has_hidden_field(const eqf_state_space_model *system, const eqf_dataset *data)
{
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        if (system->signature.orders[f] > 0 &&
            eqf_find_measured_field(&system->signature, f, data) == data->field_count)
            return true;
    return false;
}

eqf_status eqf_create_shooting_problem(eqf_shooting_problem *out, const eqf_state_space_model *system,
                                       const eqf_dataset *data, double frequency, eqf_arena *arena)
{
    const eqf_signature *signature = &system->signature;
    EQF_TRY(eqf_require_differential_equations(system, EQF_MAX_TIME_ORDER, "the fit of a PDE"));
    *out = (eqf_shooting_problem){system, data, .layout = {system->parameter_names.count}};
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t column = eqf_find_measured_field(signature, f, data);
        if (column < data->field_count && signature->orders[f] != EQF_EXOGENOUS)
            EQF_PUSH(out->outputs, out->output_count, arena, (eqf_shooting_output){f, .column = column});
    }
    if (!out->output_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the data has no column %s; its fields are %s", signature->variables.fields[0],
                        eqf_join_strings(data->variables.fields, data->field_count, ", ", arena));
    for (size_t j = 0; j < out->output_count; j++)
        frequency = fmax(frequency, measure_frequency(data, out->outputs[j].column));
    eqf_strings symbols = {0};
    eqf_jet jet;
    EQF_ALLOC(out->has_boundaries, signature->variables.field_count, arena);
    for (size_t k = 0; k < system->state_count; k++)
        EQF_TRY(eqf_collect_symbols(&symbols, system->states[k].rhs, arena));
    for (size_t i = 0; i < symbols.count; i++)
        if (eqf_parse_jet(&jet, symbols.items[i], &signature->variables) &&
            signature->orders[jet.field] != EQF_EXOGENOUS)
            out->has_boundaries[jet.field] |= eqf_get_total_order(jet.orders) > jet.orders.by_axis[0];
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        EQF_TRY(add_segments(out, run, 0, run->axes[0].count, frequency, arena));
    return EQF_OK;
}

eqf_status eqf_discretize_shooting_problem(eqf_shooting_problem *shooting, const double *values, double refinement,
                                           eqf_arena *arena)
{
    for (eqf_shooting_segment *s = shooting->segments; s < shooting->segments + shooting->layout.group_count; s++) {
        s->resolution = (eqf_resolution){.has_narrow_stencils = true};
        for (size_t a = 1; a < s->problem.axis_count; a++)
            s->resolution.refinement[a] = refinement * fmax((double)s->profile_axes[a].count - 1, 16) /
                                          fmax((double)s->problem.axes[a].count - 1, 1);
        for (size_t j = 0; j < shooting->layout.shared_count; j++)
            s->system.parameters[j].value = values[j];
        EQF_TRY(eqf_create_semidiscretization(&s->scheme, &s->system, &s->problem, &s->resolution, arena));
        EQF_TRY(eqf_create_lane_batch(&s->batch, &s->scheme, &s->resolution, arena));
        EQF_ALLOC(s->is_cached, s->sensitivities.row_count, arena);
        s->profile_mesh = s->scheme.mesh;
        for (size_t a = 1; a < s->problem.axis_count; a++) {
            eqf_mesh_axis *axis = &s->profile_mesh.axes[a];
            axis->is_sample_grid = !s->problem.boundary_width[a];
            EQF_TRY(eqf_create_interpolation_operator(&axis->from_samples, axis->points, s->profile_axes[a], 0, arena));
        }
    }
    return EQF_OK;
}

eqf_status eqf_check_shooting_well_posedness(const eqf_shooting_problem *shooting)
{
    for (eqf_shooting_segment *s = shooting->segments; s < shooting->segments + shooting->layout.group_count; s++) {
        eqf_linearize_scheme(&s->scheme, 0, s->scheme.initial_state);
        EQF_TRY(eqf_check_scheme_well_posedness(&s->scheme, 1));
    }
    return EQF_OK;
}
