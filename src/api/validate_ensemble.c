#include "api/validate_ensemble.h"
#include "api/initial_states.h"
#include "discretize/problem_from_data.h"

#include <gsl/gsl_sort_double.h>

enum { PATH_COUNT = 19, MAX_SAMPLES = 5000 };

/* `position` is the range's first column in the filter's trace. */
static eqf_status create_problem(eqf_problem *out, const eqf_system_estimate *estimate, eqf_sample_range range,
                                 size_t position, eqf_arena *arena)
{
    const eqf_observation_model *model = estimate->model;
    const eqf_state_space_model *system = model->system;
    eqf_problem whole;
    EQF_TRY(eqf_create_smoothed_problem(&whole, &system->signature, model->data, range.run, NULL, arena));
    eqf_attach_signals(&whole, model, range.run);
    EQF_TRY(eqf_slice_problem(out, &whole, range.first, range.end - range.first, arena));
    for (size_t i = 0; i < system->state_count; i++)
        *out->fields[system->states[i].field].initial[system->states[i].time_order] =
            EQF_AT(estimate->trace.states, i, position);
    return EQF_OK;
}

/* Fills the columns of one range from `position` on. Row 0 takes the measurements. */
static eqf_status draw_paths(eqf_ensemble *out, const eqf_system_estimate *estimate, eqf_sample_range range,
                             size_t position, uint64_t seed)
{
    EQF_SCRATCH(scratch);
    const eqf_observation_model *model = estimate->model;
    const eqf_signature *signature = &model->system->signature;
    const eqf_run *run = &model->data->runs[range.run];
    eqf_problem problem;
    eqf_prediction *paths;
    EQF_TRY(create_problem(&problem, estimate, range, position, scratch));
    EQF_NEW(size_t, fields, model->output_count, scratch);
    EQF_NEW(double, noise, signature->variables.field_count, scratch);
    EQF_NEW(const float *, weights, signature->variables.field_count, scratch);
    for (size_t j = 0; j < model->output_count; j++) {
        size_t column = model->columns[j];
        fields[j] = eqf_find_string(signature->variables.fields, signature->variables.field_count,
                                    model->data->variables.fields[column]);
        noise[fields[j]] = estimate->values[eqf_get_noise_index(model) + j];
        weights[fields[j]] = run->weights[column] ? run->weights[column] + range.first : NULL;
    }
    const eqf_equation_posterior posterior = {*model->system, .noise = noise, .weights = weights};
    eqf_predictor sampler = eqf_create_posterior_sampler(&posterior, signature);
    EQF_TRY(eqf_draw_predictive_samples(&paths, PATH_COUNT, &sampler, &problem, &(eqf_solver_options){.seed = seed},
                                        scratch));
    for (size_t j = 0; j < model->output_count; j++)
        for (size_t row = 0, column = model->columns[j]; row <= PATH_COUNT; row++)
            for (size_t i = 0; i < range.end - range.first; i++) {
                double value = row ? paths[row - 1].values[fields[j]][i] : run->values[column][range.first + i];
                if (!isfinite(value))
                    return EQF_FAIL(EQF_NUMERICAL, "%s is not a finite number at t = %.6g",
                                    model->data->variables.fields[column], problem.axes[0].coords[i]);
                EQF_AT(out->paths[column], row, position + i) =
                    eqf_get_weight(run, column, range.first + i) > 0 ? value : NAN;
            }
    return EQF_OK;
}

eqf_status eqf_draw_ensemble(eqf_ensemble *out, const eqf_system_estimate *estimate, uint64_t seed, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_observation_model *model = estimate->model;
    eqf_sample_range *ranges;
    size_t range_count = 0, sample_count = 0;
    EQF_CLONE(ranges, estimate->ranges, estimate->range_count, scratch);
    for (; range_count < estimate->range_count && sample_count + 1 < MAX_SAMPLES; range_count++) {
        eqf_sample_range *range = &ranges[range_count];
        range->end = EQF_MIN(range->end, range->first + MAX_SAMPLES - sample_count);
        sample_count += range->end - range->first;
    }
    out->times.count = ranges->end - ranges->first;
    EQF_CLONE(out->times.coords, model->data->runs[ranges->run].axes[0].coords + ranges->first, out->times.count,
              arena);
    EQF_ALLOC(out->paths, model->data->field_count, arena);
    for (size_t j = 0; j < model->output_count; j++)
        EQF_TRY(eqf_create_matrix(&out->paths[model->columns[j]], 1 + PATH_COUNT, sample_count, arena));
    for (size_t k = 0, position = 0; k < range_count; position += ranges[k].end - ranges[k].first, k++)
        EQF_TRY(draw_paths(out, estimate, ranges[k], position, seed + ((uint64_t)k << 32)));
    return EQF_OK;
}

eqf_status eqf_compare_distributions(double *distance, double *threshold, eqf_matrix paths)
{
    EQF_SCRATCH(scratch);
    EQF_NEW_MATRIX(quantiles, paths.row_count, paths.column_count, scratch);
    EQF_NEW(double, totals, paths.column_count, scratch);
    size_t count = 0;
    for (size_t row = 0; row < paths.row_count; row++) {
        count = 0;
        for (size_t i = 0; i < paths.column_count; i++)
            if (!isnan(EQF_AT(paths, 0, i)))
                EQF_AT(quantiles, row, count++) = EQF_AT(paths, row, i);
        gsl_sort(eqf_get_row(quantiles, row), 1, count);
        eqf_add_scaled(totals, 1, eqf_get_row(quantiles, row), count);
    }
    *distance = *threshold = 0;
    for (size_t row = 0; row < paths.row_count; row++) {
        double sum = 0, *result = row ? threshold : distance;
        for (size_t i = 0; i < count; i++) {
            double value = EQF_AT(quantiles, row, i);
            sum += fabs(value - (totals[i] - value) / (double)(paths.row_count - 1));
        }
        *result = fmax(*result, sum / (double)count);
    }
    return EQF_OK;
}
