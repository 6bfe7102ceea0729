/* Predictions and predictive samples of a saved sequence model. */
#include "neural/sequence/initial_state.h"
#include "data/spline_smoother.h"
#include "discretize/stencil.h"
#include "neural/training_budget.h"
#include "simulate/predictor.h"

#include <gsl/gsl_randist.h>
#include <gsl/gsl_statistics_double.h>

/* The weight of a given initial value, which is exact. */
static const float EXACT_WEIGHT = 1e8F;
/* Chaos makes the linear response to the weights grow, so it saturates at MAX_RESPONSE standard deviations of a field.
 * The limit falls to MIN_RESPONSE as the paths' own variance reaches MAX_PATH_VARIANCE. */
static const double MAX_RESPONSE = 1.5, MIN_RESPONSE = 0.2, MAX_PATH_VARIANCE = 0.5;
/* Of a free run. */
static const double FLOPS_PER_NODE = 5e4;

typedef struct {
    const eqf_sequence_model *model;
    const eqf_problem *problem;
    const eqf_initial_posterior *posterior;
    eqf_time_grid grid;
} forecast;

/* Without measurements, the hidden states are inferred from the fields' initial values alone. */
static eqf_status prepare_forecast(forecast *out, const eqf_predictor *self, const eqf_problem *problem,
                                   eqf_arena *arena)
{
    const eqf_sequence_model *model = self->context;
    size_t variable_count = model->variables.variables.field_count, field_count = model->variables.field_count;
    eqf_sample_series series = {problem->axes[0], .input_times = problem->axes[0]};
    *out = (forecast){model, problem, .posterior = problem->initial_posterior};
    EQF_ALLOC(series.values, variable_count, arena);
    EQF_ALLOC(series.weights, variable_count, arena);
    for (size_t f = field_count; f < variable_count; f++)
        series.values[f] = problem->fields[f].values;
    EQF_TRY(eqf_append_segment(&out->grid, model, &series, eqf_get_sequence_ops(model)->is_map, arena));
    series.times.count = 1;
    for (size_t f = 0; f < field_count; f++)
        series.values[f] = problem->fields[f].initial[0], series.weights[f] = &EXACT_WEIGHT;
    return out->posterior ? EQF_OK : eqf_infer_initial_state(&out->posterior, model, &series, arena);
}

static eqf_matrix view_initial_mean(const forecast *f)
{
    return eqf_view_matrix(f->posterior->path.states.data, f->model->state_count, 1);
}

/* Interpolates each path to the problem's times, and converts it to the data's units. */
static void write_paths(eqf_prediction *out, const forecast *f, eqf_matrix observations)
{
    size_t field_count = f->model->variables.field_count, path_count = observations.column_count / field_count;
    eqf_axis nodes = {f->grid.times, f->grid.node_count}, times = f->problem->axes[0];
    for (size_t i = 0; i < times.count; i++) {
        eqf_stencil stencil = {1, {eqf_find_interval(nodes, times.coords[i])}, {1}};
        if (nodes.coords[stencil.index[0]] != times.coords[i])
            eqf_compute_stencil(&stencil, nodes, 0, times.coords[i], 0, EQF_TIME_STENCIL_WIDTH);
        for (size_t k = 0; k < observations.column_count; k++) {
            eqf_scaling scaling = f->model->variables.scalings[k / path_count];
            double value = scaling.center +
                           scaling.scale * eqf_apply_stencil(&stencil, observations.data + k, observations.stride);
            out[k % path_count].values[k / path_count][i] = isfinite(value) ? value : NAN;
        }
    }
}

