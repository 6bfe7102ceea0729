#include "neural/residual_operator.h"

#include "expr/program.h"

/* One thread's workspace, for a block of points. */
typedef struct {
    eqf_autodiff_workspace *autodiff;
    eqf_matrix in, jets, seeds, results, image_jacobian;
    eqf_operand *operands;
    double **outputs, *workspace;
} thread_workspace;

/* The programs' operands are the network's jets, the constants, the network's inputs and the exogenous symbols.
 * residual_program computes the residuals; jacobian_program also their derivatives by every jet and constant. */
struct eqf_residual_operator {
    const eqf_ansatz *ansatz;
    size_t residual_count, exogenous_count;
    eqf_partial *partials;
    size_t partial_count, jet_count, differentiated_count;
    const eqf_program *residual_program, *jacobian_program;
    thread_workspace *workspaces;
    size_t thread_count;
};

eqf_status eqf_build_ansatz(eqf_ansatz *ansatz, eqf_network_layout layout, eqf_arena *arena)
{
    layout.input_count = strlen(ansatz->variables.axes) + ansatz->parameter_inputs.count;
    layout.output_count = ansatz->variables.field_count;
    EQF_TRY(eqf_create_network(&ansatz->network, layout, arena));
    EQF_ALLOC(ansatz->network.weights, eqf_count_ansatz_parameters(ansatz), arena);
    return EQF_OK;
}

static eqf_status convert_orders_to_partial(eqf_partial *out, eqf_multi_index orders)
{
    if (eqf_get_total_order(orders) > EQF_MAX_PARTIAL_ORDER)
        return EQF_FAIL(EQF_BAD_INPUT, "derivative order %d exceeds the network maximum of %d",
                        (int)eqf_get_total_order(orders), EQF_MAX_PARTIAL_ORDER);
    *out = (eqf_partial){0};
    for (size_t axis = 0; axis < EQF_MAX_AXES; axis++)
        for (int k = 0; k < orders.by_axis[axis]; k++)
            out->inputs[out->order++] = (uint16_t)axis;
    return EQF_OK;
}

/* Adds a derivative of every output, unless already present. */
static eqf_status add_jets(eqf_residual_operator *c, eqf_strings *names, eqf_multi_index orders, eqf_arena *arena)
{
    const eqf_variables *variables = &c->ansatz->variables;
    eqf_partial partial;
    EQF_TRY(convert_orders_to_partial(&partial, orders));
    for (size_t k = 0; k < c->partial_count; k++)
        if (!memcmp(&c->partials[k], &partial, sizeof partial))
            return EQF_OK;
    EQF_PUSH(c->partials, c->partial_count, arena, partial);
    for (size_t f = 0; f < variables->field_count; f++)
        EQF_PUSH(names->items, names->count, arena, eqf_format_jet_name((eqf_jet){f, orders}, variables, arena));
    return EQF_OK;
}

static eqf_status append_names(eqf_strings *names, eqf_strings added, eqf_arena *arena)
{
    for (size_t i = 0; i < added.count; i++)
        EQF_PUSH(names->items, names->count, arena, added.items[i]);
    return EQF_OK;
}

