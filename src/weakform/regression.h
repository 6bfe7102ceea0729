/* A whitened least-squares problem in Gram form: the input of a sparse regression method. */
#ifndef EQF_WEAKFORM_REGRESSION_H
#define EQF_WEAKFORM_REGRESSION_H

#include "linalg/dense.h"

enum { EQF_MAX_TERMS = 32 };

/* Columns have unit or zero norm, and the noise has unit variance. */
typedef struct {
    eqf_matrix gram;
    double *target_products; /* inner product of each column with the target */
    double target_norm2;     /* squared norm of the target */
    double *scale;           /* converts a normalized column's coefficient to that of the original column */
    double *penalties;       /* reduction of the squared residual that each column must achieve */
    size_t max_terms;
    double hyperparameter; /* user-specified threshold or penalty, or 0 */
} eqf_regression;

/* From the Gram matrix of [columns..., fixed columns..., target], which is overwritten. The fixed columns are in every
 * fit, so they are projected out. `variance` is the noise variance; `penalties` may be NULL. */
eqf_status eqf_create_regression(eqf_regression *out, eqf_matrix gram, size_t fixed_count, double variance,
                                 const double *penalties, eqf_arena *arena);

typedef struct {
    size_t count;
    uint16_t columns[EQF_MAX_TERMS]; /* ascending */
    double cost;                     /* squared residual plus penalties */
} eqf_support;

typedef struct {
    eqf_support *items;
    size_t count;
} eqf_support_list;

bool eqf_is_same_support(const eqf_support *a, const eqf_support *b);
eqf_support eqf_add_support_column(eqf_support support, size_t column);
eqf_support eqf_remove_support_column(eqf_support support, size_t index);

/* By size, then by cost. */
void eqf_sort_supports(eqf_support_list *supports);

/* Least squares on the support's columns. Sets its cost, and the original columns' `coefficients` unless NULL. */
void eqf_fit_support(eqf_support *support, double *coefficients, const eqf_regression *regression);

/* Appends the support with its cost, unless it is a duplicate or exceeds max_terms. */
eqf_status eqf_propose_support(eqf_support_list *out, eqf_support support, const eqf_regression *regression,
                               eqf_arena *arena);

/* A sparse regression method proposes supports, which the model selector ranks. */
typedef struct {
    bool is_path_method; /* its supports form a regularization path, so backward elimination is also applied to them */
    eqf_status (*propose_supports)(eqf_support_list *out, const eqf_regression *regression, eqf_arena *arena);
} eqf_sparse_method;

#endif
