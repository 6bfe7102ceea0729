/* The columns of a simulation's table: axes, run and node, fields, inputs, interval bounds. */
#include "api/simulation_plan.h"

static eqf_status add_column(eqf_simulation *table, const char *name)
{
    table->names[table->column_count] = eqf_format(&table->arena, "%s", name);
    EQF_ALLOC(table->columns[table->column_count++], table->row_count, &table->arena);
    return EQF_OK;
}

/* With options->like, the columns keep the headers of the reference dataset. */
eqf_status eqf_allocate_simulation_columns(eqf_simulation_plan *p, eqf_arena *arena)
{
    eqf_simulation *table = p->table;
    const eqf_dataset *reference = p->options->like;
    const eqf_signature *signature = &table->loaded_model.predictor.signature;
    const eqf_variables *variables = &signature->variables;
    table->is_steady = eqf_is_steady(signature);
    size_t capacity = (table->axis_count = strlen(variables->axes) - table->is_steady) + 2 + 3 * variables->field_count;
    EQF_ALLOC(table->names, capacity, &table->arena);
    EQF_ALLOC(table->columns, capacity, &table->arena);
    EQF_ALLOC(p->field_indices, capacity, arena);
    for (size_t a = table->is_steady; variables->axes[a]; a++)
        EQF_TRY(add_column(table, reference ? reference->axis_columns[a] : (char[]){variables->axes[a], 0}));
    bool is_name_taken = eqf_find_string(variables->fields, variables->field_count, "run") < variables->field_count;
    if ((table->has_run_column = p->run_count > p->node_count))
        EQF_TRY(add_column(table, is_name_taken ? "run number" : "run"));
    if (table->graph)
        EQF_TRY(add_column(table, EQF_NODE_COLUMN));
    table->first_field = table->column_count;
    for (int is_input = 0; is_input < 2; is_input++) {
        table->first_input = table->column_count;
        for (size_t f = 0; f < variables->field_count; f++) {
            size_t column = reference ? eqf_find_measured_field(signature, f, reference) : 0;
            if ((signature->orders[f] == EQF_EXOGENOUS) != is_input)
                continue;
            p->field_indices[table->column_count] = f;
            EQF_TRY(add_column(table, reference && column < reference->field_count ? reference->fields[column].column
                                                                                   : variables->fields[f]));
        }
    }
    table->bound_count = p->options->interval > 0 ? 2 * (table->first_input - table->first_field) : 0;
    for (size_t k = 0; k < table->bound_count; k++)
        EQF_TRY(add_column(table,
                           eqf_format(arena, "%s_%s", variables->fields[p->field_indices[table->first_field + k / 2]],
                                      k % 2 ? "upper" : "lower")));
    return EQF_OK;
}

static void write_coordinates(const eqf_simulation_plan *p, size_t run, size_t first)
{
    const eqf_problem *problem = &p->problems[run];
    size_t size = problem->axes[0].count * problem->snapshot_size, stride = size;
    for (size_t a = p->table->is_steady; a < problem->axis_count; a++) {
        double *column = p->table->columns[a - p->table->is_steady] + first;
        double origin = !a && p->options->like ? p->options->like->time_origin : 0;
        stride /= problem->axes[a].count;
        for (size_t i = 0; i < size;)
            for (size_t k = 0; k < problem->axes[a].count; k++)
                for (size_t end = i + stride; i < end; i++)
                    column[i] = problem->axes[a].coords[k] + origin;
    }
    size_t run_number = run / p->node_count + 1, node_number = run % p->node_count + 1;
    for (size_t c = p->table->axis_count; c < p->table->first_field; c++)
        for (size_t i = 0; i < size; i++)
            p->table->columns[c][first + i] =
                (double)(c == p->table->axis_count && p->table->has_run_column ? run_number : node_number);
}

eqf_status eqf_store_simulated_run(const eqf_simulation_plan *p, const eqf_prediction *prediction, size_t run,
                                   size_t first_row)
{
    eqf_simulation *table = p->table;
    const eqf_problem *problem = &p->problems[run];
    write_coordinates(p, run, first_row);
    for (size_t c = table->first_field; c < table->column_count - table->bound_count; c++)
        memcpy(table->columns[c] + first_row,
               c < table->first_input ? prediction->values[p->field_indices[c]]
                                      : problem->fields[p->field_indices[c]].values,
               problem->axes[0].count * problem->snapshot_size * sizeof(double));
    table->error = fmax(table->error, prediction->error);
    return eqf_merge_notes(&table->notes, prediction->notes, &table->arena);
}

double *eqf_get_bound_column(const eqf_simulation *table, size_t field_column, size_t side)
{
    return table->columns[table->column_count - table->bound_count + 2 * (field_column - table->first_field) + side];
}

double eqf_compute_column_noise(const eqf_simulation *table, size_t column, double relative_noise)
{
    eqf_error_sums moments = {0};
    for (size_t i = 0; i < table->row_count; i++)
        eqf_accumulate_error(&moments, 0, table->columns[column][i]);
    return relative_noise * sqrt(moments.total_sum_squares / moments.count);
}
