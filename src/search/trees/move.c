/* The kept terms are projected out, with the derivatives by their constants. New terms then pass three stages: a scan
 * of precomputed columns, a fit of their own constants, and a fit of the whole model. */
#include "search/trees/move.h"
#include "search/trees/extension.h"
#include "search/trees/mutation.h"
#include "search/trees/pruning.h"
#include "search/trees/respelling.h"
#include "search/trees/term_search.h"

enum { MAX_ADDED_PARAMETERS = 4, PARENT_EXTENSIONS = 3, MAX_SIMILAR_STARTS = 4 };
/* A model with one term exchanged is fitted if its predicted cost exceeds the parent's by less. */
static const double COST_WINDOW = 25;

typedef struct {
    const eqf_move_context *context;
    eqf_move *moves;
    eqf_matrix span;                /* an orthonormal basis of the scanning moves' subspaces and the target */
    eqf_term_library reduced_terms; /* in that basis */
} move_batch;

static bool should_scan(const eqf_move *move)
{
    return move->effort.matches.counts[0];
}

static eqf_status create_kept_subspace(eqf_term_search *s, const eqf_move *move, eqf_matrix background)
{
    size_t row_count = s->space->row_count, count = move->background_size, index = 0;
    unsigned kept_constants = eqf_get_model_constant_mask(s->kept);
    EQF_NEW_MATRIX(columns, move->linearization.row_count + count, row_count, s->arena);
    background.row_count = count;
    eqf_copy_matrix(columns, background);
    for (; index < move->parent.term_count; index++)
        if (!(move->removed_mask >> index & 1))
            memcpy(eqf_get_row(columns, count++), eqf_get_row(move->linearization, index), row_count * sizeof(double));
    for (unsigned mask = eqf_get_model_constant_mask(&move->parent); mask; mask &= mask - 1, index++)
        if (kept_constants >> __builtin_ctz(mask) & 1)
            memcpy(eqf_get_row(columns, count++), eqf_get_row(move->linearization, index), row_count * sizeof(double));
    columns.row_count = count;
    return eqf_create_subspace(&s->subspace, columns, s->space->target, s->arena);
}

static eqf_status propose_library_terms(eqf_term_search *s, const eqf_move *move, const move_batch *batch)
{
    eqf_matrix span = batch->span;
    eqf_subspace reduced = {.chi2 = s->subspace.chi2};
    eqf_library_matches matches;
    EQF_TRY(eqf_create_matrix(&reduced.basis, s->subspace.basis.row_count, span.row_count, s->arena));
    EQF_ALLOC(reduced.residual, span.row_count, s->arena);
    eqf_multiply_matrices(reduced.basis, 1, s->subspace.basis, EQF_NO_TRANSPOSE, span, EQF_TRANSPOSE, 0);
    for (size_t k = 0; k < span.row_count; k++)
        reduced.residual[k] = eqf_dot(eqf_get_row(span, k), s->subspace.residual, span.column_count);
    EQF_TRY(eqf_scan_library(&matches, &move->effort.matches, &batch->reduced_terms, &reduced, s->space));
    return eqf_propose_matches(s, &matches);
}

/* New terms with the operator calls that the model has, or that the problem offers. */
static eqf_status propose_shared_calls(eqf_term_search *s, const eqf_move *move)
{
    const eqf_tree_model_list *offers = &s->space->problem->offers;
    eqf_expression_list calls = {0};
    for (size_t i = 0; i < s->kept->term_count && !move->removed_mask; i++)
        EQF_TRY(eqf_collect_operator_calls(&calls, s->kept->terms[i], false, s->arena));
    for (size_t i = 0; i < calls.count; i++)
        EQF_TRY(eqf_propose_multiples(s, calls.items[i], s->kept->constants, true));
    for (size_t i = 0; i < offers->count; i++)
        EQF_TRY(eqf_propose_multiples(s, offers->items[i].terms[0], offers->items[i].constants, false));
    return EQF_OK;
}

