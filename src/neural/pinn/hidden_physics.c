/* Deep hidden physics (Raissi): one network for the fields, and a second that maps them and their spatial derivatives
 * to their time derivative. The second is a black-box right-hand side, solved like any other equation. */
#include "neural/pinn/assimilation.h"
#include "neural/pinn/time_marching.h"
#include "neural/pinn/dynamics_serialization.h"

enum { SAMPLE_COUNT = 4000, DEFAULT_WIDTH = 16, DEFAULT_STEPS = 100, TIME_BLOCK_COUNT = 20, VALIDATION_STRIDE = 4 };
/* Higher derivative orders are tried while the error exceeds this, and accepted if they halve the error. */
static const double TARGET_ERROR = 0.1;
/* The field network is least accurate at the boundaries, so the second trains on this central fraction of each axis. */
static const double INTERIOR_FRACTION = 0.94;
static const double FORECAST_FLOPS = 5e11;

typedef struct {
    int time, space;
} derivative_orders;

typedef struct {
    eqf_ansatz rhs;
    derivative_orders orders;
    double error;
    bool is_stopped_early;
} rhs_fit;

static eqf_status list_arguments(eqf_strings *out, const eqf_signature *signature, derivative_orders orders,
                                 eqf_arena *arena)
{
    const eqf_variables *variables = &signature->variables;
    *out = (eqf_strings){0};
    for (size_t f = 0; f < variables->field_count; f++) {
        bool is_state = signature->orders[f] != EQF_EXOGENOUS;
        for (int time_order = 0; time_order < (is_state ? orders.time : 1); time_order++)
            EQF_PUSH(out->items, out->count, arena,
                     eqf_format_jet_name((eqf_jet){f, {{(uint8_t)time_order}}}, variables, arena));
        for (size_t a = 1; is_state && a < EQF_MAX_AXES && variables->axes[a]; a++)
            for (eqf_jet jet = {.field = f}; ++jet.orders.by_axis[a] <= orders.space;)
                EQF_PUSH(out->items, out->count, arena, eqf_format_jet_name(jet, variables, arena));
    }
    return EQF_OK;
}

/* Appends columns to sets[0] (training) or, for every VALIDATION_STRIDE-th time block, sets[1]; one row per expression.
 */
static eqf_status sample_window(eqf_matrix *sets, const eqf_ansatz *window, const eqf_observations *observations,
                                const eqf_expr *const *expressions, eqf_strings inputs, size_t point_count)
{
    EQF_SCRATCH(scratch);
    size_t axis_count = observations->data->axis_count;
    eqf_axis times = observations->run->axes[0];
    eqf_scaling time_range = eqf_get_interval_scaling(times.coords[0], times.coords[times.count - 1]);
    double low[EQF_MAX_AXES] = {0}, high[EQF_MAX_AXES] = {0};
    for (size_t a = 0; a < axis_count; a++) {
        eqf_scaling window_range = window->network.input_scalings[a], domain_range = a ? window_range : time_range;
        low[a] = fmax(window_range.center - window_range.scale,
                      domain_range.center - INTERIOR_FRACTION * domain_range.scale);
        high[a] = fmax(low[a], fmin(window_range.center + window_range.scale,
                                    domain_range.center + INTERIOR_FRACTION * domain_range.scale));
    }
    EQF_NEW_MATRIX(points, axis_count + inputs.count, point_count, scratch);
    EQF_NEW_MATRIX(values, sets[0].row_count, point_count, scratch);
    eqf_pinn_equations with_inputs = *observations->equations;
    with_inputs.exogenous = inputs;
    eqf_sample_box(points, low, high, axis_count, sets[0].column_count);
    eqf_fill_exogenous_values(points, &with_inputs, &observations->problem);
    EQF_TRY(eqf_evaluate_ansatz(values, window, expressions, inputs, points));
    for (size_t p = 0; p < point_count; p++) {
        size_t block = (size_t)((EQF_AT(points, 0, p) - times.coords[0]) / (2 * time_range.scale) * TIME_BLOCK_COUNT);
        eqf_matrix *set = &sets[block % VALIDATION_STRIDE == VALIDATION_STRIDE / 2];
        for (size_t k = 0; k < values.row_count; k++)
            EQF_AT(*set, k, set->column_count) = EQF_AT(values, k, p);
        set->column_count++;
    }
    return EQF_OK;
}

