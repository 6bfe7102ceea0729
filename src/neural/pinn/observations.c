#include "neural/pinn/observations.h"

#include "discretize/problem_from_data.h"

#include <gsl/gsl_interp.h>

static size_t get_run_index(const eqf_observations *s)
{
    return (size_t)(s->run - s->data->runs);
}

static eqf_status add_field_observable(eqf_observations *s, size_t f, eqf_spline_smoother *smoother, eqf_arena *arena)
{
    const eqf_signature *signature = &s->equations->dynamics->signature;
    size_t column = eqf_find_measured_field(signature, f, s->data);
    if (column == s->data->field_count)
        return EQF_OK;
    const eqf_field *field = &s->data->fields[column];
    const double *raw = s->run->values[column], *smoothed = raw;
    if (smoother && eqf_is_noisy(field))
        EQF_TRY(eqf_evaluate_smoothed_jet(&smoothed, smoother, get_run_index(s), (eqf_jet){.field = column}));
    if (signature->orders[f] == EQF_EXOGENOUS) {
        s->problem.fields[f].values = s->data->axis_count > 1 ? smoothed : raw;
        return EQF_OK;
    }
    EQF_PUSH(s->observables, s->observable_count, arena,
             (eqf_observable){eqf_get_observation(s->equations->dynamics, f, arena), column, raw, smoothed,
                              1 / eqf_get_variation(field)});
    s->noise = hypot(s->noise, field->noise.sigma / eqf_get_variation(field));
    return EQF_OK;
}

eqf_status eqf_create_observations(eqf_observations *out, const eqf_pinn_equations *equations, const eqf_dataset *data,
                                   size_t run, eqf_spline_smoother *smoother, eqf_arena *arena)
{
    const eqf_signature *signature = &equations->dynamics->signature;
    *out = (eqf_observations){data, &data->runs[run], equations, .leverage = 1};
    out->problem = (eqf_problem){*signature, data->axis_count, .snapshot_size = 1};
    memcpy(out->problem.axes, out->run->axes, sizeof out->problem.axes);
    for (size_t a = 1; a < data->axis_count; a++)
        out->problem.snapshot_size *= out->run->axes[a].count;
    EQF_ALLOC(out->problem.fields, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++)
        EQF_TRY(add_field_observable(out, f, smoother, arena));
    if (!out->observable_count)
        return EQF_FAIL(EQF_BAD_INPUT, "%s holds none of the model's fields", data->source);
    return smoother ? eqf_get_smoother_leverage(&out->leverage, smoother, run) : EQF_OK;
}

/* The derivative of an output's data column along an axis, or NULL if the output is unmeasured. */
static eqf_status get_smoothed_derivative(const double **out, const eqf_observations *s, eqf_spline_smoother *smoother,
                                          size_t output, size_t axis)
{
    eqf_jet jet = {
        .field = eqf_find_measured_field(&s->problem.signature, s->equations->unknown_fields[output].field, s->data)};
    jet.orders.by_axis[axis] = 1;
    *out = NULL;
    return jet.field < s->data->field_count ? eqf_evaluate_smoothed_jet(out, smoother, get_run_index(s), jet) : EQF_OK;
}

eqf_status eqf_add_derivative_observations(eqf_observations *s, eqf_spline_smoother *smoother,
                                           const eqf_problem_scales *scales, eqf_arena *arena)
{
    static const double DERIVATIVE_WEIGHT = 0.5; /* relative to the weight of a value */
    for (size_t o = 0; o < s->equations->outputs.field_count; o++)
        for (size_t a = 0; a < EQF_MIN(s->data->axis_count, (size_t)EQF_MAX_AXES); a++) {
            const double *derivative;
            EQF_TRY(get_smoothed_derivative(&derivative, s, smoother, o, a));
            eqf_jet jet = {.field = o};
            jet.orders.by_axis[a] = 1;
            /* Derivative noise is dominated by the highest frequency that the smoother passes. */
            double max_frequency = s->leverage < 1 && s->observables[0].raw != s->observables[0].smoothed
                                       ? M_PI_2 * s->data->bandwidth[a] * (double)s->run->axes[a].count
                                       : 1;
            double derivative_scale =
                scales->fields[o].scale * fmax(max_frequency, scales->frequencies[a]) / scales->domain[a].scale;
            size_t column =
                eqf_find_measured_field(&s->problem.signature, s->equations->unknown_fields[o].field, s->data);
            if (derivative)
                EQF_PUSH(s->observables, s->observable_count, arena,
                         (eqf_observable){eqf_create_jet_symbol(jet, &s->equations->outputs, arena), column, derivative,
                                          derivative, DERIVATIVE_WEIGHT / derivative_scale});
        }
    return EQF_OK;
}

