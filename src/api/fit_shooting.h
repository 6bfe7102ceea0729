/* `fit` for a PDE by shooting through the method of lines. */
#ifndef EQF_API_FIT_SHOOTING_H
#define EQF_API_FIT_SHOOTING_H

#include "selection/archive.h"

#include <eqfind/fit.h>

/* Fits a system from eqf_create_fit_system, and compares its runs. Overwrites its parameters' values. */
eqf_status eqf_fit_by_shooting(eqf_model *model, eqf_state_space_model *system, const eqf_model *form,
                               const eqf_dataset *data, const eqf_fit_options *options);

/* eqf_compare_runs for an answer of `discover` that is estimated by shooting. */
eqf_status eqf_compare_shooting_runs(eqf_model *model, const eqf_archive_entry *entry, bool per_run);

#endif
