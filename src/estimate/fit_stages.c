/* The stages of a local fit: continuation in the process noise, the output error, and the tracking filter. */
#include "estimate/system_estimate.h"
#include "likelihood/residual_test.h"

/* These govern iteration limits and step sizes. Costs are right-hand-side evaluations per sample. */
enum {
    MAX_EXPLORATORY_ITERATIONS = 40,
    MAX_ITERATIONS = 80,
    MAX_EXPLORATORY_COST = 150,
    MAX_COST = 20000,
    TRIAL_ITERATIONS = 5,
    MAX_SMALL_COUNT = 200
};
static const double CONTINUATION_TOLERANCE = 1, EXPLORATORY_TOLERANCE = 0.3,
                    FINAL_TOLERANCE = 0.03; /* of the deviance */
/* On long data, an exploratory fit stops at this gain for each sample. */
static const double EXPLORATORY_TOLERANCE_PER_SAMPLE = 1e-4;
/* The integrator's tolerance: over the relative noise, over the relative residual in screening, and its loosest. */
static const double TOLERANCE_PER_NOISE = 3e-3, SCREENING_TOLERANCE_PER_RESIDUAL = 1e-2, MAX_STEP_TOLERANCE = 1e-3;
/* Artificial process noise starts at this fraction of a state's change per sample, and may fall to this one of the
 * measurement noise. */
static const double INITIAL_PROCESS_NOISE = 0.3, MIN_PROCESS_NOISE = 1e-3;
/* It must also cover the second-order terms that the filter omits: this times the squared relative noise. */
static const double LINEARIZATION_ERROR = 3;
/* Fitted initial values correlate the residuals by about their fraction of the measurements. Up to this, it is ignored.
 */
static const double MAX_INITIAL_VALUE_FRACTION = 0.03;

/* The smallest noise of an output relative to its variation: the dataset's, or else the estimate so far if that is
 * less. The estimate counts as at least `min_estimate`. */
static double get_relative_noise(const eqf_system_estimate *e, double min_estimate)
{
    double noise = 1;
    for (size_t j = 0; j < e->model->output_count; j++) {
        const eqf_field *field = &e->model->data->fields[e->model->columns[j]];
        double estimate = fmax(e->values[eqf_get_noise_index(e->model) + j] / eqf_get_variation(field), min_estimate);
        noise = fmin(noise, fmin(estimate, eqf_get_noise_scale(field) / eqf_get_variation(field)));
    }
    return noise;
}

static bool has_diffusion(const eqf_state_space_model *system, size_t state)
{
    for (size_t k = 0; k < system->noise_names.count; k++)
        if (eqf_has_symbol(system->states[state].rhs, system->noise_names.items[k]))
            return true;
    return false;
}

/* Frees the artificial process noise in the stages that have it, and fixes it at 0 in the others. */
static void prepare_process_noise(eqf_system_estimate *e)
{
    const eqf_state_space_model *system = e->model->system;
    double change = fmin(e->relative_interval * (double)e->ranges->stride, 1);
    for (size_t i = 0, j = eqf_get_process_noise_index(e->model); i < system->state_count; i++, j++) {
        bool is_free = e->stage <= EQF_TRACKING_STAGE && !system->states[i].is_algebraic &&
                       (e->is_free_run || !has_diffusion(system, i));
        double scale = e->scales[i] * get_relative_noise(e, 0);
        e->values[j] = !is_free ? 0 : e->values[j] > 0 ? e->values[j] : INITIAL_PROCESS_NOISE * change * e->scales[i];
        e->coordinates[j] = (eqf_coordinate){
            0,        scale, fmax(MIN_PROCESS_NOISE, LINEARIZATION_ERROR * change * get_relative_noise(e, 0)) * scale,
            INFINITY, true,  !is_free};
    }
}

static double get_exploratory_tolerance(const eqf_system_estimate *e, double min_tolerance)
{
    return fmax(min_tolerance, EXPLORATORY_TOLERANCE_PER_SAMPLE * (double)eqf_count_fitted_samples(e));
}

/* On dense samples, one step of third order per sample meets a loose tolerance at half the cost. */
static void limit_effort(eqf_square_root_filter *filter, const eqf_system_estimate *e)
{
    filter->max_cost_per_sample = MAX_EXPLORATORY_COST;
    if (filter->tolerance > pow(e->relative_interval * (double)e->ranges->stride / 4, 3))
        filter->explicit_method = &eqf_bogacki_shampine;
}

