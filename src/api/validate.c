/* eqf_validate: splits the runs into segments and simulates each from a fitted initial condition. */
#include "api/validate.h"
#include "api/validate_segment.h"
#include "base/allocation.h"
#include "data/window.h"
#include "estimate/adjoint_fit.h"
#include "estimate/shooting_fit.h"
#include "estimate/shooting_prediction.h"
#include "model/discontinuities.h"

/* Above this ratio, the error of a free run is not noise that it has inherited. */
static const double MAX_ERROR_PER_NOISE = 10;
/* The filter of test_noise_by_filter costs the fourth power of the state count. */
enum { MAX_TESTED_STATES = 16 };

typedef struct {
    eqf_segment segment;
    eqf_arena arena;
    eqf_prediction prediction;
} segment_job;

typedef struct {
    eqf_validation *result;
    const eqf_validate_options *options;
    eqf_segment *full_runs;             /* [run] */
    eqf_observation_model observations; /* of equations without space axes; else `system` is NULL */
    eqf_pieces pieces;                  /* between the resets of the data, if the model has any */
    segment_job **jobs;
    eqf_sample_range *ranges; /* [job], if the shared estimator fitted the initial states */
    size_t job_count, first_job;
    eqf_solver_options solver_options; /* for the predictor, not its surrogate */
} validation_context;

static eqf_status prepare_runs(validation_context *s, eqf_arena *arena)
{
    const eqf_dataset *data = s->result->data;
    const eqf_predictor *predictor = &s->result->loaded_model.predictor;
    eqf_solver_options surrogate_options = {.seed = s->solver_options.seed, .time_limit = s->solver_options.time_limit};
    const eqf_state_space_model *system = predictor->system;
    eqf_spline_smoother *smoother = NULL;
    if (!system || (s->options->keep_start && !system->is_discrete))
        EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, arena));
    if (system)
        EQF_TRY(eqf_create_observation_model(&s->observations, system, data, arena));
    EQF_ALLOC(s->full_runs, data->run_count, arena);
    for (size_t r = 0; r < data->run_count; r++) {
        EQF_TRY(eqf_check_cancellation());
        eqf_segment *full_run = &s->full_runs[r];
        *full_run =
            (eqf_segment){data, predictor->surrogate ? predictor->surrogate : predictor, surrogate_options, .run = r};
        EQF_TRY(eqf_create_smoothed_problem(&full_run->problem, &predictor->signature, data, r, smoother, arena));
        if (system)
            eqf_attach_signals(&full_run->problem, &s->observations, r);
    }
    memcpy(s->result->boundary_width, s->full_runs[0].problem.boundary_width, sizeof s->result->boundary_width);
    return EQF_OK;
}

static double get_duration(const eqf_segment *segment)
{
    eqf_axis times = segment->problem.axes[0];
    return times.coords[times.count - 1] - times.coords[0];
}

/* A failed fit leaves the initial states as they are, so that the simulation reports the time of a blow-up. */
static eqf_status ignore_numerical_failure(eqf_status status)
{
    return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
}

/* The estimator knows no impacts, so its range ends with the smooth piece in which the segment starts. */
static eqf_sample_range get_fit_range(const validation_context *s, const eqf_segment *segment)
{
    eqf_sample_range range = eqf_get_segment_range(segment);
    for (const eqf_piece *piece = s->pieces.items; piece && piece < s->pieces.items + s->pieces.count; piece++)
        if (piece->run == range.run && piece->first <= range.first && range.first + 1 < piece->end)
            range.end = EQF_MIN(range.end, piece->end);
    return range;
}

