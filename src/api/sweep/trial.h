/* Execution of one trial. */
#ifndef EQF_API_SWEEP_TRIAL_H
#define EQF_API_SWEEP_TRIAL_H

#include "api/sweep/store.h"

/* Returns the method's failure as an error. A failed prediction only sets out->message. */
eqf_status eqf_run_trial(eqf_trial_result *out, const eqf_trial *trial, const eqf_dataset *original,
                         eqf_prediction_mode prediction, eqf_arena *arena);

#endif
