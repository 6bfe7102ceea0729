/* The differentiable operations of a tape. */
#ifndef EQF_AUTODIFF_TENSOR_OPERATIONS_H
#define EQF_AUTODIFF_TENSOR_OPERATIONS_H

#include "autodiff/tape.h"

/* The matrix product. */
eqf_tensor *eqf_contract_tensors(eqf_tensor *a, eqf_tensor *b);
/* W x + b, where the parameters from `offset` on are [each input, then the bias][output], as in network.h. */
eqf_tensor *eqf_apply_affine(eqf_tensor *x, size_t offset, size_t output_count);

/* Elementwise. An operand with one row or one column is broadcast along that axis. */
eqf_tensor *eqf_add_tensors(eqf_tensor *a, eqf_tensor *b);
eqf_tensor *eqf_subtract_tensors(eqf_tensor *a, eqf_tensor *b);
eqf_tensor *eqf_multiply_tensors(eqf_tensor *a, eqf_tensor *b);
eqf_tensor *eqf_divide_tensors(eqf_tensor *a, eqf_tensor *b);
/* a + scale b */
eqf_tensor *eqf_add_scaled_tensor(eqf_tensor *a, double scale, eqf_tensor *b);
/* scale x + shift */
eqf_tensor *eqf_scale_tensor(eqf_tensor *x, double scale, double shift);

/* Elementwise functions. */
typedef eqf_tensor *eqf_activation(eqf_tensor *x);
eqf_activation eqf_apply_tanh, eqf_apply_sigmoid, eqf_apply_softplus, eqf_apply_silu, eqf_apply_exp, eqf_apply_log,
    eqf_apply_sine, eqf_apply_square;

eqf_tensor *eqf_slice_tensor(eqf_tensor *x, eqf_tensor_axis axis, size_t first, size_t count);
eqf_tensor *eqf_concatenate_tensors(eqf_tensor *a, eqf_tensor *b, eqf_tensor_axis axis);
/* Joins count >= 1 tensors. */
eqf_tensor *eqf_stack_tensors(eqf_tensor *const *parts, size_t count, eqf_tensor_axis axis);
/* Keeps the row-major order of the elements. */
eqf_tensor *eqf_reshape_tensor(eqf_tensor *x, size_t row_count, size_t column_count);
/* The result has length 1 along `axis`. */
eqf_tensor *eqf_sum_along_axis(eqf_tensor *x, eqf_tensor_axis axis);
/* A 1 x 1 tensor. */
eqf_tensor *eqf_sum_elements(eqf_tensor *x);

/* `indices` must stay valid until the backward pass. An index that is out of range, such as SIZE_MAX, gathers zeros and
 * scatters nothing. Gather: result[k] = x[indices[k]] for k < count. */
eqf_tensor *eqf_gather_tensor(eqf_tensor *x, eqf_tensor_axis axis, const size_t *indices, size_t count);
/* result[indices[k]] += x[k], where the result has length `count` along `axis`. */
eqf_tensor *eqf_scatter_add_tensor(eqf_tensor *x, eqf_tensor_axis axis, const size_t *indices, size_t count);

/* A recurrence: states[k] = step(states[k - 1], k, context) for k < count, from `initial`. Returns the array of the
 * states, which the tape owns, or NULL after an error. */
typedef eqf_tensor *eqf_scan_step(eqf_tensor *state, size_t index, const void *context);
eqf_tensor **eqf_scan_tensor(eqf_tensor *initial, size_t count, eqf_scan_step *step, const void *context);

/* Independent normal distributions. `log_stddev` may be broadcast to the shape of `mean`. */
typedef struct {
    eqf_tensor *mean, *log_stddev;
} eqf_gaussian;

/* A constant of standard normal values from tape->generator. */
eqf_tensor *eqf_sample_standard_normal(eqf_tape *tape, size_t row_count, size_t column_count);
/* A reparametrized sample, which is differentiable by the mean and the standard deviation. */
eqf_tensor *eqf_sample_gaussian(eqf_gaussian distribution);
/* Elementwise log p(x), and KL(q || p). */
eqf_tensor *eqf_compute_log_density(eqf_gaussian p, eqf_tensor *x);
eqf_tensor *eqf_compute_kl_divergence(eqf_gaussian q, eqf_gaussian p);

#endif
