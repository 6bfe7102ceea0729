#include "data/node_runs.h"
#include "data/noise.h"
#include "data/runs.h"
#include "expr/neighbors.h"
#include "expr/program.h"
#include "linalg/dense.h"

/* Bounds the weight of a sum whose variance vanishes, as at a node without edges. */
static const double MIN_RELATIVE_VARIANCE = 0.01;
/* Smoothing must keep the sine of a rotating phase, but not that of a field with a wide range, which is undersampled.
 */
static const double MAX_SUM_BANDWIDTH = 0.35;

static eqf_status add_node_run(eqf_dataset *data, const eqf_run *grid, size_t node)
{
    eqf_arena *arena = &data->arena;
    const char *name = data->graph->nodes.items[node];
    eqf_run run = {grid->label ? eqf_format(arena, "%s %s", grid->label, name) : name,
                   {grid->axes[0]},
                   .size = grid->axes[0].count};
    size_t node_count = grid->axes[1].count;
    if (node >= node_count || grid->axes[1].coords[node] != (double)node + 1)
        return EQF_FAIL(EQF_BAD_INPUT, "node %s of the graph has no samples%s%s", name, grid->label ? " in run " : "",
                        grid->label ? grid->label : "");
    EQF_CLONE(run.axes[0].coords, run.axes[0].coords, run.size, arena);
    EQF_ALLOC(run.values, data->field_count, arena);
    EQF_ALLOC(run.weights, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        bool is_weighted = false, has_value = false;
        EQF_ALLOC(run.values[f], run.size, arena);
        for (size_t i = 0; i < run.size; i++) {
            double weight = eqf_get_weight(grid, f, i * node_count + node);
            run.values[f][i] = grid->values[f][i * node_count + node];
            is_weighted |= weight != 1, has_value |= weight > 0;
        }
        if (!has_value)
            return EQF_FAIL(EQF_BAD_INPUT, "node %s has no value of %s", run.label, data->fields[f].column);
        if (is_weighted)
            EQF_ALLOC(run.weights[f], run.size, arena);
        for (size_t i = 0; is_weighted && i < run.size; i++)
            run.weights[f][i] = grid->weights[f][i * node_count + node];
    }
    EQF_PUSH(data->runs, data->run_count, arena, run);
    return EQF_OK;
}

static void release_dataset(eqf_dataset *data)
{
    eqf_release_arena(&data->arena);
}

eqf_status eqf_add_node_runs(eqf_dataset *data, const eqf_table *table, const eqf_roles *roles)
{
    __attribute__((cleanup(release_dataset))) eqf_dataset grids = *data;
    eqf_roles grid_roles = *roles;
    grids.arena = (eqf_arena){0}, grids.notes = (eqf_data_notes){0}, grids.runs = NULL, grids.run_count = 0;
    grids.axis_count = grid_roles.axis_count = 2, grids.axis_columns[1] = EQF_NODE_COLUMN;
    EQF_TRY(eqf_add_runs(&grids, table, &grid_roles));
    if (grids.is_scattered)
        return EQF_FAIL(EQF_BAD_INPUT, "the nodes do not share their values of %s", data->axis_columns[0]);
    for (size_t i = 0; i < grids.notes.count; i++)
        EQF_DATA_NOTE(data, EQF_READING_NOTE, "%s", grids.notes.items[i].text);
    for (const eqf_run *grid = grids.runs; grid < grids.runs + grids.run_count; grid++)
        for (size_t node = 0; node < data->graph->nodes.count; node++)
            EQF_TRY(add_node_run(data, grid, node));
    return EQF_OK;
}

eqf_status eqf_check_node_runs(const eqf_dataset *data)
{
    eqf_strings nodes = data->graph->nodes;
    for (size_t r = 0; r < data->run_count || r % nodes.count; r++) {
        const char *name = nodes.items[r % nodes.count], *label = r < data->run_count ? data->runs[r].label : "";
        if (strlen(label) < strlen(name) || strcmp(label + strlen(label) - strlen(name), name) != 0 ||
            data->runs[r].size != data->runs[r - r % nodes.count].size)
            return EQF_FAIL(EQF_BAD_INPUT, "node %s of the graph has no samples in run %zu", name, r / nodes.count + 1);
    }
    return EQF_OK;
}

/* An edge's contribution to a sum, corrected for the noise to second order, and its variance. */
typedef struct {
    eqf_strings symbols;
    size_t *fields; /* [symbol]; the field count for the time */
    bool *is_at_source;
    const eqf_program *program;
} edge_program;

static eqf_status compile_edge_program(edge_program *out, const char *sum, const eqf_dataset *data, eqf_arena *arena)
{
    const eqf_expr *term;
    eqf_strings fields = {(const char **)data->variables.fields, data->field_count};
    *out = (edge_program){0};
    EQF_TRY(eqf_parse_edge_term(&term, sum, arena));
    EQF_TRY(eqf_collect_symbols(&out->symbols, term, arena));
    EQF_ALLOC(out->fields, out->symbols.count, arena);
    EQF_ALLOC(out->is_at_source, out->symbols.count, arena);
    const eqf_expr *outputs[] = {term, eqf_number(0, arena)};
    for (size_t i = 0; i < out->symbols.count; i++) {
        const char *symbol = out->symbols.items[i];
        out->fields[i] = eqf_find_edge_operand(&out->is_at_source[i], symbol, fields);
        if (!strcmp(symbol, "t"))
            continue;
        if (out->fields[i] == fields.count)
            return EQF_FAIL(EQF_BAD_INPUT, "in %.80s, %s is not a column of the data or its value at the source", sum,
                            symbol);
        double variance = pow(data->fields[out->fields[i]].noise.sigma, 2);
        const eqf_expr *slope = eqf_differentiate_expr(term, symbol, arena);
        outputs[0] =
            eqf_sub(outputs[0], eqf_scale(variance / 2, eqf_differentiate_expr(slope, symbol, arena), arena), arena);
        outputs[1] = eqf_add(outputs[1], eqf_scale(variance, eqf_pow_number(slope, 2, arena), arena), arena);
    }
    return eqf_compile_program(&out->program, outputs, 2, out->symbols.items, out->symbols.count, arena);
}

