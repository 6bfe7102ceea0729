/* A graph network: encode each node, pass a message along each edge, and decode the node's time derivative from its
 * encoding and the weighted sum of its messages. */
#include "neural/spatial/prediction.h"
#include "neural/spatial/training.h"

enum { ENCODING_SIZE = 4, MESSAGE_SIZE = 4 }; /* a message has at least one value for each field */
/* The hidden units are sines, which fit saturating, polynomial and periodic functions. With this gain on the
 * differences, those of the processor start with several periods over the range of the data. */
static const double DIFFERENCE_GAIN = 5;

/* A linear map beside a network, each of whose inputs has a factor. The factors turn weight decay into a group lasso,
 * so an input on which the output depends linearly or not at all drops out of the network. */
typedef struct {
    size_t gate_offset;
    eqf_mlp network;
    eqf_dense_layer linear_map;
} gated_block;

typedef struct {
    eqf_dense_layer encoder;
    gated_block processor, decoder;
} graph_layers;

static gated_block add_gated_block(eqf_spatial_network *network, size_t input_count, size_t output_count,
                                   double network_gain, double linear_gain)
{
    gated_block block = {.gate_offset =
                             eqf_add_parameters(&network->layout, (eqf_parameter_block){input_count, 1, 0, 1})};
    block.network = eqf_add_mlp(&network->layout, (eqf_mlp){input_count, output_count, network->width, network->depth,
                                                            network_gain, .activation = eqf_apply_sine});
    block.linear_map = eqf_add_dense_layer(&network->layout, input_count, output_count, linear_gain);
    return block;
}

static eqf_tensor *apply_gated_block(const gated_block *block, eqf_tensor *x)
{
    eqf_tensor *gates = eqf_record_parameters(x->tape, block->gate_offset, x->row_count, 1);
    eqf_tensor *linear_part = eqf_apply_dense_layer(block->linear_map, x);
    return eqf_add_tensors(linear_part, eqf_apply_mlp(&block->network, eqf_multiply_tensors(x, gates)));
}

static eqf_status build_layers(eqf_spatial_network *network, eqf_arena *arena)
{
    size_t count = network->variables.variables.field_count, field_count = network->variables.field_count;
    size_t node_size = count + ENCODING_SIZE, message_size = EQF_MAX((size_t)MESSAGE_SIZE, field_count);
    EQF_NEW(graph_layers, layers, 1, arena);
    layers->encoder = eqf_add_dense_layer(&network->layout, count, ENCODING_SIZE, 1);
    layers->processor = add_gated_block(network, 2 * node_size + count, message_size, 1, 0);
    layers->decoder = add_gated_block(network, node_size + message_size, field_count, 0.1, 0.5);
    network->layers = layers;
    return EQF_OK;
}

static eqf_tensor *record_rates(const eqf_spatial_network *network, eqf_tensor *values, eqf_tensor *features,
                                const eqf_site_batch *batch)
{
    const graph_layers *layers = network->layers;
    size_t count = network->variables.variables.field_count, edge_count = batch->edge_count;
    eqf_tensor *nodes =
        eqf_concatenate_tensors(values, eqf_apply_tanh(eqf_apply_dense_layer(layers->encoder, values)), EQF_ROWS);
    eqf_tensor *edges[3];
    edges[0] = eqf_gather_tensor(nodes, EQF_COLUMNS, batch->targets, edge_count);
    edges[1] = eqf_gather_tensor(nodes, EQF_COLUMNS, batch->sources, edge_count);
    edges[2] = eqf_scale_tensor(eqf_slice_tensor(features, EQF_ROWS, 0, count), DIFFERENCE_GAIN, 0);
    eqf_tensor *messages = apply_gated_block(&layers->processor, eqf_stack_tensors(edges, EQF_COUNT(edges), EQF_ROWS));
    eqf_tensor *weights = eqf_scale_tensor(eqf_record_constant(values->tape, batch->weights, 1, edge_count),
                                           1 / network->feature_scales[count], 0);
    eqf_tensor *sums = eqf_scatter_add_tensor(eqf_multiply_tensors(messages, weights), EQF_COLUMNS, batch->targets,
                                              batch->evolving_count);
    eqf_tensor *updates =
        eqf_concatenate_tensors(eqf_slice_tensor(nodes, EQF_COLUMNS, 0, batch->evolving_count), sums, EQF_ROWS);
    return apply_gated_block(&layers->decoder, updates);
}

static const eqf_spatial_ops ops = {.default_widths = {16},
                                    .default_depth = 1,
                                    .rollout_iterations = 600,
                                    .build_layers = build_layers,
                                    .record_rates = record_rates};

static eqf_status check_dataset(const eqf_dataset *data)
{
    return data->graph || data->graph_data
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "the model requires a column 'node' and the edges; specify them with --graph");
}

static eqf_status create_predictor(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    return eqf_create_spatial_predictor(out, &eqf_graph_model, body, arena);
}

const eqf_neural_model_type eqf_graph_model = {
    .name = "graph",
    .summary = "a graph network passes messages along the edges, and gives each node's rate",
    .interpretability = "a node's rate, as numbers",
    .accepts_any_initial_condition = true,
    .default_for = EQF_GRAPH_SYSTEM,
    .check_dataset = check_dataset,
    .train = eqf_train_spatial_network,
    .spatial = &ops,
    .create_predictor = create_predictor,
};
