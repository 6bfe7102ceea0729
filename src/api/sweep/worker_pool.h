/* Pool of worker processes, which isolates jobs that crash or do not terminate. */
#ifndef EQF_API_SWEEP_WORKER_POOL_H
#define EQF_API_SWEEP_WORKER_POOL_H

#include "base/base.h"

/* Consecutive jobs with the same `affinity_key` share cached data, and run on one worker where possible. */
typedef struct {
    size_t index, affinity_key;
} eqf_job;

typedef struct {
    const eqf_job *jobs;
    size_t job_count;
    /* Runs single-threaded in a worker, on the worker's copy of `context`. An error status aborts the batch. */
    eqf_status (*run_job)(void *context, size_t index);
    /* Runs in the parent for a job whose worker exited. `signal_number` is 0 if unknown. */
    eqf_status (*on_worker_exit)(void *context, size_t index, int signal_number);
    void *context;
    const eqf_progress *progress;
} eqf_job_batch;

/* Returns when all jobs have finished, one has returned an error, or the progress callback cancels. */
eqf_status eqf_run_job_batch(const eqf_job_batch *batch);

/* Called by a job: SIGPROF terminates the worker after `seconds` of further CPU time. 0 disables the timeout. */
void eqf_set_worker_timeout(double seconds);

#endif
