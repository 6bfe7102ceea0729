/* The values of an estimate: their initial guesses, and their transfer to other sample ranges. */
#include "estimate/system_estimate.h"
#include "model/state_domain.h"

static bool is_zero_throughout(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != 0)
            return false;
    return true;
}

static bool is_delayed(const eqf_expr *e, const char *name)
{
    for (size_t i = 0; i < e->count; i++)
        if (is_delayed(e->args[i], name))
            return true;
    return e->function == &eqf_delay_function && eqf_has_symbol(e->args[0], name);
}

static bool is_delayed_state(const eqf_state_space_model *system, const char *name)
{
    for (const eqf_field_equation *equation = system->equations;
         equation < system->equations + system->signature.variables.field_count; equation++)
        if (equation->rhs && is_delayed(equation->closed_form ? equation->closed_form : equation->reduced_rhs, name))
            return true;
    return false;
}

/* A measured state takes its sample, and a hidden one its scale. */
static void read_state(double *state, const eqf_system_estimate *e, const eqf_run *run, size_t sample)
{
    const eqf_state_space_model *system = e->model->system;
    const eqf_dataset *data = e->model->data;
    for (size_t i = 0; i < system->state_count; i++) {
        size_t column = eqf_find_measured_field(&system->signature, system->states[i].field, data);
        state[i] = system->states[i].time_order ? 0
                   : column < data->field_count ? run->values[column][sample]
                                                : e->scales[i];
    }
}

/* Noise may put the first sample outside the domain of the equations, as a level below 0 is for sqrt(h). Then a later
 * sample stands in for it. */
static void read_first_valid_state(double *state, const eqf_system_estimate *e, eqf_sample_range range)
{
    const eqf_run *run = &e->model->data->runs[range.run];
    for (size_t offset = 0; range.first + offset < range.end; offset += 1 + offset / 2) {
        read_state(state, e, run, range.first + offset);
        if (eqf_is_state_in_domain(e->model->system, state))
            return;
    }
    read_state(state, e, run, range.first);
}

/* A state that is 0 throughout a run stays exactly 0, where the slightest seed might grow. */
static void guess_initial_state(eqf_system_estimate *e, size_t group)
{
    const eqf_state_space_model *system = e->model->system;
    const eqf_dataset *data = e->model->data;
    eqf_sample_range range = e->ranges[group];
    const eqf_run *run = &data->runs[range.run];
    read_first_valid_state(e->values + eqf_get_initial_index(e->model, group), e, range);
    for (size_t i = 0, j = eqf_get_initial_index(e->model, group); i < system->state_count; i++, j++) {
        const eqf_state_variable *state = &system->states[i];
        size_t column = eqf_find_measured_field(&system->signature, state->field, data);
        bool is_measured = column < data->field_count,
             is_zero = is_measured && is_zero_throughout(run->values[column], run->size);
        e->coordinates[j] = (eqf_coordinate){
            e->values[j], e->scales[i], -INFINITY,
            INFINITY,     false,        is_zero || state->is_algebraic || (state->initial && !range.first)};
        bool has_history = system->has_delay && is_measured && !is_zero && range.first && !e->is_free_run &&
                           is_delayed_state(system, state->name);
        eqf_coordinate *modes =
            e->coordinates + eqf_get_initial_index(e->model, group) + system->state_count + i * EQF_HISTORY_MODE_COUNT;
        for (size_t k = 0; system->has_delay && k < EQF_HISTORY_MODE_COUNT; k++)
            modes[k] = (eqf_coordinate){0, e->scales[i], -INFINITY, INFINITY, false, !has_history || k >= range.first};
    }
}

static eqf_status allocate_values(eqf_system_estimate *e, eqf_arena *arena)
{
    EQF_ALLOC(e->values, eqf_get_initial_index(e->model, e->range_count), arena);
    EQF_ALLOC(e->coordinates, eqf_get_initial_index(e->model, e->range_count), arena);
    return EQF_OK;
}

