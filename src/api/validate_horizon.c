/* Estimates the predictability horizon from the divergence of a nominal and a perturbed trajectory. */
#include "linalg/dense.h"
#include "discretize/random_field.h"
#include "api/validate_segment.h"

#include <gsl/gsl_randist.h>

/* Perturbations are well above the solver error, and are tracked up to SATURATION standard deviations. */
static const double ODE_PERTURBATION = 1e-5, PDE_PERTURBATION = 1e-3, SATURATION = 0.1;
/* Orbits of different periods separate linearly in arc length. Chaos requires faster growth that continues in the
 * second half of the interval, which excludes transient instability. */
static const double MIN_GROWTH = 20, SHEAR_FACTOR = 0.5, MIN_LATE_GROWTH = 3;
static const double MIN_ARC_LENGTH = 5, MAX_EXCURSION = 10;
/* The segment duration under chaos, in Lyapunov times. */
static const double LYAPUNOV_TIMES = 2;
/* A PDE segment ends when propagated initial and boundary noise reaches this fraction of the measurement noise. */
static const double MAX_PROPAGATED_NOISE = 0.8;
/* A run is split only if the separation later exceeds this multiple of the noise or fraction of the field scale. */
static const double DIVERGENCE_NOISE_RATIO = 5, DIVERGENCE_FRACTION = 0.5;
enum { PERTURBATION_STREAM = 2 };

typedef struct {
    const eqf_segment *full_run;
    eqf_problem nominal_problem, perturbed_problem;
    eqf_prediction nominal, perturbed;
    size_t *scored_columns; /* [field] */
    eqf_arena *arena;
} trajectory_pair;

static size_t get_field_count(const trajectory_pair *p)
{
    return p->nominal_problem.signature.variables.field_count;
}

static size_t get_scored_column(const trajectory_pair *p, size_t field)
{
    return p->scored_columns[field];
}

static double compute_mean_squared_difference(const trajectory_pair *p, const double *a, const double *b)
{
    double sum = 0;
    for (size_t i = 0; i < p->nominal_problem.snapshot_size; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum / (double)p->nominal_problem.snapshot_size;
}

/* RMS distance from the nominal solution at `time` to `other` at `other_time`, over standardized measured fields. */
static double compute_distance(const trajectory_pair *p, size_t time, const eqf_prediction *other, size_t other_time)
{
    size_t size = p->nominal_problem.snapshot_size;
    double sum = 0, count = 0;
    for (size_t f = 0; f < get_field_count(p); f++)
        if (get_scored_column(p, f) < p->full_run->data->field_count &&
            (size == 1 || p->nominal_problem.signature.orders[f] > 0)) {
            sum += compute_mean_squared_difference(p, p->nominal.values[f] + time * size,
                                                   other->values[f] + other_time * size) /
                   pow(eqf_get_field_scale(p->full_run->data, get_scored_column(p, f)), 2);
            count++;
        }
    return count > 0 ? sqrt(sum / count) : 0;
}

static bool is_within_noise(const trajectory_pair *p)
{
    const eqf_dataset *data = p->full_run->data;
    const eqf_run *run = &data->runs[p->full_run->run];
    for (size_t f = 0; f < get_field_count(p); f++) {
        size_t column = get_scored_column(p, f);
        eqf_error_sums sums = {0};
        for (size_t i = 0; column < data->field_count && i < run->size; i++)
            if (eqf_get_weight(run, column, i) > 0)
                eqf_accumulate_error(&sums, p->nominal.values[f][i], run->values[column][i]);
        if (sums.count > 0 &&
            sqrt(sums.residual_sum_squares / sums.count) >
                fmax(1.08 * data->fields[column].noise.sigma, EQF_NEGLIGIBLE_ERROR * eqf_get_field_scale(data, column)))
            return false;
    }
    return true;
}

/* A PDE is perturbed towards a later snapshot, so that the perturbation is as smooth as the solution. An ODE's is
 * relative to the variation of the solution, so a state that stays 0 is not seeded. It is also small against a state
 * that keeps its sign, which may start far below its variation. */
static void perturb_initial_condition(const trajectory_pair *p)
{
    const eqf_problem *problem = &p->perturbed_problem;
    size_t size = problem->snapshot_size, midpoint_offset = problem->axes[0].count / 2 * size;
    for (size_t f = 0; f < get_field_count(p); f++) {
        const double *values = p->nominal.values[f];
        if (!values)
            continue;
        eqf_error_sums moments = {0};
        bool keeps_sign = true;
        for (size_t i = 0; size == 1 && i < problem->axes[0].count; i++)
            eqf_accumulate_error(&moments, 0, values[i]), keeps_sign &= values[i] * values[0] > 0;
        double field_scale = fmin(sqrt(moments.total_sum_squares / (double)problem->axes[0].count),
                                  keeps_sign ? fabs(values[0]) : INFINITY);
        for (size_t i = 0; problem->signature.orders[f] > 0 && i < size; i++)
            problem->fields[f].initial[0][i] += size > 1 ? PDE_PERTURBATION * (values[midpoint_offset + i] - values[i])
                                                         : ODE_PERTURBATION * field_scale * cos(2.4 * (double)f);
    }
}

/* Adds independent noise, smoothed like the data, to the perturbed initial and boundary values. The initial time
 * derivative gets none, since the initial-condition fit removes most of its noise. */
static eqf_status add_noise(const trajectory_pair *p)
{
    const eqf_dataset *data = p->full_run->data;
    size_t r = p->full_run->run, size = data->runs[r].size;
    gsl_rng *generator;
    eqf_spline_smoother *smoother;
    EQF_NEW(double *, sources, data->run_count * data->field_count, p->arena);
    EQF_TRY(eqf_create_random_generator(&generator, 0, PERTURBATION_STREAM, p->arena));
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, sources, p->arena));
    for (size_t f = 0; f < get_field_count(p); f++) {
        eqf_problem_field *field = &p->perturbed_problem.fields[f];
        size_t column = get_scored_column(p, f);
        if (column == data->field_count)
            continue;
        EQF_NEW(double, values, size, p->arena);
        sources[r * data->field_count + column] = values;
        for (size_t i = 0; i < size; i++)
            values[i] = gsl_ran_gaussian_ziggurat(generator, data->fields[column].noise.sigma);
        const double *smoothed;
        EQF_TRY(eqf_evaluate_smoothed_jet(&smoothed, smoother, r, (eqf_jet){.field = column}));
        eqf_add_scaled(field->initial[0], 1, smoothed, p->perturbed_problem.snapshot_size);
        if (!field->values) /* an ODE has no boundary */
            continue;
        for (size_t i = 0; i < size; i++)
            values[i] = field->values[i] + smoothed[i];
        field->values = values;
    }
    return EQF_OK;
}

