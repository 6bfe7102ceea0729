/* Maximum-likelihood estimation by bound-constrained Gauss-Newton, and the covariance of the estimate.
 * Levenberg-Marquardt does not apply: a likelihood gives only normal equations, and updates its latent states and
 * weights at each step, so there is no fixed residual vector whose norm must decrease. */
#include "estimate/gauss_newton.h"

enum { MAX_ITERATIONS = 40, MAX_BACKTRACKS = 8 };
/* A step that lowers chi2 by less than this changes no parameter by more than 0.2 standard errors. */
static const double CHI2_TOLERANCE = 0.04;
/* Regularizes parameters that are identifiable only jointly, as in a*b. */
static const double MIN_DAMPING = 1e-11;
/* Lower bound on the reduced chi2 that scales the covariance. Smaller values occur on noise-free data, whose noise
 * floor represents discretization error. */
static const double MIN_COVARIANCE_SCALE = 0.65;

eqf_bound eqf_get_term_bound(const eqf_bounds *bounds, const eqf_expr *term)
{
    eqf_bound bound = {term, -INFINITY, INFINITY};
    for (size_t i = 0; bounds && i < bounds->count; i++)
        if (eqf_is_equal_expr(bounds->items[i].term, term))
            bound.low = fmax(bound.low, bounds->items[i].low), bound.high = fmin(bound.high, bounds->items[i].high);
    return bound;
}

bool eqf_violates_sign_bound(double coefficient, const eqf_expr *term, const eqf_bounds *bounds)
{
    eqf_bound bound = eqf_get_term_bound(bounds, term);
    return (coefficient < 0 && bound.low >= 0) || (coefficient > 0 && bound.high <= 0);
}

typedef struct {
    eqf_candidate *candidate;
    const eqf_likelihood *likelihood;
    size_t parameter_count;
    eqf_bound *bounds;
    double *step, damping;
    bool *is_active;
    eqf_matrix inverse;
} gauss_newton;

static eqf_status invert_free_block(gauss_newton *solver, eqf_matrix gram, double damping, eqf_arena *arena)
{
    EQF_NEW_MATRIX(reduced, solver->parameter_count, solver->parameter_count, arena);
    for (size_t i = 0; i < solver->parameter_count; i++)
        for (size_t j = 0; j < solver->parameter_count; j++)
            EQF_AT(reduced, i, j) =
                solver->is_active[i] || solver->is_active[j] ? i == j : EQF_AT(gram, i, j) * (i == j ? 1 + damping : 1);
    if (!eqf_invert_gram(solver->inverse, reduced))
        return EQF_FAIL(EQF_NUMERICAL,
                        "the parameters are not identifiable: singular Gram matrix, parameter_count = %zu",
                        solver->parameter_count);
    for (size_t i = 0; i < solver->parameter_count; i++)
        EQF_AT(solver->inverse, i, i) *= !solver->is_active[i];
    return EQF_OK;
}

/* Active-set step: a parameter that would violate a bound is fixed at it, and the others are solved again. */
static eqf_status compute_step(gauss_newton *solver, const eqf_normal_equations *normal, eqf_arena *arena)
{
    EQF_NEW(double, reduced_gradient, solver->parameter_count, arena);
    EQF_NEW(double, active_step, solver->parameter_count, arena);
    for (size_t i = 0; i < solver->parameter_count; i++)
        solver->is_active[i] = solver->bounds[i].low == solver->bounds[i].high;
    for (bool has_violation = true; has_violation;) {
        has_violation = false;
        EQF_TRY(invert_free_block(solver, normal->gram, solver->damping, arena));
        for (size_t i = 0; i < solver->parameter_count; i++)
            reduced_gradient[i] =
                normal->gradient[i] - eqf_dot(eqf_get_row(normal->gram, i), active_step, solver->parameter_count);
        for (size_t i = 0; i < solver->parameter_count; i++) {
            solver->step[i] =
                active_step[i] + eqf_dot(eqf_get_row(solver->inverse, i), reduced_gradient, solver->parameter_count);
            double value = *eqf_get_candidate_parameter(solver->candidate, i), next = value + solver->step[i];
            if (!solver->is_active[i] && !has_violation &&
                (next < solver->bounds[i].low || next > solver->bounds[i].high)) {
                active_step[i] =
                    (next < solver->bounds[i].low ? solver->bounds[i].low : solver->bounds[i].high) - value;
                solver->is_active[i] = has_violation = true;
            }
        }
    }
    return EQF_OK;
}

