/* Helpers shared by the reshaping functions. */
#ifndef EQF_TABLE_RESHAPE_H
#define EQF_TABLE_RESHAPE_H

#include "table/table.h"

/* A group with more columns than this is interpreted as positions or runs, not states. */
enum { EQF_MAX_STATE_COLUMNS = 48 };

/* Replaces the table's columns with an empty array of `column_capacity` elements. */
eqf_status eqf_reset_columns(eqf_table *table, size_t column_capacity, size_t row_count);
/* Appends a column of empty cells. */
eqf_status eqf_add_column(eqf_table *table, const char *name, const char *unit, size_t row_count);

/* Converts a wide-format table to one row per sample; any other table is unchanged. */
eqf_status eqf_melt_wide_table(eqf_table *table, const eqf_read_options *options);

#endif
