/* Trains a spatial network on the smoothed time derivatives, and then on rollouts through the integrator. */
#ifndef EQF_NEURAL_SPATIAL_TRAINING_H
#define EQF_NEURAL_SPATIAL_TRAINING_H

#include "neural/spatial/network.h"

eqf_status eqf_train_spatial_network(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena);

#endif
