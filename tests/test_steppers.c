/* Conformance tests for every time-stepper, sequence model and spatial network, each on a system that it supports. */
#include "data/node_runs.h"
#include "neural/sequence/sequence_model.h"
#include "neural/spatial/network.h"
#include "neural/steppers/rollout_minibatches.h"
#include "simulate/predictor.h"
#include "support/fixtures.h"

typedef enum { AUTONOMOUS_ODE, FORCED_ODE, PDE, VECTOR_PDE, GRAPH } system_kind;

static double compute_forcing(double t)
{
    return 0.4 * sin(1.7 * t) + 0.3 * cos(0.6 * t);
}

static void compute_harmonic_rhs(double *out, __attribute__((unused)) double t, const double *y)
{
    out[0] = y[1];
    out[1] = -y[0];
}

static void compute_damped_rhs(double *out, double t, const double *y)
{
    compute_harmonic_rhs(out, t, y);
    out[1] -= 0.3 * y[1];
}

static void compute_forced_rhs(double *out, double t, const double *y)
{
    compute_damped_rhs(out, t, y);
    out[1] += compute_forcing(t);
}

static void compute_duffing_rhs(double *out, double t, const double *y)
{
    compute_harmonic_rhs(out, t, y);
    out[1] += 0.6 * y[0] - 0.6 * pow(y[0], 3);
}

static void compute_forced_duffing_rhs(double *out, double t, const double *y)
{
    compute_duffing_rhs(out, t, y);
    out[1] += compute_forcing(t) - 0.3 * y[1];
}

/* One run from each amplitude. */
static eqf_dataset *create_oscillator_dataset(void (*rhs)(double *, double, const double *), const double *amplitudes,
                                              size_t run_count, double noise, eqf_arena *arena)
{
    enum { TIME_COUNT = 41 };
    bool is_forced = rhs == compute_forced_rhs || rhs == compute_forced_duffing_rhs;
    sample_table combined = {
        {"t", "q", "v", "run", "u"}, .column_count = is_forced ? 5 : 4, .row_count = run_count * TIME_COUNT};
    for (size_t c = 0; c < EQF_COUNT(combined.columns); c++)
        combined.columns[c] = eqf_alloc(arena, combined.row_count, sizeof(double));
    for (size_t r = 0; r < run_count; r++) {
        sample_table run_table =
            create_ode_table("q,v", rhs, (double[]){amplitudes[r], 0}, 8, TIME_COUNT, noise, (unsigned)r + 1, arena);
        for (size_t i = 0; i < TIME_COUNT; i++) {
            for (size_t c = 0; c < 3; c++)
                combined.columns[c][r * TIME_COUNT + i] = run_table.columns[c][i];
            combined.columns[3][r * TIME_COUNT + i] = (double)r;
            combined.columns[4][r * TIME_COUNT + i] = compute_forcing(run_table.columns[0][i]);
        }
    }
    return create_dataset_from_table(&combined, &(eqf_read_options){.input = is_forced ? "u" : NULL}, arena);
}

/* A periodic line, a periodic plane, or the ring of nodes that is equivalent to that line. */
typedef struct {
    system_kind kind;
    size_t length;
    bool is_linear;
} lattice;

enum { MAX_SITE_COUNT = 256, LATTICE_TIME_COUNT = 21 };

/* One Euler step of u_t = 0.05 laplacian(u) - |u|^2 u, or of the same with -0.5 u. In the plane, u is a vector. */
static void advance_lattice(double state[2][MAX_SITE_COUNT], lattice shape, double step)
{
    size_t n = shape.length, site_count = shape.kind == VECTOR_PDE ? n * n : n;
    double rates[2][MAX_SITE_COUNT], coupling = shape.kind == GRAPH ? 1 : 0.05 * pow((double)n / (2 * M_PI), 2);
    for (size_t f = 0; f < 2; f++)
        for (size_t i = 0; i < site_count; i++) {
            const double *u = state[f], *row = u + i / n * n;
            double difference = row[(i + 1) % n] + row[(i + n - 1) % n] + u[(i + n) % site_count] +
                                u[(i + site_count - n) % site_count] - 4 * u[i];
            rates[f][i] =
                coupling * difference - u[i] * (shape.is_linear ? 0.5 : pow(state[0][i], 2) + pow(state[1][i], 2));
        }
    for (size_t f = 0; f < 2; f++)
        eqf_add_scaled(state[f], step, rates[f], site_count);
}

