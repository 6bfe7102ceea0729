/* Process-wide resources of the numerical libraries. */
#ifndef EQF_BASE_RUNTIME_H
#define EQF_BASE_RUNTIME_H

#include "base/base.h"

/* The count from eqf_set_threads or OMP_NUM_THREADS, limited to the larger of 64 and the number of processors. */
size_t eqf_get_configured_thread_count(void);

/* OpenBLAS retries a failed allocation forever. Under a memory limit, this maps each thread's buffer in advance and
 * reduces `thread_count` to the number that fit. Fails if none does. */
eqf_status eqf_reserve_blas_buffers(size_t *thread_count);

/* Undoes OMP_PROC_BIND for this thread, which may then run on every OpenMP place. */
void eqf_unbind_thread(void);

#endif
