#include "api/compare.h"
#include "api/graph_estimation.h"
#include "api/train.h"
#include "api/validate.h"
#include "api/validate_segment.h"
#include "base/allocation.h"
#include "model/discontinuities.h"

/* Samples at each boundary that every model receives; the half-width of the widest stencil. */
enum { BOUNDARY_WIDTH = 3 };
static const int SMALLER_WIDTHS[EQF_SMALLER_SIZE_COUNT] = {4, 8};
/* Operations for each network, unless the models, the steps or a time limit are given: about 5 s and 2.5 s of one core.
 */
static const uint64_t TRAINING_BUDGET = 3600000000, SCORING_BUDGET = 1800000000;
/* A wrong equation can be arbitrarily stiff. The operations for its test for chaos, and again for its scores: about
 * 6 s, and more for each snapshot and each measured value. */
static const uint64_t SIMULATION_LIMIT = 300000000, LIMIT_PER_SNAPSHOT = 20000, LIMIT_PER_VALUE = 1000;
/* A sequence model of more fields is too large for Gauss-Newton, on which its selection and its posterior rest. */
enum { MAX_SEQUENCE_FIELDS = 8 };
/* Of the remaining time: the most for discovery, then for the test for chaos, and then to score the closed form. */
static const double DISCOVERY_FRACTION = 0.4, HORIZON_FRACTION = 0.1, CLOSED_FORM_FRACTION = 0.4;
/* The time of a network relative to that of each later one, and the fraction of it that is for training. */
static const double NETWORK_TIME_RATIO = 1.5, TRAINING_FRACTION = 0.55;
/* Of its time, a model may fit initial conditions until this fraction has passed. */
static const double FIT_FRACTION = 0.7;

/* A time limit for EQF_BEGIN_CALL: `fraction` of the remaining time, or 0 if the comparison has no limit. */
static double allot_time(const eqf_comparison *c, double fraction)
{
    static const double MIN_TIME_LIMIT = 1e-3;
    return isfinite(c->deadline) ? fmax(fraction * (c->deadline - eqf_get_monotonic_time()), MIN_TIME_LIMIT) : 0;
}

/* For EQF_LIMIT_OPERATIONS. An identified equation has no limit. */
static uint64_t allot_simulation_operations(const eqf_comparison *c)
{
    const eqf_dataset *data = c->split.dataset;
    if (!c->has_budget || c->equation->verdict == EQF_IDENTIFIED)
        return 0;
    uint64_t limit = SIMULATION_LIMIT + LIMIT_PER_VALUE * eqf_count_samples(data) * data->field_count;
    for (size_t r = 0; r < data->run_count; r++)
        limit += LIMIT_PER_SNAPSHOT * data->runs[r].axes[0].count;
    return limit;
}

static eqf_status add_model(eqf_comparison *c, const eqf_neural_model_type *model_type)
{
    for (size_t i = 0; i < c->model_count; i++)
        if (c->models[i].model_type == model_type)
            return EQF_OK;
    EQF_PUSH(c->models, c->model_count, &c->arena,
             (eqf_compared_model){model_type ? model_type->name : "closed-form",
                                  model_type ? model_type->interpretability : "the equation", model_type,
                                  .rhs_errors = {NAN, NAN}, .scores = eqf_create_empty_scores()});
    return EQF_OK;
}

static eqf_status add_named_networks(eqf_comparison *c, const char *model_list)
{
    const eqf_neural_model_type *model_type;
    eqf_strings names;
    EQF_TRY(eqf_split_string(&names, model_list, ',', &c->arena));
    for (size_t i = 0; i < names.count; i++) {
        EQF_TRY(eqf_find_neural_model_type(&model_type, names.items[i]));
        EQF_TRY(add_model(c, model_type));
    }
    return EQF_OK;
}

/* A union of EQF_..._SYSTEM. An equation that leaves more than noise may lack a state. */
static unsigned classify_system(const eqf_comparison *c)
{
    const eqf_model *model = c->equation;
    const eqf_dataset *data = c->split.dataset;
    bool has_hidden_state =
             !model || model->hidden.count || model->verdict == EQF_NONE || model->verdict == EQF_APPROXIMATE,
         is_stochastic = false;
    for (size_t e = 0; model && e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        has_hidden_state |= equation->order > 1 || eqf_has_call(equation->rhs, &eqf_delay_function);
        is_stochastic |= equation->diffusion != NULL;
    }
    bool is_local = data->axis_count > 1;
    for (size_t f = 0; c->models->has_predictor && f < c->posterior.system.signature.variables.field_count; f++)
        is_local &= !c->posterior.system.equations[f].is_multiplier;
    return EQF_ANY_SYSTEM | (is_local ? EQF_LOCAL_FIELD_SYSTEM : 0) | (has_hidden_state ? EQF_HIDDEN_STATE_SYSTEM : 0) |
           (is_stochastic ? EQF_STOCHASTIC_SYSTEM : 0) | (data->graph || data->is_node_view ? EQF_GRAPH_SYSTEM : 0) |
           (data->axis_count > 1 ? EQF_FIELD_SYSTEM : 0);
}

