#include "neural/spatial/prediction.h"

#include "integrate/integrator.h"
#include "neural/training_budget.h"

/* Of the integrator; far below the error of a network. */
static const double TOLERANCE = 1e-4;
/* More evaluations, over all sites, indicate a blow-up or other time units than those of the training data. */
static const double MAX_SITE_EVALUATIONS = 2e8, MAX_EVALUATIONS = 2e6;
/* The relative difference from the training grid's spacing above which the user is warned. */
static const double MAX_SPACING_CHANGE = 0.05;

typedef struct {
    const eqf_spatial_network *network;
    const eqf_problem *problem;
    eqf_prediction *prediction;
    eqf_site_series series;
    eqf_site_batch batch;
    eqf_tape *tape, *batch_storage;
} rollout;

static eqf_status create_interior_batch(rollout *r, eqf_arena *arena)
{
    const eqf_problem *problem = r->problem;
    eqf_patch_shape shape = {.dimension = r->network->dimension};
    eqf_site origin = {&r->series, 0, problem->axes[0].coords[0]};
    for (size_t a = 0; a < shape.dimension; a++) {
        eqf_axis axis = problem->axes[a + 1];
        size_t margin = problem->boundary_width[a + 1];
        char name = problem->signature.variables.axes[a + 1];
        if (problem->period[a + 1] == 0 && margin < EQF_SITE_STENCIL_RADIUS)
            return EQF_FAIL(
                EQF_BAD_INPUT,
                "the network requires periodic boundaries along %c, or boundary values from a table (--like)", name);
        if (axis.count <= 2 * EQF_MAX(margin, (size_t)EQF_SITE_STENCIL_RADIUS) || !eqf_is_uniform_axis(axis))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "the network requires more than %d uniformly spaced points along %c; got %zu",
                            2 * EQF_SITE_STENCIL_RADIUS, name, axis.count);
        shape.extents[a] = axis.count - 2 * margin, shape.strides[a] = 1,
        shape.spacings[a] = eqf_get_mean_spacing(axis);
        origin.point = origin.point * axis.count + margin;
        if (!r->network->ops->is_pointwise &&
            fabs(shape.spacings[a] / r->network->spacings[a] - 1) > MAX_SPACING_CHANGE)
            EQF_PUSH(
                r->prediction->notes.items, r->prediction->notes.count, arena,
                eqf_format(arena,
                           "The grid spacing along %c is %.3g, and the network's recurrences were trained at %.3g.",
                           name, shape.spacings[a], r->network->spacings[a]));
    }
    EQF_TRY(eqf_create_grid_batch(&r->batch, &shape, 1, r->batch_storage));
    eqf_set_grid_patch(&r->batch, 0, origin, problem->axes + 1);
    return EQF_OK;
}

static eqf_status create_coupled_batch(rollout *r, const eqf_graph *graph)
{
    eqf_site_batch *batch = &r->batch;
    EQF_TRY(eqf_create_graph_batch(batch, graph->nodes.count, graph->edge_count, r->batch_storage));
    for (size_t node = 0; node < graph->nodes.count; node++)
        batch->sites[node] = (eqf_site){&r->series, node, r->series.times.coords[0]};
    for (size_t e = 0; e < graph->edge_count; e++) {
        batch->sources[e] = graph->edges[e].source, batch->targets[e] = graph->edges[e].target;
        batch->weights[batch->edge_count++] = graph->edges[e].weight;
    }
    return EQF_OK;
}

/* One node, under the measured values of its neighbors. */
static eqf_status create_node_batch(rollout *r, const eqf_dataset *data, size_t run, eqf_arena *arena)
{
    const eqf_variables *variables = &r->network->variables.variables;
    const eqf_graph *graph = data->graph;
    size_t node = run % graph->nodes.count;
    double start_time = r->series.times.coords[0];
    EQF_TRY(eqf_create_graph_batch(&r->batch, 1, graph->edge_count, r->batch_storage));
    r->batch.sites[0] = (eqf_site){&r->series, 0, start_time};
    for (const eqf_edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++) {
        if (edge->target != node)
            continue;
        const eqf_run *source = &data->runs[run - node + edge->source];
        EQF_NEW(eqf_site_series, series, 1, arena);
        *series = (eqf_site_series){NULL, source->axes[0], 1};
        EQF_ALLOC(series->values, variables->field_count, arena);
        for (size_t v = 0; v < variables->field_count; v++) {
            size_t column = eqf_find_string(data->variables.fields, data->field_count, variables->fields[v]);
            if (column == data->field_count)
                return EQF_FAIL(EQF_BAD_INPUT, "the table has no column '%s'", variables->fields[v]);
            series->values[v] = source->values[column];
        }
        eqf_add_prescribed_source(&r->batch, (eqf_site){series, 0, start_time}, 0, edge->weight);
    }
    return EQF_OK;
}

