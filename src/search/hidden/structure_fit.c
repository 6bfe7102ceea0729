#include "search/hidden/structure_fit.h"
#include "estimate/system_fit.h"
#include "selection/proposal.h"

enum { ADAPTATION_ITERATIONS = 4 };
/* The outputs are linear in the values that adapt to held coefficients, so those take steps of any length. */
static const double LINEAR_STEP_FACTOR = 1e3;
/* A fit is resumed if its residual falls by this factor, since the integrator's tolerance follows the residual. */
static const double MAX_NOISE_REDUCTION = 8;

/* A constant of the form: where the structure holds it, and how it is optimized. */
typedef struct {
    double *value;
    eqf_coordinate coordinate;
} constant_binding;

/* The larger magnitude of each term with every variable at its minimum, and at its maximum. */
static eqf_status compute_term_magnitudes(double *out, const eqf_structure *s)
{
    EQF_SCRATCH(scratch);
    const eqf_data_subset *subset = s->subset;
    size_t count = s->component_count + subset->input_count;
    EQF_NEW(const char *, names, count, scratch);
    EQF_NEW(eqf_operand, operands, count, scratch);
    EQF_NEW(const eqf_expr *, expressions, s->term_count, scratch);
    EQF_NEW(double *, rows, s->term_count, scratch);
    EQF_NEW(double, storage, 2 * (count + s->term_count), scratch);
    for (size_t i = 0; i < count; i++, storage += 2) {
        size_t input = i - s->component_count;
        const eqf_field *field = i < s->component_count ? NULL : &subset->data->fields[subset->inputs[input]];
        names[i] = eqf_create_variable_symbol(s, i, scratch)->name;
        storage[0] = field ? field->min : s->components[i].min, storage[1] = field ? field->max : s->components[i].max;
        operands[i].values = storage;
    }
    for (size_t i = 0; i < s->term_count; i++) {
        const eqf_structure_term *term = &s->terms[i];
        eqf_model_parameter inner = {EQF_INNER_CONSTANT, .value = term->inner};
        expressions[i] = term->is_pinned ? eqf_number(1, scratch) : eqf_bind_parameters(term->e, &inner, 1, scratch);
        rows[i] = storage + 2 * i;
    }
    EQF_TRY(eqf_evaluate_expressions(rows, expressions, s->term_count, (eqf_strings){names, count}, operands, 2));
    for (size_t i = 0; i < s->term_count; i++)
        out[i] = fmax(fabs(rows[i][0]), fabs(rows[i][1]));
    return EQF_OK;
}

static eqf_status add_constant(const eqf_expr **symbol, eqf_model *form, constant_binding *bindings, double *value,
                               double center, double scale, bool is_fixed)
{
    bindings[form->parameter_count] = (constant_binding){value, {center, scale, -INFINITY, INFINITY, false, is_fixed}};
    return eqf_add_free_constant(symbol, form, *value);
}

/* Sets out[i] to term i with its constants, in the component symbols. */
static eqf_status build_summands(const eqf_expr **out, constant_binding *bindings, eqf_structure_fit *fit)
{
    eqf_structure *s = &fit->structure;
    eqf_model *form = fit->form;
    eqf_arena *arena = &form->arena;
    EQF_NEW(double, magnitudes, s->term_count, arena);
    EQF_TRY(compute_term_magnitudes(magnitudes, s));
    for (eqf_model_parameter *c = s->constants; c < s->constants + s->constant_count; c++) {
        bindings[form->parameter_count] =
            (constant_binding){&c->value,
                               {0, fabs(c->value) > 0 ? fabs(c->value) : 1, c->lower_bound, c->upper_bound,
                                .is_fixed = c->lower_bound == c->upper_bound}};
        EQF_PUSH(form->parameters, form->parameter_count, arena, *c);
    }
    for (size_t i = 0; i < s->term_count; i++) {
        eqf_structure_term *term = &s->terms[i];
        const eqf_expr *coefficient = eqf_number(term->coefficient, arena), *inner;
        double scale = eqf_get_equation_scale(s, term->equation) / magnitudes[i];
        out[i] = term->e;
        if (!term->is_pinned)
            EQF_TRY(add_constant(&coefficient, form, bindings, &term->coefficient, 0,
                                 isnormal(scale) ? fmax(scale, fabs(term->coefficient)) : 1, term->is_held));
        if (term->inner_scale > 0) {
            EQF_TRY(add_constant(&inner, form, bindings, &term->inner, term->inner, term->inner_scale, false));
            out[i] = eqf_substitute_symbols(term->e, (const char *[]){EQF_INNER_CONSTANT}, &inner, 1, arena);
        }
        out[i] = eqf_mul(coefficient, out[i], arena);
    }
    return EQF_OK;
}