static bool is_default_rival(const eqf_neural_model_type *model_type, const eqf_comparison *c)
{
    const eqf_dataset *data = c->split.dataset;
    size_t field_count = eqf_count_outputs(data);
    if (!(model_type->default_for & classify_system(c)) || (model_type->sequence && field_count > MAX_SEQUENCE_FIELDS))
        return false;
    if (model_type->stepper && data->axis_count == 1 && c->equation && c->equation->hidden.count &&
        field_count <= MAX_SEQUENCE_FIELDS)
        return false; /* it has no hidden states, and the sequence models take its role */
    return !model_type->needs_equation || (c->models->has_predictor && !c->posterior.system.impact_count &&
                                           eqf_require_differential_equations(&c->posterior.system, 2, "") == EQF_OK);
}

static eqf_status add_suitable_networks(eqf_comparison *c, bool includes_all)
{
    const eqf_neural_model_type *model_type;
    for (size_t i = 0; (model_type = eqf_get_neural_model_type(i)); i++)
        if ((includes_all || is_default_rival(model_type, c)) &&
            (!model_type->check_dataset || model_type->check_dataset(c->split.training) == EQF_OK))
            EQF_TRY(add_model(c, model_type));
    return EQF_OK;
}

/* Stores a model's error message as its result. Only EQF_BAD_CALL and EQF_NO_MEMORY abort the comparison. */
static eqf_status record_failure(const char **failure, eqf_status status, eqf_arena *arena)
{
    if (status == EQF_OK || status == EQF_NO_MEMORY || status == EQF_BAD_CALL)
        return status;
    *failure = eqf_format(arena, "%s", eqf_error_message());
    return EQF_OK;
}

static eqf_status find_equation(eqf_compared_model *out, eqf_comparison *c, const eqf_compare_options *options)
{
    double start_time = eqf_get_monotonic_time(), time_limit = allot_time(c, DISCOVERY_FRACTION);
    eqf_discover_options search = options->search;
    if (time_limit > 0 && !(search.time_limit > 0 && search.time_limit < time_limit))
        search.time_limit = time_limit;
    const eqf_dataset *data = NULL;
    if (!options->train.equation)
        EQF_TRY(eqf_create_discovery_data(&data, &c->split, &c->arena));
    EQF_TRY(eqf_get_or_discover_equation(&c->equation, data, &options->train, &search, &c->arena));
    out->seconds = eqf_get_monotonic_time() - start_time;
    for (const eqf_equation *e = c->equation->equations; e < c->equation->equations + c->equation->equation_count; e++)
        out->trained.parameter_count += e->term_count ? e->term_count : eqf_count_summands(e->rhs);
    return EQF_OK;
}

/* 0 if the equation is not chaotic, or cannot be simulated within the limits. */
static eqf_status estimate_horizon(double *out, const eqf_comparison *c)
{
    EQF_LIMIT_OPERATIONS(allot_simulation_operations(c));
    eqf_validation *validation;
    eqf_validate_options options = {.solve = {c->equation, .time_limit = allot_time(c, HORIZON_FRACTION)},
                                    .keep_start = true};
    eqf_status status = eqf_validate_without_ensemble(&validation, c->split.training, &options);
    *out = status == EQF_OK ? validation->horizon : 0;
    eqf_validation_free(validation);
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}

/* The predictability horizon and the discontinuities come from the equation alone, so that all models see the same
 * unwrapped angles and restart at the same times. */
static eqf_status adapt_split(eqf_comparison *c)
{
    const eqf_dataset *data;
    eqf_pieces pieces;
    double horizon;
    EQF_TRY(estimate_horizon(&horizon, c));
    EQF_TRY(eqf_apply_model_discontinuities(&data, &pieces, c->equation, c->split.dataset, &c->arena));
    if (data != c->split.dataset)
        EQF_TRY(eqf_split_data(&c->split, data, &c->arena));
    c->split.horizon = horizon, c->split.pieces = pieces;
    return EQF_OK;
}

