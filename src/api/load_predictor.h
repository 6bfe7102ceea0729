/* Creates a predictor from a MODEL argument and a solver name. */
#ifndef EQF_API_LOAD_PREDICTOR_H
#define EQF_API_LOAD_PREDICTOR_H

#include "model/model.h"
#include "simulate/predictor.h"

#include <eqfind/simulate.h>

typedef struct {
    eqf_predictor predictor;
    const eqf_model *model;                   /* with the options' constants; NULL for a saved network */
    const eqf_state_space_model *node_system; /* the equations of one node if they are solved on a graph, else NULL */
} eqf_loaded_model;

/* `data` may be NULL. `setup` is NULL, or holds the keys of docs/simulation.md set by options; missing keys are added
 * from the model file. `arena` owns the result. */
eqf_status eqf_load_predictor(eqf_loaded_model *out, const eqf_solve_options *options, const eqf_dataset *data,
                              json_t *setup, eqf_arena *arena);

/* Solves equations with neighbor sums, or a graph network, on `graph`. They fail without one. */
eqf_status eqf_couple_predictor(eqf_loaded_model *loaded, const eqf_graph *graph, eqf_arena *arena);

static inline eqf_solver_options eqf_get_solver_options(const eqf_solve_options *options)
{
    return (eqf_solver_options){options->seed, options->tolerance, options->time_limit, .progress = &options->progress};
}

#endif
