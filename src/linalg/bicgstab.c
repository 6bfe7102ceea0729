#include "linalg/bicgstab.h"

enum { MAX_ITERATIONS = 60 };
/* Inexact Newton: the outer iteration corrects the remaining error. */
static const double RELATIVE_TOLERANCE = 3e-3, ABSOLUTE_TOLERANCE = 3e-3;

/* Left preconditioning keeps the residual in the units of the state. */
static void apply_preconditioned_matrix(double *out, const eqf_iterative_system *s, const double *values)
{
    s->apply_matrix(s->context, s->workspace, values);
    s->apply_preconditioner(s->context, out, s->workspace);
}

static double compute_scaled_dot(const eqf_iterative_system *s, const double *a, const double *b, const double *scale)
{
    double sum = 0;
    for (size_t first = 0; first < s->size; first += s->block_size)
        sum += eqf_dot(a + first, b + first, s->block_size) / scale[first] / scale[first];
    return sum;
}

size_t eqf_solve_bicgstab(double *x, const eqf_iterative_system *system, const double *scale)
{
    const eqf_iterative_system *s = system;
    size_t n = s->size, product_count = 0;
    double *residual = s->workspace + n, *shadow = residual + n, *direction = shadow + n, *v = direction + n,
           *w = v + n;
    s->apply_preconditioner(s->context, residual, x);
    memset(x, 0, n * sizeof *x);
    memcpy(shadow, residual, n * sizeof *x);
    memcpy(direction, residual, n * sizeof *x);
    double rho = compute_scaled_dot(s, residual, residual, scale),
           min_threshold = (double)n * pow(ABSOLUTE_TOLERANCE, 2);
    double threshold = fmax(rho * pow(RELATIVE_TOLERANCE, 2), min_threshold);
    bool has_converged = rho <= threshold;
    if (has_converged)
        memcpy(x, residual, n * sizeof *x);
    while (!has_converged && product_count < 2 * (size_t)MAX_ITERATIONS && isfinite(rho)) {
        apply_preconditioned_matrix(v, s, direction), product_count++;
        double alpha = rho / compute_scaled_dot(s, shadow, v, scale);
        eqf_add_scaled(x, alpha, direction, n);
        eqf_add_scaled(residual, -alpha, v, n);
        if ((has_converged = compute_scaled_dot(s, residual, residual, scale) <= threshold))
            break;
        apply_preconditioned_matrix(w, s, residual), product_count++;
        double omega = compute_scaled_dot(s, w, residual, scale) / compute_scaled_dot(s, w, w, scale);
        eqf_add_scaled(x, omega, residual, n);
        eqf_add_scaled(residual, -omega, w, n);
        has_converged = compute_scaled_dot(s, residual, residual, scale) <= threshold;
        double next_rho = compute_scaled_dot(s, shadow, residual, scale), beta = next_rho / rho * alpha / omega;
        for (size_t i = 0; i < n; i++)
            direction[i] = residual[i] + beta * (direction[i] - omega * v[i]);
        rho = next_rho;
    }
    if (!has_converged)
        x[0] = NAN;
    return product_count;
}
