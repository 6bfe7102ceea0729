#include "neural/sequence/kalman_smoother.h"
#include "likelihood/kalman.h"
#include "linalg/inline_product.h"

enum { BLOCK_SIZE = 64 };

static eqf_matrix view_vector(eqf_matrix table, size_t row)
{
    return eqf_view_matrix(eqf_get_row(table, row), table.column_count, 1);
}

static eqf_matrix view_state_gain(const eqf_kalman_smoother *s, size_t node)
{
    return eqf_view_matrix(eqf_get_row(s->gains, node), s->predicted.column_count, s->innovations.column_count);
}

static eqf_matrix view_whitening(const eqf_kalman_smoother *s, size_t node)
{
    size_t m = s->innovations.column_count;
    return eqf_view_matrix(eqf_get_row(s->gains, node) + s->predicted.column_count * m, m, m);
}

eqf_status eqf_create_kalman_smoother(eqf_kalman_smoother *s, const eqf_sequence_model *model,
                                      const eqf_time_grid *grid, double initial_variance, eqf_arena *arena)
{
    size_t n = model->state_count, m = model->variables.field_count;
    *s = (eqf_kalman_smoother){model, .grid = grid};
    struct {
        eqf_matrix *table;
        size_t column_count;
    } tables[] = {{&s->gains, (n + m) * m},
                  {&s->predicted, n},
                  {&s->filtered, n},
                  {&s->innovations, m},
                  {&s->whitened_innovations, m},
                  {&s->transition_jacobians, n * n},
                  {&s->observation_jacobians, m * n},
                  {&s->process_variances, n},
                  {&s->sequential_gains, m * n},
                  {&s->precisions, m},
                  {&s->linear_innovations, m},
                  {&s->observed_scores, n + m},
                  {&s->expected_scores, n + m}};
    for (size_t k = 0; k < EQF_COUNT(tables); k++)
        EQF_TRY(eqf_create_matrix(tables[k].table, grid->node_count, tables[k].column_count, arena));
    EQF_TRY(eqf_create_matrix(&s->initial_states, grid->segment_count, n, arena));
    EQF_TRY(eqf_create_matrix(&s->smoothed_initial_states, grid->segment_count, n, arena));
    EQF_TRY(eqf_create_matrix(&s->initial_covariance, n, n, arena));
    for (size_t i = 0; i < n; i++)
        EQF_AT(s->initial_covariance, i, i) = initial_variance;
    for (size_t node = 0; node < grid->node_count; node++)
        for (size_t f = 0; f < m; f++)
            EQF_AT(view_state_gain(s, node), f, f) = eqf_get_measurements(model, grid, node)[m + f] > 0;
    for (size_t k = 0; k < grid->segment_count; k++)
        memcpy(eqf_get_row(s->initial_states, k), eqf_get_measurements(model, grid, grid->segments[k].first),
               m * sizeof(double));
    return eqf_create_tape(&s->tape, arena);
}

void eqf_copy_gains(const eqf_kalman_smoother *out, const eqf_kalman_smoother *source)
{
    for (size_t node = 0; node < out->grid->node_count; node++) {
        eqf_copy_matrix(view_state_gain(out, node), view_state_gain(source, node));
        eqf_copy_matrix(view_whitening(out, node), view_whitening(source, node));
    }
    eqf_copy_matrix(out->initial_states, source->initial_states);
}

void eqf_interpolate_gains(const eqf_kalman_smoother *out, const eqf_kalman_smoother *source,
                           const size_t *nearest_nodes)
{
    const eqf_time_grid *grid = out->grid;
    size_t n = out->predicted.column_count, m = out->innovations.column_count;
    for (size_t node = 0; node < grid->node_count; node++) {
        const double *weights = eqf_get_measurements(out->model, grid, node) + m,
                     *gains = eqf_get_row(source->gains, nearest_nodes[node]);
        double step_ratio = fmin(1, grid->records[node][0] / source->grid->records[nearest_nodes[node]][0]);
        for (size_t k = 0; k < n * m; k++)
            EQF_AT(out->gains, node, k) = weights[k % m] > 0 ? step_ratio * gains[k] : 0;
    }
    for (size_t k = 0; k < grid->segment_count; k++)
        eqf_copy_matrix(view_vector(out->initial_states, k),
                        view_vector(source->filtered, nearest_nodes[grid->segments[k].first]));
}

/* Updates the predicted states of the nodes, and predicts those of their successors in `nodes`, unless it ends there.
 */
