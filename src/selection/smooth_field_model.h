/* The null model of a steady field: its modes are independent, and each is either noise or has a variance of its own.
 * It describes any smooth field, at a cost for each mode above the noise. */
#ifndef EQF_SELECTION_SMOOTH_FIELD_MODEL_H
#define EQF_SELECTION_SMOOTH_FIELD_MODEL_H

#include "selection/model_selector.h"

/* Twice the log odds of `candidate` against that model. The candidate's residual rows get the same mixture, so it
 * gains only as far as it removes modes from the data. The null model's rows are those of u_xxyy, which leave most of a
 * smooth field uncharged. Against a short equation that leaves only noise, they are those of its leading term. */
eqf_status eqf_compare_with_smooth_field(double *score_difference, const eqf_model_selector *selector,
                                         const eqf_candidate *candidate);

#endif
