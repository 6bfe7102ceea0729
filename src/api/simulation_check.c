#include "api/simulation_check.h"
#include "base/thresholds.h"
#include "api/validate.h"
#include "api/validate_segment.h"
#include "data/window.h"
#include "selection/verdict.h"
#include "simulate/semidiscretization.h"

/* Above this count, fitting the initial state costs tens of solutions of a large system. */
enum { MAX_FITTED_EQUATIONS = 12 };
/* A wrong model can be arbitrarily stiff. The largest budget is worth about a second; that of a model with a reference
 * is a multiple of the reference's cost. */
enum { MAX_OPERATIONS = 40000000, MIN_OPERATIONS = 5000000, MAX_COST_RATIO = 5 };

typedef struct {
    size_t run_count, time_count, position_count; /* the last along each space axis */
} subset_limits;

/* By the number of space axes. The error of a model that fits down to the noise does not grow with time, so a small
 * subset estimates it. */
static const subset_limits SMALL_SUBSETS[EQF_MAX_AXES] = {{1, 100, 0}, {1, 6, 512}, {1, 6, 16}, {1, 6, 10}},
                           LARGE_SUBSETS[EQF_MAX_AXES] = {{16, 4000, 0}, {2, 1000, 256}, {1, 50, 20}, {1, 20, 10}};

/* An ODE keeps the start of its runs, before they settle. A PDE keeps the center of every axis, because its first
 * snapshots may be unresolved. The cost of a steady problem does not depend on its samples, so it keeps all. */
static eqf_status select_subset(eqf_dataset *out, const eqf_dataset *data, const subset_limits *limits,
                                eqf_arena *arena)
{
    *out = *data;
    out->run_count = EQF_MIN(data->run_count, limits->run_count * eqf_count_nodes(data));
    EQF_CLONE(out->runs, data->runs, out->run_count, arena);
    for (eqf_run *run = out->runs; run < out->runs + out->run_count; run++)
        for (size_t axis = 0; axis < data->axis_count && !data->is_steady; axis++) {
            size_t count = run->axes[axis].count, limit = axis ? limits->position_count : limits->time_count;
            if (count <= limit)
                continue;
            size_t first = data->axis_count > 1 ? (count - limit) / 2 : 0;
            EQF_TRY(eqf_crop_run(run, data, *run, axis, first, first + limit, arena));
        }
    return EQF_OK;
}

/* Tells an ill-posed PDE from one that the simulator does not support. If true, the error message names the term. */
static bool is_ill_posed(const eqf_model *model, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_state_space_model system;
    eqf_spline_smoother *smoother;
    eqf_problem problem;
    eqf_semidiscretization scheme;
    eqf_resolution resolution = {.refinement = {1, 1, 1, 1}};
    return data->axis_count > 1 && !data->is_steady &&
           eqf_create_state_space_model(&system, model, data, NULL, scratch) == EQF_OK &&
           eqf_create_spline_smoother(&smoother, data, NULL, scratch) == EQF_OK &&
           eqf_create_smoothed_problem(&problem, &system.signature, data, 0, smoother, scratch) == EQF_OK &&
           eqf_create_semidiscretization(&scheme, &system, &problem, &resolution, scratch) == EQF_OK &&
           eqf_check_scheme_well_posedness(&scheme, 1) == EQF_BAD_INPUT;
}

/* The smoothed data give an initial value well enough, but not an initial rate. */
static bool should_keep_start(const eqf_model *model, const eqf_dataset *data, bool is_small)
{
    bool is_first_order = !data->is_steady;
    for (size_t e = 0; e < model->equation_count; e++)
        is_first_order &= model->equations[e].order < 2;
    return model->equation_count > MAX_FITTED_EQUATIONS || (is_first_order && data->axis_count > (is_small ? 1 : 2));
}

