/* Turns the ranked term sets of each equation into proposals, and searches around the best by their scores. */
#ifndef EQF_SEARCH_SAMPLES_SYSTEM_PROPOSAL_H
#define EQF_SEARCH_SAMPLES_SYSTEM_PROPOSAL_H

#include "search/samples/sample_regression.h"

typedef struct {
    size_t field;
    eqf_term_sets rhs;
    eqf_term_sets variance; /* the square of the diffusion; none in a deterministic equation */
    /* The allowed terms, where the regression has systematic errors and may prefer a term to a factor of it. */
    const eqf_dictionary *dictionary;
} eqf_ranked_equation;

typedef struct {
    const char *method;
    const eqf_sample_table *table;
    int time_order;
    bool is_discrete;
    eqf_ranked_equation *equations;
    size_t equation_count;
    /* A simpler set is fitted even if its cost is this much higher, where the regression has systematic errors. */
    double simplification_margin;
    json_t *details; /* NULL, or keys for the model file */
} eqf_ranked_system;

/* Proposes the first term sets. If that model leads the archive, also proposes the close alternatives and the removal
 * of weak terms, so that the archive holds its rivals. Returns the best of these entries, and moves each
 * lag in the table's definitions to its estimate there. */
eqf_status eqf_propose_ranked_system(eqf_archive_entry *out, const eqf_search_task *task,
                                     const eqf_ranked_system *system);

/* The diffusion whose square is `e`, up to its sign. */
const eqf_expr *eqf_take_square_root(const eqf_expr *e, eqf_arena *arena);

/* Whether the best model fits down to the noise with few terms. Many terms can imitate a delay or a map. */
bool eqf_has_simple_fit(const eqf_search_task *task);

/* Whether the task has no space axis, and no prior knowledge that only explicit differential equations can obey. */
bool eqf_supports_sample_search(const eqf_search_task *task);

#endif
