#include "estimate/scale_analysis.h"

#include <gsl/gsl_randist.h>

/* Standard deviations of the logarithmic relations. UNCONSTRAINED_STDDEV fixes the scale of a hidden field. */
static const double TERM_STDDEV = 1.5, ARGUMENT_STDDEV = 1, EXACT_STDDEV = 0.01, UNCONSTRAINED_STDDEV = 30;
static const double TYPICAL_EXPONENT = 2, SIGN_FLIP_PROBABILITY = 0.3;
/* A field's mean is an offset if it exceeds this many of its standard deviations. */
static const double MIN_OFFSET_RATIO = 10;

/* A linear form: a coefficient for each unknown, then a constant. */
static eqf_status create_form(double **out, const eqf_scale_analysis *a, double constant)
{
    EQF_ALLOC(*out, a->unknown_count + 1, a->arena);
    (*out)[a->unknown_count] = constant;
    return EQF_OK;
}

/* Requires form = other + constant. `other` may be NULL. */
static eqf_status add_relation(eqf_scale_analysis *a, const double *form, const double *other, double constant,
                               double stddev)
{
    double *row;
    EQF_TRY(create_form(&row, a, -constant / stddev));
    for (size_t k = 0; k <= a->unknown_count; k++)
        row[k] += (form[k] - (other ? other[k] : 0)) / stddev;
    EQF_PUSH(a->rows, a->row_count, a->arena, row);
    return EQF_OK;
}

static double get_length(const eqf_dataset *data, size_t axis)
{
    double length = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        length = fmax(length, run->axes[axis].coords[run->axes[axis].count - 1] - run->axes[axis].coords[0]);
    return length > 0 ? length : 1;
}

/* The measured field behind a system field, or NULL if it is hidden or identically zero. */
static const eqf_field *find_measurement(const eqf_scale_analysis *a, size_t field)
{
    size_t column = eqf_find_measured_field(&a->system->signature, field, a->data);
    const eqf_field *measured = column < a->data->field_count ? &a->data->fields[column] : NULL;
    return measured && (measured->mean != 0 || measured->stddev > 0) ? measured : NULL;
}

static eqf_status measure_jet(double **out, const eqf_scale_analysis *a, eqf_jet jet)
{
    const eqf_field *measured = find_measurement(a, jet.field);
    double constant = a->system->is_discrete ? 0 : jet.orders.by_axis[0] * log(a->frequency);
    for (size_t axis = 1; axis < a->data->axis_count; axis++) /* between the longest wave and the shortest */
        constant += jet.orders.by_axis[axis] *
                    log(M_PI * sqrt((double)a->data->runs->axes[axis].count) / get_length(a->data, axis));
    if (measured)
        constant +=
            log(eqf_get_total_order(jet.orders) && measured->stddev > 0 ? measured->stddev
                                                                        : hypot(measured->mean, measured->stddev));
    EQF_TRY(create_form(out, a, constant));
    (*out)[a->system->parameter_names.count + jet.field] = !measured;
    return EQF_OK;
}

static size_t find_parameter(const eqf_scale_analysis *a, const eqf_expr *e)
{
    const eqf_strings *names = &a->system->parameter_names;
    return e->kind == EQF_SYMBOL ? eqf_find_string(names->items, names->count, e->name) : names->count;
}

static void mark_parameters(bool *marks, const eqf_scale_analysis *a, const eqf_expr *e)
{
    marks[find_parameter(a, e)] = true;
    for (size_t i = 0; e->kind != EQF_CALL && i < e->count; i++)
        mark_parameters(marks, a, e->args[i]);
}

static bool is_noise(const eqf_scale_analysis *a, const eqf_expr *e)
{
    const eqf_strings *names = &a->system->noise_names;
    return e->kind == EQF_SYMBOL && eqf_find_string(names->items, names->count, e->name) < names->count;
}

