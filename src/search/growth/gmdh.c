/* Self-organizing polynomial networks. In Ivakhnenko's multilayer GMDH every node is a quadratic in two signals; in the
 * polynomial neural network (PNN) each node chooses its number of inputs and its degree. */
#include "search/growth/methods.h"
#include "search/growth/structure_search.h"
#include "search/growth/criterion.h"
#include "search/growth/network_report.h"
#include "search/growth/monomials.h"

enum {
    MAX_NODE_INPUTS = 3,
    LAYER_WIDTH = 6,
    MAX_LAYERS = 8,
    MAX_STALLED_LAYERS = 2, /* symmetry may make the next degree useless although the one after it is needed */
    /* Degrees multiply across layers. A node omits monomials whose expansion would exceed these limits. */
    MAX_DEGREE = 12,
    MAX_MONOMIALS = 500,
};
/* A new layer, or a node of higher degree, must reduce the criterion to this fraction of the previous value. */
static const double MAX_SCORE_RATIO = 0.98;

typedef struct {
    size_t min_inputs, max_inputs; /* at most 3 */
    int min_degree, max_degree;    /* at most 3 */
} node_limits;

/* An input, or a node: a polynomial in a few earlier neurons. */
typedef struct {
    eqf_gmdh_node report;
    const double *values;
    const eqf_expr *expanded; /* in the inputs */
    uint64_t input_mask;      /* bit mask of the network inputs that it depends on */
    int degree;
    size_t inputs[MAX_NODE_INPUTS], input_count, monomial_count;
    uint8_t powers[EQF_MAX_SUBSET_SIZE][MAX_NODE_INPUTS];
    double coefficients[EQF_MAX_SUBSET_SIZE];
} neuron;

typedef struct {
    const eqf_screening_problem *problem;
    node_limits limits;
    const eqf_criterion *criterion;
    neuron *neurons; /* the inputs, then each layer's retained nodes */
    size_t count, last_layer_offset;
    neuron best[LAYER_WIDTH + 1]; /* of the layer being built */
    size_t best_count;
    eqf_matrix values, columns;
    eqf_arena *arena;
} network;

static int get_monomial_degree(const neuron *node, size_t monomial, const network *n)
{
    int degree = 0;
    for (size_t k = 0; k < node->input_count; k++)
        degree += node->powers[monomial][k] * (n ? n->neurons[node->inputs[k]].degree : 1);
    return degree;
}

/* Sorted by degree, so that each polynomial of lower degree is a prefix of the list. */
static void list_monomials(neuron *node, const network *n)
{
    for (size_t k = 0; k < node->input_count; k++)
        node->input_mask |= n->neurons[node->inputs[k]].input_mask;
    int max_degree =
        eqf_limit_monomial_degree((size_t)__builtin_popcountll(node->input_mask), MAX_DEGREE, MAX_MONOMIALS);
    for (int degree = 0; degree <= n->limits.max_degree; degree++)
        for (int p = degree; p >= 0; p--)
            for (int q = degree - p; q >= 0; q--) {
                int r = degree - p - q;
                if ((q && node->input_count < 2) || (r && node->input_count < 3))
                    continue;
                memcpy(node->powers[node->monomial_count], (uint8_t[]){(uint8_t)p, (uint8_t)q, (uint8_t)r},
                       MAX_NODE_INPUTS);
                node->monomial_count += get_monomial_degree(node, node->monomial_count, n) <= max_degree;
            }
}

static void evaluate_monomials(const neuron *node, const network *n)
{
    for (size_t i = 0; i < node->monomial_count; i++) {
        double *values = eqf_get_row(n->values, i);
        for (size_t j = 0; j < n->values.column_count; j++)
            values[j] = 1;
        for (size_t k = 0; k < node->input_count; k++)
            for (int power = 0; power < node->powers[i][k]; power++)
                eqf_multiply_elementwise(values, values, n->neurons[node->inputs[k]].values, n->values.column_count);
    }
}

static void insert_ranked_node(network *n, const neuron *node)
{
    size_t index = n->best_count;
    for (; index && n->best[index - 1].report.score > node->report.score; index--)
        n->best[index] = n->best[index - 1];
    n->best[index] = *node;
    n->best_count = EQF_MIN(n->best_count + 1, LAYER_WIDTH);
}