static const char *write_ring_edges(size_t node_count, eqf_arena *arena)
{
    const char *text = "source,target\n";
    for (size_t i = 0; i < node_count; i++)
        text = eqf_format(arena, "%s%zu,%zu\n%zu,%zu\n", text, i, (i + 1) % node_count, (i + 1) % node_count, i);
    return create_temporary_file(text, arena);
}

/* One run for each amplitude. On a graph this is the node view, whose first run is the first node. */
static eqf_dataset *create_lattice_dataset(lattice shape, const double *amplitudes, size_t run_count, eqf_arena *arena)
{
    enum { SUBSTEP_COUNT = 100 };
    bool is_plane = shape.kind == VECTOR_PDE;
    size_t n = shape.length, site_count = is_plane ? n * n : n;
    sample_table table = {{"t", shape.kind == GRAPH ? "node" : "x", "u", "run", "y", "v"},
                          .column_count = is_plane ? 6 : 4,
                          .row_count = run_count * LATTICE_TIME_COUNT * site_count};
    for (size_t c = 0; c < table.column_count; c++)
        table.columns[c] = eqf_alloc(arena, table.row_count, sizeof(double));
    double state[2][MAX_SITE_COUNT], spacing = 2 * M_PI / (double)n, interval = 0.1;
    for (size_t r = 0, row = 0; r < run_count; r++) {
        for (size_t i = 0; i < site_count; i++) {
            double x = (double)(i % n) * spacing + (shape.kind == GRAPH ? 2 : 0),
                   y = floor((double)i / (double)n) * spacing;
            state[0][i] = amplitudes[r] * (sin(x) + 0.3 * cos(is_plane ? y : 2 * x));
            state[1][i] = is_plane ? amplitudes[r] * 0.5 * cos(x + y) : 0;
        }
        for (size_t time_index = 0; time_index < LATTICE_TIME_COUNT; time_index++) {
            for (size_t i = 0; i < site_count; i++, row++) {
                double cells[] = {(double)time_index * interval,
                                  (double)(i % n) * (shape.kind == GRAPH ? 1 : spacing),
                                  state[0][i],
                                  (double)r,
                                  floor((double)i / (double)n) * spacing,
                                  state[1][i]};
                for (size_t c = 0; c < table.column_count; c++)
                    table.columns[c][row] = cells[c];
            }
            for (size_t step = 0; step < SUBSTEP_COUNT; step++)
                advance_lattice(state, shape, interval / SUBSTEP_COUNT);
        }
    }
    eqf_read_options options = {.graph = shape.kind == GRAPH ? write_ring_edges(n, arena) : NULL};
    eqf_dataset *data = create_dataset_from_table(&table, &options, arena);
    if (shape.kind == GRAPH)
        assert_ok(eqf_create_node_view(&data, data, (eqf_strings){0}, arena));
    return data;
}

static eqf_dataset *create_example_dataset(system_kind kind, bool is_held_out, double noise, eqf_arena *arena)
{
    static const double amplitudes[] = {0.5, 1.3, -0.9, 1.1};
    if (kind > PDE)
        return create_lattice_dataset((lattice){kind, is_held_out ? 16 : 12, true}, amplitudes + (is_held_out ? 3 : 0),
                                      is_held_out ? 1 : 3, arena);
    if (kind != PDE)
        return create_oscillator_dataset(kind == AUTONOMOUS_ODE ? compute_harmonic_rhs : compute_forced_rhs,
                                         amplitudes + (is_held_out ? 3 : 0), is_held_out ? 1 : 3, noise, arena);
    sample_table table =
        create_advection_diffusion_table(is_held_out ? 31 : 21, is_held_out ? 56 : 48, noise, 1, arena);
    return create_dataset_from_table(&table, NULL, arena);
}

static system_kind find_supported_system(const eqf_neural_model_type *model_type)
{
    EQF_SCRATCH(arena);
    system_kind kind = AUTONOMOUS_ODE;
    while (model_type->check_dataset(create_example_dataset(kind, false, 0, arena)) != EQF_OK)
        FAIL_IF(++kind > GRAPH, "%s supports none of the test systems", model_type->name);
    return kind;
}

