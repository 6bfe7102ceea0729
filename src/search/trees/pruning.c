#include "search/trees/pruning.h"
#include "search/sparse/sparse_regression.h"

enum { MAX_SUPPORT_SIZE = 10, MAX_STEPS = 10, MAX_HARMONIC = 3, SELECTION_OPERATIONS = 3000 };

eqf_status eqf_select_tree_supports(eqf_support_list *out, eqf_matrix columns, size_t free_count,
                                    const double *penalties, double chi2, const eqf_search_space *space,
                                    eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t base_count = space->base_columns.row_count, extra_count = columns.row_count + 1,
           size = base_count + extra_count;
    double variance = eqf_compute_effective_variance(chi2, space);
    EQF_NEW_MATRIX(extra, extra_count, space->row_count, scratch);
    EQF_NEW_MATRIX(gram, size, size, scratch);
    EQF_NEW(double, all_penalties, size, scratch);
    eqf_copy_matrix(extra, columns);
    memcpy(eqf_get_row(extra, columns.row_count), space->target, space->row_count * sizeof(double));
    eqf_copy_matrix(gram, space->base_gram);
    eqf_multiply_matrices(eqf_view_submatrix(gram, base_count, 0, extra_count, base_count), 1, extra, EQF_NO_TRANSPOSE,
                          space->base_columns, EQF_TRANSPOSE, 0);
    eqf_compute_gram(eqf_view_submatrix(gram, base_count, base_count, extra_count, extra_count), extra,
                     EQF_NO_TRANSPOSE, 0);
    for (size_t i = 0; i < base_count; i++) {
        all_penalties[i] = 2 * space->base_lengths[i] + eqf_compute_parameter_cost(chi2, space);
        for (size_t j = base_count; j < size; j++)
            EQF_AT(gram, i, j) = EQF_AT(gram, j, i);
    }
    for (size_t i = 0; i < free_count; i++)
        all_penalties[base_count + i] = penalties[i];
    eqf_regression regression;
    EQF_TRY(eqf_create_regression(&regression, gram, columns.row_count - free_count, variance, all_penalties, scratch));
    regression.max_terms = MAX_SUPPORT_SIZE;
    *out = (eqf_support_list){0};
    EQF_TRY(eqf_propose_support(out, (eqf_support){0}, &regression, arena));
    EQF_TRY(eqf_best_subset.propose_supports(out, &regression, arena));
    for (eqf_support *support = out->items; support < out->items + out->count; support++) {
        for (size_t i = 0; i < support->count; i++)
            support->cost -= regression.penalties[support->columns[i]];
        support->cost = fmax(support->cost * variance, space->min_chi2);
    }
    eqf_count_tree_operations(space, SELECTION_OPERATIONS * size);
    return EQF_OK;
}

/* The best base terms, given the model's other terms and the derivatives by their constants. */
static eqf_status reselect_base_terms(eqf_tree_model *model, eqf_matrix linearization, const eqf_search_space *space,
                                      eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    EQF_NEW_MATRIX(fixed, linearization.row_count, space->row_count, scratch);
    unsigned kept_mask = 0;
    fixed.row_count = 0;
    for (size_t i = 0; i < linearization.row_count; i++)
        if (i >= model->term_count || eqf_find_base_term(space, model->terms[i]) == space->base_columns.row_count) {
            kept_mask |= i < model->term_count ? 1U << i : 0;
            memcpy(eqf_get_row(fixed, fixed.row_count++), eqf_get_row(linearization, i),
                   space->row_count * sizeof(double));
        }
    eqf_support_list supports;
    EQF_TRY(eqf_select_tree_supports(&supports, fixed, 0, NULL, model->chi2, space, scratch));
    const eqf_support *best = supports.items;
    double best_cost = INFINITY;
    for (const eqf_support *support = supports.items; support < supports.items + supports.count; support++) {
        double length = 0;
        for (size_t i = 0; i < support->count; i++)
            length += space->base_lengths[support->columns[i]];
        double cost = eqf_compute_tree_cost(support->cost, length, fixed.row_count + support->count,
                                            eqf_get_degrees_of_freedom(space), space);
        if (cost < best_cost)
            best_cost = cost, best = support;
    }
    eqf_keep_tree_terms(model, kept_mask);
    for (size_t i = 0; i < best->count; i++)
        eqf_add_tree_term(model, space->base_terms[best->columns[i]], arena);
    return EQF_OK;
}

