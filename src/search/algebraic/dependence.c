#include "search/algebraic/dependence.h"
#include "search/sparse/sparse_regression.h"

enum { DEFAULT_MAX_TERMS = 7, REWEIGHTING_COUNT = 3, SUPPORTS_PER_SIZE = 3 };
/* Above this reduced chi2, a trial relation is not refitted with per-row variances. */
static const double MAX_REDUCED_CHI2 = 3;
/* A column with a lower signal-to-noise power ratio would make any linear combination appear to vanish. */
static const double MIN_COLUMN_SNR = 4;
/* Regularizes the Cholesky factorization at an exact dependence. */
static const double RIDGE = 1e-12;
/* Bound on a relation's noise-to-signal power ratio, as a multiple of the largest such ratio of any field. */
static const double MAX_NOISE_GAIN = 100;
static const double MAX_SCORE_DIFFERENCE = 10, CRITICAL_Z = 4, MAX_VARIANCE_INFLATION = 25;

/* Relations contain no time derivative, and space derivatives only up to order 2. */
static bool is_algebraic(const eqf_term *term, const eqf_variables *variables)
{
    int order = 0;
    for (size_t i = 0; i < term->form_count; i++)
        order = EQF_MAX(order, eqf_get_total_order(term->forms[i].orders));
    return term->e->kind != EQF_NUMBER && !eqf_get_max_orders(term->e, variables).by_axis[0] && order <= 2;
}

static double compute_centered_power(const eqf_relation_columns *c, size_t i)
{
    return EQF_AT(c->gram, i, i) - pow(EQF_AT(c->gram, i, 0), 2) / EQF_AT(c->gram, 0, 0);
}

static eqf_status compute_column_moments(eqf_relation_columns *c, eqf_arena *arena)
{
    size_t count = c->terms.count, varying_field = 0;
    while (varying_field + 1 < c->data->field_count && !(c->data->fields[varying_field].stddev > 0))
        varying_field++;
    /* Weighting a single field gives every row the same variance. */
    eqf_weak_moments moments;
    EQF_TRY(eqf_create_term(&c->terms.terms[count], eqf_symbol(c->data->variables.fields[varying_field], arena),
                            &c->data->variables, arena));
    EQF_NEW(double, weights, count + 1, arena);
    weights[count] = 1;
    EQF_TRY(eqf_compute_term_moments(&moments, c->system, c->terms.terms, weights, count + 1, arena));
    c->gram = eqf_view_submatrix(moments.gram, 0, 0, count, count);
    c->noise = eqf_view_submatrix(moments.noise_gram, 0, 0, count, count);
    for (size_t i = 1; i < count; i++)
        c->is_excluded[i] = !(compute_centered_power(c, i) > MIN_COLUMN_SNR * EQF_AT(c->noise, i, i));
    return EQF_OK;
}

eqf_status eqf_create_relation_columns(eqf_relation_columns *out, eqf_weak_system *system,
                                       const eqf_dictionary *dictionary, double per_term_penalty, eqf_arena *arena)
{
    const eqf_projection *projection = eqf_get_weak_projection(system);
    const eqf_dataset *data = projection->data;
    *out = (eqf_relation_columns){system, data, .row_count = (double)projection->row_count,
                                  .per_term_penalty = per_term_penalty};
    EQF_ALLOC(out->terms.terms, dictionary->count + 2, arena);
    EQF_ALLOC(out->columns, dictionary->count + 1, arena);
    EQF_ALLOC(out->is_excluded, dictionary->count + 1, arena);
    /* Project the full dictionary in one pass over the data; the search for the dynamics reuses these columns. */
    EQF_TRY(eqf_add_weak_columns(out->columns + 1, system, dictionary->terms, dictionary->count));
    EQF_TRY(eqf_create_term(out->terms.terms, eqf_number(1, arena), &data->variables, arena));
    EQF_TRY(eqf_add_weak_columns(out->columns, system, out->terms.terms, out->terms.count = 1));
    for (size_t i = 0; i < dictionary->count; i++)
        if (is_algebraic(&dictionary->terms[i], &data->variables) && eqf_get_weak_column(system, out->columns[i + 1])) {
            out->columns[out->terms.count] = out->columns[i + 1];
            out->terms.terms[out->terms.count++] = dictionary->terms[i];
        }
    for (const eqf_field *field = data->fields; field < data->fields + data->field_count; field++)
        if (field->stddev > 0)
            out->min_reduced_chi2 =
                fmax(out->min_reduced_chi2, pow(field->noise.floor / eqf_get_noise_scale(field), 2));
    return compute_column_moments(out, arena);
}

