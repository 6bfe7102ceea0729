#include "simulate/posterior_sampler.h"
#include "model/covariance.h"
#include "simulate/graph_predictor.h"
#include "simulate/method_of_lines.h"

#include <gsl/gsl_randist.h>

/* PDE solutions in a batch before the rest is superposed from them; the smaller count holds above LARGE_SIZE values. */
enum { PILOT_COUNT = 8, LARGE_PILOT_COUNT = 2, LARGE_SIZE = 100000 };
/* Of a field's standard deviation: solutions that stay this close to the mean's are linear in the perturbation. */
static const double MAX_LINEAR_DEVIATION = 0.1;
/* The default for sample paths of an SDE. Its steps leave an error in the variance of about 1%, which is below the
 * sampling error of an interval. */
static const double SDE_TOLERANCE = 1e-4;

eqf_status eqf_create_equation_posterior(eqf_equation_posterior *out, const eqf_model *model,
                                         const eqf_signature *signature, const eqf_dataset *data, const json_t *setup,
                                         eqf_arena *arena)
{
    eqf_uncertain_model uncertain;
    EQF_TRY(eqf_create_uncertain_model(&uncertain, model, arena));
    eqf_model unbound = uncertain.form;
    size_t uncertain_count = uncertain.factor.row_count;
    EQF_CLONE(unbound.parameters, unbound.parameters, unbound.parameter_count, arena);
    for (size_t j = 0; j < uncertain_count; j++)
        unbound.parameters[j].value = NAN;
    EQF_NEW(double, noise, signature->variables.field_count, arena);
    *out = (eqf_equation_posterior){.lacks_correlation = uncertain.lacks_correlation, .noise = noise};
    EQF_TRY(eqf_create_state_space_model(&out->system, &unbound, data, setup, arena));
    EQF_TRY(eqf_create_matrix(&out->parameter_factor, out->system.parameter_names.count, uncertain_count, arena));
    for (size_t j = 0; j < out->system.parameter_names.count; j++) {
        size_t index = eqf_find_parameter(unbound.parameters, uncertain_count, out->system.parameter_names.items[j]);
        if (index == uncertain_count)
            return EQF_FAIL(EQF_BAD_INPUT, "covariance: %s has no value", out->system.parameter_names.items[j]);
        out->system.parameters[j] = uncertain.form.parameters[index];
        memcpy(eqf_get_row(out->parameter_factor, j), eqf_get_row(uncertain.factor, index),
               uncertain_count * sizeof(double));
    }
    eqf_strings names = {(const char **)out->system.signature.variables.fields,
                         out->system.signature.variables.field_count};
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        if (signature->orders[f] != EQF_EXOGENOUS && !eqf_contains_string(names, signature->variables.fields[f]))
            return EQF_FAIL(EQF_BAD_INPUT, "covariance: its equations do not define %s",
                            signature->variables.fields[f]);
        EQF_TRY(eqf_read_measurement_noise(&noise[f], model, signature->variables.fields[f]));
        noise[f] = fmax(noise[f], 0);
    }
    return EQF_OK;
}

/* `weights` may be NULL. A value of weight 0 gets the noise of weight 1. */
static void add_normal_noise(double *values, size_t count, double stddev, const float *weights, gsl_rng *generator)
{
    for (size_t i = 0; stddev > 0 && i < count; i++)
        values[i] +=
            gsl_ran_gaussian_ziggurat(generator, weights && weights[i] > 0 ? stddev / sqrtf(weights[i]) : stddev);
}

typedef struct {
    const eqf_equation_posterior *posterior;
    const eqf_problem *problem;
    const eqf_solver_options *options;
    eqf_prediction *samples;
    size_t count;
    eqf_matrix parameters, initial_shifts; /* [parameter][sample] and [state][sample] */
} sample_batch;

