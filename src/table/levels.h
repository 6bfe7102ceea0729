/* The distinct values of a column. */
#ifndef EQF_TABLE_LEVELS_H
#define EQF_TABLE_LEVELS_H

#include "linalg/interpolation.h"

/* The sorted unique values of the given rows (all of 0..row_count if `rows` is NULL). */
eqf_status eqf_find_unique_values(eqf_axis *out, const double *values, const uint32_t *rows, size_t row_count,
                                  eqf_arena *arena);

/* Index of the last level that is <= `value`. Tests `hint` and `hint + 1` before a binary search. */
size_t eqf_find_level_index(eqf_axis levels, double value, size_t hint);

/* Splits the groups `ids` of the given rows by their `values`. An empty value inherits that of the previous row. */
eqf_status eqf_refine_groups(uint32_t *ids, size_t *group_count, const double *values, const uint32_t *rows,
                             size_t row_count);

#endif
