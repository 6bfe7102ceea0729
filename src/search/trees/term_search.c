#include "search/trees/term_search.h"
#include "search/trees/extension.h"
#include "search/trees/mutation.h"

enum {
    REFINEMENT_ITERATIONS = 5,
    MAX_EXTENSION_STEPS = 3,
    MAX_EXTENDED_PARAMETERS = 5, /* a longer term gets only a first step */
    FITS_PER_EXTENSION = 2,
    MAX_SIMILAR_EXTENDED = 2,
    MAX_MULTIPLIERS = 4,
    MAX_CALLS = 3, /* in a product */
    PRODUCT_STEPS = 3,
    EXTENDED_PRODUCTS = 2,
};
static const double REFINEMENT_TOLERANCE = 0.02;
/* The matches of a scan that are fitted, by the number of their constants. */
static const eqf_match_limits FACTOR_MATCHES = {{2, 5, 2}, {1, 1, 1}}, COFACTOR_MATCHES = {{2}, {2}};

static eqf_status add_proposal(eqf_term_search *s, eqf_tree_model proposal)
{
    const eqf_tree_fit_options options = {REFINEMENT_ITERATIONS, REFINEMENT_TOLERANCE, .subspace = &s->subspace};
    EQF_TRY(eqf_fit_tree_model(&proposal, &options, s->space, s->arena));
    if (isfinite(proposal.cost))
        EQF_PUSH(s->proposals.items, s->proposals.count, s->arena, proposal);
    return EQF_OK;
}

/* Proposes cofactor * term. The constants of `term` have the given values, and all others those of `origin`. */
static eqf_status propose_term(eqf_term_search *s, eqf_tree_model origin, const eqf_expr *cofactor,
                               const eqf_expr *term, const double *constants)
{
    const eqf_expr *replacements[EQF_MAX_TREE_CONSTANTS];
    unsigned used_mask = eqf_get_model_constant_mask(s->kept) | (cofactor ? eqf_get_constant_mask(cofactor) : 0);
    if (!eqf_import_tree_constants(replacements, &used_mask, &origin, eqf_get_constant_mask(term), constants, s->arena))
        return EQF_OK;
    term = eqf_replace_tree_constants(term, replacements, s->arena);
    origin.term_count = 0;
    if (term->kind == EQF_SUM && eqf_get_constant_mask(term)) { /* a mirrored pair of calls */
        for (size_t i = 0; i < term->count; i++)
            eqf_add_tree_term(&origin, term->args[i], s->arena);
        return add_proposal(s, origin);
    }
    eqf_add_tree_term(&origin, cofactor ? eqf_mul(cofactor, term, s->arena) : term, s->arena);
    return origin.term_count && eqf_is_tree_admissible(origin.terms[0], s->space) ? add_proposal(s, origin) : EQF_OK;
}

eqf_status eqf_propose_matches(eqf_term_search *s, const eqf_library_matches *matches)
{
    for (size_t i = 0; i < matches->count; i++)
        EQF_TRY(propose_term(s, *s->kept, NULL, matches->items[i].entry->term, matches->items[i].constants));
    return EQF_OK;
}

/* Scans the products of `multiplier`, at the given constants, with each function of `library`. */
static eqf_status scan_products(eqf_library_matches *matches, const eqf_match_limits *limits, const eqf_term_search *s,
                                const eqf_expr *multiplier, const double *constants, const eqf_term_library *library)
{
    EQF_SCRATCH(scratch);
    eqf_tree_evaluator evaluator;
    eqf_term_library products;
    EQF_TRY(eqf_create_tree_evaluator(&evaluator, &multiplier, 1, 0, s->space, scratch));
    eqf_evaluate_trees(&evaluator, constants, s->space);
    EQF_TRY(eqf_multiply_library(&products, library, evaluator.outputs[0], s->space, scratch));
    return eqf_scan_library(matches, limits, &products, &s->subspace, s->space);
}

