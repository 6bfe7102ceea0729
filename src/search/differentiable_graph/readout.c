#include "search/differentiable_graph/readout.h"
#include "search/growth/network_report.h"
#include "search/trees/pruning.h"

/* The report omits an edge to the output that contributes less than this, or than the residual. */
static const double MIN_DRAWN_CONTRIBUTION = 1e-4;

/* Writes the graph's numbers as inner constants of `model` while it has some, and otherwise as numbers. */
typedef struct {
    eqf_tree_model *model;
    size_t constant_count;
    eqf_arena *arena;
} vertex_writer;

static const eqf_expr *write_constant(vertex_writer *writer, double value)
{
    if (!writer->model || writer->constant_count == EQF_MAX_TREE_CONSTANTS)
        return eqf_number(value, writer->arena);
    writer->model->constants[writer->constant_count] = value;
    return eqf_symbol(eqf_tree_constant_names[writer->constant_count++], writer->arena);
}

static const eqf_expr *write_vertex(vertex_writer *writer, const eqf_expr *const *nodes,
                                    const eqf_operator_graph *graph, const eqf_graph_workspace *w, size_t v)
{
    eqf_arena *arena = writer->arena;
    const eqf_vertex *vertex = &graph->vertices[v];
    const eqf_graph_operator *op = vertex->operators[0];
    const eqf_branch_tape *tape = w->tapes[v];
    if (op->power)
        return eqf_mul(nodes[vertex->factor], eqf_pow_number(nodes[vertex->sources[0]], op->power, arena), arena);
    double offset = tape->offset;
    if (op->op->traits & EQF_OPERATOR_PERIODIC) /* a term's coefficient absorbs the sign of half a period */
        offset = remainder(offset,
                           writer->model && !eqf_is_node_read(graph, w->problem->first_vertex + v) ? M_PI : 2 * M_PI);
    bool has_offset = op->has_offset && fabs(offset) > 1e-9 * fabs(tape->coefficients[0]) * vertex->stddevs[0];
    const eqf_expr *argument = has_offset ? write_constant(writer, offset) : eqf_number(0, arena);
    for (size_t k = 0; k < vertex->source_count; k++) {
        const eqf_expr *coefficient = op->has_fixed_scale && !k ? eqf_number(copysign(1, tape->coefficients[k]), arena)
                                                                : write_constant(writer, tape->coefficients[k]);
        argument = eqf_add(argument, eqf_mul(coefficient, nodes[vertex->sources[k]], arena), arena);
    }
    const eqf_expr *exponent =
        isnan(op->op->exponent) ? write_constant(writer, graph->parameters[v][0][EQF_EXPONENT]) : NULL;
    return eqf_mul(nodes[vertex->factor], eqf_apply_tree_operator(op->op, argument, exponent, arena), arena);
}

/* An expression for each node, of which it sets the constant and the inputs. */
static eqf_status create_node_expressions(const eqf_expr ***out, const eqf_graph_problem *problem, eqf_arena *arena)
{
    EQF_ALLOC(*out, problem->first_vertex + EQF_MAX_VERTICES, arena);
    (*out)[0] = eqf_number(1, arena);
    for (size_t i = 1; i < problem->first_vertex; i++)
        (*out)[i] = eqf_symbol(problem->space->problem->variables[i - 1].name, arena);
    return EQF_OK;
}

eqf_status eqf_read_out_graph(eqf_tree_model *out, const eqf_operator_graph *graph,
                              const eqf_graph_workspace *workspace, eqf_arena *arena)
{
    const eqf_graph_problem *problem = workspace->problem;
    const eqf_expr **nodes;
    vertex_writer writer = {out, .arena = arena};
    *out = (eqf_tree_model){0};
    EQF_TRY(create_node_expressions(&nodes, problem, arena));
    for (size_t i = 0; i < eqf_count_graph_nodes(graph, problem); i++) {
        if (i >= problem->first_vertex)
            nodes[i] = write_vertex(&writer, nodes, graph, workspace, i - problem->first_vertex);
        bool is_selectable =
            i < problem->first_vertex && problem->first_vertex + graph->vertex_count > EQF_MAX_TREE_TERMS;
        if (!is_selectable && eqf_is_tree_admissible(nodes[i], problem->space))
            eqf_add_tree_term(out, nodes[i], arena);
    }
    return eqf_fit_and_prune_model(out, problem->space, arena);
}

eqf_status eqf_record_graph(const eqf_screening_problem *screening, const eqf_operator_graph *graph,
                            const eqf_graph_workspace *workspace)
{
    const eqf_graph_problem *problem = workspace->problem;
    eqf_arena *arena = screening->arena;
    size_t node_count = eqf_count_graph_nodes(graph, problem), count = 0;
    const eqf_expr **names, *output = eqf_number(0, arena);
    eqf_gmdh_node nodes[EQF_MAX_VERTICES + 1];
    int last_layer = 0;
    EQF_TRY(create_node_expressions(&names, problem, arena));
    EQF_NEW(int, layers, node_count, arena);
    for (size_t v = 0; v < graph->vertex_count; v++) {
        const eqf_vertex *vertex = &graph->vertices[v];
        int input_layer = EQF_MAX(layers[vertex->sources[0]], layers[vertex->sources[vertex->source_count - 1]]);
        layers[problem->first_vertex + v] = 1 + EQF_MAX(input_layer, layers[vertex->factor]);
        last_layer = EQF_MAX(last_layer, layers[problem->first_vertex + v]);
    }
    for (int layer = 1; layer <= last_layer; layer++)
        for (size_t v = 0, rank = 0; v < graph->vertex_count; v++)
            if (layers[problem->first_vertex + v] == layer) {
                nodes[count] =
                    (eqf_gmdh_node){eqf_create_node_name(layer, rank++, screening), layer,
                                    write_vertex(&(vertex_writer){.arena = arena}, names, graph, workspace, v),
                                    graph->vertices[v].error};
                names[problem->first_vertex + v] = eqf_symbol(nodes[count++].name, arena);
            }
    double target_size =
        sqrt(problem->space->null_chi2 / (double)problem->space->point_count) / problem->space->problem->weights[0];
    for (size_t i = 0; i < node_count; i++)
        if (fabs(workspace->contributions[i]) > fmax(workspace->residual_size, MIN_DRAWN_CONTRIBUTION))
            output = eqf_add(
                output,
                eqf_scale(target_size * workspace->contributions[i] / workspace->node_sizes[i], names[i], arena),
                arena);
    nodes[count] = (eqf_gmdh_node){eqf_create_node_name(last_layer + 1, 0, screening), last_layer + 1, output,
                                   pow(workspace->residual_size, 2)};
    return eqf_record_layers(screening, "residual", nodes, count + 1, count);
}
