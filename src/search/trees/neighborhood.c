#include "search/trees/neighborhood.h"
#include "search/trees/mutation.h"

enum {
    COLUMNS_PER_FACTOR = 20, /* the library of terms is that much larger than that of factors */
    MAX_BACKGROUND_SIZE = 15,
    MIN_ROWS_PER_BACKGROUND_TERM = 5,
    MAX_SMALL_MODEL_TERMS = 4, /* the base terms of a larger model are mostly a series, and get no moves of their own */
    CORRELATED_PAIR_COUNT = 2,
    PRODUCT_STARTS = 6,
    UNRESTRICTED_PRODUCT_STARTS = 2, /* a call of several variables imitates a product, and so is a poor start */
};
/* The size of a library that a search with the full effort can afford. A smaller one scales the moves down. */
static const double FULL_COLUMN_COUNT = 12000, MIN_BROAD_SCALE = 0.15;

static const eqf_move_effort ADDITION = {
    {{4, 9, 7}, {2, 2, 2}}, .extended_count = 5, .fitted_count = 6, .similar_count = 1};
static const eqf_move_effort REPLACEMENT = {
    {{4, 24, 16}, {2, 5, 4}}, .extended_count = 5, .varies_removed_terms = true, .fitted_count = 3, .similar_count = 2};
static const eqf_move_effort BACKGROUND_SCAN = {
    {{4, 9, 7}, {2, 2, 2}}, .extended_count = 8, .fitted_count = 3, .similar_count = 1};
static const eqf_move_effort FIRST_CALL = {{{10, 26, 12}, {2, 3, 2}}, .start_count = 24};
static const eqf_move_effort SECOND_TERM = {
    {{2, 10, 3}, {1, 2, 1}}, .extended_count = 2, .fitted_count = 2, .similar_count = 1};
static const eqf_move_effort SECOND_FACTOR = {.multiplies_removed_terms = true, .fitted_count = 2, .similar_count = 1};

static eqf_status create_background(eqf_move_context *out, const eqf_search_space *space, eqf_arena *arena)
{
    size_t base_count = space->base_columns.row_count,
           max_size = EQF_MIN(MAX_BACKGROUND_SIZE, space->row_count / MIN_ROWS_PER_BACKGROUND_TERM);
    EQF_TRY(eqf_create_matrix(&out->background, max_size, space->row_count, arena));
    out->background.row_count = 0;
    for (double length = 0;;) { /* terms of equal length enter together */
        double next_length = INFINITY;
        size_t count = 0;
        for (size_t i = 0; i < base_count; i++)
            next_length = space->base_lengths[i] > length ? fmin(next_length, space->base_lengths[i]) : next_length;
        for (size_t i = 0; i < base_count; i++)
            count += space->base_lengths[i] <= next_length;
        if (count > max_size || isinf(next_length))
            break;
        length = next_length;
        for (size_t i = 0; i < base_count; i++)
            if (space->base_lengths[i] == length) {
                memcpy(eqf_get_row(out->background, out->background.row_count++), eqf_get_row(space->base_columns, i),
                       space->row_count * sizeof(double));
                out->linear_size = space->base_terms[i]->count ? out->linear_size : out->background.row_count;
            }
    }
    return EQF_OK;
}

eqf_status eqf_create_neighborhood_search(eqf_neighborhood_search *out, size_t max_columns,
                                          const eqf_search_space *space, eqf_arena *arena)
{
    eqf_move_context *context = &out->context;
    *out = (eqf_neighborhood_search){{.space = space}, fmin((double)max_columns / FULL_COLUMN_COUNT, 1), arena};
    EQF_TRY(create_background(context, space, arena));
    EQF_TRY(eqf_create_simple_library(&context->cofactors, &space->cofactors, space, arena));
    return eqf_build_term_libraries(&context->terms, max_columns, &context->factors, max_columns / COLUMNS_PER_FACTOR,
                                    space, arena);
}

typedef struct {
    eqf_neighborhood_search *search;
    const eqf_tree_model *parent;
    eqf_move *moves;
    size_t move_count;
    eqf_arena *arena;
} move_list;

static uint64_t hash_scan(const eqf_tree_model *parent, unsigned kept_mask, size_t background_size)
{
    eqf_tree_model kept = *parent;
    eqf_keep_tree_terms(&kept, kept_mask);
    return 3 * eqf_hash_tree_model(&kept) + background_size;
}

static eqf_status mark_visited(eqf_neighborhood_search *search, uint64_t hash)
{
    EQF_PUSH(search->context.visited.items, search->context.visited.count, search->arena, hash);
    return EQF_OK;
}

/* The library is scanned once against each set of kept terms. Base terms beside the whole background hardly change it.
 */
