#include "expr/program.h"

/* BLOCK_SIZE points amortize the instruction dispatch while the registers stay in cache. */
enum { BLOCK_SIZE = 128, MAX_ARGUMENTS = 64, MAX_UNROLLED_EXPONENT = 32 };

typedef enum { CONSTANT, INPUT, SCALE, ADD_SCALED, MULTIPLY, RECIPROCAL, SQUARE_ROOT, POWER, CALL } opcode;

/* Instruction i writes register i. */
typedef struct {
    opcode code;
    size_t a, b;
    double value;
    const eqf_function *function;
    const size_t *args;
} instruction;

struct eqf_program {
    instruction *instructions;
    size_t instruction_count, *outputs, output_count;
};

typedef struct {
    const eqf_expr *e;
    size_t register_index;
} cache_entry;

typedef struct {
    eqf_program *program;
    const char *const *inputs;
    size_t input_count;
    cache_entry *cache; /* open-addressing hash table of compiled subexpressions */
    size_t cache_count, capacity;
    eqf_arena *arena, *scratch;
} compiler;

static cache_entry *find_cache_entry(const compiler *c, const eqf_expr *e)
{
    size_t i = e->hash & (c->capacity - 1);
    while (c->cache[i].e && !eqf_is_equal_expr(c->cache[i].e, e))
        i = (i + 1) & (c->capacity - 1);
    return &c->cache[i];
}

static eqf_status insert_cache_entry(compiler *c, const eqf_expr *e, size_t result)
{
    if (2 * ++c->cache_count > c->capacity) {
        const cache_entry *old = c->cache;
        size_t old_capacity = c->capacity;
        c->capacity *= 4;
        EQF_ALLOC(c->cache, c->capacity, c->scratch);
        for (size_t i = 0; i < old_capacity; i++)
            if (old[i].e)
                *find_cache_entry(c, old[i].e) = old[i];
    }
    *find_cache_entry(c, e) = (cache_entry){e, result};
    return EQF_OK;
}

static eqf_status emit_instruction(size_t *result, compiler *c, instruction op)
{
    *result = c->program->instruction_count;
    EQF_PUSH(c->program->instructions, c->program->instruction_count, c->arena, op);
    return EQF_OK;
}

static eqf_status compile_expr(size_t *result, compiler *c, const eqf_expr *e);

static eqf_status compile_operation(size_t *result, compiler *c, opcode code, const eqf_expr *left,
                                    const eqf_expr *right, double value)
{
    size_t a, b = 0;
    EQF_TRY(compile_expr(&a, c, left));
    if (right)
        EQF_TRY(compile_expr(&b, c, right));
    return emit_instruction(result, c, (instruction){.code = code, .a = a, .b = b, .value = value});
}

static eqf_status compile_power(size_t *result, compiler *c, const eqf_expr *base, const eqf_expr *exponent)
{
    double power = exponent->kind == EQF_NUMBER ? exponent->value : NAN;
    if (power == 0.5)
        return compile_operation(result, c, SQUARE_ROOT, base, NULL, 0);
    if (power < 0)
        return compile_operation(result, c, RECIPROCAL, eqf_pow_number(base, -power, c->scratch), NULL, 0);
    if (power == floor(power) && power <= MAX_UNROLLED_EXPONENT)
        return compile_operation(result, c, MULTIPLY, eqf_pow_number(base, ceil(power / 2), c->scratch),
                                 eqf_pow_number(base, floor(power / 2), c->scratch), 0);
    return compile_operation(result, c, POWER, base, exponent, 0);
}

static eqf_status compile_reduction(size_t *result, compiler *c, const eqf_expr *e)
{
    EQF_TRY(compile_expr(result, c, e->args[0]));
    for (size_t i = 1; i < e->count; i++) {
        instruction op = {.code = e->kind == EQF_SUM ? ADD_SCALED : MULTIPLY, .a = *result};
        const eqf_expr *operand = e->kind == EQF_SUM ? eqf_split_factor(&op.value, e->args[i], c->scratch) : e->args[i];
        EQF_TRY(compile_expr(&op.b, c, operand));
        EQF_TRY(emit_instruction(result, c, op));
    }
    return EQF_OK;
}

static eqf_status compile_node(size_t *result, compiler *c, const eqf_expr *e)
{
    switch (e->kind) {
    case EQF_NUMBER:
        return emit_instruction(result, c, (instruction){.code = CONSTANT, .value = e->value});
    case EQF_SYMBOL: {
        size_t input = eqf_find_string(c->inputs, c->input_count, e->name);
        if (input == c->input_count)
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' has no value", e->name);
        return emit_instruction(result, c, (instruction){.code = INPUT, .a = input});
    }
    case EQF_CALL: {
        if (e->count > MAX_ARGUMENTS)
            return EQF_FAIL(EQF_BAD_INPUT, "%s has more than %d arguments", e->function->name, MAX_ARGUMENTS);
        EQF_NEW(size_t, args, e->count, c->arena);
        for (size_t i = 0; i < e->count; i++)
            EQF_TRY(compile_expr(&args[i], c, e->args[i]));
        return emit_instruction(result, c, (instruction){.code = CALL, .function = e->function, .args = args});
    }
    case EQF_POWER:
        return compile_power(result, c, e->args[0], e->args[1]);
    default: {
        double factor;
        const eqf_expr *body = eqf_split_factor(&factor, e, c->scratch);
        return factor == 1 ? compile_reduction(result, c, e) : compile_operation(result, c, SCALE, body, NULL, factor);
    }
    }
}

static eqf_status compile_expr(size_t *result, compiler *c, const eqf_expr *e)
{
    const cache_entry *entry = find_cache_entry(c, e);
    *result = entry->register_index;
    if (entry->e)
        return EQF_OK;
    EQF_TRY(compile_node(result, c, e));
    return insert_cache_entry(c, e, *result);
}