/* Integrates only as accurately as the current residual requires. */
static void loosen_tolerance(eqf_square_root_filter *filter, const eqf_system_estimate *e)
{
    double residual = 1;
    for (size_t j = 0; j < e->model->output_count; j++)
        residual = fmin(residual, e->values[eqf_get_noise_index(e->model) + j] /
                                      eqf_get_variation(&e->model->data->fields[e->model->columns[j]]));
    filter->tolerance = fmax(filter->tolerance, fmin(SCREENING_TOLERANCE_PER_RESIDUAL * residual, MAX_STEP_TOLERANCE));
    limit_effort(filter, e);
}

eqf_posterior eqf_create_stage_posterior(eqf_square_root_filter *filter, const eqf_system_estimate *e, eqf_arena *arena)
{
    bool is_continuation = e->stage == EQF_CONTINUATION_STAGE;
    /* The caller of a free run solves it again, so its initial state must not compensate for integration error. */
    double factor = is_continuation ? 10 : e->is_free_run && e->stage == EQF_OUTPUT_ERROR_STAGE ? 0.03 : 1;
    double tolerance = fmin(factor * TOLERANCE_PER_NOISE * get_relative_noise(e, e->min_error), MAX_STEP_TOLERANCE);
    *filter =
        (eqf_square_root_filter){.model = e->model,
                                 .ranges = e->ranges,
                                 .range_count = e->range_count,
                                 .ignores_diffusion = e->is_free_run,
                                 .has_input_noise = e->stage == EQF_INPUT_NOISE_STAGE,
                                 .min_scales = e->scales,
                                 .tolerance = is_continuation ? fmax(tolerance, 0.1 * MAX_STEP_TOLERANCE) : tolerance,
                                 .max_cost_per_sample = MAX_COST};
    if (is_continuation || e->stage == EQF_DIFFUSION_STAGE)
        filter->initial_stddevs = is_continuation && e->initial_stddevs ? e->initial_stddevs : e->scales;
    if (e->has_loose_tolerance)
        loosen_tolerance(filter, e);
    return (eqf_posterior){eqf_create_filter_likelihood(filter, arena), e->coordinates};
}

static double count_free_values(const eqf_system_estimate *e, size_t first, size_t end)
{
    double count = 0;
    for (size_t j = first; j < end; j++)
        count += !e->coordinates[j].is_fixed;
    return count;
}

static double count_free_initial_values(const eqf_system_estimate *e)
{
    return count_free_values(e, eqf_get_initial_index(e->model, 0), eqf_get_initial_index(e->model, e->range_count));
}

double eqf_count_degrees_of_freedom(const eqf_system_estimate *e)
{
    return e->measurement_count - count_free_values(e, 0, eqf_get_noise_index(e->model)) -
           (e->stage == EQF_DIFFUSION_STAGE ? 0 : count_free_initial_values(e));
}

/* Fitting an initial state correlates the residuals of its run, which a test detects if there are many short runs. The
 * innovations from a diffuse initial state (the recursive residuals) are uncorrelated. Leaves `out` on failure. */
static eqf_status compute_recursive_residuals(eqf_matrix *out, const eqf_system_estimate *e, eqf_arena *arena)
{
    eqf_square_root_filter filter;
    eqf_filter_trace trace;
    eqf_information information;
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, e, arena);
    filter.initial_stddevs = e->scales;
    EQF_TRY(eqf_create_filter_trace(filter.trace = &trace, &filter, arena));
    EQF_NEW(double, increments, eqf_get_initial_index(e->model, e->range_count), arena);
    EQF_TRY(eqf_create_information(&information, posterior.likelihood.layout, arena));
    eqf_status status = posterior.likelihood.ops->evaluate(&filter, &information, e->values, increments);
    if (status == EQF_OK)
        *out = trace.residuals;
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

