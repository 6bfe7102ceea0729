/* The method of lines does not serve here: its Krylov solver needs the definite matrix of a time step, and Helmholtz's
 * is indefinite. Spectral collocation needs few enough nodes for a dense factorization. */
#include "simulate/steady_solver.h"
#include "linalg/kronecker_sum.h"
#include "simulate/steady_system.h"

#include <cblas.h>
#include <lapacke.h>

enum { MAX_UNKNOWNS = 3400, MAX_AXIS_NODES = 400, MIN_AXIS_NODES = 8, MAX_ITERATIONS = 25, MAX_BACKTRACKS = 10 };
/* By the number of axes. */
static const double INITIAL_AXIS_NODES[] = {0, 0, 32, 20, 10};
static const double REFINEMENT = 1.4, DEFAULT_TOLERANCE = 1e-4, TOLERANCE_PER_NOISE = 0.25, MAX_CONVERGED_ERROR = 1e-2;
/* Newton's method ends at a step below this fraction of the tolerance. It reuses a factorization while each step is
 * below MAX_CONTRACTION times the last. */
static const double STEP_TOLERANCE = 0.1, MAX_CONTRACTION = 0.3;
/* With rows of unit norm, a smaller pivot is round-off. RIDGE damps boundary values between the samples. */
static const double MIN_PIVOT = 1e-11, RIDGE = 1e-7;
/* A blocked factorization is this much faster than other code. */
enum { FLOPS_PER_OPERATION = 20 * EQF_FLOPS_PER_OPERATION };

typedef struct {
    eqf_steady_system system;
    size_t unknown_count, space_axis_count;
    eqf_matrix to_samples[EQF_MAX_AXES], from_samples[EQF_MAX_AXES], grams[EQF_MAX_AXES]; /* by space axis */
    /* The LU factorization of the transposed Jacobian. Its pivoting selects the unknowns that the equations determine,
     * so it does not depend on the Dirichlet problem being well posed. */
    eqf_matrix factor;
    int *pivots;
    eqf_matrix null_basis, normal_factor; /* [free unknown][unknown], and the Cholesky factor of its Gram matrix */
    double *row_scales, *residuals, *step, *field_weights, *samples;
} newton_solver;

static eqf_status create_solver(newton_solver *s, const eqf_state_space_model *model, const eqf_problem *problem,
                                const size_t *node_counts, eqf_arena *arena)
{
    bool has_free_boundary = false;
    for (size_t f = 0; f < problem->signature.variables.field_count; f++)
        has_free_boundary |= problem->fields[f].estimates[0] != NULL;
    *s = (newton_solver){.space_axis_count = problem->axis_count - 1};
    EQF_TRY(eqf_create_steady_system(&s->system, model, problem, node_counts, has_free_boundary, arena));
    size_t count = s->unknown_count = s->system.unknown_field_count * s->system.node_count,
           row_count = s->system.row_count;
    for (size_t a = 0; a < s->space_axis_count; a++) {
        eqf_axis nodes = s->system.axes[a + 1].nodes;
        EQF_TRY(eqf_create_chebyshev_interpolation(&s->to_samples[a], nodes, problem->axes[a + 1], arena));
        EQF_TRY(eqf_create_matrix(&s->grams[a], nodes.count, nodes.count, arena));
        EQF_TRY(eqf_create_matrix(&s->from_samples[a], nodes.count, problem->axes[a + 1].count, arena));
        eqf_compute_gram(s->grams[a], s->to_samples[a], EQF_TRANSPOSE, 0);
        eqf_multiply_matrices(s->from_samples[a], 1, s->system.axes[a + 1].derivatives[0], EQF_NO_TRANSPOSE,
                              s->to_samples[a], EQF_TRANSPOSE, 0);
    }
    EQF_TRY(eqf_create_matrix(&s->factor, row_count, count, arena));
    EQF_TRY(eqf_create_matrix(&s->null_basis, count - row_count, count, arena));
    EQF_TRY(eqf_create_matrix(&s->normal_factor, count - row_count, count - row_count, arena));
    EQF_ALLOC(s->pivots, row_count, arena);
    EQF_ALLOC(s->row_scales, row_count, arena);
    EQF_ALLOC(s->residuals, row_count, arena);
    EQF_ALLOC(s->step, count, arena);
    EQF_ALLOC(s->samples, problem->snapshot_size, arena);
    EQF_ALLOC(s->field_weights, s->system.unknown_field_count, arena);
    for (size_t f = 0; f < s->system.unknown_field_count; f++) {
        eqf_error_sums moments = {0};
        for (size_t i = 0; problem->fields[f].estimates[0] && i < problem->snapshot_size; i++)
            eqf_accumulate_error(&moments, 0, problem->fields[f].estimates[0][i]);
        s->field_weights[f] = moments.total_sum_squares > 0 ? moments.count / moments.total_sum_squares : moments.count;
    }
    return EQF_OK;
}