static eqf_status fit_node(network *n, neuron node)
{
    EQF_SCRATCH(scratch);
    list_monomials(&node, n);
    evaluate_monomials(&node, n);
    eqf_matrix columns = eqf_view_submatrix(n->columns, 0, 0, node.monomial_count, n->columns.column_count);
    EQF_TRY(eqf_project_screening_values(
        columns, n->problem, eqf_view_submatrix(n->values, 0, 0, node.monomial_count, n->values.column_count)));
    eqf_fold_grams grams;
    EQF_TRY(eqf_compute_fold_grams(&grams, columns, n->problem, scratch));
    eqf_support subset = {0}, best_subset = {0};
    node.report.score = INFINITY;
    for (int degree = n->limits.min_degree; degree <= n->limits.max_degree; degree++) {
        for (; subset.count < node.monomial_count && get_monomial_degree(&node, subset.count, NULL) <= degree;
             subset.count++)
            subset.columns[subset.count] = (uint16_t)subset.count;
        double score = n->criterion->compute_score(&grams, &subset);
        if (score < MAX_SCORE_RATIO * node.report.score)
            node.report.score = score, best_subset = subset;
    }
    node.monomial_count = best_subset.count;
    eqf_fit_column_subset(node.coefficients, &grams, &best_subset);
    if (best_subset.count)
        insert_ranked_node(n, &node);
    return EQF_OK;
}

/* A layer's inputs are the network inputs and the previous layer's nodes. */
static bool is_layer_input(const network *n, size_t index)
{
    return index < n->problem->inputs.count || index >= n->last_layer_offset;
}

static bool is_retained(const network *n, const neuron *node)
{
    for (size_t i = 0; i < n->best_count; i++) {
        size_t common_count = 0;
        for (size_t k = 0; k < node->input_count * n->best[i].input_count; k++)
            common_count += node->inputs[k % node->input_count] == n->best[i].inputs[k / node->input_count];
        if (common_count == node->input_count && common_count == n->best[i].input_count)
            return true;
    }
    return false;
}

/* Fits all pairs, and extends only the best pairs by a third input. */
static eqf_status fit_layer_nodes(network *n)
{
    for (size_t p = n->last_layer_offset; p < n->count && eqf_has_screening_budget(n->problem); p++) {
        if (n->limits.min_inputs == 1 || n->count == 1)
            EQF_TRY(fit_node(n, (neuron){.inputs = {p}, .input_count = 1}));
        for (size_t q = 0; q < p; q++)
            if (is_layer_input(n, q))
                EQF_TRY(fit_node(n, (neuron){.inputs = {p, q}, .input_count = 2}));
    }
    neuron pairs[LAYER_WIDTH / 2];
    size_t count = n->limits.max_inputs > 2 ? EQF_MIN(n->best_count, EQF_COUNT(pairs)) : 0;
    memcpy(pairs, n->best, count * sizeof *pairs);
    for (const neuron *pair = pairs; pair < pairs + count && eqf_has_screening_budget(n->problem); pair++)
        for (size_t r = 0; r < n->count && pair->input_count == 2; r++) {
            neuron node = {.inputs = {pair->inputs[0], pair->inputs[1], r}, .input_count = 3};
            if (is_layer_input(n, r) && r != pair->inputs[0] && r != pair->inputs[1] && !is_retained(n, &node))
                EQF_TRY(fit_node(n, node));
        }
    return EQF_OK;
}

static eqf_status append_node(network *n, neuron node, int layer, size_t rank)
{
    eqf_arena *arena = n->arena;
    EQF_NEW(double, values, n->values.column_count, arena);
    evaluate_monomials(&node, n);
    const eqf_expr *sum = eqf_number(0, arena);
    for (size_t i = 0; i < node.monomial_count; i++) {
        eqf_add_scaled(values, node.coefficients[i], eqf_get_row(n->values, i), n->values.column_count);
        const eqf_expr *monomial = eqf_number(node.coefficients[i], arena);
        for (size_t k = 0; k < node.input_count; k++)
            monomial = eqf_mul(
                monomial,
                eqf_pow_number(eqf_symbol(n->neurons[node.inputs[k]].report.name, arena), node.powers[i][k], arena),
                arena);
        sum = eqf_add(sum, monomial, arena);
        node.degree = EQF_MAX(node.degree, get_monomial_degree(&node, i, n));
    }
    node.values = values;
    node.report = (eqf_gmdh_node){eqf_create_node_name(layer, rank, n->problem), layer, sum, node.report.score};
    EQF_PUSH(n->neurons, n->count, arena, node);
    return EQF_OK;
}