static eqf_status predict_solution(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                   const eqf_solver_options *options, eqf_arena *arena)
{
    (void)arena;
    EQF_SCRATCH(scratch);
    forecast f;
    eqf_free_run path;
    EQF_TRY(prepare_forecast(&f, self, problem, scratch));
    gsl_rng *generator = self->is_stochastic_network ? options->generator : NULL;
    EQF_TRY(eqf_simulate_paths(&path, f.model, &f.grid, view_initial_mean(&f), generator, scratch));
    eqf_count_flops(FLOPS_PER_NODE * (double)f.grid.node_count);
    for (size_t node = 0; node < f.grid.node_count; node++)
        if (!isfinite(eqf_dot(eqf_get_row(path.states, node), eqf_get_row(path.states, node), f.model->state_count)))
            return EQF_FAIL(EQF_NUMERICAL, "the network's solution blows up before t = %g", f.grid.times[node]);
    write_paths(out, &f, path.observations);
    return EQF_OK;
}

static eqf_status draw_standard_normals(eqf_matrix *out, size_t row_count, size_t column_count, gsl_rng *generator,
                                        eqf_arena *arena)
{
    EQF_TRY(eqf_create_matrix(out, row_count, column_count, arena));
    for (size_t k = 0; k < row_count * column_count; k++)
        out->data[k] = gsl_ran_gaussian_ziggurat(generator, 1);
    return EQF_OK;
}

/* The linearized Laplace approximation: draws weights from their posterior, moves the initial state so that it still
 * fits the measurements, and adds the first-order response. The network itself would fail with such weights, since the
 * data constrains most directions only to second order. */
static eqf_status add_weight_uncertainty(eqf_matrix observations, const forecast *f, gsl_rng *generator)
{
    EQF_SCRATCH(scratch);
    const eqf_sequence_model *model = f->model;
    size_t m = model->variables.field_count, count = observations.column_count / m;
    eqf_matrix factor = model->precision_factor, weight_changes;
    eqf_free_run mean;
    EQF_TRY(draw_standard_normals(&weight_changes, factor.row_count, count, generator, scratch));
    eqf_solve_transposed_factor(factor, weight_changes);
    EQF_NEW_MATRIX(initial_changes, model->state_count, count, scratch);
    EQF_NEW_MATRIX(misfit, f->posterior->estimator.column_count, count, scratch);
    EQF_TRY(eqf_compute_linear_response(misfit, &f->posterior->path, initial_changes, weight_changes));
    eqf_multiply_matrices(initial_changes, -1, f->posterior->estimator, EQF_NO_TRANSPOSE, misfit, EQF_NO_TRANSPOSE, 0);
    EQF_NEW_MATRIX(response, f->grid.node_count * m, count, scratch);
    EQF_TRY(eqf_simulate_paths(&mean, model, &f->grid, view_initial_mean(f), NULL, scratch));
    EQF_TRY(eqf_compute_linear_response(response, &mean, initial_changes, weight_changes));
    for (size_t row = 0; row < response.row_count; row++) {
        double *paths = observations.data + row * count, *changes = eqf_get_row(response, row);
        double variance = gsl_stats_tss(paths, 1, count) / (double)count;
        double limit = fmax(MIN_RESPONSE, MAX_RESPONSE * sqrt(fmax(0, 1 - variance / MAX_PATH_VARIANCE)));
        for (size_t k = 0; k < count; k++)
            paths[k] += isnan(changes[k]) ? 0 : limit * tanh(changes[k] / limit);
    }
    return EQF_OK;
}

static eqf_status draw_samples(eqf_prediction *samples, size_t count, const eqf_predictor *self,
                               const eqf_problem *problem, const eqf_solver_options *options)
{
    EQF_SCRATCH(scratch);
    const eqf_sequence_model *model = self->context;
    forecast f;
    eqf_free_run paths;
    eqf_matrix noise;
    EQF_TRY(prepare_forecast(&f, self, problem, scratch));
    EQF_TRY(draw_standard_normals(&noise, model->state_count, count, options->generator, scratch));
    EQF_NEW_MATRIX(initial_states, model->state_count, count, scratch);
    for (size_t k = 0; k < model->state_count * count; k++)
        initial_states.data[k] = view_initial_mean(&f).data[k / count];
    eqf_multiply_matrices(initial_states, 1, f.posterior->factor, EQF_NO_TRANSPOSE, noise, EQF_NO_TRANSPOSE, 1);
    EQF_TRY(eqf_simulate_paths(&paths, model, &f.grid, initial_states, options->generator, scratch));
    if (model->precision_factor.data)
        EQF_TRY(add_weight_uncertainty(paths.observations, &f, options->generator));
    write_paths(samples, &f, paths.observations);
    for (size_t field = 0; field < model->variables.field_count; field++) {
        double stddev = model->variables.scalings[field].scale * exp(model->parameters[model->noise_offset + field]);
        for (size_t k = 0; k < count; k++)
            for (size_t i = 0; i < problem->axes[0].count; i++)
                samples[k].values[field][i] += gsl_ran_gaussian_ziggurat(options->generator, stddev);
    }
    return EQF_OK;
}

