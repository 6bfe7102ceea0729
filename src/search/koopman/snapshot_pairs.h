/* Snapshot pairs with approximately equal time separation. */
#ifndef EQF_SEARCH_KOOPMAN_SNAPSHOT_PAIRS_H
#define EQF_SEARCH_KOOPMAN_SNAPSHOT_PAIRS_H

#include "linalg/dense.h"
#include "data/dataset.h"

typedef struct {
    size_t run, first, last; /* first and last are time indices */
    double step_ratio;       /* common step / this pair's step */
} eqf_snapshot_pair;

typedef struct {
    const eqf_dataset *data;
    eqf_snapshot_pair *items;
    size_t count;
    double step;
} eqf_snapshot_pairs;

/* Maximum over the states of the RMS change in `lag` snapshots, relative to the state's stddev. */
double eqf_compute_relative_change(const eqf_dataset *data, size_t lag);

/* Returns 1, or a larger power of two if the change between consecutive snapshots is close to the noise level. */
size_t eqf_choose_lag(const eqf_dataset *data);

/* At most max_count evenly subsampled pairs, separated by about the median duration of `lag` snapshots. */
eqf_status eqf_find_snapshot_pairs(eqf_snapshot_pairs *out, const eqf_dataset *data, size_t lag, size_t max_count,
                                   eqf_arena *arena);

/* ODEs only: evaluates each expression at each pair's first snapshot, or last if at_end, as [expression][pair]. An
 * input takes its mean over the pair at both, so it acts as a constant state. */
eqf_status eqf_evaluate_at_pairs(eqf_matrix *out, const eqf_snapshot_pairs *pairs, bool at_end,
                                 const eqf_expr *const *expressions, size_t count, eqf_arena *arena);

/* ODEs only: a view with one run for each of at most max_count evenly subsampled pairs. */
eqf_status eqf_create_pair_dataset(eqf_dataset **out, const eqf_snapshot_pairs *pairs, size_t max_count,
                                   eqf_arena *arena);

#endif
