/* The definition of eqf_simulation. */
#ifndef EQF_API_SIMULATE_H
#define EQF_API_SIMULATE_H

#include "api/load_predictor.h"

struct eqf_simulation {
    eqf_arena arena;
    eqf_loaded_model loaded_model;
    const char **names;
    double **columns;
    size_t column_count, row_count;
    size_t axis_count, first_field, first_input; /* the run and node columns, if any, lie between axes and fields */
    size_t bound_count;             /* the last columns: the lower and the upper end of the interval of each field */
    const char **labels;            /* [run] */
    eqf_graph *graph;               /* or NULL */
    bool has_run_column, is_steady; /* a steady table has no time column */
    double error;
    eqf_strings notes;
    const char *note_text;
};

/* Fails unless the table, of which only the header must exist, may replace the file at `path`. */
eqf_status eqf_check_csv_path(const eqf_simulation *table, const char *path);

#endif