static eqf_status prepare_closed_form(eqf_compared_model *out, eqf_comparison *c, const eqf_compare_options *options)
{
    eqf_loaded_model loaded_model;
    EQF_TRY(find_equation(out, c, options));
    EQF_TRY(eqf_load_predictor(&loaded_model, &(eqf_solve_options){.model = c->equation}, c->split.training, NULL,
                               &c->arena));
    out->predictor = loaded_model.predictor;
    EQF_TRY(eqf_create_equation_posterior(&c->posterior, c->equation, &out->predictor.signature, c->split.training,
                                          NULL, &c->arena));
    out->has_predictor = true;
    return adapt_split(c);
}

static eqf_status train_network(eqf_compared_model *e, const eqf_comparison *c, eqf_train_options options,
                                eqf_arena *arena)
{
    EQF_BEGIN_CALL(NULL, options.seconds);
    call_.operation_budget = c->has_budget ? TRAINING_BUDGET : 0;
    if (!(options.equation = c->equation) && e->model_type->needs_equation)
        return EQF_FAIL(EQF_BAD_INPUT, "model '%s' requires an equation, and discovery returned none",
                        e->model_type->name);
    double start_time = eqf_get_monotonic_time();
    EQF_TRY(eqf_train_neural_model(&e->trained, e->model_type, c->split.training, &options, arena));
    e->seconds = eqf_get_monotonic_time() - start_time;
    EQF_TRY(e->model_type->create_predictor(&e->predictor, e->trained.body, arena));
    e->has_predictor = true;
    return EQF_OK;
}

static eqf_status score_model(eqf_compared_model *e, const eqf_comparison *c, const eqf_train_options *options,
                              eqf_arena *arena)
{
    eqf_solver_options solver_options = {.seed = (unsigned)options->seed};
    if (!e->has_predictor)
        return EQF_OK;
    EQF_LIMIT_OPERATIONS(e->model_type ? 0 : allot_simulation_operations(c));
    return eqf_score_predictor(&e->scores, &e->predictor, e->model_type ? NULL : &c->posterior,
                               !e->model_type || e->model_type->accepts_any_initial_condition, &c->split,
                               &solver_options, arena);
}

static eqf_status evaluate_smaller_network(eqf_compared_model *e, const eqf_comparison *c, eqf_train_options options,
                                           int width)
{
    EQF_SCRATCH(scratch);
    eqf_compared_model smaller = {.model_type = e->model_type};
    options.width = width;
    EQF_TRY(record_failure(&smaller.scores.failure, train_network(&smaller, c, options, scratch), scratch));
    EQF_TRY(score_model(&smaller, c, &options, scratch));
    if (smaller.has_predictor && smaller.trained.parameter_count < e->trained.parameter_count) {
        eqf_sized_scores *sized = &e->smaller[e->smaller_count++];
        sized->parameter_count = smaller.trained.parameter_count;
        memcpy(sized->errors, smaller.scores.errors, sizeof sized->errors);
    }
    return EQF_OK;
}

/* Each model leaves time for the later ones. */
static eqf_status evaluate_model(eqf_compared_model *e, eqf_comparison *c, const eqf_compare_options *options)
{
    double later_count = (double)(c->models + c->model_count - e - 1),
           fraction =
               fmax(NETWORK_TIME_RATIO / (NETWORK_TIME_RATIO + later_count), e->model_type ? 0 : CLOSED_FORM_FRACTION);
    EQF_BEGIN_CALL(NULL, allot_time(c, fraction));
    eqf_train_options train = options->train;
    train.seconds = allot_time(c, TRAINING_FRACTION * fraction);
    if (isfinite(c->deadline))
        c->split.fit_deadline = eqf_get_monotonic_time() + allot_time(c, FIT_FRACTION * fraction);
    if (e->model_type && eqf_get_monotonic_time() >= c->deadline) {
        e->scores.failure = "the time limit was reached before its training";
        return EQF_OK;
    }
    if (!e->model_type)
        return score_model(e, c, &train, &e->arena);
    EQF_TRY(record_failure(&e->scores.failure, train_network(e, c, train, &e->arena), &e->arena));
    EQF_TRY(score_model(e, c, &train, &e->arena));
    const char *ignored_failure;
    if (e->has_predictor && e->model_type->evaluate_rhs && c->equation && c->equation->verdict != EQF_NONE)
        EQF_TRY(record_failure(
            &ignored_failure,
            eqf_compute_rhs_errors(e->rhs_errors, e->model_type, e->trained.body, c->equation, c->split.training),
            &e->arena));
    for (size_t k = 0; options->sizes && e->has_predictor && !e->trained.is_stopped_early && !eqf_is_stop_requested() &&
                       k < EQF_SMALLER_SIZE_COUNT;
         k++)
        EQF_TRY(evaluate_smaller_network(e, c, train, SMALLER_WIDTHS[k]));
    return EQF_OK;
}

