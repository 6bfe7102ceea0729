/* Extended Kalman filter pass over the runs, linearized at a state estimate, and the backward smoother pass. */
#include "likelihood/trajectory.h"
#include "data/run_partition.h"
#include "likelihood/residual_deviance.h"
#include "likelihood/residual_test.h"

enum { BATCH_SIZE = EQF_FLOW_BATCH_SIZE, BUFFERED_SAMPLE_COUNT = 192, SAMPLES_PER_CHECK = 64 };
/* Diffuse prior of a run's initial state: its variance is this multiple of the noise variance, or the field's variance
 * if that is larger. */
static const double DIFFUSE_PRIOR_RATIO = 1e6;
/* An innovation whose variance exceeds this multiple of the noise variance only determines the initial state, and is
 * excluded from the innovation statistics. */
static const double MAX_INNOVATION_VARIANCE_RATIO = 1e4;
/* Above this product of an interval and the decay rate, stable explicit steps cost more than implicit ones. Once a
 * candidate is stiff, the limit is that of stability: on the slow manifold, an unstable step has a small error but a
 * wrong Jacobian. */
static const double MAX_EXPLICIT_STIFFNESS = 20;

/* The pass over one part of the runs. Each part but the first has its own copy of the estimate. */
typedef struct {
    const eqf_trajectory_context *context;
    eqf_state_estimate *estimate;
    const eqf_run *runs, *runs_end;
    size_t first_sample, end_sample, end_interval;
    eqf_normal_equations normal_equations;
    double *residuals; /* [sample][equation], shared by the parts */
    const eqf_jacobian_columns *columns;
    eqf_flow_map *flow;
    size_t first_interval, interval_count; /* the current batch of intervals */
    double *squared_errors, *final_states; /* [component][BATCH_SIZE] */
    const double *jacobian;
    double *forcing, *process_noise, *values, *variances;
    double precision_product; /* of the innovations, times 2^-precision_exponent */
    long precision_exponent;
    bool has_history;   /* store every sample and row, for the smoother */
    bool is_concurrent; /* the operations and the failure are recorded here, until all parts have ended */
    size_t operation_count;
    eqf_status status;
    char error_message[256];
} filter_pass;

static double get_noise_variance(const eqf_trajectory_context *self, const eqf_state_estimate *estimate,
                                 size_t component)
{
    if (component < self->equation_count)
        return estimate->variances[component];
    return estimate->variances[0] * pow(self->state_scales[component] / self->state_scales[0], 2);
}

/* Doubles substep_count until the integration error, summed over all intervals, is below the noise. The remaining error
 * is treated as process noise, which also covers a nonsmooth right-hand side. */
