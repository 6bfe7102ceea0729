#include "autodiff/network.h"

#include <gsl/gsl_randist.h>
#include <gsl/gsl_statistics_double.h>

/* Far above trainable sizes; they bound the allocation for a corrupt file. */
enum { MAX_UNITS = 4096, MAX_LAYERS = 32, NODES_PER_LAYER = 14 };
/* Node indices in the first layer: the activation and, for damped sinusoids, the envelope's affine map and the product.
 */
enum { FIRST_ACTIVATION_NODE = 2, ENVELOPE_NODE = 3, DAMPED_SINUSOID_NODE = 5 };

static const char *const architecture_names[] = {
    [EQF_DENSE] = "dense", [EQF_SINUSOIDAL] = "waves", [EQF_GATED] = "gated"};

static size_t get_fan_in(const eqf_network *network, const eqf_graph_node *node)
{
    size_t unit_count = 0;
    for (size_t k = 0; k < node->operand_count; k++)
        unit_count += network->nodes[node->operands[k]].width;
    return unit_count;
}

static size_t append_node(eqf_network *network, eqf_graph_node node)
{
    if (node.operation == EQF_AFFINE) {
        node.weight_offset = network->weight_count;
        network->weight_count += (get_fan_in(network, &node) + 1) * node.width;
    }
    network->nodes[network->node_count] = node;
    return network->node_count++;
}

static size_t append_binary_node(eqf_network *network, eqf_operation operation, size_t a, size_t b)
{
    return append_node(network, (eqf_graph_node){operation, network->nodes[a].width, {a, b}, 2, 0});
}

static size_t get_first_layer_width(eqf_network_layout layout)
{
    return layout.sinusoid_count ? layout.sinusoid_count : layout.width;
}

/* activation(W operand + b), with the network input as a second operand if has_input_skip. */
static size_t append_layer(eqf_network *network, eqf_operation activation, size_t operand, bool has_input_skip)
{
    size_t width = operand ? network->layout.width : get_first_layer_width(network->layout);
    size_t sum = append_node(network, (eqf_graph_node){EQF_AFFINE, width, {operand, 0}, 1 + has_input_skip, 0});
    return append_node(network, (eqf_graph_node){activation, width, {sum, 0}, 1, 0});
}

/* S <- (1 - G) H + Z S, after Sirignano and Spiliopoulos. */
static size_t append_gated_layer(eqf_network *network, size_t s)
{
    size_t z = append_layer(network, EQF_TANH, s, true), g = append_layer(network, EQF_TANH, s, true);
    size_t r = append_layer(network, EQF_TANH, s, true);
    size_t h = append_layer(network, EQF_TANH, append_binary_node(network, EQF_TIMES, s, r), true);
    size_t update = append_binary_node(network, EQF_MINUS, h, append_binary_node(network, EQF_TIMES, g, h));
    return append_binary_node(network, EQF_PLUS, update, append_binary_node(network, EQF_TIMES, z, s));
}

static eqf_status create_identity_scalings(eqf_scaling **out, size_t count, eqf_arena *arena)
{
    EQF_ALLOC(*out, count, arena);
    for (size_t i = 0; i < count; i++)
        (*out)[i].scale = 1;
    return EQF_OK;
}

