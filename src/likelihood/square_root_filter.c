/* Lane 0 filters at the given values, and each further lane with one value perturbed. Their differences give the exact
 * gradient of the deviance, including what passes through the gains. The flow's tangents are the columns of S, where
 * S S' is the state's covariance. */
#include "likelihood/square_root_filter.h"

enum {
    CHUNK_SIZE = 128,
    MAX_SEGMENTS = 32,
    SETUP_SAMPLES = 30, /* finding the first step size may cost as much as this many samples */
    MAX_COST_GROWTH = 4,
    EVALUATION_OVERHEAD = 40, /* of a right-hand side, in vector operations */
};

/* The latest measurements of one output, as rows of the information's square root. Column 0 is the residual. */
typedef struct {
    double *mean_rows, *variance_rows, sum_squares;
    size_t count;
} row_chunk;

typedef struct eqf_filter_workspace {
    eqf_flow *flow;
    size_t state_count, lane_count, width;
    size_t *lane_rows, used_lane_count; /* [lane]: the row of the information block that it differentiates */
    double *values;                     /* [row][lane] */
    double *inverse_increments, *outputs, *gains, *lane_scratch, *factor;
    double max_segment;     /* the longest advance over which the flow's process covariance is accurate */
    double cost_per_sample; /* of the costliest range in the last evaluation that succeeded */
    bool has_covariance;
    row_chunk *chunks;
    eqf_matrix gram;
    eqf_information last;
    double *last_values;
} filter_workspace;

static eqf_parameter_layout get_layout(const eqf_square_root_filter *filter)
{
    const eqf_state_space_model *system = filter->model->system;
    return (eqf_parameter_layout){system->parameter_names.count + filter->model->output_count + system->state_count,
                                  eqf_count_local_values(system), filter->range_count};
}

static eqf_status find_typical_interval(double *out, const eqf_square_root_filter *filter)
{
    EQF_SCRATCH(scratch);
    double *intervals = NULL;
    size_t count = 0;
    for (const eqf_sample_range *range = filter->ranges; range < filter->ranges + filter->range_count; range++) {
        const double *times = filter->model->data->runs[range->run].axes[0].coords;
        for (size_t i = range->first + range->stride; i < range->end; i += range->stride)
            EQF_PUSH(intervals, count, scratch, times[i] - times[i - range->stride]);
    }
    *out = count ? eqf_compute_quantile(intervals, count, 0.5) : INFINITY;
    return EQF_OK;
}