eqf_status eqf_create_scaled_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                      const eqf_sample_range *ranges, size_t range_count, const double *scales,
                                      double relative_interval, eqf_arena *arena)
{
    const eqf_dataset *data = model->data;
    *out = (eqf_system_estimate){model,
                                 ranges,
                                 range_count,
                                 .relative_interval = relative_interval,
                                 .stage = EQF_OUTPUT_ERROR_STAGE,
                                 .deviance = INFINITY};
    EQF_TRY(allocate_values(out, arena));
    EQF_CLONE(out->scales, scales, model->system->state_count, arena);
    for (size_t j = 0; j < model->output_count; j++) {
        const eqf_field *field = &data->fields[model->columns[j]];
        double min_noise = field->noise.is_user_specified ? eqf_get_noise_scale(field) : field->noise.floor;
        double noise = fmax(fmin(eqf_get_noise_scale(field), 0.1 * eqf_get_variation(field)), min_noise);
        out->values[eqf_get_noise_index(model) + j] = noise;
        out->coordinates[eqf_get_noise_index(model) + j] = (eqf_coordinate){0, noise, min_noise, INFINITY, true, false};
    }
    for (size_t group = 0; group < range_count; group++)
        guess_initial_state(out, group);
    return EQF_OK;
}

eqf_status eqf_create_measured_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                        const eqf_sample_range *ranges, size_t range_count, eqf_arena *arena)
{
    const eqf_state_space_model *system = model->system;
    const eqf_dataset *data = model->data;
    eqf_axis times = data->runs[ranges->run].axes[0];
    double frequency =
        times.count > 1 ? fmax(data->bandwidth[0] * (double)times.count, 1) / eqf_get_axis_extent(times) : 1;
    EQF_NEW(double, scales, system->state_count, arena);
    for (size_t i = 0; i < system->state_count; i++) {
        size_t column = eqf_find_measured_field(&system->signature, system->states[i].field, data);
        scales[i] = eqf_get_variation(&data->fields[column < data->field_count ? column : 0]) *
                    pow(frequency, system->states[i].time_order);
    }
    EQF_TRY(eqf_create_scaled_estimate(out, model, ranges, range_count, scales, data->bandwidth[0], arena));
    out->is_free_run = true;
    return EQF_OK;
}

eqf_status eqf_create_system_estimate(eqf_system_estimate *out, const eqf_observation_model *model,
                                      const eqf_sample_range *ranges, size_t range_count,
                                      const eqf_scale_analysis *analysis, size_t draw_index, const double *guesses,
                                      eqf_arena *arena)
{
    const eqf_state_space_model *system = model->system;
    const eqf_dataset *data = model->data;
    size_t count = system->parameter_names.count;
    EQF_NEW(double, values, count, arena);
    EQF_NEW(eqf_coordinate, coordinates, count, arena);
    EQF_NEW(double, scales, system->state_count, arena);
    EQF_NEW(double, magnitudes, system->signature.variables.field_count, arena);
    EQF_TRY(eqf_draw_initial_guess(values, coordinates, magnitudes, analysis, draw_index, guesses));
    for (size_t i = 0; i < system->state_count; i++) {
        const eqf_state_variable *state = &system->states[i];
        size_t column = eqf_find_measured_field(&system->signature, state->field, data);
        scales[i] = (column < data->field_count ? eqf_get_variation(&data->fields[column]) : magnitudes[state->field]) *
                    pow(analysis->frequency, state->time_order);
    }
    EQF_TRY(eqf_create_scaled_estimate(out, model, ranges, range_count, scales, 1 / (double)analysis->correlation_lag,
                                       arena));
    memcpy(out->values, values, count * sizeof *values);
    memcpy(out->coordinates, coordinates, count * sizeof *coordinates);
    return EQF_OK;
}

