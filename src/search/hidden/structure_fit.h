/* A structure as a model, and its local fit on the structure's subset. */
#ifndef EQF_SEARCH_HIDDEN_STRUCTURE_FIT_H
#define EQF_SEARCH_HIDDEN_STRUCTURE_FIT_H

#include "estimate/system_estimate.h"
#include "search/hidden/structure.h"

typedef struct {
    eqf_structure structure;
    eqf_model *form; /* it owns everything below */
    eqf_system_estimate estimate;
    double **storage; /* [parameter of the system]: where the structure holds its value */
} eqf_structure_fit;

/* Fills the empty fit->form from fit->structure, and sets the estimate to the structure's values. */
eqf_status eqf_prepare_structure_fit(eqf_structure_fit *fit);

/* Prepares the fit, runs `stage` to within `tolerance` of the deviance, and updates the structure. A numerical failure
 * leaves the deviance infinite, and is not an error. */
eqf_status eqf_fit_structure(eqf_structure_fit *fit, eqf_fit_stage stage, size_t max_iterations, double tolerance);

/* Copies the values of the estimate, and the ranges of its trace if it has one, into the structure. */
void eqf_update_structure(eqf_structure_fit *fit, const double *values);

#endif
