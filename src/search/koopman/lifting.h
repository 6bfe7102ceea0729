/* Shared by the main, dual and PDE variants: from lifted snapshot pairs to time derivatives, and then to candidates. */
#ifndef EQF_SEARCH_KOOPMAN_LIFTING_H
#define EQF_SEARCH_KOOPMAN_LIFTING_H

#include "search/method.h"
#include "search/koopman/observable_basis.h"
#include "search/koopman/matrix_logarithm.h"
#include "search/koopman/snapshot_pairs.h"

/* Observables as [function][row], with rows ordered by pair. The first functions are the state fields, each divided by
 * its stddev and optionally centered. */
typedef struct {
    const char *variant;
    eqf_snapshot_pairs pairs;
    eqf_matrix initial_values, final_values;
    double ridge;                /* regularization toward the identity, relative to the largest singular value */
    eqf_dictionary regressors;   /* the dictionary, then each equation's known part */
    eqf_matrix regressor_values; /* the regressors evaluated at the same rows */
} eqf_lift;

typedef struct {
    eqf_matrix time_derivatives; /* [equation][row], in the units of the data */
    eqf_matrix_logarithm logarithm;
    double imaginary_fraction; /* relative norm of their imaginary part; 0 for a real generator */
} eqf_generator;

/* Fits the Koopman matrix, and applies its logarithm to the fields. */
eqf_status eqf_estimate_generator(eqf_generator *out, const eqf_lift *lift, const eqf_search_task *task,
                                  eqf_arena *arena);

/* Stores the eigenvalues in task->model, with a note if they are aliased. */
eqf_status eqf_report_generator(const eqf_search_task *task, const eqf_lift *lift, const eqf_generator *generator);

/* Sets the regressors and, for an ODE, at most max_pairs pairs and regressor_values. Returns EQF_BAD_CALL unless every
 * equation has order 1. */
eqf_status eqf_initialize_lift(eqf_lift *out, const eqf_search_task *task, const eqf_dictionary *dictionary,
                               size_t max_pairs, eqf_arena *arena);

/* Submits sparse regressions of time_derivatives to the model selector, then runs its local search. */
eqf_status eqf_propose_from_derivatives(const eqf_search_task *task, const char *method, const eqf_lift *lift,
                                        eqf_matrix time_derivatives);

/* Completes an initialized lift as lift number lift_index; leaves `variant` NULL if the data is insufficient. */
typedef eqf_status (*eqf_lift_builder)(eqf_lift *lift, const eqf_search_task *task, size_t lift_index,
                                       eqf_arena *arena);

/* Whether the best candidate is identified and has few terms. Overestimated noise makes a large model unreliable. */
bool eqf_has_conclusive_model(const eqf_search_task *task);

/* Evaluates lifts in order until eqf_has_conclusive_model, and reports the one that gave the best candidate. */
eqf_status eqf_evaluate_lifts(const eqf_search_task *task, const char *method, eqf_lift_builder build_lift,
                              const eqf_lift *initial_lift, size_t lift_count);

/* eqf_evaluate_at_pairs for the terms of a dictionary. */
eqf_status eqf_evaluate_terms_at_pairs(eqf_matrix *out, const eqf_snapshot_pairs *pairs, bool at_end,
                                       const eqf_dictionary *terms, eqf_arena *arena);

/* ODEs only: regresses the best candidate's right-hand side plus its defect over each pair, and submits the result.
 * Replaces the local search when the dictionary is too large for it. */
eqf_status eqf_propose_from_defects(const eqf_search_task *task, const char *method, const eqf_lift *lift);

/* The PDE variant of the main method. */
eqf_status eqf_run_functional_lifting(const eqf_search_task *task, const eqf_lift *initial_lift);

#endif
