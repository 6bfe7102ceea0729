#include "data/pspline.h"
#include "linalg/dense.h"
#include "optimize/geometric_search.h"

#include <cblas.h>
#include <lapacke.h>

enum { TRACE_PROBE_COUNT = 3, PENALTY_ORDER = 3, MAX_SWEEPS = 8, POINTS_PER_FUNCTION = 20 };
/* Limit on the multiplications in one factorization. */
static const double MAX_FLOPS = 4e9;
static const double KNOT_FACTOR = 1.3, SMOOTHING_FACTOR = 8, INITIAL_SMOOTHING = 1e-3, MIN_SMOOTHING = 1e-8;
/* A change must reduce gcv_score by this fraction. */
static const double MIN_IMPROVEMENT = 0.004;

/* High degrees suit smooth fields, but each point has (degree + 1)^axis_count nonzero basis functions. */
static size_t get_spline_degree(size_t axis_count)
{
    return axis_count <= 2 ? 5 : 3;
}

size_t eqf_get_min_point_count(size_t axis_count)
{
    return 2 * (size_t)pow((double)get_spline_degree(axis_count) + 1, (double)axis_count);
}

/* The axis with the most basis functions is the slowest, which minimizes the bandwidth. */
static void compute_layout(eqf_pspline *spline)
{
    spline->size = 1, spline->bandwidth = 0;
    for (size_t a = 0; a < spline->axis_count; a++) {
        spline->strides[a] = 1;
        for (size_t b = 0; b < spline->axis_count; b++)
            spline->strides[a] *= spline->basis_sizes[b] < spline->basis_sizes[a] ||
                                          (spline->basis_sizes[b] == spline->basis_sizes[a] && b > a)
                                      ? spline->basis_sizes[b]
                                      : 1;
        spline->size *= spline->basis_sizes[a];
        spline->bandwidth += spline->basis.degree * spline->strides[a];
    }
}

void eqf_coarsen_pspline(eqf_pspline *spline, size_t point_count)
{
    double factor =
        fmin(pow((double)point_count / POINTS_PER_FUNCTION / (double)spline->size, 1 / (double)spline->axis_count), 1);
    for (size_t a = 0; a < spline->axis_count; a++)
        spline->basis_sizes[a] = EQF_MAX((size_t)(factor * (double)spline->basis_sizes[a]), spline->basis.degree + 1);
    compute_layout(spline);
}

size_t eqf_evaluate_pspline_basis(size_t *indices, double *values, const eqf_pspline *spline, const double *coords)
{
    size_t degree = spline->basis.degree, count = 1;
    indices[0] = 0, values[0] = 1;
    for (size_t stride = 1; stride < spline->size;) {
        size_t a = 0;
        while (spline->strides[a] != stride)
            a++;
        double position = coords[a] * (double)(spline->basis_sizes[a] - degree), axis_values[EQF_MAX_SPLINE_DEGREE + 1];
        size_t span = EQF_MIN((size_t)position, spline->basis_sizes[a] - degree - 1);
        eqf_evaluate_spline_basis(axis_values, &spline->basis, degree, position - (double)span, 0);
        for (size_t k = degree + 1; k-- > 0;)
            for (size_t i = 0; i < count; i++) {
                indices[k * count + i] = indices[i] + (span + k) * stride;
                values[k * count + i] = values[i] * axis_values[k];
            }
        count *= degree + 1, stride *= spline->basis_sizes[a];
    }
    return count;
}

double eqf_evaluate_pspline(const eqf_pspline *spline, const double *coefficients, const double *coords)
{
    size_t indices[EQF_MAX_NONZERO_BASIS];
    double values[EQF_MAX_NONZERO_BASIS], sum = 0;
    for (size_t k = eqf_evaluate_pspline_basis(indices, values, spline, coords); k-- > 0;)
        sum += values[k] * coefficients[indices[k]];
    return sum;
}

/* The right-hand sides are the values, then Rademacher probes for Hutchinson's estimate of effective_dof. */
typedef struct {
    double *band, *rhs; /* band[function][distance below the diagonal] */
    double sum_squares, point_count, total_weight;
} normal_equations;

