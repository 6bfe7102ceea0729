#include "search/hidden/beam_search.h"
#include "likelihood/residual_test.h"
#include "selection/evidence.h"
#include "weakform/dictionary.h"

enum {
    MAX_WIDTH = 8,
    MIN_WIDTH = 2,
    MAX_ROUNDS = 24,
    MAX_CHILDREN = 5,
    SEED_ITERATIONS = 15,
    CHILD_ITERATIONS = 10,
    MAX_LINEAGE_STALLS = 2,
    DEFAULT_MAX_TERMS = 12,
    BASE_TERM_COUNT = 4, /* an approximate model has at most this many terms, and TERMS_PER_OUTPUT for each output */
    TERMS_PER_OUTPUT = 5,
    MAX_EXCESS_TERMS = 4,
    SIZE_RANGE = 5,
    NODES_PER_SIZE = 3,
    MIN_DEGREES_OF_FREEDOM = 4,
};
/* Correlated residuals count as fewer measurements, but during the search as at least this many. */
static const double MIN_EFFECTIVE_MEASUREMENTS = 300;
/* Cost differences: the convergence of a fit, and the worsening that a lineage may pass through. */
static const double FIT_TOLERANCE = 1.5, COST_SLACK = 10;
/* A lineage is dropped once it is this far behind the best: a base, and a part that shrinks from round to round. */
static const double MIN_COST_GAP = 25, GAP_PER_MEASUREMENT = 1.5, EXACT_GAP_PER_MEASUREMENT = 0.1;

/* A structure that misses this fraction of the standard deviation is not expanded. */
static const double MAX_ERROR = 0.9;

typedef struct {
    const eqf_beam_search *search;
    eqf_search_node **nodes;
    size_t max_iterations;
} fit_batch;

static eqf_status fit_node(void *context, size_t index)
{
    const fit_batch *batch = context;
    const eqf_move_criterion *criterion = &batch->search->criterion;
    eqf_search_node *node = batch->nodes[index];
    const eqf_system_estimate *e = &node->fit.estimate;
    EQF_TRY(eqf_fit_structure(&node->fit, criterion->stage, batch->max_iterations,
                              FIT_TOLERANCE / criterion->deviance_weight));
    if (!isfinite(e->deviance))
        return EQF_OK;
    /* The filter's diffuse prior already charges for the initial states. */
    double degrees_of_freedom = eqf_count_degrees_of_freedom(e);
    node->value_count = criterion->stage == EQF_OUTPUT_ERROR_STAGE ? e->measurement_count - degrees_of_freedom
                                                                   : (double)eqf_get_noise_index(e->model);
    node->is_exact = e->is_noise_like && (e->stage != EQF_CONTINUATION_STAGE || eqf_has_noise_level_innovations(e));
    EQF_TRY(eqf_compute_form_penalty(&node->code_penalty, node->fit.form, e->model->system, e->model->data));
    if (degrees_of_freedom < MIN_DEGREES_OF_FREEDOM * (double)e->model->output_count)
        node->code_penalty = INFINITY;
    return EQF_OK;
}

static size_t get_size_limit(const eqf_data_subset *subset)
{
    return BASE_TERM_COUNT + TERMS_PER_OUTPUT * subset->output_count;
}

size_t eqf_count_excess_terms(const eqf_structure *s)
{
    size_t count = eqf_count_printed_terms(s), limit = get_size_limit(s->subset);
    return count > limit ? count - limit : 0;
}

/* The costs are weighted for the closest fit so far, and the nodes are kept in their order of creation within a cost.
 */
void eqf_rank_search_nodes(eqf_beam_search *s, double min_measurement_count)
{
    const eqf_system_estimate *closest = NULL;
    for (size_t i = 0; i < s->node_count; i++)
        if (s->nodes[i]->fit.estimate.deviance < (closest ? closest->deviance : INFINITY))
            closest = &s->nodes[i]->fit.estimate;
    if (closest) {
        double count = closest->measurement_count,
               weight = fmin(fmax(1 / closest->inflation, min_measurement_count / count), 1);
        s->criterion.deviance_weight = weight;
        s->criterion.value_penalty = log1p(weight * count / pow(fmax(closest->error, 1e-6), 2));
    }
    for (size_t i = 0; i < s->node_count; i++) {
        eqf_search_node *node = s->nodes[i];
        size_t k = i;
        node->cost = s->criterion.deviance_weight * node->fit.estimate.deviance + node->code_penalty +
                     s->criterion.value_penalty * node->value_count;
        for (; k && s->nodes[k - 1]->cost > node->cost; k--)
            s->nodes[k] = s->nodes[k - 1];
        s->nodes[k] = node;
    }
}

