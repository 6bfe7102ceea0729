#include "base/allocation.h"

#include "base/base.h"

#include <jansson.h>

_Thread_local size_t eqf_allocation_failure_count;

static json_malloc_t previous_json_allocator;

static void *allocate_for_json(size_t size)
{
    void *memory = previous_json_allocator(size);
    eqf_allocation_failure_count += !memory;
    return memory;
}

void eqf_track_json_allocations(void)
{
    json_free_t release;
    json_get_alloc_funcs(&previous_json_allocator, &release); /* the host program may have set its own */
    json_set_alloc_funcs(allocate_for_json, release);
}

eqf_status eqf_check_allocations(eqf_status status, size_t initial_count)
{
    size_t count = eqf_allocation_failure_count - initial_count;
    return count && status != EQF_NO_MEMORY ? EQF_FAIL(EQF_NO_MEMORY, "out of memory: %zu allocations failed", count)
                                            : status;
}
