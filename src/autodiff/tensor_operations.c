#include "autodiff/tensor_operations.h"
#include "expr/expr.h"

#include <gsl/gsl_randist.h>

static eqf_matrix view_adjoints(const eqf_tensor *x)
{
    return eqf_view_matrix(x->adjoints, x->row_count, x->column_count);
}

static void backpropagate_contraction(const eqf_tensor *self)
{
    const eqf_tensor *a = self->operands[0], *b = self->operands[1];
    if (a->adjoints)
        eqf_multiply_matrices(view_adjoints(a), 1, view_adjoints(self), EQF_NO_TRANSPOSE, eqf_view_tensor(b),
                              EQF_TRANSPOSE, 1);
    if (b->adjoints)
        eqf_multiply_matrices(view_adjoints(b), 1, eqf_view_tensor(a), EQF_TRANSPOSE, view_adjoints(self),
                              EQF_NO_TRANSPOSE, 1);
}

eqf_tensor *eqf_contract_tensors(eqf_tensor *a, eqf_tensor *b)
{
    if (a->column_count != b->row_count)
        return eqf_reject_shapes(__func__, a, b);
    eqf_tensor node = {a->row_count, b->column_count, .backpropagate = backpropagate_contraction, .operands = {a, b}};
    eqf_tensor *result = eqf_record_operation(a->tape, node, false);
    eqf_multiply_matrices(eqf_view_tensor(result), 1, eqf_view_tensor(a), EQF_NO_TRANSPOSE, eqf_view_tensor(b),
                          EQF_NO_TRANSPOSE, 0);
    return result;
}

EQF_VECTOR_CLONES static double sum_values(const double *values, size_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

EQF_VECTOR_CLONES static void add_outer_products(eqf_matrix jacobian, const eqf_tensor *self)
{
    enum { BLOCK_SIZE = 64 };
    const eqf_tensor *x = self->operands[0];
    size_t point_count = self->column_count;
    double adjoints[BLOCK_SIZE];
    for (size_t p = 0; p < point_count; p++)
        for (size_t first = 0; first < self->row_count; first += BLOCK_SIZE) {
            size_t count = EQF_MIN(self->row_count - first, (size_t)BLOCK_SIZE);
            for (size_t o = 0; o < count; o++)
                adjoints[o] = self->adjoints[(first + o) * point_count + p];
            double *out = eqf_get_row(jacobian, p) + self->offset + first;
            for (size_t i = 0; i <= x->row_count; i++, out += self->row_count) {
                double input = i < x->row_count ? x->values[i * point_count + p] : 1;
                for (size_t o = 0; o < count; o++)
                    out[o] += input * adjoints[o];
            }
        }
}

static void backpropagate_affine(const eqf_tensor *self)
{
    const eqf_tensor *x = self->operands[0];
    eqf_matrix out = self->tape->parameter_adjoints, adjoints = view_adjoints(self);
    if (x->adjoints)
        eqf_multiply_matrices(view_adjoints(x), 1,
                              eqf_view_matrix(self->tape->parameters + self->offset, x->row_count, self->row_count),
                              EQF_NO_TRANSPOSE, adjoints, EQF_NO_TRANSPOSE, 1);
    if (out.row_count) {
        add_outer_products(out, self);
    } else if (out.data) {
        eqf_matrix gradient = eqf_view_matrix(out.data + self->offset, x->row_count, self->row_count);
        eqf_multiply_matrices(gradient, 1, eqf_view_tensor(x), EQF_NO_TRANSPOSE, adjoints, EQF_TRANSPOSE, 1);
        for (size_t o = 0; o < self->row_count; o++)
            EQF_AT(gradient, x->row_count, o) += sum_values(eqf_get_row(adjoints, o), self->column_count);
    }
}

EQF_VECTOR_CLONES static void fill_rows(eqf_matrix out, const double *values)
{
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < out.column_count; j++)
            EQF_AT(out, i, j) = values[i];
}

