/* Runs the searches of a discovery, each under its fraction of one operation budget. */
#ifndef EQF_API_SEARCH_SCHEDULE_H
#define EQF_API_SEARCH_SCHEDULE_H

#include "api/discovery.h"

/* The operations that are left to the discovery; at least 1. */
uint64_t eqf_get_remaining_budget(const eqf_discovery *discovery);

eqf_status eqf_run_search(const eqf_search_ops *search, const eqf_search_task *task);
/* Under `auto`, a search that fails has merely found nothing, so only EQF_NO_MEMORY is returned. */
eqf_status eqf_run_search_if_applicable(const eqf_search_ops *search, const eqf_search_task *task);

/* Runs the named search on a task, or the dictionary search and those of EQF_DICTIONARY_STAGE. */
eqf_status eqf_run_first_searches(eqf_discovery *discovery, const eqf_search_task *task);
/* Under `auto`, offers the tasks to each search of a later stage. */
eqf_status eqf_run_search_stage(eqf_discovery *discovery, eqf_search_stage stage);
/* The same for one search, ahead of its stage, which then omits it. */
eqf_status eqf_run_scheduled_search(eqf_discovery *discovery, const eqf_search_ops *search);

/* Whether a PDE has too few sensors for the weak form, which then only gives seeds. */
bool eqf_is_shooting_required(const eqf_discovery *discovery);
/* Takes the place of EQF_MAIN_STAGE in that case. */
eqf_status eqf_run_shooting_stage(eqf_discovery *discovery);

/* The task whose best candidate ranks first. */
const eqf_search_task *eqf_find_leading_task(const eqf_discovery *discovery);

#endif
