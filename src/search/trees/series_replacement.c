#include "search/trees/series_replacement.h"
#include "search/trees/mutation.h"
#include "search/trees/pruning.h"

enum { MAX_ENTRIES = 160, MAX_RESULTS = 4, REFINEMENT_ITERATIONS = 8, EXPONENT_STARTS = 3 };
static const double REFINEMENT_TOLERANCE = 0.02;

typedef struct {
    const eqf_search_space *space;
    eqf_tree_model kept;
    eqf_subspace subspace; /* of the kept terms and a constant */
    eqf_tree_model_list calls;
    eqf_arena *arena;
} replacement_search;

static bool has_only_variable(const eqf_expr *term, size_t variable, const eqf_tree_problem *problem)
{
    for (size_t v = 0; v < problem->variable_count; v++)
        if (eqf_has_symbol(term, problem->variables[v].name) != (v == variable))
            return false;
    return true;
}

static int compare_lengths(const void *left, const void *right)
{
    const eqf_library_entry *a = left, *b = right;
    return a->length != b->length              ? eqf_compare_doubles(&a->length, &b->length)
           : a->first_column < b->first_column ? -1
                                               : 1;
}

static eqf_status refine_call(replacement_search *s, eqf_tree_model model)
{
    EQF_SCRATCH(scratch);
    EQF_TRY(eqf_fit_tree_model(
        &model, &(eqf_tree_fit_options){REFINEMENT_ITERATIONS, REFINEMENT_TOLERANCE, .subspace = &s->subspace},
        s->space, scratch));
    if (isfinite(model.cost))
        EQF_PUSH(s->calls.items, s->calls.count, s->arena, model);
    return EQF_OK;
}

/* Each entry starts from its best guess. */
static eqf_status refine_short_entries(replacement_search *s, const eqf_term_library *library, size_t variable)
{
    eqf_term_library part = *library;
    eqf_library_entry *entries = NULL;
    size_t count = 0;
    for (const eqf_library_entry *entry = library->entries; entry < library->entries + library->entry_count; entry++)
        if (entry->guesses.data && entry->term->kind != EQF_SUM &&
            has_only_variable(entry->term, variable, s->space->problem))
            EQF_PUSH(entries, count, s->arena, *entry);
    if (count)
        qsort(entries, count, sizeof *entries, compare_lengths);
    for (size_t i = 0, refined_count = 0; i < count && refined_count < MAX_ENTRIES; i++) {
        eqf_library_entry *entry = &entries[i];
        eqf_library_matches matches = {.count = 0};
        part.columns = eqf_view_submatrix(library->columns, entry->first_column, 0, entry->guesses.row_count,
                                          library->columns.column_count);
        part.squared_norms = library->squared_norms + entry->first_column;
        part.neighbor_products = library->neighbor_products + entry->first_column;
        part.entries = entry, part.entry_count = 1, entry->first_column = 0;
        if (entry->guesses.column_count)
            EQF_TRY(
                eqf_scan_library(&matches, &(eqf_match_limits){{1, 1, 1}, {1, 1, 1}}, &part, &s->subspace, s->space));
        if (!matches.count)
            continue;
        eqf_tree_model model = {.terms = {entry->term}, .term_count = 1};
        memcpy(model.constants, matches.items->constants, entry->guesses.column_count * sizeof(double));
        EQF_TRY(refine_call(s, model));
        refined_count++;
    }
    return EQF_OK;
}

/* The index of a constant that is an exponent in `e`, or -1. */
static int find_free_exponent(const eqf_expr *e)
{
    int index = e->kind == EQF_POWER ? eqf_get_constant_index(e->args[1]) : -1;
    for (size_t i = 0; i < e->count && index < 0; i++)
        index = find_free_exponent(e->args[i]);
    return index;
}

/* The best call of each operator is also mutated. A freed exponent starts from several doublings, because the library
 * has only low powers. */
static eqf_status refine_mutations(replacement_search *s)
{
    eqf_tree_model_list mutations = {0};
    EQF_NEW(bool, is_mutated, s->space->operators.count, s->arena);
    eqf_sort_tree_models(&s->calls);
    for (const eqf_tree_model *model = s->calls.items; model < s->calls.items + s->calls.count; model++) {
        eqf_expression_list calls = {0};
        EQF_TRY(eqf_collect_operator_calls(&calls, model->terms[0], false, s->arena));
        const eqf_tree_operator *op = calls.count ? eqf_find_tree_operator(&s->space->operators, calls.items[0]) : NULL;
        if (!op || is_mutated[op - s->space->operators.items])
            continue;
        is_mutated[op - s->space->operators.items] = true;
        EQF_TRY(eqf_list_mutations(&mutations, model, 1, s->space, s->arena));
    }
    for (eqf_tree_model *model = mutations.items; model < mutations.items + mutations.count; model++) {
        int exponent = find_free_exponent(model->terms[0]);
        for (int start = 0; start < (exponent < 0 ? 1 : EXPONENT_STARTS); start++) {
            eqf_tree_model guess = *model;
            if (start)
                guess.constants[exponent] = ldexp(guess.constants[exponent], start);
            EQF_TRY(refine_call(s, guess));
        }
    }
    eqf_sort_tree_models(&s->calls);
    return EQF_OK;
}

static eqf_status create_kept_subspace(replacement_search *s)
{
    eqf_matrix columns;
    eqf_add_tree_term(&s->kept, eqf_number(1, s->arena), s->arena);
    EQF_TRY(eqf_fit_tree_model(&s->kept, &(eqf_tree_fit_options){.linearization = &columns}, s->space, s->arena));
    return isfinite(s->kept.chi2) ? eqf_create_subspace(&s->subspace, columns, s->space->target, s->arena) : EQF_OK;
}

eqf_status eqf_replace_series(eqf_tree_model_list *out, const eqf_tree_model *parent, const eqf_term_library *library,
                              const eqf_search_space *space, eqf_arena *arena)
{
    for (size_t v = 0; v < space->problem->variable_count && !eqf_is_stop_requested(); v++) {
        replacement_search s = {space, *parent, .arena = arena};
        unsigned series_mask = 0;
        for (size_t i = 0; i < parent->term_count; i++)
            series_mask |= (unsigned)has_only_variable(parent->terms[i], v, space->problem) << i;
        if (__builtin_popcount(series_mask) < 2)
            continue;
        eqf_keep_tree_terms(&s.kept, ~series_mask);
        EQF_TRY(create_kept_subspace(&s));
        if (!s.subspace.residual)
            continue;
        EQF_TRY(refine_short_entries(&s, library, v));
        EQF_TRY(refine_mutations(&s));
        for (eqf_tree_model *model = s.calls.items; model < s.calls.items + EQF_MIN(s.calls.count, MAX_RESULTS);
             model++) {
            for (size_t i = 0; i < s.kept.term_count; i++)
                eqf_add_tree_term(model, s.kept.terms[i], arena);
            EQF_TRY(eqf_fit_and_prune_model(model, space, arena));
            EQF_PUSH(out->items, out->count, arena, *model);
        }
    }
    return EQF_OK;
}
