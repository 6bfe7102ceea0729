#include "selection/screening.h"
#include "base/thresholds.h"
#include "selection/screening_cost.h"

enum { MAX_ROUNDS = 4, MAX_FITS_PER_SIZE = 4, MAX_NAMED_PARAMETERS = 32 };

typedef struct {
    eqf_support support;
    double weights[EQF_MAX_TERMS + MAX_NAMED_PARAMETERS + 2], score;
    eqf_fit_statistics fit;
    double deviance_tolerance;
} trial;

/* Column order: the terms, the derivatives of the known part by its parameters, the known part, the left-hand side. */
typedef struct {
    eqf_weak_system *system;
    const eqf_search_options *options;
    eqf_term *terms;
    size_t *columns, term_count, free_count, fixed_count, row_count;
    double signal_chi2;           /* of the left-hand side */
    double *penalties, *variance; /* row variances under the best trial */
    trial *trials;
    size_t trial_count, best_index;
    eqf_arena *arena;
} screening_context;

static eqf_status build_columns(screening_context *s, const eqf_candidate *model_template, size_t equation_index,
                                const eqf_dictionary *dictionary)
{
    const eqf_variables *variables = &eqf_get_weak_projection(s->system)->data->variables;
    eqf_candidate_equation equation = model_template->equations[equation_index];
    eqf_candidate single_equation = {&equation, model_template->named_parameters, 1,
                                     .named_parameter_count = model_template->named_parameter_count};
    eqf_jacobian_columns jacobian_columns;
    equation.term_count = 0;
    EQF_TRY(eqf_build_parameter_columns(&jacobian_columns, &single_equation, variables, s->arena));
    if (jacobian_columns.count > MAX_NAMED_PARAMETERS)
        return EQF_FAIL(EQF_BAD_INPUT, "an equation has %zu constants, above the limit of %d", jacobian_columns.count,
                        MAX_NAMED_PARAMETERS);
    eqf_candidate_equation residual;
    EQF_TRY(eqf_build_residual_equation(&residual, &equation, model_template, variables, s->arena));
    size_t count = 0, kept_count = 0;
    EQF_ALLOC(s->terms, dictionary->count + jacobian_columns.count + 2, s->arena);
    for (size_t i = 0; i < dictionary->count; i++)
        if (!eqf_is_known_term(&equation, &dictionary->terms[i]))
            s->terms[count++] = dictionary->terms[i];
    size_t dictionary_term_count = count;
    for (size_t i = 0; i < jacobian_columns.count; i++)
        s->terms[count++] = jacobian_columns.items[i].term;
    for (size_t i = 0; i < residual.term_count; i++)
        s->terms[count++] = residual.terms[i];
    EQF_ALLOC(s->columns, count, s->arena);
    EQF_ALLOC(s->penalties, count, s->arena);
    EQF_TRY(eqf_add_weak_columns(s->columns, s->system, s->terms, count));
    for (size_t i = 0; i < count; i++)
        if (eqf_get_weak_column(s->system, s->columns[i])) {
            s->penalties[kept_count] = s->options->per_term_penalty + s->terms[i].penalty;
            s->terms[kept_count] = s->terms[i], s->columns[kept_count++] = s->columns[i];
        } else if (i >= dictionary_term_count)
            return EQF_FAIL(EQF_NUMERICAL, "term %s is not finite on the dataset",
                            eqf_print_expr(s->terms[i].e, 4, s->arena));
    s->free_count = jacobian_columns.count;
    s->fixed_count = count - dictionary_term_count;
    s->term_count = kept_count - s->fixed_count;
    return EQF_OK;
}

