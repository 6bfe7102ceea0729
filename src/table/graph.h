/* A weighted directed graph, and its edge list file. */
#ifndef EQF_TABLE_GRAPH_H
#define EQF_TABLE_GRAPH_H

#include "table/table.h"

/* The column of a table of samples that names the node. */
#define EQF_NODE_COLUMN "node"

typedef struct {
    size_t source, target;
    double weight;
} eqf_edge;

typedef struct {
    eqf_strings nodes;
    eqf_edge *edges;
    size_t edge_count;
} eqf_graph;

/* Reads the columns source, target and optionally weight. Nodes are numbered in the order in which they appear. */
eqf_status eqf_read_graph(eqf_graph **out, const char *path, eqf_arena *arena);

eqf_status eqf_copy_graph(eqf_graph **out, const eqf_graph *graph, eqf_arena *arena);

/* Replaces the names in the node column of `table` by node numbers from 1. A name without an edge adds a node. */
eqf_status eqf_number_nodes(eqf_table *table, eqf_graph *graph, eqf_arena *graph_arena);

#endif
