/* The Jacobians of a sequence model along a trajectory, by reverse mode over a block of nodes at once. */
#ifndef EQF_NEURAL_SEQUENCE_LINEARIZATION_H
#define EQF_NEURAL_SEQUENCE_LINEARIZATION_H

#include "neural/sequence/time_grid.h"

enum { EQF_LINEARIZATION_BLOCK_SIZE = 32 };

/* Each matrix has a row for each node of the block, which holds [output][state] or [output][dynamics parameter]. */
typedef struct {
    const eqf_sequence_model *model;
    const eqf_time_grid *grid;
    eqf_tape *tape;
    eqf_matrix transition, observation;
    eqf_matrix transition_by_parameters, observation_by_parameters; /* data is NULL unless `includes_parameters` */
} eqf_linearization;

eqf_status eqf_create_linearization(eqf_linearization *out, const eqf_sequence_model *model, const eqf_time_grid *grid,
                                    bool includes_parameters, eqf_arena *arena);

/* Fills the matrices for the block of nodes from `first` on: the observation at the rows of `predicted`, and the
 * transition at those of `filtered`. */
eqf_status eqf_linearize_block(eqf_linearization *linearization, size_t first, eqf_matrix predicted,
                               eqf_matrix filtered, const double *parameters);

/* The rows of `table` hold matrices; returns that of `node`. */
static inline eqf_matrix eqf_view_node_matrix(eqf_matrix table, size_t node, size_t row_count)
{
    return eqf_view_matrix(eqf_get_row(table, node), row_count, table.column_count / EQF_MAX(row_count, 1));
}

#endif
