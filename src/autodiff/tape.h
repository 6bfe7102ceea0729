/* Reverse-mode differentiation of matrix programs. An operation computes its result at once and records it on a tape.
 * A tensor is [feature][point]: each column is one item of a batch, such as a trajectory, a node or a grid point.
 *
 * Errors are deferred: after a shape mismatch or a failed allocation every operation returns an empty tensor, and
 * eqf_get_tape_status fails. Check it before accessing `values`. One thread uses a tape at a time. */
#ifndef EQF_AUTODIFF_TAPE_H
#define EQF_AUTODIFF_TAPE_H

#include "linalg/dense.h"

#include <gsl/gsl_rng.h>

typedef struct eqf_tape eqf_tape;
typedef struct eqf_tensor eqf_tensor;

/* The axis that an operation indexes, joins or sums over. */
typedef enum { EQF_ROWS, EQF_COLUMNS } eqf_tensor_axis;

struct eqf_tensor {
    size_t row_count, column_count;
    double *values;   /* row-major and contiguous */
    double *adjoints; /* the same shape, after a backward pass; NULL for a tensor that depends only on constants */
    eqf_tape *tape;
    /* The rest is for the implementation of operations. */
    void (*backpropagate)(const eqf_tensor *self); /* adds to those operands' adjoints that are not NULL */
    eqf_tensor *operands[2], *previous;
    const void *context;
    size_t offset;
    double scale;
    eqf_tensor_axis axis;
};

struct eqf_tape {
    const double *parameters;
    gsl_rng *generator; /* of the sampling operations; seed it with gsl_rng_set */
    size_t shard;       /* distinguishes tapes that are in use at once, for a caller's own workspaces */
    /* The rest is for the implementation of operations. */
    eqf_matrix parameter_adjoints; /* of the backward pass in progress */
    bool is_differentiable;
    eqf_status status;
    eqf_tensor *last, empty;
    struct eqf_tape_chunk *first_chunk, *chunk;
    size_t used_size;
    eqf_arena arena;
};

/* `arena` releases the tape. */
eqf_status eqf_create_tape(eqf_tape **out, eqf_arena *arena);
/* Invalidates all tensors and keeps their memory for reuse. Without `is_differentiable`, no tensor has adjoints. */
void eqf_reset_tape(eqf_tape *tape, const double *parameters, bool is_differentiable);
eqf_status eqf_get_tape_status(const eqf_tape *tape);

/* Computes the adjoint of every tensor for the function sum(seeds * output), and adds those of the parameters to
 * `gradient`, which may be NULL. NULL `seeds` are all 1. May be repeated with other seeds. */
eqf_status eqf_backpropagate(double *gradient, const eqf_tensor *output, const double *seeds);
/* The same for row `row` of `output`, but adds each column's gradient to its own row of `jacobian`. The columns must be
 * independent, and the parameters must enter through eqf_apply_affine alone. */
eqf_status eqf_backpropagate_columns(eqf_matrix jacobian, const eqf_tensor *output, size_t row);

/* Leaves. `values` are copied; NULL gives zeros, which the caller may overwrite. Only a variable has adjoints. */
eqf_tensor *eqf_record_constant(eqf_tape *tape, const double *values, size_t row_count, size_t column_count);
eqf_tensor *eqf_record_variable(eqf_tape *tape, const double *values, size_t row_count, size_t column_count);
/* tape->parameters from `offset` on, as a matrix. */
eqf_tensor *eqf_record_parameters(eqf_tape *tape, size_t offset, size_t row_count, size_t column_count);

static inline eqf_matrix eqf_view_tensor(const eqf_tensor *tensor)
{
    return eqf_view_matrix(tensor->values, tensor->row_count, tensor->column_count);
}

static inline size_t eqf_count_elements(const eqf_tensor *tensor)
{
    return tensor->row_count * tensor->column_count;
}

/* Uninitialized memory that is valid until the next reset, such as for indices. NULL after an error. */
void *eqf_allocate_on_tape(eqf_tape *tape, size_t count, size_t size);

/* For new operations: appends a copy of `node` with uninitialized values. It has adjoints if an operand has, or if
 * `has_parameters`. Returns tape->empty after an error, so the caller's loops over the result do nothing. */
eqf_tensor *eqf_record_operation(eqf_tape *tape, eqf_tensor node, bool has_parameters);
/* Sets the deferred error, unless there is one, and returns tape->empty. */
eqf_tensor *eqf_reject_shapes(const char *operation, const eqf_tensor *a, const eqf_tensor *b);

#endif