static const eqf_neural_model_type *find_model_type(const char *name)
{
    const eqf_neural_model_type *model_type;
    assert_ok(eqf_find_neural_model_type(&model_type, name));
    return model_type;
}

typedef void model_check(const eqf_neural_model_type *, system_kind, eqf_arena *);

static void for_each_model(model_check *check, bool includes_all)
{
    const eqf_neural_model_type *model_type;
    for (size_t i = 0; (model_type = eqf_get_neural_model_type(i)); i++) {
        EQF_SCRATCH(arena);
        if (model_type->stepper || (includes_all && (model_type->sequence || model_type->spatial)))
            check(model_type, find_supported_system(model_type), arena);
    }
}

static const char *train_to_json(const char *name, const eqf_dataset *data, eqf_train_options options, eqf_arena *arena)
{
    char *text;
    assert_ok(eqf_train(&text, NULL, data, name, &options));
    assert_ok(eqf_register_cleanup(arena, text, eqf_free));
    return text;
}

/* Starts from the first snapshot of the first run. */
static double compute_rollout_error(const char *model_json, const eqf_dataset *data, eqf_arena *arena)
{
    json_t *document;
    eqf_predictor predictor;
    eqf_problem problem;
    eqf_prediction prediction;
    eqf_error_sums sums = {0};
    assert_ok(eqf_parse_document(&document, model_json, arena));
    assert_ok(eqf_create_network_predictor(&predictor, document, arena));
    assert_ok(eqf_create_problem_from_dataset(&problem, &predictor.signature, data, 0, arena));
    assert_ok(eqf_predict_solution(&prediction, &predictor, &problem, NULL, arena));
    const double *measured = data->runs->values[eqf_find_measured_field(&predictor.signature, 0, data)];
    for (size_t i = 0; i < data->runs->size; i += problem.snapshot_size)
        eqf_accumulate_snapshot_error(&sums, &problem, prediction.values[0] + i, measured + i, NULL);
    return eqf_compute_relative_error(&sums, 1);
}

static void check_jacobian(const eqf_neural_dynamics *s, const eqf_training_set *training_set, size_t horizon)
{
    EQF_SCRATCH(arena);
    eqf_rollout_problem problem;
    assert_ok(eqf_create_rollout_problem(&problem, s, training_set, horizon, arena));
    problem.weight_decay = 0.1;
    size_t row_count = problem.least_squares.row_count, parameter_count = problem.least_squares.parameter_count;
    assert_int_equal(parameter_count > s->weight_count,
                     horizon && !s->space_axis_count); /* noisy initial conditions are fitted too */
    eqf_matrix jacobian;
    assert_ok(eqf_create_matrix(&jacobian, row_count, parameter_count, arena));
    double *parameters = eqf_alloc(arena, 3 * parameter_count + 2 * row_count, sizeof *parameters),
           *direction = parameters + parameter_count, *perturbed = direction + parameter_count;
    double *forward = perturbed + parameter_count, *backward = forward + row_count, h = 1e-6;
    for (size_t j = 0; j < parameter_count; j++) {
        parameters[j] = 0.2 * sin(3.7 * (double)j + 1);
        direction[j] = cos(1.3 * (double)(j * j));
    }
    assert_ok(problem.least_squares.compute_jacobian(&problem, jacobian, forward, parameters));
    for (int sign = -1; sign <= 1; sign += 2) {
        for (size_t j = 0; j < parameter_count; j++)
            perturbed[j] = parameters[j] + sign * h * direction[j];
        assert_ok(problem.least_squares.compute_residuals(&problem, sign > 0 ? forward : backward, perturbed));
    }
    for (size_t i = 0; i < row_count; i++) {
        double expected = (forward[i] - backward[i]) / (2 * h);
        assert_close(eqf_dot(eqf_get_row(jacobian, i), direction, parameter_count), expected,
                     1e-6 * (1 + fabs(expected)));
    }
    /* Reverse mode gives J' r for the training targets, at initial offsets of 0. */
    eqf_tape *tape;
    eqf_tensor *loss;
    double *gradient = eqf_alloc(arena, s->weight_count, sizeof(double));
    memset(parameters + s->weight_count, 0, (parameter_count - s->weight_count) * sizeof(double));
    assert_ok(problem.least_squares.compute_jacobian(&problem, jacobian, forward, parameters));
    assert_ok(eqf_create_tape(&tape, arena));
    for (size_t b = 0; b < problem.batch_count; b++) {
        eqf_reset_tape(tape, parameters, true);
        assert_ok(eqf_record_batch_loss(&loss, tape, problem.rollouts, &problem, b, false));
        assert_ok(eqf_backpropagate(gradient, loss, NULL));
    }
    for (size_t j = 0; j < s->weight_count; j++) {
        double expected = 0;
        for (size_t i = 0; i < problem.training_count; i++)
            expected += EQF_AT(jacobian, i, j) * forward[i];
        assert_close(gradient[j], expected, 1e-8 * (1 + fabs(expected)));
    }
}