/* The test for chaos needs a whole initial state, and the splitting of runs needs the length of a delay's history. */
static eqf_status fit_pilot_state(const validation_context *s, eqf_segment *longest, eqf_arena *arena)
{
    enum { PILOT_SAMPLE_COUNT = 400 };
    eqf_sample_range range = get_fit_range(s, longest);
    range.end = s->observations.system->has_delay ? range.end : EQF_MIN(range.end, PILOT_SAMPLE_COUNT);
    eqf_system_fit_options options = {.ranges = &range, .range_count = 1, .is_local = true};
    EQF_TRY(ignore_numerical_failure(
        eqf_fit_initial_states((eqf_problem *[]){&longest->problem}, &s->observations, options, arena)));
    for (size_t r = 0; r < s->result->data->run_count; r++)
        s->full_runs[r].problem.history_duration = longest->problem.history_duration;
    return EQF_OK;
}

static eqf_status choose_horizon(const validation_context *s, eqf_arena *arena)
{
    eqf_validation *result = s->result;
    eqf_segment *longest = s->full_runs;
    for (size_t r = 0; r < result->data->run_count; r++)
        longest = get_duration(&s->full_runs[r]) > get_duration(longest) ? &s->full_runs[r] : longest;
    if (result->loaded_model.predictor.ignores_initial_condition)
        return EQF_OK;
    if (s->observations.system && eqf_has_unmeasured_state(&s->observations, s->options->keep_start ? 2 : 1))
        EQF_TRY(fit_pilot_state(s, longest, arena));
    eqf_predictability predictability = {.horizon = s->options->horizon};
    EQF_ALLOC(predictability.propagated_variance, result->data->field_count, &result->arena);
    if (predictability.horizon == 0 && longest->problem.axes[0].count >= 2 * (size_t)EQF_MIN_SEGMENT_LENGTH)
        EQF_TRY(eqf_estimate_predictability(&predictability, longest, s->options->keep_start));
    for (size_t f = 0; f < result->data->field_count; f++)
        result->fields[f].propagated_noise = sqrt(predictability.propagated_variance[f]);
    result->lyapunov = predictability.lyapunov;
    result->amplifies_noise = predictability.horizon != s->options->horizon && predictability.lyapunov == 0;
    result->horizon = predictability.horizon < get_duration(longest) ? predictability.horizon : 0;
    return EQF_OK;
}

static void release_job(void *j)
{
    eqf_release_arena(&((segment_job *)j)->arena);
}

size_t eqf_find_segment_end(eqf_axis times, size_t start, double horizon)
{
    double duration = eqf_get_axis_extent(times),
           length = horizon > 0 ? duration / ceil(duration / horizon) * (1 - 1e-9) : INFINITY;
    size_t end = start + EQF_MIN_SEGMENT_LENGTH;
    while (end < times.count && times.coords[end] - times.coords[start] < length)
        end++;
    return end + EQF_MIN_SEGMENT_LENGTH > times.count ? times.count : end;
}

/* The start of the first smooth piece of run r after the sample `first`, or the run's length. */
static size_t find_next_restart(const validation_context *s, size_t r, size_t first)
{
    for (const eqf_piece *piece = s->pieces.items; piece && piece < s->pieces.items + s->pieces.count; piece++)
        if (piece->run == r && piece->first > first)
            return piece->first;
    return s->result->data->runs[r].axes[0].count;
}

static eqf_status split_run(validation_context *s, size_t r, eqf_arena *arena)
{
    const eqf_segment *full_run = &s->full_runs[r];
    eqf_validated_run *run = &s->result->runs[r];
    eqf_axis times = full_run->problem.axes[0];
    for (size_t first = 0, end; first < times.count; first = end) {
        eqf_axis until_restart = {times.coords, find_next_restart(s, r, first)};
        end = eqf_find_segment_end(until_restart, first ? first : eqf_count_history_samples(&full_run->problem),
                                   s->result->horizon);
        EQF_NEW(segment_job, j, 1, arena);
        EQF_TRY(eqf_register_cleanup(arena, j, release_job));
        j->segment = *full_run, j->segment.first = first;
        EQF_TRY(eqf_initialize_segment(&j->segment, &full_run->problem, end - first, arena));
        EQF_PUSH(s->jobs, s->job_count, arena, j);
        EQF_PUSH(run->segment_starts, run->segment_count, &s->result->arena, first);
    }
    return EQF_OK;
}

