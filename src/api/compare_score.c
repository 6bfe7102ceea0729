/* Predicts each run from initial conditions fitted to observed snapshots only, and scores the held-out snapshots. */
#include "api/compare.h"
#include "api/validate_segment.h"
#include "estimate/shooting_prediction.h"

/* Minimum number of snapshots to which an initial condition is fitted, if the run has that many. */
enum { MIN_SEGMENT_LENGTH = 5 };
/* The filter of a stochastic model takes its initial state from this many. */
enum { MAX_FILTERED_LENGTH = 100 };

/* The cost of a segment's predictive samples relative to that of its prediction. */
enum { SAMPLING_COST_RATIO = 40 };

typedef struct {
    const eqf_data_split *split;
    eqf_predictor predictor; /* with the boundary width common to all models */
    const eqf_solver_options *options;
    eqf_spline_smoother *observed_smoother;
    eqf_observation_model observations; /* of the observed snapshots, if the predictor has a system */
    eqf_error_sums *sums, *bins;        /* [score][field] and [bin][field], indexed by dataset field */
    bool is_invalid[EQF_SCORE_COUNT];   /* prediction failed for a snapshot of this role */
    eqf_shooting_prediction shooting;   /* its runs replace those of the predictor */
    const eqf_equation_posterior *posterior;
    eqf_scored_segment *segments;
    size_t segment_count;
    eqf_scores *scores;
    eqf_arena *arena, *segment_arena; /* of the scores, and of the segments */
} scoring_context;

eqf_scores eqf_create_empty_scores(void)
{
    eqf_scores scores = {.pooled_intervals = {NAN, NAN}};
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
        scores.errors[k] = NAN, scores.intervals[k] = scores.pooled_intervals;
    for (size_t k = 0; k < EQF_HORIZON_BIN_COUNT; k++)
        scores.horizon_errors[k] = NAN;
    return scores;
}

static eqf_status store_prediction(const scoring_context *s, size_t column, size_t first, const double *values,
                                   size_t count)
{
    const eqf_run *run = s->split->dataset->runs;
    if (!s->scores->predictions[column]) {
        EQF_ALLOC(s->scores->predictions[column], run->size, s->arena);
        for (size_t i = 0; i < run->size; i++)
            s->scores->predictions[column][i] = NAN;
    }
    memcpy(s->scores->predictions[column] + first, values, count * sizeof *values);
    return EQF_OK;
}

static eqf_status add_segment(scoring_context *s, const eqf_scored_segment *segment)
{
    const eqf_problem *problem = &segment->problem;
    const eqf_prediction *prediction = &segment->prediction;
    size_t r = segment->run, first = segment->first;
    EQF_PUSH(s->segments, s->segment_count, s->segment_arena, *segment);
    const eqf_dataset *data = s->split->dataset;
    const eqf_run *run = &data->runs[r];
    eqf_axis time = run->axes[0];
    size_t size = problem->snapshot_size;
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        size_t column = eqf_find_scored_column(&problem->signature, f, data);
        if (column == data->field_count)
            continue;
        if (!r)
            EQF_TRY(store_prediction(s, column, first * size, prediction->values[f], problem->axes[0].count * size));
        for (size_t i = first + eqf_count_history_samples(problem); i < first + problem->axes[0].count; i++) {
            eqf_snapshot_role role = eqf_get_snapshot_role(data, r, i);
            if (role >= EQF_PREFIX_SNAPSHOT)
                continue;
            const double *predicted = prediction->values[f] + (i - first) * size,
                         *measured = run->values[column] + i * size;
            const float *weights = run->weights[column] ? run->weights[column] + i * size : NULL;
            eqf_accumulate_snapshot_error(&s->sums[role * data->field_count + column], problem, predicted, measured,
                                          weights);
            double fraction = (time.coords[i] - time.coords[0]) / (time.coords[time.count - 1] - time.coords[0]);
            size_t bin = EQF_MIN((size_t)(fraction * EQF_HORIZON_BIN_COUNT), (size_t)EQF_HORIZON_BIN_COUNT - 1);
            if (role != EQF_TEST_RUN_SNAPSHOT)
                eqf_accumulate_snapshot_error(&s->bins[bin * data->field_count + column], problem, predicted, measured,
                                              weights);
        }
    }
    return EQF_OK;
}