static double estimate_lyapunov_exponent(const trajectory_pair *p)
{
    const double *t = p->nominal_problem.axes[0].coords;
    size_t count = p->nominal_problem.axes[0].count, first = eqf_count_history_samples(&p->nominal_problem),
           peak = first;
    double initial_separation = compute_distance(p, first, &p->perturbed, first), max_separation = initial_separation,
           late_separation = 0, arc_length = 0, arc_length_at_peak = 0, early_separation = 0;
    for (size_t i = first + 1; i < count; i++) {
        double separation = compute_distance(p, i, &p->perturbed, i);
        if (compute_distance(p, i, &p->nominal, 0) > MAX_EXCURSION)
            return 0;
        arc_length += compute_distance(p, i, &p->nominal, i - 1);
        if (separation > max_separation && max_separation < SATURATION)
            max_separation = separation, peak = i, arc_length_at_peak = arc_length;
        late_separation = 4 * i >= 3 * count ? fmax(late_separation, separation) : 0;
    }
    for (size_t i = first; 2 * i <= first + (max_separation < SATURATION ? count : peak); i++)
        early_separation = fmax(early_separation, compute_distance(p, i, &p->perturbed, i));
    bool is_chaotic = initial_separation > 0 &&
                      max_separation > initial_separation * fmax(MIN_GROWTH, SHEAR_FACTOR * arc_length_at_peak) &&
                      max_separation > MIN_LATE_GROWTH * early_separation && late_separation > 0.2 * max_separation &&
                      arc_length > MIN_ARC_LENGTH;
    return is_chaotic ? log(max_separation / initial_separation) / (t[peak] - t[first]) : 0;
}

static eqf_status solve_problem(eqf_prediction *out, const trajectory_pair *p, const eqf_problem *problem)
{
    return eqf_predict_solution(out, p->full_run->predictor, problem, &p->full_run->solver_options, p->arena);
}

static eqf_status create_perturbed_problem(trajectory_pair *p)
{
    return eqf_slice_problem(&p->perturbed_problem, &p->nominal_problem, 0, p->nominal_problem.axes[0].count, p->arena);
}

static eqf_status detect_chaos(eqf_predictability *out, trajectory_pair *p)
{
    EQF_TRY(create_perturbed_problem(p));
    perturb_initial_condition(p);
    EQF_TRY(solve_problem(&p->perturbed, p, &p->perturbed_problem));
    out->lyapunov = estimate_lyapunov_exponent(p);
    if (out->lyapunov > 0 && out->horizon == 0)
        out->horizon = LYAPUNOV_TIMES / out->lyapunov;
    return EQF_OK;
}