/* In a driven system, a state that depends on nothing else is a trend that its initial value fits to one record. */
static bool is_state_driven(const eqf_structure *s, size_t state, eqf_arena *arena)
{
    bool is_driven = false;
    for (const eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++)
        for (size_t i = 0; term->equation == state && i < s->component_count + s->subset->input_count; i++)
            if (i < eqf_get_first_component(s, state) || i >= eqf_get_first_component(s, state + 1))
                is_driven |= eqf_has_symbol(term->e, eqf_create_variable_symbol(s, i, arena)->name);
    return is_driven || eqf_find_state_output(s, state) < EQF_MAX_OUTPUTS;
}

/* Whether the structure respects the limits on its size, and the forbidden terms. */
static eqf_status check_structure(bool *is_allowed, const eqf_structure *s, const eqf_discover_options *options)
{
    EQF_SCRATCH(scratch);
    size_t counts[EQF_INITIAL_EQUATION + EQF_MAX_COMPONENTS] = {0};
    eqf_dictionary terms = {0};
    *is_allowed = eqf_count_excess_terms(s) <= MAX_EXCESS_TERMS;
    for (const eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++) {
        *is_allowed &=
            ++counts[term->equation] <= (options->most_terms ? (size_t)options->most_terms : DEFAULT_MAX_TERMS);
        if (options->forbid && !term->is_pinned)
            EQF_PUSH(terms.terms, terms.count, scratch, (eqf_term){.e = eqf_convert_to_names(term->e, s, scratch)});
    }
    for (size_t state = 0; s->subset->has_varying_input && state < s->state_count; state++)
        *is_allowed &= s->names[state] || is_state_driven(s, state, scratch);
    size_t count = terms.count;
    EQF_TRY(eqf_remove_forbidden_terms(&terms, options->forbid, &s->subset->data->variables));
    *is_allowed &= terms.count == count;
    return EQF_OK;
}

static eqf_status add_node(eqf_beam_search *s, const eqf_structure *structure, size_t lineage)
{
    EQF_NEW(eqf_search_node, node, 1, s->arena);
    node->lineage = lineage;
    EQF_TRY(eqf_copy_structure(&node->fit.structure, structure, structure->subset, s->arena));
    EQF_TRY(eqf_create_model(&node->fit.form));
    EQF_TRY(eqf_register_cleanup(s->arena, node->fit.form, eqf_release_model));
    EQF_PUSH(s->nodes, s->node_count, s->arena, node);
    return EQF_OK;
}

static eqf_status fit_new_nodes(eqf_beam_search *s, size_t first, size_t max_iterations)
{
    if (first < s->node_count)
        EQF_TRY(eqf_run_parallel(s->node_count - first, fit_node, &(fit_batch){s, s->nodes + first, max_iterations}));
    eqf_rank_search_nodes(s, MIN_EFFECTIVE_MEASUREMENTS);
    return EQF_OK;
}

eqf_status eqf_add_search_seeds(eqf_beam_search *s, eqf_structure_list seeds)
{
    size_t first = s->node_count;
    if (!first)
        s->criterion.deviance_weight = 1, s->criterion.max_cost_change = COST_SLACK;
    for (size_t i = 0; i < seeds.count; i++) {
        bool is_allowed;
        EQF_TRY(check_structure(&is_allowed, &seeds.items[i], s->task->options));
        if (is_allowed || s->has_fixed_states)
            EQF_TRY(add_node(s, &seeds.items[i], s->lineage_count++));
    }
    return fit_new_nodes(s, first, SEED_ITERATIONS);
}

typedef struct {
    const eqf_beam_search *search;
    eqf_search_node *parent;
    bool is_wide, adds_state;
    eqf_move_list moves;
    eqf_arena arena;
} expansion;

/* A state h_t = -rate h that is 0 throughout changes nothing, so the terms that would drive it can be screened. It
 * enters each equation in turn, at a slow and at a fast rate. */