/* out = gram - noise_factor * noise, restricted to `indices`. */
static void gather_submatrix(eqf_matrix out, eqf_matrix gram, eqf_matrix noise, double noise_factor,
                             const size_t *indices)
{
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < out.column_count; j++)
            EQF_AT(out, i, j) =
                EQF_AT(gram, indices[i], indices[j]) - noise_factor * EQF_AT(noise, indices[i], indices[j]);
}

eqf_status eqf_check_rank_deficiency(bool *may_be_dependent, const eqf_relation_columns *c)
{
    EQF_SCRATCH(scratch);
    size_t count = 0;
    EQF_NEW(size_t, indices, c->terms.count, scratch);
    for (size_t i = 0; i < c->terms.count; i++)
        if (!c->is_excluded[i])
            indices[count++] = i;
    EQF_NEW_MATRIX(signal_gram, count, count, scratch);
    gather_submatrix(signal_gram, c->gram, c->noise, MAX_REDUCED_CHI2, indices);
    *may_be_dependent = !eqf_factorize_cholesky(signal_gram);
    return EQF_OK;
}

/* Column indices, with the pivot last, and their weights. */
typedef struct {
    size_t indices[EQF_MAX_TERMS], count;
    double weights[EQF_MAX_TERMS], reduced_chi2, score;
} trial_relation;

static double compute_quadratic_form(eqf_matrix m, const size_t *indices, const double *weights, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            sum += weights[i] * EQF_AT(m, indices[i], indices[j]) * weights[j];
    return sum;
}

/* Total least squares: solves (gram - reduced_chi2 * noise) weights = 0 in every row except the pivot's. Unlike
 * eqf_fit_weak_weights, it needs no pass over the rows, so it can rank every trial. It also estimates the noise scale,
 * which is overestimated for coarsely sampled data. */
static void fit_homoscedastic(trial_relation *t, const eqf_relation_columns *c)
{
    size_t n = t->count - 1;
    double storage[EQF_MAX_TERMS * EQF_MAX_TERMS];
    eqf_matrix gram = eqf_view_matrix(storage, t->count, t->count), factor = eqf_view_submatrix(gram, 0, 0, n, n);
    t->reduced_chi2 = 0, t->score = INFINITY, t->weights[n] = 1;
    for (int step = 0; step < REWEIGHTING_COUNT; step++) {
        gather_submatrix(gram, c->gram, c->noise, t->reduced_chi2, t->indices);
        if (!eqf_factorize_cholesky(factor))
            return;
        for (size_t i = 0; i < n; i++)
            t->weights[i] = -EQF_AT(gram, n, i);
        eqf_solve_cholesky(factor, t->weights);
        t->reduced_chi2 = compute_quadratic_form(c->gram, t->indices, t->weights, t->count) /
                          compute_quadratic_form(c->noise, t->indices, t->weights, t->count);
    }
    t->score = c->row_count * log(fmax(t->reduced_chi2, c->min_reduced_chi2));
    for (size_t i = 0; i < t->count; i++)
        t->score += c->per_term_penalty + c->terms.terms[t->indices[i]].penalty;
}

/* Moments of all columns under the row variances of trial `t`. These are constant without space derivatives. */
static eqf_status compute_trial_moments(eqf_weak_moments *out, const trial_relation *t, const eqf_relation_columns *c,
                                        eqf_arena *arena)
{
    size_t count = c->terms.count;
    EQF_NEW(double, weights, count + 1, arena);
    for (size_t i = 0; i < t->count; i++)
        weights[t->indices[i]] = t->weights[i];
    if (c->data->axis_count > 1) {
        EQF_NEW(size_t, columns, count + 1, arena);
        for (size_t i = 0; i <= count; i++)
            columns[i] = c->columns[i < count ? i : t->indices[t->count - 1]];
        EQF_TRY(eqf_compute_weak_moments(out, c->system, columns, weights, count + 1, arena));
        out->chi2 = fmax(out->chi2, c->min_reduced_chi2 * c->row_count);
        return EQF_OK;
    }
    *out = (eqf_weak_moments){.gram = c->gram};
    out->chi2 =
        fmax(t->reduced_chi2, c->min_reduced_chi2) * compute_quadratic_form(c->noise, t->indices, t->weights, t->count);
    EQF_ALLOC(out->gradient, count, arena);
    for (size_t j = 0; j < count; j++)
        out->gradient[j] = eqf_dot(eqf_get_row(c->gram, j), weights, count) -
                           t->reduced_chi2 * eqf_dot(eqf_get_row(c->noise, j), weights, count);
    return EQF_OK;
}