static void score_trial(trial *t, const screening_context *s, const eqf_weak_fit *fit)
{
    t->fit =
        eqf_compute_weak_fit_statistics(&fit->moments, s->row_count, t->support.count + s->free_count, s->signal_chi2);
    t->fit.deviance = eqf_compute_weak_screening_cost(&t->fit);
    t->score = isfinite(t->fit.deviance) ? t->fit.deviance : INFINITY;
    double reduced_chi2 = fmax(t->fit.chi2 / t->fit.row_count, 1);
    for (size_t i = 0; i < t->support.count; i++) {
        size_t column = t->support.columns[i];
        double wald = fit->covariance.data ? pow(t->weights[i], 2) / (EQF_AT(fit->covariance, i, i) * reduced_chi2) : 0;
        bool is_admissible = eqf_is_significant(wald, &t->fit) &&
                             !eqf_violates_sign_bound(t->weights[i], s->terms[column].e, &s->options->bounds);
        t->score += s->penalties[column] + (is_admissible ? 0 : EQF_INSIGNIFICANT_TERM_PENALTY);
    }
}

/* The system columns that the trial's weights multiply. Returns their count. */
static size_t list_trial_columns(size_t *out, const trial *t, const screening_context *s)
{
    size_t term_count = t->support.count;
    for (size_t i = 0; i < term_count + s->fixed_count; i++)
        out[i] = s->columns[i < term_count ? t->support.columns[i] : s->term_count + i - term_count];
    return term_count + s->fixed_count;
}

static eqf_status evaluate_support(screening_context *s, eqf_support support, const eqf_regression *regression)
{
    for (size_t i = 0; i < s->trial_count; i++)
        if (eqf_is_same_support(&s->trials[i].support, &support))
            return EQF_OK;
    EQF_SCRATCH(scratch);
    trial t = {.support = support};
    if (regression)
        eqf_fit_support(&t.support, t.weights, regression);
    size_t columns[EQF_COUNT(t.weights)], count = list_trial_columns(columns, &t, s),
                                          free_count = support.count + s->free_count;
    for (size_t i = free_count; i < count; i++)
        t.weights[i] = i + 1 < count ? 1 : -1;
    const trial *best = s->trial_count ? &s->trials[s->best_index] : NULL;
    double reference_chi2 =
        fmin(eqf_compute_chi2_threshold((double)s->row_count), best ? best->fit.chi2 + 30 : INFINITY);
    eqf_weak_fit fit;
    EQF_TRY(eqf_fit_weak_weights(&fit, t.weights, s->system, columns, count, free_count, reference_chi2, scratch));
    score_trial(&t, s, &fit);
    if (!best || t.score < best->score) {
        s->best_index = s->trial_count;
        memcpy(s->variance, fit.moments.variance, s->row_count * sizeof *s->variance);
    }
    EQF_PUSH(s->trials, s->trial_count, s->arena, t);
    return EQF_OK;
}

/* Least squares attenuates the coefficient of a noisy column, so supports are proposed under several weightings. */
typedef enum { ALL_ROWS, SIGNAL_ROWS, NOISE_CORRECTED } weighting_mode;

/* Inflates the variance of rows in which every field has a low SNR: they contain only column noise, which masks noisy
 * terms. */
static eqf_status downweight_noise_rows(double **variance, const screening_context *s, eqf_arena *arena)
{
    const double half_weight_snr = 6; /* row^2 / noise variance at which a row has weight 0.5 */
    const eqf_dataset *data = eqf_get_weak_projection(s->system)->data;
    EQF_NEW(double, snr, s->row_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        eqf_term field;
        size_t column;
        EQF_TRY(eqf_create_term(&field, eqf_symbol(data->variables.fields[f], arena), &data->variables, arena));
        EQF_TRY(eqf_add_weak_columns(&column, s->system, &field, 1));
        const double *values = eqf_get_weak_column(s->system, column),
                     noise_precision = pow(eqf_get_noise_scale(&data->fields[f]), -2);
        for (size_t r = 0; values && r < s->row_count; r++)
            snr[r] = fmax(snr[r], values[r] * values[r] * noise_precision);
    }
    for (size_t r = 0; r < s->row_count; r++) {
        double inverse_snr = half_weight_snr / (snr[r] + 1e-6);
        snr[r] = s->variance[r] * (1 + inverse_snr * inverse_snr * inverse_snr);
    }
    *variance = snr;
    return EQF_OK;
}

