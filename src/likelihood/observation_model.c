/* Pairs the fields of a state-space model with the columns of a dataset. */
#include "data/spline_smoother.h"
#include "data/run_partition.h"
#include "likelihood/square_root_filter.h"

eqf_interpolation eqf_guess_interpolation(const eqf_dataset *data, size_t column)
{
    size_t repeat_count = 0, interval_count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 1; i < run->size; i++, interval_count++)
            repeat_count += run->values[column][i] == run->values[column][i - 1];
    return data->fields[column].is_held || (2 * repeat_count > interval_count && repeat_count < interval_count)
               ? EQF_HELD_INPUT
               : EQF_SMOOTH_INPUT;
}

typedef struct {
    const eqf_observation_model *model;
    size_t field, column;
    eqf_spline_smoother *smoother;
} signal_source;

static eqf_status create_run_signal(void *context, size_t r, eqf_arena *arena)
{
    const signal_source *source = context;
    const eqf_observation_model *model = source->model;
    const eqf_run *run = &model->data->runs[r];
    eqf_operand operand = {.values = run->values[source->column]};
    if (source->smoother)
        EQF_TRY(eqf_get_smoother_operand(&operand, source->smoother, r, model->data->variables.fields[source->column]));
    return eqf_create_input_signal(&model->signals[r * model->system->signature.variables.field_count + source->field],
                                   run->axes[0], operand.values, model->interpolations[source->field], arena);
}

/* `smoother` is NULL to interpolate the samples as they are. */
static eqf_status create_signals(eqf_observation_model *model, size_t field, eqf_spline_smoother *smoother,
                                 eqf_arena *arena)
{
    size_t column = eqf_find_measured_field(&model->system->signature, field, model->data);
    if (smoother)
        EQF_TRY(eqf_cache_smoother_operand(smoother, model->data->variables.fields[column]));
    return eqf_process_runs(model->data, create_run_signal, &(signal_source){model, field, column, smoother}, arena);
}

/* White noise of variance sigma^2 in samples that are dt apart acts as a diffusion of amplitude sigma sqrt(dt). */
static eqf_status add_input_noise(eqf_observation_model *model, size_t field, const eqf_field *measured,
                                  eqf_arena *arena)
{
    static const double MAX_RELATIVE_NOISE = 0.5; /* above it, differences measure a broadband excitation */
    const eqf_noise *noise = &measured->noise;
    if (noise->sigma <= noise->floor || noise->sigma > MAX_RELATIVE_NOISE * measured->stddev ||
        model->system->noise_names.count)
        return EQF_OK;
    eqf_state_space_model *system;
    EQF_CLONE(system, model->noisy_input_system ? model->noisy_input_system : model->system, 1, arena);
    EQF_CLONE(system->states, system->states, system->state_count, arena);
    eqf_axis times = model->data->runs->axes[0];
    double interval = system->is_discrete
                          ? 1
                          : (times.coords[times.count - 1] - times.coords[0]) / (double)EQF_MAX(times.count - 1, 1);
    double amplitude = noise->sigma * sqrt(interval * (1 + noise->correlation) / (1 - noise->correlation));
    const char *input = system->signature.variables.fields[field], *name = eqf_format(arena, "noise(%s)", input);
    const eqf_expr *noisy =
        eqf_add(eqf_symbol(input, arena), eqf_scale(amplitude, eqf_symbol(name, arena), arena), arena);
    EQF_PUSH(system->noise_names.items, system->noise_names.count, arena, name);
    for (eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        state->rhs = eqf_substitute_symbols(state->rhs, &input, &noisy, 1, arena);
    model->noisy_input_system = system;
    return EQF_OK;
}

eqf_status eqf_create_observation_model(eqf_observation_model *out, const eqf_state_space_model *system,
                                        const eqf_dataset *data, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_variables *variables = &system->signature.variables;
    eqf_spline_smoother *smoother = NULL;
    *out = (eqf_observation_model){.system = system, .data = data};
    EQF_ALLOC(out->columns, variables->field_count, arena);
    EQF_ALLOC(out->outputs, variables->field_count, arena);
    EQF_ALLOC(out->interpolations, variables->field_count, arena);
    EQF_ALLOC(out->signals, data->run_count * variables->field_count, arena);
    if (system->has_delay && !system->is_discrete)
        EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    for (size_t f = 0; f < variables->field_count; f++) {
        size_t column = eqf_find_measured_field(&system->signature, f, data);
        if (system->signature.orders[f] == EQF_EXOGENOUS) {
            if (column == data->field_count)
                return EQF_FAIL(EQF_BAD_INPUT, "the data has no column for the input %s", variables->fields[f]);
            out->interpolations[f] = system->interpolations[f] < EQF_INTERPOLATION_COUNT
                                         ? system->interpolations[f]
                                         : eqf_guess_interpolation(data, column);
            EQF_TRY(create_signals(out, f, NULL, arena));
            EQF_TRY(add_input_noise(out, f, &data->fields[column], arena));
        } else if (column < data->field_count) {
            const eqf_noise *noise = &data->fields[column].noise;
            out->columns[out->output_count] = column;
            out->outputs[out->output_count++] = eqf_get_observation(system, f, arena);
            if (system->has_delay)
                EQF_TRY(create_signals(out, f, noise->sigma > noise->floor ? smoother : NULL, arena));
        }
    }
    if (!out->output_count)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the data has no column %s, and no observation equation defines one of its fields (%s)",
                        variables->fields[0], eqf_join_strings(data->variables.fields, data->field_count, ", ", arena));
    return EQF_OK;
}

eqf_status eqf_change_interpolation(eqf_observation_model *out, const eqf_observation_model *model, size_t field,
                                    eqf_interpolation interpolation, eqf_arena *arena)
{
    size_t field_count = model->system->signature.variables.field_count;
    *out = *model;
    EQF_CLONE(out->interpolations, out->interpolations, field_count, arena);
    EQF_CLONE(out->signals, out->signals, out->data->run_count * field_count, arena);
    out->interpolations[field] = interpolation;
    return create_signals(out, field, NULL, arena);
}
