/* The tree search runs in rounds of growing effort, each over the equations that still need it. */
#ifndef EQF_SEARCH_TREES_TREE_ROUNDS_H
#define EQF_SEARCH_TREES_TREE_ROUNDS_H

#include "search/growth/structure_search.h"
#include "search/trees/tree_model.h"

typedef enum {
    EQF_QUICK_ROUND,
    EQF_SHALLOW_ROUND,
    EQF_AUTONOMOUS_ROUND, /* deep, without explicit time */
    EQF_RETRY_ROUND,      /* the same, with the calls of the solved equations */
    EQF_TIME_DEPENDENT_ROUND,
    EQF_ROUND_COUNT
} eqf_tree_round;

/* The absorbable terms from which an equation that fits gets a shallow round, or one on the trajectory. */
enum { EQF_MIN_SHALLOW_TERMS = 4 };

typedef struct {
    eqf_equation_search *search;
    eqf_tree_model_list models;      /* best first */
    eqf_tree_model_list time_models; /* those with explicit time, while the autonomous round omits it */
    eqf_tree_outcome outcome;        /* of the last round that searched it */
    eqf_tree_round last_round;       /* in the weak form */
    bool is_linearized;              /* its models are from a round on the trajectory */
} eqf_tree_equation;

typedef struct {
    const eqf_search_task *task;
    const char *method;
    eqf_tree_equation *equations;
    size_t count;
    bool has_unsubmitted_models; /* from the weak form */
    eqf_arena *arena;
} eqf_tree_rounds;

/* The number of terms that a function could absorb: a power counts twice, since it may be part of a power series. */
size_t eqf_count_absorbable_terms(const eqf_candidate_equation *equation, const eqf_dataset *data);
bool eqf_tree_has_time(const eqf_tree_model *model);
/* Whether the equation's best model has a term outside the dictionary. */
bool eqf_has_new_term(const eqf_tree_equation *equation);

/* The effort for one of the `active_count` equations that the round has still to search. */
double eqf_get_round_effort(eqf_tree_round round, size_t point_count, size_t active_count);
/* Replaces the equation's models. The search is offered the operator calls of the other equations. */
eqf_status eqf_search_tree_equation(eqf_tree_equation *equation, eqf_tree_problem *problem, eqf_tree_round round,
                                    const eqf_tree_rounds *rounds);

/* Skips the equations that have had this round, and with is_misfit_required those that fit down to the noise. */
eqf_status eqf_run_weak_round(eqf_tree_rounds *rounds, eqf_tree_round round, bool is_misfit_required);

/* The autonomous round or the retry, on the problem of trajectory_trees.h, if that applies. Evaluates the best models.
 */
eqf_status eqf_run_trajectory_round(eqf_tree_rounds *rounds, eqf_tree_round round);
/* Evaluates the close rivals from those rounds, each beside the final form of the other equations. */
eqf_status eqf_evaluate_trajectory_rivals(const eqf_tree_rounds *rounds);

#endif