/* The row variances average the noise over a patch, but the noise of a nonlinear relation varies within it. Computes
 * the ratio of the sandwich variance to the homoscedastic variance of the score of `term`, whose projection on the
 * support of `t` has `projection_weights`. The ratio is at least 1, and exactly 1 for data with space axes. */
static eqf_status compute_variance_inflation(double *out, const trial_relation *t, size_t term,
                                             const double *projection_weights, const eqf_relation_columns *c)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = c->data;
    const eqf_expr *relation = eqf_number(0, scratch), *variance = relation, *regressor = c->terms.terms[term].e;
    for (size_t i = 0; i < t->count; i++) {
        const eqf_expr *e = c->terms.terms[t->indices[i]].e;
        relation = eqf_add(relation, eqf_scale(t->weights[i], e, scratch), scratch);
        if (i + 1 < t->count)
            regressor = eqf_add(regressor, eqf_scale(-projection_weights[i], e, scratch), scratch);
    }
    *out = 1;
    if (data->axis_count > 1)
        return EQF_OK;
    for (size_t f = 0; f < data->field_count; f++) {
        const char *name = data->variables.fields[f];
        const eqf_expr *noise =
            eqf_mul(eqf_differentiate_expr(relation, name, scratch),
                    eqf_symbol(eqf_format(scratch, EQF_STDDEV_PREFIX "%s", name), scratch), scratch);
        variance = eqf_add(variance, eqf_mul(noise, noise, scratch), scratch);
    }
    if (!eqf_has_variable(variance, &data->variables))
        return EQF_OK;
    const eqf_expr *expressions[] = {eqf_mul(regressor, regressor, scratch), variance};
    double sums[2] = {0}, sandwich_sum = 0, sample_count = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        size_t size = data->runs[r].size;
        EQF_NEW(double, values, 2 * size, scratch);
        EQF_TRY(eqf_evaluate_smoothed_expressions((double *[]){values, values + size},
                                                  eqf_get_weak_smooth_fit(c->system), r, expressions, 2));
        for (size_t i = 0; i < size; i++)
            sums[0] += values[i], sums[1] += values[size + i];
        sandwich_sum += eqf_dot(values, values + size, size), sample_count += (double)size;
    }
    *out = fmax(1, sandwich_sum * sample_count / (sums[0] * sums[1]));
    return EQF_OK;
}

/* Score test for each omitted term: tests for signal in the residual. Comparing reduced chi2 with a longer relation
 * would be biased, since multiplying a relation by a polynomial reweights the noise and can lower chi2 by itself. */
static eqf_status run_score_test(bool *is_complete, const trial_relation *t, const eqf_relation_columns *c)
{
    EQF_SCRATCH(scratch);
    size_t n = t->count - 1;
    double cross_products[EQF_MAX_TERMS], projection_weights[EQF_MAX_TERMS], support_gradient[EQF_MAX_TERMS];
    eqf_weak_moments m;
    EQF_TRY(compute_trial_moments(&m, t, c, scratch));
    EQF_NEW_MATRIX(factor, n, n, scratch);
    gather_submatrix(factor, m.gram, m.gram, 0, t->indices);
    *is_complete = eqf_factorize_cholesky(factor);
    for (size_t j = 0; *is_complete && j < c->terms.count; j++) {
        if (c->is_excluded[j] || j == t->indices[n])
            continue;
        for (size_t i = 0; i < n; i++)
            cross_products[i] = projection_weights[i] = EQF_AT(m.gram, j, t->indices[i]),
            support_gradient[i] = m.gradient[t->indices[i]];
        eqf_solve_cholesky(factor, projection_weights);
        double gradient = m.gradient[j] - eqf_dot(support_gradient, projection_weights, n);
        double squared_norm = EQF_AT(m.gram, j, j) * (1 + RIDGE) - eqf_dot(cross_products, projection_weights, n);
        double limit = (CRITICAL_Z * CRITICAL_Z + c->terms.terms[j].penalty) * m.chi2 / c->row_count * squared_norm;
        double inflation = 1;
        if (gradient * gradient > limit && gradient * gradient <= MAX_VARIANCE_INFLATION * limit)
            EQF_TRY(compute_variance_inflation(&inflation, t, j, projection_weights, c));
        *is_complete = gradient * gradient <= inflation * limit;
    }
    return EQF_OK;
}

