/* The search by a differentiable graph that a controller composes. docs/differentiable-graph.md describes it. */
#ifndef EQF_SEARCH_DIFFERENTIABLE_GRAPH_GRAPH_METHOD_H
#define EQF_SEARCH_DIFFERENTIABLE_GRAPH_GRAPH_METHOD_H

#include "search/method.h"

extern const eqf_search_ops eqf_differentiable_graph_search;

#endif
