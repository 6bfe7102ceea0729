/* Driver of the structure searches: chooses the equations to search, and submits trials to the model selector. */
#ifndef EQF_SEARCH_GROWTH_STRUCTURE_SEARCH_H
#define EQF_SEARCH_GROWTH_STRUCTURE_SEARCH_H

#include "search/growth/term_set.h"

typedef struct {
    eqf_screening_problem problem;
    eqf_candidate_list trials;
} eqf_equation_search;

typedef struct {
    eqf_equation_search *items;
    size_t count;
} eqf_equation_searches;

/* A search for each equation that fits poorly, or for which should_search holds. If that is NULL, for each equation. */
eqf_status eqf_create_equation_searches(eqf_equation_searches *out, const eqf_search_task *task,
                                        bool (*should_search)(const eqf_candidate_equation *equation,
                                                              const eqf_dataset *data),
                                        eqf_arena *arena);

/* The same for a method that extends the dictionary, which is searched first even if the user selected the method.
 * `extension` receives the task for its proposals, and must outlive `out`. */
eqf_status eqf_start_extension(eqf_equation_searches *out, eqf_search_task *extension, const eqf_search_task *task,
                               const char *method,
                               bool (*should_search)(const eqf_candidate_equation *equation, const eqf_dataset *data),
                               eqf_arena *arena);

/* Replaces an equation of `candidate` by that of a trial, with its parameters. */
eqf_status eqf_set_candidate_equation(eqf_candidate *candidate, size_t equation_index, const eqf_candidate *trial,
                                      const eqf_search_task *task, eqf_arena *arena);

/* Evaluates the best trials jointly, then the close rivals of each, and runs the local search. */
eqf_status eqf_submit_trials(const eqf_equation_searches *searches, const eqf_search_task *task, const char *method);

typedef struct {
    /* Appends trials for the problem's equation. */
    eqf_status (*propose_trials)(eqf_candidate_list *out, eqf_screening_problem *problem);
} eqf_structure_search;

/* Searches each equation without a dictionary, and submits the trials. method->context is an eqf_structure_search. */
eqf_status eqf_run_structure_search(const eqf_search_ops *method, const eqf_search_task *task);

/* Whether the dictionary search has a result, and the data can support a larger search. */
bool eqf_can_extend_search(const eqf_search_task *task);

#endif
