/* Scores a discovered model by simulating it on a bounded part of its data. */
#ifndef EQF_API_SIMULATION_CHECK_H
#define EQF_API_SIMULATION_CHECK_H

#include "data/dataset.h"
#include "model/model.h"

typedef struct {
    double error;          /* estimates that of eqf_validate; infinite after a failure, NaN if it was not simulated */
    double standard_error; /* of error^2, from its scatter between intervals of lead time */
    double horizon;        /* the duration of a segment; infinite for whole runs */
    double noise;          /* the part of `error` that the measurement noise causes */
    uint64_t operation_count;
    bool is_within_noise;
    const char *failure; /* why the model is ill-posed or its solution fails; else NULL */
} eqf_simulation_score;

/* With a `reference`, the score is over the same segments, so that the two are comparable. A model that the simulator
 * does not support, or a time or operation limit, gives an error of NaN. `arena` owns the failure message. */
eqf_status eqf_score_by_simulation(eqf_simulation_score *out, const eqf_model *model, const eqf_dataset *data,
                                   const eqf_simulation_score *reference, eqf_arena *arena);

/* Stores "simulation_error" and records the conditions of the verdict that the score fails. */
eqf_status eqf_record_simulation_score(eqf_model *model, const eqf_simulation_score *score);

#endif
