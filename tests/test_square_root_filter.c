/* The filter's deviance, gradient and Fisher matrix against dense generalized least squares on random linear systems.
 */
#include "likelihood/residual_test.h"
#include "likelihood/square_root_filter.h"
#include "support/fixtures.h"

#include <gsl/gsl_linalg.h>
#include <gsl/gsl_randist.h>

enum { STATE_COUNT = 2, OUTPUT_COUNT = 2, SAMPLE_COUNT = 14, SIZE = SAMPLE_COUNT * OUTPUT_COUNT };
/* The indices of the values: A and C by rows, the diffusions, then as in eqf_square_root_filter. */
enum { A = 0, C = 4, DIFFUSION = 8, NOISE = 10, PROCESS_NOISE = 12, INITIAL_STATE = 14, VALUE_COUNT = 16 };
static const char *const parameter_names[NOISE] = {"a0", "a1", "a2", "a3", "c0", "c1", "c2", "c3", "g0", "g1"};

typedef struct {
    bool is_discrete, has_diffusion, has_artificial_noise, has_initial_covariance;
    double tolerance; /* relative */
    double times[SAMPLE_COUNT], measured[OUTPUT_COUNT][SAMPLE_COUNT], values[VALUE_COUNT], initial_stddevs[STATE_COUNT];
    float weights[OUTPUT_COUNT][SAMPLE_COUNT];
} linear_problem;

static void draw_problem(linear_problem *p, gsl_rng *generator)
{
    for (size_t j = 0; j < VALUE_COUNT; j++)
        p->values[j] =
            j >= DIFFUSION && j < INITIAL_STATE ? gsl_ran_flat(generator, 0.3, 1) : gsl_ran_flat(generator, -0.7, 0.7);
    for (size_t i = 0; i < STATE_COUNT; i++) {
        p->values[PROCESS_NOISE + i] *= p->has_artificial_noise;
        p->initial_stddevs[i] = p->has_initial_covariance * gsl_ran_flat(generator, 0.5, 2);
    }
    for (size_t k = 0; k < SAMPLE_COUNT; k++) {
        double interval = p->is_discrete ? 1 + (k == 5) : gsl_ran_flat(generator, 0.16, 0.23);
        p->times[k] = k ? p->times[k - 1] + interval : 0;
        for (size_t j = 0; j < OUTPUT_COUNT; j++) {
            p->measured[j][k] = gsl_ran_gaussian(generator, 1);
            p->weights[j][k] = gsl_rng_uniform(generator) < 0.2 ? 0 : (float)gsl_ran_flat(generator, 0.3, 3);
        }
    }
}

/* One step's transition matrix and process covariance; in continuous time, by Van Loan's matrix exponential. */
static void discretize_system(eqf_matrix transition, eqf_matrix covariance, const linear_problem *p,
                              const double *values, double interval)
{
    double block[4][4] = {0}, exponential[4][4];
    for (size_t i = 0; i < STATE_COUNT; i++)
        for (size_t j = 0; j < STATE_COUNT; j++) {
            EQF_AT(transition, i, j) = values[A + 2 * i + j];
            EQF_AT(covariance, i, j) = p->has_diffusion && i == j ? pow(values[DIFFUSION + i], 2) : 0;
            block[i][j] = -interval * EQF_AT(transition, i, j), block[2 + j][2 + i] = -block[i][j];
            block[i][2 + j] = interval * EQF_AT(covariance, i, j);
        }
    if (!p->is_discrete) {
        gsl_matrix_view in = gsl_matrix_view_array(*block, 4, 4), out = gsl_matrix_view_array(*exponential, 4, 4);
        gsl_linalg_exponential_ss(&in.matrix, &out.matrix, GSL_PREC_DOUBLE);
        for (size_t i = 0; i < STATE_COUNT; i++)
            for (size_t j = 0; j < STATE_COUNT; j++)
                EQF_AT(transition, i, j) = exponential[2 + j][2 + i];
        eqf_multiply_matrices(covariance, 1, transition, EQF_NO_TRANSPOSE,
                              eqf_view_submatrix(eqf_view_matrix(*exponential, 4, 4), 0, 2, 2, 2), EQF_NO_TRANSPOSE, 0);
    }
    for (size_t i = 0; i < STATE_COUNT; i++)
        EQF_AT(covariance, i, i) += pow(values[PROCESS_NOISE + i], 2);
}

