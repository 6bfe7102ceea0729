#include "search/differentiable_graph/operator_graph.h"

/* Keeps the Gram matrix of dependent nodes positive definite, and a group norm differentiable at zero. */
static const double RIDGE = 1e-13, MIN_GROUP_NORM = 1e-7;

static eqf_status add_operator(eqf_graph_problem *problem, const eqf_tree_operator *op, int power, eqf_arena *arena)
{
    const char *names[] = {"argument", "exponent"};
    const eqf_expr *argument = eqf_symbol(names[0], arena),
                   *value = op ? eqf_apply_tree_operator(op, argument, eqf_symbol(names[1], arena), arena)
                               : eqf_pow_number(argument, power, arena),
                   *outputs[] = {value, eqf_differentiate_expr(value, names[0], arena),
                                 eqf_differentiate_expr(value, names[1], arena)};
    eqf_graph_operator entry = {
        op, power, .needs_positive_argument = op && (op->exponent != 0 || op->traits & EQF_OPERATOR_UNIT_OFFSET),
        .has_fixed_scale = op && op->traits & (EQF_OPERATOR_HOMOGENEOUS | EQF_OPERATOR_UNIT_OFFSET),
        .has_offset = op && !(op->traits & EQF_OPERATOR_NO_OFFSET)};
    EQF_TRY(eqf_compile_program(&entry.program, outputs, EQF_COUNT(outputs), names, EQF_COUNT(names), arena));
    EQF_PUSH(problem->operators, problem->operator_count, arena, entry);
    return EQF_OK;
}

eqf_status eqf_create_graph_problem(eqf_graph_problem *out, const eqf_search_space *space, eqf_arena *arena)
{
    *out = (eqf_graph_problem){space, .first_vertex = 1 + space->problem->variable_count};
    for (int power = 1; power <= EQF_MAX_VERTEX_POWER; power++)
        EQF_TRY(add_operator(out, NULL, power, arena));
    for (size_t i = 0; i < space->operators.count; i++)
        EQF_TRY(add_operator(out, &space->operators.items[i], 0, arena));
    return EQF_OK;
}

eqf_status eqf_create_graph_workspace(eqf_graph_workspace *out, const eqf_graph_problem *problem, eqf_arena *arena)
{
    const eqf_search_space *space = problem->space;
    size_t count = space->point_count, capacity = problem->first_vertex + EQF_MAX_VERTICES;
    *out = (eqf_graph_workspace){.problem = problem};
    EQF_TRY(eqf_create_matrix(&out->nodes, capacity, count, arena));
    EQF_TRY(eqf_create_matrix(&out->adjoints, capacity, count, arena));
    EQF_TRY(eqf_create_matrix(&out->factor, capacity, capacity, arena));
    EQF_ALLOC(out->node_sizes, capacity, arena);
    EQF_ALLOC(out->contributions, capacity, arena);
    EQF_NEW(double, vectors, (4 + 3 * EQF_MAX_VERTICES * EQF_MAX_BRANCHES) * count, arena);
    out->target = vectors, out->residual = vectors + count, out->argument = vectors + 2 * count,
    out->seeds = vectors + 3 * count;
    vectors += 4 * count;
    for (size_t v = 0; v < EQF_MAX_VERTICES; v++)
        for (size_t b = 0; b < EQF_MAX_BRANCHES; b++, vectors += 3 * count)
            out->tapes[v][b] = (eqf_branch_tape){vectors, vectors + count, .exponent_slopes = vectors + 2 * count};
    EQF_ALLOC(out->program_workspaces, problem->operator_count, arena);
    for (size_t i = 0; i < problem->operator_count; i++)
        EQF_TRY(eqf_create_program_workspace(&out->program_workspaces[i], problem->operators[i].program, arena));
    eqf_add_scaled(out->target, sqrt((double)count / space->null_chi2), space->target, count);
    for (size_t p = 0; p < count; p++)
        EQF_AT(out->nodes, 0, p) = 1;
    for (size_t i = 1; i < problem->first_vertex; i++)
        memcpy(eqf_get_row(out->nodes, i), space->problem->variables[i - 1].values, count * sizeof(double));
    return EQF_OK;
}