static eqf_status create_workspace(eqf_square_root_filter *filter, const double *values, const double *increments)
{
    const eqf_state_space_model *system =
        filter->has_input_noise ? filter->model->noisy_input_system : filter->model->system;
    eqf_parameter_layout layout = get_layout(filter);
    eqf_arena *arena = filter->arena;
    size_t n = system->state_count, m = filter->model->output_count,
           row_count = layout.shared_count + layout.local_count;
    EQF_NEW(filter_workspace, w, 1, arena);
    EQF_PUSH(w->lane_rows, w->used_lane_count, arena, row_count);
    for (size_t row = 0; row < row_count; row++) {
        bool is_free = false;
        for (size_t group = 0; group < layout.group_count; group++)
            is_free |= increments[eqf_get_parameter_index(layout, group, row)] != 0;
        if (is_free)
            EQF_PUSH(w->lane_rows, w->used_lane_count, arena, row);
    }
    bool has_diffusion = system->noise_names.count && !filter->ignores_diffusion;
    w->has_covariance = has_diffusion || filter->initial_stddevs;
    for (size_t i = layout.shared_count - n; i < layout.shared_count; i++)
        w->has_covariance |= values[i] != 0;
    w->max_segment = w->cost_per_sample = INFINITY;
    if (has_diffusion)
        EQF_TRY(find_typical_interval(&w->max_segment, filter));
    eqf_flow_options options = {
        w->used_lane_count,
        w->has_covariance ? n : 0,
        has_diffusion,
        NULL,
        filter->model->outputs,
        m,
        filter->min_scales,
        .integrator = {.tolerance = filter->tolerance, .explicit_method = filter->explicit_method}};
    EQF_TRY(eqf_create_flow(&w->flow, system, &options, arena));
    size_t lanes = w->lane_count = w->flow->lane_count;
    w->state_count = n, w->width = lanes / EQF_VECTOR_WIDTH;
    EQF_ALLOC(w->values, row_count * lanes, arena);
    EQF_ALLOC(w->inverse_increments, lanes, arena);
    EQF_ALLOC(w->outputs, (1 + n) * m * lanes, arena);
    EQF_ALLOC(w->gains, n * lanes, arena);
    EQF_ALLOC(w->lane_scratch, 2 * lanes, arena);
    EQF_ALLOC(w->factor, n * (w->flow->direction_count + n) * EQF_VECTOR_WIDTH, arena);
    EQF_ALLOC(w->chunks, m, arena);
    for (size_t j = 0; j < m; j++) {
        EQF_ALLOC(w->chunks[j].mean_rows, CHUNK_SIZE * lanes, arena);
        EQF_ALLOC(w->chunks[j].variance_rows, CHUNK_SIZE * lanes, arena);
    }
    EQF_TRY(eqf_create_information(&w->last, layout, arena));
    EQF_ALLOC(w->last_values, eqf_count_layout_parameters(layout), arena);
    w->last_values[0] = NAN;
    filter->workspace = w;
    return eqf_create_matrix(&w->gram, w->used_lane_count, w->used_lane_count, arena);
}

static void add_rows(eqf_matrix block, const filter_workspace *w, double *rows, size_t count, double curvature)
{
    eqf_compute_gram(w->gram, (eqf_matrix){rows, count, w->used_lane_count, w->lane_count}, EQF_TRANSPOSE, 0);
    for (size_t a = 0; a < w->used_lane_count; a++)
        for (size_t b = 0; b < w->used_lane_count; b++)
            EQF_AT(block, w->lane_rows[a], w->lane_rows[b]) += EQF_AT(w->gram, a, b) * (a && b ? curvature : 1);
}

/* Where the mean squared residual r is far from 1, the expected curvature in a log-variance gives the step r - 1 for
 * the exact log(r). Scaling it by their ratio corrects that, and changes nothing at the optimum. */
static void flush_chunk(eqf_matrix block, const filter_workspace *w, row_chunk *chunk)
{
    if (!chunk->count)
        return;
    double ratio = fmax(chunk->sum_squares / (double)chunk->count, 1e-30);
    add_rows(block, w, chunk->mean_rows, chunk->count, 1);
    add_rows(block, w, chunk->variance_rows, chunk->count, fabs(ratio - 1) > 1e-6 ? (ratio - 1) / log(ratio) : 1);
    chunk->count = 0, chunk->sum_squares = 0;
}

/* Potter's update of the mean and of S by output j, applied to `count` rows: the states, or the later outputs. Each
 * array is [1 + column of S][row][lane], with `stride` vectors between the columns. */
static inline __attribute__((always_inline)) void update_rows(eqf_vector *rows, size_t count, size_t stride,
                                                              const filter_workspace *w, size_t v,
                                                              eqf_vector mean_factor, eqf_vector root_factor)
{
    const eqf_vector *projections = (const eqf_vector *)w->gains;
    for (eqf_vector *row = rows + v; count--; row += w->width) {
        eqf_vector covariance = {0};
        for (size_t d = 0; d < w->state_count; d++)
            covariance += row[(1 + d) * stride] * projections[d];
        *row -= covariance * mean_factor;
        covariance *= root_factor;
        for (size_t d = 0; d < w->state_count; d++)
            row[(1 + d) * stride] -= covariance * projections[d];
    }
}

