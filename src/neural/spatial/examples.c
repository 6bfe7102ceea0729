#include "neural/spatial/examples.h"

#include "neural/validation_split.h"

#include <gsl/gsl_randist.h>

/* Snapshots are thinned or repeated, with other patches, to give about this many examples. */
enum { EXAMPLE_COUNT = 20000 };
/* Below this relative noise, the raw samples are more accurate than smoothed ones. */
static const double NOISE_THRESHOLD = 1e-4;

static eqf_status view_run(eqf_site_series *out, const eqf_run *run, const eqf_network_variables *v, eqf_arena *arena)
{
    *out = (eqf_site_series){NULL, run->axes[0], run->size ? eqf_get_snapshot_size(run) : 0};
    EQF_ALLOC(out->values, v->variables.field_count, arena);
    for (size_t k = 0; k < v->variables.field_count; k++)
        out->values[k] = run->values[v->columns[k]];
    return EQF_OK;
}

static eqf_status index_edges(eqf_smoothed_runs *out, eqf_arena *arena)
{
    const eqf_graph *graph = out->graph;
    EQF_ALLOC(out->edges, graph->edge_count, arena);
    EQF_ALLOC(out->first_edges, graph->nodes.count + 2, arena);
    for (size_t e = 0; e < graph->edge_count; e++)
        out->first_edges[graph->edges[e].target + 2]++;
    for (size_t node = 0; node < graph->nodes.count; node++)
        out->first_edges[node + 2] += out->first_edges[node + 1];
    for (size_t e = 0; e < graph->edge_count; e++)
        out->edges[out->first_edges[graph->edges[e].target + 1]++] = graph->edges[e];
    return EQF_OK;
}

eqf_status eqf_smooth_runs(eqf_smoothed_runs *out, const eqf_dataset *data, const eqf_network_variables *variables,
                           eqf_arena *arena)
{
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_gcv_smoother(&smoother, data, arena));
    *out = (eqf_smoothed_runs){data, smoother, .graph = data->graph_data ? data->graph_data->graph : data->graph};
    EQF_ALLOC(out->states, data->run_count, arena);
    EQF_ALLOC(out->rates, data->run_count, arena);
    for (size_t r = 0; r < data->run_count; r++) {
        EQF_TRY(view_run(&out->states[r], &data->runs[r], variables, arena));
        EQF_TRY(view_run(&out->rates[r], &data->runs[r], variables, arena));
        for (size_t k = 0; data->runs[r].axes[0].count > 1 && k < variables->variables.field_count; k++) {
            size_t column = variables->columns[k];
            if (data->fields[column].noise.sigma > NOISE_THRESHOLD * data->fields[column].stddev)
                EQF_TRY(eqf_evaluate_smoothed_jet(&out->states[r].values[k], smoother, r, (eqf_jet){.field = column}));
            if (k < variables->field_count)
                EQF_TRY(eqf_evaluate_smoothed_jet(&out->rates[r].values[k], smoother, r, (eqf_jet){column, {{1}}}));
        }
    }
    /* A node view may lack nodes and snapshots. Its neighbors are then measured inputs, as its neighbor sums are. */
    out->neighbors = out->states;
    if (data->graph_data)
        EQF_ALLOC(out->neighbors, data->graph_data->run_count, arena);
    for (size_t r = 0; data->graph_data && r < data->graph_data->run_count; r++)
        EQF_TRY(view_run(&out->neighbors[r], &data->graph_data->runs[r], variables, arena));
    return out->graph ? index_edges(out, arena) : EQF_OK;
}

static size_t draw_patch_origin(const eqf_patch_shape *shape, const eqf_axis *axes, gsl_rng *generator)
{
    size_t point = 0;
    for (size_t a = 0; a < shape->dimension; a++) {
        size_t margin = EQF_SITE_STENCIL_RADIUS * shape->strides[a],
               length = (shape->extents[a] - 1) * shape->strides[a];
        point = point * axes[a].count + margin + gsl_rng_uniform_int(generator, axes[a].count - 2 * margin - length);
    }
    return point;
}

static eqf_status append_examples(eqf_example_set *set, size_t *count, bool is_validation, double duration,
                                  gsl_rng *generator, eqf_arena *arena)
{
    const eqf_dataset *data = set->runs->data;
    double snapshot_count = 0, pending_count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        snapshot_count += (double)data->runs[r].axes[0].count;
    double density = fmin(EXAMPLE_COUNT / snapshot_count, (double)set->runs->states->point_count);
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_axis times = data->runs[r].axes[0];
        for (size_t i = 0; times.count > 1 && i < times.count; i++) {
            if (eqf_is_validation_snapshot(data, r, i) != is_validation ||
                times.coords[times.count - 1] - times.coords[i] < duration)
                continue;
            size_t example_count = (size_t)(pending_count += density);
            pending_count -= (double)example_count;
            for (size_t k = 0; k < example_count; k++)
                EQF_PUSH(set->origins, *count, arena,
                         (eqf_site){&set->runs->states[r],
                                    draw_patch_origin(&set->shape, data->runs[r].axes + 1, generator),
                                    times.coords[i]});
        }
    }
    return EQF_OK;
}

eqf_status eqf_draw_examples(eqf_example_set *out, const eqf_smoothed_runs *runs, const eqf_patch_shape *shape,
                             double duration, gsl_rng *generator, eqf_arena *arena)
{
    size_t count = 0;
    *out = (eqf_example_set){.runs = runs, .shape = *shape};
    EQF_TRY(append_examples(out, &count, false, duration, generator, arena));
    out->training_count = count;
    EQF_TRY(append_examples(out, &count, true, duration, generator, arena));
    if ((out->validation_count = count - out->training_count))
        gsl_ran_shuffle(generator, out->origins + out->training_count, out->validation_count, sizeof *out->origins);
    return out->training_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "the model requires a run with at least 2 snapshots");
}

static eqf_status create_node_batch(eqf_site_batch *out, const eqf_example_set *set, const size_t *examples,
                                    size_t count, eqf_tape *tape)
{
    const eqf_smoothed_runs *runs = set->runs;
    size_t node_count = runs->graph->nodes.count, edge_count = 0;
    for (size_t k = 0; k < count; k++) {
        size_t node = (size_t)(set->origins[examples[k]].series - runs->states) % node_count;
        edge_count += runs->first_edges[node + 1] - runs->first_edges[node];
    }
    EQF_TRY(eqf_create_graph_batch(out, count, edge_count, tape));
    for (size_t k = 0; k < count; k++) {
        eqf_site site = out->sites[k] = set->origins[examples[k]];
        size_t run = (size_t)(site.series - runs->states), node = run % node_count;
        for (size_t e = runs->first_edges[node]; e < runs->first_edges[node + 1]; e++) {
            site.series = &runs->neighbors[run - node + runs->edges[e].source];
            eqf_add_prescribed_source(out, site, k, runs->edges[e].weight);
        }
    }
    return EQF_OK;
}

eqf_status eqf_create_example_batch(eqf_site_batch *out, const eqf_example_set *set, const size_t *examples,
                                    size_t count, eqf_tape *tape)
{
    if (set->runs->graph)
        return create_node_batch(out, set, examples, count, tape);
    EQF_TRY(eqf_create_grid_batch(out, &set->shape, count, tape));
    for (size_t k = 0; k < count; k++) {
        eqf_site origin = set->origins[examples[k]];
        eqf_set_grid_patch(out, k, origin, set->runs->data->runs[origin.series - set->runs->states].axes + 1);
    }
    return EQF_OK;
}
