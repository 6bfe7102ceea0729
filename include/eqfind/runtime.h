/* The library's version, threads and progress reports. */
#ifndef EQFIND_RUNTIME_H
#define EQFIND_RUNTIME_H

#include <eqfind/output.h>
#include <eqfind/status.h>
#include <stdbool.h>
#include <stddef.h>

#define EQF_VERSION "0.2.0"

EQF_API const char *eqf_version(void);

/* The name of the OpenBLAS kernel in use. */
EQF_API const char *eqf_blas_kernel(void);

/* Sets the thread count for calls from this thread; 0 means all cores. Results do not depend on it. At most 64 threads,
 * or one per core, are used. */
EQF_API void eqf_set_threads(int thread_count);

/* Long operations call `report` from the caller's thread with the completed fraction (negative if unknown). If it
 * returns false, the operation stops early and keeps its best result. A zeroed struct reports nothing. */
typedef struct {
    bool (*report)(void *context, const char *stage, double fraction);
    void *context;
} eqf_progress;

#endif