/* Excludes functions of only the pivot's fields (sin(u) + u^3/6 approximates u), and, if the pivot is a symbol,
 * every term in only those fields. */
static bool is_admissible_regressor(const eqf_relation_columns *c, size_t term, size_t pivot)
{
    const eqf_variables *variables = &c->data->variables;
    const eqf_expr *e = c->terms.terms[term].e, *target = c->terms.terms[pivot].e;
    bool has_shared_field = false, has_other_field = false;
    if (c->is_excluded[term] || term == pivot)
        return false;
    for (size_t f = 0; f < variables->field_count && (e->kind == EQF_CALL || target->kind == EQF_SYMBOL); f++)
        if (eqf_has_field(e, f, variables))
            *(eqf_has_field(target, f, variables) ? &has_shared_field : &has_other_field) = true;
    return has_other_field || !has_shared_field;
}

/* Tests whether regressing the pivot (the last column of `gram`) on all others leaves a residual at noise level. */
static eqf_status check_pivot_in_span(bool *is_in_span, eqf_matrix gram, const eqf_relation_columns *c, size_t pivot,
                                      eqf_arena *arena)
{
    double max_noise_ratio = 0;
    for (size_t i = 1; i < c->terms.count; i++)
        if (!c->is_excluded[i] && c->terms.terms[i].e->kind == EQF_SYMBOL)
            max_noise_ratio = fmax(max_noise_ratio, EQF_AT(c->noise, i, i) / compute_centered_power(c, i));
    EQF_NEW_MATRIX(signal_gram, gram.row_count, gram.row_count, arena);
    eqf_copy_matrix(signal_gram, gram);
    for (size_t i = 0; i + 1 < gram.row_count; i++)
        EQF_AT(signal_gram, i, i) *= 1 + RIDGE;
    EQF_AT(signal_gram, gram.row_count - 1, gram.row_count - 1) -=
        MAX_NOISE_GAIN * max_noise_ratio * compute_centered_power(c, pivot);
    *is_in_span = !eqf_factorize_cholesky(signal_gram);
    return EQF_OK;
}

static eqf_status generate_trials(trial_relation **trials, size_t *trial_count, const eqf_relation_columns *c,
                                  size_t pivot, bool is_linear, eqf_arena *arena)
{
    size_t count = 0;
    EQF_NEW(size_t, indices, c->terms.count, arena);
    EQF_NEW(double, penalties, c->terms.count, arena);
    for (size_t i = 0; i < c->terms.count; i++)
        if ((!is_linear || !i || c->terms.terms[i].e->kind == EQF_SYMBOL) && is_admissible_regressor(c, i, pivot))
            penalties[count] = c->per_term_penalty + c->terms.terms[i].penalty, indices[count++] = i;
    indices[count] = pivot;
    EQF_NEW_MATRIX(gram, count + 1, count + 1, arena);
    gather_submatrix(gram, c->gram, c->noise, 0, indices);
    bool is_in_span;
    EQF_TRY(check_pivot_in_span(&is_in_span, gram, c, pivot, arena));
    if (!is_in_span)
        return EQF_OK;
    eqf_regression regression;
    eqf_support_list supports = {0};
    EQF_TRY(eqf_create_regression(
        &regression, gram, 0, c->min_reduced_chi2 * EQF_AT(c->noise, pivot, pivot) / c->row_count, penalties, arena));
    regression.max_terms = EQF_MIN(EQF_MAX(DEFAULT_MAX_TERMS, c->data->field_count + 1), EQF_MAX_TERMS - 1);
    regression.max_terms = EQF_MIN(regression.max_terms, (size_t)c->row_count / 2);
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, arena));
    eqf_sort_supports(&supports);
    for (size_t k = 0, rank = 0; k < supports.count; k++) {
        const eqf_support *support = &supports.items[k];
        rank = k && support->count == support[-1].count ? rank + 1 : 0;
        if (!support->count || rank >= SUPPORTS_PER_SIZE)
            continue;
        trial_relation t = {.count = support->count + 1};
        for (size_t i = 0; i < t.count; i++)
            t.indices[i] = i < support->count ? indices[support->columns[i]] : pivot;
        fit_homoscedastic(&t, c);
        if (isfinite(t.score))
            EQF_PUSH(*trials, *trial_count, arena, t);
    }
    return EQF_OK;
}

