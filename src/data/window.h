/* Selection of subranges of a dataset. */
#ifndef EQF_DATA_WINDOW_H
#define EQF_DATA_WINDOW_H

#include "data/dataset.h"

/* Index of the axis with this letter or column name, or axis_count if there is none. */
size_t eqf_find_axis(const eqf_dataset *data, const char *name);

/* A copy of the indices first..end - 1 along one axis of a run. */
eqf_status eqf_crop_run(eqf_run *out, const eqf_dataset *data, eqf_run run, size_t axis, size_t first, size_t end,
                        eqf_arena *arena);

/* Keeps the samples inside a window such as "t=0:5,x=1:,run=1:6". Runs outside it are dropped. */
eqf_status eqf_apply_window(eqf_dataset *data, const char *window);

#endif
