/* The tape's gradients against finite differences, and the minibatch trainer. */
#include "support/check.h"
#include "autodiff/geometric_product.h"
#include "autodiff/grid_recurrence.h"
#include "discretize/random_field.h"
#include "integrate/tape_steps.h"
#include "neural/minibatch_training.h"

#include <gsl/gsl_randist.h>

enum { PARAMETER_COUNT = 400, TRIAL_COUNT = 6 };

/* A program reads its operands from the parameters, with the shape rows x columns. */
typedef eqf_tensor *program(eqf_tape *tape, size_t rows, size_t columns);

static eqf_tensor *read_operand(eqf_tape *tape, size_t index, size_t rows, size_t columns)
{
    return eqf_record_parameters(tape, PARAMETER_COUNT - 30 * (index + 1), rows, columns);
}

static eqf_tensor *run_program(eqf_tape *tape, program *record, const double *parameters, size_t rows, size_t columns)
{
    eqf_reset_tape(tape, parameters, true);
    gsl_rng_set(tape->generator, 7);
    eqf_tensor *output = record(tape, rows, columns);
    assert_ok(eqf_get_tape_status(tape));
    return output;
}

static void check_gradient(program *record)
{
    static const double STEP = 1e-6;
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    gsl_rng *generator;
    assert_ok(eqf_create_tape(&tape, scratch));
    assert_ok(eqf_create_random_generator(&generator, 1, 0, scratch));
    for (size_t trial = 0; trial < TRIAL_COUNT; trial++) {
        double parameters[PARAMETER_COUNT], seeds[PARAMETER_COUNT], gradient[PARAMETER_COUNT] = {0};
        size_t rows = 1 + gsl_rng_uniform_int(generator, 4), columns = 1 + gsl_rng_uniform_int(generator, 6);
        for (size_t j = 0; j < PARAMETER_COUNT; j++)
            parameters[j] = gsl_ran_flat(generator, -1, 1), seeds[j] = gsl_ran_flat(generator, -1, 1);
        assert_ok(eqf_backpropagate(gradient, run_program(tape, record, parameters, rows, columns), seeds));
        assert_true(eqf_dot(gradient, gradient, PARAMETER_COUNT) > 0);
        for (size_t j = 0; j < PARAMETER_COUNT; j++) {
            double value = parameters[j], difference = 0;
            for (int sign = -1; sign <= 1; sign += 2) {
                parameters[j] = value + sign * STEP;
                const eqf_tensor *output = run_program(tape, record, parameters, rows, columns);
                difference += sign * eqf_dot(output->values, seeds, eqf_count_elements(output)) / (2 * STEP);
            }
            parameters[j] = value;
            assert_close(gradient[j], difference, 1e-6 * (1 + fabs(difference)));
        }
    }
}

static eqf_tensor *record_arithmetic(eqf_tape *tape, size_t rows, size_t columns)
{
    eqf_tensor *full = read_operand(tape, 0, rows, columns), *row = read_operand(tape, 1, 1, columns);
    eqf_tensor *column = read_operand(tape, 2, rows, 1), *scalar = read_operand(tape, 3, 1, 1);
    eqf_tensor *sum = eqf_add_scaled_tensor(eqf_multiply_tensors(row, column), 0.3, eqf_subtract_tensors(scalar, full));
    eqf_tensor *quotient = eqf_divide_tensors(sum, eqf_scale_tensor(eqf_apply_square(row), 2, 1));
    return eqf_contract_tensors(read_operand(tape, 4, 3, rows), eqf_add_tensors(quotient, full));
}

static eqf_tensor *record_activations(eqf_tape *tape, size_t rows, size_t columns)
{
    eqf_tensor *x = read_operand(tape, 0, rows, columns);
    eqf_tensor *parts[] = {eqf_apply_tanh(x), eqf_apply_sigmoid(x), eqf_apply_silu(x),
                           eqf_apply_exp(x),  eqf_apply_sine(x),    eqf_apply_log(eqf_apply_softplus(x))};
    return eqf_stack_tensors(parts, EQF_COUNT(parts), EQF_COLUMNS);
}

