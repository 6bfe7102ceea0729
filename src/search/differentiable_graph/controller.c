#include "search/differentiable_graph/controller.h"
#include "search/differentiable_graph/training.h"

enum { HIDDEN_WIDTH = 8, MAX_NEW_VERTICES = 3, INPUT_SLOTS = 8, OPERATOR_SLOTS = 13 };

typedef enum { REMOVAL, FACTOR, SOURCE, SECOND_SOURCE, OPERATOR, CONTINUATION, DECISION_COUNT } decision;

/* The features of an option. It has one of the decision's, and at most one of the identities after them. */
enum {
    RESIDUAL_FEATURE,
    SIZE_FEATURE,
    GAIN_FEATURE,
    DECISION_FEATURES,
    NONE_IDENTITY = DECISION_FEATURES + DECISION_COUNT,
    VERTEX_IDENTITY,
    NEW_VERTEX_IDENTITY,
    INPUT_IDENTITIES,
    OPERATOR_IDENTITIES = INPUT_IDENTITIES + INPUT_SLOTS,
    FEATURE_COUNT = OPERATOR_IDENTITIES + OPERATOR_SLOTS
};

/* The prior odds of an option are its base odds times its gain plus this, so that an option without a gain is tried. */
static const double MIN_GAIN = 0.1;
/* Base odds: of a vertex without a factor, of a coordinate, of the vertex just added, and of an integer power. */
static const double NO_FACTOR_ODDS = 2, COORDINATE_ODDS = 0.4, NEW_VERTEX_ODDS = 8, POWER_ODDS = 0.2;
/* An operator's base odds are these times the square root of its probability in the grammar. */
static const double OPERATOR_ODDS = 0.17;
/* The prior probabilities of a removal, a second source, a further operator and a further vertex. */
static const double REMOVAL_PROBABILITY = 0.3, SECOND_SOURCE_PROBABILITY = 0.15, MIXTURE_PROBABILITY = 0.6,
                    CONTINUATION_PROBABILITY = 0.35;

typedef struct {
    size_t value, identity;
    double odds;
    double gain; /* the fraction of the squared residual that it promises to explain */
} option;

typedef struct {
    eqf_operator_graph *graph;
    eqf_graph_workspace *workspace;
    const eqf_policy *policy;
    size_t new_node; /* the vertex added last in this episode, or SIZE_MAX */
    option *options;
    size_t option_count;
    eqf_arena *arena;
} composer;

static const size_t NONE = SIZE_MAX;

eqf_status eqf_create_controller(eqf_network *out, eqf_arena *arena)
{
    EQF_TRY(eqf_create_network(out, (eqf_network_layout){FEATURE_COUNT, 1, HIDDEN_WIDTH, .depth = 1}, arena));
    return eqf_initialize_weights(out, 1, NULL, 0.1);
}

eqf_status eqf_create_policy(eqf_policy *out, const eqf_network *controller, const double *weights, gsl_rng *generator,
                             eqf_arena *arena)
{
    *out = (eqf_policy){.weights = weights, .generator = generator};
    EQF_ALLOC(out->gradient, controller->weight_count, arena);
    return eqf_create_autodiff_workspace(&out->workspace, controller, NULL, 0, arena);
}

/* Samples from the softmax over the options, which it then clears, and accumulates the policy's gradient. */
static eqf_status decide(size_t *out, composer *c, decision kind)
{
    const eqf_policy *policy = c->policy;
    size_t count = c->option_count, chosen = 0;
    EQF_NEW_MATRIX(features, FEATURE_COUNT, count, c->arena);
    EQF_NEW_MATRIX(logits, 2, count, c->arena);
    for (size_t i = 0; i < count; i++) {
        EQF_AT(features, RESIDUAL_FEATURE, i) = log10(c->workspace->residual_size) / 4;
        EQF_AT(features, SIZE_FEATURE, i) = (double)c->graph->vertex_count / EQF_MAX_VERTICES;
        EQF_AT(features, GAIN_FEATURE, i) = c->options[i].gain;
        EQF_AT(features, DECISION_FEATURES + kind, i) = EQF_AT(features, c->options[i].identity, i) = 1;
    }
    eqf_run_forward_pass(eqf_view_submatrix(logits, 0, 0, 1, count), policy->workspace, policy->weights, features);
    double *seeds = eqf_get_row(logits, 1), total = 0;
    for (size_t i = 0; i < count; i++)
        total += seeds[i] = c->options[i].odds * exp(logits.data[i]);
    double remainder = total * gsl_rng_uniform(policy->generator);
    while (chosen + 1 < count && (remainder -= seeds[chosen]) >= 0)
        chosen++;
    for (size_t i = 0; i < count; i++)
        seeds[i] = (i == chosen) - seeds[i] / total;
    for (size_t first = 0; first < count; first += EQF_AUTODIFF_BLOCK_SIZE) {
        size_t size = EQF_MIN(count - first, EQF_AUTODIFF_BLOCK_SIZE);
        eqf_run_forward_pass(eqf_view_submatrix(logits, 0, first, 1, size), policy->workspace, policy->weights,
                             eqf_view_submatrix(features, 0, first, FEATURE_COUNT, size));
        eqf_run_backward_pass((eqf_gradients){.gradient = policy->gradient}, policy->workspace,
                              eqf_view_submatrix(logits, 1, first, 1, size));
    }
    *out = c->options[chosen].value;
    c->option_count = 0;
    return EQF_OK;
}

