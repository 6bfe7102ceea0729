/* Error of a learned rhs against the closed-form rhs, on the training runs and on those runs scaled about their mean.
 */
#include "data/spline_smoother.h"
#include "neural/validation_split.h"
#include "api/compare.h"

/* Large enough to leave the data range, and small enough for a model to be expected to extrapolate. */
static const double EXTRAPOLATION_FACTOR = 1.5;

static bool is_any_snapshot(const void *context, size_t run, size_t time_index)
{
    (void)context, (void)run, (void)time_index;
    return true;
}

static eqf_status scale_about_mean(const eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_dataset *copy;
    EQF_TRY(eqf_filter_snapshots(&copy, data, is_any_snapshot, NULL, arena));
    for (const eqf_run *run = copy->runs; run < copy->runs + copy->run_count; run++)
        for (size_t f = 0; f < data->field_count; f++)
            for (size_t i = 0; !data->fields[f].is_input && i < run->size; i++)
                run->values[f][i] += (EXTRAPOLATION_FACTOR - 1) * (run->values[f][i] - data->fields[f].mean);
    *out = copy;
    return EQF_OK;
}

static bool is_outside_range(const eqf_dataset *data, const eqf_run *run, size_t sample)
{
    for (size_t f = 0; f < data->field_count; f++)
        if (run->values[f][sample] < data->fields[f].min || run->values[f][sample] > data->fields[f].max)
            return true;
    return false;
}

typedef struct {
    const eqf_neural_model_type *model_type;
    const json_t *body;
    const eqf_model *equation;
    const eqf_dataset *data;
    bool is_extrapolation;
} rhs_comparison;

static eqf_status accumulate_run_error(eqf_error_sums *sums, const rhs_comparison *comparison, size_t r)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = comparison->data;
    const eqf_run *run = &data->runs[r];
    EQF_NEW(double *, learned, data->field_count, scratch);
    EQF_NEW(double, reference, run->size, scratch);
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_ALLOC(learned[f], run->size, scratch);
        for (size_t i = 0; i < run->size; i++)
            learned[f][i] = NAN;
    }
    int order;
    eqf_spline_smoother *smoother;
    EQF_TRY(comparison->model_type->evaluate_rhs(learned, &order, comparison->body, data, r));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    for (const eqf_equation *e = comparison->equation->equations;
         e < comparison->equation->equations + comparison->equation->equation_count; e++) {
        size_t f = e->field ? eqf_find_string(data->variables.fields, data->field_count, e->field) : data->field_count;
        if (f == data->field_count || e->order != order)
            continue;
        const eqf_expr *rhs = eqf_bind_parameters(e->rhs, comparison->equation->parameters,
                                                  comparison->equation->parameter_count, scratch);
        EQF_TRY(eqf_evaluate_smoothed_expressions(&reference, smoother, r, &rhs, 1));
        for (size_t i = 0; i < run->size; i++)
            if (isfinite(learned[f][i] + reference[i]) &&
                (!comparison->is_extrapolation || is_outside_range(data, run, i)))
                eqf_accumulate_error(&sums[f], learned[f][i], reference[i]);
    }
    return EQF_OK;
}

eqf_status eqf_compute_rhs_errors(double out[2], const eqf_neural_model_type *model_type, const json_t *body,
                                  const eqf_model *equation, const eqf_dataset *training)
{
    EQF_SCRATCH(scratch);
    rhs_comparison comparison = {model_type, body, equation, training, false};
    for (size_t region = 0; region < 2; region++) {
        EQF_NEW(eqf_error_sums, sums, training->field_count, scratch);
        if ((comparison.is_extrapolation = region))
            EQF_TRY(scale_about_mean(&comparison.data, training, scratch));
        for (size_t r = 0; r < training->run_count; r++)
            if (training->runs[r].axes[0].count > 1)
                EQF_TRY(accumulate_run_error(sums, &comparison, r));
        out[region] = eqf_compute_relative_error(sums, training->field_count);
    }
    return EQF_OK;
}
