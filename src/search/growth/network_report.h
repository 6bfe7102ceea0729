/* Report of a polynomial network in the model's details. docs/growers.md has the format. */
#ifndef EQF_SEARCH_GROWTH_NETWORK_REPORT_H
#define EQF_SEARCH_GROWTH_NETWORK_REPORT_H

#include "search/growth/screening_problem.h"

typedef struct {
    const char *name;
    int layer;                  /* 1-based */
    const eqf_expr *expression; /* in the problem's inputs and the names of earlier nodes */
    double score;
} eqf_gmdh_node;

/* A node name that collides with no column name. */
const char *eqf_create_node_name(int layer, size_t rank, const eqf_screening_problem *problem);

/* Appends the network to problem->networks. `nodes` must be sorted by layer. */
eqf_status eqf_record_layers(const eqf_screening_problem *problem, const char *criterion, const eqf_gmdh_node *nodes,
                             size_t count, size_t output_index);

/* Converts `trial` to a node with score chi2 / null_chi2. */
eqf_gmdh_node eqf_convert_trial_to_node(const eqf_candidate *trial, int layer, size_t rank,
                                        const eqf_screening_problem *problem);

#endif
