#include "autodiff/network_derivatives.h"

/* Each node's series is [channel][point][unit], so that a layer is one matrix product over all channels. */
struct eqf_autodiff_workspace {
    const eqf_network *network;
    eqf_truncation truncation;
    size_t *requested, requested_count; /* channel indices */
    double **values, **derivatives, **adjoints;
    const double *weights;
    size_t point_count;
};

eqf_status eqf_create_autodiff_workspace(eqf_autodiff_workspace **out, const eqf_network *network,
                                         const eqf_partial *partials, size_t partial_count, eqf_arena *arena)
{
    EQF_NEW(eqf_autodiff_workspace, workspace, 1, arena);
    workspace->network = network;
    workspace->requested_count = partials ? partial_count : 1;
    EQF_TRY(eqf_create_truncation(&workspace->truncation, partials, partials ? partial_count : 0, arena));
    EQF_ALLOC(workspace->requested, workspace->requested_count, arena);
    for (size_t k = 0; partials && k < partial_count; k++)
        workspace->requested[k] = eqf_find_channel(&workspace->truncation, partials[k]);
    EQF_ALLOC(workspace->values, network->node_count, arena);
    EQF_ALLOC(workspace->derivatives, network->node_count, arena);
    EQF_ALLOC(workspace->adjoints, network->node_count, arena);
    for (size_t n = 0; n < network->node_count; n++) {
        const eqf_graph_node *node = &network->nodes[n];
        size_t size = workspace->truncation.channel_count * EQF_AUTODIFF_BLOCK_SIZE * node->width;
        EQF_ALLOC(workspace->values[n], size, arena);
        EQF_ALLOC(workspace->adjoints[n], size, arena);
        if (node->operation == EQF_TANH || node->operation == EQF_SINE)
            EQF_ALLOC(workspace->derivatives[n], size, arena);
        else if (node->operation == EQF_EXP)
            workspace->derivatives[n] = workspace->values[n];
    }
    *out = workspace;
    return EQF_OK;
}

static eqf_matrix view_all_channels(const eqf_autodiff_workspace *workspace, double *const *series, size_t n)
{
    return eqf_view_matrix(series[n], workspace->truncation.channel_count * workspace->point_count,
                           workspace->network->nodes[n].width);
}

static eqf_matrix view_point(const eqf_autodiff_workspace *workspace, double *const *series, size_t n, size_t point)
{
    size_t width = workspace->network->nodes[n].width;
    return (eqf_matrix){series[n] + point * width, workspace->truncation.channel_count, width,
                        workspace->point_count * width};
}

static size_t get_series_length(const eqf_autodiff_workspace *workspace, size_t n)
{
    return workspace->truncation.channel_count * workspace->point_count * workspace->network->nodes[n].width;
}

/* Converts a Taylor coefficient in the scaled inputs to a derivative in data units. */
static double compute_channel_factor(const eqf_autodiff_workspace *workspace, size_t channel)
{
    eqf_partial partial = workspace->truncation.channels[channel];
    double factor = eqf_compute_channel_factorial(&workspace->truncation, channel);
    for (size_t i = 0; i < partial.order; i++)
        factor /= workspace->network->input_scalings[partial.inputs[i]].scale;
    return factor;
}

/* Time-scaled inputs support only the value and the first time derivative. */
static void scale_inputs_by_time(eqf_autodiff_workspace *workspace, eqf_matrix in)
{
    const eqf_network *network = workspace->network;
    eqf_matrix series = view_all_channels(workspace, workspace->values, 0);
    size_t time_channel = eqf_find_channel(&workspace->truncation, (eqf_partial){.order = 1});
    for (size_t i = series.column_count - network->time_scaled_count; i < series.column_count; i++)
        for (size_t p = 0; p < in.column_count; p++) {
            double per_time = EQF_AT(series, p, i) / network->time_scaling.scale;
            EQF_AT(series, p, i) = per_time * (EQF_AT(in, 0, p) - network->time_scaling.center);
            if (time_channel < workspace->truncation.channel_count)
                EQF_AT(series, time_channel * in.column_count + p, i) = per_time * network->input_scalings[0].scale;
        }
}

static void load_inputs(eqf_autodiff_workspace *workspace, eqf_matrix in)
{
    const eqf_network *network = workspace->network;
    eqf_matrix series = view_all_channels(workspace, workspace->values, 0);
    memset(series.data, 0, get_series_length(workspace, 0) * sizeof(double));
    for (size_t i = 0; i < network->layout.input_count; i++) {
        double center = network->input_scalings[i].center, inverse_scale = 1 / network->input_scalings[i].scale;
        for (size_t p = 0; p < in.column_count; p++)
            EQF_AT(series, p, i) = (EQF_AT(in, i, p) - center) * inverse_scale;
    }
    for (size_t c = 1; c < workspace->truncation.channel_count; c++)
        for (size_t p = 0; workspace->truncation.channels[c].order == 1 && p < in.column_count; p++)
            EQF_AT(series, c * in.column_count + p, workspace->truncation.channels[c].inputs[0]) = 1;
    if (network->time_scaled_count)
        scale_inputs_by_time(workspace, in);
}

