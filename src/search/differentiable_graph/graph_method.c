/* Each step of the controller's optimizer is one generation of episodes. An episode changes a graph of the population,
 * and is rewarded for the score of its read-out. The graphs are trained on the smoothed time derivative at a few
 * points, and the best read-outs are refitted in the weak form. */
#include "search/differentiable_graph/graph_method.h"
#include "discretize/random_field.h"
#include "optimize/gradient_methods.h"
#include "search/differentiable_graph/controller.h"
#include "search/differentiable_graph/readout.h"
#include "search/growth/structure_search.h"
#include "search/trees/pruning.h"
#include "search/trees/weak_trees.h"

enum {
    POINT_COUNT = 160,
    EPISODE_COUNT = 16,  /* in a generation */
    GRAPHS_PER_SIZE = 3, /* in the population, for each vertex count */
    REFITTED_COUNT = 8,  /* of the final population */
    MAX_GENERATIONS = 150,
    MAX_TOTAL_GENERATIONS = 600, /* for all equations */
    MAX_STALLED_GENERATIONS = 50,
    /* After a fit at the noise level, the search for a shorter one lasts this long for each of its parameters. */
    GENERATIONS_PER_PARAMETER = 3,
};
static const double CONTROLLER_LEARNING_RATE = 0.02;
/* The error of the smoothed derivative is unknown. The cost treats any residual above this fraction as a misfit. */
static const double RELATIVE_ERROR = 1e-5;
/* The reward is 1/2 at the cost of the parent, and changes by about 1/4 over this difference. */
static const double REWARD_SCALE = 20;

typedef struct {
    eqf_operator_graph graph;
    eqf_tree_model model; /* its read-out */
    uint64_t hash;
} individual;

typedef struct {
    individual child;
    double parent_cost;
    eqf_policy policy;
    eqf_arena arena;
} episode;

typedef struct {
    eqf_screening_problem *screening;
    eqf_graph_problem problem;
    const eqf_search_space *weak_space;
    eqf_network controller;
    const double *weights;
    individual *population; /* by ascending cost */
    size_t population_count, generation, last_improvement;
    episode episodes[EPISODE_COUNT];
    eqf_tree_model_list refitted;  /* in the weak form */
    eqf_operator_graph best_graph; /* that of the first */
} graph_search;

/* Stratified points, and those at which an input is extreme, since a pole must lie beyond them. */
static eqf_status choose_points(size_t **out, size_t *count, const eqf_tree_problem *weak, eqf_arena *arena)
{
    gsl_rng *generator;
    size_t stratum_count = EQF_MIN(weak->point_count, POINT_COUNT);
    EQF_TRY(eqf_create_random_generator(&generator, 0, 0, arena));
    EQF_ALLOC(*out, *count = stratum_count + 2 * weak->variable_count, arena);
    for (size_t i = 0; i < stratum_count; i++)
        (*out)[i] = (i * weak->point_count + gsl_rng_uniform_int(generator, weak->point_count)) / stratum_count;
    for (size_t v = 0; v < weak->variable_count; v++) {
        size_t *extremes = *out + stratum_count + 2 * v;
        const double *values = weak->variables[v].values;
        for (size_t p = 0; p < weak->point_count; p++) {
            extremes[0] = values[p] < values[extremes[0]] ? p : extremes[0];
            extremes[1] = values[p] > values[extremes[1]] ? p : extremes[1];
        }
    }
    return EQF_OK;
}

static eqf_status gather_points(const double **out, const double *values, const size_t *points, size_t count,
                                eqf_arena *arena)
{
    EQF_NEW(double, gathered, count, arena);
    for (size_t i = 0; i < count; i++)
        gathered[i] = values[points[i]];
    *out = gathered;
    return EQF_OK;
}

/* The regression of the smoothed left-hand side, less the known part, on the variables of `weak`. */
static eqf_status create_pointwise_problem(eqf_tree_problem *out, const eqf_tree_problem *weak,
                                           const eqf_screening_problem *screening)
{
    eqf_arena *arena = screening->arena;
    eqf_candidate known;
    size_t *points, count;
    EQF_TRY(eqf_complete_trial(&known, &screening->incumbent, screening, arena));
    const eqf_expr *target = eqf_symbol(screening->lhs, arena);
    target = known.equations->known ? eqf_sub(target, known.equations->known, arena) : target;
    EQF_NEW_MATRIX(values, 1, weak->point_count, arena);
    EQF_TRY(eqf_evaluate_on_subsample(values, screening->samples, &target, NULL, 0));
    EQF_TRY(choose_points(&points, &count, weak, arena));
    eqf_tree_variable *variables;
    EQF_CLONE(variables, weak->variables, weak->variable_count, arena);
    for (size_t v = 0; v < weak->variable_count; v++)
        EQF_TRY(gather_points(&variables[v].values, weak->variables[v].values, points, count, arena));
    EQF_NEW(double, weights, count, arena);
    *out = *weak;
    out->variables = variables, out->point_count = count, out->project_values = NULL,
    out->error_floor = out->variance_ratio = 0, out->weights = weights;
    EQF_TRY(gather_points(&out->target, values.data, points, count, arena));
    double error = RELATIVE_ERROR * sqrt(eqf_dot(out->target, out->target, count) / (double)count);
    for (size_t i = 0; i < count; i++)
        weights[i] = 1 / error;
    return EQF_OK;
}

