#include "search/growth/screening_problem.h"
#include "optimize/levenberg_marquardt.h"

#include <lapacke.h>

/* Operation budgets, in points times columns. One equation's takes a few seconds. */
static const double MAX_OPERATIONS_PER_EQUATION = 6e8, MAX_TOTAL_OPERATIONS = 1.2e9;
/* Rows with a lower signal-to-noise ratio are dropped, but the MIN_ROWS largest are always kept. */
static const double MIN_ROW_SNR = 4;
enum { MIN_ROWS = 200 };

eqf_status eqf_complete_terms(eqf_term *terms, size_t count, const eqf_search_task *task)
{
    for (size_t i = 0; i < count; i++) {
        double penalty = terms[i].penalty;
        if (!terms[i].forms)
            EQF_TRY(eqf_create_term(&terms[i], eqf_copy_expr(terms[i].e, task->arena), &task->data->variables,
                                    task->arena));
        terms[i].penalty = penalty;
    }
    return EQF_OK;
}

const char *eqf_name_inner_constant(size_t index, const eqf_screening_problem *problem)
{
    const eqf_candidate *model_template = problem->task->selector->config.model_template;
    const eqf_variables *variables = &problem->task->data->variables;
    const char *name =
        eqf_format(problem->arena, "k%zu_%s", index + 1, variables->fields[problem->template_equation->field]);
    for (;; name = eqf_format(problem->arena, "k%s", name)) {
        bool is_taken = eqf_parse_jet(&(eqf_jet){0}, name, variables);
        for (size_t i = 0; i < model_template->named_parameter_count; i++)
            is_taken |= !strcmp(model_template->named_parameters[i].name, name);
        if (!is_taken || problem->arena->has_failed)
            return name;
    }
}

eqf_status eqf_create_trial(eqf_candidate *out, const eqf_candidate_equation *equation,
                            const eqf_model_parameter *parameters, size_t parameter_count,
                            const eqf_screening_problem *problem)
{
    eqf_candidate source = {(eqf_candidate_equation *)equation, (eqf_model_parameter *)parameters, 1,
                            .named_parameter_count = parameter_count};
    EQF_TRY(eqf_copy_candidate(out, &source, false, problem->arena));
    out->equations->known = NULL;
    eqf_remove_unused_parameters(out);
    return EQF_OK;
}

eqf_status eqf_complete_trial(eqf_candidate *out, const eqf_candidate *trial, const eqf_screening_problem *problem,
                              eqf_arena *arena)
{
    const eqf_candidate *best = eqf_get_best_candidate(problem->task->selector);
    best = best ? best : problem->task->selector->config.model_template;
    const eqf_expr *known = problem->template_equation->known;
    EQF_TRY(eqf_copy_candidate(out, trial, false, arena));
    out->equations->known =
        known ? eqf_bind_parameters(known, best->named_parameters, best->named_parameter_count, arena) : NULL;
    return eqf_complete_terms(out->equations->terms, out->equations->term_count, problem->task);
}

static eqf_status compute_debiased_columns(eqf_matrix out, const eqf_screening_problem *problem, const eqf_term *terms)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(size_t, columns, out.row_count, scratch);
    EQF_TRY(eqf_add_weak_columns(columns, problem->task->selector->system, terms, out.row_count));
    for (size_t i = 0; i < out.row_count; i++) {
        const double *values = eqf_get_weak_column(problem->task->selector->system, columns[i]);
        for (size_t r = 0; r < problem->row_count; r++)
            EQF_AT(out, i, r) =
                values ? problem->row_weights[r] * values[problem->samples->projection_rows[problem->row_indices[r]]]
                       : 0;
    }
    return EQF_OK;
}

/* Most rows of a PDE contain only noise, which one derivative column can cancel in another. */
static eqf_status drop_low_snr_rows(eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    size_t row_count = problem->row_count;
    if (problem->task->data->axis_count == 1 || problem->task->data->is_steady || row_count <= MIN_ROWS)
        return EQF_OK;
    EQF_NEW(double, squares, row_count, scratch);
    eqf_multiply_elementwise(squares, problem->target, problem->target, row_count);
    double threshold =
        fmin(MIN_ROW_SNR * MIN_ROW_SNR, eqf_compute_quantile(squares, row_count, 1 - MIN_ROWS / (double)row_count));
    problem->row_count = 0;
    for (size_t r = 0; r < row_count; r++)
        if (problem->target[r] * problem->target[r] >= threshold) {
            problem->row_indices[problem->row_count] = r,
            problem->row_weights[problem->row_count] = problem->row_weights[r];
            problem->target[problem->row_count++] = problem->target[r];
        }
    return EQF_OK;
}