static eqf_status measure_symbol(double **out, const eqf_scale_analysis *a, const eqf_expr *e)
{
    const eqf_variables *variables = &a->system->signature.variables;
    int axis = eqf_parse_axis_symbol(e->name, variables);
    eqf_jet jet;
    if (eqf_parse_jet(&jet, e->name, variables))
        return measure_jet(out, a, jet);
    if (axis >= 0)
        return create_form(out, a, log(get_length(a->data, (size_t)axis) / 2));
    if (is_noise(a, e))
        return create_form(out, a, a->system->is_discrete ? 0 : 0.5 * log(a->frequency));
    EQF_TRY(create_form(out, a, 0));
    (*out)[find_parameter(a, e)] = 1;
    return EQF_OK;
}

static eqf_status measure_expr(double **out, eqf_scale_analysis *a, const eqf_expr *e);

/* In a sum such as T - Ta, where T varies little about a large mean, the parameter cancels that mean. Records its
 * offset, and returns the index of the field's operand with the logarithm of its variation; e->count if there is none.
 */
static size_t find_offset_operand(double *log_variation, eqf_scale_analysis *a, const eqf_expr *e)
{
    size_t index = e->count, parameter = a->system->parameter_names.count;
    double mean = 0, parameter_factor = 1, factor;
    for (size_t i = 0; e->kind == EQF_SUM && i < e->count; i++) {
        const eqf_expr *body = eqf_split_factor(&factor, e->args[i], a->arena);
        eqf_jet jet;
        if (find_parameter(a, body) < a->system->parameter_names.count) {
            parameter = find_parameter(a, body), parameter_factor = factor;
        } else if (body->kind == EQF_SYMBOL && eqf_parse_jet(&jet, body->name, &a->system->signature.variables) &&
                   !eqf_get_total_order(jet.orders)) {
            const eqf_field *field = find_measurement(a, jet.field);
            if (field && field->stddev > 0 && fabs(field->mean) > MIN_OFFSET_RATIO * field->stddev)
                index = i, mean += factor * field->mean, *log_variation = log(fabs(factor) * field->stddev);
        }
    }
    if (index == e->count || parameter == a->system->parameter_names.count || a->is_logarithmic[parameter])
        return e->count;
    a->offsets[parameter] = -mean / parameter_factor;
    return index;
}

/* The mean magnitude of operands that are added or compared. Zeros have none. */
static eqf_status balance_operands(double **out, eqf_scale_analysis *a, const eqf_expr *e)
{
    double **forms = NULL, *form;
    double log_variation = 0;
    size_t count = 0, offset_index = find_offset_operand(&log_variation, a, e);
    bool has_time = false;
    for (size_t i = 0; i < e->count; i++) {
        const eqf_expr *body = eqf_split_factor(&(double){0}, e->args[i], a->arena);
        has_time |= body->kind == EQF_SYMBOL && !strcmp(body->name, "t");
        if (!eqf_is_number(e->args[i], 0)) {
            EQF_TRY(i == offset_index ? create_form(&form, a, log_variation) : measure_expr(&form, a, e->args[i]));
            EQF_PUSH(forms, count, a->arena, form);
        }
    }
    for (size_t i = 0; has_time && i < e->count; i++)
        a->is_time[find_parameter(a, eqf_split_factor(&(double){0}, e->args[i], a->arena))] = true;
    EQF_TRY(create_form(out, a, 0));
    for (size_t i = 0; i < count; i++)
        eqf_add_scaled(*out, 1 / (double)count, forms[i], a->unknown_count + 1);
    for (size_t i = 0; count > 1 && i < count; i++)
        EQF_TRY(add_relation(a, forms[i], *out, 0, ARGUMENT_STDDEV));
    return EQF_OK;
}