/* Undoes the row interchanges of the factorization in each row of `vectors`. */
static void restore_order(eqf_matrix vectors, const newton_solver *s)
{
    LAPACKE_dlaswp_work(LAPACK_COL_MAJOR, (int)vectors.row_count, vectors.data, (int)vectors.stride, 1,
                        (int)s->factor.row_count, s->pivots, -1);
}

/* With P J' = [L1; L2] U, the rows of [-L2 inv(L1), I] P solve the linearized homogeneous equations. */
static eqf_status factorize_null_space(const newton_solver *s)
{
    EQF_SCRATCH(scratch);
    eqf_matrix basis = s->null_basis;
    size_t row_count = s->factor.row_count, free_count = basis.row_count, node_count = s->system.node_count;
    for (size_t k = 0; k < free_count; k++)
        for (size_t i = 0; i < s->unknown_count; i++)
            EQF_AT(basis, k, i) = i < row_count ? -EQF_AT(s->factor, i, row_count + k) : i == row_count + k;
    cblas_dtrsm(CblasColMajor, CblasLeft, CblasLower, CblasTrans, CblasUnit, (int)row_count, (int)free_count, 1,
                s->factor.data, (int)s->factor.stride, basis.data, (int)basis.stride);
    restore_order(basis, s);
    EQF_NEW_MATRIX(products, node_count, free_count, scratch);
    for (size_t f = 0; f < s->system.unknown_field_count; f++) {
        eqf_matrix block = eqf_view_submatrix(basis, 0, f * node_count, free_count, node_count);
        EQF_TRY(eqf_apply_kronecker_product(products.data, s->grams, s->space_axis_count, block));
        eqf_multiply_matrices(s->normal_factor, s->field_weights[f], block, EQF_NO_TRANSPOSE, products,
                              EQF_NO_TRANSPOSE, f > 0);
    }
    double trace = 0;
    for (size_t k = 0; k < free_count; k++)
        trace += EQF_AT(s->normal_factor, k, k);
    for (size_t k = 0; k < free_count; k++)
        EQF_AT(s->normal_factor, k, k) += RIDGE * trace / (double)free_count;
    return eqf_factorize_cholesky(s->normal_factor)
               ? EQF_OK
               : EQF_FAIL(EQF_NUMERICAL, "the data do not determine the %zu boundary values", free_count);
}

