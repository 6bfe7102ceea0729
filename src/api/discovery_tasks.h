/* Creates the tasks of a discovery, and runs their first searches. */
#ifndef EQF_API_DISCOVERY_TASKS_H
#define EQF_API_DISCOVERY_TASKS_H

#include "api/discovery.h"
#include "api/discovery_problem.h"

/* A trial has a small budget. A deterministic one also omits the searches for maps and stochastic equations. */
typedef enum { EQF_FULL_SEARCH, EQF_TRIAL, EQF_DETERMINISTIC_TRIAL } eqf_search_effort;

/* A discovery with no task yet. `arena` owns it. */
eqf_status eqf_create_discovery(eqf_discovery **out, const eqf_dataset *data, const eqf_discover_options *options,
                                bool is_trial, eqf_arena *arena);
/* The same with its tasks, after their first searches. */
eqf_status eqf_start_discovery(eqf_discovery **out, const eqf_dataset *data, const eqf_discover_options *options,
                               eqf_search_effort effort, eqf_arena *arena);

/* Sets up d->tasks[d->task_count], which joins the archive once its first search has a result. */
eqf_status eqf_initialize_task(eqf_discovery *d, eqf_discovery_problem problem);

#endif
