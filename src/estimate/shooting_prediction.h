/* Free-run prediction of a PDE from the initial profiles and boundary values that shooting estimates. */
#ifndef EQF_ESTIMATE_SHOOTING_PREDICTION_H
#define EQF_ESTIMATE_SHOOTING_PREDICTION_H

#include "simulate/predictor.h"

typedef struct {
    eqf_prediction *runs; /* [dataset run]; NULL if the problem is to be taken directly from the data */
    bool is_noise_like;   /* the residuals of the estimate pass the test of `fit` */
} eqf_shooting_prediction;

/* Whether the data lack the initial condition of the predictor's PDE: a field is hidden, or its time order is above
 * two, or, if `includes_few_sensors`, its one space axis has too few positions. */
bool eqf_needs_shooting(const eqf_predictor *predictor, const eqf_dataset *data, bool includes_few_sensors);

/* Simulates each run from one initial profile, with the constants held. A failure is an error only if a field is
 * hidden: otherwise out->runs is NULL, and the caller's own simulation reports the cause. */
eqf_status eqf_predict_by_shooting(eqf_shooting_prediction *out, const eqf_predictor *predictor,
                                   const eqf_dataset *data, eqf_arena *arena);

#endif