static eqf_status factorize_jacobian(const newton_solver *s)
{
    size_t row_count = s->factor.row_count, count = s->unknown_count;
    eqf_count_operations(row_count * count * count / FLOPS_PER_OPERATION);
    EQF_TRY(eqf_check_cancellation());
    eqf_assemble_steady_jacobian(s->factor, &s->system);
    for (size_t r = 0; r < row_count; r++) {
        double *row = eqf_get_row(s->factor, r);
        s->row_scales[r] = 1 / sqrt(eqf_dot(row, row, count));
        cblas_dscal((int)count, s->row_scales[r], row, 1);
    }
    LAPACKE_dgetrf_work(LAPACK_COL_MAJOR, (int)count, (int)row_count, s->factor.data, (int)count, s->pivots);
    for (size_t r = 0; r < row_count; r++)
        if (!(fabs(EQF_AT(s->factor, r, r)) > MIN_PIVOT))
            return EQF_FAIL(EQF_NUMERICAL,
                            "the boundary-value problem has no unique solution (pivot %.2g); it is at a resonance, or "
                            "needs a Dirichlet value in --boundary or another initial guess in --start",
                            EQF_AT(s->factor, r, r));
    return s->null_basis.row_count ? factorize_null_space(s) : EQF_OK;
}

static eqf_status interpolate_to_samples(double *out, const newton_solver *s, const eqf_matrix *matrices,
                                         const double *values, size_t field)
{
    size_t count = s->system.node_count;
    return eqf_apply_kronecker_product(out, matrices, s->space_axis_count,
                                       eqf_view_matrix(values + field * count, 1, count));
}

/* Adds the homogeneous solution that brings the step's end nearest to the estimates. */
static eqf_status fit_free_unknowns(const newton_solver *s)
{
    EQF_SCRATCH(scratch);
    const eqf_problem *problem = s->system.problem;
    size_t node_count = s->system.node_count, free_count = s->null_basis.row_count;
    double *end;
    EQF_CLONE(end, s->step, s->unknown_count, scratch);
    eqf_add_scaled(end, 1, s->system.values, s->unknown_count);
    EQF_NEW(double, gradient, node_count, scratch);
    EQF_NEW(double, coefficients, free_count, scratch);
    for (size_t f = 0; f < s->system.unknown_field_count; f++) {
        if (!problem->fields[f].estimates[0])
            continue;
        EQF_TRY(interpolate_to_samples(s->samples, s, s->to_samples, end, f));
        eqf_add_scaled(s->samples, -1, problem->fields[f].estimates[0], problem->snapshot_size);
        EQF_TRY(eqf_apply_kronecker_product(gradient, s->from_samples, s->space_axis_count,
                                            eqf_view_matrix(s->samples, 1, problem->snapshot_size)));
        for (size_t k = 0; k < free_count; k++)
            coefficients[k] -=
                s->field_weights[f] * eqf_dot(eqf_get_row(s->null_basis, k) + f * node_count, gradient, node_count);
    }
    eqf_solve_cholesky(s->normal_factor, coefficients);
    for (size_t k = 0; k < free_count; k++)
        eqf_add_scaled(s->step, coefficients[k], eqf_get_row(s->null_basis, k), s->unknown_count);
    return EQF_OK;
}

static eqf_status compute_step(const newton_solver *s)
{
    int row_count = (int)s->factor.row_count, stride = (int)s->factor.stride;
    for (size_t i = 0; i < s->unknown_count; i++)
        s->step[i] = i < s->factor.row_count ? -s->residuals[i] * s->row_scales[i] : 0;
    cblas_dtrsv(CblasColMajor, CblasUpper, CblasTrans, CblasNonUnit, row_count, s->factor.data, stride, s->step, 1);
    cblas_dtrsv(CblasColMajor, CblasLower, CblasTrans, CblasUnit, row_count, s->factor.data, stride, s->step, 1);
    restore_order(eqf_view_matrix(s->step, 1, s->unknown_count), s);
    return s->null_basis.row_count ? fit_free_unknowns(s) : EQF_OK;
}