static eqf_status advance_predictor(eqf_kalman_smoother *s, eqf_node_list nodes, const size_t *ends,
                                    const double *parameters)
{
    eqf_reset_tape(s->tape, parameters, false);
    eqf_interval_batch intervals = eqf_record_intervals(s->tape, s->model, s->grid, nodes);
    eqf_tensor *observation =
        eqf_record_observation(s->model, eqf_record_node_values(s->tape, s->predicted, nodes), &intervals);
    EQF_TRY(eqf_get_tape_status(s->tape));
    for (size_t j = 0; j < nodes.count; j++) {
        size_t node = nodes.nodes[j];
        eqf_matrix innovation = view_vector(s->innovations, node);
        for (size_t f = 0; f < innovation.row_count; f++)
            innovation.data[f] =
                intervals.values->values[f * nodes.count + j] - observation->values[f * nodes.count + j];
        eqf_multiply_inline(view_vector(s->filtered, node), view_state_gain(s, node), EQF_NO_TRANSPOSE, innovation,
                            EQF_NO_TRANSPOSE);
        eqf_add_scaled(eqf_get_row(s->filtered, node), 1, eqf_get_row(s->predicted, node), s->model->state_count);
        eqf_multiply_inline(view_vector(s->whitened_innovations, node), view_whitening(s, node), EQF_NO_TRANSPOSE,
                            innovation, EQF_NO_TRANSPOSE);
    }
    eqf_tensor *next = eqf_record_transition(s->model, eqf_record_node_values(s->tape, s->filtered, nodes), &intervals);
    EQF_TRY(eqf_get_tape_status(s->tape));
    if (!isfinite(eqf_dot(next->values, next->values, eqf_count_elements(next))))
        return EQF_FAIL(EQF_NUMERICAL, "the network's state is not finite at t = %g", s->grid->times[nodes.nodes[0]]);
    for (size_t j = 0; j < nodes.count; j++)
        for (size_t i = 0; nodes.nodes[j] + 1 < ends[j] && i < next->row_count; i++)
            EQF_AT(s->predicted, nodes.nodes[j] + 1, i) = next->values[i * nodes.count + j];
    return EQF_OK;
}

eqf_status eqf_run_predictor(eqf_kalman_smoother *s, const double *parameters)
{
    size_t nodes[BLOCK_SIZE], ends[BLOCK_SIZE], count = 0;
    for (size_t next = 0; count || next < s->grid->segment_count;) {
        for (; count < BLOCK_SIZE && next < s->grid->segment_count; count++, next++) {
            nodes[count] = s->grid->segments[next].first;
            ends[count] = nodes[count] + s->grid->segments[next].count;
            eqf_copy_matrix(view_vector(s->predicted, nodes[count]), view_vector(s->initial_states, next));
        }
        EQF_TRY(advance_predictor(s, (eqf_node_list){count, .nodes = nodes}, ends, parameters));
        for (size_t j = count; j-- > 0;)
            if (++nodes[j] == ends[j])
                nodes[j] = nodes[--count], ends[j] = ends[count];
    }
    return EQF_OK;
}

eqf_status eqf_update_process_variances(eqf_kalman_smoother *s, const double *parameters)
{
    for (size_t first = 0; first < s->grid->node_count; first += BLOCK_SIZE) {
        eqf_node_list nodes = {EQF_MIN(s->grid->node_count - first, (size_t)BLOCK_SIZE), first, .stride = 1};
        eqf_reset_tape(s->tape, parameters, false);
        eqf_interval_batch intervals = eqf_record_intervals(s->tape, s->model, s->grid, nodes);
        eqf_tensor *log_diffusion =
            eqf_record_log_diffusion(s->model, eqf_record_node_values(s->tape, s->filtered, nodes), &intervals);
        eqf_tensor *variances =
            eqf_multiply_tensors(eqf_apply_exp(eqf_scale_tensor(log_diffusion, 2, 0)), intervals.step_sizes);
        EQF_TRY(eqf_get_tape_status(s->tape));
        for (size_t k = 0; k < nodes.count; k++)
            for (size_t i = 0; i < variances->row_count; i++)
                EQF_AT(s->process_variances, first + k, i) = variances->values[i * nodes.count + k];
    }
    return EQF_OK;
}