static eqf_status integrate_batch(filter_pass *p, size_t first)
{
    const eqf_trajectory_context *self = p->context;
    eqf_state_estimate *estimate = p->estimate;
    size_t n = self->state_dimension,
           count = p->interval_count = EQF_MIN(BATCH_SIZE, p->end_interval - (p->first_interval = first));
    size_t substep_count;
    for (bool is_stiff = false, is_checked = false, has_failed = false;;) {
        if (!is_checked && (is_checked = has_failed || estimate->implicit_substep_count))
            EQF_TRY(eqf_select_flow_method(&is_stiff, p->flow, estimate->states, first, count,
                                           estimate->implicit_substep_count ? 2 * (double)estimate->substep_count
                                                                            : MAX_EXPLICIT_STIFFNESS));
        size_t *next_count = is_stiff ? &estimate->implicit_substep_count : &estimate->substep_count,
               max_count = is_stiff ? EQF_MAX_IMPLICIT_SUBSTEPS : EQF_MAX_SUBSTEPS;
        substep_count = *next_count = !*next_count ? 1 : has_failed ? 2 * *next_count : *next_count;
        size_t reference_substep_count = substep_count == 1 ? 2 : substep_count / 2, inaccurate_count = 0,
               failed_count = 0;
        memcpy(p->squared_errors,
               eqf_evaluate_flow_map(p->flow, estimate->states, first, count, reference_substep_count),
               n * BATCH_SIZE * sizeof(double));
        memcpy(p->final_states, eqf_evaluate_flow_map(p->flow, estimate->states, first, count, substep_count),
               n * BATCH_SIZE * sizeof(double));
        for (size_t i = 0; i < n; i++) {
            double tolerance = 0.1 * get_noise_variance(self, estimate, i) / (double)self->timeline.interval_count;
            for (size_t k = i * BATCH_SIZE; k < i * BATCH_SIZE + count; k++) {
                double error = (p->squared_errors[k] - p->final_states[k]) * (substep_count == 1 ? 1 : 0.125);
                p->squared_errors[k] = error * error;
                /* The tolerance grows with the defect, which dominates the error of a poor candidate. */
                double defect = p->final_states[k] -
                                estimate->states[i][self->timeline.first_samples[first + k - i * BATCH_SIZE] + 1];
                inaccurate_count += !(p->squared_errors[k] <= tolerance + 1e-5 * defect * defect);
                failed_count += !(p->squared_errors[k] < self->state_scales[i] * self->state_scales[i] * 1e-2);
            }
        }
        if (failed_count && substep_count == max_count)
            return EQF_FAIL(EQF_NUMERICAL,
                            "the local error exceeds 10%% of the state scale on t = [%g, %g] with max_substeps = %zu; "
                            "the equation may be singular",
                            self->timeline.times[self->timeline.first_samples[first]],
                            self->timeline.times[self->timeline.first_samples[first + count - 1] + 1], max_count);
        if (substep_count == max_count || (!failed_count && 8 * inaccurate_count <= count * n))
            break;
        has_failed = true;
    }
    p->jacobian = eqf_compute_flow_jacobian(p->flow);
    size_t operation_count =
        count * n * (n * n + estimate->filter.parameter_count) * (4 * substep_count + 2 * n) / EQF_FLOPS_PER_OPERATION;
    if (p->is_concurrent)
        p->operation_count += operation_count;
    else
        eqf_count_operations(operation_count);
    return EQF_OK;
}

/* Adds each input's noise and interpolation error to the process noise, and its smoothing residual to the forcing. */
static void add_input_noise(const filter_pass *p, const eqf_run *run, size_t index, size_t interval,
                            size_t column_count)
{
    const eqf_trajectory_context *self = p->context;
    size_t n = self->state_dimension, size = p->estimate->filter.state_dimension,
           width = p->estimate->filter.parameter_count + 1;
    for (size_t u = 0; u < self->timeline.input_count; u++) {
        size_t field = self->timeline.inputs[u];
        const eqf_noise *noise = &self->data->fields[field].noise;
        const double *c = self->timeline.cubics[u] + 4 * interval,
                     *sensitivity = p->jacobian + (n + u) * BATCH_SIZE + interval - p->first_interval;
        double smoothing_residual =
            self->data->fields[field].is_held
                ? 0
                : 0.5 * (run->values[field][index] + run->values[field][index + 1] - 2 * c[0] - c[1] - c[2] - c[3]);
        double weight = eqf_get_weight(run, field, index), rho = noise->correlation;
        double variance = noise->sigma * noise->sigma * (1 + rho) / (1 - rho) / (weight > 0 ? weight : 1) + c[3] * c[3];
        for (size_t i = 0; i < n; i++) {
            p->forcing[i * width + width - 1] += sensitivity[i * column_count * BATCH_SIZE] * smoothing_residual;
            /* The time of a step changes each state differently, by at most the effect of half the step. */
            p->process_noise[i * size + i] +=
                pow(sensitivity[i * column_count * BATCH_SIZE] * self->timeline.step_sizes[u][interval] / 2, 2);
            for (size_t j = 0; j <= i; j++)
                p->process_noise[i * size + j] +=
                    sensitivity[i * column_count * BATCH_SIZE] * sensitivity[j * column_count * BATCH_SIZE] * variance;
        }
    }
}

