/* Structure searches beyond the fixed dictionary. docs/growers.md describes them. */
#ifndef EQF_SEARCH_GROWTH_METHODS_H
#define EQF_SEARCH_GROWTH_METHODS_H

#include "search/method.h"

extern const eqf_search_ops eqf_polynomial_method, eqf_gmdh_method, eqf_combi_method, eqf_pnn_method, eqf_dpnn_method,
    eqf_sigmoidal_dpnn_method;

/* Whether a run has enough snapshots to distinguish second order, or explicit time, from quadrature error. */
bool eqf_has_enough_snapshots(const eqf_dataset *data);

/* Fails unless options->criterion is NULL or known. */
eqf_status eqf_check_criterion(const eqf_discover_options *options);

/* Sets `is_extended` if the task's plan omits third and fourth spatial derivatives. If so, `extended` is the dictionary
 * with them, and `plan` has the matching derivative orders. */
eqf_status eqf_extend_derivative_orders(bool *is_extended, eqf_dictionary *extended, eqf_selector_config *plan,
                                        const eqf_search_task *task);

#endif
