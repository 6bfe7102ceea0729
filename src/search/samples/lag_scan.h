/* The cost of the best sparse regression as a function of the lag of one further variable. */
#ifndef EQF_SEARCH_SAMPLES_LAG_SCAN_H
#define EQF_SEARCH_SAMPLES_LAG_SCAN_H

#include "search/samples/delay_regression.h"

enum { EQF_MAX_SCAN_TERMS = 7, EQF_MAX_LAG_GRID_SIZE = 112, EQF_MINIMA_PER_SIZE = 5 };

typedef struct {
    double lag, cost;                            /* that of the best term set with the delayed field */
    double size_costs[EQF_MAX_SCAN_TERMS + 1];   /* the same for each number of terms */
    bool has_difference[EQF_MAX_SCAN_TERMS + 1]; /* a finite difference of that size costs less */
} eqf_lag_trial;

typedef struct {
    size_t field, count;
    double baseline_cost; /* without this lag */
    eqf_lag_trial trials[EQF_MAX_LAG_GRID_SIZE + 1], minima[EQF_MAX_SCAN_TERMS * EQF_MINIMA_PER_SIZE];
    size_t minimum_count;
} eqf_lag_profile;

typedef struct {
    const eqf_lag_profile *profile;
    double lag, cost;
    double gain; /* over the equation without this lag */
} eqf_lag_candidate;

typedef struct {
    eqf_lag_candidate *items;
    size_t count;
} eqf_lag_candidates;

/* Scans every field in parallel. Returns the distinct minima, lowest first, in s->arena. */
eqf_status eqf_scan_lags(eqf_lag_candidates *out, const eqf_delay_regression *s, size_t equation);

#endif