/* By the trapezoidal rule on the interval that starts at `sample_index`. */
static void modulate_last_column(double *forcing, const eqf_jacobian_columns *columns, size_t sample_index)
{
    for (size_t c = columns->modulations.row_count; c-- > 0;) {
        const double *values = &EQF_AT(columns->modulations, c, sample_index);
        forcing[columns->column_count - 1 + c] = forcing[columns->column_count - 1] * (values[0] + values[1]) / 2;
    }
}

static void predict_interval(const filter_pass *p, eqf_kalman_sample sample, eqf_kalman_sample next, const eqf_run *run,
                             size_t index, size_t interval)
{
    const eqf_trajectory_context *self = p->context;
    eqf_kalman_filter *filter = &p->estimate->filter;
    size_t n = self->state_dimension, size = filter->state_dimension, width = filter->parameter_count + 1,
           k = interval - p->first_interval;
    size_t parameter_offset = n + self->timeline.input_count,
           column_count = parameter_offset + p->columns->column_count;
    for (size_t i = 0; i < n; i++) {
        const double *jacobian_row = p->jacobian + i * column_count * BATCH_SIZE + k;
        for (size_t j = 0; j < n; j++) {
            sample.transition[i * size + j] = jacobian_row[j * BATCH_SIZE];
            p->process_noise[i * size + j] =
                i == j ? p->squared_errors[i * BATCH_SIZE + k] +
                             (p->estimate->process_noise_ratio + 1e-16) * get_noise_variance(self, p->estimate, i)
                       : 0;
        }
        for (size_t c = 0; c < p->columns->column_count; c++)
            p->forcing[i * width + c] = jacobian_row[(parameter_offset + c) * BATCH_SIZE];
        modulate_last_column(p->forcing + i * width, p->columns, self->timeline.first_samples[interval]);
        p->forcing[i * width + width - 1] =
            p->final_states[i * BATCH_SIZE + k] - p->estimate->states[i][self->timeline.first_samples[interval] + 1];
    }
    for (size_t e = 0; size > n && e < self->equation_count; e++) {
        size_t noise_state = self->noise_state_index[e];
        double rho = self->data->fields[self->fields[e]].noise.correlation,
               weight = eqf_get_weight(run, self->fields[e], index + 1);
        if (noise_state < size) {
            sample.transition[noise_state * size + noise_state] = rho;
            p->process_noise[noise_state * size + noise_state] =
                (1 - rho * rho) * p->estimate->variances[e] / (weight > 0 ? weight : 1);
        }
    }
    add_input_noise(p, run, index, interval, column_count);
    eqf_predict_kalman_state(filter, sample.transition, next, p->forcing, p->process_noise);
}

static double get_initial_variance(const eqf_trajectory_context *self, const eqf_state_estimate *estimate,
                                   size_t component)
{
    return fmax(DIFFUSE_PRIOR_RATIO * get_noise_variance(self, estimate, component),
                pow(self->state_scales[component], 2));
}

static void initialize_prior(const filter_pass *p, eqf_kalman_sample sample)
{
    const eqf_trajectory_context *self = p->context;
    size_t size = p->estimate->filter.state_dimension;
    memset(sample.mean, 0, size * (p->estimate->filter.parameter_count + 1) * sizeof(double));
    memset(sample.covariance, 0, size * size * sizeof(double));
    for (size_t i = 0; i < self->state_dimension; i++)
        sample.covariance[i * size + i] = get_initial_variance(self, p->estimate, i);
    for (size_t e = 0; e < self->equation_count; e++)
        if (self->noise_state_index[e] < size)
            sample.covariance[self->noise_state_index[e] * (size + 1)] = p->estimate->variances[e];
}

