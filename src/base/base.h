/* Common definitions: error handling, arena allocation, strings and threads. */
#ifndef EQF_BASE_BASE_H
#define EQF_BASE_BASE_H

#include <eqfind/runtime.h>
#include <eqfind/status.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EQF_PRINTF(n) __attribute__((format(printf, n, (n) + 1)))
#define EQF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EQF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EQF_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Function multiversioning: one clone per SIMD instruction set. For other compilers the Makefile sets ARCH_FLAGS. */
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#define EQF_VECTOR_CLONES __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define EQF_VECTOR_CLONES
#endif

/* For loops over a few dozen values, where a scalar remainder would cost as much as the loop. It may be unaligned. */
enum { EQF_VECTOR_WIDTH = 4 };
typedef double eqf_vector __attribute__((vector_size(EQF_VECTOR_WIDTH * sizeof(double)), aligned(8), may_alias));

static inline size_t eqf_round_to_vectors(size_t count)
{
    return (count + EQF_VECTOR_WIDTH - 1) / EQF_VECTOR_WIDTH * EQF_VECTOR_WIDTH;
}

/* Sets the thread-local error message. The arguments may include the current message. */
void eqf_set_error(const char *format, ...) EQF_PRINTF(1);
#define EQF_FAIL(status, ...) (eqf_set_error(__VA_ARGS__), (status))

#define EQF_TRY(call)                                                                                                  \
    do {                                                                                                               \
        eqf_status status_ = (call);                                                                                   \
        if (status_ != EQF_OK)                                                                                         \
            return status_;                                                                                            \
    } while (0)

/* Like EQF_TRY, and prefixes the error message with a location such as a file name. */
#define EQF_TRY_AT(call, format, ...)                                                                                  \
    do {                                                                                                               \
        eqf_status status_ = (call);                                                                                   \
        if (status_ != EQF_OK)                                                                                         \
            return EQF_FAIL(status_, format ": %s", __VA_ARGS__, eqf_error_message());                                 \
    } while (0)

/* Region allocator. A zero-initialized arena is valid. Not thread-safe. */
typedef struct {
    struct eqf_block *blocks;
    struct eqf_cleanup *cleanups;
    char *next;
    size_t remaining_bytes;
    bool has_failed; /* sticky: set by the first failed allocation */
} eqf_arena;

/* Returns zero-initialized, aligned memory, or NULL. */
void *eqf_alloc(eqf_arena *arena, size_t count, size_t size);
void eqf_release_arena(eqf_arena *arena);
/* Calls release(object) when the arena is released. A NULL `object` returns EQF_NO_MEMORY. */
eqf_status eqf_register_cleanup(eqf_arena *arena, void *object, void (*release)(void *));
/* Transfers all blocks and cleanups from `source` to `destination`. */
void eqf_merge_arenas(eqf_arena *destination, eqf_arena *source);
/* Deferred allocation check for code that builds strings or expressions. */
#define EQF_CHECK_ARENA(arena) ((arena)->has_failed ? EQF_FAIL(EQF_NO_MEMORY, "out of memory") : EQF_OK)

/* Declares an arena that is released at the end of its scope. */
#define EQF_SCRATCH(name)                                                                                              \
    __attribute__((cleanup(eqf_release_arena))) eqf_arena name##_storage = {0};                                        \
    eqf_arena *const name = &name##_storage /* NOLINT(bugprone-macro-parentheses) */

