/* Least-squares fits of tree models by variable projection: only the inner constants are iterated. */
#ifndef EQF_SEARCH_TREES_TREE_FIT_H
#define EQF_SEARCH_TREES_TREE_FIT_H

#include "search/trees/search_space.h"

/* Columns that are projected out of a fit. */
typedef struct {
    eqf_matrix basis; /* orthonormal rows */
    double *residual; /* the part of the target that is orthogonal to them */
    double chi2;
} eqf_subspace;

/* The span of the rows of `columns`. */
eqf_status eqf_create_subspace(eqf_subspace *out, eqf_matrix columns, const double *target, eqf_arena *arena);
/* The span of `subspace` and the rows of `columns`. */
eqf_status eqf_extend_subspace(eqf_subspace *out, const eqf_subspace *subspace, eqf_matrix columns, eqf_arena *arena);

typedef struct {
    size_t max_iterations;        /* 0 keeps the constants */
    double tolerance;             /* on the relative decrease of chi2 */
    const eqf_subspace *subspace; /* or NULL */
    /* If not NULL, receives the column of each term, then the derivative by each constant in use, by index. */
    eqf_matrix *linearization;
} eqf_tree_fit_options;

extern const eqf_tree_fit_options eqf_converged_fit;

/* Sets the model's coefficients, constants, chi2 and cost. A failed fit is not an error: its chi2 is infinite. */
eqf_status eqf_fit_tree_model(eqf_tree_model *model, const eqf_tree_fit_options *options, const eqf_search_space *space,
                              eqf_arena *arena);

#endif