/* Both products of the stepper's map against a central difference, in one direction and at one point. */
static void check_map_products(const eqf_neural_dynamics *s, eqf_arena *arena)
{
    enum { LANES = EQF_AUTODIFF_BLOCK_SIZE, MAX_FEATURES = 8 };
    double features[MAX_FEATURES][LANES] = {0}, tangents[MAX_FEATURES][LANES] = {0},
           gradient[MAX_FEATURES][LANES] = {0}, values[MAX_FEATURES][LANES] = {0}, adjoints[MAX_FEATURES][LANES] = {0},
           product[MAX_FEATURES][LANES] = {0}, h = 1e-6, expected = 0, actual = 0;
    eqf_operand operands[MAX_FEATURES + 1];
    eqf_stepper_map m;
    assert_true(s->feature_count <= MAX_FEATURES);
    assert_ok(eqf_create_stepper_map(&m, s, arena));
    m.map.active_lane_count = 3; /* the point and its two neighbors */
    assert_ok(eqf_create_matrix(&m.weight_jacobian, 3 * s->state_count, s->weight_count, arena));
    for (size_t j = 0; j < s->weight_count; j++)
        s->weights[j] = 0.2 * sin(3.7 * (double)j + 1);
    for (size_t f = 0; f < s->feature_count; f++) {
        tangents[f][1] = cos((double)f), adjoints[f][1] = 1 + (double)f;
        for (size_t lane = 0; lane < 3; lane++)
            features[f][lane] = 0.3 + ((double)lane - 1) * h * tangents[f][1];
        operands[f] = (eqf_operand){features[f], false};
    }
    operands[s->feature_count] = (eqf_operand){&(double){0.7}, true};
    m.map.evaluate(&m.map, (double *)values, operands, true);
    m.map.add_jacobian_product(&m.map, (double *)product, (double *)tangents, 0, s->feature_count, 1);
    m.map.add_transposed_product(&m.map, (double *)gradient, (double *)adjoints);
    for (size_t i = 0; i < s->state_count; i++) {
        assert_close(product[i][1], (values[i][2] - values[i][0]) / (2 * h), 1e-6);
        expected += adjoints[i][1] * product[i][1];
    }
    for (size_t f = 0; f < s->feature_count; f++)
        actual += gradient[f][1] * tangents[f][1];
    assert_close(actual, expected, 1e-12);
}

static void check_sensitivities(const eqf_neural_model_type *model_type, system_kind kind, eqf_arena *arena)
{
    const eqf_dataset *data = create_example_dataset(kind, false, 0.02, arena);
    for (size_t order = 1; order <= (model_type->stepper->has_conjugate_pairs ? 1U : 2U); order++) {
        eqf_neural_dynamics s = {
            .model_type = model_type, .time_order = order, .space_order = kind == PDE ? 2 : 0, .width = 3, .depth = 2};
        eqf_training_set training_set;
        eqf_spline_smoother *smoother;
        assert_ok(eqf_create_gcv_smoother(&smoother, data, arena));
        assert_ok(eqf_create_training_set(&training_set, &s, data, smoother, arena));
        assert_ok(eqf_build_stepper(&s, arena));
        check_map_products(&s, arena);
        check_jacobian(&s, &training_set, 0);
        check_jacobian(&s, &training_set, kind == PDE ? 2 : 5);
    }
}

