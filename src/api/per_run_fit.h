/* Per-run parameter estimates for a common model structure. */
#ifndef EQF_API_PER_RUN_FIT_H
#define EQF_API_PER_RUN_FIT_H

#include "selection/model_selector.h"

/* Fits the pooled structure to a dataset of one run. A failure other than EQF_NO_MEMORY only omits that run. */
typedef eqf_status eqf_run_fitter(eqf_model *out, const eqf_dataset *run_data, const void *context);

/* Refits each run if the verdict of the pooled `model` is EQF_APPROXIMATE or `per_run` is set. Heterogeneous runs add a
 * note and per-run results, and cap the verdict at EQF_APPROXIMATE. With `per_run`, the results are always listed. */
eqf_status eqf_compare_runs(eqf_model *model, const eqf_dataset *data, eqf_run_fitter *fit_run, const void *context,
                            bool per_run);

/* The same for a candidate of a selector. With `per_run`, each run may also have an intercept. */
eqf_status eqf_compare_selected_runs(eqf_model *model, const eqf_model_selector *selector,
                                     const eqf_candidate *candidate, bool per_run);

#endif
