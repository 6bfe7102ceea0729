/* Detection of a file's CSV dialect, header and first data row. */
#ifndef EQF_TABLE_DIALECT_H
#define EQF_TABLE_DIALECT_H

#include "table/table.h"

typedef struct {
    char separator, decimal_mark, thousands_separator; /* as in cell.h */
    eqf_strings header;                                /* the original header cells, for detecting a repeated header */
    const char *body;                                  /* the first data row */
} eqf_dialect;

/* Parses the first chunk of a file (complete lines) and creates the table's columns. May replace tabs in place.
 * Advances table->first_line from the line number of `begin` to that of the first data row. */
eqf_status eqf_detect_dialect(eqf_dialect *out, eqf_table *table, char *begin, char *end,
                              const eqf_read_options *options);

/* Replaces tabs with spaces, for whitespace-separated tables. */
void eqf_replace_tabs(char *begin, const char *end);

#endif