static eqf_status build_weighted_regression(eqf_regression *out, const screening_context *s, weighting_mode mode,
                                            eqf_arena *arena)
{
    size_t count = s->term_count + s->fixed_count, target = s->term_count + s->free_count;
    EQF_NEW_MATRIX(gram, count, count, arena);
    double *variances = s->variance;
    if (mode == SIGNAL_ROWS)
        EQF_TRY(downweight_noise_rows(&variances, s, arena));
    EQF_TRY(eqf_compute_weak_gram(gram, s->system, s->columns, variances, mode == NOISE_CORRECTED ? 0.85 : 0));
    if (target + 1 < count) { /* target = left-hand side - known part */
        for (size_t j = 0; j < count; j++)
            EQF_AT(gram, target, j) = EQF_AT(gram, target + 1, j) - EQF_AT(gram, target, j);
        for (size_t i = 0; i < count; i++)
            EQF_AT(gram, i, target) = EQF_AT(gram, i, target + 1) - EQF_AT(gram, i, target);
    }
    /* With an empty support, the reduced chi2 does not estimate the noise variance. */
    const trial *best = &s->trials[s->best_index];
    double variance = best->support.count ? fmax(best->fit.chi2 / (double)s->row_count, 1) : 1;
    EQF_TRY(eqf_create_regression(out, eqf_view_submatrix(gram, 0, 0, target + 1, target + 1), s->free_count, variance,
                                  s->penalties, arena));
    out->max_terms = EQF_MIN(s->options->max_terms, s->row_count - 1);
    out->hyperparameter = s->options->hyperparameter;
    return EQF_OK;
}

/* Backward elimination under the errors-in-variables score, at one pass over the rows for each support. */
static eqf_status prune_support(screening_context *s, eqf_support support, const eqf_regression *regression)
{
    for (size_t previous_best = SIZE_MAX; previous_best != s->best_index; support = s->trials[s->best_index].support) {
        previous_best = s->best_index;
        for (size_t i = 0; i < support.count; i++)
            EQF_TRY(evaluate_support(s, eqf_remove_support_column(support, i), regression));
    }
    return EQF_OK;
}

/* Path supports often contain the true one plus a few terms. They are too many for prune_support, so this backward
 * elimination uses the least-squares cost, which needs only the Gram matrix. */
static eqf_support eliminate_columns(eqf_support support, const eqf_regression *regression)
{
    for (eqf_support best = support;; support = best) {
        for (size_t i = 0; i < support.count; i++) {
            eqf_support smaller = eqf_remove_support_column(support, i);
            eqf_fit_support(&smaller, NULL, regression);
            best = smaller.cost < best.cost ? smaller : best;
        }
        if (best.count == support.count)
            return best;
    }
}

/* On single-wavelength data, a term and its second derivative are collinear up to noise, and the noisier one is never
 * proposed. Each term is therefore swapped with the most correlated term of another spatial order. */
static eqf_status swap_derivative_orders(screening_context *s, const eqf_regression *regression)
{
    const double min_correlation = 0.8;
    eqf_support best = s->trials[s->best_index].support;
    for (size_t i = 0; i < best.count; i++) {
        size_t column = best.columns[i], nearest = column;
        double max_correlation = min_correlation;
        for (size_t j = 0; j < s->term_count; j++) {
            bool is_selected = false;
            for (size_t k = 0; k < best.count; k++)
                is_selected |= best.columns[k] == j;
            if (!is_selected &&
                eqf_get_spatial_order(s->terms[j].forms->orders) !=
                    eqf_get_spatial_order(s->terms[column].forms->orders) &&
                fabs(EQF_AT(regression->gram, column, j)) > max_correlation)
                max_correlation = fabs(EQF_AT(regression->gram, column, j)), nearest = j;
        }
        if (nearest != column)
            EQF_TRY(
                evaluate_support(s, eqf_add_support_column(eqf_remove_support_column(best, i), nearest), regression));
    }
    return EQF_OK;
}

