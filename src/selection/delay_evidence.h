/* A delay equation is conditional on the beginning of each run, which its rivals must predict. These parts of the score
 * keep it from winning by that alone. */
#ifndef EQF_SELECTION_DELAY_EVIDENCE_H
#define EQF_SELECTION_DELAY_EVIDENCE_H

#include "estimate/system_estimate.h"

/* Makes the score infinite unless a delayed term is significant. `hessian` is that of the shared parameters. */
eqf_status eqf_reject_insignificant_delay(double *score, const eqf_system_estimate *e, eqf_matrix hessian);

/* Charges for the measurements of `column` before the first range of each run, whose standard deviation is `noise`. A
 * rival needs terms for them only as far as they hold the signal, so the charge is weighted by their fraction of it.
 * A linear equation without inputs pays in full: it has no attractor, so the history supplies each mode's amplitude. */
eqf_status eqf_add_history_penalty(double *score, const eqf_system_estimate *e, size_t column, double noise);

/* Records that the form is not unique if the history holds most of the signal. */
void eqf_check_delay_history(eqf_model *model, const eqf_system_estimate *e);

#endif