/* Samples the field network: rows for the arguments, then for the time derivatives. */
static eqf_status sample_jets(eqf_matrix *sets, const eqf_assimilation_result *fit,
                              const eqf_assimilation_options *options, eqf_strings arguments, int order,
                              eqf_arena *arena)
{
    const eqf_pinn_equations *equations = options->equations;
    const eqf_variables *variables = &equations->dynamics->signature.variables;
    size_t state_count = equations->outputs.field_count, row_count = arguments.count + state_count,
           points_per_window = SAMPLE_COUNT / fit->window_count + 1;
    EQF_NEW(const eqf_expr *, expressions, row_count, arena);
    for (size_t k = 0; k < row_count; k++)
        expressions[k] = k < arguments.count ? eqf_symbol(arguments.items[k], arena)
                                             : eqf_create_jet_symbol((eqf_jet){k - arguments.count, {{(uint8_t)order}}},
                                                                     variables, arena);
    for (size_t k = 0; k < 2; k++) {
        EQF_TRY(eqf_create_matrix(&sets[k], row_count, points_per_window * fit->window_count, arena));
        sets[k].column_count = 0;
    }
    eqf_strings inputs = {(const char **)variables->fields + state_count, variables->field_count - state_count};
    for (size_t r = 0; r < options->data->run_count; r++) {
        eqf_observations observations;
        EQF_TRY(eqf_create_observations(&observations, equations, options->data, r, NULL, arena));
        for (size_t w = 0; w < fit->runs[r].window_count; w++)
            EQF_TRY(
                sample_window(sets, fit->runs[r].windows[w], &observations, expressions, inputs, points_per_window));
    }
    return sets[0].column_count && sets[1].column_count
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT,
                          "too few snapshots to learn a right-hand side: %zu training and %zu validation points",
                          sets[0].column_count, sets[1].column_count);
}

static eqf_status create_rhs_set(eqf_collocation_set *out, const eqf_ansatz *rhs, eqf_matrix samples, eqf_arena *arena)
{
    size_t output_count = rhs->variables.field_count;
    eqf_strings targets = {0};
    EQF_NEW(const eqf_expr *, residuals, output_count, arena);
    for (size_t o = 0; o < output_count; o++) {
        EQF_PUSH(targets.items, targets.count, arena, eqf_format(arena, "target:%zu", o));
        residuals[o] = eqf_sub(eqf_symbol(rhs->variables.fields[o], arena), eqf_symbol(targets.items[o], arena), arena);
    }
    EQF_TRY(eqf_create_collocation_set(out, rhs, residuals, output_count, targets, samples.column_count, arena));
    eqf_copy_matrix(out->batch.points, samples);
    for (size_t o = 0; o < output_count; o++)
        out->weights[o] = 1 / (rhs->network.output_scalings[o].scale * sqrt((double)output_count));
    out->has_fixed_points = true;
    return EQF_OK;
}

static eqf_status fit_rhs_network(rhs_fit *out, const eqf_assimilation_result *fit,
                                  const eqf_assimilation_options *options, derivative_orders orders, double deadline,
                                  eqf_arena *arena)
{
    /* The network is initially almost linear; early stopping keeps it so unless the data require nonlinearity. */
    static const double INPUT_GAIN = 0.2, OUTPUT_GAIN = 0.1, MIN_IMPROVEMENT = 0.01;
    EQF_SCRATCH(scratch);
    *out = (rhs_fit){.orders = orders};
    eqf_ansatz *rhs = &out->rhs;
    eqf_matrix sets[2];
    EQF_TRY(list_arguments(&rhs->parameter_inputs, &options->equations->dynamics->signature, orders, arena));
    EQF_TRY(sample_jets(sets, fit, options, rhs->parameter_inputs, orders.time, scratch));
    eqf_strings names = {0};
    for (size_t o = 0; o < options->equations->outputs.field_count; o++)
        EQF_PUSH(names.items, names.count, arena, eqf_format(arena, "rate:%zu", o));
    rhs->variables = (eqf_variables){.fields = names.items, .field_count = names.count};
    EQF_TRY(eqf_build_ansatz(
        rhs, (eqf_network_layout){.width = options->width ? options->width : DEFAULT_WIDTH, .depth = 1}, arena));
    EQF_NEW(double, input_gains, rhs->parameter_inputs.count, scratch);
    for (size_t k = 0; k < sets[0].row_count; k++) {
        bool is_argument = k < rhs->parameter_inputs.count;
        *(is_argument ? &rhs->network.input_scalings[k]
                      : &rhs->network.output_scalings[k - rhs->parameter_inputs.count]) =
            eqf_compute_scaling(eqf_get_row(sets[0], k), sets[0].column_count);
        if (is_argument)
            input_gains[k] = INPUT_GAIN;
    }
    EQF_TRY(eqf_initialize_weights(&rhs->network, options->solver_options.seed, input_gains, OUTPUT_GAIN));
    eqf_collocation_set collocation_sets[2];
    EQF_TRY(create_rhs_set(&collocation_sets[0], rhs, sets[0], scratch));
    EQF_TRY(create_rhs_set(&collocation_sets[1], rhs, sets[1], scratch));
    eqf_collocation_trainer t = {rhs,
                                 collocation_sets,
                                 1,
                                 &collocation_sets[1],
                                 .deadline = deadline,
                                 .max_steps = options->max_steps ? options->max_steps : DEFAULT_STEPS,
                                 .min_improvement = MIN_IMPROVEMENT,
                                 .progress = options->solver_options.progress,
                                 .stage = "learning the rate",
                                 .progress_fraction = -1};
    EQF_TRY(eqf_train_ansatz(&t));
    out->error = t.error;
    out->is_stopped_early = t.stop_reason == EQF_STOP_INTERRUPTED || t.stop_reason == EQF_STOP_TIMEOUT;
    return EQF_OK;
}

