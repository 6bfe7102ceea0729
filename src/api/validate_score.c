/* Residual statistics of a validation: relative error, error growth with lead time, and consistency with noise. */
#include "api/validate.h"
#include "api/validate_segment.h"
#include "likelihood/residual_test.h"

#include <gsl/gsl_cdf.h>

enum { LEAD_TIME_BIN_COUNT = 8 };
/* Tolerances for initial and boundary noise, and for the error of the noise estimate. */
static const double MAX_RESIDUAL_RATIO = 1.12, CORRELATION_TOLERANCE = 0.2;

/* Sums for one field. The weighted ones are of residuals scaled to the noise of a sample of weight 1. */
typedef struct {
    eqf_error_sums model, baseline, model_bins[LEAD_TIME_BIN_COUNT], baseline_bins[LEAD_TIME_BIN_COUNT];
    double weighted_squares, weighted_products, pair_count, inverse_weights;
} residual_sums;

typedef struct {
    const eqf_run *run;
    size_t field, first, end, snapshot_size;
    const double *simulated;
    const bool *is_interior;
    bool has_delay, is_steady;
    double max_duration, *means, *counts, *previous; /* arrays are [grid index] */
} segment_view;

static bool is_history(const segment_view *p, size_t sample)
{
    return p->has_delay && isnan(p->simulated[sample]);
}

/* Over time at each grid point; of a steady field, over the grid. */
static void compute_means(const segment_view *p)
{
    double grid_mean = 0;
    for (size_t i = 0; p->is_steady && i < p->snapshot_size; i++)
        grid_mean += p->run->values[p->field][i] / (double)p->snapshot_size;
    for (size_t grid_index = 0; grid_index < p->snapshot_size; grid_index++)
        p->means[grid_index] = grid_mean, p->counts[grid_index] = 0, p->previous[grid_index] = NAN;
    for (size_t i = p->first; i < p->end && !p->is_steady; i++)
        for (size_t grid_index = 0, sample = i * p->snapshot_size; grid_index < p->snapshot_size;
             grid_index++, sample++)
            if (eqf_get_weight(p->run, p->field, sample) > 0 && !is_history(p, sample))
                p->means[grid_index] +=
                    (p->run->values[p->field][sample] - p->means[grid_index]) / ++p->counts[grid_index];
}

static void accumulate_segment(residual_sums *sums, eqf_error_sums *run_sums, const segment_view *p)
{
    const double *t = p->run->axes[0].coords;
    compute_means(p);
    for (size_t i = p->first; i < p->end; i++) {
        double fraction = p->max_duration > 0 ? (t[i] - t[p->first]) / p->max_duration : 0;
        size_t bin = (size_t)fmin(fmax(ceil(fraction * LEAD_TIME_BIN_COUNT - 1e-9) - 1, 0), LEAD_TIME_BIN_COUNT - 1);
        for (size_t grid_index = 0, sample = i * p->snapshot_size; grid_index < p->snapshot_size;
             grid_index++, sample++) {
            double weight = p->is_interior[grid_index] && !is_history(p, sample)
                                ? eqf_get_weight(p->run, p->field, sample)
                                : 0,
                   previous_residual = p->previous[grid_index - (p->is_steady && grid_index)];
            double measured = p->run->values[p->field][sample], simulated = p->simulated[sample];
            double residual = p->previous[grid_index] = weight > 0 ? sqrt(weight) * (simulated - measured) : NAN;
            if (!(weight > 0))
                continue;
            eqf_accumulate_error(run_sums, simulated, measured);
            eqf_accumulate_error(&sums->model, simulated, measured);
            eqf_accumulate_error(&sums->baseline, p->means[grid_index], measured);
            eqf_accumulate_error(&sums->model_bins[bin], simulated, measured);
            eqf_accumulate_error(&sums->baseline_bins[bin], p->means[grid_index], measured);
            sums->weighted_squares += residual * residual, sums->inverse_weights += 1 / weight;
            if (!isnan(previous_residual))
                sums->weighted_products += residual * previous_residual, sums->pair_count++;
        }
    }
}

static size_t get_segment_end(const eqf_validation *v, size_t r, size_t k)
{
    return k + 1 < v->runs[r].segment_count ? v->runs[r].segment_starts[k + 1] : v->data->runs[r].axes[0].count;
}