EQF_VECTOR_CLONES static void add_points(normal_equations *system, const eqf_pspline *spline, eqf_point_cloud points)
{
    size_t indices[EQF_MAX_NONZERO_BASIS], width = spline->basis.degree + 1;
    double values[EQF_MAX_NONZERO_BASIS];
    for (const eqf_scattered_point *p = points.items; p < points.items + points.count; p++) {
        size_t count = eqf_evaluate_pspline_basis(indices, values, spline, p->coords);
        uint64_t signs;
        memcpy(&signs, &(double){p->coords[0] + M_PI * p->coords[1] + M_E * p->coords[2] + p->coords[3]}, sizeof signs);
        signs = (signs ^ signs >> 29) * 0x9e3779b97f4a7c15U;
        double rhs[TRACE_PROBE_COUNT + 1] = {p->weight * p->value}, sqrt_weight = sqrt(p->weight);
        for (size_t k = 1; k <= TRACE_PROBE_COUNT; k++)
            rhs[k] = signs >> (64 - k) & 1 ? sqrt_weight : -sqrt_weight;
        for (size_t i = 0; i < count; i++) {
            double *column = system->band + indices[i] * spline->bandwidth, scale = p->weight * values[i];
            for (size_t k = 0; k <= TRACE_PROBE_COUNT; k++)
                system->rhs[k * spline->size + indices[i]] += rhs[k] * values[i];
            size_t next = i - i % width + width; /* indices are contiguous in blocks of `width` */
            for (size_t j = i; j < next; j++)
                column[indices[j]] += scale * values[j];
            for (; next < count; next += width) {
                double *restrict target = column + indices[next];
                for (size_t j = 0; j < 4; j++)
                    target[j] += scale * values[next + j];
                for (size_t j = 4; j < 6 && width == 6; j++)
                    target[j] += scale * values[next + j];
            }
        }
        system->sum_squares += rhs[0] * p->value, system->total_weight += p->weight, system->point_count++;
    }
}

static void add_penalty(double *band, const eqf_pspline *spline, double penalty_weight)
{
    static const double difference[PENALTY_ORDER + 1] = {1, -3, 3, -1};
    for (size_t i = 0; i < spline->size; i++) {
        band[i * (spline->bandwidth + 1)] += 1e-6 * penalty_weight; /* ridge term for regions without points */
        for (size_t a = 0; a < spline->axis_count; a++)
            for (size_t j = 0;
                 i / spline->strides[a] % spline->basis_sizes[a] + PENALTY_ORDER < spline->basis_sizes[a] &&
                 j <= PENALTY_ORDER;
                 j++)
                for (size_t k = j; k <= PENALTY_ORDER; k++)
                    band[(i + j * spline->strides[a]) * (spline->bandwidth + 1) + (k - j) * spline->strides[a]] +=
                        penalty_weight * difference[j] * difference[k];
    }
}

static eqf_status solve_penalized_system(eqf_pspline *spline, const normal_equations *system, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    double *factor, *solutions, *residual;
    int size = (int)spline->size, bandwidth = (int)spline->bandwidth;
    EQF_CLONE(factor, system->band, spline->size * (spline->bandwidth + 1), scratch);
    EQF_CLONE(solutions, system->rhs, spline->size * (TRACE_PROBE_COUNT + 1), scratch);
    add_penalty(factor, spline, spline->smoothing_parameter * system->total_weight / (double)spline->size);
    spline->gcv_score = INFINITY;
    if (LAPACKE_dpbsv_work(LAPACK_COL_MAJOR, 'L', size, bandwidth, TRACE_PROBE_COUNT + 1, factor, bandwidth + 1,
                           solutions, size))
        return EQF_OK;
    EQF_CLONE(spline->coefficients, solutions, spline->size, arena);
    spline->effective_dof =
        eqf_dot(solutions + spline->size, system->rhs + spline->size, TRACE_PROBE_COUNT * spline->size) /
        TRACE_PROBE_COUNT;
    /* y'y + c'(N c - 2 b), for the coefficients c and the unpenalized normal equations N, b */
    EQF_CLONE(residual, system->rhs, spline->size, scratch);
    cblas_dsbmv(CblasColMajor, CblasLower, size, bandwidth, 1, system->band, bandwidth + 1, solutions, 1, -2, residual,
                1);
    double residual_squares = system->sum_squares + eqf_dot(solutions, residual, spline->size);
    spline->gcv_score = fmax(residual_squares, 1e-12 * system->sum_squares) * system->point_count /
                        pow(fmax(system->point_count - spline->effective_dof, 1), 2);
    return EQF_OK;
}

