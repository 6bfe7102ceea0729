/* Dictionary encoding of the text cells of a table during parsing. */
#ifndef EQF_TABLE_LABELS_H
#define EQF_TABLE_LABELS_H

#include "table/table.h"

typedef struct {
    eqf_table *table;
    struct eqf_label_index *indices; /* [column] */
    eqf_arena *scratch;
} eqf_label_encoder;

eqf_status eqf_create_label_encoder(eqf_label_encoder *out, eqf_table *table, eqf_arena *scratch);

/* Calls must be in increasing order of `row`. */
eqf_status eqf_store_label(eqf_label_encoder *labels, size_t column, size_t row, const char *text);

/* Drops a footer such as a row of totals, and converts the columns that still contain text to EQF_CELL_TEXT. */
eqf_status eqf_finalize_labels(eqf_label_encoder *labels);

#endif