static bool join_kept_terms(eqf_tree_model *proposal, const eqf_term_search *s)
{
    bool is_valid = true;
    for (size_t i = 0; i < s->kept->term_count; i++)
        is_valid &= eqf_add_tree_term(proposal, s->kept->terms[i], s->arena);
    eqf_update_tree_cost(proposal, s->space);
    return is_valid;
}

static eqf_status append_copy(eqf_tree_model_list *list, eqf_tree_model model, eqf_arena *arena)
{
    for (size_t k = 0; k < model.term_count; k++)
        model.terms[k] = eqf_copy_expr(model.terms[k], arena);
    EQF_PUSH(list->items, list->count, arena, model);
    return EQF_OK;
}

static eqf_status store_starts(eqf_move *move, eqf_term_search *s)
{
    eqf_tree_model_list starts;
    EQF_TRY(eqf_list_diverse_proposals(&starts, s, 0, MAX_SIMILAR_STARTS));
    for (size_t i = 0; i < EQF_MIN(starts.count, move->effort.start_count); i++)
        if (join_kept_terms(&starts.items[i], s))
            EQF_TRY(append_copy(&move->starts, starts.items[i], &move->arena));
    return EQF_OK;
}

/* Pruning adds base terms to a poor model, so small models arise here: the kept terms alone, and the best proposal of
 * each small size. */
static eqf_status fit_small_models(eqf_move *move, eqf_term_search *s, eqf_tree_model_list models)
{
    size_t kept_count = eqf_count_tree_parameters(s->kept),
           max_count = EQF_MIN(eqf_count_tree_parameters(&move->parent) + (move->removed_mask ? 1 : 2),
                               kept_count + MAX_ADDED_PARAMETERS);
    for (size_t count = kept_count; count <= max_count; count++) {
        const eqf_tree_model *best = count == kept_count && should_scan(move) ? s->kept : NULL;
        for (const eqf_tree_model *model = models.items; model < models.items + models.count && !best; model++)
            if (eqf_count_tree_parameters(model) == count &&
                eqf_hash_tree_model(model) != eqf_hash_tree_model(&move->parent))
                best = model;
        if (!best)
            continue;
        eqf_tree_model fitted = *best;
        EQF_TRY(eqf_fit_tree_model(&fitted, &eqf_converged_fit, s->space, s->arena));
        EQF_TRY(append_copy(&move->results, fitted, &move->arena));
    }
    return EQF_OK;
}

static eqf_status add_pruned_result(eqf_move *move, eqf_tree_model model, eqf_term_search *s)
{
    eqf_respell_tree_model(&model, s->space, s->arena);
    EQF_TRY(eqf_fit_and_prune_model(&model, s->space, s->arena));
    return append_copy(&move->results, model, &move->arena);
}

/* A structure is fitted again only from a guess of another quality. */
static eqf_status fit_best_models(eqf_move *move, eqf_term_search *s, eqf_tree_model_list models,
                                  const eqf_hash_set *visited)
{
    uint64_t parent_hash = eqf_hash_tree_model(&move->parent);
    EQF_NEW(unsigned, operator_masks, models.count, s->arena);
    for (size_t i = 0; i < models.count && move->fitted.count < move->effort.fitted_count; i++) {
        const eqf_tree_model *model = &models.items[i];
        uint64_t hash = eqf_hash_tree_model(model), guess_hash = hash + (uint64_t)ilogb(model->chi2);
        if (move->effort.varies_removed_terms && model->cost > move->parent.cost + COST_WINDOW)
            break;
        operator_masks[i] = eqf_get_operator_mask(model->terms[0], &s->space->operators);
        size_t similar_count = 0; /* of the better models, so that other operators get a fit too */
        for (size_t k = 0; k < i; k++)
            similar_count += operator_masks[k] == operator_masks[i];
        if (similar_count >= move->effort.similar_count ||
            (hash == parent_hash && 2 * model->chi2 > move->parent.chi2) || eqf_has_hash(visited, guess_hash) ||
            eqf_has_hash(&move->fitted, guess_hash))
            continue;
        EQF_PUSH(move->fitted.items, move->fitted.count, &move->arena, guess_hash);
        EQF_TRY(add_pruned_result(move, *model, s));
    }
    return EQF_OK;
}

