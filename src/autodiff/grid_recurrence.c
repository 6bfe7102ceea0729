#include "autodiff/grid_recurrence.h"

#include "expr/expr.h"

typedef struct {
    size_t axis_count;
    size_t *order;             /* the columns in the order of the scan */
    size_t *predecessors;      /* [column][axis], or SIZE_MAX */
    double *states, *adjoints; /* [column][unit] */
} scan_record;

static void order_columns(const scan_record *r, eqf_grid_scan scan, size_t count)
{
    for (size_t k = 0; k < count; k++)
        r->order[k] = k;
    for (size_t a = scan.axis_count, stride = 1; a-- > 0; stride *= scan.extents[a]) {
        size_t extent = scan.extents[a];
        bool is_reversed = scan.reversed_axes >> a & 1;
        for (size_t k = 0; k < count;)
            for (size_t i = 0; i < extent; i++)
                for (size_t end = k + stride; k < end; k++) {
                    r->order[k] += is_reversed ? (extent - 1 - 2 * i) * stride : 0;
                    r->predecessors[k * scan.axis_count + a] = i == (is_reversed ? extent - 1 : 0) ? SIZE_MAX
                                                               : is_reversed                       ? k + stride
                                                                                                   : k - stride;
                }
    }
}

EQF_VECTOR_CLONES static void backpropagate_scan(const eqf_tensor *self)
{
    const scan_record *r = self->context;
    const eqf_tensor *drive = self->operands[0], *weights = self->operands[1];
    size_t n = self->row_count, count = self->column_count;
    memset(r->adjoints, 0, n * count * sizeof *r->adjoints);
    for (size_t k = count; k-- > 0;) {
        size_t p = r->order[k];
        double *restrict delta = r->adjoints + p * n;
        for (size_t i = 0; i < n; i++)
            delta[i] = (delta[i] + self->adjoints[i * count + p]) * (1 - r->states[p * n + i] * r->states[p * n + i]);
        for (size_t i = 0; drive->adjoints && i < n; i++)
            drive->adjoints[i * count + p] += delta[i];
        for (size_t a = 0; a < r->axis_count; a++) {
            size_t q = r->predecessors[p * r->axis_count + a];
            for (size_t j = 0; q != SIZE_MAX && j < n; j++) {
                size_t row = (a * n + j) * n;
                double sum = 0, state = r->states[q * n + j];
#pragma omp simd reduction(+ : sum)
                for (size_t i = 0; i < n; i++)
                    sum += weights->values[row + i] * delta[i];
                r->adjoints[q * n + j] += sum;
                for (size_t i = 0; weights->adjoints && i < n; i++)
                    weights->adjoints[row + i] += state * delta[i];
            }
        }
    }
}

EQF_VECTOR_CLONES static void run_scan(const eqf_tensor *result, const scan_record *r)
{
    const eqf_function *exponential = eqf_find_function("exp");
    const double *drive = result->operands[0]->values, *weights = result->operands[1]->values;
    size_t n = result->row_count, count = result->column_count;
    for (size_t k = 0; k < count; k++) {
        size_t p = r->order[k];
        double *state = r->states + p * n;
        for (size_t i = 0; i < n; i++)
            state[i] = 2 * drive[i * count + p];
        for (size_t a = 0; a < r->axis_count; a++) {
            size_t q = r->predecessors[p * r->axis_count + a];
            for (size_t j = 0; q != SIZE_MAX && j < n; j++) {
                double previous = 2 * r->states[q * n + j];
#pragma omp simd
                for (size_t i = 0; i < n; i++)
                    state[i] += previous * weights[(a * n + j) * n + i];
            }
        }
        exponential->apply(exponential, state, (const double *[]){state}, n);
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            state[i] = 1 - 2 / (1 + state[i]);
        for (size_t i = 0; i < n; i++)
            result->values[i * count + p] = state[i];
    }
}

eqf_tensor *eqf_scan_grid(eqf_tensor *drive, eqf_tensor *weights, eqf_grid_scan scan)
{
    eqf_tape *tape = drive->tape;
    size_t n = drive->row_count, count = drive->column_count, grid_size = 1;
    for (size_t a = 0; a < scan.axis_count; a++)
        grid_size *= scan.extents[a];
    if (weights->row_count != scan.axis_count * n || weights->column_count != n || count % grid_size)
        return eqf_reject_shapes(__func__, drive, weights);
    scan_record *r = eqf_allocate_on_tape(tape, 1, sizeof *r);
    size_t *indices = eqf_allocate_on_tape(tape, (1 + scan.axis_count) * count, sizeof *indices);
    double *states = eqf_allocate_on_tape(tape, 2 * n * count, sizeof *states);
    eqf_tensor node = {n, count, .backpropagate = backpropagate_scan, .operands = {drive, weights}, .context = r};
    eqf_tensor *result = eqf_record_operation(tape, node, false);
    if (!result->values)
        return result;
    *r = (scan_record){scan.axis_count, indices, indices + count, states, states + n * count};
    order_columns(r, scan, count);
    run_scan(result, r);
    return result;
}
