/* The derivatives, hidden states and predictive samples of the sequence models. test_steppers.c has their conformance
 * tests. */
#include "discretize/random_field.h"
#include "neural/sequence/candidate.h"
#include "neural/sequence/variational.h"
#include "simulate/predictor.h"
#include "support/fixtures.h"

#include <gsl/gsl_randist.h>

static void compute_pendulum_rhs(double *out, double t, const double *y)
{
    out[0] = y[1];
    out[1] = -sin(y[0]) - 0.1 * y[1] + 0.3 * sin(1.6 * t);
}

/* A forced pendulum with 1% noise. About a third of the rows are dropped, and a tenth of the angles are missing. */
static eqf_dataset *create_pendulum_dataset(const char *fields, double angle, size_t time_count, eqf_arena *arena)
{
    sample_table table = create_ode_table("q,v", compute_pendulum_rhs, (double[]){angle, 0},
                                          0.2 * (double)(time_count - 1), time_count, 0.01, 1, arena);
    table.names[3] = "u", table.columns[3] = eqf_alloc(arena, time_count, sizeof(double));
    table.column_count = 4, table.row_count = 0;
    for (size_t i = 0; i < time_count; i++) {
        double t = table.columns[0][i];
        double cells[] = {t, i % 10 == 7 ? NAN : table.columns[1][i], table.columns[2][i], sin(1.6 * t)};
        for (size_t c = 0; c < EQF_COUNT(cells); c++)
            table.columns[c][table.row_count] = cells[c];
        table.row_count += sin((double)(i * i)) < 0.5;
    }
    return create_dataset_from_table(&table, &(eqf_read_options){.fields = fields, .input = "u"}, arena);
}

static void check_innovation_jacobian(eqf_kalman_smoother *smoother, eqf_arena *arena)
{
    static const double STEP = 1e-6;
    eqf_prediction_error_problem problem;
    eqf_matrix jacobian;
    assert_ok(eqf_create_prediction_error_problem(&problem, smoother, arena));
    size_t row_count = problem.least_squares.row_count, count = problem.least_squares.parameter_count;
    double *parameters = smoother->model->parameters, *direction = eqf_alloc(arena, count, sizeof(double));
    double *forward = eqf_alloc(arena, 2 * row_count, sizeof(double)), *backward = forward + row_count;
    for (size_t j = 0; j < count; j++)
        direction[j] = cos((double)(j * j)), problem.prior_scales[j] = 1;
    assert_ok(eqf_create_matrix(&jacobian, row_count, count, arena));
    assert_ok(problem.least_squares.compute_jacobian(&problem, jacobian, forward, parameters));
    eqf_add_scaled(parameters, STEP, direction, count);
    assert_ok(problem.least_squares.compute_residuals(&problem, forward, parameters));
    eqf_add_scaled(parameters, -2 * STEP, direction, count);
    assert_ok(problem.least_squares.compute_residuals(&problem, backward, parameters));
    for (size_t i = 0; i < row_count; i++) {
        double expected = (forward[i] - backward[i]) / (2 * STEP);
        assert_close(eqf_dot(eqf_get_row(jacobian, i), direction, count), expected, 1e-6 * (1 + fabs(expected)));
    }
}

static void check_noise_scores(eqf_kalman_smoother *smoother)
{
    static const double STEP = 1e-5;
    const eqf_sequence_model *model = smoother->model;
    double *log_noise = model->parameters + model->noise_offset, deviance;
    for (size_t i = 0, n = model->state_count; i < n + model->variables.field_count; i++) {
        double *level = i < n ? model->parameters + model->diffusion_offset + i : log_noise + i - n;
        double value = *level, expected = 0, score = 0;
        for (int sign = -1; sign <= 1; sign++) {
            *level = value + sign * STEP / 2;
            assert_ok(eqf_update_process_variances(smoother, model->parameters));
            assert_ok(eqf_update_gains(&deviance, smoother, log_noise));
            assert_ok(eqf_smooth_disturbances(smoother, log_noise));
            expected += sign * deviance / (2 * STEP);
            for (size_t node = 0; !sign && node < smoother->grid->node_count; node++)
                score += EQF_AT(smoother->expected_scores, node, i) - EQF_AT(smoother->observed_scores, node, i);
        }
        assert_close(score, expected, 1e-5 * (1 + fabs(expected)));
    }
}

TEST(test_filter_derivatives_match_finite_differences)
{
    const eqf_neural_model_type *model_type;
    for (size_t i = 0; (model_type = eqf_get_neural_model_type(i)); i++) {
        EQF_SCRATCH(arena);
        eqf_sequence_model model = {model_type, .hidden_count = 1, .width = 3, .depth = 2};
        eqf_training_grids grids;
        eqf_kalman_smoother smoother;
        if (!model_type->sequence)
            continue;
        assert_ok(eqf_create_training_grids(&grids, &model, create_pendulum_dataset("q,v", 1, 61, arena), arena));
        eqf_build_sequence_model(&model, arena);
        assert_ok(eqf_initialize_parameters(&model.parameters, &model.layout, 1, arena));
        for (size_t j = 0; j < model.layout.parameter_count; j++)
            model.parameters[j] = 0.3 * sin(3.7 * (double)j + 1);
        assert_ok(eqf_create_kalman_smoother(&smoother, &model, &grids.samples, 0.1, arena));
        assert_ok(eqf_linearize_model(&smoother));
        check_noise_scores(&smoother);
        check_innovation_jacobian(&smoother, arena);
    }
}

