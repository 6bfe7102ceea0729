/* The table of searches, and the selection of one from the options. */
#ifndef EQF_API_DISCOVER_METHODS_H
#define EQF_API_DISCOVER_METHODS_H

#include "search/method.h"

typedef struct {
    const eqf_search_ops *search; /* the one that the user named; the dictionary search under `auto` */
    const eqf_sparse_method *sparse_method;
    bool is_automatic;
} eqf_method_selection;

eqf_status eqf_select_method(eqf_method_selection *out, const eqf_discover_options *options);

/* When `auto` considers a search. */
typedef enum {
    EQF_NAMED_ONLY,
    EQF_DICTIONARY_STAGE, /* directly after the dictionary search of each task */
    EQF_ROUGH_STAGE,      /* on rough data, before the second task is created */
    EQF_MAIN_STAGE,
} eqf_search_stage;

/* The first task stands for the data, for a search whose models are not the explicit equations of a task. */
typedef enum { EQF_ALL_TASKS, EQF_PROMISING_TASKS, EQF_FIRST_TASK } eqf_task_scope;

/* A search may have several entries, and takes a task at the first that is due. */
typedef struct {
    const eqf_search_ops *search;
    eqf_search_stage stage;
    eqf_task_scope tasks;
    bool (*is_due)(const eqf_search_task *task); /* NULL for always */
} eqf_scheduled_search;

/* In the order in which `auto` runs them. The last entry has no search. */
extern const eqf_scheduled_search eqf_searches[];

#endif
