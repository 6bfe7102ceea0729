/* Assignment of a run's rows to a grid. */
#ifndef EQF_DATA_GRID_H
#define EQF_DATA_GRID_H

#include "data/dataset.h"
#include "table/roles.h"

/* Samples whose grid would have more cells than this for each are treated as scattered. */
enum { EQF_MAX_CELLS_PER_SAMPLE = 4 };

/* The number of samples that duplicate a grid point, and their squared deviations. */
typedef struct {
    size_t count, last_run_count; /* over all runs; the maximum over the fields of the last run */
    double *sum_squares;          /* [field] */
} eqf_duplicate_statistics;

/* Assigns the given rows to a grid. If `rows` is NULL, the whole table is an ordered grid of roles->grid_shape. */
eqf_status eqf_build_run_grid(eqf_run *run, eqf_duplicate_statistics *duplicates, eqf_dataset *data,
                              const eqf_roles *roles, const uint32_t *rows, size_t row_count);

/* Restores the spacing of an axis that is uniform up to decimal rounding. `origin` was subtracted after parsing. */
eqf_status eqf_regularize_axis(eqf_axis *axis, double origin, eqf_arena *arena);

#endif