static eqf_predictor train_predictor(const char *name, const eqf_dataset *data, eqf_arena *arena)
{
    char *text;
    json_t *document;
    eqf_predictor predictor;
    assert_ok(eqf_train(&text, NULL, data, name, NULL));
    assert_ok(eqf_register_cleanup(arena, text, eqf_free));
    assert_ok(eqf_parse_document(&document, text, arena));
    assert_ok(eqf_create_network_predictor(&predictor, document, arena));
    return predictor;
}

/* The initial state is inferred from the first `prefix_length` samples. */
static eqf_problem create_forecast_problem(const eqf_predictor *predictor, const eqf_dataset *data,
                                           size_t prefix_length, eqf_arena *arena)
{
    eqf_problem problem;
    assert_ok(eqf_create_problem_from_dataset(&problem, &predictor->signature, data, 0, arena));
    problem.axes[0].count = prefix_length;
    assert_ok(predictor->infer_initial_state(&problem, predictor, data, 0, 0, arena));
    problem.axes[0] = data->runs->axes[0];
    return problem;
}

/* The fraction of the first field's measurements that lie inside the central 95% of the predictive samples. */
static double compute_coverage(const eqf_predictor *predictor, const eqf_problem *problem, const eqf_dataset *data,
                               eqf_arena *arena)
{
    enum { SAMPLE_COUNT = 128 };
    eqf_prediction *samples;
    size_t column = eqf_find_measured_field(&predictor->signature, 0, data);
    double covered_count = 0, count = 0;
    assert_ok(eqf_draw_predictive_samples(&samples, SAMPLE_COUNT, predictor, problem, &(eqf_solver_options){0}, arena));
    for (size_t i = 0; i < data->runs->size; i++) {
        double rank = 0, is_measured = eqf_get_weight(data->runs, column, i) > 0;
        for (size_t k = 0; k < SAMPLE_COUNT; k++)
            rank += (samples[k].values[0][i] < data->runs->values[column][i]) / (double)SAMPLE_COUNT;
        covered_count += is_measured * (fabs(rank - 0.5) < 0.475), count += is_measured;
    }
    return covered_count / count;
}

TEST(test_hidden_velocity_is_inferred_on_an_unseen_run)
{
    static const char *const names[] = {"latent-node", "deep-markov", "ct-rnn", "bayesian-node"};
    for (size_t k = 0; k < EQF_COUNT(names); k++) {
        EQF_SCRATCH(arena);
        eqf_predictor predictor = train_predictor(names[k], create_pendulum_dataset("q", 2, 301, arena), arena);
        const eqf_dataset *data = create_pendulum_dataset("q", -1, 301, arena);
        eqf_problem problem = create_forecast_problem(&predictor, data, 30, arena);
        eqf_prediction prediction;
        eqf_error_sums sums = {0};
        assert_ok(eqf_predict_solution(&prediction, &predictor, &problem, NULL, arena));
        const double *measured = data->runs->values[eqf_find_measured_field(&predictor.signature, 0, data)];
        for (size_t i = 0; i < data->runs->size; i++)
            eqf_accumulate_error(&sums, prediction.values[0][i], measured[i]);
        double error = eqf_compute_relative_error(&sums, 1);
        FAIL_IF(!(error < 0.15), "%s has relative error %g; expected < 0.15", names[k], error);
        assert_true(!predictor.draw_samples || compute_coverage(&predictor, &problem, data, arena) > 0.88);
    }
}

/* dx = (2 - x) dt + 0.6 sqrt(x) dW */
static eqf_dataset *create_diffusion_dataset(uint64_t seed, eqf_arena *arena)
{
    enum { TIME_COUNT = 2000, SUBSTEP_COUNT = 10 };
    sample_table table = {{"t", "price"}, .column_count = 2, .row_count = TIME_COUNT};
    gsl_rng *generator;
    double x = 2, step = 0.02;
    assert_ok(eqf_create_random_generator(&generator, seed, 0, arena));
    for (size_t c = 0; c < table.column_count; c++)
        table.columns[c] = eqf_alloc(arena, TIME_COUNT, sizeof(double));
    for (size_t i = 0; i < TIME_COUNT; i++) {
        table.columns[0][i] = step * SUBSTEP_COUNT * (double)i, table.columns[1][i] = x;
        for (size_t k = 0; k < SUBSTEP_COUNT; k++)
            x += (2 - x) * step + gsl_ran_gaussian(generator, 0.6 * sqrt(fabs(x) * step));
    }
    return create_dataset_from_table(&table, NULL, arena);
}

