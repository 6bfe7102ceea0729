#include "search/samples/sample_regression.h"
#include "expr/grammar.h"
#include "search/sparse/sparse_regression.h"

enum { DEFAULT_MAX_TERMS = 10, MAX_SYMBOL_POWER = 5, MAX_EXTENSION_TERMS = 16, FLOPS_PER_OPERATION = 64 };

eqf_status eqf_add_table_variable(eqf_sample_table *table, const char *name, const eqf_expr *definition,
                                  const double *values, eqf_arena *arena)
{
    size_t definition_count = table->names.count, column_count = table->names.count;
    EQF_PUSH(table->definitions, definition_count, arena, definition ? definition : eqf_symbol(name, arena));
    EQF_PUSH(table->columns, column_count, arena, (eqf_operand){.values = values});
    EQF_PUSH(table->names.items, table->names.count, arena, name);
    return EQF_CHECK_ARENA(arena);
}

static const eqf_expr *create_delay(const char *name, double lag, eqf_arena *arena)
{
    return eqf_call(&eqf_delay_function, (const eqf_expr *[]){eqf_symbol(name, arena), eqf_number(lag, arena)}, arena);
}

eqf_status eqf_add_delayed_variable(const eqf_expr **symbol, eqf_sample_table *table, const char *name, double lag,
                                    const double *values, eqf_arena *arena)
{
    const char *delayed_name = eqf_format(arena, "delayed:%zu", table->names.count);
    *symbol = eqf_symbol(delayed_name, arena);
    return eqf_add_table_variable(table, delayed_name, create_delay(name, lag, arena), values, arena);
}

const eqf_expr *eqf_expand_definitions(const eqf_expr *e, const eqf_sample_table *table, eqf_arena *arena)
{
    return eqf_substitute_symbols(e, table->names.items, table->definitions, table->names.count, arena);
}

eqf_status eqf_add_sample_term(eqf_dictionary *dictionary, const eqf_expr *e, const eqf_sample_table *table,
                               eqf_arena *arena)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    double length = eqf_compute_term_length(eqf_expand_definitions(e, table, arena), grammar, table->variables);
    return eqf_add_dictionary_term(dictionary, (eqf_term){e, .penalty = 2 * length}, arena);
}

eqf_status eqf_create_sample_dictionary(eqf_dictionary *out, const eqf_search_task *task, const eqf_sample_table *table,
                                        int time_order, eqf_arena *arena)
{
    eqf_dictionary source;
    const eqf_discover_options *options = task->options;
    if (task->data->axis_count > 1 || options->known || options->bounds || options->dimensionless)
        return EQF_FAIL(EQF_BAD_CALL, "method %s supports neither space axes nor --known, --bounds or --dimensionless",
                        options->method ? options->method : "auto");
    EQF_TRY(eqf_build_dictionary(&source, options->dictionary, task->archive->data, time_order, arena));
    EQF_TRY(eqf_remove_forbidden_terms(&source, options->forbid, table->variables));
    *out = (eqf_dictionary){0};
    for (size_t i = 0; i < source.count; i++)
        EQF_TRY(eqf_add_sample_term(out, source.terms[i].e, table, arena));
    return EQF_OK;
}

static int compare_penalties(const void *left, const void *right)
{
    const eqf_term *a = left, *b = right;
    return a->penalty != b->penalty ? eqf_compare_doubles(&a->penalty, &b->penalty) : eqf_compare_exprs(a->e, b->e);
}

eqf_status eqf_extend_sample_dictionary(eqf_dictionary *out, const eqf_dictionary *base, const eqf_expr *symbol,
                                        const eqf_sample_table *table, eqf_arena *arena)
{
    eqf_dictionary products = {0}, extended = {0};
    for (int power = 1; power <= MAX_SYMBOL_POWER; power++) {
        const eqf_expr *factor = eqf_pow_number(symbol, power, arena);
        EQF_TRY(eqf_add_sample_term(&products, factor, table, arena));
        for (size_t i = 0; power <= 2 && i < base->count; i++)
            EQF_TRY(eqf_add_sample_term(&products, eqf_mul(factor, base->terms[i].e, arena), table, arena));
    }
    qsort(products.terms, products.count, sizeof *products.terms, compare_penalties);
    for (size_t i = 0; i < base->count + EQF_MIN(products.count, MAX_EXTENSION_TERMS); i++)
        EQF_PUSH(extended.terms, extended.count, arena,
                 i < base->count ? base->terms[i] : products.terms[i - base->count]);
    *out = extended;
    return EQF_OK;
}

eqf_status eqf_evaluate_sample_terms(eqf_matrix out, const eqf_dictionary *dictionary, const eqf_sample_table *table)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(const eqf_expr *, terms, dictionary->count, scratch);
    EQF_NEW(double *, rows, dictionary->count, scratch);
    for (size_t i = 0; i < dictionary->count; i++)
        terms[i] = dictionary->terms[i].e, rows[i] = eqf_get_row(out, i);
    EQF_TRY(eqf_evaluate_expressions(rows, terms, dictionary->count, table->names, table->columns, table->row_count));
    for (size_t i = 0; i < dictionary->count; i++)
        if (!isfinite(eqf_dot(rows[i], rows[i], table->row_count)))
            memset(rows[i], 0, table->row_count * sizeof **rows);
    return EQF_OK;
}

/* Each step of a recursion waits for the previous one, so a block of series advances together. */
void eqf_apply_whitening_filter(eqf_matrix series, eqf_whitening_filter filter)
{
    enum { BLOCK_SIZE = 4 };
    for (size_t first = 0; first < series.row_count; first += BLOCK_SIZE) {
        double states[BLOCK_SIZE] = {0};
        size_t count = EQF_MIN(series.row_count - first, BLOCK_SIZE);
        for (size_t k = 0; k < series.column_count; k++)
            for (size_t i = 0; i < count; i++) {
                double *value = &EQF_AT(series, first + i, k);
                states[i] = filter.scales[k] > 0 ? *value + filter.poles[k] * states[i] : 0;
                *value = filter.scales[k] * states[i];
            }
    }
}

