#include "api/load_predictor.h"
#include "base/files.h"
#include "neural/model_type.h"
#include "neural/pinn/time_marching.h"
#include "neural/random_features/solver.h"
#include "simulate/graph_predictor.h"
#include "simulate/steady_solver.h"

#include <unistd.h>

/* Whether `name` occurs in a right-hand side, a diffusion term or a formula of `start`. */
static bool has_symbol(const eqf_model *model, const char *name, eqf_arena *arena)
{
    const char *key;
    json_t *entry;
    const eqf_expr *formula;
    json_object_foreach(json_object_get(model->details, "start"), key, entry)
    {
        if (json_is_string(entry) && eqf_parse_expr(&formula, json_string_value(entry), arena) == EQF_OK &&
            eqf_has_symbol(formula, name))
            return true;
    }
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        if (eqf_has_symbol(e->rhs, name) || (e->diffusion && eqf_has_symbol(e->diffusion, name)))
            return true;
    return false;
}

static eqf_status set_constant(eqf_model *model, const char *assignment, eqf_arena *arena)
{
    eqf_strings tokens;
    const eqf_expr *value;
    EQF_TRY(eqf_split_string(&tokens, assignment, '=', arena));
    if (tokens.count != 2 || eqf_parse_expr(&value, tokens.items[1], arena) != EQF_OK || value->kind != EQF_NUMBER)
        return EQF_FAIL(EQF_BAD_CALL, "--set takes NAME=NUMBER, not '%.80s'", assignment);
    size_t i = eqf_find_parameter(model->parameters, model->parameter_count, tokens.items[0]);
    if (i == model->parameter_count && !has_symbol(model, tokens.items[0], arena))
        return EQF_FAIL(EQF_BAD_CALL, "--set: the model has no constant '%.80s'", tokens.items[0]);
    model->parameter_count += i == model->parameter_count;
    model->parameters[i] =
        (eqf_model_parameter){tokens.items[0], value->value, NAN, -INFINITY, .upper_bound = INFINITY};
    return EQF_OK;
}

/* Replaces *model by a shallow copy with the constants assigned in `text`. */
static eqf_status set_constants(const eqf_model **model, const char *text, eqf_arena *arena)
{
    eqf_strings assignments;
    eqf_model *view;
    EQF_TRY(eqf_split_string(&assignments, text, ',', arena));
    EQF_CLONE(view, *model, 1, arena);
    EQF_ALLOC(view->parameters, view->parameter_count + assignments.count, arena);
    for (size_t i = 0; i < view->parameter_count; i++)
        view->parameters[i] = (*model)->parameters[i];
    for (size_t i = 0; i < assignments.count; i++)
        EQF_TRY(set_constant(view, assignments.items[i], arena));
    *model = view;
    return EQF_OK;
}

/* Entries from options follow those from the model file, and so override them. */
static eqf_status complete_setup(json_t *setup, const eqf_model *model)
{
    static const char *const keys[] = {"domain", "start", "boundary", "drive", "runs"};
    int has_failed = 0;
    for (size_t k = 0; k < EQF_COUNT(keys); k++) {
        json_t *overrides = json_object_get(setup, keys[k]), *defaults = json_object_get(model->details, keys[k]),
               *entry;
        bool is_per_run_result = !strcmp(keys[k], "runs") && json_is_array(defaults); /* not a number of runs */
        if (!defaults || is_per_run_result || (overrides && !json_is_object(overrides)))
            continue;
        json_t *merged = overrides && json_is_string(defaults) ? json_pack("{ss}", "all", json_string_value(defaults))
                                                               : json_deep_copy(defaults);
        const char *name;
        json_object_foreach(overrides, name, entry)
        {
            json_object_del(merged, name);
            json_object_set(merged, name, entry);
        }
        has_failed |= json_object_set_new(setup, keys[k], merged);
    }
    json_t *constants = json_object();
    for (size_t i = 0; i < model->parameter_count; i++)
        has_failed |= json_object_set_new(constants, model->parameters[i].name,
                                          eqf_create_json_number(model->parameters[i].value));
    has_failed |= json_object_set_new(setup, "constants", constants);
    return has_failed ? EQF_FAIL(EQF_NO_MEMORY, "out of memory") : EQF_OK;
}

/* A state without an entry in `start` takes its fitted value in the first run. */
static eqf_status add_fitted_initial_state(json_t *setup, const eqf_model *model, const eqf_state_space_model *system)
{
    json_t *fitted = json_object_get(json_array_get(json_object_get(model->details, "initial_states"), 0), "state");
    int has_failed = fitted && !json_object_get(setup, "start") && json_object_set_new(setup, "start", json_object());
    json_t *start = json_object_get(setup, "start");
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (json_is_object(start) && !json_object_get(start, state->name) && json_object_get(fitted, state->name))
            has_failed |= json_object_set(start, state->name, json_object_get(fitted, state->name));
    return has_failed ? EQF_FAIL(EQF_NO_MEMORY, "out of memory") : EQF_OK;
}

