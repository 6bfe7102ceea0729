#include "search/differentiable_graph/training.h"
#include "optimize/gradient_methods.h"

enum { GUESS_COUNT = 8, SOFT_ITERATIONS = 30, HARD_ITERATIONS = 10, REWEIGHTING_STEPS = 6 };
static const double LEARNING_RATE = 0.1;
/* The exclusive penalty rises linearly to its value here, so that the operators first compete on fit alone. */
static const eqf_sparsity SPARSITY = {.group = 2e-3, .exclusive = 0.5};
/* A vertex or a second source stays if it is above this fraction of the squared residual, or of a standard deviation.
 */
static const double MIN_SALIENCY = 0.1, MIN_SOURCE_WEIGHT = 0.01;
/* The largest initial frequency of a sinusoid, in radians for each standard deviation of a field and a coordinate. */
static const double MAX_FIELD_FREQUENCY = 4, MAX_COORDINATE_FREQUENCY = 60;

typedef struct {
    eqf_operator_graph *graph;
    eqf_graph_workspace *workspace;
    eqf_sparsity sparsity;
} trainer;

static eqf_status evaluate_objective(void *context, double *cost, double *gradient, const double *parameters)
{
    trainer *t = context;
    memcpy(t->graph->parameters, parameters, t->graph->vertex_count * sizeof *t->graph->parameters);
    *cost = eqf_evaluate_graph((eqf_vertex_parameters *)gradient, t->workspace, t->graph, t->sparsity);
    t->sparsity.exclusive += t->sparsity.group > 0 ? SPARSITY.exclusive / SOFT_ITERATIONS : 0;
    return EQF_OK;
}

/* Adam under the penalties if `is_soft`, and otherwise L-BFGS without them. */
static eqf_status optimize_graph(eqf_operator_graph *graph, eqf_graph_workspace *workspace, bool is_soft)
{
    double parameters[sizeof graph->parameters / sizeof(double)];
    trainer t = {graph, workspace, {.group = is_soft ? SPARSITY.group : 0}};
    eqf_objective objective = {graph->vertex_count * EQF_MAX_BRANCHES * EQF_BRANCH_SIZE, evaluate_objective, &t};
    memcpy(parameters, graph->parameters, sizeof parameters);
    EQF_TRY(is_soft ? eqf_run_adam(NULL, parameters, &objective, LEARNING_RATE,
                                   &(eqf_optimizer_options){.max_iterations = SOFT_ITERATIONS})
                    : eqf_run_lbfgs(NULL, parameters, &objective,
                                    &(eqf_optimizer_options){HARD_ITERATIONS, .tolerance = 1e-3}));
    memcpy(graph->parameters, parameters, sizeof parameters);
    return eqf_update_graph_workspace(workspace, graph);
}

static void compute_moments(double *mean, double *stddev, const double *values, size_t count)
{
    double sum_squares = 0;
    *mean = 0;
    for (size_t p = 0; p < count; p++)
        *mean += values[p] / (double)count;
    for (size_t p = 0; p < count; p++)
        sum_squares += pow(values[p] - *mean, 2);
    *stddev = sqrt(sum_squares / (double)count);
}

static double draw_uniform(double low, double high, gsl_rng *generator)
{
    return low + (high - low) * gsl_rng_uniform(generator);
}