static eqf_status run_screening_round(screening_context *s, weighting_mode mode)
{
    EQF_SCRATCH(scratch);
    eqf_regression regression;
    eqf_support_list proposed = {0};
    EQF_TRY(build_weighted_regression(&regression, s, mode, scratch));
    EQF_TRY(s->options->support_selector->propose_supports(&proposed, &regression, scratch));
    bool is_automatic = s->options->hyperparameter == 0;
    for (size_t i = 0, count = proposed.count;
         is_automatic && s->options->support_selector->is_path_method && i < count; i++)
        EQF_TRY(
            eqf_propose_support(&proposed, eliminate_columns(proposed.items[i], &regression), &regression, scratch));
    eqf_sort_supports(&proposed);
    for (size_t i = 0, rank = 0; i < proposed.count; i++) {
        const trial *best = &s->trials[s->best_index];
        const eqf_support *support = &proposed.items[i];
        rank = i && support->count == support[-1].count ? rank + 1 : 0;
        /* For sizes far from the best, only the top support is fitted, for the Pareto front. */
        size_t extra_term_count = support->count - EQF_MIN(support->count, best->support.count);
        if (best->fit.is_noise_like && extra_term_count > 2)
            break;
        bool is_dominated = support->cost > 1.5 * (support - rank)->cost + 30 ||
                            (rank && best->fit.is_noise_like && extra_term_count > 1);
        if (rank < MAX_FITS_PER_SIZE && !is_dominated)
            EQF_TRY(evaluate_support(s, *support, &regression));
    }
    if (is_automatic)
        EQF_TRY(prune_support(s, s->trials[s->best_index].support, &regression));
    return mode == SIGNAL_ROWS && s->trials[s->best_index].fit.is_noise_like ? swap_derivative_orders(s, &regression)
                                                                             : EQF_OK;
}

/* The chi2 difference of two valid equations has sampling variance 4 sum(1 - correlation^2) over the rows. */
static eqf_status compute_deviance_tolerance(const screening_context *s, trial *t)
{
    EQF_SCRATCH(scratch);

    const trial *pair[] = {&s->trials[s->best_index], t};
    if (t == pair[0] || !t->fit.is_noise_like || t->support.count > pair[0]->support.count ||
        t->score > pair[0]->score + 2 * EQF_MIN_Z_SCORE * sqrt((double)s->row_count))
        return EQF_OK;
    size_t columns[2 * EQF_COUNT(t->weights)], count = 0;
    double weights[3][2 * EQF_COUNT(t->weights)] = {0}, independent_row_count = 0;
    for (size_t k = 0; k < 2; k++) {
        size_t column_count = list_trial_columns(columns + count, pair[k], s);
        for (size_t i = 0; i < column_count; i++, count++)
            weights[2][count] = weights[k][count] = pair[k]->weights[i];
    }
    eqf_weak_moments moments[3];
    for (size_t k = 0; k < 3; k++)
        EQF_TRY(eqf_compute_weak_moments(&moments[k], s->system, columns, weights[k], count, scratch));
    for (size_t r = 0; r < s->row_count; r++) {
        double a = moments[0].variance[r], b = moments[1].variance[r],
               covariance = (moments[2].variance[r] - a - b) / 2;
        independent_row_count += fmax(1 - covariance * covariance / (a * b), 0);
    }
    /* The score thresholds already cover up to 4 independent rows. */
    t->deviance_tolerance = independent_row_count > 4 ? EQF_MIN_Z_SCORE * 2 * sqrt(independent_row_count) : 0;
    return EQF_OK;
}