/* Leaves each lane's innovation and its variance in lane_scratch. */
EQF_VECTOR_CLONES static void update_measurement(const eqf_square_root_filter *filter, size_t j, double measured,
                                                 double weight)
{
    const filter_workspace *w = filter->workspace;
    size_t n = w->state_count, m = filter->model->output_count, width = w->width;
    const eqf_vector *stddevs =
        (const eqf_vector *)w->values + (filter->model->system->parameter_names.count + j) * width;
    eqf_vector *outputs = (eqf_vector *)w->outputs + j * width, *projections = (eqf_vector *)w->gains,
               *results = (eqf_vector *)w->lane_scratch;
    for (size_t v = 0; v < width; v++) {
        eqf_vector innovation = outputs[v] - measured, noise = stddevs[v] * stddevs[v] * (1 / weight), variance = noise;
        if (w->has_covariance) {
            for (size_t d = 0; d < n; d++) {
                projections[d] = outputs[(1 + d) * m * width + v];
                variance += projections[d] * projections[d];
            }
            eqf_vector root = variance * noise;
            for (size_t l = 0; l < EQF_VECTOR_WIDTH; l++)
                root[l] = sqrt(root[l]);
            eqf_vector mean_factor = innovation / variance, root_factor = 1 / (variance + root);
            update_rows((eqf_vector *)eqf_get_flow_state(w->flow), n, n * width, w, v, mean_factor, root_factor);
            update_rows(outputs + width, m - j - 1, m * width, w, v, mean_factor, root_factor);
        }
        results[v] = innovation, results[width + v] = variance;
    }
}

/* Appends the derivatives of the innovation and of its log-variance, and returns the standardized innovation. */
EQF_VECTOR_CLONES static double append_rows(row_chunk *chunk, const filter_workspace *w)
{
    const eqf_vector *results = (const eqf_vector *)w->lane_scratch,
                     *inverse_increments = (const eqf_vector *)w->inverse_increments;
    double innovation = w->lane_scratch[0], variance = w->lane_scratch[w->lane_count], precision = 1 / sqrt(variance);
    double *mean_row = chunk->mean_rows + chunk->count * w->lane_count,
           *variance_row = chunk->variance_rows + chunk->count++ * w->lane_count;
    for (size_t v = 0; v < w->width; v++) {
        ((eqf_vector *)mean_row)[v] = (results[v] - innovation) * inverse_increments[v] * precision;
        ((eqf_vector *)variance_row)[v] =
            (results[w->width + v] - variance) * inverse_increments[v] * (precision * precision * M_SQRT1_2);
    }
    double residual = mean_row[0] = innovation * precision;
    variance_row[0] = (1 - residual * residual) * M_SQRT1_2;
    chunk->sum_squares += residual * residual;
    return residual;
}

/* Combines the filter's own variance of a state with the variance that the values contribute. */
static double compute_state_error(const eqf_square_root_filter *filter, size_t group, size_t state)
{
    const filter_workspace *w = filter->workspace;
    const double *lanes = eqf_get_flow_state(w->flow) + state * w->lane_count;
    eqf_matrix covariance = eqf_get_information_block(filter->covariances, group);
    double variance = 0, *sensitivities = w->lane_scratch;
    for (size_t d = 1; w->has_covariance && d <= w->state_count; d++)
        variance += pow(lanes[d * w->state_count * w->lane_count], 2);
    for (size_t a = 1; a < w->used_lane_count; a++) {
        sensitivities[a] = (lanes[a] - lanes[0]) * w->inverse_increments[a];
        for (size_t b = 1; b <= a; b++)
            variance += (a == b ? 1 : 2) * sensitivities[a] * sensitivities[b] *
                        EQF_AT(covariance, w->lane_rows[a], w->lane_rows[b]);
    }
    return sqrt(fmax(variance, 0));
}