static eqf_tensor *record_indexing(eqf_tape *tape, size_t rows, size_t columns)
{
    static const size_t indices[] = {1, 0, SIZE_MAX, 1, 2};
    eqf_tensor *x = read_operand(tape, 0, rows, columns);
    for (eqf_tensor_axis axis = EQF_ROWS; axis <= EQF_COLUMNS; axis++) {
        x = eqf_concatenate_tensors(eqf_sum_along_axis(x, axis), x, axis);
        x = eqf_scatter_add_tensor(eqf_apply_tanh(eqf_gather_tensor(x, axis, indices, 5)), axis, indices, 4);
        x = eqf_slice_tensor(x, axis, 1, 2);
    }
    return eqf_multiply_tensors(eqf_reshape_tensor(x, 1, 4), eqf_sum_elements(x));
}

static eqf_tensor *record_grid_scan(eqf_tape *tape, size_t rows, size_t columns)
{
    static const size_t extents[] = {2, 3};
    eqf_tensor *drive = eqf_record_parameters(tape, 0, rows, 12),
               *weights = eqf_record_parameters(tape, 100, 2 * rows, rows);
    return eqf_scan_grid(drive, weights, (eqf_grid_scan){2, extents, (unsigned)columns % 4});
}

static eqf_tensor *record_geometric_product(eqf_tape *tape, size_t rows, size_t columns)
{
    eqf_tensor *left = eqf_record_parameters(tape, 0, 8, columns);
    return eqf_multiply_multivectors(left, eqf_record_parameters(tape, 100, 8, columns), (size_t)1 << (rows - 1));
}

TEST(grid_scan_and_geometric_product_match_their_definitions)
{
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    assert_ok(eqf_create_tape(&tape, scratch));
    eqf_reset_tape(tape, NULL, false);
    eqf_tensor *drive = eqf_record_constant(tape, (double[]){0.1, 0.2, 0.3, 0.4}, 1, 4);
    eqf_tensor *weights = eqf_record_constant(tape, (double[]){2, -1}, 2, 1);
    /* With axis 1 reversed, the scan runs from point (0, 1) to point (1, 0). */
    const double *h = eqf_scan_grid(drive, weights, (eqf_grid_scan){2, (size_t[]){2, 2}, 2})->values;
    assert_close(h[1], tanh(0.2), 1e-15);
    assert_close(h[2], tanh(0.3 + 2 * tanh(0.1 - h[1]) - tanh(0.4 + 2 * h[1])), 1e-15);
    /* The product of two vectors is their inner product plus their outer product. */
    eqf_tensor *a = eqf_record_constant(tape, (double[]){0, 2, 3, 0}, 4, 1),
               *b = eqf_record_constant(tape, (double[]){0, 5, 7, 0}, 4, 1);
    const double *product = eqf_multiply_multivectors(a, b, 4)->values;
    assert_close(product[0], 2 * 5 + 3 * 7, 0);
    assert_close(product[3], 2 * 7 - 3 * 5, 0);
    for (size_t i = 0; i < 512; i++) { /* associativity in three dimensions */
        size_t x = i % 8, y = i / 8 % 8, z = i / 64;
        assert_close(eqf_get_blade_product_sign(x, y) * eqf_get_blade_product_sign(x ^ y, z),
                     eqf_get_blade_product_sign(y, z) * eqf_get_blade_product_sign(x, y ^ z), 0);
    }
}

static eqf_tensor *record_distributions(eqf_tape *tape, size_t rows, size_t columns)
{
    eqf_gaussian q = {read_operand(tape, 0, rows, columns), read_operand(tape, 1, rows, columns)};
    eqf_gaussian p = {read_operand(tape, 2, rows, columns), read_operand(tape, 3, rows, 1)};
    return eqf_add_tensors(eqf_compute_log_density(p, eqf_sample_gaussian(q)), eqf_compute_kl_divergence(q, p));
}

static eqf_tensor *advance_gru(eqf_tensor *state, size_t index, const void *cell)
{
    return eqf_apply_gru_cell(cell, state, read_operand(state->tape, index, 2, state->column_count));
}

static eqf_tensor *record_recurrence(eqf_tape *tape, size_t rows, size_t columns)
{
    EQF_SCRATCH(scratch);
    eqf_gru_cell cell = eqf_add_gru_cell(&(eqf_parameter_layout){.arena = scratch}, 2, rows);
    return eqf_scan_tensor(read_operand(tape, 3, rows, columns), 3, advance_gru, &cell)[2];
}