/* The joint mean and covariance of the states at all samples. */
static void compute_state_moments(double *mean, eqf_matrix joint, const linear_problem *p, const double *values)
{
    for (size_t i = 0; i < STATE_COUNT; i++)
        mean[i] = values[INITIAL_STATE + i], EQF_AT(joint, i, i) = pow(p->initial_stddevs[i], 2);
    for (size_t k = 1; k < SAMPLE_COUNT; k++) {
        double map[SIZE][SIZE] = {0}, noise[2][2], step[2][2];
        EQF_SCRATCH(scratch);
        double interval = p->times[k] - p->times[k - 1];
        discretize_system(eqf_view_matrix(*step, 2, 2), eqf_view_matrix(*noise, 2, 2), p, values, interval);
        for (size_t repeat = 0; repeat < (p->is_discrete ? (size_t)interval : 1); repeat++) {
            size_t source = repeat ? 2 * k : 2 * k - 2;
            memset(map, 0, sizeof map);
            for (size_t i = 0; i < 2 * k; i++)
                map[i][i] = 1;
            double next[STATE_COUNT];
            for (size_t i = 0; i < STATE_COUNT; i++) {
                memcpy(&map[2 * k + i][source], step[i], sizeof step[i]);
                next[i] = eqf_dot(step[i], mean + source, STATE_COUNT);
            }
            memcpy(mean + 2 * k, next, sizeof next);
            assert_ok(eqf_transform_covariance(joint, eqf_view_matrix(*map, SIZE, SIZE), joint, scratch));
            for (size_t i = 0; i < STATE_COUNT; i++)
                eqf_add_scaled(&EQF_AT(joint, 2 * k + i, 2 * k), 1, noise[i], STATE_COUNT);
        }
    }
}

/* With the covariance of the measurements factorized as L L', the standardized innovations are L^-1 (mean - measured),
 * and their standard deviations are the diagonal of L. */
typedef struct {
    size_t count;
    double deviance, innovations[SIZE], variances[SIZE];
} dense_solution;

static dense_solution solve_dense_problem(const linear_problem *p, const double *values)
{
    EQF_SCRATCH(scratch);
    double mean[SIZE] = {0}, joint[SIZE][SIZE] = {0}, observation[SIZE][SIZE] = {0}, covariance[SIZE][SIZE],
           errors[SIZE], noise[SIZE], solution[SIZE];
    compute_state_moments(mean, eqf_view_matrix(*joint, SIZE, SIZE), p, values);
    size_t count = 0;
    for (size_t k = 0; k < SAMPLE_COUNT; k++)
        for (size_t j = 0; j < OUTPUT_COUNT; j++)
            if (p->weights[j][k] > 0) {
                memcpy(&observation[count][2 * k], values + C + 2 * j, STATE_COUNT * sizeof *values);
                errors[count] = solution[count] = eqf_dot(observation[count], mean, SIZE) - p->measured[j][k];
                noise[count++] = pow(values[NOISE + j], 2) / p->weights[j][k];
            }
    eqf_matrix factor = eqf_view_matrix(*covariance, count, count);
    assert_ok(eqf_transform_covariance(factor, eqf_view_matrix(*observation, count, SIZE),
                                       eqf_view_matrix(*joint, SIZE, SIZE), scratch));
    for (size_t i = 0; i < count; i++)
        EQF_AT(factor, i, i) += noise[i];
    assert_true(eqf_factorize_cholesky(factor));
    eqf_solve_cholesky(factor, solution);
    dense_solution out = {count, .deviance = eqf_dot(errors, solution, count)};
    for (size_t i = 0; i < count; i++) {
        out.innovations[i] = errors[i] - eqf_dot(eqf_get_row(factor, i), errors, i);
        errors[i] = out.innovations[i] / EQF_AT(factor, i, i);
        out.variances[i] = pow(EQF_AT(factor, i, i), 2);
        out.deviance += log(2 * M_PI * out.variances[i]);
    }
    return out;
}

static void free_model(void *model)
{
    eqf_model_free(model);
}

