/* Every parsed expression can be printed, reparsed, expanded and differentiated. */
#include "expr/expr.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    enum { MAX_ROUND_TRIP_SIZE = 100 }; /* printing may add parentheses, so longer input can exceed the nesting limit */
    EQF_SCRATCH(arena);
    const eqf_expr *e, *reparsed;
    if (eqf_parse_expr(&e, copy_as_string(bytes, size, arena), arena) != EQF_OK)
        return 0;
    REQUIRE(eqf_parse_expr(&reparsed, eqf_print_expr(e, 0, arena), arena) == EQF_OK || size > MAX_ROUND_TRIP_SIZE);
    eqf_expand_expr(&reparsed, e, arena);
    eqf_differentiate_expr(e, "x", arena);
    return 0;
}