static eqf_status add_move(move_list *n, unsigned removed_mask, size_t background_size)
{
    const eqf_move_context *context = &n->search->context;
    eqf_move move = {*n->parent, .removed_mask = removed_mask, .background_size = background_size,
                     .effort = background_size ? BACKGROUND_SCAN
                               : removed_mask  ? REPLACEMENT
                                               : ADDITION};
    for (size_t i = 0; i < n->move_count; i++)
        if (n->moves[i].removed_mask == removed_mask && n->moves[i].background_size == background_size)
            return EQF_OK;
    move.effort.extended_count = (size_t)(n->search->effort_scale * (double)move.effort.extended_count);
    unsigned hashed_mask =
        background_size > context->linear_size ? eqf_get_tree_term_mask(n->parent, context->space) : ~0U;
    uint64_t hash = hash_scan(n->parent, ~removed_mask & hashed_mask, background_size);
    if (!eqf_has_hash(&context->visited, hash))
        EQF_TRY(mark_visited(n->search, hash));
    else if (background_size)
        return EQF_OK;
    else
        move.effort.matches = (eqf_match_limits){0};
    EQF_PUSH(n->moves, n->move_count, n->arena, move);
    return EQF_OK;
}

/* Two terms that imitate one have nearly parallel columns, once the model's other columns are projected out. */
static eqf_status add_correlated_pair_moves(move_list *n)
{
    eqf_tree_model model = *n->parent;
    eqf_matrix linearization = {0};
    EQF_TRY(eqf_fit_tree_model(&model, &(eqf_tree_fit_options){.linearization = &linearization},
                               n->search->context.space, n->arena));
    size_t size = linearization.row_count, count = model.term_count;
    EQF_NEW_MATRIX(gram, size, size, n->arena);
    EQF_NEW_MATRIX(covariance, size, size, n->arena);
    eqf_compute_gram(gram, linearization, EQF_NO_TRANSPOSE, 0);
    if (!size || !eqf_invert_gram(covariance, gram))
        return EQF_OK;
    for (size_t pair = 0; pair < CORRELATED_PAIR_COUNT; pair++) {
        double max_correlation = 0;
        size_t first = 0, second = 0;
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j < i; j++) {
                double correlation =
                    fabs(EQF_AT(covariance, i, j)) / sqrt(EQF_AT(covariance, i, i) * EQF_AT(covariance, j, j));
                if (correlation > max_correlation)
                    max_correlation = correlation, first = i, second = j;
            }
        if (first == second)
            break;
        EQF_AT(covariance, first, second) = 0;
        EQF_TRY(add_move(n, 1U << first | 1U << second, 0));
    }
    return EQF_OK;
}

/* Moves that keep the linear terms and few others: one tree, all trees but one, or the terms without one variable. */
static eqf_status add_restart_moves(move_list *n)
{
    const eqf_move_context *context = &n->search->context;
    const eqf_tree_problem *problem = context->space->problem;
    const eqf_tree_model *parent = n->parent;
    unsigned tree_mask = eqf_get_tree_term_mask(parent, context->space), all_mask = (1U << parent->term_count) - 1;
    for (size_t i = 0; i <= parent->term_count; i++) {
        unsigned mask = 1U << i & tree_mask;
        EQF_TRY(add_move(n, all_mask & ~mask, context->linear_size));
        EQF_TRY(add_move(n, (all_mask & ~tree_mask) | mask, context->linear_size));
    }
    for (size_t v = 0; v < problem->variable_count; v++) {
        unsigned mask = 0;
        for (size_t i = 0; i < parent->term_count; i++)
            mask |= (unsigned)(eqf_has_symbol(parent->terms[i], problem->variables[v].name) || !parent->terms[i]->count)
                    << i;
        EQF_TRY(add_move(n, mask, context->linear_size));
    }
    return EQF_OK;
}

/* The longest moves come first, so that the threads finish together. */
static eqf_status list_moves(move_list *n)
{
    const eqf_move_context *context = &n->search->context;
    const eqf_tree_model *parent = n->parent;
    eqf_expression_list calls = {0};
    unsigned tree_mask = eqf_get_tree_term_mask(parent, context->space), all_mask = (1U << parent->term_count) - 1;
    for (size_t i = 0; i < parent->term_count; i++)
        EQF_TRY(eqf_collect_operator_calls(&calls, parent->terms[i], false, n->arena));
    for (size_t k = 0; k < calls.count; k++) {
        unsigned mask = 0;
        for (size_t i = 0; i < parent->term_count; i++)
            mask |= (unsigned)eqf_has_subexpression(parent->terms[i], calls.items[k]) << i;
        if (mask & tree_mask)
            EQF_TRY(add_move(n, mask, 0));
    }
    EQF_TRY(add_correlated_pair_moves(n));
    bool is_broad = n->search->effort_scale >= MIN_BROAD_SCALE;
    for (size_t i = 0; i <= parent->term_count; i++) {
        unsigned mask = 1U << i & all_mask;
        if (!(mask & ~tree_mask) || parent->term_count <= MAX_SMALL_MODEL_TERMS || !is_broad)
            EQF_TRY(add_move(n, mask, 0));
        if (!(mask & ~tree_mask))
            EQF_TRY(add_move(n, mask, context->background.row_count));
    }
    return is_broad && context->linear_size ? add_restart_moves(n) : EQF_OK;
}

