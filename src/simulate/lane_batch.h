/* Several nearby solutions of one semidiscretization, advanced together in SIMD lanes. */
#ifndef EQF_SIMULATE_LANE_BATCH_H
#define EQF_SIMULATE_LANE_BATCH_H

#include "simulate/semidiscretization.h"

/* Every array of `scheme` is that of `scalar` with the lane as a further, innermost index. */
typedef struct {
    eqf_semidiscretization scheme;  /* first, so that the batch is also the context of its vector field */
    eqf_semidiscretization *scalar; /* its Newton matrix at lane 0 serves all lanes */
    eqf_problem problem;
    double **parameters; /* [parameter][point][lane] */
    double *lane_values, *lane_scale;
} eqf_lane_batch;

/* `resolution` is that of `scalar`, whose problem must have neither formulas nor boundaries other than measured ones.
 * `out` holds pointers to itself, so it must not be moved. */
eqf_status eqf_create_lane_batch(eqf_lane_batch *out, eqf_semidiscretization *scalar, const eqf_resolution *resolution,
                                 eqf_arena *arena);

/* Copies the scalar scheme's parameters and measured boundary layers into a lane, and `scalar_state` into that lane of
 * `state`. */
void eqf_load_batch_lane(eqf_lane_batch *batch, double *state, const double *scalar_state, size_t lane);

/* Copies one lane of `count` entries. */
void eqf_extract_lane(double *out, const double *values, size_t count, size_t lane);

#endif
