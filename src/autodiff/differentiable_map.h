/* A vector function that is evaluated on a batch of points (lanes), with forward- and reverse-mode products. */
#ifndef EQF_AUTODIFF_DIFFERENTIABLE_MAP_H
#define EQF_AUTODIFF_DIFFERENTIABLE_MAP_H

#include "expr/program.h"

/* A structural nonzero of a Jacobian. Entries with equal indices add up. */
typedef struct {
    size_t input, output;
    double *values; /* [lane] */
} eqf_jacobian_entry;

/* Arrays are [quantity][lane]. The first `input_count` operands are differentiable; a parameter is an operand like any
 * other. A map holds its workspace, so one thread uses it at a time. */
typedef struct eqf_differentiable_map eqf_differentiable_map;
struct eqf_differentiable_map {
    size_t input_count, output_count, lane_count;
    void *context;
    /* With `should_linearize`, also fixes the point at which the two products take the Jacobian J. */
    void (*evaluate)(const eqf_differentiable_map *map, double *out, const eqf_operand *operands,
                     bool should_linearize);
    /* out[direction][output] += J tangents[direction][input], over the inputs first_input..first_input + count. */
    void (*add_jacobian_product)(const eqf_differentiable_map *map, double *out, const double *tangents,
                                 size_t first_input, size_t count, size_t direction_count);
    /* out[input] += J' adjoints[output]. */
    void (*add_transposed_product)(const eqf_differentiable_map *map, double *out, const double *adjoints);
    size_t active_lane_count;    /* a caller may lower it from lane_count; the other lanes of a result are undefined */
    eqf_jacobian_entry *entries; /* J, as `evaluate` leaves it */
    size_t entry_count;
};

/* For implementations: completes `map`, whose `evaluate` fills its entries, with the two products. */
eqf_differentiable_map eqf_add_sparse_products(eqf_differentiable_map map);

/* Compiles `outputs` and their nonzero partial derivatives by the first `input_count` of `operand_names`. A derivative
 * that is not finite, as that of sqrt(Max(x, 0)) at x < 0, counts as 0. `lane_count` is a multiple of EQF_VECTOR_WIDTH.
 */
eqf_status eqf_create_expression_map(eqf_differentiable_map *out, const eqf_expr *const *outputs, size_t output_count,
                                     eqf_strings operand_names, size_t input_count, size_t lane_count,
                                     eqf_arena *arena);

/* The derivative of an output by a parameter that the expressions do not contain, such as the zero coefficient of a
 * term that might be added. Such a parameter has no operand, and costs nothing unless the map is linearized. */
typedef struct {
    size_t input, output;
    const eqf_expr *derivative; /* stays as it is where it is not finite */
} eqf_parameter_slot;

/* An expression map with further inputs, from input_count on, that are given by `slots`. */
eqf_status eqf_create_slotted_expression_map(eqf_differentiable_map *out, const eqf_expr *const *outputs,
                                             size_t output_count, eqf_strings operand_names, size_t input_count,
                                             const eqf_parameter_slot *slots, size_t slot_count, size_t lane_count,
                                             eqf_arena *arena);

#endif
