/* Splits the runs of a large dataset into parts for parallel loops. The parts do not depend on the thread count. */
#ifndef EQF_DATA_RUN_PARTITION_H
#define EQF_DATA_RUN_PARTITION_H

#include "data/dataset.h"

enum { EQF_MAX_RUN_PARTS = 8 };

/* Part k has the runs from first_runs[k] to first_runs[k + 1]. Samples are numbered across the runs. */
typedef struct {
    size_t count, first_runs[EQF_MAX_RUN_PARTS + 1], first_samples[EQF_MAX_RUN_PARTS + 1];
} eqf_run_partition;

/* The parts have about equal sample counts. A small dataset is one part. */
eqf_run_partition eqf_partition_runs(const eqf_dataset *data);

/* Calls `task` for each run, with the parts in parallel. The arena that a task receives is then merged into `arena`. */
eqf_status eqf_process_runs(const eqf_dataset *data, eqf_status (*task)(void *context, size_t run, eqf_arena *arena),
                            void *context, eqf_arena *arena);

#endif