/* Records the first error message, and invalidates every score that includes a snapshot in [first, end). */
static eqf_status invalidate_scores(scoring_context *s, eqf_status status, size_t run, size_t first, size_t end)
{
    if (status == EQF_OK || status == EQF_NO_MEMORY)
        return status;
    if (!s->scores->failure)
        s->scores->failure = eqf_format(s->arena, "%s", eqf_error_message());
    for (size_t i = first; i < end; i++) {
        eqf_snapshot_role role = eqf_get_snapshot_role(s->split->dataset, run, i);
        if (role < EQF_PREFIX_SNAPSHOT)
            s->is_invalid[role] = true;
    }
    return EQF_OK;
}

/* The problem of snapshots [first, end) of a run, with the initial condition of `fitted`. */
static eqf_status extend_problem(eqf_problem *out, const eqf_problem *run_problem, const eqf_problem *fitted,
                                 size_t first, size_t end, eqf_arena *arena)
{
    EQF_TRY(eqf_slice_problem(out, run_problem, first, end - first, arena));
    out->history_duration = fitted->history_duration;
    out->initial_posterior = fitted->initial_posterior;
    for (size_t f = 0; f < run_problem->signature.variables.field_count; f++) {
        eqf_problem_field *field = &out->fields[f];
        memcpy(field->initial, fitted->fields[f].initial, sizeof field->initial);
        field->signal = fitted->fields[f].signal;
        if (field->signal.coefficients && field->values) /* an input is also known at the held-out times */
            EQF_TRY(eqf_create_piecewise_polynomial(&field->signal, run_problem->axes[0], run_problem->fields[f].values,
                                                    field->signal.point_count, arena));
    }
    return EQF_OK;
}

/* A network's share of the budget for the snapshots of `problem`, which are among those of `data`; 0 for no limit. */
static uint64_t allot_operations(const scoring_context *s, const eqf_problem *problem, const eqf_dataset *data)
{
    double fraction = (double)(problem->axes[0].count * problem->snapshot_size) / (double)eqf_count_samples(data);
    return s->posterior ? 0 : (uint64_t)ceil(fraction * (double)s->split->scoring_budget);
}

static eqf_status predict_segment(scoring_context *s, eqf_scored_segment segment)
{
    uint64_t budget = allot_operations(s, &segment.problem, s->split->dataset);
    EQF_SET_OPERATION_BUDGET(budget);
    const eqf_prediction *prediction = &segment.prediction;
    EQF_TRY(eqf_predict_solution(&segment.prediction, &s->predictor, &segment.problem, s->options, s->segment_arena));
    if (prediction->is_unconverged && prediction->notes.count && !s->scores->notes.count)
        EQF_PUSH(s->scores->notes.items, s->scores->notes.count, s->arena,
                 eqf_format(s->arena, "%s", prediction->notes.items[0]));
    segment.is_expensive = SAMPLING_COST_RATIO * eqf_get_operation_count() > budget;
    return add_segment(s, &segment);
}

/* The index of the first time that is not before t, or time.count. */
static size_t find_time_index(eqf_axis time, double t)
{
    size_t index = 0;
    while (index < time.count && time.coords[index] < t)
        index++;
    return index;
}

static eqf_status fit_free_run(eqf_segment *segment, eqf_matrix *factor, const scoring_context *s)
{
    eqf_sample_range range = eqf_get_segment_range(segment);
    eqf_system_fit_options options = {NULL, &range, 1, .is_free_run = true};
    eqf_problem *problem = &segment->problem;
    if (!s->predictor.system)
        return s->predictor.ignores_initial_condition ? EQF_OK : eqf_fit_initial_condition(segment, s->segment_arena);
    return s->posterior && !s->predictor.system->noise_names.count
               ? eqf_fit_initial_distributions(factor, &problem, s->posterior, &s->observations, options,
                                               s->segment_arena)
               : eqf_fit_initial_states(&problem, &s->observations, options, s->segment_arena);
}

