/* Chooses how a discovery reads its data: which flagged samples are outliers, and where the runs are discontinuous. */
#ifndef EQF_API_DATA_REVISION_H
#define EQF_API_DATA_REVISION_H

#include "api/discovery.h"
#include "data/wrapping.h"

typedef struct {
    eqf_discovery *discovery;
    const eqf_dataset *data;     /* cropped and unwrapped, but not split */
    eqf_wrap_range *wrap_ranges; /* [field] */
    eqf_change_points points;
    bool has_interpolation; /* the fits have decided whether the inputs that step are held */
} eqf_data_revision;

/* Starts a discovery on `data` and on each revision of it that the fit calls for, and returns the one that fits best.
 */
eqf_status eqf_start_on_best_revision(eqf_data_revision *out, const eqf_dataset *data,
                                      const eqf_discover_options *options, eqf_arena *arena);

/* Adds the change points, and the interpolation of the inputs, to the answer of revision->discovery. */
eqf_status eqf_store_revision(eqf_model *model, const eqf_data_revision *revision);

#endif