/* Guess 0 applies the operator to the first source as it is. */
static void draw_guess(double *parameters, size_t guess, const eqf_vertex *vertex, const eqf_graph_workspace *w,
                       gsl_rng *generator)
{
    const eqf_graph_operator *op = vertex->operators[0];
    const eqf_search_space *space = w->problem->space;
    size_t source = vertex->sources[0];
    bool is_periodic = op->op->traits & EQF_OPERATOR_PERIODIC,
         is_coordinate = source < w->problem->first_vertex &&
                         eqf_parse_axis_symbol(space->problem->variables[source - 1].name, &space->signature) >= 0;
    double gain = op->has_fixed_scale ? vertex->stddevs[0] : 1, minimum = INFINITY,
           max_weight = is_periodic && is_coordinate ? MAX_COORDINATE_FREQUENCY : MAX_FIELD_FREQUENCY;
    for (size_t p = 0; p < w->nodes.column_count; p++)
        minimum = fmin(minimum, EQF_AT(w->nodes, source, p));
    parameters[EQF_EXPONENT] = draw_uniform(0.3, 3, generator);
    parameters[EQF_FIRST_WEIGHT + 1] = guess && vertex->source_count > 1 ? draw_uniform(-1.5, 1.5, generator) : 0;
    if (!guess) {
        parameters[EQF_FIRST_WEIGHT] = vertex->stddevs[0] / gain;
        parameters[EQF_BIAS] = !op->needs_positive_argument ? vertex->means[0] / gain
                               : minimum > 0                ? log(minimum / gain)
                                                            : 0;
        return;
    }
    double sign = op->op->traits & EQF_OPERATOR_PARITY || gsl_rng_uniform(generator) < 0.6 ? 1 : -1;
    parameters[EQF_FIRST_WEIGHT] = sign * (op->has_fixed_scale ? 1 : draw_uniform(0.05, 1, generator) * max_weight);
    parameters[EQF_BIAS] =
        op->needs_positive_argument ? draw_uniform(-3, 1.5, generator) : draw_uniform(-1.6, 1.6, generator);
}

/* Tries one operator as the last vertex from several guesses. Returns the lowest loss, and keeps its parameters and the
 * operator's standard deviation. */
static double choose_guess(double *best, double *stddev, eqf_operator_graph *graph, eqf_graph_workspace *w,
                           gsl_rng *generator)
{
    size_t v = graph->vertex_count - 1;
    const eqf_vertex *vertex = &graph->vertices[v];
    double *parameters = graph->parameters[v][0], best_loss = INFINITY;
    memset(parameters, 0, EQF_BRANCH_SIZE * sizeof *parameters);
    parameters[EQF_GATE] = 1;
    for (size_t guess = 0; guess < (vertex->operators[0]->power ? 1 : GUESS_COUNT); guess++) {
        if (!vertex->operators[0]->power)
            draw_guess(parameters, guess, vertex, w, generator);
        double loss = eqf_evaluate_graph(NULL, w, graph, (eqf_sparsity){0});
        if (loss < best_loss) {
            best_loss = loss;
            memcpy(best, parameters, EQF_BRANCH_SIZE * sizeof *best);
            best[EQF_GATE] = copysign(1, w->contributions[w->problem->first_vertex + v]);
            compute_moments(&(double){0}, stddev, w->tapes[v][0].values, w->nodes.column_count);
        }
    }
    return best_loss;
}

/* The mixture of the operators that are finite. A gate starts the lower, the worse its operator fits alone. */
static eqf_status append_soft_vertex(eqf_operator_graph *graph, eqf_graph_workspace *w, eqf_vertex vertex,
                                     gsl_rng *generator)
{
    eqf_vertex_parameters parameters = {{0}};
    double losses[EQF_MAX_BRANCHES], min_loss = INFINITY;
    size_t v = graph->vertex_count++, operator_count = vertex.branch_count;
    for (size_t k = 0; k < vertex.source_count; k++)
        compute_moments(&vertex.means[k], &vertex.stddevs[k], eqf_get_row(w->nodes, vertex.sources[k]),
                        w->nodes.column_count);
    graph->vertices[v] = vertex;
    graph->vertices[v].branch_count = 1, graph->vertices[v].scales[0] = 1, vertex.branch_count = 0;
    for (size_t b = 0; b < operator_count; b++) {
        size_t kept = vertex.branch_count;
        double stddev = 0;
        graph->vertices[v].operators[0] = vertex.operators[kept] = vertex.operators[b];
        losses[kept] = choose_guess(parameters[kept], &stddev, graph, w, generator);
        if (isnormal(stddev))
            vertex.scales[vertex.branch_count++] = 1 / stddev, min_loss = fmin(min_loss, losses[kept]);
    }
    for (size_t b = 0; b < vertex.branch_count; b++)
        parameters[b][EQF_GATE] *= min_loss / losses[b];
    graph->vertices[v] = vertex;
    memcpy(graph->parameters[v], parameters, sizeof parameters);
    return vertex.branch_count
               ? eqf_update_graph_workspace(w, graph)
               : EQF_FAIL(EQF_NUMERICAL, "none of the %zu operators of a vertex is finite", operator_count);
}