TEST(test_jacobians_match_finite_differences)
{
    for_each_model(check_sensitivities, false);
}

static void check_generalization(const eqf_neural_model_type *model_type, system_kind kind, eqf_arena *arena)
{
    const char *model_json = train_to_json(
        model_type->name, create_example_dataset(kind, false, 0, arena),
        (eqf_train_options){.width = 6, .steps = model_type->stepper || model_type->sequence ? 25 : 80}, arena);
    double error = compute_rollout_error(model_json, create_example_dataset(kind, true, 0, arena), arena);
    FAIL_IF(!(error < 0.02), "%s has relative error %g on a held-out initial condition or grid; expected < 0.02",
            model_type->name, error);
}

TEST(test_each_model_learns_linear_system)
{
    for_each_model(check_generalization, true);
}

static eqf_dataset *create_nonlinear_dataset(system_kind kind, const double *amplitudes, size_t run_count,
                                             eqf_arena *arena)
{
    return kind >= PDE
               ? create_lattice_dataset((lattice){kind, kind == PDE ? 32 : 12, false}, amplitudes, run_count, arena)
               : create_oscillator_dataset(kind == FORCED_ODE ? compute_forced_duffing_rhs : compute_duffing_rhs,
                                           amplitudes, run_count, 0, arena);
}

/* The second difference over three equally spaced amplitudes is 0 for any linear model. Here its norm exceeds what
 * errors within the tolerance can add up to, so a model must use its nonlinear part. */
static void check_nonlinear_generalization(const eqf_neural_model_type *model_type, system_kind kind, eqf_arena *arena)
{
    static const double TOLERANCE = 0.03, training[] = {0.3, 0.7, -1, 1.35}, held_out[] = {0.4, 0.8, 1.2};
    const char *model_json = train_to_json(model_type->name, create_nonlinear_dataset(kind, training, 4, arena),
                                           (eqf_train_options){.width = 6,
                                                               .steps = model_type->spatial    ? 350
                                                                        : model_type->sequence ? 0
                                                                        : kind == FORCED_ODE   ? 18
                                                                                               : 8},
                                           arena);
    double *second_difference = NULL, allowance = 0;
    size_t size = 0;
    for (size_t k = 0; k < EQF_COUNT(held_out); k++) {
        const eqf_dataset *data = create_nonlinear_dataset(kind, held_out + k, 1, arena);
        double error = compute_rollout_error(model_json, data, arena), coefficient = k == 1 ? -2 : 1;
        FAIL_IF(!(error < TOLERANCE), "%s has relative error %g at amplitude %g; expected < %g", model_type->name,
                error, held_out[k], TOLERANCE);
        size = data->runs->size;
        second_difference = second_difference ? second_difference : eqf_alloc(arena, size, sizeof(double));
        size_t column = eqf_find_string(data->variables.fields, data->field_count, kind >= PDE ? "u" : "q");
        eqf_add_scaled(second_difference, coefficient, data->runs->values[column], size);
        allowance += fabs(coefficient) * TOLERANCE * data->fields[column].stddev;
    }
    assert_true(sqrt(eqf_dot(second_difference, second_difference, size) / (double)size) > allowance);
}

TEST(test_each_model_learns_nonlinear_system)
{
    for_each_model(check_nonlinear_generalization, true);
}