static void copy_initial_state(eqf_system_estimate *out, size_t group, const eqf_system_estimate *source)
{
    eqf_sample_range range = out->ranges[group];
    size_t n = out->model->system->state_count, first = eqf_get_initial_index(out->model, group);
    for (size_t k = 0, position = 0; k < source->range_count;
         position += eqf_count_range_samples(source->ranges[k++])) {
        eqf_sample_range other = source->ranges[k];
        if (other.run != range.run || range.first < other.first || range.first >= other.end ||
            (range.first > other.first && !source->trace.states.data))
            continue;
        for (size_t i = 0; i < (range.first == other.first ? eqf_count_local_values(out->model->system) : n); i++)
            out->values[first + i] =
                range.first == other.first
                    ? source->values[eqf_get_initial_index(out->model, k) + i]
                    : EQF_AT(source->trace.states, i, position + (range.first - other.first) / other.stride);
        return;
    }
}

eqf_status eqf_transfer_estimate(eqf_system_estimate *out, const eqf_system_estimate *source,
                                 const eqf_sample_range *ranges, size_t range_count, eqf_arena *arena)
{
    eqf_system_estimate copy = {source->model,
                                .range_count = range_count,
                                .relative_interval = source->relative_interval,
                                .is_free_run = source->is_free_run,
                                .has_loose_tolerance = source->has_loose_tolerance,
                                .starts_at_rest = source->starts_at_rest,
                                .stage = source->stage,
                                .deviance = INFINITY,
                                .max_lag = source->max_lag,
                                .min_error = source->min_error,
                                .work = source->work};
    size_t shared_count = eqf_get_initial_index(source->model, 0);
    eqf_sample_range *range_copies;
    EQF_CLONE(range_copies, ranges, range_count, arena);
    copy.ranges = range_copies;
    EQF_CLONE(copy.scales, source->scales, source->model->system->state_count, arena);
    EQF_TRY(allocate_values(&copy, arena));
    memcpy(copy.values, source->values, shared_count * sizeof *copy.values);
    memcpy(copy.coordinates, source->coordinates, shared_count * sizeof *copy.coordinates);
    for (size_t group = 0; group < range_count; group++) {
        guess_initial_state(&copy, group);
        copy_initial_state(&copy, group, source);
    }
    *out = copy;
    return EQF_OK;
}

static bool has_hidden_history(const eqf_state_space_model *system, const eqf_dataset *data)
{
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (state->initial || (eqf_find_measured_field(&system->signature, state->field, data) == data->field_count &&
                               is_delayed_state(system, state->name)))
            return true;
    return false;
}

bool eqf_can_start_at_rest(const eqf_observation_model *model)
{
    const eqf_signature *signature = &model->system->signature;
    const eqf_dataset *data = model->data;
    bool is_at_rest = model->system->has_delay;
    for (size_t f = 0; is_at_rest && f < signature->variables.field_count; f++) {
        size_t column = eqf_find_measured_field(signature, f, data);
        if (is_delayed_state(model->system, signature->variables.fields[f]))
            for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
                is_at_rest &= signature->orders[f] == EQF_EXOGENOUS && run->size > 1 &&
                              run->values[column][0] == run->values[column][1];
    }
    return is_at_rest;
}

eqf_status eqf_skip_unknown_history(eqf_system_estimate *e, double lag, eqf_arena *arena)
{
    enum { MIN_KEPT_SAMPLES = 3 };
    static const double LAG_MARGIN = 1.03;
    const eqf_state_space_model *system = e->model->system;
    eqf_sample_range *ranges;
    EQF_CLONE(ranges, e->ranges, e->range_count, arena);
    if (!system->has_delay || e->starts_at_rest || has_hidden_history(system, e->model->data))
        return EQF_OK;
    for (eqf_sample_range *range = ranges; range < ranges + e->range_count; range++) {
        const double *times = e->model->data->runs[range->run].axes[0].coords;
        double end_time = times[0] + lag * (system->is_discrete ? 1 - 1e-9 : LAG_MARGIN);
        /* A lag that is still estimated must leave half of the range; a known one only what fixes the initial state. */
        size_t reserve = MIN_KEPT_SAMPLES * range->stride;
        bool can_skip_all =
            !system->parameter_names.count && range->end > reserve && times[range->end - reserve] >= end_time;
        while (times[range->first] < end_time && (can_skip_all || 2 * (range->first + range->stride) < range->end))
            range->first += range->stride;
    }
    return eqf_transfer_estimate(e, e, ranges, e->range_count, arena);
}