static eqf_status list_operand_names(eqf_strings *names, eqf_residual_operator *c, const eqf_expr *const *residuals,
                                     eqf_strings exogenous, eqf_arena *arena)
{
    const eqf_ansatz *a = c->ansatz;
    eqf_strings symbols = {0};
    for (size_t r = 0; r < c->residual_count; r++)
        EQF_TRY(eqf_collect_symbols(&symbols, residuals[r], arena));
    EQF_TRY(add_jets(c, names, (eqf_multi_index){0}, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (eqf_parse_jet(&jet, symbols.items[i], &a->variables))
            EQF_TRY(add_jets(c, names, jet.orders, arena));
    }
    c->jet_count = names->count;
    EQF_TRY(append_names(names, a->constants, arena));
    c->differentiated_count = names->count;
    for (const char *axis = a->variables.axes; *axis; axis++)
        EQF_PUSH(names->items, names->count, arena, eqf_format(arena, "%c", *axis));
    EQF_TRY(append_names(names, a->parameter_inputs, arena));
    return append_names(names, exogenous, arena);
}

static eqf_status create_thread_workspace(thread_workspace *w, const eqf_residual_operator *c, size_t operand_count,
                                          eqf_arena *arena)
{
    const eqf_network *network = &c->ansatz->network;
    size_t result_count = c->residual_count * (1 + c->differentiated_count);
    EQF_TRY(eqf_create_autodiff_workspace(&w->autodiff, network, c->partials, c->partial_count, arena));
    EQF_TRY(eqf_create_matrix(&w->in, network->layout.input_count, EQF_AUTODIFF_BLOCK_SIZE, arena));
    EQF_TRY(eqf_create_matrix(&w->jets, c->jet_count, EQF_AUTODIFF_BLOCK_SIZE, arena));
    EQF_TRY(eqf_create_matrix(&w->seeds, c->differentiated_count, EQF_AUTODIFF_BLOCK_SIZE, arena));
    EQF_TRY(eqf_create_matrix(&w->results, result_count, EQF_AUTODIFF_BLOCK_SIZE, arena));
    EQF_TRY(
        eqf_create_matrix(&w->image_jacobian, EQF_AUTODIFF_BLOCK_SIZE, eqf_count_ansatz_parameters(c->ansatz), arena));
    EQF_ALLOC(w->operands, operand_count, arena);
    EQF_ALLOC(w->outputs, result_count, arena);
    for (size_t k = 0; k < result_count; k++)
        w->outputs[k] = eqf_get_row(w->results, k);
    return eqf_create_program_workspace(&w->workspace, c->jacobian_program, arena);
}

eqf_status eqf_create_residual_operator(eqf_residual_operator **out, const eqf_ansatz *ansatz,
                                        const eqf_expr *const *residuals, size_t residual_count, eqf_strings exogenous,
                                        eqf_arena *arena)
{
    EQF_NEW(eqf_residual_operator, c, 1, arena);
    *c =
        (eqf_residual_operator){.ansatz = ansatz, .residual_count = residual_count, .exogenous_count = exogenous.count};
    eqf_strings names = {0};
    EQF_TRY(list_operand_names(&names, c, residuals, exogenous, arena));
    EQF_NEW(const eqf_expr *, expressions, residual_count *(1 + c->differentiated_count), arena);
    for (size_t r = 0; r < residual_count; r++) {
        expressions[r] = residuals[r];
        for (size_t k = 0; k < c->differentiated_count; k++)
            expressions[residual_count + r * c->differentiated_count + k] =
                eqf_differentiate_expr(residuals[r], names.items[k], arena);
    }
    EQF_TRY(EQF_CHECK_ARENA(arena));
    EQF_TRY(eqf_compile_program(&c->residual_program, expressions, residual_count, names.items, names.count, arena));
    EQF_TRY(eqf_compile_program(&c->jacobian_program, expressions, residual_count * (1 + c->differentiated_count),
                                names.items, names.count, arena));
    c->thread_count = eqf_get_thread_count();
    EQF_ALLOC(c->workspaces, c->thread_count, arena);
    for (size_t i = 0; i < c->thread_count; i++)
        EQF_TRY(create_thread_workspace(&c->workspaces[i], c, names.count, arena));
    *out = c;
    return EQF_OK;
}

/* The outputs requested for one batch. */
typedef struct {
    const eqf_residual_batch *batch;
    const double *parameters;
    eqf_matrix out;
    eqf_matrix jacobian;  /* optional: [residual][point] by parameter */
    eqf_matrix gradients; /* optional: of the sum of squares, one for each block */
} batch_task;

/* A block of a task's points, or of their periodic images, which have the opposite sign. */
typedef struct {
    const batch_task *task;
    thread_workspace *workspace;
    size_t first, point_count;
    bool is_periodic_image;
} point_block;

static double get_signed_weight(const point_block *b, size_t residual, size_t p)
{
    eqf_matrix weights = b->task->batch->weights;
    return (b->is_periodic_image ? -1 : 1) * (weights.data ? EQF_AT(weights, residual, b->first + p) : 1);
}

static eqf_matrix view_leading_block(eqf_matrix m, size_t row_count, size_t point_count)
{
    return eqf_view_submatrix(m, 0, 0, row_count, point_count);
}

static void run_forward(const point_block *b, bool with_jacobian)
{
    const eqf_residual_batch *batch = b->task->batch;
    const eqf_residual_operator *c = batch->residual_operator;
    thread_workspace *w = b->workspace;
    eqf_copy_matrix(w->in, eqf_view_submatrix(batch->points, 0, b->first, w->in.row_count, b->point_count));
    for (size_t p = 0; b->is_periodic_image && p < b->point_count; p++)
        EQF_AT(w->in, batch->periodic_axis, p) += batch->period;
    eqf_run_forward_pass(w->jets, w->autodiff, b->task->parameters,
                         view_leading_block(w->in, w->in.row_count, b->point_count));
    for (size_t k = 0; k < c->jet_count; k++)
        w->operands[k] = (eqf_operand){eqf_get_row(w->jets, k), false};
    for (size_t k = c->jet_count; k < c->differentiated_count; k++)
        w->operands[k] = (eqf_operand){b->task->parameters + c->ansatz->network.weight_count + k - c->jet_count, true};
    for (size_t k = 0; k < w->in.row_count + c->exogenous_count; k++)
        w->operands[c->differentiated_count + k] = (eqf_operand){eqf_get_row(batch->points, k) + b->first, false};
    eqf_evaluate_program(w->outputs, with_jacobian ? c->jacobian_program : c->residual_program, w->operands,
                         b->point_count, w->workspace);
}

static void store_rows(const point_block *b)
{
    eqf_matrix shifts = b->task->batch->shifts, out = b->task->out;
    for (size_t r = 0; r < out.row_count; r++)
        for (size_t p = 0, column = b->first; p < b->point_count; p++, column++) {
            double shift = shifts.data && !b->is_periodic_image ? EQF_AT(shifts, r, column) : 0;
            EQF_AT(out, r, column) = (b->is_periodic_image ? EQF_AT(out, r, column) : 0) +
                                     get_signed_weight(b, r, p) * (EQF_AT(b->workspace->results, r, p) + shift);
        }
}

static void store_jacobian(const point_block *b, size_t residual)
{
    const eqf_residual_operator *c = b->task->batch->residual_operator;
    thread_workspace *w = b->workspace;
    eqf_matrix jacobian = b->task->jacobian;
    eqf_matrix block_jacobian = eqf_view_submatrix(jacobian, residual * b->task->out.column_count + b->first, 0,
                                                   b->point_count, jacobian.column_count);
    eqf_matrix target = b->is_periodic_image ? w->image_jacobian : block_jacobian;
    for (size_t k = 0; k < c->differentiated_count; k++)
        for (size_t p = 0; p < b->point_count; p++) {
            double seed = get_signed_weight(b, residual, p) *
                          EQF_AT(w->results, c->residual_count + residual * c->differentiated_count + k, p);
            EQF_AT(w->seeds, k, p) = seed;
            if (k >= c->jet_count)
                EQF_AT(target, p, c->ansatz->network.weight_count + k - c->jet_count) = seed;
        }
    eqf_run_backward_pass((eqf_gradients){.jacobian = target}, w->autodiff, w->seeds);
    for (size_t p = 0; b->is_periodic_image && p < b->point_count; p++)
        eqf_add_scaled(eqf_get_row(block_jacobian, p), 1, eqf_get_row(target, p), jacobian.column_count);
}

static void add_gradient(const point_block *b)
{
    const eqf_residual_operator *c = b->task->batch->residual_operator;
    thread_workspace *w = b->workspace;
    double *gradient = eqf_get_row(b->task->gradients, b->first / EQF_AUTODIFF_BLOCK_SIZE);
    for (size_t k = 0; k < c->differentiated_count; k++)
        for (size_t p = 0; p < b->point_count; p++) {
            double seed = 0;
            for (size_t r = 0; r < c->residual_count; r++)
                seed += 2 * EQF_AT(b->task->out, r, b->first + p) * get_signed_weight(b, r, p) *
                        EQF_AT(w->results, c->residual_count + r * c->differentiated_count + k, p);
            EQF_AT(w->seeds, k, p) = seed;
            if (k >= c->jet_count)
                gradient[c->ansatz->network.weight_count + k - c->jet_count] += seed;
        }
    eqf_run_backward_pass((eqf_gradients){.gradient = gradient}, w->autodiff, w->seeds);
}

static void run_block(point_block b)
{
    const batch_task *task = b.task;
    int image_count = task->batch->period != 0 ? 2 : 1;
    for (int image = 0; image < image_count; image++) {
        b.is_periodic_image = image;
        run_forward(&b, task->jacobian.data || task->gradients.data);
        store_rows(&b);
        for (size_t r = 0; task->jacobian.data && r < task->out.row_count; r++)
            store_jacobian(&b, r);
    }
    /* The gradient needs the complete residuals, so it processes the images in reverse order. */
    for (int image = image_count - 1; task->gradients.data && image >= 0; image--) {
        b.is_periodic_image = image;
        if (image < image_count - 1)
            run_forward(&b, true);
        add_gradient(&b);
    }
}

static size_t count_blocks(const eqf_residual_batch *batch)
{
    return (batch->points.column_count + EQF_AUTODIFF_BLOCK_SIZE - 1) / EQF_AUTODIFF_BLOCK_SIZE;
}

static eqf_status run_thread_blocks(void *context, size_t index)
{
    const batch_task *task = context;
    const eqf_residual_operator *c = task->batch->residual_operator;
    for (size_t first = index * EQF_AUTODIFF_BLOCK_SIZE; first < task->out.column_count;
         first += c->thread_count * EQF_AUTODIFF_BLOCK_SIZE)
        run_block((point_block){task, &c->workspaces[index], first,
                                EQF_MIN((size_t)EQF_AUTODIFF_BLOCK_SIZE, task->out.column_count - first), false});
    return EQF_OK;
}

static eqf_status run_task(batch_task task)
{
    return eqf_run_parallel(EQF_MIN(task.batch->residual_operator->thread_count, count_blocks(task.batch)),
                            run_thread_blocks, &task);
}

eqf_status eqf_evaluate_residual_batch(eqf_matrix out, const eqf_residual_batch *batch, const double *parameters)
{
    return run_task((batch_task){.batch = batch, .parameters = parameters, .out = out});
}

eqf_status eqf_evaluate_ansatz(eqf_matrix out, const eqf_ansatz *ansatz, const eqf_expr *const *expressions,
                               eqf_strings exogenous, eqf_matrix points)
{
    EQF_SCRATCH(scratch);
    eqf_residual_batch batch = {.points = points};
    EQF_TRY(
        eqf_create_residual_operator(&batch.residual_operator, ansatz, expressions, out.row_count, exogenous, scratch));
    return eqf_evaluate_residual_batch(out, &batch, ansatz->network.weights);
}

static eqf_status compute_collocation_jacobian(void *context, eqf_matrix jacobian, double *out,
                                               const double *parameters)
{
    const eqf_collocation_system *system = context;
    for (size_t i = 0; i < system->batch_count; i++) {
        const eqf_residual_batch *batch = system->batches[i];
        eqf_matrix residuals =
            eqf_view_matrix(out, batch->residual_operator->residual_count, batch->points.column_count);
        EQF_TRY(
            run_task((batch_task){.batch = batch, .parameters = parameters, .out = residuals, .jacobian = jacobian}));
        out += residuals.row_count * residuals.column_count;
        if (jacobian.data)
            jacobian.data = eqf_get_row(jacobian, residuals.row_count * residuals.column_count);
    }
    return EQF_OK;
}

static eqf_status compute_collocation_residuals(void *context, double *out, const double *parameters)
{
    return compute_collocation_jacobian(context, (eqf_matrix){0}, out, parameters);
}

eqf_least_squares_problem eqf_get_collocation_problem(const eqf_collocation_system *system)
{
    eqf_least_squares_problem problem = {.parameter_count =
                                             eqf_count_ansatz_parameters(system->batches[0]->residual_operator->ansatz),
                                         .compute_residuals = compute_collocation_residuals,
                                         .compute_jacobian = compute_collocation_jacobian,
                                         .context = (void *)system};
    for (size_t i = 0; i < system->batch_count; i++)
        problem.row_count +=
            system->batches[i]->residual_operator->residual_count * system->batches[i]->points.column_count;
    return problem;
}

eqf_status eqf_compute_collocation_cost(void *context, double *cost, double *gradient, const double *parameters)
{
    const eqf_collocation_system *system = context;
    size_t parameter_count = eqf_get_collocation_problem(system).parameter_count;
    *cost = 0;
    memset(gradient, 0, parameter_count * sizeof(double));
    for (size_t i = 0; i < system->batch_count; i++) {
        EQF_SCRATCH(scratch);
        const eqf_residual_batch *batch = system->batches[i];
        EQF_NEW_MATRIX(out, batch->residual_operator->residual_count, batch->points.column_count, scratch);
        EQF_NEW_MATRIX(block_gradients, count_blocks(batch), parameter_count, scratch);
        EQF_TRY(
            run_task((batch_task){.batch = batch, .parameters = parameters, .out = out, .gradients = block_gradients}));
        *cost += eqf_dot(out.data, out.data, out.row_count * out.column_count);
        for (size_t b = 0; b < block_gradients.row_count; b++)
            eqf_add_scaled(gradient, 1, eqf_get_row(block_gradients, b), parameter_count);
    }
    return EQF_OK;
}

double eqf_estimate_collocation_flops(const eqf_collocation_system *system)
{
    /* Cost of the network passes and of memory traffic per Jacobian entry, in flops at the Gram product's throughput.
     */
    static const double FLOPS_PER_ENTRY = 400;
    eqf_least_squares_problem problem = eqf_get_collocation_problem(system);
    double entry_count = (double)problem.row_count * (double)problem.parameter_count,
           gram_size = (double)EQF_MIN(problem.row_count, problem.parameter_count);
    return entry_count * (gram_size + FLOPS_PER_ENTRY) + gram_size * gram_size * gram_size / 2;
}
