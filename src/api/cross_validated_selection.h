/* Model selection by the cross-validated simulation error, for systems without space axes. */
#ifndef EQF_API_CROSS_VALIDATED_SELECTION_H
#define EQF_API_CROSS_VALIDATED_SELECTION_H

#include "estimate/cross_validation.h"
#include "selection/archive.h"

typedef struct {
    eqf_archive_entry entry;          /* it has no store_model if none could be simulated */
    eqf_archive_entry refitted_entry; /* the same, unless that was fitted in the weak form */
    eqf_cross_validation validation;
} eqf_cross_validated_entry;

/* Selects the smallest of `entries` within one standard error of the best. Runs are simulated in segments of duration
 * `horizon`, which may be infinite. A selected model that was fitted in the weak form is refitted to its simulation
 * error, and joins the archive. */
eqf_status eqf_select_by_cross_validation(eqf_cross_validated_entry *out, eqf_archive *archive,
                                          eqf_archive_entries entries, double horizon);

#endif
