/* Best-first search over a population of fitted models. */
#include "search/trees/tree_search.h"
#include "search/trees/neighborhood.h"
#include "search/trees/pruning.h"
#include "search/trees/respelling.h"
#include "search/trees/series_replacement.h"

enum {
    BEST_RESULTS = 16, /* and the best of each size */
    MIN_LIBRARY_COLUMNS = 120,
    MAX_LIBRARY_COLUMNS = 16000,
    MAX_LIBRARY_VALUES = 4000000,
    RECOMBINATION_PERIOD = 3, /* in expansions */
    MAX_POOL_SIZE = 60,
    MIN_PAIR_ROUND = 2,
    MIN_SIZE = 3, /* in parameters */
    MAX_SIZE = EQF_MAX_TREE_TERMS + EQF_MAX_TREE_CONSTANTS,
    MAX_SHORT_SIZE = 8,
};
static const double LIBRARY_BUDGET_FRACTION = 0.15, COLUMN_OPERATIONS_PER_POINT = 4;
/* Added to a model's cost in the queue for each expanded model that is similar, so that the search moves on. */
static const double SIMILARITY_COST = 15;
/* Pairs of calls get the first fraction of the operations, while the stall fraction exceeds the second. */
static const double PAIR_FRACTION = 0.3, MIN_PAIR_STALL_FRACTION = 0.3;
/* A search ends after the first fraction of its budget if more than the second of the target is still unexplained. */
static const double PROBE_FRACTION = 0.3, MAX_UNEXPLAINED_FRACTION = 0.05;

typedef struct {
    eqf_tree_model model;
    uint64_t hash;
    size_t parameter_count;
    unsigned operator_mask;
    bool is_expanded;
} member;

typedef struct {
    eqf_search_space space;
    member *members;
    size_t count, best_index;
    size_t *expanded_indices, expanded_count;
    double size_operations[MAX_SIZE], pair_operations; /* spent so far; size 0 stands for the best models of any size */
    eqf_arena *arena;
} population;

/* Keeps the better of two models with one structure, or with the same values in another spelling. */
static eqf_status add_member(population *p, const eqf_tree_model *model)
{
    double tolerance = 0.01 * fmax(p->space.variance, model->chi2 / (double)p->space.row_count);
    member next = {*model, .hash = eqf_hash_tree_model(model), .parameter_count = eqf_count_tree_parameters(model)};
    size_t index = 0;
    for (size_t i = 0; i < model->term_count; i++)
        next.operator_mask |= eqf_get_operator_mask(model->terms[i], &p->space.operators);
    if (!isfinite(model->cost))
        return EQF_OK;
    while (index < p->count && p->members[index].hash != next.hash &&
           !(p->members[index].parameter_count == next.parameter_count &&
             fabs(p->members[index].model.chi2 - model->chi2) < tolerance))
        index++;
    if (index == p->count)
        EQF_PUSH(p->members, p->count, p->arena, next);
    else if (model->cost < p->members[index].model.cost) {
        next.is_expanded = p->members[index].is_expanded && 2 * model->chi2 > p->members[index].model.chi2;
        p->members[index] = next;
    }
    if (model->cost < p->members[p->best_index].model.cost)
        p->best_index = index;
    return EQF_OK;
}

/* Models are similar if they have about the same size, and as far as they have the same operators. */
static double count_similar_expansions(const population *p, const member *m)
{
    double count = 0;
    for (size_t i = 0; i < p->expanded_count; i++) {
        const member *other = &p->members[p->expanded_indices[i]];
        double shared = __builtin_popcount(other->operator_mask & m->operator_mask),
               total = __builtin_popcount(other->operator_mask | m->operator_mask);
        if (other->parameter_count <= m->parameter_count + 1 && m->parameter_count <= other->parameter_count + 1)
            count += total > 0 ? shared / total : 1;
    }
    return count;
}

static bool is_at_noise_level(const population *p, const eqf_tree_model *model)
{
    return model->chi2 <= fmax(p->space.noise_chi2, p->space.min_chi2);
}

/* The most promising model that is not expanded, of the given size unless that is 0. NULL if there is none. */
static member *find_unexpanded_member(const population *p, size_t parameter_count)
{
    member *selected = NULL;
    double min_cost = INFINITY;
    for (member *m = p->members; m < p->members + p->count; m++) {
        double cost = m->model.cost;
        if (!m->is_expanded && (!parameter_count || m->parameter_count == parameter_count) && cost < min_cost &&
            (cost += SIMILARITY_COST * count_similar_expansions(p, m)) < min_cost)
            min_cost = cost, selected = m;
    }
    return selected;
}

/* Once many long models fit, the short one that they approximate is a neighbor of a short model that fits poorly. So
 * the best models share the operations with each size below theirs, and a smaller size gets more. */
