/* Local search: adds, drops and swaps terms on the linearized likelihood. */
#include "selection/evidence.h"
#include "selection/model_selector.h"

enum { MAX_ROUNDS = 12, MAX_FITS_PER_ROUND = 4, MAX_COLUMNS = 2500 };
/* A round is skipped if its Gram matrix needs more multiplications (a few seconds). */
static const double MAX_GRAM_FLOPS = 1e11;

typedef struct {
    eqf_candidate_set *set;
    const eqf_candidate *center;
    eqf_jacobian_columns jacobian_columns; /* the center's parameters, then each equation's extra terms */
    size_t *column_offsets;                /* [equation_count + 1]: column offset of each equation's extra terms */
    eqf_normal_equations normal;
    eqf_candidate_list neighbors; /* unfitted; their scores are predicted from the linearization */
    eqf_arena *arena;
} neighborhood;

static eqf_status build_jacobian_columns(neighborhood *n, const eqf_dictionary *dictionary)
{
    const eqf_candidate *center = n->center;
    eqf_jacobian_columns *d = &n->jacobian_columns;
    EQF_TRY(eqf_build_parameter_columns(d, center, &n->set->likelihood.data->variables, n->arena));
    EQF_ALLOC(n->column_offsets, center->equation_count + 1, n->arena);
    for (size_t e = 0; e < center->equation_count; e++) {
        const eqf_candidate_equation *equation = &center->equations[e];
        n->column_offsets[e] = d->column_count;
        for (size_t i = 0; i < dictionary->count && !equation->has_fixed_structure; i++) {
            const eqf_term *term = &dictionary->terms[i];
            if (!eqf_has_term(equation, term->e) && !eqf_is_known_term(equation, term))
                EQF_PUSH(d->items, d->count, n->arena, (eqf_jacobian_column){d->column_count++, e, *term});
        }
    }
    n->column_offsets[center->equation_count] = d->column_count;
    return EQF_OK;
}

/* Regression on one equation's current and extra terms, in that order, with all other parameters unpenalized. */
static eqf_status build_regression(eqf_regression *out, eqf_term **terms, size_t **term_columns, const neighborhood *n,
                                   size_t e, size_t offset)
{
    const eqf_candidate_equation *equation = &n->center->equations[e];
    size_t parameter_count = eqf_count_candidate_parameters(n->center),
           extra_term_count = n->column_offsets[e + 1] - n->column_offsets[e];
    size_t count = equation->term_count + extra_term_count, target = extra_term_count + parameter_count, index = 0;
    EQF_NEW(size_t, permutation, target, n->arena);
    EQF_NEW(double, penalties, count, n->arena);
    EQF_ALLOC(*terms, count, n->arena);
    *term_columns = permutation;
    for (; index < count; index++) {
        permutation[index] =
            index < equation->term_count ? offset + index : n->column_offsets[e] + index - equation->term_count;
        (*terms)[index] =
            index < equation->term_count
                ? equation->terms[index]
                : n->jacobian_columns
                      .items[n->jacobian_columns.count - n->jacobian_columns.column_count + permutation[index]]
                      .term;
        penalties[index] = n->set->options->per_term_penalty + (*terms)[index].penalty;
    }
    for (size_t i = 0; i < parameter_count; i++)
        if (i < offset || i >= offset + equation->term_count)
            permutation[index++] = i;
    /* target = residual + contribution of the equation's current terms */
    EQF_NEW_MATRIX(gram, target + 1, target + 1, n->arena);
    EQF_AT(gram, target, target) = n->normal.fit.chi2;
    for (size_t i = 0; i < target; i++) {
        for (size_t j = 0; j < target; j++)
            EQF_AT(gram, i, j) = EQF_AT(n->normal.gram, permutation[i], permutation[j]);
        double gradient = n->normal.gradient[permutation[i]];
        EQF_AT(gram, i, target) = EQF_AT(gram, target, i) =
            gradient + eqf_dot(eqf_get_row(gram, i), equation->coefficients, equation->term_count);
        if (i < equation->term_count)
            EQF_AT(gram, target, target) += equation->coefficients[i] * (gradient + EQF_AT(gram, i, target));
    }
    EQF_TRY(eqf_create_regression(out, gram, target - count, fmax(n->normal.fit.chi2 / n->normal.fit.row_count, 1),
                                  penalties, n->arena));
    out->max_terms = EQF_MIN(n->set->options->max_terms, equation->term_count + 3);
    return EQF_OK;
}