/* Fits with per-row variances, and computes the covariance of the weights. */
static eqf_status fit_heteroscedastic(eqf_dependence *out, trial_relation t, const eqf_relation_columns *c,
                                      eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t columns[EQF_MAX_TERMS], n = t.count - 1;
    for (size_t i = 0; i < t.count; i++)
        columns[i] = c->columns[t.indices[i]];
    eqf_weak_fit fit;
    EQF_TRY(eqf_fit_weak_weights(&fit, t.weights, c->system, columns, t.count, n, INFINITY, scratch));
    if (!(fit.moments.chi2 <= eqf_compute_chi2_threshold(c->row_count)) || !fit.covariance.data)
        return EQF_OK;
    *out = (eqf_dependence){{.field = EQF_NO_FIELD, .term_count = t.count}, .min_t_statistic = INFINITY};
    out->reduced_chi2 = fmax(fit.moments.chi2 / (c->row_count - (double)n), c->min_reduced_chi2);
    EQF_ALLOC(out->equation.terms, t.count, arena);
    EQF_ALLOC(out->equation.coefficients, t.count, arena);
    EQF_TRY(eqf_create_matrix(&out->covariance, t.count, t.count, arena));
    for (size_t i = 0; i < n; i++)
        eqf_add_scaled(&EQF_AT(out->covariance, i + 1, 1), out->reduced_chi2, eqf_get_row(fit.covariance, i), n);
    for (size_t i = 0; i < t.count; i++) {
        size_t k = (i + 1) % t.count;
        out->equation.terms[k] = c->terms.terms[t.indices[i]];
        out->equation.coefficients[k] = t.weights[i];
        out->complexity_penalty += c->per_term_penalty + out->equation.terms[k].penalty;
        if (k && out->equation.terms[k].e->kind != EQF_NUMBER)
            out->min_t_statistic = fmin(out->min_t_statistic, fabs(t.weights[i]) / sqrt(EQF_AT(out->covariance, k, k)));
    }
    return EQF_OK;
}

eqf_status eqf_find_dependence(eqf_dependence *out, const eqf_relation_columns *c, size_t pivot, bool is_linear,
                               eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    trial_relation *trials = NULL;
    const trial_relation *best = NULL, *alternative = NULL;
    size_t count = 0;
    *out = (eqf_dependence){0};
    EQF_TRY(generate_trials(&trials, &count, c, pivot, is_linear, scratch));
    /* Trials are sorted by size; stop at the smallest size that passes the score test. */
    for (const trial_relation *t = trials; t && t < trials + count && (!best || t->count == best->count); t++) {
        bool is_complete = false;
        if (t->reduced_chi2 < MAX_REDUCED_CHI2)
            EQF_TRY(run_score_test(&is_complete, t, c));
        if (is_complete) {
            bool is_better = !best || t->score < best->score;
            alternative = is_better ? best : !alternative || t->score < alternative->score ? t : alternative;
            best = is_better ? t : best;
        }
    }
    if (!best)
        return EQF_OK;
    alternative = alternative && alternative->score < best->score + MAX_SCORE_DIFFERENCE ? alternative : NULL;
    EQF_TRY(fit_heteroscedastic(out, *best, c, arena));
    for (size_t i = 0; alternative && i < alternative->count; i++) {
        const eqf_expr *summand = eqf_scale(alternative->weights[i], c->terms.terms[alternative->indices[i]].e, arena);
        out->alternative = i ? eqf_add(out->alternative, summand, arena) : summand;
        out->score_difference = alternative->score - best->score;
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_change_pivot(eqf_dependence *d, size_t term, eqf_arena *arena)
{
    /* The new coefficients are c[i] / c[term]; the old and new pivots swap indices. */
    eqf_candidate_equation *equation = &d->equation;
    double scale = 1 / equation->coefficients[term];
    EQF_NEW_MATRIX(jacobian, equation->term_count, equation->term_count, arena);
    eqf_term pivot = equation->terms[term];
    equation->terms[term] = equation->terms[0], equation->terms[0] = pivot;
    equation->coefficients[term] = 1;
    for (size_t i = 1; i < equation->term_count; i++) {
        equation->coefficients[i] *= scale;
        EQF_AT(jacobian, i, i) = scale;
        EQF_AT(jacobian, i, term) = -equation->coefficients[i] * scale;
    }
    d->alternative = d->alternative ? eqf_scale(scale, d->alternative, arena) : NULL;
    return eqf_transform_covariance(d->covariance, jacobian, d->covariance, arena);
}