static eqf_status measure_call(double **out, eqf_scale_analysis *a, const eqf_expr *e)
{
    const char *name = e->function->name;
    double *argument;
    if (e->function == &eqf_delay_function) {
        mark_parameters(a->is_logarithmic, a, e->args[1]);
        a->is_lag[find_parameter(a, e->args[1])] = true;
        EQF_TRY(measure_expr(&argument, a, e->args[1]));
        EQF_TRY(add_relation(a, argument, NULL, -log(a->frequency), TERM_STDDEV));
        return measure_expr(out, a, e->args[0]);
    }
    if (e->count > 1 || !strcmp(name, "abs"))
        return balance_operands(out, a, e);
    if (!strcmp(name, "log"))
        mark_parameters(a->is_logarithmic, a, e->args[0]);
    EQF_TRY(measure_expr(&argument, a, e->args[0]));
    /* The argument of a forcing turns about once per correlation time. */
    double magnitude =
        eqf_has_symbol(e, "t") && e->function->is_entire ? log(a->frequency * get_length(a->data, 0) / 2) : 0;
    if (strcmp(name, "sign") != 0)
        EQF_TRY(add_relation(a, argument, NULL, magnitude, ARGUMENT_STDDEV));
    return create_form(out, a, 0);
}

static eqf_status measure_power(double **out, eqf_scale_analysis *a, const eqf_expr *e)
{
    double *base, *form, exponent = e->args[1]->value;
    if (e->args[1]->kind != EQF_NUMBER) {
        exponent = exponent < 0 ? -TYPICAL_EXPONENT : TYPICAL_EXPONENT;
        EQF_TRY(measure_expr(&form, a, e->args[1]));
        EQF_TRY(add_relation(a, form, NULL, log(TYPICAL_EXPONENT), ARGUMENT_STDDEV));
    }
    if (e->args[1]->kind != EQF_NUMBER || exponent < 0 || exponent != floor(exponent))
        mark_parameters(a->is_logarithmic, a, e->args[0]);
    EQF_TRY(measure_expr(&base, a, e->args[0]));
    EQF_TRY(create_form(out, a, 0));
    eqf_add_scaled(*out, exponent, base, a->unknown_count + 1);
    return EQF_OK;
}

/* The logarithm of e's magnitude, as a linear form. Adds the relations within e. */
static eqf_status measure_expr(double **out, eqf_scale_analysis *a, const eqf_expr *e)
{
    switch (e->kind) {
    case EQF_SYMBOL:
        return measure_symbol(out, a, e);
    case EQF_SUM:
        return balance_operands(out, a, e);
    case EQF_CALL:
        return measure_call(out, a, e);
    case EQF_POWER:
        return measure_power(out, a, e);
    default:
        EQF_TRY(create_form(out, a, e->value != 0 ? log(fabs(e->value)) : 0));
        for (size_t i = 0; i < e->count; i++) {
            double *factor;
            EQF_TRY(measure_expr(&factor, a, e->args[i]));
            eqf_add_scaled(*out, 1, factor, a->unknown_count + 1);
            for (size_t k = 0; is_noise(a, e->args[i]) && k < e->count; k++) /* the sign of a diffusion is arbitrary */
                a->is_logarithmic[find_parameter(a, e->args[k])] = true;
        }
        return EQF_OK;
    }
}