static const eqf_expr *sum_equation(const eqf_structure *s, const eqf_expr *const *summands, size_t equation,
                                    eqf_arena *arena)
{
    size_t first = 0, count = 0;
    for (size_t i = 0; i < s->term_count; i++)
        first += s->terms[i].equation < equation, count += s->terms[i].equation == equation;
    return eqf_copy_expr(eqf_convert_to_names(eqf_sum(summands + first, count, arena), s, arena), arena);
}

static eqf_status build_form(constant_binding *bindings, eqf_structure_fit *fit)
{
    eqf_structure *s = &fit->structure;
    const eqf_data_subset *subset = s->subset;
    const char *const *columns = subset->data->variables.fields;
    eqf_model *form = fit->form;
    eqf_arena *arena = &form->arena;
    bool is_state[EQF_MAX_OUTPUTS + 1] = {0};
    EQF_NEW(const eqf_expr *, summands, s->term_count, arena);
    EQF_TRY(build_summands(summands, bindings, fit));
    for (size_t state = 0; state < s->state_count; state++) {
        const char *name = eqf_get_state_name(s, state, arena);
        const eqf_expr *initial = sum_equation(s, summands, EQF_INITIAL_EQUATION + state, arena);
        is_state[eqf_find_state_output(s, state)] = true;
        EQF_PUSH(
            form->equations, form->equation_count, arena,
            (eqf_equation){
                name, s->orders[state], .rhs = sum_equation(s, summands, state, arena), .is_discrete = s->is_discrete,
                .diffusion = s->known_diffusions[state] ? eqf_copy_expr(s->known_diffusions[state], arena) : NULL});
        if (s->diffusions[state] != 0)
            EQF_TRY(add_constant(&form->equations[state].diffusion, form, bindings, &s->diffusions[state], 0,
                                 fabs(s->diffusions[state]), false));
        if (eqf_is_number(initial, 0))
            continue;
        EQF_PUSH(form->hidden.items, form->hidden.count, arena, name);
        if (form->hidden.count == 1)
            json_object_set_new(form->details, "start", json_object());
        json_object_set_new(json_object_get(form->details, "start"), name,
                            json_string(eqf_print_expr(initial, 0, arena)));
    }
    for (size_t j = 0; j < subset->output_count; j++) {
        const char *name = columns[subset->outputs[j]];
        const eqf_expr *value = sum_equation(s, summands, EQF_OUTPUT_EQUATION + j, arena),
                       *rhs = eqf_symbol(name, arena);
        for (size_t i = 0; i < eqf_count_summands(value); i++)
            rhs = eqf_sub(rhs, eqf_get_summand(value, i), arena);
        if (!is_state[j])
            EQF_PUSH(form->equations, form->equation_count, arena, (eqf_equation){.rhs = rhs, .output = name});
    }
    for (const size_t *f = subset->inputs; f < subset->inputs + subset->input_count; f++)
        EQF_PUSH(form->interpolations, form->interpolation_count, arena,
                 (eqf_input_interpolation){columns[*f], subset->interpolations[*f]});
    return EQF_CHECK_ARENA(arena);
}

/* The index in the structure's noise of the estimate's output j. */
static size_t find_output(const eqf_structure_fit *fit, size_t j)
{
    size_t output = 0;
    while (fit->structure.subset->outputs[output] != fit->estimate.model->columns[j])
        output++;
    return output;
}