/* Normalizes by the variance of all the data, since a subset may vary less. */
static void summarize_validation(eqf_simulation_score *out, const eqf_validation *validation, const eqf_dataset *data)
{
    double residual_sum = 0, noise_sum = 0, propagated_sum = 0, field_count = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_validated_field *field = &validation->fields[f];
        if (!field->is_predicted)
            continue;
        residual_sum += pow(field->residual / eqf_get_field_scale(data, f), 2);
        noise_sum += pow(fmax(field->noise / eqf_get_field_scale(data, f), EQF_NEGLIGIBLE_ERROR), 2);
        propagated_sum += pow(field->propagated_noise / eqf_get_field_scale(data, f), 2);
        field_count++;
    }
    eqf_error_sums bins = {0};
    for (size_t bin = 0; bin < validation->bin_count; bin++)
        eqf_accumulate_error(&bins, 0, pow(validation->error_growth[bin].error, 2));
    out->error = sqrt(residual_sum / field_count);
    out->noise = sqrt(noise_sum / field_count);
    out->standard_error =
        bins.mean > 0 ? pow(out->error, 2) * sqrt(bins.total_sum_squares) / bins.count / bins.mean : 0;
    out->horizon = validation->horizon > 0 ? validation->horizon : INFINITY;
    out->is_within_noise =
        validation->is_noise_like ||
        residual_sum < pow(EQF_MAX_ERROR_PER_NOISE, 2) * (noise_sum + (data->axis_count == 1 ? propagated_sum : 0));
}

static eqf_status score_subset(eqf_simulation_score *out, const eqf_model *model, const eqf_dataset *data,
                               const eqf_simulation_score *reference, bool is_small, eqf_arena *arena)
{
    EQF_LIMIT_OPERATIONS(
        reference && !reference->failure
            ? EQF_MIN(MIN_OPERATIONS + MAX_COST_RATIO * reference->operation_count, (uint64_t)MAX_OPERATIONS)
            : MAX_OPERATIONS);
    EQF_SCRATCH(scratch);
    eqf_dataset subset;
    eqf_validation *validation;
    *out = (eqf_simulation_score){NAN, NAN, .horizon = INFINITY};
    EQF_TRY(select_subset(&subset, data, &(is_small ? SMALL_SUBSETS : LARGE_SUBSETS)[data->axis_count - 1], scratch));
    eqf_validate_options options = {
        {.model = model}, reference ? reference->horizon : 0, should_keep_start(model, data, is_small)};
    eqf_status status = eqf_validate_without_ensemble(&validation, &subset, &options);
    bool is_complete = !eqf_is_stop_requested() && eqf_check_cancellation() == EQF_OK;
    if (is_complete && status == EQF_OK)
        summarize_validation(out, validation, data);
    else if (is_complete && (status == EQF_NUMERICAL || (status == EQF_BAD_INPUT && is_ill_posed(model, &subset))))
        out->error = INFINITY,
        out->failure = eqf_format(arena, "%.*s", (int)strcspn(eqf_error_message(), ";"), eqf_error_message());
    out->operation_count = eqf_get_operation_count();
    eqf_validation_free(validation);
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}

eqf_status eqf_score_by_simulation(eqf_simulation_score *out, const eqf_model *model, const eqf_dataset *data,
                                   const eqf_simulation_score *reference, eqf_arena *arena)
{
    *out = (eqf_simulation_score){NAN, NAN, .horizon = INFINITY};
    if (model->verdict >= EQF_AMBIGUOUS && !reference && !data->is_steady)
        EQF_TRY(score_subset(out, model, data, NULL, true, arena));
    return out->is_within_noise ? EQF_OK : score_subset(out, model, data, reference, false, arena);
}

eqf_status eqf_record_simulation_score(eqf_model *model, const eqf_simulation_score *score)
{
    eqf_arena *arena = &model->arena;
    if (score->failure)
        eqf_record_failed_conditions(model, EQF_NOT_SIMULABLE,
                                     eqf_format(arena, "the best form cannot be simulated: %s.", score->failure));
    if (!isfinite(score->error))
        return EQF_CHECK_ARENA(arena);
    json_object_set_new(model->details, "simulation_error", eqf_create_json_number(score->error));
    if (model->verdict >= EQF_AMBIGUOUS && !score->is_within_noise)
        eqf_record_failed_conditions(model, EQF_SIMULATION_ABOVE_NOISE,
                                     "it fits the rates down to the noise, but its solution leaves the data.");
    return EQF_CHECK_ARENA(arena);
}