static eqf_status draw_parameters(sample_batch *batch, eqf_arena *arena)
{
    const eqf_equation_posterior *posterior = batch->posterior;
    const eqf_state_space_model *system = &posterior->system;
    const eqf_matrix factors[] = {posterior->parameter_factor, posterior->initial_factor};
    eqf_matrix *draws[] = {&batch->parameters, &batch->initial_shifts};
    EQF_NEW_MATRIX(normals, EQF_MAX(factors[0].column_count, factors[1].column_count), batch->count, arena);
    add_normal_noise(normals.data, normals.row_count * batch->count, 1, NULL, batch->options->generator);
    EQF_TRY(eqf_create_matrix(&batch->parameters, system->parameter_names.count, batch->count, arena));
    EQF_TRY(eqf_create_matrix(&batch->initial_shifts, system->state_count, batch->count, arena));
    for (size_t k = 0; k < EQF_COUNT(factors); k++)
        if (factors[k].row_count && factors[k].column_count)
            eqf_multiply_matrices(*draws[k], 1, factors[k], EQF_NO_TRANSPOSE,
                                  eqf_view_submatrix(normals, 0, 0, factors[k].column_count, batch->count),
                                  EQF_NO_TRANSPOSE, 0);
    for (size_t j = 0; j < system->parameter_names.count; j++) {
        const eqf_model_parameter *mean = &system->parameters[j];
        for (double *value = eqf_get_row(batch->parameters, j), *end = value + batch->count; value < end; value++)
            *value = fmin(fmax(*value + mean->value, mean->lower_bound), mean->upper_bound);
    }
    return EQF_OK;
}

/* The order of a system's fields depends on how its expressions are written. Permutes a problem and the outputs of
 * `count` samples into the order of `signature`. */
static eqf_status align_fields(eqf_problem *problem, eqf_prediction **samples, size_t count,
                               const eqf_signature *signature, eqf_arena *arena)
{
    const eqf_problem source = *problem;
    const eqf_prediction *source_samples = *samples;
    const eqf_variables *variables = &source.signature.variables;
    problem->signature.variables = signature->variables, problem->signature.orders = signature->orders;
    EQF_ALLOC(problem->fields, signature->variables.field_count, arena);
    EQF_ALLOC(*samples, count, arena);
    for (size_t k = 0; k < count; k++)
        EQF_ALLOC((*samples)[k].values, signature->variables.field_count, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++) {
        size_t index = eqf_find_string(variables->fields, variables->field_count, signature->variables.fields[f]);
        if (index == variables->field_count || source.signature.orders[index] != signature->orders[f])
            return EQF_FAIL(EQF_BAD_INPUT, "covariance: %s has another role than in the equations",
                            signature->variables.fields[f]);
        problem->fields[f] = source.fields[index];
        for (size_t k = 0; k < count; k++)
            (*samples)[k].values[f] = source_samples[k].values[index];
    }
    return EQF_OK;
}

static void clear_sample(const eqf_prediction *sample, const eqf_problem *problem)
{
    for (size_t f = 0; f < problem->signature.variables.field_count; f++)
        for (size_t i = 0; sample->values[f] && i < problem->axes[0].count * problem->snapshot_size; i++)
            sample->values[f][i] = NAN;
}

/* A sample that diverges is not an error. */
static eqf_status ignore_divergence(eqf_status status)
{
    return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
}

/* Solves the samples [first, first + count) in the lanes of one flow. */
static eqf_status solve_lanes(const sample_batch *batch, size_t first, size_t count)
{
    EQF_SCRATCH(scratch);
    eqf_state_space_model system = batch->posterior->system;
    eqf_problem problem = *batch->problem;
    eqf_prediction *samples = batch->samples + first;
    EQF_CLONE(system.impacts, system.impacts, system.impact_count, scratch);
    for (size_t k = 0; k < system.impact_count; k++)
        add_normal_noise(&system.impacts[k].restitution, 1, system.impacts[k].standard_error, NULL,
                         batch->options->generator);
    EQF_TRY(align_fields(&problem, &samples, count, &system.signature, scratch));
    EQF_NEW(double, history_noise, system.state_count, scratch);
    const eqf_variables *variables = &batch->problem->signature.variables;
    for (size_t i = 0; i < system.state_count; i++) {
        size_t field = eqf_find_string(variables->fields, variables->field_count, system.states[i].name);
        if (field < variables->field_count && batch->problem->fields[field].signal.coefficients)
            history_noise[i] = batch->posterior->noise[field];
    }
    const eqf_flow_lanes lanes = {count,
                                  eqf_view_submatrix(batch->parameters, 0, first, batch->parameters.row_count, count),
                                  eqf_view_submatrix(batch->initial_shifts, 0, first, system.state_count, count),
                                  system.has_delay ? history_noise : NULL};
    eqf_status status = eqf_solve_flow_lanes(samples, &lanes, &system, &problem, batch->options, scratch);
    for (size_t k = 0; status == EQF_NUMERICAL && count > 1 && k < count; k++)
        clear_sample(&samples[k], &problem);
    return status;
}

