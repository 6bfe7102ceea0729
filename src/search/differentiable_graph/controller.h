/* The controller: a small network that composes the graph. It gives a logit to each option of a decision, from the
 * option's features, and is trained by policy gradient (REINFORCE). */
#ifndef EQF_SEARCH_DIFFERENTIABLE_GRAPH_CONTROLLER_H
#define EQF_SEARCH_DIFFERENTIABLE_GRAPH_CONTROLLER_H

#include "autodiff/network_derivatives.h"
#include "search/differentiable_graph/operator_graph.h"

#include <gsl/gsl_rng.h>

/* Its initial logits are near zero, so that it starts from the prior of each decision. */
eqf_status eqf_create_controller(eqf_network *out, eqf_arena *arena);

/* The sampler of one episode. */
typedef struct {
    eqf_autodiff_workspace *workspace;
    const double *weights;
    double *gradient; /* [weight]: that of the log probability of its decisions so far */
    gsl_rng *generator;
} eqf_policy;

eqf_status eqf_create_policy(eqf_policy *out, const eqf_network *controller, const double *weights, gsl_rng *generator,
                             eqf_arena *arena);

/* Changes the graph by sampled decisions: removes at most one vertex, adds and trains a few, and prunes. The workspace
 * then holds its evaluation. Returns EQF_NUMERICAL if it is not finite. */
eqf_status eqf_compose_graph(eqf_operator_graph *graph, eqf_graph_workspace *workspace, const eqf_policy *policy);

#endif