static double get_unpenalized_cost(const eqf_support *support, const eqf_regression *regression)
{
    double residual = support->cost;
    for (size_t i = 0; i < support->count; i++)
        residual -= regression->penalties[support->columns[i]];
    return residual;
}

/* The column of the normal equations for each parameter of `neighbor`, whose equation e has the terms of `support`. */
static eqf_status list_neighbor_columns(size_t **out, const neighborhood *n, const eqf_candidate *neighbor, size_t e,
                                        eqf_support support, const size_t *term_columns)
{
    const eqf_candidate *center = n->center;
    size_t count = 0, offset = 0;
    EQF_ALLOC(*out, eqf_count_candidate_parameters(neighbor), n->arena);
    for (size_t k = 0; k < center->equation_count; offset += center->equations[k++].term_count)
        for (size_t i = 0; i < neighbor->equations[k].term_count; i++)
            (*out)[count++] = k == e ? term_columns[support.columns[i]] : offset + i;
    for (size_t i = 0; i < neighbor->named_parameter_count; i++)
        (*out)[count++] = offset + eqf_find_parameter(center->named_parameters, center->named_parameter_count,
                                                      neighbor->named_parameters[i].name);
    return EQF_OK;
}

/* In the weak form, whether added terms that lower chi2 by cost_reduction may only fit equation e's quadrature error.
 */
static bool is_negligible_gain(const neighborhood *n, size_t e, size_t offset, double cost_reduction)
{
    const eqf_candidate_equation *equation = &n->center->equations[e];
    eqf_fit_statistics fit = n->normal.fit;
    fit.null_chi2 = 0;
    for (size_t i = 0; i < equation->term_count; i++)
        fit.null_chi2 += equation->coefficients[i] * eqf_dot(&EQF_AT(n->normal.gram, offset + i, offset),
                                                             equation->coefficients, equation->term_count);
    return n->set->likelihood.data->axis_count > 1 && cost_reduction > EQF_MAX_SCORE_DIFFERENCE &&
           !eqf_is_significant(cost_reduction, &fit);
}

static eqf_status add_neighbor(neighborhood *n, size_t e, eqf_support support, double cost_reduction,
                               const eqf_term *terms, const size_t *term_columns, const eqf_regression *regression)
{
    const eqf_fit_statistics *fit = &n->normal.fit;
    const eqf_candidate *center = n->center;
    double chi2 = fmax(fit->chi2 - cost_reduction * fmax(fit->chi2 / fit->row_count, 1), 1e-4 * fit->chi2);
    eqf_candidate next;
    EQF_TRY(eqf_copy_candidate(&next, center, false, n->arena));
    eqf_candidate_equation *equation = &next.equations[e];
    EQF_TRY(eqf_set_equation_terms(equation, terms, support, regression, n->arena));
    for (size_t i = 0; i < equation->term_count; i++)
        if (eqf_violates_sign_bound(equation->coefficients[i], equation->terms[i].e, &n->set->options->bounds))
            return EQF_OK;
    eqf_remove_unused_parameters(&next);
    next.fit = center->fit;
    next.fit.deviance += n->set->likelihood.depends_on_linearization /* its prediction is then its score */
                             ? eqf_compute_row_deviance(&(eqf_fit_statistics){chi2, .row_count = fit->row_count}) -
                                   eqf_compute_row_deviance(fit)
                             : eqf_compute_screening_cost(chi2, fit) - eqf_compute_screening_cost(fit->chi2, fit);
    if (next.fit.deviance > center->score + EQF_MAX_SCORE_DIFFERENCE)
        return EQF_OK;
    size_t *columns;
    EQF_TRY(list_neighbor_columns(&columns, n, &next, e, support, term_columns));
    EQF_TRY(eqf_compute_candidate_penalty(&next.score, &next, n->normal.gram, columns, fit,
                                          &n->set->likelihood.data->variables));
    next.score += next.fit.deviance;
    if (next.score < center->score + EQF_MAX_SCORE_DIFFERENCE && !eqf_find_candidate(n->set, &next))
        EQF_PUSH(n->neighbors.items, n->neighbors.count, n->arena, next);
    return EQF_OK;
}