/* Writes NaN to `residuals` for a row that exceeds MAX_INNOVATION_VARIANCE_RATIO. */
static void assimilate_sample(filter_pass *p, eqf_kalman_sample sample, double *rows, double *residuals,
                              const eqf_run *run, size_t index, size_t sample_index)
{
    const eqf_trajectory_context *self = p->context;
    eqf_kalman_filter *filter = &p->estimate->filter;
    for (size_t e = 0; e < self->equation_count; e++) {
        p->values[e] = run->values[self->fields[e]][index] - p->estimate->states[e][sample_index];
        p->variances[e] = p->estimate->variances[e] * (self->noise_state_index[e] < filter->state_dimension ? 1e-6 : 1);
        if (run->weights[self->fields[e]])
            p->variances[e] /= run->weights[self->fields[e]][index];
    }
    eqf_update_kalman_state(filter, sample, rows, p->values, p->variances);
    for (size_t e = 0; e < self->equation_count; e++) {
        bool is_informative =
            sample.precisions[e] * sample.precisions[e] * p->estimate->variances[e] * MAX_INNOVATION_VARIANCE_RATIO > 1;
        residuals[e] = is_informative ? rows[e * (filter->parameter_count + 1) + filter->parameter_count] : NAN;
        p->precision_product *= sample.precisions[e] > 0 ? sample.precisions[e] : 1;
        if (!(p->precision_product > 1e-100 && p->precision_product < 1e100)) {
            int exponent;
            p->precision_product = frexp(p->precision_product, &exponent), p->precision_exponent += exponent;
        }
    }
}

static void compute_innovation_statistics(eqf_innovation_statistics *out, const double *residuals, size_t stride,
                                          size_t sample_count, double variance)
{
    double sum_squares = 0, sum_squared_differences = 0, previous = 0, count = 0;
    for (size_t i = 0; i < sample_count; i++) {
        double value = residuals[i * stride];
        if (isnan(value))
            continue;
        sum_squares += value * value;
        sum_squared_differences += (value - previous) * (value - previous);
        previous = value, count++;
    }
    double scale = variance / fmax(count, 1);
    *out = (eqf_innovation_statistics){count, sum_squares * scale,
                                       0.5 * (sum_squared_differences + previous * previous) * scale, false};
}

static eqf_status test_innovations(eqf_innovation_statistics *innovations, const double *residuals, size_t stride,
                                   size_t sample_count, const eqf_field *field)
{
    EQF_SCRATCH(scratch);
    eqf_residual_statistics statistics;
    double stddev = sqrt(innovations->total_variance);
    if (!eqf_is_within_noise(stddev, eqf_correct_for_multiple_tests((size_t)innovations->count, stride), field))
        return EQF_OK;
    EQF_NEW(double, series, sample_count, scratch);
    for (size_t i = 0; i < sample_count; i++)
        series[i] = residuals[i * stride];
    EQF_TRY(eqf_analyze_residuals(&statistics, series, sample_count, 0));
    eqf_correct_residual_statistics(&statistics, stride);
    innovations->is_noise_like = eqf_passes_as_noise(stddev, &statistics, field);
    return EQF_OK;
}

