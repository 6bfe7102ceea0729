/* Compresses a noisy regression into the means of the cells of a k-d tree. */
#ifndef EQF_SEARCH_SAMPLES_CELL_AVERAGE_H
#define EQF_SEARCH_SAMPLES_CELL_AVERAGE_H

#include "search/samples/sample_regression.h"

typedef struct {
    eqf_sample_table table;  /* a row for each cell: the weighted means of the variables */
    double *means, *weights; /* of the target; the sums of the weights */
} eqf_cell_averages;

/* Bisects the rows of positive weight `depth` times, by the first `axis_count` variables in turn. A cell has at least
 * one row. */
eqf_status eqf_average_over_cells(eqf_cell_averages *out, const eqf_sample_table *table, const double *target,
                                  const double *weights, size_t axis_count, size_t depth, eqf_arena *arena);

#endif
