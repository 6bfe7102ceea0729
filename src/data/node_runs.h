/* Samples on a graph. Each node's series is one run, in the order [experiment][node], and the nodes of an experiment
 * share their times. */
#ifndef EQF_DATA_NODE_RUNS_H
#define EQF_DATA_NODE_RUNS_H

#include "data/dataset.h"
#include "table/roles.h"

/* As eqf_add_runs, where roles->axes[1] holds the node numbers. */
eqf_status eqf_add_node_runs(eqf_dataset *data, const eqf_table *table, const eqf_roles *roles);

/* Fails unless every experiment has a run for each node. */
eqf_status eqf_check_node_runs(const eqf_dataset *data);

/* A view of `data` whose runs are uncoupled: each of the `sums` of expr/neighbors.h is an input, with the noise that it
 * inherits from the measurements. Costs O(edges * times * sums). */
eqf_status eqf_create_node_view(eqf_dataset **out, const eqf_dataset *data, eqf_strings sums, eqf_arena *arena);

#endif