static void apply_step(const gauss_newton *solver, double step_length)
{
    for (size_t i = 0; i < solver->parameter_count; i++)
        *eqf_get_candidate_parameter(solver->candidate, i) += step_length * solver->step[i];
}

/* Delete-one-block jackknife. `covariance` is robust to correlated residuals; `instability` compares it with the
 * nominal covariance, and is large if the parameters vary between blocks. */
static eqf_status compute_block_jackknife(eqf_matrix covariance, double *instability, gauss_newton *solver,
                                          const eqf_normal_equations *normal, eqf_arena *arena)
{
    size_t n = solver->parameter_count, block_count = normal->block_count;
    EQF_NEW_MATRIX(complement_gram, n, n, arena);
    EQF_NEW(double, gradient, n, arena);
    EQF_NEW(double, shift, n, arena);
    double loss = 0;
    for (size_t b = 0; b < block_count; b++) {
        for (size_t i = 0; i < n; i++) {
            for (size_t j = 0; j < n; j++)
                EQF_AT(complement_gram, i, j) =
                    EQF_AT(normal->gram, i, j) - (1 - 1e-3) * EQF_AT(normal->blocks[b], i, j);
            gradient[i] = EQF_AT(normal->blocks[b], i, n) - eqf_dot(eqf_get_row(normal->blocks[b], i), solver->step, n);
        }
        EQF_TRY(invert_free_block(solver, complement_gram, 0, arena));
        for (size_t i = 0; i < n; i++)
            shift[i] = eqf_dot(eqf_get_row(solver->inverse, i), gradient, n);
        loss += eqf_dot(shift, gradient, n);
        for (size_t i = 0; i < n; i++)
            eqf_add_scaled(eqf_get_row(covariance, i), shift[i] * (double)(block_count - 1) / (double)block_count,
                           shift, n);
    }
    *instability = loss / (double)EQF_MAX(n, 1);
    return EQF_OK;
}

static eqf_status compute_covariance(gauss_newton *solver, const eqf_normal_equations *normal, eqf_arena *scratch)
{
    eqf_candidate *c = solver->candidate;
    size_t n = solver->parameter_count;
    EQF_NEW_MATRIX(workspace, n, n, scratch);
    bool has_jackknife = normal->block_count > 2;
    if (has_jackknife)
        EQF_TRY(compute_block_jackknife(workspace, &c->jackknife_instability, solver, normal, scratch));
    EQF_TRY(invert_free_block(solver, normal->gram, 0, scratch));
    if (normal->gradient_covariance.data)
        return eqf_transform_covariance(c->covariance, solver->inverse, normal->gradient_covariance, scratch);
    eqf_add_scaled(c->covariance.data,
                   fmax(normal->fit.chi2 / fmax(normal->fit.row_count - (double)n, 1), MIN_COVARIANCE_SCALE),
                   solver->inverse.data, n * n);
    if (has_jackknife && !normal->fit.is_noise_like) /* correlated residuals reduce the effective row count */
        eqf_add_scaled(c->covariance.data, 1, workspace.data, n * n);
    return EQF_OK;
}

static eqf_status linearize_candidate(eqf_normal_equations *normal, const gauss_newton *solver, eqf_arena *arena)
{
    eqf_jacobian_columns jacobian_columns;
    EQF_TRY(
        eqf_build_parameter_columns(&jacobian_columns, solver->candidate, &solver->likelihood->data->variables, arena));
    EQF_TRY(solver->likelihood->linearize(normal, solver->likelihood, solver->candidate, &jacobian_columns, arena));
    if (!isfinite(normal->fit.deviance))
        return EQF_FAIL(EQF_NUMERICAL, "Gauss-Newton diverged: deviance = %g", normal->fit.deviance);
    return EQF_OK;
}