eqf_status eqf_linearize_model(eqf_kalman_smoother *s)
{
    EQF_SCRATCH(scratch);
    const double *parameters = s->model->parameters;
    EQF_TRY(eqf_run_predictor(s, parameters));
    eqf_linearization linearization;
    EQF_TRY(eqf_create_linearization(&linearization, s->model, s->grid, false, scratch));
    for (size_t first = 0; first < s->grid->node_count; first += EQF_LINEARIZATION_BLOCK_SIZE) {
        EQF_TRY(eqf_linearize_block(&linearization, first, s->predicted, s->filtered, parameters));
        eqf_copy_matrix(eqf_view_submatrix(s->transition_jacobians, first, 0, 0, 0), linearization.transition);
        eqf_copy_matrix(eqf_view_submatrix(s->observation_jacobians, first, 0, 0, 0), linearization.observation);
    }
    return eqf_update_process_variances(s, parameters);
}

/* The filter's state is the deviation from the predictor's pass. */
typedef struct {
    eqf_kalman_filter filter;
    eqf_matrix noise_map, product; /* [state][state] */
    double *noise_variances;       /* [field], at weight 1 */
} recursion;

static eqf_status create_recursion(recursion *r, const eqf_kalman_smoother *s, const double *log_noise,
                                   eqf_arena *arena)
{
    size_t n = s->predicted.column_count, m = s->innovations.column_count;
    r->filter = (eqf_kalman_filter){n, .measurement_count = m};
    EQF_TRY(eqf_create_matrix(&r->noise_map, n, n, arena));
    EQF_TRY(eqf_create_matrix(&r->product, n, n, arena));
    EQF_ALLOC(r->noise_variances, m, arena);
    for (size_t f = 0; f < m; f++)
        r->noise_variances[f] = exp(2 * log_noise[f]);
    return eqf_initialize_kalman_filter(&r->filter, arena);
}

static eqf_kalman_sample get_filter_sample(const eqf_kalman_smoother *s, double *mean, double *covariance, size_t node)
{
    return (eqf_kalman_sample){eqf_get_row(s->transition_jacobians, node),
                               mean,
                               covariance,
                               eqf_get_row(s->sequential_gains, node),
                               eqf_get_row(s->precisions, node),
                               eqf_get_row(s->observation_jacobians, node)};
}

/* The noise of a flow enters in the middle of its step, so it is mapped by (I + A) / 2; that of a map at the end.
 * `out` maps the standardized noise. */
static void compute_noise_map(eqf_matrix out, const eqf_kalman_smoother *s, size_t node)
{
    double fraction = eqf_get_sequence_ops(s->model)->is_map ? 0 : 0.5;
    for (size_t j = 0; j < out.row_count; j++) {
        double stddev = sqrt(EQF_AT(s->process_variances, node, j));
        for (size_t i = 0; i < out.row_count; i++)
            EQF_AT(out, i, j) = stddev * (fraction * EQF_AT(s->transition_jacobians, node, i * out.row_count + j) +
                                          (i == j ? 1 - fraction : 0));
    }
}

/* Composes the updates by single measurements into the predictor's gains. */
static void compose_gains(const eqf_kalman_smoother *s, eqf_kalman_sample sample, size_t node)
{
    eqf_matrix gain = view_state_gain(s, node), whitening = view_whitening(s, node);
    size_t n = gain.row_count, m = gain.column_count;
    memset(gain.data, 0, (n + m) * m * sizeof(double));
    for (size_t f = 0; f < m; f++) {
        double *row = eqf_get_row(whitening, f);
        eqf_multiply_inline(eqf_view_matrix(row, 1, f), eqf_view_matrix(sample.observation + f * n, 1, n),
                            EQF_NO_TRANSPOSE, eqf_view_submatrix(gain, 0, 0, n, f), EQF_NO_TRANSPOSE);
        for (size_t j = 0; j <= f; j++)
            row[j] = sample.precisions[f] * ((j == f) - row[j]);
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j <= f; j++)
                EQF_AT(gain, i, j) += sample.gains[f * n + i] * row[j];
    }
}