static void check_serialization(const eqf_neural_model_type *model_type, system_kind kind, eqf_arena *arena)
{
    const eqf_dataset *data = create_example_dataset(kind, false, 0.01, arena);
    eqf_train_options options = {.seed = 1, .width = 3, .steps = 2};
    eqf_set_threads(1);
    const char *model_json = train_to_json(model_type->name, data, options, arena);
    eqf_set_threads(kind == AUTONOMOUS_ODE && model_type != find_model_type("node") &&
                            model_type != find_model_type("latent-node")
                        ? 1
                        : 2);
    assert_string_equal(model_json, train_to_json(model_type->name, data, options, arena));
    eqf_set_threads(1);
    options.seed++;
    assert_string_not_equal(model_json, train_to_json(model_type->name, data, options, arena));

    json_t *document, *saved_body, *value;
    eqf_predictor predictor;
    assert_ok(eqf_parse_document(&document, model_json, arena));
    json_t *body = json_object_get(document, "body");
    if (model_type->stepper) {
        eqf_neural_dynamics s;
        assert_ok(eqf_load_stepper(&s, body, arena));
        assert_ok(eqf_save_stepper(&saved_body, &s, arena));
    } else if (model_type->spatial) {
        eqf_spatial_network network;
        assert_ok(eqf_load_spatial_network(&network, model_type->spatial, body, arena));
        assert_ok(eqf_save_spatial_network(&saved_body, &network, arena));
    } else {
        eqf_sequence_model model;
        assert_ok(eqf_load_sequence_model(&model, body, arena));
        assert_ok(eqf_save_sequence_model(&saved_body, &model, arena));
    }
    assert_true(json_equal(body, saved_body));
    const char *key;
    json_object_foreach(saved_body, key, value)
    {
        if (json_is_array(value) && !json_array_size(value))
            continue;
        json_object_del(body, key);
        assert_fails_with(model_type->create_predictor(&predictor, body, arena), EQF_BAD_INPUT, "damaged");
        json_object_set(body, key, value);
    }
}

TEST(test_training_is_deterministic_and_serialization_round_trips)
{
    for_each_model(check_serialization, true);
}

TEST(test_unsupported_dataset_fails_with_reason)
{
    EQF_SCRATCH(arena);
    char *text;
    sample_table table = create_ode_table("q,v", compute_harmonic_rhs, (double[]){1, 0}, 8, 41, 0, 1, arena);
    eqf_dataset *two_states = create_dataset_from_table(&table, NULL, arena),
                *one_state = create_dataset_from_table(&table, &(eqf_read_options){.fields = "q"}, arena);
    assert_fails_with(eqf_train(&text, NULL, one_state, "hamiltonian", NULL), EQF_BAD_INPUT, "odd number");
    assert_fails_with(eqf_train(&text, NULL, two_states, "ncde", NULL), EQF_BAD_INPUT, "--input");
    assert_fails_with(eqf_train(&text, NULL, two_states, "stencil", NULL), EQF_BAD_INPUT, "no space axis");
    assert_fails_with(eqf_train(&text, NULL, create_example_dataset(PDE, false, 0, arena), "node", NULL), EQF_BAD_INPUT,
                      "'stencil'");
    assert_fails_with(eqf_train(&text, NULL, two_states, "nod", NULL), EQF_BAD_CALL, "node");
    assert_fails_with(eqf_train(&text, NULL, two_states, "node", &(eqf_train_options){.width = 5000}), EQF_BAD_CALL,
                      "width = 5000");
    for (size_t i = 0; i < table.row_count; i++) {
        table.columns[0][i] += 0.05 * sin((double)(i * i));
        table.columns[2][i] = pow(table.columns[1][i], 2);
    }
    eqf_dataset *irregular = create_dataset_from_table(&table, NULL, arena);
    assert_fails_with(eqf_train(&text, NULL, irregular, "residual", NULL), EQF_BAD_INPUT, "uneven");
    assert_fails_with(eqf_train(&text, NULL, irregular, "potential", NULL), EQF_BAD_INPUT, "velocities");
    assert_fails_with(eqf_train(&text, NULL, create_example_dataset(GRAPH, false, 0, arena), "pinn", NULL),
                      EQF_BAD_INPUT, "--graph");
}

TEST(test_hamiltonian_model_reports_dissipation)
{
    EQF_SCRATCH(arena);
    eqf_train_options options = {.width = 4, .steps = 15};
    assert_non_null(strstr(
        train_to_json("hamiltonian", create_oscillator_dataset(compute_damped_rhs, (double[]){1, -0.6}, 2, 0, arena),
                      options, arena),
        "conserve energy"));
    assert_null(
        strstr(train_to_json("hamiltonian", create_example_dataset(AUTONOMOUS_ODE, false, 0, arena), options, arena),
               "conserve energy"));
}

TEST(test_position_only_data_adds_velocity_state)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("q,v", compute_damped_rhs, (double[]){1, 0}, 15, 121, 0, 1, arena);
    eqf_dataset *data = create_dataset_from_table(&table, &(eqf_read_options){.fields = "q"}, arena);
    assert_close(
        compute_rollout_error(train_to_json("node", data, (eqf_train_options){.width = 4}, arena), data, arena), 0,
        0.01);
}