static void process_sample(eqf_information *out, eqf_square_root_filter *filter, size_t group, size_t sample,
                           size_t position)
{
    const eqf_observation_model *model = filter->model;
    const eqf_run *run = &model->data->runs[filter->ranges[group].run];
    filter_workspace *w = filter->workspace;
    eqf_flow *flow = w->flow;
    size_t n = w->state_count, output_size = model->output_count * w->lane_count;
    eqf_evaluate_flow_outputs(w->outputs, flow, w->has_covariance);
    if (w->has_covariance) {
        memset(w->outputs + output_size, 0, n * output_size * sizeof(double));
        flow->outputs.add_jacobian_product(&flow->outputs, w->outputs + output_size,
                                           eqf_get_flow_state(flow) + n * w->lane_count, 0, n, n);
        eqf_invalidate_flow_rhs(flow);
    }
    for (size_t j = 0; j < model->output_count; j++) {
        double weight = eqf_get_weight(run, model->columns[j], sample), residual = NAN;
        if (weight > 0) {
            update_measurement(filter, j, run->values[model->columns[j]][sample], weight);
            residual = append_rows(&w->chunks[j], w);
            out->cost += residual * residual + log(2 * M_PI * w->lane_scratch[w->lane_count]);
        }
        if (w->chunks[j].count == CHUNK_SIZE)
            flush_chunk(eqf_get_information_block(out, group), w, &w->chunks[j]);
        if (filter->trace) {
            EQF_AT(filter->trace->residuals, j, position) = residual;
            EQF_AT(filter->trace->innovations, j, position) = weight > 0 ? w->lane_scratch[0] : NAN;
        }
    }
    for (size_t i = 0; filter->trace && i < n; i++)
        EQF_AT(filter->trace->states, i, position) = eqf_get_flow_state(flow)[i * w->lane_count];
    for (size_t i = 0; filter->trace && filter->covariances && i < n; i++)
        EQF_AT(filter->trace->state_errors, i, position) = compute_state_error(filter, group, i);
}

/* Replaces S by the triangular factor of [S, noise sensitivities, diag(artificial noise)], by modified Gram-Schmidt. */
EQF_VECTOR_CLONES static void add_process_noise(const filter_workspace *w, const double *stddevs)
{
    size_t n = w->state_count, width = w->width, direction_count = w->flow->direction_count,
           stride = direction_count + n;
    eqf_vector *columns = (eqf_vector *)eqf_get_flow_state(w->flow) + n * width, *a = (eqf_vector *)w->factor;
    for (size_t v = 0; v < width; v++) {
        for (size_t i = 0; i < n; i++) {
            for (size_t d = 0; d < direction_count; d++)
                a[i * stride + d] = columns[(d * n + i) * width + v];
            for (size_t d = 0; d < n; d++)
                a[i * stride + direction_count + d] = ((const eqf_vector *)stddevs)[i * width + v] * (double)(d == i);
        }
        for (size_t i = 0; i < n; i++) {
            const eqf_vector *pivot = a + i * stride;
            size_t length = direction_count + i + 1;
            eqf_vector square = {0}, norm;
            for (size_t d = 0; d < length; d++)
                square += pivot[d] * pivot[d];
            for (size_t l = 0; l < EQF_VECTOR_WIDTH; l++)
                norm[l] = sqrt(square[l]);
            eqf_vector inverse = 1 / (square + 1e-280);
            for (size_t k = 0; k <= i; k++)
                columns[(i * n + k) * width + v] = norm * (double)(k == i);
            for (size_t k = i + 1; k < n; k++) {
                eqf_vector *row = a + k * stride, product = {0};
                for (size_t d = 0; d < length; d++)
                    product += row[d] * pivot[d];
                product *= inverse;
                columns[(i * n + k) * width + v] = product * norm;
                for (size_t d = 0; d < length; d++)
                    row[d] -= product * pivot[d];
            }
        }
    }
}