typedef struct {
    eqf_comparison *comparison;
    const eqf_compare_options *options;
} evaluation_task;

static eqf_status run_evaluation_task(void *context, size_t index)
{
    const evaluation_task *task = context;
    eqf_compared_model *model = &task->comparison->models[index];
    EQF_TRY(evaluate_model(model, task->comparison, task->options));
    return EQF_CHECK_ARENA(&model->arena);
}

/* Small networks gain little from a second thread, so many models run side by side. A time limit is shared in turn. */
static eqf_status evaluate_models(eqf_comparison *c, const eqf_compare_options *options)
{
    evaluation_task task = {c, options};
    if (!isfinite(c->deadline) && c->model_count > 2 * eqf_get_thread_count())
        return eqf_run_parallel(c->model_count, run_evaluation_task, &task);
    for (size_t i = 0; i < c->model_count; i++)
        EQF_TRY(run_evaluation_task(&task, i));
    return EQF_OK;
}

static void set_noise_and_boundary_width(eqf_comparison *c)
{
    const eqf_dataset *data = c->split.dataset;
    double sum = 0, count = 0;
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input)
            sum += pow(data->fields[f].noise.sigma / eqf_get_field_scale(data, f), 2), count++;
    c->noise = sqrt(sum / count);
    for (size_t a = 1; a < data->axis_count; a++) {
        c->split.boundary_width[a] = BOUNDARY_WIDTH;
        for (size_t r = 0; r < data->run_count; r++)
            c->split.boundary_width[a] = EQF_MIN(c->split.boundary_width[a], data->runs[r].axes[a].count / 3);
    }
}

static eqf_status compare_models(eqf_comparison *c, const eqf_dataset *data, const eqf_compare_options *options)
{
    EQF_BEGIN_CALL(&options->train.progress, 0);
    EQF_TRY(eqf_check_train_options(&options->train));
    if (data->is_steady)
        return EQF_FAIL(EQF_BAD_INPUT, "compare requires a time axis, and %s is steady; see validate", data->source);
    double time_limit = options->train.seconds > 0 ? options->train.seconds : INFINITY;
    bool includes_all = options->with && !strcmp(options->with, "all");
    c->deadline = eqf_get_monotonic_time() + time_limit;
    c->has_budget = !options->with && !options->train.steps && !isfinite(time_limit);
    if (data->graph)
        EQF_TRY(eqf_create_search_node_view(&data, data, &options->search, options->train.equation, &c->arena));
    EQF_TRY_AT(eqf_split_data(&c->split, data, &c->arena), "%s", data->source);
    EQF_TRY(add_model(c, NULL));
    EQF_TRY(add_named_networks(c, includes_all ? NULL : options->with));
    EQF_TRY(record_failure(&c->models->scores.failure, prepare_closed_form(c->models, c, options), &c->arena));
    set_noise_and_boundary_width(c);
    c->split.scoring_budget = c->has_budget ? SCORING_BUDGET : 0;
    if (includes_all || !options->with)
        EQF_TRY(add_suitable_networks(c, includes_all));
    if (options->networks_only)
        c->models++, c->model_count--;
    EQF_TRY(evaluate_models(c, options));
    return EQF_CHECK_ARENA(&c->arena);
}

eqf_status eqf_compare(eqf_comparison **out, const eqf_dataset *data, const eqf_compare_options *options)
{
    static const eqf_compare_options default_options;
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_status status = EQF_CHECK_ALLOCATIONS(compare_models(*out, data, options ? options : &default_options));
    if (status != EQF_OK) {
        eqf_comparison_free(*out);
        *out = NULL;
    }
    return status;
}

void eqf_comparison_free(eqf_comparison *comparison)
{
    if (!comparison)
        return;
    for (size_t i = 0; i < comparison->model_count; i++)
        eqf_release_arena(&comparison->models[i].arena);
    eqf_release_arena(&comparison->arena);
    free(comparison);
}
