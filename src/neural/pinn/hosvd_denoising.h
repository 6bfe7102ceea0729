/* Denoising before training, which uses only a few thousand points at a time. A spline removes only high frequencies,
 * even if tuned by cross-validation; the low-rank projection also removes noise inside the spline's band. */
#ifndef EQF_NEURAL_PINN_HOSVD_DENOISING_H
#define EQF_NEURAL_PINN_HOSVD_DENOISING_H

#include "data/spline_smoother.h"

/* Fits a smoother. With several space axes, the data are first projected on each axis's singular vectors above the
 * noise level (truncated higher-order SVD). noise_fraction receives the fraction of the noise variance that remains. */
eqf_status eqf_create_denoised_smoother(eqf_spline_smoother **out, double *noise_fraction, const eqf_dataset *data,
                                        eqf_arena *arena);

#endif