/* Sets the information and the trace at the current values, and tests the residuals. */
static eqf_status assess_estimate(eqf_system_estimate *e, const eqf_posterior *posterior, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_square_root_filter *filter = posterior->likelihood.context;
    EQF_TRY(eqf_evaluate_likelihood(&e->information, e->values, posterior, arena));
    eqf_matrix tested = e->trace.residuals;
    if (e->stage == EQF_OUTPUT_ERROR_STAGE && e->range_count > 1 &&
        count_free_initial_values(e) > MAX_INITIAL_VALUE_FRACTION * (double)(tested.row_count * tested.column_count))
        EQF_TRY(compute_recursive_residuals(&tested, e, scratch));

    e->deviance = e->information.cost, e->max_lag = filter->max_lag;
    e->error = e->misfit = e->measurement_count = 0, e->inflation = e->min_error = 1, e->is_noise_like = true;
    for (size_t j = 0, count = e->model->output_count; j < count; j++) {
        const eqf_field *field = &e->model->data->fields[e->model->columns[j]];
        double noise = e->values[eqf_get_noise_index(e->model) + j];
        double correlation =
            e->stage == EQF_OUTPUT_ERROR_STAGE ? pow(field->noise.correlation, (double)e->ranges->stride) : 0;
        eqf_residual_statistics residuals;
        EQF_TRY(eqf_analyze_residuals(&residuals, eqf_get_row(tested, j), tested.column_count, correlation));
        double rms = eqf_compute_rms(eqf_get_row(e->trace.innovations, j), e->trace.innovations.column_count);
        bool is_negligible = rms <= field->noise.floor;
        e->is_noise_like &= is_negligible || eqf_passes_as_noise(noise * fmax(residuals.rms, 1), &residuals, field);
        e->inflation = fmax(e->inflation, is_negligible ? 1 : residuals.correlation_time);
        e->error += pow(rms / eqf_get_variation(field), 2) / (double)count;
        e->min_error = fmin(e->min_error, rms / eqf_get_variation(field));
        e->misfit += pow(noise * residuals.rms / eqf_get_noise_scale(field), 2) / (double)count;
        e->measurement_count += (double)residuals.count;
    }
    e->error = sqrt(e->error);
    return EQF_OK;
}

/* The RMS change of the outputs per change of an initial state, each relative to its scale. */
static double compute_amplification(const eqf_system_estimate *e)
{
    size_t first = eqf_get_initial_index(e->model, 0);
    double squared_error = 0, largest = 0;
    for (size_t j = 0; j < e->model->output_count; j++)
        squared_error += pow(e->values[eqf_get_noise_index(e->model) + j] /
                                 eqf_get_variation(&e->model->data->fields[e->model->columns[j]]),
                             -2);
    for (size_t group = 0; group < e->range_count; group++)
        for (size_t i = 0; i < e->model->system->state_count; i++) {
            double size = fmin(e->scales[i], fabs(e->values[eqf_get_initial_index(e->model, group) + i]));
            largest = fmax(largest, EQF_AT(eqf_get_information_block(&e->information, group), first + i, first + i) *
                                        size * size / (double)eqf_count_range_samples(e->ranges[group]));
        }
    return sqrt(largest / squared_error);
}

/* Raises an output's noise to its maximum-likelihood value for the traced free run, if that is far off. */
static void rescale_noise(eqf_system_estimate *e)
{
    for (size_t j = 0, index = eqf_get_noise_index(e->model); j < e->model->output_count; j++, index++) {
        double ratio = eqf_compute_rms(eqf_get_row(e->trace.residuals, j), e->trace.residuals.column_count);
        if (ratio > 2)
            e->values[index] *= ratio;
    }
}

/* A free run that has lost the data rarely finds it again, so on all but small data it gets only a few iterations. */
static eqf_status run_stage(eqf_system_estimate *e, const eqf_posterior *posterior, bool is_exploratory,
                            eqf_arena *arena)
{
    bool is_continuation = e->stage == EQF_CONTINUATION_STAGE;
    eqf_optimizer_options options = {is_exploratory ? MAX_EXPLORATORY_ITERATIONS : MAX_ITERATIONS,
                                     is_continuation  ? CONTINUATION_TOLERANCE
                                     : is_exploratory ? get_exploratory_tolerance(e, EXPLORATORY_TOLERANCE)
                                                      : FINAL_TOLERANCE,
                                     .initial_damping = is_continuation && is_exploratory ? 1e-2 : 1e-6};
    if (e->stage == EQF_OUTPUT_ERROR_STAGE) {
        EQF_TRY(assess_estimate(e, posterior, arena));
        e->amplification = compute_amplification(e);
        if (!e->is_free_run && e->amplification > EQF_MAX_AMPLIFICATION)
            return EQF_OK;
        rescale_noise(e);
        if (e->error > EQF_LOST_ERROR) {
            eqf_optimizer_options trial = {TRIAL_ITERATIONS, options.tolerance, .initial_damping = 1e-3};
            EQF_TRY(eqf_maximize_posterior(&e->deviance, e->values, posterior, &trial));
            EQF_TRY(assess_estimate(e, posterior, arena));
            if (e->error > EQF_LOST_ERROR && e->measurement_count > MAX_SMALL_COUNT)
                return EQF_OK;
        }
    }
    EQF_TRY(eqf_maximize_posterior(&e->deviance, e->values, posterior, &options));
    EQF_TRY(assess_estimate(e, posterior, arena));
    e->amplification = fmax(e->amplification, compute_amplification(e));
    return EQF_OK;
}