static eqf_status initialize_pass(filter_pass *p, const eqf_candidate *candidate,
                                  const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena)
{
    const eqf_trajectory_context *self = p->context;
    eqf_kalman_filter *filter = &p->estimate->filter;
    p->columns = jacobian_columns;
    *filter = (eqf_kalman_filter){
        self->state_dimension, jacobian_columns->column_count + EQF_MAX(jacobian_columns->modulations.row_count, 1) - 1,
        self->equation_count, .noise_state_index = self->noise_state_index};
    for (size_t e = 0; e < self->equation_count; e++)
        filter->state_dimension += self->noise_state_index[e] != SIZE_MAX;
    size_t width = filter->parameter_count + 1;
    EQF_TRY(eqf_initialize_kalman_filter(filter, arena));
    EQF_TRY(eqf_create_flow_map(&p->flow, &self->timeline, candidate, jacobian_columns, &self->data->variables, arena));
    if (!p->has_history || !p->first_sample) { /* the parts share one history */
        EQF_ALLOC(p->estimate->samples,
                  (p->has_history ? self->timeline.sample_count : 2) * eqf_get_kalman_sample_size(filter), arena);
        EQF_ALLOC(p->estimate->rows,
                  (p->has_history ? self->timeline.sample_count : BUFFERED_SAMPLE_COUNT) * self->equation_count * width,
                  arena);
    }
    bool has_jackknife = p->has_history && self->timeline.sample_count >= 4 * EQF_JACKKNIFE_BLOCK_COUNT;
    EQF_TRY(eqf_create_normal_equations(&p->normal_equations, filter->parameter_count,
                                        has_jackknife ? EQF_JACKKNIFE_BLOCK_COUNT : 1, arena));
    EQF_ALLOC(p->squared_errors, self->state_dimension * BATCH_SIZE, arena);
    EQF_ALLOC(p->final_states, self->state_dimension * BATCH_SIZE, arena);
    EQF_ALLOC(p->forcing, filter->state_dimension * width, arena);
    EQF_ALLOC(p->process_noise, filter->state_dimension * filter->state_dimension, arena);
    EQF_ALLOC(p->values, self->equation_count, arena);
    EQF_ALLOC(p->variances, self->equation_count, arena);
    return EQF_OK;
}

static eqf_kalman_sample get_filter_sample(const eqf_state_estimate *estimate, size_t index)
{
    return eqf_get_kalman_sample(&estimate->filter,
                                 estimate->samples + index * eqf_get_kalman_sample_size(&estimate->filter));
}

/* The filter's log-determinant, with the diffuse prior of each initial state exchanged for one of the state's scale,
 * plus the deviance of the standardized innovations. */
static eqf_status compute_deviance(const filter_pass *p, const double *residuals)
{
    const eqf_trajectory_context *self = p->context;
    eqf_state_estimate *estimate = p->estimate;
    double run_count = (double)self->data->run_count;
    estimate->deviance = -2 * (log(p->precision_product) + M_LN2 * (double)p->precision_exponent);
    for (size_t i = 0; i < self->state_dimension; i++)
        estimate->deviance +=
            run_count * log(2 * M_PI * (pow(self->state_scales[i], 2) + get_noise_variance(self, estimate, i)) /
                            get_initial_variance(self, estimate, i));
    for (size_t e = 0; e < self->equation_count; e++) {
        double deviance,
            min_variance = pow(self->data->fields[self->fields[e]].noise.floor, 2) / estimate->variances[e];
        bool is_estimable =
            estimate->innovations[e].count * (double)self->equation_count >=
            (double)(estimate->filter.parameter_count + EQF_MIN_DEGREES_OF_FREEDOM * self->equation_count);
        EQF_TRY(eqf_compute_residual_deviance(&deviance, residuals + e, self->timeline.sample_count,
                                              self->equation_count, is_estimable ? min_variance : 1));
        estimate->deviance += deviance;
    }
    return EQF_OK;
}

