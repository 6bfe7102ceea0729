/* The global estimate of a system without space axes, from no starting values. */
#ifndef EQF_ESTIMATE_SYSTEM_FIT_H
#define EQF_ESTIMATE_SYSTEM_FIT_H

#include "estimate/system_estimate.h"

/* A zeroed struct fits whole runs. */
typedef struct {
    const double *guesses;          /* [parameter] or NULL; NaN where there is none */
    const eqf_sample_range *ranges; /* NULL selects one for each run */
    size_t range_count;
    bool is_free_run; /* see eqf_system_estimate */
    bool is_local;    /* the guesses are good, so a few draws suffice */
    const eqf_progress *progress;
    uint64_t max_operations; /* of the search on a subset, and again of the fit to all the data; 0 for no limit */
} eqf_system_fit_options;

/* Runs a multistart on a part of the data, and finishes its best optima on the whole. An input without a stored
 * interpolation gets the likeliest, in out->model. The thread count does not change the result. */
eqf_status eqf_fit_system(eqf_system_estimate *out, const eqf_observation_model *model,
                          const eqf_system_fit_options *options, eqf_arena *arena);

/* Whether a refit with another interpolation of an input is significantly better. */
bool eqf_is_better_interpolation(const eqf_system_estimate *trial, const eqf_system_estimate *current);

/* Exchanging two constants of one unit, such as an absorption and an elimination rate, may leave the outputs unchanged
 * once the other values adapt. Looks for such a second optimum of a system with hidden states; out->deviance is
 * infinite if there is none. */
eqf_status eqf_find_equivalent_optimum(eqf_system_estimate *out, const eqf_system_estimate *estimate,
                                       const eqf_model_parameter *parameters, eqf_arena *arena);

#endif
