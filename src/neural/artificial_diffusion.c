#include "neural/artificial_diffusion.h"

#include "discretize/problem_from_data.h"
#include "simulate/predictor.h"

/* The search starts at INITIAL_DIFFUSION, and halves or doubles it. Less diffusion is closer to an instability, so each
 * step must multiply the error by MAX_STEP_RATIO or less. */
static const double INITIAL_DIFFUSION = 0.4, MIN_DIFFUSION = 0.02, MAX_DIFFUSION = 4, MAX_STEP_RATIO = 0.95;
/* A rollout with a larger relative error at its end may be unstable. */
static const double DIVERGENCE_THRESHOLD = 0.15;
/* Under chaos, diffusion lowers the error from 1.4 to 1 by removing the dynamics. So a result above MAX_DAMPED_ERROR
 * counts only if the undamped error exceeds what chaos can cause. */
static const double MAX_DAMPED_ERROR = 0.5, MAX_CHAOTIC_ERROR = 2;
/* The error is that of this last fraction of the snapshots. */
static const double SCORED_FRACTION = 0.1;

typedef struct {
    const eqf_training_request *request;
    eqf_spline_smoother *smoother;
    eqf_diffusive_serializer *serialize;
    const void *network;
    size_t run;
} diffusion_search;

/* `out` is infinite if the rollout fails. */
static eqf_status compute_final_error(double *out, const diffusion_search *s, double diffusion)
{
    EQF_SCRATCH(scratch);
    json_t *body;
    eqf_predictor predictor;
    eqf_problem problem;
    eqf_prediction prediction;
    EQF_TRY(s->serialize(&body, s->network, diffusion, scratch));
    EQF_TRY(s->request->model_type->create_predictor(&predictor, body, scratch));
    EQF_TRY(
        eqf_create_smoothed_problem(&problem, &predictor.signature, s->request->data, s->run, s->smoother, scratch));
    eqf_status status = eqf_predict_solution(&prediction, &predictor, &problem, NULL, scratch);
    *out = INFINITY;
    if (status != EQF_OK)
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    size_t field_count = predictor.signature.variables.field_count, size = problem.snapshot_size,
           time_count = problem.axes[0].count, first = (size_t)((1 - SCORED_FRACTION) * (double)time_count);
    EQF_NEW(eqf_error_sums, sums, field_count, scratch);
    for (size_t f = 0; f < field_count; f++) {
        if (predictor.signature.orders[f] == EQF_EXOGENOUS)
            continue;
        for (size_t i = first; i < time_count; i++)
            eqf_accumulate_snapshot_error(&sums[f], &problem, prediction.values[f] + i * size,
                                          problem.fields[f].estimates[0] + i * size, NULL);
        /* A field may decay, so the scale is that of the whole dataset. */
        size_t column = eqf_find_measured_field(&predictor.signature, f, s->request->data);
        sums[f].total_sum_squares = sums[f].count * pow(eqf_get_variation(&s->request->data->fields[column]), 2);
    }
    *out = fmin(eqf_compute_relative_error(sums, field_count), INFINITY);
    return EQF_OK;
}

/* Multiplies *diffusion by `factor` while that lowers *error, or the rollouts fail. Once an operation budget is
 * exhausted, it ends at the first stable rollout. */
static eqf_status search_direction(double *diffusion, double *error, const diffusion_search *s, double factor)
{
    while (*diffusion * factor > MIN_DIFFUSION && *diffusion * factor < MAX_DIFFUSION && !eqf_is_stop_requested() &&
           !(*error < MAX_CHAOTIC_ERROR && eqf_is_budget_exhausted())) {
        double trial_error;
        EQF_TRY(compute_final_error(&trial_error, s, *diffusion * factor));
        if (trial_error > MAX_STEP_RATIO * *error)
            break;
        *diffusion *= factor, *error = trial_error;
    }
    return EQF_OK;
}

static eqf_status select_diffusion(double *out, const diffusion_search *s)
{
    double undamped_error, error, diffusion = INITIAL_DIFFUSION;
    *out = 0;
    EQF_TRY(compute_final_error(&undamped_error, s, 0));
    if (undamped_error < DIVERGENCE_THRESHOLD || eqf_is_stop_requested())
        return EQF_OK;
    EQF_TRY(compute_final_error(&error, s, diffusion));
    /* An error above that of the mean indicates that the rollout is still unstable. */
    EQF_TRY(search_direction(&diffusion, &error, s, error < 1 ? 0.5 : 2));
    if (error < MAX_STEP_RATIO * undamped_error && (error < MAX_DAMPED_ERROR || undamped_error > MAX_CHAOTIC_ERROR))
        *out = diffusion;
    return EQF_OK;
}

eqf_status eqf_save_stabilized_network(eqf_training_result *out, const eqf_training_request *request,
                                       eqf_spline_smoother *smoother, eqf_diffusive_serializer *serialize,
                                       const void *network, eqf_arena *arena)
{
    const eqf_dataset *data = request->data;
    diffusion_search search = {request, smoother, serialize, network, 0};
    double diffusion = 0;
    for (size_t r = 1; r < data->run_count; r++)
        if (eqf_get_axis_extent(data->runs[r].axes[0]) > eqf_get_axis_extent(data->runs[search.run].axes[0]))
            search.run = r;
    if (data->axis_count > 1 && !out->is_stopped_early) {
        EQF_TRY(select_diffusion(&diffusion, &search));
        out->is_stopped_early = eqf_is_stop_requested();
    }
    if (diffusion > 0)
        EQF_PUSH(
            out->notes.items, out->notes.count, arena,
            eqf_format(arena,
                       "Its rollout diverged from the data, so it has an artificial diffusion of relative size %g.",
                       diffusion));
    return serialize(&out->body, network, diffusion, arena);
}
