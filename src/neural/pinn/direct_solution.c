/* Direct-solution models: networks from (t, x) to the fields, one solution per run. */
#include "neural/pinn/assimilation.h"
#include "neural/pinn/time_marching.h"
#include "neural/pinn/dynamics_serialization.h"
#include "neural/training_budget.h"

/* For the time marching beyond the data; see eqf_estimate_collocation_flops. */
static const double FORECAST_FLOPS = 4e11;

/* Adds a note with the range of each unmeasured quantity in the first run. */
static eqf_status describe_hidden_quantities(eqf_training_result *out, const eqf_pinn_equations *equations,
                                             const eqf_neural_solution *solution, const eqf_dataset *data,
                                             eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_observations observations;
    EQF_TRY(eqf_create_observations(&observations, equations, data, 0, NULL, scratch));
    size_t size = observations.run->size;
    EQF_NEW(double, values, size, scratch);
    for (size_t o = equations->equation_count; equations->equation_count && o < equations->outputs.field_count; o++) {
        const eqf_expr *symbol = eqf_symbol(equations->outputs.fields[o], scratch);
        EQF_TRY(eqf_tabulate_solution(&values, solution, &symbol, 1, NULL, &observations.problem));
        double low = eqf_compute_quantile(values, size, 0), high = eqf_compute_quantile(values, size, 1);
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena, "%s was not measured and lies between %.3g and %.3g; simulate --like tabulates it",
                            symbol->name, low, high));
    }
    return EQF_OK;
}

static eqf_status train_system(eqf_training_result *out, const eqf_training_request *request,
                               const eqf_state_space_model *system, bool fits_derivatives, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_pinn_equations equations;
    eqf_assimilation_result fit;
    EQF_TRY(eqf_create_pinn_equations(&equations, system, scratch));
    eqf_assimilation_options options = eqf_get_assimilation_options(request, &equations);
    options.fits_derivatives = fits_derivatives;
    EQF_TRY(eqf_assimilate_data(&fit, &options, scratch));
    EQF_TRY(eqf_serialize_dynamics(&out->body, system, arena));
    json_t *runs = json_array();
    for (size_t r = 0; r < options.data->run_count; r++)
        json_array_append_new(runs, json_pack("{so* so}", "label", json_string(options.data->runs[r].label), "windows",
                                              eqf_serialize_solution(&fit.runs[r])));
    if (json_object_set_new(out->body, "runs", runs) ||
        json_object_set_new(out->body, "misfit", eqf_create_json_number(fit.relative_error)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    out->parameter_count = fit.parameter_count;
    out->is_stopped_early = fit.is_stopped_early;
    return describe_hidden_quantities(out, &equations, fit.runs, options.data, arena);
}

static eqf_status train_plain(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    eqf_state_space_model system;
    EQF_TRY(eqf_create_empty_dynamics(&system, request->data, false, arena));
    return train_system(out, request, &system, false, arena);
}

/* Whether derivative_field is the time derivative of `column`, within smoothing error and noise. */
static eqf_status check_derivative_pair(bool *out, const eqf_dataset *data, eqf_spline_smoother *smoother,
                                        size_t derivative_field, size_t column)
{
    static const double BASE_TOLERANCE = 0.03;
    double squared_error = 0, squared_norm = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        const double *derivative, *value;
        EQF_TRY(eqf_evaluate_smoothed_jet(&derivative, smoother, r, (eqf_jet){column, {{1}}}));
        EQF_TRY(eqf_evaluate_smoothed_jet(&value, smoother, r, (eqf_jet){.field = derivative_field}));
        for (size_t i = 0; i < data->runs[r].size; i++) {
            squared_error += pow(derivative[i] - value[i], 2);
            squared_norm += pow(value[i], 2);
        }
    }
    const eqf_field *a = &data->fields[derivative_field], *b = &data->fields[column];
    *out = squared_norm > 0 &&
           sqrt(squared_error / squared_norm) <
               fmin(0.3, BASE_TOLERANCE + 2 * hypot(a->noise.sigma / a->stddev, b->noise.sigma / b->stddev));
    return EQF_OK;
}

/* A field that is another's time derivative gets no output: it is computed by differentiating the network. */
static eqf_status train_autodiff(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = request->training_data;
    eqf_state_space_model system;
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_empty_dynamics(&system, data, false, arena));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    const eqf_variables *variables = &system.signature.variables;
    EQF_NEW(bool, is_paired, variables->field_count, scratch);
    for (size_t f = 0; f < variables->field_count; f++)
        for (size_t derivative_field = 0; derivative_field < variables->field_count && !is_paired[f];
             derivative_field++) {
            if (derivative_field == f || is_paired[derivative_field])
                continue;
            EQF_TRY(check_derivative_pair(&is_paired[f], data, smoother,
                                          eqf_find_measured_field(&system.signature, derivative_field, data),
                                          eqf_find_measured_field(&system.signature, f, data)));
            if (!(is_paired[derivative_field] = is_paired[f]))
                continue;
            system.equations[derivative_field].closed_form =
                eqf_create_jet_symbol((eqf_jet){f, {{1}}}, variables, arena);
            EQF_PUSH(out->notes.items, out->notes.count, arena,
                     eqf_format(arena, "%s is the network's derivative of %s", variables->fields[derivative_field],
                                variables->fields[f]));
        }
    return train_system(out, request, &system, true, arena);
}