eqf_status eqf_create_network(eqf_network *out, eqf_network_layout layout, eqf_arena *arena)
{
    if (!layout.input_count || !layout.output_count || (layout.depth && !layout.width) || layout.depth > MAX_LAYERS ||
        EQF_MAX(EQF_MAX(layout.width, layout.sinusoid_count), EQF_MAX(layout.input_count, layout.output_count)) >
            MAX_UNITS)
        return EQF_FAIL(EQF_BAD_CALL,
                        "a network needs 1 to %d inputs, outputs and units per layer, and at most %d layers; "
                        "got %zu inputs, %zu outputs, width = %zu, waves = %zu and depth = %zu",
                        MAX_UNITS, MAX_LAYERS, layout.input_count, layout.output_count, layout.width,
                        layout.sinusoid_count, layout.depth);
    *out = (eqf_network){.layout = layout};
    EQF_ALLOC(out->nodes, NODES_PER_LAYER * layout.depth + 2, arena);
    size_t last = append_node(out, (eqf_graph_node){.operation = EQF_INPUT, .width = layout.input_count});
    if (layout.sinusoid_count && layout.depth) {
        size_t sines = append_layer(out, EQF_SINE, last, false);
        last = append_binary_node(out, EQF_TIMES, sines, append_layer(out, EQF_EXP, last, false));
    }
    for (size_t l = last > 0; l < layout.depth; l++)
        if (l > (layout.sinusoid_count > 0) && layout.architecture == EQF_GATED)
            last = append_gated_layer(out, last);
        else
            last = append_layer(out, l || layout.architecture == EQF_DENSE ? EQF_TANH : EQF_SINE, last, false);
    bool has_sinusoid_skip = layout.sinusoid_count && layout.depth > 1;
    append_node(out, (eqf_graph_node){EQF_AFFINE,
                                      layout.output_count,
                                      {last, has_sinusoid_skip ? DAMPED_SINUSOID_NODE : 0},
                                      1 + has_sinusoid_skip,
                                      0});
    EQF_ALLOC(out->weights, out->weight_count, arena);
    EQF_TRY(create_identity_scalings(&out->input_scalings, layout.input_count, arena));
    return create_identity_scalings(&out->output_scalings, layout.output_count, arena);
}

eqf_status eqf_copy_network(eqf_network *out, const eqf_network *source, eqf_arena *arena)
{
    eqf_network copy;
    EQF_TRY(eqf_create_network(&copy, source->layout, arena));
    memcpy(copy.weights, source->weights, copy.weight_count * sizeof(double));
    memcpy(copy.input_scalings, source->input_scalings, copy.layout.input_count * sizeof(eqf_scaling));
    memcpy(copy.output_scalings, source->output_scalings, copy.layout.output_count * sizeof(eqf_scaling));
    copy.time_scaled_count = source->time_scaled_count;
    copy.time_scaling = source->time_scaling;
    *out = copy;
    return EQF_OK;
}

/* Biases give each sine a uniform random phase, and put each tanh's zero crossing within the data range. */
static void initialize_first_layer(eqf_network *network, gsl_rng *rng, const double *input_gains)
{
    size_t input_count = network->layout.input_count, width = get_first_layer_width(network->layout);
    bool is_sinusoidal = network->nodes[FIRST_ACTIVATION_NODE].operation == EQF_SINE;
    for (size_t unit = 0; unit < width; unit++) {
        double bias = is_sinusoidal ? gsl_ran_flat(rng, -M_PI, M_PI) : 0;
        for (size_t i = 0; i < input_count; i++) {
            double weight = (input_gains ? input_gains[i] : 1) *
                            gsl_ran_gaussian(rng, is_sinusoidal ? 1 : 1 / sqrt((double)input_count));
            network->weights[i * width + unit] = weight;
            bias += weight * gsl_ran_flat(rng, -1, 1);
        }
        network->weights[input_count * width + unit] = bias;
    }
}