eqf_status eqf_propose_multiples(eqf_term_search *s, const eqf_expr *call, const double *constants, bool is_shared)
{
    eqf_library_matches matches;
    EQF_TRY(scan_products(&matches, &COFACTOR_MATCHES, s, call, constants, s->cofactors));
    for (const eqf_library_match *match = matches.items; match < matches.items + matches.count; match++)
        EQF_TRY(is_shared ? propose_term(s, *s->kept, call, match->entry->term, NULL)
                          : propose_term(s, *s->kept, match->entry->term, call, constants));
    return EQF_OK;
}

/* The index of the best proposal from `first` on, or the number of proposals if there is none. */
static size_t find_best_proposal(const eqf_term_search *s, size_t first)
{
    size_t best = first;
    for (size_t i = first; i < s->proposals.count; i++)
        best = s->proposals.items[i].cost < s->proposals.items[best].cost ? i : best;
    return best;
}

static eqf_status extend_proposal(eqf_term_search *s, eqf_tree_model proposal)
{
    for (size_t step = 0;
         step < MAX_EXTENSION_STEPS && (!step || eqf_count_tree_parameters(&proposal) < MAX_EXTENDED_PARAMETERS);
         step++) {
        eqf_tree_model_list extensions = {0};
        size_t first = s->proposals.count;
        EQF_TRY(eqf_list_extensions(&extensions, FITS_PER_EXTENSION, &proposal, eqf_get_model_constant_mask(s->kept),
                                    &s->subspace, s->space, s->arena));
        for (size_t i = 0; i < extensions.count; i++)
            EQF_TRY(add_proposal(s, extensions.items[i]));
        size_t best = find_best_proposal(s, first);
        if (best == s->proposals.count || s->proposals.items[best].cost > proposal.cost)
            break;
        proposal = s->proposals.items[best];
    }
    return EQF_OK;
}

eqf_status eqf_list_diverse_proposals(eqf_tree_model_list *out, eqf_term_search *s, size_t first,
                                      size_t max_similar_count)
{
    eqf_tree_model_list sorted = {.count = s->proposals.count - first};
    *out = (eqf_tree_model_list){0};
    if (!sorted.count)
        return EQF_OK;
    EQF_CLONE(sorted.items, s->proposals.items + first, sorted.count, s->arena);
    EQF_NEW(unsigned, operator_masks, sorted.count, s->arena);
    eqf_sort_tree_models(&sorted);
    out->items = sorted.items;
    for (size_t i = 0; i < sorted.count; i++) {
        size_t similar_count = 0;
        operator_masks[out->count] = eqf_get_operator_mask(sorted.items[i].terms[0], &s->space->operators);
        for (size_t k = 0; k < out->count; k++)
            similar_count += operator_masks[k] == operator_masks[out->count];
        if (similar_count < max_similar_count)
            out->items[out->count++] = sorted.items[i];
    }
    return EQF_OK;
}

eqf_status eqf_extend_proposals(eqf_term_search *s, size_t first, size_t max_count)
{
    eqf_tree_model_list starts;
    EQF_TRY(eqf_list_diverse_proposals(&starts, s, first, MAX_SIMILAR_EXTENDED));
    for (size_t i = 0; i < EQF_MIN(starts.count, max_count); i++)
        EQF_TRY(extend_proposal(s, starts.items[i]));
    return EQF_OK;
}

/* Each multiplier is scanned once. */
static eqf_status multiply_by_factors(eqf_term_search *s, const eqf_tree_model *origin, const eqf_expr *multiplier)
{
    eqf_library_matches matches;
    uint64_t hash = eqf_hash_tree(multiplier);
    if (eqf_has_hash(&s->multipliers, hash))
        return EQF_OK;
    EQF_PUSH(s->multipliers.items, s->multipliers.count, s->arena, hash);
    EQF_TRY(scan_products(&matches, &FACTOR_MATCHES, s, multiplier, origin->constants, s->factors));
    for (size_t i = 0; i < matches.count; i++)
        EQF_TRY(propose_term(s, *origin, multiplier, matches.items[i].entry->term, matches.items[i].constants));
    return EQF_OK;
}