static eqf_status require_no_graph(const eqf_dataset *data)
{
    return data->graph || data->is_node_view
               ? EQF_FAIL(EQF_BAD_INPUT, "a PINN cannot solve equations that are coupled by --graph; try 'graph'")
               : EQF_OK;
}

static eqf_status train_pinn(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    eqf_state_space_model system;
    EQF_TRY(eqf_create_state_space_model(&system, request->options.equation, request->data, NULL, arena));
    if (system.parameter_names.count)
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' has no value; fit it first, or let hidden-quantity supply it",
                        system.parameter_names.items[0]);
    return train_system(out, request, &system, false, arena);
}

/* Each name without a value becomes a field without an equation. */
static eqf_status train_hidden_quantity(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    eqf_state_space_model parsed, system;
    EQF_TRY(eqf_create_state_space_model(&parsed, request->options.equation, request->data, NULL, arena));
    EQF_TRY(eqf_require_differential_equations(&parsed, 2, "a neural solver"));
    if (!parsed.parameter_names.count)
        return EQF_FAIL(EQF_BAD_INPUT, "every name in the equation is measured or has a value; give an equation with "
                                       "an unmeasured quantity, such as l in 'theta_tt = -9.81/l*sin(theta)'");
    eqf_variables *variables = &system.signature.variables;
    size_t known_count = parsed.signature.variables.field_count, capacity = known_count + parsed.parameter_names.count;
    EQF_NEW(const char *, names, capacity, arena);
    EQF_NEW(int, orders, capacity, arena);
    system = (eqf_state_space_model){.signature = parsed.signature};
    EQF_ALLOC(system.equations, capacity, arena);
    memcpy(names, variables->fields, known_count * sizeof *names);
    memcpy(orders, parsed.signature.orders, known_count * sizeof *orders);
    memcpy(system.equations, parsed.equations, known_count * sizeof *parsed.equations);
    variables->fields = names;
    system.signature.orders = orders;
    for (size_t k = 0; k < parsed.parameter_names.count; k++) {
        bool is_derivative = false;
        for (size_t other = 0; other < parsed.parameter_names.count; other++) {
            eqf_variables single_field = *variables;
            eqf_jet jet;
            single_field.fields = &parsed.parameter_names.items[other];
            single_field.field_count = 1;
            is_derivative |= other != k && eqf_parse_jet(&jet, parsed.parameter_names.items[k], &single_field);
        }
        if (!is_derivative)
            names[variables->field_count++] = parsed.parameter_names.items[k];
    }
    return train_system(out, request, &system, false, arena);
}

typedef struct {
    eqf_state_space_model system;
    eqf_pinn_equations equations;
    eqf_neural_solution *runs;
    const char **labels; /* each may be NULL */
    size_t run_count;
    double relative_error;
} direct_model;

/* Whether an initial condition at this distance from a run's, relative to the fields' scales, is within its noise. */
static bool matches_training_run(const direct_model *m, double distance)
{
    static const double BASE_DISTANCE_TOLERANCE = 0.3;
    return distance <= BASE_DISTANCE_TOLERANCE + 3 * m->relative_error;
}

/* The run with the problem's label if its initial condition matches, otherwise the run with the nearest one. */
static eqf_status find_run(const eqf_neural_solution **out, double *distance, const direct_model *m,
                           const eqf_problem *problem)
{
    EQF_SCRATCH(scratch);
    eqf_problem initial_problem = *problem;
    initial_problem.axes[0].count = 1;
    EQF_NEW(double, values, problem->snapshot_size, scratch);
    size_t measured_count =
        m->equations.equation_count ? m->equations.equation_count : m->equations.outputs.field_count;
    for (size_t r = 0; r < m->run_count; r++) {
        double sum = 0;
        for (size_t o = 0; o < measured_count; o++) {
            const eqf_expr *symbol = eqf_symbol(m->equations.outputs.fields[o], scratch);
            EQF_TRY(eqf_tabulate_solution(&values, &m->runs[r], &symbol, 1, NULL, &initial_problem));
            eqf_add_scaled(values, -1, problem->fields[m->equations.unknown_fields[o].field].initial[0],
                           problem->snapshot_size);
            if (m->equations.unknown_fields[o].order > 0)
                sum += eqf_dot(values, values, problem->snapshot_size) /
                       pow(m->runs[r].windows[0]->network.output_scalings[o].scale, 2);
        }
        sum = sqrt(sum / (double)(measured_count * problem->snapshot_size));
        bool is_label_match =
            problem->label && m->labels[r] && !strcmp(problem->label, m->labels[r]) && matches_training_run(m, sum);
        if (!r || is_label_match || sum < *distance)
            *distance = sum, *out = &m->runs[r];
        if (is_label_match)
            break;
    }
    return EQF_OK;
}

