/* The differentiable graph, and its loss under reverse-mode differentiation. Node 0 is the constant 1; the inputs and
 * the vertices follow. A vertex is an earlier node times a mixture of operators, each applied to an affine function of
 * earlier nodes. The output is a weighted sum of all nodes. */
#ifndef EQF_SEARCH_DIFFERENTIABLE_GRAPH_OPERATOR_GRAPH_H
#define EQF_SEARCH_DIFFERENTIABLE_GRAPH_OPERATOR_GRAPH_H

#include "search/trees/search_space.h"

enum { EQF_MAX_VERTICES = 8, EQF_MAX_BRANCHES = 3, EQF_MAX_SOURCES = 2, EQF_MAX_VERTEX_POWER = 3 };

/* An operator of the grammar, or a small integer power of the first source, which has no parameter. */
typedef struct {
    const eqf_tree_operator *op; /* NULL for an integer power */
    int power;
    const eqf_program *program; /* the value, and its derivatives by the argument and by the exponent */
    bool needs_positive_argument;
    bool has_fixed_scale; /* the first source enters with the coefficient 1 or -1 */
    bool has_offset;
} eqf_graph_operator;

/* The parameters of one operator of a mixture. Its argument is gain*(bias + sum(weights[k]*standardized source k)). An
 * argument that must be positive has exp(bias) as its minimum instead. */
enum { EQF_GATE, EQF_BIAS, EQF_EXPONENT, EQF_FIRST_WEIGHT, EQF_BRANCH_SIZE = EQF_FIRST_WEIGHT + EQF_MAX_SOURCES };
typedef double eqf_vertex_parameters[EQF_MAX_BRANCHES][EQF_BRANCH_SIZE];

typedef struct {
    size_t factor, sources[EQF_MAX_SOURCES], source_count; /* node indices */
    double means[EQF_MAX_SOURCES], stddevs[EQF_MAX_SOURCES];
    const eqf_graph_operator *operators[EQF_MAX_BRANCHES];
    double scales[EQF_MAX_BRANCHES]; /* give the operators of a mixture equal sizes; 1 for a single operator */
    size_t branch_count;
    double error; /* the fraction of the target's squared norm that was left after it was added */
} eqf_vertex;

typedef struct {
    eqf_vertex vertices[EQF_MAX_VERTICES];
    eqf_vertex_parameters parameters[EQF_MAX_VERTICES];
    size_t vertex_count;
} eqf_operator_graph;

typedef struct {
    const eqf_search_space *space; /* a plain regression with equal weights */
    eqf_graph_operator *operators;
    size_t operator_count, first_vertex; /* the node index of the first vertex */
} eqf_graph_problem;

eqf_status eqf_create_graph_problem(eqf_graph_problem *out, const eqf_search_space *space, eqf_arena *arena);

/* What the forward pass keeps of one operator. */
typedef struct {
    double *values, *slopes, *exponent_slopes;
    double offset, coefficients[EQF_MAX_SOURCES]; /* of its argument, in the nodes' own values */
    size_t minimum_point;
} eqf_branch_tape;

/* The state of one thread, after the last evaluation. Sizes are root mean squares relative to the target's. */
typedef struct {
    const eqf_graph_problem *problem;
    eqf_matrix nodes, adjoints; /* [node][point] */
    eqf_branch_tape tapes[EQF_MAX_VERTICES][EQF_MAX_BRANCHES];
    eqf_matrix factor; /* Cholesky factor of the nodes' normalized and penalized Gram matrix */
    double *node_sizes;
    double *contributions; /* the output weight of each node, times its size */
    double *target, *residual, residual_size;
    double *argument, *seeds, **program_workspaces;
} eqf_graph_workspace;

eqf_status eqf_create_graph_workspace(eqf_graph_workspace *out, const eqf_graph_problem *problem, eqf_arena *arena);

typedef struct {
    double group;     /* on the norm of each vertex's outgoing weights; it removes whole vertices */
    double exclusive; /* on the squared L1 norm of each vertex's normalized gates; it leaves one operator */
} eqf_sparsity;

/* (residual_size + group penalty)*(1 + exclusive penalty), or infinity. The output weights are eliminated by least
 * squares; under a group penalty, each call is one step of their reweighting. `gradient` may be NULL. */
double eqf_evaluate_graph(eqf_vertex_parameters *gradient, eqf_graph_workspace *workspace,
                          const eqf_operator_graph *graph, eqf_sparsity sparsity);
/* An evaluation without penalties. Returns EQF_NUMERICAL if it is not finite. */
eqf_status eqf_update_graph_workspace(eqf_graph_workspace *workspace, const eqf_operator_graph *graph);

static inline size_t eqf_count_graph_nodes(const eqf_operator_graph *graph, const eqf_graph_problem *problem)
{
    return problem->first_vertex + graph->vertex_count;
}

/* Whether a vertex reads `node`. */
bool eqf_is_node_read(const eqf_operator_graph *graph, size_t node);
/* Removes a vertex that no other reads. */
void eqf_remove_vertex(eqf_operator_graph *graph, size_t index, const eqf_graph_problem *problem);

#endif