/* Among the trials within deviance_tolerance of the best, selects the one with the lowest penalty. */
static eqf_status select_simplest_trial(screening_context *s)
{
    trial *best = &s->trials[s->best_index], *simplest = best;
    for (trial *t = s->trials; t < s->trials + s->trial_count; t++) {
        EQF_TRY(compute_deviance_tolerance(s, t));
        if (t->score - t->deviance_tolerance < best->score &&
            t->score - t->fit.deviance < simplest->score - simplest->fit.deviance - 1)
            simplest = t;
    }
    if (simplest != best) {
        best->deviance_tolerance = simplest->deviance_tolerance, simplest->deviance_tolerance = 0;
        s->best_index = (size_t)(simplest - s->trials);
    }
    return EQF_OK;
}

static eqf_status rank_trials(eqf_candidate_list *out, const screening_context *s,
                              const eqf_candidate_equation *template_equation, eqf_arena *arena)
{
    EQF_ALLOC(out->items, out->count = s->trial_count, arena);
    for (size_t k = 0; k < s->trial_count; k++) {
        const trial *t = &s->trials[k];
        eqf_candidate_equation *equation;
        EQF_CLONE(equation, template_equation, 1, arena);
        EQF_TRY(eqf_set_equation_terms(equation, s->terms, t->support, NULL, arena));
        memcpy(equation->coefficients, t->weights, t->support.count * sizeof *t->weights);
        out->items[k] = (eqf_candidate){equation, .equation_count = 1, .fit = t->fit, .score = t->score,
                                        .deviance_tolerance = t->deviance_tolerance};
    }
    eqf_candidate selected = out->items[s->best_index];
    out->items[s->best_index] = out->items[0], out->items[0] = selected;
    eqf_sort_candidates(&(eqf_candidate_list){out->items + 1, out->count - 1});
    return EQF_OK;
}

eqf_status eqf_screen_equation(eqf_candidate_list *out, eqf_weak_system *system, const eqf_candidate *model_template,
                               size_t equation_index, const eqf_dictionary *dictionary,
                               const eqf_search_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    screening_context s = {system, options, .row_count = eqf_get_weak_projection(system)->row_count, .arena = scratch};
    const eqf_candidate_equation *equation = &model_template->equations[equation_index];
    if (equation->has_fixed_structure)
        dictionary = equation->dictionary;
    EQF_TRY(build_columns(&s, model_template, equation_index, dictionary ? dictionary : &(eqf_dictionary){0}));
    EQF_ALLOC(s.variance, s.row_count, scratch);
    eqf_weak_moments lhs_moments;
    EQF_TRY(eqf_compute_weak_moments(&lhs_moments, system, &s.columns[s.term_count + s.fixed_count - 1], &(double){1},
                                     1, scratch));
    s.signal_chi2 = lhs_moments.chi2;
    EQF_TRY(evaluate_support(&s, (eqf_support){0}, NULL));
    if (options->hyperparameter > 0 && s.term_count) /* a user-specified hyperparameter excludes the empty support */
        s.trials[0].score += EQF_INSIGNIFICANT_TERM_PENALTY * EQF_MAX_TERMS;
    for (size_t round = 0, previous_best = SIZE_MAX;
         round < MAX_ROUNDS && (previous_best != s.best_index || round < 2) && s.term_count; round++) {
        previous_best = s.best_index;
        EQF_TRY(run_screening_round(&s, round % 2 == 0 && options->hyperparameter == 0 ? SIGNAL_ROWS : ALL_ROWS));
    }
    if (!s.trials[s.best_index].fit.is_noise_like && s.trials[s.best_index].fit.chi2 < 5 * (double)s.row_count &&
        s.term_count && options->hyperparameter == 0)
        EQF_TRY(run_screening_round(&s, NOISE_CORRECTED));
    if (eqf_get_weak_projection(system)->data->axis_count > 1)
        EQF_TRY(select_simplest_trial(&s));
    return rank_trials(out, &s, &model_template->equations[equation_index], arena);
}
