/* Backward elimination on a form that the estimator has fitted. */
#ifndef EQF_SEARCH_FORM_ELIMINATION_H
#define EQF_SEARCH_FORM_ELIMINATION_H

#include "search/method.h"

/* A term may have been selected only to correct an approximation that the form of `entry` no longer has. So that form
 * is proposed without each of its terms in turn. */
eqf_status eqf_eliminate_form_terms(eqf_archive_entry entry, bool needs_multistart, const eqf_search_task *task);

#endif
