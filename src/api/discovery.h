/* The state of one discovery, which the driver fills and the answer is drawn from. */
#ifndef EQF_API_DISCOVERY_H
#define EQF_API_DISCOVERY_H

#include "api/discover_methods.h"
#include "search/algebraic/relations.h"

/* The two time orders, and higher spatial derivatives. */
enum { EQF_MAX_SEARCH_TASKS = 3 };

typedef struct {
    const eqf_dataset *data;      /* the search view */
    eqf_discover_options options; /* a copy of the caller's, whose callback also enforces the time limit */
    eqf_progress progress;        /* the caller's callback */
    eqf_method_selection selection;
    eqf_relations relations;
    eqf_archive archive;
    eqf_search_task tasks[EQF_MAX_SEARCH_TASKS];
    const eqf_model_selector *selectors[EQF_MAX_SEARCH_TASKS]; /* those of the tasks, for the archive */
    size_t task_count;
    uint64_t offered_searches[EQF_MAX_SEARCH_TASKS]; /* bit sets; a task is offered to a search once */
    bool is_trial;            /* of a revision of the data: its dictionary searches get a small budget */
    uint64_t operation_count; /* of the dictionary searches */
    eqf_arena *arena;
} eqf_discovery;

/* Chooses the answer among the archive's models, checks it by simulation, and stores it. `entry` receives it. */
eqf_status eqf_store_answer(eqf_model *model, eqf_archive_entry *entry, eqf_discovery *discovery);

/* Completes the verdict with the probability of the stored `entry`. `is_stopped` says that the search ended early. */
eqf_status eqf_record_rivals(eqf_model *model, const eqf_archive_entry *entry, bool is_stopped,
                             const eqf_discovery *discovery);

#endif
