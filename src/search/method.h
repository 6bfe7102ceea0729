/* A search proposes models, and reads their scores from the archive. Each has one entry in api/discover_methods.c. */
#ifndef EQF_SEARCH_METHOD_H
#define EQF_SEARCH_METHOD_H

#include "selection/archive.h"

#include <eqfind/discover.h>

/* A search for equations of one time order. The selector's model template lists the requested equations. */
typedef struct {
    const eqf_dataset *data;
    const eqf_discover_options *options;
    const eqf_dictionary *dictionary; /* without the forbidden terms */
    eqf_model_selector *selector;     /* takes explicit equations of the measured fields */
    eqf_archive *archive;             /* takes any other model: see selection/proposal.h */
    bool is_user_selected;            /* the user named this method, so no candidate has been evaluated yet */
    bool is_trial;                    /* it gets a small budget */
    eqf_model *model; /* receives notes, details and failed conditions, which are reported if this selector's result is
                         chosen */
    eqf_arena *arena; /* the selector's arena */
    /* Known equations that no selector can take: they have a hidden state, an order above 2, a delay, noise or discrete
     * time. With those, or with such an order in the options, the task has no selector and no dictionary. */
    const eqf_model *known;
} eqf_search_task;

typedef struct eqf_search_ops eqf_search_ops;
struct eqf_search_ops {
    const char *name, *summary;
    /* Whether `auto` should run it, given the best candidate so far. NULL means never. Must be fast. */
    bool (*is_applicable)(const eqf_search_task *task);
    /* Under `auto`, any failure but EQF_NO_MEMORY counts as no result. */
    eqf_status (*propose_models)(const eqf_search_ops *self, const eqf_search_task *task);
    const void *context;    /* for a function that several searches share */
    double budget_fraction; /* the fraction of a discovery's operations that it may spend; 0 for the default */
};

static inline eqf_status eqf_require_no_space_axes(const eqf_search_ops *search, const eqf_search_task *task)
{
    return task->data->axis_count == 1
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "method %s requires data without space axes, but there are %zu", search->name,
                          task->data->axis_count - 1);
}

/* Reports progress. Returns false after the deadline, on cancellation, or once the search has spent its fraction of the
 * operation budget. */
static inline bool eqf_should_continue_search(const eqf_search_task *task, const char *stage)
{
    return eqf_report_progress(&task->options->progress, stage, -1) && !eqf_is_stop_requested() &&
           !eqf_is_budget_exhausted();
}

#endif
