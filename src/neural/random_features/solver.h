/* A neural solver whose hidden layer is random and fixed, and whose output weights an ODE integrator advances. */
#ifndef EQF_NEURAL_RANDOM_FEATURES_SOLVER_H
#define EQF_NEURAL_RANDOM_FEATURES_SOLVER_H

#include "simulate/predictor.h"

/* `dynamics` must outlive the predictor. */
eqf_status eqf_create_random_feature_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics,
                                               eqf_arena *arena);

#endif
