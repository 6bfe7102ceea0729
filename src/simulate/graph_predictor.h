/* Solves one set of equations on all nodes of a graph, coupled by their neighbor sums. */
#ifndef EQF_SIMULATE_GRAPH_PREDICTOR_H
#define EQF_SIMULATE_GRAPH_PREDICTOR_H

#include "simulate/predictor.h"
#include "table/graph.h"

/* The neighbor sums among the inputs of `signature`. */
eqf_status eqf_list_neighbor_sums(eqf_strings *out, const eqf_signature *signature, eqf_arena *arena);

/* Its signature is that of `system` without the sums, and a snapshot of its problems holds one value for each node. */
eqf_status eqf_create_graph_predictor(eqf_predictor *out, const eqf_state_space_model *system, const eqf_graph *graph,
                                      eqf_arena *arena);

/* Joins one problem for each node into a problem for `predictor`. Fields are matched by name. */
eqf_status eqf_join_node_problems(eqf_problem *out, const eqf_predictor *predictor, const eqf_problem *nodes,
                                  eqf_arena *arena);

/* Solves the joined problem, and gives each node's part of it. */
eqf_status eqf_predict_nodes(eqf_prediction *out, const eqf_predictor *predictor, const eqf_problem *nodes,
                             const eqf_solver_options *options, eqf_arena *arena);

#endif