EQF_VECTOR_CLONES static void add_bias(eqf_matrix sums, size_t point_count, const double *restrict bias)
{
    for (size_t p = 0; p < point_count; p++)
        for (size_t i = 0; i < sums.column_count; i++)
            EQF_AT(sums, p, i) += bias[i];
}

static void evaluate_affine_node(eqf_autodiff_workspace *workspace, size_t n)
{
    const eqf_graph_node *node = &workspace->network->nodes[n];
    const double *weights = workspace->weights + node->weight_offset;
    eqf_matrix sums = view_all_channels(workspace, workspace->values, n);
    for (size_t k = 0; k < node->operand_count; k++) {
        eqf_matrix operand = view_all_channels(workspace, workspace->values, node->operands[k]);
        eqf_multiply_matrices(sums, 1, operand, EQF_NO_TRANSPOSE,
                              eqf_view_matrix(weights, operand.column_count, node->width), EQF_NO_TRANSPOSE, k > 0);
        weights += operand.column_count * node->width;
    }
    add_bias(sums, workspace->point_count, weights);
}

static void evaluate_node(eqf_autodiff_workspace *workspace, size_t n)
{
    const eqf_graph_node *node = &workspace->network->nodes[n];
    size_t size = workspace->point_count * node->width, length = get_series_length(workspace, n);
    double *out = workspace->values[n];
    const double *a = workspace->values[node->operands[0]], *b = workspace->values[node->operands[1]];
    switch (node->operation) {
    case EQF_AFFINE:
        evaluate_affine_node(workspace, n);
        break;
    case EQF_TANH:
        eqf_compute_series_tanh(out, workspace->derivatives[n], a, size, &workspace->truncation);
        break;
    case EQF_SINE:
        eqf_compute_series_sine(out, workspace->derivatives[n], a, size, &workspace->truncation);
        break;
    case EQF_EXP:
        eqf_compute_series_exp(out, a, size, &workspace->truncation);
        break;
    case EQF_TIMES:
        memset(out, 0, length * sizeof(double));
        eqf_add_series_product(out, a, b, size, &workspace->truncation);
        break;
    default:
        memcpy(out, a, length * sizeof(double));
        eqf_add_scaled(out, node->operation == EQF_PLUS ? 1 : -1, b, length);
    }
}

static void store_outputs(eqf_matrix out, const eqf_autodiff_workspace *workspace)
{
    const eqf_network *network = workspace->network;
    eqf_matrix series = view_all_channels(workspace, workspace->values, network->node_count - 1);
    for (size_t k = 0; k < workspace->requested_count; k++) {
        size_t c = workspace->requested[k];
        double factor = compute_channel_factor(workspace, c);
        for (size_t o = 0; o < series.column_count; o++) {
            double scale = factor * network->output_scalings[o].scale,
                   center = c ? 0 : network->output_scalings[o].center;
            for (size_t p = 0; p < workspace->point_count; p++)
                EQF_AT(out, k * series.column_count + o, p) =
                    center + scale * EQF_AT(series, c * workspace->point_count + p, o);
        }
    }
}

void eqf_run_forward_pass(eqf_matrix out, eqf_autodiff_workspace *workspace, const double *weights, eqf_matrix in)
{
    workspace->weights = weights;
    for (size_t first = 0; first < in.column_count; first += EQF_AUTODIFF_BLOCK_SIZE) {
        workspace->point_count = EQF_MIN((size_t)EQF_AUTODIFF_BLOCK_SIZE, in.column_count - first);
        load_inputs(workspace, eqf_view_submatrix(in, 0, first, in.row_count, workspace->point_count));
        for (size_t n = 1; n < workspace->network->node_count; n++)
            evaluate_node(workspace, n);
        store_outputs(eqf_view_submatrix(out, 0, first, out.row_count, workspace->point_count), workspace);
    }
}

static void load_seeds(eqf_autodiff_workspace *workspace, eqf_matrix seeds)
{
    const eqf_network *network = workspace->network;
    eqf_matrix adjoints = view_all_channels(workspace, workspace->adjoints, network->node_count - 1);
    for (size_t k = 0; k < workspace->requested_count; k++) {
        size_t c = workspace->requested[k];
        double factor = compute_channel_factor(workspace, c);
        for (size_t o = 0; o < adjoints.column_count; o++)
            for (size_t p = 0; p < workspace->point_count; p++)
                EQF_AT(adjoints, c * workspace->point_count + p, o) +=
                    factor * network->output_scalings[o].scale * EQF_AT(seeds, k * adjoints.column_count + o, p);
    }
}

