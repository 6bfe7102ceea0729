/* Aggregation of trial results into tables and a report. */
#ifndef EQF_API_SWEEP_RESULTS_H
#define EQF_API_SWEEP_RESULTS_H

#include "api/sweep/store.h"

#include <eqfind/report.h>

typedef struct {
    const eqf_sweep *sweep;
    const eqf_trial_result *trial_results; /* one per trial */
} eqf_sweep_results;

/* Statistics of a group of trials. A series is one combination of method, dictionary and sampling. */
typedef struct {
    const eqf_trial *first;
    const char *series;
    size_t trial_count, failed_count;
    double recovery_fraction, false_identification_fraction;               /* over the trials with a ground truth */
    double coefficient_error, prediction_error, interpolation_error, size; /* medians */
    double test_run_error, coverage, crps;                                 /* medians of those that are known */
    double seconds;                                                        /* mean */
} eqf_trial_group;

typedef struct {
    eqf_trial_group *items;
    size_t count;
} eqf_trial_groups;

enum { EQF_GROUP_BY_SYSTEM = 1, EQF_GROUP_BY_NOISE = 2 };

/* One group per series, subdivided by the `group_by` flags, sorted by system, series and ascending noise. */
eqf_status eqf_group_trials(eqf_trial_groups *out, const eqf_sweep_results *results, unsigned group_by,
                            eqf_arena *arena);

/* Tables are arrays of objects with the same keys. The arena owns them. */
eqf_status eqf_create_trial_row(json_t **out, const eqf_sweep *sweep, size_t index, const eqf_trial_result *result,
                                eqf_arena *arena);
eqf_status eqf_create_summary_rows(json_t **out, const eqf_sweep_results *results, unsigned group_by, eqf_arena *arena);

/* Prints a row as a CSV line, preceded by the header if `is_first`. */
eqf_status eqf_print_csv_row(FILE *out, json_t *row, bool is_first);
/* Cells for display: the header, then the rows, omitting columns that are empty or at their default. */
eqf_status eqf_format_table_cells(eqf_strings *out, size_t *column_count, const json_t *rows, eqf_arena *arena);

/* The caller frees the report. */
eqf_status eqf_create_sweep_report(eqf_report **out, const eqf_sweep_results *results);

#endif