eqf_status eqf_compile_program(const eqf_program **out, const eqf_expr *const *outputs, size_t output_count,
                               const char *const *inputs, size_t input_count, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(eqf_program, program, 1, arena);
    EQF_ALLOC(program->outputs, output_count, arena);
    program->output_count = output_count;
    compiler c = {program, inputs, input_count, .capacity = 64, .arena = arena, .scratch = scratch};
    EQF_ALLOC(c.cache, c.capacity, scratch);
    for (size_t i = 0; i < output_count; i++)
        EQF_TRY(compile_expr(&program->outputs[i], &c, outputs[i]));
    *out = program;
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_create_program_workspace(double **out, const eqf_program *program, eqf_arena *arena)
{
    EQF_ALLOC(*out, program->instruction_count * BLOCK_SIZE, arena);
    return EQF_OK;
}

#if defined(__x86_64__) && !defined(__clang__)
double pow(double, double) __attribute__((simd("notinbranch"), const)); /* glibc's libmvec has it */
#endif

/* Registers are padded to whole vectors, so only operands and outputs have a scalar remainder. */
#define FOR_EACH_VECTOR(value)                                                                                         \
    for (size_t i = 0; i < width; i++)                                                                                 \
        ((eqf_vector *)r)[i] = (value);                                                                                \
    break
#define FOR_EACH_POINT(value)                                                                                          \
    _Pragma("omp simd") for (size_t i = 0; i < n; i++) r[i] = (value);                                                 \
    break

/* The empty asm keeps the compiler from calling memcpy, which costs more than a copy of a few vectors. */
static inline __attribute__((always_inline)) void copy_points(double *out, const double *values, size_t count)
{
    size_t i = 0;
    for (; i + EQF_VECTOR_WIDTH <= count; i += EQF_VECTOR_WIDTH) {
        *(eqf_vector *)(out + i) = *(const eqf_vector *)(values + i);
        __asm__("");
    }
    for (; i < count; i++) {
        out[i] = values[i];
        __asm__("");
    }
}

static inline __attribute__((always_inline)) void run_program(double *const *out, const eqf_program *program,
                                                              const eqf_operand *inputs, size_t point_count,
                                                              double *workspace)
{
    size_t stride = eqf_round_to_vectors(EQF_MIN(point_count, BLOCK_SIZE));
    const instruction *end = program->instructions + program->instruction_count;
    for (size_t first = 0; first < point_count; first += BLOCK_SIZE) {
        size_t n = EQF_MIN(point_count - first, BLOCK_SIZE), width = eqf_round_to_vectors(n) / EQF_VECTOR_WIDTH;
        double *r = workspace;
        for (const instruction *op = program->instructions; op < end; op++, r += stride) {
            const double *x = workspace + (op->code == INPUT ? 0 : op->a * stride), *y = workspace + op->b * stride;
            const eqf_vector *a = (const eqf_vector *)x, *b = (const eqf_vector *)y;
            double value = op->value;
            switch (op->code) {
            case INPUT:
                if (!inputs[op->a].is_scalar) {
                    copy_points(r, inputs[op->a].values + first, n);
                    break;
                }
                value = *inputs[op->a].values;
                __attribute__((fallthrough));
            case CONSTANT:
                FOR_EACH_VECTOR(value - (eqf_vector){0});
            case SCALE:
                FOR_EACH_VECTOR(value * a[i]);
            case ADD_SCALED:
                FOR_EACH_VECTOR(a[i] + value * b[i]);
            case MULTIPLY:
                FOR_EACH_VECTOR(a[i] * b[i]);
            case RECIPROCAL:
                FOR_EACH_VECTOR(1 / a[i]);
            case SQUARE_ROOT: /* NOLINT(bugprone-branch-clone): false positive on the loops */
                FOR_EACH_POINT(sqrt(x[i]));
            case POWER:
                FOR_EACH_POINT(pow(x[i], y[i]));
            case CALL: {
                const double *args[MAX_ARGUMENTS];
                for (size_t j = 0; j < op->function->arity; j++)
                    args[j] = workspace + op->args[j] * stride;
                op->function->apply(op->function, r, args, n);
            }
            }
        }
        for (size_t k = 0; k < program->output_count; k++)
            copy_points(out[k] + first, workspace + program->outputs[k] * stride, n);
    }
}

/* With a constant point count the loops unroll, which halves the cost of the narrow batches of a filter. */
EQF_VECTOR_CLONES void eqf_evaluate_program(double *const *out, const eqf_program *program, const eqf_operand *inputs,
                                            size_t point_count, double *workspace)
{
#define RUN_WITH(count)                                                                                                \
    case count:                                                                                                        \
        run_program(out, program, inputs, count, workspace);                                                           \
        break
    switch (point_count) {
        RUN_WITH(4);
        RUN_WITH(8);
        RUN_WITH(12);
        RUN_WITH(16);
        RUN_WITH(20);
    default:
        run_program(out, program, inputs, point_count, workspace);
    }
}

eqf_status eqf_evaluate_expressions(double *const *out, const eqf_expr *const *outputs, size_t output_count,
                                    eqf_strings names, const eqf_operand *inputs, size_t point_count)
{
    EQF_SCRATCH(scratch);
    const eqf_program *program;
    double *workspace;
    EQF_TRY(eqf_compile_program(&program, outputs, output_count, names.items, names.count, scratch));
    EQF_TRY(eqf_create_program_workspace(&workspace, program, scratch));
    eqf_evaluate_program(out, program, inputs, point_count, workspace);
    return EQF_OK;
}