static void create_observation_model(eqf_observation_model *out, linear_problem *p, eqf_arena *arena)
{
    const char *suffix = p->is_discrete ? "next" : "t";
    sample_table table = {{"t", "m0", "m1"}, {p->times, p->measured[0], p->measured[1]}, 3, SAMPLE_COUNT};
    eqf_dataset *data = create_dataset_from_table(&table, &(eqf_read_options){"t", "", .keep_spikes = true}, arena);
    data->runs->weights[0] = p->weights[0], data->runs->weights[1] = p->weights[1];
    eqf_model *model;
    assert_ok(eqf_model_read(
        &model,
        eqf_format(arena,
                   "p_%s = a0*p + a1*q + noise(g0); q_%s = a2*p + a3*q + noise(g1); m0 = c0*p + c1*q; m1 = c2*p + c3*q",
                   suffix, suffix)));
    assert_ok(eqf_register_cleanup(arena, model, free_model));
    eqf_state_space_model *system = eqf_alloc(arena, 1, sizeof *system);
    assert_ok(eqf_create_state_space_model(system, model, data, NULL, arena));
    assert_int_equal(system->parameter_names.count, NOISE);
    system->parameter_names.items = (const char **)parameter_names;
    assert_ok(eqf_create_observation_model(out, system, data, arena));
    assert_true(out->output_count == OUTPUT_COUNT && out->columns[0] == 0);
}

static void check_information(const eqf_information *information, const linear_problem *p, const double *increments)
{
    static const double STEP = 1e-5;
    dense_solution center = solve_dense_problem(p, p->values);
    assert_close(information->cost, center.deviance, p->tolerance * fabs(center.deviance));
    eqf_matrix block = eqf_get_information_block(information, 0);
    double rows[VALUE_COUNT][2 * SIZE] = {0}; /* the Fisher matrix is their Gram matrix */
    for (size_t j = 0; j < VALUE_COUNT; j++) {
        double values[VALUE_COUNT];
        memcpy(values, p->values, sizeof values);
        values[j] += increments[j] != 0 ? STEP : 0;
        dense_solution high = solve_dense_problem(p, values);
        values[j] -= increments[j] != 0 ? 2 * STEP : 0;
        dense_solution low = solve_dense_problem(p, values);
        double half_gradient = (high.deviance - low.deviance) / (4 * STEP);
        assert_close(EQF_AT(block, j, VALUE_COUNT), half_gradient, 30 * p->tolerance * (1 + fabs(half_gradient)));
        for (size_t i = 0; i < center.count; i++) {
            rows[j][i] = (high.innovations[i] - low.innovations[i]) / (2 * STEP * sqrt(center.variances[i]));
            rows[j][SIZE + i] = log(high.variances[i] / low.variances[i]) / (2 * STEP * M_SQRT2);
        }
    }
    /* The curvature in the log-variances of an output is scaled by (r - 1) / log r, for its mean squared residual r. */
    for (size_t output = 0; output < OUTPUT_COUNT; output++) {
        size_t indices[SIZE], count = 0;
        double sum_squares = 0;
        for (size_t cell = 0, i = 0; cell<SIZE; i += p->weights[cell % 2][cell / 2]> 0, cell++)
            if (cell % 2 == output && p->weights[output][cell / 2] > 0)
                indices[count++] = i, sum_squares += pow(center.innovations[i], 2) / center.variances[i];
        double ratio = sum_squares / (double)count;
        for (size_t k = 0; k < count * VALUE_COUNT; k++)
            rows[k / count][SIZE + indices[k % count]] *= sqrt((ratio - 1) / log(ratio));
    }
    size_t length = EQF_COUNT(*rows);
    for (size_t i = 0; i < VALUE_COUNT; i++)
        for (size_t j = 0; j < VALUE_COUNT; j++)
            assert_close(EQF_AT(block, i, j), eqf_dot(rows[i], rows[j], length),
                         30 * p->tolerance *
                             sqrt(eqf_dot(rows[i], rows[i], length) * eqf_dot(rows[j], rows[j], length)));
}

