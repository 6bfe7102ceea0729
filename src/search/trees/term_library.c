#include "search/trees/term_library.h"
#include "search/trees/call_pattern.h"

enum { BLOCK_SIZE = 256, MAX_BATCH_VALUES = 1 << 15, HISTOGRAM_SIZE = 400 };
static const double HISTOGRAM_STEP = 0.1;
/* A column's component outside a subspace is round-off below this fraction of its squared norm. */
static const double MIN_ORTHOGONAL_FRACTION = 1e-12;

/* The library is cut by prior probability per column, so a term with many guesses ranks lower. */
static size_t get_histogram_bin(const eqf_call_pattern *pattern, const eqf_simple_term *cofactor)
{
    double length = pattern->length + (cofactor && cofactor->e->kind != EQF_NUMBER ? cofactor->length : 0);
    return EQF_MIN((size_t)(length / HISTOGRAM_STEP), HISTOGRAM_SIZE - 1);
}

/* The number of leading bins that hold at most max_columns. Without cofactors, counts the patterns alone. */
static size_t count_bins(const eqf_call_pattern_list *patterns, const eqf_simple_term_list *cofactors,
                         size_t max_columns)
{
    size_t histogram[HISTOGRAM_SIZE] = {0}, bin_count = 0;
    for (const eqf_call_pattern *p = patterns->items; p < patterns->items + patterns->count; p++)
        for (size_t j = 0; j < (cofactors ? cofactors->count : 1); j++)
            histogram[get_histogram_bin(p, cofactors ? &cofactors->items[j] : NULL)] += p->guess_count;
    for (size_t total = 0; bin_count < HISTOGRAM_SIZE - 1 && (total += histogram[bin_count]) <= max_columns;)
        bin_count++;
    return bin_count;
}

/* An operator call, and its consecutive entries in the library of terms. */
typedef struct {
    const eqf_call_pattern *pattern;
    const eqf_expr *call;
    eqf_matrix guesses;
    size_t first_entry, entry_count, first_factor_row; /* the last is SIZE_MAX if it is not a factor */
} call_group;

typedef struct {
    eqf_term_library *terms, *factors;
    const eqf_search_space *space;
    call_group *groups;
    const double **cofactor_values; /* of each entry */
    size_t group_count;
} library_builder;

static eqf_status append_entry(eqf_term_library *library, const eqf_expr *term, eqf_matrix guesses, size_t family,
                               const eqf_search_space *space, eqf_arena *arena)
{
    eqf_library_entry entry = {term, guesses, library->columns.row_count,
                               eqf_compute_term_length(term, space->grammar, &space->signature), family};
    EQF_PUSH(library->entries, library->entry_count, arena, entry);
    library->columns.row_count += guesses.row_count;
    return EQF_OK;
}

static eqf_status add_call_group(library_builder *b, const eqf_call_pattern *pattern, size_t term_bins,
                                 size_t factor_bins, eqf_arena *arena)
{
    const eqf_search_space *space = b->space;
    call_group group = {pattern, eqf_build_pattern_call(pattern, arena), .first_entry = b->terms->entry_count,
                        .first_factor_row = SIZE_MAX};
    size_t family = pattern->op ? 2 * (size_t)(pattern->op - space->operators.items + 1) +
                                      (pattern->is_saturating || pattern->is_shifted || pattern->is_mirrored)
                                : 0;
    family = 2 * family +
             (pattern->summand_count > 1 || pattern->has_exponent || pattern->summands[0]->e->kind == EQF_PRODUCT);
    if (!eqf_is_tree_admissible(eqf_get_summand(group.call, 0), space))
        return EQF_OK;
    EQF_TRY(eqf_create_matrix(&group.guesses, pattern->guess_count,
                              (size_t)__builtin_popcount(eqf_get_constant_mask(group.call)), arena));
    for (const eqf_simple_term *cofactor = space->cofactors.items;
         cofactor < space->cofactors.items + space->cofactors.count; cofactor++) {
        if (get_histogram_bin(pattern, cofactor) >= term_bins ||
            (pattern->is_mirrored && cofactor->e->kind != EQF_NUMBER))
            continue;
        const eqf_expr *term = eqf_mul(group.call, cofactor->e, arena);
        if (eqf_find_base_term(space, term) < space->base_columns.row_count ||
            !eqf_is_tree_admissible(eqf_get_summand(term, 0), space))
            continue;
        size_t count = b->terms->entry_count;
        EQF_PUSH(b->cofactor_values, count, arena, cofactor->values);
        EQF_TRY(append_entry(b->terms, term, group.guesses, family, space, arena));
        group.entry_count++;
    }
    if (get_histogram_bin(pattern, NULL) < factor_bins && !pattern->is_mirrored) {
        group.first_factor_row = b->factors->columns.row_count;
        EQF_TRY(append_entry(b->factors, group.call, group.guesses, family, space, arena));
    }
    EQF_PUSH(b->groups, b->group_count, arena, group);
    return EQF_OK;
}

