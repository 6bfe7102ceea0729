/* The problems of a simulation, from its options or from the runs of a reference dataset. */
#include "api/initial_states.h"
#include "api/simulation_plan.h"
#include "model/discontinuities.h"
#include "model/state_domain.h"
#include "simulate/graph_predictor.h"

enum { MAX_RUNS = 100000, MAX_ROWS = 200000000 };
static const double MAX_INTERVAL_LEVEL = 0.9999;

/* Parses "a=1,b=2", or "periodic; x: neumann" where entries without a key take `default_key`. */
static eqf_status add_section(json_t *setup, const char *name, const char *text, const char *separators,
                              const char *default_key)
{
    EQF_SCRATCH(scratch);
    eqf_strings entries, tokens;
    EQF_TRY(eqf_split_string(&entries, text, separators[0], scratch));
    if (entries.count && json_object_set_new(setup, name, json_object()) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < entries.count; i++) {
        EQF_TRY(eqf_split_string(&tokens, entries.items[i], separators[1], scratch));
        if ((tokens.count != 2 && !(default_key && tokens.count == 1)) ||
            json_object_set_new(json_object_get(setup, name), tokens.count == 2 ? tokens.items[0] : default_key,
                                json_string(tokens.items[tokens.count - 1])) != 0)
            return EQF_FAIL(EQF_BAD_CALL, "--%s takes NAME%cVALUE entries separated by '%c', not '%.80s'", name,
                            separators[1], separators[0], entries.items[i]);
    }
    return EQF_OK;
}

eqf_status eqf_read_simulation_options(eqf_simulation_plan *p, eqf_arena *arena)
{
    const eqf_simulate_options *options = p->options;
    if (!(options->noise >= 0 && isfinite(options->noise)) || options->runs < 0 || options->runs > MAX_RUNS)
        return EQF_FAIL(EQF_BAD_CALL, "--noise (%g) must be finite and nonnegative, and --runs (%d) from 1 to %d",
                        options->noise, options->runs, MAX_RUNS);
    if (!(options->interval >= 0 && options->interval <= MAX_INTERVAL_LEVEL))
        return EQF_FAIL(EQF_BAD_CALL, "--interval must be a probability up to %g, such as 0.95, not %g",
                        MAX_INTERVAL_LEVEL, options->interval);
    if (options->like && (options->domain || options->boundary || options->drive))
        return EQF_FAIL(EQF_BAD_CALL, "--like cannot be combined with --domain, --boundary or --drive");
    if (options->like)
        return EQF_OK;
    EQF_TRY(eqf_own_json(arena, p->setup = json_object()));
    EQF_TRY(add_section(p->setup, "domain", options->domain, ",=", NULL));
    EQF_TRY(add_section(p->setup, "start", options->start, ",=", NULL));
    EQF_TRY(add_section(p->setup, "drive", options->drive, ",=", NULL));
    return add_section(p->setup, "boundary", options->boundary, ";:", "all");
}

/* On a graph, the label of a dataset's run ends in a space and the node's name. */
static const char *format_run_label(const eqf_simulation_plan *p, size_t run)
{
    if (!p->options->like)
        return eqf_format(&p->table->arena, "%zu", run / p->node_count + 1);
    const char *label = p->options->like->runs[run].label ? p->options->like->runs[run].label : "";
    size_t suffix_length = p->table->graph ? strlen(p->table->graph->nodes.items[0]) + 1 : 0;
    return eqf_format(&p->table->arena, "%.*s", (int)(strlen(label) - EQF_MIN(suffix_length, strlen(label))), label);
}

eqf_status eqf_load_simulation_graph(eqf_simulation_plan *p)
{
    eqf_simulation *table = p->table;
    const eqf_dataset *reference = p->options->like;
    if (reference ? reference->graph != NULL : p->options->graph != NULL)
        EQF_TRY(reference ? eqf_copy_graph(&table->graph, reference->graph, &table->arena)
                          : eqf_read_graph(&table->graph, p->options->graph, &table->arena));
    p->node_count = table->graph ? table->graph->nodes.count : 1;
    EQF_TRY(eqf_couple_predictor(&table->loaded_model, table->graph, &table->arena));
    const eqf_signature *signature = &table->loaded_model.predictor.signature;
    for (size_t f = 0; reference && table->loaded_model.predictor.graph && f < signature->variables.field_count; f++)
        if (signature->orders[f] > 0 && eqf_find_measured_field(signature, f, reference) == reference->field_count)
            return EQF_FAIL(EQF_BAD_INPUT, "the data has no column %s for the initial condition",
                            signature->variables.fields[f]);
    return EQF_OK;
}

