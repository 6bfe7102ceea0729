/* Datasets: tables parsed into runs of samples. docs/tables.md specifies the format and the column roles. */
#ifndef EQFIND_DATASET_H
#define EQFIND_DATASET_H

#include <eqfind/status.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct eqf_dataset eqf_dataset;

/* Column roles and filters. Lists are comma-separated. A NULL role is inferred. */
typedef struct {
    const char *time;
    const char *space; /* "" states that there is no space axis */
    const char *run;
    const char *input;
    const char *fields;
    const char *window;     /* such as "t=0:5,x=1:" */
    const char *names;      /* one name per column; overrides the header */
    const char *errors;     /* columns of known standard errors, as "u=du,v=dv", or "du" if there is one field */
    const char *wide;       /* the column axis of a wide table: "space", "runs" or "time"; "fields" for long format */
    const char *units;      /* such as "c=mol/m^3,x=m,t=s"; overrides the header's units */
    const char *decimal;    /* "point" or "comma" */
    const char *dates;      /* "dmy" or "mdy" */
    bool keep_spikes;       /* disable outlier rejection */
    int skip_rows;          /* the number of lines to ignore at the start of each file */
    double sample_interval; /* the time between rows, for a table with no time column; 0 if it has one */
    const char *positions;  /* coordinates of sensor columns, as "0,0.1,0.3" in column order, or as "a=0,b=0.1" */
    const char *graph;      /* the path of an edge list; the table then has a column `node` (docs/graphs.md) */
} eqf_read_options;

/* Reads tables ("-" is standard input). Each file contains separate runs. `options` may be NULL.
 * The caller frees the result. Time and memory are linear in the table size. */
EQF_API eqf_status eqf_dataset_read(eqf_dataset **out, const char *const *paths, size_t path_count,
                                    const eqf_read_options *options);

/* The same from named columns in memory, which are copied. NaN is a missing value. */
EQF_API eqf_status eqf_dataset_from_columns(eqf_dataset **out, const char *const *names, const double *const *columns,
                                            size_t column_count, size_t row_count, const eqf_read_options *options);

/* A one-line description of the inferred table structure. The dataset owns it. */
EQF_API const char *eqf_dataset_summary(const eqf_dataset *data);

EQF_API void eqf_dataset_free(eqf_dataset *data);

#endif
