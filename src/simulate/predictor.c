#include "simulate/predictor.h"
#include "discretize/random_field.h"

/* The lower streams of a seed draw initial conditions and inputs. */
enum { FIRST_SAMPLE_STREAM = 1 << 20 };
enum { MAX_SAMPLE_VALUES = 1 << 27 }; /* 1 GiB */

eqf_status eqf_allocate_prediction(eqf_prediction *out, const eqf_signature *signature, size_t size, eqf_arena *arena)
{
    *out = (eqf_prediction){.error = NAN};
    EQF_ALLOC(out->values, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] != EQF_EXOGENOUS)
            EQF_ALLOC(out->values[f], size, arena);
    return EQF_OK;
}

eqf_status eqf_predict_solution(eqf_prediction *out, const eqf_predictor *predictor, const eqf_problem *problem,
                                const eqf_solver_options *options, eqf_arena *arena)
{
    static const eqf_solver_options default_options;
    EQF_TRY(
        eqf_allocate_prediction(out, &predictor->signature, problem->axes[0].count * problem->snapshot_size, arena));
    EQF_TRY(eqf_check_cancellation());
    eqf_status status = predictor->predict(out, predictor, problem, options ? options : &default_options, arena);
    if (status == EQF_NUMERICAL)
        EQF_TRY(eqf_check_cancellation()); /* names the limit, if one caused the failure */
    return status;
}

typedef struct {
    eqf_prediction *samples;
    size_t count;
    const eqf_predictor *predictor;
    const eqf_problem *problem;
    const eqf_solver_options *options;
} sampling_plan;

static eqf_status draw_sample_batch(void *context, size_t batch)
{
    EQF_SCRATCH(scratch);
    const sampling_plan *plan = context;
    eqf_solver_options options = *plan->options;
    size_t first = batch * EQF_SAMPLE_BATCH_SIZE;
    options.progress = NULL;
    EQF_TRY(eqf_check_cancellation());
    EQF_TRY(eqf_create_random_generator(&options.generator, options.seed, FIRST_SAMPLE_STREAM + batch, scratch));
    return plan->predictor->draw_samples(plan->samples + first, EQF_MIN(plan->count - first, EQF_SAMPLE_BATCH_SIZE),
                                         plan->predictor, plan->problem, &options);
}

eqf_status eqf_draw_predictive_samples(eqf_prediction **out, size_t count, const eqf_predictor *predictor,
                                       const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena)
{
    size_t size = problem->axes[0].count * problem->snapshot_size;
    if ((double)count * (double)size * (double)predictor->signature.variables.field_count > MAX_SAMPLE_VALUES)
        return EQF_FAIL(EQF_BAD_INPUT, "%zu predictive samples of %zu values per field exceed the limit of %d values",
                        count, size, MAX_SAMPLE_VALUES);
    EQF_ALLOC(*out, count, arena);
    for (eqf_prediction *sample = *out; sample < *out + count; sample++) {
        EQF_TRY(eqf_allocate_prediction(sample, &predictor->signature, size, arena));
        for (size_t f = 0; f < predictor->signature.variables.field_count; f++)
            for (size_t i = 0; sample->values[f] && i < size; i++)
                sample->values[f][i] = NAN;
    }
    return eqf_run_parallel((count + EQF_SAMPLE_BATCH_SIZE - 1) / EQF_SAMPLE_BATCH_SIZE, draw_sample_batch,
                            &(sampling_plan){*out, count, predictor, problem, options});
}

eqf_status eqf_list_solver_expressions(const eqf_expr ***out, size_t *count, const eqf_state_space_model *system,
                                       const eqf_problem *problem, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    EQF_ALLOC(*out, system->state_count + variables->field_count + 2 * system->invariant_count, arena);
    *count = 0;
    for (size_t k = 0; k < system->state_count; k++)
        (*out)[(*count)++] = system->states[k].rhs;
    for (size_t f = 0; f < variables->field_count; f++)
        if (system->equations[f].closed_form)
            (*out)[(*count)++] = system->equations[f].closed_form;
    for (size_t i = 0; i < system->invariant_count; i++) {
        const eqf_expr *magnitude = eqf_number(0, arena);
        for (size_t k = 0; k < eqf_count_summands(system->invariants[i]); k++)
            magnitude =
                eqf_add(magnitude, eqf_call_builtin("abs", eqf_get_summand(system->invariants[i], k), arena), arena);
        (*out)[(*count)++] = system->invariants[i];
        (*out)[(*count)++] = magnitude;
    }
    for (size_t f = 0; f < variables->field_count; f++)
        for (size_t i = 0; system->signature.orders[f] == EQF_EXOGENOUS && problem->fields[f].formula[0] && i < *count;
             i++)
            EQF_TRY(
                eqf_replace_field(&(*out)[i], (eqf_jet){.field = f}, problem->fields[f].formula[0], variables, arena));
    return EQF_OK;
}

eqf_status eqf_add_invariant_notes(eqf_prediction *out, const eqf_state_space_model *system, const double *sums,
                                   eqf_arena *arena)
{
    static const double MAX_RELATIVE_RESIDUAL = 2e-2;
    for (size_t i = 0; i < system->invariant_count; i++)
        if (sums[2 * i] > pow(MAX_RELATIVE_RESIDUAL, 2) * sums[2 * i + 1])
            EQF_PUSH(out->notes.items, out->notes.count, arena,
                     eqf_format(arena, "The start or the rate equations do not keep 0 = %s.",
                                eqf_print_expr(system->invariants[i], 4, arena)));
    return EQF_OK;
}

eqf_status eqf_merge_notes(eqf_strings *destination, eqf_strings notes, eqf_arena *arena)
{
    for (size_t i = 0; i < notes.count; i++)
        if (eqf_find_string(destination->items, destination->count, notes.items[i]) == destination->count)
            EQF_PUSH(destination->items, destination->count, arena, eqf_format(arena, "%s", notes.items[i]));
    return EQF_OK;
}

/* Welford's update, which avoids cancellation when the mean is large. */
void eqf_accumulate_error(eqf_error_sums *sums, double predicted, double measured)
{
    double deviation = measured - sums->mean;
    sums->mean += deviation / ++sums->count;
    sums->total_sum_squares += deviation * (measured - sums->mean);
    sums->residual_sum_squares += (predicted - measured) * (predicted - measured);
}

void eqf_accumulate_snapshot_error(eqf_error_sums *sums, const eqf_problem *problem, const double *predicted,
                                   const double *measured, const float *weights)
{
    for (size_t grid_index = 0; grid_index < problem->snapshot_size; grid_index++)
        if ((!weights || weights[grid_index] > 0) && eqf_is_interior_point(problem, grid_index))
            eqf_accumulate_error(sums, predicted[grid_index], measured[grid_index]);
}

double eqf_compute_relative_error(const eqf_error_sums *sums, size_t field_count)
{
    double total = 0, used_count = 0;
    for (const eqf_error_sums *s = sums; s < sums + field_count; s++) {
        /* A constant field is normalized by its value, or by 1 if that is 0. */
        double normalization =
            s->total_sum_squares > 0 ? s->total_sum_squares : s->count * (s->mean != 0 ? s->mean * s->mean : 1);
        if (s->count > 0)
            total += s->residual_sum_squares / normalization, used_count++;
    }
    return used_count > 0 ? sqrt(total / used_count) : NAN;
}
