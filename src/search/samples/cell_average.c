#include "search/samples/cell_average.h"

typedef struct {
    double key;
    size_t row;
} keyed_row;

typedef struct {
    eqf_cell_averages *cells;
    eqf_matrix variable_means; /* [variable][cell] */
    const eqf_sample_table *table;
    const double *target, *weights;
    size_t axis_count;
} partition;

static int compare_rows(const void *left, const void *right)
{
    const keyed_row *a = left, *b = right;
    return a->key != b->key ? eqf_compare_doubles(&a->key, &b->key) : (a->row > b->row) - (a->row < b->row);
}

static void add_cell(const partition *p, const keyed_row *rows, size_t count)
{
    size_t cell = p->cells->table.row_count++;
    double *total = &p->cells->weights[cell];
    for (size_t i = 0; i < count; i++)
        *total += p->weights[rows[i].row];
    for (size_t i = 0; i < count; i++) {
        double weight = p->weights[rows[i].row] / *total;
        p->cells->means[cell] += weight * p->target[rows[i].row];
        for (size_t v = 0; v < p->table->names.count; v++)
            EQF_AT(p->variable_means, v, cell) += weight * p->table->columns[v].values[rows[i].row];
    }
}

static void bisect_rows(const partition *p, keyed_row *rows, size_t count, size_t depth)
{
    if (!depth || count < 2) {
        add_cell(p, rows, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        rows[i].key = p->table->columns[depth % p->axis_count].values[rows[i].row];
    qsort(rows, count, sizeof *rows, compare_rows);
    bisect_rows(p, rows, count / 2, depth - 1);
    bisect_rows(p, rows + count / 2, count - count / 2, depth - 1);
}

eqf_status eqf_average_over_cells(eqf_cell_averages *out, const eqf_sample_table *table, const double *target,
                                  const double *weights, size_t axis_count, size_t depth, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t cell_count = (size_t)1 << depth, count = 0;
    keyed_row *rows = NULL;
    *out = (eqf_cell_averages){.table.variables = table->variables};
    EQF_NEW_MATRIX(means, table->names.count, cell_count, arena);
    EQF_ALLOC(out->means, cell_count, arena);
    EQF_ALLOC(out->weights, cell_count, arena);
    for (size_t v = 0; v < table->names.count; v++)
        EQF_TRY(eqf_add_table_variable(&out->table, table->names.items[v], table->definitions[v], eqf_get_row(means, v),
                                       arena));
    for (size_t k = 0; k < table->row_count; k++)
        if (weights[k] > 0)
            EQF_PUSH(rows, count, scratch, (keyed_row){.row = k});
    if (count)
        bisect_rows(&(partition){out, means, table, target, weights, axis_count}, rows, count, depth);
    return EQF_OK;
}