/* Where the smoothed data give the whole initial condition of a network or a PDE, its fit yields to the time limit and
 * to the budget. A sequence model needs its fit, so the budget only shortens it. */
static eqf_status fit_within_limits(eqf_segment *segment, eqf_matrix *factor, const scoring_context *s)
{
    if (s->predictor.system || s->predictor.infer_initial_state) {
        EQF_SET_OPERATION_BUDGET(allot_operations(s, &segment->problem, s->split->observed));
        return fit_free_run(segment, factor, s);
    }
    double time_limit = s->split->fit_deadline > 0 ? s->split->fit_deadline - eqf_get_monotonic_time() : INFINITY;
    /* With several space axes, the fit would exceed the budget before its first step. */
    if (time_limit <= 0 || (s->split->scoring_budget && !s->posterior && segment->problem.axis_count > 2))
        return EQF_OK;
    EQF_BEGIN_CALL(NULL, time_limit);
    call_.max_operations = allot_operations(s, &segment->problem, s->split->observed);
    return fit_free_run(segment, factor, s);
}

/* The initial state that suits the drift over a whole segment may be far from the data, so the sample paths of the last
 * segment start from the filter's. */
static eqf_status filter_initial_state(const scoring_context *s, const eqf_problem *run_problem, eqf_segment *segment)
{
    eqf_scored_segment *scored = &s->segments[s->segment_count - 1];
    eqf_sample_range range = eqf_get_segment_range(segment);
    range.end = EQF_MIN(range.end, range.first + MAX_FILTERED_LENGTH);
    eqf_status status = eqf_fit_initial_states((eqf_problem *[]){&segment->problem}, &s->observations,
                                               (eqf_system_fit_options){.ranges = &range, 1}, s->segment_arena);
    EQF_TRY(status == EQF_NUMERICAL ? eqf_check_cancellation() : status);
    EQF_TRY(extend_problem(&scored->problem, run_problem, &segment->problem, scored->first,
                           scored->first + scored->problem.axes[0].count, s->segment_arena));
    return eqf_create_measured_initial_factor(&scored->initial_factor, s->posterior, s->predictor.system,
                                              s->segment_arena);
}

/* Fits an initial condition to observed snapshots [first, end), and predicts the run up to `prediction_end`. */
static eqf_status score_segment(scoring_context *s, const eqf_problem *run_problem, const eqf_segment *observed,
                                size_t first, size_t end, size_t prediction_end)
{
    eqf_axis time = run_problem->axes[0], observed_time = observed->problem.axes[0];
    eqf_segment segment = *observed;
    eqf_scored_segment scored = {observed->run, .first = find_time_index(time, observed_time.coords[first])};
    size_t fit_end = find_time_index(time, observed_time.coords[end - 1]) + 1, segment_count = s->segment_count;
    segment.first = first;
    EQF_TRY(eqf_check_cancellation());
    EQF_TRY(eqf_initialize_segment(&segment, &observed->problem, end - first, s->segment_arena));
    EQF_TRY(fit_within_limits(&segment, &scored.initial_factor, s));
    EQF_TRY(
        extend_problem(&scored.problem, run_problem, &segment.problem, scored.first, prediction_end, s->segment_arena));
    eqf_status status = predict_segment(s, scored);
    EQF_TRY(invalidate_scores(s, status, observed->run, fit_end, prediction_end));
    /* A model that diverges in the forecast span may still have an interpolation score. */
    scored.problem.axes[0].count = fit_end - scored.first;
    if (status != EQF_OK)
        EQF_TRY(invalidate_scores(s, predict_segment(s, scored), observed->run, scored.first, fit_end));
    return s->segment_count > segment_count && s->posterior && s->posterior->system.noise_names.count
               ? filter_initial_state(s, run_problem, &segment)
               : EQF_OK;
}