eqf_tensor *eqf_apply_affine(eqf_tensor *x, size_t offset, size_t output_count)
{
    eqf_tensor node = {output_count, x->column_count, .backpropagate = backpropagate_affine, .operands = {x},
                       .offset = offset};
    eqf_tensor *result = eqf_record_operation(x->tape, node, true);
    eqf_matrix weights = eqf_view_matrix(x->tape->parameters + offset, x->row_count, output_count);
    fill_rows(eqf_view_tensor(result), eqf_get_row(weights, x->row_count));
    eqf_multiply_matrices(eqf_view_tensor(result), 1, weights, EQF_TRANSPOSE, eqf_view_tensor(x), EQF_NO_TRANSPOSE, 1);
    return result;
}

static size_t get_broadcast_row(const eqf_tensor *x, size_t row)
{
    return x->row_count == 1 ? 0 : row * x->column_count;
}

static void backpropagate_broadcast(const eqf_tensor *self)
{
    const eqf_tensor *x = self->operands[0];
    for (size_t i = 0; i < self->row_count; i++)
        if (x->column_count == self->column_count)
            eqf_add_scaled(x->adjoints, 1, self->adjoints + i * self->column_count, self->column_count);
        else
            x->adjoints[get_broadcast_row(x, i)] +=
                sum_values(self->adjoints + i * self->column_count, self->column_count);
}

static eqf_tensor *broadcast_tensor(eqf_tensor *x, size_t row_count, size_t column_count)
{
    if (x->row_count == row_count && x->column_count == column_count)
        return x;
    eqf_tensor node = {row_count, column_count, .backpropagate = backpropagate_broadcast, .operands = {x}};
    eqf_tensor *result = eqf_record_operation(x->tape, node, false);
    for (size_t i = 0; i < result->row_count; i++)
        if (x->column_count == column_count)
            memcpy(result->values + i * column_count, x->values, column_count * sizeof(double));
        else
            fill_rows(eqf_view_matrix(result->values + i * column_count, 1, column_count),
                      x->values + get_broadcast_row(x, i));
    return result;
}

static bool can_broadcast(size_t a, size_t b)
{
    return a == b || a == 1 || b == 1;
}

/* Completes `node` with the common shape of its operands, which it broadcasts to that shape. */
static eqf_tensor *record_binary_operation(eqf_tensor node)
{
    eqf_tensor *a = node.operands[0], *b = node.operands[1];
    if (!can_broadcast(a->row_count, b->row_count) || !can_broadcast(a->column_count, b->column_count))
        return eqf_reject_shapes("elementwise operation", a, b);
    node.row_count = a->row_count == 1 ? b->row_count : a->row_count;
    node.column_count = a->column_count == 1 ? b->column_count : a->column_count;
    for (size_t k = 0; k < 2; k++)
        node.operands[k] = broadcast_tensor(node.operands[k], node.row_count, node.column_count);
    return eqf_record_operation(a->tape, node, false);
}

/* Evaluates `expression` for each index i of the elements of `tensor`. */
#define FOR_EACH_ELEMENT(tensor, expression)                                                                           \
    do {                                                                                                               \
        size_t count_ = eqf_count_elements(tensor);                                                                    \
        _Pragma("omp simd") for (size_t i = 0; i < count_; i++)(expression);                                           \
    } while (0)

