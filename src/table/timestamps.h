/* Time columns that are computed: from dates written as numbers or split over columns, or from a sample interval. */
#ifndef EQF_TABLE_TIMESTAMPS_H
#define EQF_TABLE_TIMESTAMPS_H

#include "table/table.h"

/* Converts columns such as 20240110 to dates, and merges columns such as year, month and day into one. */
eqf_status eqf_assemble_dates(eqf_table *table, const eqf_read_options *options);

/* Inserts a first column t, which advances by options->sample_interval with each row of a run and position. */
eqf_status eqf_insert_sample_times(eqf_table *table, const eqf_read_options *options);

#endif