static eqf_status filter_runs(filter_pass *p)
{
    const eqf_trajectory_context *self = p->context;
    const eqf_state_estimate *estimate = p->estimate;
    size_t sample_count = self->timeline.sample_count, block_count = p->normal_equations.block_count,
           width = estimate->filter.parameter_count + 1, sample_index = p->first_sample, flushed_count = sample_index,
           interval = p->first_interval;
    for (const eqf_run *run = p->runs; run < p->runs_end; run++)
        for (size_t i = 0; i < run->size; i++, sample_index++) {
            eqf_kalman_sample sample = get_filter_sample(estimate, p->has_history ? sample_index : sample_index % 2);
            double *rows = estimate->rows + (p->has_history ? flushed_count : 0) * self->equation_count * width;
            if (sample_index % SAMPLES_PER_CHECK == 0)
                EQF_TRY(eqf_check_cancellation());
            if (!i)
                initialize_prior(p, sample);
            assimilate_sample(p, sample, rows + (sample_index - flushed_count) * self->equation_count * width,
                              p->residuals + sample_index * self->equation_count, run, i, sample_index);
            if (sample_index + 1 - flushed_count == BUFFERED_SAMPLE_COUNT || sample_index + 1 == p->end_sample ||
                (sample_index + 1) * block_count >= (flushed_count * block_count / sample_count + 1) * sample_count) {
                eqf_compute_gram(
                    p->normal_equations.blocks[flushed_count * block_count / sample_count],
                    eqf_view_matrix(rows, (sample_index + 1 - flushed_count) * self->equation_count, width),
                    EQF_TRANSPOSE, 1);
                flushed_count = sample_index + 1;
            }
            if (i + 1 == run->size)
                continue;
            if (interval == p->first_interval + p->interval_count)
                EQF_TRY(integrate_batch(p, interval));
            predict_interval(p, sample,
                             get_filter_sample(estimate, p->has_history ? sample_index + 1 : (sample_index + 1) % 2),
                             run, i, interval++);
        }
    return EQF_OK;
}

/* A failure does not stop the other parts, so the operation count does not depend on their schedule. */
static eqf_status filter_part(void *context, size_t index)
{
    filter_pass *p = (filter_pass *)context + index;
    if ((p->status = filter_runs(p)) != EQF_OK)
        snprintf(p->error_message, sizeof p->error_message, "%s", eqf_error_message());
    return EQF_OK;
}

/* Adds the sums of part p to those of `total`. */
static void merge_part(filter_pass *total, const filter_pass *p)
{
    eqf_state_estimate *estimate = total->estimate;
    int exponent;
    total->precision_product = frexp(total->precision_product * p->precision_product, &exponent);
    total->precision_exponent += p->precision_exponent + exponent;
    total->operation_count += p->operation_count;
    estimate->substep_count = EQF_MAX(estimate->substep_count, p->estimate->substep_count);
    estimate->implicit_substep_count = EQF_MAX(estimate->implicit_substep_count, p->estimate->implicit_substep_count);
    for (size_t b = 0; b < p->normal_equations.block_count; b++) {
        eqf_matrix sum = total->normal_equations.blocks[b];
        for (size_t i = 0; i < sum.row_count; i++)
            eqf_add_scaled(eqf_get_row(sum, i), 1, eqf_get_row(p->normal_equations.blocks[b], i), sum.column_count);
    }
}

/* Leaves the sums over all runs in parts[0]. */
static eqf_status filter_parts(filter_pass *parts, size_t count)
{
    if (count == 1)
        return filter_runs(parts);
    EQF_TRY(eqf_run_parallel(count, filter_part, parts));
    for (size_t k = 1; k < count; k++)
        merge_part(parts, &parts[k]);
    eqf_count_operations(parts->operation_count);
    for (size_t k = 0; k < count; k++)
        if (parts[k].status != EQF_OK)
            return EQF_FAIL(parts[k].status, "%s", parts[k].error_message);
    return eqf_check_cancellation();
}