eqf_status eqf_update_gains(double *deviance, eqf_kalman_smoother *s, const double *log_noise)
{
    EQF_SCRATCH(scratch);
    size_t n = s->predicted.column_count, m = s->innovations.column_count;
    recursion r;
    EQF_TRY(create_recursion(&r, s, log_noise, scratch));
    EQF_NEW(double, mean, n, scratch);
    EQF_NEW(double, forcing, n, scratch);
    EQF_NEW(double, variances, m, scratch);
    EQF_NEW_MATRIX(covariance, n, n, scratch);
    *deviance = 0;
    for (size_t k = 0; k < s->grid->segment_count; k++) {
        eqf_node_range segment = s->grid->segments[k];
        for (size_t i = 0; i < n; i++)
            mean[i] = EQF_AT(s->initial_states, k, i) - EQF_AT(s->predicted, segment.first, i);
        eqf_copy_matrix(covariance, s->initial_covariance);
        for (size_t node = segment.first; node < segment.first + segment.count; node++) {
            eqf_kalman_sample sample = get_filter_sample(s, mean, covariance.data, node);
            const double *weights = eqf_get_measurements(s->model, s->grid, node) + m;
            double *innovations = eqf_get_row(s->linear_innovations, node);
            for (size_t f = 0; f < m; f++)
                variances[f] = weights[f] > 0 ? r.noise_variances[f] / weights[f] : INFINITY;
            eqf_update_kalman_state(&r.filter, sample, innovations, eqf_get_row(s->innovations, node), variances);
            for (size_t f = 0; f < m; f++)
                *deviance += weights[f] > 0 ? innovations[f] * innovations[f] - 2 * log(sample.precisions[f]) : 0;
            compose_gains(s, sample, node);
            for (size_t i = 0; i < n; i++)
                r.filter.mean[i] += EQF_AT(s->predicted, node, i) - EQF_AT(s->filtered, node, i);
            compute_noise_map(r.noise_map, s, node);
            eqf_multiply_inline(r.product, r.noise_map, EQF_NO_TRANSPOSE, r.noise_map, EQF_TRANSPOSE);
            eqf_predict_kalman_state(&r.filter, sample.transition, sample, forcing, r.product.data);
        }
    }
    return isfinite(*deviance) ? EQF_OK : EQF_FAIL(EQF_NUMERICAL, "the filter's deviance is %g", *deviance);
}

static void smooth_node(const eqf_kalman_smoother *s, const recursion *r, eqf_kalman_disturbances d, size_t node)
{
    size_t n = s->predicted.column_count, m = s->innovations.column_count;
    double *observed = eqf_get_row(s->observed_scores, node), *expected = eqf_get_row(s->expected_scores, node);
    compute_noise_map(r->noise_map, s, node);
    eqf_multiply_inline(r->product, eqf_view_matrix(d.adjoint_covariance, n, n), EQF_NO_TRANSPOSE, r->noise_map,
                        EQF_NO_TRANSPOSE);
    for (size_t j = 0; j < n; j++) {
        double score = 0, variance = 0;
        for (size_t i = 0; i < n; i++) {
            score += EQF_AT(r->noise_map, i, j) * d.adjoint[i];
            variance += EQF_AT(r->noise_map, i, j) * EQF_AT(r->product, i, j);
        }
        observed[j] = score * score, expected[j] = variance;
    }
    d.scores = observed + n, d.score_variances = expected + n;
    eqf_smooth_kalman_disturbances(&d, &r->filter, get_filter_sample(s, NULL, NULL, node),
                                   eqf_get_row(s->linear_innovations, node));
    const double *weights = eqf_get_measurements(s->model, s->grid, node) + m;
    for (size_t f = 0; f < m; f++) {
        double variance = weights[f] > 0 ? r->noise_variances[f] / weights[f] : 0;
        observed[n + f] *= variance * observed[n + f];
        expected[n + f] *= variance;
    }
}

eqf_status eqf_smooth_disturbances(eqf_kalman_smoother *s, const double *log_noise)
{
    EQF_SCRATCH(scratch);
    size_t n = s->predicted.column_count;
    recursion r;
    EQF_TRY(create_recursion(&r, s, log_noise, scratch));
    EQF_NEW(double, adjoint, n + n * n, scratch);
    for (size_t k = 0; k < s->grid->segment_count; k++) {
        memset(adjoint, 0, (n + n * n) * sizeof(double));
        for (size_t i = s->grid->segments[k].count; i-- > 0;)
            smooth_node(s, &r, (eqf_kalman_disturbances){adjoint, .adjoint_covariance = adjoint + n},
                        s->grid->segments[k].first + i);
        eqf_multiply_inline(view_vector(s->smoothed_initial_states, k), s->initial_covariance, EQF_NO_TRANSPOSE,
                            eqf_view_matrix(adjoint, n, 1), EQF_NO_TRANSPOSE);
        eqf_add_scaled(eqf_get_row(s->smoothed_initial_states, k), 1, eqf_get_row(s->initial_states, k), n);
    }
    return EQF_OK;
}
