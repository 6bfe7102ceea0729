/* Ranks the neighbors of a fitted PDE without fitting them. The prediction is linear in the coefficients of all
 * dictionary terms to first order, so one batch of sensitivities turns the choice of terms into a sparse regression. */
#ifndef EQF_SEARCH_SHOOTING_SENSITIVITY_SCREENING_H
#define EQF_SEARCH_SHOOTING_SENSITIVITY_SCREENING_H

#include "search/method.h"

/* `current` has the coefficients of `entry`, which is estimated by shooting on archive->data. `out` is sorted by score,
 * which here is the predicted difference from that of `entry`. Its coefficients are a Gauss-Newton step from there. */
eqf_status eqf_screen_by_sensitivities(eqf_candidate_list *out, const eqf_candidate *current,
                                       const eqf_archive_entry *entry, const eqf_search_task *task, eqf_arena *arena);

#endif