static eqf_status create_problems(eqf_simulation_plan *p, eqf_arena *arena)
{
    const eqf_dataset *reference = p->options->like;
    const eqf_predictor *predictor = &p->table->loaded_model.predictor;
    const eqf_signature *signature = &predictor->signature;
    int run_count = reference || p->options->runs ? p->options->runs : 1;
    if (!reference && !p->options->runs)
        EQF_TRY(eqf_get_integer(&run_count, p->setup, "runs", 1, MAX_RUNS));
    p->run_count = reference ? reference->run_count : (size_t)run_count * p->node_count;
    if (p->run_count > MAX_ROWS / 2)
        return EQF_FAIL(EQF_BAD_INPUT, "the table exceeds the limit of %d rows", MAX_ROWS);
    if (reference && eqf_needs_shooting(predictor, reference, true))
        EQF_TRY_AT(eqf_predict_by_shooting(&p->shooting, predictor, reference, arena), "%s", reference->source);
    EQF_ALLOC(p->problems, p->run_count, arena);
    EQF_ALLOC(p->table->labels, p->run_count, &p->table->arena);
    for (size_t r = 0; r < p->run_count; r++) {
        eqf_problem *problem = &p->problems[r];
        if (reference)
            EQF_TRY_AT((p->shooting.runs ? eqf_create_input_problem
                                         : eqf_create_problem_from_dataset)(problem, signature, reference, r, arena),
                       "%s", reference->source);
        else
            EQF_TRY(eqf_create_problem_from_setup(problem, signature, p->setup,
                                                  p->options->solve.seed + ((uint64_t)r << 32), arena));
        if (reference && predictor->infer_initial_state)
            EQF_TRY(predictor->infer_initial_state(problem, predictor, reference, r, 0, arena));
        if (r % p->node_count == 0)
            p->table->labels[r / p->node_count] = format_run_label(p, r);
        if ((p->table->row_count += problem->axes[0].count * problem->snapshot_size) > MAX_ROWS)
            return EQF_FAIL(EQF_BAD_INPUT, "the table exceeds the limit of %d rows", MAX_ROWS);
    }
    return EQF_OK;
}

/* Takes the initial state from --start, and else from the model's first fitted state if it has no column. The history
 * of a delay equation is then constant. */
static eqf_status assign_initial_states(const eqf_simulation_plan *p, const eqf_state_space_model *system)
{
    EQF_SCRATCH(scratch);
    const eqf_model *model = p->table->loaded_model.model;
    const eqf_dataset *data = p->options->like;
    const json_t *fitted =
        json_object_get(json_array_get(json_object_get(model->details, "initial_states"), 0), "state");
    json_t *setup = json_object();
    EQF_TRY(eqf_own_json(scratch, setup));
    EQF_TRY(add_section(setup, "start", p->options->start, ",=", NULL));
    const json_t *start = json_object_get(setup, "start");
    EQF_NEW(const char *, names, system->state_count, scratch);
    for (size_t i = 0; i < system->state_count; i++) {
        const eqf_state_variable *state = &system->states[i];
        bool is_measured = eqf_find_measured_field(&system->signature, state->field, data) < data->field_count;
        double value = state->time_order || state->is_algebraic ? 0 : NAN;
        EQF_TRY(eqf_get_number(&value, is_measured ? NULL : fitted, names[i] = state->name));
        EQF_TRY_AT(eqf_get_number(&value, start, state->name), "%s", "--start");
        if (isnan(value) && !is_measured)
            return EQF_FAIL(EQF_BAD_CALL, "--start has no value for %s, which is not a column", state->name);
        for (eqf_problem *problem = p->problems; problem < p->problems + p->run_count; problem++) {
            problem->fields[state->field].signal = (eqf_piecewise_polynomial){0};
            if (!isnan(value))
                *problem->fields[state->field].initial[state->time_order] = value;
        }
    }
    if (start)
        EQF_TRY_AT(eqf_check_keys(start, eqf_join_strings(names, system->state_count, ", ", scratch)), "%s", "--start");
    return EQF_OK;
}