/* Doubles the lag until the mean squared difference of some simulated field reaches its variance. */
static void measure_time_scale(eqf_scale_analysis *a)
{
    const eqf_dataset *data = a->data;
    const eqf_signature *signature = &a->system->signature;
    a->frequency = 1, a->log_frequency_stddev = TERM_STDDEV, a->correlation_lag = 1;
    double ratio = 0;
    for (size_t lag = 1; ratio < 1; lag *= 2) {
        double count = 0, sum = 0, sum_squares = 0;
        for (size_t f = 0; f < signature->variables.field_count; f++) {
            const eqf_field *field = signature->orders[f] == EQF_EXOGENOUS ? NULL : find_measurement(a, f);
            double differences = 0, pair_count = 0;
            for (const eqf_run *run = data->runs; field && run < data->runs + data->run_count; run++) {
                const double *times = run->axes[0].coords, *values = run->values[field - data->fields];
                size_t size = eqf_get_snapshot_size(run);
                for (size_t i = 0; i + lag < run->axes[0].count; i += 1 + run->axes[0].count / 256, pair_count++) {
                    double logarithm = log(times[i + lag] - times[i]);
                    differences += pow(values[(i + lag) * size + size / 2] - values[i * size + size / 2], 2);
                    count++, sum += logarithm, sum_squares += logarithm * logarithm;
                }
            }
            if (pair_count > 0)
                ratio = fmax(ratio, differences / pair_count / (field->stddev * field->stddev));
        }
        if (count == 0)
            break;
        a->correlation_lag = lag, a->frequency = exp(-sum / count);
        a->log_frequency_stddev = sqrt(TERM_STDDEV * TERM_STDDEV + fmax(sum_squares / count - pow(sum / count, 2), 0));
    }
}

eqf_status eqf_analyze_scales(eqf_scale_analysis *out, const eqf_state_space_model *system, const eqf_dataset *data,
                              eqf_arena *arena)
{
    size_t parameter_count = system->parameter_names.count, field_count = system->signature.variables.field_count;
    *out = (eqf_scale_analysis){system, data, .unknown_count = parameter_count + field_count, .arena = arena};
    EQF_ALLOC(out->is_logarithmic, parameter_count + 1, arena); /* the extra entry takes the marks of other nodes */
    EQF_ALLOC(out->is_time, parameter_count + 1, arena);
    EQF_ALLOC(out->is_lag, parameter_count + 1, arena);
    EQF_ALLOC(out->offsets, parameter_count, arena);
    measure_time_scale(out);
    out->typical_max_lag = fmin(5 / out->frequency, get_length(data, 0) / 4);
    double *lhs, *term;
    for (size_t f = 0; f < field_count; f++) {
        const eqf_expr *rhs = system->equations[f].rhs;
        int order = system->signature.orders[f];
        if (order == EQF_ALGEBRAIC)
            EQF_TRY(measure_expr(&term, out, rhs));

        for (size_t i = 0; order > 0 && i < eqf_count_summands(rhs); i++) {
            EQF_TRY(measure_jet(&lhs, out, (eqf_jet){f, {{(uint8_t)order}}}));
            EQF_TRY(measure_expr(&term, out, eqf_get_summand(rhs, i)));
            EQF_TRY(add_relation(out, term, lhs, 0, out->log_frequency_stddev));
        }
    }
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (state->initial && !eqf_is_number(state->initial, 0)) {
            EQF_TRY(measure_jet(&lhs, out, (eqf_jet){state->field, {{(uint8_t)state->time_order}}}));
            EQF_TRY(measure_expr(&term, out, state->initial));
            EQF_TRY(add_relation(out, term, lhs, 0, 0.5 * ARGUMENT_STDDEV));
        }
    return EQF_CHECK_ARENA(arena);
}

static void free_generator(void *generator)
{
    gsl_rng_free(generator);
}

static double get_guess(const eqf_scale_analysis *a, const double *guesses, size_t index)
{
    const eqf_model_parameter *parameter = &a->system->parameters[index];
    return parameter->lower_bound == parameter->upper_bound ? parameter->lower_bound : guesses ? guesses[index] : NAN;
}

