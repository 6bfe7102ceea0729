/* Subsets of a dataset, selected by whole snapshots. */
#ifndef EQF_NEURAL_VALIDATION_SPLIT_H
#define EQF_NEURAL_VALIDATION_SPLIT_H

#include "data/dataset.h"

typedef bool eqf_snapshot_filter(const void *context, size_t run, size_t time_index);

/* Copies the snapshots that `filter` accepts. Preserves all runs, even empty ones, and the fields' ranges and noise.
 * The copy shares names and axes with `data`; the arena releases it. */
eqf_status eqf_filter_snapshots(eqf_dataset **out, const eqf_dataset *data, eqf_snapshot_filter *filter,
                                const void *context, eqf_arena *arena);

/* Whether a snapshot is held out for early stopping. A run's first snapshot never is. */
bool eqf_is_validation_snapshot(const eqf_dataset *data, size_t run, size_t time_index);

#endif
