/* `discover` and `fit` on a graph. They run on the node view of data/node_runs.h, in which the nodes are uncoupled. */
#ifndef EQF_API_GRAPH_ESTIMATION_H
#define EQF_API_GRAPH_ESTIMATION_H

#include "data/dataset.h"
#include "model/model.h"

#include <eqfind/discover.h>
#include <eqfind/fit.h>

/* The node view with the sums of the dictionary, of options->known, and of `model` unless that is NULL. */
eqf_status eqf_create_search_node_view(const eqf_dataset **out, const eqf_dataset *data,
                                       const eqf_discover_options *options, const eqf_model *model, eqf_arena *arena);

/* Writes the sums of a model that was estimated on a node view as calls, and removes them from its inputs. */
eqf_status eqf_restore_graph_equations(eqf_model *model);

eqf_status eqf_discover_on_graph(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options);
eqf_status eqf_fit_on_graph(eqf_model *model, const eqf_model *form, const eqf_dataset *data,
                            const eqf_fit_options *options);

#endif