static void add_option(composer *c, option entry)
{
    c->options[c->option_count++] = entry;
}

/* Adds the option NONE, with the odds at which the others together have `probability`. */
static void add_none_option(composer *c, double probability)
{
    double total = 0;
    for (size_t i = 0; i < c->option_count; i++)
        total += c->options[i].odds;
    add_option(c, (option){NONE, NONE_IDENTITY, total > 0 ? total * (1 - probability) / probability : 1, 0});
}

static void add_node_option(composer *c, size_t node, double gain)
{
    const eqf_search_space *space = c->workspace->problem->space;
    option entry = {node, VERTEX_IDENTITY, 1, gain};
    if (!node)
        entry.identity = NONE_IDENTITY, entry.odds = NO_FACTOR_ODDS;
    else if (node == c->new_node)
        entry.identity = NEW_VERTEX_IDENTITY, entry.odds = NEW_VERTEX_ODDS;
    else if (node < c->workspace->problem->first_vertex) {
        entry.identity = INPUT_IDENTITIES + (node - 1) % INPUT_SLOTS;
        entry.odds = eqf_parse_axis_symbol(space->problem->variables[node - 1].name, &space->signature) >= 0
                         ? COORDINATE_ODDS
                         : 1;
    }
    entry.odds *= gain + MIN_GAIN;
    add_option(c, entry);
}

/* Entry (factor, source*EQF_MAX_VERTEX_POWER + power - 1) is the fraction of the squared residual that the monomial
 * factor*source^power would explain as a further node. */
static eqf_status compute_gains(eqf_matrix *out, const composer *c)
{
    const eqf_graph_workspace *w = c->workspace;
    size_t node_count = eqf_count_graph_nodes(c->graph, w->problem), count = w->nodes.column_count,
           size = node_count * EQF_MAX_VERTEX_POWER;
    EQF_TRY(eqf_create_matrix(out, node_count, size, c->arena));
    EQF_NEW_MATRIX(columns, size, count, c->arena);
    EQF_NEW_MATRIX(basis, node_count, count, c->arena);
    EQF_NEW_MATRIX(components, size, node_count, c->arena);
    for (size_t i = 0; i < node_count; i++) { /* orthonormal, by forward substitution with the Cholesky factor */
        eqf_add_scaled(eqf_get_row(basis, i), 1 / (EQF_AT(w->factor, i, i) * w->node_sizes[i] * sqrt((double)count)),
                       eqf_get_row(w->nodes, i), count);
        for (size_t j = 0; j < i; j++)
            eqf_add_scaled(eqf_get_row(basis, i), -EQF_AT(w->factor, i, j) / EQF_AT(w->factor, i, i),
                           eqf_get_row(basis, j), count);
    }
    for (size_t factor = 0; factor < node_count; factor++) {
        for (size_t i = 0; i < size; i++)
            eqf_multiply_elementwise(eqf_get_row(columns, i),
                                     i % EQF_MAX_VERTEX_POWER ? eqf_get_row(columns, i - 1)
                                                              : eqf_get_row(w->nodes, factor),
                                     eqf_get_row(w->nodes, i / EQF_MAX_VERTEX_POWER), count);
        eqf_multiply_matrices(components, 1, columns, EQF_NO_TRANSPOSE, basis, EQF_TRANSPOSE, 0);
        for (size_t i = 0; i < size; i++) {
            const double *column = eqf_get_row(columns, i);
            double novel = (1 + 1e-9) * eqf_dot(column, column, count) -
                           eqf_dot(eqf_get_row(components, i), eqf_get_row(components, i), node_count),
                   gain = pow(eqf_dot(column, w->residual, count) / w->residual_size, 2) / ((double)count * novel);
            EQF_AT(*out, factor, i) = gain > 0 ? fmin(gain, 1) : 0;
        }
    }
    return EQF_OK;
}

static double find_maximum(const double *values, size_t count)
{
    double maximum = 0;
    for (size_t i = 0; i < count; i++)
        maximum = fmax(maximum, values[i]);
    return maximum;
}

