/* The training data of a sequence model, as segments of a time grid. */
#ifndef EQF_NEURAL_SEQUENCE_TRAINING_GRID_H
#define EQF_NEURAL_SEQUENCE_TRAINING_GRID_H

#include "neural/sequence/time_grid.h"

/* Of a large dataset, `averages` holds a part, and `samples` a part of that. */
typedef struct {
    eqf_time_grid samples;  /* the measurements at their own times */
    eqf_time_grid averages; /* the same, with fewer nodes where a deterministic model's data is oversampled */
    size_t *nearest_nodes;  /* [node of samples]: that of averages; NULL if the grids are the same */
    double *noise_levels;   /* [field]: a low estimate of the noise of the averages, from the smoother */
} eqf_training_grids;

/* Also sets model->variables, step and time_scale. */
eqf_status eqf_create_training_grids(eqf_training_grids *out, eqf_sequence_model *model, const eqf_dataset *data,
                                     eqf_arena *arena);

#endif
