/* Maximum-likelihood estimates of a sequence model's noise, at the smoother's linearization. Both functions update
 * model->parameters and the gains, and write the deviance. */
#ifndef EQF_NEURAL_SEQUENCE_NOISE_ESTIMATION_H
#define EQF_NEURAL_SEQUENCE_NOISE_ESTIMATION_H

#include "neural/sequence/kalman_smoother.h"

/* Fixed-point iterations on the level of each process noise and measurement noise, and on the initial states.
 * `min_noise` bounds each field's measurement noise, as does then a fraction of the model's error; NULL frees it.
 * `momenta` is [state + field], initially 0, and carries each level's over-relaxation from call to call. */
eqf_status eqf_update_noise_levels(double *deviance, eqf_kalman_smoother *smoother, double *momenta,
                                   const double *min_noise, size_t iteration_count);

/* L-BFGS on those levels and the diffusion network. */
eqf_status eqf_fit_diffusion(double *deviance, eqf_kalman_smoother *smoother, size_t iteration_count);

#endif
