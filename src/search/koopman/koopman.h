/* Koopman lifting (Mauroy and Goncalves): estimates right-hand sides from snapshot pairs without time differencing. */
#ifndef EQF_SEARCH_KOOPMAN_KOOPMAN_H
#define EQF_SEARCH_KOOPMAN_KOOPMAN_H

#include "search/method.h"

/* The main method's observables are monomials, or for a PDE integrals of the dictionary terms. The dual method's are
 * Gaussian RBFs centered on the samples, so their count depends on the pair count and not on the state dimension. */
extern const eqf_search_ops eqf_koopman, eqf_koopman_dual;

/* Whether the state dimension is so high that the dual method is faster than the default search, and covers more terms.
 */
bool eqf_is_dual_method_preferred(const eqf_search_task *task);

/* Sets `*out` to `data`, or to a view with a lower noise.sigma if the one-step prediction error bounds it. */
eqf_status eqf_compute_noise_bound(const eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena);

#endif
