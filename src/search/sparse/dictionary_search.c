/* The searches of the dictionary. They differ only in the sparse regression with which the selector is configured. */
#include "search/sparse/sparse_regression.h"

static eqf_status search_dictionary(const eqf_search_ops *self, const eqf_search_task *task)
{
    return eqf_select_model(task->selector, task->dictionary, self->name);
}

const eqf_search_ops eqf_subset_search = {
    .name = "subset",
    .summary = "the best subsets of each size, by a beam search with swaps",
    .propose_models = search_dictionary,
    .context = &eqf_best_subset,
};

const eqf_search_ops eqf_stlsq_search = {
    .name = "stlsq",
    .summary = "sequentially thresholded least squares, over a ladder of thresholds",
    .propose_models = search_dictionary,
    .context = &eqf_stlsq,
};

const eqf_search_ops eqf_lasso_search = {
    .name = "lasso",
    .summary = "the plain and adaptive L1 paths, refitted without the penalty",
    .propose_models = search_dictionary,
    .context = &eqf_lasso,
};