static member *select_member(size_t *selected_size, const population *p)
{
    const double initial_operations = 1e7, best_weight = 0.5, runner_up_weight = 1.5;
    member *best = &p->members[p->best_index], *selected = NULL;
    double min_weighted_count = INFINITY;
    *selected_size = 0;
    if (!best->is_expanded && is_at_noise_level(p, &best->model) && best->parameter_count <= MAX_SHORT_SIZE)
        return best;
    for (size_t size = 0; !size || size < best->parameter_count; size = size ? size + 1 : MIN_SIZE) {
        double weighted_count = size ? (p->size_operations[size] + initial_operations) * (double)size / MIN_SIZE
                                     : p->size_operations[0] * (best->is_expanded ? runner_up_weight : best_weight);
        member *m = weighted_count >= min_weighted_count ? NULL
                    : !size && !best->is_expanded        ? best
                                                         : find_unexpanded_member(p, size);
        if (m)
            selected = m, min_weighted_count = weighted_count, *selected_size = size;
    }
    return selected;
}

/* Among the models with fewer than `size` parameters. */
static double find_min_chi2(const population *p, size_t size)
{
    double chi2 = p->space.null_chi2;
    for (const member *m = p->members; m < p->members + p->count; m++)
        chi2 = m->parameter_count < size ? fmin(chi2, m->model.chi2) : chi2;
    return chi2;
}

/* The fraction of the budget after which the search ends if nothing improves. A short model that fits has few rivals,
 * while a long one may approximate a shorter one that is not its neighbor. An approximation improves gradually with its
 * size, so a model that fits orders of magnitude better than all smaller ones is less suspect. */
static double get_stall_fraction(const population *p)
{
    const double min_fraction = 0.08, short_size = 4, size_range = 6, gradual_ratio = 10, max_quadrature_error = 1e-6;
    const member *best = &p->members[p->best_index];
    double size = (double)best->parameter_count + __builtin_popcount(eqf_get_tree_term_mask(&best->model, &p->space)),
           orders = log10(find_min_chi2(p, best->parameter_count) / fmax(best->model.chi2, p->space.min_chi2) /
                          gradual_ratio);
    /* On noise-free data, the quadrature error of a sharp function can exceed the noise level. */
    bool is_exact = orders > 2 && best->model.chi2 < max_quadrature_error * p->space.null_chi2;
    if (p->space.noise_chi2 && !is_at_noise_level(p, &best->model) && !is_exact)
        return 1;
    return min_fraction + fmax(size - short_size, 0) / size_range / fmax(orders, 1);
}

static double get_operation_count(const population *p)
{
    return (double)*p->space.operation_count;
}

static eqf_status add_members(population *p, eqf_tree_model_list models)
{
    for (size_t i = 0; i < models.count; i++)
        EQF_TRY(add_member(p, &models.items[i]));
    return EQF_OK;
}

static eqf_status expand_member(population *p, eqf_neighborhood_search *search, member *m, size_t size)
{
    eqf_tree_model_list neighbors = {0};
    double start = get_operation_count(p);
    m->is_expanded = true;
    EQF_PUSH(p->expanded_indices, p->expanded_count, p->arena, (size_t)(m - p->members));
    EQF_TRY(eqf_search_neighborhood(&neighbors, search, &m->model, p->arena));
    EQF_TRY(eqf_append_logistic_spellings(&neighbors, &m->model, &p->space, p->arena));
    p->size_operations[size] += get_operation_count(p) - start;
    return add_members(p, neighbors);
}

static eqf_status search_pairs_if_due(population *p, eqf_neighborhood_search *search)
{
    eqf_tree_model_list neighbors = {0};
    double start = get_operation_count(p);
    if (p->expanded_count < MIN_PAIR_ROUND || p->pair_operations >= PAIR_FRACTION * start ||
        get_stall_fraction(p) <= MIN_PAIR_STALL_FRACTION)
        return EQF_OK;
    EQF_TRY(eqf_search_call_pairs(&neighbors, search, &p->members[p->best_index].model, p->arena));
    p->pair_operations += get_operation_count(p) - start;
    return add_members(p, neighbors);
}

static eqf_status list_best_models(eqf_tree_model_list *out, const population *p, eqf_arena *arena)
{
    EQF_ALLOC(out->items, out->count = p->count, arena);
    for (size_t i = 0; i < p->count; i++)
        out->items[i] = p->members[i].model;
    eqf_sort_tree_models(out);
    return EQF_OK;
}

