#include "autodiff/tape.h"

enum { CHUNK_SIZE = 1 << 20, ALIGNMENT = 64 };

struct eqf_tape_chunk {
    struct eqf_tape_chunk *next;
    char *bytes;
    size_t size;
};

static void release_tape(void *object)
{
    eqf_tape *tape = object;
    gsl_rng_free(tape->generator);
    eqf_release_arena(&tape->arena);
}

eqf_status eqf_create_tape(eqf_tape **out, eqf_arena *arena)
{
    EQF_NEW(eqf_tape, tape, 1, arena);
    *out = tape->empty.tape = tape;
    EQF_TRY(eqf_register_cleanup(arena, tape, release_tape));
    EQF_ALLOC(tape->first_chunk, 1, arena);
    tape->chunk = tape->first_chunk;
    tape->generator = gsl_rng_alloc(gsl_rng_taus2);
    return tape->generator ? EQF_OK : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}

void eqf_reset_tape(eqf_tape *tape, const double *parameters, bool is_differentiable)
{
    tape->parameters = parameters;
    tape->is_differentiable = is_differentiable;
    tape->status = EQF_OK;
    tape->last = NULL;
    tape->chunk = tape->first_chunk;
    tape->used_size = 0;
}

eqf_status eqf_get_tape_status(const eqf_tape *tape)
{
    return tape->status;
}

static eqf_status append_chunk(eqf_tape *tape, size_t size)
{
    EQF_NEW(char, bytes, size + ALIGNMENT, &tape->arena);
    EQF_ALLOC(tape->chunk->next, 1, &tape->arena);
    *tape->chunk->next = (struct eqf_tape_chunk){NULL, bytes + -(uintptr_t)bytes % ALIGNMENT, size};
    return EQF_OK;
}

void *eqf_allocate_on_tape(eqf_tape *tape, size_t count, size_t size)
{
    size_t byte_count = (count * size / ALIGNMENT + 1) * ALIGNMENT;
    while (tape->status == EQF_OK && tape->used_size + byte_count > tape->chunk->size)
        if (tape->chunk->next)
            tape->chunk = tape->chunk->next, tape->used_size = 0;
        else
            tape->status = append_chunk(tape, EQF_MAX(4 * byte_count, (size_t)CHUNK_SIZE));
    if (tape->status != EQF_OK)
        return NULL;
    tape->used_size += byte_count;
    return tape->chunk->bytes + tape->used_size - byte_count;
}

eqf_tensor *eqf_record_operation(eqf_tape *tape, eqf_tensor node, bool has_parameters)
{
    bool has_adjoints = has_parameters && tape->is_differentiable;
    for (size_t k = 0; k < EQF_COUNT(node.operands); k++)
        has_adjoints |= node.operands[k] && node.operands[k]->adjoints;
    eqf_tensor *result = eqf_allocate_on_tape(tape, 1, sizeof *result);
    node.values = eqf_allocate_on_tape(tape, eqf_count_elements(&node), sizeof(double));
    node.adjoints = has_adjoints ? eqf_allocate_on_tape(tape, eqf_count_elements(&node), sizeof(double)) : NULL;
    if (tape->status != EQF_OK)
        return &tape->empty;
    node.tape = tape;
    node.previous = tape->last;
    *result = node;
    if (has_adjoints)
        tape->last = result;
    return result;
}

eqf_tensor *eqf_reject_shapes(const char *operation, const eqf_tensor *a, const eqf_tensor *b)
{
    if (a->tape->status == EQF_OK)
        a->tape->status = EQF_FAIL(EQF_BAD_CALL, "%s: the shapes %zu x %zu and %zu x %zu are incompatible", operation,
                                   a->row_count, a->column_count, b->row_count, b->column_count);
    return &a->tape->empty;
}

static eqf_tensor *record_leaf(eqf_tape *tape, eqf_tensor node, const double *values, bool has_adjoints)
{
    eqf_tensor *leaf = eqf_record_operation(tape, node, has_adjoints);
    if (leaf->values && values)
        memcpy(leaf->values, values, eqf_count_elements(leaf) * sizeof(double));
    else if (leaf->values)
        memset(leaf->values, 0, eqf_count_elements(leaf) * sizeof(double));
    return leaf;
}

eqf_tensor *eqf_record_constant(eqf_tape *tape, const double *values, size_t row_count, size_t column_count)
{
    return record_leaf(tape, (eqf_tensor){.row_count = row_count, .column_count = column_count}, values, false);
}

eqf_tensor *eqf_record_variable(eqf_tape *tape, const double *values, size_t row_count, size_t column_count)
{
    return record_leaf(tape, (eqf_tensor){.row_count = row_count, .column_count = column_count}, values, true);
}

static void backpropagate_parameters(const eqf_tensor *self)
{
    if (self->tape->parameter_adjoints.data)
        eqf_add_scaled(self->tape->parameter_adjoints.data + self->offset, 1, self->adjoints, eqf_count_elements(self));
}

eqf_tensor *eqf_record_parameters(eqf_tape *tape, size_t offset, size_t row_count, size_t column_count)
{
    eqf_tensor node = {row_count, column_count, .backpropagate = backpropagate_parameters, .offset = offset};
    return record_leaf(tape, node, tape->parameters + offset, true);
}

static void clear_adjoints(const eqf_tape *tape)
{
    for (const eqf_tensor *node = tape->last; node; node = node->previous)
        memset(node->adjoints, 0, eqf_count_elements(node) * sizeof(double));
}

static void run_backward_pass(eqf_matrix parameter_adjoints, const eqf_tensor *output)
{
    output->tape->parameter_adjoints = parameter_adjoints;
    for (const eqf_tensor *node = output; output->adjoints && node; node = node->previous)
        if (node->backpropagate)
            node->backpropagate(node);
}

eqf_status eqf_backpropagate(double *gradient, const eqf_tensor *output, const double *seeds)
{
    EQF_TRY(output->tape->status);
    clear_adjoints(output->tape);
    for (size_t i = 0; output->adjoints && i < eqf_count_elements(output); i++)
        output->adjoints[i] = seeds ? seeds[i] : 1;
    run_backward_pass((eqf_matrix){.data = gradient}, output);
    return EQF_OK;
}

eqf_status eqf_backpropagate_columns(eqf_matrix jacobian, const eqf_tensor *output, size_t row)
{
    EQF_TRY(output->tape->status);
    clear_adjoints(output->tape);
    for (size_t j = 0; output->adjoints && j < output->column_count; j++)
        output->adjoints[row * output->column_count + j] = 1;
    run_backward_pass(jacobian, output);
    return EQF_OK;
}