static eqf_status create_solver(eqf_predictor *out, const eqf_state_space_model *system, const char *solver,
                                eqf_arena *arena)
{
    bool is_steady = eqf_is_steady(&system->signature);
    if (!solver || !strcmp(solver, "lines"))
        return (is_steady ? eqf_create_steady_predictor : eqf_create_method_of_lines_predictor)(out, system);
    if (is_steady)
        return EQF_FAIL(EQF_BAD_CALL, "--solver %s requires a model with a time derivative", solver);
    if (!strcmp(solver, "random-features"))
        return eqf_create_random_feature_predictor(out, system, arena);
    size_t method = eqf_find_string(eqf_neural_method_names, EQF_NEURAL_METHOD_COUNT, solver);
    if (method == EQF_NEURAL_METHOD_COUNT)
        return EQF_FAIL(EQF_BAD_CALL, "--solver must be one of lines, random-features, %s",
                        eqf_join_strings(eqf_neural_method_names, EQF_NEURAL_METHOD_COUNT, ", ", arena));
    if (system->impact_count)
        return EQF_FAIL(EQF_BAD_INPUT, "--solver %s does not support the model's %zu impacts", solver,
                        system->impact_count);
    return eqf_create_pinn_predictor(out, system, (eqf_neural_method)method, arena);
}

static eqf_status load_equations(eqf_loaded_model *out, const eqf_solve_options *options, const eqf_dataset *data,
                                 json_t *setup, eqf_arena *arena)
{
    EQF_TRY(set_constants(&out->model, options->constants, arena));
    if (setup)
        EQF_TRY(complete_setup(setup, out->model));
    EQF_NEW(eqf_state_space_model, dynamics, 1, arena);
    EQF_TRY(eqf_create_state_space_model(dynamics, out->model, data, setup, arena));
    if (setup)
        EQF_TRY(add_fitted_initial_state(setup, out->model, dynamics));
    EQF_TRY(create_solver(&out->predictor, dynamics, options->solver, arena));
    out->predictor.system = dynamics->signature.variables.axes[1] ? NULL : dynamics;
    return EQF_OK;
}

/* Reads `path` only once, since it may be a pipe. *model stays NULL if the file contains a network. */
static eqf_status read_model_file(eqf_model **model, json_t **document, const char *path, eqf_arena *arena)
{
    const char *text;
    EQF_TRY(eqf_read_text_file(&text, path, arena));
    if (eqf_parse_document(document, text, arena) != EQF_OK || !eqf_is_network_document(*document))
        EQF_TRY_AT(eqf_model_parse(model, text), "%s", path);
    return EQF_OK;
}

static eqf_status load_network(eqf_loaded_model *out, const eqf_solve_options *options, const json_t *document,
                               eqf_arena *arena)
{
    if (options->constants || (options->solver && strcmp(options->solver, "lines") != 0))
        return EQF_FAIL(EQF_BAD_CALL, "%s is a trained network, so --solver and --set do not apply", options->source);
    EQF_TRY_AT(eqf_create_network_predictor(&out->predictor, document, arena), "%s", options->source);
    return EQF_OK;
}

eqf_status eqf_load_predictor(eqf_loaded_model *out, const eqf_solve_options *options, const eqf_dataset *data,
                              json_t *setup, eqf_arena *arena)
{
    *out = (eqf_loaded_model){.model = options->model};
    if (!options->model == !options->source)
        return EQF_FAIL(EQF_BAD_CALL, "exactly one of options->model and options->source must be set");
    if (!(options->tolerance >= 0 && options->tolerance < 1 && options->time_limit >= 0))
        return EQF_FAIL(EQF_BAD_CALL, "--tolerance (%g) must be between 0 and 1, and --time-limit (%g) nonnegative",
                        options->tolerance, options->time_limit);
    if (options->source) {
        eqf_model *model = NULL;
        json_t *document = NULL;
        bool is_file = !strcmp(options->source, "-") || access(options->source, F_OK) == 0;
        EQF_TRY(is_file ? read_model_file(&model, &document, options->source, arena)
                        : eqf_model_read(&model, options->source));
        if (!model)
            return load_network(out, options, document, arena);
        EQF_TRY(eqf_register_cleanup(arena, model, eqf_release_model));
        out->model = model;
    }
    return load_equations(out, options, data, setup, arena);
}

eqf_status eqf_couple_predictor(eqf_loaded_model *loaded, const eqf_graph *graph, eqf_arena *arena)
{
    eqf_strings sums;
    if (loaded->predictor.needs_graph && !(loaded->predictor.graph = graph))
        return EQF_FAIL(EQF_BAD_INPUT, "the network '%s' requires the edges; specify them with --graph",
                        loaded->predictor.name);
    EQF_TRY(eqf_list_neighbor_sums(&sums, &loaded->predictor.signature, arena));
    if (!sums.count)
        return EQF_OK;
    if (!graph)
        return EQF_FAIL(EQF_BAD_INPUT, "the model has %.80s; specify the edges with --graph", sums.items[0]);
    if (!loaded->predictor.system || loaded->predictor.surrogate)
        return EQF_FAIL(EQF_BAD_INPUT, "%.80s requires equations without space axes, and --solver lines",
                        sums.items[0]);
    loaded->node_system = loaded->predictor.system;
    return eqf_create_graph_predictor(&loaded->predictor, loaded->node_system, graph, arena);
}