static eqf_status train_hidden_physics(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    static const derivative_orders candidate_orders[] = {{1, 2}, {2, 2}, {1, 4}};
    static const double FIELD_TIME_FRACTION = 0.8; /* of the time limit */
    EQF_SCRATCH(scratch);
    double deadline = eqf_get_monotonic_time() + request->options.seconds;
    eqf_state_space_model system;
    eqf_pinn_equations equations;
    eqf_assimilation_result fit;
    EQF_TRY(eqf_create_empty_dynamics(&system, request->data, true, scratch));
    EQF_TRY(eqf_create_pinn_equations(&equations, &system, scratch));
    eqf_assimilation_options options = eqf_get_assimilation_options(request, &equations);
    options.solver_options.time_limit *= FIELD_TIME_FRACTION;
    EQF_TRY(eqf_assimilate_data(&fit, &options, scratch));
    rhs_fit best, next;
    EQF_TRY(fit_rhs_network(&best, &fit, &options, candidate_orders[0], deadline, scratch));
    size_t candidate_count = EQF_COUNT(candidate_orders) - (request->data->axis_count == 1);
    for (size_t k = 1; k < candidate_count && best.error > TARGET_ERROR && !best.is_stopped_early; k++) {
        EQF_TRY(fit_rhs_network(&next, &fit, &options, candidate_orders[k], deadline, scratch));
        best = next.error < best.error / 2 ? next : best;
    }
    for (size_t o = 0; o < equations.outputs.field_count; o++)
        ((int *)system.signature.orders)[o] = best.orders.time;
    EQF_TRY(eqf_serialize_dynamics(&out->body, &system, arena));
    if (json_object_update_new(out->body, json_pack("{si so so}", "derivatives", best.orders.space, "rate",
                                                    eqf_serialize_network(&best.rhs.network), "misfit",
                                                    eqf_create_json_number(best.error))))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    out->parameter_count = fit.parameter_count + best.rhs.network.weight_count;
    out->is_stopped_early = fit.is_stopped_early || best.is_stopped_early;
    EQF_PUSH(out->notes.items, out->notes.count, arena,
             eqf_format(arena, "the rate is a network of %s, with an error of %.2g on held-out times",
                        eqf_join_strings(best.rhs.parameter_inputs.items, best.rhs.parameter_inputs.count, ", ", arena),
                        best.error));
    return EQF_CHECK_ARENA(arena);
}

/* A layer's pre-activations as expressions; `weights` is [operand, then the bias][unit]. */
static eqf_status build_layer_expressions(const eqf_expr **out, size_t width, const eqf_expr *const *operands,
                                          size_t count, const double *weights, eqf_arena *arena)
{
    EQF_NEW(const eqf_expr *, terms, count + 1, arena);
    for (size_t unit = 0; unit < width; unit++) {
        for (size_t i = 0; i < count; i++)
            terms[i] = eqf_scale(weights[i * width + unit], operands[i], arena);
        terms[count] = eqf_number(weights[count * width + unit], arena);
        out[unit] = eqf_sum(terms, count + 1, arena);
    }
    return EQF_OK;
}