static void backpropagate_affine_node(eqf_gradients out, eqf_autodiff_workspace *workspace, size_t n)
{
    const eqf_graph_node *node = &workspace->network->nodes[n];
    eqf_matrix adjoints = view_all_channels(workspace, workspace->adjoints, n);
    size_t offset = node->weight_offset;
    for (size_t k = 0; k < node->operand_count; k++) {
        size_t operand = node->operands[k], unit_count = workspace->network->nodes[operand].width;
        if (operand || out.inputs.data)
            eqf_multiply_matrices(
                view_all_channels(workspace, workspace->adjoints, operand), 1, adjoints, EQF_NO_TRANSPOSE,
                eqf_view_matrix(workspace->weights + offset, unit_count, node->width), EQF_TRANSPOSE, 1);
        if (out.gradient)
            eqf_multiply_matrices(eqf_view_matrix(out.gradient + offset, unit_count, node->width), 1,
                                  view_all_channels(workspace, workspace->values, operand), EQF_TRANSPOSE, adjoints,
                                  EQF_NO_TRANSPOSE, 1);
        for (size_t p = 0; out.jacobian.data && p < workspace->point_count; p++)
            eqf_multiply_matrices(eqf_view_matrix(eqf_get_row(out.jacobian, p) + offset, unit_count, node->width), 1,
                                  view_point(workspace, workspace->values, operand, p), EQF_TRANSPOSE,
                                  view_point(workspace, workspace->adjoints, n, p), EQF_NO_TRANSPOSE, 0);
        offset += unit_count * node->width;
    }
    for (size_t p = 0; p < workspace->point_count; p++) {
        if (out.gradient)
            eqf_add_scaled(out.gradient + offset, 1, eqf_get_row(adjoints, p), node->width);
        if (out.jacobian.data)
            memcpy(eqf_get_row(out.jacobian, p) + offset, eqf_get_row(adjoints, p), node->width * sizeof(double));
    }
}

static void backpropagate_node(eqf_gradients out, eqf_autodiff_workspace *workspace, size_t n)
{
    const eqf_graph_node *node = &workspace->network->nodes[n];
    size_t size = workspace->point_count * node->width, length = get_series_length(workspace, n), a = node->operands[0],
           b = node->operands[1];
    const double *output_adjoint = workspace->adjoints[n];
    switch (node->operation) {
    case EQF_AFFINE:
        backpropagate_affine_node(out, workspace, n);
        break;
    case EQF_TANH:
    case EQF_SINE:
    case EQF_EXP:
        eqf_add_series_adjoint(workspace->adjoints[a], output_adjoint, workspace->derivatives[n], size,
                               &workspace->truncation);
        break;
    case EQF_TIMES:
        eqf_add_series_adjoint(workspace->adjoints[a], output_adjoint, workspace->values[b], size,
                               &workspace->truncation);
        eqf_add_series_adjoint(workspace->adjoints[b], output_adjoint, workspace->values[a], size,
                               &workspace->truncation);
        break;
    default:
        eqf_add_scaled(workspace->adjoints[a], 1, output_adjoint, length);
        eqf_add_scaled(workspace->adjoints[b], node->operation == EQF_PLUS ? 1 : -1, output_adjoint, length);
    }
}

void eqf_run_backward_pass(eqf_gradients out, eqf_autodiff_workspace *workspace, eqf_matrix seeds)
{
    const eqf_network *network = workspace->network;
    for (size_t n = 0; n < network->node_count; n++)
        memset(workspace->adjoints[n], 0, get_series_length(workspace, n) * sizeof(double));
    load_seeds(workspace, seeds);
    for (size_t n = network->node_count - 1; n > 0; n--)
        backpropagate_node(out, workspace, n);
    eqf_matrix adjoints = view_all_channels(workspace, workspace->adjoints, 0);
    for (size_t i = 0; out.inputs.data && i < network->layout.input_count; i++)
        for (size_t p = 0; p < workspace->point_count; p++)
            EQF_AT(out.inputs, i, p) = EQF_AT(adjoints, p, i) / network->input_scalings[i].scale;
}

enum { POINTS_PER_TASK = 128 * EQF_AUTODIFF_BLOCK_SIZE };

typedef struct {
    eqf_matrix out, in;
    const eqf_network *network;
    const eqf_partial *partials;
    size_t partial_count;
} evaluation_context;

static eqf_status evaluate_chunk(void *context, size_t index)
{
    const evaluation_context *e = context;
    EQF_SCRATCH(scratch);
    eqf_autodiff_workspace *workspace;
    EQF_TRY(eqf_create_autodiff_workspace(&workspace, e->network, e->partials, e->partial_count, scratch));
    size_t first = index * POINTS_PER_TASK, point_count = EQF_MIN((size_t)POINTS_PER_TASK, e->in.column_count - first);
    eqf_run_forward_pass(eqf_view_submatrix(e->out, 0, first, e->out.row_count, point_count), workspace,
                         e->network->weights, eqf_view_submatrix(e->in, 0, first, e->in.row_count, point_count));
    return EQF_OK;
}

eqf_status eqf_evaluate_network(eqf_matrix out, const eqf_network *network, const eqf_partial *partials,
                                size_t partial_count, eqf_matrix in)
{
    return eqf_run_parallel((in.column_count + POINTS_PER_TASK - 1) / POINTS_PER_TASK, evaluate_chunk,
                            &(evaluation_context){out, in, network, partials, partial_count});
}