static eqf_status predict_state(const eqf_square_root_filter *filter, double begin, double end)
{
    const filter_workspace *w = filter->workspace;
    const double *stddevs = w->values + (get_layout(filter).shared_count - w->state_count) * w->lane_count;
    double ratio = (end - begin) / w->max_segment,
           max_count = filter->model->system->is_discrete ? INFINITY : MAX_SEGMENTS;
    size_t count = ratio < 1.5 ? 1 : (size_t)fmin(round(ratio), max_count);
    for (size_t k = 1; k <= count; k++) {
        EQF_TRY(eqf_advance_flow(w->flow, k == count ? end : begin + (end - begin) * (double)k / (double)count));
        if (w->has_covariance) {
            add_process_noise(w, stddevs);
            eqf_invalidate_flow_rhs(w->flow);
        }
    }
    return EQF_OK;
}

static eqf_status start_range(eqf_square_root_filter *filter, size_t group, const double *values,
                              const double *increments)
{
    const eqf_observation_model *model = filter->model;
    filter_workspace *w = filter->workspace;
    eqf_parameter_layout layout = get_layout(filter);
    eqf_sample_range range = filter->ranges[group];
    size_t n = w->state_count, lanes = w->lane_count;
    for (size_t row = 0; row < layout.shared_count + layout.local_count; row++)
        for (size_t l = 0; l < lanes; l++)
            w->values[row * lanes + l] = values[eqf_get_parameter_index(layout, group, row)];
    for (size_t l = 1; l < w->used_lane_count; l++) {
        double *row = w->values + w->lane_rows[l] * lanes;
        row[l] += increments[eqf_get_parameter_index(layout, group, w->lane_rows[l])];
        w->inverse_increments[l] = row[l] != row[0] ? 1 / (row[l] - row[0]) : 0;
    }
    double *state = eqf_get_flow_state(w->flow);
    memset(state, 0, w->flow->field.size * sizeof *state);
    memcpy(state, w->values + layout.shared_count * lanes, n * lanes * sizeof *state);
    memcpy(w->flow->operands.parameters, w->values, model->system->parameter_names.count * lanes * sizeof *state);
    memcpy(w->flow->operands.history_modes, w->values + (layout.shared_count + n) * lanes,
           (layout.local_count - n) * lanes * sizeof *state);
    const double *coords = model->data->runs[range.run].axes[0].coords;
    w->flow->operands.history_length = layout.local_count > n ? coords[range.first] - coords[0] : 0;
    for (size_t i = 0; filter->initial_stddevs && i < n; i++)
        for (size_t l = 0; l < lanes && (range.first || !model->system->states[i].initial); l++)
            state[((1 + i) * n + i) * lanes + l] = filter->initial_stddevs[i];
    for (size_t j = 0; j < model->output_count; j++)
        w->chunks[j].count = 0, w->chunks[j].sum_squares = 0;
    w->flow->integrator.options.max_cost = fmin(filter->max_cost_per_sample, MAX_COST_GROWTH * w->cost_per_sample) *
                                           (double)(range.end - range.first + SETUP_SAMPLES);
    eqf_axis times = {coords + range.first, range.end - range.first};
    EQF_TRY(eqf_start_flow(w->flow, times, model->signals + range.run * model->system->signature.variables.field_count,
                           range.first == 0));
    filter->max_lag = eqf_get_max_lag(w->flow);
    return EQF_OK;
}

static eqf_status filter_range(eqf_information *out, eqf_square_root_filter *filter, size_t group, size_t *position)
{
    eqf_sample_range range = filter->ranges[group];
    const double *times = filter->model->data->runs[range.run].axes[0].coords;
    for (size_t i = range.first; i < range.end; i += range.stride) {
        if (i > range.first)
            EQF_TRY(predict_state(filter, times[i - range.stride], times[i]));
        process_sample(out, filter, group, i, (*position)++);
        if (!isfinite(out->cost))
            return EQF_FAIL(EQF_NUMERICAL, "the predicted measurement is not finite at t = %.6g", times[i]);
    }
    for (size_t j = 0; j < filter->model->output_count; j++)
        flush_chunk(eqf_get_information_block(out, group), filter->workspace, &filter->workspace->chunks[j]);
    return EQF_OK;
}

