/* Partition of a table's rows into runs. */
#ifndef EQF_DATA_RUNS_H
#define EQF_DATA_RUNS_H

#include "data/dataset.h"
#include "table/roles.h"

/* Appends the table's runs to the dataset, with NaN and weight 0 where a value is missing. */
eqf_status eqf_add_runs(eqf_dataset *data, const eqf_table *table, const eqf_roles *roles);

#endif