TEST(test_large_networks_are_trained_on_minibatches)
{
    EQF_SCRATCH(arena);
    eqf_dataset *data = create_nonlinear_dataset(AUTONOMOUS_ODE, (double[]){0.3, 0.7, -1, 1.35}, 4, arena);
    eqf_dataset *held_out = create_nonlinear_dataset(AUTONOMOUS_ODE, (double[]){0.8}, 1, arena);
    const char *stepper = train_to_json("euler", data, (eqf_train_options){.width = 80, .steps = 150}, arena);
    const char *latent = train_to_json("deep-markov", data, (eqf_train_options){.width = 28, .depth = 2}, arena);
    assert_close(compute_rollout_error(stepper, held_out, arena), 0, 0.1);
    assert_close(compute_rollout_error(latent, held_out, arena), 0, 0.02);
}

TEST(test_rollouts_are_robust_to_noise)
{
    EQF_SCRATCH(arena);
    const char *model_json = train_to_json("node", create_example_dataset(FORCED_ODE, false, 0.1, arena),
                                           (eqf_train_options){.width = 8}, arena);
    assert_close(compute_rollout_error(model_json, create_example_dataset(FORCED_ODE, true, 0, arena), arena), 0, 0.06);
}

static const char *train_within_budget(uint64_t budget, uint64_t *used_count, eqf_arena *arena)
{
    __attribute__((cleanup(eqf_end_call))) eqf_call_context call;
    assert_ok(eqf_begin_call(&call, NULL, 0));
    call.operation_budget = budget;
    const char *model_json = train_to_json("node", create_example_dataset(AUTONOMOUS_ODE, false, 0.01, arena),
                                           (eqf_train_options){.width = 6}, arena);
    *used_count = eqf_get_operation_count();
    return model_json;
}

TEST(test_operation_budget_bounds_training_reproducibly)
{
    EQF_SCRATCH(arena);
    uint64_t full_count, used_count;
    train_within_budget(UINT64_MAX / 2, &full_count, arena);
    const char *model_json = train_within_budget(full_count / 4, &used_count, arena);
    assert_in_range(used_count, full_count / 8, full_count / 3);
    assert_string_equal(model_json, train_within_budget(full_count / 4, &used_count, arena));
    assert_null(strstr(model_json, "stopped early"));
    assert_close(compute_rollout_error(model_json, create_example_dataset(AUTONOMOUS_ODE, true, 0, arena), arena), 0,
                 0.02);
}

static bool cancel_on_third_call(void *call_count, __attribute__((unused)) const char *stage,
                                 __attribute__((unused)) double fraction)
{
    return ++*(int *)call_count < 3;
}

TEST(test_interrupted_training_keeps_weights_and_adds_note)
{
    EQF_SCRATCH(arena);
    int call_count = 0;
    eqf_dataset *data = create_example_dataset(AUTONOMOUS_ODE, false, 0, arena);
    const char *model_json =
        train_to_json("node", data, (eqf_train_options){.progress = {cancel_on_third_call, &call_count}}, arena);
    assert_int_equal(call_count, 3);
    assert_non_null(strstr(model_json, "stopped early"));
    assert_close(compute_rollout_error(model_json, data, arena), 0, 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_jacobians_match_finite_differences),
        cmocka_unit_test(test_each_model_learns_linear_system),
        cmocka_unit_test(test_each_model_learns_nonlinear_system),
        cmocka_unit_test(test_training_is_deterministic_and_serialization_round_trips),
        cmocka_unit_test(test_unsupported_dataset_fails_with_reason),
        cmocka_unit_test(test_hamiltonian_model_reports_dissipation),
        cmocka_unit_test(test_position_only_data_adds_velocity_state),
        cmocka_unit_test(test_large_networks_are_trained_on_minibatches),
        cmocka_unit_test(test_rollouts_are_robust_to_noise),
        cmocka_unit_test(test_operation_budget_bounds_training_reproducibly),
        cmocka_unit_test(test_interrupted_training_keeps_weights_and_adds_note),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
