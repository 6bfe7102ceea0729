/* Simulation of a sequence model over one segment, without feedback from measurements. */
#ifndef EQF_NEURAL_SEQUENCE_FREE_RUN_H
#define EQF_NEURAL_SEQUENCE_FREE_RUN_H

#include "neural/sequence/time_grid.h"

/* A batch of paths. Row k holds [state][path] or [field][path] at node k. A path that diverges is not finite. */
typedef struct {
    const eqf_sequence_model *model;
    const eqf_time_grid *grid;
    eqf_matrix states, observations;
} eqf_free_run;

/* `initial_states` is [state][path]. `generator` draws the process noise, or is NULL to follow the drift. */
eqf_status eqf_simulate_paths(eqf_free_run *out, const eqf_sequence_model *model, const eqf_time_grid *grid,
                              eqf_matrix initial_states, gsl_rng *generator, eqf_arena *arena);

/* The first-order response of a single path's observations, as [node * field_count + field][direction], to changes of
 * the initial state, [state][direction], and of the dynamics' parameters, [parameter][direction] or NULL data. */
eqf_status eqf_compute_linear_response(eqf_matrix out, const eqf_free_run *path, eqf_matrix initial_changes,
                                       eqf_matrix parameter_changes);

#endif