static eqf_status screen_new_states(expansion *x)
{
    static const double RATES[] = {0.1, 1.5};
    const eqf_structure *parent = &x->parent->fit.structure;
    const eqf_data_subset *subset = parent->subset;
    eqf_arena *arena = &x->arena;
    size_t n = parent->component_count, state = parent->state_count;
    for (size_t k = 0; k < EQF_COUNT(RATES) * (state + subset->output_count); k++) {
        size_t index = k / EQF_COUNT(RATES), equation = index < state ? index : EQF_OUTPUT_EQUATION + index - state;
        const eqf_expr *symbol = eqf_create_component_symbol(n, arena);
        eqf_structure s;
        eqf_structure_terms candidates;
        EQF_TRY(eqf_copy_structure(&s, parent, subset, arena));
        eqf_add_structure_state(&s, 1, 0, 0.3 * eqf_get_equation_scale(parent, equation));
        for (size_t window = 0; window < subset->data->run_count; window++)
            s.initial_states[window][n] = 0;
        EQF_TRY(eqf_add_structure_term(&s, (eqf_structure_term){equation, symbol, 1, .is_pinned = true}, arena));
        EQF_TRY(eqf_add_structure_term(
            &s, (eqf_structure_term){state, symbol, -RATES[k % EQF_COUNT(RATES)] * subset->frequency, .is_held = true},
            arena));
        if (eqf_count_hidden_states(&s) > EQF_MAX_HIDDEN_STATES || parent->is_closed[equation])
            continue;
        EQF_TRY(eqf_list_state_inputs(&candidates, &s, state, arena));
        eqf_move_list moves = {0};
        EQF_TRY(eqf_screen_moves(&moves, &s, candidates, &x->search->criterion, arena));
        for (size_t i = 0; i < moves.count; i++)
            if (moves.items[i].kind == EQF_ADD_MOVE)
                EQF_PUSH(x->moves.items, x->moves.count, arena, moves.items[i]);
    }
    return EQF_OK;
}

static eqf_status screen_expansion(void *context, size_t index)
{
    expansion *x = (expansion *)context + index;
    const eqf_structure *parent = &x->parent->fit.structure;
    eqf_structure_terms candidates;
    if (x->adds_state)
        return screen_new_states(x);
    eqf_move_criterion criterion = x->search->criterion;
    criterion.is_linear = criterion.stage != EQF_OUTPUT_ERROR_STAGE || x->parent->is_exact;
    criterion.max_cost_change = eqf_count_excess_terms(parent) ? INFINITY : COST_SLACK;
    EQF_TRY(eqf_list_candidate_terms(&candidates, parent, x->is_wide, &x->arena));
    return eqf_screen_moves(&x->moves, parent, candidates, &criterion, &x->arena);
}

static eqf_status add_child(bool *is_added, eqf_beam_search *s, const eqf_structure *child, size_t lineage)
{
    EQF_TRY(check_structure(is_added, child, s->task->options));
    for (size_t i = 0; *is_added && i < s->node_count; i++)
        *is_added = !eqf_is_same_structure(&s->nodes[i]->fit.structure, child) ||
                    (s->nodes[i]->lineage != lineage && isinf(s->nodes[i]->cost));
    return *is_added ? add_node(s, child, lineage) : EQF_OK;
}

static int compare_moves(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const eqf_move *)a)->cost_change, &((const eqf_move *)b)->cost_change);
}

/* The best new move of each kind, and then the best of the rest. A new state starts a lineage. */
static eqf_status add_children(eqf_beam_search *s, const expansion *x)
{
    eqf_structure_list variants = {0};
    size_t count = 0, lineage = x->adds_state ? s->lineage_count++ : x->parent->lineage;
    bool is_added, has_kind[EQF_MOVE_KIND_COUNT] = {0};
    if (x->moves.count)
        qsort(x->moves.items, x->moves.count, sizeof *x->moves.items, compare_moves);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < x->moves.count && count < MAX_CHILDREN; i++) {
            const eqf_move *move = &x->moves.items[i];
            if (pass ? move->cost_change > 0 : has_kind[move->kind])
                continue;
            EQF_TRY(add_child(&is_added, s, &move->structure, lineage));
            count += is_added, has_kind[move->kind] |= is_added;
        }
    if (!x->adds_state)
        EQF_TRY(eqf_add_structure_variants(&variants, &x->parent->fit.structure, s->arena));
    for (size_t i = 0; i < variants.count; i++)
        EQF_TRY(add_child(&is_added, s, &variants.items[i], lineage));
    return EQF_OK;
}

/* The next expansion of the lineage whose best node is nodes[first]. That node gets the common terms, then all terms,
 * and if it leads the search, a new state. The nodes that are nearly as good follow it. */