/* Scores the snapshots of `piece` in equal segments of at most the horizon. `fit_end` ends its observed snapshots. */
static eqf_status score_piece(scoring_context *s, const eqf_problem *run_problem, const eqf_segment *observed,
                              eqf_piece piece, size_t fit_end)
{
    eqf_axis time = run_problem->axes[0], observed_time = observed->problem.axes[0];
    size_t first = find_time_index(observed_time, time.coords[piece.first]), count = fit_end - first, segment_count = 1;
    double duration = observed_time.coords[fit_end - 1] - observed_time.coords[first];
    if (s->split->horizon > 0 && !s->predictor.ignores_initial_condition)
        segment_count = (size_t)fmax(fmin(ceil(duration / s->split->horizon), (double)count / MIN_SEGMENT_LENGTH), 1);
    for (size_t k = 0; k < segment_count; k++) {
        size_t end = first + (k + 1) * count / segment_count;
        EQF_TRY(score_segment(s, run_problem, observed, first + k * count / segment_count, end,
                              end < fit_end ? find_time_index(time, observed_time.coords[end]) : piece.end));
    }
    return EQF_OK;
}

/* Restarts in each smooth piece that has observed snapshots enough. The last of them continues to the end of the run.
 */
static eqf_status score_pieces(scoring_context *s, const eqf_problem *run_problem, const eqf_segment *observed)
{
    const eqf_pieces pieces = s->predictor.ignores_initial_condition ? (eqf_pieces){0} : s->split->pieces;
    eqf_axis time = run_problem->axes[0], observed_time = observed->problem.axes[0];
    eqf_piece last = {observed->run, 0, 0};
    size_t last_fit_end = observed_time.count;
    for (const eqf_piece *piece = pieces.items; piece && piece < pieces.items + pieces.count; piece++) {
        if (piece->run != observed->run)
            continue;
        size_t fit_end =
            piece->end < time.count ? find_time_index(observed_time, time.coords[piece->end]) : observed_time.count;
        if (fit_end < find_time_index(observed_time, time.coords[piece->first]) + MIN_SEGMENT_LENGTH)
            continue;
        if (last.end)
            EQF_TRY(score_piece(s, run_problem, observed, last, last_fit_end));
        last = *piece, last_fit_end = fit_end;
    }
    last.end = time.count;
    return score_piece(s, run_problem, observed, last, last_fit_end);
}

static eqf_status score_run(scoring_context *s, size_t r)
{
    eqf_arena *arena = s->segment_arena;
    const eqf_predictor *predictor = &s->predictor;
    eqf_problem run_problem;
    eqf_segment observed = {s->split->observed, predictor->surrogate ? predictor->surrogate : predictor, *s->options,
                            .run = r};
    if (s->shooting.runs) {
        EQF_TRY(eqf_create_input_problem(&run_problem, &predictor->signature, s->split->dataset, r, arena));
        return add_segment(s, &(eqf_scored_segment){r, 0, run_problem, .prediction = s->shooting.runs[r]});
    }
    EQF_TRY(eqf_create_problem_from_dataset(&run_problem, &predictor->signature, s->split->dataset, r, arena));
    EQF_TRY(eqf_create_smoothed_problem(&observed.problem, &predictor->signature, observed.data, r,
                                        s->observed_smoother, arena));
    return score_pieces(s, &run_problem, &observed);
}

/* The dataset in which only the boundary layers of a held-out snapshot have weight. */
static eqf_status mask_held_out_samples(eqf_dataset **out, const scoring_context *s, eqf_arena *arena)
{
    const eqf_dataset *data = s->split->dataset;
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    (*out)->fields = s->split->observed->fields;
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_run *run = &(*out)->runs[r];
        eqf_problem grid;
        EQF_TRY(eqf_create_input_problem(&grid, &s->predictor.signature, data, r, arena));
        EQF_ALLOC(run->weights, data->field_count, arena);
        for (size_t f = 0; f < data->field_count; f++) {
            EQF_ALLOC(run->weights[f], run->size, arena);
            for (size_t i = 0; i < run->size; i++)
                if (eqf_get_snapshot_role(data, r, i / grid.snapshot_size) >= EQF_PREFIX_SNAPSHOT ||
                    !eqf_is_interior_point(&grid, i % grid.snapshot_size))
                    run->weights[f][i] = (float)eqf_get_weight(&data->runs[r], f, i);
        }
    }
    return EQF_OK;
}

