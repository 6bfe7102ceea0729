/* The one-line description of a dataset. */
#ifndef EQF_DATA_SUMMARY_H
#define EQF_DATA_SUMMARY_H

#include "data/dataset.h"

/* Lists the fields, axes, runs and noise level. The dataset owns the result. */
const char *eqf_format_dataset_summary(eqf_dataset *data);

#endif