/* Lanes share their steps, so the samples are solved separately if one diverges or if impacts must be located. */
static eqf_status solve_by_flow(const sample_batch *batch)
{
    eqf_status status = batch->posterior->system.impact_count ? EQF_NUMERICAL : solve_lanes(batch, 0, batch->count);
    for (size_t k = 0; status == EQF_NUMERICAL && k < batch->count; k++)
        EQF_TRY(ignore_divergence(solve_lanes(batch, k, 1)));
    return ignore_divergence(status);
}

static eqf_status bind_system(eqf_state_space_model *system, const eqf_model_parameter *parameters, eqf_arena *arena)
{
    size_t count = system->parameter_names.count;
    EQF_CLONE(system->equations, system->equations, system->signature.variables.field_count, arena);
    EQF_CLONE(system->states, system->states, system->state_count, arena);
    system->parameter_names.count = system->invariant_count = 0;
    for (eqf_field_equation *e = system->equations; e < system->equations + system->signature.variables.field_count;
         e++) {
        const eqf_expr **members[] = {&e->rhs, &e->closed_form, &e->reduced_rhs};
        for (size_t i = 0; i < EQF_COUNT(members); i++)
            *members[i] = *members[i] ? eqf_bind_parameters(*members[i], parameters, count, arena) : NULL;
    }
    for (size_t i = 0; i < system->state_count; i++)
        system->states[i].rhs = eqf_bind_parameters(system->states[i].rhs, parameters, count, arena);
    return EQF_CHECK_ARENA(arena);
}

/* Adds the difference of two random snapshots of the mean solution, which is as smooth as the solution itself. */
static void perturb_initial_profiles(eqf_problem *problem, const sample_batch *batch, const eqf_prediction *mean)
{
    gsl_rng *generator = batch->options->generator;
    size_t size = problem->snapshot_size, first = size * gsl_rng_uniform_int(generator, problem->axes[0].count),
           second = size * gsl_rng_uniform_int(generator, problem->axes[0].count);
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        if (problem->signature.orders[f] <= 0)
            continue;
        const double *a = mean->values[f] + first, *b = mean->values[f] + second;
        double sum_squares = 0;
        for (size_t i = 0; i < size; i++)
            sum_squares += (a[i] - b[i]) * (a[i] - b[i]);
        double factor = sum_squares > 0 ? batch->posterior->initial_errors[f] * sqrt((double)size / sum_squares) : 0;
        eqf_add_scaled(problem->fields[f].initial[0], factor, a, size);
        eqf_add_scaled(problem->fields[f].initial[0], -factor, b, size);
    }
}

/* Solves a PDE or a graph with the parameters of sample `index`, or with their means if `mean` is NULL. */
static eqf_status solve_bound_system(eqf_prediction *out, const sample_batch *batch, size_t index,
                                     const eqf_prediction *mean)
{
    EQF_SCRATCH(scratch);
    eqf_state_space_model system = batch->posterior->system;
    eqf_model_parameter *parameters;
    eqf_predictor solver;
    eqf_problem problem = *batch->problem;
    EQF_CLONE(parameters, system.parameters, system.parameter_names.count, scratch);
    for (size_t j = 0; mean && j < system.parameter_names.count; j++)
        parameters[j].value = EQF_AT(batch->parameters, j, index);
    EQF_TRY(bind_system(&system, parameters, scratch));
    EQF_TRY(batch->posterior->graph ? eqf_create_graph_predictor(&solver, &system, batch->posterior->graph, scratch)
                                    : eqf_create_method_of_lines_predictor(&solver, &system));
    if (mean && batch->posterior->initial_errors) {
        EQF_TRY(eqf_slice_problem(&problem, batch->problem, 0, problem.axes[0].count, scratch));
        perturb_initial_profiles(&problem, batch, mean);
    }
    EQF_TRY(align_fields(&problem, &out, 1, &solver.signature, scratch));
    eqf_status status = solver.predict(out, &solver, &problem, batch->options, scratch);
    if (status != EQF_OK)
        clear_sample(out, &problem);
    return mean && status == EQF_BAD_INPUT ? EQF_NUMERICAL : status; /* a draw may be ill-posed */
}