/* Defines `name`, which computes `value` from a, b and scale, with the given partial derivatives. */
#define DEFINE_BINARY_OPERATION(name, value, by_a, by_b)                                                               \
    EQF_VECTOR_CLONES static void backpropagate_##name(const eqf_tensor *self)                                         \
    {                                                                                                                  \
        __attribute__((unused)) const double *a = self->operands[0]->values, *b = self->operands[1]->values,           \
                                             *adjoints = self->adjoints, scale = self->scale;                          \
        double *a_adjoints = self->operands[0]->adjoints, *b_adjoints = self->operands[1]->adjoints;                   \
        if (a_adjoints)                                                                                                \
            FOR_EACH_ELEMENT(self, a_adjoints[i] += adjoints[i] * (by_a));                                             \
        if (b_adjoints)                                                                                                \
            FOR_EACH_ELEMENT(self, b_adjoints[i] += adjoints[i] * (by_b));                                             \
    }                                                                                                                  \
    EQF_VECTOR_CLONES static eqf_tensor *record_##name(eqf_tensor *left, double scale, eqf_tensor *right)              \
    {                                                                                                                  \
        eqf_tensor *result = record_binary_operation(                                                                  \
            (eqf_tensor){.backpropagate = backpropagate_##name, .operands = {left, right}, .scale = scale});           \
        double *out = result->values;                                                                                  \
        if (out) {                                                                                                     \
            const double *a = result->operands[0]->values, *b = result->operands[1]->values;                           \
            FOR_EACH_ELEMENT(result, out[i] = (value));                                                                \
        }                                                                                                              \
        return result;                                                                                                 \
    }

DEFINE_BINARY_OPERATION(sum, a[i] + scale * b[i], 1, scale)
DEFINE_BINARY_OPERATION(product, a[i] * b[i], b[i], a[i])
DEFINE_BINARY_OPERATION(quotient, a[i] / b[i], 1 / b[i], -a[i] / (b[i] * b[i]))

eqf_tensor *eqf_add_scaled_tensor(eqf_tensor *a, double scale, eqf_tensor *b)
{
    return record_sum(a, scale, b);
}

eqf_tensor *eqf_add_tensors(eqf_tensor *a, eqf_tensor *b)
{
    return record_sum(a, 1, b);
}

eqf_tensor *eqf_subtract_tensors(eqf_tensor *a, eqf_tensor *b)
{
    return record_sum(a, -1, b);
}

eqf_tensor *eqf_multiply_tensors(eqf_tensor *a, eqf_tensor *b)
{
    return record_product(a, 1, b);
}

eqf_tensor *eqf_divide_tensors(eqf_tensor *a, eqf_tensor *b)
{
    return record_quotient(a, 1, b);
}

static eqf_tensor *record_unary_operation(eqf_tensor *x, void (*backpropagate)(const eqf_tensor *), double scale)
{
    eqf_tensor node = {x->row_count, x->column_count, .backpropagate = backpropagate, .operands = {x}, .scale = scale};
    return eqf_record_operation(x->tape, node, false);
}

/* Defines the backward pass of an elementwise function with the given derivative in x, y and scale. */
#define DEFINE_UNARY_DERIVATIVE(name, derivative)                                                                      \
    EQF_VECTOR_CLONES static void backpropagate_##name(const eqf_tensor *self)                                         \
    {                                                                                                                  \
        __attribute__((unused)) const double *x = self->operands[0]->values, *y = self->values,                        \
                                             *adjoints = self->adjoints, scale = self->scale;                          \
        double *out = self->operands[0]->adjoints;                                                                     \
        FOR_EACH_ELEMENT(self, out[i] += adjoints[i] * (derivative));                                                  \
    }

DEFINE_UNARY_DERIVATIVE(scaling, scale)
DEFINE_UNARY_DERIVATIVE(tanh, 1 - y[i] * y[i])
DEFINE_UNARY_DERIVATIVE(sigmoid, (1 - y[i]) * y[i])
DEFINE_UNARY_DERIVATIVE(softplus, 1 / (1 + exp(-x[i])))
DEFINE_UNARY_DERIVATIVE(exp, y[i])
DEFINE_UNARY_DERIVATIVE(log, 1 / x[i])

EQF_VECTOR_CLONES static void transform_linearly(eqf_tensor *result, const double *x, double scale, double shift)
{
    double *out = result->values;
    FOR_EACH_ELEMENT(result, out[i] = scale * x[i] + shift);
}

eqf_tensor *eqf_scale_tensor(eqf_tensor *x, double scale, double shift)
{
    eqf_tensor *result = record_unary_operation(x, backpropagate_scaling, scale);
    transform_linearly(result, x->values, scale, shift);
    return result;
}

/* Fills `result` with a SIMD function of the expression library. */
static eqf_tensor *apply_function(eqf_tensor *result, const char *name, const double *x)
{
    const eqf_function *function = eqf_find_function(name);
    function->apply(function, result->values, &x, eqf_count_elements(result));
    return result;
}

/* Fills `result` with shift + scale / (1 + exp(rate x)). This takes half the time of the library's tanh, and has an
 * absolute error of 1e-16. */
EQF_VECTOR_CLONES static eqf_tensor *apply_logistic(eqf_tensor *result, const double *x, double rate, double scale,
                                                    double shift)
{
    double *out = result->values;
    transform_linearly(result, x, rate, 0);
    apply_function(result, "exp", out);
    FOR_EACH_ELEMENT(result, out[i] = shift + scale / (1 + out[i]));
    return result;
}

eqf_tensor *eqf_apply_tanh(eqf_tensor *x)
{
    return apply_logistic(record_unary_operation(x, backpropagate_tanh, 0), x->values, 2, -2, 1);
}

eqf_tensor *eqf_apply_sigmoid(eqf_tensor *x)
{
    return apply_logistic(record_unary_operation(x, backpropagate_sigmoid, 0), x->values, -1, 1, 0);
}

eqf_tensor *eqf_apply_softplus(eqf_tensor *x)
{
    eqf_tensor *result = record_unary_operation(x, backpropagate_softplus, 0);
    FOR_EACH_ELEMENT(result, result->values[i] = fmax(x->values[i], 0) + log1p(exp(-fabs(x->values[i]))));
    return result;
}

eqf_tensor *eqf_apply_silu(eqf_tensor *x)
{
    return eqf_multiply_tensors(x, eqf_apply_sigmoid(x));
}

eqf_tensor *eqf_apply_exp(eqf_tensor *x)
{
    return apply_function(record_unary_operation(x, backpropagate_exp, 0), "exp", x->values);
}

eqf_tensor *eqf_apply_log(eqf_tensor *x)
{
    return apply_function(record_unary_operation(x, backpropagate_log, 0), "log", x->values);
}

static void backpropagate_sine(const eqf_tensor *self)
{
    const double *cosines = self->context;
    double *out = self->operands[0]->adjoints;
    FOR_EACH_ELEMENT(self, out[i] += self->adjoints[i] * cosines[i]);
}

eqf_tensor *eqf_apply_sine(eqf_tensor *x)
{
    eqf_tensor *cosines =
        x->adjoints
            ? apply_function(eqf_record_constant(x->tape, NULL, x->row_count, x->column_count), "cos", x->values)
            : x;
    eqf_tensor *result = apply_function(record_unary_operation(x, backpropagate_sine, 0), "sin", x->values);
    result->context = cosines->values;
    return result;
}

eqf_tensor *eqf_apply_square(eqf_tensor *x)
{
    return eqf_multiply_tensors(x, x);
}

static size_t get_length(const eqf_tensor *x, eqf_tensor_axis axis)
{
    return axis == EQF_ROWS ? x->row_count : x->column_count;
}

/* A node with the shape of `x`, but for `length` along `axis`. */
static eqf_tensor create_resized_node(eqf_tensor *x, eqf_tensor_axis axis, size_t length,
                                      void (*backpropagate)(const eqf_tensor *))
{
    return (eqf_tensor){axis == EQF_ROWS ? length : x->row_count, axis == EQF_ROWS ? x->column_count : length,
                        .backpropagate = backpropagate, .operands = {x}, .axis = axis};
}

/* The block of `matrix` with the shape of `part` that starts at index `first` along `axis`. */
static eqf_matrix view_block(eqf_matrix matrix, eqf_tensor_axis axis, size_t first, const eqf_tensor *part)
{
    return eqf_view_submatrix(matrix, axis == EQF_ROWS ? first : 0, axis == EQF_ROWS ? 0 : first, part->row_count,
                              part->column_count);
}

static void add_matrix(eqf_matrix out, eqf_matrix source)
{
    for (size_t i = 0; i < out.row_count; i++)
        eqf_add_scaled(eqf_get_row(out, i), 1, eqf_get_row(source, i), out.column_count);
}

static void backpropagate_slice(const eqf_tensor *self)
{
    add_matrix(view_block(view_adjoints(self->operands[0]), self->axis, self->offset, self), view_adjoints(self));
}

eqf_tensor *eqf_slice_tensor(eqf_tensor *x, eqf_tensor_axis axis, size_t first, size_t count)
{
    eqf_tensor node = create_resized_node(x, axis, first + count, NULL);
    if (first + count > get_length(x, axis))
        return eqf_reject_shapes(__func__, x, &node);
    node = create_resized_node(x, axis, count, backpropagate_slice);
    node.offset = first;
    eqf_tensor *result = eqf_record_operation(x->tape, node, false);
    if (result->values)
        eqf_copy_matrix(eqf_view_tensor(result), view_block(eqf_view_tensor(x), axis, first, result));
    return result;
}

static void backpropagate_stack(const eqf_tensor *self)
{
    eqf_tensor *const *parts = self->context;
    for (size_t k = 0, first = 0; k < self->offset; first += get_length(parts[k++], self->axis))
        if (parts[k]->adjoints)
            add_matrix(view_adjoints(parts[k]), view_block(view_adjoints(self), self->axis, first, parts[k]));
}

eqf_tensor *eqf_stack_tensors(eqf_tensor *const *parts, size_t count, eqf_tensor_axis axis)
{
    eqf_tensor_axis other_axis = axis == EQF_ROWS ? EQF_COLUMNS : EQF_ROWS;
    eqf_tensor **copies = eqf_allocate_on_tape(parts[0]->tape, count, sizeof *copies);
    size_t length = 0;
    bool has_adjoints = false;
    for (size_t k = 0; copies && k < count; k++) {
        if (get_length(parts[k], other_axis) != get_length(parts[0], other_axis))
            return eqf_reject_shapes(__func__, parts[0], parts[k]);
        copies[k] = parts[k];
        length += get_length(parts[k], axis);
        has_adjoints |= parts[k]->adjoints != NULL;
    }
    eqf_tensor node = create_resized_node(parts[0], axis, length, backpropagate_stack);
    node.context = copies, node.offset = count;
    eqf_tensor *result = eqf_record_operation(parts[0]->tape, node, has_adjoints);
    for (size_t k = 0, first = 0; result->values && k < count; first += get_length(parts[k++], axis))
        eqf_copy_matrix(view_block(eqf_view_tensor(result), axis, first, parts[k]), eqf_view_tensor(parts[k]));
    return result;
}

eqf_tensor *eqf_concatenate_tensors(eqf_tensor *a, eqf_tensor *b, eqf_tensor_axis axis)
{
    return eqf_stack_tensors((eqf_tensor *[]){a, b}, 2, axis);
}

eqf_tensor *eqf_reshape_tensor(eqf_tensor *x, size_t row_count, size_t column_count)
{
    eqf_tensor node = {row_count, column_count, .backpropagate = backpropagate_scaling, .operands = {x}, .scale = 1};
    if (eqf_count_elements(&node) != eqf_count_elements(x))
        return eqf_reject_shapes(__func__, x, &node);
    eqf_tensor *result = eqf_record_operation(x->tape, node, false);
    transform_linearly(result, x->values, 1, 0);
    return result;
}

static void backpropagate_reduction(const eqf_tensor *self)
{
    eqf_matrix out = view_adjoints(self->operands[0]);
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < out.column_count; j++)
            EQF_AT(out, i, j) += self->adjoints[self->axis == EQF_ROWS ? j : i];
}

/* Like eqf_record_operation, with values of 0. */
static eqf_tensor *record_accumulator(eqf_tensor node)
{
    eqf_tensor *result = eqf_record_operation(node.operands[0]->tape, node, false);
    FOR_EACH_ELEMENT(result, result->values[i] = 0);
    return result;
}

eqf_tensor *eqf_sum_along_axis(eqf_tensor *x, eqf_tensor_axis axis)
{
    eqf_tensor *result = record_accumulator(create_resized_node(x, axis, 1, backpropagate_reduction));
    for (size_t i = 0; result->values && i < x->row_count; i++)
        if (axis == EQF_ROWS)
            eqf_add_scaled(result->values, 1, x->values + i * x->column_count, x->column_count);
        else
            result->values[i] = sum_values(x->values + i * x->column_count, x->column_count);
    return result;
}

eqf_tensor *eqf_sum_elements(eqf_tensor *x)
{
    return eqf_sum_along_axis(eqf_sum_along_axis(x, EQF_COLUMNS), EQF_ROWS);
}

/* listed[k] += indexed[indices[k]] along the node's axis; with `is_scatter`, indexed[indices[k]] += listed[k]. */
static void add_by_index(eqf_matrix listed, eqf_matrix indexed, const eqf_tensor *node, bool is_scatter)
{
    const size_t *indices = node->context;
    for (size_t i = 0; i < listed.row_count; i++) {
        size_t row = node->axis == EQF_ROWS ? indices[i] : i;
        if (row >= indexed.row_count)
            continue;
        double *a = eqf_get_row(listed, i), *b = eqf_get_row(indexed, row);
        if (node->axis == EQF_ROWS)
            eqf_add_scaled(is_scatter ? b : a, 1, is_scatter ? a : b, listed.column_count);
        for (size_t j = 0; node->axis == EQF_COLUMNS && j < listed.column_count; j++)
            if (indices[j] < indexed.column_count && is_scatter)
                b[indices[j]] += a[j];
            else if (indices[j] < indexed.column_count)
                a[j] += b[indices[j]];
    }
}

static void backpropagate_gather(const eqf_tensor *self)
{
    add_by_index(view_adjoints(self), view_adjoints(self->operands[0]), self, true);
}

static void backpropagate_scatter(const eqf_tensor *self)
{
    add_by_index(view_adjoints(self->operands[0]), view_adjoints(self), self, false);
}

eqf_tensor *eqf_gather_tensor(eqf_tensor *x, eqf_tensor_axis axis, const size_t *indices, size_t count)
{
    eqf_tensor node = create_resized_node(x, axis, count, backpropagate_gather);
    node.context = indices;
    eqf_tensor *result = record_accumulator(node);
    add_by_index(eqf_view_tensor(result), eqf_view_tensor(x), &node, false);
    return result;
}

eqf_tensor *eqf_scatter_add_tensor(eqf_tensor *x, eqf_tensor_axis axis, const size_t *indices, size_t count)
{
    eqf_tensor node = create_resized_node(x, axis, count, backpropagate_scatter);
    node.context = indices;
    eqf_tensor *result = record_accumulator(node);
    if (result->values)
        add_by_index(eqf_view_tensor(x), eqf_view_tensor(result), &node, true);
    return result;
}

eqf_tensor **eqf_scan_tensor(eqf_tensor *initial, size_t count, eqf_scan_step *step, const void *context)
{
    eqf_tensor **states = eqf_allocate_on_tape(initial->tape, count, sizeof *states);
    for (size_t k = 0; states && k < count; k++)
        states[k] = step(k ? states[k - 1] : initial, k, context);
    return states;
}

eqf_tensor *eqf_sample_standard_normal(eqf_tape *tape, size_t row_count, size_t column_count)
{
    eqf_tensor *noise = eqf_record_constant(tape, NULL, row_count, column_count);
    for (size_t i = 0; i < eqf_count_elements(noise); i++)
        noise->values[i] = gsl_ran_gaussian_ziggurat(tape->generator, 1);
    return noise;
}

eqf_tensor *eqf_sample_gaussian(eqf_gaussian p)
{
    eqf_tensor *noise = eqf_sample_standard_normal(p.mean->tape, p.mean->row_count, p.mean->column_count);
    return eqf_add_tensors(p.mean, eqf_multiply_tensors(eqf_apply_exp(p.log_stddev), noise));
}

/* ((x - mean) / stddev)^2 */
static eqf_tensor *compute_squared_distance(eqf_gaussian p, eqf_tensor *x)
{
    eqf_tensor *precision = eqf_apply_exp(eqf_scale_tensor(p.log_stddev, -2, 0));
    return eqf_multiply_tensors(eqf_apply_square(eqf_subtract_tensors(x, p.mean)), precision);
}

eqf_tensor *eqf_compute_log_density(eqf_gaussian p, eqf_tensor *x)
{
    eqf_tensor *normalization = eqf_scale_tensor(p.log_stddev, -1, -log(2 * M_PI) / 2);
    return eqf_add_scaled_tensor(normalization, -0.5, compute_squared_distance(p, x));
}

eqf_tensor *eqf_compute_kl_divergence(eqf_gaussian q, eqf_gaussian p)
{
    eqf_tensor *log_ratio = eqf_subtract_tensors(q.log_stddev, p.log_stddev);
    eqf_tensor *variance_ratio = eqf_apply_exp(eqf_scale_tensor(log_ratio, 2, 0));
    eqf_tensor *moments = eqf_add_tensors(variance_ratio, compute_squared_distance(p, q.mean));
    return eqf_add_scaled_tensor(eqf_scale_tensor(log_ratio, -1, -0.5), 0.5, moments);
}
