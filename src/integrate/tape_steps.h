/* Steps of explicit methods on a tape, for reverse mode through the integrator. */
#ifndef EQF_INTEGRATE_TAPE_STEPS_H
#define EQF_INTEGRATE_TAPE_STEPS_H

#include "autodiff/tensor_operations.h"
#include "integrate/runge_kutta.h"

/* A right-hand side with the shape of `state`, at the given fraction of the current step. */
typedef eqf_tensor *eqf_tensor_field(eqf_tensor *state, double step_fraction, const void *context);

/* One step of an explicit Runge-Kutta method. `step_sizes` is broadcast: 1 x 1, or one size for each column. */
eqf_tensor *eqf_record_runge_kutta_step(eqf_tensor *state, eqf_tensor *step_sizes, const eqf_integrator_ops *method,
                                        eqf_tensor_field *field, const void *context);

/* One Euler-Maruyama step of dx = drift dt + diffusion dW, with one Wiener process for each element of `state`, drawn
 * from the tape's generator. `step_sizes` is a constant. */
eqf_tensor *eqf_record_euler_maruyama_step(eqf_tensor *state, eqf_tensor *step_sizes, eqf_tensor *drift,
                                           eqf_tensor *diffusion);

#endif