static bool is_near_mean(const eqf_prediction *sample, const eqf_prediction *mean, const eqf_problem *problem)
{
    bool is_near = true;
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        eqf_error_sums sums = {0};
        for (size_t i = 0; mean->values[f] && i < problem->axes[0].count * problem->snapshot_size; i++)
            eqf_accumulate_error(&sums, sample->values[f][i], mean->values[f][i]);
        is_near &= !mean->values[f] || eqf_compute_relative_error(&sums, 1) < MAX_LINEAR_DEVIATION;
    }
    return is_near;
}

/* Sample k becomes a normal combination of the first `solved_count`, which has their covariance about the mean. */
static void superpose_sample(const sample_batch *batch, size_t k, size_t solved_count, const eqf_prediction *mean)
{
    size_t size = batch->problem->axes[0].count * batch->problem->snapshot_size;
    double weights[EQF_SAMPLE_BATCH_SIZE] = {0};
    add_normal_noise(weights, solved_count, 1 / sqrt((double)solved_count), NULL, batch->options->generator);
    for (size_t f = 0; f < batch->problem->signature.variables.field_count; f++) {
        double *values = batch->samples[k].values[f];
        if (values)
            memcpy(values, mean->values[f], size * sizeof *values);
        for (size_t j = 0; values && j < solved_count; j++) {
            eqf_add_scaled(values, weights[j], batch->samples[j].values[f], size);
            eqf_add_scaled(values, -weights[j], mean->values[f], size);
        }
    }
}

/* A solution is expensive, so the samples are superposed from a few, unless one of those is far from the mean's. */
static eqf_status solve_by_superposition(const sample_batch *batch)
{
    EQF_SCRATCH(scratch);
    size_t size = batch->problem->axes[0].count * batch->problem->snapshot_size,
           solved_count = EQF_MIN(batch->count, (size_t)(size > LARGE_SIZE ? LARGE_PILOT_COUNT : PILOT_COUNT));
    eqf_prediction mean;
    EQF_TRY(eqf_allocate_prediction(&mean, &batch->problem->signature, size, scratch));
    EQF_TRY(solve_bound_system(&mean, batch, 0, NULL));
    for (size_t k = 0; k < solved_count; k++) {
        EQF_TRY(ignore_divergence(solve_bound_system(&batch->samples[k], batch, k, &mean)));
        solved_count = is_near_mean(&batch->samples[k], &mean, batch->problem) ? solved_count : batch->count;
    }
    for (size_t k = solved_count; k < batch->count; k++)
        superpose_sample(batch, k, solved_count, &mean);
    return EQF_OK;
}

static eqf_status draw_samples(eqf_prediction *samples, size_t count, const eqf_predictor *self,
                               const eqf_problem *problem, const eqf_solver_options *options)
{
    EQF_SCRATCH(scratch);
    const eqf_equation_posterior *posterior = self->context;
    eqf_solver_options path_options = *options;
    if (posterior->system.noise_names.count && !(options->tolerance > 0))
        path_options.tolerance = SDE_TOLERANCE;
    sample_batch batch = {posterior, problem, &path_options, samples, .count = count};
    size_t size = problem->axes[0].count * problem->snapshot_size;
    EQF_TRY(draw_parameters(&batch, scratch));
    if (!posterior->fixed_prediction)
        EQF_TRY(problem->axis_count > 1 || posterior->graph ? solve_by_superposition(&batch) : solve_by_flow(&batch));
    for (size_t k = 0; k < count; k++)
        for (size_t f = 0; f < self->signature.variables.field_count; f++) {
            double *values = samples[k].values[f];
            if (values && posterior->fixed_prediction)
                memcpy(values, posterior->fixed_prediction->values[f], size * sizeof *values);
            if (values)
                add_normal_noise(values, size, posterior->noise[f], posterior->weights ? posterior->weights[f] : NULL,
                                 options->generator);
        }
    return EQF_OK;
}

eqf_predictor eqf_create_posterior_sampler(const eqf_equation_posterior *posterior, const eqf_signature *signature)
{
    return (eqf_predictor){"lines", *signature, .context = posterior, .draw_samples = draw_samples};
}
