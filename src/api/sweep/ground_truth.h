/* Comparison of a discovered model with the ground truth. */
#ifndef EQF_API_SWEEP_GROUND_TRUTH_H
#define EQF_API_SWEEP_GROUND_TRUTH_H

#include "model/model.h"

/* Maximum relative coefficient error. NaN unless both models have the same equations and terms, with every
 * coefficient within 50% of its true value. `found` may also contain equations implied by `truth`. */
eqf_status eqf_compute_coefficient_error(double *out, const eqf_model *found, const eqf_model *truth,
                                         const eqf_variables *variables);

#endif