static eqf_status compute_row_weights(eqf_screening_problem *problem, const eqf_candidate *reference,
                                      const eqf_candidate_equation *equation)
{
    EQF_SCRATCH(scratch);
    eqf_candidate_equation residual;
    eqf_weak_moments moments;
    EQF_TRY(eqf_build_residual_equation(&residual, equation, reference, &problem->task->data->variables, scratch));
    EQF_TRY(eqf_compute_term_moments(&moments, problem->task->selector->system, residual.terms, residual.coefficients,
                                     residual.term_count, scratch));
    EQF_ALLOC(problem->row_indices, problem->row_count = problem->samples->row_count, problem->arena);
    EQF_ALLOC(problem->row_weights, problem->row_count, problem->arena);
    EQF_ALLOC(problem->target, problem->row_count, problem->arena);
    for (size_t r = 0; r < problem->row_count; r++)
        problem->row_indices[r] = r,
        problem->row_weights[r] = 1 / sqrt(moments.variance[problem->samples->projection_rows[r]]);
    EQF_NEW_MATRIX(column, 1, problem->row_count, scratch);
    for (size_t i = equation->term_count; i < residual.term_count; i++) {
        EQF_TRY(compute_debiased_columns(column, problem, &residual.terms[i]));
        eqf_add_scaled(problem->target, -residual.coefficients[i], column.data, problem->row_count);
    }
    EQF_TRY(drop_low_snr_rows(problem));
    problem->null_chi2 = eqf_dot(problem->target, problem->target, problem->row_count);
    if (isfinite(problem->null_chi2) && problem->null_chi2 > 0)
        return EQF_OK;
    return EQF_FAIL(EQF_NUMERICAL, "the time derivative has squared norm %g; expected a positive finite value",
                    problem->null_chi2);
}

eqf_status eqf_reweight_screening_rows(eqf_screening_problem *problem, const eqf_candidate *reference)
{
    EQF_SCRATCH(scratch);
    eqf_candidate candidate;
    eqf_dictionary base = problem->base;
    EQF_TRY(eqf_complete_trial(&candidate, reference, problem, scratch));
    EQF_TRY(compute_row_weights(problem, &candidate, candidate.equations));
    EQF_TRY(eqf_set_screening_base(problem, &base));
    return eqf_get_best_candidate(problem->task->selector) ? eqf_fit_trial(&problem->incumbent, NULL, problem, 0)
                                                           : EQF_OK;
}

/* Without an incumbent, the best linear equation gives the right-hand side's contribution to the row variances. */
static eqf_status fit_linear_reference(eqf_candidate_equation *out, const eqf_screening_problem *problem,
                                       eqf_arena *arena)
{
    const eqf_selector_config *plan = &problem->task->selector->config;
    eqf_dictionary linear = {0};
    for (size_t i = 0; i < problem->task->dictionary->count; i++)
        if (!problem->task->dictionary->terms[i].e->count)
            EQF_TRY(eqf_add_dictionary_term(&linear, problem->task->dictionary->terms[i], arena));
    eqf_candidate_list ranking;
    EQF_TRY(eqf_screen_equation(&ranking, problem->task->selector->system, plan->model_template,
                                problem->equation_index, &linear, &plan->search, arena));
    *out = ranking.items[0].equations[0];
    return EQF_OK;
}

