/* Output files. An existing file is replaced only by one of the same kind, so a mistyped path destroys no data. */
#ifndef EQFIND_OUTPUT_H
#define EQFIND_OUTPUT_H

#include <eqfind/status.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum {
    EQF_ANY_FILE, /* eqf_check_output checks only that the path is writable */
    EQF_MODEL_FILE,
    EQF_NETWORK_FILE,
    EQF_VALIDATION_FILE,
    EQF_COMPARISON_FILE,
    EQF_SIMULATION_FILE, /* the JSON form */
    EQF_REPORT_FILE,
    EQF_PLOT_DIRECTORY,
} eqf_file_kind;

/* Writes a file atomically, following symbolic links; /dev/stdout, pipes and devices are written in place. Fails with
 * EQF_BAD_CALL if a nonempty file of another kind exists. Text that is not of a kind that eqfind writes may replace a
 * file with the same header line. A read-only file is never replaced. */
EQF_API eqf_status eqf_write_file(const char *path, const void *bytes, size_t size);

/* Fails as writing this kind of output would, and changes nothing. Call it before a long computation. */
EQF_API eqf_status eqf_check_output(const char *path, eqf_file_kind kind);

/* Whether calls from this thread may replace a file of another kind, as with --force. The default is false. */
EQF_API void eqf_set_force_overwrite(bool is_forced);

#endif
