/* Where a right-hand side is not smooth, neither a quadrature nor a fixed step may cross. Terms are then selected on
 * the smooth pieces of the runs, and the best forms are proposed on all the data. */
#ifndef EQF_SEARCH_PARTIAL_SELECTION_H
#define EQF_SEARCH_PARTIAL_SELECTION_H

#include "data/resets.h"
#include "search/method.h"
#include "selection/proposal.h"

enum { EQF_MAX_PARTIAL_PROPOSALS = 4, EQF_MIN_PARTIAL_LENGTH = 10 /* of a piece, in samples */ };

/* Fills `proposals` with at most EQF_MAX_PARTIAL_PROPOSALS forms, best first; with none if the best explains little. */
eqf_status eqf_select_forms_on_pieces(eqf_proposal *proposals, size_t *count, const eqf_search_task *task,
                                      eqf_pieces pieces, const eqf_dictionary *dictionary, const char *method);

#endif
