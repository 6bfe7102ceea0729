#include "integrate/runge_kutta.h"

#include <float.h>
#include <lapacke.h>

enum { MAX_DENSE_SIZE = 600, MAX_NEWTON_ITERATIONS = 7, MAX_INITIALIZATION_ITERATIONS = 60, MAX_BACKTRACKS = 30 };
/* Newton convergence threshold, as a fraction of the local error tolerance. */
static const double NEWTON_TOLERANCE = 0.03;
/* Error control of a scalar block is relative down to this fraction of its range, since it may decay and regrow. */
static const double MIN_SCALE_FRACTION = 1e-4;

/* A range below this fraction of the magnitude is rounding error. */
static const double ROUNDOFF_FRACTION = 1e-11;

typedef struct {
    const eqf_vector_field *field;
    eqf_matrix matrix;
    int *pivots;
    double *perturbed, *rhs, *perturbed_rhs;
    const double *low, *high;
    size_t block_size;
} dense_solver;

static void approximate_jacobian(const dense_solver *d, double t, const double *state)
{
    const eqf_vector_field *field = d->field;
    memcpy(d->perturbed, state, field->size * sizeof *state);
    field->rhs(field->context, d->rhs, t, state);
    for (size_t j = 0; j < field->size; j++) {
        double size = fmax(fabs(state[j]), d->high[j / d->block_size] - d->low[j / d->block_size]);
        double increment = sqrt(DBL_EPSILON) * (size > 0 ? size : 1);
        d->perturbed[j] += increment;
        field->rhs(field->context, d->perturbed_rhs, t, d->perturbed);
        d->perturbed[j] = state[j];
        for (size_t i = 0; i < field->size; i++)
            EQF_AT(d->matrix, i, j) = (d->perturbed_rhs[i] - d->rhs[i]) / increment;
    }
}

static bool prepare_dense_solver(void *context, double step, double t, const double *state)
{
    const dense_solver *d = context;
    const eqf_vector_field *field = d->field;
    int n = (int)field->size;
    approximate_jacobian(d, t, state);
    for (size_t i = 0; i < field->size; i++)
        for (size_t j = 0; j < field->size; j++)
            EQF_AT(d->matrix, i, j) =
                (i == j && !(field->is_algebraic && field->is_algebraic[i])) - step * EQF_AT(d->matrix, i, j);
    return LAPACKE_dgetrf_work(LAPACK_COL_MAJOR, n, n, d->matrix.data, n, d->pivots) == 0;
}

static double solve_dense_system(void *context, double *b, const double *scale)
{
    const dense_solver *d = context;
    int n = (int)d->field->size;
    (void)scale;
    LAPACKE_dgetrs_work(LAPACK_COL_MAJOR, 'T', n, 1, d->matrix.data, n, d->pivots, b, n);
    return 1 + n / 20.0;
}

static eqf_status add_dense_solver(eqf_step_workspace *s, eqf_arena *arena)
{
    size_t n = s->field->size;
    EQF_NEW(dense_solver, d, 1, arena);
    *d = (dense_solver){s->field, .low = s->low, .high = s->high, .block_size = s->block_size};
    EQF_TRY(eqf_create_matrix(&d->matrix, n, n, arena));
    EQF_ALLOC(d->pivots, n, arena);
    EQF_ALLOC(d->perturbed, 3 * n, arena);
    d->rhs = d->perturbed + n, d->perturbed_rhs = d->rhs + n;
    s->linear_solver = (eqf_newton_linear_solver){prepare_dense_solver, solve_dense_system, 2 + (double)n};
    s->solver_context = d;
    return EQF_OK;
}

EQF_VECTOR_CLONES static void extend_range_by_array(double *low, double *high, const double *values, size_t count)
{
    double minimum = *low, maximum = *high;
#pragma omp simd reduction(min : minimum) reduction(max : maximum)
    for (size_t i = 0; i < count; i++) {
        minimum = values[i] < minimum ? values[i] : minimum;
        maximum = values[i] > maximum ? values[i] : maximum;
    }
    *low = minimum, *high = maximum;
}

static inline void extend_range(double *low, double *high, const double *values, size_t count)
{
    if (count > 1)
        extend_range_by_array(low, high, values, count);
    else
        *low = EQF_MIN(*values, *low), *high = EQF_MAX(*values, *high);
}

static void update_ranges(eqf_step_workspace *s)
{
    for (size_t b = 0; b < s->block_count; b++)
        extend_range(&s->low[b], &s->high[b], s->state + b * s->block_stride, s->block_size);
}

