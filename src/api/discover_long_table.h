/* Discovery for an ODE with so many samples that the search's memory would be many times that of the table. */
#ifndef EQF_API_DISCOVER_LONG_TABLE_H
#define EQF_API_DISCOVER_LONG_TABLE_H

#include "data/dataset.h"
#include "model/model.h"

#include <eqfind/discover.h>

bool eqf_is_long_table(const eqf_dataset *data);

/* Partitions the samples into blocks that each span the table. Searches the first, fits its answer to the others, and
 * pools the estimates. Time is linear in the sample count, and memory beyond the table is bounded. */
eqf_status eqf_discover_long_table(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options);

#endif
