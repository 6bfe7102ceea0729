/* A parsed table: named columns of numbers or labels, without roles. */
#ifndef EQF_TABLE_TABLE_H
#define EQF_TABLE_TABLE_H

#include "table/cell.h"

#include <eqfind/dataset.h>

enum {
    EQF_MAX_ROWS = 50000000,
    EQF_MAX_COLUMNS = 100000,
    EQF_MAX_TABLE_CELLS = 250000000,
    EQF_MAX_FIELDS = 256,
    EQF_MAX_LABELS = 1000000,
    EQF_MAX_LINE_LENGTH = 1 << 20,
};

typedef struct {
    const char *header;      /* the original text */
    const char *name, *unit; /* the header's parts; the unit is NULL if there is none */
    double *values;          /* NaN where a cell is empty; in a text column, indices into `labels` */
    eqf_cell_kind kind;      /* dates and times of day are stored in seconds */
    eqf_strings labels;
    size_t first_text_row;     /* the row of the first label */
    double **owner;            /* the table frees *owner; NULL if the values are in an arena or are borrowed */
    bool is_unnamed;           /* the name was generated */
    bool is_malformed_numeric; /* a text column that appears to be numeric with malformed cells */
} eqf_column;

/* A row that is no sample: a blank line, a comment, a title or a repeated header. */
typedef struct {
    uint32_t row;
    bool is_header;
} eqf_skipped_row;

/* Blank and comment lines are kept as empty rows, so that a row's line number is first_line + row. */
typedef struct {
    eqf_arena arena;
    const char *source;
    eqf_column *columns;
    size_t column_count, row_count, first_line;
    eqf_skipped_row *skipped_rows; /* in row order */
    size_t skipped_row_count;
    bool is_reshaped; /* rows no longer correspond to lines */
    eqf_strings notes;
} eqf_table;

/* Appends a message for the user to the notes of a table or dataset. */
#define EQF_NOTE(owner, ...)                                                                                           \
    EQF_PUSH((owner)->notes.items, (owner)->notes.count, &(owner)->arena, eqf_format(&(owner)->arena, __VA_ARGS__))

/* Sets a column's header, name and unit. An empty header becomes c1, c2... according to `index`. */
eqf_status eqf_set_column_header(eqf_column *column, const char *header, size_t index, eqf_arena *arena);

/* Transfers ownership of a column's values from the table to `arena`, if the table owns them. */
eqf_status eqf_transfer_column_ownership(const eqf_column *column, eqf_arena *arena);

/* Returns EQF_BAD_INPUT with the line number of the column's first text cell. */
eqf_status eqf_report_non_numeric_cell(const eqf_table *table, const eqf_column *column);

/* Converts a wide, transposed or stacked table to one row per sample and one column per field. */
eqf_status eqf_reshape_table(eqf_table *table, const eqf_read_options *options);

/* Whether the comma-separated `list`, which may be NULL, names `column`. */
bool eqf_is_listed_column(const eqf_table *table, const eqf_column *column, const char *list);

/* The column whose header, name or symbol matches `name`; NULL if there is none. */
eqf_column *eqf_find_column(const eqf_table *table, const char *name);

#endif