static double get_gain(const eqf_vertex *vertex, size_t branch)
{
    return vertex->operators[branch]->has_fixed_scale ? vertex->stddevs[0] : 1;
}

static void compute_argument(eqf_branch_tape *tape, eqf_graph_workspace *w, const eqf_vertex *vertex, size_t branch,
                             const double *parameters)
{
    const eqf_graph_operator *op = vertex->operators[branch];
    size_t count = w->nodes.column_count;
    double gain = get_gain(vertex, branch), *argument = w->argument;
    memset(argument, 0, count * sizeof *argument);
    tape->offset = gain * parameters[EQF_BIAS];
    for (size_t k = 0; k < vertex->source_count; k++) {
        tape->coefficients[k] = op->power ? !k : gain * parameters[EQF_FIRST_WEIGHT + k] / vertex->stddevs[k];
        tape->offset -= tape->coefficients[k] * vertex->means[k];
        eqf_add_scaled(argument, tape->coefficients[k], eqf_get_row(w->nodes, vertex->sources[k]), count);
    }
    if (op->needs_positive_argument) {
        size_t minimum = 0;
        for (size_t p = 1; p < count; p++)
            minimum = argument[p] < argument[minimum] ? p : minimum;
        tape->minimum_point = minimum, tape->offset = gain * exp(parameters[EQF_BIAS]) - argument[minimum];
    }
    if (op->has_offset)
        eqf_add_scaled(argument, tape->offset, w->nodes.data, count);
}

static void run_vertex_forward(eqf_graph_workspace *w, const eqf_operator_graph *graph, size_t v)
{
    const eqf_vertex *vertex = &graph->vertices[v];
    size_t count = w->nodes.column_count;
    double *node = eqf_get_row(w->nodes, w->problem->first_vertex + v);
    memset(node, 0, count * sizeof *node);
    for (size_t b = 0; b < vertex->branch_count; b++) {
        eqf_branch_tape *tape = &w->tapes[v][b];
        const double *parameters = graph->parameters[v][b];
        compute_argument(tape, w, vertex, b, parameters);
        eqf_evaluate_program((double *[]){tape->values, tape->slopes, tape->exponent_slopes},
                             vertex->operators[b]->program,
                             (const eqf_operand[]){{w->argument, false}, {&parameters[EQF_EXPONENT], true}}, count,
                             w->program_workspaces[vertex->operators[b] - w->problem->operators]);
        eqf_add_scaled(node, parameters[EQF_GATE] * vertex->scales[b], tape->values, count);
    }
    eqf_multiply_elementwise(node, node, eqf_get_row(w->nodes, vertex->factor), count);
}

/* The outgoing weights of a node are its contribution, and its weights where it is a second source. Those of a first
 * source only set the scale of an argument. */
static double compute_group_norm(const eqf_graph_workspace *w, const eqf_operator_graph *graph, size_t node)
{
    double sum = pow(w->contributions[node], 2) + MIN_GROUP_NORM * MIN_GROUP_NORM;
    for (size_t v = 0; v < graph->vertex_count; v++)
        if (graph->vertices[v].source_count > 1 && graph->vertices[v].sources[1] == node)
            for (size_t b = 0; b < graph->vertices[v].branch_count; b++)
                sum += pow(graph->parameters[v][b][EQF_FIRST_WEIGHT + 1], 2);
    return sqrt(sum);
}

/* False if a node is not finite. */
static bool solve_output_weights(eqf_graph_workspace *w, const eqf_operator_graph *graph, double group_weight)
{
    size_t node_count = eqf_count_graph_nodes(graph, w->problem), count = w->nodes.column_count;
    eqf_matrix gram = w->factor;
    w->factor.row_count = w->factor.column_count = node_count;
    for (size_t i = 0; i < node_count; i++) {
        const double *node = eqf_get_row(w->nodes, i);
        double norm = sqrt(eqf_dot(node, node, count) * (double)count);
        if (!isnormal(norm))
            return false;
        w->node_sizes[i] = norm / (double)count;
        for (size_t j = 0; j < i; j++)
            EQF_AT(gram, i, j) = eqf_dot(node, eqf_get_row(w->nodes, j), count) / (norm * w->node_sizes[j]);
        EQF_AT(gram, i, i) = 1 + RIDGE;
        if (group_weight > 0 && i >= w->problem->first_vertex)
            EQF_AT(gram, i, i) += group_weight * w->residual_size / compute_group_norm(w, graph, i);
        w->contributions[i] = eqf_dot(node, w->target, count) / norm;
    }
    if (!eqf_factorize_cholesky(w->factor))
        return false;
    eqf_solve_cholesky(w->factor, w->contributions);
    memcpy(w->residual, w->target, count * sizeof(double));
    for (size_t i = 0; i < node_count; i++)
        eqf_add_scaled(w->residual, -w->contributions[i] / w->node_sizes[i], eqf_get_row(w->nodes, i), count);
    w->residual_size = sqrt(eqf_dot(w->residual, w->residual, count) / (double)count + RIDGE * RIDGE);
    return isfinite(w->residual_size);
}

