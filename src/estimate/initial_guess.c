#include "estimate/initial_guess.h"
#include "optimize/levenberg_marquardt.h"
#include "weakform/weak_system.h"

#include <gsl/gsl_rng.h>

enum { MAX_SAMPLE_POINTS = 400, RANDOM_GUESS_COUNT = 1500, REFINED_GUESS_COUNT = 6 };

typedef struct {
    eqf_candidate *candidate;
    size_t *nonlinear_indices, *linear_indices, nonlinear_count, linear_count; /* indices into named_parameters */
    size_t point_count, column_count; /* columns: the linear parameters, then proxy terms for "+ ..." */
    const eqf_program *program;       /* [equation][column, then the target] */
    eqf_operand *operands;
    double *workspace, **outputs, *solution, *scales;
    eqf_matrix design, gram, inverse; /* design has one row per column, and one for the target */
} variable_projection;

/* A parameter is linear if its derivative depends neither on itself nor on a parameter already classified as linear. */
static eqf_status classify_parameters(variable_projection *s, eqf_arena *arena)
{
    const eqf_candidate *c = s->candidate;
    for (size_t i = 0; i < c->named_parameter_count; i++) {
        bool is_linear = true;
        for (size_t e = 0; e < c->equation_count; e++) {
            const eqf_expr *derivative =
                c->equations[e].known
                    ? eqf_differentiate_expr(c->equations[e].known, c->named_parameters[i].name, arena)
                    : NULL;
            for (size_t k = 0; derivative && k <= s->linear_count; k++)
                is_linear &= !eqf_has_symbol(derivative,
                                             c->named_parameters[k < s->linear_count ? s->linear_indices[k] : i].name);
        }
        if (isnan(c->named_parameters[i].value) && is_linear)
            EQF_PUSH(s->linear_indices, s->linear_count, arena, i);
        else if (isnan(c->named_parameters[i].value))
            EQF_PUSH(s->nonlinear_indices, s->nonlinear_count, arena, i);
    }
    return EQF_OK;
}

static eqf_status build_output_expressions(const eqf_expr ***out, variable_projection *s, const eqf_dataset *data,
                                           eqf_arena *arena)
{
    const eqf_candidate *c = s->candidate;
    size_t proxy_term_count = data->field_count + 1, next = s->column_count = s->linear_count;
    for (size_t e = 0; e < c->equation_count; e++)
        s->column_count += c->equations[e].known && !c->equations[e].has_fixed_structure ? proxy_term_count : 0;
    EQF_ALLOC(*out, c->equation_count * (s->column_count + 1), arena);
    for (size_t e = 0; e < c->equation_count; e++) {
        const eqf_candidate_equation *equation = &c->equations[e];
        const eqf_expr **row = *out + e * (s->column_count + 1), *nonlinear_part = equation->known,
                       *zero = eqf_number(0, arena);
        for (size_t k = 0; k <= s->column_count; k++)
            row[k] = zero;
        if (!equation->known)
            continue;
        for (size_t k = 0; k < s->linear_count; k++) {
            row[k] = eqf_differentiate_expr(equation->known, c->named_parameters[s->linear_indices[k]].name, arena);
            nonlinear_part = eqf_substitute_symbols(nonlinear_part, &c->named_parameters[s->linear_indices[k]].name,
                                                    &zero, 1, arena);
        }
        for (size_t f = 0; !equation->has_fixed_structure && f < proxy_term_count; f++, next++) {
            eqf_term term = {.e = f < data->field_count ? eqf_symbol(data->variables.fields[f], arena)
                                                        : eqf_number(1, arena)};
            row[next] = eqf_is_known_term(equation, &term) ? zero : term.e;
        }
        row[s->column_count] =
            eqf_sub(equation->lhs ? equation->lhs->e
                                  : eqf_create_jet_symbol((eqf_jet){equation->field, {{(uint8_t)equation->order}}},
                                                          &data->variables, arena),
                    nonlinear_part, arena);
    }
    return EQF_OK;
}

