/* The read-out of a graph whose vertices have one operator each. The workspace must hold its evaluation. */
#ifndef EQF_SEARCH_DIFFERENTIABLE_GRAPH_READOUT_H
#define EQF_SEARCH_DIFFERENTIABLE_GRAPH_READOUT_H

#include "search/differentiable_graph/operator_graph.h"
#include "search/growth/screening_problem.h"

/* A closed form with one term for each vertex, refitted, and without the terms and constants that it does not need. */
eqf_status eqf_read_out_graph(eqf_tree_model *out, const eqf_operator_graph *graph,
                              const eqf_graph_workspace *workspace, eqf_arena *arena);

/* Appends the graph to screening->networks, for the report. */
eqf_status eqf_record_graph(const eqf_screening_problem *screening, const eqf_operator_graph *graph,
                            const eqf_graph_workspace *workspace);

#endif
