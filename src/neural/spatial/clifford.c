/* A Clifford network. Scalar and vector fields and their derivatives are multivectors, and so are the weights. A layer
 * is the geometric product of two affine maps. Without a vector field, the algebra is that of the real numbers. */
#include "autodiff/geometric_product.h"
#include "neural/spatial/prediction.h"
#include "neural/spatial/training.h"

#include <ctype.h>

/* Each component of a product saturates at this magnitude, which bounds the growth outside the training data. */
static const double SATURATION = 4;
/* Of the output of a map, for inputs of unit variance. */
static const double INITIAL_STDDEV = 0.3;

/* What one row of a tensor holds. */
typedef struct {
    size_t channel, blade;
} component;

typedef struct {
    component *items;
    size_t count, channel_count;
} component_list;

/* y[o] = b[o] + the sum over the channels c of w[o][c] x[c], as a real matrix whose last column is the bias. */
typedef struct {
    size_t offset, parameter_count, row_count, column_count;
    double gain;     /* multiplies the parameters, so that a hidden value is its tanh times SATURATION */
    size_t *indices; /* [row][column]: the parameter, plus parameter_count if it is negated */
} clifford_map;

typedef struct {
    component_list variables; /* a channel is a scalar or a vector field */
    size_t blade_count;
    clifford_map (*factors)[2], output, linear_output;
} clifford_layers;

/* The index of the variable that is named like `name`, with `shift` added to the letter at `position`. */
static size_t find_sibling(const eqf_variables *variables, const char *name, size_t position, size_t shift)
{
    size_t v = 0;
    for (const char *const *other = variables->fields; v < variables->field_count; v++)
        if (strlen(other[v]) == strlen(name) && other[v][position] == name[position] + (int)shift &&
            !strncmp(other[v], name, position) && !strcmp(other[v] + position + 1, name + position + 1))
            break;
    return v;
}

/* The components of a vector are named u, v, w, or differ in a last letter x, y, z. */
static bool find_vector(size_t *out, const eqf_spatial_network *network, size_t first)
{
    const eqf_network_variables *v = &network->variables;
    const char *name = v->variables.fields[first];
    size_t position = *name ? strlen(name) - 1 : 0;
    int letter = tolower((unsigned char)name[position]);
    bool is_vector = letter == 'x' || (letter == 'u' && !position);
    for (size_t a = 0; is_vector && a < network->dimension; a++) {
        out[a] = find_sibling(&v->variables, name, position, a);
        is_vector = out[a] < v->variables.field_count && (out[a] < v->field_count) == (first < v->field_count);
    }
    return is_vector;
}

static eqf_status group_variables(clifford_layers *layers, const eqf_spatial_network *network, eqf_arena *arena)
{
    component_list *list = &layers->variables;
    list->count = network->variables.variables.field_count;
    EQF_ALLOC(list->items, list->count, arena);
    layers->blade_count = 1;
    for (size_t v = 0, members[EQF_MAX_AXES]; v < list->count; v++)
        if (find_vector(members, network, v)) {
            for (size_t a = 0; a < network->dimension; a++)
                list->items[members[a]] = (component){list->channel_count, (size_t)1 << a};
            list->channel_count++, layers->blade_count = (size_t)1 << network->dimension;
        }
    for (size_t v = 0; v < list->count; v++)
        if (!list->items[v].blade)
            list->items[v].channel = list->channel_count++;
    return EQF_OK;
}

static eqf_status add_clifford_map(clifford_map *out, eqf_parameter_layout *layout, component_list rows,
                                   component_list columns, size_t blade_count, double stddev, double gain)
{
    size_t count = rows.channel_count * (columns.channel_count + 1) * blade_count;
    size_t offset =
        eqf_add_parameters(layout, (eqf_parameter_block){count, 0, stddev / sqrt((double)columns.count), 1});
    *out = (clifford_map){offset, count, rows.count, columns.count + 1, .gain = gain};
    EQF_ALLOC(out->indices, out->row_count * out->column_count, layout->arena);
    for (size_t i = 0; i < out->row_count; i++)
        for (size_t j = 0; j < out->column_count; j++) {
            component y = rows.items[i],
                      x = j < columns.count ? columns.items[j] : (component){columns.channel_count, 0};
            size_t blade = y.blade ^ x.blade;
            out->indices[i * out->column_count + j] =
                (y.channel * (columns.channel_count + 1) + x.channel) * blade_count + blade +
                (eqf_get_blade_product_sign(blade, x.blade) < 0 ? count : 0);
        }
    return EQF_OK;
}

static eqf_tensor *apply_clifford_map(const clifford_map *map, eqf_tensor *x)
{
    eqf_tensor *parameters = eqf_record_parameters(x->tape, map->offset, 1, map->parameter_count);
    eqf_tensor *both_signs = eqf_concatenate_tensors(parameters, eqf_scale_tensor(parameters, -1, 0), EQF_COLUMNS);
    eqf_tensor *entries = eqf_gather_tensor(both_signs, EQF_COLUMNS, map->indices, map->row_count * map->column_count);
    return eqf_contract_tensors(
        eqf_reshape_tensor(eqf_scale_tensor(entries, map->gain, 0), map->row_count, map->column_count), x);
}

/* Appends the row that the biases multiply. */
static eqf_tensor *append_ones(eqf_tensor *x)
{
    return eqf_concatenate_tensors(x, eqf_scale_tensor(eqf_record_constant(x->tape, NULL, 1, x->column_count), 0, 1),
                                   EQF_ROWS);
}