static void compute_squared_norms(const eqf_term_library *library, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        const double *column = eqf_get_row(library->columns, i);
        library->squared_norms[i] = eqf_dot(column, column, library->columns.column_count);
        if (i > first)
            library->neighbor_products[i] =
                eqf_dot(column, eqf_get_row(library->columns, i - 1), library->columns.column_count);
    }
}

/* Sets the library's columns from `first` on to those of `multiplier` times each row of `values`. */
static eqf_status project_products(const eqf_term_library *library, size_t first, eqf_matrix values,
                                   const double *multiplier, eqf_matrix batch, const eqf_search_space *space)
{
    for (size_t start = 0; start < values.row_count; start += batch.row_count) {
        batch.row_count = EQF_MIN(batch.row_count, values.row_count - start);
        for (size_t i = 0; i < batch.row_count; i++)
            eqf_multiply_elementwise(eqf_get_row(batch, i), eqf_get_row(values, start + i), multiplier,
                                     space->point_count);
        EQF_TRY(eqf_project_tree_values(
            eqf_view_submatrix(library->columns, first + start, 0, batch.row_count, space->row_count), space, batch));
    }
    compute_squared_norms(library, first, values.row_count);
    return EQF_OK;
}

static eqf_status evaluate_call_group(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    const library_builder *b = context;
    const eqf_search_space *space = b->space;
    const call_group *group = &b->groups[index];
    size_t guess_count = group->guesses.row_count, valid_count = 0;
    eqf_tree_evaluator evaluator;
    if (eqf_is_stop_requested())
        return EQF_OK;
    EQF_TRY(eqf_create_tree_evaluator(&evaluator, &group->call, 1, 1, space, scratch));
    EQF_NEW_MATRIX(values, guess_count, space->point_count, scratch);
    for (size_t i = 0; i < guess_count; i++) {
        double constants[EQF_MAX_TREE_CONSTANTS] = {0};
        eqf_guess_pattern_constants(constants, group->pattern, i, space->point_count);
        memcpy(eqf_get_row(group->guesses, i), constants, group->guesses.column_count * sizeof(double));
        if (eqf_evaluate_trees(&evaluator, constants, space) &&
            isfinite(eqf_dot(evaluator.outputs[0], evaluator.outputs[0], space->point_count)))
            memcpy(eqf_get_row(values, i), evaluator.outputs[0], space->point_count * sizeof(double)), valid_count++;
    }
    if (!valid_count)
        return EQF_OK;
    if (group->first_factor_row != SIZE_MAX)
        eqf_copy_matrix(
            eqf_view_submatrix(b->factors->columns, group->first_factor_row, 0, guess_count, space->point_count),
            values);
    EQF_NEW_MATRIX(batch, guess_count, space->point_count, scratch);
    for (size_t i = group->first_entry; i < group->first_entry + group->entry_count; i++)
        EQF_TRY(
            project_products(b->terms, b->terms->entries[i].first_column, values, b->cofactor_values[i], batch, space));
    return EQF_OK;
}

static eqf_status allocate_columns(eqf_term_library *library, size_t size, eqf_arena *arena)
{
    EQF_ALLOC(library->squared_norms, library->columns.row_count, arena);
    EQF_ALLOC(library->neighbor_products, library->columns.row_count, arena);
    return eqf_create_matrix(&library->columns, library->columns.row_count, size, arena);
}

eqf_status eqf_build_term_libraries(eqf_term_library *terms, size_t max_columns, eqf_term_library *factors,
                                    size_t max_factors, const eqf_search_space *space, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_call_pattern_list patterns;
    library_builder b = {terms, factors, .space = space};
    *terms = *factors = (eqf_term_library){0};
    EQF_TRY(eqf_list_call_patterns(&patterns, max_columns, space, scratch));
    size_t term_bins = count_bins(&patterns, &space->cofactors, max_columns),
           factor_bins = EQF_MIN(count_bins(&patterns, NULL, max_factors), term_bins);
    for (const eqf_call_pattern *p = patterns.items; p < patterns.items + patterns.count; p++)
        if (get_histogram_bin(p, NULL) < term_bins)
            EQF_TRY(add_call_group(&b, p, term_bins, factor_bins, arena));
    size_t first_base_column = terms->columns.row_count, base_count = space->base_columns.row_count;
    for (size_t i = 0; i < base_count; i++)
        EQF_TRY(append_entry(terms, space->base_terms[i], (eqf_matrix){.row_count = 1}, 0, space, arena));
    EQF_TRY(allocate_columns(terms, space->row_count, arena));
    EQF_TRY(allocate_columns(factors, space->point_count, arena));
    eqf_copy_matrix(eqf_view_submatrix(terms->columns, first_base_column, 0, base_count, space->row_count),
                    space->base_columns);
    compute_squared_norms(terms, first_base_column, base_count);
    return eqf_run_parallel(b.group_count, evaluate_call_group, &b);
}

