/* A multidimensional recurrent network. A layer scans the grid from each of its corners, with one recurrent connection
 * for each space axis. The recurrence in time is the integration of the rate that the last layer gives. */
#include "autodiff/grid_recurrence.h"
#include "neural/spatial/prediction.h"
#include "neural/spatial/training.h"

/* Of the initial recurrent weights. The scans start as contractions, so they forget where a patch begins. */
static const double RECURRENT_GAIN = 0.1;

typedef struct {
    eqf_dense_layer drive; /* to the units of all scans; the output layer has only this */
    size_t recurrent_offset;
} recurrent_layer;

static eqf_status build_layers(eqf_spatial_network *network, eqf_arena *arena)
{
    size_t feature_count = eqf_count_site_features(network), unit_count = network->width << network->dimension;
    double stddev = RECURRENT_GAIN / sqrt((double)(network->dimension * network->width));
    EQF_NEW(recurrent_layer, layers, network->depth + 1, arena);
    for (size_t l = 0; l < network->depth; l++) {
        layers[l].drive = eqf_add_dense_layer(&network->layout, l ? unit_count : feature_count, unit_count, 0.5);
        layers[l].recurrent_offset = eqf_add_parameters(
            &network->layout, (eqf_parameter_block){unit_count * network->dimension * network->width, 0, stddev, 1});
    }
    layers[network->depth].drive =
        eqf_add_dense_layer(&network->layout, feature_count + unit_count, network->variables.field_count, 0.1);
    network->layers = layers;
    return EQF_OK;
}

static eqf_tensor *record_rates(const eqf_spatial_network *network, eqf_tensor *values, eqf_tensor *features,
                                const eqf_site_batch *batch)
{
    const recurrent_layer *layers = network->layers;
    size_t width = network->width, row_count = network->dimension * width;
    unsigned scan_count = 1U << network->dimension;
    eqf_tensor *hidden = features, *scans[1 << (EQF_MAX_AXES - 1)];
    for (size_t l = 0; l < network->depth; l++) {
        eqf_tensor *drive = eqf_apply_dense_layer(layers[l].drive, hidden);
        for (unsigned s = 0; s < scan_count; s++) {
            eqf_tensor *weights = eqf_record_parameters(
                values->tape, layers[l].recurrent_offset + s * row_count * width, row_count, width);
            scans[s] = eqf_scan_grid(eqf_slice_tensor(drive, EQF_ROWS, s * width, width), weights,
                                     (eqf_grid_scan){network->dimension, batch->shape.extents, s});
        }
        hidden = eqf_stack_tensors(scans, scan_count, EQF_ROWS);
    }
    return eqf_apply_dense_layer(layers[network->depth].drive, eqf_concatenate_tensors(features, hidden, EQF_ROWS));
}

static const eqf_spatial_ops ops = {.default_widths = {0, 8, 4, 4},
                                    .default_depth = 1,
                                    .rollout_iterations = 200,
                                    .build_layers = build_layers,
                                    .record_rates = record_rates};

static eqf_status check_dataset(const eqf_dataset *data)
{
    return eqf_require_uniform_grid(data, 1);
}

static eqf_status create_predictor(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    return eqf_create_spatial_predictor(out, &eqf_md_rnn_model, body, arena);
}

const eqf_neural_model_type eqf_md_rnn_model = {
    .name = "md-rnn",
    .summary = "a network with one recurrence for each axis gives a field's rate",
    .interpretability = "a rate, as numbers",
    .accepts_any_initial_condition = true,
    .default_for = EQF_LOCAL_FIELD_SYSTEM,
    .check_dataset = check_dataset,
    .train = eqf_train_spatial_network,
    .spatial = &ops,
    .create_predictor = create_predictor,
};