/* With options->like and no space axes: sets the signals, and fits the initial states unless the table has them. */
static eqf_status complete_initial_states(eqf_simulation_plan *p, const eqf_state_space_model *system, eqf_arena *arena)
{
    EQF_NEW(eqf_observation_model, observations, 1, arena);
    EQF_NEW(eqf_problem *, problems, p->run_count, arena);
    const eqf_dataset *data;
    eqf_pieces pieces;
    EQF_TRY(eqf_apply_model_discontinuities(&data, &pieces, p->table->loaded_model.model, p->options->like, arena));
    EQF_TRY(eqf_create_observation_model(observations, system, data, arena));
    EQF_NEW(eqf_sample_range, ranges, p->run_count, arena);
    for (size_t r = 0; r < p->run_count; r++) {
        ranges[r] = (eqf_sample_range){r, 0, p->problems[r].axes[0].count, 1};
        eqf_attach_signals(problems[r] = &p->problems[r], observations, r);
    }
    for (size_t k = 0; k < pieces.count; k++) /* the estimator knows no impacts */
        if (!pieces.items[k].first)
            ranges[pieces.items[k].run].end = pieces.items[k].end;
    if (p->options->start)
        return assign_initial_states(p, system);
    eqf_system_fit_options options = {.ranges = ranges, .range_count = p->run_count};
    bool is_fitted = eqf_has_unmeasured_state(observations, 2);
    if (p->posterior)
        EQF_ALLOC(p->initial_factors, p->run_count, arena);
    if (p->posterior && is_fitted && !system->noise_names.count)
        return eqf_fit_initial_distributions(p->initial_factors, problems, p->posterior, observations, options, arena);
    for (size_t r = 0; p->posterior && r < p->run_count; r++)
        EQF_TRY(eqf_create_measured_initial_factor(&p->initial_factors[r], p->posterior, system, arena));
    return is_fitted ? eqf_fit_initial_states(problems, observations, options, arena) : EQF_OK;
}

/* With options->like, each run of the table gets options->runs sample paths. */
static eqf_status replicate_runs(eqf_simulation_plan *p, eqf_arena *arena)
{
    eqf_simulation *table = p->table;
    const eqf_predictor *predictor = &table->loaded_model.predictor;
    size_t path_count = (size_t)p->options->runs;
    const eqf_problem *problems = p->problems;
    const char **labels = table->labels;
    if (!(predictor->system ? predictor->system->noise_names.count : predictor->is_stochastic_network) || table->graph)
        return EQF_FAIL(EQF_BAD_CALL, "--like with --runs (%zu) requires a model with process noise, and no graph",
                        path_count);
    if ((table->row_count *= path_count) > MAX_ROWS)
        return EQF_FAIL(EQF_BAD_INPUT, "the table exceeds the limit of %d rows", MAX_ROWS);
    p->run_count *= path_count;
    EQF_ALLOC(p->problems, p->run_count, arena);
    EQF_ALLOC(table->labels, p->run_count, &table->arena);
    for (size_t r = 0; r < p->run_count; r++) {
        p->problems[r] = problems[r / path_count];
        table->labels[r] = p->run_count == path_count
                               ? eqf_format(&table->arena, "%zu", r + 1)
                               : eqf_format(&table->arena, "%s/%zu", labels[r / path_count], r % path_count + 1);
    }
    return EQF_OK;
}

/* The solver would take a negative value for an overshoot, and keep it. A measured one is noise about 0. */
static eqf_status enforce_initial_domain(const eqf_problem *problem, const eqf_state_space_model *system,
                                         bool is_measured)
{
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++) {
        double *value = problem->fields[state->field].initial[state->time_order];
        if (!value || !(*value < 0) || !eqf_is_draining_state(system, state))
            continue;
        if (!is_measured)
            return EQF_FAIL(EQF_NUMERICAL, "the initial value %s = %g is outside the domain of the right-hand side",
                            state->name, *value);
        *value = 0;
    }
    return EQF_OK;
}

eqf_status eqf_create_simulation_problems(eqf_simulation_plan *p, eqf_arena *arena)
{
    const eqf_state_space_model *system = p->table->loaded_model.predictor.system;
    EQF_TRY(create_problems(p, arena));
    if (p->options->like && system)
        EQF_TRY(complete_initial_states(p, system, arena));
    for (size_t r = 0; system && r < p->run_count; r++)
        EQF_TRY(enforce_initial_domain(&p->problems[r], system, p->options->like && !p->options->start));
    return p->options->like && p->options->runs ? replicate_runs(p, arena) : EQF_OK;
}