static eqf_status run_gauss_newton(gauss_newton *solver)
{
    double previous_chi2 = INFINITY;
    for (int iteration = 0, backtrack_count = 0;; iteration++) {
        EQF_SCRATCH(scratch);
        eqf_normal_equations normal = {0};
        eqf_status status = linearize_candidate(&normal, solver, scratch);
        /* If the states are updated too, chi2 is not comparable between iterations. */
        bool has_increased = status == EQF_OK && !solver->likelihood->update_states && !normal.is_state_changing &&
                             normal.fit.chi2 > 1.05 * previous_chi2 + 1;
        if (iteration && (has_increased || status == EQF_NUMERICAL) && backtrack_count++ < MAX_BACKTRACKS) {
            apply_step(solver, -0.75);
            for (size_t i = 0; i < solver->parameter_count; i++)
                solver->step[i] *= 0.25;
            solver->damping = solver->candidate->named_parameter_count ? fmax(10 * solver->damping, 1e-6) : 0;
            continue;
        }
        EQF_TRY(status);
        previous_chi2 = normal.fit.chi2;
        EQF_TRY(compute_step(solver, &normal, scratch));
        double cost_reduction = eqf_dot(solver->step, normal.gradient, solver->parameter_count),
               reduced_chi2 = fmax(normal.fit.chi2 / normal.fit.row_count, 1);
        if (!isfinite(cost_reduction))
            return EQF_FAIL(EQF_NUMERICAL, "Gauss-Newton diverged at iteration %d: cost_reduction = %g", iteration,
                            cost_reduction);
        bool is_done = (fabs(cost_reduction) < CHI2_TOLERANCE * reduced_chi2 && !normal.is_state_changing &&
                        solver->damping < 1e-8) ||
                       iteration >= MAX_ITERATIONS || normal.should_stop;
        apply_step(solver, cost_reduction < 25 * reduced_chi2 || !is_done ? 1 : 0);
        solver->damping = solver->candidate->named_parameter_count ? fmax(solver->damping / 10, MIN_DAMPING) : 0;
        if (is_done) {
            solver->candidate->fit = normal.fit;
            eqf_copy_matrix(solver->candidate->hessian, normal.gram);
            return compute_covariance(solver, &normal, scratch);
        }
        if (solver->likelihood->update_states)
            EQF_TRY(solver->likelihood->update_states(solver->likelihood, solver->candidate, solver->step));
    }
}

eqf_status eqf_maximize_likelihood(eqf_candidate *candidate, const eqf_likelihood *likelihood, const void *warm_start,
                                   const eqf_bounds *bounds, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    gauss_newton solver = {candidate, likelihood, .parameter_count = eqf_count_candidate_parameters(candidate),
                           .damping = candidate->named_parameter_count ? MIN_DAMPING : 0};
    EQF_ALLOC(solver.bounds, solver.parameter_count, scratch);
    EQF_ALLOC(solver.step, solver.parameter_count, scratch);
    EQF_ALLOC(solver.is_active, solver.parameter_count, scratch);
    EQF_TRY(eqf_create_matrix(&solver.inverse, solver.parameter_count, solver.parameter_count, scratch));
    EQF_TRY(eqf_create_matrix(&candidate->covariance, solver.parameter_count, solver.parameter_count, arena));
    EQF_TRY(eqf_create_matrix(&candidate->hessian, solver.parameter_count, solver.parameter_count, arena));
    eqf_bound *bound = solver.bounds;
    for (size_t e = 0; e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++)
            *bound++ = eqf_get_term_bound(bounds, candidate->equations[e].terms[i].e);
    for (size_t i = 0; i < candidate->named_parameter_count; i++)
        *bound++ =
            (eqf_bound){NULL, candidate->named_parameters[i].lower_bound, candidate->named_parameters[i].upper_bound};
    if (likelihood->initialize_states)
        EQF_TRY(likelihood->initialize_states(&candidate->states, likelihood, candidate, warm_start, arena));
    EQF_TRY(run_gauss_newton(&solver));
    for (size_t i = 0, first = solver.parameter_count - candidate->named_parameter_count;
         i < candidate->named_parameter_count; i++)
        candidate->named_parameters[i].standard_error = sqrt(fabs(EQF_AT(candidate->covariance, first + i, first + i)));
    return EQF_OK;
}