static eqf_status fit_initial_states(validation_context *s, eqf_arena *arena)
{
    EQF_ALLOC(s->ranges, s->job_count, arena);
    EQF_NEW(eqf_problem *, problems, s->job_count, arena);
    for (size_t j = 0; j < s->job_count; j++)
        s->ranges[j] = get_fit_range(s, &s->jobs[j]->segment), problems[j] = &s->jobs[j]->segment.problem;
    eqf_system_fit_options options = {NULL, s->ranges, s->job_count, .is_free_run = true};
    eqf_status status = eqf_fit_initial_states(problems, &s->observations, options, arena);
    if (status == EQF_NUMERICAL)
        EQF_PUSH(s->result->notes.items, s->result->notes.count, &s->result->arena,
                 "The fit of the initial states failed, so they are the first samples, or 0 if unmeasured.");
    return ignore_numerical_failure(status);
}

static eqf_status simulate_segment(void *context, size_t index)
{
    EQF_TRY(eqf_check_cancellation());
    const validation_context *s = context;
    segment_job *j = s->jobs[s->first_job + index];
    const eqf_predictor *predictor = &s->result->loaded_model.predictor;
    if (!s->options->keep_start && !predictor->system && !predictor->ignores_initial_condition)
        EQF_TRY(eqf_fit_initial_condition(&j->segment, &j->arena));
    eqf_status status =
        eqf_predict_solution(&j->prediction, predictor, &j->segment.problem, &s->solver_options, &j->arena);
    if (status == EQF_NUMERICAL && !predictor->surrogate && s->options->horizon == 0 && !eqf_is_stop_requested())
        eqf_set_error("%s; --horizon validates over shorter segments", eqf_error_message());
    if (s->result->data->run_count > 1)
        EQF_TRY_AT(status, "run %s", s->result->data->runs[j->segment.run].label);
    return status;
}

/* A predictor with a surrogate is multithreaded and reports its own progress, so its segments run serially. */
static eqf_status simulate_segments(validation_context *s)
{
    const eqf_progress *progress = s->solver_options.progress;
    size_t batch_size =
        s->job_count == 1 || s->result->loaded_model.predictor.surrogate ? 1 : 4 * eqf_get_thread_count();
    s->solver_options.time_limit /= (double)s->job_count;
    s->solver_options.progress = batch_size > 1 ? NULL : progress;
    for (; s->first_job < s->job_count; s->first_job += batch_size) {
        eqf_report_progress(progress, "validating", (double)s->first_job / (double)s->job_count);
        EQF_TRY(eqf_run_parallel(EQF_MIN(batch_size, s->job_count - s->first_job), simulate_segment, s));
    }
    return EQF_OK;
}

static eqf_status collect_segment(eqf_validation *result, const segment_job *j)
{
    const eqf_dataset *data = result->data;
    const eqf_problem *problem = &j->segment.problem;
    eqf_validated_run *run = &result->runs[j->segment.run];
    size_t field_count = problem->signature.variables.field_count;
    if (!run->simulated) {
        EQF_ALLOC(run->simulated, data->field_count + field_count, &result->arena);
        run->hidden = run->simulated + data->field_count;
    }
    for (size_t f = 0; f < field_count; f++) {
        size_t column = eqf_find_scored_column(&problem->signature, f, data);
        double **values = column < data->field_count ? &run->simulated[column] : &run->hidden[f];
        if (column == data->field_count && (data->axis_count > 1 || !j->prediction.values[f]))
            continue;
        if (!*values)
            EQF_ALLOC(*values, data->runs[j->segment.run].size, &result->arena);
        double *destination = *values + j->segment.first * problem->snapshot_size;
        memcpy(destination, j->prediction.values[f], problem->axes[0].count * problem->snapshot_size * sizeof(double));
        for (size_t i = eqf_count_history_samples(problem); i-- > 0;)
            destination[i] = NAN;
    }
    result->solver_error = fmax(result->solver_error, j->prediction.error);
    bool is_duplicate_warning = result->is_unconverged && j->prediction.is_unconverged;
    result->is_unconverged |= j->prediction.is_unconverged;
    return is_duplicate_warning ? EQF_OK : eqf_merge_notes(&result->notes, j->prediction.notes, &result->arena);
}