static eqf_status expand_node(network *n, size_t index)
{
    neuron *node = &n->neurons[index];
    const char *names[MAX_NODE_INPUTS];
    const eqf_expr *inputs[MAX_NODE_INPUTS];
    if (node->expanded)
        return EQF_OK;
    for (size_t k = 0; k < node->input_count; k++) {
        EQF_TRY(expand_node(n, node->inputs[k]));
        names[k] = n->neurons[node->inputs[k]].report.name, inputs[k] = n->neurons[node->inputs[k]].expanded;
    }
    return eqf_expand_expr(&node->expanded,
                           eqf_substitute_symbols(node->report.expression, names, inputs, node->input_count, n->arena),
                           n->arena);
}

static eqf_status add_expansion(eqf_parametric_term_set *term_set, network *n, size_t index)
{
    const eqf_screening_problem *problem = n->problem;
    EQF_TRY(expand_node(n, index));
    const eqf_expr *expansion = eqf_copy_expr(n->neurons[index].expanded, problem->arena);
    for (size_t i = 0; i < eqf_count_summands(expansion); i++) {
        double coefficient;
        EQF_TRY(eqf_add_term_set_monomial(
            term_set, eqf_split_factor(&coefficient, eqf_get_summand(expansion, i), problem->arena), problem));
    }
    return EQF_OK;
}

/* Subset selection over the inputs and the monomials of the best node's expansion. The best node of the last layer is
 * included: it may contain a required monomial although redundant ones worsened its score. */
static eqf_status select_expansion_terms(eqf_candidate_list *out, network *n, size_t best_index)
{
    const eqf_screening_problem *problem = n->problem;
    eqf_parametric_term_set term_set = {0};
    EQF_TRY(eqf_add_monomials(&term_set, problem->inputs, 1, problem));
    EQF_TRY(add_expansion(&term_set, n, best_index));
    EQF_TRY(add_expansion(&term_set, n, n->last_layer_offset));
    return eqf_search_term_set(out, &term_set, problem);
}

static eqf_status record_network(const network *n, size_t best_index)
{
    size_t input_count = n->problem->inputs.count;
    EQF_NEW(eqf_gmdh_node, nodes, n->count - input_count, n->arena);
    for (size_t i = input_count; i < n->count; i++)
        nodes[i - input_count] = n->neurons[i].report;
    return eqf_record_layers(n->problem, n->criterion->name, nodes, n->count - input_count, best_index - input_count);
}

/* Adds layers while the external criterion improves, then selects trials from the best node's monomials. */
static eqf_status build_network(eqf_candidate_list *out, const eqf_screening_problem *problem, node_limits limits)
{
    EQF_SCRATCH(scratch);
    network n = {problem, limits, eqf_find_criterion(problem->task->options), .arena = scratch};
    n.values = problem->samples->batch;
    EQF_TRY(eqf_create_matrix(&n.columns, EQF_MAX_SUBSET_SIZE, problem->row_count, scratch));
    for (size_t i = 0; i < problem->inputs.count; i++) {
        neuron input = {{.name = problem->inputs.items[i]},
                        .expanded = eqf_symbol(problem->inputs.items[i], scratch),
                        .input_mask = (uint64_t)1 << i % 64,
                        .degree = 1};
        EQF_TRY(eqf_get_subsample_values(&input.values, problem->samples, input.report.name));
        EQF_PUSH(n.neurons, n.count, scratch, input);
    }
    size_t best_index = 0;
    for (int layer = 1, best_layer = 0; layer <= EQF_MIN(best_layer + MAX_STALLED_LAYERS, MAX_LAYERS); layer++) {
        n.best_count = 0;
        EQF_TRY(fit_layer_nodes(&n));
        if (!n.best_count)
            break;
        n.last_layer_offset = n.count;
        if (!best_index || n.best->report.score < MAX_SCORE_RATIO * n.neurons[best_index].report.score)
            best_index = n.last_layer_offset, best_layer = layer;
        for (size_t i = 0; i < n.best_count; i++)
            EQF_TRY(append_node(&n, n.best[i], layer, i));
    }
    if (!best_index)
        return EQF_OK;
    EQF_TRY(record_network(&n, best_index));
    return select_expansion_terms(out, &n, best_index);
}

static eqf_status propose_gmdh_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    return build_network(out, problem, (node_limits){2, 2, 2, 2});
}

const eqf_search_ops eqf_gmdh_method = {
    .name = "gmdh",
    .summary = "layers of quadratics in pairs, ranked on held-out rows, then expanded and pruned",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_gmdh_trials},
};

static eqf_status propose_pnn_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    return build_network(out, problem, (node_limits){1, 3, 1, 3});
}

const eqf_search_ops eqf_pnn_method = {
    .name = "pnn",
    .summary = "layers of nodes that each choose one to three inputs and a degree up to three",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_pnn_trials},
};
