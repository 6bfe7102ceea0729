/* The lasso's exact path by homotopy: between events, the coefficients are linear in the penalty. */
#include "search/sparse/sparse_regression.h"

static const double RIDGE = 1e-13, MIN_PENALTY_RATIO = 1e-9, pilot_ridges[] = {1e-8, 1e-4, 1e-2};

typedef struct {
    const eqf_regression *regression;
    const double *weights;
    double *coefficients, *correlations, *direction, *correlation_change, penalty;
    bool *is_active;
    size_t excluded_column; /* the column last removed, which rounding could immediately reactivate */
} lasso_path;

static double get_weight(const lasso_path *p, size_t column)
{
    return p->weights ? p->weights[column] : 1;
}

static eqf_status initialize_path(lasso_path *p, const eqf_regression *regression, const double *weights,
                                  eqf_arena *arena)
{
    size_t n = regression->gram.row_count, first = 0;
    *p = (lasso_path){regression, weights, .excluded_column = n};
    EQF_ALLOC(p->coefficients, n, arena);
    EQF_ALLOC(p->direction, n, arena);
    EQF_ALLOC(p->correlation_change, n, arena);
    EQF_ALLOC(p->is_active, n + 1, arena);
    EQF_CLONE(p->correlations, regression->target_products, n, arena);
    for (size_t j = 0; j < n; j++)
        if (fabs(p->correlations[j]) / get_weight(p, j) > p->penalty)
            p->penalty = fabs(p->correlations[j]) / get_weight(p, j), first = j;
    p->is_active[first] = true;
    return EQF_OK;
}

/* Decreases the penalty to the next breakpoint, where a column enters or leaves the active set, or to `min_penalty`. */
static eqf_status advance_path(lasso_path *p, double min_penalty)
{
    size_t n = p->regression->gram.row_count, event = n;
    eqf_regression sign_system = *p->regression;
    sign_system.target_products = p->correlation_change;
    for (size_t j = 0; j < n; j++)
        p->correlation_change[j] = copysign(get_weight(p, j), p->correlations[j]);
    EQF_TRY(eqf_solve_ridge(p->direction, &sign_system, p->is_active, RIDGE));
    double step = p->penalty - min_penalty;
    for (size_t j = 0; j < n; j++) {
        p->correlation_change[j] = eqf_dot(eqf_get_row(p->regression->gram, j), p->direction, n);
        for (int sign = -1; sign <= 1; sign += 2) {
            double w = get_weight(p, j);
            double event_step =
                p->is_active[j] ? -p->coefficients[j] / p->direction[j]
                                : (p->penalty * w - sign * p->correlations[j]) / (w - sign * p->correlation_change[j]);
            if (event_step > (j == p->excluded_column ? 1e-9 * p->penalty : 0) && event_step < step)
                step = event_step, event = j;
        }
    }
    eqf_add_scaled(p->coefficients, step, p->direction, n);
    eqf_add_scaled(p->correlations, -step, p->correlation_change, n);
    p->penalty = event < n ? p->penalty - step : min_penalty;
    p->excluded_column = p->is_active[event] ? event : n;
    if (event < n && !(p->is_active[event] = !p->is_active[event]))
        p->coefficients[event] = 0;
    return EQF_OK;
}

eqf_status eqf_solve_lasso(double *coefficients, const eqf_regression *regression, const double *weights,
                           double penalty)
{
    EQF_SCRATCH(scratch);
    lasso_path p;
    EQF_TRY(initialize_path(&p, regression, weights, scratch));
    for (size_t event_count = 0; p.penalty > penalty && event_count < 20 * regression->gram.row_count; event_count++)
        EQF_TRY(advance_path(&p, penalty));
    memcpy(coefficients, p.coefficients, regression->gram.row_count * sizeof *coefficients);
    return EQF_OK;
}

static size_t extract_support(eqf_support *out, const double *coefficients, size_t n)
{
    size_t count = 0;
    *out = (eqf_support){0};
    for (size_t j = 0; j < n; j++)
        if (coefficients[j] != 0 && ++count <= EQF_MAX_TERMS)
            *out = eqf_add_support_column(*out, j);
    return count;
}

static eqf_status trace_path(eqf_support_list *out, const eqf_regression *regression, const double *weights,
                             eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    lasso_path p;
    eqf_support support;
    size_t n = regression->gram.row_count;
    EQF_TRY(initialize_path(&p, regression, weights, scratch));
    if (regression->hyperparameter > 0) {
        EQF_TRY(eqf_solve_lasso(p.coefficients, regression, weights, regression->hyperparameter * p.penalty));
        return extract_support(&support, p.coefficients, n) <= EQF_MAX_TERMS
                   ? eqf_propose_support(out, support, regression, arena)
                   : EQF_OK;
    }
    double min_penalty = MIN_PENALTY_RATIO * p.penalty;
    for (size_t event_count = 0; p.penalty > min_penalty && event_count < 8 * regression->max_terms; event_count++) {
        EQF_TRY(advance_path(&p, min_penalty));
        if (extract_support(&support, p.coefficients, n) > EQF_MIN(2 * regression->max_terms, EQF_MAX_TERMS))
            break;
        EQF_TRY(eqf_propose_support(out, support, regression, arena));
    }
    return EQF_OK;
}

/* The standard path, then adaptive lasso paths weighted by the inverse of a ridge pilot estimate: with strongly
 * correlated dictionary columns, the standard path often misses the true support. */
static eqf_status propose_lasso_supports(eqf_support_list *out, const eqf_regression *regression, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    EQF_TRY(trace_path(out, regression, NULL, arena));
    EQF_NEW(double, weights, regression->gram.row_count, scratch);
    for (size_t r = 0; regression->hyperparameter == 0 && r < EQF_COUNT(pilot_ridges); r++) {
        EQF_TRY(eqf_solve_ridge(weights, regression, NULL, pilot_ridges[r]));
        for (size_t j = 0; j < regression->gram.row_count; j++)
            weights[j] =
                regression->penalties[j] / fmax(fabs(weights[j]), 1e-9 * sqrt(regression->target_norm2) + 1e-100);
        EQF_TRY(trace_path(out, regression, weights, arena));
    }
    return EQF_OK;
}

const eqf_sparse_method eqf_lasso = {
    .is_path_method = true,
    .propose_supports = propose_lasso_supports,
};