/* Accumulates one experiment: `nodes` are its runs, and `variances` is [node]. */
static eqf_status accumulate_edges(eqf_run *nodes, double *const *variances, size_t field, const edge_program *p,
                                   const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    double *workspace;
    size_t size = nodes->size;
    EQF_TRY(eqf_create_program_workspace(&workspace, p->program, scratch));
    EQF_NEW(eqf_operand, operands, p->symbols.count, scratch);
    EQF_NEW(double, values, 2 * size, scratch);
    for (const eqf_edge *edge = data->graph->edges; edge < data->graph->edges + data->graph->edge_count; edge++) {
        for (size_t i = 0; i < p->symbols.count; i++)
            operands[i].values = p->fields[i] < data->field_count
                                     ? nodes[p->is_at_source[i] ? edge->source : edge->target].values[p->fields[i]]
                                     : nodes->axes[0].coords;
        eqf_evaluate_program((double *[]){values, values + size}, p->program, operands, size, workspace);
        eqf_add_scaled(nodes[edge->target].values[field], edge->weight, values, size);
        eqf_add_scaled(variances[edge->target], edge->weight * edge->weight, values + size, size);
    }
    return eqf_check_cancellation();
}

typedef struct {
    eqf_dataset *view;
    const eqf_dataset *data;
    double *bandwidths; /* [sum] */
} view_builder;

/* Fills the values of one sum, and its weights or else sets them to NULL. */
static eqf_status compute_sum(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    eqf_dataset *view = ((view_builder *)context)->view;
    const eqf_dataset *data = ((view_builder *)context)->data;
    size_t f = data->field_count + index;
    const char *sum = view->variables.fields[f];
    edge_program program;
    double mean_variance = 0, total = 0, sample_count = (double)eqf_count_samples(data);
    EQF_TRY(compile_edge_program(&program, sum, data, scratch));
    EQF_NEW(double *, variances, data->run_count, scratch);
    for (size_t r = 0; r < data->run_count; r++)
        EQF_ALLOC(variances[r], data->runs[r].size, scratch);
    for (size_t r = 0; r < data->run_count; r += data->graph->nodes.count)
        EQF_TRY(accumulate_edges(view->runs + r, variances + r, f, &program, data));
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0; i < data->runs[r].size; i++)
            mean_variance += variances[r][i] / sample_count, total += view->runs[r].values[f][i];
    if (!isfinite(total + mean_variance))
        return EQF_FAIL(EQF_NUMERICAL, "%.80s is not finite on the dataset", sum);
    view->fields[f] = (eqf_field){sum, .is_input = true, .noise = {sqrt(mean_variance), .is_user_specified = true}};
    for (size_t r = 0; r < data->run_count; r++) {
        float **weights = &view->runs[r].weights[f];
        for (size_t i = 0; mean_variance > 0 && i < data->runs[r].size; i++)
            (*weights)[i] = (float)(1 / fmax(variances[r][i] / mean_variance, MIN_RELATIVE_VARIANCE));
        *weights = mean_variance > 0 ? *weights : NULL;
    }
    for (size_t i = 0; i < program.symbols.count; i++)
        if (program.fields[i] < data->field_count && program.is_at_source[i])
            view->fields[f].noise.correlation = data->fields[program.fields[i]].noise.correlation;
    eqf_difference_statistics differences;
    EQF_TRY(eqf_compute_field_statistics(&differences, view, f, scratch));
    return eqf_estimate_bandwidth(&((view_builder *)context)->bandwidths[index], view, f, 0);
}

eqf_status eqf_create_node_view(eqf_dataset **out, const eqf_dataset *data, eqf_strings sums, eqf_arena *arena)
{
    size_t first = data->field_count, count = first + sums.count;
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    eqf_dataset *view = *out;
    EQF_NEW(const char *, names, count, arena);
    EQF_ALLOC(view->fields, count, arena);
    memcpy(view->fields, data->fields, first * sizeof *view->fields);
    for (size_t f = 0; f < count; f++)
        names[f] = f < first ? data->variables.fields[f] : sums.items[f - first];
    view->variables.fields = names, view->variables.field_count = view->field_count = count;
    view->graph = NULL, view->is_node_view = true, view->graph_data = data;
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_run *run = &view->runs[r];
        EQF_ALLOC(run->values, count, arena);
        EQF_ALLOC(run->weights, count, arena);
        memcpy(run->values, data->runs[r].values, first * sizeof *run->values);
        memcpy(run->weights, data->runs[r].weights, first * sizeof *run->weights);
        for (size_t f = first; f < count; f++) {
            EQF_ALLOC(run->values[f], run->size, arena);
            EQF_ALLOC(run->weights[f], run->size, arena);
        }
    }
    EQF_NEW(double, bandwidths, sums.count, arena);
    EQF_TRY(eqf_run_parallel(sums.count, compute_sum, &(view_builder){view, data, bandwidths}));
    for (size_t k = 0; k < sums.count; k++)
        if (bandwidths[k] < MAX_SUM_BANDWIDTH)
            view->bandwidth[0] = fmax(view->bandwidth[0], bandwidths[k]);
    return EQF_OK;
}
