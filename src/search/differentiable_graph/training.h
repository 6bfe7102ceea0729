/* Training of a differentiable graph, under group and exclusive sparsity. */
#ifndef EQF_SEARCH_DIFFERENTIABLE_GRAPH_TRAINING_H
#define EQF_SEARCH_DIFFERENTIABLE_GRAPH_TRAINING_H

#include "search/differentiable_graph/operator_graph.h"

#include <gsl/gsl_rng.h>

/* Appends `vertex`, of which only the nodes and the operators are set, and trains the graph until one of its operators
 * is left. The workspace must hold an evaluation of the graph, and holds one afterwards. Returns EQF_NUMERICAL if the
 * graph is not finite. */
eqf_status eqf_add_and_train_vertex(eqf_operator_graph *graph, eqf_graph_workspace *workspace, eqf_vertex vertex,
                                    gsl_rng *generator);

/* Removes the vertices whose outgoing weights vanish under the group penalty. The workspace is as above. */
eqf_status eqf_prune_graph(eqf_operator_graph *graph, eqf_graph_workspace *workspace);

#endif
