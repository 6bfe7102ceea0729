/* Estimates, scores and archives the state-space models that a search proposes. */
#ifndef EQF_SELECTION_PROPOSAL_H
#define EQF_SELECTION_PROPOSAL_H

#include "selection/archive.h"

typedef struct {
    /* From eqf_create_proposal_form, in the measured fields without offsets. The values of its named constants are
     * initial guesses. Its notes, details and failed conditions are reported if it becomes the answer. */
    eqf_model *form;
    const char *method;
    bool needs_multistart; /* the guesses are missing or poor */
    /* Optional: a finished estimate of the form on all the data, which is then not refitted. It must live as long as
     * the archive, as it does in form->arena. */
    eqf_system_estimate *estimate;
    const eqf_shooting_estimate *warm_start; /* optional, with space axes: that of a similar form */
} eqf_proposal;

/* An empty model that the archive owns. */
eqf_status eqf_create_proposal_form(eqf_model **out, const eqf_archive *archive);

/* The same, as a copy of `form`, which the archive must own too. */
eqf_status eqf_copy_proposal_form(eqf_model **out, const eqf_model *form, const eqf_archive *archive);

/* Adds a free constant with an initial guess, or NaN. The answer has its value in place of its name. */
eqf_status eqf_add_free_constant(const eqf_expr **symbol, eqf_model *form, double guess);

/* Splits a summand of `form` into the value of its constant factors and the product of the others, which it returns. */
const eqf_expr *eqf_split_constant_factors(double *value, const eqf_expr *summand, const eqf_model *form,
                                           eqf_arena *arena);

/* Whether a right-hand side calls sign, other than for a step in time. */
bool eqf_has_switch(const eqf_model *form);

/* Fills an empty form with the equations of a selector's candidate, each coefficient as a free constant. */
eqf_status eqf_convert_candidate_to_form(eqf_model *form, const eqf_model_selector *selector,
                                         const eqf_candidate *candidate);

/* Pairs a form with the data, and lists the initial guesses of its constants. form->arena owns the results. */
eqf_status eqf_bind_form(const eqf_observation_model **out, double **guesses, eqf_model *form, const eqf_dataset *data);

/* Sets the form's constants to `values`, which are in the order of the system's parameters. */
eqf_status eqf_store_estimated_values(eqf_model *form, const eqf_state_space_model *system, const double *values);

/* Fits `count` proposals in parallel. If `out` is not NULL, it receives their entries. A fit that fails is not an
 * error: its score is infinite. */
eqf_status eqf_propose_models(eqf_archive_entry *out, eqf_archive *archive, const eqf_proposal *proposals,
                              size_t count);

static inline eqf_status eqf_propose_model(eqf_archive_entry *out, eqf_archive *archive, const eqf_proposal *proposal)
{
    return eqf_propose_models(out, archive, proposal, 1);
}

#endif