/* The constant and the inputs, which the graph connects to its output directly, replace the dictionary. */
static eqf_status set_linear_base(eqf_tree_problem *problem, eqf_arena *arena)
{
    eqf_expression_list terms = {0};
    for (size_t i = 0; i <= problem->variable_count; i++) {
        const eqf_expr *e = i ? eqf_symbol(problem->variables[i - 1].name, arena) : eqf_number(1, arena);
        if (problem->is_term_allowed(problem->context, e))
            EQF_PUSH(terms.items, terms.count, arena, e);
    }
    problem->base_terms = terms.items, problem->base_count = terms.count, problem->base_columns = (eqf_matrix){0};
    return terms.count ? EQF_OK : EQF_FAIL(EQF_NUMERICAL, "the constant and each linear term are forbidden");
}

static int compare_individuals(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const individual *)a)->model.cost, &((const individual *)b)->model.cost);
}

/* The population keeps the best few graphs of each size, so that growth can restart from a small one. Of two graphs
 * with the same read-out it keeps the smaller. Returns whether the read-out is new. */
static bool insert_individual(graph_search *s, const individual *child)
{
    individual *slot = NULL;
    size_t size_count = 0;
    bool is_new = true;
    for (individual *other = s->population; other < s->population + s->population_count && is_new; other++) {
        is_new = other->hash != child->hash;
        if (!is_new || (other->graph.vertex_count == child->graph.vertex_count && ++size_count >= GRAPHS_PER_SIZE))
            slot = other;
    }
    if (!slot && s->population_count < GRAPHS_PER_SIZE * (EQF_MAX_VERTICES + 1))
        slot = &s->population[s->population_count++];
    else if (!slot || !(child->model.cost + (double)child->graph.vertex_count <
                        slot->model.cost + (double)slot->graph.vertex_count))
        return is_new;
    *slot = *child;
    for (size_t i = 0; i < child->model.term_count; i++)
        slot->model.terms[i] = eqf_copy_expr(child->model.terms[i], s->screening->arena);
    qsort(s->population, s->population_count, sizeof *s->population, compare_individuals);
    return is_new;
}

static eqf_status run_episode(void *context, size_t index)
{
    graph_search *s = context;
    episode *e = &s->episodes[index];
    gsl_rng *generator;
    eqf_graph_workspace workspace;
    EQF_TRY(eqf_create_random_generator(&generator, s->generation, index + 1, &e->arena));
    EQF_TRY(eqf_create_policy(&e->policy, &s->controller, s->weights, generator, &e->arena));
    EQF_TRY(eqf_create_graph_workspace(&workspace, &s->problem, &e->arena));
    /* Squaring favors the best parents. */
    const individual *parent =
        &s->population[(size_t)(pow(gsl_rng_uniform(generator), 2) * (double)s->population_count)];
    e->child = (individual){parent->graph, .model.cost = INFINITY}, e->parent_cost = parent->model.cost;
    eqf_status status = eqf_compose_graph(&e->child.graph, &workspace, &e->policy);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? EQF_OK : status;
    EQF_TRY(eqf_read_out_graph(&e->child.model, &e->child.graph, &workspace, &e->arena));
    e->child.hash = eqf_hash_tree_model(&e->child.model);
    return EQF_OK;
}

static eqf_status refit_in_weak_form(graph_search *s, const individual *source)
{
    eqf_arena *arena = s->screening->arena;
    eqf_tree_model model = source->model;
    EQF_TRY(eqf_fit_and_prune_model(&model, s->weak_space, arena));
    if (!isfinite(model.cost))
        return EQF_OK;
    double change = s->refitted.count ? model.cost - s->refitted.items->cost : -INFINITY;
    if (change < -1)
        s->last_improvement = s->generation;
    if (change < -1 || (change < 1 && source->graph.vertex_count < s->best_graph.vertex_count))
        s->best_graph = source->graph;
    EQF_PUSH(s->refitted.items, s->refitted.count, arena, model);
    eqf_sort_tree_models(&s->refitted);
    return EQF_OK;
}