static bool plan_expansion(expansion *out, const eqf_beam_search *s, size_t first, bool is_wide)
{
    const eqf_search_node *best = s->nodes[first];
    for (size_t i = first, stall_count = 0; i < s->node_count && stall_count < MAX_LINEAGE_STALLS; i++) {
        eqf_search_node *node = s->nodes[i];
        if (node->lineage != best->lineage || node->cost > best->cost + COST_SLACK ||
            !(node->fit.estimate.error < MAX_ERROR || s->has_fixed_states))
            continue;
        int limit = node != best || s->nodes[0]->is_exact ? 1 : 2;
        limit +=
            !i && !node->is_exact && !s->has_fixed_states && node->fit.structure.component_count < EQF_MAX_COMPONENTS;
        if (node->expansion_count < limit) {
            node->expansion_count = EQF_MAX(node->expansion_count + 1, is_wide && limit > 1 ? 2 : 1);
            *out = (expansion){s, node, node->expansion_count == 2, .adds_state = node->expansion_count == 3};
            return true;
        }
        stall_count++;
    }
    return false;
}

/* Where nothing fits down to the noise, each size needs a good structure. Plans the best node that has not had all
 * terms, among the first few of each size near the limit, unless a smaller one fits better. */
static size_t plan_expansions_by_size(expansion *out, const eqf_beam_search *s, size_t max_count)
{
    size_t count = 0, limit = get_size_limit(s->nodes[0]->fit.structure.subset), ranks[SIZE_RANGE] = {0};
    for (size_t i = 0; i < s->node_count && count < max_count && s->nodes[i]->fit.estimate.error < MAX_ERROR; i++) {
        eqf_search_node *node = s->nodes[i];
        size_t size = eqf_count_printed_terms(&node->fit.structure), index = limit + 1 - size, better_count = 0;
        if (index >= SIZE_RANGE || ranks[index]++ >= NODES_PER_SIZE || node->expansion_count >= 2)
            continue;
        for (size_t k = 0; k < i; k++)
            better_count += eqf_count_printed_terms(&s->nodes[k]->fit.structure) < size;
        if (better_count >= 2 * NODES_PER_SIZE)
            continue;
        node->expansion_count = 2, ranks[index] = NODES_PER_SIZE;
        out[count++] = (expansion){s, node, .is_wide = true};
    }
    return count;
}

/* No budget stops the pruning of an exact structure, whose needless terms would look certain without rivals. */
static bool should_continue(const eqf_beam_search *s, uint64_t max_operations)
{
    const eqf_search_node *best = eqf_get_best_node(s);
    if (best && best->is_exact && !best->expansion_count)
        return !eqf_is_stop_requested();
    return best && eqf_get_operation_count() < max_operations && eqf_should_continue_search(s->task, "hidden states");
}

eqf_status eqf_run_beam_search(eqf_beam_search *s, size_t width, uint64_t max_operations)
{
    for (size_t round = 0; round < MAX_ROUNDS && should_continue(s, max_operations); round++) {
        expansion expansions[MAX_WIDTH];
        size_t count = 0, lineages[MAX_WIDTH] = {0}, lineage_count = 0, first = s->node_count;
        size_t round_width = EQF_MIN(s->nodes[0]->is_exact ? EQF_MIN(width, 3) : width, MAX_WIDTH);
        double max_cost = s->nodes[0]->cost + MIN_COST_GAP +
                          s->criterion.deviance_weight * s->nodes[0]->fit.estimate.measurement_count *
                              (s->nodes[0]->is_exact ? EXACT_GAP_PER_MEASUREMENT : GAP_PER_MEASUREMENT) /
                              (1 + 0.5 * (double)round);
        /* A free run that has settled on its polynomial terms gains most from the other functions. */
        bool is_wide = s->criterion.stage == EQF_OUTPUT_ERROR_STAGE && round > 0;
        for (size_t i = 0; i < s->node_count && lineage_count < round_width && s->nodes[i]->cost < max_cost; i++) {
            size_t k = 0;
            while (k < lineage_count && lineages[k] != s->nodes[i]->lineage)
                k++;
            if (k < lineage_count)
                continue;
            lineages[lineage_count++] = s->nodes[i]->lineage;
            count += plan_expansion(&expansions[count], s, i, is_wide);
        }
        if (is_wide && round > 1 && !s->nodes[0]->is_exact)
            count += plan_expansions_by_size(expansions + count, s, MAX_WIDTH - count);
        if (!count)
            break;
        eqf_status status = eqf_run_parallel(count, screen_expansion, expansions);
        for (size_t k = 0; k < count; k++) {
            eqf_merge_arenas(s->arena, &expansions[k].arena);
            status = status ? status : add_children(s, &expansions[k]);
        }
        EQF_TRY(status);

        EQF_TRY(fit_new_nodes(s, first, CHILD_ITERATIONS));
        width = EQF_MAX(width - (width + 2) / 4, EQF_MIN(width, MIN_WIDTH));
    }
    return EQF_OK;
}