static void load_nuisance_values(eqf_structure_fit *fit)
{
    const eqf_structure *s = &fit->structure;
    eqf_system_estimate *e = &fit->estimate;
    for (size_t j = 0; j < e->model->output_count; j++) {
        double noise = s->noise[find_output(fit, j)];
        e->values[eqf_get_noise_index(e->model) + j] =
            noise > 0 ? noise : 0.1 * eqf_get_variation(&e->model->data->fields[e->model->columns[j]]);
    }
    for (size_t i = 0; i < s->component_count; i++) {
        e->values[eqf_get_process_noise_index(e->model) + i] = s->components[i].process_noise;
        for (size_t k = 0; k < e->range_count; k++) {
            size_t j = eqf_get_initial_index(e->model, k) + i;
            const eqf_state_variable *state = &e->model->system->states[i];
            bool is_hidden = eqf_find_state_output(s, state->field) == EQF_MAX_OUTPUTS;
            if (!isnan(s->initial_states[k][i]) && !e->coordinates[j].is_fixed)
                e->values[j] = s->initial_states[k][i];
            else if (is_hidden)
                e->values[j] = (s->components[i].min + s->components[i].max) / 2;
            e->coordinates[j].center = e->values[j];
        }
    }
}

eqf_status eqf_prepare_structure_fit(eqf_structure_fit *fit)
{
    const eqf_structure *s = &fit->structure;
    const eqf_data_subset *subset = s->subset;
    eqf_model *form = fit->form;
    eqf_arena *arena = &form->arena;
    eqf_system_estimate *e = &fit->estimate;
    double scales[EQF_MAX_COMPONENTS] = {0};
    EQF_NEW(constant_binding, bindings, s->constant_count + 2 * s->term_count + s->state_count, arena);
    EQF_NEW(eqf_state_space_model, system, 1, arena);
    EQF_NEW(eqf_observation_model, model, 1, arena);
    EQF_TRY(build_form(bindings, fit));
    EQF_TRY(eqf_create_unbound_system(system, form, subset->data, arena));
    if (system->state_count != s->component_count)
        return EQF_FAIL(EQF_BAD_INPUT, "each of the %zu algebraic equations must be linear in a measured field",
                        form->equation_count - s->state_count);
    EQF_TRY(eqf_create_observation_model(model, system, subset->data, arena));
    for (size_t i = 0; i < s->component_count; i++)
        scales[i] = s->components[i].stddev;
    EQF_TRY(eqf_create_scaled_estimate(e, model, subset->ranges, subset->data->run_count, scales,
                                       fmin(subset->frequency * subset->interval, 1), arena));
    EQF_ALLOC(fit->storage, system->parameter_names.count, arena);
    for (size_t j = 0; j < system->parameter_names.count; j++) {
        const constant_binding *binding =
            &bindings[eqf_find_parameter(form->parameters, form->parameter_count, system->parameter_names.items[j])];
        fit->storage[j] = binding->value, e->values[j] = *binding->value, e->coordinates[j] = binding->coordinate;
    }
    EQF_TRY(eqf_skip_unknown_history(e, s->max_lag, arena));
    load_nuisance_values(fit);
    return EQF_OK;
}

static void update_component(eqf_component *out, const double *values, size_t count)
{
    double mean = 0, variance = 0;
    out->min = out->max = values[0];
    for (size_t k = 0; k < count; k++)
        mean += values[k] / (double)count, out->min = fmin(out->min, values[k]), out->max = fmax(out->max, values[k]);
    for (size_t k = 0; k < count; k++)
        variance += pow(values[k] - mean, 2) / (double)count;
    out->stddev = fmax(sqrt(variance), 1e-3 * out->stddev);
}