/* The largest ratio, over the fields, of `matrices` applied to `values` to the variation of the solution. */
static eqf_status compute_relative_size(double *out, const newton_solver *s, const eqf_matrix *matrices,
                                        const double *values)
{
    EQF_SCRATCH(scratch);
    const eqf_problem *problem = s->system.problem;
    EQF_NEW(double, solution, problem->snapshot_size, scratch);
    *out = 0;
    for (size_t f = 0; f < s->system.unknown_field_count; f++) {
        eqf_error_sums sums = {0};
        EQF_TRY(interpolate_to_samples(solution, s, s->to_samples, s->system.values, f));
        EQF_TRY(interpolate_to_samples(s->samples, s, matrices, values, f));
        eqf_add_scaled(s->samples, 1, solution, problem->snapshot_size);
        eqf_accumulate_snapshot_error(&sums, problem, s->samples, solution, NULL);
        sums.total_sum_squares += 1e-12 * sums.count * sums.mean * sums.mean; /* round-off of a constant solution */
        *out = fmax(*out, eqf_compute_relative_error(&sums, 1));
    }
    return EQF_OK;
}

static double compute_residual_norm(const newton_solver *s)
{
    double sum = 0;
    for (size_t r = 0; r < s->factor.row_count; r++)
        sum += pow(s->residuals[r] * s->row_scales[r], 2);
    return sum;
}

/* Halves the step until the residuals are finite and, with should_decrease, smaller. */
static eqf_status take_step(const newton_solver *s, bool should_decrease)
{
    double max_norm = should_decrease ? compute_residual_norm(s) : INFINITY;
    for (int k = 0; k < MAX_BACKTRACKS; k++) {
        eqf_add_scaled(s->system.values, k ? -ldexp(1, -k) : 1, s->step, s->unknown_count);
        EQF_TRY(eqf_evaluate_steady_system(s->residuals, &s->system));
        if (compute_residual_norm(s) < max_norm)
            break;
    }
    return EQF_OK;
}

static eqf_status run_newton(const newton_solver *s, double tolerance)
{
    double size = INFINITY, previous_size = INFINITY;
    EQF_TRY(eqf_evaluate_steady_system(s->residuals, &s->system));
    for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++, previous_size = size) {
        if (!isfinite(eqf_dot(s->residuals, s->residuals, s->factor.row_count)))
            return EQF_FAIL(EQF_NUMERICAL, "the equations are not finite in iteration %d of Newton's method",
                            iteration);
        for (bool is_fresh = !iteration;; is_fresh = true) {
            if (is_fresh)
                EQF_TRY(factorize_jacobian(s));
            EQF_TRY(compute_step(s));
            EQF_TRY(compute_relative_size(&size, s, s->to_samples, s->step));
            if (is_fresh || size < fmax(MAX_CONTRACTION * previous_size, STEP_TOLERANCE * tolerance))
                break;
        }
        bool is_converged = size < STEP_TOLERANCE * tolerance;
        EQF_TRY(take_step(s, !is_converged && !s->null_basis.row_count));
        if (is_converged)
            return EQF_OK;
    }
    return EQF_FAIL(EQF_NUMERICAL,
                    "Newton's method did not converge in %d iterations (relative step %.2g); the boundary-value "
                    "problem has no solution, is at a resonance, or needs another initial guess in --start",
                    MAX_ITERATIONS, size);
}

/* The highest degrees along each axis estimate its truncation error. */
static eqf_status estimate_axis_errors(double *errors, const newton_solver *s, eqf_arena *arena)
{
    for (size_t a = 0; a < s->space_axis_count; a++) {
        eqf_matrix matrices[EQF_MAX_AXES];
        memcpy(matrices, s->to_samples, sizeof matrices);
        EQF_TRY(eqf_create_matrix(&matrices[a], matrices[a].row_count, matrices[a].column_count, arena));
        eqf_multiply_matrices(matrices[a], 1, s->to_samples[a], EQF_NO_TRANSPOSE, s->system.axes[a + 1].tail,
                              EQF_NO_TRANSPOSE, 0);
        EQF_TRY(compute_relative_size(&errors[a + 1], s, matrices, s->system.values));
    }
    return EQF_OK;
}