static eqf_status accumulate_run(residual_sums *sums, eqf_validation *v, size_t r, double max_duration)
{
    EQF_SCRATCH(scratch);
    const eqf_run *run = &v->data->runs[r];
    eqf_problem grid = {.axis_count = v->data->axis_count};
    memcpy(grid.axes, run->axes, sizeof grid.axes);
    memcpy(grid.boundary_width, v->boundary_width, sizeof grid.boundary_width);
    segment_view p = {run, .snapshot_size = eqf_get_snapshot_size(run), .max_duration = max_duration};
    p.is_steady = v->data->is_steady;
    p.has_delay = v->loaded_model.predictor.system && v->loaded_model.predictor.system->has_delay;
    EQF_NEW(bool, is_interior, p.snapshot_size, scratch);
    EQF_NEW(eqf_error_sums, run_sums, v->data->field_count, scratch);
    EQF_ALLOC(p.means, 3 * p.snapshot_size, scratch);
    p.is_interior = is_interior, p.counts = p.means + p.snapshot_size, p.previous = p.counts + p.snapshot_size;
    for (size_t grid_index = 0; grid_index < p.snapshot_size; grid_index++)
        is_interior[grid_index] = eqf_is_interior_point(&grid, grid_index);
    for (p.field = 0; p.field < v->data->field_count; p.field++)
        for (size_t k = 0; (p.simulated = v->runs[r].simulated[p.field]) && k < v->runs[r].segment_count; k++) {
            p.first = v->runs[r].segment_starts[k], p.end = get_segment_end(v, r, k);
            accumulate_segment(&sums[p.field], &run_sums[p.field], &p);
        }
    v->runs[r].error = eqf_compute_relative_error(run_sums, v->data->field_count);
    return EQF_OK;
}

static void score_field(eqf_validated_field *out, const residual_sums *sums, const eqf_noise *noise, size_t field_count)
{
    double count = sums->model.count, weighted_rms = sqrt(sums->weighted_squares / count),
           sampling_tolerance = 3 / sqrt((double)eqf_correct_for_multiple_tests((size_t)count, field_count));
    out->error = eqf_compute_relative_error(&sums->model, 1);
    out->baseline_error = eqf_compute_relative_error(&sums->baseline, 1);
    out->residual = sqrt(sums->model.residual_sum_squares / count);
    /* Undersampling inflates the noise estimate, and the residual is an upper bound on the noise. */
    out->noise = fmin(noise->sigma * sqrt(sums->inverse_weights / count), out->residual);
    out->correlation = sums->pair_count > 0 && weighted_rms > 0
                           ? sums->weighted_products / sums->pair_count / (weighted_rms * weighted_rms)
                           : 0;
    out->correlation = fmin(fmax(out->correlation, -1), 1);
    /* One perturbed trajectory estimates the propagated noise only roughly, so twice its variance is allowed. */
    double noise_variance = noise->sigma * noise->sigma,
           propagated_variance = 2 * out->propagated_noise * out->propagated_noise;
    double expected_correlation =
        (noise->correlation * noise_variance + propagated_variance) / (noise_variance + propagated_variance);
    if (noise->quantization_step > 2 * noise->sigma) /* quantization error is constant while the field is */
        expected_correlation = 1;
    out->is_noise_like = out->error < EQF_NEGLIGIBLE_ERROR ||
                         (fmin(weighted_rms, out->residual) <=
                              (MAX_RESIDUAL_RATIO + sampling_tolerance) * sqrt(noise_variance + propagated_variance) &&
                          out->correlation <= expected_correlation + CORRELATION_TOLERANCE + sampling_tolerance &&
                          out->correlation >= fmin(noise->correlation, 0) - CORRELATION_TOLERANCE - sampling_tolerance);
}

/* Without space axes, the residuals must also pass the whiteness test of `fit`, unless they are quantization error. */
static eqf_status test_whiteness(eqf_validation *v, size_t f)
{
    EQF_SCRATCH(scratch);
    const eqf_noise *noise = &v->data->fields[f].noise;
    size_t count = 0, segment_count = 0;
    for (size_t r = 0; r < v->data->run_count; r++)
        count += v->data->runs[r].size, segment_count += v->runs[r].segment_count;
    if (v->data->axis_count > 1 || !v->fields[f].is_noise_like || v->fields[f].error < EQF_NEGLIGIBLE_ERROR ||
        noise->quantization_step > 2 * noise->sigma)
        return EQF_OK;
    EQF_NEW(double, residuals, count, scratch);
    for (size_t r = 0, position = 0; r < v->data->run_count; r++)
        for (size_t i = 0; i < v->data->runs[r].size; i++) {
            double weight = eqf_get_weight(&v->data->runs[r], f, i);
            residuals[position++] =
                weight > 0 ? sqrt(weight) * (v->runs[r].simulated[f][i] - v->data->runs[r].values[f][i]) : NAN;
        }
    /* Fitting one initial value to each n samples correlates the residuals by about 1/n, which n^2 samples would
     * detect. */
    const eqf_signature *signature = &v->loaded_model.predictor.signature;
    size_t fitted_count = 0;
    for (size_t k = 0; k < signature->variables.field_count; k++)
        fitted_count += (size_t)EQF_MAX(signature->orders[k], 0) * segment_count;
    count = (size_t)fmin((double)count, pow((double)count / (double)fitted_count, 2));
    eqf_residual_statistics statistics;
    EQF_TRY(eqf_analyze_residuals(&statistics, residuals, count, noise->correlation));
    eqf_correct_residual_statistics(&statistics, v->data->field_count);
    v->fields[f].is_noise_like = statistics.is_white;
    return EQF_OK;
}