/* The distinct terms outside the base of the best models, each as a model of one term. */
static eqf_status collect_pool(eqf_tree_model_list *pool, const population *p, eqf_arena *arena)
{
    eqf_tree_model_list models;
    uint64_t hashes[MAX_POOL_SIZE];
    EQF_TRY(list_best_models(&models, p, arena));
    for (const eqf_tree_model *model = models.items; model < models.items + models.count; model++)
        for (size_t i = 0; i < model->term_count && pool->count < MAX_POOL_SIZE; i++) {
            size_t index = 0;
            hashes[pool->count] = eqf_hash_tree(model->terms[i]);
            while (hashes[index] != hashes[pool->count])
                index++;
            if (index < pool->count || !(eqf_get_tree_term_mask(model, &p->space) >> i & 1))
                continue;
            EQF_PUSH(pool->items, pool->count, arena, *model);
            eqf_keep_tree_terms(&pool->items[index], 1U << i);
        }
    return EQF_OK;
}

static bool combine_terms(eqf_tree_model *out, const eqf_support *support, const eqf_tree_model_list *pool,
                          const population *p)
{
    size_t base_count = p->space.base_columns.row_count;
    unsigned used_mask = 0;
    *out = (eqf_tree_model){.chi2 = support->cost};
    for (size_t i = 0; i < support->count; i++) {
        const eqf_expr *replacements[EQF_MAX_TREE_CONSTANTS];
        const eqf_tree_model *source =
            support->columns[i] < base_count ? NULL : &pool->items[support->columns[i] - base_count];
        if (source && !eqf_import_tree_constants(replacements, &used_mask, out, eqf_get_model_constant_mask(source),
                                                 source->constants, p->arena))
            return false;
        eqf_add_tree_term(out,
                          source ? eqf_replace_tree_constants(source->terms[0], replacements, p->arena)
                                 : p->space.base_terms[support->columns[i]],
                          p->arena);
    }
    eqf_update_tree_cost(out, &p->space);
    return true;
}

/* Best-subset selection among the base terms and the terms of the best models. */
static eqf_status recombine_members(population *p)
{
    EQF_SCRATCH(scratch);
    const eqf_search_space *space = &p->space;
    eqf_tree_model_list pool = {0}, models = {0};
    eqf_support_list supports;
    double penalties[MAX_POOL_SIZE], chi2 = p->members[p->best_index].model.chi2;
    EQF_TRY(collect_pool(&pool, p, scratch));
    EQF_NEW_MATRIX(columns, pool.count, space->row_count, scratch);
    for (size_t i = 0; i < pool.count; i++) {
        eqf_tree_evaluator evaluator;
        eqf_tree_model *term = &pool.items[i];
        EQF_TRY(eqf_create_tree_evaluator(&evaluator, term->terms, 1, 0, space, scratch));
        eqf_evaluate_trees(&evaluator, term->constants, space);
        EQF_TRY(
            eqf_project_tree_values(eqf_view_submatrix(columns, i, 0, 1, space->row_count), space, evaluator.values));
        penalties[i] = 2 * eqf_compute_term_length(term->terms[0], space->grammar, &space->signature) +
                       (double)eqf_count_tree_parameters(term) * eqf_compute_parameter_cost(chi2, space);
    }
    EQF_TRY(eqf_select_tree_supports(&supports, columns, pool.count, penalties, chi2, space, scratch));
    for (size_t i = 0; i < supports.count; i++) {
        eqf_tree_model model;
        bool is_new = combine_terms(&model, &supports.items[i], &pool, p);
        uint64_t hash = eqf_hash_tree_model(&model);
        for (size_t k = 0; k < p->count; k++)
            is_new &= p->members[k].hash != hash;
        if (is_new)
            EQF_PUSH(models.items, models.count, scratch, model);
    }
    eqf_sort_tree_models(&models);
    uint64_t fitted_sizes = 0;
    for (size_t i = 0; i < models.count; i++) {
        uint64_t size_bit = (uint64_t)1 << eqf_count_tree_parameters(&models.items[i]);
        if (fitted_sizes & size_bit)
            continue;
        EQF_TRY(fitted_sizes ? eqf_fit_tree_model(&models.items[i], &eqf_converged_fit, space, p->arena)
                             : eqf_fit_and_prune_model(&models.items[i], space, p->arena));
        EQF_TRY(add_member(p, &models.items[i]));
        fitted_sizes |= size_bit;
    }
    return EQF_OK;
}

/* The seeds as they are and pruned, the empty model, and the best subset of the base. */
static eqf_status initialize_population(population *p)
{
    const eqf_tree_model_list *seeds = &p->space.problem->seeds;
    for (size_t i = 0; i <= seeds->count; i++) {
        eqf_tree_model model = i ? seeds->items[i - 1] : (eqf_tree_model){0};
        EQF_TRY(eqf_fit_tree_model(&model, &(eqf_tree_fit_options){0}, &p->space, p->arena));
        EQF_TRY(add_member(p, &model));
        EQF_TRY(eqf_fit_and_prune_model(&model, &p->space, p->arena));
        EQF_TRY(add_member(p, &model));
    }
    return p->count ? recombine_members(p) : EQF_OK;
}

