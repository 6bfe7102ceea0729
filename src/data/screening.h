/* Detection of measured columns that are not states: constants, pure noise, and finite differences of another column.
 */
#ifndef EQF_DATA_SCREENING_H
#define EQF_DATA_SCREENING_H

#include "data/dataset.h"

/* Removes, with a note each, the states that are pure noise or a finite difference of another field. A field that is
 * noise around a different level in each run is replaced by those levels. Missing values must still be NaN. */
eqf_status eqf_remove_redundant_fields(eqf_dataset *data);

/* Makes the fields that are constant within each run inputs, unless no state would remain. */
eqf_status eqf_mark_constant_fields(eqf_dataset *data);

#endif