/* As an expression, the network has exact derivatives and works with every solver. */
static eqf_status build_rhs_expressions(eqf_field_equation *field_equations, const eqf_network *network,
                                        eqf_strings arguments, eqf_arena *arena)
{
    eqf_network_layout layout = network->layout;
    EQF_NEW(const eqf_expr *, in, layout.input_count, arena);
    EQF_NEW(const eqf_expr *, units, layout.width, arena);
    EQF_NEW(const eqf_expr *, outputs, layout.output_count, arena);
    for (size_t i = 0; i < layout.input_count; i++)
        in[i] = eqf_scale(
            1 / network->input_scalings[i].scale,
            eqf_sub(eqf_symbol(arguments.items[i], arena), eqf_number(network->input_scalings[i].center, arena), arena),
            arena);
    EQF_TRY(build_layer_expressions(units, layout.width, in, layout.input_count, network->weights, arena));
    for (size_t unit = 0; unit < layout.width; unit++)
        units[unit] = eqf_call_builtin("tanh", units[unit], arena);
    EQF_TRY(build_layer_expressions(outputs, layout.output_count, units, layout.width,
                                    network->weights + (layout.input_count + 1) * layout.width, arena));
    for (size_t o = 0; o < layout.output_count; o++)
        field_equations[o].rhs = field_equations[o].reduced_rhs =
            eqf_add(eqf_number(network->output_scalings[o].center, arena),
                    eqf_scale(network->output_scalings[o].scale, outputs[o], arena), arena);
    return EQF_CHECK_ARENA(arena);
}

typedef struct {
    eqf_state_space_model system;
    eqf_pinn_equations equations;
    eqf_predictor method_of_lines;
    double relative_error;
} hidden_model;

/* A learned right-hand side may be locally ill-posed. If the method of lines fails, fall back to a PINN, whose
 * smoothness often regularizes the problem. */
static eqf_status predict_hidden_physics(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                         const eqf_solver_options *solver_options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const hidden_model *m = self->context;
    eqf_status status = m->method_of_lines.predict(out, &m->method_of_lines, problem, solver_options, arena);
    if ((status != EQF_NUMERICAL && status != EQF_BAD_INPUT) || problem->axis_count == 1)
        return status;
    EQF_PUSH(out->notes.items, out->notes.count, arena, "the learned rate is unstable on a grid, so a PINN solved it");
    eqf_march_result result;
    eqf_march_options options = {&m->equations, problem, EQF_PINN, *solver_options, FORECAST_FLOPS, .ranges = NULL};
    options.solver_options.tolerance = fmax(solver_options->tolerance, m->relative_error / 10);
    EQF_TRY(eqf_solve_by_time_marching(&result, &options, scratch));
    out->error = result.error;
    out->is_unconverged = !(result.error < EQF_MAX_RELIABLE_ERROR);
    return eqf_tabulate_solution_fields(out->values, &result.solution, &m->equations, problem);
}

static eqf_status load_hidden_model(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    EQF_NEW(hidden_model, m, 1, arena);
    eqf_signature *signature = &m->system.signature;
    eqf_network network;
    eqf_strings arguments;
    EQF_TRY(eqf_deserialize_dynamics(&m->system, body, arena));
    derivative_orders orders = {.time = signature->orders[0]};
    EQF_TRY(eqf_get_integer(&orders.space, body, "derivatives", 0, 4));
    EQF_TRY(eqf_get_number(&m->relative_error, body, "misfit"));
    EQF_TRY(eqf_deserialize_network(&network, json_object_get(body, "rate"), arena));
    EQF_TRY(list_arguments(&arguments, signature, orders, arena));
    eqf_network_layout layout = network.layout;
    bool is_consistent = layout.input_count == arguments.count &&
                         layout.output_count <= signature->variables.field_count && layout.depth == 1 &&
                         layout.architecture == EQF_DENSE && !layout.sinusoid_count && orders.time > 0;
    for (size_t f = 0; f < signature->variables.field_count; f++)
        is_consistent &= !m->system.equations[f].rhs &&
                         signature->orders[f] == (f < layout.output_count ? orders.time : EQF_EXOGENOUS);
    if (!is_consistent)
        return EQF_FAIL(EQF_BAD_INPUT, "the network 'rate' does not match the file's fields; the file is damaged");
    EQF_TRY(build_rhs_expressions(m->system.equations, &network, arguments, arena));
    EQF_TRY(eqf_reduce_to_first_order(&m->system, arena));
    EQF_TRY(eqf_create_pinn_equations(&m->equations, &m->system, arena));
    EQF_TRY(eqf_create_method_of_lines_predictor(&m->method_of_lines, &m->system));
    *out = (eqf_predictor){"hidden", *signature, predict_hidden_physics, m, .surrogate = &m->method_of_lines};
    return EQF_OK;
}

const eqf_neural_model_type eqf_hidden_physics_model = {
    .name = "hidden",
    .summary = "one network for the fields, and one from their derivatives to their rate",
    .interpretability = "a rate, but no formula",
    .accepts_any_initial_condition = true,
    .train = train_hidden_physics,
    .create_predictor = load_hidden_model,
};