void eqf_update_structure(eqf_structure_fit *fit, const double *values)
{
    eqf_structure *s = &fit->structure;
    const eqf_system_estimate *e = &fit->estimate;
    for (size_t j = 0; j < eqf_get_noise_index(e->model); j++)
        *fit->storage[j] = values[j];
    s->max_lag = fmax(s->max_lag, e->max_lag);
    for (size_t j = 0; j < e->model->output_count; j++)
        s->noise[find_output(fit, j)] = e->values[eqf_get_noise_index(e->model) + j];
    for (size_t i = 0; i < s->component_count; i++) {
        s->components[i].process_noise = e->values[eqf_get_process_noise_index(e->model) + i];
        for (size_t k = 0; k < e->range_count; k++)
            s->initial_states[k][i] = values[eqf_get_initial_index(e->model, k) + i];
        if (e->trace.states.data)
            update_component(&s->components[i], eqf_get_row(e->trace.states, i), e->trace.states.column_count);
    }
}

static bool has_unknown_initial_state(const eqf_structure *s)
{
    for (size_t k = 0; k < s->subset->data->run_count; k++)
        for (size_t i = 0; i < s->component_count; i++)
            if (isnan(s->initial_states[k][i]))
                return true;
    return false;
}

/* Fits the values that have no guess while the others are held: linear coefficients by a free run, initial states by
 * the filter, and named constants by a multistart. */
static eqf_status fit_missing_values(eqf_structure_fit *fit)
{
    eqf_structure *s = &fit->structure;
    eqf_system_estimate *e = &fit->estimate;
    eqf_arena *arena = &fit->form->arena;
    size_t parameter_count = eqf_get_noise_index(e->model), count = eqf_get_initial_index(e->model, e->range_count);
    bool is_linear = false, needs_multistart = false;
    for (size_t i = 0; i < s->term_count; i++)
        is_linear |= s->terms[i].is_held, s->terms[i].is_held = false;
    for (size_t j = 0; j < parameter_count; j++)
        needs_multistart |= isnan(e->values[j]);
    if (!is_linear && !needs_multistart && !has_unknown_initial_state(s))
        return EQF_OK;
    if (needs_multistart)
        EQF_TRY(eqf_fit_system(e, e->model, &(eqf_system_fit_options){.guesses = e->values}, arena));
    else {
        for (size_t j = 0; j < count; j++)
            if (j < parameter_count || j >= eqf_get_initial_index(e->model, 0)) {
                e->coordinates[j].scale *= is_linear ? LINEAR_STEP_FACTOR : 1;
                e->coordinates[j].is_fixed |= !is_linear && j < parameter_count;
            }
        EQF_TRY(eqf_run_screening_stage(e, is_linear ? EQF_OUTPUT_ERROR_STAGE : EQF_CONTINUATION_STAGE,
                                        ADAPTATION_ITERATIONS, 1, arena));
    }
    if (!isfinite(e->deviance))
        return EQF_NUMERICAL;
    eqf_update_structure(fit, e->values);
    fit->form->equation_count = fit->form->parameter_count = fit->form->interpolation_count = fit->form->hidden.count =
        0;
    fit->form->equations = NULL, fit->form->parameters = NULL, fit->form->interpolations = NULL,
    fit->form->hidden.items = NULL;
    return eqf_prepare_structure_fit(fit);
}

eqf_status eqf_fit_structure(eqf_structure_fit *fit, eqf_fit_stage stage, size_t max_iterations, double tolerance)
{
    eqf_system_estimate *e = &fit->estimate;
    EQF_TRY(eqf_prepare_structure_fit(fit));
    eqf_status status = fit_missing_values(fit);
    if (status != EQF_OK) {
        e->deviance = INFINITY;
        return status == EQF_NUMERICAL ? EQF_OK : status;
    }
    for (bool is_resumed = true; is_resumed;) {
        double *noise = e->values + eqf_get_noise_index(e->model), previous[EQF_MAX_OUTPUTS] = {0};
        memcpy(previous, noise, e->model->output_count * sizeof *noise);
        EQF_TRY(eqf_run_screening_stage(e, stage, max_iterations, tolerance, &fit->form->arena));
        if (!isfinite(e->deviance))
            return EQF_OK;
        is_resumed = false;
        for (size_t j = 0; j < e->model->output_count; j++)
            is_resumed |= MAX_NOISE_REDUCTION * noise[j] < previous[j];
    }
    eqf_update_structure(fit, e->values);
    return EQF_OK;
}
