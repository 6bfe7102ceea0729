/* Concatenates the runs of an ODE dataset and interpolates its inputs for the flow map. */
#include "data/change_points.h"
#include "likelihood/flow_map.h"
#include "linalg/piecewise_polynomial.h"

/* A polynomial through a step would ring, so each interval whose stencil holds one is linear. */
static void interpolate_near_step(eqf_timeline *timeline, const eqf_run *run, size_t first_interval,
                                  const eqf_change_point *step)
{
    size_t index = timeline->input_count - 1;
    const double *values = run->values[step->field];
    for (size_t i = EQF_MAX(step->before, 2) - 2; i <= step->after + 1 && i + 1 < run->size; i++)
        memcpy(timeline->cubics[index] + 4 * (first_interval + i),
               (double[]){values[i], values[i + 1] - values[i], 0, 0}, 4 * sizeof(double));
    timeline->step_sizes[index][first_interval + step->before] = values[step->after] - values[step->before];
}

typedef struct {
    const eqf_dataset *data;
    size_t field, *first_intervals; /* [run] */
    bool is_smoothed;
    double *cubics;
} input_interpolation;

static eqf_status interpolate_run(void *context, eqf_spline_smoother *smoother, size_t r,
                                  __attribute__((unused)) eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const input_interpolation *input = context;
    const eqf_run *run = &input->data->runs[r];
    const double *values = run->values[input->field];
    eqf_piecewise_polynomial signal;
    if (input->is_smoothed)
        EQF_TRY(eqf_evaluate_smoothed_jet(&values, smoother, r, (eqf_jet){.field = input->field}));
    EQF_TRY(eqf_create_piecewise_polynomial(&signal, run->axes[0], values,
                                            input->data->fields[input->field].is_held ? 1 : 4, scratch));
    for (size_t i = 0; i + 1 < signal.knots.count; i++)
        for (size_t power = 0; power < signal.point_count; power++)
            input->cubics[4 * (input->first_intervals[r] + i) + power] =
                signal.coefficients[i * signal.point_count + power] *
                pow(signal.knots.coords[i + 1] - signal.knots.coords[i], (double)power);
    return EQF_OK;
}

static eqf_status add_input(eqf_timeline *timeline, const eqf_dataset *data, eqf_spline_smoother *smoother,
                            size_t field, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_field *input = &data->fields[field];
    eqf_change_points steps = {0};
    size_t index = timeline->input_count++;
    timeline->inputs[index] = field;
    EQF_ALLOC(timeline->cubics[index], 4 * timeline->interval_count, arena);
    EQF_ALLOC(timeline->step_sizes[index], timeline->interval_count, arena);
    if (!input->is_held)
        EQF_TRY(eqf_find_input_steps(&steps, data, field, scratch));
    EQF_NEW(size_t, first_intervals, data->run_count, scratch);
    for (size_t r = 1; r < data->run_count; r++)
        first_intervals[r] = first_intervals[r - 1] + data->runs[r - 1].size - 1;
    bool is_smoothed = input->noise.sigma > input->noise.floor && !input->is_held && !steps.count;
    input_interpolation interpolation = {data, field, first_intervals, is_smoothed, timeline->cubics[index]};
    EQF_TRY(eqf_process_smoother_runs(smoother, interpolate_run, &interpolation));
    for (size_t k = 0; k < steps.count; k++)
        interpolate_near_step(timeline, &data->runs[steps.items[k].run], first_intervals[steps.items[k].run],
                              &steps.items[k]);
    return EQF_OK;
}

eqf_status eqf_create_timeline(eqf_timeline *out, const eqf_dataset *data, eqf_spline_smoother *smoother,
                               const eqf_candidate *model_template, eqf_arena *arena)
{
    *out = (eqf_timeline){0};
    size_t sample_count = eqf_count_samples(data);
    EQF_ALLOC(out->times, sample_count, arena);
    EQF_ALLOC(out->first_samples, sample_count, arena);
    EQF_ALLOC(out->inputs, data->field_count, arena);
    EQF_ALLOC(out->cubics, data->field_count, arena);
    EQF_ALLOC(out->step_sizes, data->field_count, arena);
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i++) {
            if (i + 1 < run->size)
                out->first_samples[out->interval_count++] = out->sample_count;
            out->times[out->sample_count++] = run->axes[0].coords[i];
        }
    for (size_t f = 0; f < data->field_count; f++) {
        bool has_equation = false;
        for (size_t e = 0; e < model_template->equation_count; e++)
            has_equation |= model_template->equations[e].field == f;
        if (!has_equation)
            EQF_TRY(add_input(out, data, smoother, f, arena));
    }
    return EQF_OK;
}
