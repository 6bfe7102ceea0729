/* Result cache in a sweep's output directory: one file per finished trial, named by the digest of its inputs. */
#ifndef EQF_API_SWEEP_STORE_H
#define EQF_API_SWEEP_STORE_H

#include "api/sweep/plan.h"

typedef enum {
    EQF_TRIAL_PENDING,
    EQF_TRIAL_DONE,
    EQF_TRIAL_FAILED,
    EQF_TRIAL_TIMED_OUT,
    EQF_TRIAL_CRASHED
} eqf_trial_status;

/* An unknown metric is NaN. */
typedef struct {
    eqf_trial_status status;
    double is_recovered; /* 1 or 0 */
    double coefficient_error, prediction_error, interpolation_error, size, seconds;
    double test_run_error, coverage, crps;     /* as in a comparison */
    const char *verdict, *equations, *message; /* each may be NULL */
    json_t *model;                             /* stored, but not loaded */
} eqf_trial_result;

eqf_trial_result eqf_create_trial_result(eqf_trial_status status, const char *message);
const char *eqf_get_trial_status_name(eqf_trial_status status);

/* Creates the directory if needed, and removes merged files that describe a different set of trials. */
eqf_status eqf_open_store(const eqf_sweep *sweep, const char *output_directory);

eqf_status eqf_store_trial_result(const eqf_trial_result *result, const eqf_sweep *sweep, const eqf_trial *trial,
                                  const char *output_directory);
/* The status is EQF_TRIAL_PENDING unless the directory contains a valid, up-to-date result. */
eqf_status eqf_load_trial_result(eqf_trial_result *out, const eqf_sweep *sweep, const eqf_trial *trial,
                                 const char *output_directory, eqf_arena *arena);

/* The files that a merge writes. */
typedef enum { EQF_RESULTS_CSV, EQF_SUMMARY_CSV, EQF_REPORT_HTML, EQF_PLOTS_DIRECTORY } eqf_merged_file;
const char *eqf_get_merged_path(const char *output_directory, eqf_merged_file file, eqf_arena *arena);

#endif
