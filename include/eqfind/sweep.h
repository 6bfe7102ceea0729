/* A grid of benchmarks from one YAML file. docs/sweeps.md has the format and the results. */
#ifndef EQFIND_SWEEP_H
#define EQFIND_SWEEP_H

#include <eqfind/runtime.h>

typedef struct eqf_sweep eqf_sweep;

/* A zeroed struct, or NULL, runs the full sweep and returns a human-readable summary. */
typedef struct {
    int shard, shards; /* run only the 1-based partition `shard` of `shards` */
    bool retry;        /* rerun the trials that failed, crashed or timed out */
    bool json;         /* return JSON */
    eqf_progress progress;
} eqf_sweep_options;

/* Reads a sweep file and validates everything that it references. The caller frees the result. */
EQF_API eqf_status eqf_sweep_read(eqf_sweep **out, const char *path);

/* The trials as CSV or JSON, without running any. Release the text with eqf_free. */
EQF_API eqf_status eqf_sweep_list(char **out, const eqf_sweep *sweep, const eqf_sweep_options *options);

/* Runs and stores the trials missing from `output_directory`. Unless sharded, it then writes the table, the summary
 * and the report there. Release `summary` with eqf_free. Trials run in forked processes, one per thread of
 * eqf_set_threads, so a crash or timeout only fails that trial. No process outlives the call. */
EQF_API eqf_status eqf_sweep_run(char **summary, const eqf_sweep *sweep, const char *output_directory,
                                 const eqf_sweep_options *options);

EQF_API void eqf_sweep_free(eqf_sweep *sweep);

#endif