/* Adds the products of the residual with the one-step prediction less the simulation, and their squares, to `sums`. */
static eqf_status accumulate_map_products(double *sums, eqf_flow *flow, double *outputs, const eqf_validation *v,
                                          const eqf_observation_model *model, size_t r)
{
    const eqf_state_space_model *system = model->system;
    const eqf_run *run = &v->data->runs[r];
    EQF_TRY(eqf_start_flow(flow, run->axes[0], model->signals + r * system->signature.variables.field_count, false));
    for (size_t i = 1, segment = 0; i < run->size; i++) {
        for (size_t k = 0; k < system->state_count; k++) {
            const double *values =
                run->values[eqf_find_measured_field(&system->signature, system->states[k].field, v->data)];
            for (size_t l = 0; l < flow->lane_count; l++)
                eqf_get_flow_state(flow)[k * flow->lane_count + l] = values[i - 1];
        }
        eqf_invalidate_flow_rhs(flow);
        EQF_TRY(eqf_advance_flow(flow, run->axes[0].coords[i]));
        eqf_evaluate_flow_outputs(outputs, flow, false);
        bool is_restart = i == get_segment_end(v, r, segment);
        segment += is_restart;
        for (size_t j = 0; j < model->output_count && !is_restart; j++) {
            size_t f = model->columns[j];
            double simulated = v->runs[r].simulated[f][i],
                   product = eqf_get_weight(run, f, i) * (run->values[f][i] - simulated) *
                             (outputs[j * flow->lane_count] - simulated) / pow(eqf_get_field_scale(v->data, f), 2);
            sums[0] += product, sums[1] += product * product;
        }
    }
    return EQF_OK;
}

eqf_status eqf_test_map_residuals(bool *is_noise_like, const eqf_validation *v, const eqf_observation_model *model)
{
    EQF_SCRATCH(scratch);
    eqf_flow *flow;
    double sums[2] = {0};
    EQF_TRY(eqf_create_flow(&flow, model->system,
                            &(eqf_flow_options){1, .outputs = model->outputs, .output_count = model->output_count},
                            scratch));
    EQF_NEW(double, outputs, model->output_count * flow->lane_count, scratch);
    for (size_t r = 0; r < v->data->run_count; r++)
        EQF_TRY(accumulate_map_products(sums, flow, outputs, v, model, r));
    *is_noise_like = sums[0] <= gsl_cdf_ugaussian_Qinv(EQF_SIGNIFICANCE_LEVEL) * sqrt(sums[1]);
    return EQF_OK;
}

static eqf_status score_ensemble(eqf_validation *v, const eqf_system_estimate *estimate, uint64_t seed)
{
    eqf_status status = eqf_draw_ensemble(&v->ensemble, estimate, seed, &v->arena);
    if (status == EQF_NUMERICAL) {
        v->ensemble.paths = NULL;
        EQF_PUSH(v->notes.items, v->notes.count, &v->arena,
                 eqf_format(&v->arena, "The distribution is not scored, because a sample path failed: %s",
                            eqf_error_message()));
        return eqf_check_cancellation();
    }
    EQF_TRY(status);
    for (size_t f = 0; f < v->data->field_count; f++) {
        eqf_validated_field *field = &v->fields[f];
        EQF_TRY(eqf_compare_distributions(&field->distribution_distance, &field->distribution_threshold,
                                          v->ensemble.paths[f]));
        field->distribution_distance /= eqf_get_field_scale(v->data, f);
        field->distribution_threshold /= eqf_get_field_scale(v->data, f);
    }
    return EQF_OK;
}