static eqf_status add_input_notes(eqf_validation *result)
{
    const eqf_signature *signature = &result->loaded_model.predictor.signature;
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] == EQF_EXOGENOUS)
            EQF_PUSH(result->notes.items, result->notes.count, &result->arena,
                     eqf_format(&result->arena, "%s has no equation, so the simulation takes it from the data.",
                                signature->variables.fields[f]));
    return EQF_OK;
}

static void set_noise_like(eqf_validation *result, bool is_noise_like)
{
    for (size_t f = 0; is_noise_like != result->is_noise_like && f < result->data->field_count; f++)
        result->fields[f].is_noise_like = is_noise_like;
    result->is_noise_like = is_noise_like;
}

/* Takes `is_noise_like` from the likelihood of `fit` where a free run cannot tell: it inherits the noise of its inputs
 * and of a delay's history, and the samples of a map are too far apart to reveal their noise level. */
static eqf_status test_noise_by_filter(const validation_context *s)
{
    EQF_SCRATCH(scratch);
    eqf_validation *result = s->result;
    bool is_map = s->observations.system->is_discrete,
         may_inherit_noise = (s->observations.system->has_delay || s->observations.noisy_input_system) &&
                             result->error < MAX_ERROR_PER_NOISE * result->noise;
    if (!s->ranges || result->error < EQF_NEGLIGIBLE_ERROR || !(result->is_noise_like ? is_map : may_inherit_noise))
        return EQF_OK;
    if (s->observations.system->state_count > MAX_TESTED_STATES) {
        bool is_noise_like = result->is_noise_like;
        if (is_noise_like && eqf_supports_adjoint_fit(&s->observations))
            EQF_TRY(ignore_numerical_failure(eqf_test_map_residuals(&is_noise_like, result, &s->observations)));
        set_noise_like(result, is_noise_like);
        return EQF_OK;
    }
    eqf_system_estimate estimate;
    eqf_system_fit_options options = {NULL, is_map ? NULL : s->ranges, s->job_count, .is_local = true};
    eqf_status status = eqf_fit_system(&estimate, &s->observations, &options, scratch);
    bool is_noise_like = status == EQF_OK && estimate.is_noise_like && (is_map || estimate.stage != EQF_TRACKING_STAGE);
    set_noise_like(result, is_noise_like);
    return ignore_numerical_failure(status);
}

/* Each segment is one run of the dataset that shooting receives. Sets *is_done, and otherwise leaves the result
 * unchanged. A result that has been scored is replaced only by one that leaves noise. */
