/* Detection of allocation failures that no status reports: one that left an empty string, a NaN expression or a missing
 * JSON key, or that a search took for a failed candidate. */
#ifndef EQF_BASE_ALLOCATION_H
#define EQF_BASE_ALLOCATION_H

#include <eqfind/status.h>
#include <stddef.h>

/* Failed allocations of arenas and jansson on this thread, including those of its eqf_run_parallel tasks. */
extern _Thread_local size_t eqf_allocation_failure_count;

/* Makes jansson's allocator count its failures. Call it once. */
void eqf_track_json_allocations(void);

/* EQF_NO_MEMORY if eqf_allocation_failure_count differs from `initial_count`; otherwise `status`. */
eqf_status eqf_check_allocations(eqf_status status, size_t initial_count);

/* Evaluates to the status of `call`, or to EQF_NO_MEMORY if any allocation failed during it. For public functions. */
#define EQF_CHECK_ALLOCATIONS(call)                                                                                    \
    __extension__({                                                                                                    \
        size_t initial_count_ = eqf_allocation_failure_count;                                                          \
        eqf_check_allocations((call), initial_count_);                                                                 \
    })

#endif