eqf_status eqf_create_simple_library(eqf_term_library *out, const eqf_simple_term_list *terms,
                                     const eqf_search_space *space, eqf_arena *arena)
{
    *out = (eqf_term_library){0};
    for (size_t i = 0; i < terms->count; i++)
        EQF_TRY(append_entry(out, terms->items[i].e, (eqf_matrix){.row_count = 1}, 0, space, arena));
    EQF_TRY(allocate_columns(out, space->point_count, arena));
    for (size_t i = 0; i < terms->count; i++)
        memcpy(eqf_get_row(out->columns, i), terms->items[i].values, space->point_count * sizeof(double));
    return EQF_OK;
}

eqf_status eqf_multiply_library(eqf_term_library *out, const eqf_term_library *factors, const double *multiplier,
                                const eqf_search_space *space, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    *out = *factors;
    EQF_TRY(allocate_columns(out, space->row_count, arena));
    EQF_NEW_MATRIX(batch, MAX_BATCH_VALUES / space->point_count + 1, space->point_count, scratch);
    return project_products(out, 0, factors->columns, multiplier, batch, space);
}

typedef struct {
    eqf_matrix coordinates, columns, basis;
} reduction_job;

static eqf_status reduce_block(void *context, size_t index)
{
    const reduction_job *job = context;
    size_t first = index * BLOCK_SIZE, count = EQF_MIN(BLOCK_SIZE, job->columns.row_count - first);
    eqf_multiply_matrices(eqf_view_submatrix(job->coordinates, first, 0, count, job->basis.row_count), 1,
                          eqf_view_submatrix(job->columns, first, 0, count, job->columns.column_count),
                          EQF_NO_TRANSPOSE, job->basis, EQF_TRANSPOSE, 0);
    return EQF_OK;
}

eqf_status eqf_reduce_library(eqf_term_library *out, const eqf_term_library *library, eqf_matrix basis,
                              const eqf_search_space *space, eqf_arena *arena)
{
    size_t count = library->columns.row_count;
    *out = *library;
    EQF_TRY(eqf_create_matrix(&out->columns, count, basis.row_count, arena));
    eqf_count_tree_operations(space, count * basis.row_count * basis.column_count / 12);
    return eqf_run_parallel((count + BLOCK_SIZE - 1) / BLOCK_SIZE, reduce_block,
                            &(reduction_job){out->columns, library->columns, basis});
}

/* Each column's inner products after the subspace is projected out of it. */
typedef struct {
    double *correlations; /* with the residual */
    double *squared_norms, *neighbor_products;
} orthogonal_products;

EQF_VECTOR_CLONES static void subtract_products(double *restrict squared_norms, double *restrict neighbor_products,
                                                const double *components, size_t count)
{
    for (size_t i = 0; i < count; i++)
        squared_norms[i] -= components[i] * components[i];
    for (size_t i = 1; i < count; i++)
        neighbor_products[i] -= components[i] * components[i - 1];
}

static eqf_status compute_orthogonal_products(orthogonal_products *out, const eqf_term_library *library,
                                              const eqf_subspace *subspace, const eqf_search_space *space,
                                              eqf_arena *arena)
{
    size_t rank = subspace->basis.row_count, size = library->columns.column_count, total = library->columns.row_count;
    EQF_NEW_MATRIX(directions, rank + 1, size, arena);
    EQF_NEW_MATRIX(products, rank + 1, BLOCK_SIZE + 1, arena);
    EQF_ALLOC(out->correlations, total, arena);
    EQF_CLONE(out->squared_norms, library->squared_norms, total, arena);
    EQF_CLONE(out->neighbor_products, library->neighbor_products, total, arena);
    eqf_copy_matrix(directions, subspace->basis);
    memcpy(eqf_get_row(directions, rank), subspace->residual, size * sizeof(double));
    for (size_t first = 0; first < total; first += BLOCK_SIZE) { /* blocks overlap by one column */
        size_t count = products.column_count = EQF_MIN(BLOCK_SIZE + 1, total - first);
        eqf_multiply_matrices(products, 1, directions, EQF_NO_TRANSPOSE,
                              eqf_view_submatrix(library->columns, first, 0, count, size), EQF_TRANSPOSE, 0);
        out->squared_norms[first] = library->squared_norms[first];
        for (size_t k = 0; k < rank; k++)
            subtract_products(out->squared_norms + first, out->neighbor_products + first, eqf_get_row(products, k),
                              count);
        memcpy(out->correlations + first, eqf_get_row(products, rank), count * sizeof(double));
    }
    eqf_count_tree_operations(space, total * (20 + (rank + 1) * size / 10));
    return EQF_OK;
}