static eqf_status build_layers(eqf_spatial_network *network, eqf_arena *arena)
{
    EQF_NEW(clifford_layers, layers, 1, arena);
    EQF_TRY(group_variables(layers, network, arena));
    size_t jet_count = 1 + 2 * network->dimension, blade_count = layers->blade_count;
    component_list features = {NULL, layers->variables.count * jet_count, layers->variables.channel_count * jet_count};
    component_list hidden = {NULL, blade_count * network->width, network->width},
                   fields = {NULL, network->variables.field_count, 0};
    EQF_ALLOC(features.items, features.count, arena);
    EQF_ALLOC(hidden.items, hidden.count, arena);
    for (size_t k = 0; k < features.count; k++) {
        features.items[k] = layers->variables.items[k / jet_count];
        features.items[k].channel = features.items[k].channel * jet_count + k % jet_count;
    }
    for (size_t k = 0; k < hidden.count; k++)
        hidden.items[k] = (component){k % network->width, k / network->width};
    fields.items = layers->variables.items;
    for (size_t f = 0; f < fields.count; f++)
        fields.channel_count = EQF_MAX(fields.channel_count, fields.items[f].channel + 1);
    EQF_ALLOC(layers->factors, network->depth, arena);
    for (size_t k = 0; k < 2 * network->depth; k++)
        EQF_TRY(add_clifford_map(&layers->factors[k / 2][k % 2], &network->layout, hidden, k < 2 ? features : hidden,
                                 blade_count, INITIAL_STDDEV, k < 2 ? 1 / sqrt(SATURATION) : sqrt(SATURATION)));
    EQF_TRY(
        add_clifford_map(&layers->output, &network->layout, fields, hidden, blade_count, INITIAL_STDDEV, SATURATION));
    network->layers = layers;
    return add_clifford_map(&layers->linear_output, &network->layout, fields, features, blade_count, 0, 1);
}

static eqf_tensor *record_rates(const eqf_spatial_network *network, eqf_tensor *values, eqf_tensor *features,
                                const eqf_site_batch *batch)
{
    (void)values, (void)batch;
    const clifford_layers *layers = network->layers;
    eqf_tensor *inputs = append_ones(features), *hidden = inputs;
    for (size_t l = 0; l < network->depth; l++) {
        eqf_tensor *left = apply_clifford_map(&layers->factors[l][0], hidden);
        eqf_tensor *product =
            eqf_multiply_multivectors(left, apply_clifford_map(&layers->factors[l][1], hidden), layers->blade_count);
        hidden = append_ones(eqf_apply_tanh(product));
    }
    eqf_tensor *linear_part = apply_clifford_map(&layers->linear_output, inputs);
    return eqf_add_tensors(linear_part, apply_clifford_map(&layers->output, hidden));
}

/* The components of a vector get the root mean square of their scales. */
static void share_scales(double *scales, size_t count, size_t stride, const eqf_spatial_network *network)
{
    for (size_t v = 0, members[EQF_MAX_AXES]; v < count; v++) {
        if (!find_vector(members, network, v))
            continue;
        double norm = 0;
        for (size_t a = 0; a < network->dimension; a++)
            norm = hypot(norm, scales[members[a] * stride]);
        for (size_t a = 0; a < network->dimension; a++)
            scales[members[a] * stride] = norm / sqrt((double)network->dimension);
    }
}

static const char *describe_variables(const eqf_spatial_network *network, eqf_arena *arena)
{
    const eqf_variables *variables = &network->variables.variables;
    const char *vectors = "", *names[EQF_MAX_AXES];
    for (size_t v = 0, members[EQF_MAX_AXES]; v < variables->field_count; v++) {
        if (!find_vector(members, network, v))
            continue;
        for (size_t a = 0; a < network->dimension; a++)
            names[a] = variables->fields[members[a]];
        vectors = eqf_format(arena, "%s%s(%s)", vectors, *vectors ? ", " : "",
                             eqf_join_strings(names, network->dimension, ", ", arena));
    }
    return *vectors ? eqf_format(arena, "Vector fields: %s.", vectors)
                    : "No columns are named as a vector (u, v or ax, ay), so the network is real-valued.";
}

static const eqf_spatial_ops ops = {.default_widths = {0, 0, 4, 4},
                                    .default_depth = 1,
                                    .rollout_iterations =
                                        600, /* only rollouts show how a pressure keeps a flow incompressible */
                                    .build_layers = build_layers,
                                    .record_rates = record_rates,
                                    .share_scales = share_scales,
                                    .describe_variables = describe_variables,
                                    .is_pointwise = true};

static eqf_status check_dataset(const eqf_dataset *data)
{
    return eqf_require_uniform_grid(data, 2);
}

static eqf_status create_predictor(eqf_predictor *out, const json_t *body, eqf_arena *arena)
{
    return eqf_create_spatial_predictor(out, &eqf_clifford_model, body, arena);
}

const eqf_neural_model_type eqf_clifford_model = {
    .name = "clifford",
    .summary = "a network of geometric products gives the rates of scalar and vector fields",
    .interpretability = "a local rate, as numbers",
    .accepts_any_initial_condition = true,
    .default_for = EQF_FIELD_SYSTEM,
    .check_dataset = check_dataset,
    .train = eqf_train_spatial_network,
    .spatial = &ops,
    .create_predictor = create_predictor,
};