static void reset_ranges(eqf_step_workspace *s)
{
    for (size_t b = 0; b < s->block_count; b++)
        s->low[b] = INFINITY, s->high[b] = -INFINITY;
    update_ranges(s);
    for (size_t b = 0; b < s->block_count; b++)
        s->is_constant[b] = s->high[b] - s->low[b] <= ROUNDOFF_FRACTION * fabs(s->high[b]);
}

eqf_status eqf_create_step_workspace(eqf_step_workspace *out, const eqf_vector_field *field, eqf_arena *arena)
{
    size_t block_count = field->block_count ? field->block_count : field->size;
    *out = (eqf_step_workspace){field,
                                field->linear_solver,
                                field->context,
                                .block_count = block_count,
                                .block_stride = field->lane_count ? field->lane_count : field->size / block_count,
                                .block_size = field->lane_count ? 1 : field->size / block_count};
    double **buffers[] = {&out->state, &out->next, &out->stage_base, &out->correction, &out->scale};
    for (size_t k = 0; k < EQF_COUNT(buffers); k++)
        EQF_ALLOC(*buffers[k], field->size, arena);
    for (size_t k = 0; k < EQF_MAX_STAGES; k++)
        EQF_ALLOC(out->stage_rhs[k], field->size, arena);
    EQF_ALLOC(out->low, block_count, arena);
    EQF_ALLOC(out->high, block_count, arena);
    EQF_ALLOC(out->is_constant, block_count, arena);
    return field->linear_solver.prepare || field->size > MAX_DENSE_SIZE ? EQF_OK : add_dense_solver(out, arena);
}

void eqf_reset_step_workspace(eqf_step_workspace *s, double tolerance)
{
    s->tolerance = tolerance, s->has_rhs = false, s->prepared_step = s->cost = 0;
    reset_ranges(s);
}

/* Scales errors by each block's range, which makes error control invariant to units and offsets. */
static void set_scale(eqf_step_workspace *s, bool is_tiny_step)
{
    for (size_t b = 0, first = 0; b < s->block_count; b++, first += s->block_stride) {
        double low = s->low[b], high = s->high[b];
        bool is_zero = low == 0 && high == 0;
        extend_range(&low, &high, s->next + first, s->block_size);
        double max_magnitude = EQF_MAX(-low, high),
               size = EQF_MAX(high - low, s->is_constant[b] ? MIN_SCALE_FRACTION * max_magnitude : 0);
        if (s->block_size == 1 && !s->field->is_discontinuous) {
            double magnitude = EQF_MAX(fabs(s->state[first]), fabs(s->next[first]));
            size = EQF_MIN(size, EQF_MAX(magnitude, MIN_SCALE_FRACTION * size));
        }
        if (s->field->min_scales)
            size = EQF_MAX(size, s->field->min_scales[b]);
        double tolerance = EQF_MAX(size * s->tolerance, 100 * DBL_EPSILON * max_magnitude);
        tolerance = EQF_MAX(is_zero && is_tiny_step ? EQF_MAX(max_magnitude, tolerance) : tolerance, 1e-100);
        for (size_t i = 0; i < s->block_size; i++)
            s->scale[first + i] = tolerance;
    }
}

static double compute_scaled_norm(const eqf_step_workspace *s, const double *values)
{
    double sum = 0;
    for (size_t b = 0, first = 0; b < s->block_count; b++, first += s->block_stride) {
        double scale = s->scale[first];
        sum += (s->block_size > 1 ? eqf_dot(values + first, values + first, s->block_size)
                                  : values[first] * values[first]) /
               (scale * scale);
    }
    return isnan(sum) ? INFINITY : sqrt(sum / (double)(s->block_count * s->block_size));
}

/* out = base + step (weights . stage_rhs) over `size` entries; `base` may be NULL. */
EQF_VECTOR_CLONES static void combine_stages(double *restrict out, size_t size, const double *base,
                                             const eqf_step_workspace *s, const double *weights, size_t count,
                                             double step)
{
    enum { UNROLL = 2, CHUNK_SIZE = UNROLL * EQF_VECTOR_WIDTH };
    const double *stages[EQF_MAX_STAGES];
    double factors[EQF_MAX_STAGES];
    size_t term_count = 0, i = 0;
    for (size_t k = 0; k < count; k++)
        if (weights[k] != 0)
            stages[term_count] = s->stage_rhs[k], factors[term_count++] = step * weights[k];
    for (; i + CHUNK_SIZE <= size; i += CHUNK_SIZE) {
        eqf_vector sums[UNROLL];
        for (size_t v = 0; v < UNROLL; v++)
            sums[v] = base ? ((const eqf_vector *)(base + i))[v] : (eqf_vector){0};
        for (size_t k = 0; k < term_count; k++)
            for (size_t v = 0; v < UNROLL; v++)
                sums[v] += factors[k] * ((const eqf_vector *)(stages[k] + i))[v];
        for (size_t v = 0; v < UNROLL; v++)
            ((eqf_vector *)(out + i))[v] = sums[v];
    }
    for (; i < size; i++) {
        double sum = base ? base[i] : 0;
        for (size_t k = 0; k < term_count; k++)
            sum += factors[k] * stages[k][i];
        out[i] = sum;
    }
}

