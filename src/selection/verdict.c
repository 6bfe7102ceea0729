#include "selection/verdict.h"

eqf_verdict eqf_decide_verdict(unsigned failed_conditions)
{
    if (failed_conditions & (EQF_NOT_PREDICTIVE | EQF_NOT_SIMULABLE))
        return EQF_NONE;
    if (failed_conditions & (EQF_RESIDUAL_ABOVE_NOISE | EQF_SIMULATION_ABOVE_NOISE))
        return EQF_APPROXIMATE;
    return failed_conditions ? EQF_AMBIGUOUS : EQF_IDENTIFIED;
}

void eqf_record_failed_conditions(eqf_model *model, unsigned failed_conditions, const char *reason)
{
    model->failed_conditions |= failed_conditions;
    model->verdict = eqf_decide_verdict(model->failed_conditions);
    if (eqf_decide_verdict(failed_conditions) == model->verdict)
        model->reason = reason;
}