static eqf_status search_equation(neighborhood *n, size_t e, size_t offset)
{
    eqf_regression regression;
    eqf_term *terms;
    size_t *term_columns;
    eqf_support_list proposed = {0};
    eqf_support current_support = {0};
    if (n->center->equations[e].has_fixed_structure || n->center->equations[e].term_count > EQF_MAX_TERMS - 3)
        return EQF_OK;
    EQF_TRY(build_regression(&regression, &terms, &term_columns, n, e, offset));
    while (current_support.count < n->center->equations[e].term_count)
        current_support = eqf_add_support_column(current_support, current_support.count);
    eqf_fit_support(&current_support, NULL, &regression);
    EQF_TRY(n->set->options->support_selector->propose_supports(&proposed, &regression, n->arena));
    for (size_t i = 0; i < current_support.count; i++)
        EQF_TRY(eqf_propose_support(&proposed, eqf_remove_support_column(current_support, i), &regression, n->arena));
    double residual = isfinite(current_support.cost) ? get_unpenalized_cost(&current_support, &regression)
                                                     : fmin(n->normal.fit.chi2, n->normal.fit.row_count);
    for (size_t i = 0; i < proposed.count; i++) {
        double cost_reduction = residual - get_unpenalized_cost(&proposed.items[i], &regression);
        if (proposed.items[i].count <= current_support.count || !is_negligible_gain(n, e, offset, cost_reduction))
            EQF_TRY(add_neighbor(n, e, proposed.items[i], cost_reduction, terms, term_columns, &regression));
    }
    return EQF_OK;
}

/* A neighbor whose score at the center's linearization is not below the center's is stored unfitted, as an alternative.
 */
static eqf_status add_with_predicted_score(const neighborhood *n, const eqf_candidate *next)
{
    eqf_candidate_set *set = n->set;
    const eqf_candidate *center = n->center;
    if (next->score >= center->score) {
        EQF_NEW(eqf_candidate, alternative, 1, set->arena);
        EQF_TRY(eqf_copy_candidate(alternative, next, true, set->arena));
        alternative->fit = next->fit, alternative->score = next->score;
        EQF_PUSH(set->items, set->count, set->arena, alternative);
        return EQF_OK;
    }
    return eqf_add_candidate(NULL, set, next, center);
}

static void remove_unfitted_candidates(eqf_candidate_set *set)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i]->covariance.data)
            set->items[kept_count++] = set->items[i];
    set->count = kept_count;
}

static eqf_status run_search_round(eqf_model_selector *selector, eqf_candidate_set *set,
                                   const eqf_dictionary *dictionary, const char *method)
{
    EQF_SCRATCH(scratch);
    neighborhood n = {set, set->best, .arena = scratch};
    EQF_TRY(build_jacobian_columns(&n, dictionary));
    double column_count = (double)n.jacobian_columns.column_count;
    if (column_count > MAX_COLUMNS || column_count * column_count * n.center->fit.row_count > MAX_GRAM_FLOPS)
        return EQF_OK;
    eqf_status status = set->likelihood.linearize(&n.normal, &set->likelihood, n.center, &n.jacobian_columns, scratch);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? EQF_OK : status;
    for (size_t e = 0, offset = 0; e < n.center->equation_count; offset += n.center->equations[e++].term_count)
        EQF_TRY(search_equation(&n, e, offset));
    eqf_sort_candidates(&n.neighbors);
    for (size_t i = 0, fit_count = 0; i < n.neighbors.count && fit_count < MAX_FITS_PER_ROUND && set->best == n.center;
         i++) {
        eqf_candidate *next = &n.neighbors.items[i];
        if ((set == &selector->fixed_state || eqf_should_stop_refining(selector)) && next->score > n.center->score)
            break;
        if (eqf_is_submodel(n.center, next) && next->score > n.center->score + EQF_MAX_SUPERSET_SCORE_DIFFERENCE)
            continue;
        next->method = next->score < n.center->score ? method : n.center->method;
        EQF_TRY(set->likelihood.depends_on_linearization ? add_with_predicted_score(&n, next)
                                                         : eqf_add_candidate(NULL, set, next, n.center));
        fit_count++;
    }
    if (set->best != n.center) /* their scores refer to the previous center */
        remove_unfitted_candidates(set);
    return EQF_OK;
}

eqf_status eqf_run_local_search_in_set(eqf_model_selector *selector, eqf_candidate_set *set,
                                       const eqf_dictionary *dictionary, const char *method)
{
    const eqf_candidate *previous_best = NULL;
    for (int round = 0; round < MAX_ROUNDS && set->best != previous_best && selector->config.search.hyperparameter == 0;
         round++) {
        previous_best = set->best;
        if (!eqf_report_progress(selector->config.progress, "refining", -1) || eqf_should_stop_refining(selector))
            break;
        EQF_TRY(run_search_round(selector, set, dictionary, method));
        if (!set->best->fit.is_usable &&
            round + 1 >= (int)set->best->equation_count) /* no usable fit after one round per equation */
            break;
    }
    return EQF_OK;
}