eqf_status eqf_estimate_observation_scales(eqf_problem_scales *out, const eqf_observations *s,
                                           eqf_spline_smoother *smoother, eqf_arena *arena)
{
    *out = (eqf_problem_scales){.axis_count = s->data->axis_count, .field_count = s->equations->outputs.field_count};
    EQF_ALLOC(out->fields, out->field_count, arena);
    for (size_t a = 0; a < EQF_MIN(out->axis_count, (size_t)EQF_MAX_AXES); a++) {
        eqf_axis axis = s->run->axes[a];
        out->domain[a] = eqf_get_interval_scaling(axis.coords[0], axis.coords[axis.count - 1]);
        for (size_t o = 0; o < out->field_count; o++) {
            const double *derivative;
            EQF_TRY(get_smoothed_derivative(&derivative, s, smoother, o, a));
            out->fields[o] = (eqf_scaling){1, 1};
            if (!derivative)
                continue;
            const eqf_field *field = &s->data->fields[eqf_find_measured_field(
                &s->problem.signature, s->equations->unknown_fields[o].field, s->data)];
            out->fields[o] = (eqf_scaling){field->mean, eqf_get_variation(field)};
            double derivative_scale = sqrt(eqf_dot(derivative, derivative, s->run->size) / (double)s->run->size);
            out->frequencies[a] =
                fmax(out->frequencies[a], derivative_scale / eqf_get_variation(field) * out->domain[a].scale);
        }
    }
    return EQF_OK;
}

/* The exogenous symbols are each observable's value and square-root weight, followed by those of the equations. */
static void store_sample(eqf_matrix points, size_t p, const eqf_observations *s, size_t sample, bool is_raw)
{
    size_t row = points.row_count - s->equations->exogenous.count - 2 * s->observable_count;
    eqf_store_sample_coordinates(points, p, s->run->axes, s->data->axis_count, sample);
    for (const eqf_observable *o = s->observables; o < s->observables + s->observable_count; o++) {
        EQF_AT(points, row++, p) = (is_raw ? o->raw : o->smoothed)[sample];
        EQF_AT(points, row++, p) = sqrt(fabs(eqf_get_weight(s->run, o->column, sample)));
    }
}

static size_t find_nearest_index(eqf_axis axis, double x)
{
    size_t lower_index = axis.count > 1 ? gsl_interp_bsearch(axis.coords, x, 0, axis.count - 1) : 0;
    return lower_index + (axis.count > 1 && x - axis.coords[lower_index] > axis.coords[lower_index + 1] - x);
}

static eqf_status snap_to_samples(eqf_matrix points, const eqf_collocation_set *set)
{
    const eqf_observations *s = set->context;
    for (size_t p = 0; p < points.column_count; p++) {
        size_t sample = 0;
        for (size_t a = 0; a < s->data->axis_count; a++)
            sample = sample * s->run->axes[a].count + find_nearest_index(s->run->axes[a], EQF_AT(points, a, p));
        store_sample(points, p, s, sample, false);
    }
    eqf_fill_exogenous_values(points, s->equations, &s->problem);
    return EQF_OK;
}

static eqf_status create_observation_set(eqf_collocation_set *out, const eqf_observations *s, const eqf_ansatz *ansatz,
                                         size_t point_count, eqf_arena *arena)
{
    eqf_strings exogenous = {0};
    EQF_NEW(const eqf_expr *, residuals, s->observable_count, arena);
    for (size_t k = 0; k < s->observable_count; k++) {
        const char *value = eqf_format(arena, "value:%zu", k), *weight = eqf_format(arena, "weight:%zu", k);
        EQF_PUSH(exogenous.items, exogenous.count, arena, value);
        EQF_PUSH(exogenous.items, exogenous.count, arena, weight);
        residuals[k] = eqf_mul(eqf_symbol(weight, arena),
                               eqf_sub(s->observables[k].formula, eqf_symbol(value, arena), arena), arena);
    }
    for (size_t g = 0; g < s->equations->exogenous.count; g++)
        EQF_PUSH(exogenous.items, exogenous.count, arena, s->equations->exogenous.items[g]);
    EQF_TRY(eqf_create_collocation_set(out, ansatz, residuals, s->observable_count, exogenous, point_count, arena));
    for (size_t k = 0; k < s->observable_count; k++)
        out->weights[k] = s->observables[k].weight;
    out->context = s;
    out->fill_exogenous = snap_to_samples;
    return EQF_OK;
}

eqf_status eqf_create_observation_set(eqf_collocation_set *out, double *effective_count, const eqf_observations *s,
                                      const eqf_ansatz *ansatz, double start_time, double end_time, size_t row_count,
                                      eqf_arena *arena)
{
    eqf_axis times = s->run->axes[0];
    size_t first = 0, end = times.count, snapshot_size = s->problem.snapshot_size;
    while (first < end && times.coords[first] < start_time)
        first++;
    while (end > first && times.coords[end - 1] > end_time)
        end--;
    size_t sample_count = (end - first) * snapshot_size, point_count = row_count / s->observable_count + 1;
    /* Allow up to twice the rows in order to use raw samples, since smoothing may bias them. */
    point_count = sample_count <= 2 * point_count ? sample_count : point_count;
    *effective_count = fmin((double)sample_count, (double)point_count / s->leverage);
    if (!sample_count)
        return EQF_OK;
    EQF_TRY(create_observation_set(out, s, ansatz, point_count, arena));
    out->low[0] = times.coords[first];
    out->high[0] = times.coords[end - 1];
    out->has_fixed_points = point_count == sample_count;
    for (size_t p = 0; out->has_fixed_points && p < sample_count; p++)
        store_sample(out->batch.points, p, s, first * snapshot_size + p, true);
    if (out->has_fixed_points)
        eqf_fill_exogenous_values(out->batch.points, s->equations, &s->problem);
    return EQF_OK;
}