/* Among them are denominators that all terms share. */
static eqf_status fit_parent_extensions(eqf_move *move, eqf_term_search *s)
{
    eqf_tree_model_list extensions = {0};
    EQF_TRY(eqf_list_extensions(&extensions, PARENT_EXTENSIONS, &move->parent, 0,
                                &(eqf_subspace){.residual = (double *)s->space->target}, s->space, s->arena));
    for (size_t i = 0; i < extensions.count; i++)
        EQF_TRY(add_pruned_result(move, extensions.items[i], s));
    return EQF_OK;
}

static eqf_status run_move(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    const move_batch *batch = context;
    const eqf_move_context *shared = batch->context;
    eqf_move *move = &batch->moves[index];
    eqf_tree_model kept = move->parent;
    eqf_term_search s = {shared->space, &shared->factors, &shared->cofactors, &kept, .arena = scratch};
    eqf_tree_model_list models = {0};
    if (!move->linearization.data || eqf_is_stop_requested())
        return EQF_OK;
    eqf_keep_tree_terms(&kept, ~move->removed_mask);
    EQF_TRY(create_kept_subspace(&s, move, shared->background));
    if (should_scan(move)) {
        EQF_TRY(propose_library_terms(&s, move, batch));
        EQF_TRY(propose_shared_calls(&s, move));
        EQF_TRY(store_starts(move, &s));
        EQF_TRY(eqf_extend_proposals(&s, 0, move->effort.extended_count));
    }
    if (move->effort.varies_removed_terms)
        EQF_TRY(eqf_propose_variants(&s, &move->parent, move->removed_mask, move->effort.extended_count / 2));
    if (move->effort.multiplies_removed_terms)
        EQF_TRY(eqf_propose_products(&s, &move->parent, move->removed_mask));
    models.items = s.proposals.items;
    for (size_t i = 0; i < s.proposals.count; i++)
        if (join_kept_terms(&s.proposals.items[i], &s))
            models.items[models.count++] = s.proposals.items[i];
    eqf_sort_tree_models(&models);
    EQF_TRY(fit_best_models(move, &s, models, &shared->visited));
    if (!move->background_size)
        EQF_TRY(fit_small_models(move, &s, models));
    if (!move->background_size && !move->removed_mask)
        EQF_TRY(fit_parent_extensions(move, &s));
    return EQF_CHECK_ARENA(scratch);
}

/* One pass over the library serves all scans, which then work in few dimensions. */
static eqf_status reduce_library(move_batch *batch, size_t count, eqf_arena *arena)
{
    const eqf_search_space *space = batch->context->space;
    eqf_matrix background = batch->context->background;
    eqf_subspace span;
    background.row_count = 0;
    bool is_needed = false;
    EQF_TRY(eqf_create_subspace(&span, eqf_view_matrix(space->target, 1, space->row_count), space->target, arena));
    for (const eqf_move *move = batch->moves; move < batch->moves + count; move++) {
        if (!should_scan(move) || !move->linearization.data)
            continue;
        EQF_TRY(eqf_extend_subspace(&span, &(eqf_subspace){span.basis, span.residual, 0}, move->linearization, arena));
        background.row_count = EQF_MAX(background.row_count, move->background_size), is_needed = true;
    }
    EQF_TRY(eqf_extend_subspace(&span, &(eqf_subspace){span.basis, span.residual, 0}, background, arena));
    batch->span = span.basis;
    return is_needed ? eqf_reduce_library(&batch->reduced_terms, &batch->context->terms, span.basis, space, arena)
                     : EQF_OK;
}

eqf_status eqf_run_moves(eqf_move *moves, size_t count, const eqf_move_context *context)
{
    EQF_SCRATCH(scratch);
    move_batch batch = {context, moves, .span = {0}};
    for (eqf_move *move = moves; move < moves + count; move++)
        EQF_TRY(eqf_fit_tree_model(&move->parent, &(eqf_tree_fit_options){.linearization = &move->linearization},
                                   context->space, scratch));
    EQF_TRY(reduce_library(&batch, count, scratch));
    return eqf_run_parallel(count, run_move, &batch);
}