eqf_status eqf_initialize_weights(eqf_network *network, unsigned long seed, const double *input_gains,
                                  double output_gain)
{
    static const double BIAS_STDDEV = 0.1, ENVELOPE_GAIN = 0.1;
    static const double DEEP_BRANCH_GAIN =
        0.01; /* scales the deep branch's output weights, so that the sinusoids train first */
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_mt19937);
    if (!rng)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    gsl_rng_set(rng, seed + 1);
    for (size_t n = 1; n < network->node_count; n++) {
        const eqf_graph_node *node = &network->nodes[n];
        bool is_last = n + 1 == network->node_count;
        if (n == 1 && !is_last) {
            initialize_first_layer(network, rng, input_gains);
        } else if (node->operation == EQF_AFFINE) {
            size_t unit_count = get_fan_in(network, node);
            double stddev = (is_last                                                ? output_gain
                             : n == ENVELOPE_NODE && network->layout.sinusoid_count ? ENVELOPE_GAIN
                                                                                    : 1) /
                            sqrt((double)unit_count),
                   bias_stddev = is_last ? 0 : BIAS_STDDEV;
            for (size_t i = 0; i < (unit_count + 1) * node->width; i++)
                network->weights[node->weight_offset + i] =
                    gsl_ran_gaussian(rng, i < unit_count * node->width ? stddev : bias_stddev);
            for (size_t i = 0; is_last && node->operand_count == 2 && i < network->layout.width * node->width; i++)
                network->weights[node->weight_offset + i] *= DEEP_BRANCH_GAIN;
        }
    }
    gsl_rng_free(rng);
    return EQF_OK;
}

static void transfer_node_weights(eqf_network *network, const eqf_network *source, size_t n)
{
    const eqf_graph_node *node = &network->nodes[n], *source_node = &source->nodes[n];
    double *target_row = network->weights + node->weight_offset,
           *bias = target_row + get_fan_in(network, node) * node->width;
    const double *source_row = source->weights + source_node->weight_offset;
    memcpy(bias, source_row + get_fan_in(source, source_node) * source_node->width,
           source_node->width * sizeof(double));
    for (size_t k = 0; k < node->operand_count; k++)
        for (size_t i = 0; i < network->nodes[node->operands[k]].width; i++, target_row += node->width) {
            if (i >= source->nodes[node->operands[k]].width) {
                memset(target_row, 0, source_node->width * sizeof(double));
                continue;
            }
            for (size_t j = 0; j < source_node->width; j++) {
                target_row[j] = source_row[j];
                if (node->operands[k] == 0) {
                    target_row[j] *= network->input_scalings[i].scale / source->input_scalings[i].scale;
                    double shift = source_row[j] *
                                   (network->input_scalings[i].center - source->input_scalings[i].center) /
                                   source->input_scalings[i].scale;
                    bool is_time_scaled = i + network->time_scaled_count >= network->layout.input_count;
                    bias[j] +=
                        shift * (is_time_scaled ? (network->input_scalings[0].center - network->time_scaling.center) /
                                                      network->time_scaling.scale
                                                : 1);
                    if (is_time_scaled) /* the row of input 0 is i rows earlier */
                        (target_row - i * node->width)[j] +=
                            shift * network->input_scalings[0].scale / network->time_scaling.scale;
                }
            }
            source_row += source_node->width;
        }
}

void eqf_transfer_weights(eqf_network *network, const eqf_network *source)
{
    for (size_t n = 1; n < network->node_count; n++)
        if (network->nodes[n].operation == EQF_AFFINE)
            transfer_node_weights(network, source, n);
    const eqf_graph_node *last = &network->nodes[network->node_count - 1];
    size_t unit_count = get_fan_in(network, last);
    for (size_t o = 0; o < last->width; o++) {
        double *column = network->weights + last->weight_offset + o;
        for (size_t i = 0; i <= unit_count; i++)
            column[i * last->width] *= source->output_scalings[o].scale / network->output_scalings[o].scale;
        column[unit_count * last->width] += (source->output_scalings[o].center - network->output_scalings[o].center) /
                                            network->output_scalings[o].scale;
    }
}

eqf_scaling eqf_compute_scaling(const double *values, size_t count)
{
    double mean = count ? gsl_stats_mean(values, 1, count) : 0;
    double stddev = count ? gsl_stats_sd_with_fixed_mean(values, 1, count, mean) : 0;
    return (eqf_scaling){mean, stddev > 1e-12 * fabs(mean) ? stddev : mean != 0 ? fabs(mean) : 1};
}

static json_t *serialize_scalings(const eqf_scaling *scalings, size_t count)
{
    json_t *centers = json_array(), *scales = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(centers, eqf_create_json_number(scalings[i].center));
        json_array_append_new(scales, eqf_create_json_number(scalings[i].scale));
    }
    return json_pack("{so so}", "centres", centers, "scales", scales);
}

