/* Stabilization of a trained network on a grid. Training sees small patches over short times, so it can leave a
 * negative diffusivity at some states, which ruins a long rollout. */
#ifndef EQF_NEURAL_ARTIFICIAL_DIFFUSION_H
#define EQF_NEURAL_ARTIFICIAL_DIFFUSION_H

#include "data/spline_smoother.h"
#include "neural/model_type.h"

/* Serializes `network` with `diffusion` times each field's second derivatives added to its time derivative, all of
 * them relative to their root mean squares in the training data. */
typedef eqf_status eqf_diffusive_serializer(json_t **out, const void *network, double diffusion, eqf_arena *arena);

/* Sets out->body. The diffusion is 0 unless the rollout over the longest run diverges and diffusion lowers its
 * error, which adds a note. Costs one such rollout, and several more if it diverges. `smoother` is of request->data. */
eqf_status eqf_save_stabilized_network(eqf_training_result *out, const eqf_training_request *request,
                                       eqf_spline_smoother *smoother, eqf_diffusive_serializer *serialize,
                                       const void *network, eqf_arena *arena);

#endif