typedef struct {
    const eqf_tree_model *model;
    eqf_regression regression; /* on the model's linearization */
    const eqf_search_space *space;
    eqf_tree_model best; /* with the lowest predicted cost so far */
} reduction_search;

static void try_term_removals(reduction_search *s)
{
    const eqf_tree_model *model = s->model;
    unsigned constant_mask = eqf_get_model_constant_mask(model);
    for (size_t i = 0; i < model->term_count; i++) {
        eqf_tree_model reduced = *model;
        eqf_keep_tree_terms(&reduced, ~(1U << i));
        unsigned kept_mask = eqf_get_model_constant_mask(&reduced);
        eqf_support support = {0};
        size_t column = 0;
        for (; column < model->term_count; column++)
            if (column != i)
                support.columns[support.count++] = (uint16_t)column;
        for (unsigned mask = constant_mask; mask && support.count < EQF_MAX_TERMS; mask &= mask - 1, column++)
            if (kept_mask >> __builtin_ctz(mask) & 1)
                support.columns[support.count++] = (uint16_t)column;
        eqf_fit_support(&support, NULL, &s->regression);
        reduced.chi2 = fmax(support.cost, model->chi2);
        eqf_update_tree_cost(&reduced, s->space);
        if (reduced.cost < s->best.cost)
            s->best = reduced;
    }
}

/* The nearest value that the constant may take in e without being a parameter: an exponent is an integer or a root, a
 * sine has harmonics, and any other coefficient is 1. NaN if it does not occur. */
static double round_constant(const eqf_expr *e, int k, double value, double max_integer, const eqf_search_space *space)
{
    if (eqf_get_constant_index(e) == k)
        return copysign(fmin(fmax(round(fabs(value)), 1), max_integer), value);
    if (e->kind == EQF_POWER && eqf_get_constant_index(e->args[1]) == k)
        return fabs(value) < 2 ? round(2 * value) / 2 : round(value);
    if (eqf_is_operator_call(e)) {
        const eqf_tree_operator *op = eqf_find_tree_operator(&space->operators, e);
        max_integer = op && op->traits & EQF_OPERATOR_PERIODIC ? MAX_HARMONIC : 1;
    }
    double rounded = NAN;
    for (size_t i = 0; i < e->count && isnan(rounded); i++)
        rounded = round_constant(e->args[i], k, value, max_integer, space);
    return rounded;
}

/* False if the model is inadmissible with constant k fixed at `value`. */
static bool fix_constant(eqf_tree_model *out, const reduction_search *s, int k, double value, eqf_arena *arena)
{
    const eqf_expr *number = eqf_number(value, arena);
    *out = *s->model;
    out->term_count = 0;
    for (size_t i = 0; i < s->model->term_count; i++) {
        const eqf_expr *term =
            eqf_substitute_symbols(s->model->terms[i], &eqf_tree_constant_names[k], &number, 1, arena);
        if (term != s->model->terms[i] && !eqf_is_tree_admissible(term, s->space))
            return false;
        eqf_add_tree_term(out, term, arena);
    }
    return true;
}

/* Zero removes a summand, and is judged as a term is. Any other value must pass a Wald test on all the rows, since a
 * misfit due to other terms would excuse any value. */
