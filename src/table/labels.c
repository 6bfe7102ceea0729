#include "table/labels.h"
#include "base/number.h"
#include "table/names.h"

#include <ctype.h>
#include <search.h>

enum { MAX_FOOTER_ROWS = 8 };
/* During parsing, label k is stored as (k + 1) * LABEL_CODE_SCALE, which is outside the range of numeric cells. */
static const double LABEL_CODE_SCALE = -2 * EQF_MAX_CELL_VALUE;

typedef struct {
    const char *text;
    size_t index;
} label_entry;

struct eqf_label_index {
    void *tree;
    const label_entry *last;
    size_t cell_count;
};

static int compare_labels(const void *a, const void *b)
{
    return strcmp(((const label_entry *)a)->text, ((const label_entry *)b)->text);
}

static void skip_node_free(void *node)
{
    (void)node;
}

static void free_tree(void *index)
{
    tdestroy(((struct eqf_label_index *)index)->tree, skip_node_free);
}

eqf_status eqf_create_label_encoder(eqf_label_encoder *out, eqf_table *table, eqf_arena *scratch)
{
    *out = (eqf_label_encoder){table, NULL, scratch};
    EQF_ALLOC(out->indices, table->column_count, scratch);
    return EQF_OK;
}

static eqf_status intern_label(eqf_label_encoder *labels, size_t c, const char *text)
{
    struct eqf_label_index *index = &labels->indices[c];
    eqf_column *column = &labels->table->columns[c];
    label_entry **found = tfind(&(label_entry){.text = text}, &index->tree, compare_labels);
    if (!found && column->labels.count > EQF_MAX_LABELS) /* a free-text column, which is ignored later */
        return EQF_OK;
    if (!found) {
        EQF_NEW(label_entry, entry, 1, labels->scratch);
        *entry = (label_entry){eqf_format(labels->scratch, "%s", text), column->labels.count};
        EQF_PUSH(column->labels.items, column->labels.count, &labels->table->arena,
                 eqf_sanitize_cell_text(text, &labels->table->arena));
        if (!(found = tsearch(entry, &index->tree, compare_labels)))
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    }
    index->last = *found;
    return EQF_OK;
}

eqf_status eqf_store_label(eqf_label_encoder *labels, size_t column, size_t row, const char *text)
{
    struct eqf_label_index *index = &labels->indices[column];
    if (!index->cell_count++) {
        labels->table->columns[column].first_text_row = row;
        EQF_TRY(eqf_register_cleanup(labels->scratch, index, free_tree));
    }
    if (!index->last || strcmp(index->last->text, text) != 0)
        EQF_TRY(intern_label(labels, column, text));
    if (index->last)
        labels->table->columns[column].values[row] = LABEL_CODE_SCALE * (double)(index->last->index + 1);
    return EQF_OK;
}

/* A footer starts at the row from which the first column contains no more numbers. */
static eqf_status drop_footer(eqf_table *table)
{
    const eqf_column *first = &table->columns[0];
    size_t footer_row = first->first_text_row;
    if (!first->labels.count || footer_row + MAX_FOOTER_ROWS < table->row_count ||
        footer_row < 2 * (table->row_count - footer_row) || !isalpha((unsigned char)*first->labels.items[0]))
        return EQF_OK;
    for (size_t row = footer_row; row < table->row_count; row++)
        if (first->values[row] > LABEL_CODE_SCALE)
            return EQF_OK;
    EQF_NOTE(table, "the rows from line %zu ('%.40s') on are no samples and were left out",
             table->first_line + footer_row, first->labels.items[0]);
    table->row_count = footer_row;
    for (eqf_column *column = table->columns; column < table->columns + table->column_count; column++)
        column->labels.count = column->first_text_row < footer_row ? column->labels.count : 0;
    return EQF_OK;
}

/* In a column that contains any text, numbers are converted to labels too. */
static eqf_status finalize_column(eqf_label_encoder *labels, size_t c)
{
    eqf_column *column = &labels->table->columns[c];
    size_t text_count = labels->indices[c].cell_count, number_count = 0, numeric_label_count = 0;
    for (size_t k = 0; k < column->labels.count; k++) {
        const char *text = column->labels.items[k] + strspn(column->labels.items[k], "+-<>(.$");
        numeric_label_count += isdigit((unsigned char)*text) != 0;
    }
    for (size_t row = 0; row < labels->table->row_count; row++)
        number_count += column->values[row] > LABEL_CODE_SCALE;
    /* Numbers with a unit suffix are nearly all distinct, unlike labels such as 1a. */
    column->is_malformed_numeric =
        number_count >= text_count || (numeric_label_count == column->labels.count &&
                                       4 * numeric_label_count > text_count && numeric_label_count > 1);
    column->kind = EQF_CELL_TEXT;
    for (size_t row = 0; row < labels->table->row_count; row++) {
        char text[32];
        if (column->values[row] > LABEL_CODE_SCALE) {
            snprintf(text, sizeof text, "%.15g", column->values[row]);
            EQF_TRY(eqf_store_label(labels, c, row, text));
        }
        column->values[row] = column->values[row] / LABEL_CODE_SCALE - 1;
    }
    return EQF_OK;
}

eqf_status eqf_finalize_labels(eqf_label_encoder *labels)
{
    EQF_TRY(drop_footer(labels->table));
    for (size_t c = 0; c < labels->table->column_count; c++)
        if (labels->table->columns[c].labels.count)
            EQF_TRY(finalize_column(labels, c));
    return EQF_OK;
}
