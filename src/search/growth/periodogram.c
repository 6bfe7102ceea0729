/* Two least-squares periodograms. The first is of the parent trial's residual. The states of a forced system correlate
 * with the forcing, so wrong terms absorb it; the second therefore measures the chi2 reduction when a sinusoid is added
 * to all base terms. */
#include "search/growth/periodogram.h"

enum { PEAK_COUNT = 2, MAX_SCANNED_TERMS = 8, OVERSAMPLING = 3, MIN_ROWS_PER_TERM = 3 };

typedef struct {
    const eqf_screening_problem *problem;
    double *residual;
    eqf_matrix inverse;   /* of the base's Gram matrix; empty if there are too few rows */
    double *coefficients; /* the base's coefficients for the target */
} baseline;

/* The maximum number of cycles over the axis range that the test functions resolve. */
static double get_max_cycles(const char *axis, double range, const eqf_screening_problem *problem)
{
    enum { MAX_PDE_CYCLES = 10, MAX_ODE_CYCLES = 200 };
    const eqf_projection *projection = eqf_get_weak_projection(problem->task->selector->system);
    const eqf_test_function_basis *basis =
        projection->patches->bases[eqf_parse_axis_symbol(axis, &projection->data->variables)];
    double fraction = (basis->axis.coords[basis->axis.count - 1] - basis->axis.coords[0]) / range;
    return fmin(0.5 * (double)basis->count / fraction,
                projection->data->axis_count > 1 ? MAX_PDE_CYCLES : MAX_ODE_CYCLES);
}

static eqf_status fit_baseline(baseline *out, const eqf_candidate *parent, const eqf_screening_problem *problem,
                               eqf_arena *arena)
{
    size_t count = problem->base.count * MIN_ROWS_PER_TERM < problem->row_count ? problem->base.count : 0;
    eqf_candidate current;
    *out = (baseline){.problem = problem};
    EQF_ALLOC(out->residual, problem->row_count, arena);
    EQF_TRY(eqf_copy_candidate(&current, parent, false, arena));
    EQF_TRY(eqf_fit_trial(&current, out->residual, problem, 0));
    EQF_TRY(eqf_create_matrix(&out->inverse, count, count, arena));
    EQF_ALLOC(out->coefficients, count, arena);
    if (count && !eqf_invert_gram(out->inverse, eqf_view_submatrix(problem->gram, 0, 0, count, count)))
        out->inverse.row_count = 0;
    for (size_t i = 0; i < out->inverse.row_count; i++)
        out->coefficients[i] = eqf_dot(eqf_get_row(out->inverse, i), eqf_get_row(problem->gram, count), count);
    return EQF_OK;
}

static void accumulate_power(double *residual_power, double *partial_power, const double *sinusoid,
                             double *inner_products, const baseline *b)
{
    const double tolerance = 1e-8; /* a smaller relative component orthogonal to the base is round-off */
    size_t row_count = b->problem->row_count, count = b->inverse.row_count;
    double squared_norm = eqf_dot(sinusoid, sinusoid, row_count), orthogonal_norm2 = squared_norm;
    for (size_t i = 0; i < count; i++)
        inner_products[i] = eqf_dot(eqf_get_row(b->problem->columns, i), sinusoid, row_count);
    for (size_t i = 0; i < count; i++)
        orthogonal_norm2 -= inner_products[i] * eqf_dot(eqf_get_row(b->inverse, i), inner_products, count);
    if (squared_norm > 0)
        *residual_power += pow(eqf_dot(sinusoid, b->residual, row_count), 2) / squared_norm;
    if (orthogonal_norm2 > tolerance * squared_norm)
        *partial_power +=
            pow(eqf_dot(sinusoid, b->problem->target, row_count) - eqf_dot(inner_products, b->coefficients, count), 2) /
            orthogonal_norm2;
}

/* Position of the maximum of power[1..count], by parabolic interpolation. Sets the peak to zero. */
static double extract_peak(double *power, size_t count)
{
    size_t peak = 1;
    for (size_t i = 1; i <= count; i++)
        peak = power[i] > power[peak] ? i : peak;
    double curvature = 2 * power[peak] - power[peak - 1] - power[peak + 1];
    double shift = curvature > 0 ? 0.5 * (power[peak + 1] - power[peak - 1]) / curvature : 0;
    power[peak - 1] = power[peak] = power[peak + 1] = 0;
    return (double)peak + shift;
}

eqf_status eqf_find_frequencies(eqf_parametric_term_set *term_set, size_t first_term, const char *axis, double range,
                                const eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    const double step = 2 * M_PI / OVERSAMPLING / range;
    size_t count = (size_t)(OVERSAMPLING * get_max_cycles(axis, range, problem)) + 1;
    baseline b;
    EQF_TRY(fit_baseline(&b, term_set->parent, problem, scratch));
    EQF_NEW(double, inner_products, problem->base.count, scratch);
    EQF_NEW_MATRIX(power, 2, count + 2, scratch);
    EQF_NEW_MATRIX(sinusoids, EQF_MIN(term_set->terms.count - first_term, MAX_SCANNED_TERMS), problem->row_count,
                   scratch);
    eqf_model_parameter *frequency = &term_set->parameters[term_set->parameter_count - 1];
    for (size_t i = 1; i <= count; i++) {
        frequency->value = step * (double)i;
        EQF_TRY(eqf_compute_screening_columns(sinusoids, problem, term_set->terms.terms + first_term, frequency, 1));
        for (size_t j = 0; j < sinusoids.row_count; j++)
            accumulate_power(&EQF_AT(power, 0, i), &EQF_AT(power, 1, i), eqf_get_row(sinusoids, j), inner_products, &b);
    }
    frequency->upper_bound = 2 * step * (double)count;
    EQF_TRY(eqf_create_matrix(&term_set->initial_guesses, PEAK_COUNT * power.row_count, 1, problem->arena));
    for (size_t i = 0; i < term_set->initial_guesses.row_count; i++)
        EQF_AT(term_set->initial_guesses, i, 0) = step * extract_peak(eqf_get_row(power, i % power.row_count), count);
    return EQF_OK;
}