eqf_status eqf_run_kalman_filter(eqf_normal_equations *out, const eqf_trajectory_context *self,
                                 const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                 eqf_arena *arena)
{
    eqf_state_estimate *estimate = candidate->states;
    eqf_run_partition partition = eqf_partition_runs(self->data);
    size_t sample_count = self->timeline.sample_count;
    bool has_history = jacobian_columns->column_count == eqf_count_candidate_parameters(candidate) &&
                       !jacobian_columns->modulations.row_count;
    EQF_NEW(filter_pass, parts, partition.count, arena);
    EQF_NEW(double, residuals, sample_count * self->equation_count, arena);
    for (size_t k = 0; k < partition.count; k++) {
        const size_t *runs = partition.first_runs + k, *samples = partition.first_samples + k;
        parts[k] = (filter_pass){self,
                                 estimate,
                                 .runs = self->data->runs + runs[0],
                                 .runs_end = self->data->runs + runs[1],
                                 .first_sample = samples[0],
                                 .end_sample = samples[1],
                                 .first_interval = samples[0] - runs[0],
                                 .end_interval = samples[1] - runs[1],
                                 .residuals = residuals,
                                 .precision_product = 1,
                                 .has_history = has_history,
                                 .is_concurrent = partition.count > 1};
        if (k)
            EQF_CLONE(parts[k].estimate, estimate, 1, arena);
        EQF_TRY(initialize_pass(&parts[k], candidate, jacobian_columns, arena));
    }
    *out = parts->normal_equations;
    EQF_TRY(filter_parts(parts, partition.count));
    eqf_sum_blocks(out);
    for (size_t e = 0; e < self->equation_count; e++)
        compute_innovation_statistics(&estimate->innovations[e], residuals + e, self->equation_count, sample_count,
                                      estimate->variances[e]);
    for (size_t e = 0; e < self->equation_count; e++)
        EQF_TRY(test_innovations(&estimate->innovations[e], residuals + e, self->equation_count, sample_count,
                                 &self->data->fields[self->fields[e]]));
    return compute_deviance(parts, residuals);
}

eqf_status eqf_run_kalman_smoother(double *const *updates, const eqf_trajectory_context *self,
                                   eqf_state_estimate *estimate, const double *step)
{
    EQF_SCRATCH(scratch);
    size_t sample_count = self->timeline.sample_count, column_count = estimate->filter.parameter_count,
           sample_index = sample_count;
    EQF_NEW(double, residuals, sample_count * self->equation_count, scratch);
    EQF_NEW(double, state, estimate->filter.state_dimension, scratch);
    EQF_NEW(double, adjoint, estimate->filter.state_dimension, scratch);
    EQF_NEW(double, augmented_step, column_count + 1, scratch);
    memcpy(augmented_step, step, column_count * sizeof *step);
    augmented_step[column_count] = 1;
    eqf_multiply_matrices(eqf_view_matrix(residuals, sample_count * self->equation_count, 1), 1,
                          eqf_view_matrix(estimate->rows, sample_count * self->equation_count, column_count + 1),
                          EQF_NO_TRANSPOSE, eqf_view_matrix(augmented_step, column_count + 1, 1), EQF_NO_TRANSPOSE, 0);
    for (size_t r = self->data->run_count; r-- > 0;) {
        memset(adjoint, 0, estimate->filter.state_dimension * sizeof *adjoint);
        for (size_t i = self->data->runs[r].size; i-- > 0;) {
            eqf_kalman_sample sample = get_filter_sample(estimate, --sample_index);
            double *innovations = residuals + sample_index * self->equation_count;
            eqf_smooth_kalman_state(state, adjoint, &estimate->filter, sample, innovations, step);
            for (size_t c = 0; c < self->state_dimension; c++)
                updates[c][sample_index] = state[c];
            for (size_t e = 0; e < self->equation_count; e++)
                innovations[e] = sample.precisions[e] * sample.precisions[e] * estimate->variances[e] *
                                             MAX_INNOVATION_VARIANCE_RATIO >
                                         1
                                     ? innovations[e]
                                     : NAN;
        }
    }
    for (size_t e = 0; e < self->equation_count; e++)
        compute_innovation_statistics(&estimate->innovations[e], residuals + e, self->equation_count, sample_count,
                                      estimate->variances[e]);
    return EQF_OK;
}
