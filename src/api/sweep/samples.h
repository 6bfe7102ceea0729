/* Datasets of a trial. The arena owns each result. */
#ifndef EQF_API_SWEEP_SAMPLES_H
#define EQF_API_SWEEP_SAMPLES_H

#include "data/dataset.h"
#include "api/sweep/plan.h"

/* Simulates the system with `seed`, or reads its measured data. `timeout` is in seconds; 0 disables it. */
eqf_status eqf_create_system_dataset(const eqf_dataset **out, const eqf_sweep_system *system, int seed, double timeout,
                                     eqf_arena *arena);

/* Applies the trial's noise and sampling. For a given seed, all noise levels scale the same random draws. */
eqf_status eqf_create_trial_dataset(const eqf_dataset **out, const eqf_dataset *original, const eqf_trial *trial,
                                    eqf_arena *arena);

#endif