static eqf_status absorb_numerical_failure(eqf_system_estimate *e, eqf_status status)
{
    if (status != EQF_NUMERICAL)
        return status;
    e->deviance = e->error = e->amplification = INFINITY, e->is_noise_like = false, e->trace.states.data = NULL;
    return eqf_check_cancellation();
}

eqf_status eqf_run_fit_stage(eqf_system_estimate *e, eqf_fit_stage stage, bool is_exploratory, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_square_root_filter filter;
    e->stage = stage, e->amplification = 0;
    prepare_process_noise(e);
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, e, scratch);
    if (is_exploratory)
        limit_effort(&filter, e);
    EQF_TRY(eqf_create_filter_trace(filter.trace = &e->trace, &filter, arena));
    eqf_status status = run_stage(e, &posterior, is_exploratory, arena);
    e->work += filter.work;
    return absorb_numerical_failure(e, status);
}

static eqf_posterior create_screening_posterior(eqf_square_root_filter *filter, eqf_system_estimate *e,
                                                eqf_fit_stage stage, eqf_arena *arena)
{
    e->stage = stage, e->amplification = 0;
    prepare_process_noise(e);
    eqf_posterior posterior = eqf_create_stage_posterior(filter, e, arena);
    loosen_tolerance(filter, e);
    return posterior;
}

eqf_status eqf_run_screening_stage(eqf_system_estimate *e, eqf_fit_stage stage, size_t max_iterations, double tolerance,
                                   eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_square_root_filter filter;
    eqf_posterior posterior = create_screening_posterior(&filter, e, stage, scratch);
    EQF_TRY(eqf_create_filter_trace(filter.trace = &e->trace, &filter, arena));
    eqf_status status = eqf_maximize_posterior(
        &e->deviance, e->values, &posterior,
        &(eqf_optimizer_options){max_iterations, get_exploratory_tolerance(e, tolerance), .initial_damping = 1e-6});
    return absorb_numerical_failure(e, status == EQF_OK ? assess_estimate(e, &posterior, arena) : status);
}

eqf_status eqf_linearize_estimate(eqf_system_estimate *e, eqf_fit_stage stage, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_square_root_filter filter;
    eqf_posterior posterior = create_screening_posterior(&filter, e, stage, scratch);
    return eqf_evaluate_likelihood(&e->information, e->values, &posterior, arena);
}

eqf_status eqf_try_free_run(eqf_system_estimate *e, double target_deviance, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_square_root_filter filter;
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, e, scratch);
    limit_effort(&filter, e);
    EQF_TRY(eqf_create_filter_trace(filter.trace = &e->trace, &filter, arena));
    eqf_status status = assess_estimate(e, &posterior, arena);
    if (status == EQF_OK) {
        rescale_noise(e);
        status = eqf_maximize_posterior(
            &e->deviance, e->values, &posterior,
            &(eqf_optimizer_options){TRIAL_ITERATIONS, EXPLORATORY_TOLERANCE, .initial_damping = 1e-4});
    }
    if (status != EQF_OK || e->deviance > target_deviance + 2 * e->measurement_count) /* residuals beyond a factor e */
        e->deviance = INFINITY;
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

eqf_status eqf_run_continuation(eqf_system_estimate *e, bool is_exploratory, eqf_arena *arena)
{
    enum { MAX_ATTEMPTS = 3 };
    e->initial_stddevs = e->scales;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        EQF_TRY(eqf_run_fit_stage(e, EQF_CONTINUATION_STAGE, is_exploratory, arena));
        if (isfinite(e->deviance))
            break;
        double *stddevs;
        EQF_CLONE(stddevs, e->initial_stddevs, e->model->system->state_count, arena);
        for (size_t i = 0; i < e->model->system->state_count; i++)
            stddevs[i] *= 0.03, e->values[eqf_get_process_noise_index(e->model) + i] *= 0.03;
        e->initial_stddevs = stddevs;
    }
    return EQF_OK;
}
