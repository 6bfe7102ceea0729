/* The verdict, as a pure function of the conditions that a model fails. */
#ifndef EQF_SELECTION_VERDICT_H
#define EQF_SELECTION_VERDICT_H

#include "model/model.h"

/* Bit flags. */
typedef enum {
    EQF_NOT_PREDICTIVE = 1 << 0,         /* no better than a null model */
    EQF_NOT_SIMULABLE = 1 << 1,          /* ill-posed, or its solution blows up */
    EQF_RESIDUAL_ABOVE_NOISE = 1 << 2,   /* also if the constants vary between runs or segments */
    EQF_SIMULATION_ABOVE_NOISE = 1 << 3, /* by more than noise and chaos explain */
    EQF_FORM_NOT_UNIQUE = 1 << 4,        /* another form fits too, or the search could not rule that out */
    EQF_PARAMETERS_NOT_UNIQUE = 1 << 5,
} eqf_failed_condition;

eqf_verdict eqf_decide_verdict(unsigned failed_conditions);

/* Adds to the model's failed conditions and recomputes its verdict. `reason` must outlive the model, and replaces its
 * reason unless an earlier condition is more severe. */
void eqf_record_failed_conditions(eqf_model *model, unsigned failed_conditions, const char *reason);

#define EQF_NO_EQUATION_REASON "no equation predicts the data better than having no law."

#endif