/* A mode of the history is known to the noise over the root of the number of samples before the range. */
static void add_history_prior(eqf_information *out, const eqf_square_root_filter *filter, size_t group,
                              const double *values, const double *increments)
{
    const eqf_observation_model *model = filter->model;
    eqf_matrix block = eqf_get_information_block(out, group);
    size_t first = out->layout.shared_count + model->system->state_count, last = block.row_count - 1;
    for (size_t row = first; row < last; row++) {
        size_t index = eqf_get_parameter_index(out->layout, group, row);
        if (increments[index] == 0)
            continue;
        size_t field = model->system->states[(row - first) / EQF_HISTORY_MODE_COUNT].field;
        double noise = eqf_get_noise_scale(
            &model->data->fields[eqf_find_measured_field(&model->system->signature, field, model->data)]);
        double precision = (double)filter->ranges[group].first / (noise * noise);
        out->cost += precision * values[index] * values[index];
        EQF_AT(block, row, row) += precision;
        EQF_AT(block, row, last) += precision * values[index];
    }
}

/* An optimizer's first and last evaluations often repeat another, up to the rounding of its logarithms. */
static bool is_last_evaluation(const filter_workspace *w, const double *values)
{
    for (size_t j = 0; j < eqf_count_layout_parameters(w->last.layout); j++)
        if (!(fabs(values[j] - w->last_values[j]) <= 1e-14 * fabs(values[j])))
            return false;
    return true;
}

static eqf_status evaluate_likelihood(void *context, eqf_information *out, const double *values,
                                      const double *increments)
{
    eqf_square_root_filter *filter = context;
    if (!filter->workspace)
        EQF_TRY(create_workspace(filter, values, increments));
    const eqf_flow *flow = filter->workspace->flow;
    double cost_per_sample = 0;
    filter_workspace *w = filter->workspace;
    if (is_last_evaluation(w, values)) {
        eqf_copy_information(out, &w->last);
        return EQF_OK;
    }
    w->last_values[0] = NAN;
    for (size_t group = 0, position = 0; group < filter->range_count; group++) {
        EQF_TRY(start_range(filter, group, values, increments));
        eqf_status status = filter_range(out, filter, group, &position);
        filter->work +=
            flow->integrator.workspace.cost * (EVALUATION_OVERHEAD + (double)flow->field.size / EQF_VECTOR_WIDTH);
        EQF_TRY(status);
        add_history_prior(out, filter, group, values, increments);
        cost_per_sample = fmax(cost_per_sample, flow->integrator.workspace.cost /
                                                    (double)(filter->ranges[group].end - filter->ranges[group].first));
    }
    w->cost_per_sample = cost_per_sample + 1;
    eqf_copy_information(&w->last, out);
    memcpy(w->last_values, values, eqf_count_layout_parameters(out->layout) * sizeof *values);
    return EQF_OK;
}

eqf_model_likelihood eqf_create_filter_likelihood(eqf_square_root_filter *filter, eqf_arena *arena)
{
    static const eqf_likelihood_ops ops = {"extended Kalman filter", evaluate_likelihood};
    filter->workspace = NULL, filter->arena = arena;
    return (eqf_model_likelihood){&ops, filter, get_layout(filter)};
}

eqf_status eqf_create_filter_trace(eqf_filter_trace *out, const eqf_square_root_filter *filter, eqf_arena *arena)
{
    size_t count = 0;
    for (size_t group = 0; group < filter->range_count; group++)
        count += eqf_count_range_samples(filter->ranges[group]);
    EQF_TRY(eqf_create_matrix(&out->states, filter->model->system->state_count, count, arena));
    EQF_TRY(eqf_create_matrix(&out->state_errors, filter->covariances ? out->states.row_count : 0, count, arena));
    EQF_TRY(eqf_create_matrix(&out->innovations, filter->model->output_count, count, arena));
    return eqf_create_matrix(&out->residuals, filter->model->output_count, count, arena);
}