/* w->argument holds the adjoint of the argument. */
static void run_argument_backward(double *gradient, eqf_graph_workspace *w, const eqf_operator_graph *graph, size_t v,
                                  size_t b)
{
    const eqf_vertex *vertex = &graph->vertices[v];
    const eqf_graph_operator *op = vertex->operators[b];
    size_t count = w->nodes.column_count;
    double gain = get_gain(vertex, b), total = op->has_offset ? eqf_dot(w->argument, w->nodes.data, count) : 0;
    gradient[EQF_BIAS] = gain * total;
    if (op->needs_positive_argument) {
        gradient[EQF_BIAS] *= exp(graph->parameters[v][b][EQF_BIAS]);
        w->argument[w->tapes[v][b].minimum_point] -= total, total = 0;
    }
    for (size_t k = 0; k < vertex->source_count; k++) {
        const double *source = eqf_get_row(w->nodes, vertex->sources[k]);
        eqf_add_scaled(eqf_get_row(w->adjoints, vertex->sources[k]), w->tapes[v][b].coefficients[k], w->argument,
                       count);
        if (!op->power && (k || !op->has_fixed_scale))
            gradient[EQF_FIRST_WEIGHT + k] =
                gain * (eqf_dot(w->argument, source, count) - total * vertex->means[k]) / vertex->stddevs[k];
    }
}

static void run_vertex_backward(eqf_vertex_parameters gradient, eqf_graph_workspace *w, const eqf_operator_graph *graph,
                                size_t v)
{
    const eqf_vertex *vertex = &graph->vertices[v];
    size_t count = w->nodes.column_count;
    const double *adjoint = eqf_get_row(w->adjoints, w->problem->first_vertex + v);
    eqf_multiply_elementwise(w->seeds, adjoint, eqf_get_row(w->nodes, vertex->factor), count);
    for (size_t b = 0; b < vertex->branch_count; b++) {
        const eqf_branch_tape *tape = &w->tapes[v][b];
        double weight = graph->parameters[v][b][EQF_GATE] * vertex->scales[b];
        eqf_multiply_elementwise(w->argument, adjoint, tape->values, count);
        eqf_add_scaled(eqf_get_row(w->adjoints, vertex->factor), weight, w->argument, count);
        if (vertex->branch_count > 1)
            gradient[b][EQF_GATE] = vertex->scales[b] * eqf_dot(w->seeds, tape->values, count);
        gradient[b][EQF_EXPONENT] = weight * eqf_dot(w->seeds, tape->exponent_slopes, count);
        for (size_t p = 0; p < count; p++)
            w->argument[p] = weight * w->seeds[p] * tape->slopes[p];
        run_argument_backward(gradient[b], w, graph, v, b);
    }
}

/* The gradient of multiplier*(residual_size + group penalty). At their optimum, the output weights count as constants.
 */
