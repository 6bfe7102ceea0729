/* The smoothed data at a bounded number of points, and the linear map from point values to weak-form rows. Structure
 * searches evaluate thousands of columns, which costs far less here than with bias correction. */
#ifndef EQF_SEARCH_GROWTH_SUBSAMPLE_H
#define EQF_SEARCH_GROWTH_SUBSAMPLE_H

#include "model/model.h"
#include "weakform/weak_system.h"

enum { EQF_CRITERION_FOLD_COUNT = 8, EQF_BATCH_SIZE = 20 };

typedef struct {
    size_t point_count, row_count;
    double error_floor;      /* relative squared error of a column from smoothing and quadrature, on noise-free data */
    size_t *projection_rows; /* each row's index in the projection */
    uint8_t *folds;          /* each row's cross-validation fold; even and odd folds lie in different patches */
    _Atomic uint64_t operation_count; /* points times columns so far: a machine-independent search budget */
    eqf_matrix batch;                 /* workspace for EQF_BATCH_SIZE columns of point values */
    struct eqf_subsample_state *state;
} eqf_subsample;

/* The noise variance relative to that of the row weights: below 1 if every field's noise is below its floor. */
double eqf_get_relative_noise_variance(const eqf_dataset *data);

eqf_status eqf_create_subsample(eqf_subsample *out, const eqf_weak_system *system, eqf_arena *arena);

/* A coordinate, or a smoothed field or derivative, at the points. */
eqf_status eqf_get_subsample_values(const double **out, eqf_subsample *samples, const char *symbol);

/* Fills a row of `out` with each expression's values at the points. */
eqf_status eqf_evaluate_on_subsample(eqf_matrix out, eqf_subsample *samples, const eqf_expr *const *expressions,
                                     const eqf_model_parameter *parameters, size_t parameter_count);

/* Integrates each row of `values` against the test functions. Thread-safe. */
eqf_status eqf_project_subsample(eqf_matrix out, const eqf_subsample *samples, eqf_matrix values);

#endif