eqf_status eqf_score_innovations(eqf_validation *v, const eqf_observation_model *observations, uint64_t seed)
{
    EQF_SCRATCH(scratch);
    const eqf_state_space_model *system = observations->system;
    eqf_system_estimate estimate;
    eqf_system_fit_options options = {.is_local = !eqf_has_unmeasured_state(observations, EQF_MAX_TIME_ORDER)};
    EQF_TRY(eqf_fit_system(&estimate, observations, &options, scratch));
    size_t count = estimate.trace.residuals.column_count;
    double sum_squares = 0;
    v->is_noise_like = true;
    for (size_t j = 0; j < observations->output_count; j++) {
        size_t column = observations->columns[j];
        eqf_validated_field *field = &v->fields[column];
        eqf_residual_statistics statistics;
        EQF_TRY(eqf_analyze_residuals(&statistics, eqf_get_row(estimate.trace.residuals, j), count, 0));
        field->innovation_error =
            eqf_compute_rms(eqf_get_row(estimate.trace.innovations, j), count) / eqf_get_field_scale(v->data, column);
        field->innovation_ratio = statistics.rms, sum_squares += statistics.rms * statistics.rms;
        v->is_noise_like &= field->is_noise_like =
            statistics.is_white &&
            fabs(statistics.rms - 1) <= MAX_RESIDUAL_RATIO - 1 + 3 / sqrt((double)statistics.count) &&
            eqf_is_within_noise(estimate.values[j], statistics.count, &v->data->fields[column]);
    }
    v->innovation_error = estimate.error;
    v->innovation_ratio = sqrt(sum_squares / (double)observations->output_count);
    for (size_t r = 0, position = 0; r < estimate.range_count;
         position += eqf_count_range_samples(estimate.ranges[r++]))
        for (size_t i = 0; i < system->state_count; i++)
            if (!system->states[i].time_order && v->runs[r].hidden[system->states[i].field])
                memcpy(v->runs[r].hidden[system->states[i].field] + estimate.ranges[r].first,
                       &EQF_AT(estimate.trace.states, i, position),
                       eqf_count_range_samples(estimate.ranges[r]) * sizeof(double));
    return v->draws_ensemble ? score_ensemble(v, &estimate, seed) : EQF_OK;
}

/* Combines the residual of a subset with the variance of `total`, so that errors share one normalization. */
static eqf_error_sums normalize_subset(const eqf_error_sums *total, double residual_sum_squares, double count)
{
    return (eqf_error_sums){count, total->mean, count > 0 ? total->total_sum_squares * count / total->count : 0,
                            residual_sum_squares};
}

static eqf_status compute_error_growth(eqf_validation *v, const residual_sums *sums, double max_duration,
                                       eqf_error_sums *model, eqf_error_sums *baseline)
{
    size_t count = v->data->field_count;
    for (size_t bin = 0; bin < LEAD_TIME_BIN_COUNT; bin++) {
        for (size_t f = 0; f < count; f++) {
            double sample_count = sums[f].model_bins[bin].count;
            model[f] = normalize_subset(&sums[f].model, sums[f].model_bins[bin].residual_sum_squares, sample_count);
            baseline[f] =
                normalize_subset(&sums[f].model, sums[f].baseline_bins[bin].residual_sum_squares, sample_count);
        }
        eqf_lead_time_bin point = {max_duration * (double)(bin + 1) / LEAD_TIME_BIN_COUNT,
                                   eqf_compute_relative_error(model, count),
                                   eqf_compute_relative_error(baseline, count)};
        if (!isnan(point.error))
            EQF_PUSH(v->error_growth, v->bin_count, &v->arena, point);
    }
    return EQF_OK;
}

eqf_status eqf_score_validation(eqf_validation *v)
{
    EQF_SCRATCH(scratch);
    size_t count = v->data->field_count;
    EQF_NEW(residual_sums, sums, count, scratch);
    EQF_NEW(eqf_error_sums, model, 3 * count, scratch);
    eqf_error_sums *baseline = model + count, *noise = baseline + count;
    double max_duration = 0;
    for (size_t r = 0; r < v->data->run_count; r++)
        for (size_t k = 0; k < v->runs[r].segment_count; k++) {
            const double *t = v->data->runs[r].axes[0].coords;
            max_duration = fmax(max_duration, t[get_segment_end(v, r, k) - 1] - t[v->runs[r].segment_starts[k]]);
        }
    for (size_t r = 0; r < v->data->run_count; r++)
        EQF_TRY(accumulate_run(sums, v, r, max_duration));
    v->is_noise_like = true;
    for (size_t f = 0; f < count; f++) {
        model[f] = sums[f].model, baseline[f] = sums[f].baseline;
        if (!(v->fields[f].is_predicted = model[f].count > 0))
            continue;
        score_field(&v->fields[f], &sums[f], &v->data->fields[f].noise, count);
        EQF_TRY(test_whiteness(v, f));
        noise[f] = normalize_subset(&model[f], pow(v->fields[f].noise, 2) * model[f].count, model[f].count);
        v->is_noise_like &= v->fields[f].is_noise_like;
    }
    v->error = eqf_compute_relative_error(model, count);
    v->baseline_error = eqf_compute_relative_error(baseline, count);
    v->noise = eqf_compute_relative_error(noise, count);
    if (isnan(v->error))
        return EQF_FAIL(EQF_BAD_INPUT, "%s has no values to compare with the simulation", v->data->source);
    return v->data->is_steady ? EQF_OK : compute_error_growth(v, sums, max_duration, model, baseline);
}