/* Noise can cause a blow-up, as below 0 in logistic growth, so a numerical failure halves the time interval. */
static eqf_status solve_pair_with_truncation(trajectory_pair *p, bool has_nominal)
{
    for (;; has_nominal = false) {
        eqf_status status = has_nominal ? EQF_OK : solve_problem(&p->nominal, p, &p->nominal_problem);
        status = status ? status : solve_problem(&p->perturbed, p, &p->perturbed_problem);
        if (status != EQF_NUMERICAL || p->nominal_problem.axes[0].count < 2 * (size_t)EQF_MIN_SEGMENT_LENGTH)
            return status;
        p->perturbed_problem.axes[0].count = p->nominal_problem.axes[0].count /= 2;
    }
}

/* The mean squared separation over the first `end` snapshots. Later segments begin in the interior of the smoothed
 * run, where the error is half that at its endpoints. */
static void store_propagated_variance(eqf_predictability *out, const trajectory_pair *p, size_t end)
{
    size_t size = p->nominal_problem.snapshot_size;
    double weight = (out->horizon > 0 ? 0.25 : 1) / (double)end;
    for (size_t f = 0; f < get_field_count(p); f++)
        for (size_t i = 0; get_scored_column(p, f) < p->full_run->data->field_count && i < end; i++)
            out->propagated_variance[get_scored_column(p, f)] +=
                compute_mean_squared_difference(p, p->nominal.values[f] + i * size, p->perturbed.values[f] + i * size) *
                weight;
}

/* For a chaotic ODE that starts from the smoothed data: the growth of their error within the horizon. */
static eqf_status propagate_initial_noise(eqf_predictability *out, trajectory_pair *p)
{
    eqf_axis times = p->nominal_problem.axes[0];
    EQF_TRY(create_perturbed_problem(p));
    EQF_TRY(add_noise(p));
    size_t end = eqf_find_interval(times, times.coords[0] + out->horizon) + 2;
    end = p->perturbed_problem.axes[0].count =
        EQF_MIN(end + eqf_count_history_samples(&p->nominal_problem), times.count);
    EQF_TRY(solve_problem(&p->perturbed, p, &p->perturbed_problem));
    store_propagated_variance(out, p, end);
    return EQF_OK;
}

static eqf_status propagate_noise(eqf_predictability *out, trajectory_pair *p, bool has_nominal)
{
    EQF_TRY(create_perturbed_problem(p));
    EQF_TRY(add_noise(p));
    EQF_TRY(solve_pair_with_truncation(p, has_nominal));
    eqf_axis times = p->nominal_problem.axes[0];
    size_t end = 1;
    double limit = fmax(MAX_PROPAGATED_NOISE * p->full_run->problem.relative_noise,
                        1.5 * compute_distance(p, 0, &p->perturbed, 0)),
           max_separation = 0;
    while (end < times.count && (end < EQF_MIN_SEGMENT_LENGTH || compute_distance(p, end, &p->perturbed, end) <= limit))
        end++;
    for (size_t i = end; i < times.count; i++)
        max_separation = fmax(max_separation, compute_distance(p, i, &p->perturbed, i));

    if (times.count == p->full_run->problem.axes[0].count &&
        max_separation < fmin(DIVERGENCE_NOISE_RATIO * p->full_run->problem.relative_noise, DIVERGENCE_FRACTION))
        end = times.count;
    else
        out->horizon = times.coords[end - 1] - times.coords[0];
    store_propagated_variance(out, p, end);
    return out->horizon > 0 ? detect_chaos(out, p) : EQF_OK;
}

eqf_status eqf_estimate_predictability(eqf_predictability *out, const eqf_segment *full_run, bool keeps_start)
{
    EQF_SCRATCH(scratch);
    trajectory_pair p = {full_run, full_run->problem, .arena = scratch};
    EQF_ALLOC(p.scored_columns, get_field_count(&p), scratch);
    for (size_t f = 0; f < get_field_count(&p); f++)
        p.scored_columns[f] = eqf_find_scored_column(&p.nominal_problem.signature, f, full_run->data);
    bool is_pde = full_run->problem.axis_count > 1;
    const eqf_state_space_model *system = full_run->predictor->system;
    if (!is_pde && system && eqf_is_linear_system(system)) /* it may be unstable, but not chaotic */
        return EQF_OK;

    eqf_status status = solve_problem(&p.nominal, &p, &p.nominal_problem);
    /* A second PDE solution is expensive, and unnecessary if the first fits the whole run within the noise. */
    if (status == EQF_OK && is_pde && is_within_noise(&p))
        return EQF_OK;
    if (is_pde && full_run->problem.relative_noise > 0 && (status == EQF_OK || status == EQF_NUMERICAL))
        status = propagate_noise(out, &p, status == EQF_OK);
    else if (status == EQF_OK)
        status = detect_chaos(out, &p);
    if (status == EQF_OK && !is_pde && keeps_start && out->horizon > 0)
        status = propagate_initial_noise(out, &p);
    return status == EQF_NUMERICAL ? EQF_OK : status;
}