static eqf_status validate_by_shooting(bool *is_done, eqf_validation *result, double horizon)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = result->data;
    const eqf_predictor *predictor = &result->loaded_model.predictor;
    eqf_dataset segments = *data;
    eqf_shooting_prediction prediction;
    segment_job *jobs = NULL;
    size_t job_count = 0;
    segments.runs = NULL, segments.run_count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t first = 0, end; first < data->runs[r].axes[0].count; first = end) {
            eqf_run run;
            end = eqf_find_segment_end(data->runs[r].axes[0], first, horizon);
            EQF_TRY(eqf_crop_run(&run, data, data->runs[r], 0, first, end, scratch));
            EQF_PUSH(segments.runs, segments.run_count, scratch, run);
            eqf_problem grid = {predictor->signature, data->axis_count, eqf_get_snapshot_size(&run),
                                .axes = {run.axes[0]}};
            EQF_PUSH(jobs, job_count, scratch, (segment_job){.segment = {.run = r, .first = first, .problem = grid}});
        }
    EQF_TRY(eqf_predict_by_shooting(&prediction, predictor, &segments, scratch));
    if (!(*is_done = prediction.runs && (prediction.is_noise_like || !result->bin_count)))
        return EQF_OK;
    memset(result->runs, 0, data->run_count * sizeof *result->runs);
    memset(result->fields, 0, data->field_count * sizeof *result->fields);
    result->error_growth = NULL, result->bin_count = 0, result->notes = (eqf_strings){0};
    result->solver_error = NAN, result->is_unconverged = result->amplifies_noise = false;
    for (size_t j = 0; j < job_count; j++) {
        eqf_validated_run *run = &result->runs[jobs[j].segment.run];
        jobs[j].prediction = prediction.runs[j];
        EQF_PUSH(run->segment_starts, run->segment_count, &result->arena, jobs[j].segment.first);
        EQF_TRY(collect_segment(result, &jobs[j]));
    }
    result->horizon = job_count > data->run_count ? horizon : 0;
    memcpy(result->boundary_width, predictor->signature.boundary_width, sizeof result->boundary_width);
    EQF_PUSH(result->notes.items, result->notes.count, &result->arena,
             "The initial profile and the boundary values were estimated by shooting, as in fit.");
    EQF_TRY(add_input_notes(result));
    EQF_TRY(eqf_score_validation(result));
    if (!(result->error < EQF_NEGLIGIBLE_ERROR))
        set_noise_like(result, prediction.is_noise_like && result->error < MAX_ERROR_PER_NOISE * result->noise);
    return EQF_OK;
}

/* The boundary values take the role of the initial condition: the solver fits them, unless options->keep_start. */
static eqf_status validate_steady_model(validation_context *s, eqf_arena *arena)
{
    eqf_validation *result = s->result;
    if (s->options->horizon > 0 && isfinite(s->options->horizon))
        return EQF_FAIL(EQF_BAD_CALL, "--horizon (%g) requires a time column", s->options->horizon);
    EQF_TRY_AT(prepare_runs(s, arena), "%s", result->data->source);
    for (size_t r = 0; r < result->data->run_count; r++) {
        EQF_SCRATCH(scratch);
        segment_job job = {.segment = s->full_runs[r]};
        eqf_problem *problem = &job.segment.problem;
        for (size_t f = 0; s->options->keep_start && f < problem->signature.variables.field_count; f++)
            problem->fields[f].estimates[0] = NULL;
        EQF_TRY(eqf_predict_solution(&job.prediction, job.segment.predictor, problem, &s->solver_options, scratch));
        EQF_PUSH(result->runs[r].segment_starts, result->runs[r].segment_count, &result->arena, 0);
        EQF_TRY(collect_segment(result, &job));
    }
    EQF_TRY(add_input_notes(result));
    return eqf_score_validation(result);
}

/* Whether the error may be that of a profile which is interpolated between too few positions. */
static bool should_retry_by_shooting(const eqf_validation *result)
{
    const eqf_state_space_model *system = result->loaded_model.predictor.pde_system;
    if (!system || result->is_noise_like || result->lyapunov > 0 ||
        !(result->error < MAX_ERROR_PER_NOISE * result->noise))
        return false;
    size_t sensor_count = eqf_count_sensors(system, result->data);
    return result->data->axis_count == 2
               ? sensor_count >= EQF_MIN_DENSE_SENSORS && sensor_count <= EQF_MAX_SHOOTING_SENSORS
               : eqf_has_few_sensors(result->data);
}