static eqf_status run_expansions(population *p)
{
    EQF_SCRATCH(scratch);
    const eqf_search_space *space = &p->space;
    double max_operations = space->problem->effort * EQF_TREE_OPERATIONS_PER_SECOND,
           column_count =
               fmin(LIBRARY_BUDGET_FRACTION * max_operations / COLUMN_OPERATIONS_PER_POINT / (double)space->point_count,
                    fmin(MAX_LIBRARY_COLUMNS, MAX_LIBRARY_VALUES / (double)space->row_count));
    eqf_neighborhood_search search;
    EQF_TRY(eqf_create_neighborhood_search(&search, (size_t)fmax(column_count, MIN_LIBRARY_COLUMNS), space, scratch));
    eqf_tree_model_list replacements = {0};
    if (space->problem->replaces_series && !eqf_get_model_constant_mask(&p->members[p->best_index].model))
        EQF_TRY(eqf_replace_series(&replacements, &p->members[p->best_index].model, &search.context.terms, space,
                                   p->arena));
    for (eqf_tree_model *model = replacements.items; model < replacements.items + replacements.count; model++) {
        for (size_t i = 0; i < model->term_count; i++) /* the population outlives the library */
            model->terms[i] = eqf_copy_expr(model->terms[i], p->arena);
        EQF_TRY(add_member(p, model));
    }
    double improvement_time = get_operation_count(p);
    bool is_converged = false, is_over = false;
    for (size_t round = 1, size; !is_converged && !is_over && !eqf_is_stop_requested(); round++) {
        double previous_cost = p->members[p->best_index].model.cost;
        member *next = select_member(&size, p);
        if (next) {
            EQF_TRY(expand_member(p, &search, next, size));
            EQF_TRY(get_operation_count(p) < max_operations ? search_pairs_if_due(p, &search) : EQF_OK);
        }
        if (round % RECOMBINATION_PERIOD == 0)
            EQF_TRY(recombine_members(p));
        const eqf_tree_model *best = &p->members[p->best_index].model;
        double time = get_operation_count(p);
        bool is_poor = space->noise_chi2 && !is_at_noise_level(p, best) &&
                       find_min_chi2(p, MAX_SIZE) > MAX_UNEXPLAINED_FRACTION * space->null_chi2;
        improvement_time = best->cost < previous_cost - 1 ? time : improvement_time;
        double stall_fraction = get_stall_fraction(p);
        is_converged = !next || (p->members[p->best_index].is_expanded && stall_fraction < 1 &&
                                 time >= improvement_time + stall_fraction * max_operations);
        is_over = time >= (is_poor ? PROBE_FRACTION : 1) * max_operations;
    }
    if (space->problem->outcome)
        *space->problem->outcome = (eqf_tree_outcome){is_converged, *space->operation_count};
    return EQF_OK;
}

eqf_status eqf_search_trees(eqf_tree_model_list *out, const eqf_tree_problem *problem, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    population p = {.arena = scratch};
    eqf_tree_model_list models;
    *out = (eqf_tree_model_list){0};
    if (!problem->point_count || !(problem->effort > 0))
        return EQF_FAIL(EQF_BAD_CALL, "point_count = %zu and effort = %g must be positive", problem->point_count,
                        problem->effort);
    EQF_TRY(eqf_create_search_space(&p.space, problem, scratch));
    if (p.space.null_chi2 > 0)
        EQF_TRY(initialize_population(&p));
    if (!p.count)
        return EQF_OK;
    EQF_TRY(run_expansions(&p));
    EQF_TRY(list_best_models(&models, &p, scratch));
    uint64_t listed_sizes = 0;
    for (eqf_tree_model *model = models.items; model < models.items + models.count; model++) {
        uint64_t size_bit = (uint64_t)1 << eqf_count_tree_parameters(model);
        if (out->count >= BEST_RESULTS && listed_sizes & size_bit)
            continue;
        listed_sizes |= size_bit;
        eqf_respell_tree_model(model, &p.space, scratch);
        EQF_TRY(eqf_fit_tree_model(model, &(eqf_tree_fit_options){0}, &p.space, scratch));
        for (size_t i = 0; i < model->term_count; i++)
            model->terms[i] = eqf_copy_expr(model->terms[i], arena);
        EQF_PUSH(out->items, out->count, arena, *model);
    }
    return EQF_CHECK_ARENA(arena);
}