static eqf_tensor *evaluate_mlp_field(eqf_tensor *state, double step_fraction, const void *mlp)
{
    return eqf_apply_mlp(mlp, eqf_scale_tensor(state, 1, step_fraction));
}

static eqf_mlp create_mlp(size_t size)
{
    EQF_SCRATCH(scratch);
    return eqf_add_mlp(&(eqf_parameter_layout){.arena = scratch}, (eqf_mlp){size, size, .width = 5, .depth = 2});
}

static eqf_tensor *record_integration(eqf_tape *tape, size_t rows, size_t columns)
{
    eqf_mlp mlp = create_mlp(rows);
    eqf_tensor *x = read_operand(tape, 0, rows, columns), *step = eqf_record_constant(tape, (double[]){0.3}, 1, 1);
    x = eqf_record_runge_kutta_step(x, read_operand(tape, 1, 1, columns), &eqf_rk4, evaluate_mlp_field, &mlp);
    return eqf_record_euler_maruyama_step(x, step, eqf_apply_mlp(&mlp, x), eqf_apply_sigmoid(x));
}

TEST(gradients_match_finite_differences)
{
    program *programs[] = {record_grid_scan, record_geometric_product, record_arithmetic, record_activations,
                           record_indexing,  record_distributions,     record_recurrence, record_integration};
    for (size_t k = 0; k < EQF_COUNT(programs); k++)
        check_gradient(programs[k]);
}

TEST(column_jacobians_match_seeded_gradients)
{
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    double parameters[PARAMETER_COUNT], jacobian[3][PARAMETER_COUNT] = {0};
    for (size_t j = 0; j < PARAMETER_COUNT; j++)
        parameters[j] = sin((double)(j * j));
    assert_ok(eqf_create_tape(&tape, scratch));
    eqf_reset_tape(tape, parameters, true);
    eqf_mlp mlp = create_mlp(2);
    eqf_tensor *output = eqf_apply_mlp(&mlp, eqf_apply_mlp(&mlp, eqf_record_constant(tape, parameters, 2, 3)));
    assert_ok(eqf_backpropagate_columns(eqf_view_matrix(jacobian[0], 3, PARAMETER_COUNT), output, 1));
    for (size_t column = 0; column < 3; column++) {
        double seeds[6] = {0}, gradient[PARAMETER_COUNT] = {0};
        seeds[3 + column] = 1;
        assert_ok(eqf_backpropagate(gradient, output, seeds));
        for (size_t j = 0; j < PARAMETER_COUNT; j++)
            assert_close(jacobian[column][j], gradient[j], 1e-13);
    }
}

static eqf_tensor *evaluate_growth(eqf_tensor *state, double step_fraction, const void *context)
{
    (void)step_fraction, (void)context;
    return state;
}

TEST(an_embedded_mlp_computes_the_same_function)
{
    EQF_SCRATCH(arena);
    static const double inputs[] = {-1.5, 0.2, 0.9, 0.4, -0.7, 1.2};
    for (size_t k = 0; k < 6; k++) {
        eqf_parameter_layout layout = {.arena = arena};
        eqf_activation *activation = k % 2 ? eqf_apply_silu : eqf_apply_tanh;
        eqf_mlp source = eqf_add_mlp(&layout, (eqf_mlp){2, 2, 3, 1, 1, .activation = activation}),
                mlp = eqf_add_mlp(&layout, (eqf_mlp){2, 2, 7, 1 + k / 2, 1, .activation = activation});
        double *parameters;
        eqf_tape *tape;
        assert_int_equal(layout.parameter_count, eqf_count_mlp_parameters(&source) + eqf_count_mlp_parameters(&mlp));
        assert_ok(eqf_initialize_parameters(&parameters, &layout, 1, arena));
        assert_true(eqf_embed_mlp(parameters, &mlp, parameters, &source));
        assert_ok(eqf_create_tape(&tape, arena));
        eqf_reset_tape(tape, parameters, false);
        eqf_tensor *x = eqf_record_constant(tape, inputs, 2, 3), *expected = eqf_apply_mlp(&source, x),
                   *actual = eqf_apply_mlp(&mlp, x);
        for (size_t i = 0; i < EQF_COUNT(inputs); i++)
            assert_close(actual->values[i], expected->values[i], k % 2 ? 1e-12 : 2e-3);
    }
}

