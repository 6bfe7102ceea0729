/* cmocka, with assertions for statuses and doubles. */
#ifndef EQF_TEST_CHECK_H
#define EQF_TEST_CHECK_H

#include "base/base.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define FAIL_IF(condition, ...)                                                                                        \
    do {                                                                                                               \
        if (condition) {                                                                                               \
            fail_msg(__VA_ARGS__);                                                                                     \
            abort(); /* unreachable; for the analyzer */                                                               \
        }                                                                                                              \
    } while (0)

#define assert_ok(call) FAIL_IF((call) != EQF_OK, "%s: %s", #call, eqf_error_message())

/* Asserts that `call` returns `status` and that the error message contains `substring`. */
#define assert_fails_with(call, status, substring)                                                                     \
    FAIL_IF((call) != (status) || !strstr(eqf_error_message(), (substring)), "%s: the message is '%s'", #call,         \
            eqf_error_message())

/* Unlike cmocka's assert_float_equal, this is in double precision and fails on NaN. */
#define assert_close(value, expected, tolerance)                                                                       \
    FAIL_IF(!(fabs((double)(value) - (double)(expected)) <= (tolerance)), "%s is %.12g, not %.12g", #value,            \
            (double)(value), (double)(expected))

/* Writes the text to a new temporary file, which the arena removes. */
const char *create_temporary_file(const char *text, eqf_arena *arena);

#endif