/* The product of the factors of `term` that lack the variable. */
static const eqf_expr *remove_variable(const eqf_expr *term, const char *variable, eqf_arena *arena)
{
    const eqf_expr *product = eqf_number(1, arena);
    for (size_t i = 0; i < eqf_count_factors(term); i++)
        if (!eqf_has_symbol(eqf_get_factor(term, i), variable))
            product = eqf_mul(product, eqf_get_factor(term, i), arena);
    return product;
}

/* A new call multiplies one term, or replaces one of its calls or all its factors in one variable. Several terms are
 * replaced by the product of a new call with one of theirs. */
static eqf_status propose_factor_changes(eqf_term_search *s, const eqf_tree_model *origin, size_t max_call_count)
{
    const eqf_tree_problem *problem = s->space->problem;
    eqf_expression_list calls = {0}, multipliers = {0};
    for (size_t i = 0; i < origin->term_count; i++)
        EQF_TRY(eqf_collect_operator_calls(&calls, origin->terms[i], false, s->arena));
    const eqf_expr *term = origin->term_count == 1 && origin->terms[0]->kind != EQF_SUM ? origin->terms[0] : NULL;
    if (term && calls.count < max_call_count)
        EQF_PUSH(multipliers.items, multipliers.count, s->arena, term);
    for (size_t v = 0; term && calls.count && v < problem->variable_count; v++)
        if (eqf_has_symbol(term, problem->variables[v].name))
            EQF_PUSH(multipliers.items, multipliers.count, s->arena,
                     remove_variable(term, problem->variables[v].name, s->arena));
    for (size_t i = 0; i < calls.count; i++)
        EQF_PUSH(multipliers.items, multipliers.count, s->arena,
                 term ? eqf_div(term, calls.items[i], s->arena) : calls.items[i]);
    for (size_t i = 0, end = s->multipliers.count + MAX_MULTIPLIERS;
         i < multipliers.count && s->multipliers.count < end; i++)
        if (multipliers.items[i]->kind != EQF_NUMBER)
            EQF_TRY(multiply_by_factors(s, origin, multipliers.items[i]));
    return EQF_OK;
}

eqf_status eqf_propose_variants(eqf_term_search *s, const eqf_tree_model *parent, unsigned term_mask,
                                size_t extended_count)
{
    eqf_tree_model removed = *parent;
    eqf_tree_model_list mutations = {0};
    eqf_keep_tree_terms(&removed, term_mask);
    if (extended_count || eqf_get_tree_term_mask(&removed, s->space))
        EQF_TRY(extend_proposal(s, removed));
    size_t first = s->proposals.count;
    EQF_TRY(eqf_list_mutations(&mutations, parent, term_mask, s->space, s->arena));
    for (size_t i = 0; i < mutations.count; i++)
        EQF_TRY(add_proposal(s, mutations.items[i]));
    EQF_TRY(propose_factor_changes(s, &removed, MAX_CALLS));
    return eqf_extend_proposals(s, first, extended_count);
}

eqf_status eqf_propose_products(eqf_term_search *s, const eqf_tree_model *parent, unsigned term_mask)
{
    eqf_tree_model product = *parent;
    eqf_keep_tree_terms(&product, term_mask);
    product.cost = INFINITY;
    for (size_t step = 0; step < PRODUCT_STEPS; step++) {
        size_t first = s->proposals.count;
        EQF_TRY(propose_factor_changes(s, &product, 2));
        EQF_TRY(eqf_extend_proposals(s, first, EXTENDED_PRODUCTS));
        size_t best = find_best_proposal(s, first);
        if (best == s->proposals.count || s->proposals.items[best].cost > product.cost - 1)
            break;
        product = s->proposals.items[best];
    }
    return EQF_OK;
}
