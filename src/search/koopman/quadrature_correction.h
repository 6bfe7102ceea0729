/* Time-quadrature correction for a coarsely sampled PDE. The weak form integrates the polynomial that interpolates the
 * snapshots, and its error produces many small false terms. That error is nearly equal for all solutions close to the
 * data, so it is computed on a simulation and subtracted. */
#ifndef EQF_SEARCH_KOOPMAN_QUADRATURE_CORRECTION_H
#define EQF_SEARCH_KOOPMAN_QUADRATURE_CORRECTION_H

#include "search/method.h"

bool eqf_has_few_snapshots(const eqf_dataset *data);

/* Sets `*out` to a view of `data` whose runs carry simulations of the best candidate. It is `data` itself if a
 * simulation fails or deviates from the snapshots, or if the simulations in `data` have converged. */
eqf_status eqf_simulate_quadrature_correction(const eqf_dataset **out, const eqf_dataset *data,
                                              const eqf_search_task *task);

#endif
