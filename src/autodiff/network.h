/* Small double-precision networks: layout, scaling, weights and serialization. network_derivatives.h evaluates them. */
#ifndef EQF_AUTODIFF_NETWORK_H
#define EQF_AUTODIFF_NETWORK_H

#include "base/document.h"

typedef enum {
    EQF_DENSE,      /* `depth` tanh layers and a linear one; depth 0 is a linear map */
    EQF_SINUSOIDAL, /* the same with a sinusoidal first layer, for oscillatory fields */
    EQF_GATED,      /* a sinusoidal first layer, then depth - 1 gated layers of the Deep Galerkin Method */
} eqf_architecture;

typedef struct {
    size_t input_count, output_count, width, depth; /* a width divisible by 8 is fastest */
    eqf_architecture architecture;
    /* If nonzero, the first layer has this many damped sinusoids, sin(a.x + b) exp(c.x + d), with a skip connection to
     * the output layer. They are the modes of linear equations, and in 3-D need far fewer weights than tanh units. */
    size_t sinusoid_count;
} eqf_network_layout;

typedef enum { EQF_INPUT, EQF_AFFINE, EQF_TANH, EQF_SINE, EQF_EXP, EQF_TIMES, EQF_PLUS, EQF_MINUS } eqf_operation;

/* A node of the computation graph, in topological order: the first is the input and the last the output. */
typedef struct {
    eqf_operation operation;
    size_t width;
    size_t operands[2], operand_count; /* indices of earlier nodes */
    size_t weight_offset; /* of an affine node; its weights are [each operand's units, then the bias][width] */
} eqf_graph_node;

/* Normalization: the layers operate on (value - center) / scale. */
typedef struct {
    double center, scale;
} eqf_scaling;

typedef struct {
    eqf_network_layout layout;
    eqf_scaling *input_scalings, *output_scalings; /* [input] and [output]; initially the identity */
    double *weights;                               /* may point into a longer parameter vector */
    size_t weight_count;
    /* The last time_scaled_count inputs are multiplied by input 0 (time), normalized by time_scaling, since the effect
     * of a rate constant grows from zero with time. Such a network has no input gradients and is not serialized. */
    size_t time_scaled_count;
    eqf_scaling time_scaling;
    eqf_graph_node *nodes;
    size_t node_count;
} eqf_network;

/* The weights are initialized to zero. */
eqf_status eqf_create_network(eqf_network *out, eqf_network_layout layout, eqf_arena *arena);
eqf_status eqf_copy_network(eqf_network *out, const eqf_network *source, eqf_arena *arena);

/* Random initialization. input_gains is each input's first-layer gain, or NULL for 1: about the phase change, in
 * radians, over one scale of that input. output_gain multiplies the output layer; a small one puts the initial outputs
 * near their centers. */
eqf_status eqf_initialize_weights(eqf_network *network, unsigned long seed, const double *input_gains,
                                  double output_gain);

/* Function-preserving weight transfer from a source of equal architecture and depth and no greater width, for any two
 * scalings. Additional units keep their incoming weights; their weights into the transferred units are zero. */
void eqf_transfer_weights(eqf_network *network, const eqf_network *source);

/* Mean and standard deviation; the scale of constant values is their magnitude, or 1. */
eqf_scaling eqf_compute_scaling(const double *values, size_t count);

/* A new reference, or NULL if out of memory. A model file's body may hold several (see model_type.h). */
json_t *eqf_serialize_network(const eqf_network *network);
/* Validates every key, since the file may be corrupt. */
eqf_status eqf_deserialize_network(eqf_network *out, const json_t *json, eqf_arena *arena);
/* Reads an array of exactly `count` finite numbers. */
eqf_status eqf_get_numbers(double *out, size_t count, const json_t *object, const char *key);

#endif
