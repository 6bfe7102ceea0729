/* Helpers shared by the fuzz targets. A target aborts when a parser violates an invariant. */
#ifndef EQF_FUZZ_H
#define EQF_FUZZ_H

#include "base/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "invariant violated: %s (last error: %s)\n", #condition, eqf_error_message());             \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

static inline const char *copy_as_string(const uint8_t *bytes, size_t size, eqf_arena *arena)
{
    return eqf_format(arena, "%.*s", (int)size, size ? (const char *)bytes : "");
}

#endif