/* `gains` are those of the integer powers of the vertex's first source. */
static eqf_status choose_operators(eqf_vertex *vertex, composer *c, const double *gains)
{
    const eqf_graph_problem *problem = c->workspace->problem;
    double max_gain = find_maximum(gains, EQF_MAX_VERTEX_POWER);
    while (vertex->branch_count < EQF_MAX_BRANCHES) {
        for (size_t i = 0; i < problem->operator_count; i++) {
            const eqf_graph_operator *op = &problem->operators[i];
            double gain = op->power ? gains[op->power - 1] : max_gain;
            bool is_present = !vertex->factor && op->power == 1;
            for (size_t b = 0; b < vertex->branch_count; b++)
                is_present |= vertex->operators[b] == op;
            if (!is_present)
                add_option(
                    c, (option){i, OPERATOR_IDENTITIES + i % OPERATOR_SLOTS,
                                (op->power ? POWER_ODDS : OPERATOR_ODDS * exp(-op->op->length / 2)) * (gain + MIN_GAIN),
                                gain});
        }
        if (vertex->branch_count)
            add_none_option(c, MIXTURE_PROBABILITY);
        size_t index;
        EQF_TRY(decide(&index, c, OPERATOR));
        if (index == NONE)
            break;
        vertex->operators[vertex->branch_count++] = &problem->operators[index];
    }
    return EQF_OK;
}

static eqf_status add_vertex(composer *c)
{
    size_t node_count = eqf_count_graph_nodes(c->graph, c->workspace->problem);
    eqf_vertex vertex = {0};
    eqf_matrix gains;
    EQF_TRY(compute_gains(&gains, c));
    for (size_t node = 0; node < node_count; node++)
        add_node_option(c, node, find_maximum(eqf_get_row(gains, node), gains.column_count));
    EQF_TRY(decide(&vertex.factor, c, FACTOR));
    const double *factor_gains = eqf_get_row(gains, vertex.factor);
    for (size_t node = 1; node < node_count; node++)
        add_node_option(c, node, find_maximum(factor_gains + node * EQF_MAX_VERTEX_POWER, EQF_MAX_VERTEX_POWER));
    EQF_TRY(decide(&vertex.sources[0], c, SOURCE));
    for (size_t node = 1; node < node_count; node++)
        if (node != vertex.sources[0])
            add_node_option(c, node, find_maximum(factor_gains + node * EQF_MAX_VERTEX_POWER, EQF_MAX_VERTEX_POWER));
    add_none_option(c, SECOND_SOURCE_PROBABILITY);
    EQF_TRY(decide(&vertex.sources[1], c, SECOND_SOURCE));
    vertex.source_count = vertex.sources[1] == NONE ? 1 : 2;
    EQF_TRY(choose_operators(&vertex, c, factor_gains + vertex.sources[0] * EQF_MAX_VERTEX_POWER));
    c->new_node = node_count;
    return eqf_add_and_train_vertex(c->graph, c->workspace, vertex, c->policy->generator);
}

/* A full graph must lose a vertex. */
static eqf_status remove_vertex(composer *c)
{
    const eqf_graph_problem *problem = c->workspace->problem;
    size_t index;
    for (size_t v = 0; v < c->graph->vertex_count; v++)
        if (!eqf_is_node_read(c->graph, problem->first_vertex + v))
            add_option(c, (option){v, VERTEX_IDENTITY, 1,
                                   fmin(fabs(c->workspace->contributions[problem->first_vertex + v]), 1)});
    if (c->graph->vertex_count < EQF_MAX_VERTICES)
        add_none_option(c, REMOVAL_PROBABILITY);
    EQF_TRY(decide(&index, c, REMOVAL));
    if (index == NONE)
        return EQF_OK;
    eqf_remove_vertex(c->graph, index, problem);
    return eqf_update_graph_workspace(c->workspace, c->graph);
}

eqf_status eqf_compose_graph(eqf_operator_graph *graph, eqf_graph_workspace *workspace, const eqf_policy *policy)
{
    EQF_SCRATCH(scratch);
    composer c = {graph, workspace, policy, NONE, .arena = scratch};
    EQF_ALLOC(c.options, workspace->nodes.row_count + workspace->problem->operator_count + 1, scratch);
    EQF_TRY(eqf_update_graph_workspace(workspace, graph));
    EQF_TRY(remove_vertex(&c));
    for (size_t count = 1, next = 0; next != NONE; count++) {
        EQF_TRY(add_vertex(&c));
        if (count < MAX_NEW_VERTICES && graph->vertex_count < EQF_MAX_VERTICES)
            add_option(&c, (option){0, VERTEX_IDENTITY, 1, 0});
        add_none_option(&c, CONTINUATION_PROBABILITY);
        EQF_TRY(decide(&next, &c, CONTINUATION));
    }
    return eqf_prune_graph(graph, workspace);
}