static void evaluate_rhs(void *context, double *out, double elapsed, const double *state)
{
    const rollout *r = context;
    size_t field_count = r->network->variables.field_count;
    eqf_reset_tape(r->tape, r->network->parameters, false);
    eqf_tensor *fields = eqf_record_constant(r->tape, state, field_count, r->batch.evolving_count);
    eqf_tensor *rates =
        eqf_record_spatial_rhs(r->network, eqf_record_batch_values(r->network, fields, &r->batch, elapsed), &r->batch);
    for (size_t i = 0; i < field_count * r->batch.evolving_count; i++)
        out[i] = rates->values ? rates->values[i] : NAN;
    eqf_count_flops(eqf_estimate_forward_flops(r->batch.evolving_count, r->network->layout.parameter_count));
}

static eqf_status store_snapshot(void *context, size_t index, const double *state)
{
    const rollout *r = context;
    const eqf_network_variables *v = &r->network->variables;
    size_t size = r->problem->snapshot_size;
    for (size_t f = 0; f < v->field_count; f++) {
        double *snapshot = r->prediction->values[f] + index * size;
        if (r->series.values[f])
            memcpy(snapshot, r->series.values[f] + index * size, size * sizeof *snapshot);
        for (size_t i = 0; i < r->batch.evolving_count; i++)
            snapshot[r->batch.sites[i].point] = v->scalings[f].center + v->scalings[f].scale * *state++;
    }
    return eqf_check_cancellation();
}

static eqf_status integrate_rollout(rollout *r, const eqf_solver_options *options, eqf_arena *arena)
{
    const eqf_network_variables *v = &r->network->variables;
    eqf_axis times = r->series.times;
    size_t count = r->batch.evolving_count;
    EQF_NEW(double, state, v->field_count *count, arena);
    EQF_NEW(double, scales, v->field_count, arena);
    EQF_NEW(double, elapsed, times.count, arena);
    for (size_t f = 0; f < v->field_count; f++) {
        scales[f] = 1;
        for (size_t i = 0; i < count; i++)
            state[f * count + i] = (r->problem->fields[f].initial[0][r->batch.sites[i].point] - v->scalings[f].center) /
                                   v->scalings[f].scale;
    }
    for (size_t i = 0; i < times.count; i++)
        elapsed[i] = times.coords[i] - times.coords[0];
    eqf_vector_field field = {v->field_count * count, r, evaluate_rhs, .block_count = v->field_count,
                              .min_scales = scales};
    eqf_integrator_options integrator = {TOLERANCE,
                                         &eqf_bogacki_shampine,
                                         .max_cost = fmin(MAX_EVALUATIONS, MAX_SITE_EVALUATIONS / (double)count),
                                         .time_origin = times.coords[0],
                                         .progress = options->progress,
                                         .observe = store_snapshot,
                                         .context = r};
    eqf_status status = eqf_integrate_system(NULL, state, &field, elapsed, times.count, &integrator);
    EQF_TRY(eqf_get_tape_status(r->tape));
    return status;
}

static eqf_status predict_solution(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                   const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    rollout r = {self->context, problem, out, .series = {NULL, problem->axes[0], problem->snapshot_size}};
    EQF_TRY(eqf_create_tape(&r.tape, scratch));
    EQF_TRY(eqf_create_tape(&r.batch_storage, scratch));
    EQF_ALLOC(r.series.values, self->signature.variables.field_count, scratch);
    for (size_t v = 0; v < self->signature.variables.field_count; v++)
        r.series.values[v] = problem->fields[v].values;
    if (r.network->dimension)
        EQF_TRY(create_interior_batch(&r, arena));
    else if (self->graph)
        EQF_TRY(create_coupled_batch(&r, self->graph));
    else if (problem->graph_data)
        EQF_TRY(create_node_batch(&r, problem->graph_data, problem->run, scratch));
    else
        return EQF_FAIL(EQF_BAD_INPUT, "the network '%s' requires the edges; specify them with --graph", self->name);
    return integrate_rollout(&r, options, scratch);
}

eqf_status eqf_create_spatial_predictor(eqf_predictor *out, const eqf_neural_model_type *model_type, const json_t *body,
                                        eqf_arena *arena)
{
    EQF_NEW(eqf_spatial_network, network, 1, arena);
    EQF_TRY_AT(eqf_load_spatial_network(network, model_type->spatial, body, arena), "%s",
               "the network's file is damaged");
    *out = (eqf_predictor){
        .name = model_type->name, .predict = predict_solution, .context = network, .needs_graph = !network->dimension};
    EQF_TRY(eqf_create_network_signature(&out->signature, &network->variables, arena));
    for (size_t a = 1; a <= network->dimension; a++)
        out->signature.boundary_width[a] = EQF_SITE_STENCIL_RADIUS;
    return EQF_OK;
}
