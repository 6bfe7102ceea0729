/* The Newton linear solver of a Galerkin system. */
#ifndef EQF_NEURAL_RANDOM_FEATURES_NEWTON_SOLVER_H
#define EQF_NEURAL_RANDOM_FEATURES_NEWTON_SOLVER_H

#include "neural/random_features/galerkin.h"

/* Sets system->field.linear_solver. */
eqf_status eqf_add_galerkin_newton_solver(eqf_galerkin_system *system, eqf_arena *arena);

#endif