static eqf_status initialize_problem(variable_projection *s, const eqf_dataset *data, eqf_arena *arena)
{
    const eqf_candidate *c = s->candidate;
    const eqf_expr **outputs;
    eqf_spline_smoother *smoother;
    eqf_strings symbols = {0};
    EQF_TRY(build_output_expressions(&outputs, s, data, arena));
    EQF_TRY(data->is_steady ? eqf_create_gcv_smoother(&smoother, data, arena)
                            : eqf_create_spline_smoother(&smoother, data, NULL, arena));
    size_t count = c->equation_count * (s->column_count + 1);
    s->point_count = EQF_MIN(MAX_SAMPLE_POINTS, eqf_count_samples(data));
    for (size_t i = 0; i < c->named_parameter_count; i++)
        EQF_PUSH(symbols.items, symbols.count, arena, c->named_parameters[i].name);
    for (size_t i = 0; i < count; i++)
        EQF_TRY(eqf_collect_symbols(&symbols, outputs[i], arena));
    EQF_ALLOC(s->operands, symbols.count, arena);
    for (size_t i = 0; i < symbols.count; i++) {
        EQF_NEW(double, values, s->point_count, arena);
        if (i >= c->named_parameter_count)
            EQF_TRY(eqf_sample_symbol_values(values, s->point_count, data, smoother, symbols.items[i]));
        s->operands[i] = i < c->named_parameter_count ? (eqf_operand){&c->named_parameters[i].value, true}
                                                      : (eqf_operand){values, false};
    }
    EQF_TRY(eqf_compile_program(&s->program, outputs, count, symbols.items, symbols.count, arena));
    EQF_TRY(eqf_create_program_workspace(&s->workspace, s->program, arena));
    EQF_TRY(eqf_create_matrix(&s->design, s->column_count + 1, c->equation_count * s->point_count, arena));
    EQF_TRY(eqf_create_matrix(&s->gram, s->column_count + 1, s->column_count + 1, arena));
    EQF_TRY(eqf_create_matrix(&s->inverse, s->column_count, s->column_count, arena));
    EQF_ALLOC(s->solution, s->column_count, arena);
    EQF_ALLOC(s->outputs, count, arena);
    for (size_t i = 0; i < count; i++)
        s->outputs[i] = eqf_get_row(s->design, i % (s->column_count + 1)) + i / (s->column_count + 1) * s->point_count;
    return EQF_OK;
}

/* Residuals after solving for the linear parameters, each equation scaled by its field's standard deviation. */
static eqf_status compute_residuals(void *context, double *out, const double *nonlinear_values)
{
    variable_projection *s = context;
    for (size_t k = 0; k < s->nonlinear_count; k++)
        s->candidate->named_parameters[s->nonlinear_indices[k]].value = nonlinear_values[k];
    eqf_evaluate_program(s->outputs, s->program, s->operands, s->point_count, s->workspace);
    for (size_t k = 0; k <= s->column_count; k++)
        eqf_multiply_elementwise(eqf_get_row(s->design, k), eqf_get_row(s->design, k), s->scales,
                                 s->design.column_count);
    eqf_compute_gram(s->gram, s->design, EQF_NO_TRANSPOSE, 0);
    for (size_t k = 0; k < s->column_count; k++)
        EQF_AT(s->gram, k, k) *= 1 + 1e-10;
    if (!eqf_invert_gram(s->inverse, eqf_view_submatrix(s->gram, 0, 0, s->column_count, s->column_count)))
        return EQF_FAIL(EQF_NUMERICAL, "the Gram matrix of the %zu linear columns is singular or not finite",
                        s->column_count);
    memcpy(out, eqf_get_row(s->design, s->column_count), s->design.column_count * sizeof *out);
    for (size_t k = 0; k < s->column_count; k++) {
        s->solution[k] = eqf_dot(eqf_get_row(s->inverse, k), eqf_get_row(s->gram, s->column_count), s->column_count);
        if (k < s->linear_count) {
            eqf_model_parameter *parameter = &s->candidate->named_parameters[s->linear_indices[k]];
            parameter->value = s->solution[k] =
                fmin(fmax(s->solution[k], parameter->lower_bound), parameter->upper_bound);
        }
        eqf_add_scaled(out, -s->solution[k], eqf_get_row(s->design, k), s->design.column_count);
    }
    return EQF_OK;
}

/* Samples a nonlinear parameter at the scale of 1, a data magnitude (or its inverse or square), or a frequency. */
static double sample_initial_guess(gsl_rng *rng, const eqf_model_parameter *parameter, const eqf_dataset *data)
{
    double uniform = gsl_rng_uniform(rng);
    if (isfinite(parameter->lower_bound) && isfinite(parameter->upper_bound))
        return parameter->lower_bound + uniform * (parameter->upper_bound - parameter->lower_bound);
    const eqf_field *field = &data->fields[gsl_rng_uniform_int(rng, data->field_count)];
    size_t a = data->is_steady + gsl_rng_uniform_int(rng, data->axis_count - data->is_steady);
    eqf_axis axis = data->runs[0].axes[a];
    double magnitude = fmax(fabs(field->max), fabs(field->min)), length = axis.coords[axis.count - 1] - axis.coords[0];
    const double scales[] = {1, 1, magnitude, magnitude, 1 / magnitude, magnitude * magnitude, length, 1 / length};
    size_t scale_index = gsl_rng_uniform_int(rng, EQF_COUNT(scales) + 4);
    double value = scale_index < EQF_COUNT(scales) ? scales[scale_index] * pow(10, 2.5 * uniform - 1.5)
                                                   : uniform * M_PI * data->bandwidth[a] * (double)axis.count / length;
    if (isfinite(parameter->lower_bound) || isfinite(parameter->upper_bound))
        return isfinite(parameter->lower_bound) ? parameter->lower_bound + value : parameter->upper_bound - value;
    return gsl_rng_uniform(rng) < 0.2 ? -value : value;
}