static eqf_status solve_perturbed_relations(double *logarithms, const eqf_scale_analysis *a, const double *guesses,
                                            gsl_rng *generator, double temperature, eqf_arena *arena)
{
    size_t size = a->unknown_count;
    EQF_NEW_MATRIX(gram, size, size, arena);
    for (size_t r = 0; r < a->row_count; r++) {
        const double *row = a->rows[r];
        eqf_add_scaled(logarithms, gsl_ran_gaussian(generator, temperature) - row[size], row, size);
        for (size_t k = 0; k < size; k++)
            eqf_add_scaled(eqf_get_row(gram, k), row[k], row, size);
    }
    for (size_t k = 0; k < size; k++) {
        double guess = k < a->system->parameter_names.count ? get_guess(a, guesses, k) - a->offsets[k] : NAN;
        bool is_guessed = fabs(guess) > 0;
        double precision = pow(is_guessed ? EXACT_STDDEV : UNCONSTRAINED_STDDEV, -2);
        EQF_AT(gram, k, k) += precision;
        logarithms[k] += is_guessed ? precision * log(fabs(guess)) : 0;
    }
    if (!eqf_factorize_cholesky(gram))
        return EQF_FAIL(EQF_NUMERICAL, "the magnitudes of the model's terms are not finite");
    eqf_solve_cholesky(gram, logarithms);
    return EQF_OK;
}

/* The likelihood has many optima in a time or a lag, so successive draws cover its range evenly, by the additive
 * recurrence of an irrational number. A lag is a fraction of the correlation time, or a few of them. */
static double draw_time(const eqf_scale_analysis *a, size_t parameter, size_t index)
{
    static const double increments[] = {0.6180339887498949, 0.4142135623730951, 0.7320508075688772, 0.1622776601683795};
    size_t rank = 0;
    for (size_t j = 0; j < parameter; j++)
        rank += a->is_time[j] || a->is_lag[j];
    double fraction = fmod(0.5 + (double)index * increments[rank % EQF_COUNT(increments)], 1),
           duration = get_length(a->data, 0);
    double longest = fmin(a->typical_max_lag * (index < 12 || index % 2 ? 1 : 4), duration / 3);
    return a->is_lag[parameter] ? longest * (0.02 + pow(fraction, 1.3))
                                : a->data->runs->axes[0].coords[0] + fraction * duration;
}

eqf_status eqf_draw_initial_guess(double *values, eqf_coordinate *coordinates, double *magnitudes,
                                  const eqf_scale_analysis *a, size_t index, const double *guesses)
{
    EQF_SCRATCH(scratch);
    size_t parameter_count = a->system->parameter_names.count;
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_taus2);
    EQF_TRY(eqf_register_cleanup(scratch, generator, free_generator));
    gsl_rng_set(generator, (index + 1) * 2654435761U);
    EQF_NEW(double, logarithms, a->unknown_count, scratch);
    EQF_TRY(solve_perturbed_relations(logarithms, a, guesses, generator, fmin(0.2 * (double)(index + 1), 1), scratch));
    for (size_t j = 0; j < parameter_count; j++) {
        double lower = a->system->parameters[j].lower_bound, upper = a->system->parameters[j].upper_bound;
        double scale = exp(logarithms[j]), fraction = gsl_rng_uniform_pos(generator);
        double value = upper <= 0 || (lower < 0 && index % 3 == 2 && fraction < SIGN_FLIP_PROBABILITY) ? -scale : scale;
        double center = a->is_logarithmic[j] ? 0 : a->offsets[j];
        if (center != 0)
            value = center + (2 * fraction - 1) * scale;
        if (a->is_time[j] || a->is_lag[j])
            value = draw_time(a, j, index);
        if (!isnan(get_guess(a, guesses, j)))
            value = get_guess(a, guesses, j);
        if (!(value >= lower && value <= upper))
            value = isfinite(upper - lower) ? lower + fraction * (upper - lower)
                    : value < lower         ? lower + scale
                                            : upper - scale;
        values[j] = value;
        coordinates[j] = (eqf_coordinate){
            center, scale, lower, upper, a->is_logarithmic[j] && !a->is_time[j] && value != 0, lower == upper};
    }
    for (size_t f = 0; f < a->system->signature.variables.field_count; f++)
        magnitudes[f] = exp(logarithms[parameter_count + f]);
    return EQF_OK;
}