static void evaluate_rhs(eqf_step_workspace *s, double *out, double t, const double *state)
{
    s->field->rhs(s->field->context, out, t, state);
    s->cost++;
}

static bool is_algebraic(const eqf_step_workspace *s, size_t i)
{
    return s->field->is_algebraic && s->field->is_algebraic[i];
}

static bool prepare_linear_solver(eqf_step_workspace *s, double step, double t)
{
    s->cost += s->linear_solver.preparation_cost;
    s->contraction = 1;
    s->prepared_step = s->linear_solver.prepare(s->solver_context, step, t, s->state) ? step : 0;
    return s->prepared_step > 0;
}

static void solve_linear_system(eqf_step_workspace *s, double *b)
{
    s->cost += s->linear_solver.solve(s->solver_context, b, s->scale);
}

/* Solves next = stage_base + step rhs(next) by simplified Newton. Returns the iteration count, or 0 on failure. */
EQF_VECTOR_CLONES static size_t solve_stage(eqf_step_workspace *s, size_t stage, double t, double step,
                                            bool is_tiny_step)
{
    size_t n = s->field->size;
    double *rhs = s->stage_rhs[stage], previous_norm = INFINITY;
    for (size_t i = 0; i < n; i++)
        s->next[i] = s->stage_base[i] + step * s->stage_rhs[stage - 1][i];
    for (size_t iteration = 1; iteration <= MAX_NEWTON_ITERATIONS; iteration++) {
        evaluate_rhs(s, rhs, t, s->next);
        for (size_t i = 0; i < n; i++)
            s->correction[i] = s->stage_base[i] + step * rhs[i] - s->next[i];
        for (size_t i = 0; s->field->is_algebraic && i < n; i++)
            s->correction[i] = is_algebraic(s, i) ? s->prepared_step * rhs[i] : s->correction[i];
        solve_linear_system(s, s->correction);
        eqf_add_scaled(s->next, 1, s->correction, n);
        if (iteration == 1)
            set_scale(s, is_tiny_step);
        double norm = compute_scaled_norm(s, s->correction), contraction = norm / previous_norm;
        /* The first iteration uses the last observed contraction rate, relaxed towards 1 by the exponent 0.85. */
        if (iteration == 1)
            contraction = fmin(pow(fmax(s->contraction, 1e-6), 0.85), 0.5);
        s->contraction = contraction;
        if (norm > NEWTON_TOLERANCE && !(contraction < 0.9))
            return 0;
        if (norm <= NEWTON_TOLERANCE || norm * contraction / (1 - contraction) <= NEWTON_TOLERANCE) {
            for (size_t i = 0; i < n; i++)
                rhs[i] = (s->next[i] - s->stage_base[i]) * (1 / step);
            return iteration;
        }
        previous_norm = norm;
    }
    return 0;
}

bool eqf_compute_implicit_stages(eqf_step_workspace *s, const eqf_integrator_ops *method, double t, double step,
                                 bool is_tiny_step)
{
    double diagonal_step = step * method->a[1][1];
    /* Newton convergence is tested on the state alone, so sensitivities need a current Jacobian. */
    bool is_new_matrix = s->field->lane_count || fabs(s->prepared_step / diagonal_step - 1) > 0.05;
    if (is_new_matrix && !prepare_linear_solver(s, diagonal_step, t))
        return false;
    memcpy(s->next, s->state, s->field->size * sizeof *s->next);
    set_scale(s, is_tiny_step);
    size_t total_iterations = 0;
    for (size_t k = 1; k < method->stage_count; k++) {
        combine_stages(s->stage_base, s->field->size, s->state, s, method->a[k], k, step);
        size_t iterations = solve_stage(s, k, t + method->c[k] * step, diagonal_step, is_tiny_step);
        if (!iterations) {
            s->prepared_step = 0;
            return !is_new_matrix && eqf_compute_implicit_stages(s, method, t, step, is_tiny_step);
        }
        total_iterations += iterations;
    }
    /* More than two iterations per stage indicate a stale Newton matrix. */
    if (!is_new_matrix &&
        4 * ((double)total_iterations - 2 * (double)(method->stage_count - 1)) > s->linear_solver.preparation_cost)
        s->prepared_step = 0;
    return true;
}

