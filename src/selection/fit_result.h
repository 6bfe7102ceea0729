/* Writes the result of a state-space fit into a model. */
#ifndef EQF_SELECTION_FIT_RESULT_H
#define EQF_SELECTION_FIT_RESULT_H

#include "estimate/shooting_fit.h"
#include "estimate/system_estimate.h"

typedef struct {
    const eqf_state_space_model *system;
    eqf_model_parameter *parameters; /* [parameter], from eqf_estimate_uncertainty */
    eqf_matrix covariance;
    const double *alternative_values;        /* NULL, or other parameters that fit as well */
    const eqf_interpolation *interpolations; /* [field], or NULL */
    double error, misfit;                    /* as in eqf_system_estimate */
    bool is_noise_like;
    bool is_one_step; /* the error is that of a filter's predictions, and not of a free run */
} eqf_fit_result;

/* Sets the equations, constants, inputs, hidden states, verdict and notes. */
eqf_status eqf_store_fit_result(eqf_model *model, const eqf_fit_result *fit, const eqf_model *form,
                                const eqf_dataset *data);

/* Computes the standard errors, and profiles the poorly determined constants. */
eqf_status eqf_summarize_estimate(eqf_fit_result *out, const eqf_system_estimate *estimate, eqf_arena *arena);

/* The same for a PDE. */
eqf_status eqf_summarize_shooting_estimate(eqf_fit_result *out, eqf_shooting_estimate *estimate, eqf_arena *arena);

/* Records the noise of each output, and the state at the start of each run's fitted range. */
void eqf_store_nuisance_values(eqf_model *model, const eqf_system_estimate *estimate);

#endif