/* Keeps the operator with the largest gate. */
static void harden_vertex(eqf_vertex *vertex, eqf_vertex_parameters parameters)
{
    size_t best = 0;
    for (size_t b = 1; b < vertex->branch_count; b++)
        best = fabs(parameters[b][EQF_GATE]) > fabs(parameters[best][EQF_GATE]) ? b : best;
    memmove(parameters[0], parameters[best], sizeof *parameters);
    vertex->operators[0] = vertex->operators[best];
    vertex->branch_count = 1, vertex->scales[0] = parameters[0][EQF_GATE] = 1;
    if (vertex->operators[0]->power)
        vertex->source_count = 1;
}

static bool has_parameters(const eqf_operator_graph *graph)
{
    bool has_operator = false;
    for (size_t v = 0; v < graph->vertex_count; v++)
        has_operator |= !graph->vertices[v].operators[0]->power;
    return has_operator;
}

eqf_status eqf_add_and_train_vertex(eqf_operator_graph *graph, eqf_graph_workspace *workspace, eqf_vertex vertex,
                                    gsl_rng *generator)
{
    size_t v = graph->vertex_count;
    EQF_TRY(append_soft_vertex(graph, workspace, vertex, generator));
    if (graph->vertices[v].branch_count > 1)
        EQF_TRY(optimize_graph(graph, workspace, true));
    harden_vertex(&graph->vertices[v], graph->parameters[v]);
    EQF_TRY(has_parameters(graph) ? optimize_graph(graph, workspace, false)
                                  : eqf_update_graph_workspace(workspace, graph));
    graph->vertices[v].error = pow(workspace->residual_size, 2);
    return EQF_OK;
}

/* The unread vertex whose removal raises the penalized squared residual least, or vertex_count if each matters. */
static size_t find_idle_vertex(const eqf_operator_graph *graph, eqf_graph_workspace *w)
{
    size_t idle = graph->vertex_count, first = w->problem->first_vertex;
    double min_saliency = MIN_SALIENCY * pow(w->residual_size, 2), *column = w->node_sizes;
    for (size_t v = 0; v < graph->vertex_count; v++) {
        memset(column, 0, w->factor.row_count * sizeof *column);
        column[first + v] = 1;
        eqf_solve_cholesky(w->factor, column);
        double saliency = pow(w->contributions[first + v], 2) / column[first + v];
        if (saliency < min_saliency && !eqf_is_node_read(graph, first + v))
            min_saliency = saliency, idle = v;
    }
    return idle;
}

eqf_status eqf_prune_graph(eqf_operator_graph *graph, eqf_graph_workspace *workspace)
{
    for (size_t v = 0; v < graph->vertex_count; v++)
        if (fabs(graph->parameters[v][0][EQF_FIRST_WEIGHT + 1]) < MIN_SOURCE_WEIGHT)
            graph->vertices[v].source_count = 1;
    for (;;) {
        EQF_TRY(eqf_update_graph_workspace(workspace, graph));
        for (size_t step = 0; step < REWEIGHTING_STEPS; step++)
            eqf_evaluate_graph(NULL, workspace, graph, (eqf_sparsity){.group = SPARSITY.group});
        size_t idle = find_idle_vertex(graph, workspace);
        if (idle == graph->vertex_count)
            return eqf_update_graph_workspace(workspace, graph);
        eqf_remove_vertex(graph, idle, workspace->problem);
    }
}
