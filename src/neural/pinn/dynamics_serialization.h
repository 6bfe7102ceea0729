/* Construction and serialization of the fields and equations of a direct-solution or hidden-physics model. */
#ifndef EQF_NEURAL_PINN_DYNAMICS_SERIALIZATION_H
#define EQF_NEURAL_PINN_DYNAMICS_SERIALIZATION_H

#include "neural/pinn/equations.h"

/* The data's fields without equations, each of first order, followed by the inputs if with_inputs. */
eqf_status eqf_create_empty_dynamics(eqf_state_space_model *out, const eqf_dataset *data, bool with_inputs,
                                     eqf_arena *arena);

/* A new body with the keys "axes" and "fields", which the arena owns. */
eqf_status eqf_serialize_dynamics(json_t **out, const eqf_state_space_model *system, eqf_arena *arena);
eqf_status eqf_deserialize_dynamics(eqf_state_space_model *out, const json_t *body, eqf_arena *arena);

#endif