/* Fits with the current knots. If `should_tune`, minimizes gcv_score over smoothing_parameter by a line search. */
static eqf_status fit_with_fixed_knots(eqf_pspline *spline, eqf_point_cloud points, bool should_tune, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    normal_equations system = {0};
    EQF_ALLOC(system.band, spline->size * (spline->bandwidth + 1), scratch);
    EQF_ALLOC(system.rhs, spline->size * (TRACE_PROBE_COUNT + 1), scratch);
    add_points(&system, spline, points);
    EQF_TRY(solve_penalized_system(spline, &system, arena));
    eqf_geometric_search search = {spline->smoothing_parameter, spline->gcv_score,
                                   1 / SMOOTHING_FACTOR,        MIN_SMOOTHING,
                                   1 / MIN_SMOOTHING,           .min_improvement = MIN_IMPROVEMENT};
    while (should_tune && eqf_advance_geometric_search(&search)) {
        eqf_pspline trial = *spline;
        trial.smoothing_parameter = search.trial;
        EQF_TRY(solve_penalized_system(&trial, &system, arena));
        if (eqf_record_trial_score(&search, trial.gcv_score))
            *spline = trial;
    }
    return EQF_OK;
}

/* Minimizes gcv_score over the basis size along `axis`. */
static eqf_status tune_basis_size(eqf_pspline *spline, eqf_point_cloud points, size_t axis, size_t max_basis_size,
                                  eqf_arena *arena)
{
    eqf_geometric_search search = {(double)spline->basis_sizes[axis], spline->gcv_score, KNOT_FACTOR, .max = INFINITY,
                                   .min_improvement = MIN_IMPROVEMENT};
    while (eqf_advance_geometric_search(&search)) {
        eqf_pspline trial = *spline;
        search.trial = fmax(fmin(round(search.trial), (double)max_basis_size), (double)spline->basis.degree + 1);
        trial.basis_sizes[axis] = (size_t)search.trial, trial.gcv_score = INFINITY;
        compute_layout(&trial);
        if (trial.size != spline->size && 2 * trial.size <= points.count &&
            pow((double)trial.bandwidth, 2) * (double)trial.size <= MAX_FLOPS)
            EQF_TRY(fit_with_fixed_knots(&trial, points, false, arena));
        if (eqf_record_trial_score(&search, trial.gcv_score))
            *spline = trial;
    }
    return EQF_OK;
}

eqf_status eqf_fit_pspline(eqf_pspline *out, eqf_point_cloud points, size_t axis_count, const size_t *max_basis_sizes,
                           eqf_arena *arena)
{
    static const double breakpoints[] = {-5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6};
    size_t degree = get_spline_degree(axis_count);
    *out = (eqf_pspline){axis_count, .smoothing_parameter = INITIAL_SMOOTHING};
    EQF_TRY(eqf_create_spline_basis(&out->basis, breakpoints + 5 - degree, 2 * degree + 1, degree, arena));
    for (size_t a = 0; a < axis_count; a++)
        out->basis_sizes[a] =
            EQF_MAX(EQF_MIN((size_t)pow(fmin((double)points.count / POINTS_PER_FUNCTION, 400), 1 / (double)axis_count),
                            max_basis_sizes[a]),
                    degree + 1);
    compute_layout(out);
    EQF_TRY(fit_with_fixed_knots(out, points, false, arena));
    bool is_improving = true;
    for (size_t sweep = 0; is_improving && sweep < MAX_SWEEPS; sweep++) {
        double previous_score = out->gcv_score;
        for (size_t a = axis_count; a-- > 0;)
            EQF_TRY(tune_basis_size(out, points, a, max_basis_sizes[a], arena));
        EQF_TRY(fit_with_fixed_knots(out, points, true, arena));
        is_improving = out->gcv_score < previous_score * (1 - 10 * MIN_IMPROVEMENT);
    }
    return isfinite(out->gcv_score)
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT,
                          "the P-spline fit to %zu scattered samples failed: the GCV score is not finite",
                          points.count);
}