static void run_backward_pass(eqf_vertex_parameters *gradient, eqf_graph_workspace *w, const eqf_operator_graph *graph,
                              double group_weight, double multiplier)
{
    size_t count = w->nodes.column_count, first = w->problem->first_vertex;
    memset(gradient, 0, graph->vertex_count * sizeof *gradient);
    memset(w->adjoints.data, 0, (first + graph->vertex_count) * count * sizeof(double));
    for (size_t v = graph->vertex_count; v-- > 0;) {
        const eqf_vertex *vertex = &graph->vertices[v];
        double *adjoint = eqf_get_row(w->adjoints, first + v),
               weight = w->contributions[first + v] / w->node_sizes[first + v];
        eqf_add_scaled(adjoint, -multiplier * weight / ((double)count * w->residual_size), w->residual, count);
        eqf_add_scaled(adjoint,
                       multiplier * group_weight * weight * weight /
                           ((double)count * compute_group_norm(w, graph, first + v)),
                       eqf_get_row(w->nodes, first + v), count);
        run_vertex_backward(gradient[v], w, graph, v);
        for (size_t b = 0; vertex->source_count > 1 && vertex->sources[1] >= first && b < vertex->branch_count; b++)
            gradient[v][b][EQF_FIRST_WEIGHT + 1] += multiplier * group_weight *
                                                    graph->parameters[v][b][EQF_FIRST_WEIGHT + 1] /
                                                    compute_group_norm(w, graph, vertex->sources[1]);
    }
}

/* (sum |gate|)^2 / sum gate^2 - 1. Adds `multiplier` times its gradient, unless `gradient` is NULL. */
static double compute_exclusive_penalty(eqf_vertex_parameters gradient, const eqf_operator_graph *graph, size_t v,
                                        double multiplier)
{
    double sum = 0, sum_squares = 0;
    for (size_t b = 0; b < graph->vertices[v].branch_count; b++)
        sum += fabs(graph->parameters[v][b][EQF_GATE]), sum_squares += pow(graph->parameters[v][b][EQF_GATE], 2);
    for (size_t b = 0; gradient && b < graph->vertices[v].branch_count; b++) {
        double gate = graph->parameters[v][b][EQF_GATE];
        gradient[b][EQF_GATE] += multiplier * 2 * sum / sum_squares * (copysign(1, gate) - sum * gate / sum_squares);
    }
    return sum * sum / sum_squares - 1;
}

double eqf_evaluate_graph(eqf_vertex_parameters *gradient, eqf_graph_workspace *w, const eqf_operator_graph *graph,
                          eqf_sparsity sparsity)
{
    for (size_t v = 0; v < graph->vertex_count; v++)
        run_vertex_forward(w, graph, v);
    if (!solve_output_weights(w, graph, sparsity.group))
        return INFINITY;
    double loss = w->residual_size, multiplier = 1;
    for (size_t v = 0; v < graph->vertex_count; v++) {
        loss += sparsity.group * compute_group_norm(w, graph, w->problem->first_vertex + v);
        multiplier += sparsity.exclusive * compute_exclusive_penalty(NULL, graph, v, 0);
    }
    if (gradient)
        run_backward_pass(gradient, w, graph, sparsity.group, multiplier);
    for (size_t v = 0; gradient && v < graph->vertex_count; v++)
        compute_exclusive_penalty(gradient[v], graph, v, loss * sparsity.exclusive);
    return loss * multiplier;
}

eqf_status eqf_update_graph_workspace(eqf_graph_workspace *workspace, const eqf_operator_graph *graph)
{
    double loss = eqf_evaluate_graph(NULL, workspace, graph, (eqf_sparsity){0});
    return isfinite(loss) ? EQF_OK : EQF_FAIL(EQF_NUMERICAL, "the loss of the graph is %g", loss);
}

bool eqf_is_node_read(const eqf_operator_graph *graph, size_t node)
{
    bool is_read = false;
    for (const eqf_vertex *vertex = graph->vertices; vertex < graph->vertices + graph->vertex_count; vertex++)
        is_read |=
            vertex->factor == node || vertex->sources[0] == node || vertex->sources[vertex->source_count - 1] == node;
    return is_read;
}

void eqf_remove_vertex(eqf_operator_graph *graph, size_t index, const eqf_graph_problem *problem)
{
    size_t node = problem->first_vertex + index;
    graph->vertex_count--;
    for (size_t v = index; v < graph->vertex_count; v++) {
        eqf_vertex *vertex = &graph->vertices[v];
        *vertex = vertex[1];
        memcpy(graph->parameters[v], graph->parameters[v + 1], sizeof *graph->parameters);
        vertex->factor -= vertex->factor > node;
        for (size_t k = 0; k < vertex->source_count; k++)
            vertex->sources[k] -= vertex->sources[k] > node;
    }
}