/* Without a time axis, a function of the highest derivatives could cancel the left-hand side. */
static eqf_status list_inputs(eqf_screening_problem *problem)
{
    int leading_order =
        problem->task->data->is_steady ? eqf_get_total_order(problem->template_equation->lhs->forms->orders) : 0;
    eqf_strings symbols = {0};
    for (size_t i = 0; i < problem->task->dictionary->count; i++)
        EQF_TRY(eqf_collect_symbols(&symbols, problem->task->dictionary->terms[i].e, problem->arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, symbols.items[i], &problem->task->data->variables) ||
            (leading_order && eqf_get_total_order(jet.orders) >= leading_order))
            continue;
        EQF_PUSH(problem->inputs.items, problem->inputs.count, problem->arena, symbols.items[i]);
        if (!eqf_get_spatial_order(jet.orders))
            EQF_PUSH(problem->states.items, problem->states.count, problem->arena, symbols.items[i]);
    }
    return EQF_OK;
}

eqf_status eqf_create_screening_problem(eqf_screening_problem *out, const eqf_search_task *task, eqf_subsample *samples,
                                        size_t equation_index, eqf_arena *arena)
{
    const eqf_selector_config *config = &task->selector->config;
    const eqf_candidate *best = eqf_get_best_candidate(task->selector),
                        *reference = best ? best : config->model_template;
    eqf_candidate_equation equation = reference->equations[equation_index];
    *out = (eqf_screening_problem){task,
                                   samples,
                                   equation_index,
                                   &config->model_template->equations[equation_index],
                                   .search = &config->search,
                                   .arena = arena};
    out->lhs =
        eqf_format_jet_name((eqf_jet){equation.field, {{(uint8_t)equation.order}}}, &task->data->variables, arena);
    EQF_TRY(eqf_create_trial(&out->incumbent, &equation, reference->named_parameters, reference->named_parameter_count,
                             out));
    out->incumbent.score = INFINITY;
    if (!best)
        EQF_TRY(fit_linear_reference(&equation, out, arena));
    EQF_TRY(compute_row_weights(out, reference, &equation));
    /* A wrong equation's derivative terms can inflate the row variances; then omit its terms from the weights. */
    if (best && task->data->axis_count > 1 && eqf_is_target_noisy(out))
        EQF_TRY(compute_row_weights(out, best, out->template_equation));
    EQF_TRY(list_inputs(out));
    EQF_TRY(eqf_set_screening_base(out, task->is_user_selected ? &(eqf_dictionary){0} : task->dictionary));
    return best ? eqf_fit_trial(&out->incumbent, NULL, out, 0) : EQF_OK;
}