TEST(values_match_closed_forms)
{
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    assert_ok(eqf_create_tape(&tape, scratch));
    eqf_tensor *x = eqf_record_constant(tape, (double[]){0.1, -800, 800}, 1, 3);
    eqf_tensor *one = eqf_record_constant(tape, (double[]){1}, 1, 1), *step = eqf_slice_tensor(x, EQF_COLUMNS, 0, 1);
    for (size_t i = 0; i < 3; i++)
        assert_close(eqf_apply_tanh(x)->values[i], tanh(x->values[i]), 1e-15);
    assert_close(eqf_compute_log_density((eqf_gaussian){one, step}, step)->values[0],
                 log(gsl_ran_gaussian_pdf(0.9, exp(0.1))), 1e-14);
    assert_close(eqf_compute_kl_divergence((eqf_gaussian){one, step}, (eqf_gaussian){step, one})->values[0],
                 0.9 + (exp(0.2) + 0.81) / (2 * exp(2)) - 0.5, 1e-14);
    for (const eqf_integrator_ops *const *method = eqf_integrators; *method; method++)
        if (!eqf_is_implicit(*method))
            assert_close(eqf_record_runge_kutta_step(one, step, *method, evaluate_growth, NULL)->values[0], exp(0.1),
                         pow(0.1, (*method)->order + 1));
}

TEST(a_shape_error_is_deferred)
{
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    assert_ok(eqf_create_tape(&tape, scratch));
    eqf_tensor *sum = eqf_add_tensors(eqf_record_constant(tape, NULL, 2, 3), eqf_record_constant(tape, NULL, 3, 3));
    assert_fails_with(eqf_backpropagate(NULL, eqf_sum_elements(eqf_apply_tanh(sum)), NULL), EQF_BAD_CALL,
                      "2 x 3 and 3 x 3");
}

/* Example k is the point x = sin(k) with the target x^2. */
static eqf_status record_regression_loss(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                                         const void *mlp)
{
    eqf_tensor *x = eqf_record_constant(tape, NULL, 1, count);
    for (size_t k = 0; k < x->column_count; k++)
        x->values[k] = sin((double)examples[k]);
    *out = eqf_apply_square(eqf_subtract_tensors(eqf_apply_mlp(mlp, x), eqf_apply_square(x)));
    return EQF_OK;
}

TEST(minibatch_training_converges_for_any_thread_count)
{
    EQF_SCRATCH(scratch);
    eqf_parameter_layout layout = {.arena = scratch};
    eqf_mlp mlp = eqf_add_mlp(&layout, (eqf_mlp){1, 1, 8, 2, .output_gain = 0.1});
    eqf_minibatch_problem problem = {&layout, 100, 20, record_regression_loss, .context = &mlp};
    eqf_minibatch_options options = {8, 3, 100, 0.02, .lbfgs_iterations = 100};
    eqf_minibatch_result result;
    double *parameters[2];
    for (size_t k = 0; k < 2; k++) {
        eqf_set_threads((int)k + 1);
        assert_ok(eqf_initialize_parameters(&parameters[k], &layout, 1, scratch));
        assert_ok(eqf_train_by_minibatches(&result, parameters[k], &problem, &options));
        assert_true(result.validation_loss < 1e-5 && !result.is_interrupted);
    }
    assert_memory_equal(parameters[0], parameters[1], layout.parameter_count * sizeof(double));
    options.deadline = eqf_get_monotonic_time();
    double best_loss = result.validation_loss;
    assert_ok(eqf_train_by_minibatches(&result, parameters[0], &problem, &options));
    assert_true(result.is_interrupted && result.validation_loss <= best_loss);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(column_jacobians_match_seeded_gradients),
        cmocka_unit_test(an_embedded_mlp_computes_the_same_function),
        cmocka_unit_test(values_match_closed_forms),
        cmocka_unit_test(grid_scan_and_geometric_product_match_their_definitions),
        cmocka_unit_test(a_shape_error_is_deferred),
        cmocka_unit_test(minibatch_training_converges_for_any_thread_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