static void check_random_problems(linear_problem problem)
{
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_taus2);
    for (unsigned seed = 1; seed <= 4; seed++) {
        EQF_SCRATCH(scratch);
        eqf_observation_model model;
        gsl_rng_set(generator, seed);
        draw_problem(&problem, generator);
        create_observation_model(&model, &problem, scratch);
        eqf_square_root_filter filter = {&model,
                                         &(eqf_sample_range){0, 0, SAMPLE_COUNT, 1},
                                         1,
                                         problem.has_initial_covariance ? problem.initial_stddevs : NULL,
                                         .ignores_diffusion = !problem.has_diffusion,
                                         .tolerance = 1e-10,
                                         .max_cost_per_sample = 1e5};
        eqf_model_likelihood likelihood = eqf_create_filter_likelihood(&filter, scratch);
        double increments[VALUE_COUNT];
        for (size_t j = 0; j < VALUE_COUNT; j++)
            increments[j] = problem.values[j] != 0 ? 3e-8 : 0;
        eqf_information information;
        assert_ok(eqf_create_information(&information, likelihood.layout, scratch));
        assert_ok(likelihood.ops->evaluate(likelihood.context, &information, problem.values, increments));
        check_information(&information, &problem, increments);
    }
    gsl_rng_free(generator);
}

TEST(test_output_error_likelihood)
{
    check_random_problems((linear_problem){.tolerance = 1e-6});
}

TEST(test_initial_covariance)
{
    check_random_problems((linear_problem){.has_initial_covariance = true, .tolerance = 1e-6});
}

TEST(test_artificial_process_noise)
{
    check_random_problems((linear_problem){.has_artificial_noise = true, .tolerance = 1e-6});
}

/* Two Wiener modes leave a relative error of (rate * step)^4 / 720. */
TEST(test_diffusion)
{
    check_random_problems((linear_problem){.has_diffusion = true, .tolerance = 3e-6});
    check_random_problems((linear_problem){false, true, true, true, .tolerance = 3e-6});
}

TEST(test_noisy_map_with_a_missing_row)
{
    check_random_problems((linear_problem){.is_discrete = true, .has_diffusion = true, .tolerance = 1e-6});
    check_random_problems((linear_problem){true, true, true, true, .tolerance = 1e-6});
}

/* An AR(1) series of unit variance, in which a fraction of the values is missing. */
static eqf_residual_statistics analyze_series(double correlation, double assumed_correlation, double missing_fraction,
                                              unsigned seed)
{
    enum { COUNT = 4000 };
    double values[COUNT], value = 0;
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_taus2);
    gsl_rng_set(generator, seed);
    for (size_t i = 0; i < COUNT; i++) {
        value = correlation * value + gsl_ran_gaussian(generator, sqrt(1 - correlation * correlation));
        values[i] = gsl_rng_uniform(generator) < missing_fraction ? NAN : value;
    }
    gsl_rng_free(generator);
    eqf_residual_statistics statistics;
    assert_ok(eqf_analyze_residuals(&statistics, values, COUNT, assumed_correlation));
    assert_close(statistics.count, COUNT * (1 - missing_fraction), 0.03 * COUNT);
    assert_close(statistics.rms, 1, 0.15);
    return statistics;
}

TEST(test_residual_test_separates_white_from_correlated_series)
{
    double mean_time = 0;
    for (unsigned seed = 1; seed <= 20; seed++) {
        eqf_residual_statistics white = analyze_series(0, 0, seed % 2 ? 0.3 : 0, seed),
                                correlated = analyze_series(0.8, 0, 0, seed);
        assert_true(white.is_white && white.correlation_time == 1);
        assert_false(correlated.is_white || analyze_series(0.4, 0, 0.3, seed).is_white);
        assert_true(analyze_series(0.8, 0.8, 0, seed).is_white);
        mean_time += correlated.correlation_time / 20;
    }
    assert_close(mean_time, (1 + 0.8) / (1 - 0.8), 1.5);
}

TEST(test_residual_test_accepts_an_empty_series_and_bounds_the_noise)
{
    eqf_residual_statistics statistics;
    assert_ok(eqf_analyze_residuals(&statistics, (double[]){NAN, NAN}, 2, 0));
    assert_true(statistics.count == 0 && statistics.is_white && statistics.correlation_time == 1);
    const eqf_field field = {.noise = {.sigma = 2}};
    assert_true(eqf_is_within_noise(2.1, 10000, &field) && eqf_is_within_noise(3, 10, &field));
    assert_false(eqf_is_within_noise(3, 10000, &field));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_output_error_likelihood),
        cmocka_unit_test(test_initial_covariance),
        cmocka_unit_test(test_artificial_process_noise),
        cmocka_unit_test(test_diffusion),
        cmocka_unit_test(test_noisy_map_with_a_missing_row),
        cmocka_unit_test(test_residual_test_separates_white_from_correlated_series),
        cmocka_unit_test(test_residual_test_accepts_an_empty_series_and_bounds_the_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