eqf_status eqf_set_screening_base(eqf_screening_problem *problem, const eqf_dictionary *base)
{
    problem->base = (eqf_dictionary){0};
    for (size_t i = 0; i < base->count; i++)
        if (!eqf_is_known_term(problem->template_equation, &base->terms[i]))
            EQF_PUSH(problem->base.terms, problem->base.count, problem->arena, base->terms[i]);
    size_t count = problem->base.count, row_count = problem->row_count;

    EQF_TRY(eqf_create_matrix(&problem->columns, count + 1, row_count, problem->arena));
    EQF_TRY(eqf_create_matrix(&problem->gram, count + 1, count + 1, problem->arena));
    EQF_TRY(eqf_compute_screening_columns(eqf_view_submatrix(problem->columns, 0, 0, count, row_count), problem,
                                          problem->base.terms, NULL, 0));
    memcpy(eqf_get_row(problem->columns, count), problem->target, row_count * sizeof(double));
    eqf_compute_gram(problem->gram, problem->columns, EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

eqf_status eqf_project_screening_values(eqf_matrix out, const eqf_screening_problem *problem, eqf_matrix values)
{
    EQF_SCRATCH(scratch);
    eqf_matrix projected = out;
    if (problem->row_count < problem->samples->row_count)
        EQF_TRY(eqf_create_matrix(&projected, values.row_count, problem->samples->row_count, scratch));
    EQF_TRY(eqf_project_subsample(projected, problem->samples, values));
    problem->samples->operation_count += values.row_count * values.column_count;
    for (size_t i = 0; i < values.row_count; i++) {
        double *column = eqf_get_row(out, i);
        for (size_t r = 0; r < problem->row_count && projected.data != out.data; r++)
            column[r] = EQF_AT(projected, i, problem->row_indices[r]);
        eqf_multiply_elementwise(column, column, problem->row_weights, problem->row_count);
        if (!isfinite(eqf_dot(column, column, out.column_count)))
            memset(column, 0, out.column_count * sizeof *column);
    }
    return EQF_OK;
}

eqf_status eqf_compute_screening_columns(eqf_matrix out, const eqf_screening_problem *problem, const eqf_term *terms,
                                         const eqf_model_parameter *parameters, size_t parameter_count)
{
    bool is_complete = !parameter_count;
    for (size_t i = 0; i < out.row_count; i++)
        is_complete &= terms[i].forms != NULL;
    if (is_complete)
        return compute_debiased_columns(out, problem, terms);
    for (size_t first = 0; first < out.row_count; first += EQF_BATCH_SIZE) {
        const eqf_expr *expressions[EQF_BATCH_SIZE];
        eqf_matrix values = problem->samples->batch;
        values.row_count = EQF_MIN(EQF_BATCH_SIZE, out.row_count - first);
        for (size_t i = 0; i < values.row_count; i++)
            expressions[i] = terms[first + i].e;
        EQF_TRY(eqf_evaluate_on_subsample(values, problem->samples, expressions, parameters, parameter_count));
        EQF_TRY(eqf_project_screening_values(eqf_view_submatrix(out, first, 0, values.row_count, out.column_count),
                                             problem, values));
    }
    return EQF_OK;
}

/* Columns of a trial equation. The base columns, which do not depend on the parameters, come first. */
typedef struct {
    eqf_candidate *trial;
    const eqf_screening_problem *problem;
    size_t order[EQF_MAX_TERMS], base_count;
    eqf_term parametric_terms[EQF_MAX_TERMS];
    eqf_matrix columns, factor;
    double *solution;
} fit_context;

static eqf_status initialize_fit_context(fit_context *fit, eqf_candidate *trial, const eqf_screening_problem *problem,
                                         eqf_arena *arena)
{
    size_t count = trial->equations->term_count, row_count = problem->row_count, parametric_count = 0;
    *fit = (fit_context){.trial = trial, .problem = problem};
    trial->score = trial->fit.chi2 = INFINITY;
    if (count > EQF_MAX_TERMS || count >= row_count)
        return EQF_FAIL(EQF_NUMERICAL, "term count %zu must be at most %d and below the row count %zu", count,
                        EQF_MAX_TERMS, row_count);
    EQF_TRY(eqf_create_matrix(&fit->columns, count, row_count, arena));
    EQF_TRY(eqf_create_matrix(&fit->factor, count, row_count, arena));
    EQF_ALLOC(fit->solution, row_count, arena);
    for (size_t i = 0; i < count; i++) {
        size_t index = eqf_find_dictionary_term(&problem->base, trial->equations->terms[i].e);
        if (index < problem->base.count) {
            memcpy(eqf_get_row(fit->columns, fit->base_count), eqf_get_row(problem->columns, index),
                   row_count * sizeof(double));
            fit->order[fit->base_count++] = i;
        } else
            fit->order[count - ++parametric_count] = i;
    }
    for (size_t i = 0; i < parametric_count; i++)
        fit->parametric_terms[i] = trial->equations->terms[fit->order[fit->base_count + i]];
    return EQF_OK;
}

/* Variable projection: the residual at the least-squares coefficients for the parameter `values`. */
static eqf_status compute_projected_residual(void *context, double *out, const double *values)
{
    fit_context *fit = context;
    eqf_candidate *trial = fit->trial;
    const eqf_screening_problem *problem = fit->problem;
    size_t count = trial->equations->term_count, row_count = problem->row_count;
    for (size_t i = 0; i < trial->named_parameter_count; i++)
        trial->named_parameters[i].value = values[i];
    trial->score = trial->fit.chi2 = INFINITY;
    EQF_TRY(eqf_compute_screening_columns(
        eqf_view_submatrix(fit->columns, fit->base_count, 0, count - fit->base_count, row_count), problem,
        fit->parametric_terms, trial->named_parameters, trial->named_parameter_count));
    eqf_copy_matrix(fit->factor, fit->columns);
    memcpy(fit->solution, problem->target, row_count * sizeof *out);
    memcpy(out, problem->target, row_count * sizeof *out);
    double workspace[2 * EQF_MAX_TERMS + 1];
    if (count &&
        LAPACKE_dgels_work(LAPACK_COL_MAJOR, 'N', (int)row_count, (int)count, 1, fit->factor.data, (int)row_count,
                           fit->solution, (int)row_count, workspace, (int)EQF_COUNT(workspace)))
        return EQF_FAIL(EQF_NUMERICAL, "the %zu x %zu design matrix is rank deficient", row_count, count);
    for (size_t i = 0; i < count; i++) {
        trial->equations->coefficients[fit->order[i]] = fit->solution[i];
        eqf_add_scaled(out, -fit->solution[i], eqf_get_row(fit->columns, i), row_count);
    }
    double chi2 = eqf_dot(out, out, row_count);
    if (!isfinite(chi2))
        return EQF_FAIL(EQF_NUMERICAL, "chi2 = %g is not finite", chi2);
    trial->fit.chi2 = fmax(chi2, problem->samples->error_floor * problem->null_chi2);
    eqf_fit_statistics statistics = {.row_count = (double)row_count,
                                     .chi2_threshold = eqf_compute_chi2_threshold((double)row_count),
                                     .null_chi2 = problem->null_chi2};
    trial->score = eqf_compute_screening_cost(trial->fit.chi2, &statistics) +
                   eqf_compute_screening_penalty(trial, problem->search);
    return EQF_OK;
}

/* The Jacobian is left to the optimizer's finite differences: a symbolic one, such as u**p * log(u) at u = 0, is often
 * not finite where the term is. */
static eqf_status optimize_trial(eqf_candidate *trial, double *residual, const eqf_screening_problem *problem,
                                 double tolerance)
{
    enum { MAX_ITERATIONS = 15 };
    EQF_SCRATCH(scratch);
    size_t n = trial->named_parameter_count;
    fit_context fit;
    EQF_TRY(initialize_fit_context(&fit, trial, problem, scratch));
    EQF_NEW(double, values, 3 * n, scratch);
    if (!residual)
        EQF_ALLOC(residual, problem->row_count, scratch);
    for (size_t i = 0; i < n; i++) {
        const eqf_model_parameter *c = &trial->named_parameters[i];
        values[i] = c->value, values[n + i] = c->lower_bound, values[2 * n + i] = c->upper_bound;
    }
    eqf_least_squares_problem least_squares = {problem->row_count,         n,
                                               compute_projected_residual, .context = &fit,
                                               .lower_bounds = values + n, .upper_bounds = values + 2 * n,
                                               .difference_step = 1e-6};
    eqf_optimizer_options options = {MAX_ITERATIONS, tolerance,
                                     .target_cost = problem->samples->error_floor * problem->null_chi2};
    if (n && tolerance > 0)
        EQF_TRY(eqf_run_levenberg_marquardt(NULL, values, &least_squares, &options));
    EQF_TRY(compute_projected_residual(&fit, residual, values));
    /* Reject a parameter at its bound: the term then degenerates to another functional form. */
    for (size_t i = 0; i < n && tolerance > 0; i++)
        if (values[i] <= values[n + i] || values[i] >= values[2 * n + i])
            trial->score = INFINITY;
    return EQF_OK;
}

eqf_status eqf_fit_trial(eqf_candidate *trial, double *residual, const eqf_screening_problem *problem, double tolerance)
{
    eqf_status status = optimize_trial(trial, residual, problem, tolerance);
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

bool eqf_is_trial_at_noise_level(const eqf_candidate *trial, const eqf_screening_problem *problem)
{
    return trial->fit.chi2 <= fmax(eqf_compute_chi2_threshold((double)problem->row_count),
                                   problem->samples->error_floor * problem->null_chi2);
}

bool eqf_is_target_noisy(const eqf_screening_problem *problem)
{
    const double min_mean_square = 40;
    return problem->null_chi2 < min_mean_square * (double)problem->row_count;
}

bool eqf_has_screening_budget(const eqf_screening_problem *problem)
{
    double equation_count = (double)problem->task->selector->config.model_template->equation_count;
    return (double)problem->samples->operation_count <
               fmin(MAX_OPERATIONS_PER_EQUATION, MAX_TOTAL_OPERATIONS / equation_count) &&
           eqf_should_continue_search(problem->task, "widening");
}