/* Multiplies the counts of the axes whose error exceeds `tolerance`, within the limits. False if none grows. */
static bool refine_node_counts(size_t *counts, const double *errors, double tolerance, const newton_solver *s)
{
    double axis_count = 0;
    bool has_grown = false;
    for (size_t a = 1; a <= s->space_axis_count; a++)
        axis_count += errors[a] > tolerance;
    double factor = fmin(REFINEMENT, pow(MAX_UNKNOWNS / (double)s->unknown_count, 1 / fmax(axis_count, 1)));
    for (size_t a = 1; a <= s->space_axis_count; a++) {
        size_t count = EQF_MIN((size_t)(factor * (double)counts[a]), MAX_AXIS_NODES);
        if (errors[a] > tolerance && count > counts[a] + 1)
            counts[a] = count, has_grown = true;
    }
    return has_grown;
}

static eqf_status store_solution(eqf_prediction *out, const newton_solver *s, const double *errors, double tolerance,
                                 eqf_arena *arena)
{
    for (size_t f = 0; f < s->system.unknown_field_count; f++)
        EQF_TRY(interpolate_to_samples(out->values[f], s, s->to_samples, s->system.values, f));
    for (size_t a = 1; a <= s->space_axis_count; a++)
        out->error = fmax(out->error, errors[a]);
    if ((out->is_unconverged = out->error > fmax(MAX_CONVERGED_ERROR, tolerance)))
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena, "The solution is not resolved by %zu nodes: expect an error of %.0f%% or more.",
                            s->system.node_count, 100 * out->error));
    return EQF_OK;
}

static eqf_status solve_steady_problem(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                       const eqf_solver_options *options, eqf_arena *arena)
{
    double tolerance = options->tolerance > 0 ? options->tolerance
                                              : fmax(DEFAULT_TOLERANCE, TOLERANCE_PER_NOISE * problem->relative_noise),
           field_count = 0;
    size_t counts[EQF_MAX_AXES] = {0};
    for (size_t f = 0; f < self->signature.variables.field_count; f++)
        field_count += self->signature.orders[f] != EQF_EXOGENOUS;
    double count = fmin(INITIAL_AXIS_NODES[problem->axis_count],
                        pow(MAX_UNKNOWNS / field_count, 1 / (double)(problem->axis_count - 1)));
    if (count < MIN_AXIS_NODES)
        return EQF_FAIL(EQF_BAD_INPUT, "%.0f steady fields on %zu space axes exceed the limit of %d unknown values",
                        field_count, problem->axis_count - 1, MAX_UNKNOWNS);
    for (size_t a = 1; a < problem->axis_count; a++)
        counts[a] = (size_t)count;
    /* A failure may be that of too few nodes, so it is accepted only from the second grid on. */
    for (bool is_first = true;; is_first = false) {
        EQF_SCRATCH(scratch);
        newton_solver s;
        double errors[EQF_MAX_AXES] = {0, INFINITY, INFINITY, INFINITY};
        EQF_TRY(create_solver(&s, self->context, problem, counts, scratch));
        eqf_status status = run_newton(&s, tolerance);
        if (status == EQF_OK)
            EQF_TRY(estimate_axis_errors(errors, &s, scratch));
        else if (status != EQF_NUMERICAL || !is_first)
            return status;
        if (!refine_node_counts(counts, errors, tolerance, &s))
            return status ? status : store_solution(out, &s, errors, tolerance, arena);
    }
}

eqf_status eqf_create_steady_predictor(eqf_predictor *out, const eqf_state_space_model *model)
{
    *out = (eqf_predictor){
        .name = "collocation", .signature = model->signature, .predict = solve_steady_problem, .context = model};
    if (model->invariant_count)
        return EQF_FAIL(EQF_BAD_INPUT, "the steady model has %zu more equations than unknown fields",
                        model->invariant_count);
    return eqf_require_constants(model);
}