static void free_rng(void *rng)
{
    gsl_rng_free(rng);
}

static eqf_status run_multistart_search(variable_projection *s, const eqf_dataset *data, double *residuals,
                                        eqf_arena *arena)
{
    size_t n = s->nonlinear_count;
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_taus2);
    EQF_TRY(eqf_register_cleanup(arena, rng, free_rng));
    EQF_NEW_MATRIX(guesses, RANDOM_GUESS_COUNT, n + 1, arena); /* the cost, then the values */
    EQF_NEW_MATRIX(bounds, 2, n, arena);
    for (size_t d = 0; d < RANDOM_GUESS_COUNT; d++) {
        double *row = eqf_get_row(guesses, d);
        for (size_t k = 0; k < n; k++) {
            const eqf_model_parameter *parameter = &s->candidate->named_parameters[s->nonlinear_indices[k]];
            row[k + 1] = sample_initial_guess(rng, parameter, data);
            EQF_AT(bounds, 0, k) = parameter->lower_bound, EQF_AT(bounds, 1, k) = parameter->upper_bound;
        }
        row[0] = compute_residuals(s, residuals, row + 1) == EQF_OK
                     ? eqf_dot(residuals, residuals, s->design.column_count)
                     : INFINITY;
        row[0] = isnan(row[0]) ? INFINITY : row[0];
    }
    qsort(guesses.data, RANDOM_GUESS_COUNT, (n + 1) * sizeof(double), eqf_compare_doubles);
    if (!isfinite(guesses.data[0]))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the equation is not finite on the dataset for any of %d random initial guesses; "
                        "specify initial values for its constants",
                        RANDOM_GUESS_COUNT);
    eqf_least_squares_problem problem = {s->design.column_count,
                                         n,
                                         compute_residuals,
                                         .context = s,
                                         .lower_bounds = eqf_get_row(bounds, 0),
                                         .upper_bounds = eqf_get_row(bounds, 1)};
    for (size_t d = 0; d < REFINED_GUESS_COUNT && isfinite(EQF_AT(guesses, d, 0)); d++) {
        eqf_optimizer_result result;
        EQF_TRY(eqf_run_levenberg_marquardt(&result, eqf_get_row(guesses, d) + 1, &problem,
                                            &(eqf_optimizer_options){.tolerance = 1e-6}));
        EQF_AT(guesses, d, 0) = result.cost;
        for (size_t k = 1; k <= n; k++) /* break ties, as of sin(w*t) and -sin(-w*t), toward positive values near 1 */
            EQF_AT(guesses, d, 0) *=
                1 + 1e-3 * (EQF_AT(guesses, d, k) < 0) + 1e-5 * fabs(log(fabs(EQF_AT(guesses, d, k)) + 1e-300));
    }
    qsort(guesses.data, REFINED_GUESS_COUNT, (n + 1) * sizeof(double), eqf_compare_doubles);
    return compute_residuals(s, residuals, guesses.data + 1);
}

/* The smooth fit's second derivatives are far noisier at a boundary, so the weights vanish there. */
static eqf_status taper_scales(const variable_projection *s, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, arena));
    EQF_NEW(double, coordinates, s->point_count, arena);
    for (size_t a = 1; a < data->axis_count; a++) {
        eqf_axis axis = data->runs->axes[a];
        EQF_TRY(eqf_sample_symbol_values(coordinates, s->point_count, data, smoother,
                                         (char[]){data->variables.axes[a], 0}));
        for (size_t i = 0; i < s->design.column_count; i++)
            s->scales[i] *=
                pow(sin(M_PI * (coordinates[i % s->point_count] - axis.coords[0]) / eqf_get_axis_extent(axis)), 2);
    }
    return EQF_OK;
}

eqf_status eqf_initialize_named_parameters(eqf_candidate *candidate, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    variable_projection s = {.candidate = candidate};
    EQF_TRY(classify_parameters(&s, scratch));
    if (!s.linear_count && !s.nonlinear_count)
        return EQF_OK;
    EQF_TRY(initialize_problem(&s, data, scratch));
    EQF_NEW(double, residuals, s.design.column_count, scratch);
    EQF_ALLOC(s.scales, s.design.column_count, scratch);
    for (size_t i = 0; i < s.design.column_count; i++) {
        const eqf_field *field = &data->fields[candidate->equations[i / s.point_count].field];
        s.scales[i] = 1 / fmax(field->stddev, field->noise.floor);
    }
    if (data->is_steady)
        EQF_TRY(taper_scales(&s, data, scratch));
    return s.nonlinear_count ? run_multistart_search(&s, data, residuals, scratch)
                             : compute_residuals(&s, residuals, &(double){0});
}
