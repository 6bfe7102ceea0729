/* Terms beyond the dictionary, from the search over expression trees. */
#ifndef EQF_SEARCH_SAMPLES_TREE_TERMS_H
#define EQF_SEARCH_SAMPLES_TREE_TERMS_H

#include "search/samples/sample_regression.h"
#include "search/trees/tree_model.h"

/* The terms of one equation. */
typedef struct {
    eqf_dictionary base;
    eqf_dictionary tree_terms; /* with numbers for their constants, and penalties that cover those */
    eqf_tree_model_list seeds; /* the models that hold them */
} eqf_term_pool;

typedef struct {
    const eqf_sample_table *table; /* its first `row_count` rows are used */
    size_t row_count, stride;      /* every stride-th row remains after the filter */
    const double *target;          /* [row], before the filter */
    eqf_whitening_filter filter;
    int filter_count;       /* how often the filter is applied */
    bool is_variance_known; /* the filtered residual has unit variance */
    double resolution;      /* as in eqf_sample_regression */
} eqf_tree_regression;

/* Replaces the tree terms. There are none if the user has chosen the dictionary. */
eqf_status eqf_update_tree_terms(eqf_term_pool *pool, const eqf_tree_regression *regression,
                                 const eqf_search_task *task, eqf_arena *arena);

/* The base and then the tree terms. */
eqf_status eqf_list_pool_terms(eqf_dictionary *out, const eqf_term_pool *pool, eqf_arena *arena);

#endif
