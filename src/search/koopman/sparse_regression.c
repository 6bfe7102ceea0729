/* Builds candidates from estimated time derivatives and submits them to the model selector. */
#include "search/koopman/lifting.h"
#include "selection/backward_elimination.h"
#include "search/sparse/sparse_regression.h"

/* The error of the time derivatives is mostly systematic truncation error, so the effective row count is small and
 * unknown. Each of these values gives one candidate, from the sparsest to the densest. */
static const double EFFECTIVE_ROWS[] = {12, 40, 150};
/* Above MAX_LOCAL_SEARCH_TERMS, summed over the equations, the local search would take minutes. */
enum { MAX_LOCAL_SEARCH_TERMS = 1200, MAX_DENSE_PARAMETERS = 100 };
enum { MAX_ELIMINATION_ROUNDS = 8, DEFAULT_PAIR_COUNT = 192, PAIRS_PER_FIELD = 16 };
/* A dense candidate has the terms up to the code length of a quadratic, of a cubic, or all terms. Backward elimination
 * can then discriminate terms that the time derivatives cannot. */
static const double MAX_DENSE_DEGREES[] = {2, 3, INFINITY};
/* Relative noise level far below that of most data, so that the residuals alone determine the standard errors. */
static const double NOMINAL_NOISE = 1e-3;

typedef struct {
    const eqf_search_task *task;
    eqf_dictionary dictionary;
    eqf_matrix gram; /* of the dictionary terms, then each equation's time derivative minus its known part */
    size_t row_count;
    eqf_candidate candidates[EQF_COUNT(EFFECTIVE_ROWS)], dense_candidates[EQF_COUNT(MAX_DENSE_DEGREES)];
    eqf_likelihood one_step_likelihood; /* ODEs only */
    eqf_arena *arena;
} proposal_context;

static eqf_status set_dense_terms(eqf_candidate_equation *equation, double max_degree, const eqf_regression *regression,
                                  const proposal_context *p)
{
    const eqf_variables *variables = &p->task->data->variables;
    eqf_term power = {.penalty = INFINITY};
    if (isfinite(max_degree))
        EQF_TRY(eqf_create_term(&power,
                                eqf_pow_number(eqf_symbol(variables->fields[0], p->arena), max_degree, p->arena),
                                variables, p->arena));
    const double ridge = 1e-6; /* bounds the coefficients of terms that are nearly collinear on an attractor */
    size_t count = 0;
    EQF_NEW(bool, is_active, p->dictionary.count, p->arena);
    for (size_t i = 0; i < p->dictionary.count; i++)
        count += is_active[i] = p->dictionary.terms[i].penalty <= power.penalty + 1e-9 && regression->scale[i] > 0;
    if (2 * count > p->row_count)
        return EQF_OK;
    EQF_ALLOC(equation->terms, count, p->arena);
    EQF_ALLOC(equation->coefficients, p->dictionary.count, p->arena);
    if (count <= MAX_DENSE_PARAMETERS) /* a larger candidate is not evaluated */
        EQF_TRY(eqf_solve_ridge(equation->coefficients, regression, is_active, ridge));
    for (size_t i = 0; i < p->dictionary.count; i++)
        if (is_active[i]) {
            equation->terms[equation->term_count] = p->dictionary.terms[i];
            equation->coefficients[equation->term_count++] = equation->coefficients[i] * regression->scale[i];
        }
    return EQF_OK;
}

static eqf_status propose_equation(proposal_context *p, size_t e)
{
    EQF_SCRATCH(scratch);
    const double resolution = 1e-8; /* relative to target_sum_squares; the accuracy limit of any lift */
    const eqf_selector_config *config = &p->task->selector->config;
    size_t n = p->dictionary.count;
    double target_sum_squares = EQF_AT(p->gram, n + e, n + e);
    if (config->model_template->equations[e].has_fixed_structure || !(target_sum_squares > 0))
        return EQF_OK;
    EQF_NEW_MATRIX(gram, n + 1, n + 1, scratch);
    eqf_copy_matrix(eqf_view_submatrix(gram, 0, 0, n, n), eqf_view_submatrix(p->gram, 0, 0, n, n));
    for (size_t i = 0; i < n; i++) {
        EQF_AT(gram, i, n) = EQF_AT(gram, n, i) = EQF_AT(p->gram, i, n + e);
        EQF_AT(gram, i, i) *= !eqf_is_known_term(&config->model_template->equations[e], &p->dictionary.terms[i]);
    }
    EQF_AT(gram, n, n) = target_sum_squares;
    eqf_regression regression;
    eqf_support_list supports = {0};
    EQF_TRY(eqf_create_regression(&regression, gram, 0, resolution * target_sum_squares, NULL, scratch));
    regression.max_terms = EQF_MIN(config->search.max_terms, p->row_count / 3);
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, scratch));
    for (size_t c = 0; c < EQF_COUNT(EFFECTIVE_ROWS); c++) {
        double row_count = fmin(EFFECTIVE_ROWS[c], (double)p->row_count),
               min_score = row_count * log(regression.target_norm2);
        eqf_support best = {0};
        for (const eqf_support *s = supports.items; s && s < supports.items + supports.count; s++) {
            double score = row_count * log1p(s->cost);
            for (size_t i = 0; i < s->count; i++)
                score += log((double)n * row_count) + p->dictionary.terms[s->columns[i]].penalty;
            if (score < min_score)
                min_score = score, best = *s;
        }
        EQF_TRY(
            eqf_set_equation_terms(&p->candidates[c].equations[e], p->dictionary.terms, best, &regression, p->arena));
    }
    for (size_t c = 0; p->one_step_likelihood.linearize && c < EQF_COUNT(MAX_DENSE_DEGREES); c++)
        EQF_TRY(set_dense_terms(&p->dense_candidates[c].equations[e], MAX_DENSE_DEGREES[c], &regression, p));
    return EQF_OK;
}