/* If every field has an equation, extends the solution beyond the data by time marching. */
static eqf_status extend_solution(eqf_neural_solution *solution, const direct_model *m, const eqf_problem *problem,
                                  const eqf_solver_options *solver_options, eqf_arena *arena)
{
    eqf_march_options options = {&m->equations,
                                 problem,
                                 EQF_PINN,
                                 *solver_options,
                                 fmin(FORECAST_FLOPS, eqf_get_remaining_flops()),
                                 .previous_window = solution->windows[solution->window_count - 1]};
    if (!(solver_options->tolerance > 0))
        options.solver_options.tolerance = fmax(m->relative_error / 10, 1e-5);
    eqf_march_result result;
    EQF_TRY(eqf_solve_by_time_marching(&result, &options, arena));
    EQF_NEW(eqf_ansatz *, windows, solution->window_count + result.solution.window_count, arena);
    memcpy(windows, solution->windows, solution->window_count * sizeof *windows);
    memcpy(windows + solution->window_count, result.solution.windows, result.solution.window_count * sizeof *windows);
    *solution = (eqf_neural_solution){windows, solution->window_count + result.solution.window_count};
    return EQF_OK;
}

static eqf_status predict_direct(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                 const eqf_solver_options *solver_options, eqf_arena *arena)
{
    static const double TIME_TOLERANCE = 1e-6;
    EQF_SCRATCH(scratch);
    const direct_model *m = self->context;
    const eqf_neural_solution *run = m->runs;
    double distance = 0, final_time = problem->axes[0].coords[problem->axes[0].count - 1];
    EQF_TRY(find_run(&run, &distance, m, problem));
    eqf_neural_solution solution = *run;
    eqf_scaling last_window_time = run->windows[run->window_count - 1]->network.input_scalings[0];
    if (m->equations.equation_count == m->equations.outputs.field_count &&
        final_time > last_window_time.center + last_window_time.scale * (1 + TIME_TOLERANCE))
        EQF_TRY(extend_solution(&solution, m, problem, solver_options, scratch));
    if ((out->is_unconverged = !matches_training_run(m, distance)))
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 "this network is a fit of the runs that it was trained on, and none of them starts like this one");
    return eqf_tabulate_solution_fields(out->values, &solution, &m->equations, problem);
}

static eqf_status load_direct_model(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    EQF_NEW(direct_model, m, 1, arena);
    const json_t *runs = json_object_get(body, "runs");
    EQF_TRY(eqf_deserialize_dynamics(&m->system, body, arena));
    EQF_TRY(eqf_create_pinn_equations(&m->equations, &m->system, arena));
    EQF_TRY(eqf_get_number(&m->relative_error, body, "misfit"));
    if (!(m->run_count = json_array_size(runs)))
        return EQF_FAIL(EQF_BAD_INPUT, "the network has no 'runs'; the file is damaged");
    EQF_ALLOC(m->runs, m->run_count, arena);
    EQF_ALLOC(m->labels, m->run_count, arena);
    for (size_t r = 0; r < m->run_count; r++) {
        const json_t *run = json_array_get(runs, r);
        m->labels[r] = json_string_value(json_object_get(run, "label"));
        EQF_TRY(eqf_deserialize_solution(&m->runs[r], json_object_get(run, "windows"), m->equations.outputs, arena));
    }
    *out = (eqf_predictor){"network", m->system.signature, predict_direct, m, .ignores_initial_condition = true};
    return EQF_OK;
}

const eqf_neural_model_type eqf_plain_model = {
    .name = "plain",
    .summary = "a network from time and position to the fields",
    .interpretability = "nothing",
    .default_for = EQF_ANY_SYSTEM,
    .train = train_plain,
    .create_predictor = load_direct_model,
};

const eqf_neural_model_type eqf_autodiff_model = {
    .name = "autodiff",
    .summary = "a network from time and position to the fields, whose derivatives are fitted too",
    .interpretability = "derivatives",
    .train = train_autodiff,
    .create_predictor = load_direct_model,
};

const eqf_neural_model_type eqf_pinn_model = {
    .name = "pinn",
    .summary = "a network fitted to the data and to an equation, which it then solves on",
    .interpretability = "the equation it was given",
    .default_for = EQF_ANY_SYSTEM,
    .needs_equation = true,
    .check_dataset = require_no_graph,
    .train = train_pinn,
    .create_predictor = load_direct_model,
};

const eqf_neural_model_type eqf_hidden_quantity_model = {
    .name = "hidden-quantity",
    .summary = "a PINN that also supplies the quantities in its equation that were not measured",
    .interpretability = "the unmeasured quantities",
    .needs_equation = true,
    .check_dataset = require_no_graph,
    .train = train_hidden_quantity,
    .create_predictor = load_direct_model,
};
