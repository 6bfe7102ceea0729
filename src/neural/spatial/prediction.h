/* A saved spatial network as a predictor, with adaptive time steps. */
#ifndef EQF_NEURAL_SPATIAL_PREDICTION_H
#define EQF_NEURAL_SPATIAL_PREDICTION_H

#include "neural/spatial/network.h"
#include "simulate/predictor.h"

eqf_status eqf_create_spatial_predictor(eqf_predictor *out, const eqf_neural_model_type *model_type, const json_t *body,
                                        eqf_arena *arena);

#endif