static eqf_status try_integer_constants(reduction_search *s, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_tree_model *model = s->model;
    size_t column = model->term_count, size = s->regression.gram.row_count;
    double variance = fmax(model->chi2 / (double)s->space->row_count, s->space->variance);
    EQF_NEW_MATRIX(covariance, size, size, scratch);
    if (!eqf_invert_gram(covariance, s->regression.gram))
        return EQF_OK;
    for (unsigned mask = eqf_get_model_constant_mask(model); mask; mask &= mask - 1, column++) {
        int k = __builtin_ctz(mask);
        double targets[] = {0, NAN}, value = model->constants[k],
               constant_variance = EQF_AT(covariance, column, column) * pow(s->regression.scale[column], 2);
        for (size_t i = 0; i < model->term_count && isnan(targets[1]); i++)
            targets[1] = round_constant(model->terms[i], k, value, 1, s->space);
        for (size_t j = 0; j < (targets[1] != 0 ? 2 : 1); j++) {
            double increase = pow(value - targets[j], 2) / constant_variance;
            double max_increase =
                j ? variance * eqf_compute_parameter_cost(model->chi2, s->space) / 2 : model->chi2 + 100 * variance;
            eqf_tree_model reduced;
            if (!(increase < max_increase) || !fix_constant(&reduced, s, k, targets[j], arena))
                continue;
            reduced.chi2 += increase;
            eqf_update_tree_cost(&reduced, s->space);
            if (reduced.cost < s->best.cost)
                s->best = reduced;
        }
    }
    return EQF_OK;
}

/* The reduction that the linearization predicts to be best, or the model itself. */
static eqf_status find_reduction(eqf_tree_model *out, const eqf_tree_model *model, eqf_matrix linearization,
                                 const eqf_search_space *space, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t size = linearization.row_count + 1;
    reduction_search s = {model, .space = space, .best = *model};
    EQF_NEW_MATRIX(columns, size, space->row_count, scratch);
    EQF_NEW_MATRIX(gram, size, size, scratch);
    eqf_copy_matrix(columns, linearization);
    memcpy(eqf_get_row(columns, size - 1), space->target, space->row_count * sizeof(double));
    eqf_compute_gram(gram, columns, EQF_NO_TRANSPOSE, 0);
    EQF_TRY(eqf_create_regression(&s.regression, gram, 0, 1, NULL, scratch));
    memset(s.regression.penalties, 0, linearization.row_count * sizeof(double));
    try_term_removals(&s);
    EQF_TRY(try_integer_constants(&s, arena));
    *out = s.best;
    return EQF_OK;
}

eqf_status eqf_fit_and_prune_model(eqf_tree_model *model, const eqf_search_space *space, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_matrix linearization, next_linearization;
    EQF_TRY(eqf_fit_tree_model(model, &(eqf_tree_fit_options){.linearization = &linearization}, space, scratch));
    if (!isfinite(model->chi2))
        return EQF_OK;
    eqf_tree_model next = *model;
    EQF_TRY(reselect_base_terms(&next, linearization, space, arena));
    bool is_base_current = eqf_hash_tree_model(&next) == eqf_hash_tree_model(model), is_reduction = false;
    eqf_tree_fit_options options = eqf_converged_fit;
    options.linearization = &next_linearization;
    for (size_t step = 0; step < MAX_STEPS; step++) {
        EQF_TRY(eqf_fit_tree_model(&next, &options, space, scratch));
        if (next.cost < model->cost || (!step && is_base_current && isfinite(next.cost))) {
            is_base_current &= !is_reduction && next.chi2 > model->chi2 / 2;
            *model = next, linearization = next_linearization;
        } else if (is_reduction)
            break;
        EQF_TRY(find_reduction(&next, model, linearization, space, arena));
        is_reduction = next.cost < model->cost;
        if (!is_reduction && !is_base_current)
            EQF_TRY(reselect_base_terms(&next, linearization, space, arena));
        is_base_current |= !is_reduction;
        if (eqf_hash_tree_model(&next) == eqf_hash_tree_model(model))
            break;
    }
    return EQF_OK;
}