/* The cost is minus the mean reward, and its gradient the REINFORCE estimate with that mean as the baseline. */
static eqf_status run_generation(void *context, double *cost, double *gradient, const double *weights)
{
    graph_search *s = context;
    double rewards[EPISODE_COUNT] = {0}, mean = 0, previous_cost = s->population->model.cost;
    s->weights = weights, s->generation++;
    eqf_status status = eqf_run_parallel(EPISODE_COUNT, run_episode, s);
    for (size_t i = 0; i < EPISODE_COUNT && status == EQF_OK; i++) {
        const episode *e = &s->episodes[i];
        if (isfinite(e->child.model.cost) && insert_individual(s, &e->child))
            rewards[i] = 1 / (1 + exp((e->child.model.cost - e->parent_cost) / REWARD_SCALE));
        mean += rewards[i] / EPISODE_COUNT;
    }
    memset(gradient, 0, s->controller.weight_count * sizeof *gradient);
    for (size_t i = 0; i < EPISODE_COUNT; i++) {
        if (status == EQF_OK)
            eqf_add_scaled(gradient, (mean - rewards[i]) / EPISODE_COUNT, s->episodes[i].policy.gradient,
                           s->controller.weight_count);
        eqf_release_arena(&s->episodes[i].arena);
        s->episodes[i].arena = (eqf_arena){0};
    }
    *cost = 2 - mean;
    EQF_TRY(status);
    return s->population->model.cost < previous_cost - 1 ? refit_in_weak_form(s, s->population) : EQF_OK;
}

static bool should_continue(void *context, const double *weights, double cost, size_t iteration_count)
{
    (void)weights, (void)cost, (void)iteration_count;
    const graph_search *s = context;
    const eqf_tree_model *best = s->refitted.items;
    size_t limit = best && best->chi2 <= s->weak_space->noise_chi2
                       ? GENERATIONS_PER_PARAMETER * eqf_count_tree_parameters(best)
                       : MAX_STALLED_GENERATIONS;
    return s->generation - s->last_improvement < limit &&
           eqf_should_continue_search(s->screening->task, eqf_differentiable_graph_search.name);
}

static eqf_status run_search(graph_search *s)
{
    eqf_arena *arena = s->screening->arena;
    size_t equation_count = s->screening->task->selector->config.model_template->equation_count;
    eqf_graph_workspace workspace;
    individual root = {0};
    EQF_ALLOC(s->population, GRAPHS_PER_SIZE * (EQF_MAX_VERTICES + 1), arena);
    EQF_TRY(eqf_create_controller(&s->controller, arena));
    EQF_TRY(eqf_create_graph_workspace(&workspace, &s->problem, arena));
    EQF_TRY(eqf_update_graph_workspace(&workspace, &root.graph));
    EQF_TRY(eqf_read_out_graph(&root.model, &root.graph, &workspace, arena));
    root.hash = eqf_hash_tree_model(&root.model);
    insert_individual(s, &root);
    EQF_TRY(refit_in_weak_form(s, &root));
    eqf_objective objective = {s->controller.weight_count, run_generation, s};
    eqf_optimizer_options options = {EQF_MIN(MAX_GENERATIONS, MAX_TOTAL_GENERATIONS / equation_count + 1),
                                     .callback = should_continue, .callback_context = s};
    EQF_TRY(eqf_run_adam(NULL, s->controller.weights, &objective, CONTROLLER_LEARNING_RATE, &options));
    for (size_t i = 0; i < EQF_MIN(s->population_count, REFITTED_COUNT); i++)
        EQF_TRY(refit_in_weak_form(s, &s->population[i]));
    EQF_TRY(eqf_update_graph_workspace(&workspace, &s->best_graph));
    return eqf_record_graph(s->screening, &s->best_graph, &workspace);
}

static eqf_status search_equation(eqf_candidate_list *out, eqf_screening_problem *screening)
{
    eqf_arena *arena = screening->arena;
    eqf_tree_problem weak, pointwise;
    eqf_search_space weak_space, pointwise_space;
    EQF_TRY(eqf_create_weak_tree_problem(&weak, screening, true, (eqf_strings){0}, arena));
    EQF_TRY(set_linear_base(&weak, arena));
    EQF_TRY(create_pointwise_problem(&pointwise, &weak, screening));
    EQF_TRY(eqf_create_search_space(&weak_space, &weak, arena));
    EQF_TRY(eqf_create_search_space(&pointwise_space, &pointwise, arena));
    EQF_NEW(graph_search, s, 1, arena);
    s->screening = screening, s->weak_space = &weak_space;
    EQF_TRY(eqf_create_graph_problem(&s->problem, &pointwise_space, arena));
    EQF_TRY(run_search(s));
    for (size_t i = 0; i < EQF_MIN(s->refitted.count, REFITTED_COUNT); i++) {
        eqf_candidate trial;
        EQF_TRY(eqf_convert_tree_to_trial(&trial, &s->refitted.items[i], screening));
        EQF_PUSH(out->items, out->count, arena, trial);
    }
    return EQF_OK;
}

/* An equation whose target is zero or not finite gets no trial. */
static eqf_status propose_trials(eqf_candidate_list *out, eqf_screening_problem *screening)
{
    eqf_status status = search_equation(out, screening);
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

const eqf_search_ops eqf_differentiable_graph_search = {
    .name = "differentiable-graph",
    .summary = "a graph of soft operator mixtures, composed by a controller network and read out as a closed form",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){propose_trials},
};
