/* Validation on a graph. Each node's initial state is fitted under its measured neighbors, and the coupled system then
 * runs freely. A network starts from the smoothed data. */
#include "api/validate.h"
#include "api/validate_segment.h"
#include "data/node_runs.h"
#include "simulate/graph_predictor.h"

typedef struct {
    eqf_validation *result;
    const eqf_validate_options *options;
    eqf_solver_options solver_options;
    eqf_observation_model observations; /* of one node, on the node view */
    eqf_problem *full_runs;             /* [run] */
    size_t node_count;
    const eqf_signature *node_signature;
    const eqf_dataset *node_view;
} graph_validation;

static eqf_status create_node_problem(void *context, eqf_spline_smoother *smoother, size_t run, eqf_arena *arena)
{
    const graph_validation *s = context;
    return eqf_create_smoothed_problem(&s->full_runs[run], s->node_signature, s->node_view, run, smoother, arena);
}

static eqf_status prepare_node_runs(graph_validation *s, eqf_arena *arena)
{
    const eqf_state_space_model *system = s->result->loaded_model.node_system;
    const eqf_signature *signature = system ? &system->signature : &s->result->loaded_model.predictor.signature;
    eqf_strings sums;
    eqf_dataset *view;
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_list_neighbor_sums(&sums, signature, arena));
    EQF_TRY(eqf_create_node_view(&view, s->result->data, sums, arena));
    EQF_TRY(eqf_create_spline_smoother(&smoother, view, NULL, arena));
    if (system)
        EQF_TRY(eqf_create_observation_model(&s->observations, system, view, arena));
    EQF_ALLOC(s->full_runs, view->run_count, arena);
    s->node_signature = signature, s->node_view = view;
    return eqf_process_smoother_runs(smoother, create_node_problem, s);
}

static eqf_status choose_horizon(const graph_validation *s)
{
    EQF_SCRATCH(scratch);
    eqf_validation *result = s->result;
    eqf_segment first_run = {result->data, &result->loaded_model.predictor, .run = 0};
    eqf_predictability predictability = {.horizon = s->options->horizon};
    eqf_axis times = s->full_runs->axes[0];
    EQF_TRY(eqf_join_node_problems(&first_run.problem, first_run.predictor, s->full_runs, scratch));
    if (predictability.horizon == 0 && times.count >= 2 * (size_t)EQF_MIN_SEGMENT_LENGTH)
        EQF_TRY(eqf_estimate_predictability(&predictability, &first_run, false));
    result->lyapunov = predictability.lyapunov;
    result->horizon = predictability.horizon < eqf_get_axis_extent(times) ? predictability.horizon : 0;
    return EQF_OK;
}

/* The problems of the samples range.first to range.end, for the nodes from run range.run on. */
static eqf_status create_segment_problems(eqf_problem *out, const graph_validation *s, eqf_sample_range range,
                                          eqf_arena *arena)
{
    EQF_NEW(eqf_sample_range, ranges, s->node_count, arena);
    EQF_NEW(eqf_problem *, problems, s->node_count, arena);
    for (size_t node = 0; node < s->node_count; node++, range.run++) {
        eqf_segment segment = {.first = range.first, .problem = s->full_runs[range.run]};
        EQF_TRY(eqf_initialize_segment(&segment, &s->full_runs[range.run], range.end - range.first, arena));
        out[node] = segment.problem, problems[node] = &out[node], ranges[node] = range;
    }
    if (!s->observations.system || (s->options->keep_start && !eqf_has_unmeasured_state(&s->observations, 2)))
        return EQF_OK;
    eqf_system_fit_options options = {NULL, ranges, s->node_count, .is_free_run = true};
    eqf_status status = eqf_fit_initial_states(problems, &s->observations, options, arena);
    return status == EQF_NUMERICAL ? eqf_check_cancellation() : status;
}

static eqf_status simulate_segment(const graph_validation *s, eqf_sample_range range)
{
    EQF_SCRATCH(scratch);
    eqf_validation *result = s->result;
    const eqf_dataset *data = result->data;
    const eqf_predictor *predictor = &result->loaded_model.predictor;
    size_t field_count = predictor->signature.variables.field_count;
    EQF_NEW(eqf_problem, problems, s->node_count, scratch);
    EQF_NEW(eqf_prediction, predictions, s->node_count, scratch);
    EQF_TRY(create_segment_problems(problems, s, range, scratch));
    EQF_TRY(eqf_predict_nodes(predictions, predictor, problems, &s->solver_options, scratch));
    for (size_t node = 0; node < s->node_count; node++) {
        eqf_validated_run *run = &result->runs[range.run + node];
        EQF_PUSH(run->segment_starts, run->segment_count, &result->arena, range.first);
        if (!range.first) {
            EQF_ALLOC(run->simulated, data->field_count + field_count, &result->arena);
            run->hidden = run->simulated + data->field_count;
        }
        for (size_t f = 0; f < field_count && predictions[node].values[f]; f++) {
            size_t column = eqf_find_scored_column(&predictor->signature, f, data);
            double **values = column < data->field_count ? &run->simulated[column] : &run->hidden[f];
            if (!range.first)
                EQF_ALLOC(*values, data->runs[range.run].size, &result->arena);
            memcpy(*values + range.first, predictions[node].values[f], (range.end - range.first) * sizeof(double));
        }
    }
    return EQF_OK;
}

eqf_status eqf_validate_on_graph(eqf_validation *result, const eqf_validate_options *options)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = result->data;
    graph_validation s = {result, options, eqf_get_solver_options(&options->solve),
                          .node_count = data->graph->nodes.count};
    EQF_TRY_AT(prepare_node_runs(&s, scratch), "%s", data->source);
    EQF_TRY(choose_horizon(&s));
    for (size_t r = 0; r < data->run_count; r += s.node_count)
        for (eqf_sample_range range = {r, 0, 0, 1}; range.first < data->runs[r].size; range.first = range.end) {
            range.end = eqf_find_segment_end(data->runs[r].axes[0], range.first, result->horizon);
            EQF_TRY(simulate_segment(&s, range));
        }
    return eqf_score_validation(result);
}