bool eqf_compute_explicit_stages(eqf_step_workspace *s, const eqf_integrator_ops *method, double t, double step,
                                 bool is_tiny_step)
{
    (void)is_tiny_step;
    for (size_t k = 1; k < method->stage_count; k++) {
        combine_stages(s->next, s->field->size, s->state, s, method->a[k], k, step);
        evaluate_rhs(s, s->stage_rhs[k], t + method->c[k] * step, s->next);
    }
    if (!method->is_first_same_as_last)
        combine_stages(s->next, s->field->size, s->state, s, method->b, method->stage_count, step);
    return true;
}

double eqf_try_step(eqf_step_workspace *s, const eqf_integrator_ops *method, double t, double step, bool is_tiny_step)
{
    if (!s->has_rhs) {
        evaluate_rhs(s, s->stage_rhs[0], t, s->state);
        for (size_t i = 0; s->field->is_algebraic && i < s->field->size; i++)
            s->stage_rhs[0][i] = is_algebraic(s, i) ? 0 : s->stage_rhs[0][i];
        s->has_rhs = true;
    }
    if (!method->compute_stages(s, method, t, step, is_tiny_step))
        return INFINITY;
    double weights[EQF_MAX_STAGES];
    for (size_t k = 0; k < method->stage_count; k++)
        weights[k] = method->b[k] - method->embedded[k];
    combine_stages(s->correction, s->block_count * s->block_stride, NULL, s, weights, method->stage_count, step);
    set_scale(s, is_tiny_step);
    if (eqf_is_implicit(
            method)) { /* filter the estimate: the embedded method overestimates the error of stiff components */
        for (size_t i = 0; s->field->is_algebraic && i < s->field->size; i++)
            s->correction[i] = is_algebraic(s, i) ? 0 : s->correction[i];
        solve_linear_system(s, s->correction);
    }
    return isfinite(s->scale[0]) ? compute_scaled_norm(s, s->correction) : INFINITY;
}

static void swap_buffers(double **a, double **b)
{
    double *saved = *a;
    *a = *b, *b = saved;
}

void eqf_accept_step(eqf_step_workspace *s, const eqf_integrator_ops *method)
{
    swap_buffers(&s->state, &s->next);
    s->has_rhs = method->is_first_same_as_last;
    if (s->has_rhs)
        swap_buffers(&s->stage_rhs[0], &s->stage_rhs[method->stage_count - 1]);
    update_ranges(s);
}

/* Writes the constraint residuals, times `step`, to `out`, and returns their sum of squares. */
static double compute_constraint_residual(eqf_step_workspace *s, double *out, double t, const double *state,
                                          double step)
{
    evaluate_rhs(s, out, t, state);
    for (size_t i = 0; i < s->field->size; i++)
        out[i] = is_algebraic(s, i) ? step * out[i] : 0;
    return eqf_dot(out, out, s->field->size);
}

eqf_status eqf_solve_initial_constraints(eqf_step_workspace *s, double t, double span)
{
    size_t n = s->field->size;
    double step = 1e-12 * span; /* small enough to leave the differential entries unchanged */
    for (size_t iteration = 0; iteration < MAX_INITIALIZATION_ITERATIONS && prepare_linear_solver(s, step, t);
         iteration++) {
        double squared_residual = compute_constraint_residual(s, s->correction, t, s->state, step), step_length = 1;
        for (size_t i = 0; i < n; i++)
            s->scale[i] = 1e-100; /* disables the iterative solver's absolute tolerance */
        solve_linear_system(s, s->correction);
        for (size_t i = 0; i < n; i++)
            s->correction[i] = is_algebraic(s, i) ? s->correction[i] : 0;
        for (size_t backtrack_count = 0; backtrack_count < MAX_BACKTRACKS; backtrack_count++, step_length /= 2) {
            for (size_t i = 0; i < n; i++)
                s->next[i] = s->state[i] + step_length * s->correction[i];
            if (compute_constraint_residual(s, s->stage_base, t, s->next, step) <= squared_residual)
                break;
        }
        swap_buffers(&s->state, &s->next);
        reset_ranges(s);
        set_scale(s, false);
        if (compute_scaled_norm(s, s->correction) <= 1)
            return EQF_OK;
    }
    return EQF_FAIL(EQF_NUMERICAL,
                    "the algebraic equations cannot be solved at the initial time; they must be of index 1, and may "
                    "need a better initial guess in --start");
}