/* A map has the moments of the exact transition over its step. */
static void check_drift_and_diffusion(const eqf_sequence_model *model, eqf_arena *arena)
{
    double step = model->step, drift_factor = 1, variance_factor = 1;
    if (eqf_get_sequence_ops(model)->is_map)
        drift_factor = -expm1(-step) / step, variance_factor = -expm1(-2 * step) / (2 * step);
    eqf_scaling scaling = model->variables.scalings[0];
    eqf_tape *tape;
    assert_ok(eqf_create_tape(&tape, arena));
    eqf_reset_tape(tape, model->parameters, false);
    for (size_t k = 0; k < 2; k++) {
        double x = k ? 3 : 1.2;
        eqf_tensor *point = eqf_record_constant(tape, (double[]){(x - scaling.center) / scaling.scale}, 1, 1);
        eqf_tensor *inputs = eqf_record_constant(tape, NULL, 0, 1);
        eqf_interval_batch interval = {.inputs = {inputs, inputs, inputs}};
        double drift = eqf_record_state_derivative(model, point, &interval)->values[0] / model->time_scale;
        double diffusion = exp(eqf_record_log_diffusion(model, point, &interval)->values[0]) / sqrt(model->time_scale);
        assert_close(scaling.scale * drift, drift_factor * (2 - x), 0.2);
        assert_close(scaling.scale * diffusion, 0.6 * sqrt(variance_factor * x), 0.1);
    }
}

TEST(test_neural_sde_learns_drift_and_diffusion)
{
    EQF_SCRATCH(arena);
    eqf_predictor predictor = train_predictor("neural-sde", create_diffusion_dataset(1, arena), arena);
    check_drift_and_diffusion(predictor.context, arena);
    const eqf_dataset *data = create_diffusion_dataset(2, arena);
    eqf_problem problem = create_forecast_problem(&predictor, data, 10, arena);
    assert_close(compute_coverage(&predictor, &problem, data, arena), 0.935, 0.055);
}

/* Trains from random weights on the ELBO alone, and returns the bound per node. The states have unit variance. */
static double train_on_elbo(eqf_sequence_model *model, eqf_training_grids *grids, const eqf_dataset *data,
                            bool freezes_dynamics, eqf_arena *arena)
{
    eqf_minibatch_problem problem;
    eqf_minibatch_result result;
    assert_ok(eqf_create_training_grids(grids, model, data, arena));
    eqf_build_sequence_model(model, arena);
    assert_ok(eqf_initialize_parameters(&model->parameters, &model->layout, 1, arena));
    assert_ok(eqf_create_matrix(&model->state_moments, 1 + model->state_count, model->state_count, arena));
    for (size_t i = 0; i < model->state_count; i++)
        EQF_AT(model->state_moments, 1 + i, i) = 1;
    model->parameters[model->noise_offset] = log(0.1);
    assert_ok(eqf_create_elbo_problem(&problem, model, &grids->samples, arena));
    eqf_minibatch_options options = {16, 1, 250, 0.03,
                                     .frozen_count = freezes_dynamics ? model->dynamics_parameter_count : 0};
    assert_ok(eqf_train_by_minibatches(&result, model->parameters, &problem, &options));
    return -result.validation_loss;
}

TEST(test_elbo_alone_trains_the_dynamics_of_latent_node)
{
    EQF_SCRATCH(arena);
    eqf_training_grids grids;
    eqf_sequence_model model = {.hidden_count = 1, .width = 6, .depth = 1};
    assert_ok(eqf_find_neural_model_type(&model.model_type, "latent-node"));
    const eqf_dataset *data = create_pendulum_dataset("q", 2, 301, arena);
    double frozen = train_on_elbo(&model, &grids, data, true, arena),
           joint = train_on_elbo(&model, &grids, data, false, arena);
    FAIL_IF(!(joint > frozen + 1), "the joint bound is %g, and that with frozen dynamics %g", joint, frozen);
}

TEST(test_elbo_alone_trains_deep_markov_up_to_the_likelihood)
{
    EQF_SCRATCH(arena);
    eqf_training_grids grids;
    eqf_kalman_smoother smoother;
    eqf_sequence_model model = {.width = 6, .depth = 1};
    assert_ok(eqf_find_neural_model_type(&model.model_type, "deep-markov"));
    double bound = train_on_elbo(&model, &grids, create_diffusion_dataset(1, arena), false, arena), deviance;
    check_drift_and_diffusion(&model, arena);
    assert_ok(eqf_create_kalman_smoother(&smoother, &model, &grids.samples, 1, arena));
    assert_ok(eqf_linearize_model(&smoother));
    assert_ok(eqf_update_gains(&deviance, &smoother, model.parameters + model.noise_offset));
    assert_close(bound, -(deviance / (double)grids.samples.node_count + log(2 * M_PI)) / 2, 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_filter_derivatives_match_finite_differences),
        cmocka_unit_test(test_hidden_velocity_is_inferred_on_an_unseen_run),
        cmocka_unit_test(test_neural_sde_learns_drift_and_diffusion),
        cmocka_unit_test(test_elbo_alone_trains_the_dynamics_of_latent_node),
        cmocka_unit_test(test_elbo_alone_trains_deep_markov_up_to_the_likelihood),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
