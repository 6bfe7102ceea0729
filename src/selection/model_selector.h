/* The model selector: fits the candidates that search methods propose, ranks them, and determines the verdict. */
#ifndef EQF_SELECTION_MODEL_SELECTOR_H
#define EQF_SELECTION_MODEL_SELECTOR_H

#include "selection/candidate_set.h"

typedef struct {
    /* One equation per modeled field: its time order and known part. */
    const eqf_candidate *model_template;
    eqf_search_options search;                 /* the selector sets per_term_penalty */
    eqf_multi_index max_orders;                /* maximum derivative orders of any term to be evaluated */
    size_t dictionary_size;                    /* for screening; per_term_penalty grows with its logarithm */
    bool is_pointwise, is_residual_systematic; /* see eqf_create_weak_system */
    const eqf_progress *progress;
} eqf_selector_config;

/* Read-only outside selection/, except that a search may add columns to `system`. */
typedef struct {
    const eqf_dataset *data;
    eqf_selector_config config;
    eqf_weak_system *system;
    eqf_candidate_set weak, joint_state; /* joint_state takes precedence if it exists and its best fit is usable */
    eqf_candidate_set fixed_state;       /* ODEs only: improves a poor candidate until joint_state can converge */
    eqf_likelihood process_noise;
    eqf_candidate_list *rankings; /* [equation]: the last screening result */
    eqf_arena *arena;
} eqf_model_selector;

/* The selector is allocated in `arena`. The terms of any dictionary passed to it must have the same lifetime. */
eqf_status eqf_create_model_selector(eqf_model_selector **out, const eqf_dataset *data,
                                     const eqf_selector_config *config, eqf_arena *arena);

/* Replaces the configured sparse regression, and the user's threshold or penalty, by `method` along its whole path. */
void eqf_set_sparse_method(eqf_model_selector *selector, const eqf_sparse_method *method);

/* The default search: screens each equation in the weak form, fits the best combination, then runs the local search.
 * Terms of a larger dictionary should have higher penalties. `method` must outlive the selector. */
eqf_status eqf_select_model(eqf_model_selector *selector, const eqf_dictionary *dictionary, const char *method);

/* Fits and ranks a copy of `candidate`. If `out` is not NULL, it receives the copy, or NULL if the fit diverged, which
 * is not an error. A previously evaluated structure without named parameters is not refitted. */
eqf_status eqf_evaluate_candidate(const eqf_candidate **out, eqf_model_selector *selector,
                                  const eqf_candidate *candidate);

/* Fits one structure from a possibly poor initial guess: each likelihood initializes the next. */
eqf_status eqf_estimate_candidate(eqf_model_selector *selector, const eqf_candidate *candidate);

/* Local search, linearized at the best candidate's state estimate, where every term is a nearly noise-free regressor.
 * Adds, drops and swaps terms until the score stops decreasing. */
eqf_status eqf_run_local_search(eqf_model_selector *selector, const eqf_dictionary *dictionary, const char *method);

/* The local search within one candidate set. */
eqf_status eqf_run_local_search_in_set(eqf_model_selector *selector, eqf_candidate_set *set,
                                       const eqf_dictionary *dictionary, const char *method);
/* Whether the operation budget has ended with no fit at the noise level. */
bool eqf_should_stop_refining(const eqf_model_selector *selector);

const eqf_candidate_set *eqf_get_active_candidate_set(const eqf_model_selector *selector);
/* NULL until a candidate has been evaluated. */
const eqf_candidate *eqf_get_best_candidate(const eqf_model_selector *selector);
/* The verdict if this selector's candidates were the only models. Searches use it to decide whether to go on. */
eqf_verdict eqf_compute_verdict(const eqf_model_selector *selector);

/* A sentence that describes an experiment to discriminate between `best` and `alternative`. */
const char *eqf_suggest_experiment(const eqf_model_selector *selector, const eqf_candidate *best,
                                   const eqf_candidate *alternative, eqf_arena *arena);

/* Under coarse sampling the weak form treats signal as noise; only a trajectory fit can confirm an ODE. */
bool eqf_is_trajectory_fit_missing(const eqf_model_selector *selector);

/* Appends the equations of `candidate`, a member of the active set, and their alternatives. Records the conditions that
 * it fails on its own, which leaves out its probability, and the Pareto front. */
eqf_status eqf_store_candidate(eqf_model *model, const eqf_model_selector *selector, const eqf_candidate *candidate);
/* The same for the best candidate. Fails if there is none. */
eqf_status eqf_store_selection_result(eqf_model *model, const eqf_model_selector *selector);

#endif
