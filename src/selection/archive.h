/* The archive: every model that a discovery has fitted, ranked by the score of selection/evidence.h. */
#ifndef EQF_SELECTION_ARCHIVE_H
#define EQF_SELECTION_ARCHIVE_H

#include "estimate/shooting_fit.h"
#include "estimate/system_estimate.h"
#include "selection/model_selector.h"

#include <eqfind/discover.h>

typedef struct eqf_archive_entry eqf_archive_entry;

/* A selector's candidate, a state-space model, or a null model, which has neither. */
struct eqf_archive_entry {
    double score;
    size_t parameter_count;
    bool is_noise_like;  /* its residual passes as noise */
    bool is_weak_form;   /* it is scored on weak-form rows, and ranks after the models scored on the measurements */
    bool is_random_walk; /* a null model whose increments are white, so that nothing in the data is smooth */
    const char *method;
    /* Sets the equations, their standard errors and the conditions that the fit fails. NULL for a null model. */
    eqf_status (*store_model)(eqf_model *out, const eqf_archive_entry *entry);

    const eqf_model_selector *selector;
    const eqf_candidate *candidate;

    const eqf_model *form; /* its named constants have their estimated values */
    eqf_system_estimate *estimate;
    eqf_shooting_estimate *shooting_estimate; /* in place of `estimate`, where the data has space axes */
};

typedef struct {
    eqf_archive_entry *items;
    size_t count;
} eqf_archive_entries;

typedef struct {
    const eqf_dataset *data; /* as measured: without the offsets and run splits of a search view */
    const eqf_discover_options *options;
    const eqf_model_selector **selectors; /* their candidates belong to the archive */
    size_t selector_count;
    eqf_archive_entries entries; /* the other models */
    eqf_arena *arena;
} eqf_archive;

static inline bool eqf_is_same_entry(const eqf_archive_entry *a, const eqf_archive_entry *b)
{
    return a->selector == b->selector && a->form == b->form &&
           (!a->selector || eqf_has_same_structure(a->candidate, b->candidate));
}

enum { EQF_MAX_SIMPLE_TERMS = 4 }; /* a longer equation may be the series of something that the dictionary lacks */

static inline bool eqf_is_short_model(eqf_archive_entry entry, size_t equation_count)
{
    return entry.parameter_count <= EQF_MAX_SIMPLE_TERMS * equation_count;
}

/* Keeps only the better of two entries with the same form. */
eqf_status eqf_add_archive_entry(eqf_archive *archive, const eqf_archive_entry *entry);

/* The best model, null models aside. Its score is infinite if there is none. */
eqf_archive_entry eqf_get_best_entry(const eqf_archive *archive);

/* The error of the entry's simulation, over the standard deviation of the data. Infinite if its fit is no simulation.
 */
double eqf_get_free_run_error(eqf_archive_entry entry);

/* All entries with a finite score, best first. */
eqf_status eqf_rank_archive(eqf_archive_entries *out, const eqf_archive *archive, eqf_arena *arena);

/* The best-ranked model of each size from each selector or search, for a selection by other means than the score. */
eqf_status eqf_select_finalists(eqf_archive_entries *out, eqf_archive_entries ranked, eqf_arena *arena);

/* Twice the log odds of `entry` against `rival`. */
double eqf_compute_score_difference(const eqf_archive_entry *rival, const eqf_archive_entry *entry);

/* Whether they are the same entry, or two spellings of one ODE. */
bool eqf_are_equivalent_entries(const eqf_archive_entry *a, const eqf_archive_entry *b);

/* The posterior probability of `entry`, in any spelling, among `entries`, which include it. */
double eqf_compute_entry_probability(const eqf_archive_entry *entry, eqf_archive_entries entries);

#endif