json_t *eqf_serialize_network(const eqf_network *network)
{
    eqf_network_layout s = network->layout;
    return json_pack("{ss si si si so so so}", "architecture", architecture_names[s.architecture], "width",
                     (int)s.width, "depth", (int)s.depth, "waves", (int)s.sinusoid_count, "inputs",
                     serialize_scalings(network->input_scalings, s.input_count), "outputs",
                     serialize_scalings(network->output_scalings, s.output_count), "weights",
                     eqf_create_json_array(network->weights, network->weight_count));
}

eqf_status eqf_get_numbers(double *out, size_t count, const json_t *object, const char *key)
{
    const json_t *array = json_object_get(object, key);
    bool is_valid = json_is_array(array) && json_array_size(array) == count;
    for (size_t i = 0; is_valid && i < count; i++) {
        out[i] = json_number_value(json_array_get(array, i));
        is_valid = json_is_number(json_array_get(array, i)) && isfinite(out[i]);
    }
    return is_valid ? EQF_OK
                    : EQF_FAIL(EQF_BAD_INPUT, "'%s' must be a list of %zu numbers; the file is damaged", key, count);
}

static eqf_status read_scalings(eqf_scaling *out, size_t count, const json_t *json, eqf_arena *arena)
{
    EQF_NEW(double, centers, count, arena);
    EQF_NEW(double, scales, count, arena);
    EQF_TRY(eqf_get_numbers(centers, count, json, "centres"));
    EQF_TRY(eqf_get_numbers(scales, count, json, "scales"));
    for (size_t i = 0; i < count; i++) {
        if (scales[i] == 0)
            return EQF_FAIL(EQF_BAD_INPUT, "network 'scales'[%zu] is 0; the file is damaged", i);
        out[i] = (eqf_scaling){centers[i], scales[i]};
    }
    return EQF_OK;
}

eqf_status eqf_deserialize_network(eqf_network *out, const json_t *json, eqf_arena *arena)
{
    const json_t *inputs = json_object_get(json, "inputs"), *outputs = json_object_get(json, "outputs");
    const char *name = json_string_value(json_object_get(json, "architecture"));
    size_t architecture = eqf_find_string(architecture_names, EQF_COUNT(architecture_names), name ? name : "");
    if (architecture == EQF_COUNT(architecture_names))
        return EQF_FAIL(EQF_BAD_INPUT, "a network is missing, or its 'architecture' is not dense, waves or gated");
    int width = 0, depth = 0, wave_count = 0;
    EQF_TRY(eqf_get_integer(&wave_count, json, "waves", 0, MAX_UNITS));
    EQF_TRY(eqf_get_integer(&width, json, "width", 0, MAX_UNITS));
    EQF_TRY(eqf_get_integer(&depth, json, "depth", 0, MAX_LAYERS));
    eqf_network_layout layout = {json_array_size(json_object_get(inputs, "centres")),
                                 json_array_size(json_object_get(outputs, "centres")),
                                 (size_t)width,
                                 (size_t)depth,
                                 (eqf_architecture)architecture,
                                 (size_t)wave_count};
    if (depth > 1 &&
        (size_t)width * (size_t)width * (size_t)(depth - 2) > json_array_size(json_object_get(json, "weights")))
        return EQF_FAIL(EQF_BAD_INPUT, "too few network 'weights' for width = %d and depth = %d; the file is damaged",
                        width, depth);
    eqf_status status = eqf_create_network(out, layout, arena);
    if (status != EQF_OK)
        return status == EQF_BAD_CALL ? EQF_BAD_INPUT : status;
    EQF_TRY(read_scalings(out->input_scalings, layout.input_count, inputs, arena));
    EQF_TRY(read_scalings(out->output_scalings, layout.output_count, outputs, arena));
    return eqf_get_numbers(out->weights, out->weight_count, json, "weights");
}