/* The largest reduction of chi2 by one of the entry's guesses. With one constant, two neighboring guesses together
 * approximate the values between them. */
static double find_best_guess(size_t *best, const eqf_library_entry *entry, const orthogonal_products *p,
                              const eqf_term_library *library)
{
    const double *norms = p->squared_norms, *correlations = p->correlations;
    double max_gain = 0, previous_gain = 0;
    for (size_t k = 0, i = entry->first_column; k < entry->guesses.row_count; k++, i++) {
        double min_norm = MIN_ORTHOGONAL_FRACTION * library->squared_norms[i],
               gain = norms[i] > min_norm ? correlations[i] * correlations[i] / norms[i] : 0;
        if (gain > max_gain)
            max_gain = gain, *best = k;
        if (entry->guesses.column_count == 1 && previous_gain > 0 && gain > 0) {
            double slope = p->neighbor_products[i] / norms[i - 1], norm = norms[i] - slope * p->neighbor_products[i],
                   correlation = correlations[i] - slope * correlations[i - 1], weight = correlation / norm;
            bool is_between = weight * (correlations[i - 1] / norms[i - 1] - slope * weight) > 0;
            if (norm > min_norm && is_between && previous_gain + weight * correlation > max_gain)
                max_gain = previous_gain + weight * correlation, *best = k - (previous_gain > gain);
        }
        previous_gain = gain;
    }
    return max_gain;
}

static void insert_match(eqf_library_match *matches, size_t *count, size_t capacity, size_t family_capacity,
                         eqf_library_match match)
{
    const double tolerance = 1e-9;
    size_t index = 0;
    for (size_t family_count = 0; index < *count; index++) /* finds a match that competes with the new one */
        if (fabs(matches[index].chi2 - match.chi2) <= tolerance * match.chi2 ||
            (matches[index].entry->family == match.entry->family && ++family_count == family_capacity))
            break;
    if (index == *count)
        index = *count < capacity ? (*count)++ : capacity - 1;
    else if (matches[index].cost <= match.cost)
        return;
    for (; index && matches[index - 1].cost > match.cost; index--)
        matches[index] = matches[index - 1];
    matches[index] = match;
}

eqf_status eqf_scan_library(eqf_library_matches *out, const eqf_match_limits *limits, const eqf_term_library *library,
                            const eqf_subspace *subspace, const eqf_search_space *space)
{
    EQF_SCRATCH(scratch);
    eqf_library_matches classes[EQF_MATCH_CLASS_COUNT] = {0};
    orthogonal_products products;
    EQF_TRY(compute_orthogonal_products(&products, library, subspace, space, scratch));
    for (const eqf_library_entry *entry = library->entries; entry < library->entries + library->entry_count; entry++) {
        size_t guess = 0, index = EQF_MIN(entry->guesses.column_count, EQF_MATCH_CLASS_COUNT - 1),
               capacity = limits->counts[index];
        eqf_library_matches *matches = &classes[index];
        double gain = find_best_guess(&guess, entry, &products, library);
        if (!(gain > 0) || !capacity)
            continue;
        double chi2 = fmax(subspace->chi2 - gain, space->min_chi2);
        const eqf_library_match *worst = &matches->items[capacity - 1];
        if (matches->count == capacity && chi2 >= worst->chi2 && entry->length >= worst->entry->length)
            continue;
        double cost = eqf_compute_tree_cost(chi2, entry->length, 0, eqf_get_degrees_of_freedom(space), space);
        if (matches->count < capacity || cost < matches->items[capacity - 1].cost)
            insert_match(matches->items, &matches->count, capacity, limits->family_counts[index],
                         (eqf_library_match){entry, entry->guesses.data ? eqf_get_row(entry->guesses, guess) : NULL,
                                             chi2, cost});
    }
    out->count = 0;
    for (size_t index = 0; index < EQF_MATCH_CLASS_COUNT; index++)
        for (size_t i = 0; i < classes[index].count; i++)
            out->items[out->count++] = classes[index].items[i];
    return EQF_OK;
}
