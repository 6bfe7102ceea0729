/* Trainable layers on a tape. A layer holds only offsets into one parameter vector, so a model builds its layers in the
 * same way before training and before loading. */
#ifndef EQF_AUTODIFF_LAYERS_H
#define EQF_AUTODIFF_LAYERS_H

#include "autodiff/tensor_operations.h"

/* Consecutive parameters with one normal distribution of initial values. */
typedef struct {
    size_t count;
    double mean, stddev;
    double decay_scale; /* multiplies these parameters in the penalty of weight decay; 0 exempts them */
} eqf_parameter_block;

/* Start from {.arena = arena}. Allocation errors are deferred to eqf_initialize_parameters. */
typedef struct {
    eqf_arena *arena;
    eqf_parameter_block *blocks;
    size_t block_count, parameter_count;
} eqf_parameter_layout;

/* Returns the offset of the block. */
size_t eqf_add_parameters(eqf_parameter_layout *layout, eqf_parameter_block block);
eqf_status eqf_initialize_parameters(double **out, const eqf_parameter_layout *layout, unsigned long seed,
                                     eqf_arena *arena);
/* Each parameter's decay_scale. */
eqf_status eqf_list_decay_scales(double **out, const eqf_parameter_layout *layout, eqf_arena *arena);

typedef struct {
    size_t input_count, output_count, offset;
} eqf_dense_layer;

/* The initial weights have the standard deviation gain / sqrt(input_count), and the biases are 0. */
eqf_dense_layer eqf_add_dense_layer(eqf_parameter_layout *layout, size_t input_count, size_t output_count, double gain);
eqf_tensor *eqf_apply_dense_layer(eqf_dense_layer layer, eqf_tensor *x);

/* A multilayer perceptron: `depth` hidden layers of `width` units, and a linear output layer. */
typedef struct {
    size_t input_count, output_count, width, depth;
    double output_gain;         /* of the initial output layer */
    eqf_activation *activation; /* NULL for tanh */
    size_t offset;              /* set by eqf_add_mlp */
} eqf_mlp;

eqf_mlp eqf_add_mlp(eqf_parameter_layout *layout, eqf_mlp mlp);
eqf_tensor *eqf_apply_mlp(const eqf_mlp *mlp, eqf_tensor *x);
size_t eqf_count_mlp_parameters(const eqf_mlp *mlp);
/* Changes the initial `parameters` so that `mlp` computes the function of `source`, which has one hidden layer and the
 * same activation, SiLU or tanh. False, with no change, if `mlp` is too narrow. */
bool eqf_embed_mlp(double *parameters, const eqf_mlp *mlp, const double *source_parameters, const eqf_mlp *source);

/* A gated recurrent unit, with the reset gate applied after the recurrent product. */
typedef struct {
    eqf_dense_layer input, recurrent; /* each gives the reset gate, the update gate and the candidate */
} eqf_gru_cell;

eqf_gru_cell eqf_add_gru_cell(eqf_parameter_layout *layout, size_t input_count, size_t state_count);
/* Returns the next state. */
eqf_tensor *eqf_apply_gru_cell(const eqf_gru_cell *cell, eqf_tensor *state, eqf_tensor *x);

#endif