/* The squared residual of the last column of a Gram matrix, after a fit of all the others. */
static eqf_status compute_full_residual(double *out, eqf_matrix gram, eqf_arena *scratch)
{
    eqf_regression regression;
    EQF_CLONE(gram.data, gram.data, gram.row_count * gram.stride, scratch);
    EQF_TRY(eqf_create_regression(&regression, gram, gram.row_count - 1, 1, NULL, scratch));
    *out = fmax(regression.target_norm2, 0);
    return EQF_OK;
}

/* Replaces the Gram matrix of the columns by that of their projections on the instruments. The target keeps `residual`
 * outside the instruments' span. */
static eqf_status project_on_instruments(eqf_matrix gram, const eqf_sample_regression *problem, double residual,
                                         eqf_arena *scratch)
{
    size_t count = problem->instruments.row_count;
    EQF_NEW_MATRIX(instrument_gram, count, count, scratch);
    EQF_NEW_MATRIX(inverse, count, count, scratch);
    EQF_NEW_MATRIX(products, count + 1, count, scratch);
    eqf_compute_gram(instrument_gram, problem->instruments, EQF_NO_TRANSPOSE, 0);
    eqf_multiply_matrices(products, 1, problem->columns, EQF_NO_TRANSPOSE, problem->instruments, EQF_TRANSPOSE, 0);
    for (size_t i = 0; i < count; i++)
        EQF_AT(instrument_gram, i, i) =
            EQF_AT(instrument_gram, i, i) > 0 ? EQF_AT(instrument_gram, i, i) * (1 + 1e-10) : 1;
    if (!eqf_invert_gram(inverse, instrument_gram))
        return EQF_FAIL(EQF_NUMERICAL, "the Gram matrix of %zu instruments is not finite", count);
    EQF_TRY(eqf_transform_covariance(gram, products, inverse, scratch));
    EQF_AT(gram, count, count) += residual;
    return EQF_OK;
}

static int compare_costs(const void *left, const void *right)
{
    const eqf_term_set *a = left, *b = right;
    return eqf_compare_doubles(&a->cost, &b->cost);
}

void eqf_sort_term_sets(eqf_term_sets sets)
{
    qsort(sets.items, sets.count, sizeof *sets.items, compare_costs);
}

/* The subset search takes the residual of the full dictionary as the noise. Each subset's cost then has its own. */
eqf_status eqf_rank_term_sets(eqf_term_sets *out, const eqf_sample_regression *problem, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_term *terms = problem->dictionary->terms;
    size_t count = problem->dictionary->count;
    double residual;
    EQF_NEW_MATRIX(gram, count + 1, count + 1, scratch);
    eqf_compute_gram(gram, problem->columns, EQF_NO_TRANSPOSE, 0);
    eqf_count_operations(count * count * problem->columns.column_count / FLOPS_PER_OPERATION);
    double signal = EQF_AT(gram, count, count), min_residual = pow(problem->resolution, 2) * signal;
    if (!(signal > 0 && problem->row_count > 1))
        return EQF_FAIL(EQF_NUMERICAL, "the target of the regression is 0 in all %.0f rows", problem->row_count);
    EQF_TRY(compute_full_residual(&residual, gram, scratch));
    if (problem->instruments.data)
        EQF_TRY(project_on_instruments(gram, problem, residual, scratch));
    double variance = (residual + min_residual) / problem->effective_count;
    EQF_NEW(double, penalties, count, scratch);
    for (size_t i = 0; i < count; i++) /* the second term is the Occam factor of the coefficient */
        penalties[i] = terms[i].penalty + log(signal / variance);

    eqf_regression regression;
    eqf_support_list supports = {0};
    EQF_TRY(eqf_create_regression(&regression, gram, 0, variance, penalties, scratch));
    regression.max_terms =
        EQF_MIN(problem->max_terms ? problem->max_terms : DEFAULT_MAX_TERMS, (size_t)problem->row_count / 2);
    EQF_TRY(eqf_propose_support(&supports, (eqf_support){0}, &regression, scratch));
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, scratch));
    EQF_ALLOC(out->items, out->count = supports.count, arena);
    for (size_t s = 0; s < supports.count; s++) {
        eqf_support *support = &supports.items[s];
        eqf_term_set *set = &out->items[s];
        eqf_fit_support(support, set->coefficients, &regression);
        for (; set->count < support->count; set->count++) {
            set->terms[set->count] = terms[support->columns[set->count]];
            set->cost += regression.penalties[support->columns[set->count]];
        }
        set->variance = (fmax(support->cost - set->cost, 0) * variance + min_residual) / problem->row_count;
        set->cost += problem->effective_count * log(set->variance);
    }
    eqf_sort_term_sets(*out);
    return EQF_OK;
}

const eqf_expr *eqf_sum_term_set(const eqf_term_set *set, eqf_arena *arena)
{
    const eqf_expr *summands[EQF_MAX_TERMS];
    for (size_t i = 0; i < set->count; i++)
        summands[i] = eqf_scale(set->coefficients[i], set->terms[i].e, arena);
    return eqf_sum(summands, set->count, arena);
}

bool eqf_reads_variable(const eqf_term_set *set, const eqf_sample_table *table, size_t variable)
{
    for (size_t i = 0; i < set->count; i++)
        if (eqf_has_symbol(set->terms[i].e, table->names.items[variable]))
            return true;
    return false;
}
