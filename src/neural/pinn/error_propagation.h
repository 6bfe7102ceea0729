/* Error propagation. Small residuals do not imply a small error if the equations amplify them, so a perturbation that
 * represents the error is propagated through each window's linearized problem. */
#ifndef EQF_NEURAL_PINN_ERROR_PROPAGATION_H
#define EQF_NEURAL_PINN_ERROR_PROPAGATION_H

#include "neural/collocation_training.h"

typedef struct {
    double *perturbed_parameters; /* the window's parameters after a small step along the perturbation */
    double error;                 /* at the window's end, relative to the fields' scales */
    double growth;                /* amplification factor over the window */
} eqf_error_propagation;

/* `trainer` has just finished and initial_set is its initial-condition set; this call invalidates both. `previous` is
 * the previous window, or NULL, and `inherited` is its result. */
eqf_status eqf_propagate_error(eqf_error_propagation *out, eqf_collocation_trainer *trainer,
                               eqf_collocation_set *initial_set, eqf_ansatz *previous, eqf_error_propagation inherited,
                               eqf_arena *arena);

#endif
