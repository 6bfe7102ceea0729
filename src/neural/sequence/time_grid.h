/* The times at which a sequence model has a state (nodes), with the standardized inputs and measurements there. */
#ifndef EQF_NEURAL_SEQUENCE_TIME_GRID_H
#define EQF_NEURAL_SEQUENCE_TIME_GRID_H

#include "neural/sequence/sequence_model.h"

/* Samples in the data's units. */
typedef struct {
    eqf_axis times, input_times;
    const double **values; /* [variable][sample]; NULL for a field that is not measured */
    const float **weights; /* [field][sample]; NULL for a field whose weights are all 1 */
} eqf_sample_series;

/* Consecutive nodes with one initial state. */
typedef struct {
    size_t first, count;
    size_t series_index; /* in a training grid, that of the series which it is a part of */
} eqf_node_range;

/* Zeroed means empty. */
typedef struct {
    double *times;
    double **records; /* [node]: the members of eqf_interval_batch in order, for the interval to the next node */
    size_t node_count;
    eqf_node_range *segments; /* disjoint, in increasing order */
    size_t segment_count;
} eqf_time_grid;

/* Allocates the arrays of `out` and fills them from the samples first..first + count of a run. Columns match by name,
 * and every input must have one. */
eqf_status eqf_view_sample_series(eqf_sample_series *out, const eqf_sequence_model *model, const eqf_dataset *data,
                                  size_t run, size_t first, size_t count, eqf_arena *arena);

/* Appends one segment. Its nodes are the sample times, with as many between them as model->step requires. If
 * `is_uniform`, they are model->step apart instead, and measurements are interpolated to the nearest one. */
eqf_status eqf_append_segment(eqf_time_grid *grid, const eqf_sequence_model *model, const eqf_sample_series *series,
                              bool is_uniform, eqf_arena *arena);

/* Column k is node nodes[k]; if `nodes` is NULL, it is node first + k * stride. */
typedef struct {
    size_t count, first, stride;
    const size_t *nodes;
} eqf_node_list;

static inline size_t eqf_get_node(eqf_node_list list, size_t column)
{
    return list.nodes ? list.nodes[column] : list.first + column * list.stride;
}

eqf_interval_batch eqf_record_intervals(eqf_tape *tape, const eqf_sequence_model *model, const eqf_time_grid *grid,
                                        eqf_node_list nodes);
/* A variable whose columns are the listed rows of `table`. */
eqf_tensor *eqf_record_node_values(eqf_tape *tape, eqf_matrix table, eqf_node_list nodes);

/* Node indices at which windows of `length` nodes start. */
eqf_status eqf_list_windows(size_t **out, size_t *count, const eqf_time_grid *grid, size_t length, eqf_arena *arena);

/* The measurements of a node, followed by their weights. */
static inline const double *eqf_get_measurements(const eqf_sequence_model *model, const eqf_time_grid *grid,
                                                 size_t node)
{
    return grid->records[node] + 1 + 3 * model->variables.input_count;
}

#endif
