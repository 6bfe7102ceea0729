/* Onsets: a record often starts before the experiment does, while the system is still held at rest. It may also end at
 * rest. */
#ifndef EQF_DATA_ONSETS_H
#define EQF_DATA_ONSETS_H

#include "data/change_points.h"

/* Sets *out to a copy of `data` in which each run that has an onset starts there, or to `data` if none has one. Appends
 * the onsets, whose sample indices refer to *out. A driven system has none, since its inputs explain the rest. */
eqf_status eqf_crop_to_onsets(const eqf_dataset **out, eqf_change_points *onsets, const eqf_dataset *data,
                              eqf_arena *arena);

/* The first sample from which every field is at rest until the run ends, or run->size if that rest is short. */
size_t eqf_find_final_rest(const eqf_dataset *data, const eqf_run *run);

#endif