static eqf_status predict_by_shooting(scoring_context *s, eqf_arena *arena)
{
    eqf_dataset *masked;
    EQF_TRY(mask_held_out_samples(&masked, s, arena));
    return eqf_predict_by_shooting(&s->shooting, &s->predictor, masked, arena);
}

/* A bin is too short to estimate a variance, so its error is normalized by each field's overall scale. */
static double compute_bin_error(eqf_error_sums *bin, const eqf_dataset *data)
{
    for (size_t f = 0; f < data->field_count; f++)
        bin[f].total_sum_squares = bin[f].count * pow(eqf_get_field_scale(data, f), 2);
    return eqf_compute_relative_error(bin, data->field_count);
}

/* A failure leaves the errors, and adds a note. */
static eqf_status score_intervals(const scoring_context *s)
{
    const eqf_interval_task task = {s->split,        &s->predictor,    s->posterior,
                                    s->segments,     s->segment_count, s->shooting.runs != NULL,
                                    s->options->seed};
    eqf_status status = s->segment_count ? eqf_score_intervals(s->scores, &task, s->arena) : EQF_OK;
    if (status == EQF_OK || status == EQF_NO_MEMORY)
        return status;
    EQF_PUSH(s->scores->notes.items, s->scores->notes.count, s->arena,
             eqf_format(s->arena, "No predictive intervals: %s.", eqf_error_message()));
    return EQF_OK;
}

eqf_status eqf_score_predictor(eqf_scores *out, const eqf_predictor *predictor, const eqf_equation_posterior *posterior,
                               bool supports_any_initial_condition, const eqf_data_split *split,
                               const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = split->dataset;
    scoring_context s = {
        split, *predictor, options, .posterior = posterior, .scores = out, .arena = arena, .segment_arena = scratch};
    *out = eqf_create_empty_scores();
    for (size_t a = 1; a < data->axis_count; a++)
        s.predictor.signature.boundary_width[a] =
            EQF_MAX(split->boundary_width[a], predictor->signature.boundary_width[a]);
    EQF_ALLOC(out->predictions, data->field_count, arena);
    EQF_ALLOC(s.sums, EQF_SCORE_COUNT * data->field_count, scratch);
    EQF_ALLOC(s.bins, EQF_HORIZON_BIN_COUNT * data->field_count, scratch);
    EQF_TRY(predictor->system
                ? eqf_create_observation_model(&s.observations, predictor->system, split->observed, scratch)
                : eqf_create_spline_smoother(&s.observed_smoother, split->observed, NULL, scratch));
    if (eqf_needs_shooting(predictor, data, split->horizon == 0))
        EQF_TRY(invalidate_scores(&s, predict_by_shooting(&s, scratch), 0, 0, 0));
    for (size_t r = 0; r < (supports_any_initial_condition ? data : split->training)->run_count; r++)
        if (data->runs[r].axes[0].count > 1)
            EQF_TRY(invalidate_scores(&s, score_run(&s, r), r, 0, data->runs[r].axes[0].count));
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
        out->errors[k] =
            s.is_invalid[k] ? NAN : eqf_compute_relative_error(s.sums + k * data->field_count, data->field_count);
    for (size_t k = 0; k < EQF_HORIZON_BIN_COUNT; k++)
        out->horizon_errors[k] = compute_bin_error(s.bins + k * data->field_count, data);
    EQF_TRY(score_intervals(&s));
    return EQF_CHECK_ARENA(arena);
}
