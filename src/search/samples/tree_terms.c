#include "search/samples/tree_terms.h"
#include "search/trees/tree_search.h"

enum { MAX_CLOSE_MODELS = 4, MAX_MODELS = 8 };
/* See is_distinct_rival. The effort is in seconds of a typical core. */
static const double MAX_COST_DIFFERENCE = 12, MAX_CHI2_RATIO = 2, SAME_CHI2 = 1e-4, EFFORT = 0.3;

static eqf_status project_values(const void *context, eqf_matrix out, eqf_matrix values)
{
    EQF_SCRATCH(scratch);
    const eqf_tree_regression *regression = context;
    EQF_NEW_MATRIX(filtered, values.row_count, values.column_count, scratch);
    eqf_copy_matrix(filtered, values);
    for (int i = 0; i < regression->filter_count; i++)
        eqf_apply_whitening_filter(filtered, regression->filter);
    for (size_t i = 0; i < values.row_count; i++)
        for (size_t k = 0, row = 0; k < regression->row_count; k += regression->stride)
            if (regression->filter.scales[k] > 0)
                EQF_AT(out, i, row++) = EQF_AT(filtered, i, k);
    return EQF_OK;
}

/* The variables are those that the base reads. */
static eqf_status create_problem(eqf_tree_problem *out, const eqf_term_pool *pool,
                                 const eqf_tree_regression *regression, eqf_arena *arena)
{
    const eqf_sample_table *table = regression->table;
    eqf_tree_variable *variables = NULL;
    eqf_strings symbols = {0};
    *out = (eqf_tree_problem){.point_count = regression->row_count,
                              .is_variance_known = regression->is_variance_known,
                              .effort = EFFORT,
                              .project_values = project_values,
                              .projection_context = regression,
                              .error_floor = pow(regression->resolution, 2),
                              .base_count = pool->base.count,
                              .replaces_series = true,
                              .seeds = pool->seeds,
                              .context = regression};
    EQF_NEW(const eqf_expr *, base_terms, pool->base.count, arena);
    for (size_t i = 0; i < pool->base.count; i++)
        EQF_TRY(eqf_collect_symbols(&symbols, base_terms[i] = pool->base.terms[i].e, arena));
    for (size_t v = 0; v < table->names.count; v++)
        if (eqf_contains_string(symbols, table->names.items[v]))
            EQF_PUSH(variables, out->variable_count, arena,
                     (eqf_tree_variable){table->names.items[v], .values = table->columns[v].values});
    for (size_t k = 0; k < regression->row_count; k += regression->stride)
        out->row_count += regression->filter.scales[k] > 0;
    EQF_NEW_MATRIX(target, 1, out->row_count, arena);
    out->variables = variables, out->base_terms = base_terms, out->target = target.data;
    return project_values(regression, target, eqf_view_matrix(regression->target, 1, regression->row_count));
}

/* Whether a model before `model` has a term of the same form. With nearly equal constants, the two would span their
 * derivative. */
static bool is_repeated_form(const eqf_expr *term, const eqf_tree_model *model, const eqf_tree_model *first)
{
    for (const eqf_tree_model *other = first; other < model; other++)
        for (size_t i = 0; i < other->term_count; i++)
            if (eqf_hash_tree(other->terms[i]) == eqf_hash_tree(term))
                return true;
    return false;
}

/* Adds the terms of the last seed. A sum is expanded, so that no ratio of coefficients is fixed before the estimate. */
static eqf_status add_seed_terms(eqf_term_pool *pool, double constant_penalty, const eqf_sample_table *table,
                                 eqf_arena *arena)
{
    const eqf_tree_model *model = &pool->seeds.items[pool->seeds.count - 1];
    const eqf_expr *constants[EQF_MAX_TREE_CONSTANTS], *sum;
    for (size_t k = 0; k < EQF_MAX_TREE_CONSTANTS; k++)
        constants[k] = eqf_number(model->constants[k], arena);
    for (size_t i = 0; i < model->term_count; i++) {
        if (is_repeated_form(model->terms[i], model, pool->seeds.items))
            continue;
        EQF_TRY(eqf_expand_expr(&sum, model->terms[i], arena));
        for (size_t j = 0; j < eqf_count_summands(sum); j++) {
            double factor;
            size_t count = pool->tree_terms.count;
            const eqf_expr *summand = eqf_get_summand(sum, j),
                           *term =
                               eqf_split_factor(&factor, eqf_replace_tree_constants(summand, constants, arena), arena);
            if (eqf_find_dictionary_term(&pool->base, term) == pool->base.count)
                EQF_TRY(eqf_add_sample_term(&pool->tree_terms, term, table, arena));
            if (pool->tree_terms.count > count)
                pool->tree_terms.terms[count].penalty +=
                    constant_penalty * __builtin_popcount(eqf_get_constant_mask(summand));
        }
    }
    return EQF_OK;
}

/* A rival is among the first models and nearly as good as the best, or shorter than all before it and not much worse.
 * Two spellings of one function have the same chi2. */
static bool is_distinct_rival(const eqf_tree_model *model, eqf_tree_model_list earlier, double min_chi2)
{
    double chi2 = fmax(model->chi2, min_chi2);
    bool is_shortest = true;
    for (const eqf_tree_model *other = earlier.items; other < earlier.items + earlier.count; other++) {
        if (fabs(fmax(other->chi2, min_chi2) - chi2) <= SAME_CHI2 * chi2)
            return false;
        is_shortest &= model->length < other->length;
    }
    return !earlier.count ||
           (earlier.count < MAX_CLOSE_MODELS && model->cost < earlier.items->cost + MAX_COST_DIFFERENCE) ||
           (is_shortest && chi2 < MAX_CHI2_RATIO * fmax(earlier.items->chi2, min_chi2));
}

eqf_status eqf_update_tree_terms(eqf_term_pool *pool, const eqf_tree_regression *regression,
                                 const eqf_search_task *task, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_tree_problem problem;
    eqf_tree_model_list models;
    EQF_TRY(create_problem(&problem, pool, regression, scratch));
    if (task->options->dictionary || !problem.variable_count || !problem.row_count || eqf_is_stop_requested())
        return EQF_OK;
    EQF_TRY(eqf_search_trees(&models, &problem, arena));
    double signal = eqf_dot(problem.target, problem.target, problem.row_count), row_count = (double)problem.row_count;
    pool->tree_terms = (eqf_dictionary){0}, pool->seeds = (eqf_tree_model_list){.items = models.items};
    for (const eqf_tree_model *model = models.items;
         model < models.items + models.count && pool->seeds.count < MAX_MODELS; model++) {
        if (!is_distinct_rival(model, pool->seeds, problem.error_floor * signal))
            continue;
        pool->seeds.items[pool->seeds.count++] = *model;
        double variance = fmax(model->chi2, problem.error_floor * signal) / row_count;
        EQF_TRY(add_seed_terms(pool, log(fmax(signal / variance, row_count)), regression->table, arena));
    }
    return eqf_remove_forbidden_terms(&pool->tree_terms, task->options->forbid, regression->table->variables);
}

eqf_status eqf_list_pool_terms(eqf_dictionary *out, const eqf_term_pool *pool, eqf_arena *arena)
{
    size_t base_count = pool->base.count;
    *out = (eqf_dictionary){0};
    while (out->count < base_count + pool->tree_terms.count)
        EQF_PUSH(out->terms, out->count, arena,
                 out->count < base_count ? pool->base.terms[out->count]
                                         : pool->tree_terms.terms[out->count - base_count]);
    return EQF_OK;
}
