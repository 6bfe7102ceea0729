/* Dataset requirements of time-steppers. Each check fails with EQF_BAD_INPUT and the reason. */
#ifndef EQF_NEURAL_STEPPERS_REQUIREMENTS_H
#define EQF_NEURAL_STEPPERS_REQUIREMENTS_H

#include "neural/steppers/stepper.h"

/* No space axis. */
eqf_status eqf_require_ode(const eqf_dataset *data);
/* No space axis, and every time an integer number of steps from the initial time. */
eqf_status eqf_require_uniform_times(const eqf_dataset *data);
/* No space axis, and an even number of states. */
eqf_status eqf_require_state_pairs(const eqf_dataset *data);
/* As above, with one state of each pair the time derivative of the other. */
eqf_status eqf_require_velocities(const eqf_dataset *data);

/* Whether some input changes within a run; if none does, the inputs are parameters. */
bool eqf_has_varying_inputs(const eqf_dataset *data);

/* Nominal sampling interval; fails if no run has two snapshots. `is_uniform` may be NULL. */
eqf_status eqf_estimate_sampling_interval(double *out, bool *is_uniform, const eqf_dataset *data);

/* Pairs each position with the state most correlated with its time derivative. State indices exclude inputs.
 * `min_cosine` receives the lowest cosine similarity of any pair. */
eqf_status eqf_pair_states(eqf_conjugate_pair *out, double *min_cosine, const eqf_dataset *data);

#endif