/* The likelihood of predicting the last snapshot of each pair from the first. */
static eqf_status create_one_step_likelihood(proposal_context *p, const eqf_snapshot_pairs *pairs)
{
    eqf_likelihood joint_state, process_noise;
    eqf_spline_smoother *smoother;
    eqf_dataset *data;
    EQF_TRY(eqf_create_pair_dataset(&data, pairs,
                                    EQF_MAX(DEFAULT_PAIR_COUNT, PAIRS_PER_FIELD * pairs->data->field_count), p->arena));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, p->arena));
    EQF_TRY(eqf_create_trajectory_likelihoods(&joint_state, &p->one_step_likelihood, &process_noise, data, smoother,
                                              p->task->selector->config.model_template, p->arena));
    eqf_set_nominal_noise(&p->one_step_likelihood, NOMINAL_NOISE);
    return EQF_OK;
}

static eqf_status prune_and_evaluate(const proposal_context *p, eqf_candidate *candidate)
{
    const eqf_search_options *options = &p->task->selector->config.search;
    bool has_changed = p->one_step_likelihood.linearize != NULL;
    for (int round = 0; has_changed && round < MAX_ELIMINATION_ROUNDS && eqf_should_continue_search(p->task, "lifting");
         round++) {
        eqf_status status =
            eqf_maximize_likelihood(candidate, &p->one_step_likelihood, NULL, &options->bounds, p->arena);
        if (status != EQF_OK)
            return status == EQF_NUMERICAL ? EQF_OK : status;
        /* At most half of the terms are removed per fit, since the linearization is only locally valid. */
        size_t count = eqf_count_candidate_parameters(candidate), removed_count = 0;
        while (2 * removed_count < count && eqf_eliminate_term(candidate, options->per_term_penalty))
            removed_count++;
        has_changed = removed_count > 0;
    }
    for (size_t e = 0; e < candidate->equation_count; e++)
        if (candidate->equations[e].term_count > options->max_terms)
            return EQF_OK;
    return eqf_evaluate_candidate(NULL, p->task->selector, candidate);
}

eqf_status eqf_propose_from_derivatives(const eqf_search_task *task, const char *method, const eqf_lift *lift,
                                        eqf_matrix time_derivatives)
{
    EQF_SCRATCH(scratch);
    const eqf_dictionary *regressors = &lift->regressors;
    eqf_matrix values = lift->regressor_values;
    const eqf_candidate *model_template = task->selector->config.model_template;
    size_t equation_count = model_template->equation_count, n = regressors->count - equation_count;
    proposal_context p = {task, {regressors->terms, n}, .row_count = values.column_count, .arena = scratch};
    EQF_NEW_MATRIX(columns, n + equation_count, p.row_count, scratch);
    for (size_t i = 0; i < n + equation_count; i++) /* a term that is not finite on the data stays zero */
        if (isfinite(eqf_dot(eqf_get_row(values, i), eqf_get_row(values, i), p.row_count)))
            eqf_add_scaled(eqf_get_row(columns, i), i < n ? 1 : -1, eqf_get_row(values, i), p.row_count);
    for (size_t e = 0; e < equation_count; e++)
        eqf_add_scaled(eqf_get_row(columns, n + e), 1, eqf_get_row(time_derivatives, e), p.row_count);
    EQF_TRY(eqf_create_matrix(&p.gram, n + equation_count, n + equation_count, scratch));
    eqf_compute_gram(p.gram, columns, EQF_NO_TRANSPOSE, 0);
    eqf_candidate empty = *model_template;
    empty.method = method;
    for (size_t c = 0; c < EQF_COUNT(p.candidates); c++)
        EQF_TRY(eqf_copy_candidate(&p.candidates[c], &empty, false, scratch));
    for (size_t c = 0; c < EQF_COUNT(p.dense_candidates); c++)
        EQF_TRY(eqf_copy_candidate(&p.dense_candidates[c], &empty, false, scratch));
    if (task->data->axis_count == 1)
        EQF_TRY(create_one_step_likelihood(&p, &lift->pairs));
    for (size_t e = 0; e < equation_count; e++)
        EQF_TRY(propose_equation(&p, e));
    bool has_local_search = equation_count * n <= MAX_LOCAL_SEARCH_TERMS;
    for (size_t c = EQF_COUNT(p.candidates); c-- > (has_local_search ? 0 : EQF_COUNT(p.candidates) - 1);)
        if (!c || !has_local_search || !eqf_has_same_structure(&p.candidates[c], &p.candidates[c - 1]))
            EQF_TRY(prune_and_evaluate(&p, &p.candidates[c]));
    for (size_t c = 0, previous_count = 0;
         p.one_step_likelihood.linearize && c < EQF_COUNT(p.dense_candidates) && !eqf_has_conclusive_model(task); c++) {
        size_t count = eqf_count_candidate_parameters(&p.dense_candidates[c]);
        if (count > previous_count && count <= MAX_DENSE_PARAMETERS)
            EQF_TRY(prune_and_evaluate(&p, &p.dense_candidates[c]));
        previous_count = count;
    }
    return has_local_search ? eqf_run_local_search(task->selector, &p.dictionary, method) : EQF_OK;
}