static eqf_status infer_initial_state(eqf_problem *problem, const eqf_predictor *self, const eqf_dataset *data,
                                      size_t run, size_t first, eqf_arena *arena)
{
    eqf_sample_series series;
    EQF_TRY(eqf_view_sample_series(&series, self->context, data, run, first, problem->axes[0].count, arena));
    return eqf_infer_initial_state(&problem->initial_posterior, self->context, &series, arena);
}

eqf_status eqf_create_sequence_predictor(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    EQF_NEW(eqf_sequence_model, model, 1, arena);
    EQF_TRY(eqf_load_sequence_model(model, body, arena));
    *out = (eqf_predictor){.name = model->model_type->name,
                           .predict = predict_solution,
                           .context = model,
                           .draw_samples = eqf_get_sequence_ops(model)->is_probabilistic ? draw_samples : NULL,
                           .infer_initial_state = infer_initial_state,
                           .is_stochastic_network = eqf_get_sequence_ops(model)->is_stochastic};
    return eqf_create_network_signature(&out->signature, &model->variables, arena);
}

/* The rhs is a function of the fields only if there is no hidden state. */
eqf_status eqf_evaluate_sequence_rhs(double *const *out, int *order, const json_t *body, const eqf_dataset *data,
                                     size_t run)
{
    EQF_SCRATCH(scratch);
    eqf_sequence_model model;
    eqf_sample_series series;
    eqf_spline_smoother *smoother;
    eqf_time_grid grid = {0};
    eqf_tape *tape;
    *order = 1;
    EQF_TRY(eqf_load_sequence_model(&model, body, scratch));
    if (model.hidden_count)
        return EQF_OK;
    EQF_TRY(eqf_view_sample_series(&series, &model, data, run, 0, data->runs[run].size, scratch));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    EQF_NEW(size_t, columns, model.state_count, scratch);
    for (size_t f = 0; f < model.state_count; f++) {
        columns[f] = eqf_find_string(data->variables.fields, data->field_count, model.variables.variables.fields[f]);
        if (columns[f] == data->field_count)
            return EQF_FAIL(EQF_BAD_INPUT, "the table has no column '%s'", model.variables.variables.fields[f]);
        EQF_TRY(eqf_evaluate_smoothed_jet(&series.values[f], smoother, run, (eqf_jet){.field = columns[f]}));
        series.weights[f] = NULL;
    }
    model.step = fmax(model.step, eqf_get_axis_extent(series.times)); /* one node for each sample */
    EQF_TRY(eqf_append_segment(&grid, &model, &series, false, scratch));
    EQF_TRY(eqf_create_tape(&tape, scratch));
    for (size_t i = 0; i < grid.node_count; i++) {
        eqf_reset_tape(tape, model.parameters, false);
        eqf_interval_batch interval = eqf_record_intervals(tape, &model, &grid, (eqf_node_list){1, .first = i});
        const eqf_tensor *rhs = eqf_record_state_derivative(&model, interval.values, &interval);
        for (size_t f = 0; f < rhs->row_count; f++)
            out[columns[f]][i] = rhs->values[f] * model.variables.scalings[f].scale / model.time_scale;
    }
    return eqf_get_tape_status(tape);
}