static eqf_status run_moves(eqf_tree_model_list *out, const move_list *n, eqf_arena *arena)
{
    eqf_status status = eqf_run_moves(n->moves, n->move_count, &n->search->context);
    for (eqf_move *move = n->moves; move < n->moves + n->move_count; move++)
        eqf_merge_arenas(arena, &move->arena);
    EQF_TRY(status);
    for (const eqf_move *move = n->moves; move < n->moves + n->move_count; move++) {
        for (size_t i = 0; i < move->fitted.count; i++)
            EQF_TRY(mark_visited(n->search, move->fitted.items[i]));
        for (size_t i = 0; i < move->results.count; i++)
            EQF_PUSH(out->items, out->count, arena, move->results.items[i]);
    }
    return EQF_OK;
}

eqf_status eqf_search_neighborhood(eqf_tree_model_list *out, eqf_neighborhood_search *search,
                                   const eqf_tree_model *parent, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    move_list n = {search, parent, .arena = scratch};
    EQF_TRY(list_moves(&n));
    return run_moves(out, &n, arena);
}

/* Keeps the linear terms and the shortest one or two others that no such move has kept, if there are any. */
static eqf_status add_first_call_move(move_list *n)
{
    const size_t hash_offset = MAX_BACKGROUND_SIZE + 1;
    const eqf_move_context *context = &n->search->context;
    size_t count = n->parent->term_count;
    unsigned best_mask = 0;
    double min_length = INFINITY;
    for (size_t i = 0; i <= count; i++)
        for (size_t j = i; j <= count; j++) {
            eqf_tree_model kept = *n->parent;
            unsigned mask = 1U << i | 1U << j;
            eqf_keep_tree_terms(&kept, mask);
            eqf_update_tree_cost(&kept, context->space);
            if ((!kept.term_count || (kept.terms[0]->count && kept.terms[kept.term_count - 1]->count)) &&
                kept.length < min_length && !eqf_has_hash(&context->visited, hash_scan(n->parent, mask, hash_offset)))
                min_length = kept.length, best_mask = mask;
        }
    if (!best_mask)
        return EQF_OK;
    EQF_PUSH(n->moves, n->move_count, n->arena,
             (eqf_move){*n->parent, .removed_mask = ~best_mask, .background_size = context->linear_size,
                        .effort = FIRST_CALL});
    return mark_visited(n->search, hash_scan(n->parent, best_mask, hash_offset));
}

static bool has_multivariate_call(const eqf_expr *term, const eqf_search_space *space)
{
    bool is_found = false;
    for (size_t i = 0; i < eqf_count_factors(term); i++) {
        size_t count = 0;
        for (size_t v = 0; v < space->problem->variable_count; v++)
            count += eqf_has_symbol(eqf_get_factor(term, i), space->problem->variables[v].name);
        is_found |= count > 1;
    }
    return is_found;
}

eqf_status eqf_search_call_pairs(eqf_tree_model_list *out, eqf_neighborhood_search *search,
                                 const eqf_tree_model *parent, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    move_list first = {search, parent, .arena = scratch}, second = first;
    size_t linear_size = search->context.linear_size;
    EQF_TRY(add_first_call_move(&first));
    if (!first.move_count)
        return EQF_OK;
    EQF_TRY(run_moves(out, &first, arena));
    eqf_tree_model_list starts = first.moves->starts;
    starts.count = (size_t)ceil(search->effort_scale * (double)starts.count);
    for (size_t i = 0; i < starts.count && second.move_count < PRODUCT_STARTS; i++)
        if (i < UNRESTRICTED_PRODUCT_STARTS || !has_multivariate_call(starts.items[i].terms[0], search->context.space))
            EQF_PUSH(second.moves, second.move_count, scratch,
                     (eqf_move){starts.items[i], .removed_mask = 1, .background_size = linear_size,
                                .effort = SECOND_FACTOR});
    for (size_t i = 0; i < starts.count; i++)
        EQF_PUSH(second.moves, second.move_count, scratch,
                 (eqf_move){starts.items[i], .background_size = linear_size, .effort = SECOND_TERM});
    return run_moves(out, &second, arena);
}