static eqf_status run_validation(eqf_validation *result, const eqf_validate_options *options)
{
    EQF_BEGIN_CALL(&options->solve.progress, options->solve.time_limit);
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = result->data;
    validation_context s = {result, options, .solver_options = eqf_get_solver_options(&options->solve)};
    if (!(options->horizon >= 0))
        return EQF_FAIL(EQF_BAD_CALL, "--horizon must be nonnegative, not %g", options->horizon);
    EQF_TRY(eqf_load_predictor(&result->loaded_model, &options->solve, data, NULL, &result->arena));
    if (result->loaded_model.model)
        EQF_TRY(eqf_apply_model_discontinuities(&data, &s.pieces, result->loaded_model.model, data, &result->arena));
    result->data = data;
    if (data->starts_at_onsets)
        EQF_PUSH(result->notes.items, result->notes.count, &result->arena, EQF_ONSET_NOTE);
    if (s.pieces.count)
        EQF_PUSH(result->notes.items, result->notes.count, &result->arena,
                 "The simulation restarts after each impact or jump of the data.");
    EQF_ALLOC(result->runs, data->run_count, &result->arena);
    EQF_ALLOC(result->fields, data->field_count, &result->arena);
    if (!data->is_node_view)
        EQF_TRY(eqf_couple_predictor(&result->loaded_model, data->graph, &result->arena));
    if (result->loaded_model.predictor.graph)
        return eqf_validate_on_graph(result, options);
    if (data->is_steady)
        return validate_steady_model(&s, scratch);
    bool is_done = false;
    if (eqf_needs_shooting(&result->loaded_model.predictor, data, !options->keep_start))
        EQF_TRY_AT(validate_by_shooting(&is_done, result, options->horizon), "%s", data->source);
    if (is_done)
        return EQF_OK;
    EQF_TRY_AT(prepare_runs(&s, scratch), "%s", data->source);
    EQF_TRY(choose_horizon(&s, scratch));
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(split_run(&s, r, scratch));
    if (s.observations.system && (!options->keep_start || eqf_has_unmeasured_state(&s.observations, 2)))
        EQF_TRY(fit_initial_states(&s, scratch));
    EQF_TRY(simulate_segments(&s));
    for (size_t j = 0; j < s.job_count; j++)
        EQF_TRY(collect_segment(result, s.jobs[j]));
    EQF_TRY(add_input_notes(result));
    EQF_TRY(eqf_score_validation(result));
    if (!options->keep_start && should_retry_by_shooting(result))
        return validate_by_shooting(&is_done, result, options->horizon);
    if (!s.observations.system)
        return EQF_OK;
    return s.observations.system->noise_names.count
               ? eqf_score_innovations(result, &s.observations, options->solve.seed)
               : test_noise_by_filter(&s);
}

static eqf_status create_validation(eqf_validation **out, const eqf_dataset *data, const eqf_validate_options *options,
                                    bool draws_ensemble)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    (*out)->data = data, (*out)->solver_error = (*out)->innovation_error = (*out)->innovation_ratio = NAN;
    (*out)->draws_ensemble = draws_ensemble;
    eqf_status status = data && options ? EQF_CHECK_ALLOCATIONS(run_validation(*out, options))
                                        : EQF_FAIL(EQF_BAD_CALL, "data and options must not be NULL");
    if (status != EQF_OK) {
        eqf_validation_free(*out);
        *out = NULL;
    }
    return status;
}

eqf_status eqf_validate(eqf_validation **out, const eqf_dataset *data, const eqf_validate_options *options)
{
    return create_validation(out, data, options, true);
}

eqf_status eqf_validate_without_ensemble(eqf_validation **out, const eqf_dataset *data,
                                         const eqf_validate_options *options)
{
    return create_validation(out, data, options, false);
}

double eqf_validation_error(const eqf_validation *validation)
{
    return validation->error;
}

void eqf_validation_free(eqf_validation *validation)
{
    if (validation)
        eqf_release_arena(&validation->arena);
    free(validation);
}