#define EQF_ALLOC(pointer, count, arena)                                                                               \
    do {                                                                                                               \
        if (!((pointer) = eqf_alloc((arena), (count), sizeof *(pointer))))                                             \
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");                                                           \
    } while (0)

#define EQF_NEW(type, name, count, arena)                                                                              \
    type *name; /* NOLINT(bugprone-macro-parentheses) */                                                               \
    EQF_ALLOC(name, count, arena)

#define EQF_CLONE(pointer, source, count, arena)                                                                       \
    do {                                                                                                               \
        if (!((pointer) = eqf_duplicate_array((arena), (source), (count), sizeof *(pointer))))                         \
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");                                                           \
    } while (0)
void *eqf_duplicate_array(eqf_arena *arena, const void *source, size_t count, size_t size);

/* Appends to an array allocated only by EQF_PUSH: its capacity is implied by `count`. */
#define EQF_PUSH(array, count, arena, ...)                                                                             \
    do {                                                                                                               \
        if (!((array) = eqf_grow_array((arena), (array), (count), sizeof *(array))))                                   \
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");                                                           \
        (array)[count] = __VA_ARGS__;                                                                                  \
        (count)++;                                                                                                     \
    } while (0)
void *eqf_grow_array(eqf_arena *arena, void *array, size_t count, size_t size);

/* Never returns NULL: on allocation failure it returns "" and sets arena->has_failed. */
const char *eqf_format(eqf_arena *arena, const char *format, ...) EQF_PRINTF(2);

typedef struct {
    const char **items;
    size_t count;
} eqf_strings;

/* Splits at separators outside brackets, trims whitespace and omits empty tokens. NULL yields no tokens. */
eqf_status eqf_split_string(eqf_strings *out, const char *text, char separator, eqf_arena *arena);
/* Returns the index of `text`, or `count` if it is absent. */
size_t eqf_find_string(const char *const *items, size_t count, const char *text);
static inline bool eqf_contains_string(eqf_strings strings, const char *text)
{
    return eqf_find_string(strings.items, strings.count, text) < strings.count;
}

const char *eqf_join_strings(const char *const *items, size_t count, const char *separator, eqf_arena *arena);

/* Captures the output of `write` in a string that the caller frees. */
eqf_status eqf_capture_output(char **out, eqf_status (*write)(FILE *, const void *), const void *context);

/* Selects the "C" locale for this thread until the end of the scope. A public function that formats or parses text
 * starts with this, unless it has EQF_BEGIN_CALL or does all its work in eqf_capture_output. */
#define EQF_USE_C_LOCALE()                                                                                             \
    __attribute__((cleanup(eqf_restore_locale), unused)) const locale_t saved_locale_ = eqf_enter_c_locale()
locale_t eqf_enter_c_locale(void);
void eqf_restore_locale(const locale_t *saved_locale);

/* The context of a public API call. Its members are private to base/call.c. */
typedef struct eqf_call_context {
    struct eqf_call_context *parent;
    eqf_progress progress;
    double time_limit, start_time, report_time, fraction;
    char stage[64];
    pthread_t thread;
    size_t thread_count;
    int host_thread_count;
    locale_t host_locale;
    uint64_t max_operations, operation_budget; /* 0 for no limit */
    _Atomic uint64_t operation_count;
    _Atomic bool is_cancelled;
    _Atomic double abort_cpu_time; /* 0 until a stop is requested */
} eqf_call_context;

/* Starts every public function that computes. Until the end of the scope, this thread and the tasks of
 * eqf_run_parallel have the "C" locale, and observe `progress` (or NULL) and `time_limit` (seconds, or 0) through the
 * two functions below. Calls nest: stopping one also stops those inside it. May return EQF_NO_MEMORY. */
#define EQF_BEGIN_CALL(progress, time_limit)                                                                           \
    __attribute__((cleanup(eqf_end_call))) eqf_call_context call_;                                                     \
    EQF_TRY(eqf_begin_call(&call_, (progress), (time_limit)))
eqf_status eqf_begin_call(eqf_call_context *call, const eqf_progress *progress, double time_limit);
void eqf_end_call(eqf_call_context *call);
/* For a forked child: discards the inherited calls. */
void eqf_detach_call(void);

/* True once the time limit has passed or the callback has cancelled. Optional work, such as a search, stops then. */
bool eqf_is_stop_requested(void);
/* For long loops that a result requires: fails with EQF_NUMERICAL at most half a second of CPU time after the
 * stop request. Both functions are thread-safe and cost a clock read. */
eqf_status eqf_check_cancellation(void);

/* A reproducible limit on optional work: until the end of the scope, eqf_check_cancellation also fails once more than
 * `limit` operations are counted. For a result independent of the thread count, check once more at the end. */
#define EQF_LIMIT_OPERATIONS(limit)                                                                                    \
    EQF_BEGIN_CALL(NULL, 0);                                                                                           \
    call_.max_operations = (limit)
/* The same for a search, which is not interrupted: it polls eqf_is_budget_exhausted, outside any parallel region. */
#define EQF_SET_OPERATION_BUDGET(budget)                                                                               \
    EQF_BEGIN_CALL(NULL, 0);                                                                                           \
    call_.operation_budget = (budget)
bool eqf_is_budget_exhausted(void);
/* An operation is one entry of a right-hand side evaluation in a simulation, or this many multiplications. */
enum { EQF_FLOPS_PER_OPERATION = 50 };
void eqf_count_operations(size_t count);
/* The count so far, in the scope of either macro. */
uint64_t eqf_get_operation_count(void);

/* Runs task(context, 0..count-1) in parallel. Returns the failure with the lowest index; later tasks may be skipped. */
eqf_status eqf_run_parallel(size_t count, eqf_status (*task)(void *context, size_t index), void *context);

/* Number of threads available to eqf_run_parallel; 1 inside a parallel region. */
size_t eqf_get_thread_count(void);

/* Calls the progress callback; returns false if it cancels or eqf_check_cancellation fails. `progress` may be NULL. */
bool eqf_report_progress(const eqf_progress *progress, const char *stage, double fraction);
/* CLOCK_MONOTONIC, in seconds. */
double eqf_get_monotonic_time(void);

#endif
